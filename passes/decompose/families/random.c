/* Ops that draw random numbers. They follow PyTorch's distributions, not its sequence. */
#include <float.h>

#include "passes/decompose/algorithms/generator.h"
#include "passes/decompose/algorithms/rows.h"
#include "passes/decompose/algorithms/samplers.h"

/* A new tensor's type and shape: those of `self`, where the other arguments leave them out. */
static Tensor drawn_like(const Call *call, DType fallback)
{
    Tensor like = has_arg(call, "self") ? *arg_tensor(call, "self") : (Tensor){.dtype = fallback};
    like.dtype = arg_dtype(call, "dtype", like.dtype);
    if (has_arg(call, "size"))
        like.shape = arg_shape(call, "size");
    return like;
}

static Tensor drawn_floats(const Call *call)
{
    Tensor like = drawn_like(call, default_float(call->b));
    require_float(call->b, like.dtype);
    return like;
}

static Datum drawn(const Call *call, const Tensor *like, Value value)
{
    return of_tensor(call->b,
                     tensor_create(call->b, ir_cast(call->b, value, like->dtype), arg_format_strides(call, like)));
}

static Datum uniform(Builder *b, const Call *call)
{
    Tensor like = drawn_floats(call);
    Value x = random_uniform(b, like.dtype, like.shape);
    if (!has_arg(call, "from"))
        return drawn(call, &like, x);
    double from = arg_real(call, "from"), to = arg_real(call, "to");
    if (!(from <= to))
        fail(b, "'from' must not be above 'to', got %g and %g", from, to);
    x = ir_cast(b, add_real(b, multiply_real(b, ir_widen(b, x), to - from), from), like.dtype);
    Value rounded_up = is_exactly(b, x, to);
    return drawn(call, &like, ir_select(b, rounded_up, ir_real(b, like.dtype, from), x));
}

enum { NORMAL, LOG_NORMAL };

static Datum normal(Builder *b, const Call *call)
{
    Tensor like = drawn_floats(call);
    bool has_parameters = has_arg(call, "mean");
    Datum parameters[2] = {has_parameters ? arg(call, "mean") : of_real(b, 0),
                           has_parameters ? arg(call, "std") : of_real(b, 1)};
    if (!has_arg(call, "self") && !has_arg(call, "size")) {
        Shape mean_shape = datum_value(b, parameters[0])->shape;
        like.shape = ir_broadcast_shape(b, mean_shape, datum_value(b, parameters[1])->shape);
        like.dtype = float_type(b, result_type(b, parameters, 2));
    }
    DType wide = dtype_widened(like.dtype);
    Value mean = datum_as(b, parameters[0], wide), deviation = datum_as(b, parameters[1], wide);
    Value zero = ir_real(b, wide, 0);
    deviation = ir_check(b, deviation, ir_binary(b, OP_LESS_EQUAL, zero, deviation), "std must not be negative");
    Value x = ir_add(b, ir_multiply(b, random_normal(b, wide, like.shape), deviation), mean);
    return drawn(call, &like, call->variant == LOG_NORMAL ? exponential(b, x) : x);
}

/* Of rate 1. Never 0, which sampling would divide by. */
static Value unit_exponential(Builder *b, DType dtype, Shape shape)
{
    Value x = binary_real(b, OP_MAXIMUM, random_uniform(b, dtype, shape), dtype == DTYPE_F64 ? 0x1p-54 : 0x1p-25);
    return negated(b, logarithm(b, x));
}

static Datum draw_exponential(Builder *b, const Call *call)
{
    Tensor like = drawn_floats(call);
    double rate = arg_real(call, "lambd");
    if (!(rate > 0))
        fail(b, "'lambd' must be positive, got %g", rate);
    return drawn(call, &like, multiply_real(b, unit_exponential(b, dtype_widened(like.dtype), like.shape), 1 / rate));
}

static Datum cauchy(Builder *b, const Call *call)
{
    Tensor like = drawn_floats(call);
    if (!(arg_real(call, "sigma") > 0))
        fail(b, "'sigma' must be positive, got %g", arg_real(call, "sigma"));
    DType wide = dtype_widened(like.dtype);
    Value centred = add_real(b, random_uniform(b, wide, like.shape), -0.5);
    centred = add_real(b, centred, wide == DTYPE_F64 ? 0x1p-54 : 0x1p-25); /* half a step, so both tails are alike */
    Value x = multiply_real(b, ir_unary(b, OP_TAN, multiply_real(b, centred, M_PI)), arg_real(call, "sigma"));
    return drawn(call, &like, add_real(b, x, arg_real(call, "median")));
}

/* The trial that first succeeds. In f32, a small p would give some counts more than their share. */
static Datum geometric(Builder *b, const Call *call)
{
    Tensor like = drawn_like(call, DTYPE_I64);
    double p = arg_real(call, "p");
    if (!(p > 0 && p < 1))
        fail(b, "'p' must be between 0 and 1, got %g", p);
    Value wait = multiply_real(b, unit_exponential(b, DTYPE_F64, like.shape), -1 / log1p(-p));
    return drawn(call, &like, ir_unary(b, OP_CEIL, wait));
}

static Value not_negative(Builder *b, Value x, const char *message)
{
    return ir_check(b, x, is_between(b, x, 0, INFINITY), message);
}

enum { GAMMA, DIRICHLET };

/* As in PyTorch, no draw is 0, nor a share 1, so that its logarithm is finite. */
static Datum draw_gamma(Builder *b, const Call *call)
{
    Tensor like = drawn_floats(call);
    GammaDraw draw = random_gamma(b, not_negative(b, arg_wide(call, "self"), "a concentration is negative or NaN"));
    double least = like.dtype == DTYPE_F64 ? 0x1p-1022 : like.dtype == DTYPE_F16 ? 0x1p-14 : 0x1p-126;
    if (call->variant == GAMMA) {
        Value x = ir_multiply(b, draw.body, exponential(b, draw.log_factor));
        return drawn(call, &like, binary_real(b, OP_MAXIMUM, x, least));
    }
    require_rank(b, draw.body, "self", 1, MAXIMUM_RANK);
    Axes categories = last_axis(draw.body);
    Value log_factor = binary_real(b, OP_MAXIMUM, draw.log_factor, draw.body->dtype == DTYPE_F64 ? -DBL_MAX : -FLT_MAX);
    log_factor = ir_subtract(b, log_factor, ir_reduce(b, OP_MAXIMUM, log_factor, categories, true));
    Value x = ir_multiply(b, draw.body, exponential(b, log_factor));
    x = ir_divide(b, x, summed(b, x, categories, true));
    return drawn(call, &like, clamp_real(b, x, least, 1 - ldexp(1, -1 - dtype_format(like.dtype).fraction_bits)));
}

static Datum poisson(Builder *b, const Call *call)
{
    Tensor like = drawn_floats(call);
    Value rate = not_negative(b, arg_as(call, "self", DTYPE_F64), "a rate is negative or NaN");
    return drawn(call, &like, random_poisson(b, rate));
}

static Datum binomial(Builder *b, const Call *call)
{
    Value count = arg_float(call, "count"), p = ir_cast(b, arg_float(call, "prob"), DTYPE_F64);
    Value successes = random_binomial(b, ir_cast(b, count, DTYPE_F64), p);
    return fresh(b, ir_cast(b, successes, count->dtype));
}

enum { WRITES_NOISE, RETURNS_NOISE };

/* A leaky ReLU whose slopes are drawn in training, and otherwise are their mean. */
static Datum random_slope(Builder *b, const Call *call)
{
    double lower = arg_real(call, "lower"), upper = arg_real(call, "upper");
    if (!(lower <= upper))
        fail(b, "'lower' must not be above 'upper', got %g and %g", lower, upper);
    if (!arg_bool(call, "training")) {
        Datum result = ATEN(call, "leaky_relu", arg(call, "self"), (lower + upper) / 2);
        return call->variant == RETURNS_NOISE ? TUPLE(b, result, arg_value(call, "noise")) : result;
    }
    Value x = arg_float(call, "self"), slope = random_uniform(b, dtype_widened(x->dtype), x->shape);
    slope = ir_cast(b, add_real(b, multiply_real(b, slope, upper - lower), lower), x->dtype);
    slope = only_where(b, slope, binary_real(b, OP_LESS_EQUAL, x, 0), 1);
    Datum result = pointwise(call, ir_multiply(b, x, slope));
    if (call->variant == RETURNS_NOISE)
        return TUPLE(b, result, pointwise(call, slope));
    if (has_arg(call, "noise"))
        ATEN(call, "copy_", arg(call, "noise"), slope);
    return result;
}

static Datum integers(Builder *b, const Call *call)
{
    Tensor like = drawn_like(call, DTYPE_I64);
    Sym low = has_arg(call, "low") ? arg_sym(call, "low") : ir_size(b, 0), high = arg_sym(call, "high");
    ir_require(b, sym_less(low, high), "'low' must be below 'high', got %s and %s", sym_string(low), sym_string(high));
    Value first = ir_symbolic(b, DTYPE_I64, low);
    Value span = ir_bitcast(b, ir_subtract(b, ir_symbolic(b, DTYPE_I64, high), first), DTYPE_U64);
    Value offset = ir_binary(b, OP_REMAINDER, random_bits(b, like.shape), span);
    return drawn(call, &like, ir_add(b, ir_bitcast(b, offset, DTYPE_I64), first));
}

static Datum bernoulli(Builder *b, const Call *call)
{
    Tensor like = drawn_like(call, default_float(b));
    Datum given = arg(call, has_arg(call, "p") ? "p" : "self");
    Value p = datum_as(b, given, given.kind == DATUM_TENSOR ? float_type(b, given.tensor->dtype) : DTYPE_F32);
    Value in_range = is_between(b, p, 0, 1);
    return drawn(call, &like, random_trial(b, ir_check(b, p, in_range, "a probability is outside [0, 1]"), like.shape));
}

static Datum bernoulli_in_place(Builder *b, const Call *call)
{
    return ATEN(call, "copy_", arg(call, "self"), bernoulli(b, call));
}

static Datum permutation(Builder *b, const Call *call)
{
    Sym length = arg_sym(call, "n");
    Value order = shuffled_places(b, random_bits(b, ir_shape(b, &length, 1)));
    return fresh(b, ir_cast(b, order, arg_dtype(call, "dtype", DTYPE_I64)));
}

/* A race of exponential clocks, each running at its category's rate. */
static Datum multinomial(Builder *b, const Call *call)
{
    Value weights = arg_wide(call, "self");
    require_rank(b, weights, "self", 1, 2);
    int last = weights->shape.rank - 1;
    Sym samples = arg_sym(call, "num_samples");
    Value valid = is_between(b, weights, 0, weights->dtype == DTYPE_F64 ? 0x1.fp1023 : 0x1.fffffep127);
    weights = ir_check(b, weights, valid, "a probability is negative, infinite or NaN");
    Value peak = ir_reduce(b, OP_MAXIMUM, weights, axes_from(last, last + 1), true);
    weights =
        ir_divide(b, weights, ir_check(b, peak, binary_real(b, OP_NOT_EQUAL, peak, 0), "the probabilities sum to 0"));
    bool independent = arg_bool(call, "replacement") || sym_is(samples, 1);
    if (independent) {
        weights = unsqueezed(b, weights, last);
        weights = ir_broadcast(b, weights, shape_with_size(b->arena, weights->shape, last, samples));
    }
    Value speeds = ir_divide(b, weights, unit_exponential(b, weights->dtype, weights->shape));
    return independent ? ATEN(call, "argmax", speeds, -1) : ATEN(call, "topk", speeds, samples).items[1];
}

#define GENERATOR "Generator? generator=None"
#define SLOPES "Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False, " GENERATOR ")"
#define NEW_TENSOR "*, " GENERATOR ", " TENSOR_OPTIONS

const AtenRow random_rows[] = {
    {"rand.default|generator(SymInt[] size, " NEW_TENSOR ")", uniform},
    {"rand_like.default|generator(Tensor self, " NEW_TENSOR ", " MEMORY_FORMAT ")", uniform},
    {"uniform(Tensor self, float from=0.0, float to=1.0, *, " GENERATOR ")", uniform},
    {"randn.default|generator(SymInt[] size, " NEW_TENSOR ")", normal},
    {"randn_like.default|generator(Tensor self, " NEW_TENSOR ", " MEMORY_FORMAT ")", normal},
    {"normal.Tensor_Tensor|Tensor_float|float_Tensor(Operand mean, Operand std=1.0, *, " GENERATOR ")", normal},
    {"normal.float_float(float mean, float std, SymInt[] size, " NEW_TENSOR ")", normal},
    {"normal normal_functional(Tensor self, float mean=0.0, float std=1.0, *, " GENERATOR ")", normal},
    {"log_normal(Tensor self, float mean=1.0, float std=2.0, *, " GENERATOR ")", normal, LOG_NORMAL},
    {"exponential(Tensor self, float lambd=1.0, *, " GENERATOR ")", draw_exponential},
    {"cauchy(Tensor self, float median=0.0, float sigma=1.0, *, " GENERATOR ")", cauchy},
    {"geometric(Tensor self, float p, *, " GENERATOR ")", geometric},
    {"_standard_gamma(Tensor self, " GENERATOR ")", draw_gamma, GAMMA},
    {"_sample_dirichlet(Tensor self, " GENERATOR ")", draw_gamma, DIRICHLET},
    {"poisson(Tensor self, " GENERATOR ")", poisson},
    {"binomial(Tensor count, Tensor prob, " GENERATOR ")", binomial},
    {"rrelu(Tensor self, " SLOPES, random_slope},
    {"rrelu_with_noise(Tensor self, Tensor noise, " SLOPES, random_slope, WRITES_NOISE},
    {"rrelu_with_noise_functional(Tensor self, Tensor noise, " SLOPES, random_slope, RETURNS_NOISE},
    {"randint.default|generator(SymInt high, SymInt[] size, " NEW_TENSOR ")", integers},
    {"randint.low|low_generator(SymInt low, SymInt high, SymInt[] size, " NEW_TENSOR ")", integers},
    {"randint_like(Tensor self, SymInt high, " NEW_TENSOR ", " MEMORY_FORMAT ")", integers},
    {"randint_like.low_dtype(Tensor self, SymInt low, SymInt high, " NEW_TENSOR ", " MEMORY_FORMAT ")", integers},
    {"bernoulli(Tensor self, *, " GENERATOR ")", bernoulli},
    {"bernoulli.p|Tensor(Tensor self, Operand p, *, " GENERATOR ")", bernoulli},
    {"bernoulli_.float|Tensor(Tensor self, Operand p=0.5, *, " GENERATOR ")", bernoulli_in_place},
    {"randperm.default|generator(SymInt n, " NEW_TENSOR ")", permutation},
    {"multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, " GENERATOR ")", multinomial},
    {0},
};
