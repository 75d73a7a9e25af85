/* A matmul of one row, which is bound by reading the matrix. A block keeps the row in shared memory, and each group of
 * its threads streams a few of the matrix's columns along K. A norm that makes the row is computed anew by each
 * block, which costs less than a launch. Only a narrow matrix has its K split between blocks. */
#include "codegen/cuda/gemm/tile.h"
#include "codegen/lower/grouped.h"

enum {
    MOST_COLUMNS = 4,     /* of one group */
    ROW_SHARE = 16,       /* a block reads this many times more of a narrow matrix than of the row */
    LINE_CHUNKS = 8,      /* that cover every bank once */
    EXCHANGE_BYTES = 256, /* of shared memory, for the groups' sums; the row comes after them */
};

typedef struct {
    Scheduler *scheduler;
    const Kernel *kernel;
    SymList batch, rows, columns;
    const Expression *a;
    Vectors vectors;
    NarrowRun *narrow;   /* for each matmul; or NULL, if their matrices are plain loads */
    Sym runs, part_runs; /* along all of K, and in one block */
    TilePlace place;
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

static Sym tile_count(const Matvec *m)
{
    return sym_multiply(size_of(m, m->batch), column_blocks(m));
}

static int64_t likely_blocks(const Matvec *m)
{
    return likely_size(tile_count(m));
}

/* A narrow column is shorter than the row. So a block takes many, if splitting K then fills the device. */
static bool size_wide_blocks(Matvec *m)
{
    const CudaParameters *parameters = parameters_of(m->scheduler);
    int64_t columns = ROW_SHARE * m->vectors.lanes * dtype_bytes(m->a->dtype) / m->narrow->bytes;
    m->width = MOST_COLUMNS;
    m->size = (int)clamped(parameters->threads * m->width / next_power_of_two(columns), MOST_COLUMNS, WARP_THREADS);
    Sym k = size_of(m, m->kernel->inner);
    Sym parts = product_parts(parameters, m->vectors.condition, tile_count(m), k, 2 * parameters->multiprocessors);
    if (!sym_is_constant(parts) || !sym_is_constant(k) || m->runs->value < m->size ||
        !fills_device(parameters, tile_count(m), k))
        return false;
    if (parts->value > 1) {
        m->part_runs = sym_multiply_int(sym_divide_up_int(m->runs, parts->value * m->size), m->size);
        m->place.parts = sym_divide_up(m->runs, m->part_runs);
    }
    return true;
}

/* More threads to a column while the device would be idle; more columns to a group while it stays full. */
static void size_groups(Matvec *m)
{
    const CudaParameters *parameters = parameters_of(m->scheduler);
    int64_t runs = larger(m->runs->range.maximum, 1);
    m->size = (int)clamped(next_power_of_two(runs), MOST_COLUMNS, WARP_THREADS);
    m->width = 1;
    while (2 * m->size <= smaller(runs, parameters->threads) && likely_blocks(m) < parameters->multiprocessors)
        m->size *= 2;
    while (m->width < MOST_COLUMNS && likely_blocks(m) >= 2 * (int64_t)parameters->blocks_wanted)
        m->width *= 2;
}

static void size_launch(Matvec *m)
{
    m->part_runs = m->runs = run_count(m->scheduler->table, m->kernel->inner, m->vectors.lanes);
    m->place.parts = sym_constant(m->scheduler->table, 1);
    if (!m->narrow || !size_wide_blocks(m))
        size_groups(m);
    m->place.tiles = tile_count(m);
    m->place.used_parts = m->place.parts;
    int64_t in_flight = 2 * (int64_t)parameters_of(m->scheduler)->loads_per_trip;
    int64_t needed = divide_up(larger(m->part_runs->range.maximum, 1), m->size),
            most = larger(in_flight / m->width / m->kernel->matmuls.count, 1);
    m->copies = (int)divide_up(needed, divide_up(needed, most));
}

/* How many elements of the row a thread moves at once. */
static int row_lanes(const Matvec *m)
{
    return (int)smaller(m->vectors.lanes, chunk_elements(m->a->dtype));
}

/* Threads that read several chunks each need the row swizzled, as the lines of a tile are. */
static KirValue row_address(const Matvec *m, Sym run, int lanes)
{
    Lowering *lowering = m->grid.lowering;
    if (m->vectors.lanes > row_lanes(m)) {
        SharedTile tile = {m->a->dtype, .length = LINE_CHUNKS * row_lanes(m), SWIZZLE_LINES, EXCHANGE_BYTES};
        Sym first = sym_multiply_int(run, lanes);
        return tile_address(lowering, &tile, sym_divide_int(first, tile.length), sym_modulo_int(first, tile.length),
                            NULL);
    }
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
    int width = (int)smaller(lanes, chunk_elements(m->a->dtype));
    for (int piece = 0; piece < lanes / width; piece++)
        kir_store(row_address(m, sym_add_int(sym_multiply_int(run, lanes / width), piece), width),
                  kir_slice(elements, piece * width, width), row_alignment(m, width), point_mask(point));
}

static Sym first_run(const Matvec *m)
{
    return sym_multiply(m->place.part, m->part_runs);
}

static Sym end_run(const Matvec *m)
{
    return sym_minimum(sym_add(first_run(m), m->part_runs), m->runs);
}

static void load_row(const Matvec *m)
{
    Lowering *lowering = m->grid.lowering;
    int pieces = m->vectors.lanes / row_lanes(m);
    Sym run = strided_loop(lowering, sym_add(sym_multiply_int(first_run(m), pieces), m->grid.thread),
                           sym_multiply_int(end_run(m), pieces), sym_constant(lowering->table, lowering->threads),
                           sym_multiply_int(m->runs, pieces));
    Point *point = point_child(m->row);
    bind_run(lowering, point, m->kernel->inner, run, row_lanes(m));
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

static Point *point_of_run(const Matvec *m, Sym trip, int copy, int column)
{
    Point *point = point_of_column(m, sym_constant(trip->table, column));
    Sym run = run_number(m, trip, copy);
    if (m->part_runs != m->runs)
        point_require(point, sym_less(run, m->part_runs));
    bind_run(m->grid.lowering, point, m->kernel->inner, sym_add(first_run(m), run), m->vectors.lanes);
    return point;
}

static int sum_count(const Matvec *m)
{
    return m->width * m->kernel->matmuls.count;
}

/* What a thread has loaded of one run: a plain matrix's elements, or what a narrow one's are made from. */
typedef const KirValue *Loaded;

/* By copy, column and matmul, with zeros past the ends. What K does not move comes from `first`, unless it is NULL. */
static const Loaded *load_columns(const Matvec *m, Sym trip, const Loaded *first)
{
    Lowering *lowering = m->grid.lowering;
    int count = m->kernel->matmuls.count;
    Loaded *values = NEW_ARRAY(lowering->arena, Loaded, m->copies * sum_count(m));
    for (int e = 0; e < m->copies * m->width; e++) {
        Point *point = point_of_run(m, trip, e / m->width, e % m->width);
        const Loaded *earlier = first ? first : e >= m->width ? values : NULL;
        for (int i = 0; i < count; i++) {
            if (m->narrow) {
                Loaded same_column = earlier ? earlier[e % m->width * count + i] : NULL;
                values[e * count + i] = narrow_load(lowering, &m->narrow[i], point, same_column);
                continue;
            }
            KirValue elements = lower_value(point, m->kernel->matmuls.items[i].result->operands[1]);
            values[e * count + i] = COPY_ARRAY(lowering->arena, KirValue, &elements, 1);
        }
    }
    return values;
}

/* One run of the row, widened, or zeros unless it is `inside`. */
static void read_row(const Matvec *m, Sym run, KirValue inside, KirValue *elements)
{
    int lanes = row_lanes(m), pieces = m->vectors.lanes / lanes;
    for (int piece = 0; piece < pieces; piece++) {
        KirValue address = row_address(m, sym_add_int(sym_multiply_int(run, pieces), piece), lanes);
        KirValue loaded = kir_load(address, lanes, row_alignment(m, lanes), inside);
        loaded = kir_cast(loaded, dtype_widened(m->a->dtype));
        for (int lane = 0; lane < lanes; lane++)
            *elements++ = kir_extract(loaded, lane);
    }
}

static void add_run(const Matvec *m, Sym trip, int copy, const Loaded *columns, const KirVariable *sums)
{
    int count = m->kernel->matmuls.count;
    Sym own = run_number(m, trip, copy), run = sym_add(first_run(m), own);
    KirValue inside = lower_condition(m->grid.lowering, sym_and(sym_less(own, m->part_runs), sym_less(run, m->runs)));
    /* Codes of zero need not stand for zeros, so past the end they are skipped. */
    if (m->narrow)
        kir_if(inside);
    KirValue row[LONGEST_RUN] = {0};
    read_row(m, run, m->narrow ? NULL : inside, row);
    for (int e = 0; e < sum_count(m); e++) {
        KirValue sum = kir_get(sums[e]), b = *columns[e];
        if (m->narrow)
            b = unpack_run(&m->narrow[e % count], point_of_run(m, trip, copy, e / count), columns[e]);
        b = kir_cast(b, kir_dtype(sum));
        for (int lane = 0; lane < m->vectors.lanes; lane++)
            sum = add_product(row[lane], kir_extract(b, lane), sum);
        kir_set(sums[e], sum);
    }
    if (m->narrow)
        kir_end(m->grid.lowering->function);
}

/* A group's first threads take a column each. */
static void store_columns(Matvec *m, const KirVariable *sums)
{
    Lowering *lowering = m->grid.lowering;
    PartialSums totals = {.merge = merge_by_adding};
    totals.has_rows = sym_less(m->group.member, sym_constant(lowering->table, m->width));
    for (int i = 0; i < m->kernel->matmuls.count; i++) {
        KirValue own = NULL;
        for (int column = 0; column < m->width; column++) {
            KirValue sum = group_reduce(&m->group, OP_ADD, kir_get(sums[column * m->kernel->matmuls.count + i]));
            Sym is_own = sym_equal(m->group.member, sym_constant(lowering->table, column));
            own = own ? kir_select(lower_condition(lowering, is_own), sum, own) : sum;
        }
        PUSH(lowering->arena, totals.variables, kir_variable(own));
    }
    KirValue finishes = split_join(m->scheduler, m->grid, &m->place, &totals);
    Point *point = point_of_column(m, m->group.member);
    point_require(point, totals.has_rows);
    for (int i = 0; i < m->kernel->matmuls.count; i++) {
        const Expression *result = m->kernel->matmuls.items[i].result;
        point_define(point, result, kir_cast(kir_get(totals.variables.items[i]), result->dtype));
    }
    KirValue inside = point_mask(point);
    kir_if(inside ? kir_and(finishes, inside) : finishes);
    lower_stores(point, false);
    kir_end(lowering->function);
}

static void multiply_row(Matvec *m, Kernel *producer)
{
    Lowering *lowering = m->grid.lowering;
    Sym trips = sym_divide_up_int(m->part_runs, m->size * m->copies), zero = sym_constant(lowering->table, 0);
    /* A batch that has picked its matrix is all but sure to use it, so it does not wait to learn that. */
    KirValue is_used = m->kernel->lookups.count ? NULL : lower_row_is_used(m->row, zero);
    if (is_used) {
        KirValue all = lower_sym(lowering, trips);
        trips = lower_index(lowering, kir_select(is_used, all, lower_sym(lowering, zero)), sym_add_int(trips, 1));
    }
    /* The matrix is on its way while the row is made. */
    bool is_early = !is_used && size_at_most(trips, 1);
    const Loaded *first = is_early || (m->narrow && !is_used) ? load_columns(m, zero, NULL) : NULL;
    if (producer)
        cuda_row_in_block(m->scheduler, producer, m->grid, keep_run, m);
    else
        load_row(m);
    kir_barrier(lowering->function);

    KirVariable *sums = NEW_ARRAY(lowering->arena, KirVariable, sum_count(m));
    for (int e = 0; e < sum_count(m); e++)
        sums[e] = kir_variable(kir_integer(lowering->function, dtype_widened(m->a->dtype), 0));
    Sym trip = is_early ? zero : lower_for(lowering, trips);
    const Loaded *columns = is_early ? first : load_columns(m, trip, first);
    for (int copy = 0; copy < m->copies; copy++, columns += sum_count(m))
        add_run(m, trip, copy, columns, sums);
    if (!is_early)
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
    int count = kernel->matmuls.count, narrow_count = 0;
    NarrowRun *narrow = NEW_ARRAY(scheduler->arena, NarrowRun, count);
    for (int i = 0; i < count; i++) {
        const Expression *matrix = kernel->matmuls.items[i].result->operands[1];
        Operand b = operand_for(kernel, scheduler->table, matrix, m.columns, kernel->inner, false);
        narrow[i] = narrow_run(scheduler->arena, &b, LONGEST_RUN);
        narrow_count += narrow[i].lanes > 0;
        int lanes = narrow[i].lanes ? narrow[i].lanes : b.load && !b.transposed ? b.vectors.lanes : 1;
        suits &= lanes > 1 && (!i || m.vectors.lanes == lanes);
        m.vectors.lanes = lanes;
        condition = sym_and(condition, b.vectors.condition);
    }
    suits &= narrow_count == 0 || narrow_count == count;
    m.narrow = narrow_count ? narrow : NULL;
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

    size_launch(&m);
    m.grid = grid_open(scheduler, m.kernel, condition, sym_multiply(m.place.tiles, m.place.parts),
                       parameters_of(scheduler)->threads);
    Lowering *lowering = m.grid.lowering;
    int64_t row_bytes = size_of(&m, m.kernel->inner)->range.maximum * dtype_bytes(m.a->dtype);
    int line_bytes = m.narrow ? LINE_CHUNKS * CHUNK_BYTES : 1;
    lowering->shared_bytes = EXCHANGE_BYTES + (int)divide_up(row_bytes, line_bytes) * line_bytes;
    Sym rest = m.grid.block;
    m.place.part = take_coordinate(lowering, &rest, m.place.parts);
    m.place.tile = rest;
    m.group = group_create(m.grid, take_coordinate(lowering, &rest, column_blocks(&m)), m.size, 1, 1);
    m.row = point_create(lowering);
    bind_run(lowering, m.row, m.batch, name_index(lowering, rest, size_of(&m, m.batch)), 1);
    lower_batch_lookups(m.row);
    FOR_EACH (axis, m.rows)
        point_bind(m.row, *axis, sym_constant(lowering->table, 0));
    multiply_row(&m, produces ? producer : NULL);
    grid_close(scheduler, step, m.grid, "matvec");
    return condition;
}
