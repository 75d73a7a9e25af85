/* The maths functions, and the short spellings that they are written in. test/unit/math_test.c has their errors. */
#ifndef FXC_CODEGEN_MATH_FUNCTIONS_H
#define FXC_CODEGEN_MATH_FUNCTIONS_H

#include <math.h>

#include "codegen/math/coefficients.h"
#include "ir/kir/instruction.h"

/* Adding this to a small f32 rounds it to an integer, and leaves that integer in the sum's low bits. */
#define ROUNDER 0x1.8p23

/* The part of a constant that its f32 lacks. */
static inline double low_part(double constant)
{
    return constant - (double)(float)constant;
}

/* A constant of x's dtype. */
static inline KirValue like(KirValue x, double constant)
{
    return kir_real(x->function, x->dtype, constant);
}

static inline KirValue with(Op op, KirValue x, double constant)
{
    return kir_binary(op, x, like(x, constant));
}

static inline KirValue subtract_from(double constant, KirValue x)
{
    return kir_subtract(like(x, constant), x);
}

static inline KirValue inverse(KirValue x)
{
    return kir_binary(OP_DIVIDE, like(x, 1), x);
}

static inline KirValue absolute(KirValue x)
{
    return kir_unary(OP_ABSOLUTE, x);
}

static inline KirValue exceeds(KirValue x, double constant)
{
    return kir_less(like(x, constant), x);
}

/* x * factor + addend */
static inline KirValue scale_add(KirValue x, double factor, KirValue addend)
{
    return kir_multiply_add(x, like(x, factor), addend);
}

static inline KirValue affine(KirValue x, double factor, double addend)
{
    return scale_add(x, factor, like(x, addend));
}

/* NaN stays. */
static inline KirValue clamp(KirValue x, double lowest, double highest)
{
    return with(OP_MINIMUM, with(OP_MAXIMUM, x, lowest), highest);
}

static inline KirValue bits_of(KirValue x)
{
    return kir_bitcast(x, x->dtype == DTYPE_F32 ? DTYPE_I32 : DTYPE_I64);
}

/* The low bits of x, moved into the exponent's place. */
static inline KirValue exponent_from_bits(KirValue x)
{
    return kir_bitcast(kir_binary_int(OP_SHIFT_LEFT, bits_of(x), x->dtype == DTYPE_F32 ? 23 : 52), x->dtype);
}

static inline KirValue is_sign_set(KirValue x)
{
    return kir_binary_int(OP_LESS, bits_of(x), 0);
}

/* `constant` where the condition holds, and otherwise x. */
static inline KirValue replace(KirValue condition, double constant, KirValue x)
{
    return kir_select(condition, like(x, constant), x);
}

/* The coefficients start with the constant term. */
KirValue polynomial(KirValue x, const double *coefficients, int count);
#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, COUNT_OF(coefficients))

/* In f64, with about 36 good bits, for results that f32 can hold. */
KirValue wide_exp2(KirValue x);

typedef KirValue UnaryFunction(KirValue x);
typedef KirValue BinaryFunction(KirValue x, KirValue y);

UnaryFunction math_exp, math_exp2, math_expm1, math_sinh, math_cosh, math_tanh, math_erf, math_erfc;
UnaryFunction math_log, math_log2, math_log10, math_log1p, math_asinh, math_acosh, math_atanh;
UnaryFunction math_sin, math_cos, math_tan, math_asin, math_acos, math_atan;
BinaryFunction math_atan2, math_pow, math_fmod;
/* As in GELU, to within 4e-7. The sum has no use for erf's relative accuracy, which is half its cost. */
UnaryFunction math_one_plus_erf;
KirValue math_erf_by(KirValue x, UnaryFunction *one_minus_exp2);

#endif
