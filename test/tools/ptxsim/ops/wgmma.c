/* The product of wgmma.mma_async: 64 rows of A by up to 256 columns of B, each 32 bytes deep. */
#include "test/tools/ptxsim/ops/wgmma.h"

#include <math.h>

#include "test/tools/ptxsim/machine/order.h"
#include "test/tools/ptxsim/ops/float_format.h"

enum { DEPTH_BYTES = 32, MAX_DEPTH = 32, WARP_ROWS = 16 };

/* Rows of A or columns of B, as bytes and then as numbers, in the order that they have in memory. */
typedef struct {
    _Alignas(64) uint8_t bytes[MAX_COLUMNS * DEPTH_BYTES];
    float values[MAX_COLUMNS * MAX_DEPTH];
    size_t row_stride, depth_stride;
} Tile;

/* Eight lanes of a register: two rows, each at four columns. */
typedef float Lanes __attribute__((vector_size(32), aligned(4)));
typedef struct {
    Lanes parts[2][LANES / 8]; /* rows 0 to 7, then 8 to 15 */
} Fragment;

static uint64_t uniform_value(Warp *group, const Instruction *instruction, int operand)
{
    uint64_t first = read_lane(group, instruction->operands[operand], 0), values[LANES];
    for (Warp *warp = group; warp < group + WARPGROUP_WARPS; warp++) {
        read_lanes(warp, instruction->operands[operand], values);
        for (unsigned lane = 0; lane < LANES; lane++)
            if (values[lane] != first)
                fault(warp, instruction, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                      "a descriptor or the predicate differs within the warpgroup");
    }
    return first;
}

/* Reads `count` rows from `first` on, through a matrix descriptor. */
static void gather(Tile *tile, AsyncAccess *access, uint64_t descriptor, Factor factor, uint32_t first, uint32_t count)
{
    static const uint32_t widths[] = {PIECE_BYTES, 128, 64, 32};
    Warp *warp = access->warp;
    if (descriptor >> 49 & 7)
        fault(warp, access->instruction, 0, CUDA_ERROR_NOT_SUPPORTED, "a descriptor's base offset is not simulated");
    uint32_t start = (descriptor & 0x3fff) << 4, width = widths[descriptor >> 62];
    uint32_t leading = (descriptor >> 16 & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
    bool is_plain = width == PIECE_BYTES, swaps = is_plain && factor.is_transposed;
    /* Memory holds lines: rows, or steps of the depth if transposed. Eight lines of `width` bytes lie together. */
    uint32_t across = swaps ? stride : leading, down = swaps ? leading : stride,
             depth = access->instruction->product->depth;
    uint32_t lines = factor.is_transposed ? depth : count, line_bytes = count * DEPTH_BYTES / lines;
    uint32_t first_line = factor.is_transposed ? 0 : first, first_byte = factor.is_transposed ? 2 * first : 0;
    uint8_t *out = tile->bytes;
    for (uint32_t line = first_line; line < first_line + lines; line++) {
        for (uint32_t byte = first_byte; byte < first_byte + line_bytes; byte += PIECE_BYTES, out += PIECE_BYTES) {
            uint32_t offset =
                line / 8 * down + line % 8 * width + (byte >> __builtin_ctz(width)) * across + (byte & (width - 1));
            uint32_t address = swizzled(start + offset, width);
            access_piece(access, address)->products[warp->index / WARPGROUP_WARPS] = warp->product_groups + 1;
            memcpy(out, warp->machine->shared.data + address, PIECE_BYTES);
        }
    }
    tile->row_stride = factor.is_transposed ? 1 : depth;
    tile->depth_stride = factor.is_transposed ? count : 1;
}

/* Register 2j + h holds piece j of rows 8h to 8h + 7. */
static void gather_registers(Tile *tile, const Warp *warp, const Instruction *instruction)
{
    for (size_t i = 0; i < A_REGISTERS; i++) {
        const uint8_t *slot = slot_of(warp, instruction->operands[PRODUCT_A + i]);
        for (size_t row = 0; row < 8; row++)
            memcpy(tile->bytes + (i % 2 * 8 + row) * DEPTH_BYTES + i / 2 * PIECE_BYTES, slot + row * PIECE_BYTES,
                   PIECE_BYTES);
    }
    tile->row_stride = instruction->product->depth;
    tile->depth_stride = 1;
}

/* e4m3 is a half with a narrower exponent, and its one NaN in place of the infinities. */
INLINE float float_from_e4m3(uint32_t byte)
{
    return (byte & 0x7f) == 0x7f ? NAN : 256 * float_from_half((byte & 0x80) << 8 | (byte & 0x7f) << 7);
}

/* Runs of a fixed length vectorise at -O2. */
#define DECODE(Element, expression)                                                                                    \
    for (size_t run = 0; run < rows * DEPTH_BYTES / sizeof(Element); run += 64)                                        \
        for (size_t i = 0; i < 64; i++) {                                                                              \
            uint32_t bits = ((const Element *)bytes)[run + i];                                                         \
            values[run + i] = sign * (expression);                                                                     \
        }

VECTORIZED static void decode(float *restrict values, const void *restrict bytes, Factor factor, size_t rows)
{
    float sign = factor.is_negated ? -1 : 1;
    switch (factor.input) {
    case INPUT_F16: DECODE(uint16_t, float_from_half(bits)) break;
    case INPUT_BF16: DECODE(uint16_t, float_from_bfloat(bits)) break;
    case INPUT_TF32: DECODE(uint32_t, float_from_bits(bits & 0xffffe000)) break;
    case INPUT_E4M3: DECODE(uint8_t, float_from_e4m3(bits)) break;
    case INPUT_E5M2: DECODE(uint8_t, float_from_half(bits << 8)) break;
    case INPUT_S8: DECODE(uint8_t, (float)((int32_t)(bits ^ 0x80) - 0x80)) break;
    case INPUT_U8: DECODE(uint8_t, (float)(int32_t)bits) break;
    }
}

/* Gives each lane the elements of A in the rows of its sums. */
INLINE void spread_rows(Fragment *restrict rows, const Tile *restrict a, uint32_t depth)
{
    for (size_t k = 0; k < depth; k++) {
        for (size_t pair = 0; pair < WARP_ROWS / 2; pair++) {
            const float *at = a->values + 2 * pair * a->row_stride + k * a->depth_stride;
            float x = at[0], y = at[a->row_stride];
            rows[k].parts[pair / 4][pair % 4] = (Lanes){x, x, x, x, y, y, y, y};
        }
    }
}

/* Bytes multiply and add exactly in f32 at this depth. The sums wrap, unless they saturate. */
INLINE void add_integers(int32_t *restrict sums, const float *restrict terms, bool accumulates, bool saturates)
{
    for (int lane = 0; lane < LANES; lane++) {
        int64_t sum = (int64_t)(accumulates ? sums[lane] : 0) + (int32_t)terms[lane];
        int64_t clamped = sum < INT32_MIN ? INT32_MIN : sum > INT32_MAX ? INT32_MAX : sum;
        sums[lane] = (int32_t)(saturates ? clamped : sum);
    }
}

/* Adds to the two registers of a warp that hold the same columns, eight rows apart. */
INLINE void multiply_columns(const Warp *warp, const Instruction *instruction, const Operand *sums,
                             const Fragment *restrict rows, const Lanes *restrict columns, bool accumulates)
{
    const Product *product = instruction->product;
    bool of_integers = product->a.input >= INPUT_S8;
    Lanes *slots[2] = {slot_of(warp, sums[0]), slot_of(warp, sums[2])}, totals[8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        totals[i] = accumulates && !of_integers ? slots[i / 4][i % 4] : (Lanes){0};
    for (uint32_t k = 0; k < product->depth; k++)
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++)
            totals[i] += rows[k].parts[i / 4][i % 4] * columns[k];
    Fragment results;
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        results.parts[i / 4][i % 4] = totals[i];
    for (int half = 0; half < 2; half++) {
        const float *terms = (const float *)results.parts[half];
        if (of_integers)
            add_integers((int32_t *)slots[half], terms, accumulates, instruction->flags & FLAG_SATURATE);
        else
            for (int lane = 0; lane < LANES; lane++)
                ((uint32_t *)slots[half])[lane] = canonical_bits(terms[lane]);
    }
}

/* Sum 4n + 2h + j of a lane lies in row 8h + lane / 4 of its warp, and column 8n + 2 * (lane % 4) + j. */
VECTORIZED static void multiply(Warp *group, const Instruction *instruction, Fragment (*rows)[MAX_DEPTH], const Tile *b,
                                bool accumulates)
{
    const Product *product = instruction->product;
    for (size_t set = 0; set < product->columns / 4; set++) {
        Lanes columns[MAX_DEPTH];
        size_t step = 2 * b->row_stride;
        for (size_t k = 0; k < product->depth; k++) {
            const float *at = b->values + (set / 2 * 8 + set % 2) * b->row_stride + k * b->depth_stride;
            columns[k] =
                (Lanes){at[0], at[step], at[2 * step], at[3 * step], at[0], at[step], at[2 * step], at[3 * step]};
        }
        for (int i = 0; i < WARPGROUP_WARPS; i++)
            multiply_columns(group + i, instruction, product->sums + set / 2 * 4 + set % 2, rows[i], columns,
                             accumulates);
    }
}

void run_product(Warp *group, const Instruction *instruction, Mask mask)
{
    (void)mask;
    /* The driver's lock guards these, which would strain a caller's small stack. */
    static Tile tile;
    static _Alignas(64) Fragment rows[WARPGROUP_WARPS][MAX_DEPTH];
    const Product *product = instruction->product;
    bool from_registers = has_a_in_registers(instruction);
    uint64_t descriptor = from_registers ? 0 : uniform_value(group, instruction, PRODUCT_A);
    VectorClock common = group->known;
    for (uint32_t i = 0; i < WARPGROUP_WARPS; i++) {
        Warp *warp = group + i;
        claim_registers(warp, instruction);
        meet_clocks(&common, &warp->known);
        if (from_registers)
            gather_registers(&tile, warp, instruction);
        else
            gather(&tile, &(AsyncAccess){warp, instruction, 0, &warp->known, ACCESS_READ}, descriptor, product->a,
                   i * WARP_ROWS, WARP_ROWS);
        decode(tile.values, tile.bytes, product->a, WARP_ROWS);
        spread_rows(rows[i], &tile, product->depth);
    }
    /* Every warp reads all of B. */
    gather(&tile, &(AsyncAccess){group, instruction, 0, &common, ACCESS_READ},
           uniform_value(group, instruction, PRODUCT_B), product->b, 0, product->columns);
    decode(tile.values, tile.bytes, product->b, product->columns);
    multiply(group, instruction, rows, &tile, uniform_value(group, instruction, PRODUCT_ACCUMULATES));
    group->machine->counters.mma_instructions += WARPGROUP_WARPS;
}
