/* The numbers behind an expression: its value, its range and its known factor. */
#include <string.h>

#include "ir/sym/internal.h"

__extension__ typedef __int128 Wide;

/* In ranges, a magnitude of this or more is no bound. */
static const Wide UNBOUNDED = (Wide)1 << 63;

static int64_t saturate(Wide value)
{
    if (value > INT64_MAX)
        return INT64_MAX;
    return value < INT64_MIN ? INT64_MIN : (int64_t)value;
}

static int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

int64_t integer_gcd(int64_t a, int64_t b)
{
    uint64_t x = a < 0 ? -(uint64_t)a : (uint64_t)a, y = b < 0 ? -(uint64_t)b : (uint64_t)b;
    while (y) {
        uint64_t rest = x % y;
        x = y;
        y = rest;
    }
    return (int64_t)(x > INT64_MAX ? x / 2 : x);
}

int64_t integer_floor_divide(int64_t a, int64_t b)
{
    if (b == 0 || b == -1)
        return saturate((Wide)a * b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t integer_floor_modulo(int64_t a, int64_t b)
{
    int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double sym_scale_factor(Sym scale)
{
    double factor;
    memcpy(&factor, &scale->value, sizeof factor);
    return factor;
}

static int64_t scaled(int64_t value, double factor)
{
    double product = (double)value * factor;
    if (product >= 0x1p63)
        return INT64_MAX;
    return product > -0x1p63 ? (int64_t)product : INT64_MIN;
}

/* Values. */

/* One step in computing a node: takes in operand `position`. The first step starts from the node's `value`. */
static int64_t absorb(Sym node, int position, int64_t so_far, int64_t operand)
{
    switch (node->kind) {
    case SYM_SUM: return saturate(so_far + (Wide)node->coefficients[position] * operand);
    case SYM_NONNEGATIVE: return operand >= 0;
    case SYM_IS_ZERO: return operand == 0;
    case SYM_SCALE: return scaled(operand, sym_scale_factor(node));
    default: break;
    }
    if (position == 0 && (node->kind != SYM_FUNCTION || node->count > 1))
        return operand;
    switch (node->kind) {
    case SYM_FUNCTION: return position ? function_value(node, so_far, operand) : function_value(node, operand, 0);
    case SYM_PRODUCT: return saturate((Wide)so_far * operand);
    case SYM_DIVIDE: return integer_floor_divide(so_far, operand);
    case SYM_MODULO: return integer_floor_modulo(so_far, operand);
    case SYM_MINIMUM: return smaller(so_far, operand);
    default: return larger(so_far, operand);
    }
}

typedef struct {
    int64_t (*value_of)(Sym variable, void *context);
    void *context;
    uint64_t visit;
} Evaluation;

static int64_t evaluate(const Evaluation *evaluation, Sym node)
{
    SymEntry *entry = sym_entry(node);
    if (entry->visit == evaluation->visit)
        return entry->visit_value;
    int64_t value = node->value;
    if (node->kind == SYM_SYMBOL && node->symbol->definition)
        value = evaluate(evaluation, node->symbol->definition);
    else if (node->kind == SYM_SYMBOL || node->kind == SYM_INDEX)
        value = evaluation->value_of(node, evaluation->context);
    else
        for (int k = 0; k < node->count; k++)
            value = absorb(node, k, value, evaluate(evaluation, node->operands[k]));
    entry->visit = evaluation->visit;
    entry->visit_value = value;
    return value;
}

int64_t sym_evaluate(Sym expression, int64_t (*value_of)(Sym variable, void *context), void *context)
{
    return evaluate(&(Evaluation){value_of, context, ++expression->table->visits}, expression);
}

int64_t sym_typical(Sym expression)
{
    return sym_entry(expression)->typical;
}

static int64_t clamp(int64_t value, SymRange range)
{
    return larger(range.minimum, smaller(value, range.maximum));
}

int64_t sym_likely(Sym expression)
{
    return sym_entry(expression)->likely;
}

/* Adding keeps the differences between sizes. */
static int64_t likely_value(const Symbol *symbol)
{
    enum { MODERATE_SIZE = 128 };
    if (symbol->likely || symbol->definition)
        return symbol->likely ? symbol->likely : sym_likely(symbol->definition);
    return symbol->typical + (!symbol->late && symbol->typical < MODERATE_SIZE ? MODERATE_SIZE : 0);
}

/* The samples: small sizes at the first index, and larger sizes at the last index and at the first. */
static void sample_variable(SymEntry *entry)
{
    Sym node = &entry->node;
    if (node->kind == SYM_SYMBOL) {
        const Symbol *symbol = node->symbol;
        entry->typical = clamp(symbol->definition ? sym_typical(symbol->definition) : symbol->typical, node->range);
        entry->likely = clamp(likely_value(symbol), node->range);
        entry->samples[0] = clamp(1, node->range);
        entry->samples[1] = clamp(37 + node->id % 23, node->range);
        entry->samples[2] = clamp(131 - node->id % 29, node->range);
        return;
    }
    const SymEntry *extent = sym_entry(node->operands[0]);
    entry->valid_samples = extent->valid_samples;
    for (int s = 0; s < SAMPLE_COUNT; s++)
        if (extent->samples[s] < 1)
            entry->valid_samples &= ~(1U << s);
    entry->samples[1] = larger(extent->samples[1], 1) - 1;
}

static void sample(SymEntry *entry)
{
    Sym node = &entry->node;
    entry->valid_samples = (1U << SAMPLE_COUNT) - 1;
    if (node->kind == SYM_SYMBOL || node->kind == SYM_INDEX) {
        sample_variable(entry);
        return;
    }
    entry->typical = entry->likely = node->value;
    for (int s = 0; s < SAMPLE_COUNT; s++)
        entry->samples[s] = node->value;
    for (int k = 0; k < node->count; k++) {
        const SymEntry *operand = sym_entry(node->operands[k]);
        entry->typical = absorb(node, k, entry->typical, operand->typical);
        entry->likely = absorb(node, k, entry->likely, operand->likely);
        entry->valid_samples &= operand->valid_samples;
        for (int s = 0; s < SAMPLE_COUNT; s++) {
            entry->samples[s] = absorb(node, k, entry->samples[s], operand->samples[s]);
            if (entry->samples[s] == INT64_MAX || entry->samples[s] == INT64_MIN)
                entry->valid_samples &= ~(1U << s);
        }
    }
    if (node->kind == SYM_FUNCTION && entry->likely == INT64_MAX) /* as 2**n is for a moderate n */
        entry->likely = entry->typical;
}

/* Ranges. */

static Wide upper_end(SymRange range)
{
    return range.maximum == INT64_MAX ? UNBOUNDED : range.maximum;
}

static SymRange range_add(SymRange a, SymRange b)
{
    bool no_minimum = a.minimum == INT64_MIN || b.minimum == INT64_MIN;
    bool no_maximum = a.maximum == INT64_MAX || b.maximum == INT64_MAX;
    return (SymRange){no_minimum ? INT64_MIN : saturate((Wide)a.minimum + b.minimum),
                      no_maximum ? INT64_MAX : saturate((Wide)a.maximum + b.maximum)};
}

static SymRange range_including(SymRange range, int64_t value)
{
    return (SymRange){smaller(range.minimum, value), larger(range.maximum, value)};
}

static SymRange range_multiply(SymRange a, SymRange b)
{
    Wide a_ends[] = {a.minimum, upper_end(a)}, b_ends[] = {b.minimum, upper_end(b)};
    SymRange range = {INT64_MAX, INT64_MIN};
    for (int corner = 0; corner < 4; corner++)
        range = range_including(range, saturate(a_ends[corner / 2] * b_ends[corner % 2]));
    return range;
}

static SymRange range_divide(SymRange a, SymRange divisor)
{
    if (divisor.minimum < 0) {
        int64_t magnitude = larger(saturate(-(Wide)a.minimum), a.maximum);
        return (SymRange){magnitude == INT64_MAX ? INT64_MIN : -magnitude, magnitude};
    }
    int64_t least = larger(divisor.minimum, 1), most = larger(divisor.maximum, 1);
    SymRange range = {integer_floor_divide(a.minimum, a.minimum < 0 ? least : most),
                      integer_floor_divide(a.maximum, a.maximum < 0 ? most : least)};
    if (a.minimum == INT64_MIN)
        range.minimum = INT64_MIN;
    if (a.maximum == INT64_MAX)
        range.maximum = INT64_MAX;
    return divisor.minimum == 0 ? range_including(range, 0) : range;
}

static SymRange range_modulo(SymRange a, SymRange divisor)
{
    SymRange range = {0, 0};
    if (divisor.minimum < 0)
        range.minimum = divisor.minimum + (divisor.minimum != INT64_MIN);
    if (divisor.maximum > 0)
        range.maximum = divisor.maximum - (divisor.maximum != INT64_MAX);
    if (a.minimum >= 0)
        range.maximum = smaller(range.maximum, a.maximum);
    return range;
}

static SymRange range_scale(SymRange a, double factor)
{
    int64_t far_end = factor < 0 ? INT64_MIN : INT64_MAX;
    int64_t from = a.minimum == INT64_MIN ? ~far_end : scaled(a.minimum, factor);
    int64_t to = a.maximum == INT64_MAX ? far_end : scaled(a.maximum, factor);
    return range_including((SymRange){from, from}, to);
}

static SymRange range_of(Sym node)
{
    if (node->kind == SYM_SYMBOL)
        return node->symbol->range;
    SymRange range = {node->value, node->value};
    if (node->kind == SYM_CONSTANT)
        return range;
    SymRange first = node->operands[0]->range;
    switch (node->kind) {
    case SYM_INDEX: return (SymRange){0, larger(first.maximum, 1) - (first.maximum != INT64_MAX)};
    case SYM_DIVIDE: return range_divide(first, node->operands[1]->range);
    case SYM_MODULO: return range_modulo(first, node->operands[1]->range);
    case SYM_SCALE: return range_scale(first, sym_scale_factor(node));
    case SYM_FUNCTION: return function_range(sym_entry(node));
    case SYM_NONNEGATIVE:
    case SYM_IS_ZERO: return (SymRange){0, 1};
    case SYM_SUM:
        for (int k = 0; k < node->count; k++) {
            SymRange coefficient = {node->coefficients[k], node->coefficients[k]};
            range = range_add(range, range_multiply(node->operands[k]->range, coefficient));
        }
        return range;
    default: break;
    }
    range = first;
    for (int k = 1; k < node->count; k++) {
        SymRange next = node->operands[k]->range;
        if (node->kind == SYM_PRODUCT)
            range = range_multiply(range, next);
        else
            range =
                (SymRange){absorb(node, k, range.minimum, next.minimum), absorb(node, k, range.maximum, next.maximum)};
    }
    return range;
}

static Wide magnitude(Sym a)
{
    return -(Wide)a->range.minimum > a->range.maximum ? -(Wide)a->range.minimum : a->range.maximum;
}

bool sym_may_grow(Sym a, Sym added)
{
    enum { SLIGHT_GROWTH = 1 << 20 };
    if (!a->indices && !added->indices)
        return true;
    return magnitude(added) < SLIGHT_GROWTH || magnitude(a) + magnitude(added) < SMALL_INDEX_LIMIT;
}

/* Factors. */

static int64_t factor_product(int64_t a, int64_t b)
{
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? a : product;
}

static int64_t factor_of(Sym node)
{
    int64_t factor = integer_gcd(node->value, 0);
    switch (node->kind) {
    case SYM_CONSTANT: return factor;
    case SYM_SUM:
        for (int k = 0; k < node->count; k++)
            factor = integer_gcd(factor, factor_product(node->coefficients[k], sym_known_factor(node->operands[k])));
        return factor;
    case SYM_PRODUCT:
        factor = 1;
        for (int k = 0; k < node->count; k++)
            factor = factor_product(factor, sym_known_factor(node->operands[k]));
        return factor;
    case SYM_MODULO:
    case SYM_MINIMUM:
    case SYM_MAXIMUM:
        for (int k = 0; k < node->count; k++)
            factor = integer_gcd(factor, sym_known_factor(node->operands[k]));
        return factor;
    default: return 1;
    }
}

int64_t sym_known_factor(Sym a)
{
    return sym_entry(a)->factor;
}

void sym_measure(SymEntry *entry)
{
    entry->node.range = range_of(&entry->node);
    entry->factor = factor_of(&entry->node);
    sample(entry);
}
