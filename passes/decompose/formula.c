#include "passes/decompose/formula.h"

#include "passes/decompose/shapes.h"

Value negated(Builder *b, Value x)
{
    return ir_unary(b, OP_NEGATE, x);
}

Value absolute(Builder *b, Value x)
{
    return ir_unary(b, OP_ABSOLUTE, x);
}

Value squared(Builder *b, Value x)
{
    return ir_multiply(b, x, x);
}

Value exponential(Builder *b, Value x)
{
    return ir_unary(b, OP_EXP, x);
}

Value logarithm(Builder *b, Value x)
{
    return ir_unary(b, OP_LOG, x);
}

Value real_minus(Builder *b, double x, Value y)
{
    return ir_subtract(b, ir_real(b, y->dtype, x), y);
}

Value is_below(Builder *b, Value x, double bound)
{
    return binary_real(b, OP_LESS, x, bound);
}

Value is_above(Builder *b, Value x, double bound)
{
    return ir_binary(b, OP_LESS, ir_real(b, x->dtype, bound), x);
}

Value is_exactly(Builder *b, Value x, double y)
{
    return binary_real(b, OP_EQUAL, x, y);
}

Value is_infinite(Builder *b, Value x)
{
    return is_exactly(b, absolute(b, x), INFINITY);
}

Value both(Builder *b, Value x, Value y)
{
    return ir_binary(b, OP_AND, x, y);
}

Value either(Builder *b, Value x, Value y)
{
    return ir_binary(b, OP_OR, x, y);
}

Value except_where(Builder *b, Value x, Value condition, double replacement)
{
    return ir_select(b, condition, ir_real(b, x->dtype, replacement), x);
}

Value only_where(Builder *b, Value x, Value condition, double otherwise)
{
    return ir_select(b, condition, x, ir_real(b, x->dtype, otherwise));
}

Value zero_unless(Builder *b, Value condition, Value x)
{
    return only_where(b, x, condition, 0);
}

Value binary_real(Builder *b, Op op, Value x, double y)
{
    /* Most 8-bit floats have no infinity, and would turn it into a number or a NaN. */
    if (isinf(y) && dtype_is_float8(x->dtype) && op_table[op].properties & COMPARES)
        x = ir_widen(b, x);
    return ir_binary(b, op, x, ir_real(b, x->dtype, y));
}

Value add_real(Builder *b, Value x, double y)
{
    return binary_real(b, OP_ADD, x, y);
}

Value multiply_real(Builder *b, Value x, double y)
{
    return binary_real(b, OP_MULTIPLY, x, y);
}

Value clamp_real(Builder *b, Value x, double low, double high)
{
    return binary_real(b, OP_MINIMUM, binary_real(b, OP_MAXIMUM, x, low), high);
}

Value reciprocal(Builder *b, Value x)
{
    return ir_divide(b, ir_real(b, x->dtype, 1), x);
}

Value reciprocal_root(Builder *b, Value x)
{
    return reciprocal(b, ir_unary(b, OP_SQRT, x));
}

Value sigmoid(Builder *b, Value x)
{
    return reciprocal(b, add_real(b, exponential(b, negated(b, x)), 1));
}

Value is_nan(Builder *b, Value x)
{
    return ir_binary(b, OP_NOT_EQUAL, x, x);
}

Value is_between(Builder *b, Value x, double low, double high)
{
    return ir_binary(b, OP_EQUAL, x, clamp_real(b, x, low, high));
}

Value times_optional(Builder *b, Value x, Value factor)
{
    return factor ? ir_multiply(b, x, factor) : x;
}

/* Two equal infinities would otherwise give NaN. */
Value log_add_exp(Builder *b, Value x, Value y)
{
    Value gap = negated(b, absolute(b, ir_subtract(b, x, y)));
    Value excess = ir_unary(b, OP_LOG1P, exponential(b, except_where(b, gap, ir_binary(b, OP_EQUAL, x, y), 0)));
    return ir_add(b, ir_binary(b, OP_MAXIMUM, x, y), excess);
}

/* Scaling by a power of two is exact, and keeps the squares in range. An infinity wins even over NaN. */
Value hypotenuse_of(Builder *b, Value x, Value y)
{
    double limit = x->dtype == DTYPE_F64 ? 0x1p400 : 0x1p45, scale = x->dtype == DTYPE_F64 ? 0x1p700 : 0x1p100;
    x = absolute(b, x);
    y = absolute(b, y);
    Value larger = ir_binary(b, OP_MAXIMUM, x, y);
    Value factor = ir_real(b, x->dtype, 1);
    factor = except_where(b, factor, is_above(b, larger, limit), 1 / scale);
    factor = except_where(b, factor, is_below(b, larger, 1 / limit), scale);
    Value side = ir_multiply(b, x, factor), sum = ir_multiply_add(b, side, side, squared(b, ir_multiply(b, y, factor)));
    Value result = ir_divide(b, ir_unary(b, OP_SQRT, sum), factor);
    result = except_where(b, result, is_infinite(b, x), INFINITY);
    return except_where(b, result, is_infinite(b, y), INFINITY);
}

/* From the nearer end, so that the weights 0 and 1 are exact. */
Value interpolate(Builder *b, Value start, Value end, Value weight)
{
    Value near_start = is_below(b, absolute(b, weight), 0.5), span = ir_subtract(b, end, start);
    Value share = ir_select(b, near_start, weight, add_real(b, weight, -1));
    return ir_multiply_add(b, share, span, ir_select(b, near_start, start, end));
}

Value summed(Builder *b, Value x, Axes axes, bool keep_dimensions)
{
    return ir_reduce(b, OP_ADD, x, axes, keep_dimensions);
}

Value mean_over(Builder *b, Value x, Axes axes, bool keep_dimensions)
{
    Value sum = summed(b, x, axes, keep_dimensions);
    return ir_divide(b, sum, ir_symbolic(b, x->dtype, axes_elements(b, x->shape, axes)));
}

Value sum_of_runs(Builder *b, Value x, int axis, Sym run)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    domain_add_range(b, &domain, shape_with_size(b->arena, x->shape, axis, sym_divide(x->shape.sizes[axis], run)), 0,
                     x->shape.rank, at);
    at[axis] = sym_add(sym_multiply(at[axis], run), domain_add(b, &domain, run));
    return summed(b, ir_view(b, x, domain_shape(b, &domain), at), only_axis(x->shape.rank), false);
}
