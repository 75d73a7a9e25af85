/* A CPU kernel's signature and its dot instructions in LLVM IR. */
#include <string.h>

#include "codegen/cpu/rules.h"

enum { PARAMETER_POINTERS, PARAMETER_SCALARS, PARAMETER_FIRST_TASK, PARAMETER_END_TASK, PARAMETER_SCRATCH };

static void declare_kernel(Emitter *emitter)
{
    const Target *target = emitter->source->target;
    LLVMTypeRef pointer = pointer_type(emitter, SPACE_GLOBAL), i64 = LLVMInt64TypeInContext(emitter->context);
    LLVMTypeRef parameters[] = {pointer, pointer, i64, i64, pointer};
    add_function(emitter, parameters, COUNT_OF(parameters));
    LLVMSetVisibility(emitter->function, LLVMHiddenVisibility);
    add_attribute(emitter, "prefer-vector-width", arena_format(emitter->arena, "%d", 8 * target->vector_bytes));
    if (target->tuning)
        add_attribute(emitter, "tune-cpu", target->tuning);
}

static LLVMValueRef load_parameter(const Emitter *emitter, KirValue value, unsigned list)
{
    LLVMTypeRef type = emitted_type(emitter, value);
    LLVMValueRef index = emit_i32(emitter, value->immediate), first = LLVMGetParam(emitter->function, list);
    return LLVMBuildLoad2(emitter->builder, type, LLVMBuildGEP2(emitter->builder, type, first, &index, 1, ""), "");
}

/* LLVM would regroup a tile's integer additions, and then run out of registers. Empty assembly keeps their order. */
static LLVMValueRef pinned(const Emitter *emitter, LLVMValueRef vector)
{
    static const char constraints[] = "=x,0";
    LLVMTypeRef type = LLVMTypeOf(vector), signature = LLVMFunctionType(type, &type, 1, false);
    LLVMValueRef nothing = LLVMGetInlineAsm(signature, "", 0, constraints, sizeof constraints - 1, true, false,
                                            LLVMInlineAsmDialectATT, false);
    return LLVMBuildCall2(emitter->builder, signature, nothing, &vector, 1, "");
}

static LLVMValueRef emit_dot(const Emitter *emitter, KirValue value)
{
    static const char *const word_pairs[] = {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd",
                                             "llvm.x86.avx512.pmaddw.d.512"};
    static const char *const byte_pairs[] = {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw",
                                             "llvm.x86.avx512.pmaddubs.w.512"};
    LLVMValueRef sums = emitted_operand(emitter, value, 0);
    LLVMValueRef a = emitted_operand(emitter, value, 1), b = emitted_operand(emitter, value, 2);
    DType first = value->operands[1]->dtype;
    if (first == DTYPE_I8)
        return emit_intrinsic(emitter, value->immediate ? "llvm.aarch64.neon.smmla" : "llvm.aarch64.neon.sdot",
                              TYPES(LLVMTypeOf(sums), LLVMTypeOf(a)), ARGUMENTS(sums, a, b));
    if (first == DTYPE_U8 && value->dtype == DTYPE_I32)
        return emit_intrinsic(emitter, "llvm.x86.avx512.vpdpbusd.512", NULL, ARGUMENTS(sums, a, b));
    const char *name = (first == DTYPE_U8 ? byte_pairs : word_pairs)[emitter->source->target->vector_bytes / 32];
    sums = LLVMBuildAdd(emitter->builder, sums, emit_intrinsic(emitter, name, NULL, ARGUMENTS(a, b)), "");
    return emitter->source->target->vector_registers > 16 ? sums : pinned(emitter, sums);
}

static LLVMValueRef clobber_vectors(const Emitter *emitter)
{
    const Target *target = emitter->source->target;
    const char *prefix = strstr(target->triple, "x86") ? "xmm" : "v";
    Text clobbers = {emitter->arena};
    for (int k = 0; k < target->vector_registers; k++)
        text_format(&clobbers, "%s~{%s%d}", k ? "," : "", prefix, k);
    LLVMTypeRef signature = LLVMFunctionType(LLVMVoidTypeInContext(emitter->context), NULL, 0, false);
    LLVMValueRef nothing = LLVMGetInlineAsm(signature, "", 0, clobbers.bytes, clobbers.length, true, false,
                                            LLVMInlineAsmDialectATT, false);
    return LLVMBuildCall2(emitter->builder, signature, nothing, NULL, 0, "");
}

static LLVMValueRef emit_own(const Emitter *emitter, KirValue value)
{
    switch (value->kind) {
    case KIR_POINTER_PARAMETER: return load_parameter(emitter, value, PARAMETER_POINTERS);
    case KIR_SCALAR_PARAMETER: return load_parameter(emitter, value, PARAMETER_SCALARS);
    case KIR_FIRST_TASK: return LLVMGetParam(emitter->function, PARAMETER_FIRST_TASK);
    case KIR_END_TASK: return LLVMGetParam(emitter->function, PARAMETER_END_TASK);
    case KIR_SCRATCH: return LLVMGetParam(emitter->function, PARAMETER_SCRATCH);
    case KIR_DOT: return emit_dot(emitter, value);
    case KIR_FREE_REGISTERS: return clobber_vectors(emitter);
    default: internal_fault("a CPU has no '%s'", kir_kinds[value->kind].text);
    }
}

/* The calls, one for each lane, become vectors again where they have no branches. */
static void tidy_applied(Arena *arena, LLVMModuleRef module, LLVMTargetMachineRef machine, const char *name)
{
    (void)arena, (void)name;
    run_passes(module, machine, "function(early-cse,slp-vectorizer,instsimplify,dce)");
}

const LlvmRules cpu_llvm_rules = {
    .stack_alignment = 64,
    .relocation = LLVMRelocPIC,
    .freezes_offsets = true,
    .declare_kernel = declare_kernel,
    .emit_own = emit_own,
    .tidy_applied = tidy_applied,
};
