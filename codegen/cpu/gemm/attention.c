/* Attention, its backward, and any other chained matmuls. A task takes a block of rows through one block of keys after
 * another, with the scores in the scratch, so they never leave the cache. Keys that a mask hides from all its rows are
 * skipped. Each thread packs the keys and values that its tasks have needed so far. */
#include "codegen/cpu/gemm/attention.h"

#include <math.h>

enum {
    BLOCK_KEYS = 256,
    /* Of a task. They share each panel of keys or values while it is in the first cache. */
    FEWEST_ROWS = 24,
    MOST_ROWS = 96,
    KEYS_PER_ROW = 24, /* under a mask, so that its edge wastes little of a task */
    ENOUGH_TASKS = 16,
    WEIGHT_CYCLES = 8, /* for a vector of scores */
};

/* The tallest tile that the registers hold. Few columns leave room for more rows, and need them to keep enough sums
 * under way; but each row of a chained matmul also takes an address. */
static int tallest_tile(Scheduler *scheduler, const Kernel *kernel, const Matmul *matmul)
{
    const Target *target = scheduler->target;
    int panel = tiling_for(scheduler->arena, (Tiling){0}, kernel, matmul).panel, lanes = tile_lanes(target, DTYPE_F32);
    int64_t vectors = panel ? panel / lanes : best_tile_vectors(target);
    if (matmul->n != LAST(kernel->outer))
        return tile_rows(target, (int)vectors);
    if (!panel)
        vectors = smaller(vectors, divide_up(larger(sym_extent(matmul->n)->range.maximum, 1), lanes));
    return rows_in_registers(target, (int)vectors);
}

/* The height that drops the fewest rows, if it is not much lower than the tallest. */
static int fitted_height(int64_t rows, int tallest)
{
    int best = (int)divide_up(rows, divide_up(rows, tallest));
    for (int height = best - 1; height > LOW_TILE && 4 * height >= 3 * tallest; height--)
        if (divide_up(rows, height) * height * 21 < divide_up(rows, best) * best * 20)
            best = height;
    return best;
}

static int choose_block_rows(const Kernel *kernel, int unit)
{
    const Matmul *last = &LAST(kernel->matmuls);
    Sym rows = sym_extent(kernel->outer.items[kernel->batch_rank]);
    double heads = count_points((SymList){kernel->outer.items, kernel->batch_rank}, sym_likely);
    int64_t wanted = (int64_t)fmin(MOST_ROWS, heads * (double)likely_size(rows) / ENOUGH_TASKS);
    int64_t keys = likely_size(sym_extent(kernel->inner.items[0]));
    if (last->k_begin || last->k_end)
        wanted = smaller(wanted, keys / KEYS_PER_ROW);
    else if (attention_scans_mask(kernel) && keys > BLOCK_KEYS) /* it may have no edge */
        wanted = smaller(wanted, larger(keys / KEYS_PER_ROW, MOST_ROWS / 2));
    int64_t all = divide_up(likely_size(rows), unit), units = larger(larger(wanted, FEWEST_ROWS) / unit, 1);
    return unit * (int)(sym_is_constant(rows) ? divide_up(all, divide_up(all, units)) : units);
}

/* Gives each matmul its height, and the tasks rows that all of those divide, unless a task has all the rows. */
static void choose_heights(Scheduler *scheduler, Attention *attention, int most_rows, int *heights)
{
    const Kernel *kernel = attention->lowering->kernel;
    Sym rows = sym_extent(attention->row_axis);
    int lowest = most_rows, unit = 0;
    for (int k = 0; k < attention->count; k++) {
        heights[k] = (int)smaller(tallest_tile(scheduler, kernel, &kernel->matmuls.items[k]), most_rows);
        lowest = (int)smaller(lowest, heights[k]);
    }
    for (int k = 0; k < attention->count; k++)
        unit = (int)larger(unit, heights[k] >= 2 * lowest ? 2 * lowest : lowest);
    attention->block_rows = choose_block_rows(kernel, unit);
    bool is_one_task = sym_is_constant(rows) && rows->value <= attention->block_rows;
    for (int k = 0; k < attention->count; k++)
        heights[k] = is_one_task ? fitted_height(rows->value, heights[k]) : heights[k] >= unit ? unit : lowest;
}

/* Where it lies, b may be narrow, unaligned, or in rows that meet in the cache. */
static bool gains_by_packing(const Tiling *tiling)
{
    const Expression *b = tiling->b;
    return b && expression_depends_on(b, tiling->column) && (!tiling->panel || b->dtype != DTYPE_F32);
}

static void tile_matmuls(Scheduler *scheduler, const Kernel *kernel, int most_height, Attention *attention)
{
    int heights[COUNT_OF(attention->products)];
    choose_heights(scheduler, attention, most_height, heights);
    bool has_many_rows = most_height > LOW_TILE && likely_size(sym_extent(attention->row_axis)) >= FEWEST_ROWS;
    attention->key_unit = GRANULE;
    for (int k = 0; k < attention->count; k++) {
        Tiling *tiling = &attention->products[k].tiling;
        *tiling = choose_tiling(scheduler->arena, scheduler->target, kernel, &kernel->matmuls.items[k],
                                (TileLimits){heights[k], .height = heights[k]});
        tiling->packs |= has_many_rows && gains_by_packing(tiling);
        if (k >= attention->chained)
            tiling->unroll = 4; /* divides every count of keys but the last */
        for (int step = attention->key_unit; k < attention->chained && attention->key_unit % tiling->width;)
            attention->key_unit += step;
    }
    Sym keys = sym_extent(attention->key_axis);
    attention->lanes = attention->products[0].tiling.lanes;
    attention->block_keys = (int)divide_up(BLOCK_KEYS, attention->key_unit) * attention->key_unit;
    attention->has_one_block = size_at_most(keys, attention->block_keys);
    int64_t longest = divide_up(smaller(keys->range.maximum, attention->block_keys), attention->key_unit);
    attention->stride = (int)longest * attention->key_unit + GRANULE + CACHE_LINE_BYTES / 4;
}

static KirValue take_scratch(Lowering *lowering, Sym *used, Sym elements)
{
    KirValue start = kir_offset(kir_scratch(lowering->function, DTYPE_F32), lower_sym(lowering, *used));
    *used = sym_add(*used, sym_multiply_int(sym_divide_up_int(elements, TILE_STEPS), TILE_STEPS));
    return start;
}

static Sym strips_of(const Tiling *tiling)
{
    return sym_divide_up_int(sym_extent(tiling->column), tiling->width);
}

static void lay_out_scratch(Attention *attention)
{
    Lowering *lowering = attention->lowering;
    Sym used = sym_constant(lowering->table, 0), rows = sym_constant(lowering->table, attention->block_rows);
    attention->keeps_panels = sym_less(rows, sym_extent(attention->row_axis));
    rows = sym_add_int(rows, MOST_TILE_ROWS); /* a last tile may reach past them */
    attention->peaks = take_scratch(lowering, &used, rows);
    attention->earlier_peaks = take_scratch(lowering, &used, rows);
    attention->scales = take_scratch(lowering, &used, rows);
    attention->totals = take_scratch(lowering, &used, sym_multiply_int(rows, attention->lanes));
    for (int k = 0; k < larger(attention->chained, attention->count - attention->chained); k++)
        attention->scores[k] = take_scratch(lowering, &used, sym_multiply_int(rows, attention->stride));
    for (int k = attention->count - 1; k >= 0; k--) {
        Product *product = &attention->products[k];
        const Tiling *tiling = &product->tiling;
        Sym strips = strips_of(tiling), steps = tiling->k_count;
        if (k < attention->chained) {
            strips = sym_select(attention->keeps_panels, strips, sym_constant(lowering->table, 1));
        } else {
            Sym block = sym_minimum(steps, sym_constant(lowering->table, attention->block_keys));
            steps = sym_select(attention->keeps_panels, steps, block);
            product->sums_stride = sym_multiply_int(strips, tiling->width);
            product->sums = take_scratch(lowering, &used, sym_multiply(rows, product->sums_stride));
        }
        if (!tiling->packs)
            continue;
        product->panel_elements = panel_elements(tiling, steps);
        product->panels = take_scratch(lowering, &used, sym_multiply(strips, product->panel_elements));
        product->packed = kir_variable(kir_integer(lowering->function, DTYPE_I64, 0));
    }
    lowering->launch.scratch_bytes = sym_multiply_int(used, sizeof(float));
}

/* One block of keys. */

static Tile tile_of(const Attention *attention, const Tiling *tiling, Sym strip)
{
    Lowering *lowering = attention->lowering;
    Tile tile = {attention->batch, strip, .rows = tiling->height, .k_begin = sym_constant(lowering->table, 0),
                 .k_steps = tiling->k_count};
    tile.may_pass_end = !lower_proves_multiple(lowering, tiling->row_count, tiling->height);
    return tile;
}

/* Opens the loop over a strip's tiles, and gives the tile's first row within the task. */
static Sym open_tiles(const Attention *attention, const Tiling *tiling, Tile *tile)
{
    Lowering *lowering = attention->lowering;
    kir_free_registers(lowering->function);
    Sym row = sym_multiply_int(lower_for(lowering, sym_divide_up_int(attention->rows, tiling->height)), tiling->height);
    tile->first_row = name_index(lowering, sym_add(attention->first_row, row), tiling->row_count);
    return row;
}

/* The row of a panel for this step of K. */
static KirValue panel_of(const Attention *attention, const Product *product, Sym place, Sym step)
{
    const Tiling *tiling = &product->tiling;
    Sym offset = sym_multiply(place, product->panel_elements);
    offset = sym_add(offset, sym_multiply_int(step, tiling->width));
    return kir_offset(product->panels, lower_sym(attention->lowering, offset));
}

/* Packs the strip, and any before it that a mask has had skipped. */
static void pack_keys(const Attention *attention, const Product *product, Tile *tile)
{
    Lowering *lowering = attention->lowering;
    KirValue own = lower_sym(lowering, tile->column_tile), end = kir_add_int(own, 1), packed = kir_get(product->packed);
    KirValue first = kir_select(lower_condition(lowering, attention->keeps_panels), packed, own);
    KirValue strip = kir_for(first, end, kir_integer(lowering->function, DTYPE_I64, 1));
    Tile missing = tile_of(attention, &product->tiling, lower_index(lowering, strip, strips_of(&product->tiling)));
    missing.b_panel =
        panel_of(attention, product, sym_multiply(missing.column_tile, attention->keeps_panels), missing.k_begin);
    pack_strip(lowering, &product->tiling, &missing);
    kir_end(lowering->function);
    kir_set(product->packed, kir_binary(OP_MAXIMUM, packed, end));
    tile->b_panel =
        panel_of(attention, product, sym_multiply(tile->column_tile, attention->keeps_panels), tile->k_begin);
}

static void multiply_keys(const Attention *attention, int which)
{
    Lowering *lowering = attention->lowering;
    const Product *product = &attention->products[which];
    const Tiling *tiling = &product->tiling;
    Sym strip = lower_for(lowering, sym_divide_up_int(attention->keys, tiling->width));
    Sym place = sym_add(sym_divide_int(attention->first_key, tiling->width), strip);
    Tile tile = tile_of(attention, tiling, name_index(lowering, place, strips_of(tiling)));
    if (tiling->packs)
        pack_keys(attention, product, &tile);
    KirValue line = row_of_scores(attention, which, open_tiles(attention, tiling, &tile));
    tile.results = kir_offset(line, lower_sym(lowering, sym_multiply_int(strip, tiling->width)));
    tile.results_stride = sym_constant(lowering->table, attention->stride);
    multiply_tile(lowering, tiling, &tile);
    close_loops(lowering, 2);
}

/* Where a key lies in the panels of values, which hold only this block unless the head has several tasks. */
static Sym packed_step(const Attention *attention, Sym key)
{
    return sym_select(attention->keeps_panels, key, sym_subtract(key, attention->first_key));
}

/* Up to the block's end. */
static void pack_values(const Attention *attention, const Product *product)
{
    Lowering *lowering = attention->lowering;
    const Tiling *tiling = &product->tiling;
    KirValue end = lower_sym(lowering, sym_add(attention->first_key, attention->keys));
    KirValue keeps = lower_condition(lowering, attention->keeps_panels);
    KirValue packed = kir_select(keeps, kir_get(product->packed), lower_sym(lowering, attention->first_key));
    kir_if(kir_less(packed, end));
    Tile missing = tile_of(attention, tiling, lower_for(lowering, strips_of(tiling)));
    missing.k_begin = attention_keys(attention, packed);
    missing.k_steps = attention_keys(attention, kir_subtract(end, packed));
    missing.b_panel = panel_of(attention, product, missing.column_tile, packed_step(attention, missing.k_begin));
    pack_strip(lowering, tiling, &missing);
    kir_end(lowering->function);
    kir_set(product->packed, end);
    kir_end(lowering->function);
}

static void multiply_values(const Attention *attention, int which)
{
    Lowering *lowering = attention->lowering;
    const Product *product = &attention->products[which];
    const Tiling *tiling = &product->tiling;
    if (tiling->packs)
        pack_values(attention, product);
    Tile tile = tile_of(attention, tiling, lower_for(lowering, strips_of(tiling)));
    tile.k_begin = attention->first_key;
    tile.k_steps = attention->keys;
    if (tiling->packs)
        tile.b_panel = panel_of(attention, product, tile.column_tile, packed_step(attention, tile.k_begin));
    Sym row = open_tiles(attention, tiling, &tile);
    tile.a_rows = row_of_scores(attention, which - attention->chained, row);
    tile.a_stride = sym_constant(lowering->table, attention->stride);
    tile.results = kir_offset(row_in(attention, product->sums, product->sums_stride, row),
                              lower_sym(lowering, sym_multiply_int(tile.column_tile, tiling->width)));
    tile.results_stride = product->sums_stride;
    tile.adds = attention->follows;
    multiply_tile(lowering, tiling, &tile);
    close_loops(lowering, 2);
}

/* The keys of a task. */

/* With no keys there is still one block, which clears the sums. */
static void walk_keys(Attention *attention, Sym end)
{
    Lowering *lowering = attention->lowering;
    Sym zero = sym_constant(lowering->table, 0), most = sym_constant(lowering->table, attention->block_keys);
    attention_start_rows(attention);
    if (lowering->kernel->matmuls.items->is_recomputed) {
        KirValue start = kir_integer(lowering->function, DTYPE_I64, 0);
        attention->drops =
            attention_may_omit(attention, (KeyRange){start, lower_sym(lowering, end)}, (KeyRange){start, start});
    }
    attention->first_key = attention_first_key(attention, &end);
    if (!attention->has_one_block) {
        Sym blocks = sym_divide_up(sym_subtract(end, attention->first_key), most);
        Sym block = lower_for(lowering, sym_maximum(blocks, sym_constant(lowering->table, 1)));
        attention->follows = lower_condition(lowering, sym_less(zero, block));
        attention->first_key = sym_add(attention->first_key, sym_multiply(block, most));
    }
    attention->keys = sym_minimum(sym_subtract(end, attention->first_key), most);
    if (attention->keys->indices)
        attention->keys = name_index(lowering, attention->keys, sym_add_int(most, 1));
    for (int k = 0; k < attention->chained; k++)
        multiply_keys(attention, k);
    attention_weigh(attention);
    for (int k = attention->chained; k < attention->count; k++)
        multiply_values(attention, k);
    close_loops(lowering, !attention->has_one_block);
}

/* A softmax's task may go again. Where hidden scores are finite, a row that is hidden altogether weighs all the keys.
 * And sums that are not finite may only have overflowed, which they do not once the weights are normalised. */
static void attend(Attention *attention)
{
    Lowering *lowering = attention->lowering;
    const Matmul *matmul = &LAST(lowering->kernel->matmuls);
    Sym keys = sym_extent(attention->key_axis);
    KirValue all = lower_sym(lowering, keys), visible = matmul->k_end ? attention_key_end(attention) : all;
    if (!attention->softmax) {
        walk_keys(attention, matmul->k_end ? attention_keys(attention, visible) : keys);
        return;
    }
    KirValue no = kir_integer(lowering->function, DTYPE_BOOL, 0), needs_all = no;
    KirVariable end = kir_variable(visible), normalises = kir_variable(no);
    kir_loop(lowering->function);
    KirValue tried = kir_get(end);
    attention->normalises = kir_get(normalises);
    walk_keys(attention, matmul->k_end ? attention_keys(attention, tried) : keys);
    kir_while(kir_not(attention->normalises));
    if (matmul->k_end && isfinite(matmul->least_peak)) {
        KirValue is_low = attention_has_peak_below(attention, matmul->least_peak);
        needs_all = kir_and(is_low, kir_less(tried, all));
    }
    kir_while(kir_or(needs_all, kir_not(attention_sums_are_finite(attention))));
    kir_set(end, kir_select(needs_all, all, tried));
    kir_set(normalises, kir_not(needs_all));
    attention_keep_scales(attention);
    kir_end(lowering->function);
    attention->normalises = kir_get(normalises);
}

static void forget_other_heads(const Attention *attention, KirVariable packed_head, KirValue head)
{
    KirValue same = kir_equal(head, kir_get(packed_head)), none = kir_integer(kir_function(head), DTYPE_I64, 0);
    for (int k = 0; k < attention->count; k++) {
        KirVariable packed = attention->products[k].packed;
        if (packed)
            kir_set(packed, kir_select(same, kir_get(packed), none));
    }
    kir_set(attention->moderate_keys, kir_select(same, kir_get(attention->moderate_keys), none));
    kir_set(packed_head, head);
}

static Sym work_of(const Attention *attention, Sym heads)
{
    double products = 0;
    for (int k = 0; k < attention->count; k++) {
        const Tiling *tiling = &attention->products[k].tiling;
        products += (double)likely_size(k < attention->chained ? tiling->k_count : sym_extent(tiling->column));
    }
    Sym scores = sym_multiply(sym_multiply(heads, sym_extent(attention->row_axis)), sym_extent(attention->key_axis));
    return launch_work(scores, (products / 2 + WEIGHT_CYCLES) / attention->lanes);
}

static void launch_attention(Scheduler *scheduler, Step *step, int height, Sym condition)
{
    const Kernel *kernel = step->kernel;
    Lowering *lowering = schedule_begin(scheduler, kernel);
    lower_assume(lowering, condition);
    Attention attention = {lowering,
                           kernel_softmax(kernel),
                           .chained = count_chained(kernel),
                           .count = kernel->matmuls.count,
                           .row_axis = kernel->outer.items[kernel->batch_rank],
                           .key_axis = kernel->inner.items[0]};
    tile_matmuls(scheduler, kernel, height, &attention);
    lay_out_scratch(&attention);
    attention.moderate_keys = kir_variable(kir_integer(lowering->function, DTYPE_I64, 0));
    KirVariable packed_head = kir_variable(kir_integer(lowering->function, DTYPE_I64, -1));

    SymList batch = {kernel->outer.items, kernel->batch_rank};
    Sym block_rows = sym_constant(scheduler->table, attention.block_rows), place[2];
    Sym sizes[] = {axes_size(scheduler->table, batch), sym_divide_up(sym_extent(attention.row_axis), block_rows)};
    open_tasks(lowering, sizes, 2, place);
    attention.batch = point_create(lowering);
    point_bind_flat(attention.batch, batch.items, batch.count, place[0]);
    Span rows = axis_block(attention.row_axis, place[1], block_rows);
    attention.first_row = rows.begin;
    attention.rows = name_index(lowering, rows.count, sym_add_int(block_rows, 1));
    forget_other_heads(&attention, packed_head, lower_sym(lowering, place[0]));
    attend(&attention);
    attention_finish_rows(&attention);
    kir_end(lowering->function);

    lowering->launch.work = work_of(&attention, sizes[0]);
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
