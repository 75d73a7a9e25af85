#include "passes/decompose/tensors/pairs.h"

#include "passes/decompose/formula.h"
#include "passes/decompose/shapes.h"

/* Parts that are views of one value, a constant step apart, are one view of it. NULL for any others. */
static Value joined_views(Builder *b, Complex z, Shape shape, Sym part)
{
    if (z.re->op != OP_VIEW || z.im->op != OP_VIEW || z.re->operands.items[0] != z.im->operands.items[0])
        return NULL;
    Value source = z.re->operands.items[0];
    Sym at[MAXIMUM_RANK];
    for (int d = 0; d < source->shape.rank; d++) {
        Sym step = sym_subtract(z.im->map.coordinates[d], z.re->map.coordinates[d]);
        if (!sym_is_constant(step))
            return NULL;
        at[d] = sym_add(z.re->map.coordinates[d], sym_multiply(step, part));
    }
    return ir_view(b, source, shape, at);
}

Value pairs_of(Builder *b, Complex z)
{
    Shape each = ir_broadcast_shape(b, z.re->shape, z.im->shape), shape = shape_appended(b, each, ir_size(b, 2));
    z.re = ir_broadcast(b, z.re, each);
    z.im = ir_broadcast(b, z.im, each);
    Sym at[MAXIMUM_RANK];
    shape_indices(shape, at);
    Value joined = joined_views(b, z, shape, at[each.rank]);
    if (joined)
        return joined;
    Value is_real = ir_index(b, DTYPE_BOOL, shape, sym_less(at[each.rank], ir_size(b, 1)));
    Value re = ir_view(b, z.re, shape, at);
    return ir_select(b, is_real, re, ir_view(b, z.im, shape, at));
}

Complex parts_of(Builder *b, Value pairs)
{
    Value re = selected(b, pairs, pairs->shape.rank - 1, ir_size(b, 0));
    return (Complex){re, selected(b, pairs, pairs->shape.rank - 1, ir_size(b, 1))};
}

Value cast_elements(Builder *b, Value x, DType from, DType to)
{
    DType part = dtype_part(to);
    if (from == to || (!dtype_is_complex(from) && !dtype_is_complex(to)))
        return ir_cast(b, x, part);
    Complex z = dtype_is_complex(from) ? parts_of(b, x) : (Complex){x, ir_integer(b, part, 0)};
    z.re = ir_cast(b, z.re, part);
    if (!dtype_is_complex(to) && to != DTYPE_BOOL)
        return z.re;
    z.im = ir_cast(b, z.im, part);
    return to == DTYPE_BOOL ? either(b, z.re, z.im) : pairs_of(b, z);
}

const Sym *pair_strides(Builder *b, const Sym *strides, int rank)
{
    if (!strides)
        return NULL;
    Sym *doubled = NEW_ARRAY(b->arena, Sym, rank + 1);
    for (int d = 0; d < rank; d++)
        doubled[d] = sym_multiply_int(strides[d], 2);
    doubled[rank] = ir_size(b, 1);
    return doubled;
}

Tensor *tensor_create_as(Builder *b, Value value, DType dtype, const Sym *strides)
{
    if (!dtype_is_complex(dtype))
        return tensor_create(b, value, strides);
    return view_as_complex(b, tensor_create(b, value, pair_strides(b, strides, value->shape.rank - 1)));
}

void place_storage(Builder *b, const Tensor *tensor, Sym offset)
{
    bool is_complex = dtype_is_complex(tensor->dtype);
    tensor->storage->strides = is_complex ? pair_strides(b, tensor->strides, tensor->shape.rank) : tensor->strides;
    tensor->storage->offset = is_complex ? sym_multiply_int(offset, 2) : offset;
}

/* At a position that no dimension has. */
Sym part_variable(Builder *b)
{
    return sym_index(MAXIMUM_RANK, ir_size(b, 2));
}

/* An alias in whose coordinates one variable takes the place of another. */
static Tensor *renamed(Builder *b, const Tensor *tensor, Sym from, Sym to)
{
    Tensor *view = tensor_alias(b, tensor);
    view->is_negated = false;
    if (tensor->coordinates) {
        int rank = tensor->storage->value->shape.rank;
        Sym *coordinates = NEW_ARRAY(b->arena, Sym, rank);
        for (int d = 0; d < rank; d++)
            coordinates[d] = sym_substitute(tensor->coordinates[d], &from, &to, 1);
        view->coordinates = coordinates;
    }
    return view;
}

static const Overshoot *rescaled(Builder *b, const Overshoot *overshoot, Sym (*scale)(Sym, int64_t))
{
    if (!overshoot)
        return NULL;
    Overshoot total = {ir_size(b, 0)};
    for (; overshoot; overshoot = overshoot->earlier)
        total.elements = sym_add(total.elements, scale(overshoot->elements, 2));
    return COPY_ARRAY(b->arena, Overshoot, &total, 1);
}

Tensor *view_as_pairs(Builder *b, const Tensor *tensor)
{
    Shape shape = shape_appended(b, tensor->shape, ir_size(b, 2));
    Tensor *view = renamed(b, tensor, part_variable(b), sym_index(tensor->shape.rank, ir_size(b, 2)));
    view->dtype = dtype_part(tensor->dtype);
    view->shape = shape;
    view->strides = pair_strides(b, tensor->strides, tensor->shape.rank);
    view->overshoot = rescaled(b, tensor->overshoot, sym_multiply_int);
    return view;
}

Tensor *view_as_complex(Builder *b, const Tensor *pairs)
{
    int rank = pairs->shape.rank - 1;
    Tensor *view = renamed(b, pairs, sym_index(rank, ir_size(b, 2)), part_variable(b));
    view->dtype = dtype_complex_of(pairs->dtype);
    view->shape.rank = rank;
    view->overshoot = rescaled(b, pairs->overshoot, sym_divide_int);
    if (pairs->strides) {
        Sym *strides = NEW_ARRAY(b->arena, Sym, rank);
        for (int d = 0; d < rank; d++)
            strides[d] = sym_divide_int(pairs->strides[d], 2);
        view->strides = strides;
    }
    return view;
}

Value apply_lazy_negation(Builder *b, const Tensor *tensor, Value value)
{
    if (!tensor->is_negated)
        return value;
    if (!dtype_is_complex(tensor->dtype))
        return negated(b, value);
    Complex z = parts_of(b, value);
    return pairs_of(b, (Complex){z.re, negated(b, z.im)});
}
