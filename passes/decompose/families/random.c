/* Ops that draw random numbers. They follow PyTorch's distributions, not its sequence. */
#include "passes/decompose/algorithms/generator.h"
#include "passes/decompose/algorithms/rows.h"
#include "passes/decompose/aten.h"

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
