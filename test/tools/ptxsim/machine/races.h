/* Checked memory access.
 *
 * Each cell keeps the stamp of its last writer and a summary of its readers. Stamps grow with time: each launch,
 * each block in it, and each barrier interval in that takes a fresh range, so a few comparisons tell whether an
 * earlier access is ordered before this one. Within an interval a stamp reads
 *
 *     | bar.warp.sync generation | warp | several warps | several lanes | lane |
 *
 * and both "several" bits together mark an atomic write. The launch's first stamp, as a reader, marks a non-coherent
 * load. Where stamps alone show a conflict, the clocks of order.h may still order the two accesses. */
#ifndef PTXSIM_RACES_H
#define PTXSIM_RACES_H

#include "test/tools/ptxsim/machine/machine.h"

enum { STAMP_LANES = 32, STAMP_WARPS = 64, STAMP_ATOMIC = STAMP_LANES | STAMP_WARPS, STAMPS_PER_WARP = 128 };

/* These conflict with every access. */
#define STAMP_PENDING 0xffffffffU /* the target of a cp.async that has not been waited for */
#define STAMP_GUARD 0xfffffffeU   /* between shared variables */
#define STAMP_MBARRIER 0xfffffffdU

typedef enum { ACCESS_READ, ACCESS_WRITE, ACCESS_UPDATE } Access;

/* One warp-wide access of `size` bytes a lane. */
typedef struct {
    Warp *warp;
    const Instruction *instruction;
    Space space;
    Access access;
    Mask mask;
    uint32_t size;
    bool is_asynchronous; /* a write that stays pending */
    bool is_collective;   /* made by the warp as a whole */
    Mask issuer;          /* the one thread that a bulk copy's lanes stand for, or 0 */
    uint64_t addresses[LANES];
    uint8_t (*values)[WIDEST_ACCESS]; /* what a write stores */
    uint8_t *pointers[LANES];         /* result: where each lane's bytes lie */
} Request;

/* Fills in the addresses that the instruction's address operand gives. */
void request_begin(Request *request, Warp *warp, const Instruction *instruction, Mask mask, Access access,
                   uint32_t size);
/* Checks and records the access, and fills in `pointers`. A write is also carried out. */
void request_perform(Request *request);
/* Checks and records the lanes in `mask`, which all lie inside `allocation`. */
void check_races(Request *request, Allocation *allocation, Mask mask);
_Noreturn void fault_access(const Request *request, unsigned lane, const Allocation *allocation, int status,
                            const char *cause);

void count_global_traffic(const Request *request, Mask mask);
void count_shared_traffic(const Request *request, Mask mask);

/* Completes each lane's asynchronous copies, except those in its newest `groups_left` groups or in none yet. */
void complete_copies(Warp *warp, Mask mask, uint32_t groups_left);

/* Orders a warp's lanes among themselves, or a block's threads. */
void advance_warp(Warp *warp);
void advance_interval(Machine *machine);

#endif
