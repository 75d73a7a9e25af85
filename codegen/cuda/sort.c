/* A merge sort in which each block orders one tile in shared memory, with a bitonic network: several short rows, a run
 * of a long one, or a segment of a merge. */
#include "codegen/cuda/cuda.h"

enum { TILE_BITS = 10, TILE = 1 << TILE_BITS, THREADS = 256, EACH = TILE / THREADS };

typedef struct {
    KirValue words, block;
} Tile;

/* Opens a scope for the blocks that exist. They are numbered along x, and spill into y beyond its limit. */
static Tile open_tile(Lowering *lowering, Sym blocks)
{
    KirFunction *function = lowering->function;
    lowering->threads = THREADS;
    lowering->shared_bytes = TILE * (int)sizeof(int64_t);
    lowering->launch.grid[0] = sym_minimum(blocks, sym_constant(lowering->table, INT32_MAX));
    lowering->launch.grid[1] = sym_divide_up_int(blocks, INT32_MAX);
    KirValue earlier = kir_multiply_int(kir_cast(kir_block_id(function, 1), DTYPE_I64), INT32_MAX);
    KirValue block = kir_add(earlier, kir_cast(kir_block_id(function, 0), DTYPE_I64));
    kir_if(kir_less(block, lower_parameter(lowering, blocks)));
    return (Tile){kir_dynamic_shared(function, DTYPE_I64), block};
}

/* The place in the tile of a thread's element, or pair, number `k`. */
static KirValue own_place(const Tile *tile, int k)
{
    return kir_add_int(kir_thread_id(kir_function(tile->words)), k * THREADS);
}

static KirValue word_or_largest(KirValue row, KirValue place, KirValue exists)
{
    KirValue word = kir_load(kir_offset(row, place), 1, 0, exists);
    return kir_select(exists, word, kir_integer(kir_function(row), DTYPE_I64, INT64_MAX));
}

static void exchange(KirValue stride, KirValue mask, const void *context)
{
    const Tile *tile = context;
    for (int k = 0; k < EACH / 2; k++) {
        KirValue place = lower_of_pair(own_place(tile, k), stride), own = kir_offset(tile->words, place);
        KirValue other = kir_offset(tile->words, kir_binary(OP_XOR, place, mask));
        KirValue x = kir_load(own, 1, 0, NULL), y = kir_load(other, 1, 0, NULL);
        kir_store(own, kir_binary(OP_MINIMUM, x, y), 0, NULL);
        kir_store(other, kir_binary(OP_MAXIMUM, x, y), 0, NULL);
    }
    kir_barrier(kir_function(stride));
}

static void store_own(const Tile *tile, int k, KirValue address, KirValue exists)
{
    kir_store(address, kir_load(kir_offset(tile->words, own_place(tile, k)), 1, 0, NULL), 0, exists);
}

static void sort_runs(const SortPass *pass)
{
    Lowering *lowering = pass->lowering;
    Sym tile_rows = sym_divide(sym_constant(lowering->table, TILE), pass->run);
    Sym row_tiles = sym_divide_up_int(pass->length, TILE);
    Tile tile = open_tile(lowering, sym_multiply(sym_divide_up(pass->rows, tile_rows), row_tiles));
    KirValue rows = lower_parameter(lowering, pass->rows), length = lower_parameter(lowering, pass->length);
    KirValue run = kir_cast(lower_parameter(lowering, pass->run), DTYPE_I32);
    KirValue in_row = lower_parameter(lowering, row_tiles), band = kir_divide_unsigned(tile.block, in_row);
    KirValue first_column = kir_multiply_int(kir_subtract(tile.block, kir_multiply(band, in_row)), TILE);
    KirValue first_row = kir_multiply(band, lower_parameter(lowering, tile_rows));

    KirValue positions[EACH], exist[EACH];
    for (int k = 0; k < EACH; k++) {
        KirValue place = own_place(&tile, k);
        KirValue row = kir_add(first_row, kir_cast(kir_divide_unsigned(place, run), DTYPE_I64));
        KirValue column = kir_add(first_column, kir_cast(kir_and(place, kir_add_int(run, -1)), DTYPE_I64));
        KirValue has_row = kir_less(row, rows);
        exist[k] = kir_and(has_row, kir_less(column, length));
        positions[k] = kir_add(kir_multiply(row, length), column);
        KirValue word = word_or_largest(pass->from, positions[k], exist[k]);
        kir_store(kir_offset(tile.words, place), word, 0, NULL);
    }
    kir_barrier(lowering->function);
    kir_if(kir_not(pass->is_sorted));
    run_network(&(Network){exchange, 1, NULL, &tile}, run);
    kir_end(lowering->function);
    for (int k = 0; k < EACH; k++)
        store_own(&tile, k, kir_offset(pass->to, positions[k]), exist[k]);
    kir_end(lowering->function);
}

static KirValue word_of_side(const Segment *segment, int side, KirValue number)
{
    KirValue place = kir_add(segment->sides[side].begin, kir_cast(number, DTYPE_I64));
    return word_or_largest(segment->row, place, kir_less(place, segment->sides[side].end));
}

/* The minima of one run's next words and the other's in reverse are the smallest of both, and bitonic. */
static void merge_runs(const SortPass *pass)
{
    Lowering *lowering = pass->lowering;
    KirFunction *function = lowering->function;
    Sym length = sym_constant(lowering->table, TILE);
    Tile tile = open_tile(lowering, segment_count(pass, length));
    Segment segment = find_segment(pass, length, tile.block);
    for (int k = 0; k < EACH; k++) {
        KirValue place = own_place(&tile, k), first = word_of_side(&segment, 0, place);
        KirValue word =
            kir_binary(OP_MINIMUM, first, word_of_side(&segment, 1, kir_binary_int(OP_XOR, place, TILE - 1)));
        kir_store(kir_offset(tile.words, place), word, 0, NULL);
    }
    kir_barrier(function);
    for (int distance = TILE / 2; distance; distance /= 2) {
        KirValue stride = kir_integer(function, DTYPE_I32, distance);
        exchange(stride, stride, &tile);
    }
    for (int k = 0; k < EACH; k++) {
        KirValue place = kir_cast(own_place(&tile, k), DTYPE_I64), exists = kir_less(place, segment.count);
        store_own(&tile, k, kir_offset(segment.to, place), exists);
    }
    kir_end(function);
}

void cuda_sort(Scheduler *scheduler, Step *step, Sort sort)
{
    static const SortRules rules = {1, TILE_BITS, sort_runs, merge_runs};
    schedule_merge_sort(scheduler, step, sort, &rules);
}
