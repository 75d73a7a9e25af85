/* Nodes that read nothing: constants and index expressions. */
#include "ir/builder/internal.h"

Value ir_undefined(Builder *b, DType dtype, Shape shape)
{
    return build_add_node(b, (Node){OP_UNDEFINED, .dtype = dtype, .shape = shape}, NULL, 0);
}

Value ir_constant(Builder *b, DType dtype, Shape shape, Scalar value)
{
    Scalar stored = scalar_cast(value, dtype, dtype);
    return build_add_node(b, (Node){OP_CONSTANT, .dtype = dtype, .shape = shape, .constant = stored}, NULL, 0);
}

Value build_zeros(Builder *b, DType dtype, Shape shape)
{
    return ir_constant(b, dtype, shape, (Scalar){0});
}

Value ir_real(Builder *b, DType dtype, double value)
{
    return ir_constant(b, dtype, SCALAR_SHAPE, scalar_cast((Scalar){.real = value}, DTYPE_F64, dtype));
}

Value ir_integer(Builder *b, DType dtype, int64_t value)
{
    return ir_constant(b, dtype, SCALAR_SHAPE, scalar_cast((Scalar){.integer = value}, DTYPE_I64, dtype));
}

Value ir_index(Builder *b, DType dtype, Shape shape, Sym expression)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    if (dtype != DTYPE_I64 && dtype != DTYPE_BOOL)
        return ir_cast(b, ir_index(b, DTYPE_I64, shape, expression), dtype);
    if (dtype == DTYPE_BOOL && !sym_is_condition(expression))
        expression = sym_not(sym_equal(expression, ir_size(b, 0)));
    if (sym_is_constant(expression))
        return ir_constant(b, dtype, shape, (Scalar){.integer = expression->value});
    return build_add_node(b, (Node){OP_INDEX, .dtype = dtype, .shape = shape, .expression = expression}, NULL, 0);
}

Value ir_iota(Builder *b, Shape shape, int axis)
{
    if (!build_admit_shape(b, shape) || axis < 0 || axis >= shape.rank)
        return ir_error(b, "dimension %d is out of range for %d dimensions", axis, shape.rank);
    return ir_index(b, DTYPE_I64, shape, sym_index(axis, shape.sizes[axis]));
}

Value ir_symbolic(Builder *b, DType dtype, Sym value)
{
    return ir_index(b, dtype, SCALAR_SHAPE, value);
}
