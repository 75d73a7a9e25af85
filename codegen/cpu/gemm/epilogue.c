/* A matmul's epilogue: a loop over a finished tile in the scratch, so that its code is emitted once. */
#include "codegen/cpu/gemm/gemm.h"

enum {
    SHORT_K = 64,
    MANY_ROWS = 128,
    NEAR_BYTES = 1 << 19, /* a buffer up to this size is likely to be in the second cache */
    MOST_PREFETCHED = 4,  /* loads */
};

typedef struct {
    Lowering *lowering;
    const Tiling *tiling;
    const Tile *tile;
    int count;
    Sym rows;
} Epilogue;

/* One loop over the rows, for several vectors of columns that begin at `starts`. */
static void finish_vectors(const Epilogue *epilogue, Point *const *columns, const Sym *starts, int vectors)
{
    Lowering *lowering = epilogue->lowering;
    const Tiling *tiling = epilogue->tiling;
    const Tile *tile = epilogue->tile;
    for (int v = 0; v < vectors; v++)
        lower_invariants(columns[v]);
    const Nest *nest = &tiling->stored_rows;
    bool carries = nest->count > 1 && !tiling->line;
    NestCursor cursor = carries ? cursor_at(lowering, nest, tile->first_row) : (NestCursor){0};
    Sym row = lower_for(lowering, epilogue->rows), positions[MAXIMUM_RANK];
    if (carries) {
        cursor_read(lowering, &cursor, positions);
        cursor_advance(lowering, &cursor);
    } else {
        sym_unflatten(sym_add(tile->first_row, row), nest->extents, nest->count, positions);
    }
    for (int v = 0; v < vectors; v++) {
        Point *point = point_child(columns[v]);
        nest_bind(point, nest, positions);
        Sym column = sym_subtract(starts[v], sym_multiply_int(tile->column_tile, tiling->width));
        KirValue offset = lower_sym(lowering, sym_add(sym_multiply(row, tile->results_stride), column));
        for (int k = 0; k < epilogue->count; k++) {
            KirValue address =
                kir_offset_int(kir_offset(tile->results, offset), (int64_t)k * tiling->height * tiling->width);
            const Matmul *matmul = &LAST(lowering->kernel->matmuls) + 1 - epilogue->count + k;
            point_define(point, matmul->result, kir_load(address, point_lanes(point), 0, NULL));
        }
        lower_stores(point, false);
    }
    kir_end(lowering->function);
}

static void finish_vector(Point *columns, Sym start, void *epilogue)
{
    finish_vectors(epilogue, &columns, &start, 1);
}

static Point *register_point(const Tiling *tiling, const Tile *tile, int first, int lanes)
{
    Point *point = point_child(tile->batch);
    Sym start = sym_add_int(sym_multiply_int(tile->column_tile, tiling->width), first);
    point_bind(point, tiling->column, sym_add(start, point_add_lanes(point, lanes)));
    return point;
}

/* The first `length` columns of one tile, a register at a time. */
static void finish_registers(Epilogue epilogue, Sym column_tile, int length)
{
    const Tiling *tiling = epilogue.tiling;
    Tile tile = *epilogue.tile;
    tile.column_tile = column_tile;
    epilogue.tile = &tile;
    Point *columns[MOST_TILE_VECTORS];
    Sym starts[MOST_TILE_VECTORS];
    int vectors = 0;
    for (int done = 0; done < length; done += tiling->lanes, vectors++) {
        columns[vectors] = register_point(tiling, &tile, done, (int)smaller(tiling->lanes, length - done));
        starts[vectors] = sym_add_int(sym_multiply_int(column_tile, tiling->width), done);
    }
    finish_vectors(&epilogue, columns, starts, vectors);
}

static void finish_whole_rows(Epilogue epilogue, int64_t columns)
{
    Lowering *lowering = epilogue.lowering;
    int width = epilogue.tiling->width, rest = (int)(columns % width);
    Sym number = epilogue.tile->column_tile, whole = sym_constant(lowering->table, columns / width);
    bool has_both = rest && whole->value;
    if (has_both)
        kir_if(lower_condition(lowering, sym_less(number, whole)));
    if (whole->value)
        finish_registers(epilogue, has_both ? name_index(lowering, number, whole) : number, width);
    if (has_both)
        kir_else(lowering->function);
    if (rest)
        finish_registers(epilogue, whole, rest);
    if (has_both)
        kir_end(lowering->function);
}

static double epilogue_cost(const Kernel *kernel)
{
    double cost = 0;
    FOR_EACH (each, kernel->expressions)
        cost += feeds_matmul(kernel, *each) ? 0 : expression_cost(*each, NULL, 1);
    return cost;
}

void run_epilogue(Lowering *lowering, const Tiling *tiling, const Tile *tile, Sym rows, int count)
{
    Epilogue epilogue = {lowering, tiling, tile, count, rows};
    Sym columns = sym_extent(tiling->column);
    bool may_widen = sym_is_constant(columns) && !lowering->is_cold;
    /* A short epilogue would mostly work out its row's addresses. A long one is better off in one vector of two
     * registers, whose instructions LLVM interleaves; but it takes a vector of three apart into single lanes. */
    if (may_widen && (tiling->vectors % 2 || (tiling->vectors <= 4 && epilogue_cost(lowering->kernel) < LONG_CHAIN))) {
        finish_whole_rows(epilogue, columns->value);
        return;
    }
    /* With free columns, the remainder's loop takes single registers anyway. */
    Span span = axis_block(tiling->column, tile->column_tile, sym_constant(lowering->table, tiling->width));
    for_each_vector(lowering, tile->batch, span, (Stride){tiling->lanes, may_widen ? 2 : 1, true}, finish_vector,
                    &epilogue);
}

bool stores_sums(const Tiling *tiling, const Kernel *kernel)
{
    Sym columns = sym_extent(tiling->column);
    return size_at_most(tiling->k_count, SHORT_K) && sym_is_constant(tiling->row_count) && sym_is_constant(columns) &&
           (double)tiling->row_count->value * count_points(tiling->batch, sym_likely) >= MANY_ROWS &&
           (tiling->line || tiling->stored_rows.count == 1) &&
           (columns->value % tiling->width == 0 || divide_up(columns->value, tiling->lanes) == tiling->vectors) &&
           kernel->matmuls.count == 1 && !tiling->k_length && !tiling->has_blocks && epilogue_cost(kernel) < LONG_CHAIN;
}

void store_sums(Lowering *lowering, const Tiling *tiling, const Tile *tile, KirVariable sums[][MOST_TILE_VECTORS])
{
    Point *columns[MOST_TILE_VECTORS];
    for (int v = 0; v < tiling->vectors; v++) {
        int done = v * tiling->lanes;
        columns[v] =
            register_point(tiling, tile, done, (int)smaller(tiling->lanes, sym_extent(tiling->column)->value - done));
    }
    for (int row = 0; row < tile->rows; row++) {
        bool may_drop = tile->drops_last_row && row == tile->rows - 1;
        if (may_drop)
            kir_if(kir_not(tile->drops_last_row));
        for (int v = 0; v < tiling->vectors; v++) {
            Point *point = point_child(columns[v]);
            nest_bind_flat(point, &tiling->stored_rows, sym_add_int(tile->first_row, row));
            point_define(point, tiling->matmul->result, kir_slice(kir_get(sums[row][v]), 0, point_lanes(point)));
            lower_stores(point, false);
        }
        if (may_drop)
            kir_end(lowering->function);
    }
}

static bool is_worth_prefetching(const Kernel *kernel, const Tiling *tiling, const Expression *load)
{
    if (load->kind != EXPRESSION_LOAD || feeds_matmul(kernel, load))
        return false;
    const Buffer *buffer = load->pointer->buffer;
    FOR_EACH (lookup, kernel->lookups)
        if (sym_depends_on(load->index, lookup->variable))
            return false;
    return likely_size(buffer->elements) > NEAR_BYTES / dtype_bytes(buffer->dtype) &&
           is_contiguous(load->index, tiling->column);
}

void prefetch_epilogue(Lowering *lowering, const Tiling *tiling, const Tile *tile, Sym rows)
{
    const Kernel *kernel = lowering->kernel;
    LIST(const Expression *) loads = {0};
    FOR_EACH (each, kernel->expressions)
        if (loads.count < MOST_PREFETCHED && is_worth_prefetching(kernel, tiling, *each))
            PUSH(lowering->arena, loads, *each);
    if (!loads.count || lowering->is_cold || size_at_most(tiling->k_count, SHORT_K))
        return;

    Sym position = sym_add(tile->first_row, lower_for(lowering, rows));
    if (tiling->stored_rows.count > 1 && !tiling->line)
        position = name_index(lowering, position, tiling->row_count);
    Point *point = point_child(tile->batch);
    nest_bind_flat(point, &tiling->stored_rows, position);
    point_bind(point, tiling->column, sym_multiply_int(tile->column_tile, tiling->width));
    FOR_EACH (load, loads) {
        KirValue address = lower_address(point, *load);
        int line = CACHE_LINE_BYTES / dtype_bytes((*load)->pointer->buffer->dtype);
        for (int column = 0; column < tiling->width; column += line)
            kir_prefetch(kir_offset_int(address, column), SECOND_CACHE);
    }
    kir_end(lowering->function);
}
