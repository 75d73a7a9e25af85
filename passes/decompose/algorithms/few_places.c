#include "passes/decompose/algorithms/few_places.h"

bool has_few_places(Value gradient, Value weight, Sym groups)
{
    Shape shape = gradient->shape;
    double places = likely_product(shape.sizes, 1) * likely_product(shape.sizes + 2, shape.rank - 2);
    bool is_constant = sym_is_constant(shape_elements(groups->table, shape));
    return sym_is(groups, 1) && is_constant && places > 0 && 2 * places <= (double)sym_likely(shape.sizes[1]) &&
           likely_product(weight->shape.sizes + 2, shape.rank - 2) > 1 && weight->shape.sizes[1]->range.minimum > 0;
}

static Value with_axis_moved(Builder *b, Value x, int from, int to)
{
    int order[MAXIMUM_RANK];
    for (int d = 0, next = 0; d < x->shape.rank; d++) {
        next += next == from;
        order[d] = d == to ? from : next++;
    }
    return ir_permute(b, x, order);
}

/* The weight's shape with all that a filter has as one dimension. */
static Shape filter_matrix(Builder *b, Shape weight)
{
    return ir_shape(b, (Sym[]){weight.sizes[0], sym_product(b->table, weight.sizes + 1, weight.rank - 1)}, 2);
}

Value correlate_few_places(Builder *b, Value x, Value gradient, const Window *window, Shape weight)
{
    int rank = window->rank, depth = rank + 1, order[MAXIMUM_RANK] = {1};
    for (int d = 0; d < rank; d++) {
        order[1 + d] = 2 + rank + d;
        order[depth + 1 + d] = 2 + d;
    }
    /* [channels, kernel..., batch, places...] */
    Value columns = ir_permute(b, window_view(b, window, x, ir_integer(b, x->dtype, 0)), order);
    Shape flat = {depth + 1, columns->shape.sizes + rank};
    columns = ir_reshape(b, columns, shape_with_size(b->arena, flat, 0, filter_matrix(b, weight).sizes[1]));
    Value y = ir_matmul(b, with_axis_moved(b, gradient, 1, 0), columns, 0, depth);
    return ir_reshape(b, ir_cast(b, y, x->dtype), weight);
}

/* Each patch's gradient, and then each element's sum over the patches that hold it. */
Value transpose_few_places(Builder *b, Value gradient, Value weight, const Window *window, Shape input)
{
    int rank = window->rank;
    Value columns = with_axis_moved(b, ir_reshape(b, weight, filter_matrix(b, weight->shape)), 1, 0);
    Value shares = ir_matmul(b, with_axis_moved(b, gradient, 1, rank + 1), columns, 0, 1);

    Domain domain = {0};
    Sym position[MAXIMUM_RANK], at[MAXIMUM_RANK], in_filter[MAXIMUM_RANK];
    at[0] = domain_add(b, &domain, input.sizes[0]);
    domain_add_range(b, &domain, input, 2, input.rank, position);
    in_filter[0] = domain_add(b, &domain, input.sizes[1]);
    Sym valid = window_add_covering(b, window, &domain, position + 2, at + 1, in_filter + 1);
    at[rank + 1] = sym_flatten(b->table, in_filter, weight->shape.sizes + 1, rank + 1);
    shares = ir_masked_view(b, shares, domain_shape(b, &domain), at, valid, ir_integer(b, shares->dtype, 0));
    Value sums = ir_reduce(b, OP_ADD, shares, axes_from(input.rank, domain.rank), false);
    return with_axis_moved(b, ir_cast(b, sums, gradient->dtype), rank + 1, 1);
}
