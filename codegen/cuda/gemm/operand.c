/* Copies tiles of a matmul's operands to shared memory: with cp.async, 16 bytes a thread where alignment allows, and
 * through registers where an element is converted or too small. A masked load, as of a convolution's padding, and
 * whatever lies past the end of an axis become zeros. */
#include "codegen/cuda/gemm/tile.h"
#include "codegen/lower/grouped.h"

enum {
    NARROWEST_ASYNC_BYTES = 4,
    MOST_UNROLLED_COPIES = 16,
    COPIES_PER_TRIP = 8,
    COMPUTED_PER_TRIP = 2,
};

/* Small integers are widened, unless the tensor cores can take all the operands. */
static DType tile_dtype(const Kernel *kernel, DType dtype)
{
    bool all_bytes = true;
    FOR_EACH (matmul, kernel->matmuls)
        for (int k = 0; k < 2; k++)
            all_bytes &= dtype_is_byte(matmul->result->operands[k]->dtype);
    return dtype_is_integer(dtype) && dtype_bytes(dtype) < 4 && !all_bytes ? DTYPE_I32 : dtype;
}

const TileFamily *tile_family(const CudaParameters *parameters, const Operand *operand)
{
    return operand->tensor_cores ? &parameters->tensor_cores : &parameters->multiply_adds;
}

/* The load under at most a cast, if the axes and the batch's lookups say where it reads; otherwise NULL. */
static const Expression *plain_load(const Kernel *kernel, const Expression *value)
{
    const Expression *load = value->kind == EXPRESSION_OPERATION && value->op == OP_CAST ? value->operands[0] : value;
    return load->kind == EXPRESSION_LOAD && is_addressed_by_axes(kernel, load) ? load : NULL;
}

static bool runs_along(const Expression *load, SymList axes)
{
    return load && axes.count && is_contiguous(load->index, LAST(axes));
}

Sym at_position(Sym value, Sym axis, Sym position)
{
    return sym_substitute(value, &axis, &position, 1);
}

/* The host condition under which runs of `lanes` along the axis are whole, aligned, and masked all alike. */
static Sym copy_condition(const Expression *load, Sym axis, int lanes)
{
    Sym first = sym_multiply_int(sym_fresh_index(sym_add_int(sym_extent(axis), 1)), lanes);
    for (int lane = 1; lane < lanes && load->valid; lane++)
        if (at_position(load->valid, axis, sym_add_int(first, lane)) != at_position(load->valid, axis, first))
            return sym_constant(axis->table, 0);
    Sym index = at_position(load->index, axis, first), whole = multiple_condition(sym_extent(axis), lanes);
    return sym_and(whole, multiple_condition(load->pointer->base ? sym_add(load->pointer->base, index) : index, lanes));
}

Operand operand_for(const Kernel *kernel, SymTable *table, const Expression *value, SymList breadth, SymList k,
                    bool proved)
{
    const Expression *load = plain_load(kernel, value);
    Operand operand = {value, load, breadth, k, .tile.dtype = tile_dtype(kernel, value->dtype), .kernel = kernel};
    bool of_bytes = dtype_is_byte(operand.tile.dtype); /* which ldmatrix cannot transpose */
    operand.transposed = runs_along(load, breadth) && !runs_along(load, k) && !of_bytes;
    operand.vectors = (Vectors){1, sym_constant(table, 1)};
    operand.tensor_cores = dtype_is_half(value->dtype) || of_bytes;
    SymList line = operand.transposed ? breadth : k;
    /* What is computed leaves the width of its own loads to the lowering. */
    bool is_computed = !load && line.count;
    for (int lanes = chunk_elements(operand.tile.dtype); lanes > 1 && (is_computed || runs_along(load, line));
         lanes /= 2) {
        Sym condition =
            is_computed ? multiple_condition(sym_extent(LAST(line)), lanes) : copy_condition(load, LAST(line), lanes);
        if (proved ? sym_is(condition, 1) : !sym_is(condition, 0)) {
            operand.vectors = (Vectors){lanes, condition};
            break;
        }
    }
    return operand;
}

void operand_shape(Operand *operand, int breadth, int k)
{
    SharedTile *tile = &operand->tile;
    tile->lines = operand->transposed ? k : breadth;
    tile->length = operand->transposed ? breadth : k;
    /* Without ldmatrix to transpose it, a warp reads a transposed tile four lines at a time for TF32, and otherwise
     * one. */
    tile->swizzle = operand->feeds_wgmma ? SWIZZLE_PANELS : SWIZZLE_LINES;
    if (operand->transposed && !dtype_is_half(tile->dtype))
        tile->swizzle = operand->tensor_cores ? SWIZZLE_SUMS : SWIZZLE_NONE;
}

int passing_registers(Grid grid, const Operand *operand)
{
    const SharedTile *tile = &operand->tile;
    bool is_async = operand->vectors.lanes * dtype_bytes(tile->dtype) >= NARROWEST_ASYNC_BYTES;
    return is_async ? 0 : tile->lines * tile->length / operand->vectors.lanes / grid.threads;
}

typedef struct {
    Grid grid;
    const Operand *operand;
    Point *batch;
    Sym first_line, first_run;
    KirValue stage;
} Fetch;

/* One run on its way. */
typedef struct {
    KirValue destination, exists;
    KirValue value; /* NULL once it is sent */
} Copy;

static Copy start_copy(const Fetch *fetch, Sym number)
{
    Lowering *lowering = fetch->grid.lowering;
    const Operand *operand = fetch->operand;
    const SharedTile *tile = &operand->tile;
    int lanes = operand->vectors.lanes, bytes = lanes * dtype_bytes(tile->dtype);
    Sym line, run;
    sym_divmod(number, sym_constant(lowering->table, tile->length / lanes), &line, &run);
    Sym exists = sym_less(line, sym_constant(lowering->table, tile->lines));
    Copy copy = {tile_address(lowering, tile, line, sym_multiply_int(run, lanes), fetch->stage)};
    copy.exists = lower_condition(lowering, exists);

    Point *point = point_child(fetch->batch);
    point_require(point, exists);
    bind_run(lowering, point, operand->transposed ? operand->k : operand->breadth, sym_add(fetch->first_line, line), 1);
    bind_run(lowering, point, operand->transposed ? operand->breadth : operand->k, sym_add(fetch->first_run, run),
             lanes);
    const Expression *value = operand->value;
    bool rounds = operand->feeds_wgmma && tile->dtype == DTYPE_F32; /* wgmma itself would truncate */
    if (value != operand->load || value->dtype != tile->dtype || bytes < NARROWEST_ASYNC_BYTES || rounds) {
        copy.value = kir_splat(kir_cast(lower_value(point, value), tile->dtype), lanes);
        KirValue mask = operand->load ? NULL : point_mask(point);
        if (mask)
            copy.value = kir_select(mask, copy.value, kir_integer(lowering->function, tile->dtype, 0));
        if (rounds)
            copy.value = kir_round_tf32(copy.value);
        return copy;
    }
    Point *first = point_child(lanes > 1 ? point_at_lane(point, 0) : point);
    if (value->valid)
        point_require(first, value->valid);
    KirValue source = lower_address(first, value), mask = point_mask(first);
    if (!sym_is(exists, 1))
        kir_if(copy.exists);
    kir_copy_async(copy.destination, source, bytes, mask);
    if (!sym_is(exists, 1))
        kir_end(lowering->function);
    return copy;
}

static void run_copies(const Fetch *fetch, Sym first, int count)
{
    int bytes = fetch->operand->vectors.lanes * dtype_bytes(fetch->operand->tile.dtype);
    Copy copies[MOST_UNROLLED_COPIES];
    for (int e = 0; e < count; e++)
        copies[e] = start_copy(
            fetch, sym_add(sym_multiply_int(sym_add_int(first, e), fetch->grid.threads), fetch->grid.thread));
    for (int e = 0; e < count; e++)
        if (copies[e].value)
            kir_store(copies[e].destination, copies[e].value, bytes, copies[e].exists);
}

void operand_fetch(Grid grid, const Operand *operand, Point *batch, Sym breadth, Sym k, KirValue stage)
{
    Lowering *lowering = grid.lowering;
    int lanes = operand->vectors.lanes;
    Fetch fetch = {grid,
                   operand,
                   batch,
                   operand->transposed ? k : breadth,
                   sym_divide_int(operand->transposed ? breadth : k, lanes),
                   stage};
    int64_t count = divide_up(operand->tile.lines * operand->tile.length / lanes, grid.threads);
    int per_trip = operand->load ? COPIES_PER_TRIP : COMPUTED_PER_TRIP;
    if (count <= (operand->load ? MOST_UNROLLED_COPIES : per_trip)) {
        run_copies(&fetch, sym_constant(lowering->table, 0), (int)count);
        return;
    }
    Sym trip = lower_for(lowering, sym_constant(lowering->table, divide_up(count, per_trip)));
    run_copies(&fetch, sym_multiply_int(trip, per_trip), per_trip);
    kir_end(lowering->function);
}
