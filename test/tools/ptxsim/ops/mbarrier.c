/* Instructions on mbarriers. Operands: the result, then the count, bytes, parity or phase. */
#include <string.h>

#include "test/tools/ptxsim/machine/order.h"
#include "test/tools/ptxsim/ptx/parser.h"

enum { INIT, INVALIDATE, ARRIVE, EXPECT, TRY_WAIT, TEST_WAIT };

static uint64_t shared_address(const Warp *warp, const Instruction *instruction, unsigned lane)
{
    uint64_t address = read_lane(warp, instruction->address, lane) + (uint64_t)instruction->displacement;
    return instruction->space == SPACE_GENERIC ? address - SHARED_WINDOW : (uint32_t)address;
}

static Mbarrier *mbarrier_of(Warp *warp, const Instruction *instruction, unsigned lane)
{
    return find_mbarrier(warp, instruction, lane, shared_address(warp, instruction, lane));
}

static void run_init(Warp *warp, const Instruction *instruction, Mask mask)
{
    EACH_LANE (lane, mask) {
        uint64_t address = shared_address(warp, instruction, lane);
        if (address > UINT32_MAX)
            fault(warp, instruction, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "an mbarrier must lie in shared memory");
        init_mbarrier(warp, instruction, lane, (uint32_t)address,
                      (uint32_t)read_lane(warp, instruction->operands[1], lane));
    }
}

static void run_invalidate(Warp *warp, const Instruction *instruction, Mask mask)
{
    EACH_LANE (lane, mask)
        invalidate_mbarrier(warp->machine, mbarrier_of(warp, instruction, lane), warp->stamp + lane);
}

/* `count` arrivals go with the operand's bytes; if it is 0, the operand counts the arrivals. */
static void run_arrive(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t phases[LANES];
    const Mbarrier *released = NULL;
    EACH_LANE (lane, mask) {
        Mbarrier *mbarrier = mbarrier_of(warp, instruction, lane);
        uint32_t value = (uint32_t)read_lane(warp, instruction->operands[1], lane);
        if (instruction->flags & FLAG_RELEASE && (!released || mbarrier != released))
            release_to(warp, &mbarrier->gathered);
        released = mbarrier;
        phases[lane] = mbarrier->time - mbarrier->start;
        update_mbarrier(warp, instruction, lane, mbarrier, instruction->count ? 1 : value,
                        instruction->count ? value : 0);
    }
    write_lanes(warp, instruction->operands[0], phases, mask);
    warp->yields = toss(warp->machine);
}

static void run_expect(Warp *warp, const Instruction *instruction, Mask mask)
{
    EACH_LANE (lane, mask)
        update_mbarrier(warp, instruction, lane, mbarrier_of(warp, instruction, lane), 0,
                        (uint32_t)read_lane(warp, instruction->operands[1], lane));
}

/* Only the parity of a phase is kept, so a thread that falls two phases behind waits on, as on hardware. */
static Mask passing_lanes(Warp *warp, const Instruction *instruction, Mask mask, bool acquires)
{
    Mask passing = 0;
    const Mbarrier *mbarrier = NULL, *acquired = NULL;
    EACH_LANE (lane, mask) {
        if (!mbarrier || mbarrier->address != shared_address(warp, instruction, lane))
            mbarrier = mbarrier_of(warp, instruction, lane);
        if (!(((mbarrier->time - mbarrier->start) ^ read_lane(warp, instruction->operands[1], lane)) & 1)) {
            warp->awaited = mbarrier;
            continue;
        }
        passing |= 1U << lane;
        if (acquires && mbarrier != acquired)
            join_clocks(&warp->known, &(acquired = mbarrier)->completed);
    }
    return passing;
}

static bool phase_is_complete(Warp *warp, const Instruction *instruction, Mask mask)
{
    return passing_lanes(warp, instruction, mask, false) == mask;
}

static void run_wait(Warp *warp, const Instruction *instruction, Mask mask)
{
    Mask passing = passing_lanes(warp, instruction, mask, instruction->flags & FLAG_STRONG);
    write_predicate(warp, instruction->operands[0], passing, mask);
    warp->failed_waits = passing == mask ? 0 : warp->failed_waits + 1;
}

/* The thread's earlier cp.async complete with the phase. `count` is 1 if the arrival is one that init counted. */
static void run_arrive_after_copies(Warp *warp, const Instruction *instruction, Mask mask)
{
    EACH_LANE (lane, mask) {
        Mbarrier *mbarrier = mbarrier_of(warp, instruction, lane);
        for (AsyncCopy *copy = warp->copies; copy < warp->copies + warp->copy_count; copy++) {
            if (copy->mask >> lane & 1)
                complete_with_phase(warp->machine, copy->offsets[lane], copy->size, mbarrier);
            copy->mask &= ~(1U << lane);
        }
        update_mbarrier(warp, instruction, lane, mbarrier, instruction->count, 0);
    }
    complete_copies(warp, 0, 0); /* drops the copies that have no lanes left */
}

static void decode_mbarrier_address(Parser *parser, Instruction *instruction, int index)
{
    require_target(parser, 80);
    require_choice(parser, "b64");
    instruction->space = take(parser, "shared shared::cta shared::cluster") ? SPACE_SHARED : SPACE_GENERIC;
    decode_address(parser, instruction, index);
    parser->kernel->has_roles = true;
}

static void decode_arrive(Parser *parser, Instruction *instruction)
{
    const Type *word = type_named("u32");
    instruction->count = take(parser, "expect_tx");
    instruction->flags |= take_choice(parser, "release relaxed") < 1 ? FLAG_RELEASE : 0;
    bool has_value = instruction->count || parser->argument_count > 2;
    if (has_value)
        require_target(parser, 90);
    expect_arguments(parser, 2 + has_value);
    instruction->operands[0] = destination(parser, 0, type_named("b64"));
    instruction->operands[1] = has_value ? source(parser, 2, word) : constant_slot(parser, 1, 32);
}

static void decode_wait(Parser *parser, Instruction *instruction, bool may_suspend)
{
    if (may_suspend)
        require_target(parser, 90);
    instruction->flags |= take_choice(parser, "acquire relaxed") < 1 ? FLAG_STRONG : 0;
    expect_arguments(parser, 3 + (may_suspend && parser->argument_count > 3)); /* the fourth hints at a time limit */
    instruction->operands[0] = destination(parser, 0, type_named("pred"));
    instruction->operands[1] = source(parser, 2, type_named(take(parser, "parity") ? "u32" : "b64"));
    instruction->flow = FLOW_WAIT;
    instruction->is_ready = phase_is_complete;
}

bool decode_mbarrier(Parser *parser, Instruction *instruction)
{
    static Handler *const handlers[] = {run_init, run_invalidate, run_arrive, run_expect, run_wait, run_wait};
    if (!strcmp(parser->opcode, "cp") && take(parser, "mbarrier")) {
        require_choice(parser, "async");
        require_choice(parser, "arrive");
        expect_arguments(parser, 1);
        instruction->count = take(parser, "noinc");
        instruction->run = run_arrive_after_copies;
        decode_mbarrier_address(parser, instruction, 0);
        return true;
    }
    if (strcmp(parser->opcode, "mbarrier") != 0)
        return false;
    int operation = require_choice(parser, "init inval arrive expect_tx try_wait test_wait");
    instruction->run = handlers[operation];
    if (operation >= ARRIVE)
        take(parser, "cta cluster");
    decode_mbarrier_address(parser, instruction, operation == ARRIVE || operation >= TRY_WAIT);
    if (operation == ARRIVE) {
        decode_arrive(parser, instruction);
    } else if (operation >= TRY_WAIT) {
        decode_wait(parser, instruction, operation == TRY_WAIT);
    } else {
        if (operation == EXPECT) {
            require_target(parser, 90);
            take(parser, "relaxed");
        }
        expect_arguments(parser, operation == INVALIDATE ? 1 : 2);
        if (operation != INVALIDATE)
            instruction->operands[1] = source(parser, 1, type_named("u32"));
    }
    return true;
}
