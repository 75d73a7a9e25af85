/* Flash attention. A block keeps a tile of queries, and walks the keys with a
 * running maximum and total for each row, so the scores never leave its registers. Keys that a mask hides from the
 * whole tile are skipped, and a few tiles are also split along the keys. */
#include "codegen/cuda/gemm/attention.h"

#include <float.h>

static bool is_minus_infinity(const Expression *expression)
{
    return expression->kind == EXPRESSION_CONSTANT && expression->constant.real == -INFINITY;
}

static bool is_operation(const Expression *expression, Op op)
{
    return expression->kind == EXPRESSION_OPERATION && expression->op == op;
}

/* Takes off the score what the schedule can do for less: a causal mask, which most tiles do not need, and a positive
 * factor, which joins the exponential's own. */
static void peel_score(Attention *a)
{
    const Kernel *kernel = a->kernel;
    const Expression *score = a->softmax->operands[0];
    a->limit = size_of(a, kernel->inner);
    if (has_rising_limit(a)) {
        a->limit = sym_minimum(a->limit, a->second->k_end);
        Sym visible = sym_less(kernel->inner.items[0], a->second->k_end);
        if (is_operation(score, OP_SELECT) && score->operands[0]->kind == EXPRESSION_INDEX) {
            Sym condition = score->operands[0]->index;
            if (condition == visible && is_minus_infinity(score->operands[2]))
                score = score->operands[1];
            else if (condition == sym_not(visible) && is_minus_infinity(score->operands[1]))
                score = score->operands[2];
        }
    }
    a->score = score;
    a->scale = M_LOG2E;
    for (int e = 0; e < 2 && is_operation(score, OP_MULTIPLY); e++) {
        const Expression *factor = score->operands[e];
        if (factor->kind == EXPRESSION_CONSTANT && factor->constant.real > 0x1p-60 && factor->constant.real <= 1) {
            a->score = score->operands[!e];
            a->scale = M_LOG2E * factor->constant.real;
        }
    }
}

static int rounded_head(Sym size, int unit)
{
    return (int)divide_up(larger(size->range.maximum, 1), unit) * unit;
}

static Attention choose_accesses(Scheduler *scheduler, Step *step, bool proved)
{
    const Kernel *kernel = step->kernel;
    SymTable *table = scheduler->table;
    Attention a = {scheduler,
                   step,
                   kernel,
                   chained_matmul(kernel),
                   &LAST(kernel->matmuls),
                   kernel_softmax(kernel),
                   varying_axes(scheduler->arena, kernel->outer.items, kernel->batch_rank)};
    SymList k = a.first->result->axes;
    a.output = output_for(scheduler, kernel, proved);
    a.query = operand_for(kernel, table, a.first->result->operands[0], a.output.rows, k, proved);
    a.key = operand_for(kernel, table, a.first->result->operands[1],
                        varying_axes(scheduler->arena, kernel->inner.items, 1), k, proved);
    a.value = operand_for(kernel, table, a.second->result->operands[1], a.output.columns, a.key.breadth, proved);
    a.weights.tile.dtype = a.value.tile.dtype;
    a.condition = sym_and(a.query.vectors.condition, a.key.vectors.condition);
    a.condition = sym_and(sym_and(a.condition, a.value.vectors.condition), a.output.vectors.condition);
    bool tensor_cores = a.value.tensor_cores;
    a.k = rounded_head(size_of(&a, k), tensor_cores ? 16 : 4);
    a.columns = rounded_head(size_of(&a, a.output.columns), tensor_cores ? 16 : 8);
    peel_score(&a);
    return a;
}

static Sym tile_count(const Attention *a, TileShape shape)
{
    return sym_multiply(size_of(a, a->batch), sym_divide_up_int(size_of(a, a->output.rows), shape.m));
}

static bool takes_head(const Attention *a, const TileShape *shape)
{
    return larger(a->k, a->columns) <= shape->k;
}

/* The first shape of several warps that takes the head and has fewer rows than `above`; it has none if there is none.
 */
static TileShape shape_below(const Attention *a, int above)
{
    const TileShape *shape = tile_family(parameters_of(a->scheduler), &a->value)->attentions;
    while (shape->m && (shape->row_warps == 1 || !takes_head(a, shape) || shape->m >= above))
        shape++;
    return *shape;
}

static Sym keeps_busy(const Attention *a, TileShape shape)
{
    SymTable *table = a->scheduler->table;
    Sym enough = sym_constant(table, divide_up(parameters_of(a->scheduler)->multiprocessors, 2));
    return sym_and(sym_less(sym_constant(table, 3 * shape.m / 4), size_of(a, a->output.rows)),
                   sym_less_equal(enough, tile_count(a, shape)));
}

static TileShape one_warp_shape(const Attention *a)
{
    const TileShape *shape = tile_family(parameters_of(a->scheduler), &a->value)->attentions;
    while (shape->m && (shape->row_warps > 1 || !takes_head(a, shape)))
        shape++;
    REQUIRE(shape->m);
    return *shape;
}

/* Then there are many keys only when there are many tiles. */
static bool keys_follow_rows(const Attention *a)
{
    return sym_proves(sym_less_equal(size_of(a, a->kernel->inner), size_of(a, a->output.rows)));
}

static Sym choose_split_k(const Attention *a, Sym condition)
{
    const CudaParameters *parameters = parameters_of(a->scheduler);
    if (keys_follow_rows(a))
        return sym_constant(condition->table, 1);
    return split_parts(condition, a->place.tiles, size_of(a, a->kernel->inner), parameters->part_keys,
                       parameters->blocks_wanted / a->shape.row_warps);
}

/* One step of keys. */

static void bind_clamped(Point *point, Sym axis, Sym position)
{
    point_bind(point, axis, sym_minimum(position, sym_add_int(sym_extent(axis), -1)));
}

/* Positions past the ends repeat the last one, so a mask's loads need no guards, and rows can share them. */
static void evaluate_scores(const Attention *a, const Accumulator *scores, Sym first_key)
{
    int run = scores->columns.run;
    for (int i = 0; i < scores->rows.count && a->score != a->first->result; i++) {
        Point *row = point_child(a->place.batch);
        bind_clamped(row, row_axis(a), row_of(a, i));
        for (int j = 0; j < scores->columns.count; j += run) {
            const KirVariable *entries = &scores->entries[i * scores->columns.count + j];
            Point *point = point_child(row);
            Sym key = sym_add(first_key, share_position(&scores->columns, j));
            bind_clamped(point, a->kernel->inner.items[0], sym_add(key, point_add_lanes(point, run)));
            KirValue products[MOST_LANES];
            for (int e = 0; e < run; e++)
                products[e] = kir_get(entries[e]);
            point_define(point, a->first->result, kir_vector(products, run));
            KirValue values = kir_cast(lower_value(point, a->score), DTYPE_F32);
            for (int e = 0; e < run; e++)
                kir_set(entries[e], kir_extract(values, e));
        }
    }
}

/* Only a tile that reaches past the limit of the warp's first row has keys to hide. */
static void hide_keys(const Attention *a, const Accumulator *scores, Sym first_key)
{
    Lowering *lowering = scores->grid.lowering;
    Sym first_row = sym_add(a->place.row, scores->rows.first);
    Sym is_whole = sym_less_equal(sym_add_int(first_key, a->shape.n), limit_at(a, first_row));
    if (sym_proves(is_whole))
        return;
    kir_if(kir_not(lower_condition(lowering, is_whole)));
    KirValue hidden = kir_real(lowering->function, DTYPE_F32, -INFINITY);
    Sym own_first = share_position(&scores->columns, 0);
    for (int i = 0; i < scores->rows.count; i++) {
        KirValue visible = lower_sym(lowering, sym_subtract(limit_at(a, row_of(a, i)), sym_add(first_key, own_first)));
        for (int j = 0; j < scores->columns.count; j++) {
            KirVariable entry = scores->entries[i * scores->columns.count + j];
            int64_t distance = sym_subtract(share_position(&scores->columns, j), own_first)->value;
            KirValue is_hidden = kir_binary_int(OP_LESS_EQUAL, visible, distance);
            kir_set(entry, kir_select(is_hidden, hidden, kir_get(entry)));
        }
    }
    kir_end(lowering->function);
}

/* What to subtract from scores whose maximum is this: while all of them are hidden, anything finite. */
static KirValue reference_for(KirValue maximum)
{
    return kir_binary(OP_MAXIMUM, maximum, kir_real(kir_function(maximum), DTYPE_F32, -FLT_MAX));
}

/* Subtracting before scaling keeps huge scores exact. */
static KirValue weight_of(const Attention *a, KirValue score, KirValue reference, KirValue exponent)
{
    KirValue scale = kir_real(kir_function(score), DTYPE_F32, a->scale), gap = kir_subtract(score, reference);
    return kir_approximate_exp2(exponent ? kir_multiply_add(gap, scale, exponent) : kir_multiply(gap, scale));
}

/* A bare product of half types is itself uncertain by an ULP, which is all that rounding its scaled maximum adds. So
 * its exponent may take one multiply-add. Where an ULP would swamp the weights, a power of two keeps that maximum
 * exact. */
static void weigh_products(const Attention *a, KirValue *weights, int count, KirValue reference)
{
    KirFunction *function = kir_function(reference);
    KirValue is_huge = kir_less(kir_real(function, DTYPE_F32, 0x1p26 / a->scale), kir_unary(OP_ABSOLUTE, reference));
    KirValue power = kir_real(function, DTYPE_F32, exp2(floor(log2(a->scale))));
    KirValue scale = kir_select(is_huge, power, kir_real(function, DTYPE_F32, a->scale));
    KirValue lowered = kir_unary(OP_NEGATE, reference);
    KirValue offset = a->headroom ? kir_multiply_add(lowered, scale, a->headroom) : kir_multiply(lowered, scale);
    for (int j = 0; j < count; j++)
        weights[j] = kir_approximate_exp2(kir_multiply_add(weights[j], scale, offset));
}

void scale_row(const Accumulator *accumulator, int row, KirValue factor)
{
    for (int j = 0; j < accumulator->columns.count; j++) {
        KirVariable entry = accumulator->entries[row * accumulator->columns.count + j];
        kir_set(entry, kir_multiply(kir_get(entry), factor));
    }
}

/* Turns one row's scores into weights, and gives the factor that brings what the row has so far to its new maximum. */
static KirValue weigh_row(const Attention *a, const Accumulator *scores, int row, KirValue *weights)
{
    int width = scores->columns.count;
    KirValue before = kir_get(a->maxima[row]), maximum = before;
    for (int j = 0; j < width; j++) {
        weights[j] = kir_get(scores->entries[row * width + j]);
        maximum = kir_binary(OP_MAXIMUM, maximum, weights[j]);
    }
    maximum = warp_reduce(OP_MAXIMUM, maximum, scores->columns.threads, 1);
    kir_set(a->maxima[row], maximum);
    KirValue reference = reference_for(maximum), shrink = weight_of(a, before, reference, NULL);
    KirValue total = kir_multiply(kir_get(a->totals[row]), shrink);
    bool is_bare = a->key.tensor_cores && a->score == a->first->result;
    if (is_bare)
        weigh_products(a, weights, width, reference);
    for (int j = 0; j < width; j++) {
        weights[j] = is_bare ? weights[j] : weight_of(a, weights[j], reference, a->headroom);
        total = kir_add(total, weights[j]);
    }
    kir_set(a->totals[row], total);
    return shrink;
}

static void apply_factors(const Attention *a, const Accumulator *scores, int row, Sym first_key, KirValue *weights)
{
    for (int j = 0; j < scores->columns.count; j++) {
        Point *point = point_child(a->place.batch);
        bind_clamped(point, row_axis(a), row_of(a, row));
        bind_clamped(point, a->kernel->inner.items[0], sym_add(first_key, share_position(&scores->columns, j)));
        weights[j] = kir_multiply(weights[j], lower_value(point, a->softmax->operands[2]));
    }
}

KirValue *weigh_keys(const Attention *a, const Accumulator *scores, Sym first_key, bool may_hide, KirValue *shrinks)
{
    evaluate_scores(a, scores, first_key);
    if (may_hide)
        hide_keys(a, scores, first_key);
    KirValue *weights = NEW_ARRAY(scores->grid.lowering->arena, KirValue, scores->rows.count * scores->columns.count);
    for (int row = 0; row < scores->rows.count; row++) {
        shrinks[row] = weigh_row(a, scores, row, weights + row * scores->columns.count);
        if (a->softmax->count > 2)
            apply_factors(a, scores, row, first_key, weights + row * scores->columns.count);
    }
    return weights;
}

static void share_weights(const Attention *a, const Accumulator *scores, const KirValue *weights)
{
    Lowering *lowering = scores->grid.lowering;
    for (int e = 0; e < scores->rows.count * scores->columns.count; e++) {
        Sym row = share_position(&scores->rows, e / scores->columns.count);
        Sym key = share_position(&scores->columns, e % scores->columns.count);
        kir_store(tile_address(lowering, &a->weights.tile, row, key, NULL), weights[e], 0, NULL);
    }
    kir_warp_barrier(lowering->function);
}

static void attend_to_keys(void *context, Sym step, KirValue stage)
{
    const Attention *a = context;
    Sym first_key = sym_multiply_int(step, a->shape.n);
    Accumulator scores = accumulator_create(a->accumulator.grid, a->shape, &a->query, &a->key);
    accumulate_tiles(&scores, &a->query, NULL, &a->key, stage);
    KirValue *shrinks = NEW_ARRAY(scores.grid.lowering->arena, KirValue, scores.rows.count);
    KirValue *weights = weigh_keys(a, &scores, first_key, true, shrinks);
    for (int row = 0; row < scores.rows.count; row++)
        scale_row(&a->accumulator, row, shrinks[row]);
    if (a->value.tensor_cores) {
        accumulate_held(&a->accumulator, weights, &a->value, stage);
    } else {
        share_weights(a, &scores, weights);
        accumulate_tiles(&a->accumulator, &a->weights, NULL, &a->value, stage);
    }
}

static void fetch_keys(void *context, Sym step, KirValue stage)
{
    const Attention *a = context;
    Sym first_key = sym_multiply_int(step, a->shape.n), zero = sym_constant(step->table, 0);
    operand_fetch(a->accumulator.grid, &a->key, a->place.batch, first_key, zero, stage);
    operand_fetch(a->accumulator.grid, &a->value, a->place.batch, zero, first_key, stage);
}

/* The ends of the rows. */

/* A row with nothing visible has the softmax's value for that, which is 0 or NaN; with no keys it is 0. */
static KirValue normaliser(const Attention *a, Lowering *lowering, KirValue total)
{
    KirValue zero = kir_real(lowering->function, DTYPE_F32, 0), one = kir_real(lowering->function, DTYPE_F32, 1);
    Sym gives_zeros = sym_less(size_of(a, a->kernel->inner), sym_constant(lowering->table, 1));
    KirValue is_empty =
        a->softmax->operands[1]->constant.real == 0 ? kir_equal(total, zero) : lower_condition(lowering, gives_zeros);
    return kir_select(is_empty, zero, kir_binary(OP_DIVIDE, one, total));
}

/* The sums are the accumulator's entries, and then each row's maximum and total. */
static void merge_rows(const PartialSums *sums, const KirValue *others)
{
    const Attention *a = sums->context;
    int width = a->accumulator.columns.count;
    for (int row = 0; row < a->accumulator.rows.count; row++) {
        const KirValue *statistics = others + a->accumulator.rows.count * width + 2 * row;
        KirValue before = kir_get(a->maxima[row]), maximum = kir_binary(OP_MAXIMUM, before, statistics[0]);
        KirValue reference = reference_for(maximum), own = weight_of(a, before, reference, NULL);
        KirValue other = weight_of(a, statistics[0], reference, NULL);
        kir_set(a->maxima[row], maximum);
        kir_set(a->totals[row], kir_multiply_add(statistics[1], other, kir_multiply(kir_get(a->totals[row]), own)));
        for (int e = row * width; e < (row + 1) * width; e++) {
            KirVariable entry = a->accumulator.entries[e];
            kir_set(entry, kir_multiply_add(others[e], other, kir_multiply(kir_get(entry), own)));
        }
    }
}

static PartialSums partial_sums(const Attention *a)
{
    Grid grid = a->accumulator.grid;
    PartialSums sums = {
        .has_rows = sym_less(row_of(a, 0), size_of(a, a->output.rows)), .merge = merge_rows, .context = a};
    add_partial_sums(&sums, &a->accumulator);
    for (int row = 0; row < a->accumulator.rows.count; row++) {
        PUSH(grid.lowering->arena, sums.variables, a->maxima[row]);
        PUSH(grid.lowering->arena, sums.variables, a->totals[row]);
    }
    return sums;
}

/* The first of the threads that share the row stores it. */
static void store_log_sum_exp(const Attention *a, int row, KirValue total)
{
    Lowering *lowering = a->accumulator.grid.lowering;
    Point *point = point_child(a->place.batch);
    point_require(point, sym_equal(a->accumulator.columns.thread, sym_constant(lowering->table, 0)));
    bind_run(lowering, point, a->output.rows, row_of(a, row), 1);
    total = a->headroom ? kir_multiply(total, kir_unary(OP_EXP2, kir_unary(OP_NEGATE, a->headroom))) : total;
    KirValue factor = kir_real(lowering->function, DTYPE_F32, a->scale / M_LOG2E);
    KirValue value = kir_add(kir_multiply(kir_get(a->maxima[row]), factor), kir_unary(OP_LOG, total));
    point_define(point, kernel_log_sum_exp(a->kernel), value);
    lower_stores(point, true);
}

void finish_rows(const Attention *a)
{
    Grid grid = a->accumulator.grid;
    for (int row = 0; row < a->accumulator.rows.count; row++) {
        KirValue total = warp_reduce(OP_ADD, kir_get(a->totals[row]), a->accumulator.columns.threads, 1);
        if (kernel_log_sum_exp(a->kernel))
            store_log_sum_exp(a, row, total);
        scale_row(&a->accumulator, row, normaliser(a, grid.lowering, total));
    }
}

/* The launches. */

/* Under a causal mask the last rows have the most keys, so they start first. */
void place_rows(Attention *a, Grid grid)
{
    Lowering *lowering = grid.lowering;
    Sym tiles = sym_divide_up_int(size_of(a, a->output.rows), a->shape.m), rest = grid.block;
    a->place.part = take_coordinate(lowering, &rest, a->place.parts);
    a->place.tile = rest = name_index(lowering, rest, a->place.tiles);
    Sym tile = sym_subtract(sym_add_int(tiles, -1), take_coordinate(lowering, &rest, tiles));
    a->place.row = sym_multiply_int(name_index(lowering, tile, tiles), a->shape.m);
    a->place.column = sym_constant(lowering->table, 0);
    a->place.batch = point_create(lowering);
    bind_run(lowering, a->place.batch, a->batch, name_index(lowering, rest, size_of(a, a->batch)), 1);
}

static Pipeline choose_pipeline(Attention *a, Lowering *lowering)
{
    Pipeline pipeline = {.stages = a->shape.stages, .fetch = fetch_keys, .use = attend_to_keys, .context = a};
    pipeline.extent = sym_divide_up_int(size_of(a, a->kernel->inner), a->shape.n);
    operand_shape(&a->query, a->shape.m, a->k);
    operand_shape(&a->key, a->shape.n, a->k);
    operand_shape(&a->value, a->columns, a->shape.n);
    operand_shape(&a->weights, a->shape.m, a->shape.n);
    a->weights.tile.swizzle = SWIZZLE_SUMS;
    tile_place(&a->key.tile, &pipeline.stage_bytes);
    tile_place(&a->value.tile, &pipeline.stage_bytes);
    lowering->shared_bytes = pipeline.stages * pipeline.stage_bytes;
    tile_place(&a->query.tile, &lowering->shared_bytes);
    if (!a->value.tensor_cores)
        tile_place(&a->weights.tile, &lowering->shared_bytes);
    return pipeline;
}

void start_rows(Attention *a, Grid grid)
{
    Lowering *lowering = grid.lowering;
    TileShape result = a->shape;
    result.n = a->columns;
    a->headroom = a->value.tile.dtype == DTYPE_F16 ? NULL : lower_weight_exponent(lowering);
    a->accumulator = accumulator_create(grid, result, &a->query, &a->value);
    a->maxima = NEW_ARRAY(lowering->arena, KirVariable, a->accumulator.rows.count);
    a->totals = NEW_ARRAY(lowering->arena, KirVariable, a->accumulator.rows.count);
    for (int row = 0; row < a->accumulator.rows.count; row++) {
        a->maxima[row] = kir_variable(kir_real(lowering->function, DTYPE_F32, -INFINITY));
        a->totals[row] = kir_variable(kir_real(lowering->function, DTYPE_F32, 0));
    }
    operand_fetch(grid, &a->query, a->place.batch, a->place.row, a->place.column, NULL);
}

static void launch_attention(Attention *a, TileShape shape, Sym condition, bool may_split)
{
    Scheduler *scheduler = a->scheduler;
    if (sym_is(condition, 0))
        return;
    a->shape = shape;
    a->place.tiles = tile_count(a, shape);
    a->place.parts = may_split ? choose_split_k(a, condition) : sym_constant(scheduler->table, 1);
    Grid grid = grid_open(scheduler, a->kernel, condition, sym_multiply(a->place.tiles, a->place.parts),
                          shape.row_warps * WARP_THREADS);
    place_rows(a, grid);
    Pipeline pipeline = choose_pipeline(a, grid.lowering);
    share_keys(a, grid, &pipeline);
    kir_if(lower_condition(grid.lowering, sym_less(a->place.part, a->place.used_parts)));
    start_rows(a, grid);
    accumulator_reserve_registers(&a->accumulator, shape.m * shape.n / grid.threads);
    PartialSums sums = partial_sums(a);
    kir_if(walk_keys(a, pipeline, &sums));
    finish_rows(a);
    output_store(&a->output, &a->accumulator, 1, &a->place);
    kir_end(grid.lowering->function);
    kir_end(grid.lowering->function);
    grid_close(scheduler, a->step, grid, "attention");
}

/* One warp takes the few rows of a decoding step, the largest tile takes those that fill the device with it, and a
 * smaller one takes the rest. */
static void launch_by_rows(Attention *a, Sym rest, bool is_general)
{
    TileShape thin = one_warp_shape(a), large = shape_below(a, INT32_MAX), small = shape_below(a, large.m);
    Sym rows = size_of(a, a->output.rows), are_few = sym_less_equal(rows, sym_constant(rows->table, thin.m));
    bool may_matter =
        !keys_follow_rows(a) || !size_at_most(size_of(a, a->batch), parameters_of(a->scheduler)->blocks_wanted);
    if (sym_is(are_few, 1) || (may_matter && !is_general))
        launch_attention(a, thin, take_sizes(&rest, are_few), true);
    Sym is_busy = small.m ? keeps_busy(a, large) : sym_constant(rows->table, 1);
    if (is_general)
        is_busy = sym_constant(rows->table, sym_likely(is_busy));
    launch_attention(a, large, take_sizes(&rest, is_busy), is_general || !small.m);
    launch_attention(a, small, rest, true);
}

void cuda_attention(Scheduler *scheduler, Step *step)
{
    if (!kernel_softmax(step->kernel)) {
        cuda_chain(scheduler, step);
        return;
    }
    Attention fast = choose_accesses(scheduler, step, false);
    Sym condition = with_narrow_indices(step->kernel, fast.condition);
    Sym rest = sym_constant(scheduler->table, 1);
    if (scheduler->target->has_wgmma)
        launch_wgmma_attention(fast, &rest);
    launch_by_rows(&fast, take_sizes(&rest, condition), false);
    if (sym_is(rest, 0))
        return;
    Attention general = choose_accesses(scheduler, step, true);
    launch_by_rows(&general, rest, true);
}
