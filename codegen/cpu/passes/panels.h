/* The forms in which the CPU holds a matmul's second operand. */
#ifndef FXC_CODEGEN_CPU_PASSES_PANELS_H
#define FXC_CODEGEN_CPU_PASSES_PANELS_H

#include "codegen/cpu/gemm/register_tile.h"
#include "codegen/layout/operands.h"

typedef struct {
    int batch_rank, width;
    int depth; /* if not 0, the size of the last dimension of K, which lies beside each column */
} Packing;

/* x[batch..., columns, K...], stored as [batch..., panels, K..., width] with zeros after the last column. What x
 * broadcasts is not repeated. Nibbles share their bytes if the last dimension before the depth has the size 2. */
Value packed(Builder *b, Value x, Packing packing);
/* x as its own arithmetic on packed values. */
Value packed_loads(Builder *b, Value x, Packing packing);
/* The same for a frozen x that has a narrow_source, with its last dimension split into blocks and pairs of nibbles. */
Value packed_narrow(Builder *b, Value x, Packing packing);

/* dots.c. The matmul on dot instructions, or NULL if it is not one for them. */
Value as_dots(Builder *b, const Target *target, Operands operands);
/* A weight as as_dots holds it for a matmul that may_multiply_codes, or NULL. */
Value as_held_for_dots(Builder *b, const Target *target, Value weight);

#endif
