/* The losses that compare element with element, or vector with vector, and their gradients. */
#include "passes/decompose/algorithms/loss.h"

/* The promoted type of the call's first `count` arguments. */
static DType common_type(const Call *call, int count)
{
    return result_type(call->b, call->arguments, count);
}

static Value hinge(Builder *b, Value x)
{
    return binary_real(b, OP_MAXIMUM, x, 0);
}

/* log(1 + exp(x)), without overflow. */
static Value soft_hinge(Builder *b, Value x)
{
    Value small = exponential(b, negated(b, absolute(b, x)));
    Value correction = ir_unary(b, OP_LOG1P, small);
    return ir_add(b, hinge(b, x), correction);
}

/* A formula of the prediction and the target. */
typedef Value (*Formula)(Builder *b, const Call *call, Value x, Value target);

static Value absolute_error(Builder *b, const Call *call, Value x, Value target)
{
    (void)call;
    return absolute(b, ir_subtract(b, x, target));
}

static Value squared_error(Builder *b, const Call *call, Value x, Value target)
{
    (void)call;
    Value error = ir_subtract(b, x, target);
    return squared(b, error);
}

static Value squared_error_slope(Builder *b, const Call *call, Value x, Value target)
{
    (void)call;
    return multiply_real(b, ir_subtract(b, x, target), 2);
}

/* Where the Huber and the smooth L1 loss turn from a parabola into a line. */
static double knee(Builder *b, const Call *call)
{
    bool is_huber = has_arg(call, "delta");
    double value = arg_real(call, is_huber ? "delta" : "beta");
    if (is_huber ? !(value > 0) : !(value >= 0))
        fail(b, "%s, got %g", is_huber ? "delta must be positive" : "beta must not be negative", value);
    return value;
}

static Value smooth_error(Builder *b, const Call *call, Value x, Value target)
{
    double width = knee(b, call);
    Value error = absolute_error(b, call, x, target), line = add_real(b, error, -0.5 * width);
    Value parabola = ir_multiply(b, multiply_real(b, error, 0.5), error);
    if (has_arg(call, "delta"))
        line = multiply_real(b, line, width);
    else
        parabola = binary_real(b, OP_DIVIDE, parabola, width);
    return ir_select(b, is_below(b, error, width), parabola, line);
}

static Value smooth_error_slope(Builder *b, const Call *call, Value x, Value target)
{
    double width = knee(b, call);
    Value error = ir_subtract(b, x, target);
    if (has_arg(call, "delta"))
        return clamp_real(b, error, -width, width);
    return clamp_real(b, binary_real(b, OP_DIVIDE, error, width), -1, 1);
}

static Value soft_margin(Builder *b, const Call *call, Value x, Value target)
{
    (void)call;
    return ir_unary(b, OP_LOG1P, exponential(b, negated(b, ir_multiply(b, x, target))));
}

static Value soft_margin_slope(Builder *b, const Call *call, Value x, Value target)
{
    (void)call;
    Value opposite = negated(b, target);
    return ir_multiply(b, opposite, sigmoid(b, ir_multiply(b, x, opposite)));
}

static Value checked_probability(Builder *b, Value x, const char *message)
{
    return ir_check(b, x, is_between(b, x, 0, 1), message);
}

/* PyTorch keeps each logarithm above -100. */
static Value binary_entropy(Builder *b, const Call *call, Value x, Value target)
{
    (void)call;
    x = checked_probability(b, x, "the input must be between 0 and 1");
    target = checked_probability(b, target, "the target must be between 0 and 1");
    Value if_true = ir_multiply(b, target, binary_real(b, OP_MAXIMUM, logarithm(b, x), -100));
    Value if_false = binary_real(b, OP_MAXIMUM, ir_unary(b, OP_LOG1P, negated(b, x)), -100);
    return ir_subtract(b, ir_multiply(b, add_real(b, target, -1), if_false), if_true);
}

static Value binary_entropy_slope(Builder *b, const Call *call, Value x, Value target)
{
    (void)call;
    Value spread = binary_real(b, OP_MAXIMUM, ir_multiply(b, real_minus(b, 1, x), x), (float)1e-12);
    return ir_divide(b, ir_subtract(b, x, target), spread);
}

static Value logit_entropy(Builder *b, const Call *call, Value x, Value target)
{
    Value surprise = soft_hinge(b, negated(b, x));
    if (has_arg(call, "pos_weight")) {
        Value extra = ir_multiply(b, add_real(b, arg_as(call, "pos_weight", x->dtype), -1), target);
        surprise = ir_multiply(b, surprise, add_real(b, extra, 1));
    }
    return ir_add(b, ir_multiply(b, real_minus(b, 1, target), x), surprise);
}

static Value divergence(Builder *b, const Call *call, Value x, Value target)
{
    if (arg_bool(call, "log_target")) {
        Value probability = exponential(b, target);
        return ir_multiply(b, probability, ir_subtract(b, target, x));
    }
    Value own = ir_multiply(b, target, logarithm(b, target));
    own = zero_unless(b, binary_real(b, OP_NOT_EQUAL, target, 0), own);
    return ir_subtract(b, own, ir_multiply(b, target, x));
}

static Value poisson(Builder *b, const Call *call, Value x, Value target)
{
    bool is_log = arg_bool(call, "log_input");
    Value rate = is_log ? exponential(b, x) : x;
    Value log_rate = is_log ? x : logarithm(b, ir_add(b, x, arg_as(call, "eps", x->dtype)));
    Value loss = ir_subtract(b, rate, ir_multiply(b, target, log_rate));
    if (!arg_bool(call, "full"))
        return loss;
    /* Stirling's approximation of log(target!). */
    Value leading = ir_subtract(b, ir_multiply(b, target, logarithm(b, target)), target);
    Value stirling = ir_add(b, leading, multiply_real(b, logarithm(b, multiply_real(b, target, 2 * M_PI)), 0.5));
    return ir_add(b, loss, zero_unless(b, ir_unary(b, OP_NOT, binary_real(b, OP_LESS_EQUAL, target, 1)), stirling));
}

static Value hinge_embedding(Builder *b, const Call *call, Value x, Value target)
{
    Value apart = hinge(b, ir_subtract(b, arg_as(call, "margin", x->dtype), x));
    apart = zero_unless(b, binary_real(b, OP_NOT_EQUAL, target, 1), apart);
    return ir_add(b, apart, zero_unless(b, binary_real(b, OP_NOT_EQUAL, target, -1), x));
}

enum { L1, MSE, SMOOTH, SOFT_MARGIN, BINARY_ENTROPY, LOGIT_ENTROPY, DIVERGENCE, POISSON, HINGE_EMBEDDING };

typedef enum { PROMOTED, PROMOTED_TO_FLOAT, OF_INPUT, OF_TARGET } LossType;

static const struct {
    LossType type;
    Formula loss, slope;
} formulas[] = {
    [L1] = {PROMOTED, absolute_error},
    [MSE] = {PROMOTED, squared_error, squared_error_slope},
    [SMOOTH] = {PROMOTED, smooth_error, smooth_error_slope},
    [SOFT_MARGIN] = {OF_INPUT, soft_margin, soft_margin_slope},
    [BINARY_ENTROPY] = {OF_INPUT, binary_entropy, binary_entropy_slope},
    [LOGIT_ENTROPY] = {OF_TARGET, logit_entropy},
    [DIVERGENCE] = {PROMOTED, divergence},
    [POISSON] = {PROMOTED_TO_FLOAT, poisson},
    [HINGE_EMBEDDING] = {OF_INPUT, hinge_embedding},
};

static Value weighted(Builder *b, const Call *call, Value x)
{
    return has_arg(call, "weight") ? ir_multiply(b, x, ir_broadcast(b, arg_as(call, "weight", x->dtype), x->shape)) : x;
}

static Datum elementwise_loss(Builder *b, const Call *call)
{
    LossType type = formulas[call->variant].type;
    DType common = type == PROMOTED_TO_FLOAT ? float_type(b, common_type(call, 2)) : common_type(call, 2);
    DType dtype = type >= OF_INPUT ? call->arguments[type == OF_TARGET].tensor->dtype : common;
    if (!dtype_is_float(dtype) && (call->variant != L1 || dtype == DTYPE_BOOL))
        fail(b, "the loss needs a floating-point type, got %s", dtype_name(dtype));
    Value x = datum_as(b, call->arguments[0], dtype_widened(common)), target = arg_as(call, "target", x->dtype);
    return reduced_loss(call, weighted(b, call, formulas[call->variant].loss(b, call, x, target)), dtype);
}

static Datum elementwise_loss_backward(Builder *b, const Call *call)
{
    DType dtype = arg_float(call, "self")->dtype;
    Value x = arg_wide(call, "self"), target = arg_as(call, "target", x->dtype);
    Value slope = weighted(b, call, formulas[call->variant].slope(b, call, x, target));
    return fresh(b, ir_cast(b, ir_multiply(b, slope, loss_gradient(call, slope->shape, slope->dtype)), dtype));
}

static Datum margin_ranking(Builder *b, const Call *call)
{
    DType dtype = float_type(b, common_type(call, 3)), exact = dtype_widened(common_type(call, 3));
    Value first = arg_as(call, "input1", exact), lead = ir_subtract(b, first, arg_as(call, "input2", exact));
    lead = ir_cast(b, ir_multiply(b, lead, arg_as(call, "target", exact)), dtype_widened(dtype));
    return reduced_loss(call, hinge(b, ir_subtract(b, arg_as(call, "margin", lead->dtype), lead)), dtype);
}

static Value inner_product(Builder *b, Value x, Value y)
{
    return summed(b, ir_multiply(b, x, y), axes_from(x->shape.rank - 1, x->shape.rank), false);
}

static Datum cosine_embedding(Builder *b, const Call *call)
{
    DType dtype = float_type(b, common_type(call, 2)), wide = dtype_widened(dtype);
    Value x = arg_as(call, "input1", wide), y = arg_as(call, "input2", wide), target = arg_as(call, "target", wide);
    require_rank(b, target, "target", 0, 1);
    require_rank(b, x, "input1", target->shape.rank + 1, target->shape.rank + 1);
    require_rank(b, y, "input2", x->shape.rank, x->shape.rank);
    Value square = add_real(b, inner_product(b, x, x), 1e-12);
    Value lengths = ir_unary(b, OP_SQRT, ir_multiply(b, square, add_real(b, inner_product(b, y, y), 1e-12)));
    Value cosine = ir_divide(b, inner_product(b, x, y), lengths), alike = real_minus(b, 1, cosine);
    Value unlike = hinge(b, ir_subtract(b, cosine, arg_as(call, "margin", wide)));
    unlike = zero_unless(b, is_exactly(b, target, -1), unlike);
    return reduced_loss(call, ir_select(b, is_exactly(b, target, 1), alike, unlike), dtype);
}

static Datum triplet_margin(Builder *b, const Call *call)
{
    DType dtype = float_type(b, common_type(call, 3)), wide = dtype_widened(common_type(call, 3));
    Value anchor = arg_as(call, "anchor", wide), positive = arg_as(call, "positive", wide);
    Value negative = arg_as(call, "negative", wide);
    Datum power = arg(call, "p"), eps = arg(call, "eps");
    Value near = ATEN_VALUE(call, "pairwise_distance", anchor, positive, power, eps);
    Value far = ATEN_VALUE(call, "pairwise_distance", anchor, negative, power, eps);
    if (arg_bool(call, "swap"))
        far = ir_binary(b, OP_MINIMUM, far, ATEN_VALUE(call, "pairwise_distance", positive, negative, power, eps));
    return reduced_loss(call, hinge(b, ir_subtract(b, ir_add(b, near, arg_as(call, "margin", near->dtype)), far)),
                        dtype);
}

#define PAIR "(Tensor self, Tensor target, "
#define BACKWARD "_backward(Tensor grad_output, Tensor self, Tensor target, "
#define RANKING "(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=1)"

const AtenRow loss_rows[] = {
    {"l1_loss" PAIR "int reduction=1)", elementwise_loss, L1},
    {"mse_loss" PAIR "int reduction=1)", elementwise_loss, MSE},
    {"mse_loss" BACKWARD "int reduction)", elementwise_loss_backward, MSE},
    {"smooth_l1_loss" PAIR "int reduction=1, float beta=1.0)", elementwise_loss, SMOOTH},
    {"smooth_l1_loss" BACKWARD "int reduction, float beta)", elementwise_loss_backward, SMOOTH},
    {"huber_loss" PAIR "int reduction=1, float delta=1.0)", elementwise_loss, SMOOTH},
    {"huber_loss" BACKWARD "int reduction, float delta)", elementwise_loss_backward, SMOOTH},
    {"soft_margin_loss" PAIR "int reduction=1)", elementwise_loss, SOFT_MARGIN},
    {"soft_margin_loss" BACKWARD "int reduction)", elementwise_loss_backward, SOFT_MARGIN},
    {"binary_cross_entropy" PAIR "Tensor? weight=None, int reduction=1)", elementwise_loss, BINARY_ENTROPY},
    {"binary_cross_entropy" BACKWARD "Tensor? weight=None, int reduction=1)", elementwise_loss_backward,
     BINARY_ENTROPY},
    {"binary_cross_entropy_with_logits" PAIR "Tensor? weight=None, Tensor? pos_weight=None, int reduction=1)",
     elementwise_loss, LOGIT_ENTROPY},
    {"kl_div" PAIR "int reduction=1, *, bool log_target=False)", elementwise_loss, DIVERGENCE},
    {"poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, int reduction)",
     elementwise_loss, POISSON},
    {"hinge_embedding_loss" PAIR "float margin=1.0, int reduction=1)", elementwise_loss, HINGE_EMBEDDING},
    {"margin_ranking_loss" RANKING, margin_ranking},
    {"cosine_embedding_loss" RANKING, cosine_embedding},
    {"triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2.0, "
     "float eps=1e-06, bool swap=False, int reduction=1)",
     triplet_margin},
    {0},
};
