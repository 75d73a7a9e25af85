/* Polynomials over atoms. Terms and factors are kept in the order of their ids. */
#include <string.h>

#include "ir/sym/internal.h"

static int64_t checked_add(SymTable *table, int64_t a, int64_t b)
{
    int64_t sum;
    table->overflows += __builtin_add_overflow(a, b, &sum);
    return sum;
}

static int64_t checked_multiply(SymTable *table, int64_t a, int64_t b)
{
    int64_t product;
    table->overflows += __builtin_mul_overflow(a, b, &product);
    return product;
}

int polynomial_count(Sym a)
{
    return a->kind == SYM_SUM ? a->count : a->kind != SYM_CONSTANT;
}

int64_t polynomial_constant(Sym a)
{
    return a->kind == SYM_SUM || a->kind == SYM_CONSTANT ? a->value : 0;
}

Term polynomial_term(Sym a, int position)
{
    if (position == polynomial_count(a))
        return (Term){a->table->one, polynomial_constant(a)};
    return a->kind == SYM_SUM ? (Term){a->operands[position], a->coefficients[position]} : (Term){a, 1};
}

int monomial_degree(Sym monomial)
{
    return monomial->kind == SYM_PRODUCT ? monomial->count : monomial->kind != SYM_CONSTANT;
}

Sym monomial_factor(Sym monomial, int position)
{
    return monomial->kind == SYM_PRODUCT ? monomial->operands[position] : monomial;
}

static Sym monomial_create(SymTable *table, const Sym *factors, int count)
{
    if (count < 2)
        return count ? factors[0] : table->one;
    return sym_intern(table, SYM_PRODUCT, 0, factors, NULL, count);
}

static Sym monomial_multiply(Sym a, Sym b)
{
    int a_degree = monomial_degree(a), b_degree = monomial_degree(b);
    if (!a_degree || !b_degree)
        return a_degree ? a : b;
    if (a_degree + b_degree > MAXIMUM_DEGREE) {
        a->table->overflows++;
        return a;
    }
    Sym factors[MAXIMUM_DEGREE];
    for (int i = 0, j = 0, k = 0; k < a_degree + b_degree; k++) {
        bool from_a = j == b_degree || (i < a_degree && monomial_factor(a, i)->id < monomial_factor(b, j)->id);
        factors[k] = from_a ? monomial_factor(a, i++) : monomial_factor(b, j++);
    }
    return monomial_create(a->table, factors, a_degree + b_degree);
}

/* Writes the factors of `a` that `b` has too, or else those that it lacks. Returns how many. */
static int monomial_filter(Sym a, Sym b, bool shared, Sym *factors)
{
    int count = 0, b_degree = monomial_degree(b);
    for (int i = 0, j = 0; i < monomial_degree(a); i++) {
        Sym factor = monomial_factor(a, i);
        while (j < b_degree && monomial_factor(b, j)->id < factor->id)
            j++;
        bool matched = j < b_degree && monomial_factor(b, j) == factor;
        j += matched;
        if (matched == shared)
            factors[count++] = factor;
    }
    return count;
}

/* NULL unless exact. */
static Sym monomial_divide(Sym a, Sym b)
{
    Sym factors[MAXIMUM_DEGREE];
    int count = monomial_filter(a, b, false, factors);
    return count == monomial_degree(a) - monomial_degree(b) ? monomial_create(a->table, factors, count) : NULL;
}

/* By degree, then by the latest factors: an order that multiplication keeps, which makes long division end. */
static bool monomial_precedes(Sym a, Sym b)
{
    int degree = monomial_degree(a);
    if (degree != monomial_degree(b))
        return degree < monomial_degree(b);
    while (degree--)
        if (monomial_factor(a, degree) != monomial_factor(b, degree))
            return monomial_factor(a, degree)->id < monomial_factor(b, degree)->id;
    return false;
}

void terms_start(Terms *terms, SymTable *table)
{
    terms->table = table;
    terms->constant = 0;
    terms->count = 0;
    terms->items = terms->storage;
}

/* A proof builds hundreds of sums, so the long ones take turns with a few arrays. */
static void terms_make_room(Terms *terms)
{
    SymTable *table = terms->table;
    terms->items = table->spare_terms.count ? table->spare_terms.items[--table->spare_terms.count]
                                            : NEW_ARRAY(table->arena, Term, MAXIMUM_TERMS);
    memcpy(terms->items, terms->storage, sizeof terms->storage);
}

static void terms_insert(Terms *terms, Sym monomial, int64_t coefficient)
{
    if (monomial->kind == SYM_CONSTANT) {
        terms->constant = checked_add(terms->table, terms->constant, coefficient);
        return;
    }
    int place = terms->count;
    while (place > 0 && terms->items[place - 1].monomial->id > monomial->id)
        place--;
    if (place > 0 && terms->items[place - 1].monomial == monomial) {
        Term *term = &terms->items[place - 1];
        term->coefficient = checked_add(terms->table, term->coefficient, coefficient);
        return;
    }
    if (terms->count == MAXIMUM_TERMS) {
        terms->table->overflows++;
        return;
    }
    if (terms->count == INLINE_TERMS)
        terms_make_room(terms);
    memmove(&terms->items[place + 1], &terms->items[place], (size_t)(terms->count++ - place) * sizeof(Term));
    terms->items[place] = (Term){monomial, coefficient};
}

static void terms_add_product(Terms *terms, Sym a, Term by)
{
    for (int k = 0; by.coefficient && k <= polynomial_count(a); k++) {
        Term term = polynomial_term(a, k);
        if (term.coefficient)
            terms_insert(terms, monomial_multiply(term.monomial, by.monomial),
                         checked_multiply(terms->table, term.coefficient, by.coefficient));
    }
}

void terms_add(Terms *terms, Sym a, int64_t coefficient)
{
    terms_add_product(terms, a, (Term){terms->table->one, coefficient});
}

Sym terms_finish(Terms *terms)
{
    Sym monomials[terms->count + 1];
    int64_t coefficients[terms->count + 1];
    int count = 0;
    for (int k = 0; k < terms->count; k++) {
        monomials[count] = terms->items[k].monomial;
        coefficients[count] = terms->items[k].coefficient;
        count += coefficients[count] != 0;
    }
    if (terms->items != terms->storage)
        PUSH(terms->table->arena, terms->table->spare_terms, terms->items);
    if (count == 0)
        return sym_constant(terms->table, terms->constant);
    if (count == 1 && coefficients[0] == 1 && terms->constant == 0)
        return monomials[0];
    return sym_intern(terms->table, SYM_SUM, terms->constant, monomials, coefficients, count);
}

Sym polynomial_add(Sym a, Sym b, int64_t b_coefficient)
{
    if (sym_is(b, 0) || b_coefficient == 0)
        return a;
    Terms terms;
    terms_start(&terms, a->table);
    terms_add(&terms, a, 1);
    terms_add(&terms, b, b_coefficient);
    return terms_finish(&terms);
}

Sym polynomial_add_int(Sym a, int64_t b)
{
    return polynomial_add(a, a->table->one, b);
}

Sym polynomial_scale(Sym a, int64_t coefficient)
{
    return coefficient == 1 ? a : polynomial_add(a->table->zero, a, coefficient);
}

Sym polynomial_multiply(Sym a, Sym b)
{
    if (sym_is_constant(a) || sym_is_constant(b))
        return sym_is_constant(a) ? polynomial_scale(b, a->value) : polynomial_scale(a, b->value);
    if (polynomial_count(a) * polynomial_count(b) > 4 * MAXIMUM_TERMS) {
        a->table->overflows++;
        return a;
    }
    Terms terms;
    terms_start(&terms, a->table);
    for (int k = 0; k <= polynomial_count(b); k++)
        terms_add_product(&terms, a, polynomial_term(b, k));
    return terms_finish(&terms);
}

static Term leading_term(Sym a)
{
    Term leading = polynomial_term(a, 0);
    for (int k = 1; k < polynomial_count(a); k++)
        if (monomial_precedes(leading.monomial, a->operands[k]))
            leading = polynomial_term(a, k);
    return leading;
}

/* The coefficient is 0 unless the division is exact. */
static Term term_divide(Term a, Term b)
{
    if (!a.coefficient || a.coefficient == INT64_MIN || a.coefficient % b.coefficient)
        return (Term){NULL, 0};
    Sym monomial = monomial_divide(a.monomial, b.monomial);
    return (Term){monomial, monomial ? a.coefficient / b.coefficient : 0};
}

void polynomial_divide(Sym a, Sym divisor, Sym *quotient, Sym *remainder)
{
    SymTable *table = a->table;
    uint64_t overflows = table->overflows;
    Term leading = leading_term(divisor);
    Terms whole, rest;
    terms_start(&whole, table);
    terms_start(&rest, table);
    terms_add(&rest, a, 1);
    while (leading.coefficient && table->overflows == overflows) {
        Term next = term_divide((Term){table->one, rest.constant}, leading);
        for (int k = 0; k < rest.count; k++) {
            Term candidate = term_divide(rest.items[k], leading);
            if (candidate.coefficient && (!next.coefficient || monomial_precedes(next.monomial, candidate.monomial)))
                next = candidate;
        }
        if (!next.coefficient)
            break;
        terms_insert(&whole, next.monomial, next.coefficient);
        terms_add_product(&rest, divisor, (Term){next.monomial, -next.coefficient});
    }
    bool fits = sym_attempt_fits(table, overflows);
    *quotient = fits ? terms_finish(&whole) : table->zero;
    *remainder = fits ? terms_finish(&rest) : a;
}

Sym polynomial_divide_exactly(Sym a, Sym divisor)
{
    Sym quotient, remainder;
    polynomial_divide(a, divisor, &quotient, &remainder);
    return sym_is(remainder, 0) ? quotient : NULL;
}

void polynomial_split(Sym a, Sym atom, Sym *multiplier, Sym *rest)
{
    Terms with, without;
    terms_start(&with, a->table);
    terms_start(&without, a->table);
    for (int k = 0; k <= polynomial_count(a); k++) {
        Term term = polynomial_term(a, k);
        Sym others = monomial_divide(term.monomial, atom);
        terms_insert(others ? &with : &without, others ? others : term.monomial, term.coefficient);
    }
    *multiplier = terms_finish(&with);
    *rest = terms_finish(&without);
}

static Term common_with(Term common, Sym a)
{
    for (int k = 0; k <= polynomial_count(a); k++) {
        Term term = polynomial_term(a, k);
        if (!term.coefficient)
            continue;
        Sym factors[MAXIMUM_DEGREE];
        int count = monomial_filter(term.monomial, common.coefficient ? common.monomial : term.monomial, true, factors);
        common = (Term){monomial_create(a->table, factors, count), integer_gcd(common.coefficient, term.coefficient)};
    }
    return common;
}

Sym polynomial_common_term(Sym a, Sym b)
{
    Term common = common_with(common_with((Term){a->table->one, 0}, a), b);
    return polynomial_scale(common.monomial, common.coefficient);
}

int64_t polynomial_content(Sym a)
{
    int64_t content = 0;
    for (int k = 0; k < polynomial_count(a); k++)
        content = integer_gcd(content, polynomial_term(a, k).coefficient);
    return content;
}

Sym polynomial_primitive(Sym a)
{
    int64_t content = polynomial_content(a);
    if (content <= 1)
        return a;
    Terms terms;
    terms_start(&terms, a->table);
    for (int k = 0; k <= polynomial_count(a); k++) {
        Term term = polynomial_term(a, k);
        terms_insert(&terms, term.monomial, integer_floor_divide(term.coefficient, content));
    }
    return terms_finish(&terms);
}
