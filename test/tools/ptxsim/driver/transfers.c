/* Allocation, copies and fills. */
#include <inttypes.h>
#include <string.h>

#include "test/tools/ptxsim/driver/driver.h"

enum {
    POINTER_CONTEXT = 1,
    POINTER_MEMORY_TYPE,
    POINTER_ON_DEVICE,
    POINTER_ON_HOST,
    POINTER_ORDINAL = 9,
    POINTER_START = 11,
    POINTER_SIZE
};
enum { MEMORY_HOST = 1, MEMORY_DEVICE };

static void *host_pointer(uint64_t address)
{
    void *pointer;
    memcpy((void *)&pointer, &address, sizeof pointer);
    return pointer;
}

static int allocate(void *out_address, size_t size, AllocationKind kind)
{
    REQUIRE_POINTER(out_address);
    REQUIRE(size, CUDA_ERROR_INVALID_VALUE, "the size is zero");
    TRY(check_unsafe_call());
    bool fits = kind != ALLOCATION_DEVICE ||
                (size <= device_memory_size() && device_bytes_in_use() + size <= device_memory_size());
    Allocation *allocation = fits ? allocation_create(size, kind) : NULL;
    REQUIRE(allocation, CUDA_ERROR_OUT_OF_MEMORY, "no room for %zu bytes", size);
    memcpy(out_address, &allocation->address, sizeof allocation->address);
    driver.totals.allocations++;
    driver.live_allocations++;
    if (device_bytes_in_use() > driver.totals.peak_device_bytes)
        driver.totals.peak_device_bytes = device_bytes_in_use();
    return CUDA_SUCCESS;
}

/* The driver need not wait first, so queued work that still uses the memory will fault. */
static int release(uint64_t address, AllocationKind kind)
{
    if (!address)
        return CUDA_SUCCESS;
    Allocation *allocation = allocation_at(address);
    REQUIRE(allocation && allocation->address == address && allocation->kind == kind, CUDA_ERROR_INVALID_VALUE,
            "0x%" PRIx64 " does not start an allocation of this kind", address);
    REQUIRE(allocation->data, CUDA_ERROR_INVALID_VALUE, "0x%" PRIx64 " was already freed", address);
    TRY(check_unsafe_call());
    allocation_release(allocation);
    driver.totals.frees++;
    driver.live_allocations--;
    return CUDA_SUCCESS;
}

int cuMemAlloc_v2(DevicePointer *address, size_t size)
{
    ENTER(NEEDS_CONTEXT);
    return allocate(address, size, ALLOCATION_DEVICE);
}

int cuMemFree_v2(DevicePointer address)
{
    ENTER(NEEDS_CONTEXT);
    return release(address, ALLOCATION_DEVICE);
}

int cuMemAllocHost_v2(void **pointer, size_t size)
{
    ENTER(NEEDS_CONTEXT);
    return allocate((void *)pointer, size, ALLOCATION_PINNED);
}

int cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags < 8, CUDA_ERROR_INVALID_VALUE, "unknown flags %u", flags);
    return allocate((void *)pointer, size, ALLOCATION_PINNED);
}

static bool is_pinned(uint64_t address)
{
    const Allocation *allocation = allocation_at(address);
    return allocation && allocation->kind == ALLOCATION_PINNED;
}

int cuMemHostGetDevicePointer_v2(DevicePointer *address, void *pointer, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(address);
    REQUIRE(!flags && is_pinned((uintptr_t)pointer), CUDA_ERROR_INVALID_VALUE, "%p is not pinned memory", pointer);
    *address = (uintptr_t)pointer;
    return CUDA_SUCCESS;
}

int cuMemFreeHost(void *pointer)
{
    ENTER(NEEDS_CONTEXT);
    return release((uintptr_t)pointer, ALLOCATION_PINNED);
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    ENTER(NEEDS_CONTEXT);
    if (free_bytes)
        *free_bytes = device_memory_size() - device_bytes_in_use();
    if (total_bytes)
        *total_bytes = device_memory_size();
    return CUDA_SUCCESS;
}

int cuPointerGetAttribute(void *value, int attribute, DevicePointer address)
{
    ENTER(NEEDS_INIT);
    REQUIRE_POINTER(value);
    const Allocation *allocation = allocation_at(address);
    /* Asking about ordinary host memory is how programs recognise it, so it gets no message. */
    if (!allocation || !allocation_holds(allocation, address, 1) ||
        (attribute == POINTER_ON_HOST && !is_pinned(address)))
        return CUDA_ERROR_INVALID_VALUE;
    switch (attribute) {
    case POINTER_CONTEXT: *(Context **)value = primary_context(); break;
    case POINTER_MEMORY_TYPE: *(unsigned *)value = is_pinned(address) ? MEMORY_HOST : MEMORY_DEVICE; break;
    case POINTER_ON_DEVICE:
    case POINTER_ON_HOST: *(uint64_t *)value = address; break;
    case POINTER_ORDINAL: *(int *)value = 0; break;
    case POINTER_START: *(uint64_t *)value = allocation->address; break;
    case POINTER_SIZE: *(size_t *)value = allocation->size; break;
    default: return broken_rule(CUDA_ERROR_INVALID_VALUE, "pointer attribute %d is not simulated", attribute);
    }
    return CUDA_SUCCESS;
}

static int check_range(uint64_t address, uint64_t size, bool on_device)
{
    const Allocation *allocation = allocation_at(address);
    if (!on_device) {
        REQUIRE(address, CUDA_ERROR_INVALID_VALUE, "the host pointer is null");
        if (!allocation)
            return CUDA_SUCCESS;
        REQUIRE(allocation->kind == ALLOCATION_PINNED, CUDA_ERROR_INVALID_VALUE,
                "the device pointer 0x%" PRIx64 " stands where a host pointer belongs", address);
    }
    REQUIRE(allocation, CUDA_ERROR_INVALID_VALUE, "0x%" PRIx64 " is not a device pointer", address);
    REQUIRE(allocation->data, CUDA_ERROR_INVALID_VALUE, "the allocation at 0x%" PRIx64 " was freed", address);
    REQUIRE(allocation_holds(allocation, address, size), CUDA_ERROR_INVALID_VALUE,
            "out of bounds: %" PRIu64 " bytes at offset %" PRId64 " of an allocation of %" PRIu64, size,
            (int64_t)(address - allocation->address), allocation->size);
    return CUDA_SUCCESS;
}

static int check_transfer(const Work *work)
{
    TRY(check_range(work->to, work->size, work->to_device));
    if (work->kind == WORK_FILL || work->byte_count)
        return CUDA_SUCCESS;
    TRY(check_range(work->from, work->size, work->from_device));
    REQUIRE(work->to - work->from >= work->size && work->from - work->to >= work->size, CUDA_ERROR_INVALID_VALUE,
            "the source and the destination overlap");
    return CUDA_SUCCESS;
}

int perform_transfer(const Work *work)
{
    TRY(check_transfer(work)); /* a graph can outlive its buffers */
    Allocation *to = work->to_device ? allocation_at(work->to) : NULL;
    Allocation *from = work->from_device ? allocation_at(work->from) : NULL;
    uint64_t to_offset = to ? work->to - to->address : 0, from_offset = from ? work->from - from->address : 0;
    uint8_t *target = to ? to->data + to_offset : host_pointer(work->to);
    if (to && to->kind != ALLOCATION_PINNED) {
        bool marked = from ? copy_definedness(to, to_offset, from, from_offset, work->size)
                           : mark_defined(to, to_offset, work->size);
        REQUIRE(marked, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    } else if (from) {
        uint64_t offset = first_undefined(from, from_offset, work->size);
        REQUIRE(offset == from_offset + work->size, CUDA_ERROR_LAUNCH_FAILED,
                "a copy to the host reads uninitialised memory, at offset %" PRIu64 " of an allocation of %" PRIu64
                " bytes",
                offset, from->size);
    }
    if (work->kind == WORK_FILL) {
        for (uint64_t i = 0; i < work->size; i++)
            target[i] = (uint8_t)(work->pattern >> (i % 4 * 8));
        return CUDA_SUCCESS;
    }
    memcpy(target,
           from               ? from->data + from_offset
           : work->byte_count ? work->bytes
                              : host_pointer(work->from),
           work->size);
    Totals *totals = &driver.totals;
    *(!to     ? &totals->device_to_host_bytes
      : !from ? &totals->host_to_device_bytes
              : &totals->device_to_device_bytes) += work->size;
    return CUDA_SUCCESS;
}

static int copy_async(Work work, Stream *stream)
{
    if (!work.size)
        return CUDA_SUCCESS;
    TRY(check_transfer(&work));
    TRY(resolve_stream(&stream));
    /* The driver stages pageable memory before it returns; pinned memory, and a graph's, is read later. */
    if (!work.from_device && !is_pinned(work.from) && stream->capture == CAPTURE_NONE)
        work.byte_count = work.size;
    return submit(stream, &work, host_pointer(work.from));
}

static int copy_and_wait(Work work)
{
    if (!work.size)
        return CUDA_SUCCESS;
    TRY(check_transfer(&work));
    TRY(check_stream_use(&driver.legacy_stream));
    TRY(check_unsafe_call());
    TRY(submit(NULL, &work, NULL));
    driver.totals.synchronizations++;
    return finish_stream(&driver.legacy_stream);
}

static Work upload(DevicePointer to, const void *from, size_t size)
{
    return (Work){.kind = WORK_COPY, .to = to, .from = (uintptr_t)from, .size = size, .to_device = true};
}

static Work download(void *to, DevicePointer from, size_t size)
{
    return (Work){.kind = WORK_COPY, .to = (uintptr_t)to, .from = from, .size = size, .from_device = true};
}

static Work device_copy(DevicePointer to, DevicePointer from, size_t size)
{
    return (Work){.kind = WORK_COPY, .to = to, .from = from, .size = size, .to_device = true, .from_device = true};
}

int cuMemcpyHtoD_v2(DevicePointer to, const void *from, size_t size)
{
    ENTER(NEEDS_CONTEXT);
    return copy_and_wait(upload(to, from, size));
}

int cuMemcpyDtoH_v2(void *to, DevicePointer from, size_t size)
{
    ENTER(NEEDS_CONTEXT);
    return copy_and_wait(download(to, from, size));
}

/* Like a fill, a copy within the device does not wait, whatever its name suggests. */
int cuMemcpyDtoD_v2(DevicePointer to, DevicePointer from, size_t size)
{
    ENTER(NEEDS_CONTEXT);
    return copy_async(device_copy(to, from, size), NULL);
}

int cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t size, Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    return copy_async(upload(to, from, size), stream);
}

int cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t size, Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    return copy_async(download(to, from, size), stream);
}

int cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t size, Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    return copy_async(device_copy(to, from, size), stream);
}

static int fill(DevicePointer to, uint32_t pattern, size_t count, size_t width, Stream *stream)
{
    if (!count)
        return CUDA_SUCCESS;
    REQUIRE(to % width == 0 && count <= SIZE_MAX / width, CUDA_ERROR_INVALID_VALUE,
            "the range is misaligned or too long");
    Work work = {.kind = WORK_FILL, .to = to, .size = count * width, .to_device = true, .pattern = pattern};
    TRY(check_transfer(&work));
    return submit(stream, &work, NULL);
}

int cuMemsetD8_v2(DevicePointer to, unsigned char value, size_t count)
{
    ENTER(NEEDS_CONTEXT);
    return fill(to, value * 0x01010101U, count, 1, NULL);
}

int cuMemsetD32_v2(DevicePointer to, unsigned value, size_t count)
{
    ENTER(NEEDS_CONTEXT);
    return fill(to, value, count, 4, NULL);
}

int cuMemsetD8Async(DevicePointer to, unsigned char value, size_t count, Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    return fill(to, value * 0x01010101U, count, 1, stream);
}

int cuMemsetD32Async(DevicePointer to, unsigned value, size_t count, Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    return fill(to, value, count, 4, stream);
}
