/* Checks of operands that several families share. */
#include "passes/decompose/aten.h"

void require_rank(Builder *b, Value x, const char *name, int minimum, int maximum)
{
    int rank = x->shape.rank;
    if (rank >= minimum && rank <= maximum)
        return;
    if (minimum == maximum)
        fail(b, "'%s' must have %d dimension%s, got %d", name, minimum, minimum == 1 ? "" : "s", rank);
    if (maximum == MAXIMUM_RANK)
        fail(b, "'%s' must have at least %d dimension%s, got %d", name, minimum, minimum == 1 ? "" : "s", rank);
    fail(b, "'%s' must have %d to %d dimensions, got %d", name, minimum, maximum, rank);
}

void require_same_type(Builder *b, Value x, Value y)
{
    if (x->dtype != y->dtype)
        fail(b, "the operands' types differ, %s and %s", dtype_name(x->dtype), dtype_name(y->dtype));
}

void require_equal(Builder *b, Sym x, Sym y, const char *what)
{
    if (x != y)
        ir_require(b, sym_equal(x, y), "%s differ, %s and %s", what, sym_string(x), sym_string(y));
}

void require_float(Builder *b, DType dtype)
{
    if (!dtype_is_float(dtype))
        fail(b, "needs a floating-point type, got %s", dtype_name(dtype));
}

void require_size(Builder *b, Sym size)
{
    ir_require(b, sym_less_equal(ir_size(b, 0), size), "the size %s is negative", sym_string(size));
}
