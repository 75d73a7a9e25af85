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

/* A convolution's filters have their window in these two dimensions, which is small. */
static bool is_large_matrix(Value weight, int k_axis)
{
    int rank = weight->shape.rank;
    return is_quantizable(weight->dtype) && rank >= 2 && k_axis >= rank - 2 &&
           weight->shape.sizes[k_axis]->value >= LEAST_COLUMNS &&
           weight->shape.sizes[2 * rank - 3 - k_axis]->value >= LEAST_ROWS;
}

/* The primitives do not tell an embedding from a lookup that must be exact, such as one of rotary angles. */
static bool is_embedding(Value node)
{
    return node->op == OP_GATHER && node->origin && strstr(node->origin->target, "embedding");
}

MatrixUseList find_matrix_uses(const Graph *graph)
{
    const bool *frozen = find_frozen(graph);
    ValueList nodes = graph_nodes(graph);
    MatrixUseList uses = {0};
    FOR_EACH (item, nodes) {
        Value node = *item;
        bool is_product = node->op == OP_MATMUL && node->matmul.k_rank == 1;
        if (frozen[node->id] || (!is_product && !is_embedding(node)))
            continue;
        MatrixUse use = trace(node, is_product ? node->operands.items[1] : node);
        if (use.weight && frozen[use.weight->id] && is_large_matrix(use.weight, use.k_axis))
            PUSH(graph->arena, uses, use);
    }
    return uses;
}
