#include "ir/program/kernel.h"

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

bool expression_uses_lookup(const Expression *expression, const Lookup *lookup)
{
    return (expression->index && sym_depends_on(expression->index, lookup->variable)) ||
           (expression->valid && sym_depends_on(expression->valid, lookup->variable));
}

int *number_passes(Arena *arena, const Kernel *kernel, int *store_pass)
{
    int *ready = NEW_ARRAY(arena, int, kernel->expressions.count);
    *store_pass = 0;
    FOR_EACH (each, kernel->expressions) {
        const Expression *expression = *each;
        int pass = 0;
        for (int k = 0; k < expression->count; k++)
            if (ready[expression->operands[k]->id] > pass)
                pass = ready[expression->operands[k]->id];
        FOR_EACH (lookup, kernel->lookups)
            if (ready[lookup->value->id] > pass && expression_uses_lookup(expression, lookup))
                pass = ready[lookup->value->id];
        ready[expression->id] = pass + (expression->kind == EXPRESSION_REDUCE);
        if (ready[expression->id] > *store_pass)
            *store_pass = ready[expression->id];
    }
    return ready;
}
