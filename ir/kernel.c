#include "ir/kernel.h"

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

bool kernel_has_checks(const Kernel *kernel)
{
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_CHECK)
            return true;
    return false;
}

bool expression_depends_on(const Expression *expression, Sym axis)
{
    FOR_EACH (variable, expression->variables)
        if (*variable == axis)
            return true;
    return false;
}

Sym axes_size(SymTable *table, SymList axes)
{
    Sym size = sym_constant(table, 1);
    FOR_EACH (axis, axes)
        size = sym_multiply(size, sym_extent(*axis));
    return size;
}

const char *kernel_form_name(KernelForm form)
{
    switch (form) {
    case FORM_POINTWISE: return "pointwise";
    case FORM_ROW: return "row";
    case FORM_SCAN: return "scan";
    case FORM_SCATTER: return "scatter";
    case FORM_CONTRACTION: return "contraction";
    case FORM_ATTENTION: return "attention";
    }
    return "kernel";
}
