/* Integer arithmetic, logic and bit manipulation at every width, one lane at a time. */
#include <string.h>

#include "test/tools/ptxsim/machine/machine.h"
#include "test/tools/ptxsim/ptx/parser.h"

typedef __int128 Wide;
typedef unsigned __int128 UnsignedWide;

/* Defines a lane function of a, b, c and d, the zero-extended sources. The caller truncates the result. */
#define LANE_FUNCTION(name, result)                                                                                    \
    static uint64_t name(const Instruction *instruction, const uint64_t *source)                                       \
    {                                                                                                                  \
        __attribute__((unused)) const Type *type = instruction->type;                                                  \
        __attribute__((unused)) uint64_t a = source[0], b = source[1], c = source[2], d = source[3];                   \
        return (uint64_t)(result);                                                                                     \
    }

static Wide value_of(uint64_t bits, const Type *type)
{
    return type->kind == KIND_SIGNED ? (Wide)sign_extend(bits, type->bits) : (Wide)bits;
}

static uint64_t saturated(const Instruction *instruction, Wide value)
{
    if (instruction->flags & FLAG_SATURATE)
        value = value > INT32_MAX ? INT32_MAX : value < INT32_MIN ? INT32_MIN : value;
    return (uint64_t)value;
}

static uint64_t product(const Instruction *instruction, uint64_t a, uint64_t b)
{
    const Type *type = instruction->type;
    UnsignedWide whole = (UnsignedWide)value_of(a, type) * (UnsignedWide)value_of(b, type);
    return (uint64_t)(instruction->flags & FLAG_HIGH ? whole >> type->bits : whole);
}

static uint64_t product24(const Instruction *instruction, uint64_t a, uint64_t b)
{
    bool is_signed = instruction->type->kind == KIND_SIGNED;
    uint64_t whole =
        is_signed ? (uint64_t)(sign_extend(a, 24) * sign_extend(b, 24)) : low_bits(a, 24) * low_bits(b, 24);
    return instruction->flags & FLAG_HIGH ? whole >> 16 : whole;
}

static uint64_t extremum(const Instruction *instruction, uint64_t a, uint64_t b, bool wants_less)
{
    const Type *type = instruction->type;
    Wide result = value_of((value_of(a, type) < value_of(b, type)) == wants_less ? a : b, type);
    return instruction->flags & FLAG_RELU && result < 0 ? 0 : (uint64_t)result;
}

static uint64_t extract_field(const Type *type, uint64_t value, uint64_t position, uint64_t length)
{
    if (!length)
        return 0;
    uint64_t field = (uint64_t)(value_of(value, type) >> (position < 64 ? position : 64));
    int kept = length < 64 ? (int)length : 64;
    return type->kind == KIND_SIGNED ? (uint64_t)sign_extend(field, kept) : low_bits(field, kept);
}

static uint64_t insert_field(uint64_t field, uint64_t base, uint64_t position, uint64_t length)
{
    if (position >= 64)
        return base;
    uint64_t mask = low_bits(UINT64_MAX, (int)length) << position;
    return (base & ~mask) | (field << position & mask);
}

static uint64_t reverse_bits(uint64_t value, int bits)
{
    uint64_t result = 0;
    for (int i = 0; i < bits; i++)
        result = result << 1 | (value >> i & 1);
    return result;
}

static uint64_t find_top_bit(const Instruction *instruction, uint64_t bits)
{
    Wide value = value_of(bits, instruction->type);
    uint64_t magnitude = (uint64_t)(value < 0 ? ~value : value);
    if (!magnitude)
        return UINT32_MAX;
    int position = 63 - __builtin_clzll(magnitude);
    return (uint64_t)(instruction->variant ? instruction->type->bits - 1 - position : position);
}

static uint64_t permute_bytes(const Instruction *instruction, uint64_t bytes, uint64_t selectors)
{
    /* Each named mode is four fixed selector words: f4e, b4e, rc8, ecl, ecr and rc16. */
    static const uint16_t modes[][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123}, {0x0000, 0x1111, 0x2222, 0x3333},
        {0x3210, 0x3211, 0x3222, 0x3333}, {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232},
    };
    if (instruction->variant)
        selectors = modes[instruction->variant - 1][selectors & 3];
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        uint64_t byte = bytes >> (8 * (selectors & 7)) & 0xff;
        result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << (8 * i);
    }
    return result;
}

static uint64_t limited_count(const Instruction *instruction, uint64_t count)
{
    return instruction->flags & FLAG_CLAMP && count > 31 ? 32 : count & 31;
}

static uint64_t funnel(const Instruction *instruction, uint64_t pair, uint64_t count)
{
    return instruction->variant ? pair >> count : pair << count >> 32;
}

static uint64_t look_up(uint64_t a, uint64_t b, uint64_t c, uint64_t table)
{
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

static uint64_t dot_product(const Instruction *instruction, uint64_t a, uint64_t b, int a_bits)
{
    uint64_t sum = 0;
    b >>= instruction->flags & FLAG_HIGH ? 16 : 0;
    for (uint64_t i = 0; i < 32U / (unsigned)a_bits; i++)
        sum += extract_field(instruction->type, a, i * (uint64_t)a_bits, (uint64_t)a_bits) *
               extract_field(instruction->source_type, b, 8 * i, 8);
    return sum;
}

static Wide magnitude_of(Wide value)
{
    return value < 0 ? -value : value;
}

LANE_FUNCTION(add, saturated(instruction, value_of(a, type) + value_of(b, type)))
LANE_FUNCTION(subtract, saturated(instruction, value_of(a, type) - value_of(b, type)))
LANE_FUNCTION(multiply_add, product(instruction, a, b) + c)
LANE_FUNCTION(multiply_add24, product24(instruction, a, b) + c)
/* Hardware does not trap on a zero divisor; the result is unspecified. */
LANE_FUNCTION(quotient, b ? value_of(a, type) / value_of(b, type) : -1)
LANE_FUNCTION(modulus, b ? value_of(a, type) % value_of(b, type) : -1)
LANE_FUNCTION(absolute, magnitude_of(value_of(a, type)))
LANE_FUNCTION(distance, magnitude_of(value_of(a, type) - value_of(b, type)) + c)
LANE_FUNCTION(negate, -a)
LANE_FUNCTION(minimum, extremum(instruction, a, b, true))
LANE_FUNCTION(maximum, extremum(instruction, a, b, false))
LANE_FUNCTION(bit_and, (a & b))
LANE_FUNCTION(bit_or, a | b)
LANE_FUNCTION(bit_xor, a ^ b)
LANE_FUNCTION(bit_not, ~a)
LANE_FUNCTION(logical_not, !a)
LANE_FUNCTION(shift_left, b < 64 ? a << b : 0)
LANE_FUNCTION(shift_right, value_of(a, type) >> (b < 64 ? b : 64))
LANE_FUNCTION(count_ones, __builtin_popcountll(a))
LANE_FUNCTION(leading_zeros, a ? __builtin_clzll(a) - (64 - type->bits) : type->bits)
LANE_FUNCTION(reverse, reverse_bits(a, type->bits))
LANE_FUNCTION(top_bit, find_top_bit(instruction, a))
LANE_FUNCTION(extract, extract_field(type, a, b & 0xff, c & 0xff))
LANE_FUNCTION(insert, insert_field(a, b, c & 0xff, d & 0xff))
LANE_FUNCTION(permute, permute_bytes(instruction, b << 32 | a, c))
LANE_FUNCTION(funnel_shift, funnel(instruction, b << 32 | a, limited_count(instruction, c)))
LANE_FUNCTION(logic3, look_up(a, b, c, d))
LANE_FUNCTION(extend_low, extract_field(type, a, 0, limited_count(instruction, b)))
LANE_FUNCTION(bit_mask, insert_field(UINT64_MAX, 0, limited_count(instruction, a), limited_count(instruction, b)))
LANE_FUNCTION(dot4, dot_product(instruction, a, b, 8) + c)
LANE_FUNCTION(dot2, dot_product(instruction, a, b, 16) + c)

/* add.cc, addc, sub.cc, subc, mad.cc and madc, which pass a carry or borrow from one to the next. */
static void run_with_carry(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t sources[3][LANES], results[LANES];
    int bits = instruction->type->bits;
    for (int i = 0; i < instruction->count; i++)
        read_lanes(warp, instruction->operands[1 + i], sources[i]);
    EACH_LANE (lane, mask) {
        UnsignedWide a = sources[0][lane], b = sources[1][lane];
        if (instruction->count == 3) {
            a = low_bits(product(instruction, (uint64_t)a, (uint64_t)b), bits);
            b = sources[2][lane];
        }
        b += instruction->flags & FLAG_CARRY_IN ? warp->carry >> lane & 1 : 0;
        UnsignedWide result = instruction->lane == subtract ? a - b : a + b;
        results[lane] = (uint64_t)result;
        if (instruction->flags & FLAG_CARRY_OUT)
            warp->carry = (warp->carry & ~(1U << lane)) | (Mask)(result >> bits & 1) << lane;
    }
    write_lanes(warp, instruction->operands[0], results, mask);
}

static void run_packed(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t a[LANES], b[LANES];
    Instruction element = *instruction;
    element.type = instruction->source_type;
    read_lanes(warp, instruction->operands[1], a);
    read_lanes(warp, instruction->operands[2], b);
    EACH_LANE (lane, mask) {
        uint64_t low[4] = {a[lane] & 0xffff, b[lane] & 0xffff}, high[4] = {a[lane] >> 16, b[lane] >> 16};
        a[lane] = (element.lane(&element, low) & 0xffff) | element.lane(&element, high) << 16;
    }
    write_lanes(warp, instruction->operands[0], a, mask);
}

enum {
    PREDICATES = 1 << KIND_PREDICATE,
    BITS = 1 << KIND_BITS,
    SIGNED = 1 << KIND_SIGNED,
    NUMBERS = SIGNED | 1 << KIND_UNSIGNED
};

typedef struct {
    const char *name;
    LaneFunction *lane;
    const char *signature; /* destination first: t is the type, w the same but twice as wide under .wide, u is .u32 */
    int kinds, narrowest, widest;
} Row;

static const Row rows[] = {
    {"add", add, "ttt", NUMBERS, 16, 64},
    {"addc", add, "ttt", NUMBERS, 32, 64},
    {"sub", subtract, "ttt", NUMBERS, 16, 64},
    {"subc", subtract, "ttt", NUMBERS, 32, 64},
    {"mul", multiply_add, "wtt", NUMBERS, 16, 64},
    {"mad", multiply_add, "wttw", NUMBERS, 16, 64},
    {"madc", multiply_add, "tttt", NUMBERS, 32, 64},
    {"mul24", multiply_add24, "ttt", NUMBERS, 32, 32},
    {"mad24", multiply_add24, "tttt", NUMBERS, 32, 32},
    {"div", quotient, "ttt", NUMBERS, 16, 64},
    {"rem", modulus, "ttt", NUMBERS, 16, 64},
    {"abs", absolute, "tt", SIGNED, 16, 64},
    {"sad", distance, "tttt", NUMBERS, 16, 64},
    {"neg", negate, "tt", SIGNED, 16, 64},
    {"min", minimum, "ttt", NUMBERS, 16, 64},
    {"max", maximum, "ttt", NUMBERS, 16, 64},
    {"and", bit_and, "ttt", PREDICATES | BITS, 16, 64},
    {"or", bit_or, "ttt", PREDICATES | BITS, 16, 64},
    {"xor", bit_xor, "ttt", PREDICATES | BITS, 16, 64},
    {"not", bit_not, "tt", PREDICATES | BITS, 16, 64},
    {"cnot", logical_not, "tt", BITS, 16, 64},
    {"shl", shift_left, "ttu", BITS, 16, 64},
    {"shr", shift_right, "ttu", BITS | NUMBERS, 16, 64},
    {"popc", count_ones, "ut", BITS, 32, 64},
    {"clz", leading_zeros, "ut", BITS, 32, 64},
    {"brev", reverse, "tt", BITS, 32, 64},
    {"bfind", top_bit, "ut", NUMBERS, 32, 64},
    {"bfe", extract, "ttuu", NUMBERS, 32, 64},
    {"bfi", insert, "tttuu", BITS, 32, 64},
    {"prmt", permute, "tttt", BITS, 32, 32},
    {"shf", funnel_shift, "tttt", BITS, 32, 32},
    {"lop3", logic3, "ttttt", BITS, 32, 32},
    {"szext", extend_low, "ttt", NUMBERS, 32, 32},
    {"bmsk", bit_mask, "ttt", BITS, 32, 32},
    {"dp4a", dot4, "tttt", NUMBERS, 32, 32},
    {"dp2a", dot2, "tttt", NUMBERS, 32, 32},
};

static void decode_modifiers(Parser *parser, Instruction *instruction, LaneFunction *lane)
{
    const Type *type = instruction->type;
    if (lane == multiply_add || lane == multiply_add24 || lane == dot2) {
        int part = require_choice(parser, lane == multiply_add && type->bits < 64 ? "lo hi wide" : "lo hi");
        instruction->flags |= part == 1 ? FLAG_HIGH : part == 2 ? FLAG_WIDE : 0;
    }
    if (word_index("addc subc madc", parser->opcode) >= 0)
        instruction->flags |= FLAG_CARRY_IN;
    if (word_index("add sub mad addc subc madc", parser->opcode) >= 0 && take(parser, "cc"))
        instruction->flags |= FLAG_CARRY_OUT;
    if ((lane == add || lane == subtract) && !strcmp(type->name, "s32") && take(parser, "sat"))
        instruction->flags |= FLAG_SATURATE;
    if ((lane == minimum || lane == maximum) && take(parser, "relu"))
        instruction->flags |= FLAG_RELU;
    if ((lane == funnel_shift || lane == extend_low || lane == bit_mask) && require_choice(parser, "wrap clamp"))
        instruction->flags |= FLAG_CLAMP;
    if (lane == funnel_shift)
        instruction->variant = (uint8_t)require_choice(parser, "l r");
    if (lane == top_bit)
        instruction->variant = take(parser, "shiftamt");
    if (lane == permute)
        instruction->variant = (uint8_t)(take_choice(parser, "f4e b4e rc8 ecl ecr rc16") + 1);
    if (lane == dot4 || lane == dot2)
        instruction->source_type = take_type(parser);
}

bool decode_integer(Parser *parser, Instruction *instruction)
{
    const Row *row = rows;
    while (row < rows + COUNT_OF(rows) && strcmp(row->name, parser->opcode) != 0)
        row++;
    if (row == rows + COUNT_OF(rows))
        return false;
    const Type *type = instruction->type = take_type(parser);
    if (!(row->kinds >> type->kind & 1) || (type->bits > 1 && type->bits < row->narrowest) ||
        type->bits > row->widest || (type->elements == 2 && word_index("add min max", row->name) < 0))
        return false;
    decode_modifiers(parser, instruction, row->lane);
    const Type *wide = instruction->flags & FLAG_WIDE ? type_named(type->bits == 16 ? "b32" : "b64") : type;
    const Type *types[6] = {0};
    for (int i = 0; row->signature[i]; i++)
        types[i] = row->signature[i] == 't' ? type : row->signature[i] == 'w' ? wide : type_named("u32");
    decode_lanewise(parser, instruction, row->lane, types[0], types + 1);
    if (instruction->flags & (FLAG_CARRY_IN | FLAG_CARRY_OUT))
        instruction->run = run_with_carry;
    if (type->elements == 2) {
        require_target(parser, 90);
        instruction->source_type = type_named(type->kind == KIND_SIGNED ? "s16" : "u16");
        instruction->run = run_packed;
    }
    return true;
}
