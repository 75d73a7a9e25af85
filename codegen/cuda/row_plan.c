/* Chooses the variants of a row kernel, and the shape of each one's teams. */
#include "codegen/cuda/rows.h"

enum { MOST_COMMON_BYTES = 32 * 1024 };

RowKernel study_rows(Scheduler *scheduler, Step *step)
{
    RowKernel rows = {scheduler, step, step->kernel};
    rows.ready = number_passes(scheduler->arena, rows.kernel, &rows.store_pass);
    FOR_EACH (store, rows.kernel->stores)
        rows.stores_elements |= !store->per_row;
    return rows;
}

static Sym team_count(const RowKernel *rows, const RowPlan *plan)
{
    return run_count(rows->scheduler->table, rows->kernel->outer, row_lanes(plan));
}

Sym runs_in_row(const RowKernel *rows, const RowPlan *plan)
{
    return run_count(rows->scheduler->table, rows->kernel->inner, element_lanes(plan));
}

Sym row_blocks(const RowKernel *rows, const RowPlan *plan)
{
    return sym_divide_up_int(team_count(rows, plan), plan->threads / plan->size * plan->rounds);
}

Sym trips_in_row(const RowKernel *rows, const RowPlan *plan)
{
    return sym_divide_up_int(runs_in_row(rows, plan), plan->size * plan->copies);
}

/* Leaves room for a free length to grow beyond its typical value. */
static int64_t planned_runs(const RowKernel *rows, const RowPlan *plan)
{
    Sym runs = runs_in_row(rows, plan);
    int64_t roomy = larger(typical_size(runs), rows->scheduler->cuda_parameters->resident_length / element_lanes(plan));
    return larger(smaller(runs->range.maximum, roomy), 1);
}

/* The smallest team whose threads have at most `copies` runs each; but along a row, enough to coalesce; and more
 * while the device would be idle. */
static void size_team(const RowKernel *rows, RowPlan *plan, int copies, int most_threads)
{
    const CudaParameters *parameters = rows->scheduler->cuda_parameters;
    int64_t runs = planned_runs(rows, plan), teams = typical_size(team_count(rows, plan));
    int64_t widest_stride = plan->lanes > 1 ? WARP_THREADS / 2 : WARP_THREADS;
    plan->stride = plan->across ? (int)smaller(next_power_of_two(teams), widest_stride) : 1;
    int64_t size = next_power_of_two(divide_up(runs, copies));
    int64_t idle =
        smaller((int64_t)parameters->multiprocessors * parameters->threads / teams, parameters->threads / plan->stride);
    while (size < runs && size < larger(idle, WARP_THREADS / plan->stride))
        size *= 2;
    plan->size = (int)smaller(size, most_threads / plan->stride);
    plan->threads = (int)larger(plan->size * plan->stride, parameters->threads / 2);
}

static int affordable_copies(const RowKernel *rows, int lanes, int most)
{
    return (int)clamped(rows->scheduler->cuda_parameters->unrolled_cost / (body_cost(rows->kernel) * lanes), 1, most);
}

static bool is_common(const Kernel *kernel, const Expression *expression)
{
    if (expression->kind != EXPRESSION_LOAD || expression->pointer->written || !expression->variables.count)
        return false;
    return holds_only(expression->index, kernel->inner) && holds_only(expression->valid, kernel->inner);
}

/* This takes large blocks, so it needs rows enough to give one to each multiprocessor. */
static void find_common_loads(const RowKernel *rows, RowPlan *plan)
{
    const CudaParameters *parameters = rows->scheduler->cuda_parameters;
    int64_t per_block = parameters->sharing_rows, room = MOST_COMMON_BYTES;
    if (plan->across || typical_size(team_count(rows, plan)) < per_block * parameters->multiprocessors)
        return;
    FOR_EACH (each, rows->kernel->expressions) {
        int64_t bytes = (int64_t)plan->size * plan->copies * plan->lanes * dtype_bytes((*each)->dtype);
        if (is_common(rows->kernel, *each) && bytes <= room) {
            PUSH(rows->scheduler->arena, plan->common, *each);
            room -= larger(bytes, 128);
        }
    }
    if (!plan->common.count)
        return;
    plan->threads = (int)clamped(per_block * plan->size, plan->threads, parameters->resident_threads);
    plan->rounds = (int)divide_up(per_block * plan->size, plan->threads);
}

/* The plan's condition is only that the row fits. */
static bool plan_resident(const RowKernel *rows, RowPlan *plan)
{
    const CudaParameters *parameters = rows->scheduler->cuda_parameters;
    int most = (int)smaller(parameters->resident_elements / plan->lanes, 2 * parameters->loads_per_trip);
    int copies = affordable_copies(rows, plan->lanes, most);
    size_team(rows, plan, copies, plan->across ? parameters->threads : parameters->resident_threads);
    int64_t needed = divide_up(planned_runs(rows, plan), plan->size);
    if (needed > copies)
        return false;
    plan->resident = true;
    plan->copies = (int)needed;
    Sym capacity = sym_constant(rows->scheduler->table, needed * plan->size);
    plan->condition = sym_less_equal(runs_in_row(rows, plan), capacity);
    find_common_loads(rows, plan);
    return true;
}

static bool should_split(const RowKernel *rows, const RowPlan *plan)
{
    const CudaParameters *parameters = rows->scheduler->cuda_parameters;
    /* Blocks would read a row's old value while one of them replaces it. */
    FOR_EACH (store, rows->kernel->stores)
        if (store->per_row && store->pointer->read && rows->stores_elements)
            return false;
    Sym blocks = row_blocks(rows, plan), trips = trips_in_row(rows, plan);
    if (typical_size(blocks) < parameters->multiprocessors && typical_size(trips) >= parameters->split_trips)
        return true;
    /* A total over a free length may be small in the example and huge in use. */
    return size_at_most(blocks, 1) && !rows->stores_elements && !size_at_most(trips, INT16_MAX);
}

static void plan_loop(const RowKernel *rows, RowPlan *plan)
{
    const CudaParameters *parameters = rows->scheduler->cuda_parameters;
    plan->copies = affordable_copies(rows, plan->lanes * (rows->store_pass + 1), parameters->loads_per_trip);
    size_team(rows, plan, plan->copies, parameters->threads);
    if (should_split(rows, plan))
        plan->parts = part_count(row_blocks(rows, plan), trips_in_row(rows, plan), parameters->part_trips,
                                 parameters->blocks_wanted);
}

static RowPlan start_plan(const RowKernel *rows, bool proved)
{
    bool across = runs_across_rows(rows->kernel);
    SymList axes = across ? rows->kernel->outer : rows->kernel->inner;
    Vectors vectors = choose_vectors(rows->scheduler, rows->kernel, axes.count ? LAST(axes) : NULL, proved);
    return (RowPlan){across, vectors.lanes, .rounds = 1, .parts = sym_constant(rows->scheduler->table, 1),
                     .condition = vectors.condition};
}

RowPlanList plan_row_variants(const RowKernel *rows)
{
    Arena *arena = rows->scheduler->arena;
    RowPlanList plans = {0};
    RowPlan wide = start_plan(rows, false), resident = wide;
    Sym is_wide = wide.condition = with_narrow_indices(rows->kernel, wide.condition);
    if (plan_resident(rows, &resident)) {
        wide.condition = sym_and(is_wide, sym_not(resident.condition));
        resident.condition = sym_and(is_wide, resident.condition);
        PUSH(arena, plans, resident);
    }
    if (!sym_is(wide.condition, 0)) {
        plan_loop(rows, &wide);
        PUSH(arena, plans, wide);
    }
    if (!sym_is(is_wide, 1)) {
        RowPlan general = start_plan(rows, true);
        general.condition = sym_not(is_wide);
        plan_loop(rows, &general);
        PUSH(arena, plans, general);
    }
    return plans;
}
