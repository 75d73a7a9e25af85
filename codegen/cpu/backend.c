/* The CPU's record, and its levels. */
#include "codegen/cpu/backend.h"

#include <limits.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <string.h>

#include "codegen/cpu/gemm/register_tile.h"
#include "codegen/cpu/rules.h"
#include "codegen/math/math.h"
#include "codegen/variant.h"

static const Pass passes[] = {
#define PASS PASS_ROW
#include "codegen/cpu/passes/passes.def"
#undef PASS
    {0},
};

const Backend cpu_backend = {
    "cpu",
    DEVICE_CPU,
    passes,
    &cpu_fusion_rules,
    &(const KirRules){.has_simd = true, .expand_math = math_expand},
    &(const LoweringRules){0},
    &(const ScheduleRules){schedule_for_cpu, .allows_cold = true},
    &cpu_llvm_rules,
    &(const CodeRules){.device_type = "FXC_DEVICE_CPU",
                       .clang_flags = "-fPIC",
                       .slot_alignment = 64,
                       .bytes_per_instruction = 24,
                       .most_arguments = INT_MAX},
};

/* x86 gained fused multiply-adds and conversions of f16 at one level. */
#define X86(name, processor, features, level, vector_bytes, registers, instructions)                                   \
    {&cpu_backend,                                                                                                     \
     name,                                                                                                             \
     "x86_64-unknown-linux-gnu",                                                                                       \
     processor,                                                                                                        \
     features,                                                                                                         \
     level,                                                                                                            \
     vector_bytes,                                                                                                     \
     registers,                                                                                                        \
     (level) >= 3,                                                                                                     \
     (level) >= 3,                                                                                                     \
     .dots = DOTS_WORD_PAIRS | ((level) >= 2 ? DOTS_BYTE_PAIRS : 0) | (instructions)}
#define ARM(name, features, level, instructions)                                                                       \
    {&cpu_backend, name, "aarch64-unknown-linux-gnu", "generic", features, level, 16, 32, true,                        \
     true,         8,    .dots = (instructions)}

static const Target cpu_targets[] = {
    X86("x86-64", "x86-64", "", 1, 16, 16, 0),
    X86("x86-64-v2", "x86-64-v2", "", 2, 16, 16, 0),
    X86("x86-64-v3", "x86-64-v3", "", 3, 32, 16, 0),
    X86("x86-64-v4", "x86-64-v4", "", 4, 64, 32, 0),
    X86("x86-64-v4-vnni", "x86-64-v4", "+avx512vnni", 5, 64, 32, DOTS_MIXED_QUADS),
    ARM("armv8-a", "+neon", 1, 0),
    ARM("armv8-a-dotprod", "+neon,+dotprod", 2, DOTS_SIGNED_QUADS),
    ARM("armv8-a-i8mm", "+neon,+dotprod,+i8mm", 3, DOTS_SIGNED_QUADS | DOTS_MATRICES),
};

/* What each level needs beyond the one before it, in LLVM's names. */
static const char *const level_features[COUNT_OF(cpu_targets)][10] = {
    {NULL},
    {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"},
    {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"},
    {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    {"avx512vnni"},
    {NULL},
    {"dotprod"},
    {"i8mm"},
};

#if defined(__x86_64__)
#define HOST_ARCHITECTURE "x86_64-"
const char *const portable_levels[] = {"x86-64-v4", "x86-64-v3", "x86-64", NULL};
const char *const dot_levels[] = {"x86-64-v4-vnni", NULL};
#elif defined(__aarch64__)
#define HOST_ARCHITECTURE "aarch64-"
const char *const portable_levels[] = {"armv8-a", NULL};
const char *const dot_levels[] = {"armv8-a-i8mm", "armv8-a-dotprod", NULL};
#else
#error "fxc runs on x86-64 and AArch64"
#endif

bool target_is_foreign(const Target *target)
{
    return target->backend == &cpu_backend &&
           strncmp(target->triple, HOST_ARCHITECTURE, strlen(HOST_ARCHITECTURE)) != 0;
}

static Target native_targets[2]; /* without the levels that add only dot instructions, and with them */

/* `features` reads "+avx,-sse4a,...". */
static bool has_features(const char *features, const char *const *names)
{
    for (; *names; names++) {
        size_t length = strlen(*names);
        const char *found = strstr(features, *names);
        while (found && (found[-1] != '+' || (found[length] && found[length] != ',')))
            found = strstr(found + 1, *names);
        if (!found)
            return false;
    }
    return true;
}

static void find_native_target(void)
{
    char *features = LLVMGetHostCPUFeatures();
    for (int level = 0; level < COUNT_OF(cpu_targets); level++) {
        if (target_is_foreign(&cpu_targets[level]))
            continue;
        if (!has_features(features, level_features[level]))
            break;
        native_targets[1] = cpu_targets[level];
        if (!sums_quads(&cpu_targets[level]))
            native_targets[0] = cpu_targets[level];
    }
    LLVMDisposeMessage(features);
    native_targets[0].tuning = native_targets[1].tuning = LLVMGetHostCPUName();
}

const Target *cpu_target(const char *name, Diagnostics *diagnostics)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (strcmp(name, "native") != 0)
        return target_among(cpu_targets, COUNT_OF(cpu_targets), name, "CPU level", "portable, native, ", diagnostics);
    pthread_once(&once, find_native_target);
    return &native_targets[0];
}

const Target *cpu_target_with_dots(const char *name, Diagnostics *diagnostics)
{
    const Target *target = cpu_target(name, diagnostics);
    return target == &native_targets[0] ? &native_targets[1] : target;
}
