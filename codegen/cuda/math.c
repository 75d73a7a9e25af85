/* The maths functions that gain by the GPU's approximate exp2 and inverse. */
#include "codegen/math/math.h"
#include "codegen/cuda/rules.h"
#include "codegen/math/functions.h"

/* 2^(x * factor). Taking out a whole power of two keeps the argument exact, and gives the subnormal results that the
 * instruction would flush. */
static KirValue exponential(KirValue x, double factor)
{
    if (x->function->has_half_results) {
        /* Within 2^-16 of the value, for a third of the instructions. Here squaring reaches the subnormals. */
        KirValue root = kir_approximate_exp2(with(OP_MULTIPLY, x, factor / 2));
        return kir_multiply(root, root);
    }
    KirValue biased = clamp(affine(x, factor, ROUNDER + 127), ROUNDER + 1, ROUNDER + 254);
    KirValue fraction = scale_add(x, factor, subtract_from(ROUNDER + 127, biased));
    if (low_part(factor) != 0)
        fraction = scale_add(x, low_part(factor), fraction);
    KirValue power = kir_approximate_exp2(fraction);
    return kir_multiply(power, exponent_from_bits(biased));
}

/* 1 - 2 / (e^2a + 1), and a polynomial where that would cancel. */
static KirValue tanh_of_magnitude(KirValue a)
{
    KirValue power = kir_approximate_exp2(with(OP_MULTIPLY, a, 2 * M_LOG2E));
    KirValue large = affine(kir_approximate_inverse(with(OP_ADD, power, 1)), -2, 1);
    KirValue square = kir_multiply(a, a), cube = kir_multiply(square, a);
    KirValue small = kir_multiply_add(POLYNOMIAL(square, tanh_coefficients), cube, a);
    return kir_select(with(OP_LESS, a, 0.625), small, large);
}

static KirValue one_minus_exp2(KirValue x)
{
    KirValue power = kir_approximate_exp2(x);
    return kir_subtract(like(x, 1), power);
}

KirValue cuda_expand_math(Op op, const KirValue *operands)
{
    KirValue x = operands[0];
    switch (x->dtype == DTYPE_F32 ? op : OP_NONE) {
    case OP_EXP: return exponential(x, M_LOG2E);
    case OP_EXP2: return exponential(x, 1);
    case OP_TANH: return kir_binary(OP_COPYSIGN, tanh_of_magnitude(absolute(x)), x);
    case OP_ERF: return math_erf_by(x, one_minus_exp2);
    default: return math_expand(op, operands);
    }
}
