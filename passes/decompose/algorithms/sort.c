/* A stable sort in primitives, parallel over all elements: each one works out where it belongs and goes there.
 *
 * Short runs are sorted by counting, for each element, those that precede it. Pairs of runs are then merged, with a
 * binary search for each element in the other run, until one is left: O(n log^2 n) work in O(log n) kernels. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"
#include "passes/decompose/control/region.h"

enum {
    SHORT_ROW = 64, /* sorted by counting alone */
    RUN_BITS = 4,   /* a longer row starts as runs of 2^RUN_BITS */
    LENGTH_BITS = 30,
};

/* Keys, and the i32 place in the original row from which each came. */
typedef struct {
    Value keys, origins;
} Entries;

static Value highest_key(Builder *b, Value keys)
{
    return ir_constant(b, keys->dtype, SCALAR_SHAPE, scalar_highest(keys->dtype));
}

/* Signed integers in the order of the values. */
static Value sort_keys(Builder *b, Value x)
{
    DType dtype = dtype_bytes(x->dtype) == 8 || x->dtype == DTYPE_U32 ? DTYPE_I64 : DTYPE_I32;
    if (x->dtype == DTYPE_U64) {
        Value bits = ir_bitcast(b, x, dtype);
        return ir_binary(b, OP_XOR, bits, ir_integer(b, dtype, INT64_MIN));
    }
    if (!dtype_is_float(x->dtype))
        return ir_cast(b, x, dtype);
    x = ir_widen(b, x);
    Value magnitude = ir_bitcast(b, absolute(b, x), dtype), negative = is_below(b, x, 0), unordered = is_nan(b, x);
    Value keys = ir_select(b, negative, negated(b, magnitude), magnitude);
    return ir_select(b, unordered, highest_key(b, keys), keys);
}

static Value places_i32(Builder *b, Value rows)
{
    return ir_cast(b, row_places(b, rows), DTYPE_I32);
}

/* `places` is a permutation of each row. */
static Value moved_to(Builder *b, Value rows, Value places)
{
    Places targets = element_places(b, rows->shape, rows->shape.rank - 1, ir_cast(b, places, DTYPE_I64));
    targets.distinct = true;
    return write_places(b, ir_undefined(b, rows->dtype, rows->shape), targets, rows, OP_NONE);
}

static Entries entries_moved_to(Builder *b, Entries entries, Value places)
{
    Value keys = moved_to(b, entries.keys, places);
    return (Entries){keys, moved_to(b, entries.origins, places)};
}

/* How many keys of its row come before each. */
static Value ranks(Builder *b, Value keys)
{
    int last = keys->shape.rank - 1;
    Value own = unsqueezed(b, keys, last + 1), other = unsqueezed(b, keys, last);
    Value less = ir_binary(b, OP_LESS, other, own), tied = ir_binary(b, OP_EQUAL, other, own);
    Sym length = last_size(keys), earlier = sym_less(sym_index(last + 1, length), sym_index(last, length));
    Value precedes = either(b, less, both(b, tied, ir_index(b, DTYPE_BOOL, tied->shape, earlier)));
    return summed(b, ir_cast(b, precedes, DTYPE_I32), only_axis(last + 1), false);
}

/* keys[rows, length] as [rows, count, size]. The filler sorts after every key, being largest and last. */
static Value in_chunks(Builder *b, Value keys, Sym count, int64_t size)
{
    Sym rows = keys->shape.sizes[0], missing = sym_subtract(sym_multiply_int(count, size), last_size(keys));
    Value padded = padded_along(b, keys, 1, ir_size(b, 0), missing, highest_key(b, keys));
    return ir_reshape(b, padded, ir_shape(b, (Sym[]){rows, count, ir_size(b, size)}, 3));
}

static Value joined(Builder *b, Value chunks)
{
    const Sym *sizes = chunks->shape.sizes;
    return ir_reshape(b, chunks, ir_shape(b, (Sym[]){sizes[0], sym_multiply(sizes[1], sizes[2])}, 2));
}

/* One loop of merges, of runs that are 2^first_bit to 2^(end_bit - 1) long. */
typedef struct {
    Builder *b;
    int first_bit, end_bit;
} Merges;

static Datum merge_runs(const Loop *loop, Sym counter, const Datum *carried)
{
    const Merges *merges = loop->context;
    Builder *b = merges->b;
    Entries entries = {datum_value(b, carried[0]), NULL};
    entries.origins = datum_value(b, carried[1]);
    Value keys = entries.keys, place = places_i32(b, keys), length = ir_symbolic(b, DTYPE_I32, last_size(keys));
    Value bit = ir_symbolic(b, DTYPE_I32, sym_add_int(counter, merges->first_bit));
    Value width = ir_binary(b, OP_SHIFT_LEFT, ir_integer(b, DTYPE_I32, 1), bit);
    Value own_start = ir_binary(b, OP_AND, place, negated(b, width));
    Value other_start = ir_binary(b, OP_XOR, own_start, width), wins_ties = ir_binary(b, OP_LESS, place, other_start);
    Value other_last = add_real(b, ir_binary(b, OP_MINIMUM, ir_add(b, other_start, width), length), -1);

    /* The last place in the other run whose key comes before this one. */
    Value before_other = add_real(b, other_start, -1), found = before_other;
    for (int step = merges->end_bit - 1; step >= 0; step--) {
        Value probe = add_real(b, found, (double)((int64_t)1 << step));
        Value inside = ir_binary(b, OP_LESS_EQUAL, probe, other_last);
        Value other = row_gather(b, keys, ir_binary(b, OP_MINIMUM, probe, other_last));
        Value less = ir_binary(b, OP_LESS, other, keys), not_more = ir_binary(b, OP_LESS_EQUAL, other, keys);
        found = ir_select(b, both(b, inside, ir_select(b, wins_ties, less, not_more)), probe, found);
    }
    Value with_own = ir_binary(b, OP_AND, place, ir_unary(b, OP_NOT, width));
    entries = entries_moved_to(b, entries, ir_add(b, with_own, ir_subtract(b, found, before_other)));
    return TUPLE(b, entries.keys, entries.origins);
}

/* The origins of keys[rows, length] in sorted order. Rows of the result may end in filler. */
static Value sort_all(Builder *b, Value keys)
{
    Sym length = last_size(keys);
    if (length->range.maximum <= SHORT_ROW) {
        Value origins = places_i32(b, keys);
        return moved_to(b, origins, ranks(b, keys));
    }
    Entries entries = {in_chunks(b, keys, sym_divide_up_int(length, 1 << RUN_BITS), 1 << RUN_BITS), NULL};
    entries.origins = ir_reshape(b, places_i32(b, joined(b, entries.keys)), entries.keys->shape);
    entries = entries_moved_to(b, entries, ranks(b, entries.keys));
    entries.keys = joined(b, entries.keys);
    Datum state = TUPLE(b, entries.keys, joined(b, entries.origins));

    /* A loop's search is as deep as its longest runs need, so short runs get loops of their own. */
    static const int bits[] = {RUN_BITS, 11, 18, LENGTH_BITS};
    for (int k = 0; k + 1 < COUNT_OF(bits); k++) {
        Sym trips = powers_below(length, bits[k], bits[k + 1]);
        Merges merges = {b, bits[k], bits[k] + (int)trips->range.maximum};
        if (!sym_is(trips, 0))
            state = run_loop(
                b, &(Loop){trips, .initial = state.items, .carried_count = 2, .body = merge_runs, .context = &merges});
    }
    return datum_value(b, state.items[1]);
}

static Value sort_first(Builder *b, Value keys, Sym count)
{
    return sliced(b, sort_all(b, keys), 1, ir_size(b, 0), count);
}

/* The `count` smallest keys lie in the `count` chunks that have the smallest minima, so only those are sorted. */
static Value select_first(Builder *b, Value keys, Sym count, int64_t chunk_size)
{
    Sym chunk_count = sym_maximum(sym_divide_up_int(last_size(keys), chunk_size), count);
    Value chunks = in_chunks(b, keys, chunk_count, chunk_size);
    Value chosen = sort_first(b, ir_reduce(b, OP_MINIMUM, chunks, only_axis(2), false), count);
    chosen = row_gather(b, chosen, sort_first(b, chosen, count)); /* back in the row's order, for ties */
    Value starts = unsqueezed(b, multiply_real(b, chosen, (double)chunk_size), 2);
    Value offsets = ir_iota(b, shape_with_size(b->arena, chunks->shape, 1, count), 2);
    Value candidates = joined(b, ir_add(b, starts, ir_cast(b, offsets, DTYPE_I32)));
    Value candidate_keys = row_gather(b, joined(b, chunks), candidates);
    return row_gather(b, candidates, sort_first(b, candidate_keys, count));
}

Value sorted_places(Builder *b, Value rows, Sym count, bool descending)
{
    int last = rows->shape.rank - 1;
    Shape shape = shape_with_size(b->arena, rows->shape, last, count);
    Sym length = last_size(rows), sizes[] = {sym_product(b->table, rows->shape.sizes, last), length};
    if (shape_is_empty(shape) || length->range.maximum <= 1)
        return zeros_of(b, DTYPE_I64, shape);
    ir_require(b, sym_less_equal(length, ir_size(b, (int64_t)1 << LENGTH_BITS)),
               "cannot sort along a dimension of more than 2^%d elements", LENGTH_BITS);
    Value keys = sort_keys(b, ir_reshape(b, rows, ir_shape(b, sizes, 2)));
    if (descending)
        keys = ir_unary(b, OP_NOT, keys);

    /* Chunks of sqrt(length / count) make the two sorts of a selection equally long. */
    int64_t chunk_size = 1;
    if (sym_is_constant(count) && length->range.maximum > SHORT_ROW)
        chunk_size = (int64_t)sqrt((double)sym_typical(length) / (double)count->value);
    Value places = chunk_size >= 4 ? select_first(b, keys, count, chunk_size) : sort_first(b, keys, count);
    return ir_reshape(b, ir_cast(b, places, DTYPE_I64), shape);
}
