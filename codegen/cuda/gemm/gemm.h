/* One launch of a matmul in the making, with mma.sync or multiply-adds (gemm.c), or with wgmma (hopper/gemm.c). */
#ifndef FXC_CODEGEN_CUDA_GEMM_GEMM_H
#define FXC_CODEGEN_CUDA_GEMM_GEMM_H

#include "codegen/cuda/gemm/tile.h"

typedef struct Gemm {
    Scheduler *scheduler;
    Step *step;
    const Kernel *kernel;
    SymList batch, k;
    int count; /* of matmuls */
    Operand a, *b;
    Output output;
    Sym condition; /* that the operands and the output ask for */

    const TileFamily *family;
    /* Gives a listed shape its K for these operands, and says whether it suits them. */
    bool (*fit)(const struct Gemm *c, TileShape *shape);
    void (*launch)(struct Gemm *c, TileShape shape, Sym condition, bool may_split);

    TileShape shape;
    TilePlace place;
    Accumulator *accumulator;
    NarrowFetch *narrow; /* for each `b` */
    Sym end_step;
} Gemm;

static inline Sym size_of(const Gemm *c, SymList axes)
{
    return axes_size(c->scheduler->table, axes);
}

/* Tiling (tiling.c). */

Sym tile_count(const Gemm *c, TileShape shape);
TileShape likely_shape(const Gemm *c);
/* Free sizes get up to three tiles: for the least that they allow, for large ones, and for those between. */
void launch_by_size(Gemm *c, Sym rest);
/* Sets the place of the tile that `grid.block` numbers. */
void place_tile(Gemm *c, Grid grid);

/* Takes the sizes that suit wgmma off `rest`. */
void launch_wgmma_products(Gemm c, Sym *rest);

#endif
