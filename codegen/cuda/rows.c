/* Row kernels. A group of threads shares a row, and walks it once for each round of reductions that depend on earlier
 * ones and once more for the stores; these walks are its passes. A row that fits stays in the group's registers. A few
 * long rows are split over blocks, with a launch for each pass. */
#include "codegen/cuda/rows.h"

/* One launch in the making. */
typedef struct {
    const RowKernel *source;
    const Kernel *kernel;
    RowTiling tiling;
    Buffer **partials; /* by reduction, when rows are split: a value for each part of each row */
    Lowering *lowering;
    ThreadGroup group;
    Point *row;
    Sym part;
    Point **held;     /* the runs of a resident row */
    KirValue *common; /* for each of the tiling's common loads, its copy in shared memory */
} Rows;

static bool reduces_in(const Rows *rows, const Expression *expression, int pass)
{
    return expression->kind == EXPRESSION_REDUCE && rows->source->ready[expression->id] == pass + 1;
}

static Sym run_number(const Rows *rows, Sym trip, int copy)
{
    Sym position = sym_add_int(sym_multiply_int(trip, rows->tiling.copies), copy);
    return sym_add(sym_multiply_int(position, rows->tiling.size), rows->group.member);
}

static Point **points_of_trip(const Rows *rows, Sym trip)
{
    Point **points = NEW_ARRAY(rows->lowering->arena, Point *, rows->tiling.copies);
    for (int copy = 0; copy < rows->tiling.copies; copy++) {
        points[copy] = point_child(rows->row);
        bind_run(rows->lowering, points[copy], rows->kernel->inner, run_number(rows, trip, copy),
                 element_lanes(&rows->tiling));
    }
    return points;
}

static void accumulate(const Rows *rows, Point *point, Sym run, const Expression *reduction, KirVariable total)
{
    KirValue term = kir_splat(lower_value(point, reduction->operands[0]), rows->tiling.lanes);
    if (!rows->tiling.across)
        term = kir_reduce(reduction->op, term);
    Sym inside = sym_less(run, runs_in_row(rows->source, &rows->tiling));
    KirValue before = kir_get(total), after = kir_binary(reduction->op, before, term);
    kir_set(total, sym_proves(inside) ? after : kir_select(lower_condition(rows->lowering, inside), after, before));
}

static KirValue common_address(const Rows *rows, int k, Sym run)
{
    return kir_offset(rows->common[k], lower_sym(rows->lowering, sym_multiply_int(run, rows->tiling.lanes)));
}

static int common_alignment(const Rows *rows, int k)
{
    return (int)smaller(rows->tiling.lanes * dtype_bytes(rows->tiling.common.items[k]->dtype), CHUNK_BYTES);
}

static void copy_common_loads(Rows *rows, Grid grid)
{
    Lowering *lowering = rows->lowering;
    const RowTiling *tiling = &rows->tiling;
    Sym runs = runs_in_row(rows->source, tiling);
    rows->common = NEW_ARRAY(lowering->arena, KirValue, tiling->common.count);
    for (int k = 0; k < tiling->common.count; k++)
        rows->common[k] = kir_shared_array(lowering->function, tiling->common.items[k]->dtype,
                                           tiling->size * tiling->copies * tiling->lanes);
    Sym run = strided_loop(lowering, grid.thread, runs, sym_constant(lowering->table, tiling->threads), runs);
    Point *point = point_create(lowering);
    bind_run(lowering, point, rows->kernel->inner, run, tiling->lanes);
    for (int k = 0; k < tiling->common.count; k++) {
        KirValue value = kir_splat(lower_value(point, tiling->common.items[k]), tiling->lanes);
        kir_store(common_address(rows, k, run), value, common_alignment(rows, k), NULL);
    }
    kir_end(lowering->function);
    kir_barrier(lowering->function);
}

/* Anew in each pass, so that they take no registers until they are needed. */
static void define_common_loads(const Rows *rows, Point *point, Sym run)
{
    for (int k = 0; k < rows->tiling.common.count; k++) {
        KirValue inside = lower_condition(rows->lowering, sym_less(run, runs_in_row(rows->source, &rows->tiling)));
        KirValue value = kir_load(common_address(rows, k, run), rows->tiling.lanes, common_alignment(rows, k), inside);
        point_define(point, rows->tiling.common.items[k], value);
    }
}

static void run_trip(const Rows *rows, int pass, Sym trip, const KirVariable *totals)
{
    Point **points = rows->held ? rows->held : points_of_trip(rows, trip);
    for (int copy = 0; copy < rows->tiling.copies; copy++) {
        define_common_loads(rows, points[copy], run_number(rows, trip, copy));
        FOR_EACH (each, rows->kernel->expressions)
            if (reduces_in(rows, *each, pass))
                accumulate(rows, points[copy], run_number(rows, trip, copy), *each, totals[(*each)->id]);
        if (pass == rows->source->store_pass && rows->held)
            lower_stores(points[copy], false);
        else if (pass == rows->source->store_pass)
            lower_store_values(points[copy], false);
    }
    for (int copy = 0; copy < rows->tiling.copies && pass == rows->source->store_pass && !rows->held; copy++)
        lower_stores(points[copy], false);
}

static KirVariable *start_totals(const Rows *rows, int pass)
{
    KirVariable *totals = NEW_ARRAY(rows->lowering->arena, KirVariable, rows->kernel->expressions.count);
    FOR_EACH (each, rows->kernel->expressions) {
        if (!reduces_in(rows, *each, pass))
            continue;
        KirValue identity = identity_value(rows->lowering, (*each)->op, (*each)->dtype);
        totals[(*each)->id] = kir_variable(kir_splat(identity, row_lanes(&rows->tiling)));
    }
    return totals;
}

static bool sums_floats(const Rows *rows, int pass)
{
    FOR_EACH (each, rows->kernel->expressions)
        if (reduces_in(rows, *each, pass) && (*each)->op == OP_ADD && (*each)->dtype == DTYPE_F32)
            return true;
    return false;
}

static void loop_over_row(const Rows *rows, int pass, const KirVariable *totals)
{
    Lowering *lowering = rows->lowering;
    Sym trips = trips_in_row(rows->source, &rows->tiling), parts = rows->tiling.parts;
    int summed_trips = parameters_of(rows->source->scheduler)->summed_trips;
    if (!sums_floats(rows, pass) || size_at_most(trips, 2 * summed_trips)) {
        run_trip(rows, pass, strided_loop(lowering, rows->part, trips, parts, trips), totals);
        kir_end(lowering->function);
        return;
    }
    Sym span = sym_multiply_int(parts, summed_trips);
    Sym first = strided_loop(lowering, rows->part, trips, span, trips);
    const KirVariable *subtotals = start_totals(rows, pass);
    run_trip(rows, pass, strided_loop(lowering, first, sym_minimum(sym_add(first, span), trips), parts, trips),
             subtotals);
    kir_end(lowering->function);
    FOR_EACH (each, rows->kernel->expressions) {
        if (!reduces_in(rows, *each, pass))
            continue;
        KirValue before = kir_get(totals[(*each)->id]);
        kir_set(totals[(*each)->id], kir_binary((*each)->op, before, kir_get(subtotals[(*each)->id])));
    }
    kir_end(lowering->function);
}

static Point *leader_of_row(const Rows *rows)
{
    Point *leader = point_child(rows->row);
    point_require(leader, sym_equal(rows->group.member, sym_constant(rows->lowering->table, 0)));
    return leader;
}

static void run_pass(Rows *rows, int pass)
{
    lower_invariants(rows->row);
    const KirVariable *totals = start_totals(rows, pass);
    if (rows->tiling.resident)
        run_trip(rows, pass, sym_constant(rows->lowering->table, 0), totals);
    else
        loop_over_row(rows, pass, totals);
    FOR_EACH (each, rows->kernel->expressions) {
        if (!reduces_in(rows, *each, pass))
            continue;
        KirValue total = group_reduce(&rows->group, (*each)->op, kir_get(totals[(*each)->id]));
        if (rows->partials)
            lower_write(leader_of_row(rows), &(Pointer){rows->partials[(*each)->id], .written = true},
                        partial_index(rows->kernel, rows->part), total, OP_NONE);
        else
            point_define(rows->row, *each, total);
    }
}

/* Gives a reduction of an earlier launch its value. */
static void gather_parts(Rows *rows, const Expression *reduction)
{
    Lowering *lowering = rows->lowering;
    KirValue identity = identity_value(lowering, reduction->op, reduction->dtype);
    KirVariable total = kir_variable(kir_splat(identity, row_lanes(&rows->tiling)));
    Sym size = sym_constant(lowering->table, rows->tiling.size);
    Sym part = strided_loop(lowering, rows->group.member, rows->tiling.parts, size, rows->tiling.parts);
    KirValue term =
        lower_read(rows->row, &(Pointer){rows->partials[reduction->id]}, partial_index(rows->kernel, part), NULL);
    kir_set(total, kir_binary(reduction->op, kir_get(total), term));
    kir_end(lowering->function);
    point_define(rows->row, reduction, group_reduce(&rows->group, reduction->op, kir_get(total)));
}

static void store_rows(Rows *rows)
{
    if (rows->source->stores_elements)
        run_pass(rows, rows->source->store_pass);
    bool replaces = false;
    FOR_EACH (store, rows->kernel->stores)
        replaces |= store->per_row && store->pointer->read;
    if (replaces)
        kir_barrier(rows->lowering->function); /* the rest of the group may still need the old value */
    Point *leader = leader_of_row(rows);
    point_require(leader, sym_equal(rows->part, sym_constant(rows->lowering->table, 0)));
    lower_stores(leader, true);
}

static void launch_passes(Rows *rows, int first_pass, int last_pass)
{
    const RowTiling *tiling = &rows->tiling;
    Sym parts = first_pass < rows->source->store_pass || rows->source->stores_elements
                    ? tiling->parts
                    : sym_constant(rows->source->scheduler->table, 1);
    Sym blocks = row_blocks(rows->source, tiling);
    Grid grid = grid_open(rows->source->scheduler, rows->kernel, tiling->condition, sym_multiply(blocks, parts),
                          tiling->threads);
    Lowering *lowering = rows->lowering = grid.lowering;
    Sym block = grid.block;
    rows->part = take_coordinate(lowering, &block, parts);
    if (tiling->common.count)
        copy_common_loads(rows, grid);
    else /* for a large block, ptxas would read this as leave to take all the registers */
        lowering->resident_blocks = (int)larger(grid.parameters->resident_threads / tiling->threads, 1);
    block = sym_multiply_int(name_index(lowering, block, blocks), tiling->rounds);
    if (tiling->rounds > 1)
        block = sym_add(block, lower_for(lowering, sym_constant(lowering->table, tiling->rounds)));
    rows->group = group_create(grid, block, tiling->size, tiling->stride, row_lanes(tiling));
    rows->row = point_create(lowering);
    bind_run(lowering, rows->row, rows->kernel->outer, rows->group.number, row_lanes(tiling));
    rows->held = tiling->resident ? points_of_trip(rows, sym_constant(lowering->table, 0)) : NULL;

    FOR_EACH (each, rows->kernel->expressions)
        if ((*each)->kind == EXPRESSION_REDUCE && rows->source->ready[(*each)->id] <= first_pass)
            gather_parts(rows, *each);
    for (int pass = first_pass; pass <= last_pass && pass < rows->source->store_pass; pass++)
        run_pass(rows, pass);
    if (last_pass == rows->source->store_pass)
        store_rows(rows);
    if (tiling->rounds > 1 && rows->group.exchanges % 2)
        kir_barrier(lowering->function); /* the next round starts with the slot that this one ended with */
    if (tiling->rounds > 1)
        kir_end(lowering->function);
    grid_close(rows->source->scheduler, rows->source->step, grid, tiling->across ? "columns" : "rows");
}

static void launch_tiling(Rows *rows, RowTiling tiling)
{
    if (sym_is(tiling.condition, 0))
        return;
    rows->tiling = tiling;
    rows->partials = NULL;
    if (sym_is(tiling.parts, 1)) {
        launch_passes(rows, 0, rows->source->store_pass);
        return;
    }
    Scheduler *scheduler = rows->source->scheduler;
    Sym elements = sym_multiply(tiling.parts, axes_size(scheduler->table, rows->kernel->outer));
    rows->partials = NEW_ARRAY(scheduler->arena, Buffer *, rows->kernel->expressions.count);
    FOR_EACH (each, rows->kernel->expressions)
        if ((*each)->kind == EXPRESSION_REDUCE)
            rows->partials[(*each)->id] = add_partials(scheduler, (*each)->dtype, elements, tiling.condition);
    for (int pass = 0; pass <= rows->source->store_pass; pass++)
        launch_passes(rows, pass, pass);
}

void cuda_rows(Scheduler *scheduler, Step *step)
{
    RowKernel source = study_rows(scheduler, step);
    RowTilingList tilings = row_tilings(&source);
    FOR_EACH (tiling, tilings)
        launch_tiling(&(Rows){&source, step->kernel}, *tiling);
}

bool row_fits_block(Scheduler *scheduler, Kernel *kernel)
{
    RowKernel source = study_rows(scheduler, &(Step){STEP_KERNEL, kernel});
    return tile_over_block(&source).resident;
}

void cuda_row_in_block(Scheduler *scheduler, Kernel *kernel, Grid grid, KeepRun keep, const void *context)
{
    Lowering *lowering = grid.lowering;
    const Kernel *host = lowering->kernel;
    Step step = {STEP_KERNEL, kernel};
    RowKernel source = study_rows(scheduler, &step);
    Sym zero = sym_constant(lowering->table, 0), is_first = sym_equal(grid.block, zero);
    Rows rows = {&source, kernel, tile_over_block(&source), .lowering = lowering, .row = point_create(lowering)};
    lowering->kernel = kernel;
    rows.group = group_create(grid, zero, rows.tiling.size, 1, 1);
    FOR_EACH (axis, kernel->outer)
        point_bind(rows.row, *axis, zero);
    rows.held = points_of_trip(&rows, zero);
    for (int pass = 0; pass < source.store_pass; pass++)
        run_pass(&rows, pass);
    lower_invariants(rows.row);
    for (int copy = 0; copy < rows.tiling.copies; copy++)
        keep(context, rows.held[copy], run_number(&rows, zero, copy), kernel->stores.items->value);
    kir_if(lower_condition(lowering, is_first));
    for (int copy = 0; copy < rows.tiling.copies; copy++)
        lower_stores(rows.held[copy], false);
    lower_stores(leader_of_row(&rows), true);
    kir_end(lowering->function);
    lowering->kernel = host;
}
