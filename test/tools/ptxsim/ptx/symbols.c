/* Types, scopes, and the declarations of registers and variables. */
#include <ctype.h>
#include <string.h>

#include "test/tools/ptxsim/driver/status.h"
#include "test/tools/ptxsim/machine/memory.h"
#include "test/tools/ptxsim/ptx/parser.h"

enum { SHARED_GUARD_BYTES = 256, LOCAL_LIMIT = 512 * 1024, REGISTER_LIMIT = 1 << 22 };

static const Type types[] = {
    {"b32", KIND_BITS, 32, 1},           {"pred", KIND_PREDICATE, 1, 1},      {"f32", KIND_FLOAT, 32, 1, 8, 23},
    {"u32", KIND_UNSIGNED, 32, 1},       {"s32", KIND_SIGNED, 32, 1},         {"b64", KIND_BITS, 64, 1},
    {"u64", KIND_UNSIGNED, 64, 1},       {"s64", KIND_SIGNED, 64, 1},         {"b16", KIND_BITS, 16, 1},
    {"u16", KIND_UNSIGNED, 16, 1},       {"s16", KIND_SIGNED, 16, 1},         {"b8", KIND_BITS, 8, 1},
    {"u8", KIND_UNSIGNED, 8, 1},         {"s8", KIND_SIGNED, 8, 1},           {"f64", KIND_FLOAT, 64, 1, 11, 52},
    {"f16", KIND_FLOAT, 16, 1, 5, 10},   {"f16x2", KIND_FLOAT, 32, 2, 5, 10}, {"bf16", KIND_FLOAT, 16, 1, 8, 7},
    {"bf16x2", KIND_FLOAT, 32, 2, 8, 7}, {"tf32", KIND_FLOAT, 32, 1, 8, 10},  {"u16x2", KIND_UNSIGNED, 32, 2},
    {"s16x2", KIND_SIGNED, 32, 2},       {"f32x2", KIND_FLOAT, 64, 2, 8, 23},
};

const Type *type_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].name[0] == name[0] && !strcmp(types[i].name, name))
            return &types[i];
    return NULL;
}

static Symbol **bucket_of(Parser *parser, const char *name)
{
    /* Trailing digits are left out, so that %r7 meets the range %r<9>, but labels differ in nothing else. */
    size_t length = strlen(name);
    while (name[0] != '$' && length && isdigit((unsigned char)name[length - 1]))
        length--;
    uint32_t hash = 0;
    for (size_t i = 0; i < length; i++)
        hash = hash * 31 + (unsigned char)name[i];
    return &parser->buckets[hash % SYMBOL_BUCKETS];
}

Symbol *declare(Parser *parser, const char *name, SymbolKind kind)
{
    if (!isalpha((unsigned char)name[0]) && !strchr("_$%", name[0]))
        refuse(parser, "expected a name, found '%s'", name);
    if (strchr(name, '.'))
        refuse(parser, "the name '%s' holds a dot", name);
    Symbol *symbol = chunk_allocate(parser, &parser->scratch, sizeof *symbol);
    Symbol **bucket = bucket_of(parser, name);
    *symbol = (Symbol){.next_in_bucket = *bucket, .previous = parser->newest, .name = name, .kind = kind};
    return parser->newest = *bucket = symbol;
}

static bool range_holds(const Symbol *range, const char *name)
{
    size_t length = strlen(range->name);
    if (strncmp(range->name, name, length) != 0 || !name[length])
        return false;
    uint64_t index = 0;
    for (name += length; isdigit((unsigned char)*name) && index < range->size; name++)
        index = index * 10 + (uint64_t)(*name - '0');
    return !*name && index < range->size;
}

Symbol *find_symbol(Parser *parser, const char *name)
{
    Symbol *symbol = *bucket_of(parser, name);
    while (symbol && !(symbol->kind == SYMBOL_RANGE ? range_holds(symbol, name) : !strcmp(symbol->name, name)))
        symbol = symbol->next_in_bucket;
    return symbol;
}

void leave_scope(Parser *parser, const Symbol *newest_outside)
{
    for (; parser->newest != newest_outside; parser->newest = parser->newest->previous)
        *bucket_of(parser, parser->newest->name) = parser->newest->next_in_bucket;
}

static const Type *parse_type(Parser *parser)
{
    const char *text = next_token(parser);
    const Type *type = text[0] == '.' ? type_named(text + 1) : NULL;
    if (!type)
        refuse(parser, "unknown or unsupported type '%s'", text);
    return type;
}

void parse_registers(Parser *parser)
{
    const char *directive = next_token(parser); /* inline assembly often joins the two words: .reg.b32 */
    const Type *type = directive[4] == '.' ? type_named(directive + 5) : parse_type(parser);
    if (!type)
        refuse(parser, "unknown or unsupported type in '%s'", directive);
    do {
        Symbol *symbol = declare(parser, next_token(parser), SYMBOL_REGISTER);
        symbol->type = type;
        symbol->size = 1;
        if (accept_token(parser, "<")) {
            symbol->kind = SYMBOL_RANGE;
            symbol->size = parse_count(parser);
            if (symbol->size > REGISTER_LIMIT)
                refuse(parser, "too many registers");
            expect_token(parser, ">");
        }
        symbol->slots = chunk_allocate(parser, &parser->scratch, symbol->size * sizeof(Operand));
    } while (accept_token(parser, ","));
    expect_token(parser, ";");
}

static uint32_t parse_alignment(Parser *parser)
{
    uint32_t alignment = parse_count(parser);
    if (!alignment || (alignment & (alignment - 1)))
        refuse(parser, "the alignment %u is not a power of two", alignment);
    return alignment;
}

/* Parses `[.align N] .type [.ptr ...] name[N]...`. An array with no length has size 0. */
Symbol *parse_declarator(Parser *parser, Space space)
{
    uint32_t alignment = accept_token(parser, ".align") ? parse_alignment(parser) : 0;
    const Type *type = parse_type(parser);
    if (type->kind == KIND_PREDICATE)
        refuse(parser, "a predicate cannot lie in memory");
    while (space == SPACE_PARAM && parser->token->text[0] == '.')
        if (strstr(next_token(parser), ".align"))
            parse_alignment(parser);
    const Token *name = parser->token;
    Symbol *symbol = declare(parser, next_token(parser), SYMBOL_VARIABLE);
    symbol->token = name;
    symbol->type = type;
    symbol->space = space;
    symbol->size = (uint64_t)type->bits / 8;
    symbol->alignment = alignment ? alignment : symbol->size;
    while (accept_token(parser, "[")) {
        symbol->size *= token_is(parser->token, "]") ? 0 : parse_count(parser);
        if (symbol->size > INT32_MAX)
            refuse(parser, "'%s' is too large", symbol->name);
        expect_token(parser, "]");
    }
    return symbol;
}

static uint64_t parse_initial_value(Parser *parser, const Type *type)
{
    bool generic = accept_token(parser, "generic");
    if (generic)
        expect_token(parser, "(");
    Symbol *symbol = find_symbol(parser, parser->token->text);
    if (!symbol) {
        Term term = parse_literal(parser);
        return literal_bits(parser, &term, type);
    }
    next_token(parser);
    if (symbol->kind != SYMBOL_VARIABLE || (symbol->space != SPACE_GLOBAL && symbol->space != SPACE_CONST))
        refuse(parser, "the address of '%s' is not supported in an initialiser", symbol->name);
    if (generic)
        expect_token(parser, ")");
    return symbol->address + (accept_token(parser, "+") ? parse_literal(parser).value : 0);
}

static void define_global(Parser *parser, Symbol *symbol)
{
    Variable *variable = chunk_allocate(parser, &parser->module->chunks, sizeof *variable);
    variable->name = keep_text(parser, symbol->name);
    if (!symbol->size)
        refuse(parser, "'%s' has no size", symbol->name);
    Allocation *allocation = allocation_create(symbol->size, ALLOCATION_VARIABLE);
    if (!allocation) {
        parser->status = CUDA_ERROR_OUT_OF_MEMORY;
        refuse(parser, "no memory for '%s'", symbol->name);
    }
    allocation->is_constant = symbol->space == SPACE_CONST;
    variable->address = symbol->address = allocation->address;
    variable->size = symbol->size;
    variable->next = parser->module->variables;
    parser->module->variables = variable;
    if (!accept_token(parser, "="))
        return;
    size_t step = (size_t)symbol->type->bits / 8;
    for (size_t offset = 0; !token_is(parser->token, ";");) {
        if (accept_token(parser, "{") || accept_token(parser, "}") || accept_token(parser, ","))
            continue;
        uint64_t value = parse_initial_value(parser, symbol->type);
        if (offset + step > symbol->size)
            refuse(parser, "too many initial values for '%s'", symbol->name);
        memcpy(allocation->data + offset, &value, step);
        offset += step;
    }
}

/* Call arguments live in local memory too, which lets an inlined callee address them as its parameters. */
static void define_local(Parser *parser, Symbol *symbol)
{
    Kernel *kernel = parser->kernel;
    if (!kernel)
        refuse(parser, "'%s' must be declared inside a function", symbol->name);
    symbol->space = SPACE_LOCAL;
    symbol->address = align_up(parser->local_top, symbol->alignment);
    if (symbol->address + symbol->size > LOCAL_LIMIT)
        refuse(parser, "more than %d bytes of local memory", LOCAL_LIMIT);
    parser->local_top = (uint32_t)(symbol->address + symbol->size);
    if (parser->local_top > kernel->local_bytes)
        kernel->local_bytes = parser->local_top;
}

bool parse_variable(Parser *parser)
{
    bool is_extern = token_is(parser->token, ".extern");
    int index = word_index(".global .const .shared .local .param", parser->token[is_extern].text);
    if (index < 0)
        return false;
    parser->token += is_extern + 1;
    Space space = (Space)(SPACE_GLOBAL + index);
    Symbol *symbol = parse_declarator(parser, space);
    if (space == SPACE_SHARED)
        symbol->is_dynamic = is_extern;
    else if (is_extern)
        refuse(parser, "'%s' is declared but not defined", symbol->name);
    else if (space == SPACE_GLOBAL || space == SPACE_CONST)
        define_global(parser, symbol);
    else
        define_local(parser, symbol);
    expect_token(parser, ";");
    return true;
}

/* A kernel pays only for the shared variables that it names. */
static uint64_t place_shared(Parser *parser, const Symbol *symbol)
{
    Kernel *kernel = parser->kernel;
    uint64_t end = 0;
    for (uint32_t i = 0; i < kernel->shared_count; i++) {
        if (parser->shared_names[i] == symbol->token)
            return kernel->shared[i].offset;
        end = kernel->shared[i].offset + kernel->shared[i].size;
    }
    /* A weakly aligned variable gets no more than it asked for, so vector access to it cannot pass by luck. */
    uint64_t offset = align_up(end + SHARED_GUARD_BYTES, symbol->alignment > 128 ? symbol->alignment : 128);
    offset += symbol->alignment < 16 ? symbol->alignment : 0;
    uint64_t total = align_up(kernel->shared_bytes, symbol->alignment) + symbol->size;
    if (total > STATIC_SHARED_LIMIT)
        refuse(parser, "static shared memory exceeds %d bytes", STATIC_SHARED_LIMIT);
    if (kernel->shared_count == MAX_SHARED_VARIABLES || offset + symbol->size >= DYNAMIC_SHARED_BASE)
        refuse(parser, "too many shared variables");
    kernel->shared_bytes = (uint32_t)total;
    parser->shared_names[kernel->shared_count] = symbol->token;
    kernel->shared[kernel->shared_count++] = (Extent){(uint32_t)offset, (uint32_t)symbol->size};
    return offset;
}

uint64_t symbol_address(Parser *parser, Symbol *symbol)
{
    if (symbol->kind != SYMBOL_VARIABLE)
        refuse(parser, "the address of '%s' is not supported as a value", symbol->name);
    if (symbol->space != SPACE_SHARED)
        return symbol->address;
    if (!symbol->is_dynamic)
        return place_shared(parser, symbol);
    if (symbol->alignment > parser->dynamic_alignment)
        parser->dynamic_alignment = (uint32_t)symbol->alignment;
    return parser->kernel->dynamic_shared_base;
}
