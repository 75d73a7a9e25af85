/* Matmuls and convolutions with wgmma. A block stays on its multiprocessor and takes tile after tile, so its producer
 * is already fetching the next one during an epilogue. */
#include "codegen/cuda/gemm/gemm.h"

#include "codegen/cuda/hopper/hopper.h"
#include "codegen/cuda/tuning.h"
#include "codegen/lower/grouped.h"

enum {
    LEAST_ROWS = WGMMA_ROWS / 2 + 1,
    LEAST_COLUMNS = 32,
    LEAST_K_BYTES = SWIZZLE_BYTES / 2,
    COLUMN_UNIT = 16,
    MOST_SUMS = 128,    /* in one thread */
    NARROWEST_COPY = 8, /* bytes, where the producer's threads copy an operand */
    MOST_COPIED = 128,  /* rows or columns of a tile, likewise */
    TMA_REGISTERS = 40, /* of a producer */
    COPYING_REGISTERS = 104,
};

static int operand_count(const Gemm *c)
{
    return 1 + c->count;
}

static Operand *operand_at(Gemm *c, int k)
{
    return k ? &c->b[k - 1] : &c->a;
}

/* Its sums keep only about 14 bits, so those of each stage are added up in f32. */
static bool is_of_float8(const Gemm *c)
{
    return dtype_is_float8(c->a.tile.dtype);
}

static bool fit_shape(const Gemm *c, TileShape *shape)
{
    shape->k = SWIZZLE_BYTES / dtype_bytes(c->a.tile.dtype);
    bool suits = shape->n % COLUMN_UNIT == 0 && (c->count + is_of_float8(c)) * shape->n / 2 <= MOST_SUMS;
    for (int i = 0; i < c->count; i++)
        suits = suits && (c->b[i].layout || c->count * shape->n <= MOST_COPIED) &&
                (!c->b[i].transposed || shape->n % shape->k == 0);
    return suits;
}

typedef struct {
    Gemm *c;
    Roles roles;
    Ring ring;
    KirValue maps[PLAN_MOST_MAPS]; /* by operand; NULL for one that the producer's threads copy */
    int mapped_bytes;              /* of a stage */
    bool copies;
    int epilogue_start;
} Persistent;

/* Opens the loop over the block's tiles. */
static void begin_tiles(const Persistent *p, Grid role)
{
    Lowering *lowering = role.lowering;
    Gemm *c = p->c;
    KirValue stride = kir_cast(kir_block_count(lowering->function, 0), lowering->index_dtype);
    KirValue tile = kir_for(lower_sym(lowering, role.block), lower_sym(lowering, c->place.tiles), stride);
    role.block = lower_index(lowering, tile, c->place.tiles);
    place_tile(c, role);
}

/* The maps' sizes are below 2^30, and a copied operand has 32-bit indices. */
static KirValue begin_steps(const Persistent *p)
{
    Lowering *lowering = p->roles.block.lowering;
    KirValue steps = kir_cast(lower_sym(lowering, p->c->end_step), DTYPE_I32);
    KirValue is_used = lower_row_is_used(p->c->place.batch, p->c->place.row);
    if (is_used) /* the consumers count on one step */
        steps = kir_select(is_used, steps, kir_integer(lowering->function, DTYPE_I32, 1));
    return kir_for(kir_integer(lowering->function, DTYPE_I32, 0), steps, kir_integer(lowering->function, DTYPE_I32, 1));
}

static Sym first_of(const Gemm *c, int operand)
{
    return operand ? c->place.column : c->place.row;
}

static void fetch_by_maps(const Persistent *p, Sym k, Stage stage)
{
    kir_mbarrier_arrive(stage.full, p->mapped_bytes);
    for (int i = 0; i < operand_count(p->c); i++)
        if (p->maps[i])
            tensor_map_fetch(p->maps[i], operand_at(p->c, i), p->roles.block.lowering, p->c->place.batch,
                             first_of(p->c, i), k, stage.offset, stage.full);
}

static void fetch_by_threads(const Persistent *p, Sym k, Stage stage)
{
    if (p->mapped_bytes) {
        begin_one_thread(p->roles.producer);
        fetch_by_maps(p, k, stage);
        end_one_thread(p->roles.producer);
    }
    for (int i = 0; i < operand_count(p->c); i++)
        if (!p->maps[i])
            operand_fetch(p->roles.producer, operand_at(p->c, i), p->c->place.batch, first_of(p->c, i), k,
                          stage.offset);
    kir_mbarrier_add_copies(stage.full);
    kir_mbarrier_arrive(stage.full, 0);
}

static void fill_stages(const Persistent *p, void (*fetch)(const Persistent *p, Sym k, Stage stage))
{
    Lowering *lowering = p->roles.block.lowering;
    Cursor cursor = cursor_create(lowering->function, &p->ring);
    begin_tiles(p, p->roles.producer);
    Sym step = lower_index(lowering, begin_steps(p), p->c->end_step);
    fetch(p, sym_multiply_int(step, p->c->shape.k), next_empty(&cursor));
    kir_end(lowering->function);
    kir_end(lowering->function);
}

static void produce(const Persistent *p)
{
    KirFunction *function = p->roles.block.lowering->function;
    if (p->copies) {
        fill_stages(p, fetch_by_threads);
        kir_commit_copies(function); /* a thread must outlive its copies */
        kir_wait_copies(function, 0);
    } else {
        begin_one_thread(p->roles.producer);
        fill_stages(p, fetch_by_maps);
        end_one_thread(p->roles.producer);
    }
}

static Stage next_operands(const Persistent *p, const Cursor *cursor)
{
    Stage stage = next_full(cursor);
    if (p->copies)
        kir_proxy_fence(kir_function(stage.full));
    return stage;
}

/* A stage is released once the next one's products have started, so that the tensor cores never idle. */
static void multiply_stages(const Persistent *p, const Cursor *cursor)
{
    const Gemm *c = p->c;
    Grid consumers = p->roles.consumers;
    KirFunction *function = consumers.lowering->function;
    KirVariable in_use = kir_variable(kir_integer(function, DTYPE_I32, 0));
    KirValue step = begin_steps(p);
    Stage stage = next_operands(p, cursor);
    for (int i = 0; i < c->count; i++)
        start_product(&p->roles, &c->accumulator[i], &c->a, stage.offset, &c->b[i], stage.offset, c->shape.k, true);
    kir_wait_wgmma(function, c->count);
    kir_if(kir_binary_int(OP_NOT_EQUAL, step, 0));
    release_stage(consumers, kir_get(in_use));
    kir_end(function);
    kir_set(in_use, stage.empty);
    kir_end(function);
    kir_wait_wgmma(function, 0);
    release_stage(consumers, kir_get(in_use));
}

static void add_up_stages(const Persistent *p, const Cursor *cursor)
{
    const Gemm *c = p->c;
    Grid consumers = p->roles.consumers;
    KirFunction *function = consumers.lowering->function;
    begin_steps(p);
    Stage stage = next_operands(p, cursor);
    for (int i = 0; i < c->count; i++) {
        Accumulator part = accumulator_create(consumers, c->shape, &c->a, &c->b[i]);
        start_product(&p->roles, &part, &c->a, stage.offset, &c->b[i], stage.offset, c->shape.k, false);
        kir_wait_wgmma(function, 0);
        if (i == c->count - 1)
            release_stage(consumers, stage.empty);
        for (int e = 0; e < c->shape.n / 2; e++) {
            KirVariable total = c->accumulator[i].entries[e];
            KirValue before = kir_get(total);
            kir_set(total, kir_add(before, kir_get(part.entries[e])));
        }
    }
    kir_end(function);
}

static void consume(const Persistent *p)
{
    Gemm *c = p->c;
    Grid consumers = p->roles.consumers;
    Cursor cursor = cursor_create(consumers.lowering->function, &p->ring);
    begin_tiles(p, consumers);
    for (int i = 0; i < c->count; i++)
        c->accumulator[i] = accumulator_create(consumers, c->shape, &c->a, &c->b[i]);
    (is_of_float8(c) ? add_up_stages : multiply_stages)(p, &cursor);
    output_store_by_warps(&c->output, c->accumulator, c->count, &c->place, p->epilogue_start);
    kir_end(consumers.lowering->function);
}

static void lay_out_stages(Persistent *p)
{
    Gemm *c = p->c;
    Lowering *lowering = p->roles.block.lowering;
    int end = FIRST_TILE_BYTE;
    for (int i = 0; i < operand_count(c); i++) {
        Operand *operand = operand_at(c, i);
        operand_shape(operand, i ? c->shape.n : c->shape.m, c->shape.k);
        tile_place(&operand->tile, &end);
        p->maps[i] = operand->layout ? tensor_map_create(lowering, operand) : NULL;
        p->mapped_bytes += operand->layout ? tile_bytes(&operand->tile) : 0;
    }
    int stage_bytes = end - FIRST_TILE_BYTE, epilogue_bytes = c->shape.row_warps * WARP_EPILOGUE_BYTES;
    REQUIRE(stage_bytes > 0);
    int stages = (int)smaller(c->shape.stages, (HOPPER_SHARED_BYTES - FIRST_TILE_BYTE - epilogue_bytes) / stage_bytes);
    p->epilogue_start = FIRST_TILE_BYTE + stages * stage_bytes;
    lowering->shared_bytes = p->epilogue_start + epilogue_bytes;
    int arrivals = (p->mapped_bytes > 0) + (p->copies ? WARPGROUP_THREADS : 0);
    p->ring = ring_create(&p->roles, stages, stage_bytes, arrivals);
}

static bool has_copied_operand(Gemm *c)
{
    for (int i = 0; i < operand_count(c); i++)
        if (!operand_at(c, i)->layout)
            return true;
    return false;
}

static void launch_tiles(Gemm *c, TileShape shape, Sym condition, bool may_split)
{
    (void)may_split;
    if (sym_is(condition, 0))
        return;
    SymTable *table = c->scheduler->table;
    c->shape = shape;
    c->place = (TilePlace){.tiles = tile_count(c, shape), .parts = sym_constant(table, 1)};
    c->end_step = sym_divide_up_int(size_of(c, c->k), shape.k);
    Sym blocks = sym_minimum(c->place.tiles, sym_constant(table, MOST_MULTIPROCESSORS));
    Persistent p = {c, .copies = has_copied_operand(c)};
    p.roles =
        roles_open(c->scheduler, c->kernel, condition, blocks, shape.m, p.copies ? COPYING_REGISTERS : TMA_REGISTERS);
    Grid grid = p.roles.block;
    grid.lowering->is_persistent = true;
    lay_out_stages(&p);
    roles_begin_producer(&p.roles);
    produce(&p);
    roles_begin_consumers(&p.roles);
    consume(&p);
    kir_end(grid.lowering->function);
    grid_close(c->scheduler, c->step, grid, "matmul_wgmma");
}

/* As PyTorch's products of 8-bit floats arrive. */
static bool widens_float8(const Operand *operand)
{
    return operand->load && dtype_is_half(operand->value->dtype) &&
           (operand->load->dtype == DTYPE_F8_E4M3 || operand->load->dtype == DTYPE_F8_E5M2);
}

static bool take_operands(Gemm *c)
{
    bool of_float8 = true;
    for (int i = 0; i < operand_count(c); i++)
        of_float8 = of_float8 && widens_float8(operand_at(c, i));
    c->condition = c->output.vectors.condition;
    SymList batch = with_batch_lookups(c->scheduler->arena, c->kernel, c->batch);
    for (int i = 0; i < operand_count(c); i++) {
        Operand *operand = operand_at(c, i);
        if (of_float8) {
            *operand = operand_for(c->kernel, c->scheduler->table, operand->load, operand->breadth, operand->k, false);
            operand->tensor_cores = true;
        }
        DType dtype = operand->tile.dtype;
        operand->feeds_wgmma = true;
        /* wgmma transposes only the half types. */
        if (!operand->tensor_cores || operand->value != operand->load || operand->value->dtype != dtype ||
            (operand->transposed && !dtype_is_half(dtype)))
            return false;
        if (!operand_take_tensor_map(c->scheduler->arena, operand, batch) &&
            operand->vectors.lanes * dtype_bytes(dtype) < NARROWEST_COPY)
            return false;
        c->condition = sym_and(c->condition, operand->vectors.condition);
    }
    return true;
}

/* Otherwise most of a tile would be empty, or most of the device, which only split-K can fill. */
static Sym is_large_enough(const Gemm *c)
{
    const CudaParameters *parameters = parameters_of(c->scheduler);
    Sym k = size_of(c, c->k), tiles = tile_count(c, (TileShape){WGMMA_ROWS, WGMMA_ROWS});
    Sym fills_tile = sym_and(at_least(size_of(c, c->output.rows), LEAST_ROWS),
                             at_least(size_of(c, c->output.columns), LEAST_COLUMNS));
    Sym wants_split =
        sym_and(at_least(k, parameters->split_depth), sym_not(at_least(tiles, parameters->multiprocessors / 4)));
    return sym_and(sym_and(fills_tile, at_least(k, LEAST_K_BYTES / dtype_bytes(c->a.tile.dtype))),
                   sym_not(wants_split));
}

void launch_wgmma_products(Gemm c, Sym *rest)
{
    c.b = COPY_ARRAY(c.scheduler->arena, Operand, c.b, c.count);
    if (operand_count(&c) > PLAN_MOST_MAPS || !take_operands(&c))
        return;
    c.family = &parameters_of(c.scheduler)->wgmma;
    c.fit = fit_shape;
    c.launch = launch_tiles;
    Sym suits = sym_and(c.condition, is_large_enough(&c));
    if (has_copied_operand(&c))
        suits = sym_and(suits, kernel_fits_32_bits(c.scheduler->table, c.kernel));
    launch_by_size(&c, take_sizes(rest, suits));
}
