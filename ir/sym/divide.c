/* Floor division and modulo. Each rule gives both, so that the two always fit together again. */
#include "ir/sym/internal.h"

enum { MAXIMUM_CANDIDATES = 24 };

typedef struct {
    Sym quotient, remainder; /* both NULL when a rule does not apply */
} Division;

static Division divide(Sym a, Sym divisor);

static Sym atom(SymKind kind, Sym a, Sym divisor)
{
    Sym node = sym_intern(a->table, kind, 0, (Sym[]){a, divisor}, NULL, 2);
    return node->range.minimum == node->range.maximum ? sym_constant(a->table, node->range.minimum) : node;
}

/* a == quotient * divisor + remainder as polynomials; a constant divisor also reduces the constant term. */
static Division take_multiples(Sym a, Sym divisor)
{
    Division parts;
    polynomial_divide(a, divisor, &parts.quotient, &parts.remainder);
    if (sym_is_constant(divisor)) {
        int64_t whole = integer_floor_divide(polynomial_constant(parts.remainder), divisor->value);
        parts.quotient = polynomial_add_int(parts.quotient, whole);
        parts.remainder = polynomial_add(parts.remainder, sym_constant(a->table, whole), -divisor->value);
    }
    return parts;
}

/* a // d => q  and  a % d => a - q*d,  provided 0 <= a - q*d < d for a constant q. */
static Division within_one_period(Sym a, Sym divisor, Sym context)
{
    /* Any point gives the only q that can work. */
    const SymEntry *top = sym_entry(a), *bottom = sym_entry(divisor);
    unsigned valid = top->valid_samples & bottom->valid_samples & sym_entry(context)->valid_samples;
    int64_t quotient = 0;
    bool seen = false;
    for (int s = 0; s < SAMPLE_COUNT; s++) {
        if (!(valid >> s & 1))
            continue;
        int64_t here = integer_floor_divide(top->samples[s], bottom->samples[s]);
        if (seen && here != quotient)
            return (Division){0};
        quotient = here;
        seen = true;
    }
    if (quotient == INT64_MIN)
        return (Division){0};
    uint64_t overflows = a->table->overflows;
    Sym rest = polynomial_add(a, divisor, -quotient);
    Sym room = polynomial_add_int(polynomial_add(divisor, rest, -1), -1);
    if (sym_attempt_fits(a->table, overflows) && sym_proves_nonnegative_in(rest, context) &&
        sym_proves_nonnegative_in(room, context))
        return (Division){sym_constant(a->table, quotient), rest};
    return (Division){0};
}

typedef struct {
    Sym items[MAXIMUM_CANDIDATES];
    int count;
} Candidates;

static void propose(Candidates *candidates, Sym factor, Sym divisor)
{
    if (factor == divisor || sym_is(factor, 1) || candidates->count == MAXIMUM_CANDIDATES)
        return;
    for (int k = 0; k < candidates->count; k++)
        if (candidates->items[k] == factor)
            return;
    candidates->items[candidates->count++] = factor;
}

/* Factors of the divisor that some terms of `a` share. */
static void find_shared_factors(Sym a, Sym divisor, Candidates *candidates)
{
    for (int k = 0; k < polynomial_count(a); k++) {
        Term term = polynomial_term(a, k);
        propose(candidates, polynomial_common_term(polynomial_scale(term.monomial, term.coefficient), divisor),
                divisor);
    }
    for (int i = 1; i < candidates->count; i++)
        for (int j = 0; j < i; j++)
            propose(candidates, polynomial_common_term(candidates->items[i], candidates->items[j]), divisor);
    if (polynomial_count(divisor) + (polynomial_constant(divisor) != 0) < 2)
        return;
    /* A factor that is a sum shows as the stride of an index. */
    for (int k = 0; k < polynomial_count(a); k++) {
        Sym monomial = polynomial_term(a, k).monomial;
        for (int f = 0; f < monomial_degree(monomial); f++) {
            Sym stride, rest;
            if (!monomial_factor(monomial, f)->indices)
                continue;
            polynomial_split(a, monomial_factor(monomial, f), &stride, &rest);
            if (!sym_is_constant(stride) && polynomial_divide_exactly(divisor, stride))
                propose(candidates, stride, divisor);
        }
    }
}

/* (g*p + r) // (g*b) => p // b  and  (g*p + r) % (g*b) => g*(p % b) + r,  provided 0 <= r < g and b > 0. */
static Division cancel_shared_factor(Sym a, Sym divisor, Sym context)
{
    Candidates candidates = {.count = 0};
    find_shared_factors(a, divisor, &candidates);
    for (int k = 0; k < candidates.count; k++) {
        Sym factor = candidates.items[k], cofactor = polynomial_divide_exactly(divisor, factor);
        if (!cofactor || !sym_proves_positive_in(factor, context))
            continue;
        Division parts = take_multiples(a, factor), low = within_one_period(parts.remainder, factor, context);
        if (!low.quotient || !sym_proves_positive_in(cofactor, parts.quotient))
            continue;
        Division high = divide(sym_add(sym_recombine(parts.quotient), low.quotient), cofactor);
        return (Division){high.quotient, sym_add(sym_multiply(high.remainder, factor), low.remainder)};
    }
    return (Division){0};
}

/* (x % (d*b)) // d => (x // d) % b  and  (x % (d*b)) % d => x % d,  provided d > 0 and b > 0. */
static Division divide_remainder(Sym a, Sym divisor)
{
    if (a->kind != SYM_MODULO)
        return (Division){0};
    Sym cofactor = polynomial_divide_exactly(a->operands[1], divisor);
    if (!cofactor || !sym_proves_positive_in(cofactor, a))
        return (Division){0};
    Division inner = divide(a->operands[0], divisor);
    return (Division){sym_modulo(inner.quotient, cofactor), inner.remainder};
}

/* (x // c + y) // d => (x + c*y) // (c*d),  provided d >= 0, and c != 0 unless y is 0. NULL if there is no x // c. */
static Sym merge_quotients(Sym a, Sym divisor)
{
    for (int k = polynomial_count(a) - 1; k >= 0; k--) {
        Term term = polynomial_term(a, k);
        Sym inner = term.monomial;
        /* A size among indices stays whole, so that it can cancel. */
        if (inner->kind != SYM_DIVIDE || term.coefficient != 1 || (a->indices && !inner->indices))
            continue;
        Sym by = inner->operands[1], others = polynomial_add(a, inner, -1);
        if (!sym_is(others, 0) && !sym_proves_nonzero_in(by, a))
            continue;
        Sym added = sym_multiply(others, by);
        if (sym_may_grow(inner->operands[0], added))
            return sym_divide(sym_add(inner->operands[0], added), sym_multiply(by, divisor));
    }
    return NULL;
}

/* For an `a` that holds no multiple of the divisor. */
static Division divide_reduced(Sym a, Sym divisor, bool nonzero, Sym context)
{
    if (sym_is(a, 0))
        return (Division){a, a};
    Division result = within_one_period(a, divisor, context);
    if (result.quotient)
        return result;
    bool nonnegative = sym_proves_nonnegative_in(divisor, context);
    if (nonnegative && nonzero) {
        result = cancel_shared_factor(a, divisor, context);
        if (!result.quotient)
            result = divide_remainder(a, divisor);
        if (result.quotient)
            return result;
    }
    Sym quotient = nonnegative ? merge_quotients(a, divisor) : NULL;
    if (!quotient)
        quotient = atom(SYM_DIVIDE, a, divisor);
    if (nonzero && sym_is_constant(quotient))
        return (Division){quotient, sym_subtract(a, sym_multiply(quotient, divisor))};
    return (Division){quotient, atom(SYM_MODULO, a, divisor)};
}

static Division simplify(Sym a, Sym divisor)
{
    if (divisor->range.maximum < 0) {
        Division mirrored = divide(polynomial_scale(a, -1), polynomial_scale(divisor, -1));
        return (Division){mirrored.quotient, polynomial_scale(mirrored.remainder, -1)};
    }
    /* (q*d + r) // d => q + r // d  and  (q*d + r) % d => r % d,  provided d != 0. */
    if (!sym_proves_nonzero_in(divisor, a))
        return divide_reduced(a, divisor, false, a);
    Division parts = take_multiples(a, divisor);
    Division rest = divide_reduced(sym_recombine(parts.remainder), divisor, true, a);
    return (Division){sym_recombine(polynomial_add(parts.quotient, rest.quotient, 1)), sym_recombine(rest.remainder)};
}

static Division divide(Sym a, Sym divisor)
{
    SymTable *table = a->table;
    if (sym_is(divisor, 1))
        return (Division){a, table->zero};
    if (sym_is(divisor, 0) || sym_is(a, 0))
        return (Division){table->zero, table->zero};
    if (sym_is_constant(a) && sym_is_constant(divisor)) {
        table->overflows += a->value == INT64_MIN && divisor->value == -1;
        return (Division){sym_constant(table, integer_floor_divide(a->value, divisor->value)),
                          sym_constant(table, integer_floor_modulo(a->value, divisor->value))};
    }
    void **slot = sym_memo(MEMO_DIVMOD, a, divisor->id);
    if (*slot)
        return *(Division *)*slot;

    Division result = {0};
    uint64_t overflows = table->overflows;
    if (table->nesting < MAXIMUM_NESTING) {
        table->nesting++;
        result = simplify(a, divisor);
        table->nesting--;
    }
    if (!sym_attempt_fits(table, overflows) || !result.quotient) {
        result.quotient = atom(SYM_DIVIDE, a, divisor);
        result.remainder = atom(SYM_MODULO, a, divisor);
    }
    *slot = COPY_ARRAY(table->arena, Division, &result, 1);
    return result;
}

Sym sym_divide(Sym a, Sym b)
{
    return divide(a, b).quotient;
}

Sym sym_modulo(Sym a, Sym b)
{
    return divide(a, b).remainder;
}

void sym_divmod(Sym a, Sym b, Sym *quotient, Sym *remainder)
{
    Division result = divide(a, b);
    *quotient = result.quotient;
    *remainder = result.remainder;
}

bool sym_proves_multiple(Sym a, Sym divisor)
{
    if (sym_is_constant(divisor) && divisor->value && integer_floor_modulo(sym_known_factor(a), divisor->value) == 0)
        return true;
    if (polynomial_divide_exactly(a, divisor))
        return true;
    return sym_proves_nonzero_in(divisor, a) && sym_is(sym_modulo(a, divisor), 0);
}
