/* Chained matmuls without a softmax, as in attention's backward. A block keeps a tile of each chained matmul's first
 * operand and walks K, so their results never leave its registers. Each sum has one owner, and so one order. */
#include "codegen/cuda/gemm/attention.h"

enum {
    STAGES = 2,
    MOST_WARPS = 4,
    MOST_ROWS = 128,
    MOST_KEYS = 64,
    HELD_SUMS = 160,          /* of one thread, on the tensor cores */
    HELD_PLAIN_SUMS = 96,     /* multiply-adds also hold a share of both operands */
    SHARED_BYTES = 99 * 1024, /* that a block may have on every architecture */
};

/* One matmul's operands. Off the tensor cores, the `a` of a later one goes through shared memory. */
typedef struct {
    const Expression *result;
    Operand a, b;
    int head;       /* its K if it is chained and otherwise its N, rounded up to what a warp's threads can share */
    bool borrows_b; /* from a chained matmul's tile */
} Link;

typedef struct {
    Scheduler *scheduler;
    const Kernel *kernel;
    Link links[2 * MOST_CHAINED];
    int chained, count; /* the first so many of them are chained */
    SymList batch;
    Sym row_axis, key_axis;
    Output output;
    Sym condition;
    bool tensor_cores;

    TileShape shape;
    int stage_bytes, shared_bytes;
    Grid grid;
    TilePlace place;
    Accumulator sums[MOST_CHAINED];
} Chain;

static int rounded_head(const Chain *c, SymList axes, int unit)
{
    int64_t size = axes_size(c->scheduler->table, axes)->range.maximum;
    unit = c->tensor_cores ? 16 : unit;
    return (int)divide_up(larger(size, 1), unit) * unit;
}

static Chain choose_accesses(Scheduler *scheduler, const Kernel *kernel, bool proved)
{
    SymTable *table = scheduler->table;
    Chain c = {scheduler,
               kernel,
               .chained = count_chained(kernel),
               .count = kernel->matmuls.count,
               .batch = varying_axes(scheduler->arena, kernel->outer.items, kernel->batch_rank),
               .row_axis = kernel->outer.items[kernel->batch_rank],
               .key_axis = kernel->inner.items[0],
               .output = output_for(scheduler, kernel, proved),
               .tensor_cores = dtype_is_half(LAST(kernel->matmuls).result->operands[1]->dtype)};
    c.condition = c.output.vectors.condition;
    for (int k = 0; k < c.count; k++) {
        Link *link = &c.links[k];
        const Expression *result = link->result = kernel->matmuls.items[k].result;
        if (k < c.chained) {
            link->a = operand_for(kernel, table, result->operands[0], c.output.rows, result->axes, proved);
            link->b = operand_for(kernel, table, result->operands[1], kernel->inner, result->axes, proved);
            link->head = rounded_head(&c, result->axes, 4);
            c.condition = sym_and(c.condition, link->a.vectors.condition);
        } else {
            link->b = operand_for(kernel, table, result->operands[1], c.output.columns, kernel->inner, proved);
            link->a.tile.dtype = link->b.tile.dtype;
            link->head = rounded_head(&c, c.output.columns, 8);
        }
        c.condition = sym_and(c.condition, link->b.vectors.condition);
    }
    return c;
}

/* Whether two tiles, which have a line for each key, hold the same elements, as the keys do in both of dq's matmuls. */
static bool is_same_tile(const Operand *chained, const Operand *later)
{
    const Expression *x = chained->value, *y = later->value;
    if (x != chained->load || y != later->load || x->pointer != y->pointer || chained->transposed ||
        !later->transposed || chained->k.count != 1 || chained->tile.length != later->tile.length)
        return false;
    Sym along = chained->k.items[0], column = later->breadth.items[0];
    return sym_extent(along) == sym_extent(column) && at_position(x->index, along, column) == y->index &&
           at_position(x->valid, along, column) == y->valid;
}

static void place_operands(Chain *c)
{
    c->stage_bytes = 0;
    for (int k = 0; k < c->count; k++) {
        Link *link = &c->links[k];
        bool is_chained = k < c->chained;
        operand_shape(&link->a, c->shape.m, is_chained ? link->head : c->shape.n);
        operand_shape(&link->b, is_chained ? c->shape.n : link->head, is_chained ? link->head : c->shape.n);
        link->borrows_b = false;
        for (int other = 0; !is_chained && other < c->chained && !link->borrows_b; other++) {
            link->borrows_b = is_same_tile(&c->links[other].b, &link->b);
            link->b.tile = link->borrows_b ? c->links[other].b.tile : link->b.tile;
        }
        if (!link->borrows_b)
            tile_place(&link->b.tile, &c->stage_bytes);
        if (!is_chained)
            link->a.tile.swizzle = SWIZZLE_SUMS;
    }
    c->shared_bytes = STAGES * c->stage_bytes;
    for (int k = 0; k < (c->tensor_cores ? c->chained : c->count); k++)
        tile_place(&c->links[k].a.tile, &c->shared_bytes);
}

static bool fits(const Chain *c)
{
    int columns = c->chained * c->shape.n + (c->count - c->chained) * c->links[c->chained].head;
    int held = c->shape.m * columns / (c->shape.row_warps * WARP_THREADS);
    return c->shared_bytes <= SHARED_BYTES && held <= (c->tensor_cores ? HELD_SUMS : HELD_PLAIN_SUMS);
}

static Sym tile_count(const Chain *c, int rows)
{
    return sym_multiply(axes_size(c->scheduler->table, c->batch), sym_divide_up_int(sym_extent(c->row_axis), rows));
}

/* The most rows that fit beside a fair number of keys, and leave the device enough blocks. */
static void choose_shape(Chain *c)
{
    int warp_rows = c->tensor_cores ? 16 : 4, fewest_keys = c->tensor_cores ? 16 : 8;
    int rows = c->tensor_cores ? MOST_ROWS : MOST_ROWS / 2, busy = parameters_of(c->scheduler)->multiprocessors;
    while (rows > MOST_WARPS * warp_rows && likely_size(tile_count(c, rows)) < busy)
        rows /= 2;
    while (rows > warp_rows && size_at_most(sym_extent(c->row_axis), rows / 2))
        rows /= 2;
    for (; rows >= warp_rows; rows /= 2) {
        int warps = (int)smaller(rows / warp_rows, MOST_WARPS);
        int least = rows > warps * warp_rows ? 2 * fewest_keys : fewest_keys;
        for (int keys = MOST_KEYS; keys >= least; keys /= 2) {
            c->shape = (TileShape){rows, keys, .row_warps = warps, .column_warps = 1, .stages = STAGES};
            place_operands(c);
            if (fits(c))
                return;
        }
    }
    internal_fault("no tile holds the heads of these chained matmuls");
}

/* One step of K. */

static void bind_clamped(Point *point, Sym axis, Sym position)
{
    point_bind(point, axis, sym_minimum(position, sym_add_int(sym_extent(axis), -1)));
}

/* Each later matmul's `a`, as the entries of `products` lie. Positions past the ends repeat the last one, so loads need
 * no guards; past the end of K the result is then 0. */
static void compute_operands(const Chain *c, const Accumulator *products, Sym first_key, KirValue **operands)
{
    Lowering *lowering = c->grid.lowering;
    const Share *rows = &products->rows, *keys = &products->columns;
    bool is_ragged = !lower_proves_multiple(lowering, sym_extent(c->key_axis), c->shape.n);
    for (int i = 0; i < rows->count; i++) {
        Point *row = point_child(c->place.batch);
        bind_clamped(row, c->row_axis, sym_add(c->place.row, share_position(rows, i)));
        for (int j = 0; j < keys->count; j += keys->run) {
            Point *point = point_child(row);
            Sym key = sym_add(sym_add(first_key, share_position(keys, j)), point_add_lanes(point, keys->run));
            bind_clamped(point, c->key_axis, key);
            for (int k = 0; k < c->chained; k++) {
                KirValue entries[MOST_LANES];
                for (int e = 0; e < keys->run; e++)
                    entries[e] = kir_get(products[k].entries[i * keys->count + j + e]);
                point_define(point, c->links[k].result, kir_vector(entries, keys->run));
            }
            for (int k = c->chained; k < c->count; k++) {
                KirValue values = kir_cast(lower_value(point, c->links[k].result->operands[0]), DTYPE_F32);
                if (is_ragged)
                    values = kir_select(point_condition(point, sym_less(key, sym_extent(c->key_axis))), values,
                                        kir_real(lowering->function, DTYPE_F32, 0));
                for (int e = 0; e < keys->run; e++)
                    operands[k][i * keys->count + j + e] = kir_extract(values, e);
            }
        }
    }
}

static void share_operand(Lowering *lowering, const SharedTile *tile, const Accumulator *places, const KirValue *values)
{
    for (int e = 0; e < places->rows.count * places->columns.count; e++) {
        Sym row = share_position(&places->rows, e / places->columns.count);
        Sym key = share_position(&places->columns, e % places->columns.count);
        kir_store(tile_address(lowering, tile, row, key, NULL), values[e], 0, NULL);
    }
    kir_warp_barrier(lowering->function);
}

/* The chained matmuls' sums must lie alike in the threads, and a transposed tile is read in the runs that those have.
 */
static Accumulator create_products(const Chain *c)
{
    return accumulator_create(c->grid, c->shape, &c->links[0].a, &c->links[0].b);
}

static void multiply_keys(void *context, Sym step, KirValue stage)
{
    const Chain *c = context;
    Lowering *lowering = c->grid.lowering;
    Accumulator products[MOST_CHAINED] = {0};
    for (int k = 0; k < c->chained; k++) {
        products[k] = create_products(c);
        accumulate_tiles(&products[k], &c->links[k].a, NULL, &c->links[k].b, stage);
    }
    KirValue *operands[2 * MOST_CHAINED] = {0};
    for (int k = c->chained; k < c->count; k++)
        operands[k] = NEW_ARRAY(lowering->arena, KirValue, products->rows.count * products->columns.count);
    compute_operands(c, products, sym_multiply_int(step, c->shape.n), operands);
    for (int k = c->chained; k < c->count; k++) {
        const Link *link = &c->links[k];
        if (c->tensor_cores) {
            accumulate_held(&c->sums[k - c->chained], operands[k], &link->b, stage);
        } else {
            share_operand(lowering, &link->a.tile, products, operands[k]);
            accumulate_tiles(&c->sums[k - c->chained], &link->a, NULL, &link->b, stage);
        }
    }
}

static void fetch_keys(void *context, Sym step, KirValue stage)
{
    const Chain *c = context;
    Sym first_key = sym_multiply_int(step, c->shape.n), zero = sym_constant(step->table, 0);
    for (int k = 0; k < c->count; k++)
        if (!c->links[k].borrows_b)
            operand_fetch(c->grid, &c->links[k].b, c->place.batch, k < c->chained ? first_key : zero,
                          k < c->chained ? zero : first_key, stage);
}

/* The launches. */

/* Under a mask, the rows with the most keys start first. */
static void place_tile(Chain *c)
{
    Lowering *lowering = c->grid.lowering;
    Sym tiles = sym_divide_up_int(sym_extent(c->row_axis), c->shape.m), rest = c->grid.block;
    Sym tile = take_coordinate(lowering, &rest, tiles);
    if (!LAST(c->kernel->matmuls).k_begin)
        tile = name_index(lowering, sym_subtract(sym_add_int(tiles, -1), tile), tiles);
    c->place.row = sym_multiply_int(tile, c->shape.m);
    c->place.column = sym_constant(lowering->table, 0);
    c->place.batch = point_create(lowering);
    bind_run(lowering, c->place.batch, c->batch, name_index(lowering, rest, axes_size(lowering->table, c->batch)), 1);
}

/* A bound of K at a row of the tile, within K. */
static Sym bound_at(const Chain *c, Sym bound, int row)
{
    bound = point_substitute(c->place.batch, at_position(bound, c->row_axis, sym_add_int(c->place.row, row)));
    return sym_minimum(sym_maximum(bound, sym_constant(bound->table, 0)), sym_extent(c->key_axis));
}

static void walk_k(Chain *c)
{
    const Matmul *last = &LAST(c->kernel->matmuls);
    Sym steps = sym_divide_up_int(sym_extent(c->key_axis), c->shape.n), zero = sym_constant(steps->table, 0);
    Pipeline pipeline = {zero, steps, steps, STAGES, c->stage_bytes, fetch_keys, multiply_keys, c};
    if (last->k_begin)
        pipeline.first = sym_divide_int(bound_at(c, last->k_begin, 0), c->shape.n);
    if (last->k_end_grows)
        pipeline.end = sym_divide_up_int(bound_at(c, last->k_end, c->shape.m - 1), c->shape.n);
    pipeline_run(c->grid.lowering, &pipeline);
}

static void launch_chain(Chain *c, Step *step, Sym condition)
{
    if (sym_is(condition, 0))
        return;
    choose_shape(c);
    c->grid =
        grid_open(c->scheduler, c->kernel, condition, tile_count(c, c->shape.m), c->shape.row_warps * WARP_THREADS);
    Lowering *lowering = c->grid.lowering;
    lowering->shared_bytes = c->shared_bytes;
    place_tile(c);
    TileShape result = c->shape;
    result.n = c->links[c->chained].head;
    for (int k = c->chained; k < c->count; k++)
        c->sums[k - c->chained] = accumulator_create(c->grid, result, &c->links[0].a, &c->links[k].b);
    int other_columns = c->chained * c->shape.n + (c->count - c->chained - 1) * result.n;
    accumulator_reserve_registers(c->sums, c->shape.m * other_columns / lowering->threads);
    for (int k = 0; k < c->chained; k++)
        operand_fetch(c->grid, &c->links[k].a, c->place.batch, c->place.row, c->place.column, NULL);
    walk_k(c);
    output_store(&c->output, c->sums, c->count - c->chained, &c->place);
    grid_close(c->scheduler, step, c->grid, "attention");
}

void cuda_chain(Scheduler *scheduler, Step *step)
{
    Chain fast = choose_accesses(scheduler, step->kernel, false);
    Sym condition = with_narrow_indices(step->kernel, fast.condition);
    launch_chain(&fast, step, condition);
    if (sym_is(condition, 1))
        return;
    Chain general = choose_accesses(scheduler, step->kernel, true);
    launch_chain(&general, step, sym_not(condition));
}
