/* Entry to the driver, the one device, and its primary context. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/ptxsim/driver/driver.h"

enum { CONTEXT_STACK_DEPTH = 64, DRIVER_VERSION = 13000 };
enum { COMPUTE_MODE_PROHIBITED = 2, COMPUTE_MODE_EXCLUSIVE };

struct Context {
    char unused;
};

Driver driver;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Context primary;
static _Thread_local int context_depth; /* every entry of the stack is the primary context */

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void enter_child(void)
{
    driver.is_inherited = driver.is_initialized;
    release_lock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, release_lock, enter_child);
}

void explain(const char *format, ...)
{
    char cause[700];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fprintf(stderr, "ptxsim: error: %s: %s\n", driver.call, cause);
    driver.totals.errors++;
}

static int fail_on_request(void)
{
    int status = (int)setting("PTXSIM_FAIL_STATUS", CUDA_ERROR_UNKNOWN);
    if (status == CUDA_ERROR_ILLEGAL_ADDRESS || status == CUDA_ERROR_LAUNCH_FAILED)
        driver.sticky_status = status;
    return broken_rule(status, "failing as PTXSIM_FAIL_CALL asks");
}

int enter_driver(const char *call, Needs needs)
{
    take_lock();
    driver.call = call;
    REQUIRE(!driver.is_inherited, CUDA_ERROR_NOT_INITIALIZED, "the driver was initialised before this process forked");
    if (++driver.totals.driver_calls == setting("PTXSIM_FAIL_CALL", 0))
        return fail_on_request();
    REQUIRE(needs < NEEDS_INIT || driver.is_initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    if (needs < NEEDS_CONTEXT)
        return CUDA_SUCCESS;
    REQUIRE(context_depth, CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    REQUIRE(driver.retain_count, CUDA_ERROR_INVALID_CONTEXT, "the current context has been released");
    return driver.sticky_status;
}

void leave_driver(const int *entered)
{
    (void)entered;
    release_lock();
}

void *handle_create(HandleKind kind, size_t size)
{
    Handle *handle = calloc(1, size);
    if (handle) {
        handle->next = driver.handles[kind];
        driver.handles[kind] = handle;
    }
    return handle;
}

int handle_check(HandleKind kind, const void *handle)
{
    static const char *const names[] = {"stream", "event", "graph", "executable graph"};
    for (const Handle *live = driver.handles[kind]; live; live = live->next)
        if (live == handle)
            return CUDA_SUCCESS;
    return broken_rule(CUDA_ERROR_INVALID_HANDLE, "%p is not a live %s", handle, names[kind]);
}

void handle_destroy(HandleKind kind, void *handle)
{
    Handle **link = &driver.handles[kind], *destroyed = handle;
    while (*link != destroyed)
        link = &(*link)->next;
    *link = destroyed->next;
    destroyed->next = driver.destroyed;
    driver.destroyed = destroyed;
}

uint64_t count_live_objects(void)
{
    uint64_t count = driver.live_allocations;
    for (const Module *module = driver.modules; module; module = module->next)
        count++;
    for (HandleKind kind = 0; kind < HANDLE_KINDS; kind++)
        for (const Handle *handle = driver.handles[kind]; handle; handle = handle->next)
            count += kind != HANDLE_STREAM || !((const Stream *)handle)->is_per_thread;
    return count;
}

int cuInit(unsigned flags)
{
    ENTER(NEEDS_NOTHING);
    REQUIRE(!flags, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (driver.retain_count)
        return CUDA_SUCCESS;
    driver.architecture = (int)setting("PTXSIM_ARCH", 80);
    driver.is_initialized = driver.architecture != 0;
    return driver.is_initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

int cuDriverGetVersion(int *version)
{
    ENTER(NEEDS_NOTHING);
    REQUIRE_POINTER(version);
    *version = DRIVER_VERSION;
    return CUDA_SUCCESS;
}

static int describe(int status, bool wants_name, const char **out_text)
{
#define STATUS_ROW(name, code, text) {code, #name, text},
    static const struct {
        int status;
        const char *name, *text;
    } rows[] = {CUDA_STATUSES(STATUS_ROW)};
#undef STATUS_ROW
    if (!out_text)
        return CUDA_ERROR_INVALID_VALUE;
    *out_text = NULL;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].status == status)
            *out_text = wants_name ? rows[i].name : rows[i].text;
    return *out_text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int cuGetErrorName(int status, const char **name)
{
    return describe(status, true, name);
}

int cuGetErrorString(int status, const char **text)
{
    return describe(status, false, text);
}

static int check_device(int device)
{
    return device == 0 ? CUDA_SUCCESS : broken_rule(CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
}

int cuDeviceGet(int *device, int ordinal)
{
    ENTER(NEEDS_INIT);
    REQUIRE_POINTER(device);
    *device = 0;
    return check_device(ordinal);
}

int cuDeviceGetCount(int *count)
{
    ENTER(NEEDS_INIT);
    REQUIRE_POINTER(count);
    *count = 1;
    return CUDA_SUCCESS;
}

int cuDeviceGetName(char *name, int size, int device)
{
    ENTER(NEEDS_INIT);
    REQUIRE(name && size > 0, CUDA_ERROR_INVALID_VALUE, "there is no room for the name");
    snprintf(name, (size_t)size, "ptxsim sm_%d", driver.architecture);
    return check_device(device);
}

uint32_t shared_memory_limit(void)
{
    int architecture = driver.architecture;
    if (architecture < 80)
        return 64 * 1024;
    return 1024 * (architecture == 80 || architecture == 87   ? 163
                   : architecture >= 90 && architecture < 120 ? 227
                                                              : 99);
}

uint64_t device_memory_size(void)
{
    return setting("PTXSIM_MEMORY", 16ULL << 30);
}

static int compute_mode(void)
{
    return (int)setting("PTXSIM_COMPUTE_MODE", 0);
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    ENTER(NEEDS_INIT);
    REQUIRE_POINTER(value);
    TRY(check_device(device));
    const int attributes[][2] = {
        {1, MAX_THREADS},                        /* threads per block */
        {2, MAX_THREADS},                        /* block x */
        {3, MAX_THREADS},                        /* block y */
        {4, 64},                                 /* block z */
        {5, INT32_MAX},                          /* grid x */
        {6, 65535},                              /* grid y */
        {7, 65535},                              /* grid z */
        {8, STATIC_SHARED_LIMIT},                /* shared memory per block */
        {9, 65536},                              /* constant memory */
        {10, LANES},                             /* warp size */
        {12, 65536},                             /* registers per block */
        {16, 108},                               /* multiprocessors */
        {19, 1},                                 /* can map host memory */
        {20, compute_mode()},                    /* compute mode */
        {38, 40 << 20},                          /* L2 cache */
        {39, 2048},                              /* threads per multiprocessor */
        {41, 1},                                 /* unified addressing */
        {75, driver.architecture / 10},          /* compute capability, major */
        {76, driver.architecture % 10},          /* compute capability, minor */
        {81, (int)shared_memory_limit() + 1024}, /* shared memory per multiprocessor */
        {82, 65536},                             /* registers per multiprocessor */
        {97, (int)shared_memory_limit()},        /* shared memory per block, on request */
    };
    for (size_t i = 0; i < COUNT_OF(attributes); i++) {
        if (attributes[i][0] == attribute) {
            *value = attributes[i][1];
            return CUDA_SUCCESS;
        }
    }
    return broken_rule(CUDA_ERROR_INVALID_VALUE, "device attribute %d is not simulated", attribute);
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    ENTER(NEEDS_INIT);
    REQUIRE_POINTER(bytes);
    *bytes = device_memory_size();
    return check_device(device);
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
