/* What the files behind cuda.h share: the part of the Driver API that they use, so that building needs no toolkit. */
#ifndef FXC_RUNTIME_CUDA_DRIVER_H
#define FXC_RUNTIME_CUDA_DRIVER_H

#include "cuda.h"

#pragma GCC visibility push(hidden)

enum {
    RESULT_OUT_OF_MEMORY = 2,
    RESULT_DEVICE_TAKEN = 46,
    RESULT_DEVICE_NOT_LICENSED = 102,
    RESULT_NO_CODE_FOR_GPU = 209,
    RESULT_NO_JIT_COMPILER = 221,
    RESULT_PTX_TOO_NEW = 222,
    RESULT_JIT_DISABLED = 223,
    RESULT_CAPTURE_FORBIDS_STREAM = 906,
    ATTRIBUTE_MULTIPROCESSORS = 16,
    ATTRIBUTE_COMPUTE_MODE = 20,
    ATTRIBUTE_CAPABILITY_MAJOR = 75,
    ATTRIBUTE_CAPABILITY_MINOR = 76,
    ATTRIBUTE_SHARED_BYTES_ON_REQUEST = 97,
    COMPUTE_MODE_PROHIBITED = 2,
    FUNCTION_STATIC_SHARED_BYTES = 1,
    FUNCTION_DYNAMIC_SHARED_BYTES = 8,
    JIT_ERROR_LOG = 5,
    JIT_ERROR_LOG_BYTES = 6,
    GRID_LIMIT_Y_Z = 65535,
    PARAMETER_LIMIT = 512,
    STREAM_NON_BLOCKING = 1,
    STREAM_PER_THREAD = 2,
    EVENT_WITHOUT_TIMING = 2,
    CAPTURE_MODE_RELAXED = 2,
    MAP_SWIZZLE_128_BYTES = 3,
    MAP_PROMOTE_128_BYTES = 2,
};

/* CUDA_KERNEL_NODE_PARAMS_v2 */
typedef struct {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra, *library_kernel, *context;
} KernelNode;

/* CUtensorMap */
typedef struct {
    _Alignas(128) uint64_t words[16];
} TensorMap;

/* Name, suffix and parameters. The driver also exports the names without their suffix, with an older ABI.
 * A device address is a 64-bit integer there, which is passed as a pointer is. */
#define DRIVER_FUNCTIONS(X)                                                                                            \
    X(cuInit, "", (unsigned))                                                                                          \
    X(cuGetErrorName, "", (int, const char **))                                                                        \
    X(cuGetErrorString, "", (int, const char **))                                                                      \
    X(cuDeviceGetCount, "", (int *))                                                                                   \
    X(cuDeviceGet, "", (int *, int))                                                                                   \
    X(cuDeviceGetAttribute, "", (int *, int, int))                                                                     \
    X(cuDevicePrimaryCtxRetain, "", (void **, int))                                                                    \
    X(cuDevicePrimaryCtxRelease, "_v2", (int))                                                                         \
    X(cuCtxPushCurrent, "_v2", (void *))                                                                               \
    X(cuCtxPopCurrent, "_v2", (void **))                                                                               \
    X(cuModuleLoadDataEx, "", (void **, const void *, unsigned, int *, void **))                                       \
    X(cuModuleGetFunction, "", (void **, void *, const char *))                                                        \
    X(cuModuleUnload, "", (void *))                                                                                    \
    X(cuFuncGetAttribute, "", (int *, int, void *))                                                                    \
    X(cuFuncSetAttribute, "", (void *, int, int))                                                                      \
    X(cuMemAlloc, "_v2", (char **, size_t))                                                                            \
    X(cuMemFree, "_v2", (void *))                                                                                      \
    X(cuMemcpyHtoDAsync, "_v2", (void *, const void *, size_t, void *))                                                \
    X(cuMemcpyDtoHAsync, "_v2", (void *, const void *, size_t, void *))                                                \
    X(cuMemcpyDtoDAsync, "_v2", (void *, const void *, size_t, void *))                                                \
    X(cuMemsetD8Async, "", (void *, unsigned char, size_t, void *))                                                    \
    X(cuStreamCreate, "", (void **, unsigned))                                                                         \
    X(cuStreamDestroy, "_v2", (void *))                                                                                \
    X(cuStreamSynchronize, "", (void *))                                                                               \
    X(cuStreamIsCapturing, "", (void *, int *))                                                                        \
    X(cuThreadExchangeStreamCaptureMode, "", (int *))                                                                  \
    X(cuStreamWaitEvent, "", (void *, void *, unsigned))                                                               \
    X(cuEventCreate, "", (void **, unsigned))                                                                          \
    X(cuEventRecord, "", (void *, void *))                                                                             \
    X(cuEventSynchronize, "", (void *))                                                                                \
    X(cuEventDestroy, "_v2", (void *))                                                                                 \
    X(cuLaunchKernel, "",                                                                                              \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **))

/* A driver from before CUDA 12 lacks some of these, and then gets kernels one by one. */
#define GRAPH_FUNCTIONS(X)                                                                                             \
    X(cuGraphCreate, "", (void **, unsigned))                                                                          \
    X(cuGraphAddKernelNode, "_v2", (void **, void *, void *const *, size_t, const KernelNode *))                       \
    X(cuGraphInstantiateWithFlags, "", (void **, void *, unsigned long long))                                          \
    X(cuGraphExecKernelNodeSetParams, "_v2", (void *, void *, const KernelNode *))                                     \
    X(cuGraphLaunch, "", (void *, void *))                                                                             \
    X(cuGraphExecDestroy, "", (void *))                                                                                \
    X(cuGraphDestroy, "", (void *))

/* Only a variant with wgmma needs these, which came with CUDA 12. */
#define TENSOR_MAP_FUNCTIONS(X)                                                                                        \
    X(cuDriverGetVersion, "", (int *))                                                                                 \
    X(cuTensorMapEncodeTiled, "",                                                                                      \
      (TensorMap *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *,     \
       int, int, int, int))

struct Cuda {
#define DECLARE(name, suffix, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    DRIVER_FUNCTIONS(DECLARE)
    GRAPH_FUNCTIONS(DECLARE)
    TENSOR_MAP_FUNCTIONS(DECLARE)
#undef DECLARE
    void *driver, *context, *module, **functions;
    const PlanKernel *kernels;
    int device, capability, shared_bytes;
    int multiprocessors, driver_version; /* known only if the variant has wgmma */
    uint32_t generation;
    bool lacks_graphs;
};

void fxc_cuda_unload(Cuda *cuda);
/* `words` are a PlanTensorMap, among the launch's arguments. */
FxcStatus fxc_cuda_encode_map(const Cuda *cuda, const CudaLaunch *launch, const int64_t *words, TensorMap *map,
                              FxcError *error);
FxcStatus fxc_cuda_check(const Cuda *cuda, int result, const char *what, FxcError *error);

#define CALL(function, ...) fxc_cuda_check(cuda, cuda->function(__VA_ARGS__), #function, error)

#pragma GCC visibility pop

#endif
