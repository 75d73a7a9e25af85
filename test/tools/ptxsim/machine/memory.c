#include "test/tools/ptxsim/machine/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A multiple of every page size in use. */
#define GUARD_BYTES ((uint64_t)64 * 1024)

/* Sorted by address. Freed addresses are never reused, so a stale pointer always faults. */
static Allocation **allocations;
static size_t allocation_count, allocation_capacity;
static uint64_t bytes_in_use;

static uint64_t span_of(uint64_t size)
{
    return align_up(size + 256, GUARD_BYTES);
}

static size_t cell_count(const Allocation *allocation, int shift)
{
    return align_up(allocation->size, 4) >> shift;
}

static size_t count_starting_before(uint64_t address)
{
    size_t low = 0, high = allocation_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (allocations[middle]->address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Allocation *allocation_at(uint64_t address)
{
    size_t count = count_starting_before(address + GUARD_BYTES);
    Allocation *allocation = count ? allocations[count - 1] : NULL;
    if (!allocation || address >= allocation->address + span_of(allocation->size) + GUARD_BYTES - 256)
        return NULL;
    return allocation;
}

static bool reserve_entry(void)
{
    if (allocation_count < allocation_capacity)
        return true;
    size_t capacity = 2 * allocation_count + 64;
    Allocation **grown = (Allocation **)realloc((void *)allocations, capacity * sizeof(Allocation *));
    if (!grown)
        return false;
    allocations = grown;
    allocation_capacity = capacity;
    return true;
}

/* Variables go below 2 GB where there is room, since PTX may hold a constant's address in 32 bits. */
static void *placement_hint(AllocationKind kind, uint64_t size)
{
    static uintptr_t next = 1U << 30;
    if (kind != ALLOCATION_VARIABLE)
        return NULL;
    next += size;
    return (void *)(next - size);
}

Allocation *allocation_create(uint64_t size, AllocationKind kind)
{
    Allocation *allocation = size >> 40 || !reserve_entry() ? NULL : calloc(1, sizeof *allocation);
    if (!allocation)
        return NULL;
    uint64_t span = span_of(size);
    uint8_t *pages = mmap(placement_hint(kind, span + 2 * GUARD_BYTES), span + 2 * GUARD_BYTES, PROT_NONE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        free(allocation);
        return NULL;
    }
    /* Exactly the 256-byte alignment that the driver promises. */
    uint8_t *start = pages + GUARD_BYTES + 256;
    *allocation = (Allocation){(uintptr_t)start, size, .cell_shift = 2, .kind = kind};
    allocation->is_defined = kind != ALLOCATION_DEVICE;
    if (kind != ALLOCATION_PINNED)
        allocation->data = calloc(1, align_up(size, WIDEST_ACCESS));
    else if (mprotect(pages + GUARD_BYTES, span, PROT_READ | PROT_WRITE) == 0)
        allocation->data = memset(start, 0xcd, size);
    allocation->writers = calloc(cell_count(allocation, 2), sizeof(Stamp));
    allocation->readers = calloc(cell_count(allocation, 2), sizeof(Stamp));
    bytes_in_use += kind == ALLOCATION_DEVICE ? size : 0;
    if (!allocation->data || !allocation->writers || !allocation->readers) {
        allocation_release(allocation);
        munmap(pages, span + 2 * GUARD_BYTES);
        free(allocation);
        return NULL;
    }
    size_t position = count_starting_before(allocation->address);
    memmove((void *)(allocations + position + 1), (void *)(allocations + position),
            (allocation_count++ - position) * sizeof(Allocation *));
    return allocations[position] = allocation;
}

void allocation_release(Allocation *allocation)
{
    if (allocation->kind != ALLOCATION_PINNED) {
        free(allocation->data);
    } else if (allocation->data) {
        madvise(allocation->data - 256, span_of(allocation->size), MADV_DONTNEED);
        mprotect(allocation->data - 256, span_of(allocation->size), PROT_NONE);
    }
    free(allocation->writers);
    free(allocation->readers);
    bytes_in_use -= allocation->kind == ALLOCATION_DEVICE ? allocation->size : 0;
    allocation->data = NULL;
    allocation->writers = allocation->readers = NULL;
}

void allocations_release_all(void)
{
    for (size_t i = 0; i < allocation_count; i++)
        if (allocations[i]->data)
            allocation_release(allocations[i]);
}

uint64_t device_bytes_in_use(void)
{
    return bytes_in_use;
}

bool split_cells(Allocation *allocation, uint64_t granule)
{
    int shift = __builtin_ctzll(granule | 4), change = allocation->cell_shift - shift;
    if (change <= 0)
        return true;
    size_t count = cell_count(allocation, shift);
    Stamp *writers = calloc(count, sizeof(Stamp)), *readers = calloc(count, sizeof(Stamp));
    if (!writers || !readers) {
        free(writers);
        free(readers);
        return false;
    }
    /* Zeros are skipped so that the shadow of untouched memory takes no pages. */
    for (size_t i = 0; i < count; i++) {
        if (allocation->writers[i >> change])
            writers[i] = allocation->writers[i >> change];
        if (allocation->readers[i >> change])
            readers[i] = allocation->readers[i >> change];
    }
    free(allocation->writers);
    free(allocation->readers);
    allocation->writers = writers;
    allocation->readers = readers;
    allocation->cell_shift = shift;
    return true;
}

bool mark_defined(Allocation *allocation, uint64_t offset, uint64_t size)
{
    allocation->is_defined |= size == allocation->size;
    if (allocation->is_defined)
        return true;
    if (!split_cells(allocation, offset | size))
        return false;
    for (uint64_t i = offset >> allocation->cell_shift; i < (offset + size) >> allocation->cell_shift; i++)
        allocation->writers[i] = STAMP_HOST;
    return true;
}

uint64_t first_undefined(const Allocation *allocation, uint64_t offset, uint64_t size)
{
    int shift = allocation->cell_shift;
    for (uint64_t at = offset; !allocation->is_defined && at < offset + size; at = ((at >> shift) + 1) << shift)
        if (allocation->writers[at >> shift] == STAMP_UNWRITTEN)
            return at;
    return offset + size;
}

bool copy_definedness(Allocation *to, uint64_t to_offset, Allocation *from, uint64_t from_offset, uint64_t size)
{
    if (first_undefined(from, from_offset, size) == from_offset + size)
        return mark_defined(to, to_offset, size);
    if (!split_cells(to, to_offset | from_offset | size | 1U << from->cell_shift))
        return false;
    for (size_t i = 0; to->is_defined && i < cell_count(to, to->cell_shift); i++)
        to->writers[i] = STAMP_HOST;
    to->is_defined = false;
    for (uint64_t at = 0; at < size; at += 1U << to->cell_shift)
        to->writers[(to_offset + at) >> to->cell_shift] =
            from->writers[(from_offset + at) >> from->cell_shift] ? STAMP_HOST : STAMP_UNWRITTEN;
    return true;
}

void forget_stamps(void)
{
    for (size_t i = 0; i < allocation_count; i++) {
        Allocation *allocation = allocations[i];
        for (size_t cell = 0; allocation->data && cell < cell_count(allocation, allocation->cell_shift); cell++) {
            if (allocation->writers[cell] > STAMP_HOST)
                allocation->writers[cell] = STAMP_HOST;
            if (allocation->readers[cell])
                allocation->readers[cell] = STAMP_UNWRITTEN;
        }
    }
}
