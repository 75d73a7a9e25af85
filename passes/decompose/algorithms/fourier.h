/* The discrete Fourier transform, in O(n log n) for every length. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_FOURIER_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_FOURIER_H

#include "passes/decompose/tensors/pairs.h"

typedef enum { FORWARD_TRANSFORM = -1, INVERSE_TRANSFORM = 1 } Direction; /* the sign of the exponent */

typedef struct {
    Direction direction;
    Sym kept;       /* how many of the first frequencies are wanted */
    bool only_real; /* and whether only their real parts are */
    bool into_rows; /* the result is likely to be stored as it is, with its frequencies along memory */
} Transform;

/* Not normalized. The imaginary part is NULL in a real signal, and in a result of which it is not wanted. */
Complex fourier_transform(Builder *b, Complex signal, int axis, Transform transform);

/* ---- Between fourier.c and chirp.c. Signals are the columns of a matrix. ---- */

/* A table of cos(2 pi (steps / period + quarters / 4)), to the last place of the type and exact on the axes. `steps` is
 * i64 and not negative, and `quarters` is an expression of its indices between -4 and 4. */
Value cosine_table(Builder *b, DType dtype, Value steps, Sym period, Sym quarters);
/* The spectra of real signals, as [part, frequency, column], with the zeros that they must have. */
Value with_exact_zeros(Builder *b, Value spectra, Sym length);
/* For a constant length whose prime factors are small, and for any short one. */
Complex mixed_radix_transform(Builder *b, Complex columns, Transform transform);
/* For any length. */
Complex chirp_transform(Builder *b, Complex columns, Transform transform);

#endif
