/* Matmuls and convolutions. A block computes one tile of the result, walking K through a pipeline. A
 * thin result is also split along K over several blocks. */
#include "codegen/cuda/gemm/gemm.h"

#include "codegen/lower/grouped.h"

enum {
    MOST_COPIES = 16,              /* of an operand, by one thread in one step */
    MOST_WIDE_SUMS = 32,           /* of eight bytes, in one thread */
    OPERAND_REGISTERS = 32,        /* for the addresses of a further operand */
    MOST_SHARED_BYTES = 99 * 1024, /* that a block may have on every supported card */
};

static int thread_count(TileShape shape)
{
    return shape.row_warps * shape.column_warps * WARP_THREADS;
}

/* Of the second operands. */
static int fewest_lanes(const Gemm *c)
{
    int lanes = CHUNK_BYTES;
    for (int i = 0; i < c->count; i++)
        lanes = (int)smaller(lanes, c->b[i].vectors.lanes);
    return lanes;
}

/* The listed K is for elements of two bytes on tensor cores, and of four off them. Bytes that are copied one by one
 * would take too many copies at twice that. */
static int step_depth(const Gemm *c, int listed)
{
    int k = listed * (c->a.tensor_cores ? 2 : 4) / dtype_bytes(c->a.tile.dtype);
    return fewest_lanes(c) > 1 && c->a.vectors.lanes > 1 ? k : (int)smaller(k, listed);
}

static bool fit_shape(const Gemm *c, TileShape *shape)
{
    int threads = thread_count(*shape);
    shape->k = step_depth(c, shape->k);
    return shape->m * shape->k <= MOST_COPIES * threads * c->a.vectors.lanes &&
           shape->n * shape->k <= MOST_COPIES * threads * fewest_lanes(c) &&
           (dtype_bytes(c->a.tile.dtype) < 8 || shape->m * shape->n <= MOST_WIDE_SUMS * threads);
}

static Sym choose_split_k(const Gemm *c, Sym condition)
{
    const CudaParameters *parameters = parameters_of(c->scheduler);
    return product_parts(parameters, condition, tile_count(c, c->shape), size_of(c, c->k), parameters->multiprocessors);
}

static void fetch_operands(void *context, Sym step, KirValue stage)
{
    const Gemm *c = context;
    Sym k = sym_multiply_int(step, c->shape.k);
    operand_fetch(c->accumulator->grid, &c->a, c->place.batch, c->place.row, k, stage);
    for (int i = 0; i < c->count; i++) {
        if (c->narrow[i].copies)
            narrow_fetch(&c->narrow[i], step, c->end_step, stage);
        else
            operand_fetch(c->accumulator->grid, &c->b[i], c->place.batch, c->place.column, k, stage);
    }
}

static void multiply_operands(void *context, Sym step, KirValue stage)
{
    (void)step;
    const Gemm *c = context;
    for (int i = 0; i < c->count; i++)
        accumulate_tiles(&c->accumulator[i], &c->a, stage, &c->b[i], stage);
}

static void finish_tile(const Gemm *c, Grid grid)
{
    Sym first_row = sym_add(c->place.row, share_position(&c->accumulator->rows, 0));
    PartialSums sums = {.has_rows = sym_less(first_row, size_of(c, c->output.rows)), .merge = merge_by_adding};
    for (int i = 0; i < c->count; i++)
        add_partial_sums(&sums, &c->accumulator[i]);
    kir_if(split_join(c->scheduler, grid, &c->place, &sums));
    output_store(&c->output, c->accumulator, c->count, &c->place);
    kir_end(grid.lowering->function);
}

static void launch_tiles(Gemm *c, TileShape shape, Sym condition, bool may_split)
{
    Scheduler *scheduler = c->scheduler;
    if (sym_is(condition, 0))
        return;
    c->shape = shape;
    Sym parts = may_split ? choose_split_k(c, condition) : sym_constant(scheduler->table, 1);
    c->place = (TilePlace){.tiles = tile_count(c, shape), .parts = parts, .used_parts = parts};
    Grid grid = grid_open(scheduler, c->kernel, condition, sym_multiply(c->place.tiles, parts), thread_count(shape));
    place_tile(c, grid);

    Sym steps = sym_divide_up_int(size_of(c, c->k), shape.k), share = sym_divide_up(steps, c->place.parts);
    Pipeline pipeline = {sym_multiply(c->place.part, share), .extent = steps, .fetch = fetch_operands,
                         .use = multiply_operands, .context = c};
    pipeline.end = c->end_step = sym_minimum(sym_add(pipeline.first, share), steps);
    KirValue is_used = lower_row_is_used(c->place.batch, c->place.row);
    if (is_used) {
        KirValue end = lower_sym(grid.lowering, pipeline.end);
        end = kir_select(is_used, end, kir_integer(grid.lowering->function, kir_dtype(end), 0));
        pipeline.end = c->end_step = lower_index(grid.lowering, end, sym_add_int(steps, 1));
    }
    operand_shape(&c->a, shape.m, shape.k);
    tile_place(&c->a.tile, &pipeline.stage_bytes);
    for (int i = 0; i < c->count; i++) {
        operand_shape(&c->b[i], shape.n, shape.k);
        tile_place(&c->b[i].tile, &pipeline.stage_bytes);
        c->narrow[i] = narrow_begin(grid, &c->b[i], shape, &c->place, pipeline.first);
        c->accumulator[i] = accumulator_create(grid, shape, &c->a, &c->b[i]);
    }
    /* A gated layer's stages are larger than the listed tile's, so fewer may fit. */
    int64_t most_stages = smaller(shape.stages, MOST_SHARED_BYTES / pipeline.stage_bytes);
    pipeline.stages = (int)clamped(share->range.maximum, 2, most_stages);
    grid.lowering->shared_bytes = pipeline.stages * pipeline.stage_bytes;
    int others = (c->count - 1) * c->accumulator->rows.count * c->accumulator->columns.count;
    others = others * dtype_bytes(c->accumulator->dtype) / 4 + (c->count - 1) * OPERAND_REGISTERS;
    for (int i = 0; i < c->count; i++)
        others += c->narrow[i].copies ? c->narrow[i].registers : passing_registers(grid, &c->b[i]);
    others += passing_registers(grid, &c->a);
    accumulator_reserve_registers(c->accumulator, others);
    pipeline_run(grid.lowering, &pipeline);
    finish_tile(c, grid);
    grid_close(scheduler, c->step, grid, "matmul");
}

/* Under the usual tiles, a few rows would be read again about as much as a narrow weight is read. So those get a wide
 * tile, and fill the device by splitting K. */
static void launch_few_rows(Gemm *c, Sym *rest)
{
    const CudaParameters *parameters = parameters_of(c->scheduler);
    TileShape shape = c->family->few_rows;
    shape.k = step_depth(c, shape.k);
    shape.n /= c->count;
    Sym tiles = sym_multiply(size_of(c, c->batch), sym_divide_up_int(size_of(c, c->output.columns), shape.n));
    bool suits = fills_device(parameters, tiles, size_of(c, c->k));
    for (int i = 0; i < c->count; i++)
        suits = suits && narrow_run_in_tile(c->scheduler->arena, &c->b[i], shape).lanes;
    Sym are_few = sym_less_equal(size_of(c, c->output.rows), sym_constant(c->scheduler->table, shape.m));
    if (suits)
        launch_tiles(c, shape, take_sizes(rest, are_few), true);
}

/* `proved` is for the operands and `output_proved` for the epilogue, as in choose_vectors. */
static Gemm choose_accesses(Scheduler *scheduler, Step *step, bool proved, bool output_proved)
{
    const Kernel *kernel = step->kernel;
    Gemm c = {scheduler, step, kernel, varying_axes(scheduler->arena, kernel->outer.items, kernel->batch_rank),
              kernel->inner};
    c.output = output_for(scheduler, kernel, output_proved);
    c.a =
        operand_for(kernel, scheduler->table, kernel->matmuls.items[0].result->operands[0], c.output.rows, c.k, proved);
    c.a.tensor_cores |= scheduler->allows_tf32 && !kernel->keeps_f32 && c.a.tile.dtype == DTYPE_F32;
    c.condition = sym_and(c.a.vectors.condition, c.output.vectors.condition);
    c.count = kernel->matmuls.count;
    c.b = NEW_ARRAY(scheduler->arena, Operand, c.count);
    c.narrow = NEW_ARRAY(scheduler->arena, NarrowFetch, c.count);
    c.accumulator = NEW_ARRAY(scheduler->arena, Accumulator, c.count);
    for (int i = 0; i < c.count; i++) {
        c.b[i] = operand_for(kernel, scheduler->table, kernel->matmuls.items[i].result->operands[1], c.output.columns,
                             c.k, proved);
        c.b[i].tensor_cores = c.a.tensor_cores;
        c.condition = sym_and(c.condition, c.b[i].vectors.condition);
    }
    c.family = tile_family(parameters_of(scheduler), &c.a);
    c.fit = fit_shape;
    c.launch = launch_tiles;
    return c;
}

static void launch_aligned(Gemm *c, Sym rest)
{
    launch_few_rows(c, &rest);
    launch_by_size(c, rest);
}

void cuda_gemm(Scheduler *scheduler, Step *step)
{
    Sym rest = sym_not(cuda_matvec(scheduler, step));
    if (sym_is(rest, 0))
        return;
    Gemm fast = choose_accesses(scheduler, step, false, false);
    if (scheduler->target->has_wgmma)
        launch_wgmma_products(fast, &rest);
    launch_aligned(&fast, take_sizes(&rest, with_narrow_indices(step->kernel, fast.condition)));
    if (sym_is(rest, 0))
        return;
    /* A free N is seldom a whole number of vectors, which need not narrow the operands' copies. */
    Gemm ragged = choose_accesses(scheduler, step, false, true), general = choose_accesses(scheduler, step, true, true);
    if (ragged.condition != fast.condition && ragged.condition != general.condition)
        launch_aligned(&ragged, take_sizes(&rest, with_narrow_indices(step->kernel, ragged.condition)));
    launch_tiles(&general, likely_shape(&general), rest, true);
}
