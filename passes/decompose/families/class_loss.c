/* The losses whose targets name classes, and their gradients. */
#include "passes/decompose/algorithms/loss.h"
#include "passes/decompose/algorithms/places.h"

enum { LOSS_ONLY, WITH_SAVED };

/* The class of each sample. The values have the scores' shape, with size 1 for the classes. */
typedef struct {
    int axis;
    Value classes, counted;
    Value weights; /* 0 for a sample that is ignored */
} Labels;

/* The weight of each class, to broadcast against the scores; NULL when there are none. */
static Value class_weights(Builder *b, const Call *call, Value scores)
{
    int axis = scores->shape.rank > 1;
    Value weight = arg_optional_like(call, "weight", scores->dtype, (Shape){1, scores->shape.sizes + axis});
    return weight ? with_trailing(b, weight, scores->shape.rank - axis - 1) : NULL;
}

static Labels label_samples(Builder *b, const Call *call, Value scores, Value target)
{
    Labels labels = {scores->shape.rank > 1, .counted = ir_constant(b, DTYPE_BOOL, target->shape, (Scalar){1})};
    if (has_arg(call, "ignore_index"))
        labels.counted = ir_binary(b, OP_NOT_EQUAL, target, arg_as(call, "ignore_index", DTYPE_I64));
    labels.classes =
        ir_checked_index(b, zero_unless(b, labels.counted, target), scores->shape.sizes[labels.axis], false);
    Value weights = class_weights(b, call, scores);
    weights = weights ? read_along(b, ir_broadcast(b, weights, scores->shape), labels.axis, labels.classes)
                      : ir_real(b, scores->dtype, 1);
    labels.weights = zero_unless(b, labels.counted, weights);
    return labels;
}

static Labels read_labels(Builder *b, const Call *call, Value scores)
{
    require_rank(b, scores, "self", 1, MAXIMUM_RANK);
    int axis = scores->shape.rank > 1;
    Value target = arg_integers(call, "target");
    if (axis || target->shape.rank != 1) {
        require_rank(b, target, "target", scores->shape.rank - 1, scores->shape.rank - 1);
        target = unsqueezed(b, target, axis);
    }
    Shape shape = shape_with_size(b->arena, scores->shape, axis, ir_size(b, 1));
    for (int d = 0; d < shape.rank; d++)
        require_equal(b, target->shape.sizes[d], shape.sizes[d], "the sizes of the target and the input");
    return label_samples(b, call, scores, ir_broadcast(b, target, shape));
}

static Value is_own_class(Builder *b, const Labels *labels, Shape shape)
{
    return ir_binary(b, OP_EQUAL, ir_iota(b, shape, labels->axis), labels->classes);
}

static Value total_weight(Builder *b, const Labels *labels)
{
    return summed(b, labels->weights, axes_from(0, labels->weights->shape.rank), false);
}

static Value negative_likelihoods(Builder *b, const Labels *labels, Value scores)
{
    Value own = negated(b, read_along(b, scores, labels->axis, labels->classes));
    return zero_unless(b, labels->counted, ir_multiply(b, own, labels->weights));
}

/* A mean divides by the weights of the samples, not by their number. */
static Value reduce_samples(Builder *b, const Call *call, const Labels *labels, Value losses)
{
    LossReduction reduction = arg_reduction(call);
    losses = summed(b, losses, reduction ? axes_from(0, losses->shape.rank) : only_axis(labels->axis), false);
    losses = reduction == REDUCTION_MEAN ? ir_divide(b, losses, total_weight(b, labels)) : losses;
    return ir_cast(b, losses, arg_tensor(call, "self")->dtype);
}

static Datum likelihood_loss(Builder *b, const Call *call)
{
    Value scores = arg_wide(call, "self");
    Labels labels = read_labels(b, call, scores);
    Value loss = reduce_samples(b, call, &labels, negative_likelihoods(b, &labels, scores));
    if (call->variant == LOSS_ONLY)
        return fresh(b, loss);
    Value total = arg_reduction(call) || !labels.axis ? total_weight(b, &labels) : ir_real(b, scores->dtype, 0);
    return TUPLE(b, loss, ir_cast(b, total, loss->dtype));
}

static Datum likelihood_loss_backward(Builder *b, const Call *call)
{
    Value scores = arg_wide(call, "self"), gradient = arg_as(call, "grad_output", scores->dtype);
    Labels labels = read_labels(b, call, scores);
    gradient = ir_reshape(b, gradient, arg_reduction(call) ? SCALAR_SHAPE : labels.classes->shape);
    if (arg_reduction(call) == REDUCTION_MEAN)
        gradient = ir_divide(b, gradient, ir_reshape(b, arg_as(call, "total_weight", scores->dtype), SCALAR_SHAPE));
    gradient = zero_unless(b, labels.counted, negated(b, ir_multiply(b, gradient, labels.weights)));
    gradient = zero_unless(b, is_own_class(b, &labels, scores->shape), gradient);
    return fresh(b, ir_cast(b, gradient, arg_tensor(call, "self")->dtype));
}

/* With label smoothing, that share of each target is spread evenly over the classes. */
static Datum cross_entropy(Builder *b, const Call *call)
{
    Value scores = arg_wide(call, "self");
    require_rank(b, scores, "self", 1, MAXIMUM_RANK);
    int axis = scores->shape.rank > 1;
    double smoothing = arg_real(call, "label_smoothing");
    if (!(smoothing >= 0 && smoothing <= 1))
        fail(b, "label_smoothing must be between 0 and 1, got %g", smoothing);
    scores = ATEN_VALUE(call, "log_softmax", scores, axis);
    Value surprises = negated(b, scores);
    surprises = times_optional(b, surprises, class_weights(b, call, scores));
    Value share = ir_real(b, scores->dtype, smoothing);
    share = ir_divide(b, share, ir_symbolic(b, scores->dtype, scores->shape.sizes[axis]));

    if (dtype_is_float(arg_tensor(call, "target")->dtype)) {
        Value target = arg_like(call, "target", scores->dtype, scores->shape);
        target = smoothing > 0 ? ir_add(b, multiply_real(b, target, 1 - smoothing), share) : target;
        Value losses = summed(b, ir_multiply(b, surprises, target), only_axis(axis), false);
        return reduced_loss(call, losses, result_type(b, call->arguments, 3));
    }
    Labels labels = read_labels(b, call, scores);
    Value losses = negative_likelihoods(b, &labels, scores);
    if (smoothing > 0) {
        Value spread = zero_unless(b, labels.counted, summed(b, surprises, only_axis(axis), true));
        losses = ir_multiply_add(b, spread, share, multiply_real(b, losses, 1 - smoothing));
    }
    return fresh(b, reduce_samples(b, call, &labels, losses));
}

/* The margin losses take [samples, classes], and fewer dimensions as one sample. */
static Value as_samples(Builder *b, Value x)
{
    require_rank(b, x, "self", 0, 2);
    return at_least_rank(b, x, 2);
}

static Value per_class(Builder *b, Value x, Value scores)
{
    return ir_divide(b, x, ir_symbolic(b, scores->dtype, scores->shape.sizes[1]));
}

static Datum margin_result(Builder *b, const Call *call, Value losses, bool batched)
{
    return reduced_loss(call, batched ? losses : ir_reshape(b, losses, SCALAR_SHAPE), arg_tensor(call, "self")->dtype);
}

static Datum margin_gradient(Builder *b, const Call *call, Value slopes)
{
    Value gradient = unsqueezed(b, loss_gradient(call, (Shape){1, slopes->shape.sizes}, slopes->dtype), 1);
    const Tensor *self = arg_tensor(call, "self");
    gradient = ir_multiply(b, per_class(b, slopes, slopes), gradient);
    return fresh(b, ir_reshape(b, ir_cast(b, gradient, self->dtype), self->shape));
}

/* Each other class costs what it comes within the margin of the sample's own. Also the gradient. */
static Datum multi_margin(Builder *b, const Call *call)
{
    Value scores = as_samples(b, arg_wide(call, "self")), target = arg_integers(call, "target");
    double power = arg_real(call, "p");
    if (power != 1 && power != 2)
        fail(b, "p must be 1 or 2, got %g", power);
    Labels labels = label_samples(b, call, scores,
                                  ir_reshape(b, target, shape_with_size(b->arena, scores->shape, 1, ir_size(b, 1))));
    Value own = read_along(b, scores, 1, labels.classes), is_own = is_own_class(b, &labels, scores->shape);
    Value excess = ir_add(b, ir_subtract(b, arg_as(call, "margin", scores->dtype), own), scores);
    Value costs = is_above(b, excess, 0);
    costs = both(b, costs, ir_unary(b, OP_NOT, is_own));
    if (has_arg(call, "grad_output")) {
        Value slopes = times_optional(b, labels.weights, power == 2 ? multiply_real(b, excess, 2) : NULL);
        slopes = zero_unless(b, costs, slopes);
        return margin_gradient(b, call,
                               ir_select(b, is_own, negated(b, summed(b, slopes, only_axis(1), true)), slopes));
    }
    Value losses = ir_multiply(b, times_optional(b, excess, power == 2 ? excess : NULL), labels.weights);
    losses = per_class(b, summed(b, zero_unless(b, costs, losses), only_axis(1), false), scores);
    return margin_result(b, call, losses, target->shape.rank > 0);
}

/* The same between each listed class and each that is not. A sample's list ends at its first negative entry. */
static Datum multilabel_margin(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    Value scores = as_samples(b, arg_wide(call, "self"));
    Value target = ir_reshape(b, arg_integers(call, "target"), scores->shape);
    Value listed = ir_scan(b, OP_AND, ir_unary(b, OP_NOT, is_below(b, target, 0)), 1);
    target = ir_checked_index(b, zero_unless(b, listed, target), scores->shape.sizes[1], false);
    Value none = zeros_of(b, scores->dtype, scores->shape);
    Value mentions = combine_along(b, none, 1, target, ir_cast(b, listed, scores->dtype), OP_ADD);
    Value is_target = ir_cast(b, mentions, DTYPE_BOOL);

    /* [samples, listed class, other class] */
    Value own = unsqueezed(b, scores, 2), other = unsqueezed(b, scores, 1);
    Value excess = ir_add(b, real_minus(b, 1, own), other);
    Value costs = is_above(b, excess, 0);
    costs = both(b, costs, unsqueezed(b, is_target, 2));
    costs = both(b, costs, ir_unary(b, OP_NOT, unsqueezed(b, is_target, 1)));
    Value times = unsqueezed(b, mentions, 2);
    if (has_arg(call, "grad_output")) {
        Value slopes = zero_unless(b, costs, times), as_other = summed(b, slopes, only_axis(1), false);
        return margin_gradient(b, call, ir_subtract(b, as_other, summed(b, slopes, only_axis(2), false)));
    }
    Value losses = summed(b, zero_unless(b, costs, ir_multiply(b, excess, times)), axes_from(1, 3), false);
    Datum loss = margin_result(b, call, per_class(b, losses, scores), self->shape.rank == 2);
    if (call->variant == LOSS_ONLY)
        return loss;
    return TUPLE(b, loss, ir_reshape(b, ir_cast(b, is_target, self->dtype), arg_tensor(call, "target")->shape));
}

#define LIKELIHOOD "Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt ignore_index=-100"
#define MARGIN "Tensor self, Tensor target, Scalar p=1, Scalar margin=1, Tensor? weight=None, int reduction=1)"
#define MULTILABEL "Tensor self, Tensor target, int reduction=1"

const AtenRow class_loss_rows[] = {
    {"nll_loss nll_loss2d nll_loss_nd(" LIKELIHOOD ")", likelihood_loss, LOSS_ONLY},
    {"nll_loss_forward nll_loss2d_forward(" LIKELIHOOD ")", likelihood_loss, WITH_SAVED},
    {"nll_loss_backward nll_loss2d_backward(Tensor grad_output, " LIKELIHOOD ", Tensor total_weight)",
     likelihood_loss_backward},
    {"cross_entropy_loss(" LIKELIHOOD ", float label_smoothing=0.0)", cross_entropy},
    {"multi_margin_loss(" MARGIN, multi_margin},
    {"multi_margin_loss_backward(Tensor grad_output, " MARGIN, multi_margin},
    {"multilabel_margin_loss(" MULTILABEL ")", multilabel_margin, LOSS_ONLY},
    {"multilabel_margin_loss_forward(" MULTILABEL ")", multilabel_margin, WITH_SAVED},
    {"multilabel_margin_loss_backward(Tensor grad_output, " MULTILABEL ", Tensor is_target)", multilabel_margin},
    {0},
};
