/* Runs one block: divergence and reconvergence within a warp, and turns among the warps. */
#include "test/tools/ptxsim/machine/schedule.h"

/* Waits that may fail for each warp, with no arrival anywhere between them, before the block counts as deadlocked. */
enum { STALLS_PER_WARP = 16 };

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

/* A wait that is not over blocks its lanes, so a bounded loop around it hardly counts while other warps work. Some
 * first attempts fail all the same, to put the loop to use. */
static bool must_wait(Warp *warp, const Instruction *instruction, Mask mask)
{
    if (instruction->flow == FLOW_COLLECTIVE)
        return missing_members(warp, instruction, mask);
    if (instruction->flow != FLOW_WAIT)
        return true;
    bool gives_up = warp->gives_up || (!warp->failed_waits && toss(warp->machine));
    warp->gives_up = false;
    return !gives_up && !instruction->is_ready(warp, instruction, mask);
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
            waiting = must_wait(warp, at, enabled);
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

static bool stands_at(const Warp *warp, const Instruction *instruction)
{
    const Path *path = warp->paths;
    return warp->path_count == 1 && path->at == instruction && path->mask == ALL_LANES && path->waiting;
}

static bool run_warpgroup(Warp *warp)
{
    const Instruction *instruction = warp->paths[0].at;
    Warp *group = warp - warp->index % WARPGROUP_WARPS;
    if (!stands_at(warp, instruction) || group->index + WARPGROUP_WARPS > warp->machine->warp_count)
        fault(warp, instruction, first_lane(warp->paths[0].mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "divergent warp: the instruction needs all 128 threads of a warpgroup");
    for (int i = 0; i < WARPGROUP_WARPS; i++)
        if (!stands_at(group + i, instruction))
            return false;
    if (instruction->is_ready && !instruction->is_ready(group, instruction, ALL_LANES))
        return false;
    instruction->run(group, instruction, ALL_LANES);
    for (int i = 0; i < WARPGROUP_WARPS; i++)
        group[i].paths[0] = (Path){instruction + 1, ALL_LANES, false};
    warp->machine->counters.warp_instructions += WARPGROUP_WARPS;
    return true;
}

static Path *path_with(Warp *warp, Flow flow)
{
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (path->at->flow == flow)
            return path;
    return NULL;
}

/* All of the warp's lanes wait. Returns whether it changed anything by joining the other warps. */
static bool meet(Warp *warp)
{
    if (!warp->path_count || path_with(warp, FLOW_WAIT))
        return false;
    const Path *stuck = path_with(warp, FLOW_COLLECTIVE);
    if (!stuck && warp->path_count > 1)
        stuck = path_with(warp, FLOW_WARPGROUP);
    if (stuck)
        fault(warp, stuck->at, first_lane(stuck->mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "divergent warp: lanes 0x%08x wait here for lanes that never arrive", stuck->mask);
    if (warp->paths[0].at->flow == FLOW_WARPGROUP)
        return run_warpgroup(warp);
    arrive_at_barrier(warp);
    return true;
}

/* Runs the warp until it must wait, or yields. Returns false if it could do nothing. */
static bool take_turn(Warp *warp)
{
    if (warp->barrier)
        return false;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (path->waiting && path->at->flow == FLOW_WAIT)
            path->waiting = !warp->gives_up && !path->at->is_ready(warp, path->at, path->mask);
    bool ran = false;
    warp->yields = false;
    for (Path path; take_path(warp, &path); ran = true) {
        run_path(warp, path.at, path.mask);
        if (warp->yields)
            return true;
    }
    return meet(warp) || ran;
}

/* No warp can run. A wait may only be a look ahead, so one times out: the one that has failed least. Returns false if
 * the block has finished. */
static bool end_stall(Machine *machine)
{
    Warp *chosen = NULL;
    bool is_finished = true;
    for (Warp *warp = machine->warps; warp < machine->warps + machine->warp_count; warp++) {
        is_finished &= !warp->path_count;
        if (path_with(warp, FLOW_WAIT) && (!chosen || warp->failed_waits < chosen->failed_waits))
            chosen = warp;
    }
    if (is_finished)
        return false;
    if (!chosen || ++machine->stalls > STALLS_PER_WARP * machine->warp_count)
        fault_deadlock(machine);
    chosen->gives_up = true;
    return true;
}

void run_block(Machine *machine)
{
    Warp *order[MAX_WARPS] = {0};
    bool ran;
    do {
        for (uint32_t i = 0; i < machine->warp_count; i++) {
            uint32_t place = machine->shuffles_warps ? (uint32_t)(next_random(machine) % (i + 1)) : i;
            order[i] = order[place];
            order[place] = &machine->warps[i];
        }
        ran = false;
        for (uint32_t i = 0; i < machine->warp_count; i++)
            ran |= take_turn(order[i]);
    } while (ran || end_stall(machine));
}
