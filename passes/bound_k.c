/* Bounds the K of the matmuls after chained ones by the keys that a mask hides. A comparison of the key's position with
 * the row's, or with data, has one value from some key on, or up to it. If that value makes a softmax's score
 * negligible, or without a softmax makes the operands zero, those keys can go. */
#include <math.h>

#include "passes/pass.h"

enum {
    MOST_TERMS = 7,
    SMALL_TERM = 1 << 27, /* so many terms of this size, and the key, cannot wrap in 32 bits */
    MOST_COMPARISONS = 8,
    FILLED_BELOW = -1000, /* a score that is replaced by this much is meant to be hidden */
    /* An added fill must be so low that a score of half its size has lost all its digits after the point. */
    ADDED_TO_F32 = -(1 << 25),
    ADDED_TO_F16 = -65504,
};

/* key * stride + the sum of the terms, with their signs. */
typedef struct {
    int64_t stride;
    int count;
    Expression *terms[MOST_TERMS]; /* NULL for one that is an index */
    Sym indices[MOST_TERMS];
    int signs[MOST_TERMS];
} Linear;

/* A comparison that is `beyond` from the key `end` on, or for the start of K before that key. With data in it, that key
 * is the sum of the terms. */
typedef struct {
    const Expression *comparison;
    Scalar beyond;
    Sym end;
    Linear sum;
} Edge;

typedef struct {
    Arena *arena;
    SymTable *table;
    Kernel *kernel;
    Sym key, row;
    const Expression *score; /* NULL without a softmax */
    bool starts;             /* it looks for the start of K, and not for its end */
} Bounder;

/* Only a softmax's end may come from data, or from a finite fill. */
static bool is_strict(const Bounder *b)
{
    return b->starts || !b->score;
}

static bool add_term(Linear *sum, Expression *term, Sym index, int sign)
{
    if (sum->count == MOST_TERMS)
        return false;
    sum->terms[sum->count] = term;
    sum->indices[sum->count] = index;
    sum->signs[sum->count++] = sign;
    return true;
}

static bool linearise(const Bounder *b, Expression *e, int sign, Linear *sum)
{
    if (e->dtype != DTYPE_I64 && e->dtype != DTYPE_I32)
        return false;
    if (!expression_depends_on(e, b->key))
        return add_term(sum, e, NULL, sign);
    Sym stride, rest;
    if (e->kind == EXPRESSION_INDEX && sym_split_linear(e->index, b->key, &stride, &rest) &&
        (sym_is(stride, 1) || sym_is(stride, -1))) {
        FOR_EACH (lookup, b->kernel->lookups)
            if (sym_depends_on(rest, lookup->variable))
                return false;
        bool is_first = !sum->stride;
        sum->stride = sign * stride->value;
        return is_first && (sym_is(rest, 0) || add_term(sum, NULL, rest, sign));
    }
    switch (e->kind == EXPRESSION_OPERATION ? e->op : OP_NONE) {
    case OP_CAST: return linearise(b, e->operands[0], sign, sum);
    case OP_NEGATE: return linearise(b, e->operands[0], -sign, sum);
    case OP_ADD:
    case OP_SUBTRACT:
        return linearise(b, e->operands[0], sign, sum) &&
               linearise(b, e->operands[1], e->op == OP_ADD ? sign : -sign, sum);
    default: return false;
    }
}

static bool find_edge_in_data(const Bounder *b, const Expression *e, Edge *edge)
{
    Linear *sum = &edge->sum;
    if (e->kind != EXPRESSION_OPERATION || (e->op != OP_LESS && e->op != OP_LESS_EQUAL) ||
        !linearise(b, e->operands[1], 1, sum) || !linearise(b, e->operands[0], -1, sum) || !sum->stride)
        return false;
    /* rest - key > 0 fails from `rest` on, and rest + key >= 0 holds from `-rest` on; the others, one key later. */
    edge->beyond.integer = sum->stride > 0;
    for (int k = 0; k < sum->count; k++)
        sum->signs[k] *= (int)-sum->stride;
    return (e->op == OP_LESS) != edge->beyond.integer || add_term(sum, NULL, sym_constant(b->table, 1), 1);
}

/* A limit such that the condition implies `key < limit`, or for the start of K `key >= limit`; or NULL. */
static Sym limit_in_condition(const Bounder *b, Sym condition)
{
    Sym limit = NULL, stride, last;
    for (int k = 0; condition->kind == SYM_MINIMUM && sym_is_condition(condition) && k < condition->count && !limit;
         k++)
        limit = limit_in_condition(b, condition->operands[k]);
    if (condition->kind != SYM_NONNEGATIVE || !sym_split_linear(condition->operands[0], b->key, &stride, &last) ||
        !sym_is(stride, b->starts ? 1 : -1))
        return limit;
    FOR_EACH (lookup, b->kernel->lookups)
        if (sym_depends_on(last, lookup->variable) && expression_depends_on(lookup->value, b->key))
            return NULL;
    return b->starts ? sym_multiply_int(last, -1) : sym_add_int(last, 1);
}

static bool find_edge(const Bounder *b, const Expression *e, Edge *edge)
{
    *edge = (Edge){e};
    if (e->dtype != DTYPE_BOOL || !expression_depends_on(e, b->key))
        return false;
    if (e->kind != EXPRESSION_INDEX)
        return !is_strict(b) && find_edge_in_data(b, e, edge);
    edge->end = limit_in_condition(b, e->index);
    edge->beyond.integer = !edge->end;
    edge->end = edge->end ? edge->end : limit_in_condition(b, sym_not(e->index));
    return edge->end;
}

/* What an expression is beyond the edges. */
typedef struct {
    enum { UNKNOWN, KNOWN, LOW /* about that value, or less */ } kind;
    Scalar value;
    double swamped_by; /* the highest fill that hides it when added */
} Beyond;

static bool is_below(Beyond x, double limit)
{
    return x.kind != UNKNOWN && x.value.real <= limit;
}

static Beyond low(double value)
{
    return (Beyond){LOW, {.real = value}};
}

static Beyond fold_floats(const Expression *e, Beyond x, Beyond y)
{
    if (op_table[e->op].properties & COMMUTATIVE && is_below(y, FILLED_BELOW) && !is_below(x, y.value.real)) {
        Beyond lower = y;
        y = x;
        x = lower;
    }
    if (e->op == OP_SUBTRACT && y.kind == KNOWN && x.kind != UNKNOWN)
        return low(x.value.real - y.value.real);
    if (e->op == OP_SUBTRACT && y.kind == KNOWN && -y.value.real <= x.swamped_by)
        return low(-y.value.real);
    if (!dtype_is_float(e->operands[0]->dtype) || !is_below(x, FILLED_BELOW))
        return (Beyond){UNKNOWN};
    bool is_positive = y.kind == KNOWN && y.value.real > 0;
    switch (e->op) {
    case OP_CAST: return low(x.value.real);
    case OP_ADD:
    case OP_SUBTRACT:
        if (y.kind == UNKNOWN)
            return x.value.real <= y.swamped_by ? low(x.value.real) : y;
        return e->op == OP_ADD ? low(x.value.real + y.value.real) : (Beyond){UNKNOWN};
    case OP_MAXIMUM: return y.kind != UNKNOWN ? low(y.value.real) : y;
    case OP_MULTIPLY: return is_positive ? low(x.value.real * y.value.real) : (Beyond){UNKNOWN};
    case OP_DIVIDE: return is_positive ? low(x.value.real / y.value.real) : (Beyond){UNKNOWN};
    default: return (Beyond){UNKNOWN};
    }
}

static bool is_hidden_weight(const Expression *e, const Beyond *folded)
{
    return e->kind == EXPRESSION_OPERATION && e->op == OP_EXP && folded[e->id].kind == KNOWN &&
           folded[e->id].value.real == 0;
}

static Beyond fold(const Bounder *b, const Expression *e, const Beyond *folded)
{
    if (e->kind == EXPRESSION_CONSTANT && !(dtype_is_float(e->dtype) && isnan(e->constant.real)))
        return (Beyond){KNOWN, e->constant};
    if (e->kind != EXPRESSION_OPERATION || e->op == OP_APPLY || e->op == OP_MULTIPLY_ADD)
        return (Beyond){UNKNOWN};
    Beyond x = folded[e->operands[0]->id], y = folded[e->operands[e->count > 1]->id], result = {KNOWN};
    if (e->op == OP_SELECT) {
        Beyond z = folded[e->operands[2]->id];
        if (x.kind == KNOWN)
            return x.value.integer ? y : z;
        bool both = dtype_is_float(e->dtype) && is_below(y, FILLED_BELOW) && is_below(z, FILLED_BELOW);
        return both ? low(fmax(y.value.real, z.value.real)) : (Beyond){UNKNOWN};
    }
    if (x.kind == KNOWN && y.kind == KNOWN &&
        op_evaluate(e->op, e->operands[0]->dtype, e->dtype, x.value, y.value, &result.value))
        return result;
    if (e->op == OP_EXP && x.kind == KNOWN && x.value.real == -INFINITY)
        return (Beyond){KNOWN, {.real = 0}};
    for (int k = 0; e->op == OP_MULTIPLY && k < 2; k++) /* a hidden weight hides its factor, as it does its value */
        if (is_hidden_weight(e->operands[k], folded))
            return folded[e->operands[k]->id];
    if (e->dtype == DTYPE_BOOL && (e->op == OP_AND || e->op == OP_OR)) {
        Beyond known = x.kind == KNOWN ? x : y;
        return known.kind == KNOWN && (known.value.integer != 0) == (e->op == OP_OR) ? known : (Beyond){UNKNOWN};
    }
    x.swamped_by = expression_depends_on(e->operands[0], b->key) ? x.swamped_by : -INFINITY;
    y.swamped_by = expression_depends_on(e->operands[e->count > 1], b->key) ? y.swamped_by : -INFINITY;
    return dtype_is_float(e->dtype) ? fold_floats(e, x, y) : (Beyond){UNKNOWN};
}

/* A value may be as large as any finite fill if it is made from a hidden score, or is the same all along a row: the
 * highest score of a row that is hidden altogether is the fill itself, and subtracting it brings every key back. */
static double swamping_fill(const Bounder *b, const Expression *e, const Beyond *folded)
{
    bool is_operation = e->kind == EXPRESSION_OPERATION;
    if (!dtype_is_float(e->dtype))
        return ADDED_TO_F32;
    for (int k = 0; is_operation && folded[e->id].kind == UNKNOWN && k < e->count; k++) {
        Beyond operand = folded[e->operands[k]->id];
        bool shifts = (e->op == OP_ADD || e->op == OP_SUBTRACT) && !expression_depends_on(e->operands[k], b->key);
        if (operand.kind == LOW ? e->op != OP_SELECT : operand.kind == UNKNOWN && (shifts || isinf(operand.swamped_by)))
            return -INFINITY;
    }
    DType rounded = is_operation && e->op == OP_CAST && e->dtype != DTYPE_F16 ? e->operands[0]->dtype : e->dtype;
    return rounded == DTYPE_F16 ? ADDED_TO_F16 : ADDED_TO_F32;
}

/* Without a peak to check, only -inf hides what it is added to, and only it is known to be low enough. */
static Beyond strictly(Beyond x)
{
    if (x.kind == LOW)
        x.kind = x.value.real == -INFINITY ? KNOWN : UNKNOWN;
    x.swamped_by = -INFINITY;
    return x;
}

static bool operands_are_zero(const Kernel *kernel, const Beyond *folded)
{
    for (int k = count_chained(kernel); k < kernel->matmuls.count; k++) {
        Beyond a = folded[kernel->matmuls.items[k].result->operands[0]->id];
        if (a.kind != KNOWN || a.value.real != 0)
            return false;
    }
    return true;
}

/* Whether the terms are negligible beyond all these edges. Then the least peak rises to suit them. */
static bool hides(const Bounder *b, const Edge *edges, int count, Matmul *matmul)
{
    Beyond *folded = NEW_ARRAY(b->arena, Beyond, b->kernel->expressions.count);
    for (int id = 0; id < b->kernel->expressions.count; id++) {
        folded[id] = fold(b, b->kernel->expressions.items[id], folded);
        folded[id].swamped_by = swamping_fill(b, b->kernel->expressions.items[id], folded);
        folded[id] = is_strict(b) ? strictly(folded[id]) : folded[id];
        for (int k = 0; k < count; k++)
            if (edges[k].comparison->id == id)
                folded[id] = (Beyond){KNOWN, edges[k].beyond, -INFINITY};
    }
    if (!b->score)
        return operands_are_zero(b->kernel, folded);
    if (!is_below(folded[b->score->id], b->starts ? -INFINITY : FILLED_BELOW))
        return false;
    matmul->least_peak = fmax(matmul->least_peak, folded[b->score->id].value.real / 2);
    return true;
}

static Expression *append(const Bounder *b, Expression e)
{
    e.id = b->kernel->expressions.count;
    e.operands = COPY_ARRAY(b->arena, Expression *, e.operands, e.count);
    PUSH(b->arena, b->kernel->expressions, COPY_ARRAY(b->arena, Expression, &e, 1));
    return LAST(b->kernel->expressions);
}

static Expression *integer(const Bounder *b, Sym value)
{
    return append(b, (Expression){EXPRESSION_INDEX, .dtype = DTYPE_I64, .index = value});
}

static Expression *operation(const Bounder *b, Op op, DType dtype, Expression *x, Expression *y, Expression *z)
{
    return append(b, (Expression){EXPRESSION_OPERATION, .dtype = dtype, .op = op, .count = op_table[op].arity,
                                  .operands = (Expression *[]){x, y, z}});
}

/* The comparison's own sums may wrap, so a huge term leaves all the keys in. */
static Sym end_of(const Bounder *b, const Edge *edge)
{
    if (edge->end)
        return edge->end;
    Sym keys = sym_extent(b->key);
    Expression *all = integer(b, keys), *zero = integer(b, sym_constant(b->table, 0)), *end = zero, *largest = all;
    for (int k = 0; k < edge->sum.count; k++) {
        Expression *term = edge->sum.terms[k] ? edge->sum.terms[k] : integer(b, edge->sum.indices[k]);
        term = term->dtype == DTYPE_I64 ? term : operation(b, OP_CAST, DTYPE_I64, term, NULL, NULL);
        end = operation(b, edge->sum.signs[k] > 0 ? OP_ADD : OP_SUBTRACT, DTYPE_I64, end, term, NULL);
        Expression *opposite = operation(b, OP_NOT, DTYPE_I64, term, NULL, NULL);
        largest = operation(b, OP_MAXIMUM, DTYPE_I64, largest,
                            operation(b, OP_MAXIMUM, DTYPE_I64, term, opposite, NULL), NULL);
    }
    end = operation(b, OP_MINIMUM, DTYPE_I64, operation(b, OP_MAXIMUM, DTYPE_I64, end, zero, NULL), all, NULL);
    Expression *is_small =
        operation(b, OP_LESS, DTYPE_BOOL, largest, integer(b, sym_constant(b->table, SMALL_TERM)), NULL);
    Lookup lookup = {sym_fresh_index(sym_add_int(keys, 1)), operation(b, OP_SELECT, DTYPE_I64, is_small, end, all)};
    PUSH(b->arena, b->kernel->lookups, lookup);
    return lookup.variable;
}

static bool never_falls(Sym x, Sym row)
{
    if (x == row || !sym_depends_on(x, row))
        return true;
    bool rises = !sym_is_vast(x) && (x->kind == SYM_SUM || x->kind == SYM_MINIMUM || x->kind == SYM_MAXIMUM);
    if (x->kind == SYM_DIVIDE)
        return !x->operands[1]->indices && x->operands[1]->range.minimum > 0 && never_falls(x->operands[0], row);
    for (int k = 0; rises && k < x->count; k++)
        rises = never_falls(x->operands[k], row) &&
                (x->kind != SYM_SUM || x->coefficients[k] > 0 || !sym_depends_on(x->operands[k], row));
    return rises;
}

static bool grows(const Bounder *b, Sym end)
{
    FOR_EACH (lookup, b->kernel->lookups)
        if (sym_depends_on(end, lookup->variable))
            return false;
    return never_falls(end, b->row);
}

/* NULL if no key is known to be hidden at that end of K. */
static Sym find_bound(const Bounder *b, Matmul *matmul)
{
    Sym (*tighter)(Sym, Sym) = b->starts ? sym_maximum : sym_minimum;
    Sym (*looser)(Sym, Sym) = b->starts ? sym_minimum : sym_maximum;
    Edge edges[MOST_COMPARISONS];
    int count = 0, last = (b->score ? b->score : matmul->result)->id;
    for (int id = 0; id < last && count < MOST_COMPARISONS; id++)
        count += find_edge(b, b->kernel->expressions.items[id], &edges[count]) &&
                 (!is_strict(b) || grows(b, edges[count].end));
    Sym bound = NULL;
    for (int k = 0; k < count; k++)
        if (hides(b, &edges[k], 1, matmul))
            bound = bound ? tighter(bound, end_of(b, &edges[k])) : end_of(b, &edges[k]);
    /* A mask may be the product of several. */
    if (!bound && count > 1 && hides(b, edges, count, matmul))
        for (int k = 0; k < count; k++)
            bound = k ? looser(bound, end_of(b, &edges[k])) : end_of(b, &edges[k]);
    return bound;
}

/* The last value that comes from memory along K and hides a term by itself, as a mask that is an input does. */
static void find_mask(const Bounder *b, Matmul *matmul)
{
    const Kernel *kernel = b->kernel;
    int last = (b->score ? b->score : matmul->result)->id, tries = 0;
    bool *has_matmul = NEW_ARRAY(b->arena, bool, last + 1), *has_load = NEW_ARRAY(b->arena, bool, last + 1);
    for (int id = 0; id <= last; id++) {
        const Expression *e = kernel->expressions.items[id];
        has_matmul[id] = e->kind == EXPRESSION_MATMUL;
        has_load[id] = e->kind == EXPRESSION_LOAD && expression_depends_on(e, b->key);
        for (int k = 0; k < e->count; k++) {
            has_matmul[id] |= has_matmul[e->operands[k]->id];
            has_load[id] |= has_load[e->operands[k]->id];
        }
    }
    for (int id = last; id >= 0; id--) {
        const Expression *reader = kernel->expressions.items[id];
        for (int k = 0; has_matmul[id] && reader->kind == EXPRESSION_OPERATION && k < reader->count; k++) {
            Expression *e = reader->operands[k];
            bool is_bool = e->dtype == DTYPE_BOOL;
            if (has_matmul[e->id] || !has_load[e->id] || (!is_bool && !dtype_is_float(e->dtype)))
                continue;
            for (int truth = 0; truth <= is_bool && tries++ < 2 * MOST_COMPARISONS; truth++) {
                Edge edge = {e, is_bool ? (Scalar){.integer = truth} : (Scalar){.real = -INFINITY}};
                if (!hides(b, &edge, 1, matmul))
                    continue;
                matmul->mask = e;
                matmul->hiding = edge.beyond;
                return;
            }
        }
    }
}

static void bound_k(Step *step, void *context)
{
    Program *program = context;
    Kernel *kernel = step->kernel;
    if (!kernel || !chained_matmul(kernel))
        return;
    const Expression *softmax = kernel_softmax(kernel);
    Bounder bounder = {*program->bodies,
                       program->graph->table,
                       kernel,
                       kernel->inner.items[0],
                       kernel->outer.items[kernel->batch_rank],
                       softmax ? softmax->operands[0] : NULL,
                       .starts = true};
    kernel_find_variables(bounder.arena, kernel);
    sym_restart_indices(bounder.table, kernel->index_count);
    Matmul *matmul = &LAST(kernel->matmuls);
    matmul->least_peak = -INFINITY;
    matmul->k_begin = find_bound(&bounder, matmul);
    find_mask(&bounder, matmul);
    bounder.starts = false;
    matmul->k_end = find_bound(&bounder, matmul);
    matmul->k_end_grows = matmul->k_end && grows(&bounder, matmul->k_end);
    kernel->index_count = sym_restart_indices(bounder.table, 0);
}

bool pass_bound_k(Unit *unit)
{
    program_walk(unit->program, bound_k, unit->program);
    return true;
}
