/* Products by dot instructions. Each lane of an operand holds one group of K. */
#include "codegen/cpu/gemm/gemm.h"

static DType operand_dtype(const Tiling *tiling, int which)
{
    return tiling->matmul->result->operands[which]->dtype;
}

KirValue narrow_zeros(const Lowering *lowering, const Tiling *tiling)
{
    const Nest *k = &tiling->k;
    Sym steps = sym_product(tiling->column->table, k->extents + tiling->block_loops, k->count - tiling->block_loops);
    REQUIRE(size_at_most(steps, NARROW_SUM_TERMS / tiling->depth));
    return kir_splat(kir_integer(lowering->function, DTYPE_I16, 0), 2 * tiling->lanes);
}

KirValue dot_finish(const Tiling *tiling, KirValue sums, KirValue start)
{
    if (!tiling->has_narrow_sums)
        return sums;
    KirValue ones = kir_splat(kir_integer(kir_function(sums), DTYPE_I16, 1), 2 * tiling->lanes);
    return kir_dot(kir_splat(start, tiling->lanes), sums, ones);
}

static KirValue add_pairs(KirValue sums, KirValue a, KirValue b)
{
    KirValue products = kir_multiply(kir_cast(a, DTYPE_I32), kir_cast(b, DTYPE_I32));
    for (int half = 0, picks[KIR_MAXIMUM_LANES]; half < 2; half++) {
        for (int lane = 0; lane < kir_lanes(sums); lane++)
            picks[lane] = 2 * lane + half;
        sums = kir_add(sums, kir_shuffle(products, NULL, picks, kir_lanes(sums)));
    }
    return sums;
}

KirValue dot_add(const Tiling *tiling, KirValue sums, KirValue a, KirValue b)
{
    a = kir_bitcast(a, operand_dtype(tiling, 0));
    b = kir_bitcast(b, operand_dtype(tiling, 1));
    if (tiling->depth == 2 && !(tiling->target->dots & DOTS_WORD_PAIRS))
        return add_pairs(sums, a, b);
    return kir_dtype(b) == DTYPE_U8 ? kir_dot(sums, b, a) : kir_dot(sums, a, b);
}

void dot_exchange(KirVariable upper, KirVariable lower)
{
    KirValue first = kir_get(upper), second = kir_get(lower);
    kir_set(upper, kir_shuffle(first, second, (int[]){0, 1, 4, 5}, 4));
    kir_set(lower, kir_shuffle(first, second, (int[]){2, 3, 6, 7}, 4));
}

void dot_add_matrices(KirVariable upper, KirVariable lower, KirValue a[2][2], const KirValue *b)
{
    KirValue groups[4];
    for (int e = 0; e < 4; e++)
        groups[e] = kir_extract(a[e / 2][e % 2], 0);
    KirValue rows = kir_bitcast(kir_vector(groups, 4), DTYPE_I8);
    KirValue left = kir_shuffle(b[0], b[1], (int[]){0, 4, 1, 5}, 4),
             right = kir_shuffle(b[0], b[1], (int[]){2, 6, 3, 7}, 4);
    kir_set(upper, kir_dot_matrices(kir_get(upper), rows, kir_bitcast(left, DTYPE_I8)));
    kir_set(lower, kir_dot_matrices(kir_get(lower), rows, kir_bitcast(right, DTYPE_I8)));
}
