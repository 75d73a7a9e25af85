/* The state of one running kernel. Blocks run one at a time, and each warp runs until it must wait. */
#ifndef PTXSIM_MACHINE_H
#define PTXSIM_MACHINE_H

#include <setjmp.h>

#include "test/tools/ptxsim/driver/status.h"
#include "test/tools/ptxsim/machine/memory.h"

/* Compiles a hot function once per x86 level. Elsewhere the baseline vectors serve. */
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__clang__)
#define VECTORIZED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTORIZED
#endif

#define EACH_LANE(lane, mask)                                                                                          \
    for (Mask lanes_left = (mask), lane; lanes_left && ((lane) = first_lane(lanes_left), true);                        \
         lanes_left &= lanes_left - 1)

/* Generic addresses of the spaces that are not global, far from any host address. */
#define SHARED_WINDOW 0x5100000000000000ULL
#define LOCAL_WINDOW 0x5200000000000000ULL
#define PARAM_WINDOW 0x5300000000000000ULL

#define KERNEL_COUNTERS(COUNTER)                                                                                       \
    COUNTER(warp_instructions)                                                                                         \
    COUNTER(mma_instructions)                                                                                          \
    COUNTER(global_load_bytes)                                                                                         \
    COUNTER(global_store_bytes)                                                                                        \
    COUNTER(global_load_sectors)                                                                                       \
    COUNTER(global_store_sectors)                                                                                      \
    COUNTER(shared_requests)                                                                                           \
    COUNTER(bank_conflicts)                                                                                            \
    COUNTER(local_bytes)                                                                                               \
    COUNTER(barriers)

typedef struct {
#define COUNTER_FIELD(name) uint64_t name;
    KERNEL_COUNTERS(COUNTER_FIELD)
#undef COUNTER_FIELD
} Counters;

typedef struct {
    const Kernel *kernel;
    uint32_t grid[3], block[3], dynamic_shared_bytes;
    uint8_t *parameters;
} Launch;

/* Lanes of one warp that stand at the same instruction. */
typedef struct {
    const Instruction *at;
    Mask mask;
    bool waiting;
} Path;

/* A cp.async that some of its lanes have not waited for. */
typedef struct {
    Mask mask;
    uint32_t size, offsets[LANES], groups[LANES];
} AsyncCopy;

typedef struct Machine Machine;

struct Warp {
    uint8_t *registers;
    Machine *machine;
    uint32_t index;
    Stamp stamp; /* of lane 0 */
    Mask alive, carry;
    int path_count;
    Path paths[LANES];
    uint8_t *local, *local_written; /* lane after lane */
    AsyncCopy *copies;
    uint32_t copy_count, copy_capacity, committed_groups[LANES];
};

/* Where stamps of the running launch, block and barrier interval begin. */
typedef struct {
    Stamp launch, block, interval;
    Stamp step; /* from a warp's stamp to its next */
    bool fenced, released, acquired;
} Clock;

/* The stamps of one block. */
typedef struct {
    Stamp first, end;
} StampRange;

struct Machine {
    const Launch *launch;
    Counters counters;
    bool counts_traffic;
    uint64_t instruction_limit;
    Clock clock;
    StampRange *releases; /* of the earlier blocks that released their accesses, in order */
    size_t release_count, release_capacity;
    Allocation shared, *recent;
    uint32_t block_index[3], thread_count, warp_count;
    Warp warps[MAX_THREADS / LANES];
    int status;
    jmp_buf escape;
};

/* Runs a whole grid and returns a CUDA status; a fault has been reported on standard error. */
int run_launch(const Launch *launch, bool counts_traffic, Counters *out_counters);
void run_block(Machine *machine);
_Noreturn void fault(Warp *warp, const Instruction *instruction, unsigned lane, int status, const char *format, ...)
    PRINTF_LIKE(5);
/* The number in an environment variable. */
uint64_t setting(const char *name, uint64_t otherwise);

void read_lanes(const Warp *warp, Operand operand, uint64_t *values);
void write_lanes(Warp *warp, Operand operand, const uint64_t *values, Mask mask);
/* Applies the instruction's lane function. */
Handler run_lanewise;

INLINE unsigned first_lane(Mask mask)
{
    return (unsigned)__builtin_ctz(mask);
}

INLINE void *slot_of(const Warp *warp, Operand operand)
{
    return warp->registers + operand.offset;
}

INLINE Mask read_predicate(const Warp *warp, Operand operand)
{
    return *(const Mask *)slot_of(warp, operand) ^ -(Mask)operand.negated;
}

INLINE void write_predicate(Warp *warp, Operand operand, Mask value, Mask mask)
{
    Mask *slot = slot_of(warp, operand);
    *slot = (*slot & ~mask) | (value & mask);
}

#endif
