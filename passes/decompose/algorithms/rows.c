#include "passes/decompose/algorithms/rows.h"

#include "passes/decompose/algorithms/places.h"

Value rows_along(Builder *b, Value x, int axis)
{
    return moved_axis(b, x, axis, x->shape.rank - 1);
}

Value rows_restored(Builder *b, Value rows, int axis)
{
    return moved_axis(b, rows, rows->shape.rank - 1, axis);
}

Value row_places(Builder *b, Value rows)
{
    return ir_iota(b, rows->shape, rows->shape.rank - 1);
}

Value row_gather(Builder *b, Value rows, Value places)
{
    return read_along(b, rows, rows->shape.rank - 1, ir_cast(b, places, DTYPE_I64));
}

Sym powers_below(Sym length, int first, int end)
{
    Sym count = sym_constant(length->table, 0);
    for (int bit = first; bit < end; bit++)
        count = sym_add(count, sym_less(sym_constant(length->table, (int64_t)1 << bit), length));
    return count;
}
