/* Chooses a row kernel's vector axis, its passes, what they keep for each other, and whether rows are split. */
#include <math.h>

#include "codegen/cpu/rows.h"

enum {
    KEEP_COST = 4,          /* instructions from which reloading a value beats computing it again */
    LONGEST_KEPT = 1 << 16, /* elements: longer rows, kept or prefetched, would leave the cache */
    FEW_ROWS = 16,          /* fewer than this leave threads idle, so long ones are split... */
    PART_CYCLES = 8192,     /* ...into parts of at least this much work... */
    MOST_PARTS = 64,        /* ...and at most this many */
    NEVER = INT32_MAX,
};

bool reduces_in(const RowPlan *plan, const Expression *expression, int pass)
{
    return expression->kind == EXPRESSION_REDUCE && plan->terms[expression->id].ready == pass + 1;
}

static bool computed_earlier(const RowPlan *plan, const Expression *expression, int pass)
{
    return plan->terms[expression->id].computed < pass;
}

bool is_reloaded(const RowPlan *plan, const Expression *expression, int pass)
{
    return plan->terms[expression->id].kept && computed_earlier(plan, expression, pass);
}

static void choose_axes(Scheduler *scheduler, RowPlan *plan)
{
    const Kernel *kernel = plan->kernel;
    Sym along = cheapest_axis(kernel, kernel->inner, plan->lanes);
    Sym across = cheapest_axis(kernel, kernel->outer, plan->lanes);
    plan->across = across && point_cycles(kernel, across, plan->lanes) < point_cycles(kernel, along, plan->lanes);
    plan->vector_axis = plan->across ? across : along;
    plan->cycles = point_cycles(kernel, plan->vector_axis, plan->lanes);
    plan->kept_lanes = plan->across ? plan->lanes * MOST_COPIES : 1;

    plan->inner = axes_without(scheduler->arena, kernel->inner, plan->vector_axis);
    if (along && !plan->across)
        PUSH(scheduler->arena, plan->inner, along);
    if (!plan->inner.count)
        PUSH(scheduler->arena, plan->inner, sym_constant(scheduler->table, 0));
}

/* Into how many parts each row is cut. The answer does not depend on the threads, so neither does the result. */
static int64_t count_parts(SymTable *table, const RowPlan *plan)
{
    FOR_EACH (pointer, plan->kernel->pointers)
        if ((*pointer)->read && (*pointer)->written)
            return 1;
    int64_t width = plan->across ? smaller(typical_size(sym_extent(plan->vector_axis)), plan->kept_lanes) : 1;
    int64_t tasks = divide_up(typical_size(axes_size(table, plan->kernel->outer)), width);
    double task_cycles = plan->cycles * (double)width * (double)typical_size(axes_size(table, plan->inner));
    int64_t parts = (int64_t)fmin(task_cycles / PART_CYCLES, (double)divide_up(MOST_PARTS, tasks));
    parts = smaller(parts, typical_size(sym_extent(plan->inner.items[0])));
    return tasks < FEW_ROWS && parts >= 4 ? parts : 1;
}

static void split_rows(Scheduler *scheduler, RowPlan *plan)
{
    int64_t parts = count_parts(scheduler->table, plan);
    plan->part = sym_fresh_index(sym_constant(scheduler->table, parts));
    Sym elements = sym_multiply_int(axes_size(scheduler->table, plan->kernel->outer), parts);
    FOR_EACH (each, plan->kernel->expressions) {
        if (parts == 1 || (*each)->kind != EXPRESSION_REDUCE)
            continue;
        Buffer *buffer = program_add_buffer(scheduler->program, BUFFER_TEMPORARY, (*each)->dtype, elements, "partials");
        plan->terms[(*each)->id].partials = (Pointer){buffer, sym_constant(scheduler->table, 0), true, true};
    }
}

static bool varies_in_row(const RowPlan *plan, const Expression *expression)
{
    FOR_EACH (axis, plan->kernel->inner)
        if (expression_depends_on(expression, *axis))
            return true;
    return false;
}

/* Which expressions a pass needs inside its loops, down to and including those at which it `stops`. */
static bool *needed_in(Arena *arena, const RowPlan *plan, int pass,
                       bool (*stops)(const RowPlan *, const Expression *, int))
{
    const Kernel *kernel = plan->kernel;
    bool *needed = NEW_ARRAY(arena, bool, kernel->expressions.count);
    FOR_EACH (store, kernel->stores)
        needed[store->value->id] |= pass == plan->store_pass && !store->per_row;
    for (int id = kernel->expressions.count - 1; id >= 0; id--) {
        const Expression *expression = kernel->expressions.items[id];
        needed[id] &= varies_in_row(plan, expression);
        bool inside = needed[id] && expression->kind != EXPRESSION_FOLD && !stops(plan, expression, pass);
        for (int k = 0; k < expression->count && (inside || reduces_in(plan, expression, pass)); k++)
            needed[expression->operands[k]->id] = true;
    }
    return needed;
}

static double own_cost(const RowPlan *plan, const Expression *expression)
{
    return expression->kind == EXPRESSION_FOLD ? KEEP_COST
                                               : expression_cost(expression, plan->vector_axis, plan->lanes);
}

/* Gives rows of `elements` in the scratch to the costly values that one pass computes and a later one needs. */
static void choose_kept(Arena *arena, RowPlan *plan, Sym elements)
{
    double *costs = NEW_ARRAY(arena, double, plan->kernel->expressions.count);
    for (int pass = 0; pass <= plan->store_pass; pass++) {
        const bool *needed = needed_in(arena, plan, pass, computed_earlier);
        FOR_EACH (each, plan->kernel->expressions) {
            const Expression *expression = *each;
            Term *term = &plan->terms[expression->id];
            if (!needed[expression->id] || term->kept)
                continue;
            if (term->computed == NEVER) {
                term->computed = pass;
                costs[expression->id] = own_cost(plan, expression);
                for (int k = 0; k < expression->count; k++)
                    costs[expression->id] += costs[expression->operands[k]->id];
            } else if (costs[expression->id] >= KEEP_COST) {
                costs[expression->id] = 1;
                term->kept = plan->scratch_bytes;
                Sym lines =
                    sym_divide_up_int(sym_multiply_int(elements, dtype_bytes(expression->dtype)), CACHE_LINE_BYTES);
                plan->scratch_bytes = sym_add(term->kept, sym_multiply_int(lines, CACHE_LINE_BYTES));
            }
        }
    }
}

/* Gives the costliest pass. */
static int measure_passes(Arena *arena, RowPlan *plan)
{
    int costliest = 0;
    plan->costs = NEW_ARRAY(arena, double, plan->store_pass + 1);
    for (int pass = 0; pass <= plan->store_pass; pass++) {
        const bool *needed = needed_in(arena, plan, pass, is_reloaded);
        FOR_EACH (each, plan->kernel->expressions) {
            if (needed[(*each)->id])
                plan->costs[pass] += is_reloaded(plan, *each, pass) ? 1 : own_cost(plan, *each);
            plan->costs[pass] += reduces_in(plan, *each, pass);
        }
        costliest = plan->costs[pass] > plan->costs[costliest] ? pass : costliest;
    }
    return costliest;
}

RowPlan plan_rows(Scheduler *scheduler, const Kernel *kernel, bool may_keep)
{
    Arena *arena = scheduler->arena;
    RowPlan plan = {.kernel = kernel,
                    .terms = NEW_ARRAY(arena, Term, kernel->expressions.count),
                    .lanes = kernel_lanes(kernel, scheduler->target),
                    .scratch_bytes = sym_constant(scheduler->table, 0)};
    const int *ready = number_passes(arena, kernel, &plan.store_pass);
    for (int id = 0; id < kernel->expressions.count; id++)
        plan.terms[id] = (Term){.ready = ready[id], .computed = NEVER};
    choose_axes(scheduler, &plan);
    split_rows(scheduler, &plan);

    Sym last = sym_extent(LAST(plan.inner));
    plan.kept_length = plan.across ? last : sym_multiply_int(sym_divide_up_int(last, plan.lanes), plan.lanes);
    Sym lines = axes_size(scheduler->table, (SymList){plan.inner.items, plan.inner.count - 1});
    Sym elements = sym_multiply_int(sym_multiply(lines, plan.kept_length), plan.kept_lanes);
    bool stays_in_cache = may_keep && sym_is_constant(plan.part) && typical_size(elements) <= LONGEST_KEPT;
    if (stays_in_cache)
        choose_kept(arena, &plan, elements);

    /* While a long computation runs from the cache, memory would stand idle. */
    int costliest = measure_passes(arena, &plan);
    bool has_slack = stays_in_cache && !plan.across && kernel->outer.count && plan.costs[costliest] >= LONG_CHAIN;
    plan.prefetching_pass = has_slack ? costliest : -1;
    return plan;
}
