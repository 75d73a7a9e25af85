/* Dense factorizations and triangular solves over batches of matrices, as loops of one column a trip. They take cubic
 * time, without blocking, so they suit small matrices. Pivots and reflectors follow LAPACK's conventions. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_FACTORIZATION_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_FACTORIZATION_H

#include "passes/decompose/algorithms/places.h"

typedef struct {
    Value packed; /* the two factors in one matrix */
    Value steps;  /* [batch..., the smaller size]: LU's i64 pivot rows, from 0, or QR's scales */
} Factors;

/* With partial pivoting. */
Factors factor_lu(const Call *call, Value matrices);
/* The row of the matrix that each row of its LU factors came from; with `inverse`, the other way. */
Value pivot_order(const Call *call, Value pivots, Sym rows, bool inverse);
/* Reads and gives the lower triangle. Where that fails, the diagonal is not positive. */
Value factor_cholesky(const Call *call, Value matrices);
Factors factor_qr(const Call *call, Value matrices);
/* Q times `right`. */
Value apply_reflectors(const Call *call, Factors qr, Value right);

/* X with triangle * X = right. Batches broadcast. With `unit`, the diagonal counts as ones. */
Value solve_triangular(const Call *call, Value triangle, Value right, bool upper, bool unit);

#endif
