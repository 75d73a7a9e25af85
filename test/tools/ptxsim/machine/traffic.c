/* Counts global sectors and shared-memory bank conflicts. */
#include "test/tools/ptxsim/machine/races.h"

enum { SECTOR_BYTES = 32, BANKS = 32 };

/* Collects the distinct values of address / unit among the lanes. */
static unsigned distinct_units(const Request *request, Mask mask, unsigned unit, uint64_t *units)
{
    unsigned count = 0;
    int shift = __builtin_ctz(unit);
    uint64_t highest = 0;
    EACH_LANE (lane, mask) {
        uint64_t value = request->addresses[lane] >> shift;
        unsigned unseen = value > highest ? 0 : count; /* addresses usually ascend, and need no search */
        while (unseen && units[unseen - 1] != value)
            unseen--;
        if (!unseen)
            units[count++] = value;
        highest = value > highest ? value : highest;
    }
    return count;
}

void count_global_traffic(const Request *request, Mask mask)
{
    Counters *counters = &request->warp->machine->counters;
    uint64_t units[LANES];
    uint64_t sectors = distinct_units(request, mask, SECTOR_BYTES, units);
    uint64_t bytes = (uint64_t)__builtin_popcount(mask) * request->size;
    if (request->access != ACCESS_WRITE) {
        counters->global_load_bytes += bytes;
        counters->global_load_sectors += sectors;
    }
    if (request->access != ACCESS_READ) {
        counters->global_store_bytes += bytes;
        counters->global_store_sectors += sectors;
    }
}

/* A request is served in phases of 128 bytes: the whole warp up to 4 bytes a lane, half of it at 8, a quarter at 16.
 * Within a phase, each further distinct word of the busiest bank costs one more pass. */
void count_shared_traffic(const Request *request, Mask mask)
{
    Counters *counters = &request->warp->machine->counters;
    unsigned unit = request->size < 4 ? 4 : request->size, phase_lanes = BANKS * 4 / unit;
    counters->shared_requests++;
    for (unsigned first = 0; first < LANES; first += phase_lanes) {
        uint64_t units[LANES];
        uint8_t load[BANKS] = {0}, passes = 1;
        unsigned count =
            distinct_units(request, mask & (Mask)low_bits(ALL_LANES, (int)phase_lanes) << first, unit, units);
        for (unsigned i = 0; i < count; i++) {
            uint8_t depth = ++load[units[i] & (phase_lanes - 1)];
            passes = depth > passes ? depth : passes;
        }
        counters->bank_conflicts += passes - 1U;
    }
}
