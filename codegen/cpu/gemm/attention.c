/* Attention, and any other chain of two matmuls. A task takes a block of queries through both, and any softmax between
 * them, with its scores in the scratch, so they never leave the cache. Keys that a causal mask hides from the whole
 * block are skipped. */
#include <math.h>

#include "codegen/cpu/gemm/gemm.h"

enum {
    BLOCK_TILES = 4,     /* that share each panel of keys or values while it is in the first cache */
    GRANULE = 32,        /* keys that go through exp at once; a row of scores is padded to that */
    SOFTMAX_CYCLES = 12, /* for a vector of scores */
};

typedef struct {
    Lowering *lowering;
    const Expression *softmax; /* NULL if the scores are the weights */
    Tiling scores, values;
    int block_rows;
    Sym stride; /* of the scores' rows */

    /* Of the task. */
    Point *batch;
    Sym first_row, rows, keys;
    KirValue result, statistics, weights; /* in the scratch: a tile, a value for each row, and the scores */

    /* Of the row. */
    KirValue line;
    KirVariable peak;
} Attention;

static void tile_matmuls(Scheduler *scheduler, const Kernel *kernel, Attention *attention)
{
    const Target *target = scheduler->target;
    Tiling *tilings[] = {&attention->scores, &attention->values};
    Sym key = kernel->inner.items[0];
    int height = MOST_TILE_ROWS;
    for (int k = 0; k < 2; k++) {
        int panel = tiling_for(scheduler->arena, (Tiling){0}, kernel, &kernel->matmuls.items[k]).panel;
        height = (int)smaller(
            height, tile_rows(target, panel ? panel / tile_lanes(target, DTYPE_F32) : best_tile_vectors(target)));
    }
    for (int k = 0; k < 2; k++)
        *tilings[k] = choose_tiling(scheduler->arena, target, kernel, &kernel->matmuls.items[k], height);
    attention->values.unroll = 4; /* divides every count of keys but the whole */
    attention->block_rows = BLOCK_TILES * height;

    int64_t slack = divide_up(larger(attention->scores.width, GRANULE), GRANULE) * GRANULE + CACHE_LINE_BYTES / 4;
    attention->stride = sym_add_int(sym_multiply_int(sym_divide_up_int(sym_extent(key), GRANULE), GRANULE), slack);
}

static KirValue row_of_weights(const Attention *attention, Sym row)
{
    return kir_offset(attention->weights, lower_sym(attention->lowering, sym_multiply(row, attention->stride)));
}

/* Opens loops over the tiles of one product, and gives the tile's first row within the block. */
static Sym open_tiles(const Attention *attention, const Tiling *tiling, Sym columns, Tile *tile)
{
    Lowering *lowering = attention->lowering;
    *tile = (Tile){attention->batch, .rows = tiling->height, .k_begin = sym_constant(lowering->table, 0)};
    tile->may_pass_end = !lower_proves_multiple(lowering, tiling->row_count, tiling->height);
    tile->column_tile = lower_for(lowering, sym_divide_up_int(columns, tiling->width));
    Sym row = sym_multiply_int(lower_for(lowering, sym_divide_up_int(attention->rows, tiling->height)), tiling->height);
    tile->first_row = name_index(lowering, sym_add(attention->first_row, row), tiling->row_count);
    return row;
}

static void multiply_keys(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    Tile tile;
    KirValue line = row_of_weights(attention, open_tiles(attention, &attention->scores, attention->keys, &tile));
    tile.results = kir_offset(line, lower_sym(lowering, sym_multiply_int(tile.column_tile, attention->scores.width)));
    tile.results_stride = attention->stride;
    tile.k_steps = attention->scores.k_count;
    multiply_tile(lowering, &attention->scores, &tile);
    close_loops(lowering, 2);
}

static KirValue splat_real(const Attention *attention, double value, int lanes)
{
    return kir_splat(kir_real(attention->lowering->function, DTYPE_F32, value), lanes);
}

static KirValue fold_to_register(const Attention *attention, Op op, KirValue value)
{
    for (int half = kir_lanes(value) / 2; half >= attention->scores.lanes; half /= 2) {
        KirValue low = kir_slice(value, 0, half);
        value = kir_binary(op, low, kir_slice(value, half, half));
    }
    return value;
}

static void score_vector(Point *point, Sym start, void *context)
{
    const Attention *attention = context;
    const Expression *reader = attention->softmax ? attention->softmax : attention->values.matmul->result;
    int lanes = point_lanes(point);
    KirValue address = kir_offset(attention->line, lower_sym(attention->lowering, start));
    point_define(point, attention->scores.matmul->result, kir_load(address, lanes, 0, NULL));
    KirValue score = kir_splat(lower_value(point, reader->operands[0]), lanes), mask = point_mask(point);
    kir_store(address, score, 0, NULL);
    score = mask ? kir_select(mask, score, splat_real(attention, -INFINITY, lanes)) : score;
    score = fold_to_register(attention, OP_MAXIMUM, score);
    kir_set(attention->peak, kir_binary(OP_MAXIMUM, kir_get(attention->peak), score));
}

/* Turns the products into scores, and leaves each row's highest in the statistics. */
static void score_rows(Attention *attention)
{
    Lowering *lowering = attention->lowering;
    const Tiling *tiling = &attention->scores;
    Sym row = lower_for(lowering, attention->rows);
    Point *point = point_child(attention->batch);
    nest_bind_flat(point, &tiling->rows, sym_add(attention->first_row, row));
    lower_invariants(point);
    attention->line = row_of_weights(attention, row);
    attention->peak = kir_variable(splat_real(attention, -INFINITY, tiling->lanes));
    Span span = {tiling->column, sym_constant(lowering->table, 0), attention->keys};
    for_each_vector(lowering, point, span, (Stride){tiling->lanes, 2}, score_vector, attention);
    if (!lower_proves_multiple(lowering, sym_extent(tiling->column), GRANULE)) {
        KirValue end = kir_offset(attention->line, lower_sym(lowering, attention->keys));
        kir_store(end, splat_real(attention, -INFINITY, GRANULE), 0, NULL);
    }
    KirValue peak = kir_reduce(OP_MAXIMUM, kir_get(attention->peak));
    kir_store(kir_offset(attention->statistics, lower_sym(lowering, row)), peak, 0, NULL);
    kir_end(lowering->function);
}

/* Turns the scores into weights that still lack their row's scale, which replaces the peak in the statistics. */
static void weigh_rows(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    KirValue headroom = kir_unary(OP_EXP2, lower_weight_exponent(lowering));
    Sym row = lower_for(lowering, attention->rows);
    KirValue line = row_of_weights(attention, row), zero = splat_real(attention, 0, 1);
    KirValue statistic = kir_offset(attention->statistics, lower_sym(lowering, row));
    KirValue peak = kir_load(statistic, 1, 0, NULL);
    KirValue hidden = lower_condition(lowering, sym_equal(attention->values.k_count, sym_constant(lowering->table, 0)));
    if (attention->softmax->operands[1]->constant.real == 0)
        hidden = kir_equal(peak, splat_real(attention, -INFINITY, 1));
    peak = kir_select(hidden, zero, peak);

    KirVariable total = kir_variable(splat_real(attention, 0, attention->scores.lanes));
    Sym start = sym_multiply_int(lower_for(lowering, sym_divide_up_int(attention->keys, GRANULE)), GRANULE);
    KirValue address = kir_offset(line, lower_sym(lowering, start));
    KirValue weights = kir_unary(OP_EXP, kir_subtract(kir_load(address, GRANULE, 0, NULL), peak));
    weights = kir_multiply(weights, headroom);
    kir_store(address, weights, 0, NULL);
    weights = fold_to_register(attention, OP_ADD, weights);
    kir_set(total, kir_add(kir_get(total), weights));
    kir_end(lowering->function);

    KirValue sum = kir_reduce(OP_ADD, kir_get(total));
    kir_store(statistic, kir_select(hidden, zero, kir_binary(OP_DIVIDE, splat_real(attention, 1, 1), sum)), 0, NULL);
    kir_end(lowering->function);
}

static void multiply_values(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    const Tiling *tiling = &attention->values;
    Tile tile;
    Sym row = open_tiles(attention, tiling, sym_extent(tiling->column), &tile);
    tile.a_rows = row_of_weights(attention, row);
    tile.a_stride = attention->stride;
    tile.k_steps = attention->keys;
    tile.results = attention->result;
    tile.results_stride = sym_constant(lowering->table, tiling->width);
    tile.scales = attention->softmax ? kir_offset(attention->statistics, lower_sym(lowering, row)) : NULL;
    multiply_tile(lowering, tiling, &tile);
    Sym rows = sym_minimum(sym_subtract(attention->rows, row), sym_constant(lowering->table, tiling->height));
    run_epilogue(lowering, tiling, &tile, rows, 1);
    close_loops(lowering, 2);
}

/* How many keys the block may see: all of them, or whole granules. */
static Sym visible_keys(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    Sym all = attention->values.k_count;
    if (!attention->values.matmul->k_end)
        return all;
    Point *last = point_child(attention->batch);
    nest_bind_flat(last, &attention->scores.rows, sym_add_int(sym_add(attention->first_row, attention->rows), -1));
    Sym limit = sym_maximum(point_substitute(last, attention->values.matmul->k_end), sym_constant(lowering->table, 0));
    limit = sym_minimum(sym_multiply_int(sym_divide_up_int(limit, GRANULE), GRANULE), all);
    return name_index(lowering, limit, sym_add_int(all, 1));
}

static void lay_out_scratch(Attention *attention)
{
    Lowering *lowering = attention->lowering;
    int64_t tile = (int64_t)attention->values.height * attention->values.width;
    int64_t statistics = divide_up(tile, GRANULE) * GRANULE;
    int64_t weights = statistics + divide_up(attention->block_rows, GRANULE) * GRANULE;
    attention->result = kir_scratch(lowering->function, DTYPE_F32);
    attention->statistics = kir_offset_int(attention->result, statistics);
    attention->weights = kir_offset_int(attention->result, weights);
    Sym elements = sym_add_int(sym_multiply_int(attention->stride, attention->block_rows), weights);
    lowering->launch.scratch_bytes = sym_multiply_int(elements, sizeof(float));
}

void schedule_attention(Scheduler *scheduler, Step *step)
{
    Lowering *lowering = schedule_begin(scheduler, step->kernel);
    Attention attention = {lowering, kernel_softmax(step->kernel)};
    tile_matmuls(scheduler, step->kernel, &attention);
    lay_out_scratch(&attention);
    const Tiling *tiling = &attention.scores;

    Sym sizes[] = {axes_size(scheduler->table, tiling->batch),
                   sym_divide_up_int(tiling->row_count, attention.block_rows)};
    Sym place[2];
    open_tasks(lowering, sizes, 2, place);
    attention.batch = point_create(lowering);
    point_bind_flat(attention.batch, tiling->batch.items, tiling->batch.count, place[0]);
    Span rows = axis_block(tiling->rows.axes[0], place[1], sym_constant(scheduler->table, attention.block_rows));
    attention.first_row = rows.begin;
    attention.rows = name_index(lowering, rows.count, sym_constant(scheduler->table, attention.block_rows + 1));
    attention.keys = visible_keys(&attention);
    multiply_keys(&attention);
    score_rows(&attention);
    if (attention.softmax)
        weigh_rows(&attention);
    multiply_values(&attention);
    kir_end(lowering->function);

    Sym scores = sym_multiply(sym_multiply(sizes[0], tiling->row_count), attention.values.k_count);
    int64_t products = typical_size(tiling->k_count) + typical_size(sym_extent(attention.values.column));
    lowering->launch.work = launch_work(scores, ((double)products / 2 + SOFTMAX_CYCLES) / tiling->lanes);
    schedule_finish(scheduler, step, lowering, "attention");
}
