/* What the parts of the lowering share. */
#ifndef FXC_CODEGEN_LOWER_STATE_H
#define FXC_CODEGEN_LOWER_STATE_H

#include "codegen/lower/lower.h"
#include "ir/kir/instruction.h"

static inline bool range_fits_32_bits(Sym value)
{
    return value->range.minimum > -SMALL_INDEX_LIMIT && value->range.maximum < SMALL_INDEX_LIMIT;
}

typedef struct LoweringState {
    Map variables; /* the schedule's index variables, to their values */
    Map scalars;   /* host expressions, to their parameters */
    Map pointers;
    SymList facts;    /* the assumed conditions, split at each "and" */
    Sym fits_32_bits; /* kernel_fits_32_bits */
    bool narrow;      /* and it holds */
    Point *origin;    /* binds nothing */
} LoweringState;

/* Conditions that must all hold, sorted by whether they differ between lanes. NULL is true. */
typedef struct {
    KirValue scalar, vector;
    KirValue any; /* whether they hold in some lane */
} LaneMask;

struct Point {
    Lowering *lowering;
    Point *parent;
    int parent_lane; /* the one lane of its parent that it is, or -1 */
    int lanes;
    Sym lane; /* NULL when there is one */
    SymList axes, positions;
    SymList rebound; /* axes that the parent has at another position */
    SymList conditions;
    int unrolled; /* how many copies of this point the folds around it make */
    Map values, syms, substituted;
};

static inline const LoweringRules *lowering_rules(const Lowering *lowering)
{
    return lowering->target->backend->lowering;
}

static inline bool has_simd(const Lowering *lowering)
{
    return kir_rules(lowering->function)->has_simd;
}

/* The parameter that holds a host expression, even a constant one. */
KirValue lower_argument(Lowering *lowering, Sym value);
KirValue lower_error_word(Lowering *lowering);

/* Appends the operands of an "and", or else the condition itself; nothing for the constant 1. */
void split_conjunction(Arena *arena, Sym condition, SymList *parts);

/* From here on, a Sym has had the point's positions substituted. */

KirValue evaluate_sym(Point *point, Sym value, DType dtype);
KirValue evaluate_condition(Point *point, Sym condition);
/* The cheapest type that holds an index, if it is computed with that many lanes. */
DType index_dtype_for(const Point *point, Sym value, int lanes);

/* NULL unless the variable is a lookup's. */
const Expression *lookup_value(const Kernel *kernel, Sym variable);
/* Whether it may differ between lanes. Evaluates the lookups inside. */
bool sym_varies(Point *point, Sym value);
/* Whether value == first + stride * lane for a constant stride, with `first` the same in all lanes. */
bool split_lanes(Point *point, Sym value, Sym *first, int64_t *stride);

/* The point's masks together with `valid`, which may be NULL. */
LaneMask lane_mask(Point *point, Sym valid);
/* The conjunction of two masks, either of which may be NULL. */
KirValue both_masks(KirValue a, KirValue b);

KirValue lower_applied(Point *point, const Expression *expression, const KirValue *operands);

#endif
