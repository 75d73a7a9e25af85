/* Chooses the variants of a row kernel, and the shape of each one's groups. */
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

static Sym group_count(const RowKernel *rows, const RowTiling *tiling)
{
    return run_count(rows->scheduler->table, rows->kernel->outer, row_lanes(tiling));
}

Sym runs_in_row(const RowKernel *rows, const RowTiling *tiling)
{
    return run_count(rows->scheduler->table, rows->kernel->inner, element_lanes(tiling));
}

Sym row_blocks(const RowKernel *rows, const RowTiling *tiling)
{
    return sym_divide_up_int(group_count(rows, tiling), tiling->threads / tiling->size * tiling->rounds);
}

Sym trips_in_row(const RowKernel *rows, const RowTiling *tiling)
{
    return sym_divide_up_int(runs_in_row(rows, tiling), tiling->size * tiling->copies);
}

/* Leaves room for a free length to grow beyond its typical value. */
static int64_t expected_runs(const RowKernel *rows, const RowTiling *tiling)
{
    Sym runs = runs_in_row(rows, tiling);
    int64_t roomy = larger(typical_size(runs), parameters_of(rows->scheduler)->resident_length / element_lanes(tiling));
    return larger(smaller(runs->range.maximum, roomy), 1);
}

/* The smallest group whose threads have at most `copies` runs each; but along a row, enough to coalesce; and more
 * while the device would be idle. */
static void size_group(const RowKernel *rows, RowTiling *tiling, int copies, int most_threads)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    int64_t runs = expected_runs(rows, tiling), groups = typical_size(group_count(rows, tiling));
    int64_t widest_stride = tiling->lanes > 1 ? WARP_THREADS / 2 : WARP_THREADS;
    tiling->stride = tiling->across ? (int)smaller(next_power_of_two(groups), widest_stride) : 1;
    int64_t size = next_power_of_two(divide_up(runs, copies));
    int64_t idle = smaller((int64_t)parameters->multiprocessors * parameters->threads / groups,
                           parameters->threads / tiling->stride);
    while (size < runs && size < larger(idle, WARP_THREADS / tiling->stride))
        size *= 2;
    tiling->size = (int)smaller(size, most_threads / tiling->stride);
    tiling->threads = (int)larger(tiling->size * tiling->stride, parameters->threads / 2);
}

static int affordable_copies(const RowKernel *rows, int lanes, int most)
{
    return (int)clamped(parameters_of(rows->scheduler)->unrolled_cost / (body_cost(rows->kernel) * lanes), 1, most);
}

static bool is_common(const Kernel *kernel, const Expression *expression)
{
    if (expression->kind != EXPRESSION_LOAD || expression->pointer->written || !expression->variables.count)
        return false;
    return holds_only(expression->index, kernel->inner) && holds_only(expression->valid, kernel->inner);
}

/* This takes large blocks, so it needs rows enough to give one to each multiprocessor. */
static void find_common_loads(const RowKernel *rows, RowTiling *tiling)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    int64_t per_block = parameters->sharing_rows, room = MOST_COMMON_BYTES;
    if (tiling->across || typical_size(group_count(rows, tiling)) < per_block * parameters->multiprocessors)
        return;
    FOR_EACH (each, rows->kernel->expressions) {
        int64_t bytes = (int64_t)tiling->size * tiling->copies * tiling->lanes * dtype_bytes((*each)->dtype);
        if (is_common(rows->kernel, *each) && bytes <= room) {
            PUSH(rows->scheduler->arena, tiling->common, *each);
            room -= larger(bytes, 128);
        }
    }
    if (!tiling->common.count)
        return;
    tiling->threads = (int)clamped(per_block * tiling->size, tiling->threads, parameters->resident_threads);
    tiling->rounds = (int)divide_up(per_block * tiling->size, tiling->threads);
}

/* The tiling's condition is only that the row fits. */
static bool tile_as_resident(const RowKernel *rows, RowTiling *tiling)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    int most = (int)smaller(parameters->resident_elements / tiling->lanes, 2 * parameters->loads_per_trip);
    int copies = affordable_copies(rows, tiling->lanes, most);
    size_group(rows, tiling, copies, tiling->across ? parameters->threads : parameters->resident_threads);
    int64_t needed = divide_up(expected_runs(rows, tiling), tiling->size);
    if (needed > copies)
        return false;
    tiling->resident = true;
    tiling->copies = (int)needed;
    Sym capacity = sym_constant(rows->scheduler->table, needed * tiling->size);
    tiling->condition = sym_less_equal(runs_in_row(rows, tiling), capacity);
    find_common_loads(rows, tiling);
    return true;
}

static bool should_split(const RowKernel *rows, const RowTiling *tiling)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    /* Blocks would read a row's old value while one of them replaces it. */
    FOR_EACH (store, rows->kernel->stores)
        if (store->per_row && store->pointer->read && rows->stores_elements)
            return false;
    Sym blocks = row_blocks(rows, tiling), trips = trips_in_row(rows, tiling);
    if (typical_size(blocks) < parameters->multiprocessors && typical_size(trips) >= parameters->split_trips)
        return true;
    /* A total over a free length may be small in the example and huge in use. */
    return size_at_most(blocks, 1) && !rows->stores_elements && !size_at_most(trips, INT16_MAX);
}

static void tile_as_loop(const RowKernel *rows, RowTiling *tiling)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    tiling->copies = affordable_copies(rows, tiling->lanes * (rows->store_pass + 1), parameters->loads_per_trip);
    size_group(rows, tiling, tiling->copies, parameters->threads);
    if (should_split(rows, tiling))
        tiling->parts = part_count(row_blocks(rows, tiling), trips_in_row(rows, tiling), parameters->part_trips,
                                   parameters->blocks_wanted);
}

static RowTiling start_tiling(const RowKernel *rows, bool proved)
{
    bool across = runs_across_rows(rows->kernel);
    SymList axes = across ? rows->kernel->outer : rows->kernel->inner;
    Vectors vectors = choose_vectors(rows->scheduler, rows->kernel, axes.count ? LAST(axes) : NULL, proved);
    return (RowTiling){across, vectors.lanes, .rounds = 1, .parts = sym_constant(rows->scheduler->table, 1),
                       .condition = vectors.condition};
}

RowTilingList row_tilings(const RowKernel *rows)
{
    Arena *arena = rows->scheduler->arena;
    RowTilingList tilings = {0};
    RowTiling wide = start_tiling(rows, false), resident = wide;
    Sym is_wide = wide.condition = with_narrow_indices(rows->kernel, wide.condition);
    if (tile_as_resident(rows, &resident)) {
        wide.condition = sym_and(is_wide, sym_not(resident.condition));
        resident.condition = sym_and(is_wide, resident.condition);
        PUSH(arena, tilings, resident);
    }
    if (!sym_is(wide.condition, 0)) {
        tile_as_loop(rows, &wide);
        PUSH(arena, tilings, wide);
    }
    if (!sym_is(is_wide, 1)) {
        RowTiling general = start_tiling(rows, true);
        general.condition = sym_not(is_wide);
        tile_as_loop(rows, &general);
        PUSH(arena, tilings, general);
    }
    return tilings;
}
