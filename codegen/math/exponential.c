/* exp, and the functions that are made from it. */
#include "codegen/math/functions.h"
#include "codegen/math/math.h"

/* ln 2 to 16 bits, so that its product with an exponent is exact even without a fused multiply-add. */
#define LN2_HIGH 0x1.62e4p-1

/* x == n ln 2 + r with |r| <= ln 2 / 2; `biased` has n + bias in its low bits. */
typedef struct {
    KirValue biased, r;
} Reduced;

static Reduced reduce(KirValue x, int bias)
{
    KirValue biased = affine(x, M_LOG2E, ROUNDER + bias), n = with(OP_SUBTRACT, biased, ROUNDER + bias);
    return (Reduced){biased, scale_add(n, LN2_HIGH - M_LN2, scale_add(n, -LN2_HIGH, x))};
}

/* x * 2^n, from n + 254 in the low bits of `biased`. Two factors reach the subnormals and infinity; at n = -254 they
 * are zero, which spares a masked softmax the slow path that an underflow takes on some CPUs. */
static KirValue scale_in_halves(KirValue x, KirValue biased)
{
    KirValue bits = bits_of(biased), half = kir_binary_int(OP_SHIFT_RIGHT, bits, 1);
    KirValue first = exponent_from_bits(kir_bitcast(half, DTYPE_F32));
    KirValue second = exponent_from_bits(kir_bitcast(kir_subtract(bits, half), DTYPE_F32));
    return kir_multiply(kir_multiply(x, first), second);
}

/* e^x * 2^power */
static KirValue scaled_exp(KirValue x, int power)
{
    Reduced reduced = reduce(clamp(x, -176 - power * M_LN2, 90), 254 + power);
    KirValue one = like(x, 1), r = reduced.r;
    KirValue slope = kir_multiply_add(POLYNOMIAL(r, exp_coefficients), r, one);
    return scale_in_halves(kir_multiply_add(slope, r, one), reduced.biased);
}

KirValue math_exp(KirValue x)
{
    return scaled_exp(x, 0);
}

/* 2^(x - n), for the integer n that `biased` holds. */
static KirValue exp2_of_fraction(KirValue x, KirValue biased, int bias)
{
    KirValue fraction = kir_subtract(x, with(OP_SUBTRACT, biased, ROUNDER + bias));
    KirValue slope = POLYNOMIAL(fraction, exp2_coefficients);
    return kir_multiply_add(slope, fraction, like(x, 1));
}

KirValue math_exp2(KirValue x)
{
    x = clamp(x, -254, 129);
    KirValue biased = with(OP_ADD, x, ROUNDER + 254);
    return scale_in_halves(exp2_of_fraction(x, biased, 254), biased);
}

/* (e^x - 1) * 2^power, where that and 2^(n + power) are normal. */
static KirValue scaled_expm1(KirValue x, int power)
{
    Reduced reduced = reduce(x, 127 + power);
    KirValue r = reduced.r, square = kir_multiply(r, r);
    KirValue small = kir_multiply_add(POLYNOMIAL(r, expm1_coefficients), square, r);
    KirValue scale = exponent_from_bits(reduced.biased);
    return kir_multiply_add(scale, small, with(OP_SUBTRACT, scale, ldexp(1, power)));
}

KirValue math_expm1(KirValue x)
{
    KirValue result = with(OP_MULTIPLY, scaled_expm1(clamp(x, -20, 89), -1), 2);
    return kir_select(with(OP_LESS, absolute(x), 0x1p-25), x, result);
}

/* From 1 up, nothing cancels in (e^a - e^-a) / 2. */
KirValue math_sinh(KirValue x)
{
    KirValue a = absolute(x), square = kir_multiply(a, a), cube = kir_multiply(square, a);
    KirValue small = kir_multiply_add(POLYNOMIAL(square, sinh_coefficients), cube, a);
    KirValue half = scaled_exp(a, -1), large = scale_add(inverse(half), -0.25, half);
    return kir_binary(OP_COPYSIGN, kir_select(with(OP_LESS, a, 1), small, large), x);
}

KirValue math_cosh(KirValue x)
{
    KirValue half = scaled_exp(absolute(x), -1);
    return scale_add(inverse(half), 0.25, half);
}

KirValue math_tanh(KirValue x)
{
    KirValue a = with(OP_MINIMUM, absolute(x), 10);
    KirValue growth = scaled_expm1(kir_add(a, a), 0);
    return kir_binary(OP_COPYSIGN, kir_binary(OP_DIVIDE, growth, with(OP_ADD, growth, 2)), x);
}

/* a + a P(a^2) below 1, and then 1 - 2^Q(a), which has rounded to 1 by the time a is 4. */
KirValue math_erf_by(KirValue x, UnaryFunction *one_minus_exp2)
{
    KirValue a = with(OP_MINIMUM, absolute(x), 4), one = like(x, 1);
    KirValue small = kir_multiply_add(POLYNOMIAL(kir_multiply(a, a), erf_coefficients), a, a);
    KirValue large = one_minus_exp2(POLYNOMIAL(with(OP_SUBTRACT, a, 1), erf_exponent_coefficients));
    return kir_binary(OP_COPYSIGN, kir_select(kir_less(a, one), small, large), x);
}

/* The extra 256 in the bias lands in the sign bit. */
static KirValue one_minus_power(KirValue exponent)
{
    KirValue biased = with(OP_ADD, exponent, ROUNDER + 127 + 256);
    KirValue power = exp2_of_fraction(exponent, biased, 127 + 256);
    return kir_multiply_add(power, exponent_from_bits(biased), like(exponent, 1));
}

KirValue math_erf(KirValue x)
{
    return math_erf_by(x, one_minus_power);
}

KirValue math_one_plus_erf(KirValue x)
{
    KirValue a = absolute(x), root = kir_multiply_add(POLYNOMIAL(a, erfc_root_coefficients), a, like(x, 1));
    KirValue square = kir_multiply(root, root), power = kir_multiply(square, square);
    KirValue tail = kir_select(exceeds(a, 4), like(x, 0), power), rest = subtract_from(2, tail);
    return kir_select(with(OP_LESS, x, 0), tail, rest);
}

KirValue wide_exp2(KirValue x)
{
    const double rounder = 0x1.8p52 + 1023;
    x = clamp(x, -200, 200);
    KirValue biased = with(OP_ADD, x, rounder), fraction = kir_subtract(x, with(OP_SUBTRACT, biased, rounder));
    KirValue slope = POLYNOMIAL(fraction, wide_exp2_coefficients);
    KirValue power = kir_multiply_add(slope, fraction, like(x, 1));
    return kir_multiply(power, exponent_from_bits(biased));
}

/* e^-a^2 t P(t) with t = 2 / (2 + a), in f64, where the square is exact. */
KirValue math_erfc(KirValue x)
{
    KirValue a = kir_cast(with(OP_MINIMUM, absolute(x), 10.5), DTYPE_F64);
    KirValue t = inverse(affine(a, 0.5, 1));
    KirValue slow_part = kir_multiply(POLYNOMIAL(t, erfc_coefficients), t);
    KirValue result = kir_multiply(wide_exp2(with(OP_MULTIPLY, kir_multiply(a, a), -M_LOG2E)), slow_part);
    KirValue reflected = subtract_from(2, result);
    return kir_cast(kir_select(with(OP_LESS, x, 0), reflected, result), DTYPE_F32);
}
