#include "passes/decompose/algorithms/places.h"

Value checked_index(Builder *b, Value index, Sym size, bool wraps)
{
    if (!dtype_is_integer(index->dtype))
        fail(b, "an index must have an integer type, got %s", dtype_name(index->dtype));
    return ir_checked_index(b, ir_cast(b, index, DTYPE_I64), size, wraps);
}

Value clamped_index(Builder *b, Value index, Sym size)
{
    Value last = ir_symbolic(b, DTYPE_I64, sym_add_int(size, -1));
    return binary_real(b, OP_MAXIMUM, ir_binary(b, OP_MINIMUM, ir_cast(b, index, DTYPE_I64), last), 0);
}

static Places block_places(Builder *b, Shape from, const Value *indices, bool checks)
{
    Places places = {0};
    Shape block = SCALAR_SHAPE;
    int first = -1, last = -1;
    for (int d = 0; d < from.rank; d++) {
        if (!indices[d])
            continue;
        block = ir_broadcast_shape(b, block, indices[d]->shape);
        first = first < 0 ? d : first;
        last = d;
        places.count++;
    }
    int leading = last - first + 1 == places.count ? first : 0;

    Domain domain = {0};
    Sym *at = NEW_ARRAY(b->arena, Sym, from.rank), *extents = NEW_ARRAY(b->arena, Sym, from.rank);
    domain_add_range(b, &domain, from, 0, leading, at);
    domain_add_range(b, &domain, block, 0, block.rank, NULL);
    for (int d = leading; d < from.rank; d++)
        if (!indices[d])
            at[d] = domain_add(b, &domain, from.sizes[d]);
    for (int d = 0, k = 0; d < from.rank; d++) {
        if (!indices[d])
            continue;
        extents[k] = from.sizes[d];
        at[d] = sym_index(domain.rank + k, extents[k]);
        Value index = checks ? checked_index(b, indices[d], extents[k], true) : indices[d];
        places.indices[k++] = with_trailing(b, index, domain.rank - leading - block.rank);
    }
    places.shape = domain_shape(b, &domain);
    places.map = (IndexMap){at, extents};
    places.distinct = sym_is(shape_elements(b->table, block), 1);
    return places;
}

Places select_places(Builder *b, Shape from, const Value *indices)
{
    return block_places(b, from, indices, true);
}

Places slice_places(Builder *b, Shape from, int axis, Value index)
{
    Value indices[MAXIMUM_RANK] = {0};
    indices[axis] = index;
    return block_places(b, from, indices, false);
}

static Places places_along(Builder *b, Shape from, int axis, Value index, Shape shape)
{
    Sym *at = NEW_ARRAY(b->arena, Sym, from.rank);
    for (int d = 0; d < from.rank; d++)
        at[d] = sym_is(from.sizes[d], 1) ? ir_size(b, 0) : sym_index(d, shape.sizes[d]);
    at[axis] = sym_index(from.rank, from.sizes[axis]);
    return (Places){shape, {at, from.sizes + axis}, {index}, 1};
}

Places element_places(Builder *b, Shape from, int axis, Value index)
{
    Places places = places_along(b, from, axis, index, index->shape);
    places.distinct = sym_is(index->shape.sizes[axis], 1);
    return places;
}

Places arg_slices(const Call *call, Shape from, bool wraps)
{
    Builder *b = call->b;
    Value index = arg_value(call, "index");
    require_rank(b, index, "index", 0, 1);
    int axis = arg_axis(call, "dim", from.rank);
    return slice_places(b, from, axis, checked_index(b, at_least_1d(b, index), from.sizes[axis], wraps));
}

Places arg_elements(const Call *call, Shape from)
{
    Builder *b = call->b;
    Value index = at_least_1d(b, arg_value(call, "index"));
    require_rank(b, index, "index", from.rank, from.rank);
    int axis = arg_axis(call, "dim", from.rank);
    for (int d = 0; d < from.rank; d++)
        if (d != axis)
            ir_require(b, sym_less_equal(index->shape.sizes[d], from.sizes[d]),
                       "the index is larger than the tensor in dimension %d", d);
    return element_places(b, from, axis, checked_index(b, index, from.sizes[axis], false));
}

Value read_places(Builder *b, Value x, Places places)
{
    return places.count ? ir_gather(b, x, places.shape, places.map, places.indices, places.count) : x;
}

Value write_places(Builder *b, Value x, Places places, Value values, Op combine)
{
    require_same_type(b, x, values);
    return ir_scatter(b, x, ir_broadcast(b, values, places.shape), places.map, places.indices, places.count,
                      op_for_dtype(combine, x->dtype), places.distinct);
}

Value read_slices(Builder *b, Value x, int axis, Value index)
{
    return read_places(b, x, slice_places(b, x->shape, axis, index));
}

Value read_along(Builder *b, Value x, int axis, Value index)
{
    Shape shape =
        shape_with_size(b->arena, x->shape, axis, index->shape.sizes[index->shape.rank - x->shape.rank + axis]);
    return read_places(b, x, places_along(b, x->shape, axis, index, shape));
}

Value combine_along(Builder *b, Value base, int axis, Value index, Value values, Op combine)
{
    return write_places(b, base, places_along(b, base->shape, axis, index, values->shape), values, combine);
}
