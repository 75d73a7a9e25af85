/* Complex tensors on top of real values.
 *
 * No value is complex. A complex tensor's storage holds *pairs*: a real value with a last dimension of size 2, as
 * view_as_real shows it. The tensor's shape and strides count complex elements, so view ops need not know. Reading it
 * gives pairs, and writing it takes them. */
#ifndef FXC_PASSES_DECOMPOSE_TENSORS_PAIRS_H
#define FXC_PASSES_DECOMPOSE_TENSORS_PAIRS_H

#include "passes/decompose/tensors/tensor.h"

typedef struct {
    Value re, im;
} Complex;

/* The parts broadcast. Taking them apart again gives them back, so a chain of ops never interleaves them. */
Value pairs_of(Builder *b, Complex z);
Complex parts_of(Builder *b, Value pairs);
/* As ir_cast, where a complex type stands for pairs. A real type other than bool takes the real part. */
Value cast_elements(Builder *b, Value x, DType from, DType to);

/* As tensor_create, for a tensor of this type. */
Tensor *tensor_create_as(Builder *b, Value value, DType dtype, const Sym *strides);
/* Says how the storage of a tensor that covers it lies in memory: as the tensor does, from this element on. */
void place_storage(Builder *b, const Tensor *tensor, Sym offset);

/* In a complex tensor's coordinates, the variable that tells the two parts apart. */
Sym part_variable(Builder *b);
/* Aliases of the memory, whether or not the tensor is a lazy conjugate. */
Tensor *view_as_pairs(Builder *b, const Tensor *tensor);
Tensor *view_as_complex(Builder *b, const Tensor *pairs);
/* The strides of the pairs of a complex tensor that has these. Either may be NULL. */
const Sym *pair_strides(Builder *b, const Sym *strides, int rank);
/* From what a tensor's memory holds to what the tensor does, or back. */
Value apply_lazy_negation(Builder *b, const Tensor *tensor, Value value);

#endif
