/* The driver, a device and its primary context. */
#include "cuda_driver.h"

#include <dlfcn.h>

#include "host.h"

FxcStatus fxc_cuda_check(const Cuda *cuda, int result, const char *what, FxcError *error)
{
    if (!result)
        return FXC_OK;
    const char *name = NULL, *meaning = NULL;
    cuda->cuGetErrorName(result, &name);
    cuda->cuGetErrorString(result, &meaning);
    return FAIL(error, result == RESULT_OUT_OF_MEMORY ? FXC_ERROR_MEMORY : FXC_ERROR_FAULT,
                "%s failed with %s (%d): %s", what, name ? name : "an unknown error", result,
                meaning ? meaning : "the driver does not say why");
}

static FxcStatus open_driver(Cuda *cuda, FxcError *error)
{
    /* The driver starts threads of its own, so its code must stay. */
    cuda->driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!cuda->driver)
        return FAIL(error, FXC_ERROR_UNAVAILABLE, "cannot open the CUDA driver: %s", dlerror());
    static const struct {
        const char *name;
        size_t offset;
    } entries[] = {
#define ENTRY(name, suffix, parameters) {#name suffix, offsetof(Cuda, name)},
        DRIVER_FUNCTIONS(ENTRY) GRAPH_FUNCTIONS(ENTRY) TENSOR_MAP_FUNCTIONS(ENTRY)
#undef ENTRY
    };
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        void *function = dlsym(cuda->driver, entries[i].name);
        cuda->lacks_graphs |= !function && entries[i].offset <= offsetof(Cuda, cuGraphDestroy);
        if (!function && entries[i].offset < offsetof(Cuda, cuGraphCreate))
            return FAIL(error, FXC_ERROR_UNAVAILABLE, "the CUDA driver is too old: it lacks %s", entries[i].name);
        memcpy((char *)cuda + entries[i].offset, (const void *)&function, sizeof function);
    }
    return CALL(cuInit, 0) == FXC_OK ? FXC_OK : FXC_ERROR_UNAVAILABLE;
}

static FxcStatus open_device(Cuda *cuda, int32_t device_id, FxcError *error)
{
    int count = 0, major = 0, minor = 0, mode = 0;
    TRY(open_driver(cuda, error));
    TRY(CALL(cuDeviceGetCount, &count));
    if (device_id >= count)
        return FAIL(error, FXC_ERROR_UNAVAILABLE, "there is no GPU %d: the driver sees %d", device_id, count);
    TRY(CALL(cuDeviceGet, &cuda->device, device_id));
    TRY(CALL(cuDeviceGetAttribute, &major, ATTRIBUTE_CAPABILITY_MAJOR, cuda->device));
    TRY(CALL(cuDeviceGetAttribute, &minor, ATTRIBUTE_CAPABILITY_MINOR, cuda->device));
    TRY(CALL(cuDeviceGetAttribute, &cuda->shared_bytes, ATTRIBUTE_SHARED_BYTES_ON_REQUEST, cuda->device));
    cuda->capability = 10 * major + minor;
    /* Retaining the context would then fail with an error that says nothing. */
    TRY(CALL(cuDeviceGetAttribute, &mode, ATTRIBUTE_COMPUTE_MODE, cuda->device));
    if (mode == COMPUTE_MODE_PROHIBITED)
        return FAIL(error, FXC_ERROR_UNAVAILABLE, "the compute mode of GPU %d prohibits its use", device_id);
    /* The primary context is the one that PyTorch and the CUDA runtime use, so their pointers and streams work. */
    void *context = NULL;
    int result = cuda->cuDevicePrimaryCtxRetain(&context, cuda->device);
    FxcStatus status = fxc_cuda_check(cuda, result, "cuDevicePrimaryCtxRetain", error);
    if (status == FXC_OK)
        cuda->context = context;
    return result == RESULT_DEVICE_TAKEN || result == RESULT_DEVICE_NOT_LICENSED ? FXC_ERROR_UNAVAILABLE : status;
}

FxcStatus fxc_cuda_open(int32_t device_id, Cuda **result, FxcError *error)
{
    Cuda *cuda = ALLOCATE(Cuda, 0);
    if (!cuda)
        return OUT_OF_MEMORY(error);
    cuda->generation = fxc_host_generation();
    FxcStatus status = open_device(cuda, device_id, error);
    if (status == FXC_OK)
        *result = cuda;
    else
        fxc_cuda_close(cuda);
    return status;
}

static bool inherited(const Cuda *cuda)
{
    return cuda->generation != fxc_host_generation();
}

void fxc_cuda_close(Cuda *cuda)
{
    if (!cuda)
        return;
    int mode;
    if (cuda->module && fxc_cuda_enter(cuda, &mode, NULL) == FXC_OK) {
        fxc_cuda_unload(cuda);
        fxc_cuda_leave(cuda, mode);
    }
    if (cuda->context && !inherited(cuda))
        cuda->cuDevicePrimaryCtxRelease(cuda->device);
    if (cuda->driver)
        dlclose(cuda->driver);
    free((void *)cuda->functions);
    free(cuda);
}

FxcStatus fxc_cuda_multiprocessors(const Cuda *cuda, int *count, FxcError *error)
{
    return CALL(cuDeviceGetAttribute, count, ATTRIBUTE_MULTIPROCESSORS, cuda->device);
}

bool fxc_cuda_has_graphs(const Cuda *cuda)
{
    return !cuda->lacks_graphs;
}

FxcStatus fxc_cuda_enter(Cuda *cuda, int *old_mode, FxcError *error)
{
    *old_mode = CAPTURE_MODE_RELAXED;
    if (!cuda)
        return FXC_OK;
    if (inherited(cuda))
        return FAIL(error, FXC_ERROR_UNAVAILABLE, "a model that was loaded on a GPU cannot be used after fork");
    TRY(CALL(cuCtxPushCurrent, cuda->context));
    cuda->cuThreadExchangeStreamCaptureMode(old_mode); /* it fails only for a mode that does not exist */
    return FXC_OK;
}

void fxc_cuda_leave(Cuda *cuda, int old_mode)
{
    void *context;
    if (!cuda)
        return;
    if (old_mode != CAPTURE_MODE_RELAXED)
        cuda->cuThreadExchangeStreamCaptureMode(&old_mode);
    cuda->cuCtxPopCurrent(&context);
}
