/* The calls that a command line lists, each with an entry point, a file of inputs and a file for the results. */
#ifndef FXC_CMD_LIBRARY_CALLS_H
#define FXC_CMD_LIBRARY_CALLS_H

#include "cmd/library/invocation.h"

/* What a command does with the results of one input file; `path` is that file's partner on the command line. */
typedef bool ResultHandler(Arena *arena, const Options *options, const FxcApi *api, const StoredTensorList *results,
                           const char *path, Diagnostics *diagnostics);

/* Runs each --input in turn on one instance. Its partner is a value of the option in `partner_row`. An entry point
 * without inputs needs no --input. Stops at the first run that fails, or when the handler returns false. */
bool run_input_files(Arena *arena, const Options *options, int partner_row, ResultHandler *handle,
                     Diagnostics *diagnostics);

#endif
