/* Conditions, minima and maxima. "And" is a minimum and "or" a maximum; what has no other negation is 1 - c. */
#include "ir/sym/internal.h"

static Sym negated(Sym a)
{
    return polynomial_scale(a, -1);
}

static Sym nonnegative(Sym a);

static Sym simplify_nonnegative(Sym a)
{
    SymTable *table = a->table;
    if (sym_proves_nonnegative(a))
        return table->one;
    if (sym_proves_ordered(a, sym_constant(table, -1)))
        return table->zero;
    a = polynomial_primitive(a);
    if (polynomial_count(a) == 1) {
        Term term = polynomial_term(a, 0);
        Sym atom = term.monomial;
        /* The test is undecided, so it separates the condition's two values. */
        if (sym_is_condition(atom) && polynomial_constant(a) == (term.coefficient > 0 ? -1 : 0))
            return term.coefficient > 0 ? atom : sym_not(atom);
        /* x // d >= k  <=>  x >= k*d,  and  x // d <= k  <=>  x < (k + 1)*d,  for d > 0 */
        if (atom->kind == SYM_DIVIDE && atom->operands[1]->range.minimum > 0) {
            uint64_t overflows = table->overflows;
            Sym x = atom->operands[0], divisor = atom->operands[1];
            Sym limit = polynomial_scale(divisor, polynomial_constant(a));
            if (term.coefficient < 0)
                limit = polynomial_add_int(polynomial_add(limit, divisor, 1), -1);
            Sym undivided = polynomial_add(limit, x, term.coefficient);
            if (sym_attempt_fits(table, overflows) && sym_may_grow(x, limit))
                return nonnegative(sym_recombine(undivided));
        }
    }
    return sym_intern(table, SYM_NONNEGATIVE, 0, &a, NULL, 1);
}

static Sym nonnegative(Sym a)
{
    if (a->range.minimum >= 0 || a->range.maximum < 0)
        return sym_constant(a->table, a->range.minimum >= 0);
    void **slot = sym_memo(MEMO_NONNEGATIVE, a, 0);
    uint64_t overflows = a->table->overflows;
    return *slot ? *slot : sym_remember(slot, simplify_nonnegative(a), overflows);
}

static Sym simplify_is_zero(Sym a)
{
    SymTable *table = a->table;
    if (sym_proves_nonzero_in(a, a) || polynomial_constant(a) % polynomial_content(a) != 0)
        return table->zero;
    if (sym_proves_nonnegative(a) && sym_proves_ordered(a, table->zero))
        return table->one;
    a = polynomial_primitive(a);
    if (polynomial_term(a, 0).coefficient < 0)
        a = negated(a);
    Sym first = polynomial_term(a, 0).monomial;
    /* `n % 2 == 0` stays as it is, like a test for any other multiple. */
    if (sym_is_condition(first) && first->kind != SYM_MODULO && (a == first || a == polynomial_add_int(first, -1)))
        return a == first ? sym_not(first) : first;
    return sym_intern(table, SYM_IS_ZERO, 0, &a, NULL, 1);
}

static bool are_apart(Sym low, Sym high)
{
    return low->range.maximum < high->range.minimum;
}

Sym sym_equal(Sym a, Sym b)
{
    if (a == b || are_apart(a, b) || are_apart(b, a))
        return sym_constant(a->table, a == b);
    Sym difference = sym_subtract(a, b);
    if (sym_is_constant(difference))
        return sym_constant(a->table, difference->value == 0);
    void **slot = sym_memo(MEMO_IS_ZERO, difference, 0);
    uint64_t overflows = a->table->overflows;
    return *slot ? *slot : sym_remember(slot, simplify_is_zero(difference), overflows);
}

/* Decides the comparisons with constants so large that the difference may not fit. */
static bool is_plainly_ordered(Sym low, Sym high)
{
    return are_apart(low, high) || sym_is(low, INT64_MIN) || sym_is(high, INT64_MAX);
}

Sym sym_less(Sym a, Sym b)
{
    if (are_apart(a, b) || is_plainly_ordered(b, a))
        return sym_constant(a->table, are_apart(a, b));
    return nonnegative(sym_subtract(b, sym_add_int(a, 1)));
}

Sym sym_less_equal(Sym a, Sym b)
{
    if (is_plainly_ordered(a, b) || are_apart(b, a))
        return sym_constant(a->table, !are_apart(b, a));
    return nonnegative(sym_subtract(b, a));
}

bool sym_is_logical(Sym a)
{
    bool all = a->kind == SYM_MINIMUM || a->kind == SYM_MAXIMUM;
    for (int k = 0; all && k < a->count; k++)
        all = sym_is_condition(a->operands[k]);
    return all;
}

/* By De Morgan's laws. */
static Sym negate_logical(Sym condition)
{
    Sym result = sym_not(condition->operands[0]);
    for (int k = 1; k < condition->count; k++) {
        Sym next = sym_not(condition->operands[k]);
        result = condition->kind == SYM_MINIMUM ? sym_or(result, next) : sym_and(result, next);
    }
    return result;
}

Sym sym_not(Sym condition)
{
    SymTable *table = condition->table;
    if (condition->kind == SYM_NONNEGATIVE)
        return nonnegative(polynomial_add(sym_constant(table, -1), condition->operands[0], -1));
    if (!sym_is_logical(condition))
        return sym_subtract(table->one, condition);
    void **slot = sym_memo(MEMO_NOT, condition, 0);
    uint64_t overflows = table->overflows;
    return *slot ? *slot : sym_remember(slot, negate_logical(condition), overflows);
}

static bool is_at_most(Sym a, Sym b)
{
    if (a->kind == SYM_NONNEGATIVE && b->kind == SYM_NONNEGATIVE)
        return sym_proves_ordered(a->operands[0], b->operands[0]);
    return sym_proves_ordered(a, b);
}

/* Whether `kept` makes `other` needless among the operands of a minimum or a maximum. */
static bool dominates(SymKind kind, Sym kept, Sym other)
{
    return kind == SYM_MINIMUM ? is_at_most(kept, other) : is_at_most(other, kept);
}

/* Keeps the operands in the order of their ids. Returns their new count. */
static int include_operand(SymKind kind, Sym *operands, int count, Sym operand)
{
    for (int k = 0; k < count; k++)
        if (dominates(kind, operands[k], operand))
            return count;
    int kept = 0;
    for (int k = 0; k < count; k++)
        if (!dominates(kind, operand, operands[k]))
            operands[kept++] = operands[k];
    int place = kept;
    for (; place > 0 && operands[place - 1]->id > operand->id; place--)
        operands[place] = operands[place - 1];
    operands[place] = operand;
    return kept + 1;
}

static bool are_opposite(Sym a, Sym b)
{
    bool simple = a->kind == SYM_NONNEGATIVE || a->kind == SYM_IS_ZERO;
    return simple && sym_is_condition(b) && sym_not(a) == b;
}

static Sym simplify_extremum(SymKind kind, Sym a, Sym b)
{
    int count = a->kind == kind ? a->count : 1, added = b->kind == kind ? b->count : 1;
    Sym operands[count + added];
    for (int k = 0; k < count; k++)
        operands[k] = a->kind == kind ? a->operands[k] : a;
    for (int k = 0; k < added; k++)
        count = include_operand(kind, operands, count, b->kind == kind ? b->operands[k] : b);
    if (count == 1)
        return operands[0];
    Sym result = sym_intern(a->table, kind, 0, operands, NULL, count);
    for (int i = 0; i < result->count && sym_is_logical(result); i++)
        for (int j = 0; j < result->count; j++)
            if (are_opposite(result->operands[i], result->operands[j]))
                return sym_constant(a->table, kind == SYM_MAXIMUM);
    return result;
}

static Sym extremum(SymKind kind, Sym a, Sym b)
{
    if (a == b)
        return a;
    Sym first = a->id < b->id ? a : b, second = a->id < b->id ? b : a;
    void **slot = sym_memo(kind == SYM_MINIMUM ? MEMO_MINIMUM : MEMO_MAXIMUM, first, second->id);
    uint64_t overflows = a->table->overflows;
    return *slot ? *slot : sym_remember(slot, simplify_extremum(kind, first, second), overflows);
}

Sym sym_minimum(Sym a, Sym b)
{
    return extremum(SYM_MINIMUM, a, b);
}

Sym sym_maximum(Sym a, Sym b)
{
    return extremum(SYM_MAXIMUM, a, b);
}

Sym sym_and(Sym a, Sym b)
{
    return sym_minimum(a, b);
}

Sym sym_or(Sym a, Sym b)
{
    return sym_maximum(a, b);
}

Sym sym_select(Sym condition, Sym when_true, Sym when_false)
{
    if (sym_is_constant(condition))
        return condition->value ? when_true : when_false;
    Sym difference = sym_subtract(when_true, when_false);
    /* A choice of the larger or the smaller keeps its range as a maximum or a minimum. */
    if (condition->kind == SYM_NONNEGATIVE) {
        Sym tested = condition->operands[0], strict = polynomial_add_int(tested, 1);
        if (difference == tested || difference == strict)
            return sym_maximum(when_true, when_false);
        if (negated(difference) == tested || negated(difference) == strict)
            return sym_minimum(when_true, when_false);
    }
    return sym_add(when_false, sym_multiply(condition, difference));
}
