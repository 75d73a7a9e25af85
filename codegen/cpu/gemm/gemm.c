/* The loops around a gemm's register tiles:
 *
 *     for each group of the thread's tasks
 *         for each K block
 *             for each strip in the group          its part of b stays in the cache, while the next is prefetched
 *                 for each tile in the strip
 *                     multiply, into the scratch; after the last K block, run the epilogue from there
 *
 * Each element's sum is ordered by the K blocks alone, so it does not depend on how threads share the tasks. */
#include "codegen/cpu/gemm/gemm.h"

#include "codegen/lower/grouped.h"

enum {
    BYTES_PER_CYCLE = 16, /* from the outer caches */
    FEW_ROWS = 2 * LOW_TILE,
    PREFETCHING_TILES = 6, /* with free rows, so many tiles can fetch all of the next strip */
    ROWS_LEAD_TILES = 2,
};

typedef struct {
    Lowering *lowering;
    Tiling tiling;
    Sym places[3]; /* the sizes of batch, row blocks and column tiles */
    Sym tasks;
    KirValue first, end; /* the group's tasks */
    Sym k_block;
    Tile tile;
    int count;                   /* of matmuls, */
    Tiling *tilings;             /* and for each: */
    KirValue *upcoming, *panels; /* as in Tile */
} Gemm;

static KirValue index_constant(const Gemm *gemm, int64_t value)
{
    return kir_integer(gemm->lowering->function, DTYPE_I64, value);
}

static KirValue is_last_k_block(const Gemm *gemm)
{
    Sym next = sym_add_int(gemm->k_block, 1);
    return lower_condition(gemm->lowering, sym_less_equal(gemm->tiling.k_blocks, next));
}

static void multiply_all(const Gemm *gemm)
{
    KirValue is_used = lower_row_is_used(gemm->tile.batch, gemm->tile.first_row);
    if (is_used)
        kir_if(is_used);
    for (int e = 0; e < gemm->count; e++) {
        Tile tile = gemm->tile;
        tile.results = kir_offset_int(tile.results, (int64_t)e * gemm->tiling.height * gemm->tiling.width);
        tile.upcoming = gemm->upcoming[e];
        tile.b_panel = gemm->panels[e];
        multiply_tile(gemm->lowering, &gemm->tilings[e], &tile);
    }
    close_loops(gemm->lowering, is_used != NULL);
}

/* `number` counts the tiles down the rows. */
static Sym first_row_of(const Gemm *gemm, Sym number, Sym *is_short)
{
    const Tiling *tiling = &gemm->tiling;
    Lowering *lowering = gemm->lowering;
    Sym line_start = sym_constant(lowering->table, 0), starts = tiling->row_count;
    if (tiling->line) {
        Sym lines = sym_divide_int(tiling->row_count, tiling->line);
        Sym line = name_index(lowering, sym_divide_int(number, tiling->line_tiles), lines);
        line_start = sym_multiply_int(line, tiling->line);
        number = name_index(lowering, sym_modulo_int(number, tiling->line_tiles),
                            sym_constant(lowering->table, tiling->line_tiles));
        starts = sym_constant(lowering->table, tiling->line - tiling->height + 1);
    }
    *is_short = sym_less(number, tiling->short_tiles);
    Sym first_row = sym_subtract(sym_multiply_int(number, tiling->height), sym_minimum(number, tiling->short_tiles));
    return sym_add(line_start, name_index(lowering, first_row, starts));
}

/* Has the tile prefetch what a later one will be the first to read of a: in a convolution, its last row of taps. */
static void prefetch_rows(Gemm *gemm, Sym number)
{
    const Tiling *tiling = &gemm->tiling;
    Lowering *lowering = gemm->lowering;
    Sym k[MAXIMUM_RANK], is_short;
    for (int e = 0; e < tiling->k.count; e++)
        k[e] = e < tiling->k.count - 1 ? sym_add_int(tiling->k.extents[e], -1) : sym_constant(lowering->table, 0);
    Point *point = point_child(gemm->tile.batch);
    nest_bind_flat(point, &tiling->rows, first_row_of(gemm, sym_add_int(number, ROWS_LEAD_TILES), &is_short));
    nest_bind(point, &tiling->k, k);
    gemm->upcoming[0] = kir_pointer_cast(lower_address(point, tiling->matmul->result->operands[0]), DTYPE_U8);
    gemm->tile.upcoming_step = index_constant(gemm, tiling->row_prefetch_step);
    gemm->tile.upcoming_lines = (int)divide_up(tiling->row_prefetch_step, CACHE_LINE_BYTES);
    gemm->tile.upcoming_cache = FIRST_CACHE;
}

static void run_tile(Gemm *gemm, Sym number)
{
    const Tiling *tiling = &gemm->tiling;
    Lowering *lowering = gemm->lowering;
    Tile *tile = &gemm->tile;
    bool constant_rows = sym_is_constant(tiling->row_count);
    Sym is_short;
    tile->first_row = first_row_of(gemm, number, &is_short);
    Sym rows = sym_add_int(sym_multiply_int(is_short, -1), tiling->height);
    if (!constant_rows)
        rows = sym_minimum(rows, sym_subtract(tiling->row_count, tile->first_row));
    rows = name_index(lowering, rows, sym_constant(lowering->table, tiling->height + 1));
    if (tiling->row_prefetch_step)
        prefetch_rows(gemm, number);
    if (tiling->stores_sums && !tiling->has_short_code)
        tile->drops_last_row = lower_condition(lowering, is_short);
    kir_if(is_last_k_block(gemm));
    prefetch_epilogue(lowering, tiling, tile, rows);
    kir_end(lowering->function);

    tile->may_pass_end = !constant_rows;
    if (tiling->has_short_code) {
        kir_if(lower_condition(lowering, is_short));
        tile->rows = tiling->height - 1;
        multiply_all(gemm);
        kir_else(lowering->function);
        tile->may_pass_end = false;
    }
    tile->rows = tiling->height;
    multiply_all(gemm);
    if (tiling->has_short_code)
        kir_end(lowering->function);
    if (tiling->stores_sums)
        return;

    kir_if(is_last_k_block(gemm));
    run_epilogue(lowering, tiling, tile, rows, gemm->count);
    kir_end(lowering->function);
}

/* The part of packed b that follows this strip's, as bytes; and how much of it there is for each tile to fetch. */
static KirValue find_upcoming(Gemm *gemm, const Tiling *tiling, KirValue place_in_group, KirValue ends_group,
                              KirValue *share)
{
    Lowering *lowering = gemm->lowering;
    Tile *tile = &gemm->tile;
    Sym k[MAXIMUM_RANK], zero = sym_constant(lowering->table, 0);
    for (int e = 0; e < tiling->k.count; e++)
        k[e] = zero;
    Point *point = point_child(tile->batch);
    point_bind(point, tiling->column, sym_multiply_int(tile->column_tile, tiling->width));
    point_bind(point, tiling->depth_axis, zero);
    nest_bind(point, &tiling->k, k);
    KirValue panel = kir_pointer_cast(lower_address(point, tiling->b), DTYPE_U8);

    Sym panel_bytes = sym_multiply_int(tiling->k_count, step_bytes(tiling)), block_bytes = panel_bytes;
    KirValue next_panel = lower_sym(lowering, panel_bytes), offset = next_panel;
    if (tiling->k_length) {
        Sym steps = sym_product(lowering->table, tiling->k.extents + 1, tiling->k.count - 1);
        block_bytes = sym_multiply_int(steps, tiling->k_length * step_bytes(tiling));
        KirValue here = lower_sym(lowering, sym_multiply(gemm->k_block, block_bytes));
        KirValue below = kir_add(here, lower_sym(lowering, block_bytes));
        KirValue back = kir_subtract(below, kir_multiply(place_in_group, next_panel));
        KirValue after_group = kir_select(is_last_k_block(gemm), next_panel, back);
        offset = kir_select(ends_group, after_group, kir_add(here, next_panel));
    }
    Sym tiles = sym_maximum(tiling->block_tiles, sym_constant(lowering->table, 1));
    Sym trip_bytes = sym_constant(lowering->table, step_bytes(tiling) * tiling->unroll);
    *share = lower_sym(lowering, sym_divide(block_bytes, tiles));
    tile->upcoming_step = lower_sym(lowering, sym_divide_up(trip_bytes, tiles));
    int64_t sharing = sym_is_constant(tiles) ? tiles->value : smaller(likely_size(tiles), PREFETCHING_TILES);
    tile->upcoming_lines = (int)divide_up(trip_bytes->value, sharing * CACHE_LINE_BYTES);
    tile->upcoming_cache = SECOND_CACHE;
    return kir_offset(panel, offset);
}

static void run_strips(Gemm *gemm)
{
    const Tiling *tiling = &gemm->tiling;
    Lowering *lowering = gemm->lowering;
    Tile *tile = &gemm->tile;
    KirValue one = index_constant(gemm, 1), tiles = lower_sym(lowering, tiling->block_tiles);
    KirValue first_strip = kir_divide_unsigned(gemm->first, tiles);
    KirValue last_strip = kir_divide_unsigned(kir_add_int(gemm->end, -1), tiles);
    KirValue strip = kir_for(first_strip, kir_add_int(last_strip, 1), one);

    Sym place[3];
    if (tiling->rows_first) {
        find_place(lowering, strip, (const Sym[]){gemm->places[1], gemm->places[0], gemm->places[2]}, 3, place);
        Sym row_block = place[0];
        place[0] = place[1];
        place[1] = row_block;
    } else {
        find_place(lowering, strip, gemm->places, 3, place);
    }
    tile->batch = point_create(lowering);
    point_bind_flat(tile->batch, tiling->batch.items, tiling->batch.count, place[0]);
    lower_batch_lookups(tile->batch);
    tile->column_tile = place[2];

    KirValue share = NULL;
    bool prefetches_strip =
        tiling->panel == tiling->width && !tiling->keeps_b && likely_size(tiling->block_tiles) >= SHARED_STRIP_TILES;
    for (int e = 0; e < gemm->count && prefetches_strip; e++) {
        KirValue place_in_group = kir_subtract(strip, first_strip);
        gemm->upcoming[e] =
            find_upcoming(gemm, &gemm->tilings[e], place_in_group, kir_equal(strip, last_strip), &share);
    }
    KirValue is_used = tiling->packs ? lower_row_is_used(tile->batch, sym_constant(lowering->table, 0)) : NULL;
    if (is_used)
        kir_if(is_used);
    for (int e = 0; e < gemm->count && tiling->packs; e++) {
        Tile strip_of_b = *tile;
        strip_of_b.b_panel = gemm->panels[e];
        pack_strip(lowering, &gemm->tilings[e], &strip_of_b);
    }
    close_loops(lowering, is_used != NULL);
    KirValue base = kir_multiply(strip, tiles);
    KirValue skipped = kir_subtract(gemm->first, base);
    KirValue begin = kir_binary_int(OP_MAXIMUM, skipped, 0);
    KirValue end = kir_binary(OP_MINIMUM, kir_subtract(gemm->end, base), tiles);
    Sym earlier = sym_multiply(place[1], tiling->block_tiles);
    if (tiling->line) {
        Sym all = sym_multiply_int(sym_divide_int(tiling->row_count, tiling->line), tiling->line_tiles);
        end = kir_binary(OP_MINIMUM, end, lower_sym(lowering, sym_subtract(all, earlier)));
    }
    KirValue counter = kir_for(begin, end, one);
    for (int e = 0; e < gemm->count && share; e++)
        gemm->upcoming[e] = kir_offset(gemm->upcoming[e], kir_multiply(counter, share));
    tile->results = kir_scratch(lowering->function, tiling->dtype);
    if (tiling->k_length)
        tile->results =
            kir_offset(tile->results, kir_multiply_int(kir_subtract(counter, skipped),
                                                       (int64_t)gemm->count * tiling->height * tiling->width));
    Sym in_block = lower_index(lowering, counter, tiling->block_tiles);
    run_tile(gemm, sym_add(earlier, in_block));
    close_loops(lowering, 2);
}

/* The results of that many tiles, and after them any panels. */
static void lay_out_scratch(Gemm *gemm, Sym tiles)
{
    const Tiling *tiling = &gemm->tiling;
    Lowering *lowering = gemm->lowering;
    Sym elements = sym_multiply_int(tiles, (int64_t)gemm->count * tiling->height * tiling->width);
    Sym steps = tiling->k_length ? sym_constant(lowering->table, tiling->k_length) : tiling->k.extents[0];
    for (int e = 0; e < gemm->count && tiling->packs; e++) {
        gemm->panels[e] = kir_offset(kir_scratch(lowering->function, tiling->dtype), lower_sym(lowering, elements));
        elements = sym_add(elements, panel_elements(tiling, steps));
    }
    lowering->launch.scratch_bytes = sym_multiply_int(elements, dtype_bytes(tiling->dtype));
}

static void run_tasks(Gemm *gemm)
{
    const Tiling *tiling = &gemm->tiling;
    Lowering *lowering = gemm->lowering;
    Tile *tile = &gemm->tile;
    gemm->first = kir_first_task(lowering->function);
    gemm->end = kir_end_task(lowering->function);
    gemm->k_block = tile->k_begin = sym_constant(lowering->table, 0);
    tile->k_steps = tiling->k.extents[0];
    tile->results_stride = sym_constant(lowering->table, tiling->width);
    if (!tiling->k_length) {
        lay_out_scratch(gemm, sym_constant(lowering->table, 1));
        run_strips(gemm);
        return;
    }

    Sym group = sym_multiply_int(tiling->block_tiles, tiling->group_strips);
    lay_out_scratch(gemm, group);
    KirValue size = lower_sym(lowering, group);
    gemm->first = kir_for(gemm->first, gemm->end, size);
    gemm->end = kir_binary(OP_MINIMUM, kir_add(gemm->first, size), gemm->end);
    gemm->k_block = lower_for(lowering, tiling->k_blocks);
    tile->k_begin = sym_multiply_int(gemm->k_block, tiling->k_length);
    tile->k_steps =
        sym_minimum(sym_subtract(tiling->k.extents[0], tile->k_begin), sym_constant(lowering->table, tiling->k_length));
    tile->adds = lower_condition(lowering, sym_less(sym_constant(lowering->table, 0), gemm->k_block));
    run_strips(gemm);
    close_loops(lowering, 2);
}

static Sym estimate_work(const Gemm *gemm)
{
    const Tiling *tiling = &gemm->tiling;
    const int tile_overhead = 16; /* in steps of K */
    double multiplying = tiling->height * tiling->vectors / 2.0;
    double reading = (double)step_bytes(tiling) / BYTES_PER_CYCLE;
    Sym steps = sym_multiply(gemm->tasks, sym_add_int(tiling->k_count, tile_overhead));
    return launch_work(steps, gemm->count * (multiplying > reading ? multiplying : reading));
}

static void launch_gemm(Scheduler *scheduler, Step *step, TileLimits limits, Sym condition)
{
    if (sym_is(condition, 0))
        return;
    Tiling tiling =
        choose_tiling(scheduler->arena, scheduler->target, step->kernel, step->kernel->matmuls.items, limits);
    if (scheduler->is_cold) {
        tiling.unroll = 1;
        tiling.pairs_steps = false;
        tiling.has_short_code = false;
    }
    tiling.stores_sums = !scheduler->is_cold && !has_unused_rows(step->kernel) && stores_sums(&tiling, step->kernel);
    Lowering *lowering = schedule_begin(scheduler, step->kernel);
    lower_assume(lowering, condition);
    Gemm gemm = {lowering,
                 tiling,
                 {axes_size(scheduler->table, tiling.batch), tiling.row_blocks,
                  sym_divide_up_int(sym_extent(tiling.column), tiling.width)}};
    gemm.count = step->kernel->matmuls.count;
    gemm.tilings = NEW_ARRAY(scheduler->arena, Tiling, gemm.count);
    gemm.upcoming = NEW_ARRAY(scheduler->arena, KirValue, gemm.count);
    gemm.panels = NEW_ARRAY(scheduler->arena, KirValue, gemm.count);
    for (int e = 0; e < gemm.count; e++)
        gemm.tilings[e] = tiling_for(scheduler->arena, tiling, step->kernel, &step->kernel->matmuls.items[e]);
    gemm.tasks = sym_multiply(sym_product(scheduler->table, gemm.places, 3), tiling.block_tiles);
    lowering->launch.grid[0] = gemm.tasks;
    lowering->launch.work = estimate_work(&gemm);
    run_tasks(&gemm);
    schedule_finish(scheduler, step, lowering, "matmul");
}

/* A tall or wide tile would mostly repeat its last row or column, so small sizes get launches of their own. */
void schedule_gemm(Scheduler *scheduler, Step *step)
{
    const Kernel *kernel = step->kernel;
    Tiling tiling = choose_tiling(scheduler->arena, scheduler->target, kernel, kernel->matmuls.items, (TileLimits){0});
    Sym rest = sym_constant(scheduler->table, 1);
    const TileLimits forms[] = {{.columns = tiling.lanes}, {1, .height = 1}, {FEW_ROWS, .height = LOW_TILE}};
    for (const TileLimits *form = forms; form < forms + COUNT_OF(forms) && !scheduler->is_cold; form++) {
        Sym count = form->columns ? sym_extent(tiling.column) : tiling.row_count;
        int limit = form->columns ? form->columns : form->rows;
        if (!may_be_few(count, limit) || (form->columns && tiling.panel))
            continue;
        Sym few = sym_less_equal(count, sym_constant(scheduler->table, limit));
        launch_gemm(scheduler, step, *form, take_sizes(&rest, few));
    }
    launch_gemm(scheduler, step, (TileLimits){0}, rest);
}
