/* Loops over axes: serial ones, vector ones with their remainders, and the split of a launch into tasks. */
#include "codegen/cpu/cpu.h"

enum {
    TASK_CYCLES = 2048, /* enough to hide finding a task's place, and few enough to share out evenly */
};

SymList axes_without(Arena *arena, SymList axes, Sym unwanted)
{
    SymList rest = {0};
    FOR_EACH (axis, axes)
        if (*axis != unwanted)
            PUSH(arena, rest, *axis);
    return rest;
}

static Point *open_span(Lowering *lowering, Point *parent, Span span)
{
    Sym step = lower_for(lowering, span.count);
    Point *point = point_child(parent);
    point_bind(point, span.axis, sym_add(span.begin, step));
    return point;
}

Point *open_loops(Lowering *lowering, Point *parent, SymList axes)
{
    Point *point = parent;
    FOR_EACH (axis, axes)
        point = open_span(lowering, point, whole_axis(*axis));
    return point;
}

void close_loops(Lowering *lowering, int count)
{
    for (int k = 0; k < count; k++)
        kir_end(lowering->function);
}

Span whole_axis(Sym axis)
{
    return (Span){axis, sym_constant(axis->table, 0), sym_extent(axis)};
}

Span axis_block(Sym axis, Sym block, Sym length)
{
    Sym begin = sym_multiply(block, length);
    Sym left = sym_maximum(sym_subtract(sym_extent(axis), begin), sym_constant(axis->table, 0));
    return (Span){axis, begin, sym_minimum(length, left)};
}

typedef struct {
    Lowering *lowering;
    Point *parent;
    Sym axis;
    VisitVector visit;
    void *context;
} VectorLoop;

static void visit_vector(const VectorLoop *loop, Sym start, int lanes, bool masked)
{
    Point *point = point_child(loop->parent);
    Sym position = lanes > 1 ? sym_add(start, point_add_lanes(point, lanes)) : start;
    point_bind(point, loop->axis, position);
    if (masked)
        point_require(point, sym_less(position, sym_extent(loop->axis)));
    loop->visit(point, start, loop->context);
}

static void visit_trips(const VectorLoop *loop, Sym begin, Sym trips, int lanes, bool masked)
{
    if (sym_is(trips, 1)) {
        visit_vector(loop, begin, lanes, masked);
    } else if (!sym_is(trips, 0)) {
        visit_vector(loop, sym_add(begin, sym_multiply_int(lower_for(loop->lowering, trips), lanes)), lanes, masked);
        kir_end(loop->lowering->function);
    }
}

/* The last `rest` positions of an axis of constant extent. */
static void visit_constant_rest(const VectorLoop *loop, int rest, Stride stride)
{
    Sym extent = sym_extent(loop->axis), begin = sym_add_int(extent, -rest);
    int part = rest % stride.lanes;
    /* LLVM takes any other vector of several registers apart into its lanes, if it lives across a branch. */
    if (stride.ragged && !(rest & (rest - 1))) {
        visit_vector(loop, begin, rest, false);
        return;
    }
    visit_trips(loop, begin, sym_constant(extent->table, rest / stride.lanes), stride.lanes, false);
    if (part)
        visit_vector(loop, sym_add_int(extent, -part), stride.ragged ? part : stride.lanes, !stride.ragged);
}

void for_each_vector(Lowering *lowering, Point *parent, Span span, Stride stride, VisitVector visit, void *context)
{
    VectorLoop loop = {lowering, parent, span.axis, visit, context};
    int step = stride.lanes * stride.copies;
    Sym extent = sym_extent(span.axis), trips = sym_divide_int(span.count, step);
    if (!size_at_most(extent, step - 1))
        visit_trips(&loop, span.begin, trips, step, false);
    if (lower_proves_multiple(lowering, extent, step))
        return;

    Sym rest = sym_modulo_int(span.count, step);
    if (sym_is_constant(extent)) {
        kir_if(lower_condition(lowering, sym_less(sym_constant(lowering->table, 0), rest)));
        visit_constant_rest(&loop, (int)(extent->value % step), stride);
        kir_end(lowering->function);
    } else {
        visit_trips(&loop, sym_add(span.begin, sym_multiply_int(trips, step)), sym_divide_up_int(rest, stride.lanes),
                    stride.lanes, !lower_proves_multiple(lowering, extent, stride.lanes));
    }
}

void find_place(Lowering *lowering, KirValue position, const Sym *sizes, int count, Sym *place)
{
    sym_unflatten(lower_index(lowering, position, sym_product(lowering->table, sizes, count)), sizes, count, place);
    for (int k = 0; k < count; k++)
        place[k] = name_index(lowering, place[k], sizes[k]);
}

void open_tasks(Lowering *lowering, const Sym *sizes, int count, Sym *place)
{
    lowering->launch.grid[0] = sym_product(lowering->table, sizes, count);
    KirValue first = kir_first_task(lowering->function), end = kir_end_task(lowering->function);
    find_place(lowering, kir_for(first, end, kir_integer(lowering->function, DTYPE_I64, 1)), sizes, count, place);
}

/* A task is a block of the vector axis by a block of the middle axis, at one point of the other axes. */
typedef struct {
    Lowering *lowering;
    Span middle;
    void (*visit)(Point *point, void *context);
    void *context;
} Task;

static void visit_plain(Point *point, Sym start, void *context)
{
    (void)start;
    const Task *task = context;
    task->visit(point, task->context);
}

static void visit_tile(Point *point, Sym start, void *context)
{
    (void)start;
    const Task *task = context;
    if (transposes_in_registers(task->lowering->kernel, point, task->middle.axis)) {
        visit_transposed(task->lowering, point, task->middle, task->visit, task->context);
        return;
    }
    task->visit(open_span(task->lowering, point, task->middle), task->context);
    kir_end(task->lowering->function);
}

/* A multiple of `unit` near `wanted` that cuts a constant extent into blocks of about one length. */
static int64_t block_length(Sym axis, double wanted, int64_t unit)
{
    int64_t units = larger((int64_t)wanted / unit, 1);
    if (!sym_is_constant(sym_extent(axis)))
        return units * unit;
    int64_t all = divide_up(likely_size(sym_extent(axis)), unit);
    return divide_up(all, divide_up(all, units)) * unit;
}

/* How many steps along the axis make `budget` points, with `line` in each. */
static Sym task_height(Sym axis, double budget, Sym line)
{
    SymTable *table = line->table;
    if (sym_is_constant(line) || sym_is_constant(axis))
        return sym_constant(table, block_length(axis, budget / (double)likely_size(line), 1));
    Sym one = sym_constant(table, 1);
    return sym_maximum(sym_divide(sym_constant(table, (int64_t)budget), sym_maximum(line, one)), one);
}

void sweep_tasks(Lowering *lowering, Sweep sweep, void (*visit)(Point *point, void *context), void *context)
{
    Arena *arena = lowering->arena;
    Sym none = sym_constant(lowering->table, 0);
    Sym vector = sweep.vector_axis ? sweep.vector_axis : none;
    SymList others = axes_without(arena, sweep.axes, vector);
    Sym middle = sweep.tiled_axis ? sweep.tiled_axis : others.count ? LAST(others) : none;
    others = axes_without(arena, others, middle);
    if (!sweep.vector_axis)
        sweep.stride = (Stride){1, 1};

    Sym repeats = sweep.repeats ? sweep.repeats : sym_constant(lowering->table, 1);
    double budget = TASK_CYCLES / (sweep.cycles + 0.01), points = budget / (double)likely_size(repeats);
    int64_t step = (int64_t)sweep.stride.lanes * sweep.stride.copies;
    int64_t width = block_length(vector, sweep.tiled_axis ? points / TILE_STEPS : points, step);
    Sym line = sym_multiply(sym_minimum(sym_constant(lowering->table, width), sym_extent(vector)), repeats);
    Sym height = sweep.tiled_axis ? sym_constant(lowering->table, TILE_STEPS) : task_height(middle, budget, line);

    Sym sizes[] = {axes_size(lowering->table, others), sym_divide_up(sym_extent(middle), height),
                   sym_divide_up_int(sym_extent(vector), width)};
    Sym place[3];
    open_tasks(lowering, sizes, 3, place);

    Point *point = point_create(lowering);
    point_bind_flat(point, others.items, others.count, place[0]);
    Task task = {lowering, axis_block(middle, place[1], height), visit, context};
    Span along = axis_block(vector, place[2], sym_constant(lowering->table, width));
    if (sweep.tiled_axis) {
        for_each_vector(lowering, point, along, sweep.stride, visit_tile, &task);
    } else {
        point = open_span(lowering, point, task.middle);
        if (sweep.vector_axis)
            lower_invariants(point);
        for_each_vector(lowering, point, along, sweep.stride, visit_plain, &task);
        kir_end(lowering->function);
    }
    kir_end(lowering->function);
}
