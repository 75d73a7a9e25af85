/* The parts of CUDA's record that have files of their own. */
#ifndef FXC_CODEGEN_CUDA_RULES_H
#define FXC_CODEGEN_CUDA_RULES_H

#include "codegen/cuda/ptx/ptx.h"
#include "codegen/schedule/schedule.h"
#include "ir/groups/groups.h"

#define PASS PASS_DECLARATION
#include "codegen/cuda/passes/passes.def"
#undef PASS

extern const FusionRules cuda_fusion_rules;
KirValue cuda_expand_math(Op op, const KirValue *operands);
void schedule_for_cuda(Scheduler *scheduler, Step *step);

#endif
