/* Chooses a contraction's register tile, and the blocks that keep its operands in the caches. */
#include "codegen/cpu/gemm/gemm.h"

enum {
    SUMS_IN_FLIGHT = 8,   /* two multiply-add units, four cycles each */
    BLOCK_TILES = 24,     /* in a strip, at most */
    STRIP_BYTES = 196608, /* of b in one depth block: it and the next fit any second cache */
    GROUP_COLUMNS = 128,  /* that use a block of a while it is in the cache */
    UNROLL = 4,
};

/* Whether a step along `outer` moves the index as far as all of `inner` does. */
static bool runs_on(Sym index, Sym outer, Sym inner)
{
    if (!index || (!sym_depends_on(index, outer) && !sym_depends_on(index, inner)))
        return true;
    Sym outer_stride, inner_stride, rest;
    return sym_split_linear(index, outer, &outer_stride, &rest) &&
           sym_split_linear(rest, inner, &inner_stride, &rest) &&
           outer_stride == sym_multiply(inner_stride, sym_extent(inner));
}

static Nest nest_of(SymTable *table, SymList axes, SymList indices)
{
    Nest nest = {.all = axes};
    FOR_EACH (axis, axes) {
        if (sym_is_constant(*axis))
            continue;
        bool merges = nest.count > 0;
        FOR_EACH (index, indices)
            merges = merges && runs_on(*index, nest.axes[nest.count - 1], *axis);
        nest.count += !merges;
        Sym *extent = &nest.extents[nest.count - 1];
        *extent = merges ? sym_multiply(*extent, sym_extent(*axis)) : sym_extent(*axis);
        nest.axes[nest.count - 1] = *axis;
    }
    if (!nest.count)
        nest = (Nest){axes, 1, {sym_constant(table, 0)}, {sym_constant(table, 1)}};
    return nest;
}

void nest_bind(Point *point, const Nest *nest, const Sym *positions)
{
    int run = 0;
    FOR_EACH (axis, nest->all) {
        bool steps = run < nest->count && *axis == nest->axes[run];
        point_bind(point, *axis, steps ? positions[run++] : sym_constant((*axis)->table, 0));
    }
}

void nest_bind_flat(Point *point, const Nest *nest, Sym position)
{
    Sym positions[MAXIMUM_RANK] = {position};
    if (nest->count > 1)
        sym_unflatten(position, nest->extents, nest->count, positions);
    nest_bind(point, nest, positions);
}

static void collect_indices(Arena *arena, SymList *indices, const Expression *expression)
{
    PUSH(arena, *indices, expression->index);
    PUSH(arena, *indices, expression->valid);
}

static const Expression *load_under(const Expression *operand)
{
    return operand->kind == EXPRESSION_OPERATION ? operand->operands[0] : operand;
}

static void find_nests(Arena *arena, Tiling *plan, const Kernel *kernel, SymTable *table)
{
    SymList rows = {kernel->outer.items + kernel->batch_rank, kernel->outer.count - kernel->batch_rank - 1};
    SymList operands = {0}, epilogue = {0};
    collect_indices(arena, &operands, plan->a);
    collect_indices(arena, &operands, plan->b);
    FOR_EACH (expression, kernel->expressions) {
        bool is_operand = false;
        FOR_EACH (axis, kernel->inner)
            is_operand |= !sym_is_constant(*axis) && expression_depends_on(*expression, *axis);
        if (!is_operand)
            collect_indices(arena, &epilogue, *expression);
    }
    FOR_EACH (store, kernel->stores)
        PUSH(arena, epilogue, store->index);

    plan->batch = (SymList){kernel->outer.items, kernel->batch_rank};
    plan->rows = nest_of(table, rows, operands);
    plan->stored_rows = nest_of(table, rows, epilogue);
    plan->depth = nest_of(table, kernel->inner, operands);
    plan->row_count = axes_size(table, rows);
    plan->depth_count = axes_size(table, kernel->inner);
}

static void tile_the_rows(Tiling *plan, int most_rows, int few_rows)
{
    Sym rows = plan->row_count, zero = sym_constant(rows->table, 0), one = sym_constant(rows->table, 1);
    if (few_rows) {
        plan->height = few_rows;
        plan->row_blocks = sym_minimum(rows, one);
        plan->block_tiles = one;
        plan->short_tiles = zero;
        return;
    }
    Sym fewest = sym_divide_up_int(rows, most_rows);
    plan->row_blocks = sym_divide_up_int(fewest, BLOCK_TILES);
    plan->block_tiles = sym_divide_up(fewest, sym_maximum(plan->row_blocks, one));
    Sym tiles = sym_multiply(plan->row_blocks, plan->block_tiles);
    plan->height = sym_is_constant(rows) ? (int)divide_up(rows->value, tiles->value) : most_rows;
    plan->short_tiles = sym_minimum(sym_subtract(sym_multiply_int(tiles, plan->height), rows), tiles);
    /* Code for short tiles takes time to compile, which a dropped row in sixty does not repay. */
    plan->has_short_code = !sym_is_constant(rows) || plan->short_tiles->value * 60 > rows->value;
}

static void tile_the_outputs(Tiling *plan, const Target *target, int panel_width, int few_rows)
{
    Sym columns = sym_extent(plan->column);
    plan->lanes = tile_lanes(target, plan->dtype);
    plan->unit = panel_width ? panel_width : plan->lanes;
    plan->masks_columns = !panel_width && !sym_proves_multiple(columns, sym_constant(columns->table, plan->lanes));
    int64_t most = sym_is_constant(columns) ? divide_up(columns->value, plan->lanes) : MOST_TILE_VECTORS;
    plan->vectors = panel_width ? panel_width / plan->lanes : (int)smaller(best_tile_vectors(target), most);
    tile_the_rows(plan, tile_rows(target, plan->vectors), few_rows);

    /* A low tile is made wide, to have enough sums under way. One row of panels waits for memory anyway. */
    int wanted = plan->height == 1 && panel_width ? SUMS_IN_FLIGHT / 2 : SUMS_IN_FLIGHT;
    while (plan->height * plan->vectors < wanted && 2 * plan->vectors <= smaller(most, MOST_TILE_VECTORS) &&
           plan->height * (2 * plan->vectors + 1) < target->vector_registers)
        plan->vectors *= 2;
    plan->width = plan->lanes * plan->vectors;
}

static int choose_unroll(const Tiling *plan)
{
    Sym extent = plan->depth.extents[plan->depth.count - 1];
    if (!sym_is_constant(extent))
        return 2;
    if (extent->value > 0 && extent->value < 2 * (int64_t)UNROLL)
        return (int)extent->value;
    for (int unroll = UNROLL; unroll > 1; unroll--)
        if (extent->value % unroll == 0)
            return unroll;
    return extent->value > 16 ? 2 : 1;
}

static void block_the_depth(Tiling *plan)
{
    Sym outermost = plan->depth.extents[0], one = sym_constant(outermost->table, 1);
    plan->depth_blocks = one;
    int64_t strip_bytes = typical_size(plan->depth_count) * plan->width * dtype_bytes(plan->b->dtype);
    int64_t blocks = smaller(divide_up(strip_bytes, STRIP_BYTES), typical_size(outermost));
    if (blocks < 2 || typical_size(plan->block_tiles) < 2)
        return;
    int unit = plan->depth.count == 1 ? plan->unroll : 1;
    plan->depth_length = divide_up(typical_size(outermost), blocks * unit) * unit;
    plan->depth_blocks = sym_maximum(sym_divide_up_int(outermost, plan->depth_length), one);
    plan->group_strips = (int)larger(GROUP_COLUMNS / plan->width, 4);
}

Tiling choose_tiling(Arena *arena, const Target *target, const Kernel *kernel, int few_rows)
{
    const Expression *product = kernel->product;
    Tiling plan = {.product = product,
                   .a = load_under(product->operands[0]),
                   .b = load_under(product->operands[1]),
                   .dtype = product->dtype,
                   .column = LAST(kernel->outer)};
    find_nests(arena, &plan, kernel, plan.column->table);
    tile_the_outputs(&plan, target, kernel->panel_width, few_rows);
    plan.unroll = choose_unroll(&plan);
    block_the_depth(&plan);
    return plan;
}
