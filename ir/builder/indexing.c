/* Gathers, scatters and the checking of their indices. */
#include "ir/builder/internal.h"

/* Whether the expression takes the values of its bounds: each term is an index variable or has none. */
static bool reaches_its_bounds(Sym expression)
{
    if (expression->kind != SYM_SUM)
        return !expression->indices || expression->kind == SYM_INDEX;
    for (int k = 0; k < expression->count; k++)
        if (!reaches_its_bounds(expression->operands[k]))
            return false;
    return true;
}

/* The position that an index expression names, if a proof or a guard keeps it in range; otherwise NULL. */
static Sym checked_on_host(Builder *b, Sym index, Sym size, bool wraps, Sym is_empty)
{
    Sym zero = ir_size(b, 0), position = index;
    if (index->range.minimum == INT64_MIN && index->late)
        return NULL;
    if (wraps && !sym_proves_nonnegative(index))
        position = sym_select(sym_less(index, zero), sym_add(index, size), index);
    if (sym_proves_nonnegative(position) && sym_proves(sym_less(position, size)))
        return position;
    if (!reaches_its_bounds(position))
        return NULL;
    Sym least = sym_lower_bound(position), most = sym_upper_bound(position);
    if (!least || !most)
        return NULL;
    Sym from_start = sym_less_equal(zero, least), fits = sym_and(from_start, sym_less(most, size));
    ir_require(b, sym_or(is_empty, fits), "index %s is out of range for a dimension of size %s",
               sym_string(!index->indices ? index : (sym_proves(from_start) ? most : least)), sym_string(size));
    return position;
}

Value ir_checked_index(Builder *b, Value index, Sym size, bool wraps)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    if (dtype_is_float(index->dtype))
        return ir_error(b, "an index must be an integer, not %s", dtype_name(index->dtype));
    index = ir_cast(b, index, DTYPE_I64);
    if (shape_is_empty(index->shape))
        return index;
    Sym is_empty = sym_equal(shape_elements(b->table, index->shape), ir_size(b, 0));
    Sym expression = build_value_expression(b, index);
    Sym position = expression ? checked_on_host(b, expression, size, wraps, is_empty) : NULL;
    if (position)
        return ir_index(b, DTYPE_I64, index->shape, position);

    /* No clamp can bring an index into an empty dimension. */
    ir_require(b, sym_or(is_empty, sym_less(ir_size(b, 0), size)), "cannot index a dimension of size %s that is empty",
               sym_string(size));
    Value zero = ir_integer(b, DTYPE_I64, 0);
    if (wraps) {
        Value negative = ir_binary(b, OP_LESS, index, zero);
        index = ir_select(b, negative, ir_add(b, index, ir_symbolic(b, DTYPE_I64, size)), index);
    }
    Value last = ir_symbolic(b, DTYPE_I64, sym_add_int(size, -1));
    Value clamped = ir_binary(b, OP_MAXIMUM, ir_binary(b, OP_MINIMUM, index, last), zero);
    return ir_check(b, clamped, ir_binary(b, OP_EQUAL, clamped, index),
                    arena_format(b->arena, "index out of range for a dimension of size %s", sym_string(size)));
}

/* The operands and the map of a gather or a scatter. */
typedef struct {
    Value operands[MAXIMUM_RANK + 2];
    int count, index_count;
    Sym coordinates[MAXIMUM_RANK], extents[MAXIMUM_RANK];
} Access;

/* Appends the indices that are data. The others become part of the coordinates. */
static bool resolve_indices(Builder *b, Access *access, Shape domain, IndexMap map, const Value *indices, int count)
{
    if (count > MAXIMUM_RANK)
        ir_error(b, "there are %d indices, and at most %d are supported", count, MAXIMUM_RANK);
    Sym variables[MAXIMUM_RANK], replacements[MAXIMUM_RANK];
    for (int k = 0; k < count && !builder_failed(b); k++) {
        if (indices[k]->dtype != DTYPE_I64)
            ir_error(b, "an index must be i64, not %s", dtype_name(indices[k]->dtype));
        Value index = ir_broadcast(b, indices[k], domain);
        variables[k] = sym_index(domain.rank + k, map.data_extents[k]);
        replacements[k] = build_value_expression(b, index);
        if (replacements[k])
            continue;
        replacements[k] = sym_index(domain.rank + access->index_count, map.data_extents[k]);
        if (sym_is_constant(variables[k])) {
            ir_keep(b, indices[k]); /* it can only be 0, but its check must still run */
            continue;
        }
        access->extents[access->index_count++] = map.data_extents[k];
        access->operands[access->count++] = index;
    }
    if (builder_failed(b))
        return false;
    for (int d = 0; d < access->operands[0]->shape.rank; d++)
        access->coordinates[d] = sym_substitute(map.coordinates[d], variables, replacements, count);
    return true;
}

Value ir_gather(Builder *b, Value x, Shape shape, IndexMap map, const Value *indices, int count)
{
    Access access = {{x}, 1};
    if (!build_admit_shape(b, shape) || !resolve_indices(b, &access, shape, map, indices, count))
        return build_harmless_value(b);
    if (shape_is_empty(x->shape))
        return build_zeros(b, x->dtype, shape);
    if (access.index_count == 0)
        return ir_view(b, x, shape, access.coordinates);
    Node gather = {OP_GATHER, .dtype = x->dtype, .shape = shape, .map = {access.coordinates, access.extents}};
    return build_add_node(b, gather, access.operands, access.count);
}

/* `values` in the shape of `base`, if some order of its dimensions fills that in row-major order; otherwise NULL. */
static Value as_replacement(Builder *b, Value base, Value values, const Sym *coordinates)
{
    if (shape_elements(b->table, values->shape) != shape_elements(b->table, base->shape))
        return NULL;
    int order[MAXIMUM_RANK];
    Sym position = sym_flatten(b->table, coordinates, base->shape.sizes, base->shape.rank);
    if (!shape_order_of_position(values->shape, position, order))
        return NULL;
    return ir_reshape(b, ir_permute(b, values, order), base->shape);
}

Value ir_scatter(Builder *b, Value base, Value values, IndexMap map, const Value *indices, int count, Op combine,
                 bool distinct)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    bool rounds = dtype_is_half(base->dtype) && (combine == OP_ADD || combine == OP_MULTIPLY);
    if (values->dtype != base->dtype && !(rounds && values->dtype == DTYPE_F32))
        return ir_error(b, "cannot write %s into %s", dtype_name(values->dtype), dtype_name(base->dtype));
    combine = op_for_dtype(combine, base->dtype);
    if (!op_accepts(combine, base->dtype) || (combine != OP_NONE && dtype_is_float8(base->dtype)))
        return ir_error(b, "'%s' does not take %s", op_table[combine].text, dtype_name(base->dtype));
    if (shape_is_empty(values->shape) || shape_is_empty(base->shape))
        return base;
    if (rounds && (!distinct || values->dtype != base->dtype))
        return build_wide_scatter(b, base, values, map, indices, count, combine, distinct);
    Access access = {{base, values}, 2};
    if (!resolve_indices(b, &access, values->shape, map, indices, count))
        return build_harmless_value(b);

    if (combine == OP_NONE && access.index_count == 0) {
        if (values->op == OP_VIEW && ir_view(b, base, values->shape, access.coordinates) == values)
            return base;
        Value replacement = as_replacement(b, base, values, access.coordinates);
        if (replacement)
            return replacement;
    }
    Node scatter = {OP_SCATTER, .dtype = base->dtype, .shape = base->shape,
                    .scatter = {{access.coordinates, access.extents}, combine, distinct}};
    return build_add_node(b, scatter, access.operands, access.count);
}
