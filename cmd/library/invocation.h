/* One call of a loaded library, with its tensors in host memory. */
#ifndef FXC_CMD_LIBRARY_INVOCATION_H
#define FXC_CMD_LIBRARY_INVOCATION_H

#include "cmd/library/library.h"
#include "ir/formats/weights/safetensors.h"

typedef struct {
    const Library *library;
    const char *source;      /* the file that errors name */
    StoredTensorList inputs; /* copies, in the library's order */
    FxcTensor *arguments;
} Invocation;

/* Matches the tensors to the library's inputs by name. */
bool invocation_bind(Arena *arena, const Library *library, const StoredTensorList *given, const char *source,
                     Invocation *invocation, Diagnostics *diagnostics);
/* The same for a safetensors file, or for no tensors when `path` is NULL. */
bool invocation_read(Arena *arena, const Library *library, const char *path, Invocation *invocation,
                     Diagnostics *diagnostics);

/* Returns when the device has finished. */
bool invocation_run(const Invocation *invocation, Diagnostics *diagnostics);

/* Of the latest run: the outputs, then the inputs that it wrote. */
bool invocation_results(Arena *arena, const Invocation *invocation, StoredTensorList *results,
                        Diagnostics *diagnostics);

/* What a command does with the results of one input file; `path` is that file's partner on the command line. */
typedef bool ResultHandler(Arena *arena, const Options *options, const StoredTensorList *results, const char *path,
                           Diagnostics *diagnostics);

/* Runs each --input in turn on one instance. `partners` came from the option `partner_flag`. A model without inputs
 * needs no --input. Stops at the first run that fails, or when the handler returns false. */
bool run_input_files(Arena *arena, const Options *options, StringList partners, const char *partner_flag,
                     ResultHandler *handle, Diagnostics *diagnostics);

#endif
