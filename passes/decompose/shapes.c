#include "passes/decompose/shapes.h"

Axes only_axis(int axis)
{
    return (Axes)1 << axis;
}

Axes last_axis(Value x)
{
    return only_axis(x->shape.rank - 1);
}

Axes axes_from(int first, int rank)
{
    return only_axis(rank) - only_axis(first);
}

bool has_axis(Axes axes, int axis)
{
    return axes >> axis & 1;
}

Sym axes_elements(Builder *b, Shape shape, Axes axes)
{
    Sym elements = ir_size(b, 1);
    for (int d = 0; d < shape.rank; d++)
        if (has_axis(axes, d))
            elements = sym_multiply(elements, shape.sizes[d]);
    return elements;
}

Sym last_size(Value x)
{
    return x->shape.sizes[x->shape.rank - 1];
}

Shape shape_appended(Builder *b, Shape shape, Sym size)
{
    Domain domain = {0};
    domain_add_range(b, &domain, shape, 0, shape.rank, NULL);
    domain_add(b, &domain, size);
    return domain_shape(b, &domain);
}

Sym row_count(Value matrices)
{
    return matrices->shape.sizes[matrices->shape.rank - 2];
}

Sym column_count(Value matrices)
{
    return last_size(matrices);
}

Shape batch_of(Value matrices)
{
    return (Shape){matrices->shape.rank - 2, matrices->shape.sizes};
}

Shape matrices_shape(Builder *b, Shape batch, Sym rows, Sym columns)
{
    return shape_appended(b, shape_appended(b, batch, rows), columns);
}

Value with_batch(Builder *b, Value matrices, Shape batch)
{
    return ir_broadcast(b, matrices, matrices_shape(b, batch, row_count(matrices), column_count(matrices)));
}

Value transposed(Builder *b, Value matrices)
{
    return moved_axis(b, matrices, matrices->shape.rank - 1, matrices->shape.rank - 2);
}

Value identity_matrices(Builder *b, DType dtype, Shape shape)
{
    Sym at[MAXIMUM_RANK];
    shape_indices(shape, at);
    return ir_cast(b, ir_index(b, DTYPE_BOOL, shape, sym_equal(at[shape.rank - 2], at[shape.rank - 1])), dtype);
}

Value zeros_of(Builder *b, DType dtype, Shape shape)
{
    return ir_broadcast(b, ir_integer(b, dtype, 0), shape);
}

Value counting(Builder *b, Sym length)
{
    return ir_iota(b, ir_shape(b, &length, 1), 0);
}

Value as_vector(Builder *b, Value x)
{
    Sym elements = shape_elements(b->table, x->shape);
    return ir_reshape(b, x, ir_shape(b, &elements, 1));
}

Value moved_axis(Builder *b, Value x, int from, int to)
{
    int order[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++) {
        int other = d - (d > to);
        order[d] = d == to ? from : other + (other >= from);
    }
    return ir_permute(b, x, order);
}

Value unsqueezed(Builder *b, Value x, int axis)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    domain_add_range(b, &domain, x->shape, 0, axis, at);
    domain_add(b, &domain, ir_size(b, 1));
    domain_add_range(b, &domain, x->shape, axis, x->shape.rank, at);
    return ir_view(b, x, domain_shape(b, &domain), at);
}

Value at_least_rank(Builder *b, Value x, int rank)
{
    while (x->shape.rank < rank)
        x = unsqueezed(b, x, 0);
    return x;
}

Value at_least_1d(Builder *b, Value x)
{
    return at_least_rank(b, x, 1);
}

Value with_trailing(Builder *b, Value x, int count)
{
    for (int i = 0; i < count; i++)
        x = unsqueezed(b, x, x->shape.rank);
    return x;
}

Value sliced(Builder *b, Value x, int axis, Sym start, Sym length)
{
    return ir_slice(b, x, axis, start, length, ir_size(b, 1));
}

Value selected(Builder *b, Value x, int axis, Sym index)
{
    return tensor_read(b, tensor_select(b, tensor_create(b, x, NULL), axis, index));
}

Value rows_reversed(Builder *b, Value x)
{
    return ir_slice(b, x, 0, sym_add_int(x->shape.sizes[0], -1), x->shape.sizes[0], ir_size(b, -1));
}

Value previous_rows(Builder *b, Value x)
{
    Sym at[MAXIMUM_RANK];
    shape_indices(x->shape, at);
    at[0] = sym_maximum(sym_add_int(at[0], -1), ir_size(b, 0));
    return ir_view(b, x, x->shape, at);
}

Value repeated_in_runs(Builder *b, Value x, int axis, Sym run, Sym size)
{
    Shape shape = shape_with_size(b->arena, x->shape, axis, size);
    Sym at[MAXIMUM_RANK];
    shape_indices(shape, at);
    at[axis] = sym_divide(at[axis], run);
    return ir_view(b, x, shape, at);
}

Value padded_along(Builder *b, Value x, int axis, Sym before, Sym after, Value fill)
{
    Sym starts[MAXIMUM_RANK], ends[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++) {
        starts[d] = d == axis ? before : ir_size(b, 0);
        ends[d] = d == axis ? after : ir_size(b, 0);
    }
    return ir_pad(b, x, starts, ends, fill);
}

Value with_spare(Builder *b, Value x, int axis, Value fill)
{
    return padded_along(b, x, axis, ir_size(b, 0), ir_size(b, 1), fill);
}
