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

#endif
