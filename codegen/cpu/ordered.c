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
    sweep_rows(scatter.lowering, sweep, scatter_row, &scatter);
    schedule_finish(scheduler, step, scatter.lowering, "scatter");
}
