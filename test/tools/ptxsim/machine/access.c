/* Resolves a warp's addresses to a state space and an allocation, checking alignment and bounds. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "test/tools/ptxsim/machine/races.h"

void fault_access(const Request *request, unsigned lane, const Allocation *allocation, int status, const char *cause)
{
    static const char *const verbs[] = {"read", "write", "atomic update"};
    static const char *const spaces[] = {"generic", "global", "constant", "shared", "local", "parameter"};
    char place[96] = "";
    uint64_t address = request->addresses[lane];
    if (allocation && allocation->kind != ALLOCATION_SHARED)
        snprintf(place, sizeof place, " (offset %" PRId64 " in an allocation of %" PRIu64 " bytes)",
                 (int64_t)(address - allocation->address), allocation->size);
    const Launch *launch = request->warp->machine->launch;
    for (uint32_t i = 0; request->space == SPACE_SHARED && i <= launch->kernel->shared_count; i++) {
        Extent extent = i < launch->kernel->shared_count
                            ? launch->kernel->shared[i]
                            : (Extent){launch->kernel->dynamic_shared_base, launch->dynamic_shared_bytes};
        if (address + 128 >= extent.offset)
            snprintf(place, sizeof place, " (offset %" PRId64 " in a variable of %u bytes)",
                     (int64_t)(address - extent.offset), extent.size);
    }
    fault(request->warp, request->instruction, request->issuer ? first_lane(request->issuer) : lane, status,
          "%u-byte %s at %s address 0x%" PRIx64 "%s: %s", request->size, verbs[request->access], spaces[request->space],
          address, place, cause);
}

VECTORIZED static void compute_addresses(uint64_t *restrict addresses, const void *base, bool is_wide,
                                         uint64_t displacement, uint64_t kept)
{
    if (is_wide)
        for (int lane = 0; lane < LANES; lane++)
            addresses[lane] = (((const uint64_t *)base)[lane] + displacement) & kept;
    else
        for (int lane = 0; lane < LANES; lane++)
            addresses[lane] = (((const uint32_t *)base)[lane] + displacement) & kept & UINT32_MAX;
}

void request_begin(Request *request, Warp *warp, const Instruction *instruction, Mask mask, Access access,
                   uint32_t size)
{
    request->warp = warp;
    request->instruction = instruction;
    request->space = instruction->space;
    request->access = access;
    request->mask = mask;
    request->size = size;
    request->is_asynchronous = request->is_collective = false;
    request->issuer = 0;
    request->values = NULL;
    compute_addresses(request->addresses, slot_of(warp, instruction->address), instruction->address.bits == 64,
                      (uint64_t)instruction->displacement,
                      instruction->space >= SPACE_SHARED ? UINT32_MAX : UINT64_MAX);
}

/* Points the lanes that lie inside the allocation at their bytes, and returns those lanes. */
VECTORIZED static Mask locate(Request *request, const Allocation *allocation, Mask mask, uint64_t *out_address_bits)
{
    uint64_t used = low_bits(~request->instruction->unused_bytes, (int)request->size);
    uint64_t extent = 64 - (uint64_t)__builtin_clzll(used);
    if (allocation->size < extent)
        return 0;
    uint64_t start = allocation->address, last = allocation->size - extent, inside = 0, bits = 0;
    uintptr_t data = (uintptr_t)allocation->data, *restrict pointers = (uintptr_t *)request->pointers;
    const uint64_t *restrict addresses = request->addresses;
    for (uint64_t lane = 0; lane < LANES; lane++) {
        uint64_t offset = addresses[lane] - start, hit = ((uint64_t)mask >> lane) & (offset <= last);
        pointers[lane] = (pointers[lane] & (hit - 1)) | ((data + offset) & -hit);
        inside |= hit << lane;
        bits |= addresses[lane] & -hit;
    }
    *out_address_bits = bits;
    return (Mask)inside;
}

static void check_alignment(const Request *request, const Allocation *allocation, Mask mask)
{
    EACH_LANE (lane, mask)
        if (request->addresses[lane] & ((request->size & -request->size) - 1))
            fault_access(request, lane, allocation, CUDA_ERROR_MISALIGNED_ADDRESS, "the address is misaligned");
}

/* Carries out the lanes that lie inside the allocation, which the first lane must, and returns the others. */
static Mask access_allocation(Request *request, Allocation *allocation, Mask mask)
{
    uint64_t address_bits = 0;
    Mask inside = locate(request, allocation, mask, &address_bits);
    if (!(inside >> first_lane(mask) & 1))
        fault_access(request, first_lane(mask), allocation, CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds");
    if (address_bits & (request->size - 1))
        check_alignment(request, allocation, inside);
    check_races(request, allocation, inside);
    return mask & ~inside;
}

static void access_global(Request *request, Mask mask)
{
    Machine *machine = request->warp->machine;
    if (machine->counts_traffic && request->space == SPACE_GLOBAL)
        count_global_traffic(request, mask);
    while (mask) {
        unsigned lane = first_lane(mask);
        Allocation *allocation = machine->recent;
        if (!allocation || !allocation_holds(allocation, request->addresses[lane], 1))
            allocation = machine->recent = allocation_at(request->addresses[lane]);
        const char *cause = !allocation         ? "out of bounds: no device allocation lies there"
                            : !allocation->data ? "the allocation was freed"
                            : allocation->is_constant && request->access != ACCESS_READ ? "constant memory is read-only"
                                                                                        : NULL;
        if (cause)
            fault_access(request, lane, allocation, CUDA_ERROR_ILLEGAL_ADDRESS, cause);
        mask = access_allocation(request, allocation, mask);
    }
}

static void access_shared(Request *request, Mask mask)
{
    Machine *machine = request->warp->machine;
    if (machine->counts_traffic)
        count_shared_traffic(request, mask);
    while (mask)
        mask = access_allocation(request, &machine->shared, mask);
}

static bool all_used_bytes_written(const Request *request, const uint8_t *written)
{
    for (uint32_t i = 0; i < request->size; i++)
        if (!written[i] && !(request->instruction->unused_bytes >> i & 1))
            return false;
    return true;
}

static void access_private(Request *request, Mask mask)
{
    Warp *warp = request->warp;
    const Launch *launch = warp->machine->launch;
    bool is_local = request->space == SPACE_LOCAL, checked = !(request->instruction->flags & FLAG_UNCHECKED);
    uint64_t limit = is_local ? launch->kernel->local_bytes : launch->kernel->parameter_bytes;
    check_alignment(request, NULL, mask);
    EACH_LANE (lane, mask) {
        uint64_t address = request->addresses[lane];
        if (address + request->size > limit)
            fault_access(request, lane, NULL, CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds");
        if (request->access == ACCESS_UPDATE || (!is_local && request->access == ACCESS_WRITE))
            fault_access(request, lane, NULL, CUDA_ERROR_ILLEGAL_ADDRESS, "this space does not allow it");
        if (!is_local) {
            request->pointers[lane] = launch->parameters + address;
            continue;
        }
        uint8_t *written = warp->local_written + lane * limit + address;
        request->pointers[lane] = warp->local + lane * limit + address;
        warp->machine->counters.local_bytes += checked ? request->size : 0;
        if (request->access == ACCESS_WRITE) {
            memcpy(request->pointers[lane], request->values[lane], request->size);
            memset(written, 1, request->size);
        } else if (checked && !all_used_bytes_written(request, written)) {
            fault_access(request, lane, NULL, CUDA_ERROR_LAUNCH_FAILED, "the memory is uninitialised");
        }
    }
}

static void access_space(Request *request, Mask mask)
{
    if (request->space == SPACE_SHARED)
        access_shared(request, mask);
    else if (request->space == SPACE_LOCAL || request->space == SPACE_PARAM)
        access_private(request, mask);
    else
        access_global(request, mask);
}

void request_perform(Request *request)
{
    if (request->space != SPACE_GENERIC) {
        access_space(request, request->mask);
        return;
    }
    Mask masks[SPACE_PARAM + 1] = {0};
    EACH_LANE (lane, request->mask) {
        uint64_t window = request->addresses[lane] >> 32 << 32;
        Space space = window == SHARED_WINDOW  ? SPACE_SHARED
                      : window == LOCAL_WINDOW ? SPACE_LOCAL
                      : window == PARAM_WINDOW ? SPACE_PARAM
                                               : SPACE_GLOBAL;
        request->addresses[lane] -= space == SPACE_GLOBAL ? 0 : window;
        masks[space] |= 1U << lane;
    }
    for (int space = SPACE_GLOBAL; space <= SPACE_PARAM; space++) {
        request->space = (Space)space;
        if (masks[space])
            access_space(request, masks[space]);
    }
}
