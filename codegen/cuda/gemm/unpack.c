/* Evaluates a narrow operand on whole words where that gives the very same value. Lane by lane, a quantized weight
 * takes several conversions, which a GPU does at a fraction of the rate of its other instructions. So a code becomes a
 * float by being put under the exponent of a power of two, and the half types are worked on in pairs. */
#include <math.h>

#include "codegen/cuda/gemm/tile.h"

enum {
    EACH_BYTE = 0x01010101,
    EACH_HALF = 0x00010001,
    LARGEST_OFFSET = 128, /* that every float type holds exactly on top of its power of two */
};

typedef struct {
    const NarrowRun *run;
    Point *point;
    const KirValue *held;
} Unpacker;

static bool is_op(const Expression *x, Op op)
{
    return x->kind == EXPRESSION_OPERATION && x->op == op;
}

static bool is_sum(const Expression *x)
{
    return is_op(x, OP_ADD) || is_op(x, OP_SUBTRACT);
}

static double constant_value(const Expression *x)
{
    return dtype_is_float(x->dtype) ? x->constant.real : (double)x->constant.integer;
}

/* A float type holds all whole numbers up to twice this, and from here on its last bit is worth 1. */
static int64_t unit_power(DType dtype)
{
    return INT64_C(1) << (dtype == DTYPE_F16 ? 10 : dtype == DTYPE_BF16 ? 7 : 23);
}

static KirValue word(KirValue beside, int64_t bits)
{
    return kir_integer(kir_function(beside), DTYPE_U32, bits);
}

/* As kir_binary, for an addition, a subtraction or a multiplication. */
static KirValue apply(const Unpacker *u, Op op, KirValue a, KirValue b)
{
    DType dtype = kir_dtype(a);
    if (!dtype_is_half(dtype))
        return kir_binary(op, a, b);
    return kir_on_pairs(op, kir_splat(a, u->run->lanes), kir_splat(b, u->run->lanes));
}

static KirValue less(const Unpacker *u, KirValue a, int64_t amount)
{
    return amount ? apply(u, OP_SUBTRACT, a, kir_integer(kir_function(a), kir_dtype(a), amount)) : a;
}

/* Bit fields of loaded bytes. */

typedef struct {
    KirValue words[LONGEST_RUN]; /* for each lane, a word in one of whose bytes it is */
    const int *picks;            /* which byte, modulo 4 */
    int mask, bias;              /* the byte is at most `mask`, and is the value plus `bias` */
} Field;

static const Expression *beneath_casts_of_bytes(const Expression *x)
{
    while ((is_op(x, OP_BITCAST) && dtype_bytes(x->operands[0]->dtype) == 1) ||
           (is_op(x, OP_CAST) && dtype_is_byte(x->dtype) && dtype_is_byte(x->operands[0]->dtype)))
        x = x->operands[0];
    return x;
}

static bool has_mask(const Expression *x)
{
    return dtype_is_byte(x->dtype) && is_op(x, OP_AND) && x->operands[1]->kind == EXPRESSION_CONSTANT &&
           x->operands[1]->constant.integer >= 0;
}

/* False unless x is a loaded byte, or (byte >> constant) & mask. */
static bool find_field(const Unpacker *u, const Expression *x, Field *field)
{
    if (dtype_bytes(x->dtype) != 1 || x->dtype == DTYPE_BOOL)
        return false;
    field->mask = has_mask(x) ? (int)x->operands[1]->constant.integer : UINT8_MAX;
    field->bias = x->dtype == DTYPE_I8 && !has_mask(x) ? -INT8_MIN : 0;
    x = beneath_casts_of_bytes(has_mask(x) ? x->operands[0] : x);
    KirValue counts = is_op(x, OP_SHIFT_RIGHT) ? lower_value(u->point, x->operands[1]) : NULL;
    x = counts ? beneath_casts_of_bytes(x->operands[0]) : x;
    int i = 0;
    while (i < u->run->loads.count && u->run->loads.items[i].load != x)
        i++;
    if (i == u->run->loads.count || kir_dtype(u->held[i]) != DTYPE_U32)
        return false;
    field->picks = u->run->loads.items[i].picks;
    for (int lane = 0; lane < u->run->lanes; lane++) {
        int64_t count = 0;
        if (counts && (!kir_is_integer(kir_extract(counts, lane), &count) || count < 0 || count > 7 ||
                       field->mask << count > UINT8_MAX))
            return false;
        KirValue bits = kir_binary_int(OP_SHIFT_RIGHT, kir_extract(u->held[i], field->picks[lane] / 4), count);
        bits = kir_binary_int(OP_AND, bits, (int64_t)field->mask * EACH_BYTE);
        field->words[lane] = kir_binary_int(OP_XOR, bits, (int64_t)field->bias * EACH_BYTE);
    }
    return true;
}

/* A word with the bytes of two neighbouring lanes, each under the byte `above`. */
static KirValue pair_of_bytes(const Field *field, int lane, int above)
{
    KirValue low = field->words[lane], high = field->words[lane + 1];
    int first = field->picks[lane] % 4, second = field->picks[lane + 1] % 4;
    if (low == high)
        return kir_permute_bytes(low, word(low, above), (int[]){first, 4, second, 4});
    /* The next pair, or the one before, mostly comes from the same two words, and shares this permutation. */
    int own = lane % 4, other = lane ^ 2, picks[4];
    picks[own] = first;
    picks[own + 1] = 4 + second;
    picks[other % 4] = field->picks[other] % 4;
    picks[other % 4 + 1] = 4 + field->picks[other + 1] % 4;
    return kir_permute_bytes(kir_permute_bytes(low, high, picks), word(low, above), (int[]){own, 4, own + 1, 4});
}

static KirValue field_as(const Unpacker *u, const Field *field, DType dtype, int offset)
{
    if (field->mask >= unit_power(dtype))
        return kir_cast(field_as(u, field, DTYPE_F32, offset), dtype);
    int64_t power = (int64_t)scalar_to_bits((Scalar){.real = (double)unit_power(dtype)}, dtype);
    int step = dtype_is_half(dtype) ? 2 : 1;
    KirValue words[LONGEST_RUN];
    for (int lane = 0; lane < u->run->lanes; lane += step) {
        KirValue own = field->words[lane];
        words[lane / step] = step > 1
                                 ? pair_of_bytes(field, lane, (int)(power >> 8))
                                 : kir_permute_bytes(own, word(own, power), (int[]){field->picks[lane] % 4, 5, 6, 7});
    }
    return less(u, kir_bitcast(kir_vector(words, u->run->lanes / step), dtype),
                unit_power(dtype) + field->bias + offset);
}

/* e5m2 is the upper byte of an f16. e4m3 has a bit less of exponent, which only its NaN carries into. */
static KirValue float8_as_f16(const Unpacker *u, const Field *field, DType dtype)
{
    KirValue words[LONGEST_RUN / 2];
    for (int lane = 0; lane < u->run->lanes; lane += 2)
        words[lane / 2] = pair_of_bytes(field, lane, 0);
    KirValue bytes = kir_vector(words, u->run->lanes / 2);
    if (dtype == DTYPE_F8_E5M2)
        return kir_bitcast(kir_binary_int(OP_SHIFT_LEFT, bytes, 8), DTYPE_F16);
    /* Adding the sign bit to itself moves it up by one. */
    KirValue bits = kir_binary_int(OP_SHIFT_LEFT, kir_add(bytes, kir_binary_int(OP_AND, bytes, 0x80 * EACH_HALF)), 7);
    bits = kir_or(bits, kir_binary_int(OP_AND, kir_add_int(bits, 0x80 * EACH_HALF), 0x4000 * EACH_HALF));
    return apply(u, OP_MULTIPLY, kir_bitcast(bits, DTYPE_F16), kir_real(kir_function(bits), DTYPE_F16, 0x1p8));
}

/* Whole numbers. */

typedef struct {
    double least, most;
} Bounds;

static const Bounds unbounded = {-INFINITY, INFINITY};

static bool holds(DType dtype, Bounds bounds)
{
    if (dtype_is_integer(dtype))
        return bounds.least >= (double)scalar_lowest(dtype).integer &&
               bounds.most <= (double)scalar_to_bits(scalar_highest(dtype), dtype);
    return dtype_bytes(dtype) > 1 && fmax(-bounds.least, bounds.most) <= 2 * (double)unit_power(dtype);
}

/* Of a sum of bytes and whole constants, if both its own types and `dtype` hold each step exactly. */
static Bounds bounds_in(const Expression *x, DType dtype)
{
    Bounds bounds = unbounded;
    if (x->kind == EXPRESSION_CONSTANT && constant_value(x) == rint(constant_value(x))) {
        bounds = (Bounds){constant_value(x), constant_value(x)};
    } else if (has_mask(x)) {
        bounds = (Bounds){0, constant_value(x->operands[1])};
    } else if (dtype_is_byte(x->dtype)) {
        bounds = (Bounds){(double)scalar_lowest(x->dtype).integer, (double)scalar_highest(x->dtype).integer};
    } else if (is_op(x, OP_CAST)) {
        bounds = bounds_in(x->operands[0], dtype);
    } else if (is_sum(x)) {
        Bounds a = bounds_in(x->operands[0], dtype), b = bounds_in(x->operands[1], dtype);
        bounds = x->op == OP_ADD ? (Bounds){a.least + b.least, a.most + b.most}
                                 : (Bounds){a.least - b.most, a.most - b.least};
    }
    return holds(x->dtype, bounds) && holds(dtype, bounds) ? bounds : unbounded;
}

static bool is_whole_in(const Expression *x, DType dtype)
{
    return isfinite(bounds_in(x, dtype).most);
}

/* x - offset, for an x that is whole in the type, as that difference is too. */
static KirValue whole_as(const Unpacker *u, const Expression *x, DType dtype, int offset)
{
    Field field;
    if (find_field(u, x, &field))
        return field_as(u, &field, dtype, offset);
    if (dtype_is_byte(x->dtype) || x->kind == EXPRESSION_CONSTANT)
        return less(u, kir_cast(lower_value(u->point, x), dtype), offset);
    if (x->op == OP_CAST)
        return whole_as(u, x->operands[0], dtype, offset);
    const Expression *second = x->operands[1];
    if (!offset && second->kind == EXPRESSION_CONSTANT && fabs(constant_value(second)) <= LARGEST_OFFSET)
        return whole_as(u, x->operands[0], dtype, (int)constant_value(second) * (x->op == OP_ADD ? -1 : 1));
    KirValue a = whole_as(u, x->operands[0], dtype, 0);
    return less(u, apply(u, x->op, a, whole_as(u, second, dtype, 0)), offset);
}

/* The expression. */

static KirValue evaluate(const Unpacker *u, const Expression *x);

/* The f32 x in a half type, or NULL unless that holds it exactly. */
static KirValue exactly_as(const Unpacker *u, const Expression *x, DType half)
{
    if (is_whole_in(x, half))
        return whole_as(u, x, half, 0);
    if (x->kind == EXPRESSION_CONSTANT && scalar_cast(x->constant, x->dtype, half).real == x->constant.real)
        return kir_cast(lower_value(u->point, x), half);
    bool widens = is_op(x, OP_CAST) && (x->operands[0]->dtype == half || dtype_is_float8(x->operands[0]->dtype));
    if (!widens || x->operands[0]->dtype == half)
        return widens ? evaluate(u, x->operands[0]) : NULL;
    Field field;
    DType from = x->operands[0]->dtype;
    bool is_common = from == DTYPE_F8_E4M3 || from == DTYPE_F8_E5M2;
    return is_common && find_field(u, x->operands[0], &field) ? kir_cast(float8_as_f16(u, &field, from), half) : NULL;
}

/* f32 has over twice a half type's digits, so rounding one op by way of it is the same as rounding it at once. */
static KirValue rounded_op(const Unpacker *u, const Expression *x, DType half)
{
    if (x->dtype != DTYPE_F32 || !(is_sum(x) || is_op(x, OP_MULTIPLY)))
        return NULL;
    KirValue a = exactly_as(u, x->operands[0], half), b = a ? exactly_as(u, x->operands[1], half) : NULL;
    return b ? apply(u, x->op, a, b) : NULL;
}

/* NULL if it has no shorter way. */
static KirValue shortcut(const Unpacker *u, const Expression *x)
{
    if (x->kind != EXPRESSION_OPERATION || (x->dtype != DTYPE_F32 && !dtype_is_half(x->dtype)))
        return NULL;
    if (is_whole_in(x, x->dtype))
        return whole_as(u, x, x->dtype, 0);
    if (x->op != OP_CAST)
        return NULL;
    if (dtype_is_float8(x->operands[0]->dtype)) {
        KirValue half = exactly_as(u, x, DTYPE_F16);
        return half ? kir_cast(half, x->dtype) : NULL;
    }
    return dtype_is_half(x->dtype) ? rounded_op(u, x->operands[0], x->dtype) : NULL;
}

static KirValue evaluate(const Unpacker *u, const Expression *x)
{
    KirValue value = shortcut(u, x);
    for (int i = 0; !value && i < x->count; i++)
        point_define(u->point, x->operands[i], evaluate(u, x->operands[i]));
    return value ? value : lower_value(u->point, x);
}

KirValue unpack_run(const NarrowRun *run, Point *point, const KirValue *held)
{
    for (int i = 0; i < run->loads.count; i++) {
        const RunLoad *own = &run->loads.items[i];
        KirValue elements = kir_bitcast(held[i], own->load->dtype);
        point_define(point, own->load, kir_shuffle(elements, NULL, own->picks, run->lanes));
    }
    return kir_splat(evaluate(&(Unpacker){run, point, held}, run->value), run->lanes);
}
