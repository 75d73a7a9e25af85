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
