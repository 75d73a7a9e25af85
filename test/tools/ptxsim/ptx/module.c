/* The top level of a PTX module: its header, variables, functions and kernels. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/tools/ptxsim/machine/machine.h"
#include "test/tools/ptxsim/ptx/parser.h"

enum { NEWEST_VERSION = 90, BLOCK_REGISTERS = 65536, THREAD_REGISTERS = 255, RESERVED_SHARED = 1024 };

static int lowest_version_for(int target)
{
    return target >= 120 ? 87 : target >= 100 ? 86 : target >= 89 ? 78 : target >= 86 ? 71 : target >= 80 ? 70 : 0;
}

static void parse_header(Parser *parser)
{
    expect_token(parser, ".version");
    char *end;
    long major = strtol(next_token(parser), &end, 10);
    if (end[0] != '.' || end[1] < '0' || end[1] > '9' || end[2] || major > 99)
        refuse(parser, "malformed .version");
    int version = parser->version = (int)major * 10 + (end[1] - '0');
    if (version > NEWEST_VERSION) {
        parser->status = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
        refuse(parser, "PTX %d.%d is newer than this driver", version / 10, version % 10);
    }
    expect_token(parser, ".target");
    const char *target = next_token(parser);
    if (strncmp(target, "sm_", 3) != 0)
        refuse(parser, "unknown target '%s'", target);
    parser->target = (int)strtol(target + 3, &end, 10);
    parser->is_target_specific = *end == 'a';
    if (parser->target > parser->architecture || (parser->is_target_specific && parser->target != parser->architecture))
        refuse(parser, "code for %s cannot run on sm_%d", target, parser->architecture);
    if (version < lowest_version_for(parser->target) || (parser->is_target_specific && version < 80))
        refuse(parser, "PTX %d.%d does not know the target %s", version / 10, version % 10, target);
    while (accept_token(parser, ","))
        next_token(parser);
    expect_token(parser, ".address_size");
    expect_token(parser, "64");
}

/* Records where a function or kernel lies. Bodies are decoded later, when every callee is known. */
static void skim_function(Parser *parser, bool is_kernel)
{
    const Token *signature = parser->token;
    if (token_is(parser->token, "("))
        skip_group(parser, "(", ")");
    const char *name = next_token(parser);
    while (!token_is(parser->token, "{") && !token_is(parser->token, ";"))
        if (token_is(parser->token, ".pragma") && token_is(parser->token + 2, ";"))
            parser->token += 3;
        else
            next_token(parser);
    if (accept_token(parser, ";"))
        return;
    if (find_symbol(parser, name))
        refuse(parser, "'%s' is defined twice", name);
    Symbol *symbol = declare(parser, name, SYMBOL_FUNCTION);
    symbol->token = is_kernel ? NULL : signature;
    skip_group(parser, "{", "}");
}

static void parse_kernel_parameters(Parser *parser, Kernel *kernel)
{
    uint32_t capacity = 0;
    if (!accept_token(parser, "("))
        return;
    while (!accept_token(parser, ")")) {
        expect_token(parser, ".param");
        Symbol *symbol = parse_declarator(parser, SPACE_PARAM);
        symbol->address = align_up(kernel->parameter_bytes, symbol->alignment);
        if (symbol->address + symbol->size > PARAMETER_LIMIT)
            refuse(parser, "the parameters exceed %d bytes", PARAMETER_LIMIT);
        kernel->parameter_bytes = (uint32_t)(symbol->address + symbol->size);
        kernel->parameters = grow_array(parser, kernel->parameters, kernel->parameter_count, &capacity, sizeof(Extent));
        kernel->parameters[kernel->parameter_count++] = (Extent){(uint32_t)symbol->address, (uint32_t)symbol->size};
        accept_token(parser, ",");
    }
}

static void parse_launch_bounds(Parser *parser, Kernel *kernel)
{
    uint32_t blocks = 0, registers = 0;
    bool bounds_threads = false;
    while (!token_is(parser->token, "{")) {
        const char *directive = next_token(parser);
        if (!strcmp(directive, ".pragma")) {
            next_token(parser);
            expect_token(parser, ";");
            continue;
        }
        int index = word_index(".maxntid .reqntid .minnctapersm .maxnctapersm .maxnreg", directive);
        if (index < 0)
            refuse(parser, "unknown directive '%s'", directive);
        uint32_t sizes[3] = {parse_count(parser), 1, 1};
        for (int axis = 1; axis < 3 && accept_token(parser, ","); axis++)
            sizes[axis] = parse_count(parser);
        if (index <= 1 && sizes[0] * sizes[1] * sizes[2] < kernel->max_threads)
            kernel->max_threads = sizes[0] * sizes[1] * sizes[2];
        if (index == 1)
            memcpy(kernel->required_threads, sizes, sizeof sizes);
        bounds_threads |= index <= 1 && kernel->max_threads;
        blocks = index == 2 ? sizes[0] : blocks;
        registers = index == 4 ? sizes[0] : registers;
    }
    if (!registers && bounds_threads && blocks && kernel->max_threads)
        registers = (uint32_t)(BLOCK_REGISTERS / (align_up(kernel->max_threads, LANES) * blocks));
    kernel->register_limit = (registers < THREAD_REGISTERS ? registers : THREAD_REGISTERS + 1) / 8 * 8;
}

/* A descriptor has 18 bits for an address, so dynamic memory follows the static variables, as on hardware, and is
 * aligned as it would be there. Where those end is known only once the body has been parsed. */
static void parse_body_for_descriptors(Parser *parser, Kernel *kernel)
{
    const Token *body = parser->token;
    Kernel fresh = *kernel;
    kernel->dynamic_shared_base = RESERVED_SHARED;
    parse_kernel_body(parser);
    if (!kernel->shared_count)
        return;
    Extent last = kernel->shared[kernel->shared_count - 1];
    uint64_t alignment = parser->dynamic_alignment > 16 ? parser->dynamic_alignment : 16;
    fresh.dynamic_shared_base = (uint32_t)(align_up(last.offset + last.size + 256, RESERVED_SHARED) +
                                           align_up(kernel->shared_bytes, alignment) % RESERVED_SHARED);
    if (!parser->dynamic_alignment) {
        kernel->dynamic_shared_base = fresh.dynamic_shared_base;
        return;
    }
    free(kernel->code);
    free(kernel->presets);
    *kernel = fresh;
    parser->token = body;
    parse_kernel_body(parser);
}

static void parse_kernel(Parser *parser)
{
    const Symbol *outside = parser->newest;
    Kernel *kernel = chunk_allocate(parser, &parser->module->chunks, sizeof *kernel);
    kernel->name = keep_text(parser, next_token(parser));
    kernel->max_threads = MAX_THREADS;
    kernel->next = parser->module->kernels;
    parser->kernel = parser->module->kernels = kernel;
    parse_kernel_parameters(parser, kernel);
    parse_launch_bounds(parser, kernel);
    kernel->dynamic_shared_base = DYNAMIC_SHARED_BASE;
    if (parser->is_target_specific)
        parse_body_for_descriptors(parser, kernel);
    else
        parse_kernel_body(parser);
    kernel->dynamic_shared_limit = STATIC_SHARED_LIMIT - kernel->shared_bytes;
    leave_scope(parser, outside);
    parser->kernel = NULL;
}

static void parse_top_level(Parser *parser)
{
    if (accept_token(parser, ".visible") || accept_token(parser, ".weak") || accept_token(parser, ".common") ||
        parse_variable(parser))
        return;
    accept_token(parser, ".extern");
    const char *directive = next_token(parser);
    if (!strcmp(directive, ".func") || !strcmp(directive, ".entry")) {
        skim_function(parser, !strcmp(directive, ".entry"));
    } else if (!strcmp(directive, ".section")) {
        next_token(parser);
        skip_group(parser, "{", "}");
    } else {
        refuse(parser, "unknown directive '%s'", directive);
    }
}

static bool parse_module(Parser *parser, const char *text)
{
    if (setjmp(parser->escape))
        return false;
    tokenize(parser, text);
    parse_header(parser);
    const Token *start = parser->token;
    while (parser->token->text[0])
        parse_top_level(parser);
    for (parser->token = start; parser->token->text[0];)
        if (!strcmp(next_token(parser), ".entry"))
            parse_kernel(parser);
    return true;
}

int module_load(const char *text, int architecture, Module **out_module, char *message, size_t message_size)
{
    Parser *parser = calloc(1, sizeof *parser);
    Module *module = calloc(1, sizeof *module);
    if (!parser || !module) {
        free(parser);
        free(module);
        snprintf(message, message_size, "out of memory");
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    parser->status = CUDA_ERROR_INVALID_PTX;
    parser->message = message;
    parser->message_size = message_size;
    parser->module = module;
    parser->architecture = architecture;
    parser->use_fast_paths = !setting("PTXSIM_REFERENCE", 0);
    int status = parse_module(parser, text) ? CUDA_SUCCESS : parser->status;
    chunks_free(parser->scratch);
    free(parser);
    if (status == CUDA_SUCCESS)
        *out_module = module;
    else
        module_free(module);
    return status;
}

void module_free(Module *module)
{
    for (Kernel *kernel = module->kernels; kernel; kernel = kernel->next) {
        free(kernel->code);
        free(kernel->presets);
        free(kernel->parameters);
    }
    for (const Variable *variable = module->variables; variable; variable = variable->next)
        allocation_release(allocation_at(variable->address));
    chunks_free(module->chunks);
    free(module);
}
