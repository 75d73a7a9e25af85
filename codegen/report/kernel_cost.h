/* Counts a kernel's bytes and operations, as expressions of the sizes. */
#ifndef FXC_CODEGEN_REPORT_KERNEL_COST_H
#define FXC_CODEGEN_REPORT_KERNEL_COST_H

#include "ir/program/program.h"

/* With its guests, and while it has its body. A count that does not fit in 64 bits is INT64_MAX. */
const KernelCost *kernel_cost(const Program *program, Kernel *kernel, bool uses_tf32);

#endif
