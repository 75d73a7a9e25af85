/* Stable sorts of any type, from the primitive that sorts i64 words. A word holds bits of a key above the element's
 * place, so no two are equal, and the sorted words give the places. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"

enum {
    KEY_BITS = 64 - SORT_LENGTH_BITS,
    LEAST_CHUNK = 4, /* shorter ones do not repay a second sort */
    VECTOR_CHUNK = 16,
};

static Value highest_key(Builder *b, Value keys)
{
    return ir_constant(b, keys->dtype, SCALAR_SHAPE, scalar_highest(keys->dtype));
}

static Value with_integer(Builder *b, Op op, Value x, int64_t y)
{
    return ir_binary(b, op, x, ir_integer(b, x->dtype, y));
}

Value sort_keys(Builder *b, Value x)
{
    DType dtype = dtype_bytes(x->dtype) == 8 ? DTYPE_I64 : DTYPE_I32;
    if (x->dtype == DTYPE_U32 || x->dtype == DTYPE_U64)
        return with_integer(b, OP_XOR, ir_bitcast(b, x, dtype), scalar_lowest(dtype).integer);
    if (!dtype_is_float(x->dtype))
        return ir_cast(b, x, dtype);
    x = ir_widen(b, x);
    Value magnitude = ir_bitcast(b, absolute(b, x), dtype), negative = is_below(b, x, 0), unordered = is_nan(b, x);
    Value keys = ir_select(b, negative, negated(b, magnitude), magnitude);
    return ir_select(b, unordered, highest_key(b, keys), keys);
}

/* The places of a matrix of keys in sorted order, by the keys' low KEY_BITS as a signed number. */
static Value order_of_low_bits(Builder *b, Value keys, Value is_sorted)
{
    Value above = with_integer(b, OP_SHIFT_LEFT, ir_cast(b, keys, DTYPE_I64), SORT_LENGTH_BITS);
    Value words = ir_sort(b, ir_binary(b, OP_OR, above, row_places(b, keys)), is_sorted);
    return with_integer(b, OP_AND, words, (INT64_C(1) << SORT_LENGTH_BITS) - 1);
}

/* What is left of the keys without that signed number. It is 0 for small keys of either sign. */
static Value high_bits(Builder *b, Value keys)
{
    return with_integer(b, OP_SHIFT_RIGHT, add_real(b, with_integer(b, OP_SHIFT_RIGHT, keys, KEY_BITS - 1), 1), 1);
}

/* Wide keys go by their low bits first, whose order the second sort keeps among equal high ones. Most integers are
 * small enough not to need it. */
static Value order_of(Builder *b, Value keys)
{
    Value by_low = order_of_low_bits(b, keys, NULL);
    if (keys->dtype == DTYPE_I32)
        return by_low;
    Value are_small = is_exactly(b, ir_reduce(b, OP_OR, high_bits(b, keys), axes_from(0, 2), false), 0);
    Value reordered = row_gather(b, keys, except_where(b, by_low, are_small, 0)); /* which then stays in the cache */
    return row_gather(b, by_low, order_of_low_bits(b, high_bits(b, reordered), are_small));
}

static Value first_in_order(Builder *b, Value keys, Sym count)
{
    return sliced(b, order_of(b, keys), 1, ir_size(b, 0), count);
}

typedef struct {
    Value keys;
    Sym count;
    int64_t chunk_size;
} Smallest;

static Value sort_whole_rows(Builder *b, const void *context)
{
    const Smallest *smallest = context;
    return first_in_order(b, smallest->keys, smallest->count);
}

static Value first_of_smallest(Builder *b, Value keys)
{
    Value is_least = ir_binary(b, OP_EQUAL, keys, ir_reduce(b, OP_MINIMUM, keys, only_axis(1), true));
    Value places = ir_cast(b, row_places(b, keys), DTYPE_I32);
    places = ir_select(b, is_least, places, highest_key(b, places));
    return ir_cast(b, ir_reduce(b, OP_MINIMUM, places, only_axis(1), true), DTYPE_I64);
}

static Value joined(Builder *b, Value chunks)
{
    const Sym *sizes = chunks->shape.sizes;
    return ir_reshape(b, chunks, ir_shape(b, (Sym[]){sizes[0], sym_multiply(sizes[1], sizes[2])}, 2));
}

/* The `count` smallest keys lie in the `count` chunks that have the smallest minima, so only those are sorted. The
 * filler sorts after every key, being largest and last. */
static Value sort_best_chunks(Builder *b, const void *context)
{
    const Smallest *smallest = context;
    Value keys = smallest->keys;
    Sym count = smallest->count, size = ir_size(b, smallest->chunk_size), length = last_size(keys);
    Sym sizes[] = {keys->shape.sizes[0], sym_maximum(sym_divide_up(length, size), count), size};
    Sym missing = sym_subtract(sym_multiply(sizes[1], size), length);
    Value padded = padded_along(b, keys, 1, ir_size(b, 0), missing, highest_key(b, keys));
    Value chunks = ir_reshape(b, padded, ir_shape(b, sizes, 3));

    Value chosen = first_in_order(b, ir_reduce(b, OP_MINIMUM, chunks, only_axis(2), false), count);
    chosen = ir_sort(b, chosen, NULL); /* back in the row's order, for ties */
    Value starts = unsqueezed(b, with_integer(b, OP_MULTIPLY, chosen, smallest->chunk_size), 2);
    Value candidates = joined(b, ir_add(b, starts, ir_iota(b, shape_with_size(b->arena, chunks->shape, 1, count), 2)));
    return row_gather(b, candidates, first_in_order(b, row_gather(b, padded, candidates), count));
}

/* Chunks of sqrt(length / count) make the two sorts equally long. 0 if there are to be none. */
static int64_t chunk_size_for(Sym length, Sym count)
{
    double ratio = (double)sym_likely(length) / fmax((double)sym_typical(count), 1);
    if (!sym_is_constant(length) && count != length)
        ratio = fmax(ratio, VECTOR_CHUNK * VECTOR_CHUNK);
    int64_t size = (int64_t)sqrt(ratio), power = LEAST_CHUNK;
    while (3 * power <= 2 * size)
        power *= 2;
    return size < LEAST_CHUNK ? 0 : power;
}

Value sorted_places(Builder *b, Value rows, Sym count, bool descending)
{
    Shape shape = shape_with_size(b->arena, rows->shape, rows->shape.rank - 1, count);
    Sym length = last_size(rows);
    if (shape_is_empty(shape) || length->range.maximum <= 1)
        return zeros_of(b, DTYPE_I64, shape);
    ir_require(b, sym_less_equal(length, ir_size(b, INT64_C(1) << SORT_LENGTH_BITS)),
               "cannot sort along a dimension of more than 2^%d elements", SORT_LENGTH_BITS);
    Value keys = sort_keys(b, rows_as_matrix(b, rows));
    Smallest smallest = {descending ? ir_unary(b, OP_NOT, keys) : keys, count, chunk_size_for(length, count)};
    if (sym_is(count, 1))
        return ir_reshape(b, first_of_smallest(b, smallest.keys), shape);
    Sym has_chunks =
        smallest.chunk_size ? sym_less_equal(sym_multiply_int(count, 2 * smallest.chunk_size), length) : ir_size(b, 0);
    return ir_reshape(b, by_method(b, has_chunks, sort_best_chunks, sort_whole_rows, &smallest), shape);
}

Value sorted_integers(Builder *b, Value rows)
{
    int64_t flipped = rows->dtype == DTYPE_U64 ? INT64_MIN : 0;
    Value words = with_integer(b, OP_XOR, ir_cast(b, rows_as_matrix(b, rows), DTYPE_I64), flipped);
    words = with_integer(b, OP_XOR, ir_sort(b, words, NULL), flipped);
    return ir_reshape(b, ir_cast(b, words, rows->dtype), rows->shape);
}

/* The places take only the bits that they need, which leaves at least 34 random ones. Where those are equal, the places
 * decide, and so they are scrambled by a product that another undoes. */
Value shuffled_places(Builder *b, Value bits)
{
    const int64_t scrambles = 0x9e3779b9, restores = 0x144cbc89;
    Value keys = rows_as_matrix(b, ir_bitcast(b, bits, DTYPE_I64));
    Value width = ir_symbolic(b, DTYPE_I64, powers_below(last_size(bits), 0, SORT_LENGTH_BITS));
    Value high = ir_binary(b, OP_SHIFT_LEFT, ir_integer(b, DTYPE_I64, -1), width), low = ir_unary(b, OP_NOT, high);
    Value places = ir_binary(b, OP_AND, with_integer(b, OP_MULTIPLY, row_places(b, keys), scrambles), low);
    Value words = ir_sort(b, ir_binary(b, OP_OR, ir_binary(b, OP_AND, keys, high), places), NULL);
    return as_vector(b, ir_binary(b, OP_AND, with_integer(b, OP_MULTIPLY, words, restores), low));
}
