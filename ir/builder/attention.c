/* Softmax, and attention as one primitive. */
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

Value ir_score(Builder *b, Shape shape)
{
    return build_add_node(b, (Node){OP_SCORE, .dtype = DTYPE_F32, .shape = shape}, NULL, 0);
}

Value ir_attention(Builder *b, Value query, Value key, Value value, Value scores, bool masked)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    int rank = query->shape.rank;
    Sym *sizes = COPY_ARRAY(b->arena, Sym, query->shape.sizes, rank);
    sizes[rank - 1] = value->shape.sizes[rank - 2];
    Node attention = {OP_ATTENTION, .dtype = DTYPE_F32, .shape = {rank, sizes}, .masked = masked};
    return build_add_node(b, attention, (Value[]){query, key, value, scores}, 4);
}
