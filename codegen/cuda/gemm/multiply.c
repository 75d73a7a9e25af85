/* Multiplies tiles from shared memory into a warp's registers: bytes, the half types and TF32 with ldmatrix and
 * mma.sync, and the rest with multiply-adds on 16-byte reads. */
#include "codegen/cuda/gemm/tile.h"

enum {
    MULTIPROCESSOR_REGISTERS = 65536,
    MOST_RESIDENT_BLOCKS = 8, /* shared memory seldom has room for more */
    MATRIX_SIDE = 8,          /* of what ldmatrix moves */
    FRAGMENT_SIDE = 16,       /* of four such matrices; also the rows of one mma, whose K is two chunks */
};

Sym share_position(const Share *share, int e)
{
    Sym own = sym_add(share->first, sym_multiply_int(share->thread, share->run));
    return sym_add_int(own, e / share->run * share->run * share->threads + e % share->run);
}

static Share create_share(Lowering *lowering, Sym warp, int warps, Sym thread, int threads, int size)
{
    Sym first = sym_multiply_int(name_index(lowering, warp, sym_constant(lowering->table, warps)), size / warps);
    return (Share){first, name_index(lowering, thread, sym_constant(lowering->table, threads)), threads, 1,
                   size / warps / threads};
}

/* A thread reads neighbours along a transposed tile's line at once. */
static int run_for(const Share *share, const Operand *operand)
{
    int run = operand->transposed ? chunk_elements(operand->tile.dtype) : 1;
    while (share->count % run)
        run /= 2;
    return run;
}

void accumulator_reserve_registers(const Accumulator *accumulator, int others)
{
    Lowering *lowering = accumulator->grid.lowering;
    int own = accumulator->rows.count * accumulator->columns.count * dtype_bytes(accumulator->dtype) / 4;
    int registers = own + others + accumulator->grid.parameters->spare_registers;
    lowering->resident_blocks =
        (int)clamped(MULTIPROCESSOR_REGISTERS / (registers * lowering->threads), 1, MOST_RESIDENT_BLOCKS);
}

Accumulator accumulator_create(Grid grid, TileShape shape, const Operand *a, const Operand *b)
{
    Lowering *lowering = grid.lowering;
    bool tensor_cores = a->tensor_cores;
    int column_threads = tensor_cores ? 4 : 8, row_threads = WARP_THREADS / column_threads;
    Sym warp = sym_divide_int(grid.thread, WARP_THREADS);
    Accumulator accumulator = {grid, dtype_is_byte(a->tile.dtype) ? DTYPE_I32 : dtype_widened(a->tile.dtype), shape.m,
                               shape.n};
    Sym row_thread = sym_modulo_int(sym_divide_int(grid.thread, column_threads), row_threads);
    accumulator.rows = create_share(lowering, sym_divide_int(warp, shape.column_warps), shape.row_warps, row_thread,
                                    row_threads, shape.m);
    Sym column_thread = sym_modulo_int(grid.thread, column_threads);
    accumulator.columns = create_share(lowering, sym_modulo_int(warp, shape.column_warps), shape.column_warps,
                                       column_thread, column_threads, shape.n);
    accumulator.rows.run = tensor_cores ? 1 : run_for(&accumulator.rows, a);
    accumulator.columns.run = tensor_cores ? 2 : run_for(&accumulator.columns, b);

    int count = accumulator.rows.count * accumulator.columns.count;
    accumulator.entries = NEW_ARRAY(lowering->arena, KirVariable, count);
    for (int e = 0; e < count; e++)
        accumulator.entries[e] = kir_variable(kir_integer(lowering->function, accumulator.dtype, 0));
    return accumulator;
}

static KirValue *read_entries(const Accumulator *accumulator)
{
    int count = accumulator->rows.count * accumulator->columns.count;
    KirValue *values = NEW_ARRAY(accumulator->grid.lowering->arena, KirValue, count);
    for (int e = 0; e < count; e++)
        values[e] = kir_get(accumulator->entries[e]);
    return values;
}

static void write_entries(const Accumulator *accumulator, const KirValue *values)
{
    for (int e = 0; e < accumulator->rows.count * accumulator->columns.count; e++)
        kir_set(accumulator->entries[e], values[e]);
}

static int operand_k(const Operand *operand)
{
    return operand->transposed ? operand->tile.lines : operand->tile.length;
}

/* Tensor cores. */

/* ldmatrix cannot transpose 32-bit elements, so each thread reads its own. */
static KirValue gather_fragment(Grid grid, const Operand *operand, KirValue stage, Sym breadth, int k, bool is_first)
{
    int chunk = chunk_elements(operand->tile.dtype);
    Sym across = sym_add(breadth, sym_modulo_int(sym_divide_int(grid.thread, chunk), MATRIX_SIDE));
    Sym along = sym_add_int(sym_modulo_int(grid.thread, chunk), k);
    KirValue elements[4];
    for (int e = 0; e < 4; e++) {
        Sym line = sym_add_int(along, (is_first ? e / 2 : e % 2) * chunk);
        Sym element = sym_add_int(across, (is_first ? e % 2 : e / 2) * MATRIX_SIDE);
        elements[e] = kir_load(tile_address(grid.lowering, &operand->tile, line, element, stage), 1, 0, NULL);
    }
    return kir_vector(elements, 4);
}

/* Four matrices: 16 in breadth by two chunks along K. Each group of eight threads gives the addresses of one. mma
 * wants its first operand's in order of breadth, and its second's in order of K. */
static KirValue load_fragment(Grid grid, const Operand *operand, KirValue stage, Sym breadth, int k, bool is_first)
{
    bool is_tf32 = operand->tile.dtype == DTYPE_F32;
    if (is_tf32 && operand->transposed)
        return kir_round_tf32(gather_fragment(grid, operand, stage, breadth, k, is_first));
    Sym inner = sym_modulo_int(sym_divide_int(grid.thread, MATRIX_SIDE), 2);
    Sym outer = sym_modulo_int(sym_divide_int(grid.thread, 2 * MATRIX_SIDE), 2);
    Sym across = sym_add(breadth, sym_multiply_int(is_first ? inner : outer, MATRIX_SIDE));
    Sym along = sym_add_int(sym_multiply_int(is_first ? outer : inner, chunk_elements(operand->tile.dtype)), k);
    Sym line = sym_add(operand->transposed ? along : across, sym_modulo_int(grid.thread, MATRIX_SIDE));
    KirValue address = tile_address(grid.lowering, &operand->tile, line, operand->transposed ? across : along, stage);
    KirValue words = kir_load_matrices(address, 4, operand->transposed);
    return is_tf32 ? kir_round_tf32(kir_bitcast(words, DTYPE_F32)) : words;
}

/* One step of two chunks along K. `a` has a fragment for each 16 of the warp's rows. */
static void multiply_fragments(const Accumulator *accumulator, KirValue *values, DType a_dtype, const KirValue *a,
                               const Operand *b, KirValue stage, int k)
{
    int width = accumulator->columns.count;
    KirValue pair = NULL;
    for (int column = 0; column < width; column += 2) {
        if (column % 4 == 0)
            pair = load_fragment(accumulator->grid, b, stage, sym_add_int(accumulator->columns.first, 4 * column), k,
                                 false);
        KirValue fragment = kir_slice(pair, column % 4, 2);
        for (int row = 0; row < accumulator->rows.count; row += 2) {
            KirValue *upper = &values[row * width + column], *lower = upper + width;
            KirValue before = kir_vector((KirValue[]){upper[0], upper[1], lower[0], lower[1]}, 4);
            KirValue after = kir_mma(a_dtype, b->tile.dtype, a[row / 2], fragment, before);
            for (int e = 0; e < 2; e++) {
                upper[e] = kir_extract(after, e);
                lower[e] = kir_extract(after, 2 + e);
            }
        }
    }
}

static void multiply_on_tensor_cores(const Accumulator *accumulator, const Operand *a, KirValue a_stage,
                                     const Operand *b, KirValue b_stage)
{
    KirValue *values = read_entries(accumulator);
    KirValue *fragments = NEW_ARRAY(accumulator->grid.lowering->arena, KirValue, accumulator->rows.count / 2);
    for (int k = 0; k < operand_k(b); k += 2 * chunk_elements(b->tile.dtype)) {
        for (int e = 0; e < accumulator->rows.count / 2; e++)
            fragments[e] = load_fragment(accumulator->grid, a, a_stage,
                                         sym_add_int(accumulator->rows.first, e * FRAGMENT_SIDE), k, true);
        multiply_fragments(accumulator, values, a->tile.dtype, fragments, b, b_stage, k);
    }
    write_entries(accumulator, values);
}

void accumulate_held(const Accumulator *accumulator, const KirValue *a, const Operand *b, KirValue b_stage)
{
    int width = operand_k(b) / accumulator->columns.threads;
    KirValue *values = read_entries(accumulator);
    KirValue *fragments = NEW_ARRAY(accumulator->grid.lowering->arena, KirValue, accumulator->rows.count / 2);
    for (int column = 0; column < width; column += 4) {
        for (int row = 0; row < accumulator->rows.count; row += 2) {
            KirValue words[4];
            for (int e = 0; e < 4; e++) {
                KirValue pair = kir_vector(&a[(row + e % 2) * width + column + e / 2 * 2], 2);
                words[e] = kir_bitcast(kir_cast(pair, b->tile.dtype), DTYPE_U32);
            }
            fragments[row / 2] = kir_vector(words, 4);
        }
        multiply_fragments(accumulator, values, b->tile.dtype, fragments, b, b_stage, 4 * column);
    }
    write_entries(accumulator, values);
}

/* Multiply-adds. */

/* The thread's share of one chunk of K: element [k][d] is at its k-th position and K `first` + d. */
static const KirValue *load_share(Lowering *lowering, const Share *share, const Operand *operand, KirValue stage,
                                  Sym first)
{
    int k = chunk_elements(operand->tile.dtype), lanes = operand->transposed ? share->run : k;
    int bytes = lanes * dtype_bytes(operand->tile.dtype);
    KirValue *values = NEW_ARRAY(lowering->arena, KirValue, share->count * k);
    for (int e = 0; e < share->count; e += operand->transposed ? lanes : 1) {
        Sym position = share_position(share, e);
        for (int d = 0; d < k; d += operand->transposed ? 1 : lanes) {
            KirValue address = operand->transposed
                                   ? tile_address(lowering, &operand->tile, sym_add_int(first, d), position, stage)
                                   : tile_address(lowering, &operand->tile, position, first, stage);
            KirValue loaded = kir_load(address, lanes, bytes, NULL);
            for (int lane = 0; lane < lanes; lane++)
                values[e * k + d + lane * (operand->transposed ? k : 1)] = kir_extract(loaded, lane);
        }
    }
    return values;
}

KirValue add_product(KirValue a, KirValue b, KirValue sum)
{
    return dtype_is_float(kir_dtype(sum)) ? kir_multiply_add(a, b, sum) : kir_add(kir_multiply(a, b), sum);
}

static void multiply_by_element(const Accumulator *accumulator, const Operand *a, KirValue a_stage, const Operand *b,
                                KirValue b_stage)
{
    Lowering *lowering = accumulator->grid.lowering;
    int k = chunk_elements(accumulator->dtype), width = accumulator->columns.count;
    Sym first = sym_multiply_int(lower_for(lowering, sym_constant(lowering->table, operand_k(b) / k)), k);
    const KirValue *left = load_share(lowering, &accumulator->rows, a, a_stage, first);
    const KirValue *right = load_share(lowering, &accumulator->columns, b, b_stage, first);
    KirValue *values = read_entries(accumulator);
    for (int d = 0; d < k; d++)
        for (int e = 0; e < accumulator->rows.count * width; e++)
            values[e] = add_product(left[e / width * k + d], right[e % width * k + d], values[e]);
    write_entries(accumulator, values);
    kir_end(lowering->function);
}

void accumulate_tiles(const Accumulator *accumulator, const Operand *a, KirValue a_stage, const Operand *b,
                      KirValue b_stage)
{
    if (b->tensor_cores)
        multiply_on_tensor_cores(accumulator, a, a_stage, b, b_stage);
    else
        multiply_by_element(accumulator, a, a_stage, b, b_stage);
}
