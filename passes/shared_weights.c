/* A batch dimension along which a narrow weight is broadcast becomes a dimension of the matmul's rows. PyTorch leaves
 * such a bmm of a linear layer whose input is not contiguous. The broadcast would hide the weight's arithmetic from
 * later passes, and the weight would be widened at load. */
#include "ir/builder/quantized.h"
#include "passes/pass.h"

/* None unless the node is a matmul with a view of arithmetic on weights. */
static Axes shared_dimensions(Value node, const bool *frozen)
{
    Value view = node->op == OP_MATMUL ? node->operands.items[1] : NULL;
    Value source = view && view->op == OP_VIEW ? view->operands.items[0] : NULL;
    if (!source || !frozen[source->id] || value_class(source) != CLASS_ELEMENTWISE)
        return 0;
    Axes shared = 0;
    for (int d = 0; d < node->matmul.batch_rank; d++)
        shared |= (Axes)!sym_is(view->shape.sizes[d], 1) << d;
    for (int d = 0; d < source->shape.rank; d++)
        shared &= ~(Axes)view->map.coordinates[d]->indices;
    return shared;
}

static Value without_shared(Builder *b, Value weight, Axes shared)
{
    Sym sizes[MAXIMUM_RANK], at[MAXIMUM_RANK];
    int rank = 0;
    for (int d = 0; d < weight->shape.rank; d++) {
        at[d] = shared >> d & 1 ? ir_size(b, 0) : sym_index(rank, weight->shape.sizes[d]);
        if (!(shared >> d & 1))
            sizes[rank++] = weight->shape.sizes[d];
    }
    return ir_view(b, weight, ir_shape(b, sizes, rank), at);
}

static Value rewrite_matmul(Builder *b, Value node, const Value *operands, void *frozen)
{
    Axes shared = shared_dimensions(node, frozen);
    Value weight = shared ? without_shared(b, operands[1], shared) : NULL;
    if (!weight || !narrow_source(b, weight))
        return NULL;
    MatmulForm form = node->matmul;
    form.batch_rank -= operands[1]->shape.rank - weight->shape.rank;
    int order[MAXIMUM_RANK], places[MAXIMUM_RANK];
    for (int d = 0, kept = 0, moved = form.batch_rank; d < MAXIMUM_RANK; d++) {
        places[d] = d >= node->matmul.batch_rank ? d : shared >> d & 1 ? moved++ : kept++;
        order[places[d]] = d;
    }
    Value a = ir_permute(b, operands[0], order);
    return ir_permute(b, ir_matmul_as(b, a, weight, form, node->dtype), places);
}

bool pass_shared_weights(Unit *unit)
{
    const Graph *graph = unit->graph;
    bool *frozen = find_frozen(graph), found = false;
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (node, nodes)
        found |= shared_dimensions(*node, frozen) != 0;
    if (found)
        unit->graph = graph_rewrite(graph, rewrite_matmul, frozen, unit->diagnostics);
    return unit->graph;
}
