#include "sizes.h"

#include "size_functions.h"

/* Each of these returns whether the result overflowed. */

static bool divide(int64_t a, int64_t b, int64_t *result)
{
    if (b == 0 || b == -1)
        return __builtin_mul_overflow(a, b, result);
    *result = a / b - (a % b != 0 && (a < 0) != (b < 0));
    return false;
}

static bool modulo(int64_t a, int64_t b, int64_t *result)
{
    int64_t remainder = b == 0 || b == -1 ? 0 : a % b;
    *result = remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
    return false;
}

static bool scale(int64_t a, int64_t factor_bits, int64_t *result)
{
    double product = (double)a * real_of_bits(factor_bits);
    bool fits = product >= -0x1p63 && product < 0x1p63;
    *result = fits ? (int64_t)product : 0;
    return !fits;
}

static bool apply(const PlanVariant *variant, int32_t operation, int64_t a, int64_t b, int64_t *result)
{
    switch (operation) {
    case PLAN_ADD: return __builtin_add_overflow(a, b, result);
    case PLAN_MULTIPLY: return __builtin_mul_overflow(a, b, result);
    case PLAN_DIVIDE: return divide(a, b, result);
    case PLAN_MODULO: return modulo(a, b, result);
    case PLAN_SCALE: return scale(a, b, result);
    case PLAN_MINIMUM: *result = a < b ? a : b; return false;
    case PLAN_MAXIMUM: *result = a > b ? a : b; return false;
    case PLAN_AT_LEAST: *result = a >= b; return false;
    case PLAN_EQUAL: *result = a == b; return false;
    default: return variant->size_function(operation - PLAN_FUNCTION, a, b, result);
    }
}

static void evaluate(Sizes *sizes, int32_t index)
{
    const PlanExpression *expression = &sizes->variant->expressions[index];
    int64_t *values = sizes->values, left = expression->left, right = expression->right;
    if (expression->operation == PLAN_CONSTANT)
        values[index] = left;
    else if (expression->operation != PLAN_GIVEN)
        sizes->overflowed[index] =
            apply(sizes->variant, expression->operation, values[left], values[right], &values[index]) ||
            sizes->overflowed[left] || sizes->overflowed[right];
}

void fxc_sizes_evaluate(Sizes *sizes)
{
    for (int32_t i = 0; i < sizes->variant->expression_count; i++)
        evaluate(sizes, i);
    sizes->revision++;
    sizes->changes++;
}

void fxc_sizes_set_late(Sizes *sizes, const PlanSymbol *symbol, int64_t value)
{
    sizes->values[symbol->formula.value] = value;
    sizes->changes++;
    for (int32_t i = 0; i < symbol->dependents.count; i++)
        evaluate(sizes, sizes->variant->indices[symbol->dependents.first + i]);
}

FxcStatus fxc_sizes_too_large(FxcError *error)
{
    return FAIL(error, FXC_ERROR_INPUT, "the inputs are too large: a size computed from them does not fit in 64 bits");
}

FxcStatus fxc_sizes_create(Sizes *sizes, const PlanEntry *entry, const PlanVariant *variant, FxcError *error)
{
    int32_t count = variant->expression_count;
    *sizes = (Sizes){entry, variant, ALLOCATE(int64_t, count), ALLOCATE(bool, count), 0, 0, false};
    if (!sizes->values || !sizes->overflowed)
        return OUT_OF_MEMORY(error);
    fxc_sizes_evaluate(sizes);
    return FXC_OK;
}

void fxc_sizes_destroy(Sizes *sizes)
{
    free(sizes->values);
    free(sizes->overflowed);
}
