/* Binary search, as elementwise ops and gathers. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"

static Value lies_right_of(Builder *b, Value value, Value probe, SearchSide side)
{
    if (side == SEARCH_NAN_LAST)
        return ir_binary(b, OP_LESS, probe, value);
    return ir_unary(b, OP_NOT, ir_binary(b, side == SEARCH_LEFT ? OP_LESS_EQUAL : OP_LESS, value, probe));
}

/* Bisection, unrolled for the longest sequence that the size allows, so that it stays one fused kernel. */
Value search_sorted(Builder *b, Value sorted, Value values, SearchSide side)
{
    int axis = sorted->shape.rank - 1;
    Sym length = sorted->shape.sizes[axis];
    int64_t longest = length->range.maximum;
    if (longest > UINT32_MAX && !sym_is_constant(length)) {
        longest = UINT32_MAX;
        ir_require(b, sym_less_equal(length, ir_size(b, longest)), "the sorted sequence is too long");
    }
    if (length->range.minimum < 1)
        sorted = with_spare(b, sorted, axis, ir_integer(b, sorted->dtype, 0));
    Value one = ir_integer(b, DTYPE_I64, 1);
    Value last = ir_symbolic(b, DTYPE_I64, sym_add_int(sorted->shape.sizes[axis], -1));
    Value low = zeros_of(b, DTYPE_I64, values->shape), high = ir_symbolic(b, DTYPE_I64, length);
    for (; longest > 0; longest /= 2) {
        Value middle = ir_binary(b, OP_SHIFT_RIGHT, ir_add(b, low, high), one);
        Value index = ir_binary(b, OP_MINIMUM, middle, last);
        Value probe = read_places(b, sorted, (axis ? element_places : slice_places)(b, sorted->shape, axis, index));
        Value right = lies_right_of(b, values, probe, side);
        low = ir_select(b, right, ir_binary(b, OP_MINIMUM, ir_add(b, middle, one), high), low);
        high = ir_select(b, right, high, middle);
    }
    return low;
}
