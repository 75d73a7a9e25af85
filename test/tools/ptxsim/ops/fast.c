/* Vector code for the instructions that kernels spend their time in. Each has a general form elsewhere, which
 * PTXSIM_REFERENCE=1 selects and the tests compare it with. */
#include <math.h>

#include "test/tools/ptxsim/ops/float_format.h"
#include "test/tools/ptxsim/ops/move.h"
#include "test/tools/ptxsim/ptx/parser.h"

typedef uint32_t U32;
typedef uint64_t U64;
typedef int32_t S32;
typedef int64_t S64;
typedef float F32;

#define EIGHT_BITS(n) 1U << (n), 2U << (n), 4U << (n), 8U << (n), 16U << (n), 32U << (n), 64U << (n), 128U << (n)
static const Mask lane_bits[LANES] = {EIGHT_BITS(0), EIGHT_BITS(8), EIGHT_BITS(16), EIGHT_BITS(24)};

/* Slots coincide or are disjoint, so no lane depends on another. */
#ifdef __clang__
#define ALL_LANES_LOOP _Pragma("clang loop vectorize(assume_safety)") for (int lane = 0; lane < LANES; lane++)
#else
#define ALL_LANES_LOOP _Pragma("GCC ivdep") for (int lane = 0; lane < LANES; lane++)
#endif

/* Defines a handler that gives `expression` of a, b and c. An absent operand reads slot 0, to no effect. */
#define LANEWISE(name, Result, A, B, C, expression)                                                                    \
    INLINE Result name##_of(A a, __attribute__((unused)) B b, __attribute__((unused)) C c)                             \
    {                                                                                                                  \
        return (Result)(expression);                                                                                   \
    }                                                                                                                  \
    VECTORIZED static void name(Warp *warp, const Instruction *instruction, Mask mask)                                 \
    {                                                                                                                  \
        const Operand *operands = instruction->operands;                                                               \
        Result *d = slot_of(warp, operands[0]);                                                                        \
        const A *a = slot_of(warp, operands[1]);                                                                       \
        const B *b = slot_of(warp, operands[2]);                                                                       \
        const C *c = slot_of(warp, operands[3]);                                                                       \
        if (mask == ALL_LANES) {                                                                                       \
            ALL_LANES_LOOP d[lane] = name##_of(a[lane], b[lane], c[lane]);                                             \
            return;                                                                                                    \
        }                                                                                                              \
        ALL_LANES_LOOP                                                                                                 \
        {                                                                                                              \
            Result enabled = -(Result)((mask & lane_bits[lane]) != 0);                                                 \
            d[lane] ^= (d[lane] ^ name##_of(a[lane], b[lane], c[lane])) & enabled;                                     \
        }                                                                                                              \
    }

#define WORDS(name, expression) LANEWISE(name, U32, U32, U32, U32, expression)
#define LONGS(name, expression) LANEWISE(name, U64, U64, U64, U64, expression)
#define WIDENING(name, expression) LANEWISE(name, U64, U32, U32, U64, expression)
#define LONG_SHIFT(name, expression) LANEWISE(name, U64, U64, U32, U32, expression)
#define FLOATS(name, expression) LANEWISE(name, U32, F32, F32, F32, canonical_bits(expression))
#define FROM_FLOATS(name, expression) LANEWISE(name, U32, F32, F32, F32, expression)

/* Of equal values, the bits that both or either have: this orders -0 below +0. */
INLINE F32 smaller(F32 a, F32 b)
{
    return a == b ? float_from_bits(bits_of_float(a) | bits_of_float(b)) : (a < b) | isnan(b) ? a : b;
}

INLINE F32 larger(F32 a, F32 b)
{
    return a == b ? float_from_bits(bits_of_float(a) & bits_of_float(b)) : (a > b) | isnan(b) ? a : b;
}

WORDS(move32, a)
WORDS(add32, a + b)
WORDS(subtract32, a - b)
WORDS(negate32, -a)
WORDS(multiply32, (a * b))
WORDS(multiply_add32, (a * b) + c)
WORDS(multiply_high_unsigned, (U64)a *b >> 32)
WORDS(multiply_high_signed, (S64)(S32)a *(S32)b >> 32)
WORDS(divide_unsigned, b ? a / b : UINT32_MAX)
WORDS(remainder_unsigned, b ? a % b : UINT32_MAX)
WORDS(divide_signed, b ? (S64)(S32)a / (S32)b : -1)
WORDS(remainder_signed, b ? (S64)(S32)a % (S32)b : -1)
WORDS(and32, (a & b))
WORDS(or32, a | b)
WORDS(xor32, a ^ b)
WORDS(not32, ~a)
WORDS(shift_left32, b < 32 ? a << (b & 31) : 0)
WORDS(shift_right_unsigned32, b < 32 ? a >> (b & 31) : 0)
WORDS(shift_right_signed32, (S32)a >> (b < 31 ? b : 31))
WORDS(extract_unsigned, (b & 0xe0 ? 0 : a >> (b & 31)) & ~(c & 0xe0 ? 0 : UINT32_MAX << (c & 31)))
WORDS(minimum_signed, (S32)a < (S32)b ? a : b)
WORDS(maximum_signed, (S32)a > (S32)b ? a : b)
WORDS(minimum_unsigned, a < b ? a : b)
WORDS(maximum_unsigned, a > b ? a : b)
WORDS(add16, (a + b) & 0xffff)
WORDS(subtract16, (a - b) & 0xffff)
WORDS(multiply16, (a * b) & 0xffff)
WORDS(low_half, a & 0xffff)
WORDS(pack_halves, a | b << 16)
WORDS(negate_float, a ^ 0x80000000U)
WORDS(absolute_float, a & 0x7fffffffU)
WORDS(float_of_signed, bits_of_float((F32)(S32)a))
WORDS(float_of_half, canonical_bits(float_from_half(a)))
WORDS(float_of_bfloat, canonical_bits(float_from_bfloat(a)))
LONGS(move64, a)
LONGS(add64, a + b)
LONGS(subtract64, a - b)
LONGS(multiply64, (a * b))
LONGS(multiply_add64, (a * b) + c)
LONGS(and64, (a & b))
LONGS(or64, a | b)
LONGS(xor64, a ^ b)
LONG_SHIFT(shift_left64, b < 64 ? a << (b & 63) : 0)
LONG_SHIFT(shift_right_unsigned64, b < 64 ? a >> (b & 63) : 0)
WIDENING(zero_extend, a)
WIDENING(sign_extend32, (S64)(S32)a)
WIDENING(multiply_wide_unsigned, (U64)a *b)
WIDENING(multiply_wide_signed, (S64)(S32)a *(S32)b)
WIDENING(multiply_add_wide_unsigned, ((U64)a * b) + c)
WIDENING(multiply_add_wide_signed, (U64)((S64)(S32)a * (S32)b) + c)
LANEWISE(truncate64, U32, U64, U32, U32, a)
FLOATS(add_float, a + b)
FLOATS(subtract_float, a - b)
FLOATS(multiply_float, (a * b))
FLOATS(fused_float, fmaf(a, b, c))
FLOATS(divide_float, a / b)
FLOATS(minimum_float, smaller(a, b))
FLOATS(maximum_float, larger(a, b))
FLOATS(minimum_or_nan, isunordered(a, b) ? NAN : smaller(a, b))
FLOATS(maximum_or_nan, isunordered(a, b) ? NAN : larger(a, b))
FROM_FLOATS(half_of_float, half_from_float(a))
FROM_FLOATS(halves_of_floats, half_from_float(a) << 16 | half_from_float(b))
FROM_FLOATS(bfloat_of_float, bfloat_from_float(a))
FROM_FLOATS(bfloats_of_floats, bfloat_from_float(a) << 16 | bfloat_from_float(b))

#define COMPARISON(name, Value, unordered)                                                                             \
    VECTORIZED static void name(Warp *warp, const Instruction *instruction, Mask mask)                                 \
    {                                                                                                                  \
        const Value *a = slot_of(warp, instruction->operands[2]), *b = slot_of(warp, instruction->operands[3]);        \
        Mask less = 0, greater = 0, equal = 0, wanted = instruction->variant;                                          \
        ALL_LANES_LOOP                                                                                                 \
        {                                                                                                              \
            less |= lane_bits[lane] & -(Mask)(a[lane] < b[lane]);                                                      \
            greater |= lane_bits[lane] & -(Mask)(a[lane] > b[lane]);                                                   \
            equal |= lane_bits[lane] & -(Mask)((unordered) && a[lane] == b[lane]);                                     \
        }                                                                                                              \
        equal = (unordered) ? equal : ~(less | greater);                                                               \
        Mask result = (wanted & LESS ? less : 0) | (wanted & EQUAL ? equal : 0) | (wanted & GREATER ? greater : 0) |   \
                      (wanted & UNORDERED ? ~(less | equal | greater) : 0);                                            \
        write_predicate(warp, instruction->operands[0], result, mask);                                                 \
    }

COMPARISON(compare_unsigned32, U32, false)
COMPARISON(compare_signed32, S32, false)
COMPARISON(compare_unsigned64, U64, false)
COMPARISON(compare_signed64, S64, false)
COMPARISON(compare_float, F32, true)

#define SELECTION(name, Value)                                                                                         \
    VECTORIZED static void name(Warp *warp, const Instruction *instruction, Mask mask)                                 \
    {                                                                                                                  \
        const Operand *operands = instruction->operands;                                                               \
        Value *d = slot_of(warp, operands[0]);                                                                         \
        const Value *a = slot_of(warp, operands[1]), *b = slot_of(warp, operands[2]);                                  \
        Mask first = read_predicate(warp, operands[3]);                                                                \
        ALL_LANES_LOOP                                                                                                 \
        {                                                                                                              \
            Value chosen = b[lane] ^ ((a[lane] ^ b[lane]) & -(Value)((first & lane_bits[lane]) != 0));                 \
            d[lane] ^= (d[lane] ^ chosen) & -(Value)((mask & lane_bits[lane]) != 0);                                   \
        }                                                                                                              \
    }

SELECTION(select32, U32)
SELECTION(select64, U64)

#define PREDICATE_LOGIC(name, expression)                                                                              \
    static void name(Warp *warp, const Instruction *instruction, Mask mask)                                            \
    {                                                                                                                  \
        Mask a = read_predicate(warp, instruction->operands[1]);                                                       \
        __attribute__((unused)) Mask b = read_predicate(warp, instruction->operands[2]);                               \
        write_predicate(warp, instruction->operands[0], expression, mask);                                             \
    }

PREDICATE_LOGIC(move_predicate, a)
PREDICATE_LOGIC(not_predicate, ~a)
PREDICATE_LOGIC(and_predicate, (a & b))
PREDICATE_LOGIC(or_predicate, a | b)
PREDICATE_LOGIC(xor_predicate, a ^ b)

VECTORIZED static void unpack_halves(Warp *warp, const Instruction *instruction, Mask mask)
{
    U32 *low = slot_of(warp, instruction->operands[0]), *high = slot_of(warp, instruction->operands[1]);
    const U32 *pair = slot_of(warp, instruction->operands[2]);
    ALL_LANES_LOOP
    {
        U32 enabled = -(U32)((mask & lane_bits[lane]) != 0);
        low[lane] ^= (low[lane] ^ (pair[lane] & 0xffff)) & enabled;
        high[lane] ^= (high[lane] ^ (pair[lane] >> 16)) & enabled;
    }
}

static const struct {
    const char *mnemonics;
    Handler *run;
} fast_paths[] = {
    {"fma.rn.f32", fused_float},
    {"mov.b32 mov.u32 mov.s32 mov.f32 mov.b16 mov.u16 cvt.u32.u16", move32},
    {"add.s32 add.u32", add32},
    {"add.s64 add.u64", add64},
    {"add.f32 add.rn.f32", add_float},
    {"mul.f32 mul.rn.f32", multiply_float},
    {"sub.f32 sub.rn.f32", subtract_float},
    {"sub.s32 sub.u32", subtract32},
    {"neg.s32", negate32},
    {"mul.lo.s32 mul.lo.u32 mul.wide.u16", multiply32},
    {"mad.lo.s32 mad.lo.u32", multiply_add32},
    {"mul.hi.u32", multiply_high_unsigned},
    {"mul.hi.s32", multiply_high_signed},
    {"div.u32", divide_unsigned},
    {"rem.u32", remainder_unsigned},
    {"div.s32", divide_signed},
    {"rem.s32", remainder_signed},
    {"and.b32 and.b16", and32},
    {"or.b32 or.b16", or32},
    {"xor.b32 xor.b16", xor32},
    {"not.b32", not32},
    {"shl.b32", shift_left32},
    {"shr.u32 shr.b32 shr.u16", shift_right_unsigned32},
    {"shr.s32", shift_right_signed32},
    {"bfe.u32", extract_unsigned},
    {"min.s32", minimum_signed},
    {"max.s32", maximum_signed},
    {"min.u32 min.u16", minimum_unsigned},
    {"max.u32 max.u16", maximum_unsigned},
    {"add.s16 add.u16", add16},
    {"sub.s16 sub.u16", subtract16},
    {"mul.lo.s16 mul.lo.u16", multiply16},
    {"cvt.u16.u32", low_half},
    {"neg.f32", negate_float},
    {"abs.f32", absolute_float},
    {"cvt.rn.f32.s32", float_of_signed},
    {"cvt.f32.f16", float_of_half},
    {"cvt.f32.bf16", float_of_bfloat},
    {"mov.b64 mov.u64 mov.s64 mov.f64 cvta.to.global.u64 cvta.global.u64", move64},
    {"sub.s64 sub.u64", subtract64},
    {"mul.lo.s64 mul.lo.u64", multiply64},
    {"mad.lo.s64 mad.lo.u64", multiply_add64},
    {"and.b64", and64},
    {"or.b64", or64},
    {"xor.b64", xor64},
    {"shl.b64", shift_left64},
    {"shr.u64 shr.b64", shift_right_unsigned64},
    {"cvt.u64.u32", zero_extend},
    {"cvt.s64.s32", sign_extend32},
    {"mul.wide.u32", multiply_wide_unsigned},
    {"mul.wide.s32", multiply_wide_signed},
    {"mad.wide.u32", multiply_add_wide_unsigned},
    {"mad.wide.s32", multiply_add_wide_signed},
    {"cvt.u32.u64", truncate64},
    {"div.rn.f32", divide_float},
    {"min.f32", minimum_float},
    {"max.f32", maximum_float},
    {"min.NaN.f32", minimum_or_nan},
    {"max.NaN.f32", maximum_or_nan},
    {"cvt.rn.f16.f32", half_of_float},
    {"cvt.rn.f16x2.f32", halves_of_floats},
    {"cvt.rn.bf16.f32", bfloat_of_float},
    {"cvt.rn.bf16x2.f32", bfloats_of_floats},
    {"mov.pred", move_predicate},
    {"not.pred", not_predicate},
    {"and.pred", and_predicate},
    {"or.pred", or_predicate},
    {"xor.pred", xor_predicate},
};

static Handler *fast_comparison(const Instruction *instruction)
{
    const Type *type = instruction->source_type;
    if (instruction->count || instruction->flags || instruction->operands[1].bits)
        return NULL;
    if (type->kind == KIND_FLOAT)
        return type->fraction_bits == 23 ? compare_float : NULL;
    if (type->kind == KIND_SIGNED)
        return type->bits == 64 ? compare_signed64 : type->bits == 32 ? compare_signed32 : NULL;
    return type->bits == 64 ? compare_unsigned64 : compare_unsigned32;
}

static Handler *find_fast_path(const Instruction *instruction)
{
    const char *mnemonic = instruction->mnemonic;
    const Operand *operands = instruction->operands;
    if (!strncmp(mnemonic, "setp.", 5))
        return fast_comparison(instruction);
    if (!strncmp(mnemonic, "selp.", 5) && operands[0].bits > 1)
        return operands[0].bits == 64 ? select64 : select32;
    if (!strncmp(mnemonic, "mov.", 4) && instruction->count > 1 && instruction->variant != MOVE_WHOLE) {
        bool halves = instruction->count == 2 && instruction->type->bits == 32;
        return !halves ? NULL : instruction->variant == MOVE_PACK ? pack_halves : unpack_halves;
    }
    if (instruction->run != run_lanewise)
        return NULL;
    /* cvt and mov may be given registers wider than their types. */
    const Type *from = instruction->source_type ? instruction->source_type : instruction->type;
    if (from && operands[1].bits != from->bits)
        return NULL;
    if (instruction->source_type && operands[0].bits != instruction->type->bits)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(fast_paths); i++)
        if (word_index(fast_paths[i].mnemonics, mnemonic) >= 0)
            return fast_paths[i].run;
    return NULL;
}

void choose_fast_path(Instruction *instruction)
{
    Handler *run = find_fast_path(instruction);
    if (run)
        instruction->run = run;
}
