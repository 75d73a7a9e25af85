/* Puts matmuls in the forms that the CPU's schedules want: b in panels, a in memory with no mask and in f32,
 * and those too narrow for a register tile as plain reductions. */
#include "codegen/cpu/passes/panels.h"
#include "codegen/cpu/rules.h"
#include "codegen/schedule/sizes.h"

enum {
    FEW_ROWS = 12,    /* so few read b too seldom to repay packing it on every run... */
    FEW_DOT_ROWS = 4, /* ...or to repay transposing it */
    FEW_CHANNELS = 8,
    MANY_COLUMNS = 128,
    FAR_STRIDE = 64,
    FARTHEST_STRIDE = 256, /* along K, at which a tile's rows are still prefetched and spread over the cache's sets */
    ROW_PANEL = 64,
    MANY_ROWS = 1024, /* more make a kernel pack each strip of b so often that a pass of its own is quicker */
};

/* Orders K as a lies in memory, so that the innermost loop is long and runs along it. */
static void order_k(Builder *b, Operands *operands)
{
    int a_first = operands->batch_rank + operands->row_rank, b_first = operands->batch_rank + 1;
    int a_order[MAXIMUM_RANK], b_order[MAXIMUM_RANK];
    double strides[MAXIMUM_RANK];
    for (int d = 0; d < MAXIMUM_RANK; d++)
        a_order[d] = b_order[d] = d;
    for (int k = 0; k < operands->k_rank && operands->k_rank > 1; k++) {
        double stride = value_stride(operands->a, a_first + k);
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

/* Whether each step of K would take a's tile to other cache lines, again for each of many panels. */
static bool is_worth_transposing(Operands operands)
{
    Value a = operands.a;
    if (a->op != OP_VIEW || !operands.k_rank || sym_likely(operands.b->shape.sizes[operands.batch_rank]) < MANY_COLUMNS)
        return false;
    for (int d = a->shape.rank - operands.k_rank; d < a->shape.rank; d++)
        if (!sym_is(a->shape.sizes[d], 1) && value_stride(a, d) < FAR_STRIDE)
            return false;
    return !sym_is(a->shape.sizes[a->shape.rank - 1], 1);
}

/* Whether a tile's rows are neighbours in memory, as in the gradient of a weight. A window's places do not count. */
static bool runs_along_rows(Operands operands)
{
    int last = operands.batch_rank + operands.row_rank - 1;
    Value a = operands.a;
    if (operands.is_weight || !operands.row_rank || a->op != OP_VIEW || value_stride(a, last) != 1)
        return false;
    int source = source_dimension(a, last);
    return source >= 0 && a->map.coordinates[source]->indices == dimension_index(a, last)->indices &&
           sym_likely(a->shape.sizes[last]) >= FEW_CHANNELS;
}

static bool is_windows(Value view)
{
    Shape own = view->shape, source = view->operands.items[0]->shape;
    return likely_product(own.sizes, own.rank) > likely_product(source.sizes, source.rank);
}

/* There must be room for the dimensions that packing adds. */
static bool stays_narrow(Builder *b, Value weight, Value a)
{
    return a->shape.rank + 3 < MAXIMUM_RANK && weight->shape.rank + 3 < MAXIMUM_RANK && narrow_source(b, weight);
}

static Value as_tiles(Builder *b, const Target *target, Operands operands, bool packs)
{
    DType dtype = operands.accumulator;
    int last = operands.a->shape.rank - 1, last_row = operands.batch_rank + operands.row_rank - 1;
    /* Widening a in the loop would cost as much as the multiply-adds; b is widened once for all the tile's rows. */
    if (operands.a->op == OP_PAD || is_view_of_pad(operands.a) || dtype != operands.a->dtype) {
        /* An image's few channels stay apart, since putting them last would take longer than it saves. */
        bool few = sym_likely(operands.a->shape.sizes[last]) < FEW_CHANNELS;
        bool stays = few && !operands.batch_rank && value_stride(operands.a, last) != 1;
        operands.a = with_source_stored(b, operands.a, dtype, runs_along_rows(operands) ? last_row : stays ? -1 : last);
    } else if (is_worth_transposing(operands) && runs_along_rows(operands)) {
        if (operands.k_rank == 1 && !is_windows(operands.a) && value_stride(operands.a, last) > FARTHEST_STRIDE &&
            sym_likely(operands.a->shape.sizes[last_row]) > ROW_PANEL)
            operands.a = packed(b, operands.a, (Packing){last_row, ROW_PANEL});
    } else if (is_worth_transposing(operands)) {
        /* A view may be a small part of its source, or windows that are many times its size. */
        operands.a = is_windows(operands.a) ? with_source_stored(b, operands.a, dtype, last) : ir_copy(b, operands.a);
    }
    if (packs) {
        order_k(b, &operands);
        Packing packing = {operands.batch_rank,
                           choose_panel_width(target, dtype, operands.b->shape.sizes[operands.batch_rank])};
        operands.form.computes[1] = operands.is_frozen && operands.k_rank && stays_narrow(b, operands.b, operands.a);
        int rank = operands.b->shape.rank;
        operands.b = (operands.form.computes[1] ? packed_narrow : packed)(b, operands.b, packing);
        operands.form.k_rank += operands.b->shape.rank - rank;
        operands.a = with_last_split_as(b, operands.a, operands.b->shape, rank - 1);
    }
    operands.form.computes[1] |= dtype_is_integer(dtype) && operands.b->dtype != dtype && packs;
    operands.b = ir_cast(b, operands.b, dtype);
    return rebuilt_matmul(b, operands);
}

/* Whether vectors are best run along the last batch dimension, as along a depthwise convolution's channels. */
static bool runs_along_batch(const Target *target, Operands operands)
{
    int last = operands.batch_rank - 1;
    if (last < 0 || !operands.row_rank)
        return false;
    if (!is_view_of_pad(operands.a))
        return value_stride(operands.a, last) == 1;
    return 2 * sym_likely(operands.a->shape.sizes[last]) >= tile_lanes(target, operands.a->dtype);
}

static Value as_reduction(Builder *b, const Target *target, Operands operands)
{
    int batch = operands.batch_rank;
    bool batch_inside = runs_along_batch(target, operands);
    if (batch_inside) {
        int order[MAXIMUM_RANK];
        order_with_last(order, operands.b->shape.rank, batch - 1);
        operands.b = stored_in_order(b, operands.b, order);
    }
    if (is_view_of_pad(operands.a))
        operands.a = with_source_stored(b, operands.a, operands.a->dtype, batch_inside ? batch - 1 : -1);
    return matmul_as_reduction(b, operands, batch_inside);
}

static bool runs_along(Value x, int dimension)
{
    return value_stride(x, dimension) == 1;
}

static bool is_in_memory(Value x)
{
    return x->op != OP_PAD && !is_view_of_pad(x) && value_class(x) != CLASS_GENERATOR;
}

static bool is_input(Value x)
{
    return (x->op == OP_VIEW ? x->operands.items[0] : x)->op == OP_INPUT;
}

/* Either matmul of a chain. The second reads its weights from the scratch, where they are f32. */
static Value as_chain(Builder *b, const Target *target, Operands operands)
{
    int batch = operands.batch_rank;
    Value a = operands.a;
    if (!operands.form.chained)
        operands.a = a->op == OP_CAST && a->operands.items[0]->op == OP_SOFTMAX ? a->operands.items[0] : ir_widen(b, a);
    else if (a->op == OP_PAD || is_view_of_pad(a) || a->dtype != DTYPE_F32)
        operands.a = with_source_stored(b, a, DTYPE_F32, batch + 1);
    Packing packing = {batch, choose_panel_width(target, DTYPE_F32, operands.b->shape.sizes[batch])};
    bool stays = is_in_memory(operands.b) &&
                 (runs_along(operands.b, batch) || (operands.form.chained && runs_along(operands.b, batch + 1)));
    operands.b = ir_widen(b, stays && !operands.is_frozen ? operands.b : packed(b, operands.b, packing));
    return rebuilt_matmul(b, operands);
}

static bool is_narrow(const Target *target, Sym columns, DType accumulator)
{
    return sym_likely(columns) == 1 || 4 * sym_likely(columns) <= tile_lanes(target, accumulator);
}

/* Whether a convolution has so few filters that vectors are better filled along its image's rows. */
static bool has_few_filters(const Target *target, Operands operands)
{
    Value a = operands.a;
    int along = operands.row_rank - 1, lanes = tile_lanes(target, DTYPE_F32);
    if (operands.batch_rank || along < 1 || a->op != OP_VIEW || operands.accumulator != DTYPE_F32 ||
        !operands.is_frozen || !size_at_most(operands.b->shape.sizes[0], lanes / 2))
        return false;
    int source = source_dimension(a, along);
    Sym width = a->shape.sizes[along];
    bool has_masks = target->vector_bytes >= 32 || sym_proves_multiple(width, sym_constant(width->table, lanes));
    return source >= 0 && has_masks && sym_likely(width) >= 2 * (int64_t)lanes &&
           is_contiguous(a->map.coordinates[source], dimension_index(a, along)) &&
           a->map.coordinates[source] != dimension_index(a, along);
}

/* The filters are the tile's rows, and a row of the image is its columns. */
static Value along_image_rows(Builder *b, Operands operands)
{
    int along = operands.row_rank - 1, order[MAXIMUM_RANK];
    operands.a = with_source_stored(b, operands.a, DTYPE_F32, along);
    order_k(b, &operands);
    Value filters = ir_copy(b, ir_cast(b, operands.b, DTYPE_F32));
    filters = ir_broadcast(b, filters, shape_with_size(b->arena, operands.a->shape, along, filters->shape.sizes[0]));
    Value product = ir_matmul(b, filters, operands.a, along, operands.k_rank);
    order_with_last(order, product->shape.rank, along);
    return ir_permute(b, product, order);
}

/* A convolution in groups of a few channels each. No vector can run along those groups without gathers. */
static bool has_small_groups(Operands operands)
{
    Shape shape = operands.b->shape;
    return operands.batch_rank == 1 && operands.k_rank > 1 && operands.is_frozen && operands.accumulator == DTYPE_F32 &&
           sym_likely(shape.sizes[1]) > 1 && sym_likely(shape.sizes[shape.rank - 1]) > 1;
}

/* Whether K has one dimension, or as in a 1 x 1 convolution only others of size 1 before it. */
static bool has_flat_k(Operands operands)
{
    Shape shape = operands.b->shape;
    for (int d = shape.rank - operands.k_rank; d < shape.rank - 1; d++)
        if (!sym_is(shape.sizes[d], 1))
            return false;
    return true;
}

/* Whether a convolution's patches are much smaller than filters that it would have to pack in every run. */
static bool has_few_patches(Builder *b, const Target *target, Operands operands)
{
    Sym rows = sym_product(b->table, operands.a->shape.sizes, operands.row_rank);
    return !operands.batch_rank && !has_flat_k(operands) && is_input(operands.b) &&
           operands.a->dtype == operands.accumulator && operands.b->dtype == operands.accumulator &&
           sym_is_constant(rows) && rows->value >= tile_lanes(target, operands.accumulator) &&
           2 * rows->value <= sym_likely(operands.b->shape.sizes[0]) && value_stride(operands.b, 0) > 1;
}

/* The filters are the tile's rows, and are read where they lie. */
static Value with_patches_packed(Builder *b, const Target *target, Operands operands)
{
    Shape patches = operands.a->shape, filters = operands.b->shape;
    Sym count = sym_product(b->table, patches.sizes, operands.row_rank);
    Shape result =
        shape_with_size(b->arena, (Shape){operands.row_rank + 1, patches.sizes}, operands.row_rank, filters.sizes[0]);
    Value columns = ir_reshape(b, operands.a, shape_with_size(b->arena, filters, 0, count));
    operands.a = operands.b;
    operands.b = columns;
    operands.row_rank = 1;
    return ir_reshape(b, ir_copy(b, ir_permute(b, as_tiles(b, target, operands, true), (const int[]){1, 0})), result);
}

static Value lay_out_matmul(Builder *b, const Target *target, Operands operands)
{
    if (operands.form.chained || operands.form.computes[0])
        return as_chain(b, target, operands);
    if (operands.a->shape.rank >= MAXIMUM_RANK || operands.b->shape.rank >= MAXIMUM_RANK)
        return NULL;
    double rows = likely_product(operands.a->shape.sizes + operands.batch_rank, operands.row_rank);
    if (has_few_filters(target, operands))
        return along_image_rows(b, operands);
    if (is_narrow(target, operands.b->shape.sizes[operands.batch_rank], operands.accumulator) &&
        !has_small_groups(operands))
        return as_reduction(b, target, operands);
    Value dots = operands.picks ? NULL : as_dots(b, target, operands);
    if (dots)
        return dots;
    if (operands.a->dtype != operands.b->dtype) {
        operands.a = with_source_stored(b, operands.a, operands.accumulator, -1);
        return as_tiles(b, target, operands, true);
    }
    if (has_few_patches(b, target, operands))
        return with_patches_packed(b, target, operands);
    /* With free sizes there may be too few rows or columns to repay a pass over b, so the kernel packs it. */
    int batch = operands.batch_rank;
    bool is_free = !sym_is_constant(sym_product(b->table, operands.a->shape.sizes + batch, operands.row_rank)) ||
                   !sym_is_constant(operands.b->shape.sizes[batch]);
    /* So it does with an input, such as a weight in training, whose packing no earlier kernel could take on. */
    bool packs_inside = is_free || operands.picks || (is_input(operands.b) && rows > FEW_ROWS && rows <= MANY_ROWS);
    if (packs_inside && !operands.is_weight && operands.k_rank && has_flat_k(operands) && is_in_memory(operands.b) &&
        (runs_along(operands.b, batch) || runs_along(operands.b, operands.b->shape.rank - 1)))
        return as_tiles(b, target, operands, false);
    if (operands.is_weight || rows > FEW_ROWS)
        return as_tiles(b, target, operands, true);
    if (value_stride(operands.b, operands.batch_rank) == 1)
        return as_tiles(b, target, operands, false);
    return rows <= FEW_DOT_ROWS ? as_reduction(b, target, operands) : as_tiles(b, target, operands, true);
}

/* The builder finds that the matmul's own packing is this one. */
static Value as_tied_weight(Builder *b, const Target *target, Value weight, Value matmul)
{
    Sym columns = weight->shape.sizes[0];
    if (is_narrow(target, columns, matmul->dtype))
        return weight;
    Packing packing = {0, choose_panel_width(target, matmul->dtype, columns)};
    Value held = may_multiply_codes(matmul->matmul) ? as_held_for_dots(b, target, weight) : NULL;
    held = held ? held : (narrow_source(b, weight) ? packed_narrow : packed)(b, weight, packing);
    return ir_reshape(b, held, weight->shape);
}

bool pass_cpu_layout(Unit *unit)
{
    return assign_layouts(unit, (LayoutRules){lay_out_matmul, as_tied_weight});
}
