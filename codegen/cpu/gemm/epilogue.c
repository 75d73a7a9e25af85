/* A contraction's epilogue: a loop over a finished tile in the scratch, so that its code is emitted once. */
#include "codegen/cpu/gemm/gemm.h"

typedef struct {
    Lowering *lowering;
    const Tiling *plan;
    const Tile *tile;
    const Expression *result;
    Sym rows;
} Epilogue;

static void finish_columns(Point *columns, Sym start, void *context)
{
    const Epilogue *epilogue = context;
    Lowering *lowering = epilogue->lowering;
    const Tiling *plan = epilogue->plan;
    const Tile *tile = epilogue->tile;
    lower_invariants(columns);
    Sym row = lower_for(lowering, epilogue->rows), position = sym_add(tile->first_row, row);
    Point *point = point_child(columns);
    nest_bind_flat(point, &plan->stored_rows,
                   plan->stored_rows.count > 1 ? name_index(lowering, position, plan->row_count) : position);
    Sym column = sym_subtract(start, sym_multiply_int(tile->column_tile, plan->width));
    KirValue offset = lower_sym(lowering, sym_add(sym_multiply(row, tile->sums_stride), column));
    point_define(point, epilogue->result, kir_load(kir_offset(tile->sums, offset), point_lanes(point), 0, NULL));
    lower_stores(point, false);
    kir_end(lowering->function);
}

void run_epilogue(Lowering *lowering, const Tiling *plan, const Tile *tile, Sym rows, const Expression *result)
{
    Epilogue epilogue = {lowering, plan, tile, result, rows};
    /* A trip must not cross the tile's end. With free columns, the remainder's loop takes single registers anyway. */
    int copies = plan->vectors % 2 ? plan->vectors : 2;
    Stride stride = {plan->lanes, sym_is_constant(sym_extent(plan->column)) ? copies : 1, true};
    Span span = axis_block(plan->column, tile->column_tile, sym_constant(lowering->table, plan->width));
    for_each_vector(lowering, tile->batch, span, stride, finish_columns, &epilogue);
}
