#include "ir/program/program.h"

Buffer *program_add_buffer(Program *program, BufferKind kind, DType dtype, Sym elements, const char *name)
{
    Arena *arena = program->graph->arena;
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
