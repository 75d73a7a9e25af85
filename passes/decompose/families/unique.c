/* The distinct elements or slices of a tensor, by sorting them or by counting each value. */
#include "passes/decompose/algorithms/compaction.h"
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"
#include "passes/decompose/control/region.h"

static Value stable_order(const Call *call, Value keys)
{
    return datum_value(call->b,
                       ATEN(call, "sort.stable", keys, with_keyword("stable", of_bool(call->b, true))).items[1]);
}

typedef struct {
    const Call *call;
    Value rows;
} RowSort;

/* Stable sorts from the last column to the first leave the rows in lexicographic order. */
static Datum sort_by_column(const Loop *loop, Sym counter, const Datum *carried)
{
    const RowSort *sort = loop->context;
    Builder *b = sort->call->b;
    Value order = datum_value(b, carried[0]);
    Sym column = counter_from_end(loop, counter);
    Value keys = as_vector(b, sliced(b, sort->rows, 1, column, ir_size(b, 1)));
    return TUPLE(b, read_slices(b, order, 0, stable_order(sort->call, read_slices(b, keys, 0, order))));
}

static Value lexicographic_order(const Call *call, Value rows)
{
    Builder *b = call->b;
    if (sym_is(rows->shape.sizes[1], 1))
        return stable_order(call, as_vector(b, rows));
    Datum initial = fresh(b, counting(b, rows->shape.sizes[0]));
    Loop loop = {rows->shape.sizes[1], .initial = &initial, .carried_count = 1, .body = sort_by_column,
                 .context = &(RowSort){call, rows}};
    return datum_value(b, run_loop(b, &loop).items[0]);
}

/* True for each row that differs from the one before it, and for the first. */
static Value run_starts(Builder *b, Value rows)
{
    Value previous = padded_along(b, rows, 0, ir_size(b, 1), ir_size(b, -1), ir_integer(b, rows->dtype, 0));
    Value changes = ir_binary(b, OP_NOT_EQUAL, rows, previous);
    changes = ir_reduce(b, OP_OR, changes, only_axis(1), false);
    return either(b, changes, is_exactly(b, counting(b, rows->shape.sizes[0]), 0));
}

static Value run_lengths(Builder *b, Value starts, Sym total)
{
    Sym before = ir_size(b, -1), after = ir_size(b, 1);
    return ir_subtract(b, ir_pad(b, starts, &before, &after, ir_symbolic(b, DTYPE_I64, total)), starts);
}

enum { CONSECUTIVE, SORTED, SORTED_WITHOUT_COUNTS };
/* Integers are counted if there are so many for each value in their range, and the bins fit a core's cache. */
enum { ELEMENTS_PER_BIN = 2, MOST_BINS = 1 << 17, LEAST_COUNTED = 1024 };

/* What the call does not ask for is empty. */
typedef struct {
    Value values, inverse, counts;
    Value found; /* NULL, or how many of the values and counts matter */
} Distinct;

static bool wants(const Call *call, const char *name)
{
    return has_arg(call, "dim") || (has_arg(call, name) && arg_bool(call, name));
}

/* Of a vector whose elements lie in the `range` values from `least` on. */
static Distinct by_counting(const Call *call, Value x, Value least, Sym range)
{
    Builder *b = call->b;
    Value bins = ir_subtract(b, ir_cast(b, x, DTYPE_I64), least), none = counting(b, ir_size(b, 0));
    Value counts = zeros_of(b, DTYPE_I64, ir_shape(b, &range, 1));
    counts = write_places(b, counts, slice_places(b, counts->shape, 0, bins), ir_integer(b, DTYPE_I64, 1), OP_ADD);
    Value occur = is_above(b, counts, 0), places = true_positions_first(b, occur);
    Distinct result = {ir_cast(b, ir_add(b, places, least), x->dtype), none, none};
    result.found = true_count(b, occur);
    if (wants(call, "return_inverse"))
        result.inverse = read_slices(b, add_real(b, running_count(b, occur), -1), 0, bins);
    if (wants(call, "return_counts"))
        result.counts = read_slices(b, counts, 0, places);
    return result;
}

/* `pads` leaves the results as long as x, as a branch must. */
static Distinct by_sorting(const Call *call, Value x, int axis, bool pads)
{
    Builder *b = call->b;
    Sym sizes[] = {x->shape.sizes[axis], axes_elements(b, x->shape, ~only_axis(axis))};
    Value rows = ir_reshape(b, moved_axis(b, x, axis, 0), ir_shape(b, sizes, 2)), none = counting(b, ir_size(b, 0));
    bool sorts = call->variant != CONSECUTIVE && !shape_is_empty(rows->shape);
    if (sorts && dtype_is_integer(x->dtype) && !wants(call, "return_inverse")) {
        x = sorted_integers(b, x); /* nothing asks where they came from */
        rows = ir_reshape(b, x, rows->shape);
        sorts = false;
    }
    Value order = sorts ? lexicographic_order(call, rows) : counting(b, sizes[0]);
    Value flags = run_starts(b, read_slices(b, rows, 0, order));
    Value starts = pads ? true_positions_first(b, flags) : true_positions(b, flags);
    Distinct result = {read_slices(b, x, axis, read_slices(b, order, 0, starts)), none, none};
    if (wants(call, "return_inverse")) {
        Places places = slice_places(b, order->shape, 0, order);
        places.distinct = true;
        Value groups = add_real(b, running_count(b, flags), -1);
        result.inverse = write_places(b, ir_undefined(b, DTYPE_I64, order->shape), places, groups, OP_NONE);
    }
    if (pads) {
        result.found = true_count(b, flags);
        Value is_start = ir_binary(b, OP_LESS, counting(b, sizes[0]), result.found);
        starts = ir_select(b, is_start, starts, ir_symbolic(b, DTYPE_I64, sizes[0]));
    }
    if (wants(call, "return_counts"))
        result.counts = run_lengths(b, starts, sizes[0]);
    return result;
}

static Value lengthened(Builder *b, Value x, Sym length)
{
    return padded_along(b, x, 0, ir_size(b, 0), sym_subtract(length, x->shape.sizes[0]), ir_integer(b, x->dtype, 0));
}

static void yield_distinct(Builder *b, Distinct result)
{
    ir_close_block(b, (Value[]){result.values, result.inverse, result.counts, result.found}, 4);
}

/* The plan waits to read the range of the integers, or 0 if that is too wide to count. */
static Distinct by_range(const Call *call, Value x)
{
    Builder *b = call->b;
    Sym length = x->shape.sizes[0];
    Sym most_bins = sym_minimum(sym_divide_int(length, ELEMENTS_PER_BIN), ir_size(b, MOST_BINS));
    Value least = ir_cast(b, ir_reduce(b, OP_MINIMUM, x, only_axis(0), false), DTYPE_I64);
    Value most = ir_cast(b, ir_reduce(b, OP_MAXIMUM, x, only_axis(0), false), DTYPE_I64);
    Value span = ir_subtract(b, most, least), wraps = is_below(b, span, 0);
    Value fits = ir_binary(b, OP_LESS, span, ir_symbolic(b, DTYPE_I64, most_bins));
    span = only_where(b, except_where(b, span, wraps, -1), fits, -1);
    Sym range = ir_read(b, add_real(b, span, 1), "range", (SymRange){0, MOST_BINS}, 0);

    Block *counted = ir_open_block(b);
    Distinct result = by_counting(call, x, least, sym_maximum(range, ir_size(b, 1)));
    result.values = lengthened(b, result.values, length);
    if (wants(call, "return_counts"))
        result.counts = lengthened(b, result.counts, length);
    yield_distinct(b, result);
    Block *sorted = ir_open_block(b);
    yield_distinct(b, by_sorting(call, x, 0, true));
    Value branch = ir_if(b, sym_less(ir_size(b, 0), range), counted, sorted);
    return (Distinct){ir_result(b, branch, 0), ir_result(b, branch, 1), ir_result(b, branch, 2),
                      ir_result(b, branch, 3)};
}

static Distinct distinct_elements(const Call *call, Value x)
{
    Builder *b = call->b;
    if (call->variant == CONSECUTIVE || shape_is_empty(x->shape) || dtype_is_float(x->dtype))
        return by_sorting(call, x, 0, false);
    if (dtype_bytes(x->dtype) == 1)
        return by_counting(call, x, ir_integer(b, DTYPE_I64, scalar_lowest(x->dtype).integer),
                           ir_size(b, UINT8_MAX + 1));
    return x->shape.sizes[0]->range.maximum < LEAST_COUNTED ? by_sorting(call, x, 0, false) : by_range(call, x);
}

/* The results are always sorted, as PyTorch's are. */
static Datum unique(Builder *b, const Call *call)
{
    Value self = arg_value(call, "self");
    bool by_slices = has_arg(call, "dim");
    Distinct result = by_slices ? by_sorting(call, self, arg_axis(call, "dim", self->shape.rank), false)
                                : distinct_elements(call, as_vector(b, self));
    if (result.found) {
        Sym most = result.values->shape.sizes[0], zero = ir_size(b, 0);
        Sym count = ir_read(b, result.found, "count", (SymRange){0, most->range.maximum}, sym_typical(most));
        result.values = sliced(b, result.values, 0, zero, count);
        if (wants(call, "return_counts"))
            result.counts = sliced(b, result.counts, 0, zero, count);
    }
    if (!by_slices && wants(call, "return_inverse"))
        result.inverse = ir_reshape(b, result.inverse, self->shape);
    if (call->variant == SORTED_WITHOUT_COUNTS)
        return TUPLE(b, result.values, result.inverse);
    return TUPLE(b, result.values, result.inverse, result.counts);
}

#define EXTRAS "bool return_inverse=False, bool return_counts=False"

const AtenRow unique_rows[] = {
    {"_unique(Tensor self, bool sorted=True, bool return_inverse=False)", unique, SORTED_WITHOUT_COUNTS},
    {"_unique2(Tensor self, bool sorted=True, " EXTRAS ")", unique, SORTED},
    {"unique_dim(Tensor self, int dim, bool sorted=True, " EXTRAS ")", unique, SORTED},
    {"unique_consecutive(Tensor self, " EXTRAS ", int? dim=None)", unique, CONSECUTIVE},
    {"unique_dim_consecutive(Tensor self, int dim, " EXTRAS ")", unique, CONSECUTIVE},
    {0},
};
