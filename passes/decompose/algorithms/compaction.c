#include "passes/decompose/algorithms/compaction.h"

#include "passes/decompose/algorithms/places.h"

Value running_count(Builder *b, Value flags)
{
    return ir_scan(b, OP_ADD, ir_cast(b, flags, DTYPE_I64), 0);
}

Value true_count(Builder *b, Value flags)
{
    return summed(b, ir_cast(b, flags, DTYPE_I64), only_axis(0), false);
}

/* Placing both makes the scatter a permutation, whose writes can run in parallel. */
Value true_positions_first(Builder *b, Value flags)
{
    Value position = ir_iota(b, flags->shape, 0), seen = running_count(b, flags);
    Value among_true = add_real(b, seen, -1), total = true_count(b, flags);
    Value among_false = ir_add(b, total, ir_subtract(b, position, seen));
    Places places = slice_places(b, flags->shape, 0, ir_select(b, flags, among_true, among_false));
    places.distinct = true;
    return write_places(b, ir_undefined(b, DTYPE_I64, flags->shape), places, position, OP_NONE);
}

Value true_positions(Builder *b, Value flags)
{
    Sym length = flags->shape.sizes[0];
    if (sym_is(length, 0))
        return zeros_of(b, DTYPE_I64, flags->shape);
    Value positions = true_positions_first(b, flags);
    Sym count = ir_read(b, true_count(b, flags), "count", (SymRange){0, length->range.maximum}, sym_typical(length));
    return sliced(b, positions, 0, ir_size(b, 0), count);
}
