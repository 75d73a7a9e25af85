/* Shapes, sets of axes, and the views and pads of values that several families need. */
#ifndef FXC_PASSES_DECOMPOSE_SHAPES_H
#define FXC_PASSES_DECOMPOSE_SHAPES_H

#include "passes/decompose/tensors/tensor.h"

Axes only_axis(int axis);
Axes last_axis(Value x);
Axes axes_from(int first, int rank); /* [first, rank) */
bool has_axis(Axes axes, int axis);
Sym axes_elements(Builder *b, Shape shape, Axes axes);

Sym last_size(Value x);
Shape shape_appended(Builder *b, Shape shape, Sym size); /* one more dimension, after the others */

/* Matrices are the last two dimensions, and the batch is those before them. */
Sym row_count(Value matrices);
Sym column_count(Value matrices);
Shape batch_of(Value matrices);
Shape matrices_shape(Builder *b, Shape batch, Sym rows, Sym columns);
Value with_batch(Builder *b, Value matrices, Shape batch); /* broadcasts */
Value transposed(Builder *b, Value matrices);
Value identity_matrices(Builder *b, DType dtype, Shape shape);

Value zeros_of(Builder *b, DType dtype, Shape shape);
Value counting(Builder *b, Sym length); /* 0, 1, 2, ... */

Value as_vector(Builder *b, Value x);
Value moved_axis(Builder *b, Value x, int from, int to);
Value unsqueezed(Builder *b, Value x, int axis);
/* These add dimensions of size 1: the first two before x's own, and the third after them. */
Value at_least_rank(Builder *b, Value x, int rank);
Value at_least_1d(Builder *b, Value x);
Value with_trailing(Builder *b, Value x, int count);

Value sliced(Builder *b, Value x, int axis, Sym start, Sym length);
Value selected(Builder *b, Value x, int axis, Sym index); /* the axis goes away */
/* Along the first dimension. The first row stands for the one before it. */
Value rows_reversed(Builder *b, Value x);
Value previous_rows(Builder *b, Value x);
/* Each element `run` times in a row, which gives the axis this size. */
Value repeated_in_runs(Builder *b, Value x, int axis, Sym run, Sym size);
/* A negative amount cuts. */
Value padded_along(Builder *b, Value x, int axis, Sym before, Sym after, Value fill);
/* One more element along the axis: a place for indices that name nothing. */
Value with_spare(Builder *b, Value x, int axis, Value fill);

#endif
