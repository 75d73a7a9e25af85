/* Turns guards into facts that the symbolic integers can use.
 *
 * Proofs know only the ranges of symbols, so `channels % 32 == 0` would teach them nothing. Writing channels as 32*q
 * inside the graph lets every later division by 32 cancel. The guards stay as they are, and make the rewriting true. */
#include "passes/pass.h"

#include <inttypes.h>

static void add_fact(SourceModel *model, Sym symbol, Sym replacement)
{
    FOR_EACH (earlier, model->facts.replacements)
        *earlier = sym_substitute(*earlier, &symbol, &replacement, 1);
    PUSH(sym_table_arena(model->table), model->facts.symbols, symbol);
    PUSH(sym_table_arena(model->table), model->facts.replacements, replacement);
}

/* (s + c) % k == 0  =>  s = k*q - c, where the host computes q = (s + c) // k. */
static void learn_multiple(SourceModel *model, Sym dividend, int64_t divisor)
{
    bool shifted = dividend->kind == SYM_SUM && dividend->count == 1 && dividend->coefficients[0] == 1;
    Sym symbol = shifted ? dividend->operands[0] : dividend;
    SymRange range = dividend->range;
    if (symbol->kind != SYM_SYMBOL || divisor < 2 || range.minimum < 0)
        return;
    range.minimum = range.minimum / divisor + (range.minimum % divisor != 0);
    range.maximum = range.maximum == INT64_MAX ? INT64_MAX : range.maximum / divisor;
    if (range.minimum > range.maximum)
        return;

    int64_t typical = sym_typical(dividend) / divisor;
    const char *name = arena_format(sym_table_arena(model->table), "%s_over_%" PRId64, symbol->symbol->name, divisor);
    Sym quotient = sym_symbol(model->table, (Symbol){name, range, typical < range.minimum ? range.minimum : typical,
                                                     .definition = sym_divide_int(dividend, divisor)});
    PUSH(sym_table_arena(model->table), model->symbols, quotient);
    add_fact(model, symbol, sym_add_int(sym_multiply_int(quotient, divisor), shifted ? -dividend->value : 0));
}

/* s - e == 0  =>  s = e, provided that e is free of s, and is known to be positive if s is. Of several such symbols
 * the latest goes. */
static void learn_equality(SourceModel *model, Sym difference)
{
    Sym chosen = NULL, replacement = NULL;
    for (int i = 0; i < difference->count; i++) {
        Sym symbol = difference->operands[i];
        int64_t coefficient = difference->coefficients[i];
        if (symbol->kind != SYM_SYMBOL || (coefficient != 1 && coefficient != -1))
            continue;
        Sym rest = sym_subtract(symbol, sym_multiply_int(difference, coefficient));
        int64_t needed = symbol->range.minimum < 1 ? symbol->range.minimum : 1;
        if (!sym_depends_on(rest, symbol) && rest->range.minimum >= needed && (!chosen || symbol->id > chosen->id)) {
            chosen = symbol;
            replacement = rest;
        }
    }
    if (chosen)
        add_fact(model, chosen, replacement);
}

static void learn(SourceModel *model, Sym guard)
{
    Sym condition = apply_shape_facts(&model->facts, guard);
    for (int i = 0; condition->kind == SYM_MINIMUM && sym_is_condition(condition) && i < condition->count; i++)
        learn(model, condition->operands[i]);
    if (condition->kind != SYM_IS_ZERO)
        return;
    Sym zero = condition->operands[0];
    if (zero->kind == SYM_MODULO && sym_is_constant(zero->operands[1]))
        learn_multiple(model, zero->operands[0], zero->operands[1]->value);
    else if (zero->kind == SYM_SUM)
        learn_equality(model, zero);
}

bool pass_simplify_shapes(Unit *unit)
{
    FOR_EACH (guard, unit->model->guards)
        learn(unit->model, guard->condition);
    return true;
}
