/* An instruction's modifiers and operands, and their slots in the register file. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "test/tools/ptxsim/ops/float_format.h"
#include "test/tools/ptxsim/ptx/parser.h"

static Operand new_slot(Parser *parser, int bits)
{
    uint32_t size = bits == 1 ? SLOT_ALIGNMENT : bits <= 32 ? 4 * LANES : 8 * LANES;
    Operand slot = {parser->kernel->register_bytes, (uint8_t)bits};
    if (slot.offset > 1U << 30)
        refuse(parser, "too many registers");
    parser->kernel->register_bytes += size;
    return slot;
}

static Operand add_preset(Parser *parser, Special special, uint64_t value, int bits)
{
    Kernel *kernel = parser->kernel;
    kernel->presets =
        grow_array(parser, kernel->presets, kernel->preset_count, &parser->preset_capacity, sizeof(Preset));
    Operand slot = new_slot(parser, bits);
    kernel->presets[kernel->preset_count++] = (Preset){slot, special, value};
    return slot;
}

static Operand new_register(Parser *parser, int bits)
{
    return bits == 8 || bits == 16 ? add_preset(parser, SPECIAL_UNWRITTEN, UINT64_MAX, bits) : new_slot(parser, bits);
}

static Operand preset_slot(Parser *parser, Special special, uint64_t value, int bits)
{
    Kernel *kernel = parser->kernel;
    uint32_t *cached =
        &parser->preset_cache[(mix_bits(value) + (uint64_t)special * 67 + (uint64_t)bits) % SYMBOL_BUCKETS];
    if (*cached < kernel->preset_count) {
        const Preset *preset = &kernel->presets[*cached];
        if (preset->special == special && preset->value == value && preset->slot.bits == bits)
            return preset->slot;
    }
    *cached = kernel->preset_count;
    return add_preset(parser, special, value, bits);
}

Operand constant_slot(Parser *parser, uint64_t value, int bits)
{
    return preset_slot(parser, SPECIAL_NONE, low_bits(value, bits), bits);
}

static Operand special_register(Parser *parser, const char *name)
{
    static const struct {
        const char *names;
        Special special;
    } families[] = {
        {"%tid.x %tid.y %tid.z", SPECIAL_THREAD},
        {"%ntid.x %ntid.y %ntid.z", SPECIAL_BLOCK_SIZE},
        {"%ctaid.x %ctaid.y %ctaid.z", SPECIAL_BLOCK},
        {"%nctaid.x %nctaid.y %nctaid.z", SPECIAL_GRID_SIZE},
        {"%laneid", SPECIAL_LANE},
        {"%warpid", SPECIAL_WARP},
        {"%lanemask_lt %lanemask_eq %lanemask_le %lanemask_gt - %lanemask_ge", SPECIAL_LANE_MASK},
        /* Each block is a cluster of its own. */
        {"%clusterid.x %clusterid.y %clusterid.z", SPECIAL_BLOCK},
        {"%nclusterid.x %nclusterid.y %nclusterid.z", SPECIAL_GRID_SIZE},
        {"%cluster_ctarank %cluster_nctarank", SPECIAL_NONE},
        {"%cluster_ctaid.x %cluster_nctaid.x", SPECIAL_NONE},
        {"%cluster_ctaid.y %cluster_nctaid.y", SPECIAL_NONE},
        {"%cluster_ctaid.z %cluster_nctaid.z", SPECIAL_NONE},
        {"%dynamic_smem_size", SPECIAL_DYNAMIC_SHARED},
    };
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        int index = word_index(families[i].names, name);
        if (index >= 0)
            return preset_slot(parser, families[i].special, (uint64_t)index, 32);
    }
    refuse(parser, "unknown name '%s'", name);
}

static Term parse_term(Parser *parser)
{
    if (token_is(parser->token, "-") || isdigit((unsigned char)parser->token->text[0]))
        return parse_literal(parser);
    if (accept_token(parser, "_"))
        return (Term){TERM_SINK};
    if (accept_token(parser, "WARP_SZ"))
        return (Term){TERM_INTEGER, .value = LANES};
    bool negated = accept_token(parser, "!");
    const char *name = next_token(parser);
    Term term = {TERM_REGISTER, .symbol = find_symbol(parser, name)};
    int timer = term.symbol ? -1 : word_index("%globaltimer_hi %globaltimer_lo %globaltimer %clock %clock64", name);
    if (timer >= 0 && !negated)
        return (Term){TERM_TIME, .value = timer ? 0 : 32};
    if (!term.symbol) {
        term.slot = special_register(parser, name);
    } else if (term.symbol->slots) {
        Operand *slot = &term.symbol->slots[strtoul(name + strlen(term.symbol->name), NULL, 10)];
        if (!slot->bits)
            *slot = new_register(parser, term.symbol->type->bits);
        term.slot = *slot;
    } else {
        term.kind = TERM_SYMBOL;
    }
    if (negated && term.slot.bits != 1)
        refuse(parser, "'%s' is not a predicate", name);
    term.slot.negated = negated;
    if (accept_token(parser, "+") || token_is(parser->token, "-"))
        term.value = parse_literal(parser).value;
    return term;
}

static void parse_argument(Parser *parser, Argument *argument)
{
    argument->count = 0;
    argument->kind = accept_token(parser, "{")   ? ARGUMENT_VECTOR
                     : accept_token(parser, "[") ? ARGUMENT_ADDRESS
                                                 : ARGUMENT_PLAIN;
    if (argument->kind == ARGUMENT_ADDRESS) {
        argument->terms[argument->count++] = parse_term(parser);
        if (accept_token(parser, "]"))
            return;
        expect_token(parser, ",");
        expect_token(parser, "{");
        argument->kind = ARGUMENT_TENSOR;
    }
    do {
        if (argument->count == MAX_ELEMENTS)
            refuse(parser, "a vector has too many elements");
        argument->terms[argument->count++] = parse_term(parser);
    } while (argument->kind != ARGUMENT_PLAIN && accept_token(parser, ","));
    if (argument->kind != ARGUMENT_PLAIN) {
        expect_token(parser, "}");
        if (argument->kind == ARGUMENT_TENSOR)
            expect_token(parser, "]");
    } else if (accept_token(parser, "|")) {
        argument->kind = ARGUMENT_PAIR;
        argument->terms[argument->count++] = parse_term(parser);
    }
}

void parse_arguments(Parser *parser)
{
    parser->argument_count = 0;
    if (token_is(parser->token, ";"))
        return;
    do {
        if (parser->argument_count == MAX_ARGUMENTS)
            refuse(parser, "too many operands");
        parse_argument(parser, &parser->arguments[parser->argument_count++]);
    } while (accept_token(parser, ","));
}

void expect_arguments(Parser *parser, int count)
{
    if (parser->argument_count != count)
        refuse(parser, "this form of '%s' takes %d operands, not %d", parser->opcode, count, parser->argument_count);
}

int take_choice(Parser *parser, const char *choices)
{
    for (int i = 0; i < parser->modifier_count; i++) {
        int index = parser->modifiers[i] ? word_index(choices, parser->modifiers[i]) : -1;
        if (index >= 0) {
            parser->modifiers[i] = NULL;
            return index;
        }
    }
    return -1;
}

bool take(Parser *parser, const char *modifier)
{
    return take_choice(parser, modifier) >= 0;
}

int require_choice(Parser *parser, const char *choices)
{
    int index = take_choice(parser, choices);
    if (index < 0)
        refuse(parser, "'%s' needs one of these modifiers: %s", parser->opcode, choices);
    return index;
}

const Type *take_type(Parser *parser)
{
    for (int i = 0; i < parser->modifier_count; i++) {
        const Type *type = parser->modifiers[i] ? type_named(parser->modifiers[i]) : NULL;
        if (type) {
            if (type->elements == 2 && type->bits == 64) {
                require_target(parser, 100);
                if (word_index("add sub mul fma", parser->opcode) < 0)
                    break;
            }
            parser->modifiers[i] = NULL;
            return type;
        }
    }
    refuse(parser, "'%s' lacks a supported type", parser->opcode);
}

void require_target(Parser *parser, int target)
{
    if (parser->target < target)
        refuse(parser, "this form of '%s' needs sm_%d, but the target is sm_%d", parser->opcode, target,
               parser->target);
}

uint64_t literal_bits(Parser *parser, const Term *term, const Type *type)
{
    if (type->kind == KIND_PREDICATE)
        return term->value != 0;
    if (term->kind == TERM_INTEGER) {
        if (type->kind == KIND_FLOAT)
            refuse(parser, "an integer stands where .%s is expected", type->name);
        return term->value;
    }
    if (type->bits == (term->kind == TERM_FLOAT ? 32 : 64))
        return term->value;
    if (type->kind != KIND_FLOAT || type->bits < 32)
        refuse(parser, "a floating-point number stands where .%s is expected", type->name);
    return float_encode(float_decode(term->value, type_named(term->kind == TERM_FLOAT ? "f32" : "f64")), type,
                        ROUND_NEAREST);
}

static Operand checked_register(Parser *parser, const Term *term, const Type *type, bool may_be_wider)
{
    int bits = term->slot.bits;
    if (bits != type->bits && !(may_be_wider && bits > type->bits && type->bits > 1))
        refuse(parser, "a %d-bit register stands where '%s' expects .%s", bits, parser->opcode, type->name);
    if (term->value)
        refuse(parser, "a register takes an offset only in an address");
    return term->slot;
}

Operand term_source(Parser *parser, const Term *term, const Type *type, bool may_be_wider)
{
    switch (term->kind) {
    case TERM_REGISTER: return checked_register(parser, term, type, may_be_wider || !term->symbol);
    case TERM_SYMBOL: return constant_slot(parser, symbol_address(parser, term->symbol) + term->value, type->bits);
    case TERM_TIME: refuse(parser, "only 'mov' can read a timer");
    case TERM_SINK: refuse(parser, "'_' cannot be read");
    default: return constant_slot(parser, literal_bits(parser, term, type), type->bits);
    }
}

Operand term_destination(Parser *parser, const Term *term, const Type *type, bool may_be_wider)
{
    if (term->kind == TERM_SINK)
        return new_slot(parser, type->bits);
    if (term->kind != TERM_REGISTER || !term->symbol || term->slot.negated)
        refuse(parser, "the destination of '%s' must be a register", parser->opcode);
    return checked_register(parser, term, type, may_be_wider);
}

const Term *vector_terms(Parser *parser, int index, int count)
{
    const Argument *argument = &parser->arguments[index];
    if (index >= parser->argument_count)
        refuse(parser, "'%s' lacks operand %d", parser->opcode, index + 1);
    if (argument->count != count || (argument->kind != ARGUMENT_VECTOR && argument->kind != ARGUMENT_PLAIN))
        refuse(parser, "operand %d of '%s' must hold %d value(s)", index + 1, parser->opcode, count);
    return argument->terms;
}

const Term *plain_term(Parser *parser, int index)
{
    return vector_terms(parser, index, 1);
}

uint64_t literal_argument(Parser *parser, int index)
{
    const Term *term = plain_term(parser, index);
    if (term->kind != TERM_INTEGER)
        refuse(parser, "operand %d of '%s' must be a constant", index + 1, parser->opcode);
    return term->value;
}

Operand source(Parser *parser, int index, const Type *type)
{
    return term_source(parser, plain_term(parser, index), type, false);
}

Operand destination(Parser *parser, int index, const Type *type)
{
    return term_destination(parser, plain_term(parser, index), type, false);
}

void destination_pair(Parser *parser, Instruction *instruction, const Type *type)
{
    const Argument *argument = &parser->arguments[0];
    if (!parser->argument_count || argument->kind != ARGUMENT_PAIR) {
        instruction->operands[0] = destination(parser, 0, type);
        return;
    }
    instruction->operands[0] = term_destination(parser, &argument->terms[0], type, false);
    instruction->operands[1] = term_destination(parser, &argument->terms[1], type_named("pred"), false);
}
