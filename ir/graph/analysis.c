/* What several passes need to know of each node. */
#include "ir/graph/graph.h"

static bool any_has_symbols(const Sym *expressions, int count)
{
    for (int k = 0; k < count; k++)
        if (expressions[k]->symbolic)
            return true;
    return false;
}

static bool attributes_have_symbols(Value node)
{
    if (node->op == OP_INDEX)
        return node->expression->symbolic;
    if (node->op == OP_PAD && node->map.valid->symbolic)
        return true;
    const IndexMap *map = node_map(node);
    return map && any_has_symbols(map->coordinates, node->operands.items[0]->shape.rank);
}

static bool is_frozen(const Graph *graph, Value node, const bool *frozen)
{
    if (node->op == OP_WEIGHT)
        return !graph->weights.items[node->position].update;
    if (value_class(node) == CLASS_CONTROL || (value_class(node) == CLASS_LEAF && node->op != OP_UNDEFINED))
        return false;
    if (node->op == OP_CHECK && !node->check.at_load)
        return false;
    if (node->op == OP_MATMUL && node->matmul.chained)
        return false;
    FOR_EACH (operand, node->operands)
        if (!frozen[(*operand)->id])
            return false;
    return !any_has_symbols(node->shape.sizes, node->shape.rank) && !attributes_have_symbols(node);
}

bool *find_frozen(const Graph *graph)
{
    bool *frozen = NEW_ARRAY(graph->arena, bool, graph->node_count);
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (node, nodes)
        frozen[(*node)->id] = is_frozen(graph, *node, frozen);
    return frozen;
}

static void pin(bool *pinned, ValueList values)
{
    FOR_EACH (value, values)
        pinned[(*value)->id] = true;
}

bool is_printed_size(Value reader, Value node)
{
    return reader->op == OP_PRINT && node->op == OP_INDEX && node->dtype == DTYPE_I64 && !node->shape.rank;
}

bool *find_pinned(const Graph *graph)
{
    bool *pinned = NEW_ARRAY(graph->arena, bool, graph->node_count);
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (item, nodes) {
        Value node = *item;
        Block *inner[2];
        for (int k = 0, count = node_blocks(node, inner); k < count; k++)
            pin(pinned, inner[k]->yields);
        pinned[node->id] = node->op == OP_COPY || node->op == OP_PACK || node->op == OP_SCATTER || node->op == OP_SORT;
        for (int k = 0; k < node->operands.count; k++) {
            Value operand = node->operands.items[k];
            bool is_base = node->op == OP_SCATTER && k == 0;
            bool is_passed = value_class(node) == CLASS_CONTROL && !is_printed_size(node, operand);
            pinned[operand->id] |= operand->op != OP_UNDEFINED && (is_base || is_passed || node->op == OP_SORT);
        }
    }
    pin(pinned, graph_results(graph));
    return pinned;
}

Value *find_gate_partners(const Graph *graph)
{
    Value *partners = NEW_ARRAY(graph->arena, Value, graph->node_count);
    Value *latest = NEW_ARRAY(graph->arena, Value, graph->node_count); /* of the matmuls that it is elementwise in */
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (item, nodes) {
        Value node = *item, *own = &latest[node->id];
        *own = node->op == OP_MATMUL ? node : NULL;
        for (int k = 0; (value_class(node) == CLASS_ELEMENTWISE || node->op == OP_VIEW) && k < node->operands.count;
             k++) {
            Value other = latest[node->operands.items[k]->id];
            if (*own && other && other != *own && other->operands.items[0] == (*own)->operands.items[0] &&
                !partners[other->id] && !partners[(*own)->id]) {
                partners[other->id] = *own;
                partners[(*own)->id] = other;
            }
            if (other && (!*own || other->id > (*own)->id))
                *own = other;
        }
    }
    return partners;
}
