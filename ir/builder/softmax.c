/* Softmax in primitives, and as the one that a tile kernel computes online. */
#include <math.h>

#include "ir/builder/internal.h"

typedef struct {
    Value hidden, peak, powers, total;
} Softmax;

static Softmax softmax_parts(Builder *b, Value x, Axes axes, bool masked)
{
    Value peak = ir_reduce(b, OP_MAXIMUM, x, axes, true), zero = ir_real(b, x->dtype, 0);
    Value hidden = masked ? ir_binary(b, OP_EQUAL, peak, ir_real(b, x->dtype, -INFINITY)) : NULL;
    Value powers = ir_unary(b, OP_EXP, ir_subtract(b, x, masked ? ir_select(b, hidden, zero, peak) : peak));
    return (Softmax){hidden, peak, powers, ir_reduce(b, OP_ADD, powers, axes, true)};
}

Value ir_softmax(Builder *b, Value x, Axes axes, bool masked)
{
    Softmax parts = softmax_parts(b, x, axes, masked);
    Value scale = ir_divide(b, ir_real(b, x->dtype, 1), parts.total);
    return ir_multiply(b, parts.powers, masked ? ir_select(b, parts.hidden, ir_real(b, x->dtype, 0), scale) : scale);
}

Value ir_log_sum_exp(Builder *b, Value x)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    Softmax parts = softmax_parts(b, x, (Axes)1 << (x->shape.rank - 1), true);
    return ir_add(b, parts.peak, ir_unary(b, OP_LOG, parts.total));
}

Value ir_online_softmax(Builder *b, Value x, double empty, Value factors)
{
    Value operands[] = {x, ir_broadcast(b, ir_real(b, x->dtype, empty), x->shape), factors};
    return build_add_node(b, (Node){OP_SOFTMAX, .dtype = x->dtype, .shape = x->shape}, operands, factors ? 3 : 2);
}

Value ir_online_log_sum_exp(Builder *b, Value matmul)
{
    Shape rows = {matmul->shape.rank - 1, matmul->shape.sizes};
    return build_add_node(b, (Node){OP_LOG_SUM_EXP, .dtype = DTYPE_F32, .shape = rows}, &matmul, 1);
}
