/* Constants and elementwise ops. The cases that machines leave undefined get their meaning here. */
#include "ir/kir/instruction.h"

KirValue kir_constant(KirFunction *function, DType dtype, Scalar value)
{
    KirInstruction form = {KIR_CONSTANT, .dtype = dtype, .lanes = 1,
                           .immediate = (int64_t)scalar_to_bits(value, dtype)};
    return kir_append(function, form);
}

KirValue kir_integer(KirFunction *function, DType dtype, int64_t value)
{
    return kir_constant(function, dtype, scalar_cast((Scalar){.integer = value}, DTYPE_I64, dtype));
}

KirValue kir_real(KirFunction *function, DType dtype, double value)
{
    return kir_constant(function, dtype, scalar_cast((Scalar){.real = value}, DTYPE_F64, dtype));
}

Scalar kir_constant_value(KirValue constant)
{
    return scalar_from_bits((uint64_t)constant->immediate, constant->dtype);
}

bool kir_is_integer(KirValue value, int64_t *integer)
{
    if (value->kind != KIR_CONSTANT || dtype_is_float(value->dtype))
        return false;
    if (integer)
        *integer = kir_constant_value(value).integer;
    return true;
}

DType kir_unsigned_dtype(int bytes)
{
    return bytes == 1 ? DTYPE_U8 : bytes == 2 ? DTYPE_U16 : bytes == 4 ? DTYPE_U32 : DTYPE_U64;
}

KirValue kir_operation(Op op, DType dtype, const KirValue *operands)
{
    KirValue swapped[2];
    if (op_table[op].properties & COMMUTATIVE && operands[0]->kind == KIR_CONSTANT) {
        swapped[0] = operands[1];
        swapped[1] = operands[0];
        operands = swapped;
    }
    KirValue simpler = kir_simplify(op, dtype, operands);
    if (simpler)
        return simpler;
    KirInstruction form = {KIR_OPERATION,       op, dtype, operands[0]->lanes, .count = op_table[op].arity,
                           .operands = operands};
    return kir_append(operands[0]->function, form);
}

static KirValue unchecked(Op op, KirValue a, KirValue b)
{
    return kir_operation(op, a->dtype, (KirValue[]){a, b});
}

static KirValue divide_integers(Op op, KirValue a, KirValue b)
{
    int64_t constant;
    if (kir_is_integer(b, &constant) && constant != 0 && constant != -1)
        return unchecked(op, a, b);
    KirValue zero = kir_integer(a->function, a->dtype, 0), by_zero = kir_equal(b, zero);
    /* The lowest value over -1 traps too. */
    KirValue negates = dtype_is_signed(a->dtype) ? kir_binary_int(OP_EQUAL, b, -1) : by_zero;
    KirValue special = kir_or(by_zero, negates);
    KirValue result = unchecked(op, a, kir_select(special, kir_integer(a->function, a->dtype, 1), b));
    if (op == OP_REMAINDER)
        return result;
    if (dtype_is_signed(a->dtype))
        result = kir_select(negates, kir_unary(OP_NEGATE, a), result);
    return kir_select(by_zero, zero, result);
}

static KirValue shift(Op op, KirValue a, KirValue count)
{
    int bytes = dtype_bytes(a->dtype), last = 8 * bytes - 1;
    KirValue natural = kir_cast(count, kir_unsigned_dtype(bytes));
    KirValue shifted = unchecked(op, a, kir_cast(kir_binary_int(OP_MINIMUM, natural, last), a->dtype));
    if (op == OP_SHIFT_RIGHT && dtype_is_signed(a->dtype))
        return shifted;
    KirValue within = kir_binary_int(OP_LESS_EQUAL, natural, last);
    return kir_select(within, shifted, kir_integer(a->function, a->dtype, 0));
}

static KirValue apply_to_integers(Op op, DType result, const KirValue *operands)
{
    DType dtype = operands[0]->dtype;
    op = op_for_dtype(op, dtype);
    REQUIRE(op_table[op].types != TYPES_FLOAT);
    if (op == OP_ABSOLUTE && !dtype_is_signed(dtype))
        return operands[0];
    if (op == OP_DIVIDE || op == OP_REMAINDER)
        return divide_integers(op, operands[0], operands[1]);
    if (op == OP_SHIFT_LEFT || op == OP_SHIFT_RIGHT)
        return shift(op, operands[0], operands[1]);
    return kir_operation(op, result, operands);
}

static KirValue apply_by_lane(Op op, const KirValue *operands, int lanes)
{
    KirValue results[KIR_MAXIMUM_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        KirValue scalars[3] = {0};
        for (int i = 0; i < op_table[op].arity; i++)
            scalars[i] = kir_extract(operands[i], lane);
        results[lane] = kir_apply(op, scalars);
    }
    return kir_vector(results, lanes);
}

/* On every target, for floats. */
static const bool is_instruction[OP_COUNT] = {
    [OP_NEGATE] = true,       [OP_ABSOLUTE] = true, [OP_ADD] = true,     [OP_SUBTRACT] = true, [OP_MULTIPLY] = true,
    [OP_MULTIPLY_ADD] = true, [OP_DIVIDE] = true,   [OP_MAXIMUM] = true, [OP_MINIMUM] = true,  [OP_FLOOR] = true,
    [OP_CEIL] = true,         [OP_TRUNC] = true,    [OP_RINT] = true,    [OP_COPYSIGN] = true, [OP_SQRT] = true,
};

static KirValue apply_to_reals(Op op, DType result, const KirValue *operands)
{
    REQUIRE(op_table[op].types != TYPES_INTEGER && op_table[op].types != TYPES_BITS);
    if (is_instruction[op] || op_table[op].properties & COMPARES)
        return kir_operation(op, result, operands);
    KirValue value = kir_rules(operands[0]->function)->expand_math(op, operands);
    if (value)
        return value;
    if (operands[0]->lanes > 1)
        return apply_by_lane(op, operands, operands[0]->lanes);
    KirInstruction form = {KIR_LIBRARY, op, result, 1, .count = op_table[op].arity, .operands = operands};
    return kir_append(operands[0]->function, form);
}

/* A value that is the same in every lane is better worked on as a scalar. */
static KirValue narrowest(KirValue value)
{
    return value->kind == KIR_SPLAT || value->kind == KIR_CONSTANT ? kir_extract(value, 0) : value;
}

static int widest_lanes(const KirValue *values, int count)
{
    int lanes = 1;
    for (int i = 0; i < count; i++) {
        REQUIRE(lanes == 1 || values[i]->lanes == 1 || values[i]->lanes == lanes);
        if (values[i]->lanes > lanes)
            lanes = values[i]->lanes;
    }
    return lanes;
}

KirValue kir_apply(Op op, const KirValue *operands)
{
    const OpRow *row = &op_table[op];
    int arity = row->arity;
    REQUIRE(row->op_class == CLASS_ELEMENTWISE && !(row->properties & CONVERTS) && op != OP_CHECK && arity >= 1);
    if (op == OP_COPY)
        return operands[0];
    if (op == OP_SELECT)
        return kir_select(operands[0], operands[1], operands[2]);

    DType dtype = operands[0]->dtype, wide = dtype_widened(dtype);
    int lanes = widest_lanes(operands, arity);
    KirValue prepared[3] = {0};
    for (int i = 0; i < arity; i++) {
        if (operands[i]->dtype != dtype || operands[i]->space != SPACE_NONE)
            internal_fault("kernel IR: '%s' of %s and %s%s", row->text, dtype_name(dtype),
                           dtype_name(operands[i]->dtype), operands[i]->space ? " pointer" : "");
        prepared[i] = kir_cast(narrowest(operands[i]), wide);
    }
    int varying_lanes = widest_lanes(prepared, arity);
    DType result_dtype = row->properties & COMPARES ? DTYPE_BOOL : wide;
    KirValue result;
    if (kir_works_by_lane(operands[0]->function, varying_lanes)) {
        result = apply_by_lane(op, prepared, varying_lanes);
    } else {
        for (int i = 0; i < arity; i++)
            prepared[i] = kir_splat(prepared[i], varying_lanes);
        result = dtype_is_float(dtype) ? apply_to_reals(op, result_dtype, prepared)
                                       : apply_to_integers(op, result_dtype, prepared);
    }
    return kir_splat(row->properties & COMPARES ? result : kir_cast(result, dtype), lanes);
}

static KirSpace common_space(KirSpace a, KirSpace b)
{
    REQUIRE(a == b || (a == SPACE_READ_ONLY && b == SPACE_GLOBAL) || (a == SPACE_GLOBAL && b == SPACE_READ_ONLY));
    return a == b ? a : SPACE_GLOBAL;
}

KirValue kir_select(KirValue condition, KirValue when_true, KirValue when_false)
{
    REQUIRE(condition->dtype == DTYPE_BOOL && when_true->dtype == when_false->dtype);
    KirValue operands[] = {condition, when_true, when_false};
    int lanes = widest_lanes(operands, 3);
    int64_t constant = 1;
    if (when_true == when_false || kir_is_integer(condition, &constant))
        return kir_splat(constant ? when_true : when_false, lanes);
    for (int i = 0; i < 3; i++)
        operands[i] = narrowest(operands[i]);
    int varying_lanes = widest_lanes(operands, 3);
    if (kir_works_by_lane(condition->function, varying_lanes))
        return apply_by_lane(OP_SELECT, operands, varying_lanes);
    for (int i = 1; i < 3; i++)
        operands[i] = kir_splat(operands[i], varying_lanes);
    KirInstruction form = {KIR_OPERATION,
                           OP_SELECT,
                           when_true->dtype,
                           varying_lanes,
                           common_space(when_true->space, when_false->space),
                           3,
                           .operands = operands};
    return kir_splat(kir_append(condition->function, form), lanes);
}

KirValue kir_unary(Op op, KirValue a)
{
    REQUIRE(op_table[op].arity == 1);
    return kir_apply(op, (KirValue[3]){a});
}

KirValue kir_binary(Op op, KirValue a, KirValue b)
{
    REQUIRE(op_table[op].arity == 2);
    return kir_apply(op, (KirValue[3]){a, b});
}

KirValue kir_binary_int(Op op, KirValue a, int64_t b)
{
    return kir_binary(op, a, kir_integer(a->function, a->dtype, b));
}

KirValue kir_multiply_add(KirValue a, KirValue b, KirValue c)
{
    return kir_apply(OP_MULTIPLY_ADD, (KirValue[]){a, b, c});
}

KirValue kir_add(KirValue a, KirValue b)
{
    return kir_binary(OP_ADD, a, b);
}

KirValue kir_subtract(KirValue a, KirValue b)
{
    return kir_binary(OP_SUBTRACT, a, b);
}

KirValue kir_multiply(KirValue a, KirValue b)
{
    return kir_binary(OP_MULTIPLY, a, b);
}

KirValue kir_less(KirValue a, KirValue b)
{
    return kir_binary(OP_LESS, a, b);
}

KirValue kir_equal(KirValue a, KirValue b)
{
    return kir_binary(OP_EQUAL, a, b);
}

KirValue kir_and(KirValue a, KirValue b)
{
    return kir_binary(OP_AND, a, b);
}

KirValue kir_or(KirValue a, KirValue b)
{
    return kir_binary(OP_OR, a, b);
}

KirValue kir_not(KirValue a)
{
    return kir_unary(OP_NOT, a);
}

KirValue kir_add_int(KirValue a, int64_t b)
{
    return kir_binary_int(OP_ADD, a, b);
}

KirValue kir_multiply_int(KirValue a, int64_t b)
{
    return kir_binary_int(OP_MULTIPLY, a, b);
}

static KirValue as_unsigned(KirValue value)
{
    REQUIRE(dtype_is_integer(value->dtype));
    return kir_cast(value, kir_unsigned_dtype(dtype_bytes(value->dtype)));
}

static KirValue divide_unsigned(Op op, KirValue a, KirValue b)
{
    REQUIRE(a->dtype == b->dtype);
    int lanes = widest_lanes((KirValue[]){a, b}, 2);
    if (kir_works_by_lane(a->function, lanes)) {
        KirValue results[KIR_MAXIMUM_LANES];
        for (int lane = 0; lane < lanes; lane++) {
            KirValue numerator = kir_extract(a, lane);
            results[lane] = divide_unsigned(op, numerator, kir_extract(b, lane));
        }
        return kir_vector(results, lanes);
    }
    /* A division may be moved out of the loop whose being empty kept it from a zero divisor. */
    KirValue divisor = kir_splat(kir_binary_int(OP_MAXIMUM, as_unsigned(b), 1), lanes);
    return kir_cast(unchecked(op, kir_splat(as_unsigned(a), lanes), divisor), a->dtype);
}

KirValue kir_divide_unsigned(KirValue a, KirValue b)
{
    return divide_unsigned(OP_DIVIDE, a, b);
}

KirValue kir_remainder_unsigned(KirValue a, KirValue b)
{
    return divide_unsigned(OP_REMAINDER, a, b);
}

KirValue kir_multiply_high(KirValue a, KirValue b)
{
    REQUIRE(a->dtype == b->dtype);
    int lanes = widest_lanes((KirValue[]){a, b}, 2);
    KirValue x = kir_splat(as_unsigned(a), lanes), y = kir_splat(as_unsigned(b), lanes);
    KirInstruction form = {KIR_MULTIPLY_HIGH, .dtype = x->dtype, .lanes = lanes, KIR_OPERANDS(x, y)};
    return kir_cast(kir_append(a->function, form), a->dtype);
}
