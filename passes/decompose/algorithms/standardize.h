/* What batch, instance, layer and group norms share. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_STANDARDIZE_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_STANDARDIZE_H

#include "passes/decompose/aten.h"

/* What a norm takes away and divides by. These keep the reduced dimensions, with size 1. */
typedef struct {
    Value normal, mean, variance, inverse_deviation;
} Standardized;

/* Reads the call's eps. */
Standardized standardize(const Call *call, Value x, Axes axes);
/* The gradient of x, given that of `normal` and the two means over the axes: its own, and that of its product with
 * `normal`. */
Value standardize_backward(Builder *b, Standardized x, Value gradient, Value mean, Value projection);
/* x * weight + bias, where the call's weight and bias are optional and span dimensions [first, end) of x. */
Value scale_and_shift(const Call *call, Value x, int first, int end);

#endif
