/* The f32 maths functions, written once in the kernel IR, so that they inline and vectorise on every target. */
#ifndef FXC_CODEGEN_MATH_MATH_H
#define FXC_CODEGEN_MATH_MATH_H

#include "ir/kir/kir.h"

/* Whether every target has an instruction for this op on floats. */
bool math_is_instruction(Op op);

/* Any other op, on float operands with equal lanes. NULL if it must come from the target's maths library. */
KirValue math_expand(Op op, const KirValue *operands);

/* 1 + erf(x) in f32, as in GELU, to within 4e-7. The sum has no use for erf's relative accuracy, which is half its
 * cost. */
KirValue math_one_plus_erf(KirValue x);

#endif
