/* Gives a kernel the axes that suit its memory, and its results the layout that suits those axes. That is how a
 * convolution's channels-last result stays so through the pointwise kernels after it. */
#include <math.h>

#include "passes/partition/partition.h"

enum { MOST_SPLITS = 12, SHORTEST_SPLIT = 4, FAR_STEP = 12 };

typedef struct {
    Partition *p;
    Kernel *kernel;
    OpenStore *open;
    LIST(Sym *) slots; /* every index expression of the kernel */
} Settler;

const Sym *pinned_strides(Partition *p, Shape shape)
{
    Sym *strides = NEW_ARRAY(p->arena, Sym, shape.rank), stride = sym_constant(p->table, 1);
    for (int d = shape.rank - 1; d >= 0; d--) {
        strides[d] = stride;
        stride = sym_multiply(stride, shape.sizes[d]);
    }
    return strides;
}

Sym strided_offset(Partition *p, const Sym *coordinates, const Sym *strides, int rank)
{
    Sym offset = sym_constant(p->table, 0);
    for (int d = 0; d < rank; d++)
        offset = sym_add(offset, sym_multiply(coordinates[d], strides[d]));
    return offset;
}

static void find_slots(Settler *s)
{
    Arena *arena = s->p->arena;
    s->slots.count = 0;
    FOR_EACH (expression, s->kernel->expressions) {
        if ((*expression)->index)
            PUSH(arena, s->slots, &(*expression)->index);
        if ((*expression)->valid && (*expression)->valid->indices)
            PUSH(arena, s->slots, &(*expression)->valid);
    }
    for (int k = 0; k < s->kernel->stores.count; k++) {
        Store *store = &s->kernel->stores.items[k];
        if (store->index)
            PUSH(arena, s->slots, &store->index);
        else
            for (int d = 0; d < s->open[k].node->shape.rank; d++)
                PUSH(arena, s->slots, &s->open[k].coordinates[d]);
    }
}

/* Replaces `count` axes from `position` on. */
static void splice(Settler *s, SymList *axes, int position, int count, const Sym *replacements, int replacement_count)
{
    SymList spliced = {0};
    for (int k = 0; k < axes->count; k++) {
        for (int r = 0; k == position && r < replacement_count; r++)
            PUSH(s->p->arena, spliced, replacements[r]);
        if (k < position || k >= position + count)
            PUSH(s->p->arena, spliced, axes->items[k]);
    }
    *axes = spliced;
}

/* A factor of the axis's extent such that splitting there removes a division from the expression; or NULL. */
static Sym find_split(Sym expression, Sym axis)
{
    if (sym_is_vast(expression) || !sym_depends_on(expression, axis))
        return NULL;
    Sym stride, rest, extent = sym_extent(axis);
    if ((expression->kind == SYM_DIVIDE || expression->kind == SYM_MODULO) && !expression->operands[1]->indices &&
        sym_split_linear(expression->operands[0], axis, &stride, &rest) && !stride->indices &&
        sym_proves_multiple(expression->operands[1], stride)) {
        Sym factor = sym_divide(expression->operands[1], stride);
        if (factor != extent && factor->range.minimum >= 0 && factor->range.maximum >= SHORTEST_SPLIT &&
            sym_proves_multiple(extent, factor) && !sym_is(sym_divide(extent, factor), 1))
            return factor;
    }
    for (int k = 0; expression->kind != SYM_INDEX && k < expression->count; k++) {
        Sym factor = find_split(expression->operands[k], axis);
        if (factor)
            return factor;
    }
    return NULL;
}

static bool split_axis(Settler *s, SymList *axes, int position)
{
    Sym axis = axes->items[position], factor = NULL;
    for (int k = 0; k < s->slots.count && !factor && !sym_is_constant(axis); k++)
        factor = find_split(*s->slots.items[k], axis);
    if (!factor)
        return false;
    Sym parts[2];
    parts[0] = sym_fresh_index(sym_divide(sym_extent(axis), factor));
    parts[1] = sym_fresh_index(factor);
    Sym joined = sym_add(sym_multiply(parts[0], factor), parts[1]);
    FOR_EACH (slot, s->slots)
        **slot = sym_substitute(**slot, &axis, &joined, 1);
    splice(s, axes, position, 1, parts, 2);
    return true;
}

/* Two neighbours merge if every expression sees only their flattened position. */
static bool merge_axes(Settler *s, SymList *axes, int position)
{
    Sym pair[2] = {axes->items[position], axes->items[position + 1]};
    if (sym_is_constant(pair[0]) || sym_is_constant(pair[1])) {
        splice(s, axes, position + sym_is_constant(pair[1]), 1, NULL, 0);
        return true;
    }
    Sym merged = sym_fresh_index(sym_multiply(sym_extent(pair[0]), sym_extent(pair[1])));
    Sym flattened = sym_add(sym_multiply(pair[0], sym_extent(pair[1])), pair[1]);
    Sym replacements[2] = {sym_constant(s->p->table, 0), merged};
    FOR_EACH (slot, s->slots)
        if (sym_substitute(sym_substitute(**slot, pair, replacements, 2), &merged, &flattened, 1) != **slot)
            return false;
    FOR_EACH (slot, s->slots)
        **slot = sym_substitute(**slot, pair, replacements, 2);
    splice(s, axes, position, 2, &merged, 1);
    return true;
}

/* These leave alone the first `head` and the last `tail` axes. */
static void split_all(Settler *s, SymList *axes, int head, int tail)
{
    for (int position = head, splits = 0; position < axes->count - tail && splits < MOST_SPLITS;) {
        if (split_axis(s, axes, position))
            splits++;
        else
            position++;
    }
}

static void merge_all(Settler *s, SymList *axes, int head, int tail)
{
    for (int position = axes->count - tail - 2; position >= head; position--)
        merge_axes(s, axes, position);
}

typedef struct {
    Sym axis;
    int64_t position;
} Probe;

static int64_t probe_value(Sym variable, void *context)
{
    const Probe *probe = context;
    if (variable->kind != SYM_SYMBOL)
        return variable == probe->axis ? probe->position : 0;
    /* A typical size of 1 would give two dimensions one stride. */
    return variable->symbol->typical > 2 ? variable->symbol->typical : 2;
}

/* The far step sees through divisions, as in an upsampling. */
static double typical_stride(Sym offset, Sym axis)
{
    double origin = (double)sym_evaluate(offset, probe_value, &(Probe){axis, 0});
    double near = (double)sym_evaluate(offset, probe_value, &(Probe){axis, 1});
    double far = (double)sym_evaluate(offset, probe_value, &(Probe){axis, FAR_STEP});
    return near != origin ? fabs(near - origin) : fabs(far - origin) / FAR_STEP;
}

static double footprint(Sym offset, SymList axes)
{
    double elements = 1;
    FOR_EACH (axis, axes)
        if (sym_depends_on(offset, *axis))
            elements *= (double)sym_evaluate(sym_extent(*axis), probe_value, &(Probe){0});
    return elements;
}

/* The access that the order of the axes should follow: the largest, and among equals a load of something that the
 * run made. But a pointwise kernel with no layout to pass on follows its stores. */
static Sym leading_offset(const Settler *s, SymList axes)
{
    bool any_open = false;
    FOR_EACH (store, s->kernel->stores)
        any_open |= !store->index;
    if (!any_open && s->kernel->form == FORM_POINTWISE)
        return s->kernel->stores.items[0].index;

    Sym best = NULL;
    double best_weight = 0;
    FOR_EACH (item, s->kernel->expressions) {
        if ((*item)->kind != EXPRESSION_LOAD)
            continue;
        double weight =
            footprint((*item)->index, axes) * ((*item)->pointer->buffer->kind == BUFFER_TEMPORARY ? 1.5 : 1);
        if (weight > best_weight) {
            best = (*item)->index;
            best_weight = weight;
        }
    }
    return best;
}

/* Sorts by falling stride; an axis that the offset does not show keeps its position. */
static void sort_by_stride(Settler *s, SymList axes, Sym offset)
{
    double *strides = NEW_ARRAY(s->p->arena, double, axes.count);
    for (int k = 0; k < axes.count; k++)
        strides[k] = sym_depends_on(offset, axes.items[k]) ? typical_stride(offset, axes.items[k]) : 0;
    for (int k = 0; k < axes.count; k++) {
        for (int later = k, earlier = k - 1; strides[later] > 0 && earlier >= 0; earlier--) {
            if (strides[earlier] == 0)
                continue;
            if (strides[earlier] >= strides[later])
                break;
            Sym axis = axes.items[earlier];
            double stride = strides[earlier];
            axes.items[earlier] = axes.items[later];
            strides[earlier] = strides[later];
            axes.items[later] = axis;
            strides[later] = stride;
            later = earlier;
        }
    }
}

/* Returns all the axes, outer and inner, in the order of memory. */
static SymList order_axes(Settler *s)
{
    Kernel *kernel = s->kernel;
    SymList all = {0};
    FOR_EACH (axis, kernel->outer)
        PUSH(s->p->arena, all, *axis);
    if (kernel->product)
        return all;
    FOR_EACH (axis, kernel->inner)
        PUSH(s->p->arena, all, *axis);
    Sym offset = leading_offset(s, all);
    if (offset) {
        sort_by_stride(s, all, offset);
        sort_by_stride(s, kernel->outer, offset);
        if (kernel->form == FORM_ROW)
            sort_by_stride(s, kernel->inner, offset);
    }
    return all;
}

/* A dimension lies as far in as the innermost axis that it depends on. */
static void choose_layout(Settler *s, Store *store, const OpenStore *open, SymList order)
{
    Shape shape = open->node->shape;
    Sym *strides = NEW_ARRAY(s->p->arena, Sym, shape.rank), stride = sym_constant(s->p->table, 1);
    for (int k = order.count - 1; k >= -1; k--) {
        for (int d = shape.rank - 1; d >= 0; d--) {
            if (strides[d] ||
                (k >= 0 && (sym_is_constant(order.items[k]) || !sym_depends_on(open->coordinates[d], order.items[k]))))
                continue;
            strides[d] = stride;
            stride = sym_multiply(stride, shape.sizes[d]);
        }
    }
    plan_of(s->p, open->node)->strides = strides;
    store->index = strided_offset(s->p, open->coordinates, strides, shape.rank);
}

/* A masked load's offset may start before its buffer, so it does not set the base. */
static void rebase(Pointer *pointer, Sym *index, bool masked)
{
    if (!pointer->base)
        pointer->base = masked ? sym_constant((*index)->table, 0) : sym_host_part(*index);
    *index = sym_subtract(*index, pointer->base);
}

static void add_variable(Arena *arena, Expression *expression, Sym axis)
{
    FOR_EACH (own, expression->axes)
        if (*own == axis)
            return;
    if (!expression_depends_on(expression, axis))
        PUSH(arena, expression->variables, axis);
}

static void add_variables_of_index(const Settler *s, Expression *expression, Sym index)
{
    SymList variables = {0};
    if (index)
        sym_collect_indices(index, &variables);
    FOR_EACH (variable, variables) {
        SymList axes = {variable, 1};
        FOR_EACH (lookup, s->kernel->lookups)
            if (lookup->variable == *variable)
                axes = lookup->value->variables;
        FOR_EACH (axis, axes)
            add_variable(s->p->arena, expression, *axis);
    }
}

static void find_variables(const Settler *s, Expression *expression)
{
    Arena *arena = s->p->arena;
    SymList own_axes = expression->axes;
    /* Axes that are summed over are bound here, like a fold's own. */
    if (expression->kind == EXPRESSION_PRODUCT && s->kernel->attention)
        expression->axes = (SymList){&s->kernel->depth, 1};
    else if (expression->kind == EXPRESSION_REDUCE || expression->kind == EXPRESSION_PRODUCT ||
             expression == s->kernel->attention)
        expression->axes = s->kernel->inner;
    add_variables_of_index(s, expression, expression->index);
    add_variables_of_index(s, expression, expression->valid);
    for (int k = 0; k < expression->count; k++)
        FOR_EACH (axis, expression->operands[k]->variables)
            add_variable(arena, expression, *axis);
    if (expression->kind == EXPRESSION_SCAN)
        add_variable(arena, expression, s->kernel->inner.items[0]);
    expression->axes = own_axes;
}

void settle_axes(Partition *p, Kernel *kernel, OpenStore *open)
{
    Settler s = {p, kernel, open};
    int head = kernel->batch_rank, tail = kernel->attention ? 2 : kernel->product != NULL;
    find_slots(&s);
    split_all(&s, &kernel->outer, head, tail);
    if (kernel->form != FORM_SCAN && kernel->form != FORM_ATTENTION)
        split_all(&s, &kernel->inner, 0, 0);

    SymList order = order_axes(&s);
    for (int k = 0; k < kernel->stores.count; k++)
        if (open[k].node)
            choose_layout(&s, &kernel->stores.items[k], &open[k], order);

    find_slots(&s);
    merge_all(&s, &kernel->outer, head, tail);
    merge_all(&s, &kernel->inner, 0, 0);

    FOR_EACH (item, kernel->expressions) {
        Expression *expression = *item;
        if (expression->kind == EXPRESSION_LOAD)
            rebase(expression->pointer, &expression->index, !sym_is(expression->valid, 1));
        find_variables(&s, expression);
    }
    FOR_EACH (store, kernel->stores)
        rebase(store->pointer, &store->index, false);
}
