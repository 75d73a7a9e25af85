#include "ir/program/kernel.h"

#include <math.h>

Kernel *kernel_guest(const Kernel *host, GuestRole role)
{
    Kernel *guest = host->guest;
    while (guest && guest->role != role)
        guest = guest->guest;
    return guest;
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

double count_points(SymList axes, int64_t (*value_of)(Sym extent))
{
    double points = 1;
    FOR_EACH (axis, axes)
        points *= fmax((double)value_of(sym_extent(*axis)), 0);
    return points;
}

const Matmul *chained_matmul(const Kernel *kernel)
{
    return kernel->matmuls.count && kernel->matmuls.items[0].n != LAST(kernel->outer) ? kernel->matmuls.items : NULL;
}

int count_chained(const Kernel *kernel)
{
    int count = 0;
    FOR_EACH (matmul, kernel->matmuls)
        count += matmul->n != LAST(kernel->outer);
    return count;
}

const Expression *kernel_softmax(const Kernel *kernel)
{
    if (!chained_matmul(kernel))
        return NULL;
    const Expression *a = LAST(kernel->matmuls).result->operands[0];
    a = a->kind == EXPRESSION_OPERATION && a->op == OP_CAST ? a->operands[0] : a;
    return a->kind == EXPRESSION_SOFTMAX ? a : NULL;
}

const Expression *kernel_log_sum_exp(const Kernel *kernel)
{
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_LOG_SUM_EXP)
            return *expression;
    return NULL;
}

bool feeds_matmul(const Kernel *kernel, const Expression *expression)
{
    FOR_EACH (matmul, kernel->matmuls)
        FOR_EACH (axis, matmul->result->axes)
            if (!sym_is_constant(*axis) && expression_depends_on(expression, *axis))
                return true;
    return false;
}

const char *kernel_kind(const Kernel *kernel)
{
    switch (kernel->form) {
    case FORM_POINTWISE: return "pointwise";
    case FORM_ROW: return "row";
    case FORM_SCAN: return "scan";
    case FORM_SORT: return "sort";
    case FORM_SCATTER: return "scatter";
    case FORM_TILE: return chained_matmul(kernel) ? "attention" : "matmul";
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

static void add_variable(Arena *arena, Expression *expression, SymList bound, Sym axis)
{
    FOR_EACH (own, bound)
        if (*own == axis)
            return;
    if (!expression_depends_on(expression, axis))
        PUSH(arena, expression->variables, axis);
}

static void add_variables_of(Arena *arena, const Kernel *kernel, Expression *expression, Sym index)
{
    SymList variables = {0};
    if (index)
        sym_collect_indices(index, &variables);
    FOR_EACH (variable, variables) {
        SymList axes = {variable, 1};
        FOR_EACH (lookup, kernel->lookups)
            if (lookup->variable == *variable)
                axes = lookup->value->variables;
        FOR_EACH (axis, axes)
            add_variable(arena, expression, (SymList){0}, *axis);
    }
}

void kernel_find_variables(Arena *arena, Kernel *kernel)
{
    FOR_EACH (item, kernel->expressions) {
        Expression *expression = *item;
        bool along_row = expression->kind == EXPRESSION_SCAN || expression->kind == EXPRESSION_SORT ||
                         expression->kind == EXPRESSION_SOFTMAX;
        bool sums_row = expression->kind == EXPRESSION_REDUCE || expression->kind == EXPRESSION_LOG_SUM_EXP;
        SymList summed = sums_row ? kernel->inner : expression->axes;
        add_variables_of(arena, kernel, expression, expression->index);
        add_variables_of(arena, kernel, expression, expression->valid);
        for (int k = 0; k < expression->count; k++)
            FOR_EACH (axis, expression->operands[k]->variables)
                add_variable(arena, expression, along_row ? (SymList){0} : summed, *axis);
        if (along_row)
            add_variable(arena, expression, (SymList){0}, kernel->inner.items[0]);
    }
}
