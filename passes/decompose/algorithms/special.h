/* Special functions of f32 or f64 values, from series, recurrences and Newton's method. Each takes as many terms as
 * its type needs. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_SPECIAL_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_SPECIAL_H

#include "passes/decompose/aten.h"

Value spherical_bessel(Builder *b, Value x); /* sin(x) / x */
Value sinc(Builder *b, Value x);             /* the same of pi x */
Value scaled_erfc(Builder *b, Value x);      /* exp(x^2) erfc x */
Value inverse_erf(Builder *b, Value x);
Value normal_distribution(Builder *b, Value x);
Value log_normal_distribution(Builder *b, Value x);
Value normal_quantile(Builder *b, Value p);

Value digamma(Builder *b, Value x);
/* The sum of (q + k)^-s over k = 0, 1, 2, ... */
Value hurwitz_zeta(Builder *b, Value s, Value q);
/* The share of the gamma function's integral that lies below x, or above it. The host reads the largest `a`. */
Value incomplete_gamma(Builder *b, Value a, Value x, bool upper);

/* The modified Bessel functions of order 0 or 1. Scaled, they are exp(-|x|) I(x) and exp(x) K(x). */
Value bessel_i(Builder *b, Value x, int order, bool scaled);
Value bessel_k(Builder *b, Value x, int order, bool scaled);
/* The Bessel functions J and Y of order 0 or 1. */
Value bessel_j_or_y(Builder *b, Value x, int order, bool second_kind);
Value airy_ai(Builder *b, Value x);

#endif
