/* Moves, selections, comparisons and conversions. */
#include <math.h>

#include "test/tools/ptxsim/ops/float_format.h"
#include "test/tools/ptxsim/ops/move.h"
#include "test/tools/ptxsim/ptx/parser.h"

void decode_lanewise(Parser *parser, Instruction *instruction, LaneFunction *lane, const Type *result,
                     const Type *const *sources)
{
    instruction->run = run_lanewise;
    instruction->lane = lane;
    instruction->operands[0] = destination(parser, 0, result);
    for (; *sources; sources++) {
        instruction->count++;
        instruction->operands[instruction->count] = source(parser, instruction->count, *sources);
    }
    expect_arguments(parser, 1 + instruction->count);
}

static uint64_t displace(const Instruction *instruction, const uint64_t *source)
{
    return source[0] + (uint64_t)instruction->displacement;
}

static uint64_t pack(const Instruction *instruction, const uint64_t *source)
{
    uint64_t result = 0;
    for (int i = 0; i < instruction->count; i++)
        result |= source[i] << (i * instruction->operands[1].bits);
    return result;
}

static void run_unpack(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t values[LANES];
    read_lanes(warp, instruction->operands[instruction->count], values);
    for (int i = 0; i < instruction->count; i++) {
        write_lanes(warp, instruction->operands[i], values, mask);
        for (int lane = 0; lane < LANES; lane++)
            values[lane] >>= instruction->operands[i].bits;
    }
}

static void decode_mov(Parser *parser, Instruction *instruction)
{
    const Type *type = instruction->type = take_type(parser);
    expect_arguments(parser, 2);
    int packed = parser->arguments[1].count, unpacked = parser->arguments[0].count;
    int count = packed > 1 ? packed : unpacked, bits = type->bits / count;
    if (count == 1 && plain_term(parser, 1)->kind == TERM_TIME) {
        decode_read_time(parser, instruction);
        return;
    }
    if (count == 1) {
        decode_lanewise(parser, instruction, displace, type, (const Type *[]){type, NULL});
        return;
    }
    if ((count != 2 && count != 4) || bits < 8)
        refuse(parser, "'mov' cannot split .%s into %d parts", type->name, count);
    const Type *part = instruction->source_type = type_named(bits == 8 ? "b8" : bits == 16 ? "b16" : "b32");
    instruction->count = (uint8_t)count;
    instruction->variant = packed > 1 ? MOVE_PACK : MOVE_UNPACK;
    if (packed > 1) {
        instruction->run = run_lanewise;
        instruction->lane = pack;
        instruction->operands[0] = destination(parser, 0, type);
        for (int i = 0; i < count; i++)
            instruction->operands[1 + i] = term_source(parser, &vector_terms(parser, 1, count)[i], part, false);
    } else {
        instruction->run = run_unpack;
        instruction->operands[count] = source(parser, 1, type);
        for (int i = 0; i < count; i++)
            instruction->operands[i] = term_destination(parser, &vector_terms(parser, 0, count)[i], part, false);
    }
}

static uint64_t take_window(Parser *parser)
{
    static const uint64_t windows[] = {0, 0, SHARED_WINDOW, SHARED_WINDOW, SHARED_WINDOW, LOCAL_WINDOW, PARAM_WINDOW};
    return windows[require_choice(parser, "global const shared shared::cta shared::cluster local param")];
}

static void decode_cvta(Parser *parser, Instruction *instruction)
{
    uint64_t window = take_window(parser);
    instruction->displacement = (int64_t)(take(parser, "to") ? -window : window);
    require_choice(parser, "u64");
    const Type *type = instruction->type = type_named("u64");
    decode_lanewise(parser, instruction, displace, type, (const Type *[]){type, NULL});
}

/* Each block is a cluster of its own, so the one rank maps an address to itself. */
static void run_map_address(Warp *warp, const Instruction *instruction, Mask mask)
{
    EACH_LANE (lane, mask)
        if (read_lane(warp, instruction->operands[2], lane))
            fault(warp, instruction, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "the cluster has only one block");
    run_lanewise(warp, instruction, mask);
}

static void decode_mapa(Parser *parser, Instruction *instruction)
{
    require_target(parser, 90);
    take(parser, "shared::cluster");
    const Type *type = instruction->type = type_named(require_choice(parser, "u32 u64") ? "u64" : "u32");
    decode_lanewise(parser, instruction, displace, type, (const Type *[]){type, type_named("u32"), NULL});
    instruction->run = run_map_address;
}

static uint64_t is_in_window(const Instruction *instruction, const uint64_t *source)
{
    uint64_t window = source[0] >> 56 << 56;
    return window == (uint64_t)instruction->displacement;
}

static uint64_t select_value(const Instruction *instruction, const uint64_t *source)
{
    const Type *type = instruction->source_type;
    bool first = type->kind == KIND_FLOAT    ? float_operand(instruction, source[2], type) >= 0
                 : type->kind == KIND_SIGNED ? sign_extend(source[2], 32) >= 0
                                             : source[2] != 0;
    return source[first ? 0 : 1];
}

static void decode_select(Parser *parser, Instruction *instruction, bool by_sign)
{
    const Type *type = instruction->type = take_type(parser);
    instruction->source_type = by_sign ? take_type(parser) : type_named("pred");
    instruction->flags |= by_sign && take(parser, "ftz") ? FLAG_FTZ : 0;
    decode_lanewise(parser, instruction, select_value, type,
                    (const Type *[]){type, type, instruction->source_type, NULL});
}

static bool holds(const Instruction *instruction, uint64_t a, uint64_t b)
{
    const Type *type = instruction->source_type;
    int relation;
    if (type->kind == KIND_FLOAT) {
        double x = float_operand(instruction, a, type), y = float_operand(instruction, b, type);
        relation = x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED;
    } else {
        uint64_t flip = type->kind == KIND_SIGNED ? 1ULL << (type->bits - 1) : 0;
        relation = a == b ? EQUAL : (a ^ flip) < (b ^ flip) ? LESS : GREATER;
    }
    return instruction->variant & relation;
}

/* `count` is the position of .and, .or or .xor, from 1. */
static bool combine(const Instruction *instruction, bool result, bool other)
{
    return (bool[]){result, result && other, result || other, result != other}[instruction->count];
}

/* The second result of setp is the complement, or the comparison of the upper halves of a packed pair. */
static void run_compare(Warp *warp, const Instruction *instruction, Mask mask)
{
    const Type *type = instruction->type;
    bool packed = instruction->source_type->elements == 2;
    uint64_t a[LANES], b[LANES],
        truth = type->kind == KIND_FLOAT ? float_encode(1, type, ROUND_NEAREST)
                : packed                 ? 0xffff
                                         : UINT64_MAX;
    read_lanes(warp, instruction->operands[2], a);
    read_lanes(warp, instruction->operands[3], b);
    Mask others = instruction->count ? read_predicate(warp, instruction->operands[4]) : 0;
    EACH_LANE (lane, mask) {
        bool first = holds(instruction, a[lane], b[lane]);
        bool second = packed ? holds(instruction, a[lane] >> 16, b[lane] >> 16) : !first;
        a[lane] = combine(instruction, first, others >> lane & 1) ? truth : 0;
        b[lane] = combine(instruction, second, others >> lane & 1) ? truth : 0;
        a[lane] |= packed ? b[lane] << 16 : 0;
    }
    write_lanes(warp, instruction->operands[0], a, mask);
    if (instruction->operands[1].bits)
        write_lanes(warp, instruction->operands[1], b, mask);
}

static void decode_compare(Parser *parser, Instruction *instruction, bool sets_predicate)
{
    instruction->type = sets_predicate ? type_named("pred") : take_type(parser);
    const Type *type = instruction->source_type = take_type(parser);
    /* A name's position, from 1, is the set of relations that satisfy it. */
    const char *names = type->kind == KIND_FLOAT  ? "lt eq le gt ne ge num nan ltu equ leu gtu neu geu"
                        : type->kind == KIND_BITS ? "- eq - - ne"
                                                  : "lt eq le gt ne ge";
    int index = type->kind == KIND_UNSIGNED ? take_choice(parser, "lo - ls hi - hs") : -1;
    instruction->variant = (uint8_t)(1 + (index < 0 ? require_choice(parser, names) : index));
    instruction->count = (uint8_t)(1 + take_choice(parser, "and or xor"));
    instruction->flags |= type->kind == KIND_FLOAT && take(parser, "ftz") ? FLAG_FTZ : 0;
    instruction->run = run_compare;
    expect_arguments(parser, instruction->count ? 4 : 3);
    destination_pair(parser, instruction, instruction->type);
    instruction->operands[2] = source(parser, 1, type);
    instruction->operands[3] = source(parser, 2, type);
    if (instruction->count)
        instruction->operands[4] = source(parser, 3, type_named("pred"));
}

static double round_to_integer(double value, Rounding rounding)
{
    return rounding == ROUND_NEAREST ? rint(value)
           : rounding == ROUND_ZERO  ? trunc(value)
           : rounding == ROUND_DOWN  ? floor(value)
                                     : ceil(value);
}

static uint64_t clamp_to(const Type *type, __int128 value)
{
    __int128 lowest = type->kind == KIND_SIGNED ? -((__int128)1 << (type->bits - 1)) : 0;
    __int128 highest = lowest + low_bits(UINT64_MAX, type->bits);
    return (uint64_t)(value < lowest ? lowest : value > highest ? highest : value);
}

static uint64_t convert_integer(const Instruction *instruction, const uint64_t *source)
{
    const Type *type = instruction->type;
    uint64_t value = extend(source[0], instruction->source_type);
    bool negative = instruction->source_type->kind == KIND_SIGNED && (int64_t)value < 0;
    bool saturates = instruction->flags & FLAG_SATURATE;
    if (type->kind != KIND_FLOAT)
        return saturates ? clamp_to(type, negative ? (__int128)(int64_t)value : (__int128)value) : extend(value, type);
    if (saturates)
        return float_encode(value && !negative, type, ROUND_NEAREST);
    return float_round(negative, negative ? -value : value, 0, type, instruction->rounding);
}

static uint64_t convert_element(const Instruction *instruction, uint64_t bits)
{
    const Type *type = instruction->type, *from = instruction->source_type;
    bool flushes = instruction->flags & FLAG_FTZ; /* it concerns f32 alone */
    double value = float_decode(flushes && from->bits == 32 ? float_flush(bits, from) : bits, from);
    if (instruction->flags & FLAG_INTEGRAL)
        value = round_to_integer(value, instruction->rounding);
    if (type->kind != KIND_FLOAT) {
        if (isnan(value))
            return type->bits == 64 || from->bits == 64 ? extend(1ULL << (type->bits - 1), type) : 0;
        return clamp_to(type, fabs(value) < 0x1p62 ? (int64_t)value : (__int128)fmax(-0x1p65, fmin(value, 0x1p65)));
    }
    if (instruction->flags & FLAG_SATURATE)
        value = value > 1 ? 1 : value > 0 ? value : 0;
    if (instruction->flags & FLAG_RELU && value <= 0)
        value = 0;
    uint64_t result = float_encode(value, type, instruction->rounding);
    if (instruction->flags & FLAG_FINITE && isinf(float_decode(result, type)))
        result = float_encode(copysign(0x1p1000, value), type, ROUND_ZERO);
    return flushes && type->fraction_bits == 23 ? float_flush(result, type) : result;
}

static uint64_t convert_float(const Instruction *instruction, const uint64_t *source)
{
    uint64_t first = convert_element(instruction, low_bits(source[0], instruction->source_type->bits));
    return instruction->count == 2 ? first << 16 | convert_element(instruction, source[1]) : first;
}

static void decode_conversion_rounding(Parser *parser, Instruction *instruction)
{
    const Type *type = instruction->type, *from = instruction->source_type;
    int mode = -1;
    if (from->kind == KIND_FLOAT && (type->kind != KIND_FLOAT || type == from)) {
        const char *modes = "rni rzi rmi rpi";
        mode = type == from ? take_choice(parser, modes) : require_choice(parser, modes);
        instruction->flags |= mode < 0 ? 0 : FLAG_INTEGRAL;
    } else if (type->kind == KIND_FLOAT) {
        const char *modes = strcmp(type->name, "tf32") ? "rn rz rm rp" : "rn rz - - rna";
        bool is_lossy = from->kind != KIND_FLOAT || element_bits(type) < from->bits;
        mode = is_lossy ? require_choice(parser, modes) : take_choice(parser, modes);
    }
    instruction->rounding = mode < 0 ? ROUND_NEAREST : (Rounding)mode;
}

static void decode_cvt(Parser *parser, Instruction *instruction)
{
    const Type *type = instruction->type = take_type(parser);
    const Type *from = instruction->source_type = take_type(parser);
    if (type->kind <= KIND_BITS || from->kind <= KIND_BITS || from->elements == 2 ||
        (type->elements == 2 && (type->kind != KIND_FLOAT || from->fraction_bits != 23)))
        refuse(parser, "unknown instruction '%s'", instruction->mnemonic);
    decode_conversion_rounding(parser, instruction);
    instruction->flags |= (take(parser, "ftz") ? FLAG_FTZ : 0) | (take(parser, "sat") ? FLAG_SATURATE : 0);
    if (type->kind == KIND_FLOAT && from->kind == KIND_FLOAT)
        instruction->flags |= (take(parser, "relu") ? FLAG_RELU : 0) | (take(parser, "satfinite") ? FLAG_FINITE : 0);
    if (type->elements == 2 || type->fraction_bits == 7)
        require_target(parser, 80);
    instruction->run = run_lanewise;
    instruction->lane = from->kind == KIND_FLOAT ? convert_float : convert_integer;
    instruction->count = (uint8_t)type->elements;
    expect_arguments(parser, 1 + instruction->count);
    instruction->operands[0] = term_destination(parser, plain_term(parser, 0), type, true);
    for (int i = 1; i <= instruction->count; i++)
        instruction->operands[i] = term_source(parser, plain_term(parser, i), from, true);
}

bool decode_move(Parser *parser, Instruction *instruction)
{
    enum { MOV, CVT, SETP, SELP, CVTA, SET, SLCT, ISSPACEP, MAPA };
    int index = word_index("mov cvt setp selp cvta set slct isspacep mapa", parser->opcode);
    switch (index) {
    case MOV: decode_mov(parser, instruction); break;
    case CVT: decode_cvt(parser, instruction); break;
    case CVTA: decode_cvta(parser, instruction); break;
    case MAPA: decode_mapa(parser, instruction); break;
    case SETP:
    case SET: decode_compare(parser, instruction, index == SETP); break;
    case SELP:
    case SLCT: decode_select(parser, instruction, index == SLCT); break;
    case ISSPACEP:
        if (take(parser, "const"))
            return false; /* constants share the global window here */
        instruction->displacement = (int64_t)take_window(parser);
        decode_lanewise(parser, instruction, is_in_window, type_named("pred"),
                        (const Type *[]){type_named("u64"), NULL});
        break;
    default: return false;
    }
    return true;
}
