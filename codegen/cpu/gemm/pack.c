/* Packs b inside the kernel, a strip at a time, so that a few rows do not pay for a pass over all of it. */
#include "codegen/cpu/gemm/gemm.h"

Sym panel_elements(const Tiling *tiling, Sym k_steps)
{
    Sym steps = sym_multiply(k_steps, sym_product(k_steps->table, tiling->k.extents + 1, tiling->k.count - 1));
    return sym_multiply_int(sym_add_int(steps, tiling->lanes), tiling->width); /* a last square may be partial */
}

KirValue panel_address(Lowering *lowering, const Tiling *tiling, const Tile *tile, const Sym *k, Sym vector)
{
    Sym step = sym_subtract(k[0], tile->k_begin);
    for (int e = 1; e < tiling->k.count; e++)
        step = sym_add(sym_multiply(step, tiling->k.extents[e]), k[e]);
    Sym offset = sym_add(sym_multiply_int(step, tiling->width), sym_multiply_int(vector, tiling->lanes));
    return kir_offset(tile->b_panel, lower_sym(lowering, offset));
}

/* Opens the first `count` K loops. */
static void open_k(Lowering *lowering, const Tiling *tiling, const Tile *tile, int count, Sym *k)
{
    for (int e = 0; e < count; e++)
        k[e] =
            e ? lower_for(lowering, tiling->k.extents[e]) : sym_add(tile->k_begin, lower_for(lowering, tile->k_steps));
}

static void copy_strip(Lowering *lowering, const Tiling *tiling, const Tile *tile)
{
    Point *columns[MOST_TILE_VECTORS];
    Sym k[MAXIMUM_RANK];
    for (int vector = 0; vector < tiling->vectors; vector++)
        columns[vector] = tile_columns(lowering, tiling, tile, vector);
    open_k(lowering, tiling, tile, tiling->k.count, k);
    for (int vector = 0; vector < tiling->vectors; vector++) {
        Point *point = point_child(columns[vector]);
        nest_bind(point, &tiling->k, k);
        KirValue value = operand_vector(tiling, point, 1);
        kir_store(panel_address(lowering, tiling, tile, k, sym_constant(lowering->table, vector)), value, 0, NULL);
    }
    close_loops(lowering, tiling->k.count);
}

/* For a b that runs along K: a square at a time. */
static void transpose_strip(Lowering *lowering, const Tiling *tiling, const Tile *tile)
{
    int side = tiling->lanes, last = tiling->k.count - 1;
    Sym k[MAXIMUM_RANK], columns = sym_extent(tiling->column), extent = tiling->k.extents[last];
    open_k(lowering, tiling, tile, last, k);
    Sym vector = lower_for(lowering, sym_constant(lowering->table, tiling->vectors));
    Sym group = sym_add(sym_multiply_int(tile->column_tile, tiling->vectors), vector);
    bool is_whole = lower_proves_multiple(lowering, columns, side);
    if (is_whole && !lower_proves_multiple(lowering, columns, tiling->width))
        group = clamped(lowering, group, sym_divide_int(columns, side));
    Sym square = lower_for(lowering, sym_divide_up_int(last ? extent : tile->k_steps, side));
    Sym first = sym_add(last ? sym_constant(lowering->table, 0) : tile->k_begin, sym_multiply_int(square, side));

    KirValue rows[TILE_STEPS];
    for (int lane = 0; lane < side; lane++) {
        Sym column = sym_add_int(sym_multiply_int(group, side), lane);
        Point *point = point_child(tile->batch);
        k[last] = sym_add(first, point_add_lanes(point, side));
        point_bind(point, tiling->column, is_whole ? column : clamped(lowering, column, columns));
        nest_bind(point, &tiling->k, k);
        if (!lower_proves_multiple(lowering, extent, side))
            point_require(point, sym_less(k[last], extent));
        rows[lane] = operand_vector(tiling, point, 1);
    }
    transpose_square(rows, side);
    for (int lane = 0; lane < side; lane++) {
        k[last] = sym_add_int(first, lane);
        kir_store(panel_address(lowering, tiling, tile, k, vector), rows[lane], 0, NULL);
    }
    close_loops(lowering, last + 2);
}

void pack_strip(Lowering *lowering, const Tiling *tiling, const Tile *tile)
{
    bool runs_along_k = !tiling->panel && is_contiguous(tiling->b->index, tiling->k.axes[tiling->k.count - 1]);
    (runs_along_k ? transpose_strip : copy_strip)(lowering, tiling, tile);
}
