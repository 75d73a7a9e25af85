/* Views, pads and concatenation. */
#include "ir/build/internal.h"

enum { MOST_PADDED_PIECES = 4 };

bool build_admit_axis(Builder *b, Value x, int axis)
{
    if (!builder_failed(b) && (axis < 0 || axis >= x->shape.rank))
        ir_error(b, "dimension %d is out of range for %s", axis, type_string(b->arena, x->dtype, x->shape));
    return !builder_failed(b);
}

Value ir_view(Builder *b, Value x, Shape shape, const Sym *coordinates)
{
    if (!build_admit_shape(b, shape))
        return build_harmless_value(b);
    if (x->op == OP_CONSTANT)
        return ir_constant(b, x->dtype, shape, x->constant);

    int rank = x->shape.rank;
    Sym indices[MAXIMUM_RANK], places[MAXIMUM_RANK];
    shape_indices(x->shape, indices);
    bool identity = shape_equal(x->shape, shape);
    for (int d = 0; d < rank; d++) {
        places[d] = sym_is(indices[d], 0) ? indices[d] : coordinates[d];
        identity &= places[d] == indices[d];
    }
    if (identity)
        return x;
    if (shape_is_empty(shape) || shape_is_empty(x->shape))
        return build_zeros(b, x->dtype, shape);
    if (x->op == OP_UNDEFINED)
        return ir_undefined(b, x->dtype, shape);
    if (x->op == OP_INDEX)
        return ir_index(b, x->dtype, shape, sym_substitute(x->expression, indices, places, rank));
    if (x->op != OP_VIEW)
        return build_add_node(b, (Node){OP_VIEW, .dtype = x->dtype, .shape = shape, .map = {places}}, &x, 1);

    Value source = x->operands.items[0];
    Sym composed[MAXIMUM_RANK];
    for (int d = 0; d < source->shape.rank; d++)
        composed[d] = sym_substitute(x->map.coordinates[d], indices, places, rank);
    return ir_view(b, source, shape, composed);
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
        return ir_select(b, mask, ir_view(b, x, shape, coordinates), fill);
    }
    Node pad = {OP_PAD, .dtype = x->dtype, .shape = shape, .map = {coordinates, NULL, valid}};
    return build_add_node(b, pad, (Value[]){x, fill}, 2);
}

static Sym is_within(Builder *b, Sym coordinate, Sym size)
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
            valid = sym_and(valid, is_within(b, coordinates[d], size));
    }
    return ir_masked_view(b, x, (Shape){x->shape.rank, sizes}, coordinates, valid, fill);
}

/* Writes the result's sizes, and returns how many pieces hold something along the axis. */
static int measure_pieces(Builder *b, const Value *pieces, int count, int axis, Sym *sizes)
{
    Value first = pieces[0];
    int filled = 0;
    for (int d = 0; d < first->shape.rank; d++)
        sizes[d] = d == axis ? ir_size(b, 0) : first->shape.sizes[d];
    for (int k = 0; k < count; k++) {
        Shape shape = pieces[k]->shape;
        if (pieces[k]->dtype != first->dtype || shape.rank != first->shape.rank) {
            ir_error(b, "cannot concatenate %s and %s", type_string(b->arena, first->dtype, first->shape),
                     type_string(b->arena, pieces[k]->dtype, shape));
            return 0;
        }
        for (int d = 0; d < shape.rank; d++)
            sizes[d] = d == axis ? sym_add(sizes[d], shape.sizes[d])
                                 : build_agree_on_size(b, sizes[d], shape.sizes[d], first->shape, shape);
        filled += !sym_is(shape.sizes[axis], 0);
    }
    return filled;
}

/* Each pad has its whole mask, so the order in which they nest does not matter. */
static Value pad_piece(Builder *b, Value others, Value piece, int axis, Sym start)
{
    Sym coordinates[MAXIMUM_RANK];
    shape_indices(others->shape, coordinates);
    coordinates[axis] = sym_subtract(sym_index(axis, others->shape.sizes[axis]), start);
    Sym valid = is_within(b, coordinates[axis], piece->shape.sizes[axis]);
    return ir_masked_view(b, piece, others->shape, coordinates, valid, others);
}

static Value scatter_piece(Builder *b, Value others, Value piece, int axis, Sym start)
{
    Sym coordinates[MAXIMUM_RANK];
    shape_indices(piece->shape, coordinates);
    coordinates[axis] = sym_add(sym_index(axis, piece->shape.sizes[axis]), start);
    return ir_scatter(b, others, piece, (IndexMap){coordinates}, NULL, 0, OP_NONE, true);
}

static bool is_shifted(Value first, Value piece, const Sym *steps, int times)
{
    bool shifted = piece->op == OP_VIEW && piece->operands.items[0] == first->operands.items[0] &&
                   shape_equal(piece->shape, first->shape);
    for (int d = 0; shifted && d < first->operands.items[0]->shape.rank; d++)
        shifted = sym_is_constant(steps[d]) &&
                  piece->map.coordinates[d] == sym_add(first->map.coordinates[d], sym_multiply_int(steps[d], times));
    return shifted;
}

/* The leading pieces as one view, if they are evenly spaced views of one value. Gives how many it took. */
static int join_views(Builder *b, const Value *pieces, int count, int axis, Value *joined)
{
    Value first = *joined = pieces[0];
    if (count < 2 || first->op != OP_VIEW || axis >= first->shape.rank || pieces[1]->op != OP_VIEW ||
        pieces[1]->operands.items[0] != first->operands.items[0])
        return 1;
    Value source = first->operands.items[0];
    Sym steps[MAXIMUM_RANK], coordinates[MAXIMUM_RANK], length = first->shape.sizes[axis];
    for (int d = 0; d < source->shape.rank; d++)
        steps[d] = sym_subtract(pieces[1]->map.coordinates[d], first->map.coordinates[d]);
    int taken = 1;
    while (taken < count && is_shifted(first, pieces[taken], steps, taken))
        taken++;
    if (taken == 1)
        return 1;
    Shape shape = shape_with_size(b->arena, first->shape, axis, sym_multiply_int(length, taken));
    Sym own = sym_index(axis, length), piece, within;
    sym_divmod(sym_index(axis, shape.sizes[axis]), length, &piece, &within);
    for (int d = 0; d < source->shape.rank; d++)
        coordinates[d] =
            sym_add(sym_substitute(first->map.coordinates[d], &own, &within, 1), sym_multiply(piece, steps[d]));
    *joined = ir_view(b, source, shape, coordinates);
    return taken;
}

Value ir_concat(Builder *b, const Value *pieces, int count, int axis)
{
    if (count < 1 || !build_admit_axis(b, pieces[0], axis))
        return ir_error(b, "there is nothing to concatenate");
    if (count > MOST_PADDED_PIECES) { /* as when the rows of a loop's result are stacked again */
        Value *joined = NEW_ARRAY(b->arena, Value, count);
        int joined_count = 0;
        for (int k = 0; k < count; joined_count++)
            k += join_views(b, pieces + k, count - k, axis, &joined[joined_count]);
        pieces = joined;
        count = joined_count;
    }
    Sym sizes[MAXIMUM_RANK];
    bool pads = measure_pieces(b, pieces, count, axis, sizes) <= MOST_PADDED_PIECES;
    Shape shape = {pieces[0]->shape.rank, sizes};
    Value result = pads ? build_zeros(b, pieces[0]->dtype, shape) : ir_undefined(b, pieces[0]->dtype, shape);
    /* Pads nest from the last piece outwards; scatters run from the first. */
    Sym edge = pads ? sizes[axis] : ir_size(b, 0);
    for (int k = 0; k < count && !builder_failed(b); k++) {
        Value piece = pieces[pads ? count - 1 - k : k];
        Sym length = piece->shape.sizes[axis], start = pads ? sym_subtract(edge, length) : edge;
        edge = pads ? start : sym_add(edge, length);
        piece = build_conform(b, piece, shape_with_size(b->arena, shape, axis, length));
        if (!builder_failed(b) && !sym_is(length, 0))
            result = (pads ? pad_piece : scatter_piece)(b, result, piece, axis, start);
    }
    return builder_failed(b) ? build_harmless_value(b) : result;
}
