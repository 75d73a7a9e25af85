/* Scattered sums and products in the half types, which are carried in f32 and rounded once. */
#include "ir/builder/internal.h"

enum { SPARSE_UPDATE = 8 }; /* a base this many times larger than the values is not worth a pass over all of it */

typedef struct {
    Value base, values;
    IndexMap map;
    const Value *indices;
    int count;
} Update;

/* The dimension of the base whose coordinate is the index of this axis of the values, which so keeps their places
 * apart; or -1. */
static int own_dimension(const Update *update, int axis)
{
    Sym index = sym_index(axis, update->values->shape.sizes[axis]);
    int found = -1;
    for (int d = 0; d < update->base->shape.rank; d++) {
        Sym coordinate = update->map.coordinates[d];
        if (!sym_is_constant(index) && sym_depends_on(coordinate, index)) {
            if (coordinate != index || found >= 0)
                return -1;
            found = d;
        }
    }
    return found;
}

static bool indices_vary_along(const Update *update, int axis)
{
    for (int k = 0; k < update->count; k++) {
        Shape shape = update->indices[k]->shape;
        int own = axis - update->values->shape.rank + shape.rank;
        if (own >= 0 && !sym_is(shape.sizes[own], 1))
            return true;
    }
    return false;
}

/* Of the values that land on one place, the last is their leader. Gives each value's leader, as a position among the
 * axes that `meeting` does not give the size 1. The table that finds them is touched only at those places, and leaves
 * out the dimensions that are taken whole. */
static Value find_leaders(Builder *b, const Update *update, Shape meeting)
{
    Shape keys = update->values->shape, table = update->base->shape;
    Sym *coordinates = COPY_ARRAY(b->arena, Sym, update->map.coordinates, table.rank), one = ir_size(b, 1);
    for (int axis = 0; axis < keys.rank; axis++) {
        int d = own_dimension(update, axis);
        if (d < 0 || indices_vary_along(update, axis))
            continue;
        keys = shape_with_size(b->arena, keys, axis, one);
        table = shape_with_size(b->arena, table, d, one);
        coordinates[d] = ir_size(b, 0);
    }
    Sym at[MAXIMUM_RANK];
    shape_indices(meeting, at);
    DType dtype = shape_elements(b->table, meeting)->range.maximum <= INT32_MAX ? DTYPE_I32 : DTYPE_I64;
    Value positions = ir_index(b, DTYPE_I64, keys, sym_flatten(b->table, at, meeting.sizes, meeting.rank));
    positions = ir_cast(b, positions, dtype);
    IndexMap map = {coordinates, update->map.data_extents};
    Value last =
        ir_scatter(b, ir_undefined(b, dtype, table), positions, map, update->indices, update->count, OP_NONE, false);
    return ir_cast(b, ir_gather(b, last, keys, map, update->indices, update->count), DTYPE_I64);
}

/* What the base holds afterwards at each value's place. The totals gather in the leaders' copies of the old values. */
static Value new_values(Builder *b, const Update *update, Value old, Op combine)
{
    Shape shape = update->values->shape, meeting = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (own_dimension(update, axis) >= 0)
            meeting = shape_with_size(b->arena, meeting, axis, ir_size(b, 1));
    Value leaders = find_leaders(b, update, meeting);

    Sym count = shape_elements(b->table, meeting), at[MAXIMUM_RANK];
    sym_unflatten(sym_index(shape.rank, count), meeting.sizes, meeting.rank, at);
    for (int axis = 0; axis < shape.rank; axis++)
        if (sym_is(meeting.sizes[axis], 1))
            at[axis] = sym_index(axis, shape.sizes[axis]);
    IndexMap map = {at, &count};
    Value totals = ir_scatter(b, old, update->values, map, &leaders, 1, combine, false);
    return ir_gather(b, totals, shape, map, &leaders, 1);
}

Value build_wide_scatter(Builder *b, Value base, Value values, IndexMap map, const Value *indices, int count,
                         Op combine, bool distinct)
{
    Update update = {base, ir_widen(b, values), map, indices, count};
    int64_t base_elements = sym_typical(shape_elements(b->table, base->shape));
    bool is_sparse = sym_typical(shape_elements(b->table, values->shape)) < base_elements / SPARSE_UPDATE;
    if (value_class(base) == CLASS_GENERATOR || !(is_sparse || distinct)) {
        Value totals = ir_scatter(b, ir_widen(b, base), update.values, map, indices, count, combine, distinct);
        return ir_cast(b, totals, base->dtype);
    }
    Value old = ir_widen(b, ir_gather(b, base, values->shape, map, indices, count));
    /* Stored, so that no kernel both reads and writes the base, which would cost a copy of it. */
    Value updated =
        distinct ? ir_copy(b, ir_binary(b, combine, old, update.values)) : new_values(b, &update, old, combine);
    return ir_scatter(b, base, ir_cast(b, updated, base->dtype), map, indices, count, OP_NONE, distinct);
}
