/* Scans and scatters, whose inner axes must be walked in order. Threads share the outer axes. */
#include "codegen/cpu/cpu.h"

/* Vectors go along an outer axis where that beats `otherwise`, in cycles for each point. */
static Sweep sweep_outer_axes(const Scheduler *scheduler, const Kernel *kernel, double otherwise)
{
    int lanes = kernel_lanes(kernel, scheduler->target);
    Sweep sweep = {.axes = kernel->outer, .stride = {lanes, kernel->inner.count ? 2 : 1, true}, .cycles = otherwise};
    Sym axis = cheapest_axis(kernel, kernel->outer, lanes);
    /* Each lane of a gather walks memory of its own, which costs more than its instructions show. */
    if (axis && 2 * point_cycles(kernel, axis, lanes) < otherwise) {
        sweep.vector_axis = axis;
        sweep.cycles = point_cycles(kernel, axis, lanes);
    }
    return sweep;
}

static void sweep_rows(Lowering *lowering, Sweep sweep, void (*visit)(Point *point, void *context), void *context)
{
    Sym row = axes_size(lowering->table, lowering->kernel->inner);
    lowering->launch.work = launch_work(sym_multiply(axes_size(lowering->table, sweep.axes), row), sweep.cycles);
    sweep.cycles *= (double)likely_size(row);
    sweep_tasks(lowering, sweep, visit, context);
}

static void scan_row(Point *row, void *context)
{
    Lowering *lowering = context;
    const Kernel *kernel = lowering->kernel;
    const Expression *scan = NULL;
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_SCAN)
            scan = *expression;
    REQUIRE(scan);

    /* As in PyTorch, running sums and products of f32 are kept in f64. */
    bool rounds = scan->dtype == DTYPE_F32 && (scan->op == OP_ADD || scan->op == OP_MULTIPLY);
    DType carried = rounds ? DTYPE_F64 : scan->dtype;
    KirValue identity = kir_constant(lowering->function, carried, op_identity(scan->op, carried));
    KirVariable running = kir_variable(kir_splat(identity, point_lanes(row)));

    Point *point = open_loops(lowering, row, kernel->inner);
    KirValue term = kir_cast(lower_value(point, scan->operands[0]), carried);
    KirValue next = kir_binary(scan->op, kir_get(running), term);
    kir_set(running, next);
    point_define(point, scan, kir_cast(next, scan->dtype));
    lower_stores(point, false);
    close_loops(lowering, kernel->inner.count);
}

void schedule_scan(Scheduler *scheduler, Step *step)
{
    const double latency = 3; /* of the add that each element waits for */
    Sweep sweep = sweep_outer_axes(scheduler, step->kernel, point_cycles(step->kernel, NULL, 1) + latency / 2);
    Lowering *lowering = schedule_begin(scheduler, step->kernel);
    sweep_rows(lowering, sweep, scan_row, lowering);
    schedule_finish(scheduler, step, lowering, "scan");
}

typedef struct {
    Lowering *lowering;
    int inner_lanes; /* along the last inner axis; lanes that meet take effect in order */
} Scatter;

static void scatter_vector(Point *point, Sym start, void *context)
{
    (void)start, (void)context;
    lower_stores(point, false);
}

static void scatter_row(Point *row, void *context)
{
    const Scatter *scatter = context;
    SymList leading = scatter->lowering->kernel->inner;
    if (!leading.count) {
        lower_stores(row, false);
        return;
    }
    Span last = whole_axis(leading.items[--leading.count]);
    Point *point = open_loops(scatter->lowering, row, leading);
    for_each_vector(scatter->lowering, point, last, (Stride){scatter->inner_lanes, 1, true}, scatter_vector, NULL);
    close_loops(scatter->lowering, leading.count);
}

/* Whether data says where each slice along the axis goes, as in an embedding's gradient. */
static bool moves_slices(const Kernel *kernel, Sym axis)
{
    FOR_EACH (lookup, kernel->lookups)
        if (expression_depends_on(lookup->value, axis))
            return false;
    return kernel->lookups.count && kernel->inner.count && is_contiguous(kernel->stores.items->index, axis);
}

static void prefetch_slice(Point *start, const Expression *load, int64_t elements)
{
    KirValue address = lower_address(start, load);
    for (int64_t k = 0; k < elements; k += CACHE_LINE_BYTES / dtype_bytes(load->pointer->buffer->dtype))
        kir_prefetch(kir_offset_int(address, k), FIRST_CACHE);
}

/* The processor cannot foresee where the later slices lie. */
static void prefetch_later_slices(const Kernel *kernel, Point *point, Span columns, int64_t width)
{
    enum { ELEMENTS_AHEAD = 2048 };
    const Store *store = kernel->stores.items;
    Sym along = LAST(kernel->inner), later = sym_add_int(point_substitute(point, along), ELEMENTS_AHEAD / width);
    Point *start = point_child(point);
    point_bind(start, along, sym_minimum(later, sym_add_int(sym_extent(along), -1)));
    point_bind(start, columns.axis, columns.begin);
    prefetch_slice(start, &(Expression){EXPRESSION_LOAD, .pointer = store->pointer, .index = store->index}, width);
    FOR_EACH (each, kernel->expressions) {
        const Expression *load = *each;
        if (load->kind == EXPRESSION_LOAD && is_contiguous(load->index, columns.axis) &&
            expression_depends_on(load, along))
            prefetch_slice(start, load, width);
    }
}

/* A task takes the same columns of every slice: enough of them to stream, and few enough to leave work for others. */
static void scatter_slices(Lowering *lowering, Sweep sweep)
{
    enum { LEAST_WIDTH = 32, MOST_WIDTH = 128, TASKS_WANTED = 8 };
    const Kernel *kernel = lowering->kernel;
    Sym extent = sym_extent(sweep.vector_axis), place[2];
    int64_t unit = larger(LEAST_WIDTH, (int64_t)sweep.stride.lanes * sweep.stride.copies);
    int64_t width = larger(smaller(likely_size(extent) / TASKS_WANTED, MOST_WIDTH) / unit, 1) * unit;
    SymList others = axes_without(lowering->arena, kernel->outer, sweep.vector_axis);
    Sym points = sym_multiply(axes_size(lowering->table, kernel->outer), axes_size(lowering->table, kernel->inner));
    lowering->launch.work = launch_work(points, sweep.cycles);
    open_tasks(lowering, (Sym[]){axes_size(lowering->table, others), sym_divide_up_int(extent, width)}, 2, place);

    Point *point = point_create(lowering);
    point_bind_flat(point, others.items, others.count, place[0]);
    point = open_loops(lowering, point, kernel->inner);
    Span columns = axis_block(sweep.vector_axis, place[1], sym_constant(lowering->table, width));
    prefetch_later_slices(kernel, point, columns, smaller(width, extent->range.maximum));
    lower_invariants(point);
    for_each_vector(lowering, point, columns, sweep.stride, scatter_vector, NULL);
    close_loops(lowering, kernel->inner.count + 1);
}

void schedule_scatter(Scheduler *scheduler, Step *step)
{
    const Kernel *kernel = step->kernel;
    Scatter scatter = {schedule_begin(scheduler, kernel), 1};
    int lanes = kernel_lanes(kernel, scheduler->target);
    double cycles = point_cycles(kernel, NULL, 1);
    if (kernel->inner.count && point_cycles(kernel, LAST(kernel->inner), lanes) < cycles) {
        scatter.inner_lanes = lanes;
        cycles = point_cycles(kernel, LAST(kernel->inner), lanes);
    }
    Sweep sweep = sweep_outer_axes(scheduler, kernel, cycles);
    if (sweep.vector_axis)
        scatter.inner_lanes = 1;
    if (sweep.vector_axis && moves_slices(kernel, sweep.vector_axis))
        scatter_slices(scatter.lowering, sweep);
    else
        sweep_rows(scatter.lowering, sweep, scatter_row, &scatter);
    schedule_finish(scheduler, step, scatter.lowering, "scatter");
}
