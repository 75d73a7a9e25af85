/* A matmul of one row, which is bound by reading the matrix. A block keeps the row in shared memory, and each group of
 * its threads streams a few of the matrix's columns along K, so no sum is split between blocks. A norm that makes the
 * row is computed anew by each block, which costs less than a launch. */
#include "codegen/cuda/gemm/tile.h"

enum {
    MOST_COLUMNS = 4,     /* of one group */
    EXCHANGE_BYTES = 256, /* of shared memory, for the groups' sums; the row comes after them */
};

typedef struct {
    Scheduler *scheduler;
    const Kernel *kernel;
    SymList batch, rows, columns;
    const Expression *a;
    Vectors vectors;
    Sym runs;        /* along K */
    int size, width; /* of a group: its threads and its columns */
    int copies;      /* runs of a column that a thread takes at once */
    Grid grid;
    ThreadGroup group;
    Point *row; /* binds the batch and M */
} Matvec;

static Sym size_of(const Matvec *m, SymList axes)
{
    return axes_size(m->scheduler->table, axes);
}

static Sym column_blocks(const Matvec *m)
{
    return sym_divide_up_int(size_of(m, m->columns), parameters_of(m->scheduler)->threads / m->size * m->width);
}

static int64_t likely_blocks(const Matvec *m)
{
    return likely_size(sym_multiply(size_of(m, m->batch), column_blocks(m)));
}

/* More threads to a column while the device would be idle; more columns to a group while it stays full. */
static void size_groups(Matvec *m)
{
    const CudaParameters *parameters = parameters_of(m->scheduler);
    int64_t runs = larger(m->runs->range.maximum, 1), in_flight = 2 * (int64_t)parameters->loads_per_trip;
    m->size = (int)clamped(next_power_of_two(runs), MOST_COLUMNS, WARP_THREADS);
    m->width = 1;
    while (2 * m->size <= smaller(runs, parameters->threads) && likely_blocks(m) < parameters->multiprocessors)
        m->size *= 2;
    while (m->width < MOST_COLUMNS && likely_blocks(m) >= 2 * (int64_t)parameters->blocks_wanted)
        m->width *= 2;
    int64_t needed = divide_up(runs, m->size), most = larger(in_flight / m->width / m->kernel->matmuls.count, 1);
    m->copies = (int)divide_up(needed, divide_up(needed, most));
}

static KirValue row_address(const Matvec *m, Sym run, int lanes)
{
    Lowering *lowering = m->grid.lowering;
    KirValue start = kir_offset_int(kir_dynamic_shared(lowering->function, DTYPE_U8), EXCHANGE_BYTES);
    return kir_offset(kir_pointer_cast(start, m->a->dtype), lower_sym(lowering, sym_multiply_int(run, lanes)));
}

static int row_alignment(const Matvec *m, int lanes)
{
    return (int)smaller(lanes * dtype_bytes(m->a->dtype), CHUNK_BYTES);
}

static void keep_run(const void *context, Point *point, Sym run, const Expression *value)
{
    const Matvec *m = context;
    int lanes = point_lanes(point);
    KirValue elements = kir_splat(kir_cast(lower_value(point, value), m->a->dtype), lanes);
    kir_store(row_address(m, run, lanes), elements, row_alignment(m, lanes), point_mask(point));
}

static void load_row(const Matvec *m)
{
    Lowering *lowering = m->grid.lowering;
    Sym run =
        strided_loop(lowering, m->grid.thread, m->runs, sym_constant(lowering->table, lowering->threads), m->runs);
    Point *point = point_child(m->row);
    bind_run(lowering, point, m->kernel->inner, run, m->vectors.lanes);
    keep_run(m, point, run, m->a);
    kir_end(lowering->function);
}

static Point *point_of_column(const Matvec *m, Sym column)
{
    Point *point = point_child(m->row);
    bind_run(m->grid.lowering, point, m->columns, sym_add(sym_multiply_int(m->group.number, m->width), column), 1);
    return point;
}

static Sym run_number(const Matvec *m, Sym trip, int copy)
{
    return sym_add(sym_multiply_int(sym_add_int(sym_multiply_int(trip, m->copies), copy), m->size), m->group.member);
}

static int sum_count(const Matvec *m)
{
    return m->width * m->kernel->matmuls.count;
}

/* By copy, column and matmul, with zeros past the ends. */
static const KirValue *load_columns(const Matvec *m, Sym trip)
{
    Lowering *lowering = m->grid.lowering;
    KirValue *values = NEW_ARRAY(lowering->arena, KirValue, m->copies * sum_count(m)), *next = values;
    for (int e = 0; e < m->copies * m->width; e++) {
        Point *point = point_of_column(m, sym_constant(lowering->table, e % m->width));
        bind_run(lowering, point, m->kernel->inner, run_number(m, trip, e / m->width), m->vectors.lanes);
        FOR_EACH (matmul, m->kernel->matmuls)
            *next++ = lower_value(point, matmul->result->operands[1]);
    }
    return values;
}

static void add_products(const Matvec *m, Sym trip, const KirValue *columns, const KirVariable *sums)
{
    int lanes = m->vectors.lanes;
    for (int copy = 0; copy < m->copies; copy++) {
        Sym run = run_number(m, trip, copy);
        KirValue inside = lower_condition(m->grid.lowering, sym_less(run, m->runs));
        KirValue row = kir_load(row_address(m, run, lanes), lanes, row_alignment(m, lanes), inside);
        for (int e = 0; e < sum_count(m); e++) {
            KirValue sum = kir_get(sums[e]), a = kir_cast(row, kir_dtype(sum)),
                     b = kir_cast(*columns++, kir_dtype(sum));
            for (int lane = 0; lane < lanes; lane++)
                sum = add_product(kir_extract(a, lane), kir_extract(b, lane), sum);
            kir_set(sums[e], sum);
        }
    }
}

/* A group's first threads take a column each. */
static void store_columns(Matvec *m, const KirVariable *sums)
{
    Lowering *lowering = m->grid.lowering;
    Point *point = point_of_column(m, m->group.member);
    point_require(point, sym_less(m->group.member, sym_constant(lowering->table, m->width)));
    for (int i = 0; i < m->kernel->matmuls.count; i++) {
        KirValue own = NULL;
        for (int column = 0; column < m->width; column++) {
            KirValue sum = group_reduce(&m->group, OP_ADD, kir_get(sums[column * m->kernel->matmuls.count + i]));
            Sym is_own = sym_equal(m->group.member, sym_constant(lowering->table, column));
            own = own ? kir_select(lower_condition(lowering, is_own), sum, own) : sum;
        }
        const Expression *result = m->kernel->matmuls.items[i].result;
        point_define(point, result, kir_cast(own, result->dtype));
    }
    kir_if(point_mask(point));
    lower_stores(point, false);
    kir_end(lowering->function);
}

static void multiply_row(Matvec *m, Kernel *producer)
{
    Lowering *lowering = m->grid.lowering;
    Sym trips = sym_divide_up_int(m->runs, m->size * m->copies), zero = sym_constant(lowering->table, 0);
    /* The matrix is on its way while the row is made. */
    const KirValue *early = size_at_most(trips, 1) ? load_columns(m, zero) : NULL;
    if (producer)
        cuda_row_in_block(m->scheduler, producer, m->grid, keep_run, m);
    else
        load_row(m);
    kir_barrier(lowering->function);

    KirVariable *sums = NEW_ARRAY(lowering->arena, KirVariable, sum_count(m));
    for (int e = 0; e < sum_count(m); e++)
        sums[e] = kir_variable(kir_integer(lowering->function, dtype_widened(m->a->dtype), 0));
    Sym trip = early ? zero : lower_for(lowering, trips);
    add_products(m, trip, early ? early : load_columns(m, trip), sums);
    if (!early)
        kir_end(lowering->function);
    store_columns(m, sums);
}

static Matvec study_matvec(Scheduler *scheduler, const Kernel *kernel)
{
    Output output = output_for(scheduler, kernel, true);
    Matvec m = {scheduler,   kernel,         varying_axes(scheduler->arena, kernel->outer.items, kernel->batch_rank),
                output.rows, output.columns, kernel->matmuls.items[0].result->operands[0]};
    Sym condition = sym_equal(size_of(&m, m.rows), sym_constant(scheduler->table, 1));
    bool suits = row_fits_matvec(size_of(&m, kernel->inner), m.a->dtype);
    FOR_EACH (matmul, kernel->matmuls) {
        Operand b = operand_for(kernel, scheduler->table, matmul->result->operands[1], m.columns, kernel->inner, false);
        suits &=
            b.load && b.vectors.lanes > 1 && !b.transposed && (!m.vectors.lanes || m.vectors.lanes == b.vectors.lanes);
        m.vectors.lanes = b.vectors.lanes;
        condition = sym_and(condition, b.vectors.condition);
    }
    m.vectors.condition = suits ? with_narrow_indices(kernel, condition) : sym_constant(scheduler->table, 0);
    return m;
}

Sym cuda_matvec(Scheduler *scheduler, Step *step)
{
    Matvec m = study_matvec(scheduler, step->kernel);
    Sym condition = m.vectors.condition, always = sym_constant(scheduler->table, 1);
    Kernel *producer = kernel_guest(m.kernel, GUEST_PRODUCER);
    bool produces = producer && !sym_is(condition, 0) && row_fits_block(scheduler, producer);
    if (produces)
        condition = sym_and(condition, kernel_fits_32_bits(scheduler->table, producer));
    if (producer)
        launch_apart(scheduler, step, producer, produces ? sym_not(condition) : always);
    if (sym_is(condition, 0))
        return condition;

    m.runs = run_count(scheduler->table, m.kernel->inner, m.vectors.lanes);
    size_groups(&m);
    m.grid = grid_open(scheduler, m.kernel, condition, sym_multiply(size_of(&m, m.batch), column_blocks(&m)),
                       parameters_of(scheduler)->threads);
    Lowering *lowering = m.grid.lowering;
    lowering->shared_bytes =
        EXCHANGE_BYTES + (int)size_of(&m, m.kernel->inner)->range.maximum * dtype_bytes(m.a->dtype);
    Sym rest = m.grid.block;
    m.group = group_create(m.grid, take_coordinate(lowering, &rest, column_blocks(&m)), m.size, 1, 1);
    m.row = point_create(lowering);
    bind_run(lowering, m.row, m.batch, name_index(lowering, rest, size_of(&m, m.batch)), 1);
    FOR_EACH (axis, m.rows)
        point_bind(m.row, *axis, sym_constant(lowering->table, 0));
    multiply_row(&m, produces ? producer : NULL);
    grid_close(scheduler, step, m.grid, "matvec");
    return condition;
}
