/* The cubic convolution kernel, with parameter a. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_CUBIC_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_CUBIC_H

#include "passes/decompose/aten.h"

Value cubic_near(Builder *b, Value distance, double a); /* within [0, 1] */
Value cubic_far(Builder *b, Value distance, double a);  /* within [1, 2] */

#endif
