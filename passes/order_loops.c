/* Gives each kernel the axes that suit its memory: in the order of their strides, split where that removes a division,
 * and merged where they run on. Then each pointer takes the part of its indices that the host can compute. */
#include "passes/order_loops.h"

#include <math.h>

#include "passes/pass.h"

enum { MOST_SPLITS = 12, SHORTEST_SPLIT = 4 };

typedef struct {
    Arena *arena;
    SymTable *table;
    Kernel *kernel;
    LIST(Sym *) slots; /* every index expression of the kernel */
} Settler;

static void find_slots(Settler *s)
{
    Arena *arena = s->arena;
    s->slots.count = 0;
    FOR_EACH (expression, s->kernel->expressions) {
        if ((*expression)->index)
            PUSH(arena, s->slots, &(*expression)->index);
        if ((*expression)->valid && (*expression)->valid->indices)
            PUSH(arena, s->slots, &(*expression)->valid);
    }
    FOR_EACH (store, s->kernel->stores) {
        PUSH(arena, s->slots, &store->index);
        if (store->valid)
            PUSH(arena, s->slots, &store->valid);
    }
}

/* Replaces `count` axes from `position` on. */
static void splice(Settler *s, SymList *axes, int position, int count, const Sym *replacements, int replacement_count)
{
    SymList spliced = {0};
    for (int k = 0; k < axes->count; k++) {
        for (int r = 0; k == position && r < replacement_count; r++)
            PUSH(s->arena, spliced, replacements[r]);
        if (k < position || k >= position + count)
            PUSH(s->arena, spliced, axes->items[k]);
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
    Sym replacements[2] = {sym_constant(s->table, 0), merged};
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

void split_outer_axes(Program *program, Kernel *kernel)
{
    Settler s = {program->arena, program->graph->table, kernel};
    sym_restart_indices(s.table, kernel->index_count);
    find_slots(&s);
    split_all(&s, &kernel->outer, 0, 0);
    kernel->index_count = sym_restart_indices(s.table, 0);
}

static void merge_all(Settler *s, SymList *axes, int head, int tail)
{
    for (int position = axes->count - tail - 2; position >= head; position--)
        merge_axes(s, axes, position);
}

static double footprint(Sym offset, SymList axes)
{
    double elements = 1;
    FOR_EACH (axis, axes)
        if (sym_depends_on(offset, *axis))
            elements *= fmax(count_points((SymList){axis, 1}, sym_likely), 2);
    return elements;
}

/* The access that the loops should follow. Values lie as what they are made from does, so for a pointwise kernel that
 * is a store, and one of the run's own before one that the caller dictates. For others it is the largest load, and
 * among equals one of something that the run made. */
static Sym leading_offset(const Kernel *kernel)
{
    Sym best = NULL;
    double best_weight = 0;
    for (int k = kernel->stores.count - 1; k >= 0 && kernel->form == FORM_POINTWISE; k--) {
        const Store *store = &kernel->stores.items[k];
        double weight = store->pointer->buffer->kind == BUFFER_TEMPORARY ? 2 : 1;
        best = weight >= best_weight ? store->index : best;
        best_weight = fmax(weight, best_weight);
    }
    for (int k = 0; k < kernel->expressions.count && kernel->form != FORM_POINTWISE; k++) {
        const Expression *load = kernel->expressions.items[k];
        if (load->kind != EXPRESSION_LOAD)
            continue;
        double weight = footprint(load->index, kernel->outer) * footprint(load->index, kernel->inner) *
                        (load->pointer->buffer->kind == BUFFER_TEMPORARY ? 1.5 : 1);
        best = weight > best_weight ? load->index : best;
        best_weight = fmax(weight, best_weight);
    }
    return best;
}

static void sort_axes(SymList axes, Sym offset)
{
    if (axes.count < 2 || !offset)
        return;
    int order[axes.count];
    double strides[axes.count];
    Sym before[axes.count];
    for (int k = 0; k < axes.count; k++) {
        order[k] = k;
        before[k] = axes.items[k];
        strides[k] = index_stride(offset, axes.items[k]);
    }
    sort_by_stride(order, strides, axes.count);
    for (int k = 0; k < axes.count; k++)
        axes.items[k] = before[order[k]];
}

/* A masked access's offset may start before its buffer, so it does not set the base. */
static void rebase(Pointer *pointer, Sym *index, bool masked)
{
    if (!pointer->base)
        pointer->base = masked ? sym_constant((*index)->table, 0) : sym_host_part(*index);
    *index = sym_subtract(*index, pointer->base);
}

static void rebase_all(const Settler *s)
{
    FOR_EACH (pointer, s->kernel->pointers)
        (*pointer)->base = NULL;
    FOR_EACH (expression, s->kernel->expressions)
        if ((*expression)->kind == EXPRESSION_LOAD)
            rebase((*expression)->pointer, &(*expression)->index, !sym_is((*expression)->valid, 1));
    FOR_EACH (store, s->kernel->stores)
        rebase(store->pointer, &store->index, store->valid);
}

static void order_loops(Step *step, void *context)
{
    Settler *s = context;
    Kernel *kernel = s->kernel = step->kernel;
    if (!kernel)
        return;
    bool is_chain = chained_matmul(kernel);
    int head = kernel->batch_rank, tail = (kernel->form == FORM_TILE) + is_chain;
    sym_restart_indices(s->table, kernel->index_count);
    find_slots(s);
    split_all(s, &kernel->outer, head, tail);
    if (kernel->form != FORM_SCAN && !is_chain)
        split_all(s, &kernel->inner, 0, 0);
    if (kernel->form != FORM_TILE) {
        Sym offset = leading_offset(kernel);
        sort_axes(kernel->outer, offset);
        sort_axes(kernel->inner, kernel->form == FORM_ROW ? offset : NULL);
    }
    merge_all(s, &kernel->outer, head, tail);
    merge_all(s, &kernel->inner, 0, 0);
    for (int k = count_chained(kernel); k < kernel->matmuls.count; k++)
        kernel->matmuls.items[k].result->axes = kernel->inner;
    rebase_all(s);
    kernel->index_count = sym_restart_indices(s->table, 0);
}

bool pass_order_loops(Unit *unit)
{
    Program *program = unit->program;
    program_walk(program, order_loops, &(Settler){program->arena, program->graph->table});
    return true;
}
