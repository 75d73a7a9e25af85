/* Pointwise kernels whose memory runs along two axes. A block takes a square of the two, and whatever runs along the
 * crossing one passes through shared memory, so that every access to global memory is coalesced. */
#include "codegen/cuda/cuda.h"

enum { MOST_SQUARES = 4 }; /* accesses; that many squares of eight-byte elements fit static shared memory */

typedef struct {
    const Expression *load; /* or */
    const Store *store;
    KirValue square;
} SharedSquare;

typedef struct {
    const Kernel *kernel;
    int side, threads;
    Grid grid;
    Sym axes[2], corner[2]; /* the last axis, and the crossing one */
    Point *block;           /* binds all the others */
    SharedSquare square[MOST_SQUARES];
    int square_count;
} Transpose;

/* One element of the square. */
typedef struct {
    Point *point;
    Sym place[2];
} Element;

static bool crosses(const Transpose *transpose, Sym index, Sym valid)
{
    return transpose->square_count < MOST_SQUARES && is_contiguous(index, transpose->axes[1]) &&
           sym_depends_on(index, transpose->axes[0]) && !is_contiguous(index, transpose->axes[0]) &&
           holds_only(index, transpose->kernel->outer) && holds_only(valid, transpose->kernel->outer);
}

static bool is_long(const Transpose *transpose, Sym axis)
{
    return 2 * likely_size(sym_extent(axis)) >= transpose->side;
}

static bool find_squares(Transpose *transpose)
{
    const Kernel *kernel = transpose->kernel;
    for (int k = kernel->outer.count - 2; k >= 0 && !transpose->square_count; k--) {
        transpose->axes[0] = LAST(kernel->outer);
        transpose->axes[1] = kernel->outer.items[k];
        if (!is_long(transpose, transpose->axes[0]) || !is_long(transpose, transpose->axes[1]))
            continue;
        FOR_EACH (each, kernel->expressions)
            if ((*each)->kind == EXPRESSION_LOAD && crosses(transpose, (*each)->index, (*each)->valid))
                transpose->square[transpose->square_count++] = (SharedSquare){.load = *each};
        FOR_EACH (store, kernel->stores)
            if (store->combine == OP_NONE && crosses(transpose, store->index, NULL))
                transpose->square[transpose->square_count++] = (SharedSquare){.store = store};
    }
    return transpose->square_count;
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

static KirValue square_address(const Transpose *transpose, const SharedSquare *square, Element element)
{
    Sym offset =
        sym_add(sym_multiply_int(element.place[1], row_pitch(transpose, kir_dtype(square->square))), element.place[0]);
    return kir_offset(square->square, lower_sym(transpose->grid.lowering, offset));
}

static void load_squares(const Transpose *transpose)
{
    for (int trip = 0; trip < trip_count(transpose); trip++) {
        Element element = element_at(transpose, 1, trip);
        for (const SharedSquare *square = transpose->square; square < transpose->square + transpose->square_count;
             square++) {
            if (!square->load)
                continue;
            KirValue value = lower_value(element.point, square->load);
            kir_store(square_address(transpose, square, element), value, 0, NULL);
        }
    }
}

static void compute_element(const Transpose *transpose, Element element)
{
    const SharedSquare *end = transpose->square + transpose->square_count;
    for (const SharedSquare *square = transpose->square; square < end; square++)
        if (square->load)
            point_define(element.point, square->load, kir_load(square_address(transpose, square, element), 1, 0, NULL));
    lower_store_values(element.point, false);
    FOR_EACH (store, transpose->kernel->stores) {
        const SharedSquare *square = transpose->square;
        while (square < end && square->store != store)
            square++;
        KirValue value = lower_value(element.point, store->value);
        if (square < end)
            kir_store(square_address(transpose, square, element), value, 0, NULL);
        else
            lower_write(element.point, store->pointer, store->index, value, store->combine);
    }
}

static void store_squares(const Transpose *transpose)
{
    for (int trip = 0; trip < trip_count(transpose); trip++) {
        Element element = element_at(transpose, 1, trip);
        for (const SharedSquare *square = transpose->square; square < transpose->square + transpose->square_count;
             square++) {
            if (!square->store)
                continue;
            KirValue value = kir_load(square_address(transpose, square, element), 1, 0, NULL);
            lower_write(element.point, square->store->pointer, square->store->index, value, OP_NONE);
        }
    }
}

static void open_squares(Scheduler *scheduler, Transpose *transpose, Sym condition)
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
    transpose->grid = grid_open(scheduler, transpose->kernel, condition, blocks, transpose->threads);
    Lowering *lowering = transpose->grid.lowering;
    Sym rest = transpose->grid.block;
    for (int k = 0; k < 2; k++)
        transpose->corner[k] = sym_multiply_int(take_coordinate(lowering, &rest, counts[k]), side);
    transpose->block = point_create(lowering);
    bind_run(lowering, transpose->block, others, name_index(lowering, rest, axes_size(scheduler->table, others)), 1);
    for (SharedSquare *square = transpose->square; square < transpose->square + transpose->square_count; square++) {
        DType dtype = square->load ? square->load->dtype : square->store->value->dtype;
        square->square = kir_shared_array(lowering->function, dtype, side * row_pitch(transpose, dtype));
    }
}

/* A square would be mostly empty if a free size turned out tiny, and then plain accesses are close enough together. */
static Sym fills_squares(const Transpose *transpose)
{
    enum { TINY_SIZE = 4 };
    SymTable *table = transpose->axes[0]->table;
    Sym fills = sym_constant(table, 1);
    for (int k = 0; k < 2; k++)
        if (may_be_few(sym_extent(transpose->axes[k]), TINY_SIZE))
            fills = sym_and(fills, sym_less(sym_constant(table, TINY_SIZE), sym_extent(transpose->axes[k])));
    return fills;
}

Sym cuda_transpose(Scheduler *scheduler, Step *step)
{
    Transpose transpose = {step->kernel, parameters_of(scheduler)->transpose_side, parameters_of(scheduler)->threads};
    if (!find_squares(&transpose))
        return sym_constant(scheduler->table, 0);
    Sym condition = fills_squares(&transpose);
    open_squares(scheduler, &transpose, condition);
    KirFunction *function = transpose.grid.lowering->function;
    if (transpose.square[0].load) {
        load_squares(&transpose);
        kir_barrier(function);
    }
    for (int trip = 0; trip < trip_count(&transpose); trip++)
        compute_element(&transpose, element_at(&transpose, 0, trip));
    if (transpose.square[transpose.square_count - 1].store) {
        kir_barrier(function);
        store_squares(&transpose);
    }
    grid_close(scheduler, step, transpose.grid, "transpose");
    return condition;
}
