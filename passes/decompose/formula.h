/* Shorthand for writing formulas. A double takes the type of the value beside it. */
#ifndef FXC_PASSES_DECOMPOSE_FORMULA_H
#define FXC_PASSES_DECOMPOSE_FORMULA_H

#include <math.h>

#include "ir/builder/builder.h"

Value negated(Builder *b, Value x);
Value absolute(Builder *b, Value x);
Value squared(Builder *b, Value x);
Value exponential(Builder *b, Value x);
Value logarithm(Builder *b, Value x);
Value reciprocal(Builder *b, Value x);
Value reciprocal_root(Builder *b, Value x);
Value sigmoid(Builder *b, Value x);
Value log_add_exp(Builder *b, Value x, Value y);
Value hypotenuse_of(Builder *b, Value x, Value y); /* f32 or f64 */
Value interpolate(Builder *b, Value start, Value end, Value weight);
/* x * factor, where a NULL factor is 1. */
Value times_optional(Builder *b, Value x, Value factor);

Value binary_real(Builder *b, Op op, Value x, double y);
Value add_real(Builder *b, Value x, double y);
Value multiply_real(Builder *b, Value x, double y);
Value real_minus(Builder *b, double x, Value y);
Value clamp_real(Builder *b, Value x, double low, double high);

Value is_below(Builder *b, Value x, double bound);
Value is_above(Builder *b, Value x, double bound);
Value is_exactly(Builder *b, Value x, double y);
Value is_between(Builder *b, Value x, double low, double high); /* or at either end */
Value is_infinite(Builder *b, Value x);
Value is_nan(Builder *b, Value x);
Value both(Builder *b, Value x, Value y);
Value either(Builder *b, Value x, Value y);

/* These select, so a NaN that is left out does not spread. */
Value except_where(Builder *b, Value x, Value condition, double replacement);
Value only_where(Builder *b, Value x, Value condition, double otherwise);
Value zero_unless(Builder *b, Value condition, Value x);

Value summed(Builder *b, Value x, Axes axes, bool keep_dimensions);
Value mean_over(Builder *b, Value x, Axes axes, bool keep_dimensions);
/* The sum of x's runs of `run` neighbours along the axis. */
Value sum_of_runs(Builder *b, Value x, int axis, Sym run);

#endif
