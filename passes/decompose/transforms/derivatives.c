/* The forward derivative of each primitive. At a kink it follows the formula of the ATen op that the node came from. */
#include <string.h>

#include "passes/decompose/algorithms/special.h"
#include "passes/decompose/transforms/transform.h"

/* `ops` has each name between spaces. */
static bool comes_from(Builder *b, Value node, const char *ops)
{
    const char *name = node->origin ? after_prefix(node->origin->target, "aten.") : NULL;
    if (!name)
        return false;
    int length = (int)strcspn(name, ".");
    return strstr(ops, arena_format(b->arena, " %.*s ", length - (length && name[length - 1] == '_'), name));
}

/* In these a NULL tangent is zero. */

static Value plus(Builder *b, Value x, Value y)
{
    return x && y ? ir_add(b, x, y) : x ? x : y;
}

static Value times(Builder *b, Value tangent, Value factor)
{
    return tangent ? ir_multiply(b, tangent, factor) : NULL;
}

static Value over(Builder *b, Value tangent, Value divisor)
{
    return tangent ? ir_divide(b, tangent, divisor) : NULL;
}

static Value minus(Builder *b, Value tangent)
{
    return tangent ? negated(b, tangent) : NULL;
}

static Value or_zeros(Builder *b, Value tangent, Value like)
{
    return tangent ? tangent : zeros_of(b, like->dtype, like->shape);
}

/* Zero where the factor is, even if the tangent is infinite there, as that of exp(-x) is in a saturated sigmoid. */
static Value times_or_zero(Builder *b, Value tangent, Value factor)
{
    return tangent ? except_where(b, ir_multiply(b, tangent, factor), is_exactly(b, factor, 0), 0) : NULL;
}

static Value sign_of(Builder *b, Value x)
{
    return ir_subtract(b, ir_cast(b, is_above(b, x, 0), x->dtype), ir_cast(b, is_below(b, x, 0), x->dtype));
}

static Value root_of(Builder *b, Value x)
{
    return ir_unary(b, OP_SQRT, x);
}

/* 1 or -1, also at 0. */
static Value side_of(Builder *b, Value x)
{
    return ir_binary(b, OP_COPYSIGN, ir_real(b, x->dtype, 1), x);
}

/* These compute f(|x|) and give it the sign of x, but have no kink at 0. The slopes of one side are right there. */
static bool is_odd_function(Builder *b, Value node)
{
    return comes_from(b, node,
                      " erfinv special_erfinv special_ndtri special_i1 special_i1e special_modified_bessel_i1 ");
}

/* NULL if it is not known. */
static Value unary_slope(Builder *b, Value y, Value x)
{
    switch (y->op) {
    case OP_ABSOLUTE: return is_odd_function(b, y) ? side_of(b, x) : sign_of(b, x);
    case OP_SQRT: {
        /* Norms and distances have the slope 0 at 0. */
        Value slope = multiply_real(b, reciprocal(b, y), 0.5);
        return comes_from(b, y, " sqrt rsqrt pow ") ? slope : except_where(b, slope, is_exactly(b, y, 0), 0);
    }
    case OP_EXP: return y;
    case OP_EXP2: return multiply_real(b, y, M_LN2);
    case OP_EXPM1: return add_real(b, y, 1);
    case OP_LOG: return reciprocal(b, x);
    case OP_LOG2: return multiply_real(b, reciprocal(b, x), M_LOG2E);
    case OP_LOG10: return multiply_real(b, reciprocal(b, x), M_LOG10E);
    case OP_LOG1P: return reciprocal(b, add_real(b, x, 1));
    case OP_SIN: return ir_unary(b, OP_COS, x);
    case OP_COS: return negated(b, ir_unary(b, OP_SIN, x));
    case OP_TAN: return add_real(b, squared(b, y), 1);
    case OP_ASIN: return reciprocal_root(b, real_minus(b, 1, squared(b, x)));
    case OP_ACOS: return negated(b, reciprocal_root(b, real_minus(b, 1, squared(b, x))));
    case OP_ATAN: return reciprocal(b, add_real(b, squared(b, x), 1));
    case OP_SINH: return ir_unary(b, OP_COSH, x);
    case OP_COSH: return ir_unary(b, OP_SINH, x);
    case OP_TANH: return real_minus(b, 1, squared(b, y));
    case OP_ASINH: return reciprocal(b, root_of(b, add_real(b, squared(b, x), 1)));
    case OP_ACOSH: return reciprocal(b, root_of(b, add_real(b, squared(b, x), -1)));
    case OP_ATANH: return reciprocal(b, real_minus(b, 1, squared(b, x)));
    case OP_LGAMMA: return digamma(b, x);
    case OP_ERF:
    case OP_ERFC:
        return multiply_real(b, exponential(b, negated(b, squared(b, x))), y->op == OP_ERF ? M_2_SQRTPI : -M_2_SQRTPI);
    default: return NULL;
    }
}

static Value extremum_tangent(Builder *b, Value y, const Value *tangents)
{
    Value first = y->operands.items[0], second = y->operands.items[1];
    Value of_first = or_zeros(b, tangents[0], y), of_second = or_zeros(b, tangents[1], y), tied;
    if (comes_from(b, y, " relu relu6 hardtanh hardsigmoid hardswish threshold "))
        tied = zeros_of(b, y->dtype, y->shape);
    else if (comes_from(b, y, " clamp clamp_min clamp_max clip "))
        tied = tangents[0] ? of_first : of_second;
    else if (comes_from(b, y, " fmax fmin "))
        tied = y->op == OP_MINIMUM ? of_first : of_second;
    else
        tied = multiply_real(b, ir_add(b, of_first, of_second), 0.5);
    Value apart = ir_select(b, ir_binary(b, OP_EQUAL, y, second), of_second, of_first);
    return ir_select(b, ir_binary(b, OP_EQUAL, first, second), tied, apart);
}

static Value power_tangent(Builder *b, Value y, const Value *tangents)
{
    Value base = y->operands.items[0], exponent = y->operands.items[1];
    Value slope = ir_multiply(b, exponent, ir_binary(b, OP_POW, base, add_real(b, exponent, -1)));
    if (comes_from(b, y, " linalg_vector_norm linalg_norm norm dist cdist _cdist_forward pairwise_distance renorm "))
        slope = except_where(b, slope, is_exactly(b, base, 0), 0);
    Value by_base = times(b, tangents[0], except_where(b, slope, is_exactly(b, exponent, 0), 0));
    Value growth = except_where(b, ir_multiply(b, y, logarithm(b, base)), is_exactly(b, base, 0), 0);
    return plus(b, by_base, times(b, tangents[1], growth));
}

/* d(p / q) = dp / q - y * dq / q. */
static Value quotient_tangent(Builder *b, Value y, const Value *tangents)
{
    Value divisor = y->operands.items[1];
    if (!comes_from(b, y, " sigmoid silu glu lstm gru lstm_cell gru_cell gelu "))
        return over(b, plus(b, tangents[0], minus(b, times(b, tangents[1], y))), divisor);
    /* Here q is 1 + exp(u), whose tangent overflows a little before it does. */
    Value change = over(b, tangents[1], divisor), by_numerator = over(b, tangents[0], divisor);
    change = change ? except_where(b, change, is_above(b, divisor, 0x1p100), 0) : NULL;
    return plus(b, by_numerator, minus(b, times_or_zero(b, change, y)));
}

static Value binary_tangent(Builder *b, Value y, const Value *tangents, bool *known)
{
    Value p = y->operands.items[0], q = y->operands.items[1], dp = tangents[0], dq = tangents[1], first;
    switch (y->op) {
    case OP_ADD: return plus(b, dp, dq);
    case OP_SUBTRACT: return plus(b, dp, minus(b, dq));
    case OP_MULTIPLY: first = times(b, dp, q); return plus(b, first, times(b, dq, p));
    case OP_DIVIDE: return quotient_tangent(b, y, tangents);
    case OP_REMAINDER: return plus(b, dp, minus(b, times(b, dq, ir_unary(b, OP_TRUNC, ir_divide(b, p, q)))));
    case OP_MAXIMUM:
    case OP_MINIMUM: return extremum_tangent(b, y, tangents);
    case OP_COPYSIGN:
        if (is_odd_function(b, y))
            return times(b, dp, side_of(b, q));
        return times(b, dp, sign_of(b, ir_multiply(b, sign_of(b, p), y)));
    case OP_POW: return power_tangent(b, y, tangents);
    case OP_ATAN2: {
        first = times(b, dp, q);
        Value cross = plus(b, first, minus(b, times(b, dq, p))), p_squared = squared(b, p);
        return over(b, cross, ir_add(b, p_squared, squared(b, q)));
    }
    default: *known = false; return NULL;
    }
}

/* ---- Reductions and scans ---- */

static Value combined(Builder *b, Value node, Op combine, Value x)
{
    if (node->op == OP_SCAN)
        return ir_scan(b, combine, x, x->shape.rank - 1);
    return ir_reduce(b, combine, x, axes_from(node->shape.rank, x->shape.rank), false);
}

/* Without a zero, the product times the sum of dx / x. With one, the other factors times that one's tangent. */
static Value product_tangent(Builder *b, Value y, Value dx)
{
    Value x = y->operands.items[0], is_zero = is_exactly(b, x, 0), factors = except_where(b, x, is_zero, 1);
    Value zeros = combined(b, y, OP_ADD, ir_cast(b, is_zero, x->dtype));
    Value relative = combined(b, y, OP_ADD, ir_divide(b, dx, factors));
    Value of_zero = combined(b, y, OP_ADD, zero_unless(b, is_zero, dx));
    of_zero = zero_unless(b, is_exactly(b, zeros, 1), of_zero);
    Value sum = ir_select(b, is_exactly(b, zeros, 0), relative, of_zero);
    return ir_multiply(b, combined(b, y, OP_MULTIPLY, factors), sum);
}

/* An op that also gives an index takes the first of equal elements, and the others take their mean. */
static Value chosen_tangent(Builder *b, Value y, Value dx)
{
    Value x = y->operands.items[0];
    int kept = y->shape.rank, count = x->shape.rank - kept;
    Value chosen = ir_binary(b, OP_EQUAL, x, with_trailing(b, y, count));
    bool gives_index = y->origin && (y->origin->names.count > 1 || strstr(y->origin->target, "pool"));
    if (gives_index && !comes_from(b, y, " aminmax ")) {
        Sym at[MAXIMUM_RANK];
        shape_indices(x->shape, at);
        Value place = ir_index(b, DTYPE_I64, x->shape, sym_flatten(b->table, at + kept, x->shape.sizes + kept, count));
        Value first = combined(b, y, OP_MINIMUM, ir_select(b, chosen, place, ir_integer(b, DTYPE_I64, INT64_MAX)));
        chosen = ir_binary(b, OP_EQUAL, place, with_trailing(b, first, count));
    }
    Value sum = combined(b, y, OP_ADD, zero_unless(b, chosen, dx));
    return ir_divide(b, sum, combined(b, y, OP_ADD, ir_cast(b, chosen, x->dtype)));
}

/* Of an op that is linear in its float operands together. */
static Value linear_tangent(Builder *b, Value y, const Value *tangents)
{
    Value operands[y->operands.count + 1];
    for (int k = 0; k < y->operands.count; k++) {
        Value x = y->operands.items[k];
        operands[k] = dtype_is_float(x->dtype) ? or_zeros(b, tangents[k], x) : x;
    }
    return ir_rebuild(b, y, operands);
}

/* xlogy puts a constant where x is 0, only to keep 0 * log(0) from being NaN. The product's slope still holds there. */
static Value guarded_product_tangent(Builder *b, Value y, Value of_product)
{
    Value is_finite = is_below(b, absolute(b, of_product), INFINITY);
    return ir_select(b, y->operands.items[0], zero_unless(b, is_finite, of_product), of_product);
}

static Value matmul_tangent(Builder *b, Value y, const Value *tangents)
{
    Value p = y->operands.items[0], q = y->operands.items[1];
    Value first = tangents[0] ? ir_matmul_as(b, tangents[0], q, y->matmul, y->dtype) : NULL;
    return plus(b, first, tangents[1] ? ir_matmul_as(b, p, tangents[1], y->matmul, y->dtype) : NULL);
}

Value primitive_tangent(Builder *b, Value node, const Value *tangents, bool *known)
{
    const Value *operands = node->operands.items;
    /* QR skips the reflector of a column that is reduced already, which loses the derivative there. */
    *known = !comes_from(b, node, " linalg_qr qr geqrf ");
    if (!*known)
        return NULL;
    switch (node->op) {
    case OP_FLOOR:
    case OP_CEIL:
    case OP_TRUNC:
    case OP_RINT:
    case OP_KEEP:
    case OP_PRINT: return NULL;
    case OP_CHECK:
    case OP_COPY: return tangents[0];
    case OP_SELECT:
        if (!tangents[1] && tangents[2] && comes_from(b, node, " xlogy special_xlogy special_xlog1py "))
            return guarded_product_tangent(b, node, tangents[2]);
        return linear_tangent(b, node, tangents);
    case OP_CAST:
    case OP_NEGATE:
    case OP_VIEW:
    case OP_PAD:
    case OP_GATHER: return linear_tangent(b, node, tangents);
    case OP_SCATTER:
        *known = node->scatter.combine == OP_NONE || node->scatter.combine == OP_ADD;
        return *known ? linear_tangent(b, node, tangents) : NULL;
    case OP_MULTIPLY_ADD: {
        Value first = times(b, tangents[0], operands[1]);
        return plus(b, plus(b, first, times(b, tangents[1], operands[0])), tangents[2]);
    }
    case OP_MATMUL: *known = !node->matmul.block_rank; return *known ? matmul_tangent(b, node, tangents) : NULL;
    case OP_REDUCE:
    case OP_SCAN:
        if (node->reduction.combine == OP_ADD)
            return linear_tangent(b, node, tangents);
        if (node->reduction.combine == OP_MULTIPLY)
            return product_tangent(b, node, tangents[0]);
        *known = node->op == OP_REDUCE;
        return *known ? chosen_tangent(b, node, tangents[0]) : NULL;
    default: break;
    }
    bool is_arithmetic = value_class(node) == CLASS_ELEMENTWISE && !(op_table[node->op].properties & CONVERTS);
    if (is_arithmetic && node->operands.count == 2)
        return binary_tangent(b, node, tangents, known);
    Value slope = is_arithmetic && node->operands.count == 1 ? unary_slope(b, node, operands[0]) : NULL;
    *known = slope != NULL;
    if (node->op == OP_TANH && comes_from(b, node, " mish "))
        return times_or_zero(b, tangents[0], slope);
    return slope ? times(b, tangents[0], slope) : NULL;
}
