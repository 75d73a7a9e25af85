/* A matmul's epilogue. The sums go to shared memory and come back in the order of the stores, so that those are wide
 * and coalesced, and the fused body is a short loop rather than a copy for each register. */
#include "codegen/cuda/gemm/tile.h"

Output output_for(Scheduler *scheduler, const Kernel *kernel, bool proved)
{
    const Sym *rows = kernel->outer.items + kernel->batch_rank, *column = &LAST(kernel->outer);
    Output output = {varying_axes(scheduler->arena, rows, (int)(column - rows)),
                     varying_axes(scheduler->arena, column, 1)};
    output.transposed = output.rows.count && bytes_along(kernel, LAST(output.rows)) > bytes_along(kernel, *column);
    SymList line = output.transposed ? output.rows : output.columns;
    output.vectors = choose_vectors(scheduler, kernel, line.count ? LAST(line) : NULL, proved);
    return output;
}

typedef struct {
    const Output *output;
    const TilePlace *place;
    Grid grid;
    SharedTile tile;
    int lanes, count;
    KirValue stage; /* as in tile_address */
} Epilogue;

/* The accumulators lie in shared memory one after another. */
static Epilogue part_for(const Epilogue *epilogue, int which)
{
    Epilogue part = *epilogue;
    part.tile.start += which * tile_bytes(&epilogue->tile);
    return part;
}

/* The tile's first column is the thread's column number `first`. */
static void write_to_shared(const Epilogue *epilogue, const Accumulator *accumulator, int first)
{
    Lowering *lowering = epilogue->grid.lowering;
    bool transposed = epilogue->output->transposed;
    int run = transposed ? 1 : accumulator->columns.run;
    int columns = transposed ? epilogue->tile.lines : epilogue->tile.length;
    int count = accumulator->columns.count * columns / accumulator->tile_columns;
    for (int i = 0; i < accumulator->rows.count; i++) {
        Sym row = share_position(&accumulator->rows, i);
        for (int j = 0; j < count; j += run) {
            Sym column = share_position(&accumulator->columns, j);
            KirValue values[MOST_LANES];
            for (int k = 0; k < run; k++)
                values[k] = kir_get(accumulator->entries[i * accumulator->columns.count + first + j + k]);
            KirValue address = tile_address(lowering, &epilogue->tile, transposed ? column : row,
                                            transposed ? row : column, epilogue->stage);
            kir_store(address, kir_vector(values, run), run * dtype_bytes(accumulator->dtype), NULL);
        }
    }
}

static KirValue read_from_shared(const Epilogue *epilogue, Sym line, Sym run, KirValue exists)
{
    const SharedTile *tile = &epilogue->tile;
    int width = (int)smaller(epilogue->lanes, chunk_elements(tile->dtype));
    KirValue values[MOST_LANES];
    for (int first = 0; first < epilogue->lanes; first += width) {
        Sym element = sym_add_int(sym_multiply_int(run, epilogue->lanes), first);
        KirValue address = tile_address(epilogue->grid.lowering, tile, line, element, epilogue->stage);
        KirValue loaded = kir_load(address, width, width * dtype_bytes(tile->dtype), exists);
        for (int lane = 0; lane < width; lane++)
            values[first + lane] = kir_extract(loaded, lane);
    }
    return kir_vector(values, epilogue->lanes);
}

static Point *point_along_line(const Epilogue *epilogue, Sym run)
{
    bool transposed = epilogue->output->transposed;
    Point *point = point_child(epilogue->place->batch);
    Sym first = sym_divide_int(transposed ? epilogue->place->row : epilogue->place->column, epilogue->lanes);
    bind_run(epilogue->grid.lowering, point, transposed ? epilogue->output->rows : epilogue->output->columns,
             sym_add(first, run), epilogue->lanes);
    return point;
}

/* `along_line` is NULL if the thread's place along a line differs from trip to trip. */
static Point *point_from_shared(const Epilogue *epilogue, Point *along_line, Sym number)
{
    Lowering *lowering = epilogue->grid.lowering;
    const Output *output = epilogue->output;
    Sym line, run;
    sym_divmod(number, sym_constant(lowering->table, epilogue->tile.length / epilogue->lanes), &line, &run);
    Sym exists = sym_less(line, sym_constant(lowering->table, epilogue->tile.lines));
    Point *point = point_child(along_line ? along_line : point_along_line(epilogue, run));
    point_require(point, exists);
    Sym first = output->transposed ? epilogue->place->column : epilogue->place->row;
    bind_run(lowering, point, output->transposed ? output->columns : output->rows, sym_add(first, line), 1);
    KirValue is_inside = lower_condition(lowering, exists);
    for (int k = 0; k < epilogue->count; k++) {
        const Expression *result = (&LAST(lowering->kernel->matmuls))[k + 1 - epilogue->count].result;
        Epilogue part = part_for(epilogue, k);
        point_define(point, result, kir_cast(read_from_shared(&part, line, run, is_inside), result->dtype));
    }
    return point;
}

static void walk_tile(const Epilogue *epilogue)
{
    Lowering *lowering = epilogue->grid.lowering;
    const Kernel *kernel = lowering->kernel;
    const CudaParameters *parameters = epilogue->grid.parameters;
    int runs = epilogue->tile.length / epilogue->lanes, threads = epilogue->grid.threads;
    int64_t count = divide_up(epilogue->tile.lines * runs, threads);
    int64_t affordable = parameters->unrolled_cost / (parameters->loads_per_trip * body_cost(kernel) * epilogue->lanes);
    int copies = parameters->loads_per_trip;
    while (copies > 1 && (count % copies || copies > affordable))
        copies /= 2;

    Point *along_line = threads % runs ? NULL : point_along_line(epilogue, sym_modulo_int(epilogue->grid.thread, runs));
    if (along_line && !updates_in_place(kernel))
        lower_invariants(along_line);
    Sym first = sym_multiply_int(lower_for(lowering, sym_constant(lowering->table, count / copies)), copies);
    Point **points = NEW_ARRAY(lowering->arena, Point *, copies);
    for (int copy = 0; copy < copies; copy++) {
        Sym number = sym_add(sym_multiply_int(sym_add_int(first, copy), threads), epilogue->grid.thread);
        points[copy] = point_from_shared(epilogue, along_line, number);
        lower_store_values(points[copy], false);
    }
    for (int copy = 0; copy < copies; copy++)
        lower_stores(points[copy], false);
    kir_end(lowering->function);
}

static Epilogue epilogue_for(const Output *output, const Accumulator *accumulator, int count, int rows, int columns)
{
    int lines = output->transposed ? columns : rows, length = output->transposed ? rows : columns;
    Epilogue epilogue = {output, .grid = accumulator->grid, .tile = {accumulator->dtype, lines, length, SWIZZLE_SUMS},
                         .lanes = (int)smaller(output->vectors.lanes, length), .count = count};
    if (output->transposed)
        epilogue.tile.swizzle = accumulator->columns.run == 2 ? SWIZZLE_PAIRS : SWIZZLE_LINES;
    return epilogue;
}

void output_store(const Output *output, const Accumulator *accumulator, int count, const TilePlace *place)
{
    Lowering *lowering = accumulator->grid.lowering;
    Epilogue epilogue = epilogue_for(output, accumulator, count, accumulator->tile_rows, accumulator->tile_columns);
    epilogue.place = place;
    lowering->shared_bytes = (int)larger(lowering->shared_bytes, tile_bytes(&epilogue.tile) * count);
    for (int k = 0; k < count; k++) {
        Epilogue part = part_for(&epilogue, k);
        write_to_shared(&part, &accumulator[k], 0);
    }
    kir_barrier(lowering->function);
    walk_tile(&epilogue);
}

/* A loop takes a slab of the columns at a time, so that the fused body is there only once. */
void output_store_by_warps(const Output *output, const Accumulator *accumulator, int count, const TilePlace *place,
                           int start)
{
    enum { WARP_ROWS = 16, WIDEST_SLAB = 64 };
    Lowering *lowering = accumulator->grid.lowering;
    int width = 2 * WIDEST_SLAB;
    Epilogue epilogue;
    do {
        width /= 2;
        epilogue = epilogue_for(output, accumulator, count, WARP_ROWS, width);
    } while (accumulator->tile_columns % width || tile_bytes(&epilogue.tile) * count > WARP_EPILOGUE_BYTES);
    Sym warp = sym_divide_int(epilogue.grid.thread, WARP_THREADS);
    epilogue.tile.start = start;
    epilogue.stage = kir_cast(lower_sym(lowering, sym_multiply_int(warp, WARP_EPILOGUE_BYTES)), DTYPE_I32);
    epilogue.grid.threads = WARP_THREADS;
    epilogue.grid.thread = name_index(lowering, sym_modulo_int(epilogue.grid.thread, WARP_THREADS),
                                      sym_constant(lowering->table, WARP_THREADS));

    int slabs = accumulator->tile_columns / width;
    Sym slab = lower_for(lowering, sym_constant(lowering->table, slabs));
    for (int s = 0; s < slabs; s++) {
        kir_if(lower_condition(lowering, sym_equal(slab, sym_constant(lowering->table, s))));
        for (int k = 0; k < count; k++) {
            Epilogue part = part_for(&epilogue, k);
            Accumulator own = accumulator[k];
            own.rows.first = sym_constant(lowering->table, 0);
            write_to_shared(&part, &own, s * own.columns.count / slabs);
        }
        kir_end(lowering->function);
    }
    TilePlace own = *place;
    own.row = sym_add(place->row, accumulator->rows.first);
    own.column = sym_add(place->column, sym_multiply_int(slab, width));
    epilogue.place = &own;
    kir_warp_barrier(lowering->function);
    walk_tile(&epilogue);
    kir_warp_barrier(lowering->function);
    kir_end(lowering->function);
}
