/* How a row kernel is shared among threads. */
#ifndef FXC_CODEGEN_CUDA_ROWS_H
#define FXC_CODEGEN_CUDA_ROWS_H

#include "codegen/cuda/cuda.h"

typedef struct {
    Scheduler *scheduler;
    Step *step;
    const Kernel *kernel;
    int *ready;     /* by expression: the first pass that can compute it, which is the one after its last reduction */
    int store_pass; /* the passes before it reduce */
    bool stores_elements;
} RowKernel;

typedef struct {
    bool across; /* neighbouring threads, and lanes, take neighbouring rows */
    int lanes;
    int64_t runs, groups;      /* that it is planned for: in a row, and in all */
    int size, stride, threads; /* of a group, and of a block */
    int copies;                /* runs that a thread takes at once */
    bool resident;             /* and those cover the row */
    int rounds;                /* rows that a group takes in turn */
    Sym parts;                 /* blocks that share a row */
    /* Loads that are the same for every row, as of a norm's gain. A block reads them once for all its rows. */
    LIST(const Expression *) common;
    Sym condition;
} RowTiling;
typedef LIST(RowTiling) RowTilingList;

RowKernel study_rows(Scheduler *scheduler, Step *step);
/* At any sizes, the condition of exactly one holds. */
RowTilingList row_tilings(const RowKernel *rows);
/* One row in the registers of one block; not `resident` if it may not fit. */
RowTiling tile_over_block(const RowKernel *rows);

static inline int row_lanes(const RowTiling *tiling)
{
    return tiling->across ? tiling->lanes : 1;
}

static inline int element_lanes(const RowTiling *tiling)
{
    return tiling->across ? 1 : tiling->lanes;
}

Sym runs_in_row(const RowKernel *rows, const RowTiling *tiling);
Sym trips_in_row(const RowKernel *rows, const RowTiling *tiling);
/* Before they are split into parts. */
Sym row_blocks(const RowKernel *rows, const RowTiling *tiling);

#endif
