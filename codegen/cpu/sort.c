/* A merge sort without a branch on the values. Each lane sorts a short run of its own with a network, so short rows
 * fill the vectors as a long one does. A merge then makes a few registers of its result in each step. The first launch
 * does the merges that fit a core's cache too. */
#include "codegen/cpu/cpu.h"
#include "codegen/schedule/merge_sort.h"

enum {
    HELD_BITS = 3, /* a network's stages within 2^HELD_BITS elements run in registers */
    HELD = 1 << HELD_BITS,
    RUN_BITS = 8, /* the runs of all lanes stay in the first cache */
    TILE_BITS = 14,
    LEAST_TILE = 4096,
    STEP_REGISTERS = 8, /* enough work to hide the wait for the next step's loads */
    MERGE_STEPS = 5,    /* of scratch: the last of its result, and two for each run's end */
    SEGMENT_LENGTH = 8192,
    TILE_CYCLES = 10, /* for each element */
    MERGE_CYCLES = 2,
};

static int word_lanes(const Lowering *lowering)
{
    return lowering->target->vector_bytes / (int)sizeof(int64_t);
}

/* How many words a merge makes at once. */
static int step_length(const Lowering *lowering)
{
    return STEP_REGISTERS * word_lanes(lowering);
}

static KirValue number(KirValue neighbour, int64_t value)
{
    return kir_integer(kir_function(neighbour), DTYPE_I64, value);
}

static KirValue open_count(KirValue end, int step)
{
    KirValue zero = number(end, 0);
    return kir_for(zero, end, number(end, step));
}

static void order_pair(KirValue *low, KirValue *high)
{
    KirValue least = kir_binary(OP_MINIMUM, *low, *high);
    *high = kir_binary(OP_MAXIMUM, *low, *high);
    *low = least;
}

/* Runs. */

/* `length` vectors in the scratch, with a run in each lane. */
typedef struct {
    KirValue words, length;
    int lanes;
} Columns;

static KirValue column_address(const Columns *columns, KirValue place)
{
    return kir_offset(columns->words, kir_multiply_int(place, columns->lanes));
}

static void exchange_in_memory(KirValue stride, KirValue mask, const void *context)
{
    const Columns *columns = context;
    int lanes = columns->lanes, alignment = lanes * (int)sizeof(int64_t);
    /* Counted in words. The partners of neighbours are neighbours too, backwards if the mask mirrors. */
    KirValue pairs = kir_multiply_int(columns->length, lanes / 2), distance = kir_multiply_int(stride, lanes);
    KirValue flips = kir_multiply_int(mask, lanes);
    KirValue first = lower_of_pair(open_count(pairs, HELD / 2 * lanes), distance);
    for (int k = 0; k < HELD / 2; k++) {
        KirValue place = kir_add_int(first, k * lanes), own = kir_offset(columns->words, place);
        KirValue other = kir_offset(columns->words, kir_binary(OP_XOR, place, flips));
        KirValue low = kir_load(own, lanes, alignment, NULL), high = kir_load(other, lanes, alignment, NULL);
        order_pair(&low, &high);
        kir_store(own, low, alignment, NULL);
        kir_store(other, high, alignment, NULL);
    }
    kir_end(kir_function(stride));
}

static void exchange_held(KirValue *held, int mask)
{
    for (int k = 0; k < HELD; k++)
        if (k < (k ^ mask))
            order_pair(&held[k], &held[k ^ mask]);
}

/* The stages with these masks, which end at a 0, on each HELD neighbours. */
static void exchange_in_registers(const Columns *columns, const int *masks)
{
    int lanes = columns->lanes, alignment = lanes * (int)sizeof(int64_t);
    KirValue first = column_address(columns, open_count(columns->length, HELD)), held[HELD];
    for (int k = 0; k < HELD; k++)
        held[k] = kir_load(kir_offset_int(first, k * lanes), lanes, alignment, NULL);
    for (; *masks; masks++)
        exchange_held(held, *masks);
    for (int k = 0; k < HELD; k++)
        kir_store(kir_offset_int(first, k * lanes), held[k], alignment, NULL);
    kir_end(kir_function(first));
}

static void finish_merge_in_registers(const void *columns)
{
    exchange_in_registers(columns, (const int[]){4, 2, 1, 0});
}

static void sort_columns(const Columns *columns)
{
    exchange_in_registers(columns, (const int[]){1, 3, 1, 7, 2, 1, 0});
    run_network(&(Network){exchange_in_memory, HELD, finish_merge_in_registers, columns}, columns->length);
}

static void copy_words(KirValue to, int to_stride, KirValue from, int from_stride, KirValue count)
{
    KirValue place = open_count(count, 1);
    KirValue word = kir_load(kir_offset(from, kir_multiply_int(place, from_stride)), 1, 0, NULL);
    kir_store(kir_offset(to, kir_multiply_int(place, to_stride)), word, 0, NULL);
    kir_end(kir_function(count));
}

/* A row-major matrix that fits the second cache: several rows of the sort's, or a part of one. */
typedef struct {
    KirValue length, total; /* of a row, and of all */
} Tile;

/* The runs lie end to end, and each is as long as it can be within its row. */
typedef struct {
    Tile tile;
    KirValue longest;
    KirVariable position, left_in_row;
} Cursor;

/* Passes the next run, and gives its length: 0 after the last. */
static KirValue take_run(Cursor cursor)
{
    KirValue position = kir_get(cursor.position), left = kir_get(cursor.left_in_row);
    KirValue count = kir_binary(OP_MINIMUM, left, cursor.longest);
    count = kir_binary(OP_MINIMUM, count, kir_subtract(cursor.tile.total, position));
    KirValue rest = kir_subtract(left, count);
    kir_set(cursor.position, kir_add(position, count));
    kir_set(cursor.left_in_row, kir_select(kir_cast(rest, DTYPE_BOOL), rest, cursor.tile.length));
    return count;
}

/* `counts` has a word for each lane. */
static void sort_short_runs(Tile tile, KirValue from, KirValue to, const Columns *columns, KirValue counts)
{
    KirFunction *function = kir_function(from);
    int lanes = columns->lanes;
    Cursor cursor = {tile, columns->length, kir_variable(number(from, 0))};
    cursor.left_in_row = kir_variable(tile.length);
    kir_loop(function);
    KirValue start = kir_get(cursor.position), filler = kir_splat(number(from, INT64_MAX), lanes);
    kir_while(kir_less(start, tile.total));
    kir_store(column_address(columns, open_count(columns->length, 1)), filler, 0, NULL);
    kir_end(function);

    KirValue lane = open_count(number(from, lanes), 1), run = kir_offset(from, kir_get(cursor.position));
    KirValue count = take_run(cursor);
    kir_store(kir_offset(counts, lane), count, 0, NULL);
    copy_words(kir_offset(columns->words, lane), lanes, run, 1, count);
    kir_end(function);

    sort_columns(columns);

    KirVariable written = kir_variable(start);
    lane = open_count(number(from, lanes), 1);
    count = kir_load(kir_offset(counts, lane), 1, 0, NULL);
    KirValue position = kir_get(written);
    run = kir_offset(to, position);
    copy_words(run, 1, kir_offset(columns->words, lane), lanes, count);
    kir_set(written, kir_add(position, count));
    kir_end(function);
    kir_end(function);
}

/* Merges. */

static KirValue backwards(KirValue vector)
{
    int lanes = kir_lanes(vector), picks[KIR_MAXIMUM_LANES];
    for (int k = 0; k < lanes; k++)
        picks[k] = lanes - 1 - k;
    return kir_shuffle(vector, NULL, picks, lanes);
}

/* Comparing the halves and interleaving them, once for each bit of a place, sorts a bitonic sequence. */
static void sort_bitonic_pair(KirValue *pair)
{
    int lanes = kir_lanes(pair[0]), picks[KIR_MAXIMUM_LANES];
    for (int k = 0; k < 2 * lanes; k++)
        picks[k] = k / 2 + k % 2 * lanes;
    for (int stride = lanes; stride; stride /= 2) {
        KirValue low = pair[0], high = pair[1];
        order_pair(&low, &high);
        pair[0] = kir_shuffle(low, high, picks, lanes);
        pair[1] = kir_shuffle(low, high, picks + lanes, lanes);
    }
}

static void sort_bitonic(KirValue *registers, int count)
{
    if (count == 2) {
        sort_bitonic_pair(registers);
        return;
    }
    for (int k = 0; k < count / 2; k++)
        order_pair(&registers[k], &registers[k + count / 2]);
    sort_bitonic(registers, count / 2);
    sort_bitonic(registers + count / 2, count / 2);
}

/* One of a merge's runs. Near its end it is read from a copy that goes on with the largest word. */
typedef struct {
    KirValue row, end, copy;
    KirVariable next;
} Side;

/* `copy` has room for two steps. A row has more than a step before the end of any run. */
static Side open_side(KirValue row, Remainder remainder, KirValue copy, int step)
{
    KirValue last = kir_offset(row, kir_add_int(remainder.end, -step));
    kir_store(copy, kir_load(last, step, 0, NULL), 0, NULL);
    kir_store(kir_offset_int(copy, step), kir_splat(number(row, INT64_MAX), step), 0, NULL);
    return (Side){row, remainder.end, kir_offset_int(copy, step), kir_variable(remainder.begin)};
}

static KirValue side_address(Side side, int step)
{
    KirValue next = kir_get(side.next), past_end = kir_subtract(next, side.end);
    KirValue in_copy = kir_offset(side.copy, past_end), in_row = kir_offset(side.row, next);
    return kir_select(kir_less(number(next, -step), past_end), in_copy, in_row);
}

/* A filler is only taken once all that is left equals it. */
static void advance_side(Side side, KirValue count)
{
    kir_set(side.next, kir_binary(OP_MINIMUM, kir_add(kir_get(side.next), count), side.end));
}

/* The minima of one run's next words and the other's in reverse are the smallest of both, and bitonic. The next step
 * waits only for how many each run gave. */
static void merge_step(const Side sides[2], KirValue to, int lanes)
{
    int step = STEP_REGISTERS * lanes;
    KirValue first = side_address(sides[0], step), second = side_address(sides[1], step);
    KirValue smallest[STEP_REGISTERS], from_second = number(to, 0);
    for (int k = 0; k < STEP_REGISTERS; k++) {
        KirValue x = kir_load(kir_offset_int(first, k * lanes), lanes, 0, NULL);
        KirValue y = backwards(kir_load(kir_offset_int(second, step - (k + 1) * lanes), lanes, 0, NULL));
        smallest[k] = kir_binary(OP_MINIMUM, x, y);
        from_second = kir_add(from_second, kir_count_lanes(kir_less(y, x)));
    }
    advance_side(sides[0], kir_subtract(number(to, step), from_second));
    advance_side(sides[1], from_second);
    sort_bitonic(smallest, STEP_REGISTERS);
    for (int k = 0; k < STEP_REGISTERS; k++)
        kir_store(kir_offset_int(to, k * lanes), smallest[k], 0, NULL);
}

/* Works in the start of the scratch. */
static void merge_segment(const Lowering *lowering, Segment segment)
{
    int step = step_length(lowering);
    KirValue last_step = kir_scratch(lowering->function, DTYPE_I64);
    Side sides[2];
    for (int k = 0; k < 2; k++)
        sides[k] = open_side(segment.row, segment.sides[k], kir_offset_int(last_step, (2 * k + 1) * step), step);
    KirValue whole = kir_binary_int(OP_AND, segment.count, -step), place = open_count(segment.count, step);
    KirValue is_whole = kir_less(place, whole);
    merge_step(sides, kir_select(is_whole, kir_offset(segment.to, place), last_step), word_lanes(lowering));
    kir_end(lowering->function);
    KirValue rest = kir_offset(segment.to, whole);
    copy_words(rest, 1, last_step, 1, kir_subtract(segment.count, whole));
}

/* Tiles. */

/* Runs go back and forth between two buffers. */
typedef struct {
    KirVariable from, to, run;
} Merges;

/* Opens a loop over the merges that a row of that length needs, and gives the length of their runs. */
static KirValue open_merges(Merges *merges, KirValue length)
{
    merges->run = kir_variable(number(length, 1 << RUN_BITS));
    kir_loop(kir_function(length));
    KirValue run = kir_get(merges->run);
    kir_while(kir_less(run, length));
    return run;
}

static void close_merges(const Merges *merges, KirValue run)
{
    KirValue from = kir_get(merges->from);
    kir_set(merges->from, kir_get(merges->to));
    kir_set(merges->to, from);
    kir_set(merges->run, kir_add(run, run));
    kir_end(kir_function(run));
}

static void sort_tile(const Lowering *lowering, Tile tile, KirValue from, KirValue to, KirValue longest_run)
{
    int lanes = word_lanes(lowering);
    KirValue counts = kir_offset_int(kir_scratch(lowering->function, DTYPE_I64), MERGE_STEPS * step_length(lowering));
    Columns columns = {kir_offset_int(counts, lanes), kir_binary_int(OP_MINIMUM, longest_run, 1 << RUN_BITS), lanes};
    Merges merges = {kir_variable(to)};
    merges.to = kir_variable(column_address(&columns, columns.length));
    close_merges(&merges, open_merges(&merges, tile.length)); /* as many swaps again end at `to` */
    sort_short_runs(tile, from, kir_get(merges.from), &columns, counts);

    KirValue run = open_merges(&merges, tile.length), zero = number(run, 0);
    KirValue runs = kir_get(merges.from), merged = kir_get(merges.to), row = kir_for(zero, tile.total, tile.length);
    KirValue begin = kir_for(zero, tile.length, kir_add(run, run));
    Segment segment = pair_of_runs(kir_offset(runs, row), tile.length, begin, run);
    segment.to = kir_offset(merged, kir_add(row, begin));
    segment.count = kir_subtract(segment.sides[1].end, begin);
    merge_segment(lowering, segment);
    kir_end(lowering->function);
    kir_end(lowering->function);
    close_merges(&merges, run);
}

static KirValue open_own_tasks(KirFunction *function)
{
    KirValue first = kir_first_task(function), end = kir_end_task(function);
    return kir_for(first, end, number(first, 1));
}

static Sym bytes_of_words(Sym words)
{
    return sym_multiply_int(words, sizeof(int64_t));
}

static void sort_tiles(const SortPass *pass)
{
    Lowering *lowering = pass->lowering;
    SymTable *table = lowering->table;
    int lanes = word_lanes(lowering);
    Sym spare = sym_maximum(pass->run, sym_constant(table, LEAST_TILE)), tile_rows = sym_divide(spare, pass->run);
    Sym row_tiles = sym_divide_up_int(pass->length, 1 << TILE_BITS);
    lowering->launch.grid[0] = sym_multiply(sym_divide_up(pass->rows, tile_rows), row_tiles);
    lowering->launch.work = launch_work(sym_multiply(pass->rows, pass->length), TILE_CYCLES);
    lowering->launch.scratch_bytes =
        bytes_of_words(sym_add_int(spare, MERGE_STEPS * step_length(lowering) + lanes + (lanes << RUN_BITS)));
    KirValue rows = lower_parameter(lowering, pass->rows), length = lower_parameter(lowering, pass->length);
    KirValue run = lower_parameter(lowering, pass->run), height = lower_parameter(lowering, tile_rows);
    KirValue in_row = lower_parameter(lowering, row_tiles), task = open_own_tasks(lowering->function);

    KirValue band = kir_divide_unsigned(task, in_row), row = kir_multiply(band, height);
    KirValue column = kir_multiply(kir_subtract(task, kir_multiply(band, in_row)), run);
    Tile tile = {kir_binary(OP_MINIMUM, run, kir_subtract(length, column))};
    tile.total = kir_multiply(kir_binary(OP_MINIMUM, height, kir_subtract(rows, row)), tile.length);
    KirValue start = kir_add(kir_multiply(row, length), column);
    KirValue from = kir_offset(pass->from, start), to = kir_offset(pass->to, start);
    kir_if(pass->is_sorted);
    copy_words(to, 1, from, 1, tile.total);
    kir_else(lowering->function);
    sort_tile(lowering, tile, from, to, run);
    kir_end(lowering->function);
    kir_end(lowering->function);
}

static void merge_runs(const SortPass *pass)
{
    Lowering *lowering = pass->lowering;
    Sym length = sym_constant(lowering->table, SEGMENT_LENGTH);
    lowering->launch.grid[0] = segment_count(pass, length);
    lowering->launch.work = launch_work(sym_multiply(pass->rows, pass->length), MERGE_CYCLES);
    lowering->launch.scratch_bytes = bytes_of_words(sym_constant(lowering->table, MERGE_STEPS * step_length(lowering)));
    merge_segment(lowering, find_segment(pass, length, open_own_tasks(lowering->function)));
    kir_end(lowering->function);
}

void schedule_sort(Scheduler *scheduler, Step *step)
{
    static const SortRules rules = {HELD_BITS, TILE_BITS, sort_tiles, merge_runs};
    schedule_merge_sort(scheduler, step, sort_of_kernel(scheduler->table, step->kernel), &rules);
}
