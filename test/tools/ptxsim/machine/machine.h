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

/* A bulk store that its thread has not waited for. */
typedef struct {
    uint32_t lane, group, time;
} BulkStore;

/* The latest wgmma to use a register: its group, and its width if the register holds a sum. */
typedef struct {
    uint32_t group, columns;
    int line;
} Claim;

enum { MAX_WARPS = MAX_THREADS / LANES, WARPGROUP_WARPS = 4, MAX_WARPGROUPS = MAX_WARPS / WARPGROUP_WARPS };
enum { BARRIERS = 16, MAX_MBARRIERS = 152 };

/* Where each kind of agent starts in a vector clock, and what its time counts. See order.h. */
enum {
    AGENT_WARP = 0,                                   /* stamps */
    AGENT_FENCED = AGENT_WARP + MAX_WARPS,            /* the same, as far as a proxy fence has followed them */
    AGENT_STORES = AGENT_FENCED + MAX_WARPS,          /* a warp's bulk stores */
    AGENT_PRODUCTS = AGENT_STORES + MAX_WARPS,        /* a warpgroup's groups of wgmma */
    AGENT_MBARRIER = AGENT_PRODUCTS + MAX_WARPGROUPS, /* phases */
    AGENTS = AGENT_MBARRIER + MAX_MBARRIERS,
};

typedef struct {
    uint32_t times[AGENTS];
} VectorClock;

/* One of a block's named barriers, and the arrivals since it last completed. */
typedef struct {
    const Instruction *first;
    uint32_t count; /* 0 for the whole block */
    uint32_t warps; /* a bit for each */
    uint32_t threads, votes;
    VectorClock gathered;
} Barrier;

typedef struct Machine Machine;
typedef struct Mbarrier Mbarrier;
typedef struct Piece Piece;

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

    const Barrier *barrier;  /* that it has arrived at and waits for */
    const Mbarrier *awaited; /* by its latest failed wait */
    uint32_t failed_waits;   /* in a row */
    bool yields, gives_up;
    uint64_t time;

    VectorClock known;
    BulkStore *stores;
    uint32_t store_count, store_capacity, stores_issued, bulk_groups[LANES];
    Claim *claims; /* by slot */
    uint32_t product_groups, products_awaited, register_limit;
    bool has_fenced_products;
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
    Warp warps[MAX_WARPS];
    Barrier barriers[BARRIERS];
    uint64_t random;
    bool shuffles_warps;
    uint32_t stalls; /* waits made to fail since the last arrival at any barrier */

    /* Only for kernels with roles. */
    Piece *pieces;
    Stamp *word_readers; /* for each word of shared memory, each warp's latest read */
    Mbarrier *mbarriers;
    uint32_t mbarrier_count, spare_registers;

    int status;
    jmp_buf escape;
};

/* Runs a whole grid and returns a CUDA status; a fault has been reported on standard error. */
int run_launch(const Launch *launch, bool counts_traffic, Counters *out_counters);
void run_block(Machine *machine);
_Noreturn void fault(Warp *warp, const Instruction *instruction, unsigned lane, int status, const char *format, ...)
    PRINTF_LIKE(5);
/* Returns the array with room for one more element. */
void *make_room(Warp *warp, const Instruction *instruction, void *array, uint32_t count, uint32_t *capacity,
                size_t element_size);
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

INLINE uint64_t read_lane(const Warp *warp, Operand operand, unsigned lane)
{
    if (operand.bits == 1)
        return read_predicate(warp, operand) >> lane & 1;
    const void *slot = slot_of(warp, operand);
    return operand.bits == 64 ? ((const uint64_t *)slot)[lane] : ((const uint32_t *)slot)[lane];
}

INLINE uint64_t window_of(Space space)
{
    return space == SPACE_SHARED  ? SHARED_WINDOW
           : space == SPACE_LOCAL ? LOCAL_WINDOW
           : space == SPACE_PARAM ? PARAM_WINDOW
                                  : 0;
}

INLINE uint64_t next_random(Machine *machine)
{
    return mix_bits(++machine->random);
}

INLINE bool toss(Machine *machine)
{
    return next_random(machine) & 1;
}

INLINE void write_predicate(Warp *warp, Operand operand, Mask value, Mask mask)
{
    Mask *slot = slot_of(warp, operand);
    *slot = (*slot & ~mask) | (value & mask);
}

#endif
