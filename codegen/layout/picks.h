/* A matmul whose batches each pick their second operand from a stack of matrices, as `weights[experts]` does. The back
 * end lays out the whole stack, and the lookup stays in the kernel's loads. */
#ifndef FXC_CODEGEN_LAYOUT_PICKS_H
#define FXC_CODEGEN_LAYOUT_PICKS_H

#include "codegen/layout/operands.h"

/* If b is such a gather, or a view of one: makes b the stack, sets `picks`, and returns true. `is_frozen` is
 * said of the stack. */
bool take_picks(Builder *b, Operands *operands, bool is_frozen);
/* The way back. */
Operands with_picks_gathered(Builder *b, Operands operands);

#endif
