/* Function bodies: scopes, labels, branches, and calls, which are inlined by parsing the callee again. */
#include <stdlib.h>
#include <string.h>

#include "test/tools/ptxsim/machine/machine.h"
#include "test/tools/ptxsim/ops/wgmma.h"
#include "test/tools/ptxsim/ptx/parser.h"

enum { DEPTH_LIMIT = 64, CALL_ARGUMENT_LIMIT = 64, INSTRUCTION_LIMIT = 1 << 22 };

static void parse_scope(Parser *parser);

static void append(Parser *parser, const Instruction *instruction)
{
    Kernel *kernel = parser->kernel;
    if (kernel->code_count == INSTRUCTION_LIMIT)
        refuse(parser, "too many instructions");
    kernel->code = grow_array(parser, kernel->code, kernel->code_count, &parser->code_capacity, sizeof *instruction);
    kernel->code[kernel->code_count++] = *instruction;
}

static void add_target(Parser *parser, Instruction *instruction, const Symbol *label)
{
    if (!label || label->kind != SYMBOL_LABEL || label->token)
        refuse(parser, "a branch target must be a label in scope");
    Fixup *fixup = chunk_allocate(parser, &parser->scratch, sizeof *fixup);
    *fixup = (Fixup){parser->fixups, &instruction->targets[instruction->target_count++], label};
    parser->fixups = fixup;
}

static void branch_to(Parser *parser, Instruction *instruction, const Symbol *label)
{
    instruction->flow = FLOW_BRANCH;
    instruction->targets = chunk_allocate(parser, &parser->module->chunks, sizeof(uint32_t));
    add_target(parser, instruction, label);
}

static void decode_table_branch(Parser *parser, Instruction *instruction)
{
    expect_arguments(parser, 2);
    require_choice(parser, "idx");
    const Symbol *list = plain_term(parser, 1)->symbol;
    if (!list || list->kind != SYMBOL_LABEL || !list->token)
        refuse(parser, "'brx.idx' needs a .branchtargets list");
    size_t count = 1;
    while (list->token[2 * count - 2].text[0] && token_is(&list->token[2 * count - 1], ","))
        count++;
    instruction->flow = FLOW_TABLE;
    instruction->operands[0] = source(parser, 0, type_named("u32"));
    instruction->targets = chunk_allocate(parser, &parser->module->chunks, count * sizeof(uint32_t));
    for (size_t i = 0; i < count; i++)
        add_target(parser, instruction, find_symbol(parser, list->token[2 * i].text));
}

static void run_trap(Warp *warp, const Instruction *instruction, Mask mask)
{
    fault(warp, instruction, first_lane(mask), CUDA_ERROR_LAUNCH_FAILED, "the kernel trapped");
}

static bool decode_control(Parser *parser, Instruction *instruction)
{
    enum { BRANCH, TABLE, RETURN, EXIT, TRAP };
    int index = word_index("bra brx ret exit trap", parser->opcode);
    if (index < 0)
        return false;
    if (take(parser, "uni"))
        instruction->flags |= FLAG_UNIFORM;
    expect_arguments(parser, index == BRANCH ? 1 : index == TABLE ? 2 : 0);
    if (index == BRANCH)
        branch_to(parser, instruction, plain_term(parser, 0)->symbol);
    else if (index == TABLE)
        decode_table_branch(parser, instruction);
    else if (index == TRAP)
        instruction->run = run_trap;
    else if (index == RETURN && parser->return_label)
        branch_to(parser, instruction, parser->return_label);
    else
        instruction->flow = FLOW_EXIT;
    return true;
}

typedef struct {
    const Symbol *values[CALL_ARGUMENT_LIMIT]; /* results, then arguments */
    int count, bound;
} Call;

static void parse_call_values(Parser *parser, Call *call)
{
    while (!accept_token(parser, ")")) {
        const char *name = next_token(parser);
        const Symbol *value = find_symbol(parser, name);
        if (!value || value->kind != SYMBOL_VARIABLE || value->space != SPACE_LOCAL)
            refuse(parser, "the call's operand '%s' must be a .param variable", name);
        if (call->count == CALL_ARGUMENT_LIMIT)
            refuse(parser, "a call has too many arguments");
        call->values[call->count++] = value;
        accept_token(parser, ",");
    }
}

static void bind_parameters(Parser *parser, Call *call)
{
    if (!accept_token(parser, "("))
        return;
    while (!accept_token(parser, ")")) {
        expect_token(parser, ".param");
        Symbol *parameter = parse_declarator(parser, SPACE_PARAM);
        if (call->bound == call->count || call->values[call->bound]->size != parameter->size)
            refuse(parser, "a call does not match the parameter '%s'", parameter->name);
        parameter->space = SPACE_LOCAL;
        parameter->address = call->values[call->bound++]->address;
        accept_token(parser, ",");
    }
}

static void inline_call(Parser *parser, Instruction *instruction)
{
    Call call = {0};
    if (accept_token(parser, "(")) {
        parse_call_values(parser, &call);
        expect_token(parser, ",");
    }
    const char *name = next_token(parser);
    const Symbol *function = find_symbol(parser, name);
    if (!function || function->kind != SYMBOL_FUNCTION || !function->token)
        refuse(parser, "call to '%s', which is not a function defined in this module", name);
    if (accept_token(parser, ",")) {
        expect_token(parser, "(");
        parse_call_values(parser, &call);
    }
    expect_token(parser, ";");

    const Token *resume = parser->token;
    const Symbol *outside = parser->newest;
    Symbol *outer_return = parser->return_label;
    parser->return_label = declare(parser, "$return", SYMBOL_LABEL);
    if (instruction->guard.bits) {
        instruction->guard.negated = !instruction->guard.negated;
        branch_to(parser, instruction, parser->return_label);
        append(parser, instruction);
    }
    parser->token = function->token;
    bind_parameters(parser, &call);
    next_token(parser);
    bind_parameters(parser, &call);
    if (call.bound != call.count)
        refuse(parser, "a call to '%s' has too many arguments", name);
    accept_token(parser, ".noreturn");
    parse_scope(parser);
    parser->return_label->address = parser->kernel->code_count;
    parser->return_label = outer_return;
    leave_scope(parser, outside);
    parser->token = resume;
}

static void split_mnemonic(Parser *parser, const char *mnemonic)
{
    size_t size = strlen(mnemonic) + 1;
    char *text = memcpy(chunk_allocate(parser, &parser->scratch, size), mnemonic, size);
    parser->opcode = text;
    parser->modifier_count = 0;
    while ((text = strchr(text, '.'))) {
        if (parser->modifier_count == MAX_MODIFIERS)
            refuse(parser, "unknown instruction '%s'", mnemonic);
        *text++ = '\0';
        parser->modifiers[parser->modifier_count++] = text;
    }
}

static Operand parse_guard(Parser *parser)
{
    if (!accept_token(parser, "@"))
        return (Operand){0};
    parser->opcode = "@";
    parse_arguments(parser);
    expect_arguments(parser, 1);
    return source(parser, 0, type_named("pred"));
}

static bool decode(Parser *parser, Instruction *instruction)
{
    /* Bulk copies and arrivals come before the other kinds of 'cp'. */
    static bool (*const decoders[])(Parser *, Instruction *) = {
        decode_move,   decode_bulk,     decode_mbarrier, decode_memory,    decode_control, decode_collective,
        decode_matrix, decode_floating, decode_integer,  decode_warpgroup, decode_hint,
    };
    for (size_t i = 0; i < COUNT_OF(decoders); i++)
        if (decoders[i](parser, instruction))
            return true;
    return false;
}

static void parse_instruction(Parser *parser)
{
    Instruction instruction = {.guard = parse_guard(parser)};
    instruction.mnemonic = keep_text(parser, next_token(parser));
    instruction.line = parser->line;
    if (word_index("call call.uni", instruction.mnemonic) >= 0) {
        inline_call(parser, &instruction);
        return;
    }
    split_mnemonic(parser, instruction.mnemonic);
    parse_arguments(parser);
    expect_token(parser, ";");
    if (!decode(parser, &instruction))
        refuse(parser, "unknown instruction '%s'", instruction.mnemonic);
    for (int i = 0; i < parser->modifier_count; i++)
        if (parser->modifiers[i])
            refuse(parser, "unknown instruction '%s': '.%s' is not supported here", instruction.mnemonic,
                   parser->modifiers[i]);
    if (instruction.flags & FLAG_LOAD)
        instruction.unused_bytes =
            (uint32_t)low_bits(parser->unused_bytes, instruction.count * instruction.type->bits / 8);
    parser->unused_bytes = 0;
    if (parser->use_fast_paths)
        choose_fast_path(&instruction);
    append(parser, &instruction);
}

/* A branch may name a label that comes later in its scope. */
static void declare_labels(Parser *parser)
{
    int depth = 0;
    for (const Token *token = parser->token; token->text[0] && depth >= 0; token++) {
        depth += token_is(token, "{") - token_is(token, "}");
        if (depth == 0 && token_is(token + 1, ":")) {
            Symbol *label = declare(parser, token->text, SYMBOL_LABEL);
            label->token = token_is(token + 2, ".branchtargets") ? token + 3 : NULL;
        }
    }
}

static void parse_annotation(Parser *parser)
{
    static const char used_bytes[] = "\"used_bytes_mask ";
    while (!accept_token(parser, ";")) {
        const char *text = next_token(parser);
        if (!strncmp(text, used_bytes, sizeof used_bytes - 1))
            parser->unused_bytes = ~(uint32_t)strtoul(text + sizeof used_bytes - 1, NULL, 0);
    }
}

static void parse_statement(Parser *parser)
{
    if (token_is(parser->token, "{")) {
        parse_scope(parser);
    } else if (token_is(parser->token + 1, ":")) {
        Symbol *label = find_symbol(parser, next_token(parser));
        if (!label || label->kind != SYMBOL_LABEL)
            refuse(parser, "a label has the name of something else");
        label->address = parser->kernel->code_count;
        next_token(parser);
    } else if (token_is(parser->token, ".reg") || !strncmp(parser->token->text, ".reg.", 5)) {
        parse_registers(parser);
    } else if (accept_token(parser, ".pragma") || accept_token(parser, ".branchtargets")) {
        parse_annotation(parser);
    } else if (parser->token->text[0] != '.' || !parse_variable(parser)) {
        parse_instruction(parser);
    }
}

static void parse_scope(Parser *parser)
{
    const Symbol *outside = parser->newest;
    uint32_t local_top = parser->local_top;
    expect_token(parser, "{");
    if (++parser->depth > DEPTH_LIMIT)
        refuse(parser, "scopes or calls nest too deeply; recursion is not supported");
    declare_labels(parser);
    while (!accept_token(parser, "}"))
        parse_statement(parser);
    parser->depth--;
    parser->local_top = local_top;
    leave_scope(parser, outside);
}

/* LLVM widens loads over gaps and past the ends of arrays, and older PTX versions have no pragma to say so. */
static void find_unused_elements(Parser *parser)
{
    const Kernel *kernel = parser->kernel;
    Instruction *end = kernel->code + kernel->code_count;
    uint32_t *mentions =
        chunk_allocate(parser, &parser->scratch, (kernel->register_bytes / SLOT_ALIGNMENT + 1) * sizeof *mentions);
    for (const Instruction *instruction = kernel->code; instruction < end; instruction++) {
        for (int i = 0; i < MAX_OPERANDS; i++)
            mentions[instruction->operands[i].offset / SLOT_ALIGNMENT] += instruction->operands[i].bits > 0;
        for (uint32_t i = 0; instruction->product && i < instruction->product->columns / 2; i++)
            mentions[instruction->product->sums[i].offset / SLOT_ALIGNMENT]++;
        mentions[instruction->address.offset / SLOT_ALIGNMENT] += instruction->address.bits > 0;
        mentions[instruction->members.offset / SLOT_ALIGNMENT] += instruction->members.bits > 0;
    }
    for (Instruction *load = kernel->code; load < end; load++) {
        if (!(load->flags & FLAG_LOAD))
            continue;
        int size = load->type->bits / 8;
        uint32_t all = (uint32_t)low_bits(UINT32_MAX, load->count * size), unused = load->unused_bytes;
        for (int i = 0; i < load->count; i++)
            if (mentions[load->operands[i].offset / SLOT_ALIGNMENT] == 1)
                unused |= (uint32_t)low_bits(UINT32_MAX, size) << (i * size);
        /* A load that feeds nothing was not widened, and is checked as it is written. */
        if (unused != all)
            load->unused_bytes = unused;
        else if (load->unused_bytes == all)
            load->unused_bytes = 0;
    }
}

void parse_kernel_body(Parser *parser)
{
    parser->code_capacity = parser->preset_capacity = parser->local_top = parser->dynamic_alignment = 0;
    parser->fixups = NULL;
    parse_scope(parser);
    append(parser, &(Instruction){.flow = FLOW_EXIT, .line = parser->line, .mnemonic = "ret"});
    for (const Fixup *fixup = parser->fixups; fixup; fixup = fixup->next)
        *fixup->target = (uint32_t)fixup->label->address;
    find_unused_elements(parser);
    refuse_miscompiled(parser);
    if (parser->kernel->has_products)
        watch_product_registers(parser);
    if (!rank_blocks(parser->kernel))
        refuse(parser, "out of memory");
}
