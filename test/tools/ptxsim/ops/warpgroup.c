/* Instructions that four warps execute together: wgmma and its groups, and setmaxnreg. */
#include <stdio.h>
#include <string.h>

#include "test/tools/ptxsim/ops/wgmma.h"
#include "test/tools/ptxsim/ptx/parser.h"

static void run_fence(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)instruction;
    (void)mask;
    warp->has_fenced_products = true;
}

static void run_commit(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)instruction;
    (void)mask;
    warp->product_groups++;
}

/* One warp's wait stands for its warpgroup's reads: CUTLASS has a single thread release a stage after it. */
static void run_wait(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)mask;
    int64_t awaited = warp->product_groups - instruction->displacement;
    uint32_t *known = &warp->known.times[AGENT_PRODUCTS + warp->index / WARPGROUP_WARPS];
    if (awaited > warp->products_awaited)
        warp->products_awaited = (uint32_t)awaited;
    if (awaited > *known)
        *known = (uint32_t)awaited;
}

static void decode_shape(Parser *parser, Product *product)
{
    for (product->columns = 8; product->columns <= MAX_COLUMNS; product->columns += 8) {
        char shape[32];
        snprintf(shape, sizeof shape, "m64n%uk%u", product->columns, product->depth);
        bool is_allowed = product->a.input < INPUT_S8 || product->columns <= 32 || product->columns % 16 == 0;
        if (is_allowed && take(parser, shape))
            return;
    }
    refuse(parser, "'wgmma' has no such shape for these types");
}

static void decode_types(Parser *parser, Instruction *instruction, Product *product)
{
    static const char inputs[] = "f16 bf16 tf32 e4m3 e5m2 s8 u8";
    bool of_integers = require_choice(parser, "f32 s32");
    Input a = product->a.input = (Input)require_choice(parser, inputs);
    Input b = product->b.input = (Input)require_choice(parser, inputs);
    if (of_integers != (a >= INPUT_S8) || of_integers != (b >= INPUT_S8) ||
        (a != b && (a < INPUT_E4M3 || b < INPUT_E4M3)))
        refuse(parser, "'wgmma' cannot combine these types");
    if (of_integers && a != b && parser->version < 84)
        refuse(parser, "'wgmma' on signed and unsigned bytes needs PTX 8.4");
    product->depth = a < INPUT_TF32 ? 16 : a == INPUT_TF32 ? 8 : 32;
    instruction->flags |= of_integers && take(parser, "satfinite") ? FLAG_SATURATE : 0;
}

static bool choice_argument(Parser *parser, int index, int no, int yes)
{
    int64_t value = (int64_t)literal_argument(parser, index);
    if (value != no && value != yes)
        refuse(parser, "operand %d of 'wgmma' must be %d or %d", index + 1, no, yes);
    return value == yes;
}

static void decode_product(Parser *parser, Instruction *instruction)
{
    const Type *word = type_named("b32"), *descriptor = type_named("b64");
    Product *product = chunk_allocate(parser, &parser->module->chunks, sizeof *product);
    decode_types(parser, instruction, product);
    decode_shape(parser, product);
    const Term *sums = vector_terms(parser, 0, (int)product->columns / 2);
    for (uint32_t i = 0; i < product->columns / 2; i++)
        product->sums[i] = term_destination(parser, &sums[i], word, false);
    bool from_registers = parser->argument_count > 1 && parser->arguments[1].kind == ARGUMENT_VECTOR;
    bool scales = product->a.input < INPUT_S8, transposes = product->a.input < INPUT_TF32;
    expect_arguments(parser, 4 + 2 * scales + (transposes ? 2 - from_registers : 0));
    for (int i = 0; from_registers && i < A_REGISTERS; i++)
        instruction->operands[PRODUCT_A + i] =
            term_source(parser, &vector_terms(parser, 1, A_REGISTERS)[i], word, false);
    if (!from_registers)
        instruction->operands[PRODUCT_A] = source(parser, 1, descriptor);
    instruction->operands[PRODUCT_B] = source(parser, 2, descriptor);
    instruction->operands[PRODUCT_ACCUMULATES] = source(parser, 3, type_named("pred"));
    product->a.is_negated = scales && choice_argument(parser, 4, 1, -1);
    product->b.is_negated = scales && choice_argument(parser, 5, 1, -1);
    product->a.is_transposed = transposes && !from_registers && choice_argument(parser, 6, 0, 1);
    product->b.is_transposed = transposes && choice_argument(parser, parser->argument_count - 1, 0, 1);
    instruction->product = product;
    instruction->flow = FLOW_WARPGROUP;
    instruction->run = run_product;
    parser->kernel->has_products = true;
}

static bool has_registers(Warp *group, const Instruction *instruction, Mask mask)
{
    (void)mask;
    return !instruction->variant ||
           (instruction->displacement - group->register_limit) * WARPGROUP_WARPS <= group->machine->spare_registers;
}

/* `variant` says whether the count, in `displacement`, is meant to rise. */
static void run_set_registers(Warp *group, const Instruction *instruction, Mask mask)
{
    (void)mask;
    uint32_t count = (uint32_t)instruction->displacement;
    if (instruction->variant ? count < group->register_limit : count > group->register_limit)
        fault(group, instruction, 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the count cannot %s from %u to %u registers",
              instruction->variant ? "rise" : "fall", group->register_limit, count);
    for (Warp *warp = group; warp < group + WARPGROUP_WARPS; warp++) {
        warp->machine->spare_registers += warp->register_limit - count;
        warp->register_limit = count;
    }
}

static void decode_set_registers(Parser *parser, Instruction *instruction)
{
    instruction->variant = (uint8_t)require_choice(parser, "dec inc");
    require_choice(parser, "u32");
    expect_arguments(parser, 1);
    uint64_t count = literal_argument(parser, 0);
    if (count < 24 || count > 256 || count % 8)
        refuse(parser, "'setmaxnreg' takes a multiple of 8 from 24 to 256");
    if (!parser->kernel->register_limit)
        refuse(parser, "ptxas ignores 'setmaxnreg' without .maxnreg, or .minnctapersm and a bound on the threads");
    instruction->displacement = (int64_t)count;
    instruction->flow = FLOW_WARPGROUP;
    instruction->is_ready = has_registers;
    instruction->run = run_set_registers;
}

bool decode_warpgroup(Parser *parser, Instruction *instruction)
{
    enum { FENCE, COMMIT, WAIT, PRODUCT };
    static Handler *const handlers[] = {run_fence, run_commit, run_wait};
    int index = word_index("wgmma setmaxnreg", parser->opcode);
    if (index < 0)
        return false;
    if (parser->target != 90 || !parser->is_target_specific)
        refuse(parser, "'%s' needs the target sm_90a", parser->opcode);
    require_choice(parser, "sync");
    require_choice(parser, "aligned");
    parser->kernel->has_roles = true;
    if (index == 1) {
        decode_set_registers(parser, instruction);
        return true;
    }
    int operation = require_choice(parser, "fence commit_group wait_group mma_async");
    if (operation == PRODUCT) {
        decode_product(parser, instruction);
        return true;
    }
    expect_arguments(parser, operation == WAIT);
    instruction->displacement = operation == WAIT ? (uint32_t)literal_argument(parser, 0) : 0;
    instruction->flow = FLOW_COLLECTIVE;
    instruction->run = handlers[operation];
    return true;
}
