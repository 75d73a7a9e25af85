#include "codegen/math/math.h"

#include "codegen/math/functions.h"

static const struct {
    UnaryFunction *unary;
    BinaryFunction *binary;
} functions[OP_COUNT] = {
    [OP_EXP] = {.unary = math_exp},
    [OP_EXP2] = {.unary = math_exp2},
    [OP_EXPM1] = {.unary = math_expm1},
    [OP_LOG] = {.unary = math_log},
    [OP_LOG2] = {.unary = math_log2},
    [OP_LOG10] = {.unary = math_log10},
    [OP_LOG1P] = {.unary = math_log1p},
    [OP_SIN] = {.unary = math_sin},
    [OP_COS] = {.unary = math_cos},
    [OP_TAN] = {.unary = math_tan},
    [OP_ASIN] = {.unary = math_asin},
    [OP_ACOS] = {.unary = math_acos},
    [OP_ATAN] = {.unary = math_atan},
    [OP_SINH] = {.unary = math_sinh},
    [OP_COSH] = {.unary = math_cosh},
    [OP_TANH] = {.unary = math_tanh},
    [OP_ASINH] = {.unary = math_asinh},
    [OP_ACOSH] = {.unary = math_acosh},
    [OP_ATANH] = {.unary = math_atanh},
    [OP_ERF] = {.unary = math_erf},
    [OP_ONE_PLUS_ERF] = {.unary = math_one_plus_erf},
    [OP_ERFC] = {.unary = math_erfc},
    [OP_ATAN2] = {.binary = math_atan2},
    [OP_POW] = {.binary = math_pow},
    [OP_REMAINDER] = {.binary = math_fmod},
};

KirValue math_expand(Op op, const KirValue *operands)
{
    if (operands[0]->dtype != DTYPE_F32)
        return NULL;
    if (functions[op].binary)
        return functions[op].binary(operands[0], operands[1]);
    return functions[op].unary ? functions[op].unary(operands[0]) : NULL;
}

KirValue polynomial(KirValue x, const double *coefficients, int count)
{
    KirValue result = like(x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--)
        result = kir_multiply_add(result, x, like(x, coefficients[i]));
    return result;
}
