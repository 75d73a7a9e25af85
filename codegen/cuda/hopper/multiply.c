/* Multiplies tiles in panels with wgmma. */
#include "codegen/cuda/hopper/hopper.h"

enum {
    MOST_STEPS = 16,
    DESCRIPTOR_UNIT = 16, /* bytes */
    DESCRIPTOR_REACH = DESCRIPTOR_UNIT << 14,
    DESCRIPTOR_SWIZZLE_128_BYTES = 1,
};

/* For each step of K. A descriptor has the start, the distance between the panels of a transposed tile, that between
 * groups of eight lines, and the swizzle. `offset` is in bytes, and may be NULL. */
static void list_descriptors(KirFunction *function, const Operand *operand, KirValue offset, int steps,
                             KirValue *descriptors)
{
    const SharedTile *tile = &operand->tile;
    int panel_bytes = tile->lines * SWIZZLE_BYTES, leading = operand->transposed ? panel_bytes / DESCRIPTOR_UNIT : 1;
    REQUIRE(steps <= MOST_STEPS && tile->swizzle == SWIZZLE_PANELS && tile->start % SWIZZLE_PERIOD == 0);
    KirValue base = kir_binary_int(OP_AND, shared_address(function, 0), DESCRIPTOR_REACH - 1);
    base = offset ? kir_add(base, offset) : base;
    base = kir_cast(kir_divide_unsigned(kir_cast(base, DTYPE_U32), kir_integer(function, DTYPE_U32, DESCRIPTOR_UNIT)),
                    DTYPE_U64);
    int64_t fields =
        (int64_t)DESCRIPTOR_SWIZZLE_128_BYTES << 62 | (int64_t)(SWIZZLE_PERIOD / DESCRIPTOR_UNIT) << 32 | leading << 16;
    for (int step = 0; step < steps; step++) {
        int k = step * WGMMA_K_BYTES;
        int within = operand->transposed ? k / dtype_bytes(tile->dtype) * SWIZZLE_BYTES
                                         : k / SWIZZLE_BYTES * panel_bytes + k % SWIZZLE_BYTES;
        descriptors[step] = kir_add_int(base, fields + (tile->start + within) / DESCRIPTOR_UNIT);
    }
}

/* wgmma numbers a thread's sums by pairs, which alternate between its two rows. */
static int entry_of(int sum, int count)
{
    return sum / 2 % 2 * (count / 2) + sum / 4 * 2 + sum % 2;
}

static void start_group(const Accumulator *accumulator, WgmmaForm form, const KirValue *a, const Operand *b,
                        KirValue b_stage)
{
    KirValue descriptors[MOST_STEPS], sums[KIR_MAXIMUM_LANES];
    int count = accumulator->tile_columns / 2;
    form.b = b->tile.dtype;
    form.b_transposed = b->transposed;
    form.columns = accumulator->tile_columns;
    list_descriptors(accumulator->grid.lowering->function, b, b_stage, form.steps, descriptors);
    for (int e = 0; e < count && form.accumulates; e++)
        sums[e] = kir_get(accumulator->entries[entry_of(e, count)]);
    kir_wgmma(form, a, descriptors, sums);
    for (int e = 0; e < count; e++)
        kir_set(accumulator->entries[entry_of(e, count)], sums[e]);
}

void start_product(const Roles *roles, const Accumulator *accumulator, const Operand *a, KirValue a_stage,
                   const Operand *b, KirValue b_stage, int k, bool accumulates)
{
    WgmmaForm form = {a->tile.dtype, .steps = k * dtype_bytes(a->tile.dtype) / WGMMA_K_BYTES,
                      .a_transposed = a->transposed, .accumulates = accumulates};
    /* A consumer's rows are lines, or else one panel. */
    KirValue own = kir_multiply_int(roles->warpgroup, (a->transposed ? a->tile.lines : WGMMA_ROWS) * SWIZZLE_BYTES);
    KirValue descriptors[MOST_STEPS];
    list_descriptors(kir_function(own), a, a_stage ? kir_add(own, a_stage) : own, form.steps, descriptors);
    start_group(accumulator, form, descriptors, b, b_stage);
}

KirValue *held_words(Arena *arena, const KirValue *sums, int count, DType dtype)
{
    KirValue *words = NEW_ARRAY(arena, KirValue, count / 2);
    for (int e = 0; e < count; e += 2)
        words[e / 2] = kir_bitcast(kir_cast(kir_vector(&sums[entry_of(e, count)], 2), dtype), DTYPE_U32);
    return words;
}

void start_held_product(const Accumulator *accumulator, const KirValue *words, const Operand *b, KirValue b_stage)
{
    int k = b->transposed ? b->tile.lines : b->tile.length;
    WgmmaForm form = {b->tile.dtype, .steps = k * dtype_bytes(b->tile.dtype) / WGMMA_K_BYTES, .a_is_held = true,
                      .accumulates = true};
    KirValue fragments[MOST_STEPS];
    for (int step = 0; step < form.steps; step++)
        fragments[step] = kir_vector(words + 4 * step, 4);
    start_group(accumulator, form, fragments, b, b_stage);
}
