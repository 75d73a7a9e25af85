/* Puts contractions in the forms that the CPU's schedules want: b in panels, a in memory with no mask and in f32,
 * and those too narrow for a register tile as plain reductions. */
#include "codegen/cpu/gemm/register_tile.h"
#include "passes/layout/operands.h"
#include "passes/passes.h"

enum {
    FEW_ROWS = 12,    /* so few read b too seldom to repay packing it on every run... */
    FEW_DOT_ROWS = 4, /* ...or to repay transposing it */
    FEW_CHANNELS = 8,
    MANY_COLUMNS = 128,
    FAR_STRIDE = 64,
};

typedef struct {
    const Target *target;
    const bool *frozen;
} Layout;

/* Orders the depth as a lies in memory, so that the innermost loop is long and runs along it. */
static void order_depth(Builder *b, Operands *operands)
{
    int a_first = operands->batch_rank + operands->row_rank, b_first = operands->batch_rank + 1;
    int a_order[MAXIMUM_RANK], b_order[MAXIMUM_RANK];
    int64_t strides[MAXIMUM_RANK];
    for (int d = 0; d < MAXIMUM_RANK; d++)
        a_order[d] = b_order[d] = d;
    for (int k = 0; k < operands->k_rank && operands->k_rank > 1; k++) {
        int64_t stride = likely_stride(b, operands->a, a_first + k);
        int place = k;
        for (; place > 0 && strides[place - 1] < stride; place--) {
            strides[place] = strides[place - 1];
            a_order[a_first + place] = a_order[a_first + place - 1];
            b_order[b_first + place] = b_order[b_first + place - 1];
        }
        strides[place] = stride;
        a_order[a_first + place] = a_first + k;
        b_order[b_first + place] = b_first + k;
    }
    operands->a = ir_permute(b, operands->a, a_order);
    operands->b = ir_permute(b, operands->b, b_order);
}

/* x[batch..., columns, depth...], stored as [batch..., panels, depth..., width] with zeros after the last column. */
static Value packed(Builder *b, Value x, int batch_rank, int width)
{
    int rank = x->shape.rank;
    Sym columns = x->shape.sizes[batch_rank], sizes[MAXIMUM_RANK], coordinates[MAXIMUM_RANK];
    for (int d = 0; d < rank; d++)
        sizes[d] = d < batch_rank && is_broadcast(x, d) ? ir_size(b, 1) : x->shape.sizes[d];
    sizes[batch_rank] = sym_divide_up_int(columns, width);
    sizes[rank] = ir_size(b, width);
    Shape shape = ir_shape(b, sizes, rank + 1);
    shape_indices(shape, coordinates);
    Sym column = sym_add(sym_multiply_int(coordinates[batch_rank], width), coordinates[rank]);
    coordinates[batch_rank] = column;
    Value panels =
        sym_proves_multiple(columns, sizes[rank])
            ? ir_view(b, x, shape, coordinates)
            : ir_masked_view(b, x, shape, coordinates, sym_less(column, columns), ir_integer(b, x->dtype, 0));

    shape_indices(x->shape, coordinates);
    for (int d = 0; d < batch_rank; d++)
        if (sym_is(sizes[d], 1))
            coordinates[d] = ir_size(b, 0);
    sym_divmod(coordinates[batch_rank], sizes[rank], &coordinates[batch_rank], &coordinates[rank]);
    return ir_view(b, ir_copy(b, panels), x->shape, coordinates);
}

/* Whether each step of the depth would take a's tile to other cache lines, again for each of many panels. */
static bool is_worth_turning(Builder *b, Operands operands)
{
    Value a = operands.a;
    if (a->op != OP_VIEW || !operands.k_rank ||
        sym_typical(operands.b->shape.sizes[operands.batch_rank]) < MANY_COLUMNS)
        return false;
    for (int d = a->shape.rank - operands.k_rank; d < a->shape.rank; d++)
        if (!sym_is(a->shape.sizes[d], 1) && likely_stride(b, a, d) < FAR_STRIDE)
            return false;
    return !sym_is(a->shape.sizes[a->shape.rank - 1], 1);
}

static Value as_tiles(Builder *b, const Layout *layout, Operands operands, bool packs)
{
    DType dtype = dtype_widened(operands.a->dtype);
    int last = operands.a->shape.rank - 1;
    /* Widening a in the loop would cost as much as the multiply-adds; b is widened once for all the tile's rows. */
    if (operands.a->op == OP_PAD || is_view_of_pad(operands.a) || dtype != operands.a->dtype) {
        /* An image's few channels stay apart, since putting them last would take longer than it saves. */
        bool few = sym_typical(operands.a->shape.sizes[last]) < FEW_CHANNELS;
        bool stays = few && likely_stride(b, operands.a, last) != 1;
        operands.a = with_source_stored(b, operands.a, dtype, stays ? -1 : last);
    } else if (is_worth_turning(b, operands)) {
        /* A view may be a small part of its source, or windows that are many times its size. */
        Shape own = operands.a->shape, source = operands.a->operands.items[0]->shape;
        bool grows = typical_product(own.sizes, own.rank) > typical_product(source.sizes, source.rank);
        operands.a = grows ? with_source_stored(b, operands.a, dtype, last) : ir_copy(b, operands.a);
    }
    int width = 0;
    if (packs) {
        order_depth(b, &operands);
        width = choose_panel_width(layout->target, dtype, operands.b->shape.sizes[operands.batch_rank]);
        operands.b = packed(b, operands.b, operands.batch_rank, width);
    }
    Value product = ir_matmul(b, operands.a, ir_cast(b, operands.b, dtype), operands.batch_rank, operands.k_rank);
    if (product->op == OP_MATMUL)
        product->matmul.panel_width = width;
    return product;
}

/* Whether vectors are best run along the last batch dimension, as along a depthwise convolution's channels. */
static bool runs_along_batch(Builder *b, const Layout *layout, Operands operands)
{
    int last = operands.batch_rank - 1;
    if (last < 0 || !operands.row_rank)
        return false;
    if (!is_view_of_pad(operands.a))
        return likely_stride(b, operands.a, last) == 1;
    return 2 * sym_typical(operands.a->shape.sizes[last]) >= tile_lanes(layout->target, operands.a->dtype);
}

static Value as_reduction(Builder *b, const Layout *layout, Operands operands)
{
    int batch = operands.batch_rank;
    bool batch_inside = runs_along_batch(b, layout, operands);
    if (batch_inside) {
        int order[MAXIMUM_RANK];
        order_with_last(order, operands.b->shape.rank, batch - 1);
        operands.b = stored_in_order(b, operands.b, order);
    }
    if (is_view_of_pad(operands.a))
        operands.a = with_source_stored(b, operands.a, operands.a->dtype, batch_inside ? batch - 1 : -1);
    return sum_of_products(b, operands, batch_inside);
}

/* The keys are the columns of the first product, and the depth of the second. */
static Value as_attention(Builder *b, const Layout *layout, Value node, const Value *values)
{
    int batch = node->shape.rank - 2;
    Value query = values[0], packs[2];
    if (query->op == OP_PAD || is_view_of_pad(query) || query->dtype != DTYPE_F32)
        query = with_source_stored(b, query, DTYPE_F32, batch + 1);
    for (int k = 0; k < 2; k++) {
        int width = choose_panel_width(layout->target, DTYPE_F32, values[1 + k]->shape.sizes[batch]);
        packs[k] = ir_widen(b, packed(b, values[1 + k], batch, width));
    }
    return ir_attention(b, query, packs[0], packs[1], values[3], node->masked);
}

static Value lay_out_node(Builder *b, Value node, const Value *values, void *context)
{
    const Layout *layout = context;
    if (node->op == OP_ATTENTION)
        return as_attention(b, layout, node, values);
    if (node->op != OP_MATMUL || values[0]->shape.rank >= MAXIMUM_RANK || values[1]->shape.rank >= MAXIMUM_RANK)
        return NULL;
    Operands operands = {values[0], values[1], node->matmul.batch_rank, 0, node->matmul.k_rank};
    operands.row_rank = operands.a->shape.rank - operands.batch_rank - operands.k_rank;
    int64_t rows = typical_product(operands.a->shape.sizes + operands.batch_rank, operands.row_rank);
    int64_t columns = sym_typical(operands.b->shape.sizes[operands.batch_rank]);

    if (columns == 1 || 4 * columns <= tile_lanes(layout->target, node->dtype))
        return as_reduction(b, layout, operands);
    if (reads_frozen(layout->frozen, node->operands.items[1]) || rows > FEW_ROWS)
        return as_tiles(b, layout, operands, true);
    if (likely_stride(b, operands.b, operands.batch_rank) == 1)
        return as_tiles(b, layout, operands, false);
    return rows <= FEW_DOT_ROWS ? as_reduction(b, layout, operands) : as_tiles(b, layout, operands, true);
}

Graph *lay_out_for_cpu(const Graph *graph, const Target *target, Diagnostics *diagnostics)
{
    Layout layout = {target, find_frozen(graph)};
    Graph *laid_out = graph_rewrite(graph, lay_out_node, &layout, diagnostics);
    return laid_out ? write_inside_borders(laid_out, diagnostics) : NULL;
}
