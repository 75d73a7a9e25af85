/* Runs one block: divergence and reconvergence within a warp, and barriers across warps. */
#include <inttypes.h>

#include "test/tools/ptxsim/machine/races.h"

static void add_path(Warp *warp, const Instruction *at, Mask mask, bool waiting)
{
    if (!mask)
        return;
    for (int i = 0; i < warp->path_count; i++) {
        if (warp->paths[i].at == at) {
            warp->paths[i].mask |= mask;
            warp->paths[i].waiting = false;
            return;
        }
    }
    warp->paths[warp->path_count++] = (Path){at, mask, waiting};
}

/* Removes the runnable path that is furthest behind, so that it can catch up with the others. */
static bool take_path(Warp *warp, Path *out_path)
{
    Path *best = NULL;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (!path->waiting && (!best || path->at->rank < best->at->rank))
            best = path;
    if (!best)
        return false;
    *out_path = *best;
    *best = warp->paths[--warp->path_count];
    return true;
}

static Mask enabled_lanes(const Warp *warp, const Instruction *instruction, Mask mask)
{
    return instruction->guard.bits ? mask & read_predicate(warp, instruction->guard) : mask;
}

/* The live lanes that a collective instruction needs and does not have. */
static Mask missing_members(Warp *warp, const Instruction *instruction, Mask mask)
{
    if (!instruction->members.bits) {
        if (warp->alive != ALL_LANES)
            fault(warp, instruction, first_lane(mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "divergent warp: the instruction needs all 32 lanes, but only 0x%08x are alive", warp->alive);
        return ~mask;
    }
    const Mask *members = slot_of(warp, instruction->members);
    Mask needed = 0;
    EACH_LANE (lane, mask) {
        if (!(members[lane] >> lane & 1))
            fault(warp, instruction, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "the thread is not in its own member mask 0x%08x", members[lane]);
        needed |= members[lane];
    }
    return needed & warp->alive & ~mask;
}

static void branch(Warp *warp, const Instruction *instruction, Mask mask, Mask taken)
{
    Machine *machine = warp->machine;
    const Instruction *code = machine->launch->kernel->code;
    if (machine->counters.warp_instructions > machine->instruction_limit)
        fault(warp, instruction, first_lane(mask), CUDA_ERROR_LAUNCH_TIMEOUT,
              "the block has not finished within PTXSIM_BLOCK_LIMIT warp instructions");
    if (instruction->flags & FLAG_UNIFORM && taken != mask)
        fault(warp, instruction, first_lane(taken), CUDA_ERROR_ILLEGAL_INSTRUCTION, "a uniform branch diverges");
    add_path(warp, instruction + 1, mask & ~taken, false);
    if (instruction->flow == FLOW_BRANCH) {
        add_path(warp, code + instruction->targets[0], taken, false);
    } else if (instruction->flow == FLOW_TABLE) {
        const uint32_t *indices = slot_of(warp, instruction->operands[0]);
        EACH_LANE (lane, taken) {
            if (indices[lane] >= instruction->target_count)
                fault(warp, instruction, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "branch index %u is out of bounds",
                      indices[lane]);
            add_path(warp, code + instruction->targets[indices[lane]], 1U << lane, false);
        }
    } else {
        /* Collectives do not wait for lanes that have exited. */
        warp->alive &= ~taken;
        for (int i = 0; i < warp->path_count; i++)
            warp->paths[i].waiting = false;
    }
}

static void run_path(Warp *warp, const Instruction *at, Mask mask)
{
    const Instruction *start = at;
    Counters *counters = &warp->machine->counters;
    bool diverged = warp->path_count > 0, waiting = false;
    do {
        Mask enabled = enabled_lanes(warp, at, mask);
        if (enabled && at->flow != FLOW_NEXT) {
            if (at->flow >= FLOW_BRANCH) {
                counters->warp_instructions += (uint64_t)(at + 1 - start);
                branch(warp, at, mask, enabled);
                return;
            }
            waiting = at->flow == FLOW_BARRIER || missing_members(warp, at, enabled);
            if (waiting) {
                add_path(warp, at + 1, mask & ~enabled, false);
                mask = enabled;
                break;
            }
        }
        if (enabled)
            at->run(warp, at, enabled);
        at++;
    } while (!(diverged && at->starts_block));
    counters->warp_instructions += (uint64_t)(at - start);
    add_path(warp, at, mask, waiting);
}

static void check_barrier_path(Warp *warp, const Path *path, const Instruction *barrier)
{
    unsigned lane = first_lane(path->mask);
    if (path->at->flow != FLOW_BARRIER)
        fault(warp, path->at, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "divergent warp: lanes 0x%08x wait here for lanes that never arrive", path->mask);
    bool aligned = (path->at->flags | barrier->flags) & FLAG_ALIGNED;
    if ((aligned && path->at != barrier) || path->at->displacement != barrier->displacement)
        fault(warp, path->at, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "divergent barrier: other threads wait at the barrier on line %d", barrier->line);
}

/* Every warp has stopped. Lets the block past its barrier, or returns false when it has finished. */
static bool release_barrier(Machine *machine)
{
    Warp *first = NULL, *end = machine->warps + machine->warp_count;
    uint32_t arrived = 0, votes = 0;
    for (Warp *warp = machine->warps; warp < end; warp++) {
        for (const Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
            first = first ? first : warp;
            check_barrier_path(warp, path, first->paths[0].at);
            arrived += (uint32_t)__builtin_popcount(path->mask);
            if (path->at->lane)
                votes += (uint32_t)__builtin_popcount(path->mask & read_predicate(warp, path->at->operands[1]));
        }
    }
    if (!first)
        return false;
    const Instruction *barrier = first->paths[0].at;
    if (arrived != machine->thread_count)
        fault(first, barrier, first_lane(first->paths[0].mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "divergent barrier: %u of the block's %u threads exited without reaching it",
              machine->thread_count - arrived, machine->thread_count);
    if (barrier->count && barrier->count != machine->warp_count)
        fault(first, barrier, 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "a barrier for part of a block is not supported");
    for (Warp *warp = machine->warps; warp < end; warp++) {
        for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
            if (path->at->lane) {
                uint64_t results[LANES], result = path->at->lane(path->at, (uint64_t[]){votes, arrived});
                for (int lane = 0; lane < LANES; lane++)
                    results[lane] = result;
                write_lanes(warp, path->at->operands[0], results, path->mask);
            }
            *path = (Path){path->at + 1, path->mask, false};
            machine->counters.warp_instructions++;
        }
    }
    machine->counters.barriers++;
    advance_interval(machine);
    return true;
}

void run_block(Machine *machine)
{
    do {
        for (Warp *warp = machine->warps; warp < machine->warps + machine->warp_count; warp++)
            for (Path path; take_path(warp, &path);)
                run_path(warp, path.at, path.mask);
    } while (release_barrier(machine));
}
