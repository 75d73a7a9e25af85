/* Softmax in primitives, and as the one that a tile kernel computes online. */
#include <math.h>

#include "ir/builder/internal.h"

Value ir_softmax(Builder *b, Value x, Axes axes, bool masked)
{
    Value peak = ir_reduce(b, OP_MAXIMUM, x, axes, true), zero = ir_real(b, x->dtype, 0);
    Value hidden = masked ? ir_binary(b, OP_EQUAL, peak, ir_real(b, x->dtype, -INFINITY)) : NULL;
    Value powers = ir_unary(b, OP_EXP, ir_subtract(b, x, masked ? ir_select(b, hidden, zero, peak) : peak));
    Value total = ir_reduce(b, OP_ADD, powers, axes, true);
    Value scale = ir_divide(b, ir_real(b, x->dtype, 1), total);
    return ir_multiply(b, powers, masked ? ir_select(b, hidden, zero, scale) : scale);
}

Value ir_online_softmax(Builder *b, Value x, double empty)
{
    Value operands[] = {x, ir_broadcast(b, ir_real(b, x->dtype, empty), x->shape)};
    return build_add_node(b, (Node){OP_SOFTMAX, .dtype = x->dtype, .shape = x->shape}, operands, 2);
}
