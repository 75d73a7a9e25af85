/* Fake quantization, as training leaves it in a model: floats are rounded to what their codes would stand for. */
#include "ir/builder/quantized.h"
#include "passes/decompose/algorithms/quantization.h"

typedef struct {
    Value rounded, in_range;
} Faked;

/* The kernels work in f32, and clamp so that a NaN becomes the lowest code. */
static Faked faked(const Call *call, const Blocks *blocks, Value scale, Value zero, ZeroPointOrder order)
{
    Builder *b = call->b;
    Value x = arg_float(call, "self");
    CodeRange range = arg_range(call, DTYPE_I32);
    scale = ir_cast(b, scale, DTYPE_F32);
    zero = ir_cast(b, zero, DTYPE_F32);
    Value codes = unclamped_codes(call, blocks, ir_widen(b, x), reciprocal(b, scale), zero, order);
    Value in_range = is_between(b, codes, range.lowest, range.highest);
    codes = except_where(b, clamp_real(b, codes, range.lowest, range.highest), is_nan(b, codes), range.lowest);
    zero = spread_over(b, blocks, zero);
    return (Faked){ir_cast(b, ir_dequantize(b, codes, zero, spread_over(b, blocks, scale)), x->dtype), in_range};
}

static Value is_on(const Call *call, const char *name)
{
    return is_above(call->b, ir_reshape(call->b, arg_as(call, name, DTYPE_I64), SCALAR_SHAPE), 0);
}

enum { WITH_MASK = 1, LEARNABLE = 2, WITH_UPDATES = 4 };

static Faked unless_off(const Call *call, Faked result, const char *name)
{
    Value on = is_on(call, name), rounded = ir_select(call->b, on, result.rounded, arg_value(call, "self"));
    return (Faked){rounded, only_where(call->b, result.in_range, on, 1)};
}

static Datum finish(const Call *call, Faked result)
{
    Datum rounded = like_self(call, result.rounded);
    return call->variant & WITH_MASK ? TUPLE(call->b, rounded, like_self(call, result.in_range)) : rounded;
}

static Datum fake_quantize(Builder *b, const Call *call)
{
    Shape shape = arg_tensor(call, "self")->shape;
    bool per_channel = has_arg(call, "axis");
    Blocks blocks = channel_blocks(b, shape, per_channel ? arg_axis(call, "axis", shape.rank) : -1);
    Value zero = arg_value(call, "zero_point");
    if (call->variant & LEARNABLE) {
        CodeRange range = arg_range(call, DTYPE_I32);
        zero = clamp_real(b, ir_unary(b, OP_RINT, ir_cast(b, zero, DTYPE_F32)), range.lowest, range.highest);
    }
    if (!per_channel || call->variant & LEARNABLE)
        zero = ir_cast(b, zero, DTYPE_I32);
    Faked result = faked(call, &blocks, arg_value(call, "scale"), zero,
                         dtype_is_float(zero->dtype) ? SHIFT_THEN_ROUND : ROUND_THEN_SHIFT);
    return finish(call, has_arg(call, "fake_quant_enabled") ? unless_off(call, result, "fake_quant_enabled") : result);
}

static Datum backward(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "mul", arg(call, "grad"), arg(call, "mask"));
}

/* ---- With an observer, which keeps moving averages of the extremes ---- */

static Value observed(const Call *call, const char *name, const Blocks *blocks, Op combine)
{
    Builder *b = call->b;
    Value before = arg_value(call, name), now = reduce_blocks(b, combine, blocks, arg_as(call, "self", before->dtype));
    require_equal(b, shape_elements(b->table, before->shape), shape_elements(b->table, now->shape),
                  "the sizes of the observer, which takes its own when the model first runs, and of the channels");
    now = ir_reshape(b, now, before->shape);
    Value moved = ir_add(b, before, multiply_real(b, ir_subtract(b, now, before), arg_real(call, "averaging_const")));
    Value after = ir_select(b, is_infinite(b, before), now, moved);
    return ir_select(b, is_on(call, "observer_on"), after, before);
}

typedef struct {
    Value scale, zero;
} Parameters;

/* A symmetric range is stretched so that 0 falls in its middle, unless it has only one sign. */
static Parameters chosen(const Call *call, Value low, Value high)
{
    const double least_scale = 6.1e-5F;
    Builder *b = call->b;
    CodeRange range = arg_range(call, DTYPE_I32);
    double steps = range.highest - range.lowest, above = floor(steps / 2), below = above + 1;
    Value has_both_signs = is_below(b, low, 0);
    has_both_signs = both(b, has_both_signs, is_above(b, high, 0));
    Value centred = both(b, has_both_signs, ir_integer(b, DTYPE_BOOL, arg_bool(call, "symmetric_quant")));
    Value step = binary_real(b, OP_DIVIDE, low, -below);
    step = ir_binary(b, OP_MAXIMUM, step, binary_real(b, OP_DIVIDE, high, above));
    low = binary_real(b, OP_MINIMUM, ir_select(b, centred, multiply_real(b, step, -below), low), 0);
    high = binary_real(b, OP_MAXIMUM, ir_select(b, centred, multiply_real(b, step, above), high), 0);
    low = ir_cast(b, low, DTYPE_F64);
    high = ir_cast(b, high, DTYPE_F64);
    Value scale = ir_cast(b, binary_real(b, OP_DIVIDE, ir_subtract(b, high, low), steps), DTYPE_F32);
    scale = except_where(b, scale, is_infinite(b, reciprocal(b, scale)), 0.1);
    /* The end with the smaller terms gives the zero point, which stays when too small a scale is raised. */
    low = ir_divide(b, low, ir_cast(b, scale, DTYPE_F64));
    high = ir_divide(b, high, ir_cast(b, scale, DTYPE_F64));
    Value uses_low = is_above(b, ir_add(b, low, high), fabs(range.lowest) - fabs(range.highest));
    Value from_low = real_minus(b, range.lowest, low);
    Value zero = ir_select(b, uses_low, from_low, real_minus(b, range.highest, high));
    zero = except_where(b, zero, centred, (range.lowest + range.highest) / 2);
    zero = ir_unary(b, OP_RINT, clamp_real(b, zero, range.lowest, range.highest));
    return (Parameters){binary_real(b, OP_MAXIMUM, scale, least_scale), zero};
}

static Datum observe_and_fake_quantize(Builder *b, const Call *call)
{
    static const char *const kept[] = {"running_min", "running_max", "scale", "zero_point"};
    Shape shape = arg_tensor(call, "self")->shape;
    Blocks blocks =
        channel_blocks(b, shape, arg_bool(call, "per_row_fake_quant") ? arg_axis(call, "ch_axis", shape.rank) : -1);
    Value updates[COUNT_OF(kept)];
    updates[0] = observed(call, kept[0], &blocks, OP_MINIMUM);
    updates[1] = observed(call, kept[1], &blocks, OP_MAXIMUM);
    Parameters now = chosen(call, updates[0], updates[1]);
    for (int k = 2; k < COUNT_OF(kept); k++) {
        Value before = arg_value(call, kept[k]);
        Value after = ir_reshape(b, ir_cast(b, k == 2 ? now.scale : now.zero, before->dtype), before->shape);
        updates[k] = ir_select(b, is_on(call, "fake_quant_on"), after, before);
    }
    Faked result = unless_off(call, faked(call, &blocks, now.scale, now.zero, ROUND_THEN_SHIFT), "fake_quant_on");
    Datum output = finish(call, result);
    if (call->variant & WITH_UPDATES)
        return TUPLE(b, output.items[0], output.items[1], updates[0], updates[1], updates[2], updates[3]);
    for (int k = 0; k < COUNT_OF(kept); k++)
        tensor_write(b, arg_tensor(call, kept[k]), updates[k]);
    return output;
}

#define NUMBERS "(Tensor self, float scale, int zero_point, "
#define TENSORS "(Tensor self, Tensor scale, Tensor zero_point, "
#define RANGE "int quant_min, int quant_max"
#define OBSERVER                                                                                                       \
    "(Tensor self, Tensor observer_on, Tensor fake_quant_on, Tensor running_min, Tensor running_max, Tensor scale, "   \
    "Tensor zero_point, float averaging_const, " RANGE ", int ch_axis, bool per_row_fake_quant=False, "                \
    "bool symmetric_quant=False)"

const AtenRow fake_quantization_rows[] = {
    {"fake_quantize_per_tensor_affine" NUMBERS RANGE ")", fake_quantize},
    {"fake_quantize_per_tensor_affine.tensor_qparams" TENSORS RANGE ")", fake_quantize},
    {"fake_quantize_per_channel_affine" TENSORS "int axis, " RANGE ")", fake_quantize},
    {"fake_quantize_per_tensor_affine_cachemask" NUMBERS RANGE ")", fake_quantize, WITH_MASK},
    {"_fake_quantize_per_tensor_affine_cachemask_tensor_qparams" TENSORS "Tensor fake_quant_enabled, " RANGE ")",
     fake_quantize, WITH_MASK},
    {"fake_quantize_per_channel_affine_cachemask" TENSORS "int axis, " RANGE ")", fake_quantize, WITH_MASK},
    {"_fake_quantize_learnable_per_tensor_affine" TENSORS RANGE ", float grad_factor=1.0)", fake_quantize, LEARNABLE},
    {"_fake_quantize_learnable_per_channel_affine" TENSORS "int axis, " RANGE ", float grad_factor=1.0)", fake_quantize,
     LEARNABLE},
    {"fake_quantize_per_tensor_affine_cachemask_backward fake_quantize_per_channel_affine_cachemask_backward"
     "(Tensor grad, Tensor mask)",
     backward},
    {"fused_moving_avg_obs_fake_quant" OBSERVER, observe_and_fake_quantize},
    {"_fused_moving_avg_obs_fq_helper" OBSERVER, observe_and_fake_quantize, WITH_MASK},
    {"_fused_moving_avg_obs_fq_helper_functional" OBSERVER, observe_and_fake_quantize, WITH_MASK | WITH_UPDATES},
    {0},
};
