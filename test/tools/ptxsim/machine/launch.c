/* Sets up a launch, and runs its blocks in a shuffled order. */
#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/tools/ptxsim/machine/order.h"

/* A register that was never written holds a NaN, or a wild address. */
enum { REGISTER_POISON = 0xff };

/* Timers start just below 2^33, so that 32 bits of one wrap at once. */
#define FIRST_TIME ((1ULL << 33) - 64)

/* Where the next launch's stamps begin. The driver's lock guards it. */
static Stamp next_stamp = STAMP_HOST + 1;

uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    if (!text || !*text)
        return otherwise;
    char *end;
    uint64_t value = strtoull(strncmp(text, "sm_", 3) == 0 ? text + 3 : text, &end, 10);
    if (!*end)
        return value;
    fprintf(stderr, "ptxsim: warning: %s=%s is ignored, since it is not a number\n", name, text);
    return otherwise;
}

static uint32_t coordinate(uint64_t index, const uint32_t *sizes, uint64_t axis)
{
    for (uint64_t i = 0; i < axis; i++)
        index /= sizes[i];
    return (uint32_t)(index % sizes[axis]);
}

void fault(Warp *warp, const Instruction *instruction, unsigned lane, int status, const char *format, ...)
{
    Machine *machine = warp->machine;
    const uint32_t *sizes = machine->launch->block, *block = machine->block_index;
    uint32_t thread = warp->index * LANES + lane;
    char cause[2000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fprintf(stderr, "ptxsim: error: kernel '%s', PTX line %d (%s), block (%u,%u,%u), thread (%u,%u,%u): %s\n",
            machine->launch->kernel->name, instruction->line, instruction->mnemonic, block[0], block[1], block[2],
            coordinate(thread, sizes, 0), coordinate(thread, sizes, 1), coordinate(thread, sizes, 2), cause);
    machine->status = status;
    longjmp(machine->escape, 1);
}

void *make_room(Warp *warp, const Instruction *instruction, void *array, uint32_t count, uint32_t *capacity,
                size_t element_size)
{
    if (count < *capacity)
        return array;
    void *grown = realloc(array, (2 * (size_t)count + 8) * element_size);
    if (!grown)
        fault(warp, instruction, 0, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    *capacity = 2 * count + 8;
    return grown;
}

static size_t claim_bytes(const Kernel *kernel)
{
    return (kernel->has_products ? kernel->register_bytes / SLOT_ALIGNMENT + 1 : 1) * sizeof(Claim);
}

static uint64_t preset_value(const Warp *warp, const Preset *preset, uint32_t lane)
{
    const Launch *launch = warp->machine->launch;
    switch (preset->special) {
    case SPECIAL_THREAD: return coordinate(warp->index * LANES + lane, launch->block, preset->value);
    case SPECIAL_BLOCK_SIZE: return launch->block[preset->value];
    case SPECIAL_BLOCK: return warp->machine->block_index[preset->value];
    case SPECIAL_GRID_SIZE: return launch->grid[preset->value];
    case SPECIAL_LANE: return lane;
    case SPECIAL_WARP: return warp->index;
    case SPECIAL_DYNAMIC_SHARED: return launch->dynamic_shared_bytes;
    case SPECIAL_LANE_MASK: {
        uint64_t relations = preset->value + 1; /* bits: lower lanes, this lane, higher lanes */
        Mask self = 1U << lane, lower = self - 1;
        return (relations & 1 ? lower : 0) | (relations & 2 ? self : 0) | (relations & 4 ? ~(lower | self) : 0);
    }
    default: return preset->value;
    }
}

static void fill_presets(Warp *warp, bool block_index_only)
{
    const Kernel *kernel = warp->machine->launch->kernel;
    for (const Preset *preset = kernel->presets; preset != kernel->presets + kernel->preset_count; preset++) {
        if (block_index_only && preset->special != SPECIAL_BLOCK)
            continue;
        uint64_t values[LANES];
        for (uint32_t lane = 0; lane < LANES; lane++)
            values[lane] = preset_value(warp, preset, lane);
        write_lanes(warp, preset->slot, values, ALL_LANES);
    }
}

static bool create_warp(Machine *machine, uint32_t index)
{
    const Kernel *kernel = machine->launch->kernel;
    Warp *warp = &machine->warps[index];
    /* An absent operand stands for the first slot, read at any width. */
    size_t register_bytes = align_up(kernel->register_bytes + LANES * sizeof(uint64_t), 64);
    size_t local_bytes = (size_t)kernel->local_bytes * LANES;
    warp->machine = machine;
    warp->index = index;
    warp->registers = aligned_alloc(64, register_bytes);
    warp->local = calloc(2, local_bytes + 1);
    warp->claims = malloc(claim_bytes(kernel));
    warp->time = FIRST_TIME;
    if (!warp->registers || !warp->local || !warp->claims)
        return false;
    warp->local_written = warp->local + local_bytes;
    memset(warp->registers, REGISTER_POISON, register_bytes);
    fill_presets(warp, false);
    return true;
}

static bool create_shared(Machine *machine)
{
    const Launch *launch = machine->launch;
    const Kernel *kernel = launch->kernel;
    Allocation *shared = &machine->shared;
    Extent extents[MAX_SHARED_VARIABLES + 1];
    uint32_t count = kernel->shared_count, granule = 4;
    memcpy(extents, kernel->shared, count * sizeof(Extent));
    if (launch->dynamic_shared_bytes)
        extents[count++] = (Extent){kernel->dynamic_shared_base, launch->dynamic_shared_bytes};
    for (uint32_t i = 0; i < count; i++)
        granule |= extents[i].offset | extents[i].size;
    *shared = (Allocation){.kind = ALLOCATION_SHARED, .cell_shift = __builtin_ctz(granule)};
    shared->size = count ? extents[count - 1].offset + extents[count - 1].size : 0;
    size_t cells = (shared->size + 4) >> shared->cell_shift;
    shared->data = calloc(1, shared->size + WIDEST_ACCESS);
    shared->writers = calloc(cells, sizeof(Stamp));
    shared->readers = calloc(cells, sizeof(Stamp));
    if (!shared->data || !shared->writers || !shared->readers)
        return false;
    for (uint32_t i = 0, cell = 0; i < count; i++) {
        for (; cell < extents[i].offset >> shared->cell_shift; cell++)
            shared->writers[cell] = STAMP_GUARD;
        cell += extents[i].size >> shared->cell_shift;
    }
    return true;
}

static void note_release(Machine *machine)
{
    if (machine->release_count == machine->release_capacity) {
        machine->release_capacity = 2 * machine->release_capacity + 64;
        StampRange *larger = realloc(machine->releases, machine->release_capacity * sizeof *larger);
        if (!larger)
            fault(machine->warps, machine->launch->kernel->code, 0, CUDA_ERROR_OUT_OF_MEMORY,
                  "the host is out of memory");
        machine->releases = larger;
    }
    machine->releases[machine->release_count++] = (StampRange){machine->clock.block, machine->clock.interval};
}

static void start_roles(Machine *machine)
{
    const Kernel *kernel = machine->launch->kernel;
    reset_order(machine);
    memset(machine->barriers, 0, sizeof machine->barriers);
    machine->spare_registers = machine->stalls = 0;
    for (Warp *warp = machine->warps; warp < machine->warps + machine->warp_count; warp++) {
        memset(warp->claims, 0, claim_bytes(kernel));
        warp->product_groups = warp->products_awaited = warp->stores_issued = warp->failed_waits = 0;
        warp->has_fenced_products = false;
        warp->register_limit = kernel->register_limit;
    }
}

static void start_block(Machine *machine, uint64_t index)
{
    const Launch *launch = machine->launch;
    Clock *clock = &machine->clock;
    for (uint64_t axis = 0; axis < 3; axis++)
        machine->block_index[axis] = coordinate(index, launch->grid, axis);
    advance_interval(machine);
    if (clock->released)
        note_release(machine);
    clock->block = clock->interval;
    clock->fenced = clock->released = clock->acquired = false;
    for (Warp *warp = machine->warps; warp < machine->warps + machine->warp_count; warp++) {
        warp->alive = (Mask)low_bits(ALL_LANES, (int)(machine->thread_count - warp->index * LANES));
        warp->paths[0] = (Path){launch->kernel->code, warp->alive, false};
        warp->path_count = 1;
        memset(warp->local_written, 0, (size_t)launch->kernel->local_bytes * LANES);
        fill_presets(warp, true);
    }
    if (launch->kernel->has_roles)
        start_roles(machine);
}

/* Copies that nobody waited for must not stay pending into the next block. */
static void finish_block(Machine *machine)
{
    for (Warp *warp = machine->warps; warp < machine->warps + machine->warp_count; warp++) {
        for (int lane = 0; lane < LANES; lane++)
            warp->committed_groups[lane]++;
        complete_copies(warp, ALL_LANES, 0);
    }
    if (machine->launch->kernel->has_roles)
        finish_mbarriers(machine);
}

/* A bijection of [0, count): scramble within the next power of two until the result is in range. */
static uint64_t shuffle(uint64_t index, uint64_t count, uint64_t seed)
{
    int bits = 64 - __builtin_clzll(count);
    do {
        index = low_bits(index * (seed << 2 | 1) + (seed >> 32 | 1), bits);
        index ^= index >> (bits / 2 + 1);
    } while (index >= count);
    return index;
}

static void run_grid(Machine *machine)
{
    const uint32_t *grid = machine->launch->grid;
    uint64_t count = (uint64_t)grid[0] * grid[1] * grid[2], seed = mix_bits(setting("PTXSIM_SEED", 0) + next_stamp);
    uint64_t block_limit = setting("PTXSIM_BLOCK_LIMIT", 2000000000);
    Clock *clock = &machine->clock;
    machine->random = seed;
    machine->shuffles_warps = machine->launch->kernel->has_roles || setting("PTXSIM_SEED", 0);
    if (next_stamp > 1U << 30) {
        forget_stamps();
        next_stamp = STAMP_HOST + 1;
    }
    *clock = (Clock){next_stamp, next_stamp, next_stamp, STAMPS_PER_WARP};
    while (clock->step < machine->warp_count * STAMPS_PER_WARP)
        clock->step *= 2;
    for (uint64_t i = 0; i < count; i++) {
        machine->instruction_limit = machine->counters.warp_instructions + block_limit;
        start_block(machine, shuffle(i, count, seed));
        run_block(machine);
        finish_block(machine);
    }
    advance_interval(machine);
    next_stamp = clock->interval;
}

static void run_guarded(Machine *machine)
{
    if (!setjmp(machine->escape))
        run_grid(machine);
}

int run_launch(const Launch *launch, bool counts_traffic, Counters *out_counters)
{
    Machine *machine = calloc(1, sizeof *machine);
    if (!machine)
        return CUDA_ERROR_OUT_OF_MEMORY;
    machine->launch = launch;
    machine->counts_traffic = counts_traffic;
    machine->thread_count = launch->block[0] * launch->block[1] * launch->block[2];
    machine->warp_count = (machine->thread_count + LANES - 1) / LANES;
    bool created = create_shared(machine) && (!launch->kernel->has_roles || create_order(machine));
    for (uint32_t i = 0; created && i < machine->warp_count; i++)
        created = create_warp(machine, i);
    if (created) {
        /* The host program may flush subnormals or round another way. */
        fenv_t environment;
        fegetenv(&environment);
        fesetenv(FE_DFL_ENV);
        run_guarded(machine);
        fesetenv(&environment);
    }
    int status = created ? machine->status : CUDA_ERROR_OUT_OF_MEMORY;
    *out_counters = machine->counters;
    for (uint32_t i = 0; i < machine->warp_count; i++) {
        free(machine->warps[i].registers);
        free(machine->warps[i].local);
        free(machine->warps[i].copies);
        free(machine->warps[i].stores);
        free(machine->warps[i].claims);
    }
    free(machine->pieces);
    free(machine->word_readers);
    free(machine->mbarriers);
    allocation_release(&machine->shared);
    free(machine->releases);
    free(machine);
    return status;
}
