/* The norms that keep running statistics: batch norm and instance norm. */
#include "passes/decompose/algorithms/standardize.h"

/* A row's variant says what follows the normalised tensor in its result, and whether it always trains. */
enum { SAVED = 1, RESERVE = 2, RUNNING = 4, IMPLEMENTATION = 8, TRAINS = 16 };

static Shape channels_of(Builder *b, Value x)
{
    require_rank(b, x, "input", 2, MAXIMUM_RANK);
    return (Shape){1, x->shape.sizes + 1};
}

static Axes all_but_channels(Value x)
{
    return axes_from(0, x->shape.rank) & ~only_axis(1);
}

static Value along_channels(Builder *b, Value vector, Value x)
{
    return with_trailing(b, vector, x->shape.rank - 2);
}

static DType parameter_type(const Call *call)
{
    DType dtype = arg_type_or(call, "running_mean", arg_tensor(call, "input")->dtype);
    return arg_type_or(call, "weight", arg_type_or(call, "bias", dtype));
}

static Value running_inverse_deviation(Builder *b, const Call *call, Value x)
{
    if (!has_arg(call, "running_mean") || !has_arg(call, "running_var"))
        fail(b, "running_mean and running_var are needed outside training");
    Value variance = arg_like(call, "running_var", x->dtype, channels_of(b, x));
    return reciprocal_root(b, ir_add(b, variance, arg_as(call, "eps", x->dtype)));
}

/* The scale and the shift depend on weights alone, so they are computed once, at load. */
static Value with_running_statistics(Builder *b, const Call *call, Value x)
{
    Shape channels = channels_of(b, x);
    Value scale = running_inverse_deviation(b, call, x);
    scale = times_optional(b, scale, arg_optional_like(call, "weight", x->dtype, channels));
    Value centre = ir_multiply(b, arg_like(call, "running_mean", x->dtype, channels), scale);
    Value bias = arg_optional_like(call, "bias", x->dtype, channels);
    Value shift = along_channels(b, ir_subtract(b, bias ? bias : ir_real(b, x->dtype, 0), centre), x);
    return ir_multiply_add(b, x, along_channels(b, scale, x), shift);
}

/* Moves a running statistic toward the mean of `observed`, and writes it unless the op returns it. An empty batch
 * leaves it as it is. */
static Datum blend(Builder *b, const Call *call, const char *name, Value observed, Value x)
{
    if (!has_arg(call, name))
        return NONE;
    Value old = arg_like(call, name, x->dtype, channels_of(b, x)), momentum = arg_as(call, "momentum", x->dtype);
    Value fraction = ir_multiply(b, mean_over(b, observed, all_but_channels(x), false), momentum);
    Value next = ir_multiply_add(b, old, real_minus(b, 1, momentum), fraction);
    Value filled = ir_symbolic(b, DTYPE_BOOL, sym_less(ir_size(b, 0), shape_elements(b->table, x->shape)));
    next = ir_cast(b, ir_select(b, filled, next, old), arg_tensor(call, name)->dtype);
    if (!(call->variant & RUNNING))
        tensor_write(b, arg_tensor(call, name), next);
    return fresh(b, next);
}

/* Fills `running` with the new mean and variance. The latter is the unbiased estimate. */
static Standardized with_own_statistics(Builder *b, const Call *call, Value x, Axes axes, Datum running[2])
{
    Standardized standardized = standardize(call, x, axes);
    Sym count = axes_elements(b, x->shape, axes);
    Value squares = ir_multiply(b, standardized.variance, ir_symbolic(b, x->dtype, count));
    Value unbiased = ir_divide(b, squares, ir_symbolic(b, x->dtype, sym_add_int(count, -1)));
    running[0] = blend(b, call, "running_mean", standardized.mean, x);
    running[1] = blend(b, call, "running_var", unbiased, x);
    standardized.normal = scale_and_shift(call, standardized.normal, 1, 2);
    return standardized;
}

static Datum batch_norm(Builder *b, const Call *call)
{
    const Tensor *input = arg_tensor(call, "input");
    Value x = arg_wide(call, "input"), y;
    /* PyTorch looks at neither the channels nor the statistics of an empty input. */
    if (!(call->variant & SAVED) && shape_is_empty(x->shape))
        return fresh(b, ir_cast(b, x, input->dtype));
    Shape channels = channels_of(b, x), nothing = shape_with_size(b->arena, channels, 0, ir_size(b, 0));
    Value mean = zeros_of(b, x->dtype, nothing), inverse = mean;
    Datum running[2] = {0};
    bool trains = call->variant & TRAINS || arg_bool(call, "training");
    if (trains) {
        Standardized standardized = with_own_statistics(b, call, x, all_but_channels(x), running);
        y = standardized.normal;
        mean = ir_reshape(b, standardized.mean, channels);
        inverse = ir_reshape(b, standardized.inverse_deviation, channels);
    } else {
        y = with_running_statistics(b, call, x);
        running[0] = fresh(b, arg_value(call, "running_mean"));
        running[1] = fresh(b, arg_value(call, "running_var"));
    }

    Datum results[7] = {fresh_image(b, ir_cast(b, y, input->dtype), input)};
    if (!(call->variant & SAVED))
        return results[0];
    int count = 1;
    results[count++] = fresh(b, ir_cast(b, mean, parameter_type(call)));
    results[count++] = fresh(b, ir_cast(b, inverse, parameter_type(call)));
    if (!trains) {
        results[1].tensor->on_cuda = arg_like(call, "running_mean", x->dtype, channels);
        results[2].tensor->on_cuda = running_inverse_deviation(b, call, x);
    }
    if (call->variant & RESERVE)
        results[count++] = fresh(b, zeros_of(b, DTYPE_U8, nothing));
    for (int k = 0; k < 2 && call->variant & RUNNING; k++)
        results[count++] = running[k];
    if (call->variant & IMPLEMENTATION)
        results[count++] = of_int(b, 0);
    return of_list(b, results, count);
}

static Datum instance_norm(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "input");
    require_rank(b, x, "input", 2, MAXIMUM_RANK);
    Datum running[2];
    Value y = arg_bool(call, "use_input_stats")
                  ? with_own_statistics(b, call, x, axes_from(2, x->shape.rank), running).normal
                  : with_running_statistics(b, call, x);
    return fresh(b, ir_cast(b, y, arg_tensor(call, "input")->dtype));
}

static Datum batch_norm_backward(Builder *b, const Call *call)
{
    Value input = arg_wide(call, "input"), gradient = arg_like(call, "grad_out", input->dtype, input->shape);
    Shape channels = channels_of(b, input);
    Axes axes = all_but_channels(input);
    bool trains = arg_bool(call, "train") || arg_bool(call, "update");
    const char *saved_inverse = has_arg(call, "save_var") ? "save_var" : "save_invstd";
    if (trains && (!has_arg(call, "save_mean") || !has_arg(call, saved_inverse)))
        fail(b, "the saved statistics are needed in training");
    Value inverse =
        trains ? arg_like(call, saved_inverse, input->dtype, channels) : running_inverse_deviation(b, call, input);
    Value centre = arg_like(call, trains ? "save_mean" : "running_mean", input->dtype, channels);
    Value deviation = ir_subtract(b, input, along_channels(b, centre, input));
    Standardized x = {ir_multiply(b, deviation, along_channels(b, inverse, input))};
    Value scale = times_optional(b, inverse, arg_optional_like(call, "weight", input->dtype, channels));
    x.inverse_deviation = along_channels(b, scale, input);

    Value of_bias = summed(b, gradient, axes, false);
    Value of_weight = summed(b, ir_multiply(b, gradient, x.normal), axes, false);
    Value of_input = ir_multiply(b, gradient, x.inverse_deviation);
    if (trains) {
        Value count = ir_symbolic(b, input->dtype, axes_elements(b, input->shape, axes));
        Value mean = along_channels(b, ir_divide(b, of_bias, count), input);
        of_input = standardize_backward(b, x, gradient, mean, along_channels(b, ir_divide(b, of_weight, count), input));
    }
    Datum results[3] = {masked_gradient(call, 0, of_input, arg_tensor(call, "input")->dtype)};
    results[1] = masked_gradient(call, 1, of_weight, parameter_type(call));
    results[2] = masked_gradient(call, 2, of_bias, parameter_type(call));
    return of_list(b, results, 3);
}

#define AFFINE "(Tensor input, Tensor? weight, Tensor? bias, "
#define STATISTICS "Tensor? running_mean, Tensor? running_var, "
#define RATES "float momentum, float eps"
#define BACKWARD "(Tensor grad_out, Tensor input, Tensor? weight, " STATISTICS "Tensor? save_mean, "

const AtenRow batch_norm_rows[] = {
    {"batch_norm" AFFINE STATISTICS "bool training, " RATES ", bool cudnn_enabled=True)", batch_norm},
    {"_batch_norm_impl_index" AFFINE STATISTICS "bool training, " RATES ", bool cudnn_enabled)", batch_norm,
     SAVED | RESERVE | IMPLEMENTATION},
    {"native_batch_norm _native_batch_norm_legit" AFFINE STATISTICS "bool training, " RATES ")", batch_norm, SAVED},
    {"_native_batch_norm_legit.no_stats" AFFINE "bool training, " RATES ")", batch_norm, SAVED},
    {"_native_batch_norm_legit_no_training" AFFINE STATISTICS RATES ")", batch_norm, SAVED},
    {"_native_batch_norm_legit_functional" AFFINE STATISTICS "bool training, " RATES ")", batch_norm, SAVED | RUNNING},
    {"_batch_norm_no_update" AFFINE STATISTICS RATES ")", batch_norm, SAVED | RESERVE},
    {"_batch_norm_with_update" AFFINE STATISTICS RATES ")", batch_norm, SAVED | RESERVE | TRAINS},
    {"_batch_norm_with_update_functional" AFFINE STATISTICS RATES ")", batch_norm, SAVED | RESERVE | RUNNING | TRAINS},
    {"instance_norm" AFFINE STATISTICS "bool use_input_stats, " RATES ", bool cudnn_enabled=True)", instance_norm},
    {"native_batch_norm_backward" BACKWARD "Tensor? save_invstd, bool train, float eps, bool[3] output_mask)",
     batch_norm_backward},
    {"batch_norm_backward" BACKWARD "Tensor? save_var, bool update, float eps, bool[3] output_mask, Tensor reserve)",
     batch_norm_backward},
    {0},
};
