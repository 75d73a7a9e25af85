/* Some mixtures of experts, such as Llama 4, give every token to every expert, scaled by a score that is 0 unless the
 * router chose it. Each expert's other rows are moved to the front, so that the tile kernel skips the zeros, and never
 * reads an expert that has none.
 *
 * The rows are told by their values, so a wrong guess at where to look costs only time. An expert with a weight that
 * is not finite keeps all its rows, since zero times that is NaN. */
#include <math.h>

#include "ir/builder/builder.h"
#include "passes/pass.h"

enum { BATCH, ROW, COLUMN, RANK };

static bool is_bank_of_experts(Value node, const bool *frozen)
{
    if (node->op != OP_MATMUL || node->matmul.batch_rank != 1 || node->matmul.k_rank != 1 || node->shape.rank != RANK)
        return false;
    Value matrices = node->operands.items[1];
    return dtype_is_float(node->dtype) && frozen[matrices->id] && !frozen[node->id] &&
           value_stride(matrices, BATCH) > 0;
}

/* Whether it may be zero wherever the scores are. A sum with anything else is not, so a scatter in a residual stream
 * marks nothing after it. */
static bool follows_scores(Value node, const bool *routed)
{
    if (node->op == OP_SCATTER)
        return node_index_count(node) && node->scatter.combine == OP_NONE && node->operands.items[0]->op == OP_CONSTANT;
    if (node->op != OP_VIEW && value_class(node) != CLASS_ELEMENTWISE)
        return false;
    bool any = false, all = true;
    FOR_EACH (operand, node->operands) {
        any |= routed[(*operand)->id];
        all &= routed[(*operand)->id] || (*operand)->op == OP_CONSTANT;
    }
    return any && (all || node->op == OP_MULTIPLY || (node->op == OP_DIVIDE && routed[node->operands.items[0]->id]));
}

/* By id: whether it follows scores that were scattered over a constant, or is experts' product of such. */
static bool *find_routed(const Graph *graph, bool *has_matmul)
{
    const bool *frozen = find_frozen(graph);
    bool *routed = NEW_ARRAY(graph->arena, bool, graph->node_count);
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (item, nodes) {
        Value node = *item;
        bool is_product = is_bank_of_experts(node, frozen) && routed[node->operands.items[0]->id];
        routed[node->id] = is_product || follows_scores(node, routed);
        *has_matmul |= is_product;
    }
    return routed;
}

/* [batch, rows] */
static Value needed_rows(Builder *b, Value a, Value matrices)
{
    Value is_nonzero = ir_binary(b, OP_NOT_EQUAL, a, ir_real(b, a->dtype, 0));
    Value size = ir_unary(b, OP_ABSOLUTE, ir_widen(b, matrices));
    Value is_finite = ir_binary(b, OP_LESS, size, ir_real(b, size->dtype, INFINITY));
    is_finite = ir_reduce(b, OP_AND, ir_reduce(b, OP_AND, is_finite, 1 << COLUMN, false), 1 << ROW, true);
    Value is_wild = ir_unary(b, OP_NOT, is_finite);
    return ir_copy(b, ir_binary(b, OP_OR, ir_reduce(b, OP_OR, is_nonzero, 1 << COLUMN, false), is_wild));
}

/* x[batch, rows], the same along the columns of `shape`. */
static Value along_columns(Builder *b, Value x, Shape shape)
{
    Sym at[RANK];
    shape_indices(shape, at);
    return ir_view(b, ir_broadcast(b, x, (Shape){COLUMN, shape.sizes}), shape, at);
}

static Value rows_at(Builder *b, Value x, Value rows)
{
    Shape shape = shape_with_size(b->arena, x->shape, ROW, rows->shape.sizes[ROW]);
    Sym at[RANK];
    shape_indices(shape, at);
    at[ROW] = sym_index(RANK, x->shape.sizes[ROW]);
    rows = along_columns(b, rows, shape);
    return ir_gather(b, x, shape, (IndexMap){at, x->shape.sizes + ROW}, &rows, 1);
}

/* A permutation of each batch's rows: those that are needed go to the front, and the others fill it from the end. */
static Value new_places(Builder *b, Value needed)
{
    Value row = ir_iota(b, needed->shape, ROW), seen = ir_scan(b, OP_ADD, ir_cast(b, needed, DTYPE_I64), ROW);
    Value from_end = ir_subtract(b, seen, row);
    from_end = ir_add(b, from_end, ir_symbolic(b, DTYPE_I64, needed->shape.sizes[ROW]));
    Value place = ir_select(b, needed, seen, from_end);
    return ir_copy(b, ir_subtract(b, place, ir_integer(b, DTYPE_I64, 1)));
}

static Value with_needed_rows_first(Builder *b, Value a, Value places)
{
    Sym rows = a->shape.sizes[ROW], at[RANK];
    /* A lone row would become a reduction, which skips nothing. */
    if (sym_is(rows, 1))
        return ir_broadcast(b, a, shape_with_size(b->arena, a->shape, ROW, ir_size(b, 2)));
    shape_indices(places->shape, at);
    at[ROW] = sym_index(COLUMN, rows);
    Value row = ir_iota(b, places->shape, ROW), base = ir_undefined(b, DTYPE_I64, places->shape);
    return rows_at(b, a, ir_scatter(b, base, row, (IndexMap){at, &rows}, &places, 1, OP_NONE, true));
}

static Value rewrite_matmul(Builder *b, Value node, const Value *operands, void *context)
{
    const bool *routed = context;
    if (node->op != OP_MATMUL || !routed[node->id])
        return NULL;
    Value needed = needed_rows(b, operands[0], operands[1]), places = new_places(b, needed);
    Value count = ir_copy(b, ir_reduce(b, OP_ADD, ir_cast(b, needed, DTYPE_I64), 1 << ROW, true));
    Value a = with_needed_rows_first(b, operands[0], places);
    Value product = ir_matmul_as(b, a, operands[1], node->matmul, node->dtype);
    count = along_columns(b, count, product->shape);
    Value is_used = ir_binary(b, OP_LESS, ir_iota(b, product->shape, ROW), count);
    return rows_at(b, ir_select(b, is_used, product, ir_real(b, node->dtype, 0)), places);
}

bool pass_sparse_rows(Unit *unit)
{
    bool has_matmul = false, *routed = find_routed(unit->graph, &has_matmul);
    if (has_matmul)
        unit->graph = graph_rewrite(unit->graph, rewrite_matmul, routed, unit->diagnostics);
    return unit->graph;
}
