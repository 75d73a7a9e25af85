/* Finds the work that can be done once, at load. */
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
    if (node->op == OP_CHECK) /* only a run can fail one */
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
