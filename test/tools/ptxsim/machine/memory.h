/* Device memory. A device address lies in pages that the host cannot touch; the bytes live elsewhere, beside a
 * shadow that records who last wrote and read each cell (see races.h). */
#ifndef PTXSIM_MEMORY_H
#define PTXSIM_MEMORY_H

#include "test/tools/ptxsim/ptx/program.h"

typedef uint32_t Stamp;
enum { STAMP_UNWRITTEN, STAMP_HOST };

typedef enum { ALLOCATION_DEVICE, ALLOCATION_PINNED, ALLOCATION_VARIABLE, ALLOCATION_SHARED } AllocationKind;

typedef struct {
    uint64_t address, size;
    uint8_t *data; /* NULL once freed */
    Stamp *writers, *readers;
    int cell_shift;  /* cells start as words, and split when a narrower access comes */
    bool is_defined; /* as a whole, whatever `writers` says */
    bool is_constant;
    AllocationKind kind;
} Allocation;

Allocation *allocation_create(uint64_t size, AllocationKind kind);
void allocation_release(Allocation *allocation);
void allocations_release_all(void);
/* The allocation, live or freed, in whose pages or guard pages the address lies. */
Allocation *allocation_at(uint64_t address);
uint64_t device_bytes_in_use(void);

/* Makes cells small enough for accesses whose offsets and sizes OR to `granule`. False when memory runs out. */
bool split_cells(Allocation *allocation, uint64_t granule);
bool mark_defined(Allocation *allocation, uint64_t offset, uint64_t size);
bool copy_definedness(Allocation *to, uint64_t to_offset, Allocation *from, uint64_t from_offset, uint64_t size);
/* The first unwritten byte of the range, or its end. */
uint64_t first_undefined(const Allocation *allocation, uint64_t offset, uint64_t size);
/* Keeps only whether each cell was written, so that stamps can start again. */
void forget_stamps(void);

INLINE bool allocation_holds(const Allocation *allocation, uint64_t address, uint64_t size)
{
    uint64_t offset = address - allocation->address;
    return allocation->data && offset <= allocation->size && size <= allocation->size - offset;
}

#endif
