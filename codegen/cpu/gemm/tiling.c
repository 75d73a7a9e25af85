/* Chooses a matmul's register tile, and the blocks that keep its operands in the caches. */
#include <math.h>

#include "codegen/cpu/gemm/gemm.h"

enum {
    SUMS_IN_FLIGHT = 8,        /* two multiply-add units, four cycles each */
    BLOCK_TILES = 24,          /* in a strip, at most */
    STRIP_BYTES = 196608,      /* of b in one K block: it and the next fit any second cache */
    FIRST_CACHE_BYTES = 24576, /* the same, for a strip that is packed for one tile */
    KEPT_BYTES = 163840,       /* of all of b, which is then not worth prefetching */
    GROUP_COLUMNS = 128,       /* that use a block of a while it is in the cache */
    NARROW_GROUP = 32,         /* channels */
    WAY_BYTES = 4096,
    FREE_WAYS = 7,        /* of a first cache with eight, beside the one that b streams through */
    LEAST_PREFETCHED = 8, /* bytes of a in a trip */
    UNROLL = 4,
    SHORTEST_STREAM = 4096, /* bytes */
    PACKING_TILES = 4,      /* in a strip, from which a copy of b repays itself */
    DROPPED_ROW_SHARE = 60, /* one row in so many is not worth compiling code for short tiles */
};

static void collect_indices(Arena *arena, SymList *indices, const Expression *expression)
{
    PUSH(arena, *indices, expression->index);
    PUSH(arena, *indices, expression->valid);
}

const bool *find_parts(Arena *arena, const Kernel *kernel, const Expression *whole)
{
    bool *is_part = NEW_ARRAY(arena, bool, kernel->expressions.count);
    is_part[whole->id] = true;
    for (int id = whole->id; id >= 0; id--)
        for (int e = 0; is_part[id] && e < kernel->expressions.items[id]->count; e++)
            is_part[kernel->expressions.items[id]->operands[e]->id] = true;
    return is_part;
}

static void find_nests(Arena *arena, Tiling *tiling, const Kernel *kernel, SymTable *table)
{
    SymList rows = {kernel->outer.items + kernel->batch_rank, kernel->outer.count - kernel->batch_rank - 1};
    SymList operands = {0}, epilogue = {0}, k_axes = tiling->matmul->result->axes;
    FOR_EACH (matmul, kernel->matmuls) {
        const bool *is_part = find_parts(arena, kernel, matmul->result);
        FOR_EACH (expression, kernel->expressions)
            if (is_part[(*expression)->id])
                collect_indices(arena, &operands, *expression);
    }
    FOR_EACH (expression, kernel->expressions)
        if (!feeds_matmul(kernel, *expression))
            collect_indices(arena, &epilogue, *expression);
    FOR_EACH (store, kernel->stores) {
        PUSH(arena, epilogue, store->index);
        PUSH(arena, epilogue, store->valid);
    }
    tiling->batch = (SymList){kernel->outer.items, kernel->batch_rank};
    tiling->rows = nest_of(table, rows, operands);
    tiling->stored_rows = nest_of(table, rows, epilogue);
    tiling->depth_axis = tiling->depth ? k_axes.items[--k_axes.count] : sym_constant(table, 0);
    tiling->k = nest_of(table, k_axes, operands);
    FOR_EACH (matmul, kernel->matmuls)
        for (int which = BLOCK_A_SCALES; which < matmul->result->count; which++)
            for (int e = tiling->block_loops; e < tiling->k.count; e++)
                if (expression_depends_on(matmul->result->operands[which], tiling->k.axes[e]))
                    tiling->block_loops = e + 1;
    tiling->row_count = axes_size(table, rows);
    tiling->k_count = axes_size(table, k_axes);
}

static void tile_the_rows(Tiling *tiling, int most_rows, TileLimits limits)
{
    Sym rows = tiling->row_count, zero = sym_constant(rows->table, 0), one = sym_constant(rows->table, 1);
    if (limits.rows && limits.rows == limits.height) {
        tiling->height = limits.height;
        tiling->row_blocks = sym_minimum(rows, one);
        tiling->block_tiles = one;
        tiling->short_tiles = zero;
        return;
    }
    most_rows = limits.height ? (int)smaller(limits.height, most_rows) : most_rows;
    rows = limits.rows ? sym_minimum(rows, sym_constant(rows->table, limits.rows)) : rows;
    Sym fewest = sym_divide_up_int(rows, most_rows);
    tiling->row_blocks = sym_divide_up_int(fewest, tiling->panel ? BLOCK_TILES : 2 * BLOCK_TILES);
    tiling->block_tiles = sym_divide_up(fewest, sym_maximum(tiling->row_blocks, one));
    Sym tiles = sym_multiply(tiling->row_blocks, tiling->block_tiles);
    tiling->height = sym_is_constant(rows) ? (int)divide_up(rows->value, tiles->value) : most_rows;
    tiling->short_tiles = sym_minimum(sym_subtract(sym_multiply_int(tiles, tiling->height), rows), tiles);
    tiling->has_short_code = !sym_is_constant(rows) || tiling->short_tiles->value * DROPPED_ROW_SHARE > rows->value;
}

/* Rows that lie a multiple of a page apart compete for one set of the first cache. */
static int64_t rows_in_cache(const Tiling *tiling)
{
    const Expression *a = tiling->matmul->result->operands[0];
    Sym along = tiling->rows.axes[tiling->rows.count - 1];
    if (!a->index || sym_is_constant(along))
        return MOST_TILE_ROWS;
    int64_t pitch = (int64_t)fmod(index_stride(a->index, along) * dtype_bytes(a->dtype), WAY_BYTES);
    return smaller((int64_t)FREE_WAYS * WAY_BYTES / integer_gcd(pitch, WAY_BYTES), MOST_TILE_ROWS);
}

/* Where one row's tap is another's, as along an image whose channels lie apart, LLVM keeps those elements of a from one
 * unrolled step to the next. This is how many registers that takes for each row. */
static int shared_taps(const Tiling *tiling)
{
    Sym index = tiling->matmul->result->operands[0]->index, along = tiling->rows.axes[tiling->rows.count - 1];
    Sym tap = tiling->k.axes[tiling->k.count - 1];
    if (!index || sym_is_constant(tap) || sym_is_constant(along))
        return 0;
    int64_t taps = likely_size(tiling->k.extents[tiling->k.count - 1]);
    double reach = index_stride(index, tap) * (double)(taps < 2 * (int64_t)UNROLL ? taps : UNROLL);
    return index_stride(index, along) >= reach ? 0 : taps < UNROLL ? 1 : 2;
}

/* In place of that, unless the lines would make the tiles much lower. */
static void tile_the_lines(Tiling *tiling, const Target *target, int vectors)
{
    Sym rows = tiling->row_count, read = tiling->rows.extents[tiling->rows.count - 1];
    Sym stored = tiling->stored_rows.extents[tiling->stored_rows.count - 1];
    if (!sym_is_constant(rows) || !rows->value)
        return;
    int64_t line = integer_gcd(read->value, stored->value);
    int64_t most =
        smaller((target->vector_registers - vectors - 1) / (vectors + shared_taps(tiling)), rows_in_cache(tiling));
    int64_t line_tiles = divide_up(line, most), height = divide_up(line, line_tiles);
    bool is_plain = line == rows->value && height <= tiling->height;
    if (is_plain || 6 * line < 5 * line_tiles * tiling->height)
        return;
    int64_t tiles = rows->value / line * line_tiles, blocks = divide_up(tiles, BLOCK_TILES);
    tiling->line = line;
    tiling->line_tiles = line_tiles;
    tiling->height = (int)height;
    tiling->row_blocks = sym_constant(rows->table, blocks);
    tiling->block_tiles = sym_constant(rows->table, divide_up(tiles, blocks));
    tiling->short_tiles = sym_constant(rows->table, line_tiles * height - line);
    tiling->has_short_code = tiling->short_tiles->value * DROPPED_ROW_SHARE > line;
}

static void tile_the_outputs(Tiling *tiling, const Target *target, TileLimits limits)
{
    Sym columns = sym_extent(tiling->column);
    tiling->lanes = tile_lanes(target, tiling->dtype);
    tiling->unit = tiling->panel ? tiling->panel : tiling->lanes;
    tiling->masks_columns =
        !tiling->panel && !sym_proves_multiple(columns, sym_constant(columns->table, tiling->lanes));
    int64_t most = divide_up(limits.columns ? limits.columns : larger(columns->range.maximum, 1), tiling->lanes);
    tiling->vectors = tiling->panel ? tiling->panel / tiling->lanes : (int)smaller(best_tile_vectors(target), most);
    int sets = tiling->holds_totals ? 2 : 1;
    tile_the_rows(tiling, tile_rows(target, sets * tiling->vectors), limits);
    if (!limits.height && !tiling->depth && tiling->panel)
        tile_the_lines(tiling, target, tiling->vectors);

    /* A low tile is made wide, to have enough sums under way. One row of panels waits for memory anyway, and
     * reads it fastest from a single panel. */
    int wanted = tiling->height == 1 && tiling->panel ? SUMS_IN_FLIGHT / 2 / sets : SUMS_IN_FLIGHT;
    while (tiling->height * tiling->vectors < wanted && 2 * tiling->vectors <= smaller(most, MOST_TILE_VECTORS) &&
           tiling->height * (2 * tiling->vectors + 1) < target->vector_registers)
        tiling->vectors *= 2;
    tiling->width = tiling->lanes * tiling->vectors;
}

static int choose_unroll(const Tiling *tiling)
{
    Sym extent = tiling->k.extents[tiling->k.count - 1];
    if (!sym_is_constant(extent) || tiling->pairs_steps)
        return 2;
    bool is_whole_block = tiling->holds_totals && extent->value == 2 * (int64_t)UNROLL;
    if (is_whole_block || (extent->value > 0 && extent->value < 2 * (int64_t)UNROLL))
        return (int)extent->value;
    for (int unroll = UNROLL; unroll > 1; unroll--)
        if (extent->value % unroll == 0)
            return unroll;
    return extent->value > 16 ? 2 : 1;
}

/* A b that is neither in panels nor along N must be. With many rows it pays to copy any that is not as the sums are. */
static bool packs(const Tiling *tiling)
{
    const Expression *b = tiling->b;
    if (!b || !expression_depends_on(b, tiling->column))
        return false;
    if (!tiling->panel && !is_contiguous(b->index, tiling->column))
        return true;
    DType multiplied = tiling->depth ? b->dtype : tiling->dtype;
    return likely_size(tiling->block_tiles) >= PACKING_TILES &&
           (!tiling->panel || b->dtype != multiplied || b != tiling->matmul->result->operands[1]);
}

static bool streams(const Tiling *tiling)
{
    if (!tiling->prefetches || tiling->pairs_steps)
        return false;
    int64_t steps = likely_size(tiling->k.extents[tiling->k.count - 1]);
    return steps * step_bytes(tiling) * tiling->panel / tiling->width >= SHORTEST_STREAM * tiling->unroll;
}

static void block_k(Tiling *tiling, int matmuls)
{
    Sym outermost = tiling->k.extents[0], one = sym_constant(outermost->table, 1);
    tiling->k_blocks = one;
    bool is_shared = likely_size(tiling->block_tiles) > 1;
    if ((!is_shared && !tiling->packs) || (tiling->has_blocks && !tiling->block_loops))
        return;
    int64_t bytes = tiling->packs ? (int64_t)tiling->width * dtype_bytes(tiling->dtype) : step_bytes(tiling);
    Sym inner = sym_product(outermost->table, tiling->k.extents + 1, tiling->k.count - 1);
    int64_t room = is_shared ? STRIP_BYTES : FIRST_CACHE_BYTES;
    int64_t length = larger(room / (bytes * matmuls) / likely_size(inner), 1);
    if (size_at_most(outermost, length))
        return;
    if (sym_is_constant(outermost))
        length = divide_up(outermost->value, divide_up(outermost->value, length));
    int unit = tiling->k.count > 1 ? 1 : tiling->packs && !tiling->panel ? tiling->lanes : 1;
    unit *= tiling->k.count == 1 && unit % tiling->unroll ? tiling->unroll : 1;
    tiling->k_length = divide_up(length, unit) * unit;
    tiling->k_blocks = sym_maximum(sym_divide_up_int(outermost, tiling->k_length), one);
    tiling->group_strips = (int)larger(GROUP_COLUMNS / tiling->width, 4);
}

/* As the groups of a convolution do. One at a time, they would each take a sliver of the whole image through the cache.
 */
static bool interleaves_batch(const Tiling *tiling)
{
    const Expression *a = tiling->matmul->result->operands[0];
    Sym along = tiling->rows.axes[tiling->rows.count - 1];
    if (!tiling->panel || !a->index || !tiling->batch.count || sym_is_constant(LAST(tiling->batch)) ||
        sym_is_constant(along))
        return false;
    double stride = index_stride(a->index, LAST(tiling->batch));
    return stride <= NARROW_GROUP && stride < index_stride(a->index, along);
}

/* A tile with a short K would wait for its rows for a good part of its time. */
static int64_t row_prefetch_step(const Tiling *tiling)
{
    const Expression *a = tiling->matmul->result->operands[0];
    Sym stride, rest, along = tiling->rows.axes[tiling->rows.count - 1];
    if (!tiling->keeps_b || tiling->depth || a->kind != EXPRESSION_LOAD || sym_is_constant(along) ||
        !is_contiguous(a->index, tiling->k.axes[tiling->k.count - 1]) ||
        !sym_split_linear(a->index, along, &stride, &rest) || !sym_is_constant(stride))
        return 0;
    int64_t trips = larger(tiling->k_count->value / tiling->unroll, 1);
    if (stride->value < 1 || stride->value > tiling->k_count->value * 2)
        return 0;
    int64_t step = divide_up(stride->value * dtype_bytes(a->dtype) * tiling->height, trips);
    return step < LEAST_PREFETCHED ? 0 : step;
}

Tiling tiling_for(Arena *arena, Tiling tiling, const Kernel *kernel, const Matmul *matmul)
{
    const bool *is_part = find_parts(arena, kernel, matmul->result->operands[1]);
    tiling.matmul = matmul;
    tiling.b = NULL;
    FOR_EACH (load, kernel->expressions)
        if (is_part[(*load)->id] && (*load)->kind == EXPRESSION_LOAD &&
            (!tiling.b ||
             count_points((*load)->variables, sym_likely) >= count_points(tiling.b->variables, sym_likely)))
            tiling.b = *load;
    tiling.panel = tiling.b ? tiling.b->pointer->buffer->panel / (int)larger(tiling.depth, 1) : 0;
    return tiling;
}

Tiling choose_tiling(Arena *arena, const Target *target, const Kernel *kernel, const Matmul *matmul, TileLimits limits)
{
    Tiling tiling = {target,
                     .dtype = matmul->result->dtype,
                     .column = matmul->n,
                     .depth = matmul->depth,
                     .has_blocks = matmul->result->count == BLOCK_OPERANDS,
                     .has_narrow_sums = matmul->depth == 4 && !sums_quads(target)};
    tiling.holds_totals = tiling.has_blocks && holds_totals(target);
    tiling = tiling_for(arena, tiling, kernel, matmul);
    find_nests(arena, &tiling, kernel, tiling.column->table);
    tile_the_outputs(&tiling, target, limits);
    tiling.pairs_steps =
        target->dots & DOTS_MATRICES && tiling.depth == 4 && tiling.height > 1 &&
        sym_proves_multiple(tiling.k.extents[tiling.k.count - 1], sym_constant(tiling.column->table, 2));
    tiling.unroll = choose_unroll(&tiling);
    tiling.packs = packs(&tiling);
    tiling.prefetches = tiling.panel && !tiling.packs && likely_size(tiling.block_tiles) < SHARED_STRIP_TILES &&
                        !chained_matmul(kernel);
    tiling.streams = streams(&tiling);
    tiling.prefetches = tiling.prefetches && (tiling.streams || dtype_bytes(tiling.b->dtype) == 1);
    block_k(&tiling, chained_matmul(kernel) ? 1 : kernel->matmuls.count);
    tiling.keeps_b = tiling.panel && !tiling.k_length && !chained_matmul(kernel) && sym_is_constant(tiling.k_count) &&
                     size_at_most(tiling.b->pointer->buffer->elements, KEPT_BYTES / dtype_bytes(tiling.b->dtype)) &&
                     likely_size(tiling.block_tiles) >= SHARED_STRIP_TILES;
    tiling.rows_first = interleaves_batch(&tiling);
    tiling.row_prefetch_step = row_prefetch_step(&tiling);
    return tiling;
}
