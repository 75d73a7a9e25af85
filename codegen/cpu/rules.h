/* The parts of the CPU's record that have files of their own. */
#ifndef FXC_CODEGEN_CPU_RULES_H
#define FXC_CODEGEN_CPU_RULES_H

#include "codegen/llvm/emitter.h"
#include "codegen/schedule/schedule.h"
#include "ir/groups/groups.h"

#define PASS PASS_DECLARATION
#include "codegen/cpu/passes/passes.def"
#undef PASS

extern const FusionRules cpu_fusion_rules;
extern const LlvmRules cpu_llvm_rules;
void schedule_for_cpu(Scheduler *scheduler, Step *step);

#endif
