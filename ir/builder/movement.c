/* Views and pads. */
#include "ir/builder/internal.h"

enum { LARGEST_COMPOSED_MAP = 1024 }; /* in index_work */

bool build_admit_axis(Builder *b, Value x, int axis)
{
    if (!builder_failed(b) && (axis < 0 || axis >= x->shape.rank))
        ir_error(b, "dimension %d is out of range for %s", axis, type_string(b->arena, x->dtype, x->shape));
    return !builder_failed(b);
}

/* The size of the expressions as trees, in which what the host computes counts as 1. Stops soon after `limit`. */
static int index_work(const Sym *expressions, int count, int limit)
{
    int work = 0;
    for (int k = 0; k < count && work <= limit; k++) {
        Sym a = expressions[k];
        work += 1 + (a->indices && a->kind != SYM_INDEX ? index_work(a->operands, a->count, limit - work - 1) : 0);
    }
    return work;
}

/* A view of a view or of an index, as one node. NULL if its expressions have outgrown the limit: each view in a chain
 * of reflections or shuffles can double them. */
static Value compose(Builder *b, Value x, Shape shape, const Sym *places)
{
    Value source = x->op == OP_VIEW ? x->operands.items[0] : NULL;
    const Sym *own = source ? x->map.coordinates : &x->expression;
    int count = source ? source->shape.rank : 1;
    Sym indices[MAXIMUM_RANK], composed[MAXIMUM_RANK] = {0};
    shape_indices(x->shape, indices);
    for (int d = 0; d < count; d++)
        composed[d] = sym_substitute(own[d], indices, places, x->shape.rank);
    if (index_work(composed, count, LARGEST_COMPOSED_MAP) > LARGEST_COMPOSED_MAP)
        return NULL;
    return source ? ir_view(b, source, shape, composed) : ir_index(b, x->dtype, shape, composed[0]);
}

/* The operand of a select by position, if these places all take that one; otherwise NULL. */
static Value chosen_operand(Value x, const Sym *places)
{
    if (x->op != OP_SELECT || x->operands.items[0]->op != OP_INDEX)
        return NULL;
    Sym indices[MAXIMUM_RANK];
    shape_indices(x->shape, indices);
    Sym condition = sym_substitute(x->operands.items[0]->expression, indices, places, x->shape.rank);
    return sym_is_constant(condition) ? x->operands.items[condition->value ? 1 : 2] : NULL;
}

Value ir_view(Builder *b, Value x, Shape shape, const Sym *coordinates)
{
    if (!build_admit_shape(b, shape))
        return build_harmless_value(b);
    if (x->op == OP_CONSTANT)
        return ir_constant(b, x->dtype, shape, x->constant);

    Sym indices[MAXIMUM_RANK], places[MAXIMUM_RANK];
    shape_indices(x->shape, indices);
    bool identity = shape_equal(x->shape, shape);
    for (int d = 0; d < x->shape.rank; d++) {
        places[d] = sym_is(indices[d], 0) ? indices[d] : coordinates[d];
        identity &= places[d] == indices[d];
    }
    if (identity)
        return x;
    if (shape_is_empty(shape) || shape_is_empty(x->shape))
        return build_zeros(b, x->dtype, shape);
    if (x->op == OP_UNDEFINED)
        return ir_undefined(b, x->dtype, shape);
    Value chosen = chosen_operand(x, places);
    if (chosen)
        return ir_view(b, chosen, shape, places);
    if (x->op == OP_VIEW || x->op == OP_INDEX) {
        Value composed = compose(b, x, shape, places);
        if (composed)
            return composed;
        x = ir_copy(b, x);
    }
    return build_add_node(b, (Node){OP_VIEW, .dtype = x->dtype, .shape = shape, .map = {places}}, &x, 1);
}

Value ir_reshape(Builder *b, Value x, Shape shape)
{
    if (!build_admit_shape(b, shape))
        return build_harmless_value(b);
    Shape from = x->shape;
    if (shape_equal(from, shape))
        return x;
    Sym same_count = sym_equal(shape_elements(b->table, from), shape_elements(b->table, shape));
    if (!sym_proves(same_count) && !ir_require(b, same_count, "cannot reshape %s to %s", shape_string(b->arena, from),
                                               shape_string(b->arena, shape)))
        return build_harmless_value(b);

    /* Dimensions that match at either end pass through, even those that may be empty. */
    Sym indices[MAXIMUM_RANK], coordinates[MAXIMUM_RANK];
    shape_indices(shape, indices);
    int first = 0, from_end = from.rank, end = shape.rank;
    for (; first < from_end && first < end && from.sizes[first] == shape.sizes[first]; first++)
        coordinates[first] = indices[first];
    while (first < from_end && first < end && from.sizes[from_end - 1] == shape.sizes[end - 1])
        coordinates[--from_end] = indices[--end];
    if (first < from_end) {
        Sym position =
            first < end ? sym_flatten(b->table, indices + first, shape.sizes + first, end - first) : ir_size(b, 0);
        sym_unflatten(position, from.sizes + first, from_end - first, coordinates + first);
    }
    return ir_view(b, x, shape, coordinates);
}

Value ir_permute(Builder *b, Value x, const int *order)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    Sym sizes[MAXIMUM_RANK] = {0}, coordinates[MAXIMUM_RANK] = {0};
    for (int d = 0; d < x->shape.rank; d++) {
        if (!build_admit_axis(b, x, order[d]) || coordinates[order[d]])
            return ir_error(b, "dimension %d appears twice in a permutation", order[d]);
        sizes[d] = x->shape.sizes[order[d]];
        coordinates[order[d]] = sym_index(d, sizes[d]);
    }
    return ir_view(b, x, (Shape){x->shape.rank, sizes}, coordinates);
}

static Value stretch(Builder *b, Value x, Shape shape, bool broadcasts)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    if (shape_equal(x->shape, shape))
        return x;
    int added = shape.rank - x->shape.rank;
    if (!build_admit_shape(b, shape) || added < 0 || (added && !broadcasts))
        return ir_error(b, "the shapes %s and %s differ in rank", shape_string(b->arena, x->shape),
                        shape_string(b->arena, shape));
    Sym coordinates[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++) {
        if (!broadcasts || !sym_is(x->shape.sizes[d], 1))
            build_agree_on_size(b, x->shape.sizes[d], shape.sizes[added + d], x->shape, shape);
        coordinates[d] = sym_index(added + d, shape.sizes[added + d]);
    }
    return ir_view(b, x, shape, coordinates);
}

Value ir_broadcast(Builder *b, Value x, Shape shape)
{
    return stretch(b, x, shape, true);
}

Value build_conform(Builder *b, Value x, Shape shape)
{
    return stretch(b, x, shape, false);
}

Value ir_slice(Builder *b, Value x, int axis, Sym start, Sym length, Sym step)
{
    if (!build_admit_axis(b, x, axis))
        return build_harmless_value(b);
    Sym coordinates[MAXIMUM_RANK];
    Shape shape = shape_with_size(b->arena, x->shape, axis, length);
    shape_indices(shape, coordinates);
    coordinates[axis] = sym_add(start, sym_multiply(step, sym_index(axis, length)));
    return ir_view(b, x, shape, coordinates);
}

Value ir_masked_view(Builder *b, Value x, Shape shape, const Sym *coordinates, Sym valid, Value fill)
{
    if (!build_admit_shape(b, shape))
        return build_harmless_value(b);
    if (sym_is(valid, 1))
        return ir_view(b, x, shape, coordinates);
    fill = ir_broadcast(b, ir_cast(b, fill, x->dtype), shape);
    if (sym_is(valid, 0) || shape_is_empty(x->shape))
        return fill;
    if (value_class(x) == CLASS_GENERATOR) {
        Value mask = ir_index(b, DTYPE_BOOL, shape, valid);
        Value inside = ir_view(b, x, shape, coordinates);
        if (value_class(inside) == CLASS_GENERATOR) /* which touches no memory where the mask is false */
            return ir_select(b, mask, inside, fill);
    }
    Node pad = {OP_PAD, .dtype = x->dtype, .shape = shape, .map = {coordinates, NULL, valid}};
    return build_add_node(b, pad, (Value[]){x, fill}, 2);
}

Sym build_is_within(Builder *b, Sym coordinate, Sym size)
{
    Sym from_start = sym_less_equal(ir_size(b, 0), coordinate);
    return sym_and(from_start, sym_less(coordinate, size));
}

Value ir_pad(Builder *b, Value x, const Sym *before, const Sym *after, Value fill)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    Sym sizes[MAXIMUM_RANK], coordinates[MAXIMUM_RANK], valid = ir_size(b, 1);
    for (int d = 0; d < x->shape.rank; d++) {
        Sym size = x->shape.sizes[d];
        sizes[d] = sym_add(sym_add(size, before[d]), after[d]);
        if (!sym_proves_nonnegative(sym_subtract(sizes[d], size)))
            ir_require(b, sym_less_equal(ir_size(b, 0), sizes[d]), "padding makes dimension %d of %s negative: %s", d,
                       shape_string(b->arena, x->shape), sym_string(sizes[d]));
        coordinates[d] = sym_subtract(sym_index(d, sizes[d]), before[d]);
        if (!sym_is(before[d], 0) || !sym_is(after[d], 0))
            valid = sym_and(valid, build_is_within(b, coordinates[d], size));
    }
    return ir_masked_view(b, x, (Shape){x->shape.rank, sizes}, coordinates, valid, fill);
}
