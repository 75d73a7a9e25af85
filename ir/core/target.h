/* What one variant of a library is compiled for. */
#ifndef FXC_IR_CORE_TARGET_H
#define FXC_IR_CORE_TARGET_H

#include "lib/base/diagnostics.h"

typedef enum { DEVICE_CPU, DEVICE_CUDA } Device;

/* All that fxc knows of one kind of device. Each layer declares the part that answers its own questions, so shared
 * code never asks which device it is compiling for. */
typedef struct {
    const char *name; /* as in --target */
    Device device;
    const struct Pass *passes;            /* passes/pass.h; ends with a row that has no name */
    const struct FusionRules *fusion;     /* ir/groups/groups.h */
    const struct KirRules *kir;           /* ir/kir/kir.h */
    const struct LoweringRules *lowering; /* codegen/lower/lower.h */
    const struct ScheduleRules *schedule; /* codegen/schedule/schedule.h */
    const struct LlvmRules *llvm;         /* codegen/llvm/emitter.h */
    const struct CodeRules *code;         /* codegen/variant.h */
} Backend;

/* A CPU's instructions that sum neighbouring products of integers. */
enum {
    DOTS_WORD_PAIRS = 1,   /* pmaddwd */
    DOTS_BYTE_PAIRS = 2,   /* pmaddubsw, of u8 and i8, which saturates in 16 bits */
    DOTS_MIXED_QUADS = 4,  /* vpdpbusd, of u8 and i8 */
    DOTS_SIGNED_QUADS = 8, /* sdot */
    DOTS_MATRICES = 16,    /* smmla */
};

typedef struct {
    const Backend *backend;
    const char *name;   /* "x86-64-v3", "armv8-a", "sm_80" */
    const char *triple; /* LLVM's */
    const char *processor;
    const char *features;
    int rank;         /* a machine takes the highest of its back end's targets that it can run; 80 for sm_80 */
    int vector_bytes; /* of a SIMD register, or of a GPU thread's widest access */
    int vector_registers;
    bool fuses_multiply_add, converts_f16;
    int nan_maximum_bytes; /* for floats up to this size, a maximum in which NaN wins is one instruction */
    const char *tuning;    /* LLVM's name of the CPU to tune for, or NULL; it adds no instructions */
    unsigned dots;
    bool has_wgmma; /* and TMA. Only cards of just this rank run such code. */
} Target;

/* NULL after a usage error that calls the name a `what`, and lists `others` and then the targets. */
const Target *target_among(const Target *targets, int count, const char *name, const char *what, const char *others,
                           Diagnostics *diagnostics);

#endif
