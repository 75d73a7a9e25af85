/* One register tile of a matmul: at each K, vectors of b times elements of a that are broadcast. */
#include "codegen/cpu/gemm/gemm.h"

/* A running f32 sum loses digits with each term, and stalls at 2^24 equal ones. So a K that may be long is summed
 * in runs, whose sums are then added up. */
enum { LONGEST_PLAIN_SUM = 8192, RUN_TERMS = 512 };
enum { STREAM_LEAD_BYTES = 1024 };

typedef struct {
    Lowering *lowering;
    const Tiling *tiling;
    const Tile *tile;
    Point *rows[MOST_TILE_ROWS], *columns[MOST_TILE_VECTORS];
    KirVariable accumulator[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    KirVariable upcoming;
    Sym k[MAXIMUM_RANK]; /* the position in each K loop */
} Microkernel;

Sym clamped(Lowering *lowering, Sym position, Sym extent)
{
    return name_index(lowering, sym_minimum(position, sym_add_int(extent, -1)), extent);
}

static void find_rows(Microkernel *kernel)
{
    Lowering *lowering = kernel->lowering;
    const Tiling *tiling = kernel->tiling;
    const Tile *tile = kernel->tile;
    bool carries = tiling->rows.count > 1 && !tiling->line;
    NestCursor cursor = carries ? cursor_at(lowering, &tiling->rows, tile->first_row) : (NestCursor){0};
    for (int row = 0; row < tile->rows; row++) {
        Sym positions[MAXIMUM_RANK], position = sym_add_int(tile->first_row, row);
        kernel->rows[row] = point_child(tile->batch);
        if (carries) {
            cursor_read(lowering, &cursor, positions);
            nest_bind(kernel->rows[row], &tiling->rows, positions);
            cursor_advance(lowering, &cursor);
            continue;
        }
        if (row > 0 && !tiling->line && tile->may_pass_end)
            position = clamped(lowering, position, tiling->row_count);
        nest_bind_flat(kernel->rows[row], &tiling->rows, position);
    }
}

Point *tile_columns(Lowering *lowering, const Tiling *tiling, const Tile *tile, int vector)
{
    Sym columns = sym_extent(tiling->column), units = sym_divide_up_int(columns, tiling->unit);
    int tile_units = tiling->width / tiling->unit, offset = vector * tiling->lanes;
    Sym unit = sym_add_int(sym_multiply_int(tile->column_tile, tile_units), offset / tiling->unit);
    if (offset >= tiling->unit && !lower_proves_multiple(lowering, units, tile_units))
        unit = clamped(lowering, unit, units);

    Point *point = point_child(tile->batch);
    Sym lane = point_add_lanes(point, tiling->lanes * (int)larger(tiling->depth, 1));
    if (tiling->depth) {
        point_bind(point, tiling->depth_axis, sym_modulo_int(lane, tiling->depth));
        lane = sym_divide_int(lane, tiling->depth);
    }
    Sym position = sym_add(sym_add_int(sym_multiply_int(unit, tiling->unit), offset % tiling->unit), lane);
    point_bind(point, tiling->column, position);
    if (tiling->masks_columns)
        point_require(point, sym_less(position, columns));
    return point;
}

static Point *at_k(const Microkernel *kernel, Point *parent)
{
    Point *point = point_child(parent);
    nest_bind(point, &kernel->tiling->k, kernel->k);
    return point;
}

KirValue operand_vector(const Tiling *tiling, Point *point, int which)
{
    const Expression *operand = tiling->matmul->result->operands[which];
    if (!tiling->depth)
        return kir_cast(kir_splat(lower_value(point, operand), tiling->lanes), tiling->dtype);
    if (!which)
        point_bind(point, tiling->depth_axis, point_add_lanes(point, tiling->depth));
    KirValue groups = kir_bitcast(kir_splat(lower_value(point, operand), point_lanes(point)), tiling->dtype);
    return kir_splat(groups, tiling->lanes);
}

static KirValue load_a(const Microkernel *kernel, int row)
{
    const Tile *tile = kernel->tile;
    if (!tile->a_rows)
        return operand_vector(kernel->tiling, at_k(kernel, kernel->rows[row]), 0);
    Sym step = sym_subtract(kernel->k[0], tile->k_begin);
    KirValue offset = lower_sym(kernel->lowering, sym_add(sym_multiply_int(tile->a_stride, row), step));
    return kir_splat(kir_load(kir_offset(tile->a_rows, offset), 1, 0, NULL), kernel->tiling->lanes);
}

static KirValue load_b(const Microkernel *kernel, int vector)
{
    if (!kernel->tile->b_panel)
        return operand_vector(kernel->tiling, at_k(kernel, kernel->columns[vector]), 1);
    Sym place = sym_constant(kernel->lowering->table, vector);
    KirValue address = panel_address(kernel->lowering, kernel->tiling, kernel->tile, kernel->k, place);
    return kir_load(address, kernel->tiling->lanes, 0, NULL);
}

static void multiply_into(const Tiling *tiling, KirVariable sum, KirValue a, KirValue b)
{
    KirValue before = kir_get(sum);
    if (tiling->depth)
        kir_set(sum, dot_add(tiling, before, a, b));
    else
        kir_set(sum,
                dtype_is_float(kir_dtype(a)) ? kir_multiply_add(a, b, before) : kir_add(kir_multiply(a, b), before));
}

/* The shorter side of the tile stays in registers while the longer one passes by. */
static void multiply_step(const Microkernel *kernel)
{
    int rows = kernel->tile->rows, vectors = kernel->tiling->vectors;
    bool holds_rows = rows < vectors;
    KirValue held[MOST_TILE_ROWS + MOST_TILE_VECTORS];
    int held_count = holds_rows ? rows : vectors, passing_count = holds_rows ? vectors : rows;
    for (int e = 0; e < held_count; e++)
        held[e] = holds_rows ? load_a(kernel, e) : load_b(kernel, e);
    for (int j = 0; j < passing_count; j++) {
        KirValue passing = holds_rows ? load_b(kernel, j) : load_a(kernel, j);
        for (int e = 0; e < held_count; e++)
            if (holds_rows)
                multiply_into(kernel->tiling, kernel->accumulator[e][j], held[e], passing);
            else
                multiply_into(kernel->tiling, kernel->accumulator[j][e], passing, held[e]);
    }
}

/* An odd last row takes its two steps one by one. */
static void multiply_two_steps(Microkernel *kernel, Sym first)
{
    const Tiling *tiling = kernel->tiling;
    int rows = kernel->tile->rows;
    KirValue a[MOST_TILE_ROWS][2], b[MOST_TILE_VECTORS][2];
    for (int step = 0; step < 2; step++) {
        kernel->k[tiling->k.count - 1] = sym_add_int(first, step);
        for (int row = 0; row < rows; row++)
            a[row][step] = load_a(kernel, row);
        for (int vector = 0; vector < tiling->vectors; vector++)
            b[vector][step] = load_b(kernel, vector);
    }
    for (int vector = 0; vector < tiling->vectors; vector++) {
        int row = 0;
        for (; row + 1 < rows; row += 2)
            dot_add_matrices(kernel->accumulator[row][vector], kernel->accumulator[row + 1][vector], a + row,
                             b[vector]);
        for (int step = 0; row < rows && step < 2; step++)
            multiply_into(tiling, kernel->accumulator[row][vector], a[row][step], b[vector][step]);
    }
}

static void exchange_rows(const Microkernel *kernel)
{
    for (int row = 0; kernel->tiling->pairs_steps && row + 1 < kernel->tile->rows; row += 2)
        for (int vector = 0; vector < kernel->tiling->vectors; vector++)
            dot_exchange(kernel->accumulator[row][vector], kernel->accumulator[row + 1][vector]);
}

static void prefetch_trip(const Microkernel *kernel)
{
    KirValue bytes = kir_get(kernel->upcoming);
    for (int64_t line = 0; line < kernel->tile->upcoming_lines; line++)
        kir_prefetch(kir_offset_int(bytes, line * CACHE_LINE_BYTES), kernel->tile->upcoming_cache);
    kir_set(kernel->upcoming, kir_offset(bytes, kernel->tile->upcoming_step));
}

static void prefetch_stream(const Microkernel *kernel)
{
    const Tiling *tiling = kernel->tiling;
    int bytes = dtype_bytes(tiling->b->dtype);
    for (int vector = 0; vector < tiling->vectors; vector++) {
        if (vector * tiling->lanes % tiling->panel * larger(tiling->depth, 1) * bytes % CACHE_LINE_BYTES)
            continue;
        KirValue address = lower_address(at_k(kernel, kernel->columns[vector]), tiling->b);
        kir_prefetch(kir_offset_int(address, STREAM_LEAD_BYTES / bytes), FIRST_CACHE);
    }
}

/* One core reads memory fastest in several streams, so a trip that waits for it takes its steps far apart. */
static void multiply_trips(Microkernel *kernel, Sym begin, Sym trips, int unroll)
{
    const Tiling *tiling = kernel->tiling;
    Sym *position = &kernel->k[tiling->k.count - 1];
    bool streams = tiling->streams;
    bool loops = !sym_is(trips, 1);
    Sym first =
        loops ? sym_add(begin, sym_multiply_int(lower_for(kernel->lowering, trips), streams ? 1 : unroll)) : begin;
    if (kernel->upcoming && unroll == kernel->tiling->unroll)
        prefetch_trip(kernel);
    int64_t line_steps =
        streams ? 1 : divide_up(CACHE_LINE_BYTES * tiling->width, larger(step_bytes(tiling) * tiling->panel, 1));
    for (int e = 0; e < unroll; e += 1 + tiling->pairs_steps) {
        *position = streams ? sym_add(first, sym_multiply_int(trips, e)) : sym_add_int(first, e);
        if (tiling->prefetches && e % line_steps == 0)
            prefetch_stream(kernel);
        if (tiling->pairs_steps)
            multiply_two_steps(kernel, *position);
        else
            multiply_step(kernel);
    }
    close_loops(kernel->lowering, loops);
}

/* What b reads that is the same all along the K loops from `first` on, such as the scales of a weight that is widened
 * here. Loads do not leave a loop by themselves, but the steps find these. */
static void load_invariants(Microkernel *kernel, int first)
{
    const Lowering *lowering = kernel->lowering;
    const Tiling *tiling = kernel->tiling;
    const bool *is_part = find_parts(lowering->arena, lowering->kernel, tiling->matmul->result->operands[1]);
    for (int e = first; e < tiling->k.count; e++)
        kernel->k[e] = sym_constant(lowering->table, 0);
    FOR_EACH (load, lowering->kernel->expressions) {
        bool stays = is_part[(*load)->id] && (*load)->kind == EXPRESSION_LOAD && *load != tiling->b;
        for (int e = first; e < tiling->k.count; e++)
            stays &= !expression_depends_on(*load, tiling->k.axes[e]);
        for (int vector = 0; stays && !kernel->tile->b_panel && vector < tiling->vectors; vector++)
            lower_value(at_k(kernel, kernel->columns[vector]), *load);
    }
}

/* `count` steps from `begin` of K loop `first`, and all of the loops inside it. */
static void multiply_loops(Microkernel *kernel, int first, Sym begin, Sym count)
{
    const Nest *nest = &kernel->tiling->k;
    load_invariants(kernel, first);
    exchange_rows(kernel);
    for (int e = first; e < nest->count - 1; e++) {
        kernel->k[e] = sym_add(begin, lower_for(kernel->lowering, count));
        load_invariants(kernel, e + 1);
        begin = sym_constant(kernel->lowering->table, 0);
        count = nest->extents[e + 1];
    }
    int unroll = kernel->tiling->unroll;
    Sym trips = sym_divide_int(count, unroll);
    multiply_trips(kernel, begin, trips, unroll);
    if (!lower_proves_multiple(kernel->lowering, nest->extents[nest->count - 1], unroll))
        multiply_trips(kernel, sym_add(begin, sym_multiply_int(trips, unroll)), sym_modulo_int(count, unroll), 1);
    close_loops(kernel->lowering, nest->count - 1 - first);
    exchange_rows(kernel);
}

static void start_accumulator(Microkernel *kernel)
{
    const Tiling *tiling = kernel->tiling;
    KirValue zero = kir_splat(kir_integer(kernel->lowering->function, tiling->dtype, 0), tiling->lanes);
    for (int row = 0; row < kernel->tile->rows; row++)
        for (int vector = 0; vector < tiling->vectors; vector++)
            kernel->accumulator[row][vector] = kir_variable(zero);
}

/* Cuts K loop `cut` into runs of `length` steps. */
static void multiply_in_runs(Microkernel *kernel, int cut, int64_t length)
{
    Lowering *lowering = kernel->lowering;
    Microkernel run = *kernel;
    Sym begin = kernel->tile->k_begin, count = kernel->tile->k_steps;
    for (int e = 0; e < cut; e++) {
        run.k[e] = sym_add(begin, lower_for(lowering, count));
        begin = sym_constant(lowering->table, 0);
        count = kernel->tiling->k.extents[e + 1];
    }
    Sym done = sym_multiply_int(lower_for(lowering, sym_divide_up_int(count, length)), length);
    Sym steps = sym_minimum(sym_subtract(count, done), sym_constant(lowering->table, length));
    steps = name_index(lowering, steps, sym_constant(lowering->table, length + 1));
    start_accumulator(&run);
    multiply_loops(&run, cut, sym_add(begin, done), steps);
    for (int row = 0; row < kernel->tile->rows; row++) {
        for (int vector = 0; vector < kernel->tiling->vectors; vector++) {
            KirValue earlier = kir_get(kernel->accumulator[row][vector]);
            kir_set(kernel->accumulator[row][vector], kir_add(earlier, kir_get(run.accumulator[row][vector])));
        }
    }
    close_loops(lowering, cut + 1);
}

static void multiply_along_k(Microkernel *kernel)
{
    const Nest *nest = &kernel->tiling->k;
    const Tile *tile = kernel->tile;
    SymTable *table = kernel->lowering->table;
    Sym terms = sym_multiply(tile->k_steps, sym_product(table, nest->extents + 1, nest->count - 1));
    if (kernel->tiling->dtype != DTYPE_F32 || size_at_most(terms, LONGEST_PLAIN_SUM)) {
        multiply_loops(kernel, 0, tile->k_begin, tile->k_steps);
        return;
    }
    int cut = nest->count - 1;
    int64_t length = RUN_TERMS;
    for (; cut > 0 && size_at_most(nest->extents[cut], length); cut--)
        length /= larger(nest->extents[cut]->range.maximum, 1);
    int unit = cut == nest->count - 1 ? kernel->tiling->unroll : 1;
    multiply_in_runs(kernel, cut, length / unit * unit);
}

static KirValue accumulator_address(const Microkernel *kernel, int row, int vector)
{
    Sym offset =
        sym_add_int(sym_multiply_int(kernel->tile->results_stride, row), (int64_t)vector * kernel->tiling->lanes);
    return kir_offset(kernel->tile->results, lower_sym(kernel->lowering, offset));
}

static KirValue block_factor(const Microkernel *kernel, Point *parent, int which)
{
    Point *point = at_k(kernel, parent);
    point_bind(point, kernel->tiling->depth_axis, sym_constant(kernel->lowering->table, 0));
    return lower_value(point, kernel->tiling->matmul->result->operands[which]);
}

static void clear_results(const Microkernel *kernel, int alignment)
{
    KirFunction *function = kernel->lowering->function;
    KirValue zero = kir_splat(kir_real(function, DTYPE_F32, 0), kernel->tiling->lanes);
    kir_if(kernel->tile->adds ? kir_not(kernel->tile->adds) : kir_integer(function, DTYPE_BOOL, 1));
    for (int row = 0; row < kernel->tile->rows; row++)
        for (int vector = 0; vector < kernel->tiling->vectors; vector++)
            kir_store(accumulator_address(kernel, row, vector), zero, alignment, NULL);
    kir_end(function);
}

/* Scales each block's integer sums, and adds them to the accumulators if there are any, or else to the results. */
static void multiply_blocks(const Microkernel *whole, int alignment)
{
    Microkernel block = *whole, *kernel = &block;
    Lowering *lowering = kernel->lowering;
    const Tiling *tiling = kernel->tiling;
    const Tile *tile = kernel->tile;
    Tiling by_column = *tiling;
    by_column.depth = 0;
    Sym begin = tile->k_begin, count = tile->k_steps;
    for (int e = 0; e < tiling->k.count; e++) {
        kernel->k[e] = sym_constant(lowering->table, 0);
        if (e >= tiling->block_loops)
            continue;
        kernel->k[e] = sym_add(begin, lower_for(lowering, count));
        begin = sym_constant(lowering->table, 0);
        count = tiling->k.extents[e + 1];
    }
    for (int row = 0; row < tile->rows; row++) {
        KirValue start = tiling->has_narrow_sums
                             ? narrow_zeros(lowering, tiling)
                             : kir_splat(block_factor(kernel, kernel->rows[row], BLOCK_STARTS), tiling->lanes);
        for (int vector = 0; vector < tiling->vectors; vector++)
            kernel->accumulator[row][vector] = kir_variable(start);
    }
    multiply_loops(kernel, tiling->block_loops, begin, count);

    KirValue b_scales[MOST_TILE_VECTORS];
    for (int vector = 0; vector < tiling->vectors; vector++)
        b_scales[vector] = block_factor(kernel, tile_columns(lowering, &by_column, tile, vector), BLOCK_B_SCALES);
    for (int row = 0; row < tile->rows; row++) {
        KirValue a_scale = block_factor(kernel, kernel->rows[row], BLOCK_A_SCALES);
        KirValue start = block_factor(kernel, kernel->rows[row], BLOCK_STARTS);
        for (int vector = 0; vector < tiling->vectors; vector++) {
            KirValue sums = kir_cast(dot_finish(tiling, kir_get(kernel->accumulator[row][vector]), start), DTYPE_F32);
            KirVariable total = whole->accumulator[row][vector];
            KirValue address = total ? NULL : accumulator_address(kernel, row, vector);
            KirValue earlier = total ? kir_get(total) : kir_load(address, tiling->lanes, alignment, NULL);
            KirValue later = kir_multiply_add(kir_multiply(sums, b_scales[vector]), a_scale, earlier);
            if (total)
                kir_set(total, later);
            else
                kir_store(address, later, alignment, NULL);
        }
    }
    close_loops(lowering, tiling->block_loops);
}

void multiply_tile(Lowering *lowering, const Tiling *tiling, const Tile *tile)
{
    Microkernel kernel = {lowering, tiling, tile, .upcoming = tile->upcoming ? kir_variable(tile->upcoming) : NULL};
    int alignment = tiling->lanes * dtype_bytes(tiling->dtype);
    for (int vector = 0; !tile->b_panel && vector < tiling->vectors; vector++)
        kernel.columns[vector] = tile_columns(lowering, tiling, tile, vector);
    find_rows(&kernel);
    if (tiling->has_blocks && !tiling->holds_totals) {
        clear_results(&kernel, alignment);
        multiply_blocks(&kernel, alignment);
        return;
    }

    start_accumulator(&kernel);
    if (tiling->has_blocks)
        multiply_blocks(&kernel, alignment);
    else
        multiply_along_k(&kernel);

    if (tiling->stores_sums) {
        store_sums(lowering, tiling, tile, kernel.accumulator);
        return;
    }
    if (tile->adds) {
        kir_if(tile->adds);
        for (int row = 0; row < tile->rows; row++) {
            for (int vector = 0; vector < tiling->vectors; vector++) {
                KirValue earlier = kir_load(accumulator_address(&kernel, row, vector), tiling->lanes, alignment, NULL);
                kir_set(kernel.accumulator[row][vector], kir_add(earlier, kir_get(kernel.accumulator[row][vector])));
            }
        }
        kir_end(lowering->function);
    }
    for (int row = 0; row < tile->rows; row++)
        for (int vector = 0; vector < tiling->vectors; vector++)
            kir_store(accumulator_address(&kernel, row, vector), kir_get(kernel.accumulator[row][vector]), alignment,
                      NULL);
}
