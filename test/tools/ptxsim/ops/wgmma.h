/* What the decoder of wgmma.mma_async passes to the product, and to the watch on its registers. */
#ifndef PTXSIM_WGMMA_H
#define PTXSIM_WGMMA_H

#include "test/tools/ptxsim/machine/machine.h"

/* Operands. A is one descriptor or four registers. */
enum { PRODUCT_A = 0, PRODUCT_B = 4, PRODUCT_ACCUMULATES, A_REGISTERS = 4, MAX_COLUMNS = 256 };

/* In the order of their names in the decoder. */
typedef enum { INPUT_F16, INPUT_BF16, INPUT_TF32, INPUT_E4M3, INPUT_E5M2, INPUT_S8, INPUT_U8 } Input;

typedef struct {
    Input input;
    bool is_transposed, is_negated;
} Factor;

struct Product {
    Factor a, b;
    uint32_t columns, depth;
    Operand sums[MAX_COLUMNS / 2];
};

INLINE bool has_a_in_registers(const Instruction *instruction)
{
    return instruction->operands[PRODUCT_A].bits == 32;
}

/* Runs for the whole warpgroup, given its first warp. */
Handler run_product;
/* Marks the product's registers as in flight in one warp. */
void claim_registers(Warp *warp, const Instruction *instruction);

#endif
