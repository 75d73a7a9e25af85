/* Softmax, its logarithm, and their gradients. */
#include "passes/decompose/aten.h"

enum { SOFTMAX, SAFE_SOFTMAX, LOG_SOFTMAX };

static Datum softmax(Builder *b, const Call *call)
{
    DType dtype = arg_dtype(call, "dtype", arg_tensor(call, "self")->dtype);
    require_float(b, dtype);
    Value x = ir_widen(b, arg_as(call, "self", dtype));
    Axes axes = arg_axes(call, "dim", x->shape.rank);
    if (call->variant == LOG_SOFTMAX) {
        x = ir_subtract(b, x, ir_reduce(b, OP_MAXIMUM, x, axes, true));
        x = ir_subtract(b, x, logarithm(b, summed(b, exponential(b, x), axes, true)));
    } else {
        x = ir_softmax(b, x, axes, call->variant == SAFE_SOFTMAX);
    }
    return fresh(b, arg_bool(call, "half_to_float") ? x : ir_cast(b, x, dtype));
}

static Axes given_or_last_axis(const Call *call, int rank)
{
    return has_arg(call, "dim") || !rank ? arg_axes(call, "dim", rank) : axes_from(rank - 1, rank);
}

/* A true entry of the mask hides an element. A mask_type of 1 marks a [batch, keys] mask for scores of rank 4. */
static Datum masked_softmax(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self"), mask = arg_as(call, "mask", DTYPE_BOOL);
    if (has_arg(call, "mask_type") && arg_int(call, "mask_type") == 1 && mask->shape.rank == 2 && x->shape.rank == 4)
        mask = unsqueezed(b, unsqueezed(b, mask, 1), 1);
    mask = ir_broadcast(b, mask, x->shape);
    x = except_where(b, x, mask, -INFINITY);
    x = ir_softmax(b, x, given_or_last_axis(call, x->shape.rank), false);
    return fresh(b, ir_cast(b, x, arg_tensor(call, "self")->dtype));
}

static Datum softmax_backward(Builder *b, const Call *call)
{
    Value y = arg_wide(call, "output"), gradient = arg_like(call, "grad_output", y->dtype, y->shape), result;
    Axes axes = given_or_last_axis(call, y->shape.rank);
    if (has_arg(call, "mask"))
        y = zero_unless(b, ir_unary(b, OP_NOT, arg_like(call, "mask", DTYPE_BOOL, y->shape)), y);
    if (call->variant == LOG_SOFTMAX) {
        Value total = summed(b, gradient, axes, true);
        result = ir_subtract(b, gradient, ir_multiply(b, exponential(b, y), total));
    } else {
        result = ir_multiply(b, y, ir_subtract(b, gradient, summed(b, ir_multiply(b, gradient, y), axes, true)));
    }
    /* Only the gradient of half_to_float goes back to the input's type. */
    DType dtype = arg_tensor(call, "grad_output")->dtype;
    bool narrows = dtype == DTYPE_F32 && arg_dtype(call, "input_dtype", dtype) == DTYPE_F16;
    return fresh(b, ir_cast(b, result, narrows ? DTYPE_F16 : dtype));
}

#define BACKWARD "(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)"

const AtenRow softmax_rows[] = {
    {"softmax.int special_softmax(Tensor self, int dim, ScalarType? dtype=None)", softmax, SOFTMAX},
    {"_safe_softmax(Tensor self, int dim, ScalarType? dtype=None)", softmax, SAFE_SOFTMAX},
    {"log_softmax.int special_log_softmax(Tensor self, int dim, ScalarType? dtype=None)", softmax, LOG_SOFTMAX},
    {"_softmax(Tensor self, int dim, bool half_to_float)", softmax, SOFTMAX},
    {"_log_softmax(Tensor self, int dim, bool half_to_float)", softmax, LOG_SOFTMAX},
    {"_masked_softmax(Tensor self, Tensor mask, int? dim=None, int? mask_type=None)", masked_softmax},
    {"_softmax_backward_data" BACKWARD, softmax_backward, SOFTMAX},
    {"_log_softmax_backward_data" BACKWARD, softmax_backward, LOG_SOFTMAX},
    {"_masked_softmax_backward(Tensor grad_output, Tensor output, Tensor mask, int? dim=None)", softmax_backward,
     SOFTMAX},
    {0},
};
