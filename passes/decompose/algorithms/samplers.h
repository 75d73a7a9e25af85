/* Distributions that are drawn by rejection. The elements that were rejected draw again until none is left. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_SAMPLERS_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_SAMPLERS_H

#include "passes/decompose/aten.h"

/* A draw of scale 1 is `body * exp(log_factor)`. In one piece, it would underflow for a small concentration. */
typedef struct {
    Value body, log_factor;
} GammaDraw;

GammaDraw random_gamma(Builder *b, Value concentration); /* f32 or f64 */
/* These take and give f64. */
Value random_poisson(Builder *b, Value rate);
Value random_binomial(Builder *b, Value count, Value probability);

#endif
