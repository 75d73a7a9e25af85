/* Pointwise kernels whose memory runs along two axes. A block takes a square of the two, and whatever runs along the
 * crossing one passes through shared memory, so that every access to global memory is coalesced. */
#include "codegen/cuda/cuda.h"

enum { MOST_STAGED = 4 }; /* accesses; that many squares of eight-byte elements fit static shared memory */

typedef struct {
    const Expression *load; /* or */
    const Store *store;
    KirValue square;
} Staged;

typedef struct {
    const Kernel *kernel;
    int side, threads;
    Grid grid;
    Sym axes[2], corner[2]; /* the last axis, and the crossing one */
    Point *block;           /* binds all the others */
    Staged staged[MOST_STAGED];
    int staged_count;
} Transpose;

/* One element of the square. */
typedef struct {
    Point *point;
    Sym place[2];
} Element;

static bool crosses(const Transpose *transpose, Sym index, Sym valid)
{
    return transpose->staged_count < MOST_STAGED && is_contiguous(index, transpose->axes[1]) &&
           sym_depends_on(index, transpose->axes[0]) && !is_contiguous(index, transpose->axes[0]) &&
           holds_only(index, transpose->kernel->outer) && holds_only(valid, transpose->kernel->outer);
}

static bool is_long(const Transpose *transpose, Sym axis)
{
    return 2 * typical_size(sym_extent(axis)) >= transpose->side;
}

static bool find_staged(Transpose *transpose)
{
    const Kernel *kernel = transpose->kernel;
    for (int k = kernel->outer.count - 2; k >= 0 && !transpose->staged_count; k--) {
        transpose->axes[0] = LAST(kernel->outer);
        transpose->axes[1] = kernel->outer.items[k];
        if (!is_long(transpose, transpose->axes[0]) || !is_long(transpose, transpose->axes[1]))
            continue;
        FOR_EACH (each, kernel->expressions)
            if ((*each)->kind == EXPRESSION_LOAD && crosses(transpose, (*each)->index, (*each)->valid))
                transpose->staged[transpose->staged_count++] = (Staged){.load = *each};
        FOR_EACH (store, kernel->stores)
            if (store->combine == OP_NONE && crosses(transpose, store->index, NULL))
                transpose->staged[transpose->staged_count++] = (Staged){.store = store};
    }
    return transpose->staged_count;
}

static int trip_count(const Transpose *transpose)
{
    return transpose->side * transpose->side / transpose->threads;
}

/* A thread's element on one trip, when neighbouring threads go along axes[fast]. */
static Element element_at(const Transpose *transpose, int fast, int trip)
{
    Lowering *lowering = transpose->grid.lowering;
    int side = transpose->side;
    Element element = {point_child(transpose->block)};
    Sym *place = element.place;
    Sym position = sym_add_int(transpose->grid.thread, trip * transpose->threads);
    sym_divmod(position, sym_constant(lowering->table, side), &place[!fast], &place[fast]);
    for (int k = 0; k < 2; k++) {
        Sym axis = transpose->axes[k];
        bind_run(lowering, element.point, (SymList){&axis, 1}, sym_add(transpose->corner[k], place[k]), 1);
    }
    return element;
}

/* A row has a word to spare, so that a column meets every bank. */
static int row_pitch(const Transpose *transpose, DType dtype)
{
    return transpose->side + (int)divide_up(4, dtype_bytes(dtype));
}

static KirValue staged_address(const Transpose *transpose, const Staged *staged, Element element)
{
    Sym offset =
        sym_add(sym_multiply_int(element.place[1], row_pitch(transpose, kir_dtype(staged->square))), element.place[0]);
    return kir_offset(staged->square, lower_sym(transpose->grid.lowering, offset));
}

static void stage_loads(const Transpose *transpose)
{
    for (int trip = 0; trip < trip_count(transpose); trip++) {
        Element element = element_at(transpose, 1, trip);
        for (const Staged *staged = transpose->staged; staged < transpose->staged + transpose->staged_count; staged++) {
            if (!staged->load)
                continue;
            KirValue value = lower_value(element.point, staged->load);
            kir_store(staged_address(transpose, staged, element), value, 0, NULL);
        }
    }
}

static void compute_element(const Transpose *transpose, Element element)
{
    const Staged *end = transpose->staged + transpose->staged_count;
    for (const Staged *staged = transpose->staged; staged < end; staged++)
        if (staged->load)
            point_define(element.point, staged->load, kir_load(staged_address(transpose, staged, element), 1, 0, NULL));
    lower_store_values(element.point, false);
    FOR_EACH (store, transpose->kernel->stores) {
        const Staged *staged = transpose->staged;
        while (staged < end && staged->store != store)
            staged++;
        KirValue value = lower_value(element.point, store->value);
        if (staged < end)
            kir_store(staged_address(transpose, staged, element), value, 0, NULL);
        else
            lower_write(element.point, store->pointer, store->index, value, store->combine);
    }
}

static void unstage_stores(const Transpose *transpose)
{
    for (int trip = 0; trip < trip_count(transpose); trip++) {
        Element element = element_at(transpose, 1, trip);
        for (const Staged *staged = transpose->staged; staged < transpose->staged + transpose->staged_count; staged++) {
            if (!staged->store)
                continue;
            KirValue value = kir_load(staged_address(transpose, staged, element), 1, 0, NULL);
            lower_write(element.point, staged->store->pointer, staged->store->index, value, OP_NONE);
        }
    }
}

static void open_squares(Scheduler *scheduler, Transpose *transpose)
{
    int side = transpose->side;
    SymList others = {0};
    FOR_EACH (axis, transpose->kernel->outer)
        if (*axis != transpose->axes[0] && *axis != transpose->axes[1])
            PUSH(scheduler->arena, others, *axis);
    Sym counts[2], blocks = axes_size(scheduler->table, others);
    for (int k = 0; k < 2; k++) {
        counts[k] = sym_divide_up_int(sym_extent(transpose->axes[k]), side);
        blocks = sym_multiply(blocks, counts[k]);
    }
    transpose->grid =
        grid_open(scheduler, transpose->kernel, sym_constant(scheduler->table, 1), blocks, transpose->threads);
    Lowering *lowering = transpose->grid.lowering;
    Sym rest = transpose->grid.block;
    for (int k = 0; k < 2; k++)
        transpose->corner[k] = sym_multiply_int(take_coordinate(lowering, &rest, counts[k]), side);
    transpose->block = point_create(lowering);
    bind_run(lowering, transpose->block, others, named_index(lowering, rest, axes_size(scheduler->table, others)), 1);
    for (Staged *staged = transpose->staged; staged < transpose->staged + transpose->staged_count; staged++) {
        DType dtype = staged->load ? staged->load->dtype : staged->store->value->dtype;
        staged->square = kir_shared_array(lowering->function, dtype, side * row_pitch(transpose, dtype));
    }
}

bool cuda_transpose(Scheduler *scheduler, Step *step)
{
    Transpose transpose = {step->kernel, scheduler->cuda_parameters->transpose_side,
                           scheduler->cuda_parameters->threads};
    if (!find_staged(&transpose))
        return false;
    open_squares(scheduler, &transpose);
    KirFunction *function = transpose.grid.lowering->function;
    if (transpose.staged[0].load) {
        stage_loads(&transpose);
        kir_barrier(function);
    }
    for (int trip = 0; trip < trip_count(&transpose); trip++)
        compute_element(&transpose, element_at(&transpose, 0, trip));
    if (transpose.staged[transpose.staged_count - 1].store) {
        kir_barrier(function);
        unstage_stores(&transpose);
    }
    grid_close(scheduler, step, transpose.grid, "transpose");
    return true;
}
