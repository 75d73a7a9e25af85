/* A product's epilogue. The sums go to shared memory and come back in the order of the stores, so that those are wide
 * and coalesced, and the fused body is a short loop rather than a copy for each register. */
#include "codegen/cuda/gemm/tile.h"

Output output_plan(Scheduler *scheduler, const Kernel *kernel, const Expression *result, bool proved)
{
    const Sym *rows = kernel->outer.items + kernel->batch_rank, *column = &LAST(kernel->outer);
    Output output = {varying_axes(scheduler->arena, rows, (int)(column - rows)),
                     varying_axes(scheduler->arena, column, 1), result};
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
    int lanes;
} Epilogue;

/* The twin's sums are staged right after the first product's. */
static Epilogue twin_of(const Epilogue *epilogue)
{
    Epilogue twin = *epilogue;
    twin.tile.start = tile_bytes(&epilogue->tile);
    return twin;
}

static void stage_sums(const Epilogue *epilogue, const Accumulator *sums)
{
    Lowering *lowering = epilogue->grid.lowering;
    bool transposed = epilogue->output->transposed;
    int run = transposed ? 1 : sums->columns.run;
    for (int i = 0; i < sums->rows.count; i++) {
        Sym row = share_position(&sums->rows, i);
        for (int j = 0; j < sums->columns.count; j += run) {
            Sym column = share_position(&sums->columns, j);
            KirValue values[MOST_LANES];
            for (int k = 0; k < run; k++)
                values[k] = kir_get(sums->entries[i * sums->columns.count + j + k]);
            KirValue address =
                tile_address(lowering, &epilogue->tile, transposed ? column : row, transposed ? row : column, NULL);
            kir_store(address, kir_vector(values, run), run * dtype_bytes(sums->dtype), NULL);
        }
    }
}

static KirValue staged_run(const Epilogue *epilogue, Sym line, Sym run, KirValue exists)
{
    const SharedTile *tile = &epilogue->tile;
    int width = (int)smaller(epilogue->lanes, chunk_elements(tile->dtype));
    KirValue values[MOST_LANES];
    for (int first = 0; first < epilogue->lanes; first += width) {
        Sym element = sym_add_int(sym_multiply_int(run, epilogue->lanes), first);
        KirValue address = tile_address(epilogue->grid.lowering, tile, line, element, NULL);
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
static Point *staged_point(const Epilogue *epilogue, Point *along_line, Sym number, KirValue *sums)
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
    *sums = staged_run(epilogue, line, run, lower_condition(lowering, exists));
    if (epilogue->place->twin) {
        const Expression *product = lowering->kernel->twin;
        Epilogue twin = twin_of(epilogue);
        point_define(point, product,
                     kir_cast(staged_run(&twin, line, run, lower_condition(lowering, exists)), product->dtype));
    }
    return point;
}

static void walk_tile(const Epilogue *epilogue, bool is_partial)
{
    Lowering *lowering = epilogue->grid.lowering;
    const Kernel *kernel = lowering->kernel;
    const TilePlace *place = epilogue->place;
    const CudaParameters *parameters = epilogue->grid.parameters;
    int runs = epilogue->tile.length / epilogue->lanes, threads = lowering->threads;
    int64_t count = divide_up(epilogue->tile.lines * runs, threads);
    int64_t affordable = parameters->unrolled_cost / (parameters->loads_per_trip * body_cost(kernel) * epilogue->lanes);
    int copies = is_partial ? 1 : parameters->loads_per_trip;
    while (copies > 1 && (count % copies || copies > affordable))
        copies /= 2;

    Point *along_line = threads % runs ? NULL : point_along_line(epilogue, sym_modulo_int(epilogue->grid.thread, runs));
    if (along_line && !is_partial && !updates_in_place(kernel))
        lower_invariants(along_line);
    Sym first = sym_multiply_int(lower_for(lowering, sym_constant(lowering->table, count / copies)), copies);
    Point **points = NEW_ARRAY(lowering->arena, Point *, copies);
    for (int copy = 0; copy < copies; copy++) {
        KirValue sums;
        Sym number = sym_add(sym_multiply_int(sym_add_int(first, copy), threads), epilogue->grid.thread);
        points[copy] = staged_point(epilogue, along_line, number, &sums);
        if (is_partial) {
            lower_write(points[copy], &(Pointer){place->partials, .written = true}, partial_index(kernel, place->part),
                        sums, OP_NONE);
        } else {
            point_define(points[copy], epilogue->output->result, kir_cast(sums, epilogue->output->result->dtype));
            lower_store_values(points[copy], false);
        }
    }
    for (int copy = 0; copy < copies && !is_partial; copy++)
        lower_stores(points[copy], false);
    kir_end(lowering->function);
}

void output_store(const Output *output, const Accumulator *sums, const TilePlace *place)
{
    Lowering *lowering = sums->grid.lowering;
    int lines = output->transposed ? sums->tile_columns : sums->tile_rows;
    int length = output->transposed ? sums->tile_rows : sums->tile_columns;
    Epilogue epilogue = {output,
                         place,
                         sums->grid,
                         {sums->dtype, lines, length, SWIZZLE_SUMS},
                         (int)smaller(output->vectors.lanes, length)};
    if (output->transposed)
        epilogue.tile.swizzle = sums->columns.run == 2 ? SWIZZLE_PAIRS : SWIZZLE_LINES;
    lowering->shared_bytes = (int)larger(lowering->shared_bytes, tile_bytes(&epilogue.tile) * (place->twin ? 2 : 1));
    stage_sums(&epilogue, sums);
    if (place->twin) {
        Epilogue twin = twin_of(&epilogue);
        stage_sums(&twin, place->twin);
    }
    kir_barrier(lowering->function);

    Epilogue partial = epilogue;
    partial.lanes = (int)smaller(epilogue.lanes, chunk_elements(sums->dtype));
    Sym is_split = sym_less(sym_constant(lowering->table, 1), place->parts);
    if (sym_is_constant(is_split)) {
        walk_tile(is_split->value ? &partial : &epilogue, is_split->value);
        return;
    }
    kir_if(lower_condition(lowering, is_split));
    walk_tile(&partial, true);
    kir_else(lowering->function);
    walk_tile(&epilogue, false);
    kir_end(lowering->function);
}
