/* Activation functions. */
#include "passes/decompose/aten.h"

static Datum finish(const Call *call, Value result)
{
    return pointwise(call, ir_cast(call->b, result, arg_tensor(call, "self")->dtype));
}

static Datum relu(Builder *b, const Call *call)
{
    return pointwise(call, binary_real(b, OP_MAXIMUM, arg_value(call, "self"), 0));
}

static Datum relu6(Builder *b, const Call *call)
{
    return pointwise(call, clamp_real(b, arg_value(call, "self"), 0, 6));
}

static Datum hardtanh(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    x = ir_binary(b, OP_MAXIMUM, x, arg_as(call, "min_val", x->dtype));
    return pointwise(call, ir_binary(b, OP_MINIMUM, x, arg_as(call, "max_val", x->dtype)));
}

static Datum leaky_relu(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self"), scaled = ir_multiply(b, x, arg_as(call, "negative_slope", x->dtype));
    return finish(call, ir_select(b, binary_real(b, OP_LESS_EQUAL, x, 0), scaled, x));
}

static Datum silu(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self");
    return finish(call, ir_divide(b, x, add_real(b, exponential(b, negated(b, x)), 1)));
}

/* x/2 * (1 + erf(x / sqrt 2)), or with tanh(sqrt(2/pi) * (x + 0.044715 x^3)) in place of the erf. */
static Datum gelu(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self"), gate;
    if (arg_choice(call, "approximate", "none|tanh")) {
        Value cube = ir_multiply(b, squared(b, x), x);
        Value inner = ir_multiply_add(b, cube, ir_real(b, x->dtype, 0.044715), x);
        gate = ir_unary(b, OP_TANH, multiply_real(b, inner, M_2_SQRTPI * M_SQRT1_2));
    } else {
        gate = ir_unary(b, OP_ERF, multiply_real(b, x, M_SQRT1_2));
    }
    Value half = multiply_real(b, x, 0.5);
    return finish(call, ir_multiply(b, half, add_real(b, gate, 1)));
}

enum { HARD_SIGMOID, HARD_SWISH };

/* Six times a rounded sixth is exactly 1. Scaling the gate first therefore passes x unchanged from 3 on. */
static Datum hard_gate(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self"), gate = multiply_real(b, clamp_real(b, add_real(b, x, 3), 0, 6), 1.0 / 6);
    return finish(call, call->variant == HARD_SWISH ? ir_multiply(b, x, gate) : gate);
}

static Datum threshold(Builder *b, const Call *call)
{
    Value self = arg_value(call, "self"), x = ir_widen(b, self);
    Value low = ir_binary(b, OP_LESS_EQUAL, x, arg_as(call, "threshold", x->dtype));
    return pointwise(call, ir_select(b, low, arg_as(call, "value", self->dtype), self));
}

static Datum elu(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self"), alpha = arg_as(call, "alpha", x->dtype), scale = arg_as(call, "scale", x->dtype);
    Value curve = ir_unary(b, OP_EXPM1, ir_multiply(b, x, arg_as(call, "input_scale", x->dtype)));
    Value left = ir_multiply(b, curve, ir_multiply(b, alpha, scale)), right = ir_multiply(b, x, scale);
    return finish(call, ir_select(b, is_above(b, x, 0), right, left));
}

static Datum selu(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "elu", arg(call, "self"), 1.6732632423543772, 1.0507009873554805);
}

static Datum celu(Builder *b, const Call *call)
{
    double alpha = arg_real(call, "alpha");
    if (alpha == 0)
        fail(b, "alpha cannot be 0");
    return ATEN(call, "elu", arg(call, "self"), alpha, 1, 1 / alpha);
}

static Datum softplus(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self"), beta = arg_as(call, "beta", x->dtype), scaled = ir_multiply(b, x, beta);
    Value linear = ir_binary(b, OP_LESS, arg_as(call, "threshold", x->dtype), scaled);
    return finish(call, ir_select(b, linear, x, ir_divide(b, ir_unary(b, OP_LOG1P, exponential(b, scaled)), beta)));
}

static Datum mish(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self");
    return finish(call, ir_multiply(b, x, ir_unary(b, OP_TANH, ir_unary(b, OP_LOG1P, exponential(b, x)))));
}

enum { ALONE, WITH_BUFFER };

/* min(x, 0) - log(1 + exp -|x|), in which nothing overflows. */
static Datum log_sigmoid(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self"), buffer = exponential(b, negated(b, absolute(b, x)));
    Value linear = binary_real(b, OP_MINIMUM, x, 0);
    Datum result = finish(call, ir_subtract(b, linear, ir_unary(b, OP_LOG1P, buffer)));
    return call->variant == WITH_BUFFER ? TUPLE(b, result, finish(call, buffer)) : result;
}

static Datum hardshrink(Builder *b, const Call *call)
{
    Value x = arg_float(call, "self"), magnitude = absolute(b, x);
    return pointwise(call,
                     except_where(b, x, ir_binary(b, OP_LESS_EQUAL, magnitude, arg_as(call, "lambd", x->dtype)), 0));
}

static Datum softshrink(Builder *b, const Call *call)
{
    if (!(arg_real(call, "lambd") >= 0))
        fail(b, "lambd cannot be negative");
    Value x = arg_wide(call, "self"), amount = arg_as(call, "lambd", x->dtype);
    Value shrunk = ir_subtract(b, x, ir_binary(b, OP_COPYSIGN, amount, x));
    return finish(call, except_where(b, shrunk, ir_binary(b, OP_LESS_EQUAL, absolute(b, x), amount), 0));
}

static Datum prelu_kernel(Builder *b, const Call *call)
{
    Value x = arg_float(call, "self"), weight = arg_value(call, "weight");
    require_same_type(b, x, weight);
    Value scaled = ir_multiply(b, x, weight);
    return pointwise(call, ir_select(b, is_above(b, x, 0), x, scaled));
}

/* One slope, or one for each channel. */
static Datum prelu(Builder *b, const Call *call)
{
    Shape shape = arg_tensor(call, "self")->shape;
    Value weight = arg_value(call, "weight");
    require_rank(b, weight, "weight", 0, 1);
    Sym count = shape_elements(b->table, weight->shape);
    if (!sym_is(count, 1))
        require_equal(b, count, shape.rank > 1 ? shape.sizes[1] : ir_size(b, 1), "the numbers of slopes and channels");
    weight = shape.rank > 1 ? with_trailing(b, weight, shape.rank - 2) : ir_reshape(b, weight, SCALAR_SHAPE);
    return ATEN(call, "_prelu_kernel", arg(call, "self"), weight);
}

static void split_in_halves(Builder *b, Value x, int axis, Value halves[2])
{
    Sym size = x->shape.sizes[axis], half = sym_divide_int(size, 2);
    ir_require(b, sym_equal(sym_modulo_int(size, 2), ir_size(b, 0)), "cannot halve the odd size %s", sym_string(size));
    for (int k = 0; k < 2; k++)
        halves[k] = sliced(b, x, axis, sym_multiply_int(half, k), half);
}

static Datum glu(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self"), halves[2];
    split_in_halves(b, x, arg_axis(call, "dim", x->shape.rank), halves);
    return finish(call, ir_multiply(b, halves[0], sigmoid(b, halves[1])));
}

static Datum glu_backward(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self"), halves[2];
    int axis = arg_axis(call, "dim", x->shape.rank);
    split_in_halves(b, x, axis, halves);
    Value gate = sigmoid(b, halves[1]), through = ir_multiply(b, gate, arg_as(call, "grad_output", x->dtype));
    Value to_gate = ir_multiply(b, through, ir_multiply(b, halves[0], real_minus(b, 1, gate)));
    return finish(call, ir_concat(b, (Value[]){through, to_gate}, 2, axis));
}

const AtenRow activation_rows[] = {
    {"relu(Tensor self)", relu},
    {"relu6(Tensor self)", relu6},
    {"hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1)", hardtanh},
    {"leaky_relu(Tensor self, Scalar negative_slope=0.01)", leaky_relu},
    {"silu(Tensor self)", silu},
    {"gelu(Tensor self, *, str approximate='none')", gelu},
    {"hardsigmoid(Tensor self)", hard_gate, HARD_SIGMOID},
    {"hardswish(Tensor self)", hard_gate, HARD_SWISH},
    {"threshold(Tensor self, Scalar threshold, Scalar value)", threshold},
    {"elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", elu},
    {"selu(Tensor self)", selu},
    {"celu(Tensor self, Scalar alpha=1.0)", celu},
    {"softplus(Tensor self, Scalar beta=1, Scalar threshold=20)", softplus},
    {"mish(Tensor self)", mish},
    {"log_sigmoid(Tensor self)", log_sigmoid, ALONE},
    {"log_sigmoid_forward(Tensor self)", log_sigmoid, WITH_BUFFER},
    {"hardshrink(Tensor self, Scalar lambd=0.5)", hardshrink},
    {"softshrink(Tensor self, Scalar lambd=0.5)", softshrink},
    {"_prelu_kernel(Tensor self, Tensor weight)", prelu_kernel},
    {"prelu(Tensor self, Tensor weight)", prelu},
    {"glu(Tensor self, int dim=-1)", glu},
    {"glu_backward(Tensor grad_output, Tensor self, int dim)", glu_backward},
    {0},
};
