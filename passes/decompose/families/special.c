/* Special functions and orthogonal polynomials. Integers become f32. */
#include "passes/decompose/algorithms/special.h"
#include "passes/decompose/control/region.h"

static Value widened_self(const Call *call)
{
    return arg_as(call, "self", dtype_widened(float_type(call->b, arg_tensor(call, "self")->dtype)));
}

static Datum finish(const Call *call, Value result)
{
    return pointwise(call, ir_cast(call->b, result, float_type(call->b, arg_tensor(call, "self")->dtype)));
}

static Value entropy(Builder *b, Value x)
{
    Value result = negated(b, ir_multiply(b, x, logarithm(b, x)));
    result = except_where(b, result, is_exactly(b, x, 0), 0);
    return except_where(b, result, is_below(b, x, 0), -INFINITY);
}

enum { SINC, ENTROPY, DIGAMMA, ERFCX, ERFINV, NDTR, LOG_NDTR, NDTRI };

static Datum formula(Builder *b, const Call *call)
{
    static Value (*const formulas[])(Builder *, Value) = {
        sinc,           entropy, digamma, scaled_erfc, inverse_erf, normal_distribution, log_normal_distribution,
        normal_quantile};
    return finish(call, formulas[call->variant](b, widened_self(call)));
}

static Datum logit(Builder *b, const Call *call)
{
    Value x = widened_self(call);
    if (has_arg(call, "eps") && arg_real(call, "eps") >= 0) {
        Value low = arg_as(call, "eps", x->dtype), high = real_minus(b, 1, low);
        Value capped = ir_binary(b, OP_MINIMUM, x, high);
        x = ir_select(b, ir_binary(b, OP_LESS, x, low), low, capped);
    }
    return finish(call, logarithm(b, ir_divide(b, x, real_minus(b, 1, x))));
}

static Datum multivariate_log_gamma(Builder *b, const Call *call)
{
    Sym count = arg_sym(call, "p");
    double p = arg_real(call, "p");
    if (p < 1)
        fail(b, "p must be at least 1");
    Value x = with_trailing(b, widened_self(call), 1);
    Value offsets = multiply_real(b, ir_cast(b, counting(b, count), x->dtype), -0.5);
    Value terms = ir_unary(b, OP_LGAMMA, ir_add(b, x, offsets));
    Value sum = summed(b, terms, last_axis(terms), false);
    return finish(call, add_real(b, sum, p * (p - 1) * log(M_PI) / 4));
}

/* (-1)^(n + 1) n! zeta(n + 1, x) */
static Datum polygamma(Builder *b, const Call *call)
{
    double n = arg_real(call, "n");
    if (n < 0)
        fail(b, "n cannot be negative");
    Value x = widened_self(call);
    if (n == 0)
        return finish(call, digamma(b, x));
    Value sum = hurwitz_zeta(b, ir_real(b, x->dtype, n + 1), x);
    return finish(call, multiply_real(b, sum, -pow(-1, n) * tgamma(n + 1)));
}

static Datum zeta(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    return pointwise(call, ir_cast(b, hurwitz_zeta(b, pair.x, pair.y), pair.dtype));
}

enum { LOWER, UPPER };

static Datum gamma_share(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    return pointwise(call, ir_cast(b, incomplete_gamma(b, pair.x, pair.y, call->variant == UPPER), pair.dtype));
}

enum { FIRST_ORDER = 1, SCALED = 2, SECOND_KIND = 4 };

static Datum modified_bessel(Builder *b, const Call *call)
{
    Value (*const function)(Builder *, Value, int, bool) = call->variant & SECOND_KIND ? bessel_k : bessel_i;
    DType dtype = float_type(b, call->arguments[0].tensor->dtype);
    Value x = datum_as(b, call->arguments[0], dtype_widened(dtype));
    return pointwise(call, ir_cast(b, function(b, x, call->variant & FIRST_ORDER, call->variant & SCALED), dtype));
}

static Datum bessel(Builder *b, const Call *call)
{
    return finish(call, bessel_j_or_y(b, widened_self(call), call->variant & FIRST_ORDER, call->variant & SECOND_KIND));
}

static Datum airy(Builder *b, const Call *call)
{
    DType dtype = float_type(b, arg_tensor(call, "x")->dtype);
    return pointwise(call, ir_cast(b, airy_ai(b, arg_as(call, "x", dtype_widened(dtype))), dtype));
}

static Datum spherical_bessel_j0(Builder *b, const Call *call)
{
    DType dtype = float_type(b, arg_tensor(call, "x")->dtype);
    Value x = arg_as(call, "x", dtype_widened(dtype)), result = spherical_bessel(b, x);
    return pointwise(call, ir_cast(b, except_where(b, result, is_infinite(b, x), 0), dtype));
}

/* A coefficient that is linear in k: constant + slope * k. */
typedef struct {
    double constant, slope;
} Linear;

/* p(0) = 1, p(1) = first_slope * x + first_offset, and
 * divisor * p(k + 1) = (gain * x + offset) * p(k) - drag * p(k - 1). */
typedef struct {
    double first_slope, first_offset;
    Linear divisor, gain, offset, drag;
} Recurrence;

enum { CHEBYSHEV_T, CHEBYSHEV_U, CHEBYSHEV_V, CHEBYSHEV_W, HERMITE_H, HERMITE_HE, LAGUERRE, LEGENDRE, SHIFTED };

static const Recurrence recurrences[] = {
    [CHEBYSHEV_T] = {1, 0, {1, 0}, {2, 0}, {0, 0}, {1, 0}},  [CHEBYSHEV_U] = {2, 0, {1, 0}, {2, 0}, {0, 0}, {1, 0}},
    [CHEBYSHEV_V] = {2, -1, {1, 0}, {2, 0}, {0, 0}, {1, 0}}, [CHEBYSHEV_W] = {2, 1, {1, 0}, {2, 0}, {0, 0}, {1, 0}},
    [HERMITE_H] = {2, 0, {1, 0}, {2, 0}, {0, 0}, {0, 2}},    [HERMITE_HE] = {1, 0, {1, 0}, {1, 0}, {0, 0}, {0, 1}},
    [LAGUERRE] = {-1, 1, {1, 1}, {-1, 0}, {1, 2}, {0, 1}},   [LEGENDRE] = {1, 0, {1, 1}, {1, 2}, {0, 0}, {0, 1}},
};

typedef struct {
    Builder *b;
    const Recurrence *recurrence;
    Value x, degree;
} Polynomial;

static Value linear_at(Builder *b, Linear linear, Value k)
{
    return add_real(b, multiply_real(b, k, linear.slope), linear.constant);
}

static Datum raise_degree(const Loop *loop, Sym counter, const Datum *carried)
{
    const Polynomial *polynomial = loop->context;
    Builder *b = polynomial->b;
    Value before = datum_value(b, carried[0]), now = datum_value(b, carried[1]);
    Value step = ir_symbolic(b, DTYPE_I64, sym_add_int(counter, 1)), k = ir_cast(b, step, now->dtype);
    Value factor = ir_multiply(b, linear_at(b, polynomial->recurrence->gain, k), polynomial->x);
    Value next = ir_multiply(b, ir_add(b, factor, linear_at(b, polynomial->recurrence->offset, k)), now);
    next = ir_subtract(b, next, ir_multiply(b, linear_at(b, polynomial->recurrence->drag, k), before));
    next = ir_divide(b, next, linear_at(b, polynomial->recurrence->divisor, k));
    return TUPLE(b, now, ir_select(b, ir_binary(b, OP_LESS, step, polynomial->degree), next, now));
}

/* The recurrence runs up to the highest degree, which the host reads. A negative degree gives 0. */
static Datum orthogonal_polynomial(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    Polynomial polynomial = {b, &recurrences[call->variant % SHIFTED], pair.x, ir_cast(b, pair.y, DTYPE_I64)};
    if (call->variant & SHIFTED)
        polynomial.x = add_real(b, multiply_real(b, polynomial.x, 2), -1);
    Shape shape = ir_broadcast_shape(b, polynomial.x->shape, polynomial.degree->shape);
    Value zeroth = ir_broadcast(b, ir_real(b, polynomial.x->dtype, 1), shape);
    Value result = add_real(b, multiply_real(b, polynomial.x, polynomial.recurrence->first_slope),
                            polynomial.recurrence->first_offset);
    result = ir_broadcast(b, result, shape);

    Value highest = ir_reduce(b, OP_MAXIMUM, polynomial.degree, axes_from(0, polynomial.degree->shape.rank), false);
    Sym degree = ir_read(b, binary_real(b, OP_MAXIMUM, highest, 1), "degree", (SymRange){1, INT32_MAX}, 4);
    Loop loop = {sym_add_int(degree, -1), .initial = TUPLE(b, zeroth, result).items, .carried_count = 2,
                 .body = raise_degree, .context = &polynomial};
    result = datum_value(b, run_loop(b, &loop).items[1]);
    result = except_where(b, result, is_exactly(b, polynomial.degree, 0), 1);
    return pointwise(call, ir_cast(b, except_where(b, result, is_below(b, polynomial.degree, 0), 0), pair.dtype));
}

#define POLYNOMIAL ".default|x_scalar|n_scalar(Operand x, Operand n)", orthogonal_polynomial

const AtenRow special_rows[] = {
    {"sinc special_sinc(Tensor self)", formula, SINC},
    {"special_entr(Tensor self)", formula, ENTROPY},
    {"digamma special_digamma special_psi(Tensor self)", formula, DIGAMMA},
    {"special_erfcx(Tensor self)", formula, ERFCX},
    {"erfinv special_erfinv(Tensor self)", formula, ERFINV},
    {"special_ndtr(Tensor self)", formula, NDTR},
    {"special_log_ndtr(Tensor self)", formula, LOG_NDTR},
    {"special_ndtri(Tensor self)", formula, NDTRI},
    {"logit special_logit(Tensor self, float? eps=None)", logit},
    {"mvlgamma special_multigammaln(Tensor self, int p)", multivariate_log_gamma},
    {"polygamma special_polygamma(int n, Tensor self)", polygamma},
    {"special_zeta.default|self_scalar|other_scalar(Operand self, Operand other)", zeta},
    {"igamma special_gammainc(Tensor self, Tensor other)", gamma_share, LOWER},
    {"igammac special_gammaincc(Tensor self, Tensor other)", gamma_share, UPPER},
    {"special_bessel_j0(Tensor self)", bessel},
    {"special_bessel_j1(Tensor self)", bessel, FIRST_ORDER},
    {"special_bessel_y0(Tensor self)", bessel, SECOND_KIND},
    {"special_bessel_y1(Tensor self)", bessel, SECOND_KIND | FIRST_ORDER},
    {"i0 special_i0 special_modified_bessel_i0(Tensor self)", modified_bessel},
    {"special_i1 special_modified_bessel_i1(Tensor self)", modified_bessel, FIRST_ORDER},
    {"special_i0e(Tensor self)", modified_bessel, SCALED},
    {"special_i1e(Tensor self)", modified_bessel, SCALED | FIRST_ORDER},
    {"special_modified_bessel_k0(Tensor self)", modified_bessel, SECOND_KIND},
    {"special_modified_bessel_k1(Tensor self)", modified_bessel, SECOND_KIND | FIRST_ORDER},
    {"special_scaled_modified_bessel_k0(Tensor x)", modified_bessel, SECOND_KIND | SCALED},
    {"special_scaled_modified_bessel_k1(Tensor x)", modified_bessel, SECOND_KIND | SCALED | FIRST_ORDER},
    {"special_airy_ai(Tensor x)", airy},
    {"special_spherical_bessel_j0(Tensor x)", spherical_bessel_j0},
    {"special_chebyshev_polynomial_t" POLYNOMIAL, CHEBYSHEV_T},
    {"special_chebyshev_polynomial_u" POLYNOMIAL, CHEBYSHEV_U},
    {"special_chebyshev_polynomial_v" POLYNOMIAL, CHEBYSHEV_V},
    {"special_chebyshev_polynomial_w" POLYNOMIAL, CHEBYSHEV_W},
    {"special_shifted_chebyshev_polynomial_t" POLYNOMIAL, SHIFTED | CHEBYSHEV_T},
    {"special_shifted_chebyshev_polynomial_u" POLYNOMIAL, SHIFTED | CHEBYSHEV_U},
    {"special_shifted_chebyshev_polynomial_v" POLYNOMIAL, SHIFTED | CHEBYSHEV_V},
    {"special_shifted_chebyshev_polynomial_w" POLYNOMIAL, SHIFTED | CHEBYSHEV_W},
    {"special_hermite_polynomial_h" POLYNOMIAL, HERMITE_H},
    {"special_hermite_polynomial_he" POLYNOMIAL, HERMITE_HE},
    {"special_laguerre_polynomial_l" POLYNOMIAL, LAGUERRE},
    {"special_legendre_polynomial_p" POLYNOMIAL, LEGENDRE},
    {0},
};
