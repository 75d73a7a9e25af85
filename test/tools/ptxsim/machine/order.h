/* The order that mbarriers and barriers for part of a block give, for kernels that have them.
 *
 * Each warp has a vector clock: how far it knows every agent to have come. The agents are the warps, and the streams of
 * asynchronous work. That work is carried out when it is issued, but counts as running for every thread whose clock
 * has not passed it, so a missing wait shows whatever the order of the warps. */
#ifndef PTXSIM_ORDER_H
#define PTXSIM_ORDER_H

#include "test/tools/ptxsim/machine/races.h"

/* Asynchronous work touches shared memory in aligned pieces of this size. */
enum { PIECE_BYTES = 16 };

/* The latest asynchronous accesses to a piece, as times of their agents. */
struct Piece {
    uint32_t products[MAX_WARPGROUPS];
    uint32_t loaded, stored;
    uint8_t mbarrier, storing_warp;
    bool needs_fence; /* an ordinary store wrote it */
};

struct Mbarrier {
    uint32_t address, count, pending;
    int32_t bytes;        /* expected and not yet arrived */
    uint32_t time, start; /* phases completed in this block, and before the latest init */
    uint32_t loaded;      /* the time at which its latest bulk copy is complete */
    Stamp initialized;    /* 0 once invalidated */
    VectorClock gathered, completed;
};

bool create_order(Machine *machine);
void reset_order(Machine *machine);

void join_clocks(VectorClock *restrict into, const VectorClock *restrict other);
/* Keeps what both know. */
void meet_clocks(VectorClock *restrict into, const VectorClock *restrict other);
/* Adds all that the warp has done and seen to `into`. */
void release_to(Warp *warp, VectorClock *into);
void fence_proxy(Warp *warp);

/* Whether the warp's clock has passed an access of this block. */
bool is_ordered(const Warp *warp, Stamp stamp);
/* The same for every other warp that read the word at a shared address. */
bool are_readers_ordered(const Warp *warp, uint64_t address);
/* Checks an ordinary access to shared memory against asynchronous ones. */
void check_pieces(const Request *request, Mask mask);

/* An asynchronous access to shared memory, by one thread or on behalf of several. */
typedef struct {
    Warp *warp;
    const Instruction *instruction;
    unsigned lane;
    const VectorClock *known;
    Access access;
    Stamp harmless; /* the latest stamp that passed, since neighbours share theirs */
} AsyncAccess;

/* Checks the access to one piece. The caller records it in the result. */
Piece *access_piece(AsyncAccess *access, uint32_t address);
/* Makes a write to shared memory complete with the current phase of the mbarrier. */
void complete_with_phase(Machine *machine, uint32_t address, uint32_t size, const Mbarrier *mbarrier);

/* mbarriers.c */
Mbarrier *find_mbarrier(Warp *warp, const Instruction *instruction, unsigned lane, uint64_t address);
void init_mbarrier(Warp *warp, const Instruction *instruction, unsigned lane, uint32_t address, uint32_t count);
void invalidate_mbarrier(Machine *machine, Mbarrier *mbarrier, Stamp stamp);
/* Counts arrivals and expected bytes; bytes that arrive are negative. */
void update_mbarrier(Warp *warp, const Instruction *instruction, unsigned lane, Mbarrier *mbarrier, uint32_t arrivals,
                     int64_t bytes);
/* Faults if the block ends with a bulk copy in flight. */
void finish_mbarriers(Machine *machine);

/* Where a swizzle `width` bytes wide puts a shared address. 16 bytes is no swizzle. */
INLINE uint32_t swizzled(uint32_t address, uint32_t width)
{
    return address ^ (address >> 3 & (width - PIECE_BYTES));
}

#endif
