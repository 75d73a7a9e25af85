#include "passes/decompose/algorithms/special.h"

#include "passes/decompose/control/region.h"

/* B2, B4, B6, ... */
static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

static const double euler_gamma = 0.5772156649015329;

enum { MOST_TERMS = 40 };

static int by_precision(Value x, int single, int twice)
{
    return x->dtype == DTYPE_F64 ? twice : single;
}

/* 1 + r0 t (1 + r1 t (1 + ...)), where ratios[k] leads from term k to the next. Unlike the coefficients themselves,
 * the ratios are all of moderate size. */
static Value series(Builder *b, Value t, const double *ratios, int count)
{
    Value one = ir_real(b, t->dtype, 1), sum = one;
    for (int k = count - 1; k >= 0; k--)
        sum = ir_multiply_add(b, multiply_real(b, t, ratios[k]), sum, one);
    return sum;
}

/* 0, 1, ..., count - 1, to go along a new last dimension. */
static Value term_numbers(Builder *b, DType dtype, int count)
{
    return ir_cast(b, counting(b, ir_size(b, count)), dtype);
}

static Value sum_of_terms(Builder *b, Value terms)
{
    return summed(b, terms, last_axis(terms), false);
}

static Value is_whole(Builder *b, Value x)
{
    return ir_binary(b, OP_EQUAL, x, ir_unary(b, OP_FLOOR, x));
}

Value spherical_bessel(Builder *b, Value x)
{
    Value quotient = ir_divide(b, ir_unary(b, OP_SIN, x), x);
    return except_where(b, quotient, is_exactly(b, x, 0), 1);
}

Value sinc(Builder *b, Value x)
{
    return spherical_bessel(b, multiply_real(b, x, M_PI));
}

/* For large x it is (1 - 1/(2x^2) + 1*3/(2x^2)^2 - ...) / (x sqrt pi). */
Value scaled_erfc(Builder *b, Value x)
{
    double ratios[MOST_TERMS];
    int count = by_precision(x, 9, 20);
    for (int k = 0; k < count; k++)
        ratios[k] = -(k + 0.5);
    Value inverse = reciprocal(b, x), sum = series(b, squared(b, inverse), ratios, count);
    Value far = ir_multiply(b, sum, multiply_real(b, inverse, M_2_SQRTPI / 2));
    Value growth = exponential(b, squared(b, x)), near = ir_multiply(b, growth, ir_unary(b, OP_ERFC, x));
    return ir_select(b, is_below(b, x, by_precision(x, 5, 8)), near, far);
}

/* The z >= 0 with erf z = head and erfc z = tail; whichever of the two is below a half must be exact. Newton's
 * method works on erf near 0, and elsewhere on log erfc, which is concave and does not underflow. */
static Value erf_root(Builder *b, Value head, Value tail)
{
    const double half_root_pi = 1 / M_2_SQRTPI;
    Value central = is_below(b, head, 0.5), depth = negated(b, logarithm(b, tail));
    Value near = multiply_real(b, head, half_root_pi);
    near = ir_multiply(b, near, add_real(b, multiply_real(b, squared(b, near), 1.0 / 3), 1));
    /* erfc z is about exp(-z^2) / sqrt(1 + pi z^2). */
    Value excess = multiply_real(b, ir_unary(b, OP_LOG1P, multiply_real(b, depth, M_PI)), 0.5);
    Value z = ir_select(b, central, near, ir_unary(b, OP_SQRT, ir_subtract(b, depth, excess)));
    for (int step = 0; step < by_precision(head, 3, 5); step++) {
        Value square = squared(b, z), scaled = scaled_erfc(b, z), miss = ir_subtract(b, head, ir_unary(b, OP_ERF, z));
        Value near_step = ir_multiply(b, miss, exponential(b, square)), log_scaled = logarithm(b, scaled);
        Value far_step = ir_multiply(b, ir_add(b, log_scaled, ir_subtract(b, depth, square)), scaled);
        z = ir_add(b, z, multiply_real(b, ir_select(b, central, near_step, far_step), half_root_pi));
    }
    return except_where(b, z, is_exactly(b, tail, 0), INFINITY);
}

Value inverse_erf(Builder *b, Value x)
{
    Value head = absolute(b, x);
    return ir_binary(b, OP_COPYSIGN, erf_root(b, head, real_minus(b, 1, head)), x);
}

Value normal_distribution(Builder *b, Value x)
{
    return multiply_real(b, add_real(b, ir_unary(b, OP_ERF, multiply_real(b, x, M_SQRT1_2)), 1), 0.5);
}

Value log_normal_distribution(Builder *b, Value x)
{
    Value t = multiply_real(b, x, M_SQRT1_2), square = squared(b, t);
    Value low = ir_subtract(b, logarithm(b, multiply_real(b, scaled_erfc(b, negated(b, t)), 0.5)), square);
    Value high = ir_unary(b, OP_LOG1P, multiply_real(b, ir_unary(b, OP_ERFC, t), -0.5));
    return ir_select(b, is_below(b, x, -1), low, high);
}

Value normal_quantile(Builder *b, Value p)
{
    Value centred = add_real(b, multiply_real(b, p, 2), -1), head = absolute(b, centred);
    Value tail = multiply_real(b, ir_binary(b, OP_MINIMUM, p, real_minus(b, 1, p)), 2);
    return ir_binary(b, OP_COPYSIGN, multiply_real(b, erf_root(b, head, tail), M_SQRT2), centred);
}

/* psi(x) = psi(x + 1) - 1/x leads to where log x - 1/(2x) - the sum of B2k / (2k x^2k) is exact enough. A negative
 * x is reflected: psi(x) = psi(1 - x) - pi / tan(pi x). */
Value digamma(Builder *b, Value x)
{
    Value negative = is_below(b, x, 0), start = ir_select(b, negative, real_minus(b, 1, x), x);
    Value steps = reciprocal(b, start);
    int shift = by_precision(x, 5, 10);
    for (int k = 1; k < shift; k++)
        steps = ir_add(b, steps, reciprocal(b, add_real(b, start, k)));
    Value far = add_real(b, start, shift), inverse = reciprocal(b, far), square = squared(b, inverse);
    Value sum = ir_real(b, x->dtype, 0);
    for (int k = by_precision(x, 4, 8); k > 0; k--)
        sum = ir_multiply(b, add_real(b, sum, bernoulli[k - 1] / (2 * k)), square);
    steps = ir_add(b, steps, ir_add(b, sum, multiply_real(b, inverse, 0.5)));
    Value result = ir_subtract(b, logarithm(b, far), steps);

    Value turn = ir_subtract(b, x, ir_unary(b, OP_RINT, x));
    Value tangent = ir_unary(b, OP_TAN, multiply_real(b, turn, M_PI));
    Value reflected = ir_subtract(b, result, multiply_real(b, reciprocal(b, tangent), M_PI));
    return ir_select(b, negative, except_where(b, reflected, is_exactly(b, turn, 0), NAN), result);
}

/* For q > 0: the first terms, and then the Euler-Maclaurin formula for the rest. */
static Value positive_zeta(Builder *b, Value s, Value q)
{
    int count = by_precision(q, 8, 16);
    Value bases = with_trailing(b, q, 1), exponent = with_trailing(b, negated(b, s), 1);
    Value sum = sum_of_terms(b, ir_binary(b, OP_POW, ir_add(b, bases, term_numbers(b, q->dtype, count)), exponent));

    Value far = add_real(b, q, count), inverse = reciprocal(b, far), rising = ir_multiply(b, s, inverse);
    Value correction = ir_real(b, q->dtype, 0.5);
    double factorial = 1;
    for (int k = 1; k <= by_precision(q, 4, 8); k++) {
        factorial *= 2.0 * k * (2 * k - 1);
        correction = ir_add(b, correction, multiply_real(b, rising, bernoulli[k - 1] / factorial));
        for (int factor = 2 * k - 1; factor <= 2 * k; factor++)
            rising = ir_multiply(b, rising, ir_multiply(b, add_real(b, s, factor), inverse));
    }
    Value power = ir_binary(b, OP_POW, far, real_minus(b, 1, s)), integral = reciprocal(b, add_real(b, s, -1));
    Value rest = ir_multiply(b, power, ir_multiply_add(b, correction, inverse, integral));
    return ir_add(b, sum, except_where(b, rest, is_exactly(b, power, 0), 0));
}

/* With q = f - m and f in (0, 1), the m negative terms are (-1)^s (zeta(s, 1 - f) - zeta(s, 1 - q)). */
Value hurwitz_zeta(Builder *b, Value s, Value q)
{
    Value negative = binary_real(b, OP_LESS_EQUAL, q, 0), fraction = ir_subtract(b, q, ir_unary(b, OP_FLOOR, q));
    Value result = positive_zeta(b, s, ir_select(b, negative, fraction, q));
    Value mirrored = positive_zeta(b, s, ir_subtract(b, ir_unary(b, OP_CEIL, q), q));
    mirrored = ir_subtract(b, mirrored, positive_zeta(b, s, real_minus(b, 1, q)));
    Value sign = ir_binary(b, OP_POW, ir_real(b, s->dtype, -1), s); /* NaN unless s is whole, as the terms are */
    Value continued = ir_multiply_add(b, sign, mirrored, result);
    result = ir_select(b, negative, except_where(b, continued, is_whole(b, q), INFINITY), result);
    result = except_where(b, result, is_below(b, s, 1), NAN);
    return except_where(b, result, is_exactly(b, s, 1), INFINITY);
}

typedef struct {
    Builder *b;
    Value a, x;
} GammaOperands;

/* One level, from the innermost out, of the series 1 + x/(a + 1) (1 + x/(a + 2) (...)) and of the continued fraction
 * 1 (1 - a) / (x + 3 - a - 2 (2 - a) / (x + 5 - a - ...)). */
static Datum gamma_level(const Loop *loop, Sym counter, const Datum *carried)
{
    const GammaOperands *in = loop->context;
    Builder *b = in->b;
    Value k = ir_symbolic(b, DTYPE_F64, sym_subtract(loop->trips, counter)), gap = ir_subtract(b, k, in->a);
    Value ratio = ir_divide(b, in->x, ir_add(b, in->a, k));
    Value sum = add_real(b, ir_multiply(b, ratio, datum_value(b, carried[0])), 1);
    Value divisor = add_real(b, ir_add(b, ir_add(b, in->x, k), gap), 1);
    divisor = ir_subtract(b, divisor, datum_value(b, carried[1]));
    return TUPLE(b, sum, ir_divide(b, ir_multiply(b, k, gap), divisor));
}

/* The series gives the lower share and the fraction the upper, both in units of x^a exp(-x) / gamma(a), whose
 * logarithm cancels too much for f32. Near x = a, both need a multiple of sqrt a levels. */
Value incomplete_gamma(Builder *b, Value a, Value x, bool upper)
{
    DType dtype = x->dtype;
    Shape shape = ir_broadcast_shape(b, a->shape, x->shape);
    a = ir_cast(b, a, DTYPE_F64);
    x = ir_cast(b, x, DTYPE_F64);
    Value bounded = is_below(b, a, INFINITY), finite_a = only_where(b, a, bounded, 0);
    Value largest =
        binary_real(b, OP_MAXIMUM, ir_reduce(b, OP_MAXIMUM, finite_a, axes_from(0, a->shape.rank), false), 0);
    largest = ir_check(b, binary_real(b, OP_MINIMUM, largest, 1e8), binary_real(b, OP_LESS_EQUAL, largest, 1e8),
                       "the incomplete gamma function is not supported for a first argument above 1e8");
    Value levels = ir_cast(b, add_real(b, multiply_real(b, ir_unary(b, OP_SQRT, largest), 9), 100), DTYPE_I64);
    Value zeros = zeros_of(b, DTYPE_F64, shape);
    GammaOperands operands = {b, a, x};
    Loop loop = {ir_read(b, levels, "levels", (SymRange){0, INT32_MAX}, 128), .carried_count = 2, .body = gamma_level,
                 .context = &operands};
    loop.initial = TUPLE(b, zeros, zeros).items;
    Datum ends = run_loop(b, &loop);

    Value exponent = ir_subtract(b, ir_multiply(b, a, logarithm(b, x)), x);
    Value unit = exponential(b, ir_subtract(b, exponent, ir_unary(b, OP_LGAMMA, a)));
    Value lead = add_real(b, ir_subtract(b, x, a), 1), by_series = is_below(b, lead, 2);
    Value below = ir_divide(b, ir_multiply(b, unit, datum_value(b, ends.items[0])), a);
    Value above = ir_divide(b, unit, ir_subtract(b, lead, datum_value(b, ends.items[1])));
    Value share = ir_select(b, by_series, below, above), rest = real_minus(b, 1, share);
    Value result = upper ? ir_select(b, by_series, rest, share) : ir_select(b, by_series, share, rest);

    Value a_is_zero = is_exactly(b, a, 0), a_is_infinite = is_exactly(b, a, INFINITY);
    Value all_below = either(b, a_is_zero, is_exactly(b, x, INFINITY));
    Value all_above = either(b, a_is_infinite, is_exactly(b, x, 0));
    result = except_where(b, except_where(b, result, all_below, !upper), all_above, upper);
    result = except_where(b, result, is_below(b, ir_binary(b, OP_MINIMUM, a, x), 0), NAN);
    result = except_where(b, result, is_nan(b, ir_add(b, a, x)), NAN);
    result = except_where(b, result, both(b, all_below, all_above), NAN);
    return ir_cast(b, result, dtype);
}

/* The power series in x^2 / 4, and for large x the asymptotic one, which is good to about exp(-2x). */
Value bessel_i(Builder *b, Value x, int order, bool scaled)
{
    double ratios[MOST_TERMS];
    int count = by_precision(x, 18, 36);
    for (int k = 0; k < count; k++)
        ratios[k] = 0.25 / ((k + 1) * (k + 1 + order));
    Value size = absolute(b, x), near = series(b, squared(b, x), ratios, count);
    if (order)
        near = ir_multiply(b, near, multiply_real(b, size, 0.5));
    for (int k = 0; k < count; k++)
        ratios[k] = ((2 * k + 1) * (2 * k + 1) - 4 * order) / (8.0 * (k + 1));
    Value far = series(b, reciprocal(b, size), ratios, count);
    far = multiply_real(b, ir_divide(b, far, ir_unary(b, OP_SQRT, size)), 1 / sqrt(2 * M_PI));
    if (scaled)
        near = ir_multiply(b, near, exponential(b, negated(b, size)));
    else
        far = ir_multiply(b, far, exponential(b, size));
    Value result = ir_select(b, is_below(b, size, by_precision(x, 9, 18)), near, far);
    return order ? ir_binary(b, OP_COPYSIGN, result, x) : result;
}

/* exp(x) K(x) is the integral over t > 0 of exp(-2x sinh^2(t/2)) cosh(order t). On so smooth a function the midpoint
 * rule converges exponentially. Where x is tiny, the first term of the series is exact enough. */
Value bessel_k(Builder *b, Value x, int order, bool scaled)
{
    int count = by_precision(x, 32, 128);
    double decay = by_precision(x, 22, 44), tiny = x->dtype == DTYPE_F64 ? 1e-9 : 1e-4;
    Value end = ir_unary(b, OP_ASINH, multiply_real(b, reciprocal_root(b, x), sqrt(decay / 2)));
    Value half_step = multiply_real(b, end, 1.0 / count), places = add_real(b, term_numbers(b, x->dtype, count), 0.5);
    Value half_sinh = ir_unary(b, OP_SINH, ir_multiply(b, with_trailing(b, half_step, 1), places));
    Value rise = multiply_real(b, squared(b, half_sinh), 2); /* cosh t - 1 */
    Value terms = exponential(b, negated(b, ir_multiply(b, with_trailing(b, x, 1), rise)));
    Value sum = sum_of_terms(b, order ? ir_multiply(b, terms, add_real(b, rise, 1)) : terms);
    Value far = ir_multiply(b, sum, multiply_real(b, half_step, 2));
    far = except_where(b, far, is_exactly(b, x, INFINITY), 0);
    Value near = order ? reciprocal(b, absolute(b, x)) : real_minus(b, M_LN2 - euler_gamma, logarithm(b, x));
    if (scaled)
        near = ir_multiply(b, near, exponential(b, x));
    else
        far = ir_multiply(b, far, exponential(b, negated(b, x)));
    Value result = ir_select(b, is_below(b, x, tiny), near, far);
    return except_where(b, result, is_below(b, x, 0), NAN);
}

/* J(2k) is the mean of cos(2kt) cos(x sin t) over a quarter turn, which the midpoint rule gives exactly enough.
 * Neumann's series is Y0 = 2/pi ((log(x/2) + gamma) J0 - 2 sum (-1)^k J(2k) / k). Order 1 is minus the derivative. */
static Value bessel_by_quadrature(Builder *b, Value x, int order, bool second_kind)
{
    int count = by_precision(x, 12, 26);
    Value zero = ir_real(b, x->dtype, 0), j[2] = {zero, zero}, neumann = zero;
    for (int i = 0; i < count; i++) {
        double t = (i + 0.5) * M_PI_2 / count, weight = 0;
        for (int k = 1; k <= count; k++)
            weight += (k % 2 ? 2 : -2) * cos(2 * k * t) / k;
        Value phase = multiply_real(b, x, sin(t)), even = multiply_real(b, ir_unary(b, OP_COS, phase), 1.0 / count);
        Value odd = multiply_real(b, ir_unary(b, OP_SIN, phase), sin(t) / count);
        j[0] = ir_add(b, j[0], even);
        j[1] = ir_add(b, j[1], odd);
        neumann = ir_add(b, neumann, multiply_real(b, order ? odd : even, weight));
    }
    if (!second_kind)
        return j[order];
    Value y = ir_multiply_add(b, add_real(b, logarithm(b, x), euler_gamma - M_LN2), j[order], neumann);
    y = multiply_real(b, order ? ir_subtract(b, y, ir_divide(b, j[0], x)) : y, M_2_PI);
    return except_where(b, y, is_exactly(b, x, 0), -INFINITY);
}

/* Hankel's asymptotic series: J + iY = sqrt(2 / (pi x)) (P + iQ) exp(i (x - order pi/2 - pi/4)). */
static Value bessel_by_expansion(Builder *b, Value x, int order, bool second_kind)
{
    double ratios[MOST_TERMS], even[MOST_TERMS / 2], odd[MOST_TERMS / 2];
    int count = by_precision(x, 8, 17);
    for (int k = 0; k < MOST_TERMS; k++)
        ratios[k] = (4 * order - (2 * k + 1) * (2 * k + 1)) / (8.0 * (k + 1));
    for (int k = 0; k < 2 * count; k += 2) {
        even[k / 2] = -ratios[k] * ratios[k + 1];
        odd[k / 2] = -ratios[k + 1] * ratios[k + 2];
    }
    Value inverse = reciprocal(b, x), square = squared(b, inverse), p = series(b, square, even, count);
    Value q = series(b, square, odd, count);
    q = ir_multiply(b, q, multiply_real(b, inverse, ratios[0]));
    Value sine = ir_unary(b, OP_SIN, x), cosine = ir_unary(b, OP_COS, x);
    Value real = ir_add(b, cosine, sine), imaginary = ir_subtract(b, sine, cosine);
    for (int turns = order + second_kind; turns > 0; turns--) { /* each multiplies by -i */
        Value turned = negated(b, real);
        real = imaginary;
        imaginary = turned;
    }
    Value wave = ir_multiply(b, p, real);
    wave = ir_subtract(b, wave, ir_multiply(b, q, imaginary));
    return ir_multiply(b, wave, multiply_real(b, reciprocal_root(b, x), M_2_SQRTPI / 2));
}

Value bessel_j_or_y(Builder *b, Value x, int order, bool second_kind)
{
    Value size = second_kind ? x : absolute(b, x), near = bessel_by_quadrature(b, size, order, second_kind);
    Value far = bessel_by_expansion(b, size, order, second_kind);
    Value result = ir_select(b, is_below(b, size, by_precision(x, 9, 18)), near, far), negative = is_below(b, x, 0);
    return order && !second_kind ? ir_select(b, negative, negated(b, result), result) : result;
}

enum { AIRY_REACH = 10, AIRY_START = 16 };

/* Ai and its slope at the integers from -AIRY_REACH on. Towards the left Ai outgrows every other solution of
 * y'' = x y, so Taylor steps from any start far to the right give it, up to the factor that Ai(0) fixes. */
static void tabulate_airy(double values[], double slopes[])
{
    double y = 1, slope = 0;
    for (int x = AIRY_START; x > -AIRY_REACH; x--) {
        double terms[MOST_TERMS] = {y, -slope, x * y / 2};
        y = slope = 0;
        for (int k = 3; k < MOST_TERMS; k++)
            terms[k] = (x * terms[k - 2] - terms[k - 3]) / (k * (k - 1));
        for (int k = MOST_TERMS - 1; k >= 0; k--) {
            y += terms[k];
            slope -= k * terms[k];
        }
        if (x - 1 <= AIRY_REACH) {
            values[x - 1 + AIRY_REACH] = y;
            slopes[x - 1 + AIRY_REACH] = slope;
        }
    }
    double factor = 0.35502805388781724 / values[AIRY_REACH];
    for (int k = 0; k <= 2 * AIRY_REACH; k++) {
        values[k] *= factor;
        slopes[k] *= factor;
    }
}

/* Taylor's series about the nearest integer. */
static Value airy_by_series(Builder *b, Value x)
{
    double values[2 * AIRY_REACH + 1], slopes[2 * AIRY_REACH + 1];
    tabulate_airy(values, slopes);
    Value centre = ir_unary(b, OP_RINT, x), h = ir_subtract(b, x, centre), zero = ir_real(b, x->dtype, 0);
    Value terms[MOST_TERMS] = {zero, zero};
    for (int k = 0; k < COUNT_OF(values); k++) {
        Value is_nearest = is_exactly(b, centre, k - AIRY_REACH);
        terms[0] = except_where(b, terms[0], is_nearest, values[k]);
        terms[1] = except_where(b, terms[1], is_nearest, slopes[k]);
    }
    int count = by_precision(x, 14, 24);
    for (int k = 2; k < count; k++)
        terms[k] = multiply_real(b, ir_multiply_add(b, centre, terms[k - 2], k > 2 ? terms[k - 3] : zero),
                                 1.0 / (k * (k - 1)));
    Value sum = zero;
    for (int k = count - 1; k >= 0; k--)
        sum = ir_multiply_add(b, sum, h, terms[k]);
    return sum;
}

/* In powers of 1/z, where z = 2/3 |x|^(3/2). To the right Ai decays as exp(-z), and to the left z is its phase. */
static Value airy_by_expansion(Builder *b, Value x)
{
    double ratios[MOST_TERMS], even[MOST_TERMS / 2], odd[MOST_TERMS / 2];
    int count = by_precision(x, 3, 11);
    for (int k = 0; k < MOST_TERMS; k++)
        ratios[k] = (6 * k + 1) * (6 * k + 5) / (72.0 * (k + 1));
    for (int k = 0; k < 2 * count; k += 2) {
        even[k / 2] = ratios[k] * ratios[k + 1];
        odd[k / 2] = ratios[k + 1] * ratios[k + 2];
    }
    Value size = absolute(b, x), root = ir_unary(b, OP_SQRT, size);
    Value z = multiply_real(b, ir_multiply(b, size, root), 2.0 / 3), inverse = reciprocal(b, z);
    Value square = ir_binary(b, OP_COPYSIGN, squared(b, inverse), x), p = series(b, square, even, count);
    Value q = series(b, square, odd, count);
    q = ir_multiply(b, q, multiply_real(b, inverse, ratios[0]));
    Value plus = ir_add(b, p, q), minus = ir_subtract(b, p, q);
    Value decay = multiply_real(b, ir_multiply(b, minus, exponential(b, negated(b, z))), 0.5);
    Value wave = ir_multiply(b, minus, ir_unary(b, OP_COS, z));
    wave = multiply_real(b, ir_multiply_add(b, plus, ir_unary(b, OP_SIN, z), wave), M_SQRT1_2);
    Value shape = ir_select(b, is_below(b, x, 0), wave, decay);
    return ir_multiply(b, shape, reciprocal_root(b, multiply_real(b, root, M_PI)));
}

/* PyTorch gives NaN at both infinities. */
Value airy_ai(Builder *b, Value x)
{
    Value near = airy_by_series(b, x), far = airy_by_expansion(b, x);
    Value result = ir_select(b, is_below(b, absolute(b, x), AIRY_REACH + 0.5), near, far);
    return except_where(b, result, is_infinite(b, x), NAN);
}
