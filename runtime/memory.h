/* Blocks of host or device memory. */
#ifndef FXC_RUNTIME_MEMORY_H
#define FXC_RUNTIME_MEMORY_H

#include "queue.h"

#pragma GCC visibility push(hidden)

/* What kernels may assume of every buffer but a caller's on the CPU. */
enum { KERNEL_ALIGNMENT = 16 };

/* A zeroed block is empty. */
typedef struct {
    char *address;
    size_t bytes;
    Cuda *cuda;    /* NULL in host memory */
    char *mapping; /* NULL unless it came from mmap */
    size_t mapping_bytes;
    bool guarded;
    uint64_t captures; /* the queue's at the allocation; a later one may have recorded the address */
} Block;

/* Gives the block at least `bytes` on the queue's device, with contents that are undefined. A block only grows, and
 * by half or more, so a size that creeps up seldom allocates, and one that has been seen never does.
 *
 * In checking mode the size is exact. A host block is then poisoned and lies between guard pages, as near the end as
 * `alignment` allows. A device block is allocated afresh and left alone, so that a tool sees it as uninitialised. */
FxcStatus fxc_block_reserve(Block *block, Queue *queue, size_t bytes, size_t alignment, FxcError *error);
/* The same in plain host memory. */
FxcStatus fxc_block_reserve_host(Block *block, size_t bytes, FxcError *error);
/* Fills a block of `bytes` with zeros, and first allocates it if it is empty. In host memory it then takes no pages
 * until they are written. */
FxcStatus fxc_block_zero(Block *block, Queue *queue, size_t bytes, FxcError *error);
/* No queued work may still use it. */
void fxc_block_release(Block *block);
/* False if something wrote to the poison between a guarded block and its guard pages. */
bool fxc_block_intact(const Block *block);

/* Lets the system drop the pages of a read-only file mapping; they come back if they are read again. */
void fxc_drop_pages(const void *address, size_t bytes);

#pragma GCC visibility pop

#endif
