/* Arithmetic and elementary functions of complex numbers, with C's branch cuts. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_COMPLEX_MATH_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_COMPLEX_MATH_H

#include "passes/decompose/tensors/pairs.h"

Value complex_abs(Builder *b, Complex z);
Value complex_angle(Builder *b, Complex z);
Complex complex_polar(Builder *b, Value magnitude, Value angle);
Complex complex_constant(Builder *b, DType part, double re);
Complex complex_scaled(Builder *b, Complex z, Value factor);
Complex complex_select(Builder *b, Value condition, Complex when_true, Complex when_false);

Complex complex_add(Builder *b, Complex z, Complex w);
Complex complex_subtract(Builder *b, Complex z, Complex w);
Complex complex_multiply(Builder *b, Complex z, Complex w);
Complex complex_divide(Builder *b, Complex z, Complex w);
Complex complex_power(Builder *b, Complex z, Complex w);

/* The functions of one number, each as complex_NAME, with the ATen ops that they are. */
#define COMPLEX_FUNCTIONS(F)                                                                                           \
    F(negate, "neg negative")                                                                                          \
    F(conjugate, "conj_physical _conj_physical")                                                                       \
    F(sign, "sgn")                                                                                                     \
    F(reciprocal, "reciprocal")                                                                                        \
    F(sqrt, "sqrt")                                                                                                    \
    F(rsqrt, "rsqrt")                                                                                                  \
    F(exp, "exp")                                                                                                      \
    F(exp2, "exp2 special_exp2")                                                                                       \
    F(expm1, "expm1 special_expm1")                                                                                    \
    F(log, "log")                                                                                                      \
    F(log2, "log2")                                                                                                    \
    F(log10, "log10")                                                                                                  \
    F(log1p, "log1p special_log1p")                                                                                    \
    F(sigmoid, "sigmoid special_expit")                                                                                \
    F(sin, "sin")                                                                                                      \
    F(cos, "cos")                                                                                                      \
    F(tan, "tan")                                                                                                      \
    F(sinh, "sinh")                                                                                                    \
    F(cosh, "cosh")                                                                                                    \
    F(tanh, "tanh")                                                                                                    \
    F(asin, "asin arcsin")                                                                                             \
    F(acos, "acos arccos")                                                                                             \
    F(atan, "atan arctan")                                                                                             \
    F(asinh, "asinh arcsinh")                                                                                          \
    F(acosh, "acosh arccosh")                                                                                          \
    F(atanh, "atanh arctanh")

#define DECLARE(name, ops) Complex complex_##name(Builder *b, Complex z);
COMPLEX_FUNCTIONS(DECLARE)
#undef DECLARE

#endif
