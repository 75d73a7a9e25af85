/* Symmetric eigenvalues and singular values of batches of f32 or f64 matrices. As in PyTorch, a NaN fails the run and
 * an infinity makes its matrix's results NaN. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_SPECTRUM_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_SPECTRUM_H

#include "passes/decompose/aten.h"

/* The matrices are left * diag(values) * right'. The vectors are columns, or NULL where not asked for. */
typedef struct {
    Value values, left, right;
} Spectrum;

typedef enum { NO_VECTORS, REDUCED_VECTORS, ALL_VECTORS } VectorsWanted;

/* Reads one triangle. The values rise. */
Spectrum symmetric_spectrum(const Call *call, Value matrices, bool upper, bool with_vectors);
/* The values fall. */
Spectrum singular_spectrum(const Call *call, Value matrices, VectorsWanted wanted);

#endif
