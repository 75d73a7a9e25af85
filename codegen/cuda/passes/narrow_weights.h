/* The part of the layout that keeps quantized and half-precision weights narrow in memory. */
#ifndef FXC_CODEGEN_CUDA_PASSES_NARROW_WEIGHTS_H
#define FXC_CODEGEN_CUDA_PASSES_NARROW_WEIGHTS_H

#include "codegen/layout/operands.h"

bool has_narrow_weight(Builder *b, Operands operands);
/* The matmul, computing such a weight from what is stored. */
Value with_narrow_weight(Builder *b, Operands operands);
/* As in LayoutRules. */
Value as_tied_weight(Builder *b, const Target *target, Value weight, Value matmul);
/* Whether it is in memory already, and runs along its last dimension. */
bool lies_along_k(Value x);

#endif
