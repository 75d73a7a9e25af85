#include "test/tools/ptxsim/machine/order.h"

#include <stdlib.h>
#include <string.h>

static size_t piece_count(const Machine *machine)
{
    return machine->shared.size / PIECE_BYTES + 2;
}

bool create_order(Machine *machine)
{
    machine->pieces = calloc(piece_count(machine), sizeof(Piece));
    machine->word_readers = calloc(piece_count(machine) * PIECE_BYTES / 4 * machine->warp_count, sizeof(Stamp));
    machine->mbarriers = malloc(MAX_MBARRIERS * sizeof(Mbarrier));
    return machine->pieces && machine->word_readers && machine->mbarriers;
}

void reset_order(Machine *machine)
{
    memset(machine->pieces, 0, piece_count(machine) * sizeof(Piece));
    machine->mbarrier_count = 0;
    for (uint32_t i = 0; i < machine->warp_count; i++)
        machine->warps[i].known = (VectorClock){0};
    /* This leaves the block's first stamp to asynchronous writes, which it orders before everything. */
    advance_interval(machine);
}

VECTORIZED void join_clocks(VectorClock *restrict into, const VectorClock *restrict other)
{
    for (int i = 0; i < AGENTS; i++)
        into->times[i] = into->times[i] > other->times[i] ? into->times[i] : other->times[i];
}

VECTORIZED void meet_clocks(VectorClock *restrict into, const VectorClock *restrict other)
{
    for (int i = 0; i < AGENTS; i++)
        into->times[i] = into->times[i] < other->times[i] ? into->times[i] : other->times[i];
}

void release_to(Warp *warp, VectorClock *into)
{
    advance_warp(warp);
    join_clocks(into, &warp->known);
}

void fence_proxy(Warp *warp)
{
    advance_warp(warp);
    memcpy(warp->known.times + AGENT_FENCED, warp->known.times + AGENT_WARP, MAX_WARPS * sizeof(Stamp));
}

static uint32_t warp_of(const Machine *machine, Stamp stamp)
{
    return (stamp & (machine->clock.step - 1)) / STAMPS_PER_WARP;
}

bool is_ordered(const Warp *warp, Stamp stamp)
{
    const Machine *machine = warp->machine;
    return stamp >= machine->clock.block && stamp < warp->known.times[AGENT_WARP + warp_of(machine, stamp)];
}

bool are_readers_ordered(const Warp *warp, uint64_t address)
{
    const Machine *machine = warp->machine;
    const Stamp *readers = machine->word_readers + address / 4 * machine->warp_count;
    for (uint32_t i = 0; i < machine->warp_count; i++)
        if (i != warp->index && readers[i] >= warp->known.times[AGENT_WARP + i])
            return false;
    return true;
}

/* Says which asynchronous access to the piece may still be running, if it conflicts. */
static const char *running_work(const Machine *machine, const Piece *piece, const VectorClock *known, Access access)
{
    if (piece->loaded > known->times[AGENT_MBARRIER + piece->mbarrier])
        return machine->mbarriers[piece->mbarrier].bytes < 0
                   ? "wrong byte count: the copy to it was not expected by the mbarrier's phase that was waited for"
                   : "the copy to it completes with an mbarrier's phase that has not been waited for";
    if (access == ACCESS_READ)
        return NULL;
    bool is_multiplied = false;
    for (int i = 0; i < MAX_WARPGROUPS; i++)
        is_multiplied |= piece->products[i] > known->times[AGENT_PRODUCTS + i];
    if (is_multiplied)
        return "a wgmma that reads it may still be in flight";
    if (piece->stored > known->times[AGENT_STORES + piece->storing_warp])
        return "a bulk store that reads it may still be in flight";
    return NULL;
}

void check_pieces(const Request *request, Mask mask)
{
    const Warp *warp = request->warp;
    Machine *machine = warp->machine;
    EACH_LANE (lane, mask) {
        uint64_t start = request->addresses[lane], end = start + request->size;
        for (uint64_t at = start; at < end; at += PIECE_BYTES) {
            Piece *piece = &machine->pieces[at / PIECE_BYTES];
            const char *cause = running_work(machine, piece, &warp->known, request->access);
            if (cause)
                fault_access(request, lane, NULL, CUDA_ERROR_LAUNCH_FAILED, cause);
            if (request->access != ACCESS_READ)
                piece->needs_fence = !request->is_asynchronous;
        }
        for (uint64_t at = start; request->access == ACCESS_READ && at < end; at += 4)
            machine->word_readers[at / 4 * machine->warp_count + warp->index] = warp->stamp;
    }
}

static _Noreturn void fault_piece(const AsyncAccess *access, uint32_t address, int status, const char *cause)
{
    Request request = {access->warp, access->instruction, SPACE_SHARED, access->access, .size = PIECE_BYTES};
    request.addresses[access->lane] = address;
    fault_access(&request, access->lane, NULL, status, cause);
}

static void check_writer(const AsyncAccess *access, uint32_t address, Stamp writer)
{
    const Machine *machine = access->warp->machine;
    const uint32_t *times = access->known->times + warp_of(machine, writer);
    if (writer == STAMP_GUARD)
        fault_piece(access, address, CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: no shared variable lies there");
    const char *cause = NULL;
    if (writer == STAMP_PENDING)
        cause = "a cp.async to it has not been waited for";
    else if (writer == STAMP_MBARRIER)
        cause = "an mbarrier lies there";
    else if (writer < machine->clock.block)
        cause = access->access == ACCESS_READ ? "the memory is uninitialised" : NULL;
    else if (writer >= times[AGENT_WARP] && writer != access->warp->stamp + access->lane)
        cause = "race: another thread wrote it with no barrier between";
    else if (writer > machine->clock.block && writer >= times[AGENT_FENCED] && access->access == ACCESS_READ &&
             machine->pieces[address / PIECE_BYTES].needs_fence)
        cause = "no fence.proxy.async follows the store to it";
    if (cause)
        fault_piece(access, address, CUDA_ERROR_LAUNCH_FAILED, cause);
}

static void check_reader(const AsyncAccess *access, uint32_t address, Stamp reader)
{
    const Warp *warp = access->warp;
    if (reader < warp->machine->clock.interval || reader == warp->stamp + access->lane)
        return;
    if (!(reader & STAMP_WARPS ? are_readers_ordered(warp, address) : is_ordered(warp, reader)))
        fault_piece(access, address, CUDA_ERROR_LAUNCH_FAILED, "race: another thread read it with no barrier between");
}

Piece *access_piece(AsyncAccess *access, uint32_t address)
{
    Machine *machine = access->warp->machine;
    const Allocation *shared = &machine->shared;
    if ((uint64_t)address + PIECE_BYTES > shared->size)
        fault_piece(access, address, CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds");
    Piece *piece = &machine->pieces[address / PIECE_BYTES];
    const char *cause = running_work(machine, piece, access->known, access->access);
    if (cause)
        fault_piece(access, address, CUDA_ERROR_LAUNCH_FAILED, cause);
    int shift = shared->cell_shift;
    for (uint32_t cell = address >> shift; cell < (address + PIECE_BYTES) >> shift; cell++) {
        Stamp writer = shared->writers[cell];
        if (writer != access->harmless || !writer)
            check_writer(access, cell << shift, writer);
        access->harmless = writer;
        if (access->access != ACCESS_READ)
            check_reader(access, cell << shift, shared->readers[cell]);
    }
    return piece;
}

void complete_with_phase(Machine *machine, uint32_t address, uint32_t size, const Mbarrier *mbarrier)
{
    Allocation *shared = &machine->shared;
    Piece *piece = &machine->pieces[address / PIECE_BYTES];
    piece->mbarrier = (uint8_t)(mbarrier - machine->mbarriers);
    piece->loaded = mbarrier->time + 1;
    for (uint32_t cell = address >> shared->cell_shift; cell < (address + size) >> shared->cell_shift; cell++) {
        shared->writers[cell] = machine->clock.block;
        shared->readers[cell] = STAMP_UNWRITTEN;
    }
}
