/* Scatters whose elements may meet. Where their order cannot matter, all of them run at once, with atomics. Otherwise
 * each target belongs to one thread, which applies its elements in order. It finds them by walking a short row, and a
 * long row is first sorted by target. */
#include "codegen/cuda/cuda.h"

/* Only for integers: a sum of floats would depend on the order. */
static bool can_use_atomics(const Store *store)
{
    DType dtype = store->pointer->buffer->dtype;
    return dtype_is_integer(dtype) && dtype_bytes(dtype) >= 4 && store->combine != OP_NONE &&
           store->combine != OP_MULTIPLY;
}

/* A launch with a thread for each of `count` things, which may be more than its indices hold. Gives the thread's i64.
 */
static KirValue open_threads(Scheduler *scheduler, const Kernel *kernel, Sym condition, Sym count, Grid *grid)
{
    int threads = parameters_of(scheduler)->threads;
    *grid = grid_open(scheduler, kernel, condition, sym_divide_up_int(count, threads), threads);
    Lowering *lowering = grid->lowering;
    KirValue first = kir_multiply_int(kir_cast(lower_sym(lowering, grid->block), DTYPE_I64), threads);
    KirValue position = kir_add(first, kir_cast(kir_thread_id(lowering->function), DTYPE_I64));
    kir_if(kir_less(position, lower_parameter(lowering, count)));
    return position;
}

static void close_threads(Scheduler *scheduler, Step *step, Grid grid, const char *kind)
{
    kir_end(grid.lowering->function);
    grid_close(scheduler, step, grid, kind);
}

static KirValue point_count(Lowering *lowering, SymList axes)
{
    return kir_cast(lower_sym(lowering, axes_size(lowering->table, axes)), DTYPE_I64);
}

static void bind_axes(Lowering *lowering, Point *point, SymList axes, KirValue position)
{
    bind_run(lowering, point, axes, lower_index(lowering, position, axes_size(lowering->table, axes)), 1);
}

/* Binds the axes to the fastest part of a position, and gives the rest. */
static KirValue take_axes(Lowering *lowering, Point *point, SymList axes, KirValue position)
{
    KirValue count = point_count(lowering, axes);
    bind_axes(lowering, point, axes, kir_remainder_unsigned(position, count));
    return kir_divide_unsigned(position, count);
}

static Sym all_points(SymTable *table, const Kernel *kernel)
{
    return sym_multiply(axes_size(table, kernel->outer), axes_size(table, kernel->inner));
}

static void scatter_atomically(Scheduler *scheduler, Step *step)
{
    const Kernel *kernel = step->kernel;
    const Store *store = kernel->stores.items;
    Sym always = sym_constant(scheduler->table, 1);
    Grid grid;
    KirValue position = open_threads(scheduler, kernel, always, all_points(scheduler->table, kernel), &grid);
    Lowering *lowering = grid.lowering;
    Point *point = point_create(lowering);
    bind_axes(lowering, point, kernel->inner, take_axes(lowering, point, kernel->outer, position));
    KirValue value = lower_value(point, store->value), offset = point_sym(point, store->index);
    KirValue gate = lower_gate(lowering, store->pointer);
    DType dtype = kir_dtype(value);
    if (gate)
        value = kir_select(gate, value, kir_constant(lowering->function, dtype, op_identity(store->combine, dtype)));
    kir_atomic(store->combine, kir_offset(lower_pointer(lowering, store->pointer), offset), value);
    close_threads(scheduler, step, grid, "scatter");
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

static void scatter_by_owners(Scheduler *scheduler, Step *step, Sym condition)
{
    const Kernel *kernel = step->kernel, *sibling = kernel_guest(kernel, GUEST_SIBLING);
    SymTable *table = scheduler->table;
    Sym rows = axes_size(table, kernel->outer), one = sym_constant(table, 1);
    Sym owners = target_in_row(kernel) && (!sibling || target_in_row(sibling)) ? owner_count(scheduler, kernel) : one;
    int threads = (int)clamped(next_power_of_two(likely_size(rows)), WARP_THREADS, parameters_of(scheduler)->threads);
    Grid grid =
        grid_open(scheduler, kernel, condition, sym_multiply(sym_divide_up_int(rows, threads), owners), threads);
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

/* A matrix with a word for each element: the low half of its target, above its place among the inner axes. Targets that
 * differ only in their high halves merely share a thread. */
typedef struct {
    const Kernel *kernel;
    SymList sorted_apart, sharing; /* the outer axes: those with a row of words for each point, and the others */
    Pointer words;
    Sort sort;
} Targets;

enum { PLACE_BITS = 32 };

static bool changes_who_meets(const Kernel *kernel, Sym axis)
{
    Sym target = target_in_row(kernel);
    FOR_EACH (lookup, kernel->lookups)
        if (target && sym_depends_on(target, lookup->variable) && expression_depends_on(lookup->value, axis))
            return true;
    return !target;
}

static void list_targets(Scheduler *scheduler, Step *step, const Targets *targets)
{
    const Kernel *kernel = targets->kernel;
    Grid grid;
    Sym count = sym_multiply(targets->sort.rows, targets->sort.length);
    KirValue position = open_threads(scheduler, kernel, targets->sort.condition, count, &grid);
    Lowering *lowering = grid.lowering;
    Point *point = point_create(lowering);
    bind_axes(lowering, point, targets->sorted_apart, take_axes(lowering, point, kernel->inner, position));
    FOR_EACH (axis, targets->sharing)
        point_bind(point, *axis, sym_constant(lowering->table, 0));
    KirValue target = kir_cast(point_sym(point, kernel->stores.items->index), DTYPE_I64);
    KirValue place = kir_remainder_unsigned(position, point_count(lowering, kernel->inner));
    KirValue word = kir_or(kir_binary_int(OP_SHIFT_LEFT, target, PLACE_BITS), place);
    kir_store(kir_offset(lower_pointer(lowering, &targets->words), position), word, 0, NULL);
    close_threads(scheduler, step, grid, "targets");
}

static KirValue word_at(KirValue words, KirValue position, KirValue exists)
{
    return kir_load(kir_offset(words, position), 1, 0, exists);
}

static KirValue have_one_target(KirValue word, KirValue other)
{
    KirValue target = kir_binary_int(OP_SHIFT_RIGHT, word, PLACE_BITS);
    return kir_equal(target, kir_binary_int(OP_SHIFT_RIGHT, other, PLACE_BITS));
}

/* The thread at a target's first word applies them all. */
static void apply_by_target(Scheduler *scheduler, Step *step, const Targets *targets)
{
    const Kernel *kernel = targets->kernel;
    Grid grid;
    Sym count = all_points(scheduler->table, kernel);
    KirValue position = open_threads(scheduler, kernel, targets->sort.condition, count, &grid);
    Lowering *lowering = grid.lowering;
    Point *row = point_create(lowering);
    position = take_axes(lowering, row, targets->sharing, position);
    KirValue length = point_count(lowering, kernel->inner), number = kir_divide_unsigned(position, length);
    bind_axes(lowering, row, targets->sorted_apart, number);
    KirValue start = kir_multiply(number, length), end = kir_add(start, length), follows = kir_less(start, position);
    KirValue words = lower_pointer(lowering, &(Pointer){targets->words.buffer, .read = true});
    KirValue first = word_at(words, position, NULL), before = word_at(words, kir_add_int(position, -1), follows);
    kir_if(kir_not(kir_and(follows, have_one_target(first, before))));

    KirVariable next = kir_variable(position);
    kir_loop(lowering->function);
    KirValue at = kir_get(next), exists = kir_less(at, end), word = word_at(words, at, exists);
    kir_while(kir_and(exists, have_one_target(first, word)));
    Point *point = point_child(row);
    bind_axes(lowering, point, kernel->inner, kir_binary_int(OP_AND, word, UINT32_MAX));
    lower_stores(point, false);
    kir_set(next, kir_add_int(at, 1));
    kir_end(lowering->function);
    kir_end(lowering->function);
    close_threads(scheduler, step, grid, "scatter");
}

static void scatter_by_sorting(Scheduler *scheduler, Step *step, const Kernel *kernel, Sym condition)
{
    Targets targets = {kernel};
    FOR_EACH (axis, kernel->outer) {
        SymList *axes = changes_who_meets(kernel, *axis) ? &targets.sorted_apart : &targets.sharing;
        PUSH(scheduler->arena, *axes, *axis);
    }
    Sym rows = axes_size(scheduler->table, targets.sorted_apart), length = axes_size(scheduler->table, kernel->inner);
    Buffer *words = add_partials(scheduler, DTYPE_I64, sym_multiply(rows, length), condition);
    targets.words = (Pointer){words, .read = true, .written = true};
    targets.sort = (Sort){&targets.words, &targets.words, rows, length, condition};
    list_targets(scheduler, step, &targets);
    cuda_sort(scheduler, step, targets.sort);
    apply_by_target(scheduler, step, &targets);
}

/* Rows that are long, and too few to fill the GPU. */
static Sym repays_sorting(const Scheduler *scheduler, const Kernel *host)
{
    enum { WALKED_LENGTH = 512 };
    SymTable *table = scheduler->table;
    const CudaParameters *parameters = parameters_of(scheduler);
    const Kernel *sibling = kernel_guest(host, GUEST_SIBLING);
    Sym length = sym_maximum(axes_size(table, host->inner), axes_size(table, (sibling ? sibling : host)->inner));
    Sym rows = axes_size(table, host->outer);
    Sym is_long = sym_less(sym_constant(table, WALKED_LENGTH), length);
    Sym fits = sym_less_equal(length, sym_constant(table, INT64_C(1) << SORT_LENGTH_BITS));
    Sym are_few = sym_less(rows, sym_constant(table, (int64_t)parameters->multiprocessors * parameters->threads));
    Sym exist = sym_less(sym_constant(table, 0), rows);
    return sym_and(sym_and(is_long, fits), sym_and(are_few, exist));
}

void cuda_scatter(Scheduler *scheduler, Step *step)
{
    const Kernel *kernel = step->kernel, *sibling = kernel_guest(kernel, GUEST_SIBLING);
    if (can_use_atomics(kernel->stores.items)) {
        scatter_atomically(scheduler, step);
        return;
    }
    Sym sorts = repays_sorting(scheduler, kernel);
    if (!sym_is(sorts, 1))
        scatter_by_owners(scheduler, step, sym_not(sorts));
    if (sym_is(sorts, 0))
        return;
    scatter_by_sorting(scheduler, step, kernel, sorts);
    if (sibling)
        scatter_by_sorting(scheduler, step, sibling, sorts);
}
