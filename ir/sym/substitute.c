/* Finding and replacing the variables of an expression. */
#include "ir/sym/internal.h"

typedef struct {
    int id;
    int count;
    const Sym *pairs; /* a variable, then its replacement */
    uint64_t indices;
    bool has_symbols;
} Substitution;

Sym sym_rebuild(Sym a, const Sym *operands)
{
    SymTable *table = a->table;
    Sym last = operands[a->count - 1];
    switch (a->kind) {
    case SYM_INDEX: return sym_index((int)a->value, operands[0]);
    case SYM_PRODUCT: return sym_product(table, operands, a->count);
    case SYM_DIVIDE: return sym_divide(operands[0], last);
    case SYM_MODULO: return sym_modulo(operands[0], last);
    case SYM_NONNEGATIVE: return sym_less_equal(table->zero, operands[0]);
    case SYM_IS_ZERO: return sym_equal(operands[0], table->zero);
    case SYM_SCALE: return sym_scale(operands[0], sym_scale_factor(a));
    case SYM_FUNCTION: return sym_function((SizeFunction)a->value, operands[0], a->count > 1 ? last : NULL);
    case SYM_SUM: {
        Terms terms;
        terms_start(&terms, table);
        terms.constant = a->value;
        for (int k = 0; k < a->count; k++)
            terms_add(&terms, operands[k], a->coefficients[k]);
        return sym_recombine(terms_finish(&terms));
    }
    default: {
        Sym result = operands[0];
        for (int k = 1; k < a->count; k++)
            result = a->kind == SYM_MINIMUM ? sym_minimum(result, operands[k]) : sym_maximum(result, operands[k]);
        return result;
    }
    }
}

static Sym substitute(const Substitution *substitution, Sym a);

static Sym rebuild(const Substitution *substitution, Sym a)
{
    Sym operands[a->count];
    bool changed = false;
    for (int k = 0; k < a->count; k++) {
        operands[k] = substitute(substitution, a->operands[k]);
        changed |= operands[k] != a->operands[k];
    }
    return changed ? sym_rebuild(a, operands) : a;
}

static bool is_variable(Sym a)
{
    return a->kind == SYM_SYMBOL || a->kind == SYM_INDEX;
}

static Sym substitute(const Substitution *substitution, Sym a)
{
    if (!substitution->has_symbols && !(a->indices & substitution->indices))
        return a;
    for (int k = 0; is_variable(a) && k < substitution->count; k += 2)
        if (substitution->pairs[k] == a)
            return substitution->pairs[k + 1];
    if (a->count == 0)
        return a;
    void **slot = sym_memo(MEMO_SUBSTITUTE, a, substitution->id);
    uint64_t overflows = a->table->overflows;
    return *slot ? *slot : sym_remember(slot, rebuild(substitution, a), overflows);
}

Sym sym_substitute(Sym expression, const Sym *variables, const Sym *replacements, int count)
{
    SymTable *table = expression->table;
    Sym pairs[2 * count + 1];
    Substitution substitution = {.pairs = pairs};
    /* Leaving out the variables that cannot occur lets more calls share their results. */
    for (int k = 0; k < count; k++) {
        Sym variable = variables[k];
        if (!is_variable(variable) || (variable->indices & ~expression->indices))
            continue;
        if (variable == expression)
            return replacements[k];
        pairs[substitution.count++] = variable;
        pairs[substitution.count++] = replacements[k];
        if (variable != replacements[k]) {
            substitution.indices |= variable->indices;
            substitution.has_symbols |= variable->kind == SYM_SYMBOL;
        }
    }
    if (sym_is_constant(expression) || (!substitution.indices && !substitution.has_symbols))
        return expression;
    void **slot = map_slot(table->arena, &table->substitutions, pairs, (size_t)substitution.count * sizeof(Sym));
    if (!*slot) {
        int id = table->substitution_count++;
        *slot = COPY_ARRAY(table->arena, int, &id, 1);
    }
    substitution.id = *(const int *)*slot;
    return substitute(&substitution, expression);
}

static bool first_visit(Sym a, uint64_t visit)
{
    bool first = sym_entry(a)->visit != visit;
    sym_entry(a)->visit = visit;
    return first;
}

static bool holds(Sym a, Sym variable, uint64_t visit)
{
    if (a == variable)
        return true;
    if (a->id < variable->id || (variable->indices & ~a->indices) || !first_visit(a, visit))
        return false;
    for (int k = 0; k < a->count; k++)
        if (holds(a->operands[k], variable, visit))
            return true;
    return false;
}

bool sym_depends_on(Sym expression, Sym variable)
{
    return !sym_is_constant(variable) && holds(expression, variable, ++expression->table->visits);
}

static void collect_indices(Sym a, SymList *list, uint64_t visit)
{
    if (!a->indices || !first_visit(a, visit))
        return;
    for (int k = 0; k < a->count; k++)
        collect_indices(a->operands[k], list, visit);
    if (a->kind != SYM_INDEX)
        return;
    FOR_EACH (held, *list)
        if (*held == a)
            return;
    PUSH(a->table->arena, *list, a);
}

void sym_collect_indices(Sym expression, SymList *list)
{
    collect_indices(expression, list, ++expression->table->visits);
}

bool sym_split_linear(Sym expression, Sym variable, Sym *stride, Sym *rest)
{
    Sym multiplier = expression->table->zero, others = expression;
    if (sym_depends_on(expression, variable)) {
        polynomial_split(expression, variable, &multiplier, &others);
        if (sym_depends_on(multiplier, variable) || sym_depends_on(others, variable))
            return false;
    }
    *stride = sym_recombine(multiplier);
    *rest = sym_recombine(others);
    return true;
}

Sym sym_host_part(Sym expression)
{
    Terms terms;
    terms_start(&terms, expression->table);
    for (int k = 0; k <= polynomial_count(expression); k++) {
        Term term = polynomial_term(expression, k);
        if (!term.monomial->indices)
            terms_add(&terms, term.monomial, term.coefficient);
    }
    return terms_finish(&terms);
}
