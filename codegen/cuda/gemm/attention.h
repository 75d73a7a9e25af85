/* One launch of flash attention in the making. */
#ifndef FXC_CODEGEN_CUDA_GEMM_ATTENTION_H
#define FXC_CODEGEN_CUDA_GEMM_ATTENTION_H

#include <math.h>

#include "codegen/cuda/gemm/tile.h"

typedef struct {
    Scheduler *scheduler;
    Step *step;
    const Kernel *kernel;
    const Matmul *first, *second;
    const Expression *softmax;
    SymList batch;
    Operand query, key, value;
    Operand weights; /* off the tensor cores, they reach the second matmul through shared memory */
    Output output;
    Sym condition;
    int k, columns; /* of a head, rounded up to what a warp's threads can share */
    TileShape shape;

    /* A weight is 2^(score * scale), for the keys below `limit`. */
    const Expression *score;
    double scale;
    Sym limit; /* an expression of the row that never falls */

    TilePlace place;
    Sym visible_steps;
    KirValue headroom; /* an exponent that each key's weight gains; NULL for f16, whose sums cannot overflow */
    Accumulator accumulator;
    KirVariable *maxima, *totals; /* for each of the thread's rows; a total is of the thread's own keys */
} Attention;

static inline Sym size_of(const Attention *a, SymList axes)
{
    return axes_size(a->scheduler->table, axes);
}

static inline Sym row_axis(const Attention *a)
{
    return a->kernel->outer.items[a->kernel->batch_rank];
}

static inline Sym row_of(const Attention *a, int e)
{
    return sym_add(a->place.row, share_position(&a->accumulator.rows, e));
}

static inline bool has_rising_limit(const Attention *a)
{
    return a->second->k_end && a->second->k_end_grows && a->second->least_peak == -INFINITY;
}

static inline Sym limit_at(const Attention *a, Sym row)
{
    Sym axis = row_axis(a);
    return point_substitute(a->place.batch, sym_substitute(a->limit, &axis, &row, 1));
}

/* The start of a launch (attention.c). */

void place_rows(Attention *a, Grid grid);
/* Also starts to fetch the queries. */
void start_rows(Attention *a, Grid grid);

/* The online softmax (softmax.c). */

/* The weights of one step's products. Each row's sums so far must still be scaled by its entry of `shrinks`. */
KirValue *weigh_keys(const Attention *a, const Accumulator *scores, Sym first_key, bool may_hide, KirValue *shrinks);
void scale_row(const Accumulator *accumulator, int row, KirValue factor);
PartialSums partial_sums(const Attention *a);
/* Leaves the results in the accumulator. */
void finish_rows(const Attention *a);

/* Takes the sizes that suit wgmma off `rest` (hopper/attention.c). */
void launch_wgmma_attention(Attention a, Sym *rest);

/* Which keys are walked (key_range.c). */

/* The steps that hold a key which some row of the tile can see. Threads that are a warp need no shared memory. */
Sym visible_steps(const Attention *a, Grid grid, Sym all);
/* The first step that holds a key which the tile's first row can see, or `end`. */
Sym first_step(const Attention *a, Sym end);
/* Whether one of the thread's rows is hidden altogether by finite scores, so that it weighs all the keys. */
KirValue has_low_peak(const Attention *a);
/* Deals the visible steps evenly to as many parts as they can keep busy, and gives the pipeline this block's. */
void share_keys(Attention *a, Grid grid, Pipeline *pipeline);
/* Runs the pipeline and joins the parts, with the answer of split_join. The block that finishes the tile goes on over
 * the hidden keys, if a row turns out to need them. */
KirValue walk_keys(const Attention *a, Pipeline pipeline, const PartialSums *sums);

/* Chained matmuls without a softmax (chain.c). */
void cuda_chain(Scheduler *scheduler, Step *step);

#endif
