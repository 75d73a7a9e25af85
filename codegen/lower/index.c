/* Turns symbolic integers into instructions. Sums and products are right in any type that holds their result,
 * since wrapping cancels; what is divided or compared is computed in a type that holds it. */
#include "codegen/lower/state.h"

static bool fits_32_bits(const Point *point, Sym value)
{
    return range_fits_32_bits(value) || (point->lowering->state->narrow && !sym_is_constant(value));
}

DType index_dtype_for(const Point *point, Sym value, int lanes)
{
    bool gains = lanes > 1 || lowering_rules(point->lowering)->prefers_32_bits;
    return gains && fits_32_bits(point, value) ? DTYPE_I32 : DTYPE_I64;
}

/* The one type in which to compute all of an expression's operands. */
static DType operand_dtype(Point *point, Sym value)
{
    int lanes = sym_varies(point, value) ? point->lanes : 1;
    for (int i = 0; i < value->count; i++)
        if (index_dtype_for(point, value->operands[i], lanes) == DTYPE_I64)
            return DTYPE_I64;
    return DTYPE_I32;
}

/* Scalars come before vectors, and values of outer loops before those of inner ones, so that the most can leave the
 * loops and the least is done on vectors. */
static KirValue combine_in_order(Op op, KirValue *values, int count)
{
    for (int i = 1; i < count; i++) {
        for (int j = i; j > 0; j--) {
            KirValue a = values[j - 1], b = values[j];
            if (a->lanes != b->lanes ? a->lanes < b->lanes : kir_loop_depth(a) <= kir_loop_depth(b))
                break;
            values[j - 1] = b;
            values[j] = a;
        }
    }
    KirValue result = values[0];
    for (int i = 1; i < count; i++)
        result = kir_binary(op, result, values[i]);
    return result;
}

/* coefficient * value. The host's factors make one argument, without the coefficient: the copies of an unrolled
 * loop then share it, and a launch has few arguments. */
static KirValue evaluate_term(Point *point, int64_t coefficient, Sym value, DType dtype)
{
    Lowering *lowering = point->lowering;
    if (value->kind != SYM_PRODUCT || !value->indices)
        return kir_multiply_int(evaluate_sym(point, value, dtype), coefficient);
    KirValue *factors = NEW_ARRAY(lowering->arena, KirValue, value->count + 1);
    Sym host = sym_constant(lowering->table, 1);
    int count = 1;
    for (int i = 0; i < value->count; i++) {
        if (value->operands[i]->indices)
            factors[count++] = evaluate_sym(point, value->operands[i], dtype);
        else
            host = sym_multiply(host, value->operands[i]);
    }
    factors[0] = kir_multiply_int(evaluate_sym(point, host, dtype), coefficient);
    return combine_in_order(OP_MULTIPLY, factors, count);
}

/* A sum without its constant. The terms with no index come last among those of their loop: they are what differs
 * between the copies of an unrolled loop. */
static KirValue evaluate_terms(Point *point, Sym sum, DType dtype)
{
    KirValue *terms = NEW_ARRAY(point->lowering->arena, KirValue, sum->count);
    int count = 0;
    for (int host = 0; host < 2; host++)
        for (int i = 0; i < sum->count; i++)
            if ((sum->operands[i]->indices == 0) == host)
                terms[count++] = evaluate_term(point, sum->coefficients[i], sum->operands[i], dtype);
    return combine_in_order(OP_ADD, terms, count);
}

static KirValue evaluate_host(Point *point, Sym value, DType dtype)
{
    Lowering *lowering = point->lowering;
    if (sym_is_constant(value))
        return kir_integer(lowering->function, dtype, value->value);
    if (value->kind == SYM_SUM && value->value)
        return kir_add_int(evaluate_host(point, sym_subtract(value, sym_constant(value->table, value->value)), dtype),
                           value->value);
    return kir_cast(lower_argument(lowering, value), dtype);
}

static KirValue evaluate_variable(Point *point, Sym variable, DType dtype)
{
    Lowering *lowering = point->lowering;
    if (variable == point->lane)
        return kir_iota(lowering->function, dtype, point->lanes);
    const Expression *looked_up = lookup_value(lowering->kernel, variable);
    KirValue value = looked_up ? lower_value(point, looked_up)
                               : map_find(&lowering->state->variables, &variable->value, sizeof variable->value);
    if (!value)
        internal_fault("lowering: the index %s has no value here", sym_string(variable));
    return kir_cast(value, dtype);
}

/* a // d == (a * (2^62 // d + 1)) >> 62 for 0 <= a < 2^31 and any d >= 0, since the multiplier's excess adds less
 * than 2^-31 to the quotient. Unlike a 32-bit multiplier, this one needs no logarithm of d. */
static KirValue divide_by_host(Point *point, KirValue a, Sym divisor)
{
    Sym quotient = sym_divide(sym_constant(divisor->table, INT64_C(1) << 62), divisor);
    KirValue multiplier = kir_cast(lower_argument(point->lowering, sym_add_int(quotient, 1)), DTYPE_U64);
    KirValue low = kir_cast(multiplier, DTYPE_U32);
    KirValue high = kir_binary_int(OP_SHIFT_RIGHT, multiplier, 32);
    KirValue numerator = kir_cast(a, DTYPE_U32);
    KirValue carry = kir_cast(kir_multiply_high(numerator, low), DTYPE_U64);
    KirValue sum = kir_add(kir_multiply(kir_cast(numerator, DTYPE_U64), high), carry);
    return kir_cast(kir_binary_int(OP_SHIFT_RIGHT, sum, 30), a->dtype);
}

static KirValue zero_for_zero_divisor(KirValue result, KirValue b, Sym divisor)
{
    if (divisor->range.minimum > 0 || divisor->range.maximum < 0)
        return result;
    KirValue zero = kir_integer(b->function, b->dtype, 0);
    return kir_select(kir_equal(b, zero), zero, result);
}

/* For a divisor of either sign: rounds C's quotient down where the remainder's sign is not the divisor's. */
static KirValue floor_divide(KirValue a, KirValue b)
{
    KirValue quotient = kir_binary(OP_DIVIDE, a, b), remainder = kir_binary(OP_REMAINDER, a, b);
    KirValue inexact = kir_binary_int(OP_NOT_EQUAL, remainder, 0);
    KirValue opposite = kir_binary_int(OP_LESS, kir_binary(OP_XOR, remainder, b), 0);
    return kir_subtract(quotient, kir_cast(kir_and(inexact, opposite), a->dtype));
}

static KirValue evaluate_division(Point *point, Sym value)
{
    Sym numerator = value->operands[0], divisor = value->operands[1];
    DType dtype = operand_dtype(point, value);
    KirValue a = evaluate_sym(point, numerator, dtype), b = evaluate_sym(point, divisor, dtype), quotient;
    if (!sym_proves_nonnegative(divisor)) {
        quotient = floor_divide(a, b);
    } else {
        bool nonnegative = sym_proves_nonnegative(numerator), constant = sym_is_constant(divisor);
        if (value->kind == SYM_MODULO && constant && nonnegative)
            return kir_remainder_unsigned(a, b);
        /* a // b == ~(~a // b) for a negative a. */
        KirValue sign = nonnegative ? kir_integer(a->function, dtype, 0)
                                    : kir_binary_int(OP_SHIFT_RIGHT, a, 8 * dtype_bytes(dtype) - 1);
        KirValue natural = kir_binary(OP_XOR, a, sign);
        bool by_host = !constant && !divisor->indices && fits_32_bits(point, numerator);
        quotient = by_host ? divide_by_host(point, natural, divisor) : kir_divide_unsigned(natural, b);
        quotient = kir_binary(OP_XOR, quotient, sign);
    }
    KirValue result = value->kind == SYM_DIVIDE ? quotient : kir_subtract(a, kir_multiply(quotient, b));
    return zero_for_zero_divisor(result, b, divisor);
}

static KirValue evaluate_extreme(Point *point, Sym value)
{
    DType dtype = operand_dtype(point, value);
    KirValue *operands = NEW_ARRAY(point->lowering->arena, KirValue, value->count);
    for (int i = 0; i < value->count; i++)
        operands[i] = evaluate_sym(point, value->operands[i], dtype);
    return combine_in_order(value->kind == SYM_MINIMUM ? OP_MINIMUM : OP_MAXIMUM, operands, value->count);
}

static KirValue evaluate_scale(Point *point, Sym value)
{
    KirValue real = kir_cast(evaluate_sym(point, value->operands[0], operand_dtype(point, value)), DTYPE_F64);
    return kir_multiply(real, kir_real(real->function, DTYPE_F64, sym_scale_factor(value)));
}

static KirValue evaluate_fresh(Point *point, Sym value, DType dtype)
{
    switch (value->kind) {
    case SYM_INDEX: return evaluate_variable(point, value, dtype);
    case SYM_SUM: return kir_add_int(evaluate_terms(point, value, dtype), value->value);
    case SYM_PRODUCT: return evaluate_term(point, 1, value, dtype);
    case SYM_DIVIDE:
    case SYM_MODULO: return evaluate_division(point, value);
    case SYM_MINIMUM:
    case SYM_MAXIMUM: return evaluate_extreme(point, value);
    case SYM_SCALE: return evaluate_scale(point, value);
    default: return evaluate_condition(point, value);
    }
}

KirValue evaluate_sym(Point *point, Sym value, DType dtype)
{
    if (!value->indices)
        return evaluate_host(point, value, dtype);
    int key[] = {value->id, (int)dtype};
    KirValue *slot = (KirValue *)map_slot(point->lowering->arena, &point->syms, key, sizeof key);
    if (!*slot || !kir_is_visible(*slot))
        *slot = kir_cast(evaluate_fresh(point, value, dtype), dtype);
    return *slot;
}

/* first + stride * lane >= 0. Beyond the reach of the lanes, the size of `first` no longer matters, so 32-bit lanes
 * serve whatever its own width. */
static KirValue compare_lanes(Point *point, Sym first, int64_t stride)
{
    KirValue start = evaluate_sym(point, first, index_dtype_for(point, first, 1));
    if (!fits_32_bits(point, first))
        start = kir_binary_int(OP_MINIMUM, kir_binary_int(OP_MAXIMUM, start, -SMALL_INDEX_LIMIT), SMALL_INDEX_LIMIT);
    KirValue steps = kir_multiply_int(kir_iota(start->function, DTYPE_I32, point->lanes), -stride);
    return kir_binary(OP_LESS_EQUAL, steps, kir_cast(start, DTYPE_I32));
}

/* The sum's constant goes to the other side, so that unrolled copies compare one value with different constants. */
static KirValue evaluate_comparison(Point *point, Sym comparison)
{
    enum { STRIDE_LIMIT = SMALL_INDEX_LIMIT / KIR_MAXIMUM_LANES };
    Sym value = comparison->operands[0], first;
    int64_t stride;
    if (comparison->kind == SYM_NONNEGATIVE && has_simd(point->lowering) &&
        split_lanes(point, value, &first, &stride) && stride && stride > -STRIDE_LIMIT && stride < STRIDE_LIMIT)
        return compare_lanes(point, first, stride);
    DType dtype = operand_dtype(point, comparison);
    bool splits = value->kind == SYM_SUM && value->value > -SMALL_INDEX_LIMIT && value->value < SMALL_INDEX_LIMIT;
    KirValue terms = splits ? evaluate_terms(point, value, dtype) : evaluate_sym(point, value, dtype);
    KirValue bound = kir_integer(terms->function, dtype, splits ? -value->value : 0);
    return kir_binary(comparison->kind == SYM_IS_ZERO ? OP_EQUAL : OP_LESS_EQUAL, bound, terms);
}

KirValue evaluate_condition(Point *point, Sym condition)
{
    if (!condition->indices)
        return kir_cast(evaluate_host(point, condition, DTYPE_I32), DTYPE_BOOL);
    if (condition->kind == SYM_NONNEGATIVE || condition->kind == SYM_IS_ZERO)
        return evaluate_comparison(point, condition);
    if (!sym_is_logical(condition))
        return kir_cast(evaluate_sym(point, condition, DTYPE_I32), DTYPE_BOOL);
    KirValue *operands = NEW_ARRAY(point->lowering->arena, KirValue, condition->count);
    for (int i = 0; i < condition->count; i++)
        operands[i] = evaluate_condition(point, condition->operands[i]);
    return combine_in_order(condition->kind == SYM_MINIMUM ? OP_AND : OP_OR, operands, condition->count);
}
