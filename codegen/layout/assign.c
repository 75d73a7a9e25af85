/* Gives each value its order in memory, once and before fusion. A matmul's result and whatever must be row-major start
 * a layout, and every other value lies as the largest thing that it reads does. That is how a convolution's
 * channels-last result stays so through the ops after it. */
#include <math.h>

#include "codegen/layout/picks.h"

typedef struct {
    bool assigned;
    bool is_free;  /* nothing depends on its order but speed */
    bool computed; /* by the run, from more than elementwise ops on its inputs and weights */
    int source;    /* the id of the latest matmul or reduction that it is elementwise in */
    Axes varies;   /* the dimensions along which it is not a broadcast */
} Standing;

typedef struct {
    const Target *target;
    LayoutRules rules;
    const bool *frozen, *pinned; /* by the original's id */
    const ValueList *readers;    /* likewise */
    Arena *arena;
    LIST(Standing) standings; /* by the copy's */
} Assigner;

static Standing *standing_of(Assigner *a, Value x)
{
    while (a->standings.count <= x->id)
        PUSH(a->arena, a->standings, (Standing){0});
    return &a->standings.items[x->id];
}

static double weight_of(Assigner *a, Value x)
{
    Standing standing = *standing_of(a, x);
    double elements = standing.computed ? 1.5 : 1;
    for (int d = 0; d < x->shape.rank; d++)
        elements *= standing.varies >> d & 1 ? fmax(likely_product(x->shape.sizes + d, 1), 2) : 1;
    return value_class(x) == CLASS_GENERATOR ? 0 : elements;
}

/* Among equals the latest to be computed, since that is the kernel which the op will join. */
static Value leading_operand(Assigner *a, Value x)
{
    Value best = x->operands.items[0];
    for (int k = 1; value_class(x) == CLASS_ELEMENTWISE && k < x->operands.count; k++) {
        Value other = x->operands.items[k];
        double gain = weight_of(a, other) - weight_of(a, best);
        int later = standing_of(a, other)->source;
        if (gain > 0 || (gain == 0 && later > standing_of(a, best)->source))
            best = other;
    }
    return best;
}

static Axes varying_dimensions(Assigner *a, Value x)
{
    Axes varies = 0;
    if (x->op == OP_VIEW)
        for (int d = 0; d < x->operands.items[0]->shape.rank; d++)
            varies |= standing_of(a, x->operands.items[0])->varies >> d & 1 ? x->map.coordinates[d]->indices : 0;
    else if (value_class(x) == CLASS_ELEMENTWISE)
        FOR_EACH (operand, x->operands)
            varies |= standing_of(a, *operand)->varies;
    else if (x->op != OP_CONSTANT)
        varies = x->op == OP_INDEX ? x->expression->indices : ~(Axes)0;
    return varies;
}

/* A dimension that only moves a gather's index, as in a resized image, stands for the one that is indexed. */
static double stride_like(Value x, int dimension)
{
    double stride = value_stride(x, dimension);
    if (x->op != OP_GATHER || stride > 0)
        return stride;
    Value source = x->operands.items[0];
    for (int k = 1; k < x->operands.count; k++) {
        Sym index = sym_index(x->shape.rank + k - 1, x->map.data_extents[k - 1]);
        for (int d = 0; d < source->shape.rank && value_stride(x->operands.items[k], dimension) > 0; d++)
            if (sym_depends_on(x->map.coordinates[d], index))
                return value_stride(source, d);
    }
    return 0;
}

static const int *order_like(Builder *b, Value x, Value leader, Axes varies)
{
    int order[MAXIMUM_RANK], last = -1;
    double strides[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++) {
        order[d] = d;
        strides[d] = varies >> d & 1 ? stride_like(leader, d) : 0;
    }
    sort_by_stride(order, strides, x->shape.rank);
    for (int place = 0; place < x->shape.rank; place++) {
        if (sym_is(x->shape.sizes[order[place]], 1))
            continue;
        if (order[place] < last)
            return COPY_ARRAY(b->arena, int, order, x->shape.rank);
        last = order[place];
    }
    return NULL;
}

/* A small value that is broadcast over a large one, as a rotary embedding's angles are, is turned to lie as that does.
 */
static void follow_reader(Builder *b, Assigner *a, Value view, Value leader)
{
    view = value_widens(view) ? view->operands.items[0] : view;
    Value small = view->op == OP_VIEW ? view->operands.items[0] : NULL;
    if (!small || !standing_of(a, small)->is_free || value_class(small) != CLASS_ELEMENTWISE ||
        2 * weight_of(a, view) > weight_of(a, leader))
        return;
    for (int d = 0; d < view->shape.rank; d++) {
        if (value_stride(leader, d) != 1 || value_stride(view, d) <= 1)
            continue;
        for (int last = 0; last < small->shape.rank; last++) {
            if (view->map.coordinates[last] != dimension_index(view, d))
                continue;
            int *order = NEW_ARRAY(b->arena, int, small->shape.rank);
            order_with_last(order, small->shape.rank, last);
            small->order = order;
        }
    }
}

static void assign(Builder *b, Assigner *a, Value x, bool is_pinned)
{
    if (standing_of(a, x)->assigned)
        return;
    bool is_leaf = value_class(x) == CLASS_LEAF || value_class(x) == CLASS_CONTROL;
    Standing standing = {true, false, x->op != OP_INPUT && x->op != OP_WEIGHT && value_class(x) != CLASS_GENERATOR,
                         x->id};
    for (int k = 0; !is_leaf && k < x->operands.count; k++)
        assign(b, a, x->operands.items[k], false);
    standing.varies = varying_dimensions(a, x);
    bool starts = is_leaf || !x->operands.count || x->op == OP_MATMUL || x->op == OP_SCATTER || x->op == OP_COPY ||
                  x->op == OP_PACK;
    if (!starts) {
        Value leader = leading_operand(a, x);
        Standing led = *standing_of(a, leader);
        if (value_class(x) != CLASS_STRUCTURED) {
            standing.computed = led.computed || x->op == OP_GATHER;
            standing.source = led.source;
        }
        bool moves = value_class(x) == CLASS_MOVEMENT;
        standing.is_free = !is_pinned && x->shape.rank > 1;
        if (standing.is_free)
            x->order = order_like(b, x, moves ? x : leader, moves ? standing.varies : led.varies);
        for (int k = 0; value_class(x) == CLASS_ELEMENTWISE && k < x->operands.count; k++)
            follow_reader(b, a, x->operands.items[k], leader);
    }
    *standing_of(a, x) = standing;
}

/* An embedding whose table is also a linear layer's weight; otherwise NULL. */
static Value gather_from_tied_weight(Builder *b, const Assigner *a, Value gather, const Value *values)
{
    Value table = gather->operands.items[0];
    if (table->shape.rank != 2 || !a->frozen[table->id] || a->frozen[gather->id])
        return NULL;
    FOR_EACH (reader, a->readers[table->id]) {
        if (!*reader || (*reader)->op != OP_MATMUL || (*reader)->operands.items[1] != table ||
            (*reader)->matmul.batch_rank)
            continue;
        Value *operands = COPY_ARRAY(b->arena, Value, values, gather->operands.count);
        operands[0] = a->rules.tied_weight(b, a->target, values[0], *reader);
        return ir_rebuild(b, gather, operands);
    }
    return NULL;
}

static Value lay_out_node(Builder *b, Value node, const Value *values, void *context)
{
    Assigner *a = context;
    Value copy = NULL;
    if (node->op == OP_MATMUL) {
        MatmulForm form = node->matmul;
        Value matrix = node->operands.items[1];
        assign(b, a, values[0], false);
        assign(b, a, values[1], false);
        Operands operands = {
            values[0],   values[1], form.batch_rank, values[0]->shape.rank - form.batch_rank - form.k_rank,
            form.k_rank, form,      node->dtype};
        Value stack = beneath_view(matrix)->op == OP_GATHER ? beneath_view(matrix)->operands.items[0] : NULL;
        if (stack && !a->frozen[matrix->id] && take_picks(b, &operands, a->frozen[stack->id]))
            matrix = stack;
        operands.is_weight =
            a->frozen[matrix->id] || (matrix->op == OP_VIEW && a->frozen[matrix->operands.items[0]->id]);
        operands.is_frozen = a->frozen[matrix->id];
        copy = a->rules.matmul(b, a->target, operands);
        copy = !copy && operands.picks ? rebuilt_matmul(b, operands) : copy;
    }
    if (node->op == OP_GATHER && a->rules.tied_weight)
        copy = gather_from_tied_weight(b, a, node, values);
    copy = copy ? copy : ir_rebuild(b, node, values);
    assign(b, a, copy, a->pinned[node->id]);
    return copy;
}

bool assign_layouts(Unit *unit, LayoutRules rules)
{
    const Graph *graph = unit->graph;
    Assigner assigner = {unit->target,         rules,       find_frozen(graph), find_pinned(graph),
                         graph_readers(graph), graph->arena};
    unit->graph = graph_rewrite(graph, lay_out_node, &assigner, unit->diagnostics);
    return unit->graph;
}
