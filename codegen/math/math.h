/* The f32 maths functions, written once in the kernel IR, so that they inline and vectorise on every target. */
#ifndef FXC_CODEGEN_MATH_MATH_H
#define FXC_CODEGEN_MATH_MATH_H

#include "ir/kir/kir.h"

/* As in KirRules. A back end with faster instructions tries its own first. */
KirValue math_expand(Op op, const KirValue *operands);

#endif
