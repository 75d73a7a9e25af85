/* Chooses the variants of a row kernel, and the shape of each one's groups. */
#include "codegen/cuda/rows.h"

enum {
    MOST_COMMON_BYTES = 32 * 1024,
    SHORT_ROW = 32, /* elements, which get a launch of their own when the length is free */
    SHORT_ROW_THREADS = 4,
    FEW_COLUMNS = 4, /* likewise, of rows that memory runs across */
    MANY_ROWS = 1 << 16,
};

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

/* Leaves room for a free length to grow beyond its likely value. */
static int64_t expected_runs(const RowKernel *rows, const RowTiling *tiling)
{
    Sym runs = runs_in_row(rows, tiling);
    int64_t roomy = larger(likely_size(runs), parameters_of(rows->scheduler)->resident_length / element_lanes(tiling));
    return larger(smaller(runs->range.maximum, roomy), 1);
}

/* The smallest group whose threads have at most `copies` runs each; but along a row, enough to coalesce; and more
 * while the device would be idle. */
static void size_group(const RowKernel *rows, RowTiling *tiling, int copies, int most_threads)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    int64_t runs = tiling->runs, groups = tiling->groups;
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
    if (tiling->across || likely_size(group_count(rows, tiling)) < per_block * parameters->multiprocessors)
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

/* With at most so many elements in a thread. The tiling's condition is only that the row fits. */
static bool tile_as_resident(const RowKernel *rows, RowTiling *tiling, int elements)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    int most = (int)clamped(elements / tiling->lanes, 1, 2 * parameters->loads_per_trip);
    int copies = affordable_copies(rows, tiling->lanes, most);
    size_group(rows, tiling, copies, tiling->across ? parameters->threads : parameters->resident_threads);
    int64_t needed = divide_up(tiling->runs, tiling->size);
    if (needed > copies)
        return false;
    tiling->resident = true;
    tiling->copies = (int)needed;
    Sym capacity = sym_constant(rows->scheduler->table, needed * tiling->size);
    tiling->condition = sym_less_equal(runs_in_row(rows, tiling), capacity);
    find_common_loads(rows, tiling);
    return true;
}

/* Blocks would read a row's old value while one of them replaces it. */
static bool can_split(const RowKernel *rows)
{
    FOR_EACH (store, rows->kernel->stores)
        if (store->per_row && store->pointer->read && rows->stores_elements)
            return false;
    return true;
}

static Sym gains_by_split(const RowKernel *rows, const RowTiling *tiling)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    SymTable *table = rows->scheduler->table;
    Sym blocks = row_blocks(rows, tiling), trips = trips_in_row(rows, tiling);
    if (!can_split(rows) || blocks->late || trips->late)
        return sym_constant(table, 0);
    return sym_and(sym_less(blocks, sym_constant(table, parameters->multiprocessors)),
                   sym_less_equal(sym_constant(table, parameters->split_trips), trips));
}

static void split_rows(const RowKernel *rows, RowTiling *tiling)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    tiling->parts = part_count(row_blocks(rows, tiling), trips_in_row(rows, tiling), parameters->part_trips,
                               parameters->blocks_wanted);
}

static RowTiling as_loop(const RowKernel *rows, RowTiling tiling)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    tiling.copies = affordable_copies(rows, tiling.lanes * (rows->store_pass + 1), parameters->loads_per_trip);
    size_group(rows, &tiling, tiling.copies, parameters->threads);
    return tiling;
}

/* A loop gets the rows that have outgrown the registers. */
static RowTiling for_longer_rows(const RowKernel *rows, RowTiling tiling)
{
    enum { GROWTH = 4 };
    if (!tiling.across && tiling.runs <= runs_in_row(rows, &tiling)->range.maximum / GROWTH)
        tiling.runs *= GROWTH;
    return tiling;
}

static RowTiling start_tiling(const RowKernel *rows, bool across, bool proved)
{
    SymList axes = across ? rows->kernel->outer : rows->kernel->inner;
    Vectors vectors = choose_vectors(rows->scheduler, rows->kernel, axes.count ? LAST(axes) : NULL, proved);
    RowTiling tiling = {across, vectors.lanes, .rounds = 1, .parts = sym_constant(rows->scheduler->table, 1),
                        .condition = vectors.condition};
    tiling.runs = expected_runs(rows, &tiling);
    Sym groups = group_count(rows, &tiling);
    /* A small group along a row has its loads in flight at once and may be split, so it loses little on few rows. */
    tiling.groups = across ? likely_size(groups) : clamped(MANY_ROWS, likely_size(groups), groups->range.maximum);
    return tiling;
}

typedef struct {
    const RowKernel *rows;
    RowTilingList tilings;
    Sym rest; /* the sizes that none of them takes */
} Choice;

static void offer(Choice *choice, RowTiling tiling, Sym suits)
{
    tiling.condition = take_sizes(&choice->rest, suits);
    if (!sym_is(tiling.condition, 0))
        PUSH(choice->rows->scheduler->arena, choice->tilings, tiling);
}

/* The groups that suit a moderate length would be mostly idle. */
static void offer_short_rows(Choice *choice, RowTiling tiling)
{
    const RowKernel *rows = choice->rows;
    Sym length = axes_size(rows->scheduler->table, rows->kernel->inner);
    if (!may_be_few(length, SHORT_ROW / 4) || size_at_most(length, SHORT_ROW) ||
        size_at_most(group_count(rows, &tiling), parameters_of(rows->scheduler)->blocks_wanted))
        return;
    tiling = as_loop(rows, tiling);
    tiling.size = tiling.across ? 1 : SHORT_ROW_THREADS;
    tiling.copies = 1;
    offer(choice, tiling,
          with_narrow_indices(rows->kernel, sym_less_equal(length, sym_constant(length->table, SHORT_ROW))));
}

/* Likewise the threads that lie across the rows, if those turn out to be few. */
static void offer_few_columns(Choice *choice, RowTiling tiling)
{
    const RowKernel *rows = choice->rows;
    Sym groups = group_count(rows, &tiling);
    if (!tiling.across || !may_be_few(groups, FEW_COLUMNS) || tiling.groups <= 2 * FEW_COLUMNS)
        return;
    tiling.groups = FEW_COLUMNS;
    tiling = as_loop(rows, tiling);
    split_rows(rows, &tiling);
    Sym are_few = sym_less_equal(groups, sym_constant(groups->table, FEW_COLUMNS));
    offer(choice, tiling, with_narrow_indices(rows->kernel, sym_and(are_few, gains_by_split(rows, &tiling))));
}

/* Blocks that share loads are large, so their threads take half as much of a row, or only one would be resident. */
static void offer_resident(Choice *choice, RowTiling tiling, Sym condition)
{
    int elements = parameters_of(choice->rows->scheduler)->resident_elements;
    RowTiling lean = tiling;
    if (tile_as_resident(choice->rows, &lean, elements / 2) && lean.common.count)
        offer(choice, lean, sym_and(condition, lean.condition));
    else if (tile_as_resident(choice->rows, &tiling, elements))
        offer(choice, tiling, sym_and(condition, tiling.condition));
}

static void offer_split(Choice *choice, RowTiling tiling, Sym condition)
{
    split_rows(choice->rows, &tiling);
    offer(choice, tiling, sym_and(condition, gains_by_split(choice->rows, &tiling)));
}

RowTilingList row_tilings(const RowKernel *rows)
{
    Sym always = sym_constant(rows->scheduler->table, 1);
    Choice choice = {rows, .rest = always};
    bool across = runs_across_rows(rows->kernel);
    RowTiling wide = start_tiling(rows, across, false), general = start_tiling(rows, across, true);
    Sym is_wide = with_narrow_indices(rows->kernel, wide.condition);
    offer_short_rows(&choice, general);
    offer_resident(&choice, wide, is_wide);
    if (general.lanes < wide.lanes && !across)
        offer_resident(&choice, general, with_narrow_indices(rows->kernel, sym_not(wide.condition)));
    offer_few_columns(&choice, general);
    wide = as_loop(rows, for_longer_rows(rows, wide));
    general = as_loop(rows, for_longer_rows(rows, general));
    /* A split takes a launch for each pass, so it gets wide accesses of its own only where it is to be expected. */
    bool is_total = size_at_most(row_blocks(rows, &wide), 1) && !rows->stores_elements;
    if (!sym_is(is_wide, 1) && (is_total || sym_likely(gains_by_split(rows, &wide))))
        offer_split(&choice, wide, is_wide);
    offer_split(&choice, general, always);
    offer(&choice, wide, is_wide);
    offer(&choice, general, always);
    return choice.tilings;
}

RowTiling tile_over_block(const RowKernel *rows)
{
    const CudaParameters *parameters = parameters_of(rows->scheduler);
    RowTiling tiling = start_tiling(rows, false, true);
    tiling.size = tiling.threads = parameters->threads;
    tiling.stride = 1;
    int64_t needed = divide_up(larger(runs_in_row(rows, &tiling)->range.maximum, 1), tiling.size);
    tiling.resident = needed <= affordable_copies(rows, tiling.lanes, parameters->resident_elements / tiling.lanes);
    tiling.copies = tiling.resident ? (int)needed : 1;
    return tiling;
}
