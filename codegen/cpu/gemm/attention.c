/* Attention, and any other chain of two matmuls. A task takes a block of queries through both, and any softmax between
 * them, with its scores in the scratch, so they never leave the cache. Keys that a mask hides from the whole
 * block are skipped. Values are read where they lie, and each thread packs the keys that its tasks can see. */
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

    KirValue panels;                        /* of keys, in the scratch */
    Sym keeps_panels;                       /* a head has several tasks; otherwise there is room for one panel */
    KirVariable packed_batch, packed_count; /* whose panels those are, and how many */

    /* Of the task. */
    Point *batch;
    Sym first_row, rows, keys;
    KirValue result, statistics, weights; /* in the scratch: a tile, a value for each row, and the scores */

    /* Of the row. */
    KirValue line;
    KirVariable peak;
    KirVariable needs_all_keys; /* NULL if no row can */
} Attention;

static void tile_matmuls(Scheduler *scheduler, const Kernel *kernel, int height, Attention *attention)
{
    const Target *target = scheduler->target;
    Tiling *tilings[] = {&attention->scores, &attention->values};
    Sym key = kernel->inner.items[0];
    for (int k = 0; k < 2; k++) {
        int panel = tiling_for(scheduler->arena, (Tiling){0}, kernel, &kernel->matmuls.items[k]).panel;
        height = (int)smaller(
            height, tile_rows(target, panel ? panel / tile_lanes(target, DTYPE_F32) : best_tile_vectors(target)));
    }
    Sym rows = sym_extent(kernel->outer.items[kernel->batch_rank]);
    if (sym_is_constant(rows))
        height = (int)divide_up(rows->value, divide_up(rows->value, height));
    for (int k = 0; k < 2; k++)
        *tilings[k] = choose_tiling(scheduler->arena, target, kernel, &kernel->matmuls.items[k],
                                    (TileLimits){height, .height = height});
    attention->values.unroll = 4; /* divides every count of keys but the whole */
    attention->block_rows = BLOCK_TILES * height;

    int64_t slack = divide_up(larger(attention->scores.width, GRANULE), GRANULE) * GRANULE + CACHE_LINE_BYTES / 4;
    attention->stride = sym_add_int(sym_multiply_int(sym_divide_up_int(sym_extent(key), GRANULE), GRANULE), slack);
}

static KirValue row_of_weights(const Attention *attention, Sym row)
{
    return kir_offset(attention->weights, lower_sym(attention->lowering, sym_multiply(row, attention->stride)));
}

/* Opens the loop over a matmul's strips. */
static Tile open_strips(const Attention *attention, const Tiling *tiling, Sym columns)
{
    Lowering *lowering = attention->lowering;
    Tile tile = {attention->batch, .rows = tiling->height, .k_begin = sym_constant(lowering->table, 0)};
    tile.may_pass_end = !lower_proves_multiple(lowering, tiling->row_count, tiling->height);
    tile.column_tile = lower_for(lowering, sym_divide_up_int(columns, tiling->width));
    return tile;
}

/* Opens the loop over a strip's tiles, and gives the tile's first row within the block. */
static Sym open_tiles(const Attention *attention, const Tiling *tiling, Tile *tile)
{
    Lowering *lowering = attention->lowering;
    Sym row = sym_multiply_int(lower_for(lowering, sym_divide_up_int(attention->rows, tiling->height)), tiling->height);
    tile->first_row = name_index(lowering, sym_add(attention->first_row, row), tiling->row_count);
    return row;
}

static void pack_keys(const Attention *attention, Tile *tile)
{
    Lowering *lowering = attention->lowering;
    Sym place = sym_multiply(tile->column_tile, attention->keeps_panels);
    Sym offset = sym_multiply(place, panel_elements(&attention->scores, tile->k_steps));
    tile->b_panel = kir_offset(attention->panels, lower_sym(lowering, offset));
    kir_if(kir_not(kir_less(lower_sym(lowering, tile->column_tile), kir_get(attention->packed_count))));
    pack_strip(lowering, &attention->scores, tile);
    kir_set(attention->packed_count, lower_sym(lowering, sym_add(place, attention->keeps_panels)));
    kir_end(lowering->function);
}

static void multiply_keys(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    const Tiling *tiling = &attention->scores;
    Tile tile = open_strips(attention, tiling, attention->keys);
    tile.k_steps = tiling->k_count;
    if (tiling->packs)
        pack_keys(attention, &tile);
    KirValue line = row_of_weights(attention, open_tiles(attention, tiling, &tile));
    tile.results = kir_offset(line, lower_sym(lowering, sym_multiply_int(tile.column_tile, tiling->width)));
    tile.results_stride = attention->stride;
    multiply_tile(lowering, tiling, &tile);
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
    if (attention->needs_all_keys) {
        KirValue is_low = kir_less(peak, splat_real(attention, attention->values.matmul->least_peak, 1));
        kir_set(attention->needs_all_keys, kir_or(kir_get(attention->needs_all_keys), is_low));
    }
    kir_end(lowering->function);
}

static void store_log_sum_exp(const Attention *attention, Sym row, KirValue value)
{
    Point *point = point_child(attention->batch);
    nest_bind_flat(point, &attention->scores.rows, sym_add(attention->first_row, row));
    point_define(point, kernel_log_sum_exp(attention->lowering->kernel), value);
    lower_stores(point, true);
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
    if (kernel_log_sum_exp(lowering->kernel))
        store_log_sum_exp(attention, row, kir_add(peak, kir_unary(OP_LOG, kir_binary(OP_DIVIDE, sum, headroom))));
    kir_store(statistic, kir_select(hidden, zero, kir_binary(OP_DIVIDE, splat_real(attention, 1, 1), sum)), 0, NULL);
    kir_end(lowering->function);
}

static void multiply_values(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    const Tiling *tiling = &attention->values;
    Tile tile = open_strips(attention, tiling, sym_extent(tiling->column));
    Sym row = open_tiles(attention, tiling, &tile);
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

static KirValue end_of_row(const Attention *attention, Sym row)
{
    Point *point = point_child(attention->batch);
    nest_bind_flat(point, &attention->scores.rows, sym_add(attention->first_row, row));
    return kir_cast(point_sym(point, attention->values.matmul->k_end), DTYPE_I64);
}

static Sym as_keys(const Attention *attention, KirValue count)
{
    return lower_index(attention->lowering, count, sym_add_int(attention->values.k_count, 1));
}

/* How many keys the block may see: all of them, or whole granules. */
static KirValue visible_keys(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    KirValue all = lower_sym(lowering, attention->values.k_count), end;
    if (attention->values.matmul->k_end_grows) {
        end = end_of_row(attention, sym_add_int(attention->rows, -1));
    } else {
        KirVariable greatest = kir_variable(kir_integer(lowering->function, DTYPE_I64, 0));
        end = end_of_row(attention, lower_for(lowering, attention->rows));
        kir_set(greatest, kir_binary(OP_MAXIMUM, kir_get(greatest), end));
        kir_end(lowering->function);
        end = kir_get(greatest);
    }
    end = kir_binary(OP_MINIMUM, kir_binary_int(OP_MAXIMUM, end, 0), all);
    return kir_binary(OP_MINIMUM, kir_binary_int(OP_AND, kir_add_int(end, GRANULE - 1), -GRANULE), all);
}

/* Where hidden scores are finite, a row that is hidden altogether weighs all the keys, so its block goes again. */
static void find_scores(Attention *attention)
{
    Lowering *lowering = attention->lowering;
    const Matmul *matmul = attention->values.matmul;
    attention->keys = attention->values.k_count;
    if (!matmul->k_end || !isfinite(matmul->least_peak)) {
        attention->keys = matmul->k_end ? as_keys(attention, visible_keys(attention)) : attention->keys;
        multiply_keys(attention);
        score_rows(attention);
        return;
    }
    KirValue all = lower_sym(lowering, attention->keys);
    KirVariable keys = kir_variable(visible_keys(attention));
    kir_loop(lowering->function);
    KirValue tried = kir_get(keys);
    attention->keys = as_keys(attention, tried);
    attention->needs_all_keys = kir_variable(kir_integer(lowering->function, DTYPE_BOOL, 0));
    multiply_keys(attention);
    score_rows(attention);
    kir_while(kir_and(kir_get(attention->needs_all_keys), kir_less(tried, all)));
    kir_set(keys, all);
    kir_end(lowering->function);
    attention->keys = as_keys(attention, kir_get(keys));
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
    const Tiling *scores = &attention->scores;
    if (scores->packs) {
        Sym one = sym_constant(lowering->table, 1);
        attention->keeps_panels = sym_less(sym_multiply_int(one, attention->block_rows), scores->row_count);
        attention->panels = kir_offset(attention->result, lower_sym(lowering, elements));
        attention->packed_batch = kir_variable(kir_integer(lowering->function, DTYPE_I64, -1));
        attention->packed_count = kir_variable(kir_integer(lowering->function, DTYPE_I64, 0));
        Sym count =
            sym_select(attention->keeps_panels, sym_divide_up_int(sym_extent(scores->column), scores->width), one);
        elements = sym_add(elements, sym_multiply(count, panel_elements(scores, scores->k_count)));
    }
    lowering->launch.scratch_bytes = sym_multiply_int(elements, sizeof(float));
}

static void forget_other_keys(const Attention *attention, KirValue batch)
{
    KirValue same = kir_equal(batch, kir_get(attention->packed_batch)), count = kir_get(attention->packed_count);
    kir_set(attention->packed_count, kir_select(same, count, kir_integer(kir_function(batch), DTYPE_I64, 0)));
    kir_set(attention->packed_batch, batch);
}

static void launch_attention(Scheduler *scheduler, Step *step, int height, Sym condition)
{
    Lowering *lowering = schedule_begin(scheduler, step->kernel);
    lower_assume(lowering, condition);
    Attention attention = {lowering, kernel_softmax(step->kernel)};
    tile_matmuls(scheduler, step->kernel, height, &attention);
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
    if (tiling->packs)
        forget_other_keys(&attention, lower_sym(lowering, place[0]));
    find_scores(&attention);
    if (attention.softmax)
        weigh_rows(&attention);
    multiply_values(&attention);
    kir_end(lowering->function);

    Sym scores = sym_multiply(sym_multiply(sizes[0], tiling->row_count), attention.values.k_count);
    int64_t products = likely_size(tiling->k_count) + likely_size(sym_extent(attention.values.column));
    lowering->launch.work = launch_work(scores, ((double)products / 2 + SOFTMAX_CYCLES) / tiling->lanes);
    schedule_finish(scheduler, step, lowering, "attention");
}

/* A decoding step has one query for each head of a group. */
void schedule_attention(Scheduler *scheduler, Step *step)
{
    Sym rows = sym_extent(step->kernel->outer.items[step->kernel->batch_rank]), rest = sym_constant(rows->table, 1);
    int64_t fewest = sym_known_factor(rows);
    if (!sym_is_constant(rows) && rows->range.minimum <= fewest && fewest <= LOW_TILE) {
        Sym few = sym_less_equal(rows, sym_constant(rows->table, fewest));
        launch_attention(scheduler, step, (int)fewest, few);
        rest = sym_not(few);
    }
    if (!sym_is(rest, 0))
        launch_attention(scheduler, step, MOST_TILE_ROWS, rest);
}
