/* Scans. On each trip a thread scans a few neighbours by itself, its group scans the threads' totals, and a carry goes
 * on to the next trip. A few long rows are split over blocks: a first launch finds the total of each part. */
#include "codegen/cuda/cuda.h"

typedef struct {
    Scheduler *scheduler;
    Step *step;
    const Kernel *kernel;
    const Expression *scan;
    int lanes, copies; /* a thread's neighbours are this many runs of that many lanes */
    int size, stride;  /* of a group */
    Sym runs, trips, blocks, parts;
    Sym condition;
    Buffer *partials; /* the total of each part of each row; NULL when rows are whole */
} Scan;

/* As in PyTorch, running sums and products of f32 are carried in f64. */
static DType carried_dtype(const Expression *scan)
{
    return scan->dtype == DTYPE_F32 && (scan->op == OP_ADD || scan->op == OP_MULTIPLY) ? DTYPE_F64 : scan->dtype;
}

static void tile_scan(Scan *scan, bool across)
{
    const CudaParameters *parameters = parameters_of(scan->scheduler);
    const Kernel *kernel = scan->kernel;
    SymTable *table = scan->scheduler->table;
    scan->copies = (int)larger(parameters->loads_per_trip / scan->lanes, 1);
    scan->runs = run_count(table, kernel->inner, scan->lanes);

    Sym rows = axes_size(table, kernel->outer);
    int64_t expected = smaller(scan->runs->range.maximum, larger(likely_size(scan->runs), parameters->resident_length));
    scan->stride = across ? (int)smaller(next_power_of_two(likely_size(rows)), WARP_THREADS) : 1;
    int64_t idle = (int64_t)parameters->multiprocessors * parameters->threads / likely_size(rows);
    int64_t wanted = smaller(divide_up(expected, scan->copies), larger(idle, WARP_THREADS / scan->stride));
    scan->size = (int)smaller(next_power_of_two(wanted), parameters->threads / scan->stride);

    scan->trips = sym_divide_up_int(scan->runs, scan->size * scan->copies);
    scan->blocks = sym_divide_up_int(rows, parameters->threads / scan->size);
    scan->parts = sym_constant(table, 1);
    if (likely_size(scan->blocks) < parameters->multiprocessors && likely_size(scan->trips) >= parameters->split_trips)
        scan->parts = part_count(scan->blocks, scan->trips, parameters->part_trips, parameters->blocks_wanted);
    if (!sym_is(scan->parts, 1))
        scan->partials =
            add_partials(scan->scheduler, carried_dtype(scan->scan), sym_multiply(scan->parts, rows), scan->condition);
}

static Sym total_index(const Scan *scan, Sym part)
{
    return sym_add(sym_multiply(flat_position(part->table, scan->kernel->outer), scan->parts), part);
}

static KirValue total_of_earlier_parts(const Scan *scan, ThreadGroup *group, Point *row, Sym part)
{
    Lowering *lowering = group->grid.lowering;
    Op op = scan->scan->op;
    KirVariable total = kir_variable(identity_value(lowering, op, scan->partials->dtype));
    Sym earlier = strided_loop(lowering, group->member, part, sym_constant(lowering->table, scan->size), scan->parts);
    KirValue term = lower_read(row, &(Pointer){scan->partials}, total_index(scan, earlier), NULL);
    kir_set(total, kir_binary(op, kir_get(total), term));
    kir_end(lowering->function);
    return group_reduce(group, op, kir_get(total));
}

/* Fills `points`, and `prefixes` with the running values among the thread's own elements. Gives the last. */
static KirValue scan_neighbours(const Scan *scan, const ThreadGroup *group, Point *row, Sym trip, Point **points,
                                KirValue *prefixes)
{
    Lowering *lowering = group->grid.lowering;
    Op op = scan->scan->op;
    Sym first = sym_multiply_int(sym_add(sym_multiply_int(trip, scan->size), group->member), scan->copies);
    KirValue running = NULL, identity = identity_value(lowering, op, scan->scan->dtype);
    for (int copy = 0; copy < scan->copies; copy++) {
        Sym run = sym_add_int(first, copy);
        points[copy] = point_child(row);
        bind_run(lowering, points[copy], scan->kernel->inner, run, scan->lanes);
        KirValue terms = lower_value(points[copy], scan->scan->operands[0]), lanes[MOST_LANES];
        terms = kir_select(lower_condition(lowering, sym_less(run, scan->runs)), terms, identity);
        for (int lane = 0; lane < scan->lanes; lane++)
            lanes[lane] = running =
                running ? kir_binary(op, running, kir_extract(terms, lane)) : kir_extract(terms, lane);
        prefixes[copy] = kir_vector(lanes, scan->lanes);
    }
    return running;
}

static void run_trip(const Scan *scan, ThreadGroup *group, Point *row, Sym trip, KirVariable carry, bool stores)
{
    Arena *arena = group->grid.lowering->arena;
    Op op = scan->scan->op;
    Point **points = NEW_ARRAY(arena, Point *, scan->copies);
    KirValue *prefixes = NEW_ARRAY(arena, KirValue, scan->copies);
    KirValue total = scan_neighbours(scan, group, row, trip, points, prefixes), carried = kir_get(carry);
    if (stores) {
        KirValue before = kir_cast(group_scan(group, op, total, &total), kir_dtype(carried));
        before = kir_cast(kir_binary(op, carried, before), scan->scan->dtype);
        for (int copy = 0; copy < scan->copies; copy++) {
            point_define(points[copy], scan->scan, kir_binary(op, before, prefixes[copy]));
            lower_stores(points[copy], false);
        }
    }
    kir_set(carry, kir_binary(op, carried, kir_cast(total, kir_dtype(carried))));
}

static void launch_scan(const Scan *scan, bool stores)
{
    Sym one = sym_constant(scan->scheduler->table, 1);
    Grid grid = grid_open(scan->scheduler, scan->kernel, scan->condition, sym_multiply(scan->blocks, scan->parts),
                          parameters_of(scan->scheduler)->threads);
    Lowering *lowering = grid.lowering;
    Sym block = grid.block, part = take_coordinate(lowering, &block, scan->parts);
    ThreadGroup group = group_create(grid, name_index(lowering, block, scan->blocks), scan->size, scan->stride, 1);
    Point *row = point_create(lowering);
    bind_run(lowering, row, scan->kernel->outer, group.number, 1);

    Op op = scan->scan->op;
    KirVariable carry =
        kir_variable(stores && scan->partials ? total_of_earlier_parts(scan, &group, row, part)
                                              : identity_value(lowering, op, carried_dtype(scan->scan)));
    Sym share = sym_divide_up(scan->trips, scan->parts), first = sym_multiply(part, share);
    Sym trip = strided_loop(lowering, first, sym_minimum(sym_add(first, share), scan->trips), one, scan->trips);
    run_trip(scan, &group, row, trip, carry, stores);
    kir_end(lowering->function);

    if (!stores) {
        KirValue total = group_reduce(&group, op, kir_get(carry));
        Point *leader = point_child(row);
        point_require(leader, sym_less(group.member, one));
        lower_write(leader, &(Pointer){scan->partials, .written = true}, total_index(scan, part), total, OP_NONE);
    }
    grid_close(scan->scheduler, scan->step, grid, "scan");
}

static void launch_variant(Scan scan, bool across, int lanes, Sym condition)
{
    scan.lanes = lanes;
    scan.condition = condition;
    tile_scan(&scan, across);
    if (scan.partials)
        launch_scan(&scan, false);
    launch_scan(&scan, true);
}

void cuda_scan(Scheduler *scheduler, Step *step)
{
    const Kernel *kernel = step->kernel;
    Scan scan = {scheduler, step, kernel};
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_SCAN)
            scan.scan = *expression;
    REQUIRE(scan.scan);
    bool across = runs_across_rows(kernel);
    Sym axis = across || !kernel->inner.count ? NULL : LAST(kernel->inner);
    Vectors vectors = choose_vectors(scheduler, kernel, axis, false);
    Sym fast = with_narrow_indices(kernel, vectors.condition);
    launch_variant(scan, across, vectors.lanes, fast);
    if (!sym_is(fast, 1))
        launch_variant(scan, across, choose_vectors(scheduler, kernel, axis, true).lanes, sym_not(fast));
}
