/* CUDA's record, and its architectures. */
#include "codegen/cuda/backend.h"

#include "codegen/cuda/rules.h"
#include "codegen/cuda/tuning.h"
#include "codegen/variant.h"

static const Pass passes[] = {
#define PASS PASS_ROW
#include "codegen/cuda/passes/passes.def"
#undef PASS
    {0},
};

static const CodeRules code_rules = {
    .is_one_module = true,
    .device_type = "FXC_DEVICE_CUDA",
    /* Clang takes its PTX version from the CUDA toolkit, and with none installed takes one too old for any GPU. */
    .clang_flags = "-march=sm_75 --cuda-feature=+ptx70 -nogpulib",
    .slot_alignment = 256,
    .bytes_per_instruction = 96,
    .most_arguments = 512, /* the documented limit of 4096 bytes */
};

const Backend cuda_backend = {
    "cuda",
    DEVICE_CUDA,
    passes,
    &cuda_fusion_rules,
    &(const KirRules){.converts_bf16 = true, .expand_math = cuda_expand_math},
    &(const LoweringRules){.prefers_32_bits = true, .gains_by_alignment = true, .shares_error_word = true},
    &(const ScheduleRules){schedule_for_cuda, sizeof(Tuning), .has_tf32 = true},
    &cuda_llvm_rules,
    &code_rules,
};

/* Each asks for the lowest PTX version that it allows, since a driver refuses versions newer than itself. */
#define SM(name, ptx, rank)                                                                                            \
    &cuda_backend, "sm_" #name, "nvptx64-nvidia-cuda", "sm_" #name, "+ptx" #ptx, rank, 16, 0, true, true, 4

static const Target targets[] = {
    {SM(80, 70, 80)},   {SM(86, 71, 86)},   {SM(87, 74, 87)},
    {SM(89, 78, 89)},   {SM(90, 78, 90)},   {SM(90a, 84, 90), .has_wgmma = true},
    {SM(100, 86, 100)}, {SM(120, 87, 120)},
};

const Target *const portable_cuda_target = targets;

const Target *cuda_target(const char *name, Diagnostics *diagnostics)
{
    return target_among(targets, COUNT_OF(targets), name, "CUDA architecture", "", diagnostics);
}
