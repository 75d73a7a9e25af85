#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    HOST_ALIGNMENT = 64,
    HUGE_PAGE = 2 << 20,
    LEAST_GROWTH = 4096,
    POISON = 0xff, /* a NaN in every float type, and -1 in every signed one */
};

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static bool map(Block *block, size_t bytes, int protection)
{
    void *mapping = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    block->mapping = mapping;
    block->mapping_bytes = bytes;
    return true;
}

static char *allocate_guarded(Block *block, size_t bytes, size_t alignment)
{
    size_t page = page_bytes(), inside = round_up(bytes, page);
    if (!map(block, inside + 2 * page, PROT_NONE) || mprotect(block->mapping + page, inside, PROT_READ | PROT_WRITE))
        return NULL;
    block->guarded = true;
    memset(block->mapping + page, POISON, inside);
    return block->mapping + page + inside - round_up(bytes, alignment);
}

/* Huge pages save most of the page faults at the start, and of the TLB misses afterwards. */
static char *allocate_huge(Block *block, size_t bytes)
{
    size_t whole = round_up(bytes, HUGE_PAGE);
    if (!map(block, whole + HUGE_PAGE, PROT_READ | PROT_WRITE))
        return NULL;
    char *address = block->mapping + -(uintptr_t)block->mapping % HUGE_PAGE;
    madvise(address, whole, MADV_HUGEPAGE);
    return address;
}

static FxcStatus allocate(Block *block, const Queue *queue, size_t bytes, size_t alignment, FxcError *error)
{
    char *address = NULL;
    if (queue->cuda)
        TRY(fxc_cuda_allocate(queue->cuda, bytes, &address, error));
    else if (queue->checking)
        address = allocate_guarded(block, bytes, alignment);
    else if (bytes >= HUGE_PAGE / 2)
        address = allocate_huge(block, bytes);
    else
        address = aligned_alloc(HOST_ALIGNMENT, round_up(bytes, HOST_ALIGNMENT));
    if (!address) {
        fxc_block_release(block);
        return FAIL(error, FXC_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    }
    block->address = address;
    block->bytes = bytes;
    block->cuda = queue->cuda;
    block->captures = queue->captures;
    return FXC_OK;
}

FxcStatus fxc_block_reserve(Block *block, Queue *queue, size_t bytes, size_t alignment, FxcError *error)
{
    if (!queue->checking && bytes <= block->bytes)
        return FXC_OK;
    if (block->guarded && bytes == block->bytes) {
        memset(block->mapping + page_bytes(), POISON, block->mapping_bytes - 2 * page_bytes());
        return FXC_OK;
    }
    size_t ample = block->bytes && !queue->checking ? block->bytes + block->bytes / 2 + LEAST_GROWTH : 0;
    if (block->cuda && (queue->capturing || block->captures != queue->captures)) {
        TRY(fxc_queue_retire(queue, block->address, error));
        *block = (Block){0};
    }
    if (block->cuda)
        TRY(fxc_queue_wait(queue, error));
    fxc_block_release(block);
    if (ample > bytes) { /* room to spare is no reason to run out of memory */
        FxcError reason;
        FxcStatus status = allocate(block, queue, ample, alignment, &reason);
        if (status != FXC_ERROR_MEMORY)
            return status == FXC_OK ? FXC_OK : FAIL(error, status, "%s", reason.message);
    }
    return bytes ? allocate(block, queue, bytes, alignment, error) : FXC_OK;
}

FxcStatus fxc_block_zero(Block *block, Queue *queue, size_t bytes, FxcError *error)
{
    if (!bytes)
        return FXC_OK;
    if (queue->cuda || queue->checking) {
        if (!block->address)
            TRY(allocate(block, queue, bytes, KERNEL_ALIGNMENT, error));
        return fxc_queue_clear(queue, block->address, bytes, error);
    }
    if (block->address) {
        if (madvise(block->address, bytes, MADV_DONTNEED)) /* the pages are locked */
            memset(block->address, 0, bytes);
        return FXC_OK;
    }
    if (!map(block, bytes, PROT_READ | PROT_WRITE))
        return FAIL(error, FXC_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    madvise(block->mapping, bytes, MADV_NOHUGEPAGE); /* or a cache's first row would bring in 2 MB for each head */
    block->address = block->mapping;
    block->bytes = bytes;
    return FXC_OK;
}

FxcStatus fxc_block_reserve_host(Block *block, size_t bytes, FxcError *error)
{
    return fxc_block_reserve(block, &(Queue){0}, bytes, 1, error);
}

void fxc_block_release(Block *block)
{
    if (block->cuda)
        fxc_cuda_free(block->cuda, block->address);
    else if (block->mapping)
        munmap(block->mapping, block->mapping_bytes);
    else
        free(block->address);
    *block = (Block){0};
}

static bool is_poison(const char *begin, const char *end)
{
    while (begin < end && (unsigned char)*begin == POISON)
        begin++;
    return begin == end;
}

bool fxc_block_intact(const Block *block)
{
    return !block->guarded ||
           (is_poison(block->mapping + page_bytes(), block->address) &&
            is_poison(block->address + block->bytes, block->mapping + block->mapping_bytes - page_bytes()));
}

void fxc_drop_pages(const void *address, size_t bytes)
{
    size_t page = page_bytes(), skipped = -(uintptr_t)address % page;
    if (bytes >= skipped + page)
        madvise((char *)address + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}
