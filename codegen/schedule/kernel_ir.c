/* Kernels with different keys may still have equal functions, which then compile once. */
#include <ctype.h>

#include "codegen/schedule/schedule.h"
#include "codegen/variant.h"

typedef struct {
    const Unit *unit;
    Map by_digest;
} Merger;

/* Object files of all variants are linked together, so their names must differ too. */
static const char *code_name(const Program *program, const char *kind)
{
    const Target *target = program->target;
    bool is_linked = !target->backend->code->is_one_module;
    char *name = arena_format(program->arena, "%s_%s%s%s_%d", target->backend->name, is_linked ? target->name : "",
                              is_linked ? "_" : "", kind, program->codes.count);
    for (char *next = name; *next; next++)
        if (!isalnum((unsigned char)*next))
            *next = '_';
    return name;
}

static void check_arguments(const Unit *unit, const Kernel *kernel, const Launch *launch)
{
    const Backend *backend = unit->target->backend;
    int count = launch->pointers.count + launch->scalars.count;
    if (count <= backend->code->most_arguments || failed(unit->diagnostics))
        return;
    const SourceNode *origin = kernel->origins.count ? LAST(kernel->origins) : NULL;
    refuse(unit->diagnostics, origin ? origin->location : (Location){0},
           "the kernel for %s needs %d arguments, and %s allows %d", origin ? origin->target : "a copy", count,
           backend->name, backend->code->most_arguments);
    explain(unit->diagnostics, "hint: split the op, or compile with another --target");
}

static void merge_codes(Step *step, void *context)
{
    Merger *merger = context;
    Program *program = merger->unit->program;
    FOR_EACH (launch, step->launches) {
        check_arguments(merger->unit, step->kernel, launch);
        KernelCode **code =
            (KernelCode **)map_slot(program->arena, &merger->by_digest, &launch->code->digest, sizeof(Digest));
        if (!*code) {
            *code = launch->code;
            launch->code->name = code_name(program, launch->code->kind);
            PUSH(program->arena, program->codes, *code);
        }
        launch->code = *code;
    }
}

bool pass_kernel_ir(Unit *unit)
{
    program_walk(unit->program, merge_codes, &(Merger){unit});
    return !failed(unit->diagnostics);
}

void print_functions(Text *text, const Program *program)
{
    FOR_EACH (item, program->codes) {
        const KernelCode *code = *item;
        Arena *arena = arena_create();
        text_format(text, "function %s", code->name);
        if (code->threads)
            text_format(text, ", %d threads, %d shared bytes", code->threads, code->shared_bytes);
        text_append(text, code->is_cold ? ", cold:\n" : ":\n");
        kir_print(text, kir_decode(arena, code->function, program->target, code->applied.items));
        arena_destroy(arena);
    }
}
