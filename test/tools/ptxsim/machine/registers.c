/* Register access at any width, for the instructions that have no fast path. */
#include <string.h>

#include "test/tools/ptxsim/machine/machine.h"

VECTORIZED static void widen(uint64_t *restrict values, const uint32_t *restrict slot)
{
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = slot[lane];
}

VECTORIZED static void narrow(uint32_t *restrict slot, const uint64_t *restrict values, uint32_t kept)
{
    for (int lane = 0; lane < LANES; lane++)
        slot[lane] = (uint32_t)values[lane] & kept;
}

void read_lanes(const Warp *warp, Operand operand, uint64_t *values)
{
    if (operand.bits == 64) {
        memcpy(values, slot_of(warp, operand), LANES * sizeof *values);
    } else if (operand.bits > 1) {
        widen(values, slot_of(warp, operand));
    } else {
        Mask predicate = read_predicate(warp, operand);
        for (int lane = 0; lane < LANES; lane++)
            values[lane] = predicate >> lane & 1;
    }
}

void write_lanes(Warp *warp, Operand operand, const uint64_t *values, Mask mask)
{
    if (operand.bits == 1) {
        Mask predicate = 0;
        EACH_LANE (lane, mask)
            predicate |= (Mask)(values[lane] & 1) << lane;
        write_predicate(warp, operand, predicate, mask);
    } else if (operand.bits == 64) {
        uint64_t *slot = slot_of(warp, operand);
        EACH_LANE (lane, mask)
            slot[lane] = values[lane];
    } else {
        uint32_t *slot = slot_of(warp, operand), kept = (uint32_t)low_bits(UINT32_MAX, operand.bits);
        if (mask == ALL_LANES)
            narrow(slot, values, kept);
        else
            EACH_LANE (lane, mask)
                slot[lane] = (uint32_t)values[lane] & kept;
    }
}

void run_lanewise(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t sources[4][LANES], results[LANES];
    for (int i = 0; i < instruction->count; i++)
        read_lanes(warp, instruction->operands[1 + i], sources[i]);
    EACH_LANE (lane, mask) {
        uint64_t values[4] = {0};
        for (int i = 0; i < instruction->count; i++)
            values[i] = sources[i][lane];
        results[lane] = instruction->lane(instruction, values);
    }
    write_lanes(warp, instruction->operands[0], results, mask);
}
