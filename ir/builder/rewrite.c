/* Copies nodes and whole graphs through the builder, so that each copy is simplified again. */
#include "ir/builder/internal.h"

static Value rebuild_elementwise(Builder *b, Value node, const Value *operands)
{
    switch (node->op) {
    case OP_CAST: return ir_cast(b, operands[0], node->dtype);
    case OP_BITCAST: return ir_bitcast(b, operands[0], node->dtype);
    case OP_APPLY: return ir_apply(b, node->applied, operands, node->operands.count);
    case OP_SELECT: return ir_select(b, operands[0], operands[1], operands[2]);
    case OP_CHECK: return build_add_check(b, operands[0], operands[1], node->check.message, node->check.at_load);
    case OP_MULTIPLY_ADD: return ir_multiply_add(b, operands[0], operands[1], operands[2]);
    default:
        return node->operands.count == 1 ? ir_unary(b, node->op, operands[0])
                                         : ir_binary(b, node->op, operands[0], operands[1]);
    }
}

Value ir_rebuild(Builder *b, Value node, const Value *operands)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    if (value_class(node) == CLASS_ELEMENTWISE)
        return rebuild_elementwise(b, node, operands);
    switch (node->op) {
    case OP_VIEW: return ir_view(b, operands[0], node->shape, node->map.coordinates);
    case OP_PAD:
        return ir_masked_view(b, operands[0], node->shape, node->map.coordinates, node->map.valid, operands[1]);
    case OP_GATHER: return ir_gather(b, operands[0], node->shape, node->map, operands + 1, node_index_count(node));
    case OP_SCATTER:
        return ir_scatter(b, operands[0], operands[1], node->scatter.map, operands + 2, node_index_count(node),
                          node->scatter.combine, node->scatter.distinct);
    default:
        REQUIRE(value_class(node) != CLASS_LEAF && node->op != OP_IF && node->op != OP_LOOP);
        return build_add_node(b, *node, operands, node->operands.count);
    }
}

typedef struct {
    Builder *b;
    Rewrite rewrite;
    void *context;
    Value *copies; /* by the original's id */
} Copier;

static Value copy_of(const Copier *copier, Value original)
{
    return original ? copier->copies[original->id] : NULL;
}

static const Value *copies_of(const Copier *copier, ValueList originals)
{
    Value *copies = NEW_ARRAY(copier->b->arena, Value, originals.count);
    for (int k = 0; k < originals.count; k++)
        copies[k] = copy_of(copier, originals.items[k]);
    return copies;
}

static void copy_nodes(const Copier *copier, const Block *block);

static Block *copy_block(const Copier *copier, const Block *original)
{
    if (!original)
        return NULL;
    const SourceNode *origin = copier->b->origin;
    Block *block = ir_open_block(copier->b);
    copy_nodes(copier, original);
    copier->b->origin = origin;
    copier->b->copies_shared = false;
    ir_close_block(copier->b, copies_of(copier, original->yields), original->yields.count);
    return block;
}

static Value copy_loop(const Copier *copier, Value node, const Value *initial)
{
    int count = node->operands.count;
    for (int k = 0; k < count; k++)
        copier->copies[node->loop.carried.items[k]->id] = ir_carried(copier->b, initial[k], k);
    LoopParts parts = {node->loop.counter,
                       node->loop.trips,
                       node->loop.condition,
                       initial,
                       copies_of(copier, node->loop.carried),
                       count};
    parts.test = copy_block(copier, node->loop.test);
    parts.body = copy_block(copier, node->loop.body);
    return ir_loop(copier->b, &parts);
}

static Value copy_node(const Copier *copier, Value node)
{
    Builder *b = copier->b;
    Value operands[node->operands.count + 1];
    for (int k = 0; k < node->operands.count; k++)
        operands[k] = copy_of(copier, node->operands.items[k]);
    switch (node->op) {
    case OP_INPUT:
    case OP_WEIGHT: return copy_of(copier, node);
    case OP_UNDEFINED: return ir_undefined(b, node->dtype, node->shape);
    case OP_RESULT: return ir_result(b, copy_of(copier, node->operands.items[0]), node->position);
    case OP_LOOP: return copy_loop(copier, node, operands);
    case OP_IF: {
        Block *when_true = copy_block(copier, node->branch.when_true);
        return ir_if(b, node->branch.condition, when_true, copy_block(copier, node->branch.when_false));
    }
    default: break;
    }
    int first_new = b->graph->node_count;
    Value copy = copier->rewrite ? copier->rewrite(b, node, operands, copier->context) : NULL;
    if (!copy)
        copy = ir_rebuild(b, node, operands);
    REQUIRE(builder_failed(b) || value_class(node) == CLASS_CONTROL ||
            (copy->dtype == node->dtype && shape_equal(copy->shape, node->shape)));
    if (node->order && copy->id >= first_new && !builder_failed(b))
        copy->order = COPY_ARRAY(b->arena, int, node->order, node->shape.rank);
    return copy;
}

static void copy_nodes(const Copier *copier, const Block *block)
{
    for (int n = 0; n < block->nodes.count && !builder_failed(copier->b); n++) {
        Value node = block->nodes.items[n];
        copier->b->origin = node->origin;
        copier->b->copies_shared = node->is_shared;
        copier->copies[node->id] = copy_node(copier, node);
    }
}

Graph *graph_rewrite(const Graph *graph, Rewrite rewrite, void *context, Diagnostics *diagnostics)
{
    Graph *copy = graph_create_apart(graph->table);
    Builder *b = builder_create(copy, diagnostics);
    Copier copier = {b, rewrite, context, NEW_ARRAY(b->arena, Value, graph->node_count)};
    build_expect_nodes(b, (size_t)graph->node_count);
    FOR_EACH (symbol, graph->symbols)
        PUSH(b->arena, copy->symbols, *symbol);
    FOR_EACH (guard, graph->guards)
        PUSH(b->arena, copy->guards, *guard);
    FOR_EACH (input, graph->inputs)
        copier.copies[input->value->id] =
            ir_input(b, &(SourceInput){input->name, INTERFACE_DTYPE(input), INTERFACE_SHAPE(input), input->scalar});
    FOR_EACH (weight, graph->weights)
        copier.copies[weight->value->id] = ir_weight(b, weight->source);

    copy_nodes(&copier, graph->body);
    if (builder_failed(b))
        return NULL;

    for (int k = 0; k < graph->inputs.count; k++) {
        copy->inputs.items[k].update = copy_of(&copier, graph->inputs.items[k].update);
        copy->inputs.items[k].order = graph->inputs.items[k].order;
    }
    for (int k = 0; k < graph->weights.count; k++) {
        copy->weights.items[k].update = copy_of(&copier, graph->weights.items[k].update);
        copy->weights.items[k].shared = graph->weights.items[k].shared;
    }
    FOR_EACH (output, graph->outputs)
        PUSH(b->arena, copy->outputs,
             (GraphOutput){output->name, copy_of(&copier, output->value), output->label, output->is_complex});
    graph_remove_dead(copy);
    return copy;
}
