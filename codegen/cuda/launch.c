/* Grids, and the ways from a thread's numbers to a kernel's axes. */
#include "codegen/cuda/cuda.h"

Sym with_narrow_indices(const Kernel *kernel, Sym condition)
{
    Sym fits = kernel_fits_32_bits(condition->table, kernel);
    return sym_is(condition, 1) || sym_is(fits, 0) ? condition : sym_and(condition, fits);
}

static bool computes_floats(const Kernel *kernel)
{
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_OPERATION && dtype_is_float((*expression)->dtype))
            return true;
    return false;
}

/* Guests share the function, and so the precision of its maths. */
static bool stores_only_halves(const Kernel *host)
{
    for (const Kernel *kernel = host; kernel; kernel = kernel->guest)
        FOR_EACH (store, kernel->stores)
            if (!dtype_is_half(store->value->dtype) && (kernel == host || computes_floats(kernel)))
                return false;
    return true;
}

/* Blocks are numbered along x, and spill into y only beyond the limit of x. */
Grid grid_open(Scheduler *scheduler, const Kernel *kernel, Sym condition, Sym blocks, int threads)
{
    Lowering *lowering = schedule_begin(scheduler, kernel);
    KirFunction *function = lowering->function;
    lower_assume(lowering, condition);
    if (stores_only_halves(kernel))
        kir_set_half_results(function);
    lowering->threads = threads;
    lowering->launch.grid[0] = blocks;
    KirValue block = kir_block_id(function, 0), exists = kir_integer(function, DTYPE_BOOL, 1);
    if (lowering->index_dtype == DTYPE_I64 && !size_at_most(blocks, INT32_MAX)) {
        lowering->launch.grid[1] = sym_divide_up_int(blocks, INT32_MAX);
        lowering->launch.grid[0] = sym_divide_up(blocks, lowering->launch.grid[1]);
        KirValue layer = kir_cast(kir_block_id(function, 1), DTYPE_I64);
        KirValue first = kir_multiply(layer, kir_cast(kir_block_count(function, 0), DTYPE_I64));
        block = kir_add(first, kir_cast(block, DTYPE_I64));
        exists = kir_less(block, lower_sym(lowering, blocks));
    }
    kir_if(exists);
    Grid grid = {lowering, parameters_of(scheduler), lower_index(lowering, block, blocks), .threads = threads};
    grid.thread = lower_index(lowering, kir_thread_id(function), sym_constant(lowering->table, threads));
    return grid;
}

static void attach_guest(CudaScheduler *cuda, Lowering *lowering)
{
    Sym runs = lowering->launch.condition, one = sym_constant(lowering->table, 1);
    for (int d = 0; d < 3; d++)
        runs = sym_and(runs, sym_less_equal(one, lowering->launch.grid[d]));
    /* Of the step's launches, the first that runs carries it. */
    Sym carries = cuda->guest_waits;
    cuda->guest_waits = sym_and(carries, sym_not(runs));
    if (sym_is(sym_and(carries, runs), 0))
        return;

    KirFunction *function = lowering->function;
    KirValue place = kir_thread_id(function);
    for (int d = 0; d < 3; d++)
        place = kir_binary(OP_OR, place, kir_block_id(function, d));
    KirValue is_first = kir_binary(OP_EQUAL, place, kir_integer(function, kir_dtype(place), 0));
    kir_if(kir_binary(OP_AND, is_first, lower_condition(lowering, carries)));
    const Kernel *host = lowering->kernel;
    lowering->kernel = cuda->guest;
    lower_stores(point_create(lowering), false);
    lowering->kernel = host;
    kir_end(function);
}

void grid_close(Scheduler *scheduler, Step *step, Grid grid, const char *kind)
{
    kir_end(grid.lowering->function);
    CudaScheduler *cuda = scheduler->own;
    if (cuda->guest)
        attach_guest(cuda, grid.lowering);
    schedule_finish(scheduler, step, grid.lowering, kind);
}

Sym take_coordinate(Lowering *lowering, Sym *position, Sym extent)
{
    Sym coordinate;
    sym_divmod(*position, extent, position, &coordinate);
    return name_index(lowering, coordinate, extent);
}

Sym strided_loop(Lowering *lowering, Sym begin, Sym end, Sym step, Sym extent)
{
    KirValue first = lower_sym(lowering, begin), last = lower_sym(lowering, end);
    return lower_index(lowering, kir_for(first, last, lower_sym(lowering, step)), extent);
}

Sym run_count(SymTable *table, SymList axes, int lanes)
{
    if (!axes.count)
        return sym_constant(table, 1);
    Sym last = sym_divide_int(sym_extent(axes.items[--axes.count]), lanes);
    return sym_multiply(axes_size(table, axes), last);
}

void bind_run(Lowering *lowering, Point *point, SymList axes, Sym run, int lanes)
{
    point_require(point, sym_less(run, run_count(lowering->table, axes, lanes)));
    if (!axes.count)
        return;
    Sym last = axes.items[--axes.count], place = run;
    if (axes.count) {
        sym_divmod(run, sym_divide_int(sym_extent(last), lanes), &run, &place);
        point_bind_flat(point, axes.items, axes.count, run);
    }
    point_bind(point, last, lanes > 1 ? sym_add(sym_multiply_int(place, lanes), point_add_lanes(point, lanes)) : place);
}

Sym flat_position(SymTable *table, SymList axes)
{
    Sym position = sym_constant(table, 0);
    FOR_EACH (axis, axes)
        position = sym_add(sym_multiply(position, sym_extent(*axis)), *axis);
    return position;
}

KirValue identity_value(Lowering *lowering, Op op, DType dtype)
{
    return kir_constant(lowering->function, dtype, op_identity(op, dtype));
}

Buffer *add_partials(Scheduler *scheduler, DType dtype, Sym elements, Sym condition)
{
    Sym needed = sym_select(condition, elements, sym_constant(scheduler->table, 0));
    return schedule_temporary(scheduler, dtype, needed);
}

Sym partial_index(const Kernel *kernel, Sym part)
{
    Sym first = sym_multiply(part, axes_size(part->table, kernel->outer));
    return sym_add(first, flat_position(part->table, kernel->outer));
}

Sym part_count(Sym blocks, Sym work, int least_work, int blocks_wanted)
{
    Sym one = sym_constant(blocks->table, 1);
    /* A temporary whose size is known only while the plan runs would need a step of its own. */
    if (blocks->late || work->late)
        return one;
    Sym room = sym_divide(sym_constant(blocks->table, blocks_wanted), sym_maximum(blocks, one));
    return sym_maximum(sym_minimum(room, sym_divide_int(work, least_work)), one);
}
