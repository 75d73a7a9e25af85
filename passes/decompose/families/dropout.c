/* Dropout in its several forms. */
#include "passes/decompose/algorithms/generator.h"
#include "passes/decompose/aten.h"

enum { BY_CHANNEL = 1, KEEPS_MOMENTS = 2, IN_PLACE = 4, WITH_MASK = 8 };

/* Dropped units take SELU's lowest value, and an affine map restores the mean and the variance. */
static Value alpha_dropped(Builder *b, Value x, Value keep, double p)
{
    const double lowest = -1.7580993408473766, gain = 1 / sqrt((1 - p) * (1 + p * lowest * lowest));
    Value dropped = ir_select(b, keep, x, ir_real(b, x->dtype, lowest));
    return add_real(b, multiply_real(b, dropped, gain), -gain * lowest * p);
}

static Datum dropout(Builder *b, const Call *call)
{
    Datum input = call->arguments[0];
    double p = arg_real(call, "p");
    if (!(p >= 0 && p <= 1))
        fail(b, "the probability must be between 0 and 1, got %g", p);
    Value x = datum_value(b, input);
    if (p == 0 || (has_arg(call, "train") && !arg_bool(call, "train"))) {
        Value all = ir_broadcast(b, ir_integer(b, DTYPE_BOOL, 1), x->shape);
        return call->variant & WITH_MASK ? TUPLE(b, pointwise(call, x), pointwise(call, all)) : input;
    }
    require_float(b, x->dtype);
    Shape shape = x->shape;
    if (call->variant & BY_CHANNEL) {
        require_rank(b, x, "input", 2, MAXIMUM_RANK);
        for (int d = 2; d < shape.rank; d++)
            shape = shape_with_size(b->arena, shape, d, ir_size(b, 1));
    }
    Value keep = random_trial(b, ir_real(b, DTYPE_F32, 1 - p), shape), wide = ir_widen(b, x);
    /* A product, as in PyTorch: a dropped infinity gives NaN. */
    Value y = call->variant & KEEPS_MOMENTS && p < 1
                  ? alpha_dropped(b, wide, keep, p)
                  : ir_multiply(b, wide, multiply_real(b, ir_cast(b, keep, wide->dtype), p < 1 ? 1 / (1 - p) : 0));
    Datum result = pointwise(call, ir_cast(b, y, x->dtype));
    if (call->variant & WITH_MASK)
        return TUPLE(b, result, pointwise(call, keep));
    return call->variant & IN_PLACE ? ATEN(call, "copy_", input, result) : result;
}

static Datum dropout_backward(Builder *b, const Call *call)
{
    Value gradient = arg_float(call, "grad_output"), wide = ir_widen(b, gradient);
    Value factor = multiply_real(b, arg_as(call, "mask", wide->dtype), arg_real(call, "scale"));
    return pointwise(call, ir_cast(b, ir_multiply(b, wide, factor), gradient->dtype));
}

#define DROPOUT "(Tensor input, float p, bool train)"
#define DROPOUT_IN_PLACE "(Tensor self, float p, bool train)"

const AtenRow dropout_rows[] = {
    {"dropout" DROPOUT, dropout},
    {"feature_dropout" DROPOUT, dropout, BY_CHANNEL},
    {"alpha_dropout" DROPOUT, dropout, KEEPS_MOMENTS},
    {"feature_alpha_dropout" DROPOUT, dropout, BY_CHANNEL | KEEPS_MOMENTS},
    {"dropout_" DROPOUT_IN_PLACE, dropout, IN_PLACE},
    {"feature_dropout_" DROPOUT_IN_PLACE, dropout, IN_PLACE | BY_CHANNEL},
    {"alpha_dropout_" DROPOUT_IN_PLACE, dropout, IN_PLACE | KEEPS_MOMENTS},
    {"feature_alpha_dropout_" DROPOUT_IN_PLACE, dropout, IN_PLACE | BY_CHANNEL | KEEPS_MOMENTS},
    {"native_dropout(Tensor input, float p, bool? train)", dropout, WITH_MASK},
    {"native_dropout_backward(Tensor grad_output, Tensor mask, float scale)", dropout_backward},
    {0},
};
