/* Pointwise kernels: vectors along one axis, in tiles when some access runs along another. */
#include <math.h>

#include "codegen/cpu/cpu.h"

enum {
    LONGEST_UNROLLED = 6,
    MOST_UNROLLED = 2,
    SMALL_FOLD = 9,
    FAR_BYTES = 1 << 20, /* a smaller buffer is likely to be in the second cache */
    LEAD_VECTORS = 4,    /* from a prefetch to its load */
};

/* An axis along which the access runs through memory, if vectors have to step across that. */
static Sym crossing_axis(SymList axes, Sym index, Sym vector_axis)
{
    if (!sym_depends_on(index, vector_axis) || is_contiguous(index, vector_axis))
        return NULL;
    FOR_EACH (axis, axes)
        if (runs_through_memory(index, *axis))
            return *axis;
    return NULL;
}

static Sym tiled_axis(const Kernel *kernel, SymList axes, Sym vector_axis)
{
    Sym axis = NULL;
    FOR_EACH (store, kernel->stores)
        if (!axis)
            axis = crossing_axis(axes, store->index, vector_axis);
    FOR_EACH (expression, kernel->expressions)
        if (!axis && (*expression)->kind == EXPRESSION_LOAD)
            axis = crossing_axis(axes, (*expression)->index, vector_axis);
    return axis;
}

/* Each step of a fold waits for the one before, so several vectors go through it side by side. */
static int vectors_in_flight(const Scheduler *scheduler, const Kernel *kernel)
{
    double cost = 0;
    bool has_long_chain = false;
    FOR_EACH (each, kernel->expressions) {
        if ((*each)->kind == EXPRESSION_FOLD)
            return size_at_most(axes_size(scheduler->table, (*each)->axes), SMALL_FOLD) ? 4 : 2;
        cost += expression_cost(*each, NULL, 1);
        has_long_chain |= expression_cost(*each, NULL, 1) >= LONG_CHAIN;
    }
    return has_long_chain ? copies_for_cost(scheduler->target, cost) : 1;
}

/* A short axis that chooses among formulas over the same loads, as the rows of a small constant matrix do. Unrolling
 * it folds the choices away and shares the loads. */
static bool chooses_formulas(const Kernel *kernel, Sym axis)
{
    if (!sym_is_constant(sym_extent(axis)) || sym_extent(axis)->value > LONGEST_UNROLLED)
        return false;
    int choices = 0, balance = 0;
    FOR_EACH (each, kernel->expressions) {
        bool varies = expression_depends_on(*each, axis);
        choices += (*each)->kind == EXPRESSION_INDEX && varies && (*each)->variables.count == 1;
        if ((*each)->kind == EXPRESSION_LOAD)
            balance += varies ? -1 : 1;
    }
    return choices > 1 && balance > 1;
}

typedef struct {
    SymList unrolled;
    LIST(Expression) shared, own; /* accesses of a later point: for all the copies, and for each */
} Body;

static void store_unrolled(Point *point, const Body *body, int depth)
{
    if (depth == body->unrolled.count) {
        FOR_EACH (access, body->own)
            kir_prefetch(lower_address(point, access), FIRST_CACHE);
        lower_stores(point, false);
        return;
    }
    Sym axis = body->unrolled.items[depth];
    lower_invariants(point);
    for (int64_t k = 0; k < sym_extent(axis)->value; k++) {
        Point *copy = point_child(point);
        point_bind(copy, axis, sym_constant(axis->table, k));
        store_unrolled(copy, body, depth + 1);
    }
}

static void store_point(Point *point, void *context)
{
    const Body *body = context;
    FOR_EACH (access, body->shared)
        kir_prefetch(lower_address(point, access), FIRST_CACHE);
    store_unrolled(point, body, 0);
}

static bool is_loaded(const Kernel *kernel, const Pointer *pointer, Sym index)
{
    FOR_EACH (each, kernel->expressions)
        if ((*each)->pointer == pointer && (*each)->index == index)
            return true;
    return false;
}

static void plan_prefetch(Arena *arena, const Kernel *kernel, const Sweep *sweep, Body *body, Pointer *pointer,
                          Sym index)
{
    SymList others = axes_without(arena, sweep->axes, sweep->vector_axis);
    Sym along = LAST(others), stride, rest;
    FOR_EACH (lookup, kernel->lookups)
        if (sym_depends_on(index, lookup->variable))
            return;
    if (!is_contiguous(index, sweep->vector_axis) ||
        likely_size(pointer->buffer->elements) < FAR_BYTES / dtype_bytes(pointer->buffer->dtype) ||
        !sym_split_linear(index, along, &stride, &rest) || is_loaded(kernel, pointer, sym_add(index, stride)))
        return;
    int64_t vectors = divide_up(larger(likely_size(sym_extent(sweep->vector_axis)), 1), sweep->stride.lanes);
    Sym later = sym_add(index, sym_multiply_int(stride, divide_up(LEAD_VECTORS, vectors)));
    Expression access = {EXPRESSION_LOAD, .pointer = pointer, .index = later};
    FOR_EACH (axis, body->unrolled) {
        if (sym_depends_on(index, *axis)) {
            PUSH(arena, body->own, access);
            return;
        }
    }
    PUSH(arena, body->shared, access);
}

/* An unrolled body touches dozens of lines in an order that the hardware does not foresee, and is too long for the next
 * point's accesses to start meanwhile. So it fetches the lines that a later point is the first to touch. */
static void choose_prefetches(Arena *arena, const Kernel *kernel, const Sweep *sweep, Body *body)
{
    if (!body->unrolled.count || !sweep->vector_axis || sweep->axes.count < 2 || sweep->tiled_axis)
        return;
    FOR_EACH (each, kernel->expressions)
        if ((*each)->kind == EXPRESSION_LOAD)
            plan_prefetch(arena, kernel, sweep, body, (*each)->pointer, (*each)->index);
    FOR_EACH (store, kernel->stores)
        plan_prefetch(arena, kernel, sweep, body, store->pointer, store->index);
}

void schedule_pointwise(Scheduler *scheduler, Step *step, Sym condition)
{
    const Kernel *kernel = step->kernel;
    SymList unrolled = {0}, looped = {0};
    FOR_EACH (axis, kernel->outer) {
        if (unrolled.count < MOST_UNROLLED && chooses_formulas(kernel, *axis))
            PUSH(scheduler->arena, unrolled, *axis);
        else
            PUSH(scheduler->arena, looped, *axis);
    }

    int lanes = kernel_lanes(kernel, scheduler->target);
    Sweep sweep = {.axes = looped, .vector_axis = cheapest_axis(kernel, looped, lanes)};
    sweep.tiled_axis = sweep.vector_axis ? tiled_axis(kernel, looped, sweep.vector_axis) : NULL;
    lanes = sweep.tiled_axis ? (int)smaller(lanes, TILE_STEPS) : lanes; /* bytes are transposed in squares too */
    sweep.stride =
        (Stride){lanes, sweep.tiled_axis || scheduler->is_cold ? 1 : vectors_in_flight(scheduler, kernel), true};
    double cycles = point_cycles(kernel, sweep.vector_axis, lanes);
    sweep.cycles = cycles * (double)likely_size(axes_size(scheduler->table, unrolled));

    Lowering *lowering = schedule_begin(scheduler, kernel);
    lower_assume(lowering, condition);
    Body body = {unrolled};
    if (!scheduler->is_cold)
        choose_prefetches(scheduler->arena, kernel, &sweep, &body);
    sweep_tasks(lowering, sweep, store_point, &body);
    lowering->launch.work =
        launch_work(axes_size(scheduler->table, kernel->outer), fmax(cycles, traffic_cycles(kernel)));
    schedule_finish(scheduler, step, lowering, "pointwise");
}
