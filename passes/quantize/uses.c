#include "passes/quantize/uses.h"

#include <string.h>

/* What is smaller saves little, and is often sensitive, as the router of a mixture of experts is. */
enum { LEAST_ROWS = 128, LEAST_COLUMNS = 64 };

static bool is_quantizable(DType dtype)
{
    return dtype == DTYPE_F32 || dtype_is_half(dtype);
}

bool only_moves(Value node)
{
    return (node->op == OP_VIEW || node->op == OP_GATHER || node->op == OP_COPY || node->op == OP_CAST) &&
           is_quantizable(node->dtype) && is_quantizable(node->operands.items[0]->dtype);
}

/* The weight that x is moved from, and the one axis of it along which x's last dimension goes. */
static MatrixUse trace(Value reader, Value x)
{
    int axis = x->shape.rank - 1;
    for (; axis >= 0 && only_moves(x); x = x->operands.items[0]) {
        const IndexMap *map = node_map(x);
        Sym index = sym_index(axis, x->shape.sizes[axis]);
        int found = 0;
        for (int d = 0; map && !sym_is_constant(index) && d < x->operands.items[0]->shape.rank; d++) {
            bool follows = sym_depends_on(map->coordinates[d], index);
            found += follows;
            axis = follows ? d : axis;
        }
        axis = map && found != 1 ? -1 : axis;
    }
    return (MatrixUse){reader, axis >= 0 && x->op == OP_WEIGHT ? x : NULL, axis};
}

static int64_t rows_of(MatrixUse use)
{
    int last = use.weight->shape.rank - 1;
    return use.weight->shape.sizes[use.k_axis == last ? last - 1 : last]->value;
}

/* A convolution's filters have their window in these two dimensions, which is small. */
static bool is_large_matrix(MatrixUse use)
{
    Shape shape = use.weight->shape;
    return is_quantizable(use.weight->dtype) && shape.rank >= 2 && use.k_axis >= shape.rank - 2 &&
           shape.sizes[use.k_axis]->value >= LEAST_COLUMNS && rows_of(use) >= LEAST_ROWS;
}

/* The primitives do not tell an embedding from a lookup that must be exact, such as one of rotary angles. */
static bool is_embedding(Value node)
{
    return node->op == OP_GATHER && node->origin && strstr(node->origin->target, "embedding");
}

/* By id: whether it goes, with no other matmul between, into the `b` of a matmul whose `a` comes from an exponential.
 */
static const bool *find_averaged(const Graph *graph, ValueList nodes)
{
    bool *is_softmax = NEW_ARRAY(graph->arena, bool, graph->node_count);
    bool *is_averaged = NEW_ARRAY(graph->arena, bool, graph->node_count);
    FOR_EACH (node, nodes)
        FOR_EACH (operand, (*node)->operands)
            is_softmax[(*node)->id] |=
                (*node)->op == OP_EXP || ((*node)->op != OP_MATMUL && is_softmax[(*operand)->id]);
    for (int n = nodes.count - 1; n >= 0; n--) {
        Value node = nodes.items[n], *operands = node->operands.items;
        if (node->op == OP_MATMUL)
            is_averaged[operands[1]->id] |= is_softmax[operands[0]->id];
        for (int k = 0; node->op != OP_MATMUL && k < node->operands.count; k++)
            is_averaged[operands[k]->id] |= is_averaged[node->id];
    }
    return is_averaged;
}

static bool ends_in_vocabulary(MatrixUseList uses)
{
    int64_t most = 0;
    for (int k = 0; k < uses.count - 1; k++)
        if (uses.items[k].role != ROLE_EMBEDDING && rows_of(uses.items[k]) > most)
            most = rows_of(uses.items[k]);
    return most && LAST(uses).role != ROLE_EMBEDDING && rows_of(LAST(uses)) > most;
}

MatrixUseList find_matrix_uses(const Graph *graph)
{
    ValueList nodes = graph_nodes(graph);
    const bool *frozen = find_frozen(graph), *is_averaged = find_averaged(graph, nodes);
    MatrixUseList uses = {0};
    FOR_EACH (item, nodes) {
        Value node = *item;
        bool is_product = node->op == OP_MATMUL && node->matmul.k_rank == 1;
        if (frozen[node->id] || (!is_product && !is_embedding(node)))
            continue;
        MatrixUse use = trace(node, is_product ? node->operands.items[1] : node);
        use.role = !is_product ? ROLE_EMBEDDING : is_averaged[node->id] ? ROLE_VALUES : ROLE_MATRIX;
        if (use.weight && frozen[use.weight->id] && is_large_matrix(use))
            PUSH(graph->arena, uses, use);
    }
    if (uses.count && ends_in_vocabulary(uses))
        LAST(uses).role = ROLE_OUTPUT;
    return uses;
}
