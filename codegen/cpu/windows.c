/* Weighted sums over small windows, as in a depthwise convolution. Vectors run along the channels, and a run
 * of neighbouring windows is reduced at once: they share their weights, and the inputs where they overlap. */
#include "codegen/cpu/cpu.h"

enum {
    LONGEST_RUN = 8, /* of windows; each holds a register */
    SHORTEST_RUN = 3,
    SHORTEST_WIDE_RUN = 5, /* a shorter one shares too little to beat a row kernel, which has more tasks */
    HIGHEST_STACK = 7,     /* of runs */
    WIDEST_WINDOW = 7,     /* the last axis of a window is unrolled */
    LONGEST_SUM = 4096,    /* of a line's terms, and of a window's lines, before an f32 sum would need blocks */
    LONGEST_TERM = 6,      /* expressions that are copied for each element of the run and of that axis */
};

typedef struct {
    Lowering *lowering;
    const Expression *reduction;
    SymList leading; /* the window's axes but the last */
    Sym tap;         /* the last */
    Sym slide;       /* the outer axis along which windows move as that one does */
    Sym channel;
    Sym run;         /* an axis that counts the runs, in place of `slide` */
    Sym down, stack; /* the axis before `slide`, or NULL; and one that counts its blocks of `height` */
    int length, height, lanes;
    bool is_wide; /* few windows as large as the image, as in the gradient of the weights; the taps stay a loop */
} Windows;

/* The kernel's one reduction, if every store needs only its result. */
static const Expression *only_reduction(const Kernel *kernel)
{
    const Expression *found = NULL;
    FOR_EACH (each, kernel->expressions) {
        if ((*each)->kind != EXPRESSION_REDUCE && (*each)->kind != EXPRESSION_FOLD)
            continue;
        if (found)
            return NULL;
        found = *each;
    }
    FOR_EACH (store, kernel->stores)
        if (kernel->form == FORM_ROW && !store->per_row)
            return NULL;
    return found;
}

/* The last short axis that moves the load less far than a tap does, or as far. */
static Sym wide_sliding_axis(const Kernel *kernel, const Expression *load, Sym tap)
{
    Sym tap_stride, stride, rest, best = NULL;
    FOR_EACH (axis, kernel->outer)
        if (sym_is_constant(sym_extent(*axis)) && size_at_most(sym_extent(*axis), LONGEST_RUN) &&
            sym_extent(*axis)->value >= SHORTEST_WIDE_RUN && sym_split_linear(load->index, tap, &tap_stride, &rest) &&
            sym_split_linear(load->index, *axis, &stride, &rest) && stride->range.minimum > 1 &&
            sym_proves_multiple(tap_stride, stride))
            best = *axis;
    return best;
}

/* The outer axis that moves the load a whole number of taps. */
static Sym sliding_axis(const Kernel *kernel, const Expression *load, Sym tap)
{
    Sym tap_stride, stride, rest, best = NULL, least = NULL;
    if (!sym_split_linear(load->index, tap, &tap_stride, &rest))
        return NULL;
    FOR_EACH (axis, kernel->outer) {
        if (!sym_split_linear(load->index, *axis, &stride, &rest) || !sym_proves_multiple(stride, tap_stride))
            continue;
        Sym taps = sym_divide(stride, tap_stride);
        if (sym_is_constant(taps) && taps->value > 0 && taps->value <= WIDEST_WINDOW &&
            (!least || taps->value < least->value)) {
            best = *axis;
            least = taps;
        }
    }
    return best;
}

static bool find_windows(const Kernel *kernel, Windows *windows)
{
    windows->reduction = kernel->form == FORM_ROW || kernel->form == FORM_POINTWISE ? only_reduction(kernel) : NULL;
    if (!windows->reduction || !windows->reduction->fused || !kernel->outer.count)
        return false;
    windows->leading = kernel->form == FORM_ROW ? kernel->inner : windows->reduction->axes;
    if (!windows->leading.count)
        return false;
    windows->tap = windows->leading.items[--windows->leading.count];
    Sym taps = sym_extent(windows->tap);
    windows->is_wide = !sym_is_constant(taps) || taps->value > WIDEST_WINDOW;
    if (windows->is_wide && !(windows->leading.count && size_at_most(taps, LONGEST_SUM) &&
                              size_at_most(axes_size(taps->table, windows->leading), LONGEST_SUM)))
        return false;

    /* The last run overlaps the one before, so its points are computed twice. */
    FOR_EACH (pointer, kernel->pointers)
        if ((*pointer)->read && (*pointer)->written)
            return false;
    int size = 0;
    FOR_EACH (each, kernel->expressions) {
        if (!expression_depends_on(*each, windows->tap))
            continue;
        size++;
        FOR_EACH (axis, kernel->outer) {
            if (windows->slide || (*each)->kind != EXPRESSION_LOAD || !is_contiguous((*each)->index, *axis))
                continue;
            windows->channel = *axis;
            windows->slide = (windows->is_wide ? wide_sliding_axis : sliding_axis)(kernel, *each, windows->tap);
        }
    }
    return windows->slide && windows->slide != windows->channel && size <= LONGEST_TERM;
}

static void start_totals(const Windows *windows, KirVariable *totals, int lanes)
{
    const Expression *reduction = windows->reduction;
    DType dtype = dtype_widened(reduction->dtype);
    KirValue identity = kir_constant(windows->lowering->function, dtype, op_identity(reduction->op, dtype));
    for (int k = 0; k < windows->length; k++)
        totals[k] = kir_variable(kir_splat(identity, lanes));
}

static void add_tap(const Windows *windows, Point *line, Sym first, Sym tap, KirVariable *totals)
{
    for (int k = 0; k < windows->length; k++) {
        Point *point = point_child(line);
        point_bind(point, windows->slide, sym_add_int(first, k));
        point_bind(point, windows->tap, tap);
        kir_set(totals[k], lower_accumulate(point, windows->reduction, kir_get(totals[k])));
    }
}

/* Each line is summed by itself, which keeps the rounding errors of a long sum down. */
static void add_wide_line(const Windows *windows, Point *line, Sym first, KirVariable *totals)
{
    KirVariable sums[LONGEST_RUN];
    start_totals(windows, sums, point_lanes(line));
    add_tap(windows, line, first, lower_for(windows->lowering, sym_extent(windows->tap)), sums);
    kir_end(windows->lowering->function);
    for (int k = 0; k < windows->length; k++)
        kir_set(totals[k], kir_binary(windows->reduction->op, kir_get(totals[k]), kir_get(sums[k])));
}

static void reduce_run(Point *channels, void *context)
{
    const Windows *windows = context;
    Lowering *lowering = windows->lowering;
    const Expression *reduction = windows->reduction;
    Sym extent = sym_extent(windows->slide);
    Sym first = sym_multiply_int(point_substitute(channels, windows->run), windows->length);
    first =
        lower_index(lowering, lower_sym(lowering, sym_minimum(first, sym_add_int(extent, -windows->length))), extent);

    DType dtype = dtype_widened(reduction->dtype);
    int lanes = point_lanes(channels);
    KirVariable totals[LONGEST_RUN];
    start_totals(windows, totals, lanes);
    Point *line = open_loops(lowering, channels, windows->leading);
    if (windows->is_wide)
        add_wide_line(windows, line, first, totals);
    for (int tap = 0; !windows->is_wide && tap < sym_extent(windows->tap)->value; tap++)
        add_tap(windows, line, first, sym_constant(lowering->table, tap), totals);
    close_loops(lowering, windows->leading.count);

    /* Going through memory lets the stores' code be emitted once. */
    KirValue results = kir_scratch(lowering->function, dtype);
    for (int64_t k = 0; k < windows->length; k++)
        kir_store(kir_offset_int(results, k * windows->lanes), kir_get(totals[k]), 0, NULL);
    lower_invariants(channels);
    Sym step = lower_for(lowering, sym_constant(lowering->table, windows->length));
    Point *point = point_child(channels);
    point_bind(point, windows->slide, sym_add(first, step));
    KirValue address = kir_offset(results, lower_sym(lowering, sym_multiply_int(step, windows->lanes)));
    point_define(point, reduction, kir_cast(kir_load(address, lanes, 0, NULL), reduction->dtype));
    lower_stores(point, lowering->kernel->form == FORM_ROW);
    kir_end(lowering->function);
}

/* Runs below one another read mostly the same inputs, which then stay in the first cache. */
static void reduce_stack(Point *channels, void *context)
{
    const Windows *windows = context;
    Lowering *lowering = windows->lowering;
    Span span = axis_block(windows->down, point_substitute(channels, windows->stack),
                           sym_constant(lowering->table, windows->height));
    Sym row = lower_for(lowering, span.count);
    Point *point = point_child(channels);
    point_bind(point, windows->down, sym_add(span.begin, row));
    reduce_run(point, context);
    kir_end(lowering->function);
}

static void launch_windows(Scheduler *scheduler, Step *step, Windows windows, Sym *rest)
{
    const Kernel *kernel = step->kernel;
    SymTable *table = scheduler->table;
    Sym extent = sym_extent(windows.slide);
    Sym fills_a_run = take_sizes(rest, sym_less_equal(sym_constant(table, windows.length), extent));
    if (sym_is(fills_a_run, 0))
        return;
    windows.run = sym_fresh_index(sym_divide_up_int(extent, windows.length));

    Sweep sweep = {.vector_axis = windows.channel, .stride = {windows.lanes, 1, true}};
    windows.height = 1;
    for (int k = 1; k < kernel->outer.count && windows.leading.count && !windows.is_wide; k++)
        if (kernel->outer.items[k] == windows.slide && kernel->outer.items[k - 1] != windows.channel)
            windows.down = kernel->outer.items[k - 1];
    if (windows.down) {
        int64_t rows = likely_size(sym_extent(windows.down));
        windows.height = (int)divide_up(rows, divide_up(rows, HIGHEST_STACK));
        windows.stack = sym_fresh_index(sym_divide_up_int(sym_extent(windows.down), windows.height));
    }
    FOR_EACH (axis, kernel->outer) {
        Sym swept = *axis == windows.slide ? windows.run : *axis == windows.down ? windows.stack : *axis;
        if (!sym_is_constant(swept))
            PUSH(scheduler->arena, sweep.axes, swept);
    }
    double cycles = point_cycles(kernel, windows.channel, windows.lanes) / 2;
    cycles *= (double)likely_size(axes_size(table, kernel->inner));
    sweep.cycles = cycles * windows.length * windows.height;

    Lowering *lowering = windows.lowering = schedule_begin(scheduler, kernel);
    lower_assume(lowering, fills_a_run);
    sweep_tasks(lowering, sweep, windows.down ? reduce_stack : reduce_run, &windows);
    lowering->launch.work = launch_work(axes_size(table, kernel->outer), cycles);
    int64_t bytes = (int64_t)windows.length * windows.lanes * dtype_bytes(dtype_widened(windows.reduction->dtype));
    lowering->launch.scratch_bytes = sym_constant(table, bytes);
    schedule_finish(scheduler, step, lowering, "windows");
}

Sym schedule_windows(Scheduler *scheduler, Step *step)
{
    Windows windows = {.lanes = kernel_lanes(step->kernel, scheduler->target)};
    Sym rest = sym_constant(scheduler->table, 1);
    if (!find_windows(step->kernel, &windows) || likely_size(sym_extent(windows.slide)) < SHORTEST_RUN)
        return rest;
    int64_t extent = likely_size(sym_extent(windows.slide));
    windows.length = (int)divide_up(extent, divide_up(extent, LONGEST_RUN));
    launch_windows(scheduler, step, windows, &rest);
    if (windows.length > LONGEST_RUN / 2) { /* a free image may be narrower than that run */
        windows.length = LONGEST_RUN / 2;
        launch_windows(scheduler, step, windows, &rest);
    }
    return rest;
}
