/* Chooses a row kernel's vector axis, its passes, what they keep for each other, and whether rows are split. */
#include <math.h>

#include "codegen/cpu/rows.h"

enum {
    KEEP_COST = 4,          /* instructions from which reloading a value beats computing it again */
    LONGEST_KEPT = 1 << 16, /* elements: longer rows, kept or prefetched, would leave the cache */
    FEW_ROWS = 16,          /* fewer than this leave threads idle, so long ones are split... */
    PART_CYCLES = 8192,     /* ...into parts of at least this much work... */
    MOST_PARTS = 64,        /* ...and at most this many */
    FEWEST_PARTS = 4,
    MANY_VECTORS = 4,
    NEVER = INT32_MAX,
};

bool reduces_in(const RowTiling *tiling, const Expression *expression, int pass)
{
    return expression->kind == EXPRESSION_REDUCE && tiling->terms[expression->id].ready == pass + 1;
}

static bool computed_earlier(const RowTiling *tiling, const Expression *expression, int pass)
{
    return tiling->terms[expression->id].computed < pass;
}

bool is_reloaded(const RowTiling *tiling, const Expression *expression, int pass)
{
    return tiling->terms[expression->id].kept && computed_earlier(tiling, expression, pass);
}

static void choose_axes(Scheduler *scheduler, RowTiling *tiling, bool swaps)
{
    const Kernel *kernel = tiling->kernel;
    Sym along = cheapest_axis(kernel, kernel->inner, tiling->lanes);
    Sym across = cheapest_axis(kernel, kernel->outer, tiling->lanes);
    tiling->across = across && point_cycles(kernel, across, tiling->lanes) < point_cycles(kernel, along, tiling->lanes);
    tiling->across ^= swaps;
    tiling->vector_axis = tiling->across ? across : along;
    tiling->other_axis = tiling->across ? along : across;
    tiling->cycles = point_cycles(kernel, tiling->vector_axis, tiling->lanes);
    tiling->kept_lanes = tiling->across ? tiling->lanes * MOST_COPIES : 1;

    tiling->inner = axes_without(scheduler->arena, kernel->inner, tiling->vector_axis);
    if (along && !tiling->across)
        PUSH(scheduler->arena, tiling->inner, along);
    if (!tiling->inner.count)
        PUSH(scheduler->arena, tiling->inner, sym_constant(scheduler->table, 0));
}

/* Gathers along the other axis are slow, but fill all their lanes. */
Sym wastes_lanes(const RowTiling *tiling)
{
    SymTable *table = tiling->part->table;
    int limit = tiling->lanes / (tiling->across ? 8 : 2);
    if (!tiling->vector_axis || !tiling->other_axis || !may_be_few(sym_extent(tiling->vector_axis), limit) ||
        (!tiling->across && tiling->inner.count > 1))
        return sym_constant(table, 0);
    return sym_and(sym_less_equal(sym_extent(tiling->vector_axis), sym_constant(table, limit)),
                   sym_less_equal(sym_constant(table, MANY_VECTORS * tiling->lanes), sym_extent(tiling->other_axis)));
}

/* The parts do not depend on the threads, so neither does the result. */
Sym wastes_threads(const RowTiling *tiling, Sym *parts)
{
    SymTable *table = tiling->part->table;
    FOR_EACH (pointer, tiling->kernel->pointers)
        if ((*pointer)->read && (*pointer)->written)
            return sym_constant(table, 0);
    int64_t width = tiling->across ? smaller(likely_size(sym_extent(tiling->vector_axis)), tiling->kept_lanes) : 1;
    Sym tasks = sym_divide_up_int(axes_size(table, tiling->kernel->outer), width), one = sym_constant(table, 1);
    Sym length = axes_size(table, tiling->inner), first = sym_extent(tiling->inner.items[0]);
    int64_t shortest = (int64_t)ceil(PART_CYCLES / (tiling->cycles * (double)width));
    Sym wanted = sym_divide_up(sym_constant(table, MOST_PARTS), sym_maximum(tasks, one));
    *parts = sym_maximum(sym_minimum(sym_minimum(sym_divide_int(length, shortest), wanted), first), one);
    Sym is_long = sym_and(sym_less_equal(sym_constant(table, FEWEST_PARTS * shortest), length),
                          sym_less_equal(sym_constant(table, FEWEST_PARTS), first));
    return sym_and(sym_less(tasks, sym_constant(table, FEW_ROWS)), is_long);
}

static void split_rows(Scheduler *scheduler, RowTiling *tiling, Sym parts)
{
    tiling->part = parts ? sym_fresh_index(parts) : sym_constant(scheduler->table, 0);
    if (!parts)
        return;
    /* The most that wastes_threads allows, so that sizes which are not split reserve no more. */
    Sym elements = sym_multiply(axes_size(scheduler->table, tiling->kernel->outer), parts);
    if (!sym_is_constant(elements))
        elements = sym_constant(scheduler->table, (int64_t)(MOST_PARTS + FEW_ROWS) * tiling->kept_lanes);
    FOR_EACH (each, tiling->kernel->expressions) {
        if ((*each)->kind != EXPRESSION_REDUCE)
            continue;
        Buffer *buffer = schedule_temporary(scheduler, (*each)->dtype, elements);
        tiling->terms[(*each)->id].partials = (Pointer){buffer, sym_constant(scheduler->table, 0), true, true};
    }
}

static bool varies_in_row(const RowTiling *tiling, const Expression *expression)
{
    FOR_EACH (axis, tiling->kernel->inner)
        if (expression_depends_on(expression, *axis))
            return true;
    return false;
}

/* Which expressions a pass needs inside its loops, down to and including those at which it `stops`. */
static bool *needed_in(Arena *arena, const RowTiling *tiling, int pass,
                       bool (*stops)(const RowTiling *, const Expression *, int))
{
    const Kernel *kernel = tiling->kernel;
    bool *needed = NEW_ARRAY(arena, bool, kernel->expressions.count);
    FOR_EACH (store, kernel->stores)
        needed[store->value->id] |= pass == tiling->store_pass && !store->per_row;
    for (int id = kernel->expressions.count - 1; id >= 0; id--) {
        const Expression *expression = kernel->expressions.items[id];
        needed[id] &= varies_in_row(tiling, expression);
        bool inside = needed[id] && expression->kind != EXPRESSION_FOLD && !stops(tiling, expression, pass);
        for (int k = 0; k < expression->count && (inside || reduces_in(tiling, expression, pass)); k++)
            needed[expression->operands[k]->id] = true;
    }
    return needed;
}

static double own_cost(const RowTiling *tiling, const Expression *expression)
{
    return expression->kind == EXPRESSION_FOLD ? KEEP_COST
                                               : expression_cost(expression, tiling->vector_axis, tiling->lanes);
}

/* Gives rows of `elements` in the scratch to the costly values that one pass computes and a later one needs. */
static void choose_kept(Arena *arena, RowTiling *tiling, Sym elements)
{
    double *costs = NEW_ARRAY(arena, double, tiling->kernel->expressions.count);
    for (int pass = 0; pass <= tiling->store_pass; pass++) {
        const bool *needed = needed_in(arena, tiling, pass, computed_earlier);
        FOR_EACH (each, tiling->kernel->expressions) {
            const Expression *expression = *each;
            Term *term = &tiling->terms[expression->id];
            if (!needed[expression->id] || term->kept)
                continue;
            if (term->computed == NEVER) {
                term->computed = pass;
                costs[expression->id] = own_cost(tiling, expression);
                for (int k = 0; k < expression->count; k++)
                    costs[expression->id] += costs[expression->operands[k]->id];
            } else if (costs[expression->id] >= KEEP_COST) {
                costs[expression->id] = 1;
                term->kept = tiling->scratch_bytes;
                Sym lines =
                    sym_divide_up_int(sym_multiply_int(elements, dtype_bytes(expression->dtype)), CACHE_LINE_BYTES);
                tiling->scratch_bytes = sym_add(term->kept, sym_multiply_int(lines, CACHE_LINE_BYTES));
            }
        }
    }
}

/* Gives the costliest pass. */
static int measure_passes(Arena *arena, RowTiling *tiling)
{
    int costliest = 0;
    tiling->costs = NEW_ARRAY(arena, double, tiling->store_pass + 1);
    for (int pass = 0; pass <= tiling->store_pass; pass++) {
        const bool *needed = needed_in(arena, tiling, pass, is_reloaded);
        FOR_EACH (each, tiling->kernel->expressions) {
            if (needed[(*each)->id])
                tiling->costs[pass] += is_reloaded(tiling, *each, pass) ? 1 : own_cost(tiling, *each);
            tiling->costs[pass] += reduces_in(tiling, *each, pass);
        }
        costliest = tiling->costs[pass] > tiling->costs[costliest] ? pass : costliest;
    }
    return costliest;
}

RowTiling tile_rows_of(Scheduler *scheduler, const Kernel *kernel, RowForm form)
{
    Arena *arena = scheduler->arena;
    RowTiling tiling = {.kernel = kernel,
                        .terms = NEW_ARRAY(arena, Term, kernel->expressions.count),
                        .lanes = kernel_lanes(kernel, scheduler->target),
                        .scratch_bytes = sym_constant(scheduler->table, 0)};
    const int *ready = number_passes(arena, kernel, &tiling.store_pass);
    for (int id = 0; id < kernel->expressions.count; id++)
        tiling.terms[id] = (Term){.ready = ready[id], .computed = NEVER};
    choose_axes(scheduler, &tiling, form.swaps_axes);
    split_rows(scheduler, &tiling, form.parts);

    Sym last = sym_extent(LAST(tiling.inner));
    tiling.kept_length = tiling.across ? last : sym_multiply_int(sym_divide_up_int(last, tiling.lanes), tiling.lanes);
    Sym lines = axes_size(scheduler->table, (SymList){tiling.inner.items, tiling.inner.count - 1});
    Sym elements = sym_multiply_int(sym_multiply(lines, tiling.kept_length), tiling.kept_lanes);
    bool stays_in_cache = !form.keeps_nothing && !form.parts && likely_size(elements) <= LONGEST_KEPT;
    if (stays_in_cache)
        choose_kept(arena, &tiling, elements);

    /* While a long computation runs from the cache, memory would stand idle. */
    int costliest = measure_passes(arena, &tiling);
    bool has_slack = stays_in_cache && !tiling.across && kernel->outer.count && tiling.costs[costliest] >= LONG_CHAIN;
    tiling.prefetching_pass = has_slack ? costliest : -1;
    return tiling;
}
