/* A matmul's epilogue: a loop over a finished tile in the scratch, so that its code is emitted once. */
#include "codegen/cpu/gemm/gemm.h"

typedef struct {
    Lowering *lowering;
    const Tiling *tiling;
    const Tile *tile;
    int count;
    Sym rows;
} Epilogue;

static void finish_columns(Point *columns, Sym start, void *context)
{
    const Epilogue *epilogue = context;
    Lowering *lowering = epilogue->lowering;
    const Tiling *tiling = epilogue->tiling;
    const Tile *tile = epilogue->tile;
    lower_invariants(columns);
    Sym row = lower_for(lowering, epilogue->rows), position = sym_add(tile->first_row, row);
    Point *point = point_child(columns);
    nest_bind_flat(point, &tiling->stored_rows,
                   tiling->stored_rows.count > 1 ? name_index(lowering, position, tiling->row_count) : position);
    Sym column = sym_subtract(start, sym_multiply_int(tile->column_tile, tiling->width));
    KirValue offset = lower_sym(lowering, sym_add(sym_multiply(row, tile->results_stride), column));
    for (int k = 0; k < epilogue->count; k++) {
        KirValue address =
            kir_offset_int(kir_offset(tile->results, offset), (int64_t)k * tiling->height * tiling->width);
        const Matmul *matmul = &LAST(lowering->kernel->matmuls) + 1 - epilogue->count + k;
        point_define(point, matmul->result, kir_load(address, point_lanes(point), 0, NULL));
    }
    lower_stores(point, false);
    kir_end(lowering->function);
}

void run_epilogue(Lowering *lowering, const Tiling *tiling, const Tile *tile, Sym rows, int count)
{
    Epilogue epilogue = {lowering, tiling, tile, count, rows};
    /* A trip must not cross the tile's end. With free columns, the remainder's loop takes single registers anyway. */
    int copies = tiling->vectors % 2 ? tiling->vectors : 2;
    Stride stride = {tiling->lanes, sym_is_constant(sym_extent(tiling->column)) && !lowering->is_cold ? copies : 1,
                     true};
    Span span = axis_block(tiling->column, tile->column_tile, sym_constant(lowering->table, tiling->width));
    for_each_vector(lowering, tile->batch, span, stride, finish_columns, &epilogue);
}
