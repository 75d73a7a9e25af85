/* The inverse functions and tanh follow Kahan, "Branch Cuts for Complex Elementary Functions".
 * A jvp differentiates these formulas, so none may have a kink or a special case where its function is smooth. */
#include "passes/decompose/algorithms/complex_math.h"

#include "passes/decompose/formula.h"

/* ---- Arithmetic ---- */

Value complex_abs(Builder *b, Complex z)
{
    return hypotenuse_of(b, z.re, z.im);
}

Value complex_angle(Builder *b, Complex z)
{
    return ir_binary(b, OP_ATAN2, z.im, z.re);
}

Complex complex_constant(Builder *b, DType part, double re)
{
    Value value = ir_real(b, part, re);
    return (Complex){value, ir_real(b, part, 0)};
}

Complex complex_scaled(Builder *b, Complex z, Value factor)
{
    Value re = ir_multiply(b, z.re, factor);
    return (Complex){re, ir_multiply(b, z.im, factor)};
}

static Complex unit(Builder *b, Value angle)
{
    Value re = ir_unary(b, OP_COS, angle);
    return (Complex){re, ir_unary(b, OP_SIN, angle)};
}

Complex complex_polar(Builder *b, Value magnitude, Value angle)
{
    return complex_scaled(b, unit(b, angle), magnitude);
}

Complex complex_select(Builder *b, Value condition, Complex when_true, Complex when_false)
{
    Value re = ir_select(b, condition, when_true.re, when_false.re);
    return (Complex){re, ir_select(b, condition, when_true.im, when_false.im)};
}

static Complex times_real(Builder *b, Complex z, double factor)
{
    return complex_scaled(b, z, ir_real(b, z.re->dtype, factor));
}

/* Unlike a complex sum, it keeps the sign of a zero imaginary part, which picks the side of a branch cut. */
static Complex plus_real(Builder *b, Complex z, double addend)
{
    return (Complex){add_real(b, z.re, addend), z.im};
}

static Complex times_i(Builder *b, Complex z)
{
    return (Complex){negated(b, z.im), z.re};
}

static Complex over_i(Builder *b, Complex z)
{
    return (Complex){z.im, negated(b, z.re)};
}

Complex complex_conjugate(Builder *b, Complex z)
{
    return (Complex){z.re, negated(b, z.im)};
}

Complex complex_negate(Builder *b, Complex z)
{
    Value re = negated(b, z.re);
    return (Complex){re, negated(b, z.im)};
}

Complex complex_add(Builder *b, Complex z, Complex w)
{
    Value re = ir_add(b, z.re, w.re);
    return (Complex){re, ir_add(b, z.im, w.im)};
}

Complex complex_subtract(Builder *b, Complex z, Complex w)
{
    Value re = ir_subtract(b, z.re, w.re);
    return (Complex){re, ir_subtract(b, z.im, w.im)};
}

/* Each product is rounded, so that z times its conjugate is real. */
Complex complex_multiply(Builder *b, Complex z, Complex w)
{
    Complex first = complex_scaled(b, z, w.re), second = complex_scaled(b, z, w.im);
    Value re = ir_subtract(b, first.re, second.im);
    return (Complex){re, ir_add(b, first.im, second.re)};
}

/* Smith's method, which squares nothing. Both numbers are first turned so that the divisor's real part is the larger.
 */
Complex complex_divide(Builder *b, Complex z, Complex w)
{
    Value width = absolute(b, w.re), is_upright = ir_binary(b, OP_LESS, width, absolute(b, w.im));
    z = complex_select(b, is_upright, over_i(b, z), z);
    w = complex_select(b, is_upright, over_i(b, w), w);
    Value is_zero = is_exactly(b, w.re, 0), ratio = ir_divide(b, w.im, w.re);
    Value divisor = except_where(b, ir_multiply_add(b, w.im, ratio, w.re), is_zero, 0);
    Complex turned = complex_add(b, z, complex_scaled(b, over_i(b, z), ratio));
    turned = complex_select(b, is_zero, z, turned);
    Value re = ir_divide(b, turned.re, divisor);
    return (Complex){re, ir_divide(b, turned.im, divisor)};
}

Complex complex_reciprocal(Builder *b, Complex z)
{
    return complex_divide(b, complex_constant(b, z.re->dtype, 1), z);
}

Complex complex_sign(Builder *b, Complex z)
{
    Value magnitude = complex_abs(b, z);
    magnitude = except_where(b, magnitude, is_exactly(b, magnitude, 0), 1);
    Value re = ir_divide(b, z.re, magnitude);
    return (Complex){re, ir_divide(b, z.im, magnitude)};
}

/* ---- Roots, powers and logarithms ---- */

/* The smaller part comes from the larger by a division, so nothing cancels. */
Complex complex_sqrt(Builder *b, Complex z)
{
    Value is_left = is_below(b, z.re, 0), half = multiply_real(b, complex_abs(b, z), 0.5);
    Value width = ir_select(b, is_left, negated(b, z.re), z.re);
    Value larger = ir_unary(b, OP_SQRT, ir_add(b, half, multiply_real(b, width, 0.5)));
    Value is_extreme = is_exactly(b, larger, 0);
    is_extreme = either(b, is_extreme, is_infinite(b, z.im));
    Value smaller = ir_select(b, is_extreme, z.im, ir_divide(b, z.im, multiply_real(b, larger, 2)));
    Value side = ir_binary(b, OP_COPYSIGN, ir_real(b, z.im->dtype, 1), z.im);
    return complex_select(b, is_left, complex_scaled(b, (Complex){smaller, larger}, side), (Complex){larger, smaller});
}

Complex complex_rsqrt(Builder *b, Complex z)
{
    return complex_reciprocal(b, complex_sqrt(b, z));
}

/* On the real axis, where `height` is zero, a result stays real even if `im` is an infinity times zero. */
static Value zero_on_real_axis(Builder *b, Value im, Value height)
{
    Value is_lost = is_nan(b, im);
    return ir_select(b, both(b, is_lost, is_exactly(b, height, 0)), height, im);
}

/* The magnitude comes in two factors, since it may overflow where the parts do not. */
Complex complex_exp(Builder *b, Complex z)
{
    Value root = exponential(b, multiply_real(b, z.re, 0.5));
    Value angle = except_where(b, z.im, is_exactly(b, z.re, -INFINITY), 0);
    Complex power = complex_scaled(b, complex_polar(b, root, angle), root);
    return (Complex){power.re, zero_on_real_axis(b, power.im, z.im)};
}

Complex complex_exp2(Builder *b, Complex z)
{
    return complex_exp(b, times_real(b, z, M_LN2));
}

/* e^x cos y - 1 = expm1(x) cos y - 2 sin^2(y / 2) */
Complex complex_expm1(Builder *b, Complex z)
{
    Value growth = ir_unary(b, OP_EXPM1, z.re), cosine = ir_unary(b, OP_COS, z.im);
    Value loss = multiply_real(b, squared(b, ir_unary(b, OP_SIN, multiply_real(b, z.im, 0.5))), -2);
    Value re = ir_multiply_add(b, growth, cosine, loss);
    return (Complex){re, complex_exp(b, z).im};
}

/* Near the unit circle, the logarithm comes from `excess`, which is |z|^2 - 1 found without cancellation. */
static Complex logarithm_with_excess(Builder *b, Complex z, Value excess)
{
    Value magnitude = complex_abs(b, z), far = logarithm(b, magnitude);
    Value near = multiply_real(b, ir_unary(b, OP_LOG1P, excess), 0.5);
    Value re = ir_select(b, is_between(b, magnitude, 0.75, 1.5), near, far);
    return (Complex){re, complex_angle(b, z)};
}

Complex complex_log(Builder *b, Complex z)
{
    Value x = absolute(b, z.re), y = absolute(b, z.im), larger = ir_binary(b, OP_MAXIMUM, x, y);
    Value rest = squared(b, ir_binary(b, OP_MINIMUM, x, y)), below = add_real(b, larger, -1);
    return logarithm_with_excess(b, z, ir_multiply_add(b, below, add_real(b, larger, 1), rest));
}

Complex complex_log1p(Builder *b, Complex z)
{
    Value rest = squared(b, z.im), excess = ir_multiply_add(b, z.re, add_real(b, z.re, 2), rest);
    return logarithm_with_excess(b, plus_real(b, z, 1), excess);
}

Complex complex_log2(Builder *b, Complex z)
{
    return times_real(b, complex_log(b, z), M_LOG2E);
}

Complex complex_log10(Builder *b, Complex z)
{
    return times_real(b, complex_log(b, z), M_LOG10E);
}

Complex complex_power(Builder *b, Complex z, Complex w)
{
    return complex_exp(b, complex_multiply(b, w, complex_log(b, z)));
}

/* Where the exponential overflows, the quotient is 0. */
Complex complex_sigmoid(Builder *b, Complex z)
{
    Complex divisor = plus_real(b, complex_exp(b, complex_negate(b, z)), 1), quotient = complex_reciprocal(b, divisor);
    Value overflows = is_infinite(b, complex_abs(b, divisor));
    return complex_select(b, overflows, complex_constant(b, z.re->dtype, 0), quotient);
}

/* ---- Hyperbolic and circular functions ---- */

/* first(x) cos y + i second(x) sin y. */
static Complex hyperbolic(Builder *b, Complex z, Op first, Op second)
{
    Complex turn = unit(b, z.im);
    Value re = ir_multiply(b, ir_unary(b, first, z.re), turn.re), slope = ir_unary(b, second, z.re);
    Value falls = is_below(b, slope, 0), height = ir_select(b, falls, negated(b, z.im), z.im);
    return (Complex){re, zero_on_real_axis(b, ir_multiply(b, slope, turn.im), height)};
}

Complex complex_sinh(Builder *b, Complex z)
{
    return hyperbolic(b, z, OP_SINH, OP_COSH);
}

Complex complex_cosh(Builder *b, Complex z)
{
    return hyperbolic(b, z, OP_COSH, OP_SINH);
}

/* (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y). Past the limit that is 1 within rounding. */
Complex complex_tanh(Builder *b, Complex z)
{
    const double limit = z.re->dtype == DTYPE_F64 ? 350 : 43; /* sinh^2 is still finite */
    Complex turn = unit(b, z.im);
    Value x = clamp_real(b, z.re, -limit, limit), sine = ir_unary(b, OP_SINH, x);
    Value divisor = ir_multiply_add(b, sine, sine, squared(b, turn.re));
    Value re = ir_divide(b, ir_multiply(b, sine, ir_unary(b, OP_COSH, x)), divisor);
    return (Complex){re, ir_divide(b, ir_multiply(b, turn.im, turn.re), divisor)};
}

Complex complex_sin(Builder *b, Complex z)
{
    return over_i(b, complex_sinh(b, times_i(b, z)));
}

Complex complex_cos(Builder *b, Complex z)
{
    return complex_cosh(b, times_i(b, z));
}

Complex complex_tan(Builder *b, Complex z)
{
    return over_i(b, complex_tanh(b, times_i(b, z)));
}

Complex complex_asin(Builder *b, Complex z)
{
    Complex below = complex_sqrt(b, plus_real(b, complex_negate(b, z), 1)), above = complex_sqrt(b, plus_real(b, z, 1));
    Value re = ir_binary(b, OP_ATAN2, z.re, complex_multiply(b, below, above).re);
    return (Complex){re, ir_unary(b, OP_ASINH, complex_multiply(b, complex_conjugate(b, below), above).im)};
}

Complex complex_acos(Builder *b, Complex z)
{
    Complex below = complex_sqrt(b, plus_real(b, complex_negate(b, z), 1)), above = complex_sqrt(b, plus_real(b, z, 1));
    Value re = multiply_real(b, ir_binary(b, OP_ATAN2, below.re, above.re), 2);
    return (Complex){re, ir_unary(b, OP_ASINH, complex_multiply(b, complex_conjugate(b, above), below).im)};
}

Complex complex_acosh(Builder *b, Complex z)
{
    Complex below = complex_sqrt(b, plus_real(b, z, -1)), above = complex_sqrt(b, plus_real(b, z, 1));
    Value re = ir_unary(b, OP_ASINH, complex_multiply(b, complex_conjugate(b, below), above).re);
    return (Complex){re, multiply_real(b, ir_binary(b, OP_ATAN2, below.im, above.re), 2)};
}

Complex complex_asinh(Builder *b, Complex z)
{
    return times_i(b, complex_asin(b, over_i(b, z)));
}

Complex complex_atanh(Builder *b, Complex z)
{
    Complex above = complex_log1p(b, z), below = complex_log1p(b, complex_negate(b, z));
    return times_real(b, complex_subtract(b, above, below), 0.5);
}

Complex complex_atan(Builder *b, Complex z)
{
    return over_i(b, complex_atanh(b, times_i(b, z)));
}
