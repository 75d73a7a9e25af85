/* The norms that keep no running statistics, and their gradients. */
#include "passes/decompose/algorithms/standardize.h"

#include <float.h>

enum { RESULT_ONLY, WITH_STATISTICS };

/* The type in which PyTorch's CPU kernels return statistics. */
static DType statistics_type(const Call *call)
{
    return arg_type_or(call, "weight", arg_type_or(call, "bias", arg_tensor(call, "input")->dtype));
}

static int first_normalized(Builder *b, const Call *call, Value x)
{
    Shape shape = arg_shape(call, "normalized_shape");
    if (!shape.rank)
        fail(b, "normalized_shape must not be empty");
    require_rank(b, x, "input", shape.rank, MAXIMUM_RANK);
    int first = x->shape.rank - shape.rank;
    for (int d = 0; d < shape.rank; d++)
        require_equal(b, shape.sizes[d], x->shape.sizes[first + d], "normalized_shape and the input's last sizes");
    return first;
}

/* A saved statistic, shaped to broadcast along dimensions [first, rank) of x. */
static Value saved(Builder *b, const Call *call, const char *name, Value x, int first)
{
    Value statistic = ir_reshape(b, arg_as(call, name, x->dtype), (Shape){first, x->shape.sizes});
    return with_trailing(b, statistic, x->shape.rank - first);
}

static Standardized saved_standardization(Builder *b, const Call *call, Value x, int first)
{
    Value mean = has_arg(call, "mean") ? saved(b, call, "mean", x, first) : NULL;
    Value inverse = saved(b, call, "rstd", x, first);
    return (Standardized){ir_multiply(b, mean ? ir_subtract(b, x, mean) : x, inverse), .inverse_deviation = inverse};
}

static Datum layer_norm(Builder *b, const Call *call)
{
    Value input = arg_float(call, "input");
    int first = first_normalized(b, call, input), rank = input->shape.rank;
    Standardized x = standardize(call, ir_widen(b, input), axes_from(first, rank));
    Value y = ir_cast(b, scale_and_shift(call, x.normal, first, rank), input->dtype);
    if (call->variant == RESULT_ONLY)
        return fresh(b, y);
    /* PyTorch gives rows of no elements a mean of 0. */
    Sym filled = sym_less(ir_size(b, 0), axes_elements(b, input->shape, axes_from(first, rank)));
    Value mean = ir_cast(b, zero_unless(b, ir_symbolic(b, DTYPE_BOOL, filled), x.mean), statistics_type(call));
    return TUPLE(b, y, mean, ir_cast(b, x.inverse_deviation, mean->dtype));
}

static Datum rms_norm(Builder *b, const Call *call)
{
    Value input = arg_float(call, "input"), x = ir_widen(b, input);
    int first = first_normalized(b, call, x), rank = x->shape.rank;
    Value eps = arg_or(call, "eps", x->dtype, x->dtype == DTYPE_F64 ? DBL_EPSILON : FLT_EPSILON);
    Value square = mean_over(b, squared(b, x), axes_from(first, rank), true);
    Value inverse = reciprocal_root(b, ir_add(b, square, eps));
    Value y = ir_cast(b, scale_and_shift(call, ir_multiply(b, x, inverse), first, rank), input->dtype);
    return call->variant == RESULT_ONLY ? fresh(b, y) : TUPLE(b, y, inverse);
}

/* Also the RMS norm's, which has no mean and no bias. */
static Datum layer_norm_backward(Builder *b, const Call *call)
{
    Value input = arg_wide(call, "input"), gradient = arg_like(call, "grad_out", input->dtype, input->shape);
    int first = first_normalized(b, call, input), rank = input->shape.rank;
    Axes row = axes_from(first, rank), rows = axes_from(0, first);
    bool centred = has_arg(call, "mean");
    Standardized x = saved_standardization(b, call, input, first);
    Value weight = arg_optional_like(call, "weight", input->dtype, (Shape){rank - first, input->shape.sizes + first});

    Value scaled = times_optional(b, gradient, weight);
    Value mean = centred ? mean_over(b, scaled, row, true) : ir_real(b, input->dtype, 0);
    Value projection = mean_over(b, ir_multiply(b, scaled, x.normal), row, true);
    Value of_input = standardize_backward(b, x, scaled, mean, projection);
    Value of_weight = weight ? summed(b, ir_multiply(b, gradient, x.normal), rows, false) : NULL;

    DType dtype = arg_tensor(call, "input")->dtype;
    Datum results[3] = {masked_gradient(call, 0, of_input, dtype)};
    results[1] = masked_gradient(call, 1, of_weight, statistics_type(call));
    if (has_arg(call, "bias"))
        results[2] = masked_gradient(call, 2, summed(b, gradient, rows, false), arg_tensor(call, "bias")->dtype);
    return of_list(b, results, centred ? 3 : 2);
}

/* [batch, groups, the rest]: each group is one row. */
static Shape grouped_shape(Builder *b, Value input, Sym groups)
{
    require_rank(b, input, "input", 2, MAXIMUM_RANK);
    Sym channels = input->shape.sizes[1];
    ir_require(b, sym_less(ir_size(b, 0), groups), "the number of groups must be positive");
    ir_require(b, sym_equal(sym_modulo(channels, groups), ir_size(b, 0)), "%s channels do not divide into %s groups",
               sym_string(channels), sym_string(groups));
    Sym width = axes_elements(b, input->shape, axes_from(2, input->shape.rank));
    return ir_shape(b, (Sym[]){input->shape.sizes[0], groups, sym_multiply(sym_divide(channels, groups), width)}, 3);
}

static Datum group_norm(Builder *b, const Call *call)
{
    Value input = arg_float(call, "input");
    Shape rows = grouped_shape(b, input, arg_sym(call, call->variant == RESULT_ONLY ? "num_groups" : "group"));
    Standardized x = standardize(call, ir_widen(b, ir_reshape(b, input, rows)), axes_from(2, 3));
    Value normal = scale_and_shift(call, ir_reshape(b, x.normal, input->shape), 1, 2);
    Datum y = fresh_image(b, ir_cast(b, normal, input->dtype), arg_tensor(call, "input"));
    if (call->variant == RESULT_ONLY)
        return y;
    Value mean = ir_cast(b, ir_reshape(b, x.mean, (Shape){2, rows.sizes}), statistics_type(call));
    return TUPLE(b, y, mean, ir_cast(b, ir_reshape(b, x.inverse_deviation, mean->shape), mean->dtype));
}

/* From [batch, groups] to [batch, channels, 1...], to broadcast against x. */
static Value for_each_channel(Builder *b, Value of_groups, Value x)
{
    Sym channels = x->shape.sizes[1], run = sym_divide(channels, of_groups->shape.sizes[1]);
    return with_trailing(b, repeated_in_runs(b, of_groups, 1, run, channels), x->shape.rank - 2);
}

/* The mean over each group of something whose sum over each channel is given. */
static Value group_mean(Builder *b, Value channel_sums, Value x, Shape rows)
{
    Value sums = sum_of_runs(b, channel_sums, 1, sym_divide(x->shape.sizes[1], rows.sizes[1]));
    return for_each_channel(b, ir_divide(b, sums, ir_symbolic(b, x->dtype, rows.sizes[2])), x);
}

/* Two sums over each channel serve all three gradients, so the large tensors are read only twice. */
static Datum group_norm_backward(Builder *b, const Call *call)
{
    Value input = arg_wide(call, "input"), gradient = arg_like(call, "grad_out", input->dtype, input->shape);
    Shape rows = grouped_shape(b, input, arg_sym(call, "group")), groups = {2, rows.sizes};
    int rank = input->shape.rank;
    Value weight = arg_optional_like(call, "weight", input->dtype, (Shape){1, input->shape.sizes + 1});
    Value centre = for_each_channel(b, arg_like(call, "mean", input->dtype, groups), input);
    Standardized x = {.inverse_deviation = for_each_channel(b, arg_like(call, "rstd", input->dtype, groups), input)};
    x.normal = ir_multiply(b, ir_subtract(b, input, centre), x.inverse_deviation);

    Value sums = summed(b, gradient, axes_from(2, rank), false);
    Value products = summed(b, ir_multiply(b, gradient, x.normal), axes_from(2, rank), false);
    Value mean = group_mean(b, times_optional(b, sums, weight), input, rows);
    Value projection = group_mean(b, times_optional(b, products, weight), input, rows);
    Value scaled = times_optional(b, gradient, weight ? with_trailing(b, weight, rank - 2) : NULL);

    Value of_input = standardize_backward(b, x, scaled, mean, projection);
    Datum results[3] = {masked_gradient(call, 0, of_input, arg_tensor(call, "input")->dtype)};
    results[1] = masked_gradient(call, 1, summed(b, products, only_axis(0), false), statistics_type(call));
    results[2] = masked_gradient(call, 2, summed(b, sums, only_axis(0), false), statistics_type(call));
    return of_list(b, results, 3);
}

/* All dimensions but `dim`; all of them for -1. */
static Axes weight_norm_axes(const Call *call, int rank)
{
    Axes all = axes_from(0, rank);
    return arg_int(call, "dim") == -1 ? all : all & ~only_axis(arg_axis(call, "dim", rank));
}

static Datum weight_norm(Builder *b, const Call *call)
{
    Value v = arg_wide(call, "v"), gain = arg_as(call, "g", v->dtype);
    Value norm = ir_unary(b, OP_SQRT, summed(b, squared(b, v), weight_norm_axes(call, v->shape.rank), true));
    Value y = ir_cast(b, ir_multiply(b, v, ir_divide(b, gain, norm)), arg_tensor(call, "v")->dtype);
    return call->variant == RESULT_ONLY ? fresh(b, y) : TUPLE(b, y, ir_reshape(b, norm, gain->shape));
}

static Datum weight_norm_backward(Builder *b, const Call *call)
{
    Value v = arg_wide(call, "saved_v"), gradient = arg_like(call, "grad_w", v->dtype, v->shape);
    Value gain = arg_as(call, "saved_g", v->dtype), norm = arg_like(call, "saved_norms", v->dtype, gain->shape);
    Value direction = ir_divide(b, v, norm);
    Value of_gain = summed(b, ir_multiply(b, gradient, direction), weight_norm_axes(call, v->shape.rank), true);
    Value across = ir_subtract(b, gradient, ir_multiply(b, direction, of_gain));
    Value of_v = ir_cast(b, ir_multiply(b, across, ir_divide(b, gain, norm)), arg_tensor(call, "saved_v")->dtype);
    return TUPLE(b, of_v, ir_cast(b, ir_reshape(b, of_gain, gain->shape), arg_tensor(call, "saved_g")->dtype));
}

const AtenRow normalization_rows[] = {
    {"layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
     "bool cudnn_enable=True)",
     layer_norm, RESULT_ONLY},
    {"native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, float eps)", layer_norm,
     WITH_STATISTICS},
    {"native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, Tensor mean, Tensor rstd, "
     "Tensor? weight, Tensor? bias, bool[3] output_mask)",
     layer_norm_backward},
    {"rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None)", rms_norm, RESULT_ONLY},
    {"_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps)", rms_norm, WITH_STATISTICS},
    {"_fused_rms_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, Tensor rstd, Tensor? weight, "
     "bool[2] output_mask)",
     layer_norm_backward},
    {"group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
     "bool cudnn_enabled=True)",
     group_norm, RESULT_ONLY},
    {"native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, SymInt HxW, int group, "
     "float eps)",
     group_norm, WITH_STATISTICS},
    {"native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, SymInt N, "
     "SymInt C, SymInt HxW, int group, bool[3] output_mask)",
     group_norm_backward},
    {"_weight_norm(Tensor v, Tensor g, int dim=0)", weight_norm, RESULT_ONLY},
    {"_weight_norm_interface(Tensor v, Tensor g, int dim=0)", weight_norm, WITH_STATISTICS},
    {"_weight_norm_interface_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor saved_norms, int dim)",
     weight_norm_backward},
    {0},
};
