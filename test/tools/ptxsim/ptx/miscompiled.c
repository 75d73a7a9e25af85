/* Refuses PTX that is valid, but that ptxas 12.9 or 13.0 is known to assemble wrongly. Values are followed through
 * copies without regard to control flow. The negations that ptxas finds by its own algebra are out of reach. */
#include <string.h>

#include "test/tools/ptxsim/ptx/parser.h"

/* What a register may hold. */
enum {
    ZERO = 1 << 0,
    MINUS_ONE = 1 << 1,
    NEGATED = 1 << 2,
    UNWRAPPED = 1 << 3, /* a 16-bit value that the machine may hold as +32768 */
    MINIMUM_OF_NEGATED = 1 << 4,
    MAXIMUM_OF_NEGATED = 1 << 5,
};

static uint8_t facts_of(const uint8_t *facts, const Instruction *instruction, int index)
{
    Operand operand = instruction->operands[index];
    return operand.bits ? facts[operand.offset / SLOT_ALIGNMENT] : 0;
}

static bool is(const Instruction *instruction, const char *mnemonics)
{
    return word_index(mnemonics, instruction->mnemonic) >= 0;
}

static int extreme_of(const Instruction *instruction)
{
    return is(instruction, "min.s16 min.s32")   ? MINIMUM_OF_NEGATED
           : is(instruction, "max.s16 max.s32") ? MAXIMUM_OF_NEGATED
                                                : 0;
}

static int facts_of_result(const uint8_t *facts, const Instruction *instruction)
{
    int a = facts_of(facts, instruction, 1), b = facts_of(facts, instruction, 2);
    if (is(instruction, "mov.b16 mov.u16 mov.s16 mov.b32 mov.u32 mov.s32") &&
        instruction->operands[0].bits == instruction->operands[1].bits)
        return a & ~(ZERO | MINUS_ONE); /* a register that starts as a constant seldom stays one */
    if (is(instruction, "cvt.u16.u32"))
        return a & NEGATED;
    if (is(instruction, "neg.s16") || (a & ZERO && is(instruction, "sub.s16")))
        return NEGATED | UNWRAPPED;
    if (is(instruction, "neg.s32") || (a & ZERO && is(instruction, "sub.s32")) ||
        ((a | b) & MINUS_ONE && is(instruction, "mul.lo.s16 mul.lo.s32")))
        return NEGATED;
    if (is(instruction, "abs.s16"))
        return UNWRAPPED;
    return (a | b) & NEGATED ? extreme_of(instruction) : 0;
}

static bool extends_16_bits(const Instruction *instruction)
{
    if (!strncmp(instruction->mnemonic, "setp.", strlen("setp.")))
        return strstr(instruction->mnemonic, ".s16");
    return is(instruction, "cvt.s32.s16 cvt.s64.s16 cvt.u32.s16 cvt.u64.s16 min.s16 max.s16 shr.s16 div.s16 rem.s16 "
                           "mul.wide.s16 mad.wide.s16 mul.hi.s16");
}

static const char *find_fault(const uint8_t *facts, const Instruction *instruction)
{
    int sources = 0;
    for (int i = 1; i < MAX_OPERANDS; i++)
        sources |= facts_of(facts, instruction, i);
    if (sources & (MINIMUM_OF_NEGATED | MAXIMUM_OF_NEGATED) && sources & extreme_of(instruction))
        return "for sm_90 it can drop a negation that feeds a chain of minima or maxima";
    if (sources & UNWRAPPED && extends_16_bits(instruction))
        return "it widens the 16-bit negation or magnitude of -32768 to +32768";
    return NULL;
}

void refuse_miscompiled(Parser *parser)
{
    const Kernel *kernel = parser->kernel;
    const Instruction *end = kernel->code + kernel->code_count;
    uint8_t *facts = chunk_allocate(parser, &parser->scratch, kernel->register_bytes / SLOT_ALIGNMENT + 1);
    for (const Preset *preset = kernel->presets; preset < kernel->presets + kernel->preset_count; preset++) {
        int64_t value = sign_extend(preset->value, preset->slot.bits);
        if (preset->special == SPECIAL_NONE)
            facts[preset->slot.offset / SLOT_ALIGNMENT] = value == 0 ? ZERO : value == -1 ? MINUS_ONE : 0;
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (const Instruction *instruction = kernel->code; instruction < end; instruction++) {
            int added = facts_of_result(facts, instruction) & ~facts_of(facts, instruction, 0);
            if (added && instruction->operands[0].bits) {
                facts[instruction->operands[0].offset / SLOT_ALIGNMENT] |= (uint8_t)added;
                changed = true;
            }
        }
    }
    for (const Instruction *instruction = kernel->code; instruction < end; instruction++) {
        const char *fault = find_fault(facts, instruction);
        if (fault) {
            parser->line = instruction->line;
            refuse(parser, "ptxas would assemble this '%s' wrongly: %s", instruction->mnemonic, fault);
        }
    }
}
