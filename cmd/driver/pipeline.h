/* From a model's file to the file that the options ask for. */
#ifndef FXC_CMD_DRIVER_PIPELINE_H
#define FXC_CMD_DRIVER_PIPELINE_H

#include "cmd/options/options.h"
#include "ir/formats/model.h"
#include "ir/program/program.h"
#include "passes/decompose/notes.h"

/* Reads the models that the options choose from their operand, with their sizes, unless writing their output would
 * destroy it. Empty after an error. */
ModelList pipeline_read_all(Arena *arena, const Options *options, Diagnostics *diagnostics);
/* The same for a command that works on one model. NULL after an error. */
SourceModel *pipeline_read(Arena *arena, const Options *options, Diagnostics *diagnostics);

bool pipeline_compile(Arena *arena, const Options *options, Diagnostics *diagnostics);

typedef struct {
    const SourceModel *model;
    const Graph *primitives;
    DecomposeNotes notes;
    LIST(const Program *) programs; /* one for each target, scheduled */
} Analysis;

/* Runs the passes that come before LLVM, and writes nothing. */
bool pipeline_analyse(Arena *arena, const Options *options, Analysis *analysis, Diagnostics *diagnostics);

#endif
