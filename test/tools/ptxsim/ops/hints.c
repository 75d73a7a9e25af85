/* Fences, prefetches, and the passing of time. */
#include "test/tools/ptxsim/machine/order.h"
#include "test/tools/ptxsim/ptx/parser.h"

enum { TIME_PER_READING = 32, LONGEST_SLEEP = 1000000 };

/* `variant` says whether the fence reaches beyond the block. Hints run as a fence that does not. */
static void run_fence(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)mask;
    warp->machine->clock.fenced |= instruction->variant;
}

static void run_proxy_fence(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)instruction;
    (void)mask;
    fence_proxy(warp);
}

/* A warp's time passes only as it looks or sleeps, so no amount of other warps' work makes its wait time out. */
static void run_read_time(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t values[LANES];
    warp->time += TIME_PER_READING;
    EACH_LANE (lane, mask)
        values[lane] = warp->time >> instruction->variant;
    write_lanes(warp, instruction->operands[0], values, mask);
}

static void run_sleep(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t duration = read_lane(warp, instruction->operands[0], first_lane(mask));
    warp->time += duration < LONGEST_SLEEP ? duration : LONGEST_SLEEP;
    warp->yields = true;
}

void decode_read_time(Parser *parser, Instruction *instruction)
{
    instruction->operands[0] = destination(parser, 0, instruction->type);
    instruction->variant = (uint8_t)plain_term(parser, 1)->value;
    instruction->run = run_read_time;
}

static void decode_fence(Parser *parser, Instruction *instruction)
{
    expect_arguments(parser, 0);
    if (take(parser, "proxy")) {
        require_target(parser, 90);
        require_choice(parser, "async");
        if (take_choice(parser, "global shared::cta shared::cluster") != 0)
            instruction->run = run_proxy_fence;
    } else if (take(parser, "mbarrier_init")) {
        require_target(parser, 90);
        require_choice(parser, "release");
        require_choice(parser, "cluster");
    } else {
        take_choice(parser, "sc acq_rel acquire release");
        instruction->variant = require_choice(parser, "cta cluster gl gpu sys") > 1;
    }
}

bool decode_hint(Parser *parser, Instruction *instruction)
{
    enum { MEMBAR, FENCE, PREFETCH, NANOSLEEP, DEPENDENCY };
    int index = word_index("membar fence prefetch nanosleep griddepcontrol", parser->opcode);
    if (index < 0)
        return false;
    instruction->run = run_fence;
    if (index <= FENCE) {
        decode_fence(parser, instruction);
    } else if (index == PREFETCH) {
        if (take(parser, "tensormap"))
            require_target(parser, 90);
        while (take(parser, "global local param const L1 L2 L2::evict_last L2::evict_normal"))
            continue;
    } else if (index == NANOSLEEP) {
        require_choice(parser, "u32");
        expect_arguments(parser, 1);
        instruction->operands[0] = source(parser, 0, type_named("u32"));
        instruction->run = run_sleep;
    } else {
        /* Launches never overlap here, so there is nothing to wait for. */
        require_target(parser, 90);
        require_choice(parser, "wait launch_dependents");
    }
    return true;
}
