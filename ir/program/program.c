#include "ir/program/program.h"

Buffer *program_add_buffer(Program *program, BufferKind kind, DType dtype, Sym elements, const char *name)
{
    Arena *arena = program->arena;
    Buffer *buffer = NEW(arena, Buffer);
    *buffer = (Buffer){
        .kind = kind, .id = program->buffers.count, .dtype = dtype, .elements = elements, .name = name, .slot = -1};
    PUSH(arena, program->buffers, buffer);
    return buffer;
}

void steps_walk(StepList steps, void (*visit)(Step *step, void *context), void *context)
{
    FOR_EACH (step, steps) {
        visit(*step, context);
        steps_walk((*step)->test, visit, context);
        steps_walk((*step)->body, visit, context);
        steps_walk((*step)->alternative, visit, context);
    }
}

static void forget_body(Step *step, void *context)
{
    (void)context;
    for (Kernel *kernel = step->kernel; kernel; kernel = kernel->guest) {
        kernel->expressions.count = kernel->lookups.count = kernel->stores.count = 0;
        FOR_EACH (matmul, kernel->matmuls)
            *matmul = (Matmul){.n = matmul->n};
    }
}

void program_release_bodies(Program *program)
{
    program_walk(program, forget_body, NULL);
    arena_release(program->bodies);
}

void program_walk(const Program *program, void (*visit)(Step *step, void *context), void *context)
{
    steps_walk(program->prepare, visit, context);
    steps_walk(program->run, visit, context);
}

/* A call's last values are its results, and it may overwrite others. */
static unsigned access_to_value(const Step *step, int position)
{
    int outputs = 0;
    for (int k = 0; step->call && k < step->call->overwritten.count; k++) {
        if (step->call->overwritten.items[k] == position)
            return ACCESS_READ | ACCESS_WRITE;
        outputs += step->call->overwritten.items[k] < 0;
    }
    return position < step->values.count - outputs ? ACCESS_READ : ACCESS_WRITE;
}

void step_buffers(const Step *step, void (*visit)(Buffer *buffer, unsigned access, void *context), void *context)
{
    if (step->source)
        visit(step->source, ACCESS_READ, context);
    if (step->destination)
        visit(step->destination, step->kind == STEP_COPY ? ACCESS_WRITE : 0, context);
    for (int k = 0; k < step->values.count; k++)
        if (step->values.items[k].buffer)
            visit(step->values.items[k].buffer, access_to_value(step, k), context);
    for (const Kernel *kernel = step->kernel; kernel; kernel = kernel->guest)
        FOR_EACH (pointer, kernel->pointers)
            visit((*pointer)->buffer, (*pointer)->read * ACCESS_READ | (*pointer)->written * ACCESS_WRITE, context);
    FOR_EACH (temporary, step->temporaries)
        visit(*temporary, ACCESS_WRITE, context);
}
