/* The shape of a CPU matmul's register tile, on which the layout of its operands and its schedule agree. */
#ifndef FXC_CODEGEN_CPU_GEMM_REGISTER_TILE_H
#define FXC_CODEGEN_CPU_GEMM_REGISTER_TILE_H

#include "ir/core/dtype.h"
#include "ir/core/target.h"
#include "ir/sym/sym.h"

/* Each row of a tile may need a general register for its address. Evenly spaced rows share one, so there may be more.
 */
enum { MOST_ADDRESSED_ROWS = 8, MOST_TILE_ROWS = 12, MOST_TILE_VECTORS = 8 };

/* A nibble's products with so many bytes still add up within the 16-bit halves of a sum. */
enum { NARROW_SUM_TERMS = 32 };

static inline bool sums_quads(const Target *target)
{
    return target->dots & (DOTS_MIXED_QUADS | DOTS_SIGNED_QUADS);
}

/* Whether a matmul that is scaled in blocks keeps its totals in registers, beside a block's sums. That halves the
 * tile's width, which pays where a block takes so few instructions. */
static inline bool holds_totals(const Target *target)
{
    return target->dots & DOTS_MIXED_QUADS;
}

int tile_lanes(const Target *target, DType dtype);
/* The width that needs the fewest loads for each multiply-add. */
int best_tile_vectors(const Target *target);
/* How many rows of that many vectors the registers hold. */
int rows_in_registers(const Target *target, int vectors);
/* The same, with their addresses. */
int tile_rows(const Target *target, int vectors);
/* In columns, for sums of `dtype`. */
int choose_panel_width(const Target *target, DType dtype, Sym columns);

#endif
