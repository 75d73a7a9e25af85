/* Random numbers. Each draw takes the next positions of one stream, and a position's bits are a hash of it. So a
 * random tensor is elementwise in its index and fuses like any other, and is the same on every target. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_GENERATOR_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_GENERATOR_H

#include "passes/decompose/tensors/tensor.h"

Value random_bits(Builder *b, Shape shape); /* u64 */
/* Multiples of the type's precision in [0, 1), so that rounding never gives 1. */
Value random_uniform(Builder *b, DType dtype, Shape shape);
/* f32 or f64. */
Value random_normal(Builder *b, DType dtype, Shape shape);
/* True with the probability, a float that is broadcast to the shape. */
Value random_trial(Builder *b, Value probability, Shape shape);

/* Takes the positions for a tensor of this shape, and gives a 0-d i64 from which it can be drawn again and again. */
Value random_reserve(Builder *b, Shape shape);
Value random_trial_at(Builder *b, Value reserved, double probability, Shape shape);
/* Later draws follow this 0-d i64, and leave the model's own position alone. */
void random_restart(Builder *b, Value position);

#endif
