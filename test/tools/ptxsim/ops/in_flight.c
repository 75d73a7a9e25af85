/* Keeps other instructions off the registers of a wgmma until its wait.
 *
 * Compilers copy such registers at the ends of loops and around inline assembly, and ptxas merges the copies. So a
 * plain move is no access: its destination is in flight as long as its source. */
#include "test/tools/ptxsim/ops/wgmma.h"
#include "test/tools/ptxsim/ptx/parser.h"

static Claim *claim_on(const Warp *warp, Operand operand)
{
    return &warp->claims[operand.offset / SLOT_ALIGNMENT];
}

static bool is_in_flight(const Warp *warp, Operand operand)
{
    return operand.bits && claim_on(warp, operand)->group > warp->products_awaited;
}

static _Noreturn void fault_in_flight(Warp *warp, const Instruction *instruction, unsigned lane, const Claim *claim)
{
    fault(warp, instruction, lane, CUDA_ERROR_LAUNCH_FAILED, "it touches %s of the wgmma on line %d before their wait",
          claim->columns ? "sums" : "A registers", claim->line);
}

/* Products of one shape may follow each other on the same sums, and any may share A. */
static void claim(Warp *warp, const Instruction *instruction, Operand operand, uint32_t columns)
{
    Claim *held = claim_on(warp, operand);
    if (is_in_flight(warp, operand) && held->columns != columns)
        fault_in_flight(warp, instruction, 0, held);
    *held = (Claim){warp->product_groups + 1, columns, instruction->line};
}

void claim_registers(Warp *warp, const Instruction *instruction)
{
    const Product *product = instruction->product;
    if (!warp->has_fenced_products)
        fault(warp, instruction, 0, CUDA_ERROR_LAUNCH_FAILED, "no wgmma.fence comes before the first wgmma");
    for (int i = 0; has_a_in_registers(instruction) && i < A_REGISTERS; i++)
        claim(warp, instruction, instruction->operands[PRODUCT_A + i], 0);
    for (uint32_t i = 0; i < product->columns / 2; i++)
        claim(warp, instruction, product->sums[i], product->columns);
}

static void run_watched(Warp *warp, const Instruction *instruction, Mask mask)
{
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (is_in_flight(warp, instruction->operands[i]))
            fault_in_flight(warp, instruction, first_lane(mask), claim_on(warp, instruction->operands[i]));
    instruction->watched(warp, instruction, mask);
}

static void run_watched_move(Warp *warp, const Instruction *instruction, Mask mask)
{
    const Operand *operands = instruction->operands;
    if (is_in_flight(warp, operands[1]))
        *claim_on(warp, operands[0]) = *claim_on(warp, operands[1]);
    else if (is_in_flight(warp, operands[0]))
        fault_in_flight(warp, instruction, first_lane(mask), claim_on(warp, operands[0]));
    instruction->watched(warp, instruction, mask);
}

static bool is_move(const Instruction *instruction)
{
    return word_index("mov.b32 mov.f32 mov.u32 mov.s32", instruction->mnemonic) >= 0 && instruction->count == 1;
}

void watch_product_registers(Parser *parser)
{
    const Kernel *kernel = parser->kernel;
    Instruction *end = kernel->code + kernel->code_count;
    bool *watched = chunk_allocate(parser, &parser->scratch, kernel->register_bytes / SLOT_ALIGNMENT + 1);
    for (const Instruction *at = kernel->code; at < end; at++) {
        for (uint32_t i = 0; at->product && i < at->product->columns / 2; i++)
            watched[at->product->sums[i].offset / SLOT_ALIGNMENT] = true;
        for (int i = 0; at->product && has_a_in_registers(at) && i < A_REGISTERS; i++)
            watched[at->operands[PRODUCT_A + i].offset / SLOT_ALIGNMENT] = true;
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (const Instruction *at = kernel->code; at < end; at++) {
            bool *copy = &watched[at->operands[0].offset / SLOT_ALIGNMENT];
            if (!*copy && watched[at->operands[1].offset / SLOT_ALIGNMENT] && is_move(at))
                changed = *copy = true;
        }
    }
    for (Instruction *at = kernel->code; at < end; at++) {
        for (int i = 0; at->run && !at->product && !at->watched && i < MAX_OPERANDS; i++) {
            if (at->operands[i].bits && watched[at->operands[i].offset / SLOT_ALIGNMENT]) {
                at->watched = at->run;
                at->run = is_move(at) ? run_watched_move : run_watched;
            }
        }
    }
}
