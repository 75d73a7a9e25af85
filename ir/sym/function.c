/* Floats, powers and bit operations. Proofs take each as an atom, of which they know only the range. */
#include "ir/sym/internal.h"

bool sym_function_takes_reals(SizeFunction function)
{
    return function > FUNCTION_TO_REAL;
}

bool sym_function_gives_real(SizeFunction function)
{
    return function == FUNCTION_TO_REAL || function >= FUNCTION_ADD;
}

static bool is_rounding(SizeFunction function)
{
    return function >= FUNCTION_TRUNCATE && function <= FUNCTION_ROUND;
}

static bool is_function(Sym a, SizeFunction function)
{
    return a->kind == SYM_FUNCTION && a->value == function;
}

Sym sym_real(SymTable *table, double value)
{
    return sym_constant(table, bits_of_real(value));
}

Sym sym_function(SizeFunction function, Sym a, Sym b)
{
    SymTable *table = a->table;
    int64_t result;
    if (sym_is_constant(a) && (!b || sym_is_constant(b))) {
        table->overflows += size_function(function, a->value, b ? b->value : 0, &result);
        return sym_constant(table, result);
    }
    /* Exact for any size that memory can hold. */
    if (is_rounding(function) && is_function(a, FUNCTION_TO_REAL) && !a->late)
        return a->operands[0];
    bool commutes = function == FUNCTION_ADD || function == FUNCTION_MULTIPLY || function == FUNCTION_EQUAL;
    bool swaps = commutes && b && (sym_is_constant(a) || (!sym_is_constant(b) && b->id < a->id));
    return sym_intern(table, SYM_FUNCTION, function, (Sym[]){swaps ? b : a, swaps ? a : b}, NULL, b ? 2 : 1);
}

Sym sym_power(Sym base, Sym exponent)
{
    enum { LARGEST_EXPANDED = 63 };
    base->table->overflows += exponent->range.maximum < 0;
    if (!sym_is_constant(exponent) || exponent->value < 0 || exponent->value > LARGEST_EXPANDED)
        return sym_function(FUNCTION_INTEGER_POWER, base, exponent);
    Sym result = base->table->one;
    for (int k = 0; k < exponent->value; k++)
        result = sym_multiply(result, base);
    return result;
}

int64_t function_value(Sym node, int64_t a, int64_t b)
{
    int64_t result;
    return size_function((SizeFunction)node->value, a, b, &result) ? INT64_MAX : result;
}

/* ---- Ranges ---- */

static const RealRange ANY_REAL = {-INFINITY, INFINITY};

static RealRange real_range(Sym a)
{
    if (sym_is_constant(a) && !isnan(real_of_bits(a->value)))
        return (RealRange){real_of_bits(a->value), real_of_bits(a->value)};
    return a->kind == SYM_FUNCTION ? sym_entry(a)->reals : ANY_REAL;
}

/* Whether it takes its extremes at the corners of the ranges. */
static bool is_monotonic(SizeFunction function, RealRange x, RealRange y)
{
    switch (function) {
    case FUNCTION_ADD:
    case FUNCTION_SUBTRACT:
    case FUNCTION_MULTIPLY:
    case FUNCTION_MINIMUM:
    case FUNCTION_MAXIMUM:
    case FUNCTION_EXP: return true;
    case FUNCTION_DIVIDE: return y.minimum >= 0 && !signbit(y.minimum) && y.maximum > 0;
    case FUNCTION_POWER:
    case FUNCTION_SQRT:
    case FUNCTION_LOG2:
    case FUNCTION_LOG: return x.minimum >= 0;
    default: return false;
    }
}

static RealRange range_of_real(Sym node)
{
    SizeFunction function = (SizeFunction)node->value;
    if (function == FUNCTION_TO_REAL) {
        SymRange range = node->operands[0]->range;
        return (RealRange){range.minimum == INT64_MIN ? -INFINITY : (double)range.minimum,
                           range.maximum == INT64_MAX ? INFINITY : (double)range.maximum};
    }
    RealRange x = real_range(node->operands[0]), y = real_range(node->operands[node->count - 1]);
    if (!is_monotonic(function, x, y))
        return ANY_REAL;
    RealRange range = {INFINITY, -INFINITY};
    for (int corner = 0; corner < 4; corner++) {
        double value = real_function(function, corner / 2 ? x.maximum : x.minimum, corner % 2 ? y.maximum : y.minimum);
        value = isnan(value) ? 0 : value; /* 0 * inf, and the like: the other corners have the far end */
        range = (RealRange){fmin(range.minimum, value), fmax(range.maximum, value)};
    }
    return range;
}

static int64_t rounded_end(Sym node, double end, int64_t unbounded)
{
    int64_t result;
    return size_function((SizeFunction)node->value, bits_of_real(end), 0, &result) ? unbounded : result;
}

static SymRange range_of_power(SymRange base, SymRange exponent)
{
    SymRange range = {base.minimum < 0 ? INT64_MIN : 0, INT64_MAX};
    int64_t end;
    if (base.minimum >= 1 && !power_of_integers(base.minimum, exponent.minimum < 0 ? 0 : exponent.minimum, &end))
        range.minimum = end;
    if (base.minimum >= 1 && base.maximum < INT64_MAX && !power_of_integers(base.maximum, exponent.maximum, &end))
        range.maximum = end;
    return range;
}

SymRange function_range(SymEntry *entry)
{
    Sym node = &entry->node;
    SizeFunction function = (SizeFunction)node->value;
    SymRange x = node->operands[0]->range, y = node->operands[node->count - 1]->range;
    if (sym_function_gives_real(function)) {
        entry->reals = range_of_real(node);
        return (SymRange){INT64_MIN, INT64_MAX};
    }
    if (is_rounding(function)) {
        RealRange reals = real_range(node->operands[0]);
        return (SymRange){rounded_end(node, reals.minimum, INT64_MIN), rounded_end(node, reals.maximum, INT64_MAX)};
    }
    if (sym_function_takes_reals(function))
        return (SymRange){0, 1};
    if (function == FUNCTION_INTEGER_POWER)
        return range_of_power(x, y);
    return (SymRange){x.minimum >= 0 && y.minimum >= 0 ? 0 : INT64_MIN, INT64_MAX};
}
