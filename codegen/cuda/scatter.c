/* Scatters whose elements may meet. Where their order cannot matter, all of them run at once, with atomics. Otherwise
 * each target belongs to one thread, which walks the inner axes in order and applies the elements that are its own. */
#include "codegen/cuda/cuda.h"

/* Only for integers: a sum of floats would depend on the order. */
static bool can_use_atomics(const Store *store)
{
    DType dtype = store->pointer->buffer->dtype;
    return dtype_is_integer(dtype) && dtype_bytes(dtype) >= 4 && store->combine != OP_NONE &&
           store->combine != OP_MULTIPLY;
}

static void scatter_atomically(Scheduler *scheduler, Step *step)
{
    const Kernel *kernel = step->kernel;
    const Store *store = kernel->stores.items;
    Sym rows = axes_size(scheduler->table, kernel->outer), length = axes_size(scheduler->table, kernel->inner);
    Sym points = sym_multiply(rows, length), always = sym_constant(scheduler->table, 1);
    int threads = parameters_of(scheduler)->threads;
    Grid grid = grid_open(scheduler, kernel, always, sym_divide_up_int(points, threads), threads);
    Lowering *lowering = grid.lowering;

    KirValue block = kir_cast(lower_sym(lowering, grid.block), DTYPE_I64);
    KirValue first = kir_multiply_int(block, threads);
    KirValue position = kir_add(first, kir_cast(kir_thread_id(lowering->function), DTYPE_I64));
    KirValue row_count = kir_cast(lower_sym(lowering, rows), DTYPE_I64);
    KirValue place = kir_divide_unsigned(position, row_count);
    kir_if(kir_less(place, kir_cast(lower_sym(lowering, length), DTYPE_I64)));
    Point *point = point_create(lowering);
    bind_run(lowering, point, kernel->inner, lower_index(lowering, place, length), 1);
    bind_run(lowering, point, kernel->outer, lower_index(lowering, kir_remainder_unsigned(position, row_count), rows),
             1);
    KirValue value = lower_value(point, store->value), offset = point_sym(point, store->index);
    KirValue gate = lower_gate(lowering, store->pointer);
    DType dtype = kir_dtype(value);
    if (gate)
        value = kir_select(gate, value, kir_constant(lowering->function, dtype, op_identity(store->combine, dtype)));
    kir_atomic(store->combine, kir_offset(lower_pointer(lowering, store->pointer), offset), value);
    kir_end(lowering->function);
    grid_close(scheduler, step, grid, "scatter");
}

/* The part of the target's index that tells apart the targets of one outer point; NULL if it does not separate. */
static Sym target_in_row(const Kernel *kernel)
{
    Sym index = kernel->stores.items[0].index, zero = sym_constant(index->table, 0), target = index;
    FOR_EACH (axis, kernel->outer)
        target = sym_substitute(target, axis, &zero, 1);
    return holds_only(sym_subtract(index, target), kernel->outer) ? target : NULL;
}

static Sym owner_count(const Scheduler *scheduler, const Kernel *kernel)
{
    SymTable *table = scheduler->table;
    const CudaParameters *parameters = parameters_of(scheduler);
    int64_t idle =
        (int64_t)parameters->multiprocessors * parameters->threads / likely_size(axes_size(table, kernel->outer));
    Sym most = sym_constant(table, next_power_of_two(smaller(idle, parameters->scatter_owners)));
    return sym_maximum(sym_minimum(axes_size(table, kernel->inner), most), sym_constant(table, 1));
}

/* Targets are often multiples of a row's length, so the top bits of a product choose. */
static KirValue owner_of(KirValue target, KirValue owners)
{
    const int64_t golden_ratio = 0x9e3779b9;
    KirValue mixed = kir_multiply_int(kir_cast(target, DTYPE_U32), golden_ratio);
    return kir_multiply_high(mixed, kir_cast(owners, DTYPE_U32));
}

static void apply_own_elements(Lowering *lowering, Sym row, Sym owner, Sym owners)
{
    const Kernel *kernel = lowering->kernel;
    Point *point = point_create(lowering);
    bind_run(lowering, point, kernel->outer, row, 1);
    FOR_EACH (axis, kernel->inner)
        point_bind(point, *axis, lower_for(lowering, sym_extent(*axis)));
    KirValue is_own = kir_integer(lowering->function, DTYPE_BOOL, 1);
    if (!sym_is(owners, 1)) {
        KirValue chosen = owner_of(point_sym(point, target_in_row(kernel)), lower_sym(lowering, owners));
        is_own = kir_equal(chosen, kir_cast(lower_sym(lowering, owner), DTYPE_U32));
    }
    kir_if(is_own);
    lower_stores(point, false);
    for (int scopes = kernel->inner.count + 1; scopes; scopes--)
        kir_end(lowering->function);
}

static void scatter_in_order(Scheduler *scheduler, Step *step)
{
    const Kernel *kernel = step->kernel, *sibling = kernel_guest(kernel, GUEST_SIBLING);
    SymTable *table = scheduler->table;
    Sym rows = axes_size(table, kernel->outer), one = sym_constant(table, 1);
    Sym owners = target_in_row(kernel) && (!sibling || target_in_row(sibling)) ? owner_count(scheduler, kernel) : one;
    int threads = (int)clamped(next_power_of_two(likely_size(rows)), WARP_THREADS, parameters_of(scheduler)->threads);
    Grid grid = grid_open(scheduler, kernel, one, sym_multiply(sym_divide_up_int(rows, threads), owners), threads);
    Lowering *lowering = grid.lowering;

    Sym block = grid.block, owner = take_coordinate(lowering, &block, owners);
    Sym row = sym_add(sym_multiply_int(block, threads), grid.thread);
    kir_if(lower_condition(lowering, sym_less(row, rows)));
    row = name_index(lowering, row, rows);
    apply_own_elements(lowering, row, owner, owners);
    if (sibling) {
        lowering->kernel = sibling;
        apply_own_elements(lowering, row, owner, owners);
        lowering->kernel = kernel;
    }
    kir_end(lowering->function);
    grid_close(scheduler, step, grid, "scatter");
}

void cuda_scatter(Scheduler *scheduler, Step *step)
{
    if (can_use_atomics(step->kernel->stores.items))
        scatter_atomically(scheduler, step);
    else
        scatter_in_order(scheduler, step);
}
