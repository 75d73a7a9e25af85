/* Concatenation, as views, pads or scatters. */
#include "ir/builder/internal.h"

enum { MOST_PADDED_PIECES = 4 };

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
    Sym valid = build_is_within(b, coordinates[axis], piece->shape.sizes[axis]);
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
