/* Explains why a block cannot go on. */
#include <stdio.h>
#include <string.h>

#include "test/tools/ptxsim/machine/order.h"
#include "test/tools/ptxsim/machine/schedule.h"

/* Lanes that wait for their own warp are never the cause while others wait for something else. */
static const Path *blocked_path(const Warp *warp)
{
    for (int i = 0; i < warp->path_count; i++)
        if (warp->paths[i].at->flow == FLOW_WAIT)
            return &warp->paths[i];
    return warp->path_count ? warp->paths : NULL;
}

/* Returns true if the warp waits for bytes that no copy brings. */
static bool describe_wait(Warp *warp, char *text, size_t size)
{
    const Path *path = blocked_path(warp);
    if (!path) {
        snprintf(text, size, "exited");
    } else if (warp->barrier) {
        const Barrier *barrier = warp->barrier;
        snprintf(text, size, "line %d, barrier %d with %u of %u threads", path->at->line,
                 (int)(barrier - warp->machine->barriers), barrier->threads,
                 barrier->count ? barrier->count : warp->machine->thread_count);
    } else if (path->at->flow == FLOW_WAIT) {
        const Mbarrier *mbarrier = warp->awaited;
        snprintf(text, size, "line %d, phase %u of the mbarrier at 0x%x, which lacks %u of %u arrivals and %d bytes",
                 path->at->line, mbarrier->time - mbarrier->start, mbarrier->address, mbarrier->pending,
                 mbarrier->count, mbarrier->bytes);
        return !mbarrier->pending;
    } else if (path->at->is_ready) {
        snprintf(text, size,
                 "line %d, for its warpgroup and %d registers a thread: it has %u, and the block %u to spare",
                 path->at->line, (int)path->at->displacement, warp->register_limit,
                 warp->machine->spare_registers / WARPGROUP_WARPS);
    } else {
        snprintf(text, size, "line %d, for the rest of its warpgroup", path->at->line);
    }
    return false;
}

/* Without roles, all that can go wrong is that threads miss a barrier for the whole block. */
static void check_divergence(Machine *machine, Warp *first)
{
    const Barrier *barrier = first->barrier;
    const Warp *end = machine->warps + machine->warp_count;
    if (!barrier)
        return;
    for (const Warp *warp = first; warp < end; warp++)
        if (warp->path_count && (!warp->barrier || warp->barrier->count))
            return;
    for (Warp *warp = first; warp < end; warp++)
        if (warp->barrier && warp->barrier != barrier)
            fault(warp, warp->paths[0].at, first_lane(warp->paths[0].mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "divergent barrier: other threads wait at the barrier on line %d", barrier->first->line);
    fault(first, first->paths[0].at, first_lane(first->paths[0].mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
          "divergent barrier: %u of the block's %u threads exited without reaching it",
          machine->thread_count - barrier->threads, machine->thread_count);
}

void fault_deadlock(Machine *machine)
{
    Warp *first = machine->warps;
    while (!first->path_count)
        first++;
    check_divergence(machine, first);
    char waits[MAX_WARPS + 1][160] = {""}, text[MAX_WARPS * 192] = "";
    bool lacks_bytes = false;
    for (uint32_t i = 0; i < machine->warp_count; i++)
        lacks_bytes |= describe_wait(&machine->warps[i], waits[i], sizeof waits[i]);
    for (uint32_t start = 0, end = 1; start < machine->warp_count; start = end++) {
        while (!strcmp(waits[start], waits[end]))
            end++;
        size_t length = strlen(text);
        if (end - start == 1)
            snprintf(text + length, sizeof text - length, "\n  warp %u: %s", start, waits[start]);
        else
            snprintf(text + length, sizeof text - length, "\n  warps %u to %u: %s", start, end - 1, waits[start]);
    }
    const Path *path = blocked_path(first);
    fault(first, path->at, first_lane(path->mask), CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock%s:%s",
          lacks_bytes ? " from a wrong byte count" : "", text);
}
