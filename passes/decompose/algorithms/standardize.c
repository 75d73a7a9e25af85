#include "passes/decompose/algorithms/standardize.h"

Standardized standardize(const Call *call, Value x, Axes axes)
{
    Builder *b = call->b;
    Value mean = mean_over(b, x, axes, true), deviation = ir_subtract(b, x, mean);
    Value variance = mean_over(b, squared(b, deviation), axes, true);
    Value inverse = reciprocal_root(b, ir_add(b, variance, arg_as(call, "eps", x->dtype)));
    return (Standardized){ir_multiply(b, deviation, inverse), mean, variance, inverse};
}

Value standardize_backward(Builder *b, Standardized x, Value gradient, Value mean, Value projection)
{
    Value explained = ir_multiply_add(b, x.normal, projection, mean);
    return ir_multiply(b, ir_subtract(b, gradient, explained), x.inverse_deviation);
}

Value scale_and_shift(const Call *call, Value x, int first, int end)
{
    Builder *b = call->b;
    Shape shape = {end - first, x->shape.sizes + first};
    Value weight = arg_optional_like(call, "weight", x->dtype, shape),
          bias = arg_optional_like(call, "bias", x->dtype, shape);
    weight = weight ? with_trailing(b, weight, x->shape.rank - end) : NULL;
    bias = bias ? with_trailing(b, bias, x->shape.rank - end) : NULL;
    if (weight)
        return bias ? ir_multiply_add(b, x, weight, bias) : ir_multiply(b, x, weight);
    return bias ? ir_add(b, x, bias) : x;
}
