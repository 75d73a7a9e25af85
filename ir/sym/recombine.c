/* Undoes divisions whose parts meet again in a sum, as when a reshape's coordinates become an offset. */
#include "ir/sym/internal.h"

enum { MAXIMUM_REMAINDERS = 32, LONGEST_SEARCHED_SUM = 128 };

static int find_remainders(Sym sum, Sym *remainders)
{
    int count = 0;
    for (int k = 0; k < sum->count; k++) {
        for (int f = 0; f < monomial_degree(sum->operands[k]); f++) {
            Sym factor = monomial_factor(sum->operands[k], f);
            bool wanted = factor->kind == SYM_MODULO && count < MAXIMUM_REMAINDERS;
            for (int seen = 0; wanted && seen < count; seen++)
                wanted = remainders[seen] != factor;
            if (wanted)
                remainders[count++] = factor;
        }
    }
    return count;
}

/* a - part, if terms cancel; otherwise NULL. */
static Sym take_out(Sym a, Sym part)
{
    Sym rest = polynomial_add(a, part, -1);
    return polynomial_count(rest) < polynomial_count(a) ? rest : NULL;
}

/* Both rules hold under any common multiplier, provided d != 0. NULL if neither applies. */
static Sym join(Sym sum, Sym remainder, const Sym *remainders, int count)
{
    Sym x = remainder->operands[0], divisor = remainder->operands[1], multiplier, rest;
    polynomial_split(sum, remainder, &multiplier, &rest);
    if (sym_is_constant(rest) || !sym_proves_nonzero_in(divisor, sum))
        return NULL;
    Sym quotient = sym_divide(x, divisor), stride = polynomial_multiply(multiplier, divisor);

    /* (x // d)*d + x % d => x */
    Sym others = take_out(rest, polynomial_multiply(stride, quotient));
    if (others)
        return polynomial_add(others, polynomial_multiply(multiplier, x), 1);

    /* ((x // d + y) % b)*d + x % d => (x + y*d) % (d*b),  provided b > 0 */
    for (int k = 0; k < count; k++) {
        Sym high = remainders[k], period = high->operands[1];
        Sym shift = high == remainder ? NULL : take_out(high->operands[0], quotient);
        others = shift ? take_out(rest, polynomial_multiply(stride, high)) : NULL;
        if (!others || !sym_proves_positive_in(period, sum))
            continue;
        Sym added = sym_multiply(shift, divisor);
        if (!sym_may_grow(x, added))
            continue;
        Sym whole = sym_modulo(sym_add(x, added), sym_multiply(divisor, period));
        return polynomial_add(others, polynomial_multiply(multiplier, whole), 1);
    }
    return NULL;
}

Sym sym_recombine(Sym sum)
{
    SymTable *table = sum->table;
    SymEntry *entry = sym_entry(sum);
    if (entry->recombined)
        return entry->recombined;
    if (sum->kind != SYM_SUM || sum->count < 2 || sum->count > LONGEST_SEARCHED_SUM ||
        table->nesting >= MAXIMUM_NESTING)
        return sum;

    entry->recombined = sum;
    Sym remainders[MAXIMUM_REMAINDERS];
    int count = find_remainders(sum, remainders);
    table->nesting++;
    for (int k = 0; k < count; k++) {
        uint64_t overflows = table->overflows;
        Sym joined = join(sum, remainders[k], remainders, count);
        if (sym_attempt_fits(table, overflows) && joined) {
            entry->recombined = sym_recombine(joined);
            break;
        }
    }
    table->nesting--;
    return entry->recombined;
}
