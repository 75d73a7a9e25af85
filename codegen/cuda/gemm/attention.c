/* Flash attention. A block keeps a tile of queries, and walks the keys with a
 * running maximum and total for each row, so the scores never leave its registers. Keys that a mask hides from the
 * whole tile are skipped, and a few tiles are also split along the keys. */
#include "codegen/cuda/gemm/attention.h"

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
