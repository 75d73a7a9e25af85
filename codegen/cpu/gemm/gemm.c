/* The loops around a contraction's register tiles:
 *
 *     for each group of the thread's tasks
 *         for each depth block
 *             for each strip in the group          its part of b stays in the cache, while the next is prefetched
 *                 for each tile in the strip
 *                     multiply, into the scratch; after the last depth block, run the epilogue from there
 *
 * Each element's sum is ordered by the depth blocks alone, so it does not depend on how threads share the tasks. */
#include "codegen/cpu/gemm/gemm.h"

enum {
    SHARED_STRIP_TILES = 3, /* with fewer, b is one stream, which the processor prefetches better by itself */
    BYTES_PER_CYCLE = 16,   /* from the outer caches */
};

typedef struct {
    Lowering *lowering;
    Tiling plan;
    Sym places[3]; /* the sizes of batch, row blocks and column tiles */
    Sym tasks;
    KirValue first, end; /* the group's tasks */
    Sym depth_block;
    Tile tile;
} Contraction;

static KirValue index_constant(const Contraction *contraction, int64_t value)
{
    return kir_integer(contraction->lowering->function, DTYPE_I64, value);
}

static KirValue is_last_depth_block(const Contraction *contraction)
{
    Sym next = sym_add_int(contraction->depth_block, 1);
    return lower_condition(contraction->lowering, sym_less_equal(contraction->plan.depth_blocks, next));
}

/* `number` counts the tiles down the rows. */
static void run_tile(Contraction *contraction, Sym number)
{
    const Tiling *plan = &contraction->plan;
    Lowering *lowering = contraction->lowering;
    Tile *tile = &contraction->tile;
    bool constant_rows = sym_is_constant(plan->row_count);
    Sym is_short = sym_less(number, plan->short_tiles);
    Sym first_row = sym_subtract(sym_multiply_int(number, plan->height), sym_minimum(number, plan->short_tiles));
    tile->first_row = name_index(lowering, first_row, plan->row_count);
    Sym rows = sym_add_int(sym_multiply_int(is_short, -1), plan->height);
    if (!constant_rows)
        rows = sym_minimum(rows, sym_subtract(plan->row_count, tile->first_row));
    rows = name_index(lowering, rows, sym_constant(lowering->table, plan->height + 1));

    tile->may_pass_end = !constant_rows;
    if (plan->has_short_code) {
        kir_if(lower_condition(lowering, is_short));
        tile->rows = plan->height - 1;
        multiply_tile(lowering, plan, tile);
        kir_else(lowering->function);
        tile->may_pass_end = false;
    }
    tile->rows = plan->height;
    multiply_tile(lowering, plan, tile);
    if (plan->has_short_code)
        kir_end(lowering->function);

    kir_if(is_last_depth_block(contraction));
    run_epilogue(lowering, plan, tile, rows, lowering->kernel->product);
    kir_end(lowering->function);
}

/* The part of packed b that follows this strip's, as bytes; and how much of it there is for each tile to fetch. */
static KirValue find_upcoming(Contraction *contraction, KirValue place_in_group, KirValue ends_group, KirValue *share)
{
    const Tiling *plan = &contraction->plan;
    Lowering *lowering = contraction->lowering;
    Tile *tile = &contraction->tile;
    Sym depth[MAXIMUM_RANK];
    for (int k = 0; k < plan->depth.count; k++)
        depth[k] = sym_constant(lowering->table, 0);
    Point *point = point_child(tile->batch);
    point_bind(point, plan->column, sym_multiply_int(tile->column_tile, plan->width));
    nest_bind(point, &plan->depth, depth);
    KirValue panel = kir_pointer_cast(lower_address(point, plan->b), DTYPE_U8);

    int64_t step_bytes = (int64_t)plan->width * dtype_bytes(plan->b->dtype);
    Sym panel_bytes = sym_multiply_int(plan->depth_count, step_bytes), block_bytes = panel_bytes;
    KirValue next_panel = lower_sym(lowering, panel_bytes), offset = next_panel;
    if (plan->depth_length) {
        Sym steps = sym_product(lowering->table, plan->depth.extents + 1, plan->depth.count - 1);
        block_bytes = sym_multiply_int(steps, plan->depth_length * step_bytes);
        KirValue here = lower_sym(lowering, sym_multiply(contraction->depth_block, block_bytes));
        KirValue below = kir_add(here, lower_sym(lowering, block_bytes));
        KirValue back = kir_subtract(below, kir_multiply(place_in_group, next_panel));
        KirValue after_group = kir_select(is_last_depth_block(contraction), next_panel, back);
        offset = kir_select(ends_group, after_group, kir_add(here, next_panel));
    }
    Sym tiles = sym_maximum(plan->block_tiles, sym_constant(lowering->table, 1));
    Sym trip_bytes = sym_constant(lowering->table, step_bytes * plan->unroll);
    *share = lower_sym(lowering, sym_divide(block_bytes, tiles));
    tile->upcoming_step = lower_sym(lowering, sym_divide_up(trip_bytes, tiles));
    tile->upcoming_lines = (int)divide_up(trip_bytes->value, typical_size(tiles) * CACHE_LINE_BYTES);
    return kir_offset(panel, offset);
}

static void run_strips(Contraction *contraction)
{
    const Tiling *plan = &contraction->plan;
    Lowering *lowering = contraction->lowering;
    Tile *tile = &contraction->tile;
    KirValue one = index_constant(contraction, 1), tiles = lower_sym(lowering, plan->block_tiles);
    KirValue first_strip = kir_divide_unsigned(contraction->first, tiles);
    KirValue last_strip = kir_divide_unsigned(kir_add_int(contraction->end, -1), tiles);
    KirValue strip = kir_for(first_strip, kir_add_int(last_strip, 1), one);

    Sym place[3];
    find_place(lowering, strip, contraction->places, 3, place);
    tile->batch = point_create(lowering);
    point_bind_flat(tile->batch, plan->batch.items, plan->batch.count, place[0]);
    tile->column_tile = place[2];

    KirValue upcoming = NULL, share = NULL;
    if (lowering->kernel->panel_width == plan->width && plan->b->kind == EXPRESSION_LOAD &&
        typical_size(plan->block_tiles) >= SHARED_STRIP_TILES) {
        KirValue place_in_group = kir_subtract(strip, first_strip);
        upcoming = find_upcoming(contraction, place_in_group, kir_equal(strip, last_strip), &share);
    }

    KirValue base = kir_multiply(strip, tiles);
    KirValue skipped = kir_subtract(contraction->first, base);
    KirValue begin = kir_binary_int(OP_MAXIMUM, skipped, 0);
    KirValue end = kir_binary(OP_MINIMUM, kir_subtract(contraction->end, base), tiles);
    KirValue counter = kir_for(begin, end, one);
    tile->upcoming = upcoming ? kir_offset(upcoming, kir_multiply(counter, share)) : NULL;
    tile->sums = kir_scratch(lowering->function, plan->dtype);
    if (plan->depth_length)
        tile->sums = kir_offset(tile->sums,
                                kir_multiply_int(kir_subtract(counter, skipped), (int64_t)plan->height * plan->width));
    Sym in_block = lower_index(lowering, counter, plan->block_tiles);
    run_tile(contraction, sym_add(sym_multiply(place[1], plan->block_tiles), in_block));
    close_loops(lowering, 2);
}

static void run_tasks(Contraction *contraction)
{
    const Tiling *plan = &contraction->plan;
    Lowering *lowering = contraction->lowering;
    Tile *tile = &contraction->tile;
    contraction->first = kir_first_task(lowering->function);
    contraction->end = kir_end_task(lowering->function);
    contraction->depth_block = tile->depth_begin = sym_constant(lowering->table, 0);
    tile->depth_steps = plan->depth.extents[0];
    tile->sums_stride = sym_constant(lowering->table, plan->width);
    int64_t tile_bytes = (int64_t)plan->height * plan->width * dtype_bytes(plan->dtype);
    lowering->launch.scratch_bytes = sym_constant(lowering->table, tile_bytes);
    if (!plan->depth_length) {
        run_strips(contraction);
        return;
    }

    Sym group = sym_multiply_int(plan->block_tiles, plan->group_strips);
    lowering->launch.scratch_bytes = sym_multiply_int(group, tile_bytes);
    KirValue size = lower_sym(lowering, group);
    contraction->first = kir_for(contraction->first, contraction->end, size);
    contraction->end = kir_binary(OP_MINIMUM, kir_add(contraction->first, size), contraction->end);
    contraction->depth_block = lower_for(lowering, plan->depth_blocks);
    tile->depth_begin = sym_multiply_int(contraction->depth_block, plan->depth_length);
    tile->depth_steps = sym_minimum(sym_subtract(plan->depth.extents[0], tile->depth_begin),
                                    sym_constant(lowering->table, plan->depth_length));
    tile->adds = lower_condition(lowering, sym_less(sym_constant(lowering->table, 0), contraction->depth_block));
    run_strips(contraction);
    close_loops(lowering, 2);
}

static Sym estimate_work(const Contraction *contraction)
{
    const Tiling *plan = &contraction->plan;
    const int tile_overhead = 16; /* in steps of the depth */
    double multiplying = plan->height * plan->vectors / 2.0;
    double reading = (double)plan->width * dtype_bytes(plan->b->dtype) / BYTES_PER_CYCLE;
    Sym steps = sym_multiply(contraction->tasks, sym_add_int(plan->depth_count, tile_overhead));
    return launch_work(steps, multiplying > reading ? multiplying : reading);
}

static void launch_contraction(Scheduler *scheduler, Step *step, Tiling plan, Sym condition)
{
    Lowering *lowering = schedule_begin(scheduler, step->kernel);
    lower_assume(lowering, condition);
    Contraction contraction = {lowering,
                               plan,
                               {axes_size(scheduler->table, plan.batch), plan.row_blocks,
                                sym_divide_up_int(sym_extent(plan.column), plan.width)}};
    contraction.tasks = sym_multiply(sym_product(scheduler->table, contraction.places, 3), plan.block_tiles);
    lowering->launch.grid[0] = contraction.tasks;
    lowering->launch.work = estimate_work(&contraction);
    run_tasks(&contraction);
    schedule_finish(scheduler, step, lowering, "contraction");
}

void schedule_contraction(Scheduler *scheduler, Step *step)
{
    Tiling plan = choose_tiling(scheduler->arena, scheduler->target, step->kernel, 0);
    Sym condition = sym_constant(scheduler->table, 1);
    /* Rows that are typically few get a launch of their own, since a tall tile would mostly repeat its last row. */
    int64_t typical_rows = typical_size(plan.row_count);
    if (!sym_is_constant(plan.row_count) && typical_rows <= plan.height / 2) {
        Sym few = sym_less_equal(plan.row_count, sym_constant(scheduler->table, typical_rows));
        launch_contraction(scheduler, step,
                           choose_tiling(scheduler->arena, scheduler->target, step->kernel, (int)typical_rows), few);
        condition = sym_not(few);
    }
    if (!sym_is(condition, 0))
        launch_contraction(scheduler, step, plan, condition);
}
