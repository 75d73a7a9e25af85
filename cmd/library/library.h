/* Loading a library that fxc compiled, for the commands that use one. */
#ifndef FXC_CMD_LIBRARY_LIBRARY_H
#define FXC_CMD_LIBRARY_LIBRARY_H

#include "cmd/options/options.h"
#include "runtime/include/fxc.h"

typedef struct {
    const char *path;
    const FxcApi *api;
    FxcModel *model; /* these two are NULL after library_open */
    FxcInstance *instance;
} Library;

/* For asking a library about itself, which needs no device and no weights. It lasts as long as the arena.
 * NULL after an error. */
Library *library_open(Arena *arena, const char *path, Diagnostics *diagnostics);

/* Opens the options' operand, loads its model on their device, and creates one instance. */
Library *library_start(Arena *arena, const Options *options, Diagnostics *diagnostics);

/* Refuses an output that is the options' library or its weights. */
bool output_spares_library(Arena *arena, const char *output, const Options *options, Diagnostics *diagnostics);

/* Whether a call of the C API succeeded; if not, reports its error against `file`. */
bool library_succeeded(FxcStatus status, const FxcError *error, const char *file, Diagnostics *diagnostics);

#endif
