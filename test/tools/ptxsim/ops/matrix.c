/* Tensor-core instructions. In every fragment, lane l belongs to group l / 4 and has position l % 4 in it. */
#include "test/tools/ptxsim/machine/races.h"
#include "test/tools/ptxsim/ops/float_format.h"
#include "test/tools/ptxsim/ptx/parser.h"

/* Where each fragment's registers start among the operands. */
enum { FRAGMENT_D = 0, FRAGMENT_A = 4, FRAGMENT_B = 8, FRAGMENT_C = 10 };

static void begin_rows(Request *request, Warp *warp, const Instruction *instruction, Access access)
{
    request_begin(request, warp, instruction, (Mask)low_bits(ALL_LANES, 8 * instruction->count), access, 16);
    request->is_collective = true;
}

/* Lanes 8i to 8i + 7 give the rows of matrix i. A lane gets two neighbours of its group's row, or column. */
static void run_load_matrix(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)mask;
    Request request;
    begin_rows(&request, warp, instruction, ACCESS_READ);
    request_perform(&request);
    for (size_t matrix = 0; matrix < instruction->count; matrix++) {
        uint16_t *fragment = slot_of(warp, instruction->operands[matrix]);
        for (size_t row = 0; row < 8; row++) {
            const uint16_t *elements = (const uint16_t *)request.pointers[8 * matrix + row];
            if (instruction->flags & FLAG_TRANSPOSE)
                for (size_t column = 0; column < 8; column++)
                    fragment[8 * column + row] = elements[column];
            else
                memcpy(fragment + 8 * row, elements, 16);
        }
    }
}

static void run_store_matrix(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)mask;
    uint8_t rows[LANES][WIDEST_ACCESS];
    bool transposes = instruction->flags & FLAG_TRANSPOSE;
    for (size_t row = 0; row < (size_t)8 * instruction->count; row++) {
        const uint16_t *fragment = slot_of(warp, instruction->operands[row / 8]);
        for (size_t column = 0; column < 8; column++)
            memcpy(&rows[row][2 * column], &fragment[transposes ? 8 * column + row % 8 : row % 8 * 8 + column], 2);
    }
    Request request;
    begin_rows(&request, warp, instruction, ACCESS_WRITE);
    request.values = rows;
    request_perform(&request);
}

/* One register across the warp is a tile of 8 rows: 8 elements each at 16 bits, 4 at tf32. */
INLINE void decode_tile(float *restrict tile, const void *restrict slot, const Type *type)
{
    const uint16_t *halves = slot;
    const uint32_t *words = slot;
    if (type->bits == 32)
        for (int i = 0; i < LANES; i++)
            tile[i] = float_from_bits(words[i] & 0xffffe000); /* hardware ignores the low bits */
    else if (type->exponent_bits == 8)
        for (int i = 0; i < 2 * LANES; i++)
            tile[i] = float_from_bfloat(halves[i]);
    else
        for (int i = 0; i < 2 * LANES; i++)
            tile[i] = float_from_half(halves[i]);
}

typedef float Row __attribute__((vector_size(32)));

/* Adds the product of one tile of A, and one of B that lists columns, to 8 rows. Such products are exact in f32. */
INLINE void accumulate(Row *restrict sums, const float *restrict a, const Row *restrict b, int depth)
{
    for (int k = 0; k < depth; k++)
#pragma GCC unroll 8
        for (int row = 0; row < 8; row++)
            sums[row] += a[row * depth + k] * b[k];
}

/* `count` is the number of B's registers. An f32 accumulator's register 2h + j holds column 2 * position + j of row
 * 8h + group; an f16 one packs both columns into register h. */
VECTORIZED static void run_multiply(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)mask;
    const Operand *operands = instruction->operands;
    bool is_half = instruction->type->bits == 16;
    int depth = instruction->source_type->bits == 32 ? 4 : 8;
    Row sums[2][8];
    for (int half = 0; half < 2; half++) {
        float *flat = (float *)sums[half];
        if (is_half) {
            decode_tile(flat, slot_of(warp, operands[FRAGMENT_C + half]), instruction->type);
            continue;
        }
        const float *restrict even = slot_of(warp, operands[FRAGMENT_C + 2 * half]);
        const float *restrict odd = slot_of(warp, operands[FRAGMENT_C + 2 * half + 1]);
        for (size_t lane = 0; lane < LANES; lane++) {
            flat[2 * lane] = even[lane];
            flat[2 * lane + 1] = odd[lane];
        }
    }
    for (int step = 0; step < instruction->count; step++) {
        float tile[2 * LANES];
        Row b[8];
        decode_tile(tile, slot_of(warp, operands[FRAGMENT_B + step]), instruction->source_type);
        for (int k = 0; k < depth; k++)
            for (int column = 0; column < 8; column++)
                b[k][column] = tile[column * depth + k];
        for (int half = 0; half < 2; half++) {
            decode_tile(tile, slot_of(warp, operands[FRAGMENT_A + 2 * step + half]), instruction->source_type);
            accumulate(sums[half], tile, b, depth);
        }
    }
    for (int half = 0; half < 2; half++) {
        const float *flat = (const float *)sums[half];
        uint32_t *restrict even = slot_of(warp, operands[is_half ? half : 2 * half]);
        if (is_half) {
            for (size_t lane = 0; lane < LANES; lane++)
                even[lane] = half_from_float(flat[2 * lane]) | half_from_float(flat[2 * lane + 1]) << 16;
            continue;
        }
        uint32_t *restrict odd = slot_of(warp, operands[2 * half + 1]);
        for (size_t lane = 0; lane < LANES; lane++) {
            even[lane] = canonical_bits(flat[2 * lane]);
            odd[lane] = canonical_bits(flat[2 * lane + 1]);
        }
    }
    warp->machine->counters.mma_instructions++;
}

/* One register across the warp is a tile of 8 rows of 16 bytes. */
INLINE void decode_bytes(int16_t *restrict tile, const uint8_t *restrict slot, const Type *type)
{
    int sign = type->kind == KIND_SIGNED ? 0x80 : 0;
    for (int i = 0; i < 4 * LANES; i++)
        tile[i] = (int16_t)((slot[i] ^ sign) - sign);
}

/* `source_type` is A's and `type` is B's. The sums lie as f32 ones do. They wrap, unless they saturate. */
VECTORIZED static void run_multiply_bytes(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)mask;
    enum { DEPTH = 16 };
    const Operand *operands = instruction->operands;
    int32_t sums[4][LANES] = {0}, results[4][LANES];
    for (int step = 0; step < instruction->count; step++) {
        int16_t a[8 * DEPTH], b[8 * DEPTH];
        decode_bytes(b, slot_of(warp, operands[FRAGMENT_B + step]), instruction->type);
        for (int half = 0; half < 2; half++) {
            decode_bytes(a, slot_of(warp, operands[FRAGMENT_A + 2 * step + half]), instruction->source_type);
            for (int place = 0; place < 8 * 8; place++) {
                int sum = 0;
                for (int k = 0; k < DEPTH; k++)
                    sum += a[place / 8 * DEPTH + k] * b[place % 8 * DEPTH + k];
                sums[2 * half + place % 2][place / 2] += sum;
            }
        }
    }
    for (int e = 0; e < 4; e++) {
        const int32_t *before = slot_of(warp, operands[FRAGMENT_C + e]);
        for (int lane = 0; lane < LANES; lane++)
            if (__builtin_add_overflow(before[lane], sums[e][lane], &results[e][lane]) &&
                instruction->flags & FLAG_SATURATE)
                results[e][lane] = before[lane] < 0 ? INT32_MIN : INT32_MAX;
    }
    for (int e = 0; e < 4; e++)
        memcpy(slot_of(warp, operands[FRAGMENT_D + e]), results[e], sizeof results[e]);
    warp->machine->counters.mma_instructions++;
}

static void decode_fragment(Parser *parser, Operand *operands, int index, int count, bool is_destination)
{
    const Term *terms = vector_terms(parser, index, count);
    for (int i = 0; i < count; i++)
        operands[i] = (is_destination ? term_destination : term_source)(parser, &terms[i], type_named("b32"), false);
}

static bool multiplies_bytes(const Type *result, const Type *a, const Type *b)
{
    return result == type_named("s32") && word_index("s8 u8", a->name) >= 0 && word_index("s8 u8", b->name) >= 0;
}

static bool multiplies_floats(const Type *result, const Type *a, const Type *b)
{
    return a == b && word_index("f16 bf16 tf32", a->name) >= 0 &&
           (result == type_named("f32") || (result == a && a->exponent_bits == 5));
}

static bool decode_multiply(Parser *parser, Instruction *instruction)
{
    int depth = 4 << require_choice(parser, "m16n8k4 m16n8k8 m16n8k16 m16n8k32");
    int a_layout = require_choice(parser, "row col"), b_layout = require_choice(parser, "row col");
    if (a_layout != 0 || b_layout != 1)
        return false;
    const Type *result = take_type(parser), *input = take_type(parser), *second = take_type(parser);
    int count = depth * input->bits / 128, accumulators = result->bits / 8;
    bool of_bytes = multiplies_bytes(result, input, second);
    if (take_type(parser) != result || !(of_bytes || multiplies_floats(result, input, second)) || count < 1 ||
        count > 2)
        return false;
    instruction->source_type = input;
    instruction->type = of_bytes ? second : result;
    instruction->flags |= of_bytes && take(parser, "satfinite") ? FLAG_SATURATE : 0;
    require_target(parser, input->exponent_bits == 5 && count == 1 ? 75 : 80);
    expect_arguments(parser, 4);
    instruction->count = (uint8_t)count;
    instruction->run = of_bytes ? run_multiply_bytes : run_multiply;
    decode_fragment(parser, instruction->operands + FRAGMENT_D, 0, accumulators, true);
    decode_fragment(parser, instruction->operands + FRAGMENT_A, 1, 2 * count, false);
    decode_fragment(parser, instruction->operands + FRAGMENT_B, 2, count, false);
    decode_fragment(parser, instruction->operands + FRAGMENT_C, 3, accumulators, false);
    return true;
}

bool decode_matrix(Parser *parser, Instruction *instruction)
{
    enum { MMA, LDMATRIX, STMATRIX };
    int index = word_index("mma ldmatrix stmatrix", parser->opcode);
    if (index < 0)
        return false;
    require_choice(parser, "sync");
    require_choice(parser, "aligned");
    instruction->flow = FLOW_COLLECTIVE;
    if (index == MMA)
        return decode_multiply(parser, instruction);
    bool is_store = index == STMATRIX;
    require_target(parser, is_store ? 90 : 75);
    require_choice(parser, "m8n8");
    require_choice(parser, "b16");
    expect_arguments(parser, 2);
    instruction->count = (uint8_t)(1 << require_choice(parser, "x1 x2 x4"));
    instruction->flags |= take(parser, "trans") ? FLAG_TRANSPOSE : 0;
    instruction->space = take(parser, "shared shared::cta") ? SPACE_SHARED : SPACE_GENERIC;
    instruction->run = is_store ? run_store_matrix : run_load_matrix;
    decode_address(parser, instruction, !is_store);
    decode_fragment(parser, instruction->operands, is_store, instruction->count, !is_store);
    return true;
}
