/* What the families of losses share. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_LOSS_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_LOSS_H

#include "passes/decompose/aten.h"

typedef enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM } LossReduction;

LossReduction arg_reduction(const Call *call);
/* The losses as they are, their mean or their sum, as the call asks, in that type. */
Datum reduced_loss(const Call *call, Value losses, DType dtype);
/* The gradient of losses of this shape, from the call's grad_output. It broadcasts to the shape. */
Value loss_gradient(const Call *call, Shape shape, DType dtype);

#endif
