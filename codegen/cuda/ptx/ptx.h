/* From the kernel IR to PTX, through LLVM. */
#ifndef FXC_CODEGEN_CUDA_PTX_PTX_H
#define FXC_CODEGEN_CUDA_PTX_PTX_H

#include "codegen/llvm/emitter.h"

extern const LlvmRules cuda_llvm_rules;

LLVMValueRef emit_gpu(const Emitter *emitter, KirValue value);
LLVMValueRef emit_hopper(const Emitter *emitter, KirValue value);

/* As in BitcodeLibrary. */
bool find_libdevice(Arena *arena, Bytes *bitcode, Diagnostics *diagnostics);
bool link_libdevice(Arena *arena, LLVMModuleRef module, Bytes bitcode, const char *kernel_name);
/* The kernels' PTX is joined into one module, where their copies of a helper or a table must not clash. */
void make_globals_private(Arena *arena, LLVMModuleRef module, const char *kernel_name);

/* One module's PTX, with the same meaning, but without the forms that ptxas assembles wrongly. */
Bytes avoid_ptxas_faults(Arena *arena, Bytes ptx);

#endif
