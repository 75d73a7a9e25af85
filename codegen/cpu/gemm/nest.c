/* Several axes as the fewest nested loops, and positions within those. */
#include "codegen/cpu/gemm/gemm.h"

/* Whether a step along `outer` moves the index as far as all of `inner` does. */
static bool runs_on(Sym index, Sym outer, Sym inner)
{
    if (!index || (!sym_depends_on(index, outer) && !sym_depends_on(index, inner)))
        return true;
    Sym outer_stride, inner_stride, rest;
    return sym_split_linear(index, outer, &outer_stride, &rest) &&
           sym_split_linear(rest, inner, &inner_stride, &rest) &&
           outer_stride == sym_multiply(inner_stride, sym_extent(inner));
}

Nest nest_of(SymTable *table, SymList axes, SymList indices)
{
    Nest nest = {.all = axes};
    FOR_EACH (axis, axes) {
        if (sym_is_constant(*axis))
            continue;
        bool merges = nest.count > 0;
        FOR_EACH (index, indices)
            merges = merges && runs_on(*index, nest.axes[nest.count - 1], *axis);
        nest.count += !merges;
        Sym *extent = &nest.extents[nest.count - 1];
        *extent = merges ? sym_multiply(*extent, sym_extent(*axis)) : sym_extent(*axis);
        nest.axes[nest.count - 1] = *axis;
    }
    if (!nest.count)
        nest = (Nest){axes, 1, {sym_constant(table, 0)}, {sym_constant(table, 1)}};
    return nest;
}

void nest_bind(Point *point, const Nest *nest, const Sym *positions)
{
    int run = 0;
    FOR_EACH (axis, nest->all) {
        bool steps = run < nest->count && *axis == nest->axes[run];
        point_bind(point, *axis, steps ? positions[run++] : sym_constant((*axis)->table, 0));
    }
}

void nest_bind_flat(Point *point, const Nest *nest, Sym position)
{
    Sym positions[MAXIMUM_RANK] = {position};
    if (nest->count > 1)
        sym_unflatten(position, nest->extents, nest->count, positions);
    nest_bind(point, nest, positions);
}

NestCursor cursor_at(Lowering *lowering, const Nest *nest, Sym position)
{
    NestCursor cursor = {nest};
    Sym positions[MAXIMUM_RANK];
    sym_unflatten(position, nest->extents, nest->count, positions);
    for (int e = 0; e < nest->count; e++)
        cursor.digits[e] = kir_variable(lower_sym(lowering, positions[e]));
    return cursor;
}

void cursor_read(Lowering *lowering, const NestCursor *cursor, Sym *positions)
{
    for (int e = 0; e < cursor->nest->count; e++)
        positions[e] = lower_index(lowering, kir_get(cursor->digits[e]), cursor->nest->extents[e]);
}

void cursor_advance(Lowering *lowering, const NestCursor *cursor)
{
    KirValue zero = kir_integer(lowering->function, DTYPE_I64, 0), carry = kir_add_int(zero, 1);
    for (int e = cursor->nest->count - 1; e >= 0; e--) {
        KirValue next = kir_add(kir_get(cursor->digits[e]), carry);
        KirValue wraps = kir_equal(next, lower_sym(lowering, cursor->nest->extents[e]));
        kir_set(cursor->digits[e], kir_select(wraps, zero, next));
        carry = kir_cast(wraps, DTYPE_I64);
    }
}
