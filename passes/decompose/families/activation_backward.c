/* The gradients of elementwise activation functions. */
#include "passes/decompose/aten.h"

/* The incoming gradient, and the forward op's operand or result, in one type and widened. */
typedef struct {
    DType dtype;
    Value gradient, x;
} Backward;

static Backward operands(Builder *b, const Call *call, const char *name)
{
    DType dtype = result_type(b, (Datum[]){call->arguments[0], arg(call, name)}, 2);
    Value gradient = ir_widen(b, datum_as(b, call->arguments[0], dtype));
    return (Backward){dtype, gradient, ir_widen(b, arg_as(call, name, dtype))};
}

static Backward float_operands(Builder *b, const Call *call, const char *name)
{
    arg_float(call, name);
    return operands(b, call, name);
}

static Datum finish(const Call *call, Backward in, Value result)
{
    return pointwise(call, ir_cast(call->b, result, in.dtype));
}

static Datum times_slope(const Call *call, Backward in, Value slope)
{
    return finish(call, in, ir_multiply(call->b, in.gradient, slope));
}

/* Where the function is flat, even an infinite gradient gives 0. */
static Datum blocked_where(const Call *call, Backward in, Value flat)
{
    return finish(call, in, except_where(call->b, in.gradient, flat, 0));
}

static Value tanh_slope(Builder *b, Value result)
{
    return real_minus(b, 1, squared(b, result));
}

static Datum tanh_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "output");
    return times_slope(call, in, tanh_slope(b, in.x));
}

static Datum sigmoid_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "output");
    return finish(call, in, ir_multiply(b, ir_multiply(b, in.gradient, real_minus(b, 1, in.x)), in.x));
}

static Datum log_sigmoid_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    Value small = exponential(b, negated(b, absolute(b, in.x))), top = except_where(b, small, is_below(b, in.x, 0), 1);
    return times_slope(call, in, ir_divide(b, top, add_real(b, small, 1)));
}

static Datum logit_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    bool clamps = has_arg(call, "eps") && arg_real(call, "eps") >= 0;
    Value low = ir_real(b, in.x->dtype, clamps ? arg_real(call, "eps") : 0), below = ir_binary(b, OP_LESS, in.x, low);
    Value outside = either(b, below, ir_binary(b, OP_LESS, real_minus(b, 1, low), in.x));
    Value result = ir_divide(b, in.gradient, ir_multiply(b, in.x, real_minus(b, 1, in.x)));
    return finish(call, in, except_where(b, result, outside, clamps ? 0 : NAN));
}

static Datum threshold_backward(Builder *b, const Call *call)
{
    Backward in = operands(b, call, "self");
    return blocked_where(call, in, ir_binary(b, OP_LESS_EQUAL, in.x, arg_as(call, "threshold", in.x->dtype)));
}

static Datum hardtanh_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    Value low = ir_binary(b, OP_LESS_EQUAL, in.x, arg_as(call, "min_val", in.x->dtype));
    return blocked_where(call, in,
                         either(b, low, ir_binary(b, OP_LESS_EQUAL, arg_as(call, "max_val", in.x->dtype), in.x)));
}

static Datum shrink_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    Value amount = ir_widen(b, arg_as(call, "lambd", in.dtype));
    return blocked_where(call, in, ir_binary(b, OP_LESS_EQUAL, absolute(b, in.x), amount));
}

static Value leaked(Builder *b, Backward in, Value slope)
{
    Value scaled = ir_multiply(b, in.gradient, slope);
    return ir_select(b, is_above(b, in.x, 0), in.gradient, scaled);
}

static Datum leaky_relu_backward(Builder *b, const Call *call)
{
    if (arg_bool(call, "self_is_result") && arg_real(call, "negative_slope") < 0)
        fail(b, "with a negative slope, the result does not tell the sign of the operand");
    Backward in = float_operands(b, call, "self");
    return finish(call, in, leaked(b, in, arg_as(call, "negative_slope", in.x->dtype)));
}

static Datum rrelu_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    if (arg_bool(call, "training"))
        return times_slope(call, in, arg_as(call, "noise", in.x->dtype));
    double slope = (arg_real(call, "lower") + arg_real(call, "upper")) / 2;
    return ATEN(call, "leaky_relu_backward", arg(call, "grad_output"), arg(call, "self"), slope,
                arg(call, "self_is_result"));
}

static Datum prelu_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    Value to_self = leaked(b, in, arg_as(call, "weight", in.x->dtype)), product = ir_multiply(b, in.gradient, in.x);
    Value to_weight = ir_broadcast(b, except_where(b, product, is_above(b, in.x, 0), 0), to_self->shape);
    Datum first = finish(call, in, to_self);
    return TUPLE(b, first, finish(call, in, to_weight));
}

static Datum elu_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self_or_result");
    DType dtype = in.x->dtype;
    Value scale = arg_as(call, "scale", dtype), input_scale = arg_as(call, "input_scale", dtype);
    Value depth = ir_multiply(b, arg_as(call, "alpha", dtype), scale), curve;
    if (arg_bool(call, "is_result"))
        curve = ir_add(b, in.x, depth);
    else
        curve = ir_multiply(b, depth, exponential(b, ir_multiply(b, in.x, input_scale)));
    curve = ir_multiply(b, curve, input_scale);
    return times_slope(call, in, ir_select(b, binary_real(b, OP_LESS_EQUAL, in.x, 0), curve, scale));
}

static Datum softplus_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    Value scaled = ir_multiply(b, in.x, arg_as(call, "beta", in.x->dtype));
    Value linear = ir_binary(b, OP_LESS, arg_as(call, "threshold", in.x->dtype), scaled);
    return times_slope(call, in, except_where(b, sigmoid(b, scaled), linear, 1));
}

static Datum silu_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    Value gate = sigmoid(b, in.x);
    return times_slope(call, in, ir_multiply(b, gate, add_real(b, ir_multiply(b, in.x, real_minus(b, 1, gate)), 1)));
}

static Datum mish_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    Value gate = ir_unary(b, OP_TANH, ir_unary(b, OP_LOG1P, exponential(b, in.x)));
    Value inner = ir_multiply(b, in.x, sigmoid(b, in.x));
    return times_slope(call, in, ir_multiply_add(b, inner, tanh_slope(b, gate), gate));
}

/* gelu(x) = x * (1 + gate(x)) / 2, so its slope is (1 + gate + x * gate') / 2. */
static Datum gelu_backward(Builder *b, const Call *call)
{
    const double root_two_over_pi = M_2_SQRTPI * M_SQRT1_2, cubic = 0.044715;
    Backward in = float_operands(b, call, "self");
    Value x = in.x, square = squared(b, x), gate, gate_slope;
    if (has_arg(call, "approximate") && arg_choice(call, "approximate", "none|tanh")) {
        Value inner = ir_multiply(b, x, add_real(b, multiply_real(b, square, cubic), 1));
        gate = ir_unary(b, OP_TANH, multiply_real(b, inner, root_two_over_pi));
        Value inner_slope = add_real(b, multiply_real(b, square, 3 * cubic), 1);
        gate_slope = ir_multiply(b, tanh_slope(b, gate), inner_slope);
    } else {
        gate = ir_unary(b, OP_ERF, multiply_real(b, x, M_SQRT1_2));
        gate_slope = exponential(b, multiply_real(b, square, -0.5));
    }
    gate_slope = multiply_real(b, gate_slope, root_two_over_pi);
    return times_slope(call, in, multiply_real(b, ir_multiply_add(b, x, gate_slope, add_real(b, gate, 1)), 0.5));
}

static Datum hardsigmoid_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    Value sloped = is_below(b, absolute(b, in.x), 3);
    return finish(call, in, only_where(b, multiply_real(b, in.gradient, 1.0 / 6), sloped, 0));
}

static Datum hardswish_backward(Builder *b, const Call *call)
{
    Backward in = float_operands(b, call, "self");
    Value slope = add_real(b, binary_real(b, OP_DIVIDE, in.x, 3), 0.5);
    Value result = ir_multiply(b, in.gradient, only_where(b, slope, is_below(b, in.x, 3), 1));
    return finish(call, in, except_where(b, result, binary_real(b, OP_LESS_EQUAL, in.x, -3), 0));
}

#define GRADIENT "(Tensor grad_output, Tensor self"

const AtenRow activation_backward_rows[] = {
    {"tanh_backward(Tensor grad_output, Tensor output)", tanh_backward},
    {"sigmoid_backward(Tensor grad_output, Tensor output)", sigmoid_backward},
    {"log_sigmoid_backward" GRADIENT ", Tensor buffer)", log_sigmoid_backward},
    {"logit_backward" GRADIENT ", float? eps=None)", logit_backward},
    {"threshold_backward" GRADIENT ", Scalar threshold)", threshold_backward},
    {"hardtanh_backward" GRADIENT ", Scalar min_val, Scalar max_val)", hardtanh_backward},
    {"hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd)", shrink_backward},
    {"softshrink_backward" GRADIENT ", Scalar lambd)", shrink_backward},
    {"leaky_relu_backward" GRADIENT ", Scalar negative_slope, bool self_is_result)", leaky_relu_backward},
    {"rrelu_with_noise_backward" GRADIENT
     ", Tensor noise, Scalar lower, Scalar upper, bool training, bool self_is_result)",
     rrelu_backward},
    {"_prelu_kernel_backward" GRADIENT ", Tensor weight)", prelu_backward},
    {"elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, "
     "Tensor self_or_result)",
     elu_backward},
    {"softplus_backward" GRADIENT ", Scalar beta, Scalar threshold)", softplus_backward},
    {"silu_backward" GRADIENT ")", silu_backward},
    {"mish_backward" GRADIENT ")", mish_backward},
    {"gelu_backward" GRADIENT ", *, str approximate='none')", gelu_backward},
    {"infinitely_differentiable_gelu_backward(Tensor grad, Tensor self)", gelu_backward},
    {"hardsigmoid_backward" GRADIENT ")", hardsigmoid_backward},
    {"hardswish_backward" GRADIENT ")", hardswish_backward},
    {0},
};
