/* Instructions that a warp's lanes, or a block's threads, execute together. */
#include <string.h>

#include "test/tools/ptxsim/machine/races.h"
#include "test/tools/ptxsim/machine/schedule.h"
#include "test/tools/ptxsim/ptx/parser.h"

enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX };
enum { VOTE_ALL, VOTE_ANY, VOTE_UNIFORM, VOTE_BALLOT };
enum { REDUCE_ADD, REDUCE_MINIMUM, REDUCE_MAXIMUM, REDUCE_AND, REDUCE_OR, REDUCE_XOR };

static Mask members_of(const Warp *warp, const Instruction *instruction, Mask mask, unsigned lane)
{
    return ((const Mask *)slot_of(warp, instruction->members))[lane] & mask;
}

static void run_shuffle(Warp *warp, const Instruction *instruction, Mask mask)
{
    const Operand *operands = instruction->operands;
    const uint32_t *values = slot_of(warp, operands[2]), *offsets = slot_of(warp, operands[3]);
    const uint32_t *controls = slot_of(warp, operands[4]);
    uint64_t results[LANES];
    Mask in_range = 0;
    EACH_LANE (lane, mask) {
        int self = (int)lane, offset = (int)(offsets[lane] & 31), segment = (int)(controls[lane] >> 8 & 31);
        int bound = (self & segment) | ((int)(controls[lane] & 31) & ~segment);
        int from = (int[]){self - offset, self + offset, self ^ offset,
                           (self & segment) | (offset & ~segment)}[instruction->variant];
        if (instruction->variant == SHUFFLE_UP ? from >= bound : from <= bound)
            in_range |= 1U << lane;
        else
            from = self;
        if (!(members_of(warp, instruction, mask, lane) >> from & 1))
            fault(warp, instruction, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "the shuffle reads lane %d, which is not taking part", from);
        results[lane] = values[from];
    }
    write_lanes(warp, operands[0], results, mask);
    if (operands[1].bits)
        write_predicate(warp, operands[1], in_range, mask);
}

static void run_vote(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t results[LANES];
    EACH_LANE (lane, mask) {
        Mask members = members_of(warp, instruction, mask, lane);
        Mask votes = read_predicate(warp, instruction->operands[2]) & members;
        results[lane] = (Mask[]){votes == members, votes != 0, votes == members || !votes, votes}[instruction->variant];
    }
    write_lanes(warp, instruction->operands[0], results, mask);
}

static void run_match(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t values[LANES], results[LANES];
    Mask unanimous = 0;
    read_lanes(warp, instruction->operands[2], values);
    EACH_LANE (lane, mask) {
        Mask members = members_of(warp, instruction, mask, lane), equal = 0;
        for (int other = 0; other < LANES; other++)
            equal |= (Mask)(values[other] == values[lane]) << other & members;
        unanimous |= (Mask)(equal == members) << lane;
        results[lane] = instruction->variant == VOTE_ANY || equal == members ? equal : 0;
    }
    write_lanes(warp, instruction->operands[0], results, mask);
    if (instruction->operands[1].bits)
        write_predicate(warp, instruction->operands[1], unanimous, mask);
}

static int64_t reduce_pair(int operation, int64_t a, int64_t b)
{
    return (int64_t[]){a + b, a < b ? a : b, a < b ? b : a, a & b, a | b, a ^ b}[operation];
}

static void run_reduce(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t values[LANES], results[LANES];
    read_lanes(warp, instruction->operands[2], values);
    EACH_LANE (lane, mask) {
        Mask others = members_of(warp, instruction, mask, lane) & ~(1U << lane);
        int64_t total = (int64_t)extend(values[lane], instruction->type);
        for (; others; others &= others - 1)
            total = reduce_pair(instruction->variant, total,
                                (int64_t)extend(values[first_lane(others)], instruction->type));
        results[lane] = (uint64_t)total;
    }
    write_lanes(warp, instruction->operands[0], results, mask);
}

static void run_active_mask(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint32_t *result = slot_of(warp, instruction->operands[0]);
    EACH_LANE (lane, mask)
        result[lane] = mask;
}

static void run_elect(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint32_t *leaders = slot_of(warp, instruction->operands[0]);
    Mask elected = 0;
    EACH_LANE (lane, mask) {
        leaders[lane] = first_lane(members_of(warp, instruction, mask, lane));
        elected |= 1U << leaders[lane];
    }
    write_predicate(warp, instruction->operands[1], elected, mask);
}

static void run_warp_barrier(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)instruction;
    (void)mask;
    advance_warp(warp);
}

/* The result of bar.red, from the number of true predicates and of threads. */
static uint64_t barrier_result(const Instruction *instruction, const uint64_t *source)
{
    return (uint64_t[]){source[0], source[0] == source[1], source[0] != 0}[instruction->variant];
}

static void decode_members(Parser *parser, Instruction *instruction, int index)
{
    require_choice(parser, "sync");
    expect_arguments(parser, index + 1);
    instruction->flow = FLOW_COLLECTIVE;
    instruction->members = source(parser, index, type_named("b32"));
}

static void decode_barrier(Parser *parser, Instruction *instruction)
{
    if (take(parser, "warp")) {
        decode_members(parser, instruction, 0);
        instruction->run = run_warp_barrier;
        return;
    }
    take(parser, "cta");
    instruction->flags |= take(parser, "aligned") || !strcmp(parser->opcode, "bar") ? FLAG_ALIGNED : 0;
    instruction->flow = FLOW_BARRIER;
    if (take(parser, "cluster"))
        refuse(parser, "clusters are not simulated");
    int kind = require_choice(parser, "sync red arrive");
    bool reduces = kind == 1, arrives = kind == 2, has_count = arrives || parser->argument_count > 1 + 2 * reduces;
    expect_arguments(parser, 1 + 2 * reduces + has_count);
    instruction->flags |= arrives ? FLAG_ARRIVES : 0;
    instruction->operands[BARRIER_NAME] = source(parser, reduces, type_named("u32"));
    if (has_count)
        instruction->operands[BARRIER_COUNT] = source(parser, reduces + 1, type_named("u32"));
    parser->kernel->has_roles |= has_count;
    if (reduces) {
        instruction->variant = (uint8_t)require_choice(parser, "popc and or");
        instruction->lane = barrier_result;
        instruction->operands[0] = destination(parser, 0, take_type(parser));
        instruction->operands[1] = source(parser, parser->argument_count - 1, type_named("pred"));
    }
}

bool decode_collective(Parser *parser, Instruction *instruction)
{
    static const struct {
        Handler *run;
        const char *variants;
        int source_count;
    } rows[] = {
        {run_shuffle, "up down bfly idx", 3},
        {run_vote, "all any uni ballot", 1},
        {run_match, "all any", 1},
        {run_reduce, "add min max and or xor", 1},
    };
    if (word_index("bar barrier", parser->opcode) >= 0) {
        decode_barrier(parser, instruction);
        return true;
    }
    if (!strcmp(parser->opcode, "activemask")) {
        require_choice(parser, "b32");
        instruction->operands[0] = destination(parser, 0, type_named("b32"));
        instruction->run = run_active_mask;
        return true;
    }
    if (!strcmp(parser->opcode, "elect")) {
        require_target(parser, 90);
        decode_members(parser, instruction, 1);
        destination_pair(parser, instruction, type_named("b32"));
        if (!instruction->operands[1].bits)
            refuse(parser, "'elect' needs a predicate for its result");
        instruction->run = run_elect;
        return true;
    }
    int index = word_index("shfl vote match redux", parser->opcode);
    if (index < 0)
        return false;
    Handler *run = instruction->run = rows[index].run;
    const Type *type = instruction->type = take_type(parser);
    if (type->kind == KIND_FLOAT || (run != run_vote && run != run_match && type->bits != 32))
        return false;
    instruction->variant = (uint8_t)require_choice(parser, rows[index].variants);
    decode_members(parser, instruction, 1 + rows[index].source_count);
    destination_pair(parser, instruction, run == run_match ? type_named("b32") : type);
    for (int i = 1; i <= rows[index].source_count; i++)
        instruction->operands[1 + i] = source(parser, i, run == run_vote ? type_named("pred") : type);
    return true;
}
