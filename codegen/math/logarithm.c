/* log, and the functions that are made from it. */
#include "codegen/math/functions.h"

/* x == 2^exponent * mantissa, with the mantissa within a factor of sqrt 2 of 1. */
typedef struct {
    KirValue exponent, mantissa;
} Split;

/* For a positive, normal x. */
static Split split(KirValue x)
{
    int digits = x->dtype == DTYPE_F32 ? 23 : 52;
    KirValue bits = bits_of(x);
    KirValue above_root = kir_subtract(bits, bits_of(like(x, M_SQRT1_2)));
    KirValue exponent = kir_binary_int(OP_SHIFT_RIGHT, above_root, digits);
    KirValue mantissa = kir_subtract(bits, kir_binary_int(OP_SHIFT_LEFT, exponent, digits));
    KirValue real_exponent = kir_cast(kir_cast(exponent, DTYPE_I32), x->dtype);
    return (Split){real_exponent, kir_bitcast(mantissa, x->dtype)};
}

/* ln x == exponent * ln 2 + head + tail, where the head is exact and the tail is small. */
typedef struct {
    KirValue exponent, head, tail;
} Logarithm;

static Logarithm take_logarithm(KirValue x)
{
    KirValue subnormal = with(OP_LESS, x, 0x1p-126);
    Split parts = split(kir_select(subnormal, with(OP_MULTIPLY, x, 0x1p24), x));
    KirValue exponent = kir_select(subnormal, with(OP_SUBTRACT, parts.exponent, 24), parts.exponent);
    KirValue head = with(OP_SUBTRACT, parts.mantissa, 1), square = kir_multiply(head, head);
    KirValue cubic = POLYNOMIAL(head, log_coefficients);
    return (Logarithm){exponent, head, kir_multiply(kir_multiply_add(cubic, head, like(x, -0.5)), square)};
}

/* What any logarithm gives outside the positive, finite numbers. */
static KirValue with_special_cases(KirValue x, KirValue result)
{
    result = kir_select(with(OP_LESS, x, INFINITY), result, x);
    result = replace(with(OP_LESS, x, 0), NAN, result);
    return replace(with(OP_EQUAL, x, 0), -INFINITY, result);
}

/* The logarithm to the base b: `of_e` is log_b e, and `of_two` is log_b 2. */
static KirValue change_base(Logarithm logarithm, double of_e, double of_two)
{
    /* Few enough bits that a product with the exponent is exact. */
    double of_two_high = round(of_two * 0x1p15) / 0x1p15;
    KirValue sum = with(OP_MULTIPLY, logarithm.tail, of_e);
    if (low_part(of_e) != 0)
        sum = scale_add(logarithm.head, low_part(of_e), sum);
    if (of_two != of_two_high)
        sum = scale_add(logarithm.exponent, of_two - of_two_high, sum);
    return scale_add(logarithm.exponent, of_two_high, scale_add(logarithm.head, of_e, sum));
}

KirValue math_log(KirValue x)
{
    return with_special_cases(x, change_base(take_logarithm(x), 1, M_LN2));
}

KirValue math_log2(KirValue x)
{
    return with_special_cases(x, change_base(take_logarithm(x), M_LOG2E, 1));
}

KirValue math_log10(KirValue x)
{
    return with_special_cases(x, change_base(take_logarithm(x), M_LOG10E, M_LN2 * M_LOG10E));
}

/* ln(u + lost) is ln u + lost / u, where u is 1 + x as rounded. */
KirValue math_log1p(KirValue x)
{
    KirValue u = with(OP_ADD, x, 1), lost = kir_subtract(x, with(OP_SUBTRACT, u, 1));
    Logarithm logarithm = take_logarithm(u);
    logarithm.tail = kir_add(logarithm.tail, kir_binary(OP_DIVIDE, lost, u));
    KirValue result = with_special_cases(u, change_base(logarithm, 1, M_LN2));
    return kir_select(with(OP_EQUAL, x, 0), x, result);
}

/* ln(1 + growth); but ln 2a for an `a` so large that its square, inside `growth`, may have overflowed. */
static KirValue area_logarithm(KirValue a, KirValue growth)
{
    KirValue huge = exceeds(a, 0x1p30), result = math_log1p(kir_select(huge, a, growth));
    return kir_select(huge, with(OP_ADD, result, M_LN2), result);
}

KirValue math_asinh(KirValue x)
{
    KirValue a = absolute(x), root = kir_unary(OP_SQRT, kir_multiply_add(a, a, like(x, 1)));
    KirValue growth = kir_multiply_add(a, kir_binary(OP_DIVIDE, a, with(OP_ADD, root, 1)), a);
    return kir_binary(OP_COPYSIGN, area_logarithm(a, growth), x);
}

KirValue math_acosh(KirValue x)
{
    KirValue t = with(OP_SUBTRACT, x, 1), root = kir_unary(OP_SQRT, kir_multiply_add(t, t, kir_add(t, t)));
    KirValue result = area_logarithm(x, kir_add(t, root));
    return replace(with(OP_LESS, x, 1), NAN, result);
}

/* ln((1 + a) / (1 - a)) / 2 */
KirValue math_atanh(KirValue x)
{
    KirValue a = absolute(x), twice = kir_add(a, a);
    KirValue growth = kir_multiply_add(twice, kir_binary(OP_DIVIDE, a, subtract_from(1, a)), twice);
    KirValue result = with(OP_MULTIPLY, math_log1p(growth), 0.5);
    return kir_binary(OP_COPYSIGN, replace(exceeds(a, 1), NAN, result), x);
}

/* In f64, with about 36 good bits: ln m == 2 atanh s, with s = (m - 1) / (m + 1). */
static KirValue wide_log2(KirValue x)
{
    Split parts = split(x);
    KirValue below = with(OP_SUBTRACT, parts.mantissa, 1), above = with(OP_ADD, parts.mantissa, 1);
    KirValue s = kir_binary(OP_DIVIDE, below, above);
    KirValue slope = POLYNOMIAL(kir_multiply(s, s), wide_log2_coefficients);
    return with_special_cases(x, kir_multiply_add(slope, s, parts.exponent));
}

static KirValue is_integer(KirValue x)
{
    return kir_equal(kir_unary(OP_TRUNC, x), x);
}

/* 2^(y log2 |x|) in f64, since an error in the product grows with its size. */
KirValue math_pow(KirValue x, KirValue y)
{
    KirValue a = absolute(x), logarithm = wide_log2(kir_cast(a, DTYPE_F64));
    KirValue result = kir_cast(wide_exp2(kir_multiply(logarithm, kir_cast(y, DTYPE_F64))), DTYPE_F32);

    /* An infinite y counts as an even integer. */
    KirValue whole = is_integer(y), odd = kir_and(whole, kir_not(is_integer(with(OP_MULTIPLY, y, 0.5))));
    KirValue unit_base = kir_and(whole, with(OP_EQUAL, a, 1));
    result = replace(unit_base, 1, result);
    KirValue signed_result = kir_binary(OP_COPYSIGN, result, x);
    result = kir_select(odd, signed_result, result);
    KirValue negative = with(OP_LESS, x, 0), finite_negative = kir_and(negative, exceeds(x, -INFINITY));
    result = replace(kir_and(finite_negative, kir_not(whole)), NAN, result);
    KirValue is_one = with(OP_EQUAL, x, 1);
    return replace(kir_or(is_one, with(OP_EQUAL, y, 0)), 1, result);
}
