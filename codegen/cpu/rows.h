/* Row kernels. A row is walked once for each round of reductions that depend on earlier ones, and once more for the
 * stores; these walks are its passes. row_tiling.c decides what each pass does, and rows.c makes the loops. */
#ifndef FXC_CODEGEN_CPU_ROWS_H
#define FXC_CODEGEN_CPU_ROWS_H

#include "codegen/cpu/cpu.h"

enum { MOST_COPIES = 4 /* of an accumulator, to hide the latency of combining */ };

/* What the tiling holds for each expression. */
typedef struct {
    int ready;        /* the first pass in which it can be computed: the one after its last reduction */
    int computed;     /* the first pass that does compute it */
    Sym kept;         /* its offset in the scratch, in bytes; NULL when later passes compute it again */
    Pointer partials; /* of a reduction whose rows are split: one value for each part of each row */
} Term;

typedef struct {
    const Kernel *kernel;
    Term *terms;    /* by expression id */
    int store_pass; /* the passes before it reduce */
    double *costs;  /* by pass: instructions for one vector */

    int lanes;
    Sym vector_axis; /* may be NULL */
    Sym other_axis;  /* the best on the other side, or NULL */
    bool across;     /* the vector axis is an outer one, so each lane has a row of its own */
    SymList inner;   /* in the order of the loops; never empty */
    double cycles;   /* for each element */

    Sym part;        /* an extra outer axis that splits the first inner one; the constant 0 if rows are whole */
    Sym kept_length; /* of the last inner axis in the scratch */
    int kept_lanes;  /* elements there for each position */
    Sym scratch_bytes;
    int prefetching_pass; /* or -1 */
} RowTiling;

/* How a launch differs from what suits the likely sizes. */
typedef struct {
    bool swaps_axes; /* vectors run across rows instead of along them, or the reverse */
    Sym parts;       /* of each row; NULL for whole rows */
    bool keeps_nothing;
} RowForm;

/* Adds the buffers for split rows to the program. */
RowTiling tile_rows_of(Scheduler *scheduler, const Kernel *kernel, RowForm form);
/* Host conditions, for the sizes at which a tiling leaves most lanes idle, or most threads. */
Sym wastes_lanes(const RowTiling *tiling);
Sym wastes_threads(const RowTiling *tiling, Sym *parts);

bool reduces_in(const RowTiling *tiling, const Expression *expression, int pass);
bool is_reloaded(const RowTiling *tiling, const Expression *expression, int pass);

#endif
