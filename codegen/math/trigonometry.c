/* The circular functions and their inverses. */
#include "codegen/math/functions.h"

/* What the double M_PI_2 lacks. */
#define HALF_PI_TAIL 0x1.1a62633145c07p-54

/* An angle is quadrant * pi / 2 + r with |r| <= pi / 4; only the two low bits of the quadrant count. */
typedef struct {
    KirValue quadrant, r;
} Angle;

/* Below this, three f32 parts of pi / 2 suffice. */
#define LARGE_ANGLE 65536.0

static Angle reduce_moderate(KirValue a)
{
    KirValue biased = affine(a, M_2_PI, ROUNDER), n = with(OP_SUBTRACT, biased, ROUNDER), r;
    if (a->function->target->fuses_multiply_add) {
        double second = low_part(M_PI_2);
        r = scale_add(n, -M_PI_2, a);
        r = scale_add(n, -second, r);
        r = scale_add(n, -(low_part(second) + HALF_PI_TAIL), r);
    } else {
        double high = (float)M_PI_2;
        KirValue wide_n = kir_cast(n, DTYPE_F64), wide = scale_add(wide_n, -high, kir_cast(a, DTYPE_F64));
        r = kir_cast(scale_add(wide_n, -(M_PI_2 - high + HALF_PI_TAIL), wide), DTYPE_F32);
    }
    return (Angle){bits_of(biased), r};
}

/* two_over_pi_words[first + index] for an index from 0 to 4, as a u64. Selects spare a table in memory. */
static KirValue pick_word(KirValue index, int first)
{
    KirValue word = kir_integer(index->function, DTYPE_U32, two_over_pi_words[first]);
    for (int i = 1; i <= 4; i++) {
        KirValue candidate = kir_integer(index->function, DTYPE_U32, two_over_pi_words[first + i]);
        word = kir_select(kir_binary_int(OP_EQUAL, index, i), candidate, word);
    }
    return kir_cast(word, DTYPE_U64);
}

/* Payne and Hanek's way: multiplies the mantissa by only those 96 bits of 2 / pi that neither make whole turns nor
 * are too small to matter. */
static Angle reduce_large(KirValue a)
{
    KirValue bits = bits_of(a);
    KirValue mantissa = kir_cast(kir_binary_int(OP_OR, kir_binary_int(OP_AND, bits, 0x7fffff), 0x800000), DTYPE_U64);
    KirValue first_bit = kir_add_int(kir_binary_int(OP_SHIFT_RIGHT, bits, 23), -120);
    KirValue index = kir_binary_int(OP_SHIFT_RIGHT, first_bit, 5);
    KirValue shift = kir_cast(kir_binary_int(OP_AND, first_bit, 31), DTYPE_U64), products[3];
    for (int i = 0; i < 3; i++) {
        KirValue upper = kir_binary_int(OP_SHIFT_LEFT, pick_word(index, i), 32);
        KirValue pair = kir_or(upper, pick_word(index, i + 1));
        products[i] =
            kir_multiply(mantissa, kir_binary_int(OP_SHIFT_RIGHT, kir_binary(OP_SHIFT_LEFT, pair, shift), 32));
    }
    /* The angle as a fraction of a turn, in 64 bits. */
    KirValue turn = kir_add(kir_binary_int(OP_SHIFT_LEFT, products[0], 32), products[1]);
    turn = kir_add(turn, kir_binary_int(OP_SHIFT_RIGHT, products[2], 32));
    KirValue quadrant = kir_cast(kir_binary_int(OP_SHIFT_RIGHT, kir_add_int(turn, INT64_C(1) << 61), 62), DTYPE_I32);
    KirValue fraction = kir_cast(kir_cast(kir_binary_int(OP_SHIFT_LEFT, turn, 2), DTYPE_I64), DTYPE_F64);
    return (Angle){quadrant, kir_cast(with(OP_MULTIPLY, fraction, M_PI_2 * 0x1p-64), DTYPE_F32)};
}

/* Of |x|. The remainder of an infinity is NaN. */
static Angle reduce(KirValue x)
{
    KirValue a = absolute(x), finite = with(OP_LESS, a, INFINITY), large = kir_and(finite, exceeds(a, LARGE_ANGLE));
    Angle moderate = reduce_moderate(a);
    KirVariable quadrant = kir_variable(moderate.quadrant), r = kir_variable(moderate.r);
    kir_if(kir_reduce(OP_OR, large));
    Angle exact = reduce_large(a);
    kir_set(quadrant, kir_select(large, exact.quadrant, moderate.quadrant));
    kir_set(r, kir_select(large, exact.r, moderate.r));
    kir_end(x->function);
    KirValue final_quadrant = kir_get(quadrant);
    return (Angle){final_quadrant, kir_get(r)};
}

static KirValue is_odd(KirValue quadrant)
{
    return kir_cast(kir_binary_int(OP_AND, quadrant, 1), DTYPE_BOOL);
}

/* Negates x where the top bit of `bits` is set. */
static KirValue flip_sign(KirValue x, KirValue bits)
{
    KirValue sign = kir_binary_int(OP_AND, bits, INT32_MIN);
    return kir_bitcast(kir_binary(OP_XOR, bits_of(x), sign), DTYPE_F32);
}

/* x + x^3 P(x^2) */
static KirValue odd_series(KirValue x, KirValue square, const double *coefficients, int count)
{
    KirValue cube = kir_multiply(square, x);
    return kir_multiply_add(polynomial(square, coefficients, count), cube, x);
}

static KirValue sine(Angle angle)
{
    KirValue square = kir_multiply(angle.r, angle.r), one = like(square, 1);
    KirValue sine_part = odd_series(angle.r, square, sin_coefficients, COUNT_OF(sin_coefficients));
    KirValue cosine_part = kir_multiply_add(POLYNOMIAL(square, cos_coefficients), square, one);
    KirValue result = kir_select(is_odd(angle.quadrant), cosine_part, sine_part);
    return flip_sign(result, kir_binary_int(OP_SHIFT_LEFT, angle.quadrant, 30));
}

KirValue math_sin(KirValue x)
{
    KirValue result = sine(reduce(x));
    return flip_sign(result, bits_of(x));
}

KirValue math_cos(KirValue x)
{
    Angle angle = reduce(x);
    return sine((Angle){kir_add_int(angle.quadrant, 1), angle.r});
}

KirValue math_tan(KirValue x)
{
    Angle angle = reduce(x);
    KirValue near = odd_series(angle.r, kir_multiply(angle.r, angle.r), tan_coefficients, COUNT_OF(tan_coefficients));
    KirValue far = kir_binary(OP_DIVIDE, like(x, -1), near);
    KirValue result = kir_select(is_odd(angle.quadrant), far, near);
    return flip_sign(result, bits_of(x));
}

/* angle + factor * x, with more of the constant angle than an f32 holds. */
static KirValue offset_angle(double angle, double factor, KirValue x)
{
    return with(OP_ADD, affine(x, factor, low_part(angle)), angle);
}

/* asin x up to a half; beyond that, where `folded` holds, asin sqrt((1 - |x|) / 2), which is acos |x| / 2. */
static KirValue folded_arcsine(KirValue x, KirValue folded)
{
    KirValue gap = affine(absolute(x), -0.5, 0.5), root = kir_unary(OP_SQRT, gap);
    KirValue square = kir_select(folded, gap, kir_multiply(x, x));
    return odd_series(kir_select(folded, root, x), square, asin_coefficients, COUNT_OF(asin_coefficients));
}

KirValue math_asin(KirValue x)
{
    KirValue a = absolute(x), folded = exceeds(a, 0.5), angle = folded_arcsine(a, folded);
    return kir_binary(OP_COPYSIGN, kir_select(folded, offset_angle(M_PI_2, -2, angle), angle), x);
}

KirValue math_acos(KirValue x)
{
    KirValue folded = exceeds(absolute(x), 0.5), angle = folded_arcsine(x, folded);
    KirValue near_zero = kir_add(angle, angle), near_pi = offset_angle(M_PI, -2, angle);
    KirValue outer = kir_select(with(OP_LESS, x, 0), near_pi, near_zero);
    return kir_select(folded, outer, offset_angle(M_PI_2, -1, angle));
}

/* atan of a ratio in [0, 1]; where `steep` holds, of its inverse. */
static KirValue first_quadrant(KirValue ratio, KirValue steep)
{
    KirValue angle = odd_series(ratio, kir_multiply(ratio, ratio), atan_coefficients, COUNT_OF(atan_coefficients));
    return kir_select(steep, offset_angle(M_PI_2, -1, angle), angle);
}

KirValue math_atan(KirValue x)
{
    KirValue a = absolute(x), steep = exceeds(a, 1);
    return kir_binary(OP_COPYSIGN, first_quadrant(kir_select(steep, inverse(a), a), steep), x);
}

/* The angle of the point (across, up). */
KirValue math_atan2(KirValue up, KirValue across)
{
    KirValue height = absolute(up), width = absolute(across), steep = kir_less(width, height);
    KirValue smaller = kir_select(steep, width, height), larger = kir_select(steep, height, width);
    KirValue ratio = kir_binary(OP_DIVIDE, smaller, larger);
    /* Two infinities make the diagonal, and two zeros the axis. */
    KirValue diagonal = kir_cast(kir_cast(larger, DTYPE_BOOL), DTYPE_F32);
    KirValue angle = first_quadrant(kir_select(kir_equal(height, width), diagonal, ratio), steep);
    KirValue mirrored = offset_angle(M_PI, -1, angle);
    return kir_binary(OP_COPYSIGN, kir_select(is_sign_set(across), mirrored, angle), up);
}
