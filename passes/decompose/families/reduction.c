/* Reductions. */
#include "passes/decompose/aten.h"

static Value reduce(Builder *b, const Call *call, Op combine, Value x)
{
    Axes axes = arg_axes(call, "dim", x->shape.rank);
    return ir_reduce(b, op_for_dtype(combine, x->dtype), x, axes, arg_bool(call, "keepdim"));
}

static Datum accumulate(Builder *b, const Call *call)
{
    return fresh(b, reduce(b, call, (Op)call->variant, arg_as(call, "self", accumulated_type(call))));
}

static Datum mean(Builder *b, const Call *call)
{
    DType dtype = arg_dtype(call, "dtype", arg_tensor(call, "self")->dtype);
    require_float(b, dtype);
    Value x = arg_as(call, "self", dtype_widened(dtype));
    x = mean_over(b, x, arg_axes(call, "dim", x->shape.rank), arg_bool(call, "keepdim"));
    return fresh(b, ir_cast(b, x, dtype));
}

static Datum any_or_all(Builder *b, const Call *call)
{
    Value x = arg_as(call, "self", DTYPE_BOOL);
    if (!has_arg(call, "dim") || arg(call, "dim").count)
        x = reduce(b, call, (Op)call->variant, x);
    return fresh(b, arg_tensor(call, "self")->dtype == DTYPE_U8 ? ir_cast(b, x, DTYPE_U8) : x);
}

/* The XOR of the elements' bits, as f64 or as 64-bit integers. */
static Datum hash_tensor(Builder *b, const Call *call)
{
    if (arg_int(call, "mode"))
        fail(b, "there is no hash of mode %d", (int)arg_int(call, "mode"));
    Value x = arg_as(call, "self", dtype_is_float(arg_tensor(call, "self")->dtype) ? DTYPE_F64 : DTYPE_I64);
    return fresh(b, reduce(b, call, OP_XOR, ir_bitcast(b, x, DTYPE_U64)));
}

static Value nonempty_self(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    Sym elements = axes_elements(b, x->shape, arg_axes(call, "dim", x->shape.rank));
    ir_require(b, sym_less(ir_size(b, 0), elements), "there is no largest or smallest of no elements");
    return x;
}

static Datum extreme(Builder *b, const Call *call)
{
    return fresh(b, reduce(b, call, (Op)call->variant, nonempty_self(b, call)));
}

/* The first place that holds the extreme. A NaN is the extreme wherever there is one. */
static Datum extreme_index(Builder *b, const Call *call)
{
    Value x = nonempty_self(b, call);
    Axes axes = arg_axes(call, "dim", x->shape.rank);
    Value found = ir_binary(b, OP_EQUAL, x, ir_reduce(b, op_for_dtype((Op)call->variant, x->dtype), x, axes, true));
    if (dtype_is_float(x->dtype))
        found = either(b, found, is_nan(b, x));
    Sym at[MAXIMUM_RANK], position = ir_size(b, 0);
    shape_indices(x->shape, at);
    for (int d = 0; d < x->shape.rank; d++)
        if (has_axis(axes, d))
            position = sym_add(sym_multiply(position, x->shape.sizes[d]), at[d]);
    Value positions = ir_index(b, DTYPE_I64, x->shape, position);
    return fresh(b, reduce(b, call, OP_MINIMUM, ir_select(b, found, positions, ir_integer(b, DTYPE_I64, INT64_MAX))));
}

static Datum extreme_and_index(Builder *b, const Call *call)
{
    Datum values = extreme(b, call), indices = extreme_index(b, call);
    return TUPLE(b, values, indices);
}

enum { VARIANCE = 0, ROOT = 1, WITH_MEAN = 2 };

/* Two passes, since E[x^2] - E[x]^2 cancels when the mean is large. */
static Datum variance(Builder *b, const Call *call)
{
    Value self = arg_float(call, "self"), x = ir_widen(b, self);
    Axes axes = arg_axes(call, "dim", x->shape.rank);
    Value average = mean_over(b, x, axes, true), deviation = ir_subtract(b, x, average);
    Value squares = reduce(b, call, OP_ADD, squared(b, deviation));
    Value correction = arg_or(call, has_arg(call, "unbiased") ? "unbiased" : "correction", x->dtype, 1);
    Value freedom = ir_subtract(b, ir_symbolic(b, x->dtype, axes_elements(b, x->shape, axes)), correction);
    Value result = ir_divide(b, squares, binary_real(b, OP_MAXIMUM, freedom, 0));
    result = ir_cast(b, call->variant & ROOT ? ir_unary(b, OP_SQRT, result) : result, self->dtype);
    if (!(call->variant & WITH_MEAN))
        return fresh(b, result);
    return TUPLE(b, result, ir_cast(b, ir_reshape(b, average, result->shape), self->dtype));
}

static Datum both_extremes(Builder *b, const Call *call)
{
    Value x = nonempty_self(b, call), least = reduce(b, call, OP_MINIMUM, x);
    return TUPLE(b, least, reduce(b, call, OP_MAXIMUM, x));
}

static Value without_nan(Builder *b, Value x)
{
    return except_where(b, x, is_nan(b, x), 0);
}

static Datum sum_of_numbers(Builder *b, const Call *call)
{
    Value x = without_nan(b, arg_value(call, "self"));
    return fresh(b, reduce(b, call, OP_ADD, ir_cast(b, x, accumulated_type(call))));
}

static Datum mean_of_numbers(Builder *b, const Call *call)
{
    Value x = arg_float(call, "self");
    Value count = reduce(b, call, OP_ADD, ir_cast(b, ir_binary(b, OP_EQUAL, x, x), DTYPE_I64));
    DType dtype = accumulated_type(call);
    require_float(b, dtype);
    Value sum = reduce(b, call, OP_ADD, ir_widen(b, ir_cast(b, without_nan(b, x), dtype)));
    return fresh(b, ir_cast(b, ir_divide(b, sum, ir_cast(b, count, sum->dtype)), dtype));
}

static Datum count_nonzero(Builder *b, const Call *call)
{
    return fresh(b, reduce(b, call, OP_ADD, ir_cast(b, arg_as(call, "self", DTYPE_BOOL), DTYPE_I64)));
}

/* The largest element is taken out first, so that nothing overflows, unless it is infinite. */
static Datum log_sum_exp(Builder *b, const Call *call)
{
    DType dtype = float_type(b, arg_tensor(call, "self")->dtype);
    Value x = arg_as(call, "self", dtype_widened(dtype));
    Value peak = ir_reduce(b, OP_MAXIMUM, x, arg_axes(call, "dim", x->shape.rank), true);
    peak = except_where(b, peak, is_infinite(b, peak), 0);
    Value rest = logarithm(b, reduce(b, call, OP_ADD, exponential(b, ir_subtract(b, x, peak))));
    return fresh(b, ir_cast(b, ir_add(b, rest, ir_reshape(b, peak, rest->shape)), dtype));
}

/* The gradient of max.dim, sort, median and their like: it goes to the places that they chose. */
static Datum selection_backward(Builder *b, const Call *call)
{
    Value gradient = arg_value(call, "grad"), indices = arg_value(call, "indices");
    Shape shape = arg_shape(call, "sizes");
    if (!arg_bool(call, "keepdim") && shape.rank) {
        int axis = arg_axis(call, "dim", shape.rank);
        require_rank(b, gradient, "grad", shape.rank - 1, shape.rank - 1);
        require_rank(b, indices, "indices", shape.rank - 1, shape.rank - 1);
        gradient = unsqueezed(b, gradient, axis);
        indices = unsqueezed(b, indices, axis);
    }
    Value zeros = zeros_of(b, gradient->dtype, shape);
    return ATEN(call, "scatter", zeros, arg(call, "dim"), indices, gradient);
}

#define DIMENSIONS "(Tensor self, int[1]? dim=None, bool keepdim=False"
#define TYPED ", *, ScalarType? dtype=None)"
#define VARIANCE_ROWS(name, variant)                                                                                   \
    {name ".default(Tensor self, bool unbiased=True)", variance, variant},                                             \
        {name ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)", variance, variant},            \
    {                                                                                                                  \
        name ".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)", variance,   \
            variant                                                                                                    \
    }

const AtenRow reduction_rows[] = {
    {"sum.default|dim_IntList" DIMENSIONS TYPED, accumulate, OP_ADD},
    {"prod.default|dim_int" DIMENSIONS TYPED, accumulate, OP_MULTIPLY},
    {"mean.default|dim" DIMENSIONS TYPED, mean},
    {"any.default|dim|dims" DIMENSIONS ")", any_or_all, OP_OR},
    {"all.default|dim|dims" DIMENSIONS ")", any_or_all, OP_AND},
    {"amax" DIMENSIONS ")", extreme, OP_MAXIMUM},
    {"amin" DIMENSIONS ")", extreme, OP_MINIMUM},
    {"max(Tensor self)", extreme, OP_MAXIMUM},
    {"min(Tensor self)", extreme, OP_MINIMUM},
    {"max.dim(Tensor self, int dim, bool keepdim=False)", extreme_and_index, OP_MAXIMUM},
    {"min.dim(Tensor self, int dim, bool keepdim=False)", extreme_and_index, OP_MINIMUM},
    {"argmax(Tensor self, int? dim=None, bool keepdim=False)", extreme_index, OP_MAXIMUM},
    {"argmin(Tensor self, int? dim=None, bool keepdim=False)", extreme_index, OP_MINIMUM},
    VARIANCE_ROWS("var", VARIANCE),
    VARIANCE_ROWS("std", ROOT),
    VARIANCE_ROWS("var_mean", WITH_MEAN),
    VARIANCE_ROWS("std_mean", ROOT | WITH_MEAN),
    {"aminmax(Tensor self, *, int? dim=None, bool keepdim=False)", both_extremes},
    {"_aminmax.default|dim(Tensor self, int? dim=None, bool keepdim=False)", both_extremes},
    {"nansum" DIMENSIONS TYPED, sum_of_numbers},
    {"nanmean" DIMENSIONS TYPED, mean_of_numbers},
    {"count_nonzero.default|dim_IntList(Tensor self, int[1]? dim=None)", count_nonzero},
    {"logsumexp special_logsumexp(Tensor self, int[1] dim, bool keepdim=False)", log_sum_exp},
    {"hash_tensor(Tensor self, int[1] dim=[], *, bool keepdim=False, int mode=0)", hash_tensor},
    {"_is_any_true(Tensor self)", any_or_all, OP_OR},
    {"_is_all_true(Tensor self)", any_or_all, OP_AND},
    {"value_selecting_reduction_backward(Tensor grad, int dim, Tensor indices, SymInt[] sizes, bool keepdim)",
     selection_backward},
    {0},
};
