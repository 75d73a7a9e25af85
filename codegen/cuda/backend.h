/* The back end for NVIDIA's GPUs. docs/internals/cuda.md describes it. */
#ifndef FXC_CODEGEN_CUDA_BACKEND_H
#define FXC_CODEGEN_CUDA_BACKEND_H

#include "ir/core/target.h"

extern const Backend cuda_backend;

/* An architecture such as "sm_80". NULL after a usage error. */
const Target *cuda_target(const char *name, Diagnostics *diagnostics);
/* Every supported card runs it. */
extern const Target *const portable_cuda_target;

#endif
