/* The driver entry points that the simulator exports. Only the current ABI of each is present, so that looking up
 * an outdated name fails here instead of corrupting arguments on a real driver. */
#ifndef PTXSIM_API_H
#define PTXSIM_API_H

#include <stddef.h>
#include <stdint.h>

#include "test/tools/ptxsim/driver/status.h"

typedef uint64_t DevicePointer;
typedef struct Context Context;
typedef struct Module Module;
typedef struct Kernel Kernel;
typedef struct Stream Stream;
typedef struct Event Event;
typedef struct Graph Graph;
typedef struct Work GraphNode;
typedef struct TensorMap TensorMap;

/* CUDA_KERNEL_NODE_PARAMS_v2 */
typedef struct {
    Kernel *kernel;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
    void *library_kernel, *context; /* read only when `kernel` is null */
} KernelNodeParameters;

#pragma GCC visibility push(default)

/* entry.c */
int cuGetErrorName(int status, const char **name);
int cuGetErrorString(int status, const char **text);

/* device.c */
int cuInit(unsigned flags);
int cuDriverGetVersion(int *version);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetCount(int *count);
int cuDeviceGetName(char *name, int size, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDeviceTotalMem_v2(size_t *bytes, int device);

/* context.c */
int cuDevicePrimaryCtxRetain(Context **context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
/* Not the driver's. It stands for a new process, so that one process can test many faults. */
int ptxsim_forget_fault(void);
int cuCtxGetCurrent(Context **context);
int cuCtxSetCurrent(Context *context);
int cuCtxPushCurrent_v2(Context *context);
int cuCtxPopCurrent_v2(Context **context);
int cuCtxGetDevice(int *device);

/* modules.c */
int cuModuleLoadData(Module **module, const void *image);
int cuModuleLoadDataEx(Module **module, const void *image, unsigned option_count, const int *options, void **values);
int cuModuleUnload(Module *module);
int cuModuleGetFunction(Kernel **kernel, Module *module, const char *name);
int cuModuleGetGlobal_v2(DevicePointer *address, size_t *size, Module *module, const char *name);
int cuFuncGetAttribute(int *value, int attribute, Kernel *kernel);
int cuFuncSetAttribute(Kernel *kernel, int attribute, int value);
int cuLaunchKernel(Kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream *stream, void **parameters,
                   void **extra);

/* transfers.c */
int cuMemAlloc_v2(DevicePointer *address, size_t size);
int cuMemFree_v2(DevicePointer address);
int cuMemAllocHost_v2(void **pointer, size_t size);
int cuMemHostAlloc(void **pointer, size_t size, unsigned flags);
int cuMemHostGetDevicePointer_v2(DevicePointer *address, void *pointer, unsigned flags);
int cuMemFreeHost(void *pointer);
int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes);
int cuPointerGetAttribute(void *value, int attribute, DevicePointer address);
int cuMemcpyHtoD_v2(DevicePointer to, const void *from, size_t size);
int cuMemcpyDtoH_v2(void *to, DevicePointer from, size_t size);
int cuMemcpyDtoD_v2(DevicePointer to, DevicePointer from, size_t size);
int cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t size, Stream *stream);
int cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t size, Stream *stream);
int cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t size, Stream *stream);
int cuMemsetD8_v2(DevicePointer to, unsigned char value, size_t count);
int cuMemsetD32_v2(DevicePointer to, unsigned value, size_t count);
int cuMemsetD8Async(DevicePointer to, unsigned char value, size_t count, Stream *stream);
int cuMemsetD32Async(DevicePointer to, unsigned value, size_t count, Stream *stream);

/* tensor_maps.c */
int cuTensorMapEncodeTiled(TensorMap *map, unsigned type, unsigned rank, DevicePointer address, const uint64_t *sizes,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps, unsigned interleave,
                           unsigned swizzle, unsigned promotion, unsigned fill);
int cuTensorMapReplaceAddress(TensorMap *map, DevicePointer address);

/* streams.c */
int cuCtxSynchronize(void);
int cuStreamCreate(Stream **stream, unsigned flags);
int cuStreamDestroy_v2(Stream *stream);
int cuStreamSynchronize(Stream *stream);
int cuStreamQuery(Stream *stream);
int cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags);
int cuEventCreate(Event **event, unsigned flags);
int cuEventDestroy_v2(Event *event);
int cuEventRecord(Event *event, Stream *stream);
int cuEventSynchronize(Event *event);
int cuEventQuery(Event *event);
int cuEventElapsedTime(float *milliseconds, Event *start, Event *end);

/* graphs.c */
int cuStreamBeginCapture_v2(Stream *stream, int mode);
int cuStreamIsCapturing(Stream *stream, int *state);
int cuStreamEndCapture(Stream *stream, Graph **graph);
int cuThreadExchangeStreamCaptureMode(int *mode);
int cuGraphCreate(Graph **graph, unsigned flags);
int cuGraphAddKernelNode_v2(GraphNode **node, Graph *graph, GraphNode *const *dependencies, size_t dependency_count,
                            const KernelNodeParameters *parameters);
int cuGraphExecKernelNodeSetParams_v2(Graph *executable, GraphNode *node, const KernelNodeParameters *parameters);
int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, unsigned long long flags);
int cuGraphLaunch(Graph *executable, Stream *stream);
int cuGraphDestroy(Graph *graph);
int cuGraphExecDestroy(Graph *executable);

#pragma GCC visibility pop

#endif
