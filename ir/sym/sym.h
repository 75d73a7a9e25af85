/* Symbolic integers: sizes, guards and kernel indices.
 *
 * Every constructor returns a canonical, simplified, interned expression, so `==` on two Syms proves them equal.
 * Division floors and a remainder has the divisor's sign, as in Python; dividing by zero gives zero. A condition
 * is an integer that is 0 or 1. A rewrite fires only when its precondition follows from the ranges of the
 * variables, and the runtime enforces exactly those ranges. */
#ifndef FXC_IR_SYM_SYM_H
#define FXC_IR_SYM_SYM_H

#include <stdbool.h>

#include "lib/base/list.h"
#include "lib/base/text.h"
#include "runtime/size_functions.h"

typedef struct SymTable SymTable;
typedef const struct SymNode *Sym;
typedef LIST(Sym) SymList;

typedef enum {
    SYM_CONSTANT,    /* value */
    SYM_SYMBOL,      /* symbol: a variable that the host knows before a kernel starts */
    SYM_INDEX,       /* a variable in [0, operands[0]) that differs from element to element; value is its position */
    SYM_SUM,         /* value + the sum of coefficients[k] * operands[k]; no operand is a sum or a constant */
    SYM_PRODUCT,     /* of two or more operands, none of them a sum, a product or a constant */
    SYM_DIVIDE,      /* operands[0] // operands[1] */
    SYM_MODULO,      /* operands[0] % operands[1] */
    SYM_MINIMUM,     /* of two or more operands; "and" for conditions */
    SYM_MAXIMUM,     /* of two or more operands; "or" for conditions */
    SYM_NONNEGATIVE, /* operands[0] >= 0 */
    SYM_IS_ZERO,     /* operands[0] == 0 */
    SYM_SCALE,       /* trunc(operands[0] * factor) in double; value holds the factor's bits */
    SYM_FUNCTION,    /* the SizeFunction in value, of one or two operands that hold no index variable */
} SymKind;

/* INT64_MIN and INT64_MAX stand for no bound. */
typedef struct {
    int64_t minimum, maximum;
} SymRange;

/* Indices below this in size can be added to each other in 32 bits. */
enum { SMALL_INDEX_LIMIT = 1 << 30 };

typedef struct {
    const char *name;
    SymRange range;
    int64_t typical; /* the example's value, for reports and for benchmarks */
    bool late;       /* set while the plan runs (a loop counter, a value read from data), not by the inputs' sizes */
    Sym definition;  /* when not NULL, the host computes the symbol from other symbols */
    int64_t likely;  /* 0 to derive it; see sym_likely */
} Symbol;

struct SymNode {
    SymKind kind;
    int id; /* in order of creation, so operands come first */
    SymTable *table;
    int64_t value;
    const Symbol *symbol;
    int count;
    const Sym *operands;
    const int64_t *coefficients;
    SymRange range;
    uint64_t indices; /* a bit for each index variable inside, by position modulo 64; 0 means host-computable */
    bool symbolic;    /* holds a symbol, if only in the extent of an index */
    bool late;        /* holds a late symbol */
    int tree_size;    /* with shared parts counted each time, and a variable as 1; saturates */
};

SymTable *sym_table_create(Arena *arena);
Arena *sym_table_arena(const SymTable *table);
/* Whether a constant or coefficient has left 64 bits. Results are then meaningless, and the model must be refused. */
bool sym_table_overflowed(const SymTable *table);
/* For a step whose result may be dropped: take the count before it. */
uint64_t sym_overflow_count(const SymTable *table);
/* Whether nothing overflowed since the count was `overflows`. Forgets it if something did. */
bool sym_attempt_fits(SymTable *table, uint64_t overflows);

Sym sym_constant(SymTable *table, int64_t value);
/* A new symbol, distinct from every other whatever its name. It stays a symbol even if its range is one value. */
Sym sym_symbol(SymTable *table, Symbol symbol);

/* An index variable is identified by its position and extent, and is the constant 0 when the extent is 1.
 * Positions below SYM_FIRST_FRESH_POSITION name the dimensions of a tensor; sym_fresh_index takes an unused one. */
enum { SYM_FIRST_FRESH_POSITION = 128 };
Sym sym_index(int position, Sym extent);
Sym sym_fresh_index(Sym extent);
/* Has sym_fresh_index go on as if it had taken `used` positions, and returns how many it had. Pieces of work that never
 * mix their indices then share expressions and their simplifications, wherever they are alike. */
int sym_restart_indices(SymTable *table, int used);
Sym sym_extent(Sym index); /* also takes that constant 0, and gives 1 */

Sym sym_add(Sym a, Sym b);
Sym sym_subtract(Sym a, Sym b);
Sym sym_multiply(Sym a, Sym b);
Sym sym_divide(Sym a, Sym b);
Sym sym_modulo(Sym a, Sym b);
void sym_divmod(Sym a, Sym b, Sym *quotient, Sym *remainder);
Sym sym_divide_by_positive(Sym a, Sym b); /* where a guard keeps b from 0, which its range may admit */
Sym sym_divide_up(Sym a, Sym b);          /* the ceiling, for b > 0 */
Sym sym_minimum(Sym a, Sym b);
Sym sym_maximum(Sym a, Sym b);
Sym sym_scale(Sym a, double factor);
Sym sym_power(Sym base, Sym exponent); /* a negative exponent counts as an overflow */

/* A float is a Sym that holds the bits of a double, which only a function that takes reals may read. `b` is NULL for a
 * function of one operand. */
Sym sym_real(SymTable *table, double value);
Sym sym_function(SizeFunction function, Sym a, Sym b);
bool sym_function_takes_reals(SizeFunction function);
bool sym_function_gives_real(SizeFunction function);
/* In Python: an operator such as "**", or a name such as "math.sqrt". */
const char *sym_function_spelling(SizeFunction function);

Sym sym_add_int(Sym a, int64_t b);
Sym sym_multiply_int(Sym a, int64_t b);
Sym sym_divide_int(Sym a, int64_t b);
Sym sym_modulo_int(Sym a, int64_t b);
Sym sym_divide_up_int(Sym a, int64_t b);

Sym sym_equal(Sym a, Sym b);
Sym sym_less(Sym a, Sym b);
Sym sym_less_equal(Sym a, Sym b);
Sym sym_not(Sym condition);
Sym sym_and(Sym a, Sym b);
Sym sym_or(Sym a, Sym b);
Sym sym_select(Sym condition, Sym when_true, Sym when_false);

Sym sym_product(SymTable *table, const Sym *factors, int count);
/* Row-major: the position of `indices` within `sizes`, and the way back. */
Sym sym_flatten(SymTable *table, const Sym *indices, const Sym *sizes, int rank);
void sym_unflatten(Sym position, const Sym *sizes, int rank, Sym *indices);

/* Replaces the variables all at once, also inside the extents of index variables, and simplifies again.
 * A constant in `variables` is ignored. */
Sym sym_substitute(Sym expression, const Sym *variables, const Sym *replacements, int count);

bool sym_is_constant(Sym a); /* then a->value is it */
bool sym_is(Sym a, int64_t value);
bool sym_is_condition(Sym a);
bool sym_is_logical(Sym a); /* an "and" or an "or" */
/* As a tree, an expression can be exponentially larger than it is in memory. A search that does not remember where it
 * has been gives up on one of these. */
bool sym_is_vast(Sym a);
double sym_scale_factor(Sym scale);
bool sym_depends_on(Sym expression, Sym variable);
/* Appends the index variables inside that `list` does not hold yet. */
void sym_collect_indices(Sym expression, SymList *list);

/* False means "not proved". Proofs may take every index variable to be within its extent. */
bool sym_proves(Sym condition);
bool sym_proves_nonnegative(Sym a);
bool sym_proves_multiple(Sym a, Sym divisor);
/* A constant that is proved to divide `a`: 1 at worst, and 0 for the constant 0. */
int64_t sym_known_factor(Sym a);
/* Expressions without index variables that bound `a` wherever its variables are in range; NULL if none is found. */
Sym sym_lower_bound(Sym a);
Sym sym_upper_bound(Sym a);

/* Whether expression == stride * variable + rest, where neither holds the variable. */
bool sym_split_linear(Sym expression, Sym variable, Sym *stride, Sym *rest);
/* The sum of the terms that hold no index variable. */
Sym sym_host_part(Sym expression);

/* `value_of` gives each symbol that has no definition, and each index variable. */
int64_t sym_evaluate(Sym expression, int64_t (*value_of)(Sym variable, void *context), void *context);
/* With every symbol at its typical value and every index variable at 0; saturates. */
int64_t sym_typical(Sym expression);
/* The same at the sizes that code is tuned for. People export from a tiny example and run at any size, so a small free
 * size counts as a moderate one. This steers choices of speed, never of correctness. */
int64_t sym_likely(Sym expression);

/* In Python's syntax, as the size expressions of a .graph file; index variables are i0, i1, ... by position.
 * The first two are for people, and leave out a vast expression. */
void sym_print(Text *text, Sym expression);
const char *sym_string(Sym expression);
const char *sym_whole_string(Sym expression);

/* Of the magnitudes; 0 for two zeros. */
int64_t integer_gcd(int64_t a, int64_t b);

#endif
