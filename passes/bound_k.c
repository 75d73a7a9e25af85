/* Finds a causal mask in a softmax's scores, and ends the K of the matmul after it at the keys that the mask hides. */
#include <math.h>

#include "passes/pass.h"

/* A limit such that the condition implies `key < limit`, and that never falls as the row grows; or NULL. */
static Sym limit_in_condition(Sym condition, Sym key, Sym row)
{
    Sym limit = NULL, stride, last, growth, rest;
    for (int k = 0; condition->kind == SYM_MINIMUM && k < condition->count && !limit; k++)
        limit = sym_is_condition(condition) ? limit_in_condition(condition->operands[k], key, row) : NULL;
    if (condition->kind != SYM_NONNEGATIVE || !sym_split_linear(condition->operands[0], key, &stride, &last) ||
        !sym_is(stride, -1))
        return limit;
    bool grows =
        sym_is_constant(row) || (sym_split_linear(last, row, &growth, &rest) && sym_proves_nonnegative(growth));
    return grows ? sym_add_int(last, 1) : NULL;
}

/* The same, for a bool expression that has the value `holds`. */
static Sym limit_in_mask(const Expression *mask, bool holds, Sym key, Sym row, int depth)
{
    if (mask->kind == EXPRESSION_INDEX)
        return limit_in_condition(holds ? mask->index : sym_not(mask->index), key, row);
    if (mask->kind != EXPRESSION_OPERATION || !depth || (mask->op != OP_NOT && mask->op != (holds ? OP_AND : OP_OR)))
        return NULL;
    Sym limit = NULL;
    for (int k = 0; k < mask->count && !limit; k++)
        limit = limit_in_mask(mask->operands[k], holds != (mask->op == OP_NOT), key, row, depth - 1);
    return limit;
}

static Sym limit_in_score(const Expression *score, Sym key, Sym row)
{
    enum { MASK_DEPTH = 4 };
    if (score->kind != EXPRESSION_OPERATION)
        return NULL;
    if (score->op == OP_CAST && dtype_is_float(score->operands[0]->dtype))
        return limit_in_score(score->operands[0], key, row);
    for (int k = 1; k <= 2 && score->op == OP_SELECT; k++) {
        const Expression *hidden = score->operands[k];
        if (hidden->kind != EXPRESSION_CONSTANT || hidden->constant.real != -INFINITY)
            continue;
        Sym limit = limit_in_mask(score->operands[0], k == 2, key, row, MASK_DEPTH);
        return limit ? limit : limit_in_score(score->operands[3 - k], key, row);
    }
    return NULL;
}

static void bound_k(Step *step, void *context)
{
    (void)context;
    Kernel *kernel = step->kernel;
    const Expression *softmax = kernel ? kernel_softmax(kernel) : NULL;
    if (!softmax)
        return;
    Sym end = limit_in_score(softmax->operands[0], kernel->inner.items[0], kernel->outer.items[kernel->batch_rank]);
    FOR_EACH (lookup, kernel->lookups) /* a limit that a gather gives need not grow with the row */
        if (end && sym_depends_on(end, lookup->variable))
            return;
    LAST(kernel->matmuls).k_end = end;
}

bool pass_bound_k(Unit *unit)
{
    program_walk(unit->program, bound_k, NULL);
    return true;
}
