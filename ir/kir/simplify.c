/* Constant folding and identities. Every rule gives exactly the value that the machine would. */
#include <math.h>

#include "ir/kir/instruction.h"

static KirValue fold(Op op, DType dtype, KirValue a, KirValue b)
{
    Scalar result;
    if (!op_evaluate(op, a->dtype, dtype, kir_constant_value(a), kir_constant_value(b), &result))
        return NULL;
    return kir_splat(kir_constant(a->function, dtype, result), a->lanes);
}

/* Where the product is exact, fusing changes nothing. */
static KirValue simplify_multiply_add(KirValue a, KirValue b, KirValue c)
{
    if (c->kind == KIR_CONSTANT && kir_constant_value(c).real == 0 && signbit(kir_constant_value(c).real))
        return kir_multiply(a, b);
    if (a->kind != KIR_CONSTANT)
        return NULL;
    double factor = kir_constant_value(a).real;
    if (factor == 0 && b->kind == KIR_CONSTANT)
        return kir_add(c, kir_multiply(a, b));
    return factor == 1 ? kir_add(c, b) : factor == -1 ? kir_subtract(c, b) : NULL;
}

static bool has_constant(KirValue value, Op op)
{
    return value->kind == KIR_OPERATION && value->op == op && value->operands[1]->kind == KIR_CONSTANT;
}

/* Constants move to the outside of a sum, where an address takes them for free and unrolled copies share the rest. */
static KirValue reassociate(Op op, KirValue a, KirValue b)
{
    bool constant = b->kind == KIR_CONSTANT;
    if (op == OP_SUBTRACT && constant)
        return kir_add(a, kir_unary(OP_NEGATE, b));
    if ((op == OP_ADD || op == OP_MULTIPLY) && constant && has_constant(a, op))
        return kir_binary(op, a->operands[0], kir_binary(op, a->operands[1], b));
    if (op == OP_MULTIPLY && constant && has_constant(a, OP_ADD)) {
        KirValue scaled = kir_multiply(a->operands[0], b);
        return kir_add(scaled, kir_multiply(a->operands[1], b));
    }
    if (op == OP_ADD && has_constant(a, OP_ADD))
        return kir_add(kir_add(a->operands[0], b), a->operands[1]);
    if (op == OP_ADD && has_constant(b, OP_ADD))
        return kir_add(kir_add(a, b->operands[0]), b->operands[1]);
    return NULL;
}

static KirValue simplify_integer(Op op, KirValue a, KirValue b)
{
    if (a == b && (op == OP_AND || op == OP_OR || op == OP_MAXIMUM || op == OP_MINIMUM))
        return a;
    int64_t constant;
    if (!kir_is_integer(b, &constant))
        return reassociate(op, a, b);
    bool is_all_ones = constant == op_identity(OP_AND, b->dtype).integer;
    if (op == OP_OR ? is_all_ones : (op == OP_AND || op == OP_MULTIPLY) && constant == 0)
        return b;
    return op == OP_REMAINDER && constant == 1 ? kir_subtract(b, b) : reassociate(op, a, b);
}

KirValue kir_simplify(Op op, DType dtype, const KirValue *operands)
{
    int arity = op_table[op].arity;
    if (op == OP_MULTIPLY_ADD)
        return simplify_multiply_add(operands[0], operands[1], operands[2]);
    if (arity > 2 || op_table[op].properties & CONVERTS)
        return NULL;
    KirValue a = operands[0], b = operands[arity - 1];
    if (a->kind == KIR_CONSTANT && b->kind == KIR_CONSTANT)
        return fold(op, dtype, a, b);
    if (arity == 1)
        return (op == OP_NOT || op == OP_NEGATE) && a->kind == KIR_OPERATION && a->op == op ? a->operands[0] : NULL;
    if (b->kind == KIR_CONSTANT && op_is_neutral(op, b->dtype, kir_constant_value(b)))
        return a;
    return dtype_is_float(a->dtype) ? NULL : simplify_integer(op, a, b);
}
