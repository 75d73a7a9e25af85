#include "passes/decompose/algorithms/loss.h"

LossReduction arg_reduction(const Call *call)
{
    int64_t reduction = arg_int(call, "reduction");
    if (reduction < REDUCTION_NONE || reduction > REDUCTION_SUM)
        fail(call->b, "the reduction must be 0 (none), 1 (mean) or 2 (sum)");
    return (LossReduction)reduction;
}

Datum reduced_loss(const Call *call, Value losses, DType dtype)
{
    Builder *b = call->b;
    LossReduction reduction = arg_reduction(call);
    Axes all = axes_from(0, losses->shape.rank);
    if (reduction == REDUCTION_MEAN && !dtype_is_float(dtype))
        fail(b, "a mean needs a floating-point type, got %s", dtype_name(dtype));
    if (reduction == REDUCTION_NONE)
        return fresh(b, ir_cast(b, losses, dtype));
    if (!dtype_is_float(dtype))
        return fresh(b, summed(b, ir_cast(b, losses, DTYPE_I64), all, false));
    losses = reduction == REDUCTION_MEAN ? mean_over(b, losses, all, false) : summed(b, losses, all, false);
    return fresh(b, ir_cast(b, losses, dtype));
}

Value loss_gradient(const Call *call, Shape shape, DType dtype)
{
    Builder *b = call->b;
    Value gradient = arg_as(call, "grad_output", dtype);
    if (arg_reduction(call) == REDUCTION_MEAN)
        gradient = ir_divide(b, gradient, ir_symbolic(b, dtype, shape_elements(b->table, shape)));
    return ir_broadcast(b, gradient, shape);
}
