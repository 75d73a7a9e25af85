/* Loading a library that fxc compiled, for the commands that use one. */
#ifndef FXC_CMD_LIBRARY_LIBRARY_H
#define FXC_CMD_LIBRARY_LIBRARY_H

#include "cmd/options/options.h"
#include "runtime/include/fxc.h"

typedef struct {
    const char *path;
    const FxcApi *api; /* one of its entry points; the first after library_open */
    FxcModel *model;   /* these two are NULL after library_open */
    FxcInstance *instance;
} Library;

/* For asking a library about itself, which needs no device and no weights. It lasts as long as the arena.
 * NULL after an error. */
Library *library_open(Arena *arena, const char *path, Diagnostics *diagnostics);

/* NULL past the last. */
const FxcApi *library_entry_at(const Library *library, int index);
const char *entry_name(const FxcApi *api);
/* `name` may be NULL in a library that has only one. NULL after an error. */
const FxcApi *library_find_entry(Arena *arena, const Library *library, const char *name, Diagnostics *diagnostics);
/* Makes the options' one --entry the library's `api`. */
bool library_choose_entry(Arena *arena, Library *library, const Options *options, Diagnostics *diagnostics);

/* Loads its model on the options' device, and creates one instance. */
bool library_load(Library *library, const Options *options, Diagnostics *diagnostics);
/* Opens the options' operand, chooses its entry point, and loads it. */
Library *library_start(Arena *arena, const Options *options, Diagnostics *diagnostics);

/* Refuses an output that is the options' library or its weights. */
bool output_spares_library(Arena *arena, const char *output, const Options *options, Diagnostics *diagnostics);

/* Whether a call of the C API succeeded; if not, reports its error against `file`. */
bool library_succeeded(FxcStatus status, const FxcError *error, const char *file, Diagnostics *diagnostics);

#endif
