/* A block's sixteen barriers, for all of its threads or for a count of them. */
#include "test/tools/ptxsim/machine/order.h"
#include "test/tools/ptxsim/machine/schedule.h"

static uint32_t value_in(const Warp *warp, const Path *path, int operand)
{
    return ((const uint32_t *)slot_of(warp, path->at->operands[operand]))[first_lane(path->mask)];
}

static _Noreturn void fault_divergence(Warp *warp, const Path *path, const Instruction *other)
{
    fault(warp, path->at, first_lane(path->mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
          "divergent barrier: other threads wait at the barrier on line %d", other->line);
}

static bool must_coincide(const Instruction *one, const Instruction *other)
{
    return (one->flags | other->flags) & FLAG_ALIGNED;
}

static void pass(Warp *warp, const Barrier *barrier)
{
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        if (path->at->lane) {
            uint64_t results[LANES], result = path->at->lane(path->at, (uint64_t[]){barrier->votes, barrier->threads});
            for (int lane = 0; lane < LANES; lane++)
                results[lane] = result;
            write_lanes(warp, path->at->operands[0], results, path->mask);
        }
        *path = (Path){path->at + 1, path->mask, false};
        warp->machine->counters.warp_instructions++;
    }
    warp->barrier = NULL;
}

static void release(Machine *machine, Barrier *barrier)
{
    uint32_t released = 0;
    for (Warp *warp = machine->warps; warp < machine->warps + machine->warp_count; warp++) {
        if (warp->barrier != barrier)
            continue;
        if (machine->pieces)
            join_clocks(&warp->known, &barrier->gathered);
        pass(warp, barrier);
        released++;
    }
    if (released == machine->warp_count)
        advance_interval(machine);
    machine->counters.barriers++;
    barrier->threads = barrier->warps = barrier->votes = 0;
}

/* Returns the barrier that all of the warp's lanes agree on, and the count that they give it, or 0. */
static Barrier *named_barrier(Warp *warp, uint32_t *out_count)
{
    const Path *first = warp->paths;
    bool has_count = first->at->operands[BARRIER_COUNT].bits;
    uint32_t name = value_in(warp, first, BARRIER_NAME), count = has_count ? value_in(warp, first, BARRIER_COUNT) : 0;
    for (const Path *path = first + 1; path < first + warp->path_count; path++)
        if (must_coincide(path->at, first->at) || value_in(warp, path, BARRIER_NAME) != name)
            fault_divergence(warp, path, first->at);
    if (name >= BARRIERS || count % LANES || (has_count && !count) || count > warp->machine->warp_count * LANES)
        fault(warp, first->at, first_lane(first->mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "barrier %u for %u threads: it needs a name below 16, and a count of the block's whole warps", name,
              count);
    *out_count = count;
    return &warp->machine->barriers[name];
}

void arrive_at_barrier(Warp *warp)
{
    Machine *machine = warp->machine;
    const Path *first = warp->paths;
    uint32_t count;
    Barrier *barrier = named_barrier(warp, &count);
    if (!barrier->warps) {
        barrier->first = first->at;
        barrier->count = count;
    } else if (count != barrier->count) {
        fault(warp, first->at, first_lane(first->mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "divergent barrier: other threads gave it another count, on line %d", barrier->first->line);
    } else if (!count && first->at != barrier->first && must_coincide(first->at, barrier->first)) {
        fault_divergence(warp, first, barrier->first);
    } else if (barrier->warps >> warp->index & 1) {
        fault(warp, first->at, first_lane(first->mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "the warp arrives twice at a barrier that has not completed");
    }
    barrier->warps |= 1U << warp->index;
    for (const Path *path = first; path < first + warp->path_count; path++) {
        barrier->threads += (uint32_t)__builtin_popcount(path->mask);
        if (path->at->lane)
            barrier->votes += (uint32_t)__builtin_popcount(path->mask & read_predicate(warp, path->at->operands[1]));
    }
    if (machine->pieces)
        release_to(warp, &barrier->gathered);
    machine->stalls = 0;
    warp->barrier = barrier;
    if (first->at->flags & FLAG_ARRIVES)
        pass(warp, barrier);
    if (count ? (uint32_t)__builtin_popcount(barrier->warps) * LANES == count
              : barrier->threads == machine->thread_count) {
        release(machine, barrier);
        if (machine->pieces)
            barrier->gathered = (VectorClock){0};
    }
}
