/* The element of a given rank in each row, by radix selection. Each trip of a loop counts the keys below three bounds,
 * which gives two more bits of the wanted key. Counting is a reduction, so it is vectorised, uses every thread on a
 * single row, and takes the same time whatever the values. */
#include "passes/decompose/algorithms/rows.h"
#include "passes/decompose/control/region.h"

enum {
    SORTED_LENGTH = 1024, /* up to this, sorting a row is quicker */
    DIGIT_BITS = 2,
    WORD_BITS = 32,
};

/* Of a matrix, with a column of ranks. */
typedef struct {
    Builder *b;
    Value keys, rank;
} Selection;

static Value integer(Builder *b, int64_t value)
{
    return ir_integer(b, DTYPE_I32, value);
}

static Datum find_digit(const Loop *loop, Sym counter, const Datum *carried)
{
    const Selection *selection = loop->context;
    Builder *b = selection->b;
    Value known = datum_value(b, carried[0]), next = known;
    Value shift = ir_symbolic(b, DTYPE_I32, sym_multiply_int(counter_from_end(loop, counter), DIGIT_BITS));
    for (int digit = 1; digit < 1 << DIGIT_BITS; digit++) {
        Value bound = ir_add(b, known, ir_binary(b, OP_SHIFT_LEFT, integer(b, digit), shift));
        Value below = ir_cast(b, ir_binary(b, OP_LESS, selection->keys, bound), DTYPE_I32);
        Value count = summed(b, below, only_axis(1), true);
        next = ir_select(b, ir_binary(b, OP_LESS_EQUAL, count, selection->rank), bound, next);
    }
    return TUPLE(b, next);
}

/* The i32 word of that rank, which is known to lie within `bits` bits above `least`. */
static Value select_word(Builder *b, Value words, Value rank, int64_t least, Sym bits)
{
    Datum initial = fresh(b, ir_broadcast(b, integer(b, least), rank->shape));
    Loop loop = {sym_divide_up_int(bits, DIGIT_BITS), .initial = &initial, .carried_count = 1, .body = find_digit,
                 .context = &(Selection){b, ir_copy(b, words), rank}};
    return datum_value(b, run_loop(b, &loop).items[0]);
}

/* `words` break the ties among the keys that equal `wanted`. The others go to the ends, so that the rank still holds.
 */
static Value among_equals(Builder *b, Value keys, Value wanted, Value words)
{
    Value least = integer(b, INT32_MIN), most = integer(b, INT32_MAX);
    Value end = ir_select(b, ir_binary(b, OP_LESS, keys, wanted), least, most);
    return ir_select(b, ir_binary(b, OP_EQUAL, keys, wanted), words, end);
}

static Value select_key(Builder *b, Value keys, Value rank)
{
    Sym bits = ir_size(b, WORD_BITS);
    if (keys->dtype == DTYPE_I32)
        return select_word(b, keys, rank, INT32_MIN, bits);
    Value highs = ir_cast(b, binary_real(b, OP_SHIFT_RIGHT, keys, WORD_BITS), DTYPE_I32);
    Value lows = binary_real(b, OP_XOR, ir_cast(b, keys, DTYPE_I32), INT32_MIN);
    Value high = select_word(b, highs, rank, INT32_MIN, bits);
    Value low = select_word(b, among_equals(b, highs, high, lows), rank, INT32_MIN, bits);
    low = add_real(b, ir_cast(b, low, DTYPE_I64), -(double)INT32_MIN);
    return ir_add(b, binary_real(b, OP_SHIFT_LEFT, ir_cast(b, high, DTYPE_I64), WORD_BITS), low);
}

static Value by_counting(Builder *b, const void *context)
{
    const Selection *selection = context;
    Sym length = last_size(selection->keys);
    ir_require(b, sym_less_equal(length, ir_size(b, INT32_MAX)),
               "cannot select along a dimension of 2^31 elements or more");
    Value keys = sort_keys(b, selection->keys), rank = ir_cast(b, selection->rank, DTYPE_I32);
    Value key = select_key(b, keys, rank), places = ir_cast(b, row_places(b, keys), DTYPE_I32);
    /* From the lowest i32, no bound overflows. */
    places = among_equals(b, keys, key, add_real(b, places, INT32_MIN));
    Value place = select_word(b, places, rank, INT32_MIN, powers_below(length, 0, WORD_BITS - 1));
    return add_real(b, ir_cast(b, place, DTYPE_I64), -(double)INT32_MIN);
}

static Value by_sorting(Builder *b, const void *context)
{
    const Selection *selection = context;
    return row_gather(b, sorted_places(b, selection->keys, last_size(selection->keys), false), selection->rank);
}

Value selected_places(Builder *b, Value rows, Value rank)
{
    Shape shape = shape_with_size(b->arena, rows->shape, rows->shape.rank - 1, ir_size(b, 1));
    if (shape_is_empty(shape))
        return zeros_of(b, DTYPE_I64, shape);
    Selection selection = {b, rows_as_matrix(b, rows), NULL};
    selection.rank = rows_as_matrix(b, ir_broadcast(b, rank, shape));
    Sym is_short = sym_less_equal(last_size(rows), ir_size(b, SORTED_LENGTH));
    return ir_reshape(b, by_method(b, is_short, by_sorting, by_counting, &selection), shape);
}
