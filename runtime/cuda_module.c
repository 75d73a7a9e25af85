/* Loads a variant's kernels. */
#include "cuda_driver.h"

static FxcStatus compile_module(Cuda *cuda, const char *ptx, FxcError *error)
{
    char log[768] = "";
    int options[] = {JIT_ERROR_LOG, JIT_ERROR_LOG_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)}, *module = NULL; /* NOLINT(performance-no-int-to-ptr) */
    int result = cuda->cuModuleLoadDataEx(&module, ptx, 2, options, values);
    FxcStatus status = fxc_cuda_check(cuda, result, "cuModuleLoadDataEx", error);
    if (status == FXC_OK)
        cuda->module = module;
    else if (*log)
        fxc_error_append(error, "\n%s", log);
    bool unsupported = result == RESULT_NO_CODE_FOR_GPU || result == RESULT_NO_JIT_COMPILER ||
                       result == RESULT_PTX_TOO_NEW || result == RESULT_JIT_DISABLED;
    return unsupported ? FXC_ERROR_UNAVAILABLE : status;
}

/* Machine code runs only within its own major architecture, and a driver older than its assembler may refuse it. */
static bool load_cubin(Cuda *cuda, const PlanVariant *variant)
{
    void *module = NULL;
    if (variant->cubin && variant->compute_capability / 10 == cuda->capability / 10 &&
        !cuda->cuModuleLoadDataEx(&module, variant->cubin, 0, NULL, NULL))
        cuda->module = module;
    return cuda->module;
}

static FxcStatus check_shared_bytes(const Cuda *cuda, const PlanKernel *kernel, int static_bytes, FxcError *error)
{
    if (static_bytes + kernel->shared_bytes > cuda->shared_bytes)
        return FAIL(error, FXC_ERROR_UNAVAILABLE, "kernel %s needs %d bytes of shared memory, and this GPU has %d",
                    kernel->name, static_bytes + kernel->shared_bytes, cuda->shared_bytes);
    return FXC_OK;
}

static FxcStatus find_functions(Cuda *cuda, const PlanVariant *variant, FxcError *error)
{
    cuda->kernels = variant->kernels;
    cuda->functions = ALLOCATE(void *, variant->kernel_count);
    if (!cuda->functions)
        return OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < variant->kernel_count; i++) {
        const PlanKernel *kernel = &variant->kernels[i];
        TRY(CALL(cuModuleGetFunction, &cuda->functions[i], cuda->module, kernel->name));
        if (!kernel->shared_bytes)
            continue;
        /* Past 48 KB, static and dynamic together, a kernel must ask. */
        int static_bytes = 0;
        TRY(CALL(cuFuncGetAttribute, &static_bytes, FUNCTION_STATIC_SHARED_BYTES, cuda->functions[i]));
        TRY(check_shared_bytes(cuda, kernel, static_bytes, error));
        TRY(CALL(cuFuncSetAttribute, cuda->functions[i], FUNCTION_DYNAMIC_SHARED_BYTES, kernel->shared_bytes));
    }
    return FXC_OK;
}

void fxc_cuda_unload(Cuda *cuda)
{
    cuda->cuModuleUnload(cuda->module);
    free((void *)cuda->functions);
    cuda->module = NULL;
    cuda->functions = NULL;
}

static FxcStatus prepare_for_wgmma(Cuda *cuda, const PlanVariant *variant, FxcError *error)
{
    if (variant->compute_capability != cuda->capability)
        return FAIL(error, FXC_ERROR_UNAVAILABLE, "this GPU is sm_%d, and only sm_%d runs that code", cuda->capability,
                    variant->compute_capability);
    if (!cuda->cuTensorMapEncodeTiled || !cuda->cuDriverGetVersion)
        return FAIL(error, FXC_ERROR_UNAVAILABLE, "the CUDA driver is too old: tensor maps need CUDA 12");
    TRY(CALL(cuDriverGetVersion, &cuda->driver_version));
    return fxc_cuda_multiprocessors(cuda, &cuda->multiprocessors, error);
}

FxcStatus fxc_cuda_load(Cuda *cuda, const PlanVariant *variant, FxcError *error)
{
    if (variant->compute_capability > cuda->capability)
        return FAIL(error, FXC_ERROR_UNAVAILABLE, "this GPU is only sm_%d", cuda->capability);
    if (variant->has_wgmma)
        TRY(prepare_for_wgmma(cuda, variant, error));
    for (int32_t i = 0; i < variant->kernel_count; i++) /* before the driver spends time on compiling */
        TRY(check_shared_bytes(cuda, &variant->kernels[i], 0, error));
    if (!variant->kernel_count)
        return FXC_OK;
    FxcStatus status = load_cubin(cuda, variant) ? FXC_OK : compile_module(cuda, variant->ptx, error);
    if (status == FXC_OK)
        status = find_functions(cuda, variant, error);
    if (status != FXC_OK && cuda->module) /* another variant may come next */
        fxc_cuda_unload(cuda);
    return status;
}
