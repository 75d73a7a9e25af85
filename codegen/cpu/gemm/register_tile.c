#include "codegen/cpu/gemm/register_tile.h"

int tile_lanes(const Target *target, DType dtype)
{
    return target->vector_bytes / (dtype_bytes(dtype) == 8 ? 8 : 4);
}

int best_tile_vectors(const Target *target)
{
    return target->vector_registers / 8;
}

/* Beside the accumulators, registers hold one row of b and one element of a. */
int rows_in_registers(const Target *target, int vectors)
{
    int rows = (target->vector_registers - vectors - 1) / vectors;
    return rows < MOST_TILE_ROWS ? rows : MOST_TILE_ROWS;
}

int tile_rows(const Target *target, int vectors)
{
    int rows = rows_in_registers(target, vectors);
    return rows < MOST_ADDRESSED_ROWS ? rows : MOST_ADDRESSED_ROWS;
}

/* A wide panel needs fewer loads for each multiply-add, and a narrow one less padding. */
int choose_panel_width(const Target *target, DType dtype, Sym columns)
{
    int lanes = tile_lanes(target, dtype), best = best_tile_vectors(target);
    double least = 0;
    for (int vectors = 4; vectors > 0 && sym_is_constant(columns); vectors--) {
        int rows = tile_rows(target, vectors), width = vectors * lanes;
        int64_t padded = (columns->value + width - 1) / width * width;
        double cost = (double)padded * (1 + 0.3 * (rows + vectors) / (rows * vectors));
        cost *= vectors == best_tile_vectors(target) ? 0.95 : 1;
        if (rows >= 4 && (least == 0 || cost < least)) {
            least = cost;
            best = vectors;
        }
    }
    return best * lanes;
}
