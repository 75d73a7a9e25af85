/* What the files of the symbolic engine share.
 *
 * An expression is a polynomial over atoms: the nodes that are not constants, sums or products. Rewrites are sound
 * whatever a proof answers, so every search here may give up. */
#ifndef FXC_IR_SYM_INTERNAL_H
#define FXC_IR_SYM_INTERNAL_H

#include "ir/sym/sym.h"
#include "lib/base/map.h"

enum { SAMPLE_COUNT = 3, MAXIMUM_NESTING = 48, MAXIMUM_DEGREE = 64, MAXIMUM_TERMS = 2048, INLINE_TERMS = 16 };

enum { RECENT_BITS = 8 };

typedef enum { SIDE_LOWER, SIDE_UPPER } Side;
typedef enum { PROOF_UNTRIED, PROOF_FOUND, PROOF_NOT_FOUND } ProofState;

typedef struct {
    double minimum, maximum;
} RealRange;

/* A node with what is remembered about it. */
typedef struct {
    struct SymNode node;
    /* Its values at a few points where all variables are in range: most false claims fail at one of them. */
    int64_t samples[SAMPLE_COUNT];
    unsigned valid_samples;
    ProofState nonnegative;
    bool bounded[2];
    Sym bounds[2];
    Sym recombined;
    RealRange reals; /* of a function that gives a float */
    int64_t typical, likely, factor;
    uint64_t visit; /* the walk that last saw it, and the value that walk left */
    int64_t visit_value;
    uint64_t written; /* the same for a SymWriter */
    int written_number;
} SymEntry;

struct SymTable {
    Arena *arena;
    Map nodes, results, substitutions;
    LIST(int64_t) key;               /* scratch space */
    LIST(struct Term *) spare_terms; /* arrays of MAXIMUM_TERMS that no sum in the making holds */
    SymList by_id;
    int fresh_count, substitution_count;
    int nesting; /* of rewrites and proofs that call each other */
    /* Counted, so that a step can tell that it overflowed. An optional step then puts the count back and gives up. */
    uint64_t overflows;
    uint64_t visits;
    Sym zero, one;
    Sym recent[1 << RECENT_BITS]; /* constants and indices, which are asked for all the time, ahead of `nodes` */
};

static inline SymEntry *sym_entry(Sym a)
{
    return (SymEntry *)a;
}

static inline Side side_opposite(Side side)
{
    return side == SIDE_LOWER ? SIDE_UPPER : SIDE_LOWER;
}

/* table.c */

Sym sym_intern(SymTable *table, SymKind kind, int64_t value, const Sym *operands, const int64_t *coefficients,
               int count);

typedef enum {
    MEMO_ADD,
    MEMO_SUBTRACT,
    MEMO_MULTIPLY,
    MEMO_DIVMOD,
    MEMO_MINIMUM,
    MEMO_MAXIMUM,
    MEMO_NONNEGATIVE,
    MEMO_IS_ZERO,
    MEMO_NOT,
    MEMO_SUBSTITUTE,
} Memo;

/* Where the result of an operation on `a` and the thing numbered `other` is kept. */
void **sym_memo(Memo operation, Sym a, int other);
/* Keeps the result unless anything overflowed since the count was `overflows`: a hit would not say so again. */
Sym sym_remember(void **slot, Sym result, uint64_t overflows);

/* substitute.c */

/* An expression of the kind, value and coefficients of `a`, with other operands. */
Sym sym_rebuild(Sym a, const Sym *operands);

/* function.c */

int64_t function_value(Sym node, int64_t a, int64_t b); /* INT64_MAX if it has none */
SymRange function_range(SymEntry *entry);

/* value.c */

int64_t integer_floor_divide(int64_t a, int64_t b);
int64_t integer_floor_modulo(int64_t a, int64_t b);
/* Fills in the range, the samples, the typical value and the known factor from those of the operands. */
void sym_measure(SymEntry *entry);
/* Whether a rewrite may divide or compare `a` plus or minus `added`, where the expression had `a`. The host checks its
 * arithmetic for overflow. A kernel does not, and may have chosen 32 bits by what it held before the rewrite. */
bool sym_may_grow(Sym a, Sym added);

/* polynomial.c: these treat atoms as opaque. */

typedef struct Term {
    Sym monomial; /* an atom or a product; the constant 1 only from polynomial_term */
    int64_t coefficient;
} Term;

/* A sum being built. It points into itself, so it is never copied, and is not used after terms_finish. */
typedef struct {
    SymTable *table;
    int64_t constant;
    int count;
    Term *items;
    Term storage[INLINE_TERMS];
} Terms;

void terms_start(Terms *terms, SymTable *table);
void terms_add(Terms *terms, Sym a, int64_t coefficient);
Sym terms_finish(Terms *terms);

/* Terms are numbered from 0; the one at polynomial_count(a) is the constant, which may be 0. */
int polynomial_count(Sym a);
Term polynomial_term(Sym a, int position);
int64_t polynomial_constant(Sym a);
int monomial_degree(Sym monomial);
Sym monomial_factor(Sym monomial, int position);

Sym polynomial_add(Sym a, Sym b, int64_t b_coefficient);
Sym polynomial_add_int(Sym a, int64_t b);
Sym polynomial_scale(Sym a, int64_t coefficient);
Sym polynomial_multiply(Sym a, Sym b);
/* a == quotient * divisor + remainder, where the divisor's leading term divides no term of the remainder. */
void polynomial_divide(Sym a, Sym divisor, Sym *quotient, Sym *remainder);
Sym polynomial_divide_exactly(Sym a, Sym divisor); /* or NULL */
/* a == multiplier * atom + rest, where no term of the rest has the atom as a factor. */
void polynomial_split(Sym a, Sym atom, Sym *multiplier, Sym *rest);
/* The greatest single term, with a positive coefficient, that divides every term of both. */
Sym polynomial_common_term(Sym a, Sym b);
/* The coefficients' greatest common divisor, leaving out the constant. */
int64_t polynomial_content(Sym a);
/* a // content: for any a, that is nonnegative exactly when a is. */
Sym polynomial_primitive(Sym a);

/* recombine.c */

/* Joins quotients and remainders that a sum holds side by side. */
Sym sym_recombine(Sym sum);

/* prove.c: each may assume that the index variables of `context` exist, so that their extents are positive. */

bool sym_proves_nonnegative_in(Sym a, Sym context);
bool sym_proves_positive_in(Sym a, Sym context);
bool sym_proves_nonzero_in(Sym a, Sym context);
bool sym_proves_ordered(Sym low, Sym high); /* low <= high */
/* The atom to replace first when bounding `a`: outermost first, and those with index variables before the others. */
Sym sym_outermost_atom(Sym a);

/* bounds.c */

Sym sym_bound(Sym a, Side side);
Sym sym_range_bound(Sym a, Side side); /* a constant, or NULL */

#endif
