#include "test/tools/ptxsim/machine/races.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/tools/ptxsim/machine/order.h"

/* Four neighbouring cells: a 16-byte access takes one step. Comparisons give all ones or zero. */
typedef Stamp Cells __attribute__((vector_size(16)));

typedef struct {
    Stamp defined;                     /* writers below this left the cell uninitialised */
    Stamp foreign_start, foreign_size; /* other blocks */
    Stamp interval, warp_bits;
} View;

static View view_of(const Machine *machine, const Allocation *allocation)
{
    const Clock *clock = &machine->clock;
    Stamp warp_bits = (clock->step - STAMPS_PER_WARP) | STAMP_WARPS;
    if (allocation->kind == ALLOCATION_SHARED)
        return (View){clock->block, 0, 0, clock->interval, warp_bits};
    return (View){!allocation->is_defined, clock->launch, clock->block - clock->launch, clock->interval, warp_bits};
}

INLINE Stamp stamp_of(const Request *request, unsigned lane)
{
    return request->warp->stamp + (request->is_collective ? STAMP_LANES : 0) + lane;
}

INLINE Cells is_foreign(const View *view, Cells stamps)
{
    return (Cells)(stamps - view->foreign_start < view->foreign_size);
}

INLINE Cells is_other_warp(const View *view, Cells stamps, Stamp mine)
{
    return (Cells)(((stamps ^ mine) & view->warp_bits) != 0);
}

INLINE Cells conflicts(const View *view, Cells stamps, Stamp mine)
{
    Cells other_lane = (Cells)((stamps ^ mine) - 1 < STAMP_WARPS - 1);
    return is_foreign(view, stamps) |
           ((Cells)(stamps >= view->interval) & (is_other_warp(view, stamps, mine) | other_lane));
}

INLINE Cells choose(Cells condition, Cells yes, Cells no)
{
    return (condition & yes) | (~condition & no);
}

/* The summary of an earlier access and mine: it conflicts with whatever either of them conflicts with. */
INLINE Cells join(const View *view, Cells stamps, Stamp mine)
{
    Cells several = STAMP_LANES + (is_other_warp(view, stamps, mine) & STAMP_LANES);
    return choose(is_foreign(view, stamps), stamps, mine | (conflicts(view, stamps, mine) & several));
}

INLINE Cells load_cells(const Stamp *cells, int count)
{
    if (count < 4)
        return (Cells){cells[0], cells[count - 1], cells[0], cells[0]};
    Cells loaded;
    memcpy(&loaded, cells, sizeof loaded);
    return loaded;
}

INLINE bool any(Cells condition)
{
    uint64_t halves[2];
    memcpy(halves, &condition, sizeof halves);
    return halves[0] | halves[1];
}

static _Noreturn void fault_race(const Request *request, unsigned lane, const Allocation *allocation, Stamp other,
                                 const char *verb)
{
    const Clock *clock = &request->warp->machine->clock;
    if (other == STAMP_GUARD)
        fault_access(request, lane, allocation, CUDA_ERROR_ILLEGAL_ADDRESS,
                     "out of bounds: no shared variable lies there");
    char cause[160];
    unsigned thread = (other & (clock->step - 1)) / STAMPS_PER_WARP * LANES + other % LANES;
    if (other == STAMP_PENDING)
        snprintf(cause, sizeof cause, "a cp.async to it has not been waited for");
    else if (other == STAMP_MBARRIER)
        snprintf(cause, sizeof cause, "an mbarrier lies there");
    else if (other == clock->launch)
        snprintf(cause, sizeof cause, "a non-coherent load of this launch read it");
    else if (other < clock->block)
        snprintf(cause, sizeof cause, "race: another block of this launch %s it", verb);
    else if (other & STAMP_ATOMIC)
        snprintf(cause, sizeof cause, "race: other threads %s it with no barrier between", verb);
    else
        snprintf(cause, sizeof cause, "race: thread %u %s it with no barrier between", thread, verb);
    fault_access(request, lane, allocation, CUDA_ERROR_LAUNCH_FAILED, cause);
}

static bool is_atomic(Stamp stamp)
{
    return (stamp & STAMP_ATOMIC) == STAMP_ATOMIC && stamp < STAMP_MBARRIER;
}

static int compare_with_range(const void *stamp, const void *range)
{
    Stamp own = *(const Stamp *)stamp;
    return own < ((const StampRange *)range)->first ? -1 : own >= ((const StampRange *)range)->end;
}

/* Whether a fence and an atomic order another block's access before this block's. */
static bool was_acquired(const Machine *machine, Stamp stamp)
{
    return machine->clock.acquired && machine->release_count &&
           bsearch(&stamp, machine->releases, machine->release_count, sizeof(StampRange), compare_with_range);
}

/* A cell's stamp, or none if fences or barriers for part of a block order its access before this one. Of several warps
 * that read global memory, only the last is known. */
static Cells unless_ordered(const Warp *warp, const Stamp *cell)
{
    bool ordered = was_acquired(warp->machine, *cell) || (warp->machine->pieces && is_ordered(warp, *cell));
    return ordered ? (Cells){0} : load_cells(cell, 1);
}

static Cells unordered_readers(const Warp *warp, const Allocation *allocation, uint64_t offset)
{
    const Stamp *cell = &allocation->readers[offset >> allocation->cell_shift];
    if (!warp->machine->pieces || allocation->kind != ALLOCATION_SHARED || !(*cell & STAMP_WARPS))
        return unless_ordered(warp, cell);
    return are_readers_ordered(warp, offset) ? (Cells){0} : load_cells(cell, 1);
}

/* The complete rules, for one lane. The vector loops below handle only accesses that conflict with nothing. */
static void check_lane(Request *request, Allocation *allocation, const View *view, unsigned lane)
{
    const Instruction *instruction = request->instruction;
    uint64_t offset = (uint64_t)(request->pointers[lane] - allocation->data);
    uint32_t cell_size = 1U << allocation->cell_shift;
    bool strong = instruction->flags & FLAG_STRONG;
    Stamp mine = stamp_of(request, lane);
    for (uint32_t at = 0; at < request->size; at += cell_size) {
        if (instruction->unused_bytes >> at & 1)
            continue;
        Stamp *writer = &allocation->writers[(offset + at) >> allocation->cell_shift];
        Stamp *reader = &allocation->readers[(offset + at) >> allocation->cell_shift];
        Cells writers = unless_ordered(request->warp, writer);
        Cells readers = request->access == ACCESS_READ ? load_cells(reader, 1)
                                                       : unordered_readers(request->warp, allocation, offset + at);
        bool unordered = conflicts(view, writers, mine)[0];
        bool repeats = unordered && request->access == ACCESS_WRITE &&
                       (*writer < STAMP_MBARRIER || (*writer == STAMP_PENDING && request->is_asynchronous)) &&
                       !memcmp(request->pointers[lane] + at, request->values[lane] + at, cell_size);
        if (unordered && !repeats && !(strong && is_atomic(*writer)))
            fault_race(request, lane, allocation, *writer, "wrote");
        if (request->access != ACCESS_WRITE && *writer < view->defined)
            fault_access(request, lane, allocation, CUDA_ERROR_LAUNCH_FAILED, "the memory is uninitialised");
        if (request->access == ACCESS_READ) {
            if (instruction->flags & FLAG_NONCOHERENT && *writer >= request->warp->machine->clock.launch)
                fault_access(request, lane, allocation, CUDA_ERROR_LAUNCH_FAILED,
                             "a non-coherent load reads what this launch wrote");
            if (instruction->flags & FLAG_NONCOHERENT)
                *reader = request->warp->machine->clock.launch;
            else if (!strong)
                *reader = join(view, readers, mine)[0];
            continue;
        }
        if (conflicts(view, readers, mine)[0])
            fault_race(request, lane, allocation, *reader, "read");
        if (request->is_asynchronous)
            *writer = STAMP_PENDING;
        else if (!is_foreign(view, writers)[0])
            *writer = strong ? mine | STAMP_ATOMIC : join(view, writers, mine)[0];
    }
    if (request->access == ACCESS_WRITE)
        memcpy(request->pointers[lane], request->values[lane], request->size);
}

/* Handles `step` cells at a time. Returns false, having recorded only readers, if some lane needs check_lane. */
INLINE bool read_cells(const Request *request, const Allocation *allocation, View view, Mask mask, int step)
{
    const Stamp *writers = allocation->writers, stamp = stamp_of(request, 0);
    Stamp *readers = allocation->readers;
    const uint8_t *data = allocation->data;
    int shift = allocation->cell_shift;
    size_t count = step < 4 ? (size_t)step : request->size >> shift;
    bool is_noncoherent = request->instruction->flags & FLAG_NONCOHERENT;
    Stamp too_new = is_noncoherent ? request->warp->machine->clock.launch : UINT32_MAX;
    Cells trouble = {0};
    EACH_LANE (lane, mask) {
        size_t first = (size_t)(request->pointers[lane] - data) >> shift;
        for (size_t cell = first; cell < first + count; cell += (size_t)step) {
            Cells written = load_cells(writers + cell, step);
            trouble |=
                conflicts(&view, written, stamp + lane) | (Cells)(written - view.defined >= too_new - view.defined);
            Cells read =
                is_noncoherent ? (Cells){0} + too_new : join(&view, load_cells(readers + cell, step), stamp + lane);
            memcpy(readers + cell, &read, (size_t)step * sizeof(Stamp));
        }
    }
    return !any(trouble);
}

INLINE void write_cells(Request *request, Allocation *allocation, View view, Mask mask, int step)
{
    int shift = allocation->cell_shift;
    size_t count = request->size >> shift;
    EACH_LANE (lane, mask) {
        size_t first = (size_t)(request->pointers[lane] - allocation->data) >> shift;
        Stamp mine = stamp_of(request, lane);
        Cells trouble = {0}, written = (Cells){0} + (request->is_asynchronous ? STAMP_PENDING : mine);
        for (size_t cell = first; cell < first + count; cell += (size_t)step)
            trouble |= conflicts(&view, load_cells(allocation->writers + cell, step), mine) |
                       conflicts(&view, load_cells(allocation->readers + cell, step), mine);
        if (any(trouble)) {
            check_lane(request, allocation, &view, lane);
            continue;
        }
        for (size_t cell = first; cell < first + count; cell += (size_t)step)
            memcpy(allocation->writers + cell, &written, (size_t)step * sizeof(Stamp));
        if (request->size == 4)
            memcpy(request->pointers[lane], request->values[lane], 4);
        else
            memcpy(request->pointers[lane], request->values[lane], request->size);
    }
}

/* A strong global access passes on, and takes over, the ordering that fences began. See docs/internals/simulator.md. */
static void synchronize_blocks(const Request *request)
{
    Clock *clock = &request->warp->machine->clock;
    if (request->access != ACCESS_READ)
        clock->released |= clock->fenced || request->instruction->flags & FLAG_RELEASE;
    if (request->access != ACCESS_WRITE)
        clock->acquired = true;
}

VECTORIZED static bool check_plain(Request *request, Allocation *allocation, View view, Mask mask)
{
    uint32_t count = request->size >> allocation->cell_shift;
    if (request->access == ACCESS_READ)
        return count == 1   ? read_cells(request, allocation, view, mask, 1)
               : count == 2 ? read_cells(request, allocation, view, mask, 2)
                            : read_cells(request, allocation, view, mask, 4);
    if (count == 1)
        write_cells(request, allocation, view, mask, 1);
    else if (count == 2)
        write_cells(request, allocation, view, mask, 2);
    else
        write_cells(request, allocation, view, mask, 4);
    return true;
}

void check_races(Request *request, Allocation *allocation, Mask mask)
{
    uint32_t unused = request->instruction->unused_bytes;
    uint32_t granule = request->size | ((unused & 0x11111111U) * 15 != unused); /* bytes, if a word is partly used */
    if (granule & 3 && !split_cells(allocation, granule))
        fault_access(request, first_lane(mask), allocation, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    if (allocation->kind == ALLOCATION_SHARED && request->warp->machine->pieces)
        check_pieces(request, mask);
    View view = view_of(request->warp->machine, allocation);
    bool strong = request->instruction->flags & FLAG_STRONG;
    bool whole = !unused && !(request->size & (request->size - 1));
    if (!strong && whole && check_plain(request, allocation, view, mask))
        return;
    EACH_LANE (lane, mask)
        check_lane(request, allocation, &view, lane);
    if (strong && allocation->kind != ALLOCATION_SHARED)
        synchronize_blocks(request);
}

static void check_stamps_left(Warp *warp, Stamp stamp)
{
    if (stamp > UINT32_MAX - 4 * warp->machine->clock.step)
        fault(warp, warp->machine->launch->kernel->code, 0, CUDA_ERROR_LAUNCH_TIMEOUT,
              "the launch has too many blocks and barriers for the race detector");
}

void advance_warp(Warp *warp)
{
    warp->stamp += warp->machine->clock.step;
    warp->known.times[AGENT_WARP + warp->index] = warp->stamp;
    check_stamps_left(warp, warp->stamp);
}

void advance_interval(Machine *machine)
{
    Clock *clock = &machine->clock;
    for (uint32_t i = 0; i < machine->warp_count; i++)
        if (machine->warps[i].stamp > clock->interval)
            clock->interval = machine->warps[i].stamp;
    clock->interval = (clock->interval | (clock->step - 1)) + 1;
    check_stamps_left(machine->warps, clock->interval);
    for (uint32_t i = 0; i < machine->warp_count; i++)
        machine->warps[i].stamp = clock->interval + i * STAMPS_PER_WARP;
    for (uint32_t i = 0; machine->pieces && i < machine->warp_count; i++)
        for (uint32_t other = 0; other < machine->warp_count; other++)
            machine->warps[i].known.times[AGENT_WARP + other] = machine->warps[other].stamp;
}

void complete_copies(Warp *warp, Mask mask, uint32_t groups_left)
{
    Allocation *shared = &warp->machine->shared;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < warp->copy_count; i++) {
        AsyncCopy *copy = &warp->copies[i];
        EACH_LANE (lane, copy->mask & mask) {
            if (warp->committed_groups[lane] - copy->groups[lane] <= groups_left)
                continue;
            Stamp *writers = shared->writers + (copy->offsets[lane] >> shared->cell_shift);
            for (uint32_t cell = 0; cell < copy->size >> shared->cell_shift; cell++)
                writers[cell] = warp->stamp + lane;
            copy->mask &= ~(1U << lane);
        }
        if (copy->mask)
            warp->copies[kept++] = *copy;
    }
    warp->copy_count = kept;
}
