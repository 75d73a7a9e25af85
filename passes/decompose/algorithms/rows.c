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

Value rows_as_matrix(Builder *b, Value rows)
{
    Sym sizes[] = {sym_product(b->table, rows->shape.sizes, rows->shape.rank - 1), last_size(rows)};
    return ir_reshape(b, rows, ir_shape(b, sizes, 2));
}

static Block *block_of(Builder *b, Method method, const void *context)
{
    Block *block = ir_open_block(b);
    Value result = method(b, context);
    ir_close_block(b, &result, 1);
    return block;
}

Value by_method(Builder *b, Sym condition, Method when_true, Method when_false, const void *context)
{
    if (sym_is_constant(condition))
        return (condition->value ? when_true : when_false)(b, context);
    Block *first = block_of(b, when_true, context), *second = block_of(b, when_false, context);
    return ir_result(b, ir_if(b, condition, first, second), 0);
}

Sym powers_below(Sym length, int first, int end)
{
    Sym count = sym_constant(length->table, 0);
    for (int bit = first; bit < end; bit++)
        count = sym_add(count, sym_less(sym_constant(length->table, (int64_t)1 << bit), length));
    return count;
}
