/* The part of a merge sort that all back ends share. One launch sorts short runs, and each later one merges pairs of
 * runs. A merge is cut into segments of its result, so a single long row keeps every thread busy, whatever its values.
 *
 * All sizes are parameters, so the sorts of a model share two functions. */
#ifndef FXC_CODEGEN_SCHEDULE_MERGE_SORT_H
#define FXC_CODEGEN_SCHEDULE_MERGE_SORT_H

#include "codegen/schedule/schedule.h"

/* Of a row-major i64 matrix. The two pointers may be one. */
typedef struct {
    const Pointer *source, *target;
    Sym rows, length;
    Sym condition;            /* of all its launches */
    const Pointer *is_sorted; /* NULL, or a bool that promises that the source is */
} Sort;

Sort sort_of_kernel(SymTable *table, const Kernel *kernel);

/* One launch, which its back end fills in. */
typedef struct {
    Lowering *lowering;
    Sym rows, length;
    /* A power of two: the length of the runs that are merged, or in the first launch of those that are made. Those are
     * shorter than the back end's longest if that covers a row. */
    Sym run;
    KirValue from, to;
    KirValue is_sorted; /* then the first launch only has to copy, and the others do nothing */
} SortPass;

typedef struct {
    int least_run_bits, most_run_bits; /* of the first launch */
    void (*sort_runs)(const SortPass *pass);
    void (*merge_runs)(const SortPass *pass);
} SortRules;

void schedule_merge_sort(Scheduler *scheduler, Step *step, Sort sort, const SortRules *rules);

/* What is left of one of a merge's two runs, as positions in its row. */
typedef struct {
    KirValue begin, end;
} Remainder;

/* The `count` elements at `to` are the smallest of the two remainders of `row`. */
typedef struct {
    KirValue row, to, count;
    Remainder sides[2];
} Segment;

/* The two runs from `begin` on, which the row's end may cut short. The caller sets `to` and `count`. */
Segment pair_of_runs(KirValue row, KirValue length, KirValue begin, KirValue run);
/* How many segments of that length, which divides two runs, the pass has; and one of them, by its i64 number. */
Sym segment_count(const SortPass *pass, Sym segment_length);
Segment find_segment(const SortPass *pass, Sym segment_length, KirValue number);

/* In a bitonic network's stage, the lower element of pair number `pair`: its number with a 0 put in at `stride`. */
KirValue lower_of_pair(KirValue pair, KirValue stride);

/* A bitonic sort in which the smaller element always goes to the lower place. In a stage, an element meets the one
 * whose place differs in the bits of `mask`, of which `stride` is the highest. */
typedef struct {
    void (*stage)(KirValue stride, KirValue mask, const void *context);
    /* Does all the stages below that stride at once; NULL for a stride of 1. Runs that long start out sorted. */
    int least_stride;
    void (*last_stages)(const void *context);
    const void *context;
} Network;

/* Sorts runs of `length`, a power of two. */
void run_network(const Network *network, KirValue length);

#endif
