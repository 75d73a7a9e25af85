#include "cmd/driver/merge_code.h"

#include <string.h>

#include "ir/source/custom.h"
#include "lib/base/map.h"

typedef struct {
    Program *whole;
    Map codes, externals; /* by digest, and by number */
} Merger;

/* A name ends in the function's place among its program's. */
static KernelCode *merged(Merger *merger, KernelCode *code)
{
    Program *whole = merger->whole;
    KernelCode **slot = (KernelCode **)map_slot(whole->arena, &merger->codes, &code->digest, sizeof code->digest);
    if (!*slot) {
        int stem = (int)(strrchr(code->name, '_') - code->name);
        code->name = arena_format(whole->arena, "%.*s_%d", stem, code->name, whole->codes.count);
        PUSH(whole->arena, whole->codes, *slot = code);
    }
    return *slot;
}

static void merge_launches(Step *step, void *merger)
{
    FOR_EACH (launch, step->launches)
        launch->code = merged(merger, launch->code);
}

static void add_program(Merger *merger, Program *program)
{
    Program *whole = merger->whole;
    FOR_EACH (code, program->codes)
        *code = merged(merger, *code);
    program_walk(program, merge_launches, merger);
    FOR_EACH (step, program->prepare)
        PUSH(whole->arena, whole->prepare, *step);
    FOR_EACH (step, program->run)
        PUSH(whole->arena, whole->run, *step);
    /* Each model has its own copy of the definitions, from the same options and so with the same numbers. */
    FOR_EACH (op, program->externals) {
        void **known = map_slot(whole->arena, &merger->externals, &(*op)->number, sizeof(*op)->number);
        if (!*known)
            PUSH(whole->arena, whole->externals, *op);
        *known = merger;
    }
}

const Program *merge_code(Arena *arena, Program *const *programs, int count)
{
    if (count == 1)
        return programs[0];
    Merger merger = {COPY_ARRAY(arena, Program, (&(Program){programs[0]->target, arena}), 1)};
    for (int i = 0; i < count; i++)
        add_program(&merger, programs[i]);
    return merger.whole;
}
