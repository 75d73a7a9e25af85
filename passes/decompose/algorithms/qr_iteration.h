/* Diagonalizes tridiagonal and bidiagonal matrices by QR iteration with implicit shifts. Shifts, tests and rotations
 * follow LAPACK's conventions, and so as a rule do the signs of the vectors. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_QR_ITERATION_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_QR_ITERATION_H

#include "passes/decompose/aten.h"

/* Finite, with its largest element in [2^-100, 2^100] unless all are 0. Positions come first, so that a step works on
 * the whole batch. */
typedef struct {
    Value diagonal; /* f32 or f64 [n, batch...] */
    Value beside;   /* element k lies between k - 1 and k; the first is 0 */
} Band;

/* In no order, and singular values have either sign. Vector k is vectors[side][k], of [batch..., n]. */
typedef struct {
    Value values;
    Value vectors[2]; /* the left and the right; only the left of a symmetric matrix, and NULL if not asked for */
} Diagonalized;

typedef enum { SYMMETRIC, UPPER_BIDIAGONAL, LOWER_BIDIAGONAL } BandForm;

/* The run fails if a matrix has not converged after 30 sweeps for each row. */
Diagonalized diagonalize(Builder *b, Band band, BandForm form, bool with_vectors);

#endif
