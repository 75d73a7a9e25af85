/* The values of a plan's integer expressions, and the guards on them. */
#ifndef FXC_RUNTIME_SIZES_H
#define FXC_RUNTIME_SIZES_H

#include "common.h"

#pragma GCC visibility push(hidden)

typedef struct {
    const PlanEntry *entry;
    const PlanVariant *variant;
    int64_t *values;
    bool *overflowed;  /* an error only where the value is used: a launch that is skipped may need more than 64 bits */
    uint64_t revision; /* counts the evaluations of everything */
    uint64_t changes;  /* counts those, each setting of a late symbol, and each placing in an arena */
    bool accepted;     /* the values belong to inputs that passed the guards */
} Sizes;

/* Afterwards the constant expressions have their values. */
FxcStatus fxc_sizes_create(Sizes *sizes, const PlanEntry *entry, const PlanVariant *variant, FxcError *error);
void fxc_sizes_destroy(Sizes *sizes);

void fxc_sizes_evaluate(Sizes *sizes);
void fxc_sizes_set_late(Sizes *sizes, const PlanSymbol *symbol, int64_t value);
FxcStatus fxc_sizes_too_large(FxcError *error);

static inline FxcStatus fxc_sizes_get(const Sizes *sizes, int32_t index, int64_t *value, FxcError *error)
{
    *value = sizes->values[index];
    return sizes->overflowed[index] ? fxc_sizes_too_large(error) : FXC_OK;
}

/* A buffer of a branch that is not taken may have a size below zero. */
static inline FxcStatus fxc_sizes_get_bytes(const Sizes *sizes, int32_t index, size_t *bytes, FxcError *error)
{
    int64_t value;
    TRY(fxc_sizes_get(sizes, index, &value, error));
    *bytes = value > 0 ? (size_t)value : 0;
    return FXC_OK;
}

/* Checks the inputs' types and ranks and, if their sizes are new, evaluates everything and checks the guards. */
FxcStatus fxc_guards_check(Sizes *sizes, const FxcTensor *inputs, FxcError *error);
/* Appends ", where n = 3 (input 'x', dimension 0) and ..." to the message. */
void fxc_guards_explain(const Sizes *sizes, const PlanFormula *formula, FxcError *error);
/* Appends "at most 64, got 99". */
void fxc_guards_explain_range(const PlanSymbol *symbol, int64_t value, FxcError *error);

#pragma GCC visibility pop

#endif
