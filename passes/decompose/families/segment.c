/* Sequences of different lengths: padding them into a batch, and reducing the runs of one tensor. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"

static Datum pad_sequence(Builder *b, const Call *call)
{
    Datum sequences = arg(call, "sequences");
    if (!sequences.count)
        fail(b, "needs at least one sequence");
    bool on_left = arg_choice(call, "padding_side", "right|left");
    Value *rows = NEW_ARRAY(b->arena, Value, sequences.count);
    Sym zero = ir_size(b, 0), longest = zero;
    for (int i = 0; i < sequences.count; i++) {
        rows[i] = datum_as(b, sequences.items[i], sequences.items[0].tensor->dtype);
        require_rank(b, rows[i], "a sequence", 1, rows[0]->shape.rank ? rows[0]->shape.rank : 1);
        longest = sym_maximum(longest, rows[i]->shape.sizes[0]);
    }
    Shape first = rows[0]->shape;
    Value fill = arg_as(call, "padding_value", rows[0]->dtype);
    int axis = !arg_bool(call, "batch_first");
    for (int i = 0; i < sequences.count; i++) {
        Sym length = rows[i]->shape.sizes[0], missing = sym_subtract(longest, length);
        Value row = ir_broadcast(b, rows[i], shape_with_size(b->arena, first, 0, length));
        rows[i] =
            unsqueezed(b, padded_along(b, row, 0, on_left ? missing : zero, on_left ? zero : missing, fill), axis);
    }
    return fresh(b, ir_concat(b, rows, sequences.count, axis));
}

/* Where the segments start along the last dimension, and then where the last one ends. */
static Value segment_offsets(const Call *call, Value data, int axis)
{
    Builder *b = call->b;
    if (has_arg(call, "indices") || (!has_arg(call, "offsets") && !has_arg(call, "lengths")))
        fail(b, "needs 'lengths' or 'offsets', and takes no 'indices'");
    const char *name = has_arg(call, "offsets") ? "offsets" : "lengths";
    Value offsets = arg_integers(call, name), size = ir_symbolic(b, DTYPE_I64, data->shape.sizes[axis]);
    require_rank(b, offsets, name, axis + 1, axis + 1);
    for (int d = 0; d < axis; d++)
        require_equal(b, offsets->shape.sizes[d], data->shape.sizes[d], "the sizes of the data and of its segments");
    if (has_arg(call, "offsets")) {
        ir_require(b, sym_less(ir_size(b, 0), last_size(offsets)), "'offsets' must not be empty");
    } else {
        offsets = padded_along(b, offsets, axis, ir_size(b, 1), ir_size(b, 0), ir_integer(b, DTYPE_I64, 0));
        offsets = ir_scan(b, OP_ADD, offsets, axis);
    }
    Value end = sliced(b, offsets, axis, sym_add_int(last_size(offsets), -1), ir_size(b, 1));
    if (has_arg(call, "offsets") || arg_bool(call, "unsafe"))
        ir_keep(b, ir_check(b, end, ir_binary(b, OP_LESS_EQUAL, end, size), "the segments end past the data"));
    else
        ir_keep(b, ir_check(b, end, ir_binary(b, OP_EQUAL, end, size), "the lengths do not add up to the data's size"));
    Value before = padded_along(b, offsets, axis, ir_size(b, 1), ir_size(b, -1), ir_integer(b, DTYPE_I64, 0));
    Value in_order = ir_binary(b, OP_LESS_EQUAL, before, offsets);
    ir_keep(b, ir_check(b, offsets, in_order, "a segment has a negative length or offset"));
    return offsets;
}

/* A scatter into one slot for each segment, and one on either side for the elements outside them all. */
static Datum segment_reduce(Builder *b, const Call *call)
{
    enum { SUM, MEAN, PRODUCT, MAXIMUM, MINIMUM };
    static const Op combines[] = {OP_ADD, OP_ADD, OP_MULTIPLY, OP_MAXIMUM, OP_MINIMUM};
    static const double identities[] = {0, 0, 1, -INFINITY, INFINITY};
    int kind = arg_choice(call, "reduce", "sum|mean|prod|max|min|amax|amin");
    kind -= kind > MINIMUM ? 2 : 0;
    Value data = arg_wide(call, "data");
    require_rank(b, data, "data", 1, MAXIMUM_RANK);
    int axis = arg_axis(call, "axis", data->shape.rank), trailing = data->shape.rank - axis - 1;
    Value offsets = segment_offsets(call, data, axis);
    Value slot = search_sorted(b, offsets, ir_iota(b, (Shape){axis + 1, data->shape.sizes}, axis), SEARCH_RIGHT);
    Shape slots = shape_with_size(b->arena, data->shape, axis, sym_add_int(last_size(offsets), 1));
    Value result = ir_broadcast(b, arg_or(call, "initial", data->dtype, identities[kind]), slots);
    result = combine_along(b, result, axis, with_trailing(b, slot, trailing), data, combines[kind]);
    result = sliced(b, result, axis, ir_size(b, 1), sym_add_int(last_size(offsets), -1));
    if (kind == MEAN) {
        Value lengths = ir_cast(b, with_trailing(b, ATEN_VALUE(call, "diff", offsets), trailing), data->dtype);
        result = ir_divide(b, result, has_arg(call, "initial") ? binary_real(b, OP_MAXIMUM, lengths, 1) : lengths);
    }
    return fresh(b, ir_cast(b, result, arg_tensor(call, "data")->dtype));
}

const AtenRow segment_rows[] = {
    {"pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0.0, str padding_side='right')",
     pad_sequence},
    {"segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, Tensor? offsets=None, "
     "int axis=0, bool unsafe=False, Scalar? initial=None)",
     segment_reduce},
    {0},
};
