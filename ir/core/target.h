/* What one variant of a library is compiled for. */
#ifndef FXC_IR_CORE_TARGET_H
#define FXC_IR_CORE_TARGET_H

#include <stdbool.h>

typedef enum { DEVICE_CPU, DEVICE_CUDA } Device;

typedef struct {
    Device device;
    const char *name;   /* "x86-64-v3", "armv8-a", "sm_80" */
    const char *triple; /* LLVM's */
    const char *processor;
    const char *features;
    int vector_bytes;       /* of a SIMD register, or of a GPU thread's widest access */
    int vector_registers;   /* CPU only */
    int compute_capability; /* CUDA only: 80 for sm_80 */
    const char *tuning;     /* LLVM's name of the CPU to tune for, or NULL; it adds no instructions */
} Target;

#endif
