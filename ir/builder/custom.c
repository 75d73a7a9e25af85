/* Nodes that run the user's C functions, and collectives. */
#include "ir/builder/internal.h"

Value ir_apply(Builder *b, const CustomOp *op, const Value *operands, int count)
{
    REQUIRE(count > 0 && count <= MAXIMUM_ELEMENT_ARGUMENTS);
    Shape shape = operands[0]->shape;
    for (int k = 1; k < count; k++)
        shape = ir_broadcast_shape(b, shape, operands[k]->shape);
    Value spread[MAXIMUM_ELEMENT_ARGUMENTS];
    for (int k = 0; k < count; k++)
        spread[k] = ir_broadcast(b, operands[k], shape);
    Node node = {OP_APPLY, .dtype = op->actual->outputs.items[0].dtype, .shape = shape, .applied = op};
    return build_add_node(b, node, spread, count);
}

void ir_declare_result(Builder *b, ExternalCall *call, DType dtype, Shape shape, int overwritten)
{
    Node model = {OP_RESULT, .dtype = dtype, .shape = shape, .origin = b->origin};
    PUSH(b->arena, call->results, COPY_ARRAY(b->arena, Node, &model, 1));
    PUSH(b->arena, call->overwritten, overwritten);
}

Value ir_call(Builder *b, const ExternalCall *call, const Value *operands, int count)
{
    return build_add_node(b, (Node){OP_CALL, .call = COPY_ARRAY(b->arena, ExternalCall, call, 1)}, operands, count);
}

Value ir_collective(Builder *b, Collective collective, Value x, Shape shape)
{
    ExternalCall call = {.collective = COPY_ARRAY(b->arena, Collective, &collective, 1)};
    ir_declare_result(b, &call, x->dtype, shape, collective.group_size ? -1 : 0);
    return ir_result(b, ir_call(b, &call, &x, 1), 0);
}
