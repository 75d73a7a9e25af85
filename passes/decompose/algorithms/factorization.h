/* Dense factorizations and triangular solves over batches of matrices. A panel of columns is factored one column a
 * trip, and a matmul then updates the rest. Pivots and reflectors follow LAPACK's conventions. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_FACTORIZATION_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_FACTORIZATION_H

#include "passes/decompose/algorithms/places.h"

typedef struct {
    Value packed; /* the two factors in one matrix */
    Value steps;  /* [batch..., the smaller size]: LU's i64 pivot rows, from 0, LDL's pivots, or QR's scales */
} Factors;

/* The argument, which must be matrices of f32 or f64. */
typedef enum { ANY_SHAPE, SQUARE } MatrixForm;
Value matrices_in(Builder *b, Datum argument, MatrixForm form);
/* As LAPACK's results are. */
Datum column_major(const Call *call, Value x);

/* With partial pivoting. */
Factors factor_lu(const Call *call, Value matrices);
/* The row of the matrix that each row of its LU factors came from; with `inverse`, the other way. */
Value pivot_order(const Call *call, Value pivots, Sym rows, bool inverse);
/* Exchanges row k with the row that each matrix's `other` names. */
Value swap_rows(Builder *b, Value x, Value k, Value other);
/* Reads and gives the lower triangle. Where that fails, the diagonal is not positive. */
Value factor_cholesky(const Call *call, Value matrices);
/* X with triangle * X = right. Batches broadcast. With `unit`, the diagonal counts as ones. */
Value solve_triangular(const Call *call, Value triangle, Value right, bool upper, bool unit);

/* ldl.c. Bunch and Kaufman's, of the lower triangle. A pivot is a row from 1, negated for both rows of a 2 x 2 block.
 */
Factors factor_ldl(const Call *call, Value matrices);
Value solve_ldl(const Call *call, Factors ldl, Value right); /* of one batch shape, with pivots that are in range */

/* householder.c */

/* I - scale v v' leaves the column's rows above the k-th, makes that one `head`, and clears those below it. */
typedef struct {
    Value v, scale, head;
} Reflector;

/* k may be the number of rows, which gives the identity. */
Reflector householder(Builder *b, Value column, Sym k);
Value reflected(Builder *b, Value x, Value v, Value scale);
Factors factor_qr(const Call *call, Value matrices);
/* Q times `right`. The first takes the vectors as QR packs them, and the second whole, as columns. */
Value apply_reflectors(const Call *call, Factors qr, Value right);
Value apply_whole_reflectors(const Call *call, Factors reflectors, Value right);

#endif
