/* The passes, in the order in which cmd/driver/pipeline.c runs them. */
#ifndef FXC_PASSES_PASSES_H
#define FXC_PASSES_PASSES_H

#include "ir/program/program.h"
#include "passes/notes.h"

typedef struct {
    int64_t max_unroll_nodes; /* a counted loop, or a run of repeated nodes, that is longer than this stays a loop */
    bool drop_prints;
    DecomposeNotes *notes; /* may be NULL */
} DecomposeOptions;

/* Translates FX nodes into primitives, and turns writes into new values. Guards such as `channels % 32 == 0` first
 * become facts about the sizes. NULL when the model is refused. */
Graph *decompose(const SourceModel *model, const DecomposeOptions *options, Diagnostics *diagnostics);

/* Sends independent all-reduces together, as early as their operands allow. Changes the graph itself. */
bool bucket_collectives(Graph *graph, int64_t bucket_bytes, Diagnostics *diagnostics);

/* A copy of the graph in which two contractions around a softmax are one OP_ATTENTION, where that suits the target. */
Graph *fuse_attention(const Graph *graph, const Target *target, Diagnostics *diagnostics);

/* A copy of the graph in which the 3 x 3 convolutions that gain by it on a CPU use Winograd's minimal filtering. */
Graph *use_winograd(const Graph *graph, const Target *target, Diagnostics *diagnostics);

/* A copy of the graph for one target, with its contractions in the forms and layouts that the target's schedules
 * want: packed operands, and narrow ones as plain reductions. */
Graph *lay_out_for_cpu(const Graph *graph, const Target *target, Diagnostics *diagnostics);
Graph *lay_out_for_cuda(const Graph *graph, const Target *target, Diagnostics *diagnostics);

/* Groups the nodes into kernels, moves those that depend on frozen weights alone to the prepare steps, and gives
 * each stored value a buffer, updating in place where the old value is dead. */
Program *partition(Graph *graph, const Target *target, bool fuse);

/* After scheduling: gives temporaries their slots. */
void plan_memory(Program *program);

#endif
