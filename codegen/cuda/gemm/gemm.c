/* Matrix products and convolutions. A block computes one tile of the result, walking the depth through a pipeline. A
 * thin result is also split along the depth, and a second launch adds the parts in order. */
#include <math.h>

#include "codegen/cuda/gemm/tile.h"

enum {
    MOST_COPIES = 16,      /* of an operand, by one thread in one step */
    MOST_WIDE_SUMS = 32,   /* of eight bytes, in one thread */
    NARROWEST_HALVED = 64, /* columns of one warp */
    FILLED_SIZE = 1 << 16  /* stands for a free size when it is large */
};

typedef struct {
    Scheduler *scheduler;
    Step *step;
    const Kernel *kernel;
    SymList batch, depth;
    Operand a, b, twin_b;
    Output output;
    Sym condition; /* that the operands and the output ask for */
    TileShape shape;
    TilePlace place;
    Accumulator sums, twin_sums;
} Contraction;

static Contraction plan_accesses(Scheduler *scheduler, Step *step, bool proved)
{
    const Kernel *kernel = step->kernel;
    Contraction c = {scheduler, step, kernel, varying_axes(scheduler->arena, kernel->outer.items, kernel->batch_rank),
                     kernel->inner};
    c.output = output_plan(scheduler, kernel, kernel->product, proved);
    c.a = operand_plan(scheduler->table, kernel->product->operands[0], c.output.rows, c.depth, proved);
    c.b = operand_plan(scheduler->table, kernel->product->operands[1], c.output.columns, c.depth, proved);
    c.twin_b = kernel->twin
                   ? operand_plan(scheduler->table, kernel->twin->operands[1], c.output.columns, c.depth, proved)
                   : c.b;
    if (scheduler->program->allows_tf32 && c.a.tile.dtype == DTYPE_F32)
        c.a.tensor_cores = c.b.tensor_cores = c.twin_b.tensor_cores = true;
    c.condition = sym_and(sym_and(c.a.vectors.condition, c.b.vectors.condition), c.output.vectors.condition);
    c.condition = sym_and(c.condition, c.twin_b.vectors.condition);
    return c;
}

static Sym size_of(const Contraction *c, SymList axes)
{
    return axes_size(c->scheduler->table, axes);
}

static Sym tile_count(const Contraction *c, TileShape shape)
{
    Sym rows = sym_divide_up_int(size_of(c, c->output.rows), shape.rows);
    Sym columns = sym_divide_up_int(size_of(c, c->output.columns), shape.columns);
    return sym_multiply(sym_multiply(size_of(c, c->batch), rows), columns);
}

static int thread_count(TileShape shape)
{
    return shape.row_warps * shape.column_warps * WARP_THREADS;
}

/* Choosing a tile. */

static bool shape_suits(const Contraction *c, TileShape shape)
{
    int threads = thread_count(shape);
    return shape.rows * shape.depth <= MOST_COPIES * threads * c->a.vectors.lanes &&
           shape.columns * shape.depth <=
               MOST_COPIES * threads * smaller(c->b.vectors.lanes, c->twin_b.vectors.lanes) &&
           (dtype_bytes(c->a.tile.dtype) < 8 || shape.rows * shape.columns <= MOST_WIDE_SUMS * threads);
}

static double planned_size(Sym size, bool filled)
{
    return (double)(filled ? clamped(FILLED_SIZE, typical_size(size), size->range.maximum) : typical_size(size));
}

static double whole_units(double size, int unit)
{
    return ceil(size / unit);
}

/* The work of the busiest multiprocessor, at the typical sizes or with the free ones large. */
static double shape_cost(const Contraction *c, TileShape shape, bool filled)
{
    double tiles = planned_size(size_of(c, c->batch), filled) *
                   whole_units(planned_size(size_of(c, c->output.rows), filled), shape.rows) *
                   whole_units(planned_size(size_of(c, c->output.columns), filled), shape.columns);
    double waves = whole_units(tiles, c->scheduler->cuda_parameters->multiprocessors);
    double depth = whole_units(planned_size(size_of(c, c->depth), filled), shape.depth) * shape.depth;
    int operand_cost = tile_family(c->scheduler->cuda_parameters, &c->a)->operand_cost;
    return waves * depth * (shape.rows * shape.columns + operand_cost * (shape.rows + shape.columns));
}

static TileShape choose_shape(const Contraction *c, bool filled)
{
    TileShape best = {0};
    for (const TileShape *listed = tile_family(c->scheduler->cuda_parameters, &c->a)->products; listed->rows;
         listed++) {
        TileShape shape = *listed;
        /* The listed depth is for a family's narrower elements. */
        shape.depth /= dtype_bytes(c->a.tile.dtype) / (c->a.tensor_cores ? 2 : 4);
        /* Twins share the listed tile's registers and shared memory. */
        if (c->kernel->twin && shape.columns >= NARROWEST_HALVED * shape.column_warps)
            shape.columns /= 2;
        if (shape_suits(c, shape) && (!best.rows || shape_cost(c, shape, filled) < shape_cost(c, best, filled)))
            best = shape;
    }
    REQUIRE(best.rows);
    return best;
}

static Sym choose_parts(const Contraction *c)
{
    const CudaParameters *parameters = c->scheduler->cuda_parameters;
    Sym tiles = tile_count(c, c->shape), depth = size_of(c, c->depth);
    /* A few sums over a free depth may be short in the example, and in use too long for one f32 accumulator. */
    bool may_stall = size_at_most(tiles, parameters->multiprocessors / 2) && !size_at_most(depth, 1 << 20);
    if (c->kernel->twin || 2 * typical_size(tiles) > parameters->multiprocessors ||
        (typical_size(depth) < parameters->split_depth && !may_stall))
        return sym_constant(depth->table, 1);
    return part_count(tiles, depth, parameters->part_depth, parameters->multiprocessors);
}

/* The launches. */

/* Blocks go down a few rows of tiles before moving right, so that those running together share both operands. */
static void place_tile(Contraction *c, Grid grid)
{
    Lowering *lowering = grid.lowering;
    Sym rows = sym_divide_up_int(size_of(c, c->output.rows), c->shape.rows);
    Sym columns = sym_divide_up_int(size_of(c, c->output.columns), c->shape.columns);
    Sym rest = grid.block, tile = take_coordinate(lowering, &rest, sym_multiply(rows, columns)), row, column;
    int group = c->scheduler->cuda_parameters->grouped_rows;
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
    c->place.row = sym_multiply_int(named_index(lowering, row, rows), c->shape.rows);
    c->place.column = sym_multiply_int(named_index(lowering, column, columns), c->shape.columns);
    c->place.part = take_coordinate(lowering, &rest, c->place.parts);
    c->place.batch = point_create(lowering);
    bind_run(lowering, c->place.batch, c->batch, named_index(lowering, rest, size_of(c, c->batch)), 1);
}

static void fetch_operands(void *context, Sym step, KirValue stage)
{
    const Contraction *c = context;
    Sym depth = sym_multiply_int(step, c->shape.depth);
    operand_fetch(c->sums.grid, &c->a, c->place.batch, c->place.row, depth, stage);
    operand_fetch(c->sums.grid, &c->b, c->place.batch, c->place.column, depth, stage);
    if (c->kernel->twin)
        operand_fetch(c->sums.grid, &c->twin_b, c->place.batch, c->place.column, depth, stage);
}

static void multiply_operands(void *context, Sym step, KirValue stage)
{
    (void)step;
    const Contraction *c = context;
    accumulate_tiles(&c->sums, &c->a, stage, &c->b, stage);
    if (c->kernel->twin)
        accumulate_tiles(&c->twin_sums, &c->a, stage, &c->twin_b, stage);
}

static void add_parts(Lowering *lowering, Point *point, const void *context)
{
    const Contraction *c = context;
    Pointer partials = {c->place.partials};
    KirVariable sum =
        kir_variable(kir_splat(kir_integer(lowering->function, partials.buffer->dtype, 0), point_lanes(point)));
    Sym index = partial_index(c->kernel, lower_for(lowering, c->place.parts));
    KirValue term = lower_read(point, &partials, index, NULL);
    kir_set(sum, kir_add(kir_get(sum), term));
    kir_end(lowering->function);
    point_define(point, c->kernel->product, kir_cast(kir_get(sum), c->kernel->product->dtype));
}

static void launch_tiles(Contraction *c, TileShape shape, Sym condition, bool may_split)
{
    Scheduler *scheduler = c->scheduler;
    if (sym_is(condition, 0))
        return;
    c->shape = shape;
    Sym one = sym_constant(scheduler->table, 1), parts = may_split ? choose_parts(c) : one;
    Sym is_split = sym_and(condition, sym_less(one, parts));
    c->place = (TilePlace){.parts = sym_is(is_split, 0) ? one : parts};
    if (!sym_is(is_split, 0))
        c->place.partials = add_partials(scheduler, dtype_widened(c->a.tile.dtype),
                                         sym_multiply(parts, size_of(c, c->kernel->outer)), is_split);
    Grid grid = grid_open(scheduler, c->kernel, condition, sym_multiply(tile_count(c, shape), c->place.parts),
                          thread_count(shape));
    place_tile(c, grid);

    Sym steps = sym_divide_up_int(size_of(c, c->depth), shape.depth), share = sym_divide_up(steps, c->place.parts);
    Pipeline pipeline = {sym_multiply(c->place.part, share), .extent = steps, .fetch = fetch_operands,
                         .use = multiply_operands, .context = c};
    pipeline.end = sym_minimum(sym_add(pipeline.first, share), steps);
    pipeline.stages = (int)clamped(share->range.maximum, 2, shape.stages);
    operand_shape(&c->a, shape.rows, shape.depth);
    operand_shape(&c->b, shape.columns, shape.depth);
    tile_place(&c->a.tile, &pipeline.stage_bytes);
    tile_place(&c->b.tile, &pipeline.stage_bytes);
    if (c->kernel->twin) {
        operand_shape(&c->twin_b, shape.columns, shape.depth);
        tile_place(&c->twin_b.tile, &pipeline.stage_bytes);
        c->twin_sums = accumulator_create(grid, shape, &c->a, &c->twin_b);
        c->place.twin = &c->twin_sums;
    }
    grid.lowering->shared_bytes = pipeline.stages * pipeline.stage_bytes;

    c->sums = accumulator_create(grid, shape, &c->a, &c->b);
    accumulator_reserve_registers(&c->sums, c->twin_sums.rows.count * c->twin_sums.columns.count *
                                                dtype_bytes(c->sums.dtype) / 4);
    pipeline_run(grid.lowering, &pipeline);
    output_store(&c->output, &c->sums, &c->place);
    grid_close(scheduler, c->step, grid, "contraction");
    if (c->place.partials)
        cuda_combine(scheduler, c->step, is_split, add_parts, c);
}

/* The tile that suits the typical sizes; and, if free sizes can grow to want one much larger, that one too. */
static void launch_by_size(Contraction *c, Sym condition)
{
    TileShape typical = choose_shape(c, false), large = choose_shape(c, true);
    Sym enough = sym_constant(condition->table, c->scheduler->cuda_parameters->multiprocessors / 2);
    Sym fills = sym_less_equal(enough, tile_count(c, large));
    if (large.rows * large.columns <= 2 * typical.rows * typical.columns)
        fills = sym_constant(condition->table, 0);
    launch_tiles(c, typical, sym_and(condition, sym_not(fills)), true);
    launch_tiles(c, large, sym_and(condition, fills), false);
}

void cuda_contraction(Scheduler *scheduler, Step *step)
{
    Contraction fast = plan_accesses(scheduler, step, false);
    Sym condition = with_narrow_indices(step->kernel, fast.condition);
    launch_by_size(&fast, condition);
    if (sym_is(condition, 1))
        return;
    Contraction general = plan_accesses(scheduler, step, true);
    launch_tiles(&general, choose_shape(&general, false), sym_not(condition), true);
}
