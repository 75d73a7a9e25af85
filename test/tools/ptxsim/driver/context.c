/* The device's primary context, which is the only one. */
#include "test/tools/ptxsim/driver/driver.h"

enum { CONTEXT_STACK_DEPTH = 64, COMPUTE_MODE_PROHIBITED = 2, COMPUTE_MODE_EXCLUSIVE };

struct Context {
    char unused;
};

static Context primary;
static _Thread_local int context_depth; /* every entry of the stack is the primary context */

int check_current_context(void)
{
    REQUIRE(context_depth, CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    REQUIRE(driver.retain_count, CUDA_ERROR_INVALID_CONTEXT, "the current context has been released");
    return driver.sticky_status;
}

Context *primary_context(void)
{
    return &primary;
}

int cuDevicePrimaryCtxRetain(Context **context, int device)
{
    ENTER(NEEDS_INIT);
    REQUIRE_POINTER(context);
    TRY(check_device(device));
    REQUIRE(compute_mode() != COMPUTE_MODE_PROHIBITED, CUDA_ERROR_UNKNOWN, "the compute mode prohibits contexts");
    REQUIRE(compute_mode() != COMPUTE_MODE_EXCLUSIVE, CUDA_ERROR_DEVICE_UNAVAILABLE, "another process has the device");
    TRY(driver.sticky_status);
    driver.retain_count++;
    *context = &primary;
    return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    REQUIRE(driver.retain_count, CUDA_ERROR_INVALID_CONTEXT, "the primary context is not retained");
    if (--driver.retain_count)
        return CUDA_SUCCESS;
    driver.totals.leaks += count_live_objects();
    driver.live_allocations = 0;
    reset_streams();
    reset_graphs();
    while (driver.modules) {
        Module *module = driver.modules;
        driver.modules = module->next;
        module_free(module);
    }
    allocations_release_all();
    return CUDA_SUCCESS;
}

int ptxsim_forget_fault(void)
{
    ENTER(NEEDS_NOTHING);
    REQUIRE(!driver.retain_count, CUDA_ERROR_ILLEGAL_STATE, "the primary context is still retained");
    driver.sticky_status = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

int cuCtxGetCurrent(Context **context)
{
    ENTER(NEEDS_INIT);
    REQUIRE_POINTER(context);
    *context = context_depth ? &primary : NULL;
    return CUDA_SUCCESS;
}

static int check_context(const Context *context)
{
    REQUIRE(context == &primary && driver.retain_count, CUDA_ERROR_INVALID_CONTEXT, "not a retained context");
    return CUDA_SUCCESS;
}

int cuCtxSetCurrent(Context *context)
{
    ENTER(NEEDS_INIT);
    if (context)
        TRY(check_context(context));
    context_depth += (context != NULL) - (context_depth > 0);
    return CUDA_SUCCESS;
}

int cuCtxPushCurrent_v2(Context *context)
{
    ENTER(NEEDS_INIT);
    TRY(check_context(context));
    REQUIRE(context_depth < CONTEXT_STACK_DEPTH, CUDA_ERROR_INVALID_CONTEXT, "contexts are pushed and never popped");
    context_depth++;
    driver.pushed_contexts++;
    return CUDA_SUCCESS;
}

int cuCtxPopCurrent_v2(Context **context)
{
    ENTER(NEEDS_INIT);
    REQUIRE(context_depth, CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    context_depth--;
    driver.pushed_contexts--;
    if (context)
        *context = &primary;
    return CUDA_SUCCESS;
}

int cuCtxGetDevice(int *device)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(device);
    *device = 0;
    return CUDA_SUCCESS;
}
