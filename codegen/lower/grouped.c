#include "codegen/lower/grouped.h"

#include "codegen/lower/state.h"

static bool is_among(const Sym *items, int count, Sym wanted)
{
    for (int k = 0; k < count; k++)
        if (items[k] == wanted)
            return true;
    return false;
}

static bool follows_batch(const Kernel *kernel, const Expression *value)
{
    FOR_EACH (axis, value->variables)
        if (!is_among(kernel->outer.items, kernel->batch_rank, *axis))
            return false;
    return kernel->form == FORM_TILE && !chained_matmul(kernel);
}

SymList with_batch_lookups(Arena *arena, const Kernel *kernel, SymList axes)
{
    SymList all = {0};
    FOR_EACH (axis, axes)
        PUSH(arena, all, *axis);
    FOR_EACH (lookup, kernel->lookups)
        if (follows_batch(kernel, lookup->value))
            PUSH(arena, all, lookup->variable);
    return all;
}

bool is_addressed_by_axes(const Kernel *kernel, const Expression *load)
{
    FOR_EACH (lookup, kernel->lookups)
        if (expression_uses_lookup(load, lookup) && !follows_batch(kernel, lookup->value))
            return false;
    return true;
}

/* Only those of the operands: another may need a product. */
void lower_batch_lookups(Point *batch)
{
    const Kernel *kernel = batch->lowering->kernel;
    FOR_EACH (lookup, kernel->lookups)
        FOR_EACH (load, kernel->expressions)
            if (follows_batch(kernel, lookup->value) && expression_uses_lookup(*load, lookup) &&
                feeds_matmul(kernel, *load))
                lower_value(batch, lookup->value);
}

static bool is_operation(const Expression *value, Op op)
{
    return value->kind == EXPRESSION_OPERATION && value->op == op;
}

/* The condition, if all that the kernel does is to store `row < count[batch] ? anything : constant`; otherwise NULL. */
static const Expression *find_row_mask(const Kernel *kernel)
{
    if (kernel->outer.count != kernel->batch_rank + 2 || kernel->stores.count != 1 || kernel_has_checks(kernel))
        return NULL;
    FOR_EACH (lookup, kernel->lookups)
        if (!follows_batch(kernel, lookup->value))
            return NULL;
    const Expression *value = kernel->stores.items[0].value;
    if (!is_operation(value, OP_SELECT) || value->operands[2]->kind != EXPRESSION_CONSTANT ||
        !is_operation(value->operands[0], OP_LESS))
        return NULL;
    const Expression *mask = value->operands[0], *row = mask->operands[0], *count = mask->operands[1];
    bool is_row = row->kind == EXPRESSION_INDEX && row->index == kernel->outer.items[kernel->batch_rank];
    return is_row && count->kind == EXPRESSION_LOAD && follows_batch(kernel, count) ? mask : NULL;
}

bool has_unused_rows(const Kernel *kernel)
{
    return find_row_mask(kernel);
}

KirValue lower_row_is_used(Point *batch, Sym row)
{
    const Kernel *kernel = batch->lowering->kernel;
    const Expression *mask = find_row_mask(kernel);
    if (!mask)
        return NULL;
    KirValue count = lower_value(batch, mask->operands[1]);
    return kir_less(kir_cast(lower_sym(batch->lowering, row), kir_dtype(count)), count);
}
