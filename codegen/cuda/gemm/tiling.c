/* Which tiles a matmul's launches have, and which of them a block computes. */
#include <math.h>

#include "codegen/cuda/gemm/gemm.h"
#include "codegen/lower/grouped.h"

enum {
    NARROWEST_HALVED = 64, /* columns of one warp */
    FILLED_SIZE = 1 << 16, /* stands for a free size when it is large */
    AREA_STEP = 4,         /* between the tiles of one matmul's launches */
};

Sym tile_count(const Gemm *c, TileShape shape)
{
    Sym rows = sym_divide_up_int(size_of(c, c->output.rows), shape.m);
    Sym columns = sym_divide_up_int(size_of(c, c->output.columns), shape.n);
    return sym_multiply(sym_multiply(size_of(c, c->batch), rows), columns);
}

typedef enum { AT_FEWEST, AT_LIKELY, AT_MOST } Sizes;

static double expected_size(Sym size, Sizes sizes)
{
    if (sizes == AT_FEWEST)
        return (double)(may_be_few(size, FILLED_SIZE) ? larger(size->range.minimum, 1) : typical_size(size));
    return (double)(sizes == AT_MOST ? clamped(FILLED_SIZE, likely_size(size), size->range.maximum)
                                     : likely_size(size));
}

static double whole_units(double size, int unit)
{
    return ceil(size / unit);
}

/* For each element of K. */
static int64_t tile_cost(const Gemm *c, TileShape shape)
{
    return shape.m * shape.n + c->family->operand_cost * (shape.m + shape.n);
}

/* The work of the busiest multiprocessor. */
static double shape_cost(const Gemm *c, TileShape shape, Sizes sizes)
{
    double tiles = expected_size(size_of(c, c->batch), sizes) *
                   whole_units(expected_size(size_of(c, c->output.rows), sizes), shape.m) *
                   whole_units(expected_size(size_of(c, c->output.columns), sizes), shape.n);
    double waves = whole_units(tiles, parameters_of(c->scheduler)->multiprocessors);
    double k = whole_units(expected_size(size_of(c, c->k), sizes == AT_FEWEST ? AT_LIKELY : sizes), shape.k) * shape.k;
    return waves * k * (double)tile_cost(c, shape);
}

static int area_of(TileShape shape)
{
    return shape.m * shape.n;
}

/* The best with an area in this range; it has no rows if there is none. */
static TileShape choose_between(const Gemm *c, Sizes sizes, int least, int most)
{
    TileShape best = {0};
    for (const TileShape *listed = c->family->products; listed->m; listed++) {
        TileShape shape = *listed;
        /* Two matmuls share the listed tile's registers and shared memory. */
        if (c->count > 1 && shape.n >= NARROWEST_HALVED * shape.column_warps)
            shape.n /= 2;
        if (c->fit(c, &shape) && area_of(shape) >= least && area_of(shape) <= most &&
            (!best.m || shape_cost(c, shape, sizes) < shape_cost(c, best, sizes)))
            best = shape;
    }
    return best;
}

static TileShape choose_shape(const Gemm *c, Sizes sizes)
{
    TileShape best = choose_between(c, sizes, 0, INT32_MAX);
    REQUIRE(best.m);
    return best;
}

TileShape likely_shape(const Gemm *c)
{
    return choose_shape(c, AT_LIKELY);
}

/* Whether the smaller tiles take longer than one wave of the larger, and those are not mostly empty. */
static Sym outgrows(const Gemm *c, TileShape small, TileShape large)
{
    SymTable *table = c->scheduler->table;
    int64_t enough = parameters_of(c->scheduler)->multiprocessors * (tile_cost(c, large) / tile_cost(c, small));
    Sym condition = sym_less(sym_constant(table, enough), tile_count(c, small));
    Sym rows = size_of(c, c->output.rows), columns = size_of(c, c->output.columns);
    if (large.m > small.m && !sym_is_constant(rows))
        condition = sym_and(condition, sym_less(sym_constant(table, large.m / 2), rows));
    if (large.n > small.n && !sym_is_constant(columns))
        condition = sym_and(condition, sym_less(sym_constant(table, large.n / 2), columns));
    return condition;
}

void launch_by_size(Gemm *c, Sym rest)
{
    TileShape small = choose_shape(c, AT_FEWEST), large = choose_shape(c, AT_MOST);
    if (area_of(large) < AREA_STEP * area_of(small)) {
        c->launch(c, likely_shape(c), rest, true);
        return;
    }
    TileShape middle = choose_between(c, AT_LIKELY, AREA_STEP * area_of(small), area_of(large) / AREA_STEP);
    c->launch(c, large, take_sizes(&rest, outgrows(c, middle.m ? middle : small, large)), false);
    if (middle.m)
        c->launch(c, middle, take_sizes(&rest, outgrows(c, small, middle)), false);
    c->launch(c, small, rest, true);
}

/* Blocks go down a few rows of tiles before moving right, so that those running together share both operands. */
void place_tile(Gemm *c, Grid grid)
{
    Lowering *lowering = grid.lowering;
    Sym rows = sym_divide_up_int(size_of(c, c->output.rows), c->shape.m);
    Sym columns = sym_divide_up_int(size_of(c, c->output.columns), c->shape.n);
    Sym rest = grid.block, row, column;
    c->place.part = take_coordinate(lowering, &rest, c->place.parts);
    c->place.tile = rest = name_index(lowering, rest, c->place.tiles);
    Sym tile = take_coordinate(lowering, &rest, sym_multiply(rows, columns));
    int group = parameters_of(c->scheduler)->grouped_rows;
    if (size_at_most(rows, group)) {
        sym_divmod(tile, rows, &column, &row);
    } else if (size_at_most(columns, group)) {
        sym_divmod(tile, columns, &row, &column);
    } else {
        Sym within = take_coordinate(lowering, &tile, sym_multiply_int(columns, group));
        Sym first = sym_multiply_int(tile, group);
        Sym height = sym_minimum(sym_subtract(rows, first), sym_constant(lowering->table, group));
        KirValue position = lower_sym(lowering, within), divisor = lower_sym(lowering, height);
        column = lower_index(lowering, kir_divide_unsigned(position, divisor), columns);
        row = sym_add(first, lower_index(lowering, kir_remainder_unsigned(position, divisor), rows));
    }
    c->place.row = sym_multiply_int(name_index(lowering, row, rows), c->shape.m);
    c->place.column = sym_multiply_int(name_index(lowering, column, columns), c->shape.n);
    c->place.batch = point_create(lowering);
    bind_run(lowering, c->place.batch, c->batch, name_index(lowering, rest, size_of(c, c->batch)), 1);
    lower_batch_lookups(c->place.batch);
}
