/* The state of mbarriers. It lives beside shared memory, where their bytes refuse every other access. */
#include <inttypes.h>

#include "test/tools/ptxsim/machine/order.h"

enum { MBARRIER_BYTES = 8, COUNT_LIMIT = (1 << 20) - 1 };

static Mbarrier *mbarrier_at(Machine *machine, uint64_t address)
{
    for (uint32_t i = 0; i < machine->mbarrier_count; i++)
        if (machine->mbarriers[i].address == address)
            return &machine->mbarriers[i];
    return NULL;
}

Mbarrier *find_mbarrier(Warp *warp, const Instruction *instruction, unsigned lane, uint64_t address)
{
    Mbarrier *mbarrier = mbarrier_at(warp->machine, address);
    if (!mbarrier || !mbarrier->initialized)
        fault(warp, instruction, lane, CUDA_ERROR_LAUNCH_FAILED,
              "no mbarrier has been initialised at shared address 0x%" PRIx64, address);
    if (mbarrier->initialized != warp->stamp + lane && !is_ordered(warp, mbarrier->initialized))
        fault(warp, instruction, lane, CUDA_ERROR_LAUNCH_FAILED,
              "race: another thread initialised the mbarrier at 0x%" PRIx64 " with no barrier between", address);
    return mbarrier;
}

static void mark_cells(Allocation *shared, uint32_t address, Stamp stamp)
{
    for (uint32_t at = address; at < address + MBARRIER_BYTES; at += 1U << shared->cell_shift)
        shared->writers[at >> shared->cell_shift] = stamp;
}

void invalidate_mbarrier(Machine *machine, Mbarrier *mbarrier, Stamp stamp)
{
    if (mbarrier->initialized)
        mark_cells(&machine->shared, mbarrier->address, stamp);
    mbarrier->initialized = 0;
}

void init_mbarrier(Warp *warp, const Instruction *instruction, unsigned lane, uint32_t address, uint32_t count)
{
    Machine *machine = warp->machine;
    if (!count || count > COUNT_LIMIT)
        fault(warp, instruction, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "an mbarrier cannot count %u arrivals", count);
    Mbarrier *mbarrier = mbarrier_at(machine, address);
    if (mbarrier)
        invalidate_mbarrier(machine, mbarrier, STAMP_UNWRITTEN);
    else if (machine->mbarrier_count == MAX_MBARRIERS)
        fault(warp, instruction, lane, CUDA_ERROR_NOT_SUPPORTED, "more than %d mbarriers in a block are not simulated",
              MAX_MBARRIERS);

    uint8_t zeros[LANES][WIDEST_ACCESS] = {{0}};
    Request request;
    request_begin(&request, warp, instruction, 1U << lane, ACCESS_WRITE, MBARRIER_BYTES);
    request.values = zeros;
    request_perform(&request);
    mark_cells(&machine->shared, address, STAMP_MBARRIER);

    uint32_t time = mbarrier ? mbarrier->time : 0;
    mbarrier = mbarrier ? mbarrier : &machine->mbarriers[machine->mbarrier_count++];
    *mbarrier = (Mbarrier){address, count, count, .time = time, .start = time, .initialized = warp->stamp + lane};
}

void update_mbarrier(Warp *warp, const Instruction *instruction, unsigned lane, Mbarrier *mbarrier, uint32_t arrivals,
                     int64_t bytes)
{
    Machine *machine = warp->machine;
    if (arrivals > mbarrier->pending)
        fault(warp, instruction, lane, CUDA_ERROR_LAUNCH_FAILED,
              "too many arrivals: the mbarrier at 0x%x awaits %u more of %u, and %d bytes", mbarrier->address,
              mbarrier->pending, mbarrier->count, mbarrier->bytes);
    bytes += mbarrier->bytes;
    if (bytes > COUNT_LIMIT || bytes < -COUNT_LIMIT)
        fault(warp, instruction, lane, CUDA_ERROR_LAUNCH_FAILED,
              "wrong byte count: the mbarrier at 0x%x cannot count %" PRId64 " bytes", mbarrier->address, bytes);
    mbarrier->pending -= arrivals;
    mbarrier->bytes = (int32_t)bytes;
    machine->stalls = 0;
    if (mbarrier->pending || bytes > 0)
        return;
    if (bytes < 0)
        fault(warp, instruction, lane, CUDA_ERROR_LAUNCH_FAILED,
              "wrong byte count: the mbarrier at 0x%x gets %d bytes more than it expects", mbarrier->address,
              -mbarrier->bytes);
    mbarrier->pending = mbarrier->count;
    mbarrier->gathered.times[AGENT_MBARRIER + (mbarrier - machine->mbarriers)] = ++mbarrier->time;
    mbarrier->completed = mbarrier->gathered;
}

void finish_mbarriers(Machine *machine)
{
    const Kernel *kernel = machine->launch->kernel;
    const Instruction *last = kernel->code + kernel->code_count - 1;
    VectorClock known = {0};
    for (Warp *warp = machine->warps; warp < machine->warps + machine->warp_count; warp++) {
        join_clocks(&known, &warp->known);
        if (warp->store_count)
            fault(warp, last, warp->stores[0].lane, CUDA_ERROR_LAUNCH_FAILED,
                  "the block ends while a bulk store may still read its shared memory");
    }
    for (uint32_t i = 0; i < machine->mbarrier_count; i++) {
        Mbarrier *mbarrier = &machine->mbarriers[i];
        if (mbarrier->bytes)
            fault(machine->warps, last, 0, CUDA_ERROR_LAUNCH_FAILED,
                  "wrong byte count: the block ends with the mbarrier at 0x%x awaiting %d bytes", mbarrier->address,
                  mbarrier->bytes);
        if (mbarrier->loaded > known.times[AGENT_MBARRIER + i])
            fault(machine->warps, last, 0, CUDA_ERROR_LAUNCH_FAILED,
                  "the block ends without waiting for a bulk copy to the mbarrier at 0x%x", mbarrier->address);
        invalidate_mbarrier(machine, mbarrier, STAMP_UNWRITTEN);
    }
}
