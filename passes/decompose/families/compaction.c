/* Ops that keep the elements a mask picks. Where the number of those is a size, the plan waits to read it. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"
#include "passes/decompose/control/region.h"

static Value running_count(Builder *b, Value flags)
{
    return ir_scan(b, OP_ADD, ir_cast(b, flags, DTYPE_I64), 0);
}

static Value true_count(Builder *b, Value flags)
{
    return summed(b, ir_cast(b, flags, DTYPE_I64), only_axis(0), false);
}

/* The positions of the true elements of a vector, then those of the false ones. Placing both makes the scatter a
 * permutation, whose writes can run in parallel. */
static Value true_positions_first(Builder *b, Value flags)
{
    Value position = ir_iota(b, flags->shape, 0), seen = running_count(b, flags);
    Value among_true = add_real(b, seen, -1), total = true_count(b, flags);
    Value among_false = ir_add(b, total, ir_subtract(b, position, seen));
    Places places = slice_places(b, flags->shape, 0, ir_select(b, flags, among_true, among_false));
    places.distinct = true;
    return write_places(b, ir_undefined(b, DTYPE_I64, flags->shape), places, position, OP_NONE);
}

static Value true_positions(Builder *b, Value flags)
{
    Sym length = flags->shape.sizes[0];
    if (sym_is(length, 0))
        return zeros_of(b, DTYPE_I64, flags->shape);
    Value positions = true_positions_first(b, flags);
    Sym count = ir_read(b, true_count(b, flags), "count", (SymRange){0, length->range.maximum}, sym_typical(length));
    return sliced(b, positions, 0, ir_size(b, 0), count);
}

/* [positions, rank]: the coordinates of row-major positions. */
static Value coordinates_of(Builder *b, Value positions, Shape shape)
{
    Sym sizes[] = {positions->shape.sizes[0], ir_size(b, shape.rank)};
    Shape result_shape = ir_shape(b, sizes, 2);
    Value result = zeros_of(b, DTYPE_I64, result_shape), column = ir_iota(b, result_shape, 1);
    positions = with_trailing(b, positions, 1);
    for (int d = shape.rank - 1; d >= 0; d--) {
        Value size = ir_symbolic(b, DTYPE_I64, shape.sizes[d]);
        Value coordinate = d ? ir_binary(b, OP_REMAINDER, positions, size) : positions;
        result = ir_select(b, is_exactly(b, column, d), coordinate, result);
        positions = ir_divide(b, positions, size);
    }
    return result;
}

static Datum nonzero(Builder *b, const Call *call)
{
    Value mask = arg_as(call, "self", DTYPE_BOOL);
    Value result = coordinates_of(b, true_positions(b, as_vector(b, mask)), mask->shape);
    return of_tensor(b, tensor_create(b, result, dense_strides(b, result->shape, (const int[]){1, 0})));
}

static Datum nonzero_tuple(Builder *b, const Call *call)
{
    return ATEN(call, "unbind", ATEN(call, "nonzero", at_least_1d(b, datum_value(b, call->arguments[0]))), 1);
}

static Datum nonzero_static(Builder *b, const Call *call)
{
    Value mask = arg_as(call, "self", DTYPE_BOOL), flags = as_vector(b, mask), zero = ir_integer(b, DTYPE_I64, 0);
    Sym size = arg_size(call, "size"), none = ir_size(b, 0), more = sym_subtract(size, flags->shape.sizes[0]);
    Value positions =
        shape_is_empty(flags->shape) ? zeros_of(b, DTYPE_I64, flags->shape) : true_positions_first(b, flags);
    Value result = coordinates_of(b, ir_pad(b, positions, &none, &more, zero), mask->shape);
    Value row = with_trailing(b, counting(b, size), 1);
    Value found = ir_binary(b, OP_LESS, row, true_count(b, flags));
    return fresh(b, ir_select(b, found, result, arg_value(call, "fill_value")));
}

/* The mask as a vector, after it and *x have been broadcast to one shape. */
static Value arg_flags(const Call *call, Value *x)
{
    Builder *b = call->b;
    Value mask = arg_mask(call);
    *x = ir_broadcast(b, *x, ir_broadcast_shape(b, (*x)->shape, mask->shape));
    return as_vector(b, ir_broadcast(b, mask, (*x)->shape));
}

static Datum masked_select(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), positions = true_positions(b, arg_flags(call, &x));
    return fresh(b, read_slices(b, as_vector(b, x), 0, positions));
}

static Datum masked_scatter(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), flags = arg_flags(call, &x), source = as_vector(b, arg_value(call, "source"));
    require_same_type(b, x, source);
    Value zero = ir_integer(b, DTYPE_I64, 0), available = ir_symbolic(b, DTYPE_I64, source->shape.sizes[0]);
    Value seen = running_count(b, flags);
    Value index = ir_binary(b, OP_MAXIMUM, add_real(b, ir_binary(b, OP_MINIMUM, seen, available), -1), zero);
    index = ir_check(b, index, ir_binary(b, OP_LESS_EQUAL, seen, available),
                     "the source has fewer elements than the mask has true ones");
    if (source->shape.sizes[0]->range.minimum < 1)
        source = with_spare(b, source, 0, zero);
    Value picked = read_slices(b, source, 0, index);
    return fresh(b, ir_reshape(b, ir_select(b, flags, picked, as_vector(b, x)), x->shape));
}

static Datum masked_select_backward(Builder *b, const Call *call)
{
    Value zeros = zeros_of(b, arg_tensor(call, "grad")->dtype, arg_tensor(call, "input")->shape);
    return ATEN(call, "masked_scatter", zeros, arg(call, "mask"), arg(call, "grad"));
}

/* The picked elements of the gradient, then zeros. */
static Datum masked_scatter_backward(Builder *b, const Call *call)
{
    Value gradient = arg_value(call, "grad_output"), flags = arg_flags(call, &gradient);
    Value zero = ir_integer(b, gradient->dtype, 0);
    Shape shape = arg_shape(call, "sizes");
    if (shape_is_empty(flags->shape))
        return fresh(b, zeros_of(b, gradient->dtype, shape));
    Value order = true_positions_first(b, flags), picked = read_slices(b, flags, 0, order);
    Value packed = ir_select(b, picked, read_slices(b, as_vector(b, gradient), 0, order), zero);
    Sym none = ir_size(b, 0), more = sym_subtract(shape_elements(b->table, shape), flags->shape.sizes[0]);
    return fresh(b, ir_reshape(b, ir_pad(b, packed, &none, &more, zero), shape));
}

static Datum combinations(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", 1, 1);
    int64_t count = arg_int(call, "r");
    if (count < 0)
        fail(b, "r must not be negative");
    if (!count)
        return fresh(b, sliced(b, x, 0, ir_size(b, 0), ir_size(b, 0)));
    Domain domain = {0};
    Sym ordered = ir_size(b, 1), previous = domain_add(b, &domain, x->shape.sizes[0]);
    for (int64_t k = 1; k < count; k++) {
        Sym next = domain_add(b, &domain, x->shape.sizes[0]);
        ordered = sym_and(ordered, (arg_bool(call, "with_replacement") ? sym_less_equal : sym_less)(previous, next));
        previous = next;
    }
    Value index = ATEN_VALUE(call, "nonzero", ir_index(b, DTYPE_BOOL, domain_shape(b, &domain), ordered));
    return fresh(b, read_slices(b, x, 0, index));
}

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

/* Bytes have few enough values to count each. */
static Datum unique_bytes(Builder *b, const Call *call, Value self)
{
    int64_t lowest = scalar_lowest(self->dtype).integer;
    Sym kinds = ir_size(b, UINT8_MAX + 1);
    Value bins = add_real(b, ir_cast(b, self, DTYPE_I64), (double)-lowest);
    Value counts = zeros_of(b, DTYPE_I64, ir_shape(b, &kinds, 1)), none = counting(b, ir_size(b, 0));
    counts = write_places(b, counts, slice_places(b, counts->shape, 0, bins), ir_integer(b, DTYPE_I64, 1), OP_ADD);
    Value occur = is_above(b, counts, 0), found = true_positions(b, occur), inverse = none;
    Value values = ir_cast(b, add_real(b, found, (double)lowest), self->dtype);
    if (arg_bool(call, "return_inverse"))
        inverse = read_slices(b, add_real(b, running_count(b, occur), -1), 0, bins);
    if (call->variant == SORTED_WITHOUT_COUNTS)
        return TUPLE(b, values, inverse);
    return TUPLE(b, values, inverse, arg_bool(call, "return_counts") ? read_slices(b, counts, 0, found) : none);
}

/* The results are always sorted, as PyTorch's are. */
static Datum unique(Builder *b, const Call *call)
{
    Value self = arg_value(call, "self");
    bool by_slices = has_arg(call, "dim");
    int axis = by_slices ? arg_axis(call, "dim", self->shape.rank) : 0;
    Value x = by_slices ? self : as_vector(b, self);
    Sym sizes[] = {x->shape.sizes[axis], axes_elements(b, x->shape, ~only_axis(axis))}, zero = ir_size(b, 0);
    Value rows = ir_reshape(b, moved_axis(b, x, axis, 0), ir_shape(b, sizes, 2));
    bool sorts = call->variant != CONSECUTIVE && !shape_is_empty(rows->shape);
    if (sorts && !by_slices && dtype_bytes(x->dtype) == 1 && !dtype_is_float(x->dtype))
        return unique_bytes(b, call, self);
    if (sorts && !by_slices && dtype_is_integer(x->dtype) && !arg_bool(call, "return_inverse")) {
        x = sorted_integers(b, x); /* nothing asks where they came from */
        rows = ir_reshape(b, x, rows->shape);
        sorts = false;
    }
    Value order = sorts ? lexicographic_order(call, rows) : counting(b, sizes[0]);

    Value flags = run_starts(b, read_slices(b, rows, 0, order)), starts = true_positions(b, flags);
    Value values = read_slices(b, x, axis, read_slices(b, order, 0, starts));
    Value inverse = counting(b, zero), counts = inverse;
    if (by_slices || arg_bool(call, "return_inverse")) {
        Places places = slice_places(b, order->shape, 0, order);
        places.distinct = true;
        Value groups = add_real(b, running_count(b, flags), -1);
        inverse = write_places(b, ir_undefined(b, DTYPE_I64, order->shape), places, groups, OP_NONE);
        inverse = by_slices ? inverse : ir_reshape(b, inverse, self->shape);
    }
    if (by_slices || arg_bool(call, "return_counts"))
        counts = run_lengths(b, starts, sizes[0]);
    return call->variant == SORTED_WITHOUT_COUNTS ? TUPLE(b, values, inverse) : TUPLE(b, values, inverse, counts);
}

#define EXTRAS "bool return_inverse=False, bool return_counts=False"

const AtenRow compaction_rows[] = {
    {"nonzero argwhere(Tensor self)", nonzero},
    {"nonzero_numpy(Tensor self)", nonzero_tuple},
    {"where(Tensor condition)", nonzero_tuple},
    {"nonzero_static(Tensor self, *, SymInt size, int fill_value=-1)", nonzero_static},
    {"masked_select(Tensor self, Tensor mask)", masked_select},
    {"masked_select_backward(Tensor grad, Tensor input, Tensor mask)", masked_select_backward},
    {"masked_scatter(Tensor self, Tensor mask, Tensor source)", masked_scatter},
    {"masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes)", masked_scatter_backward},
    {"combinations(Tensor self, int r=2, bool with_replacement=False)", combinations},
    {"_unique(Tensor self, bool sorted=True, bool return_inverse=False)", unique, SORTED_WITHOUT_COUNTS},
    {"_unique2(Tensor self, bool sorted=True, " EXTRAS ")", unique, SORTED},
    {"unique_dim(Tensor self, int dim, bool sorted=True, " EXTRAS ")", unique, SORTED},
    {"unique_consecutive(Tensor self, " EXTRAS ", int? dim=None)", unique, CONSECUTIVE},
    {"unique_dim_consecutive(Tensor self, int dim, " EXTRAS ")", unique, CONSECUTIVE},
    {0},
};
