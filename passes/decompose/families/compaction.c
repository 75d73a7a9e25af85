/* Ops that keep the elements a mask picks. Where the number of those is a size, the plan waits to read it. */
#include "passes/decompose/algorithms/compaction.h"
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"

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
    {0},
};
