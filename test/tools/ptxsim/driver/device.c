/* The one device. */
#include <stdio.h>

#include "test/tools/ptxsim/driver/driver.h"

enum { DRIVER_VERSION = 13000 };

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

int check_device(int device)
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

int compute_mode(void)
{
    return (int)setting("PTXSIM_COMPUTE_MODE", 0);
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    ENTER(NEEDS_INIT);
    REQUIRE_POINTER(value);
    TRY(check_device(device));
    int multiprocessors = (int)setting("PTXSIM_MULTIPROCESSORS", driver.architecture == 90 ? 132 : 108);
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
        {13, 1410000},                           /* clock, in kHz */
        {16, multiprocessors},                   /* multiprocessors */
        {19, 1},                                 /* can map host memory */
        {20, compute_mode()},                    /* compute mode */
        {36, 1215000},                           /* memory clock, in kHz */
        {37, 5120},                              /* memory bus, in bits */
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
