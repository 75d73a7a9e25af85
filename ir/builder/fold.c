/* Exact simplifications of elementwise nodes. */
#include <math.h>

#include "ir/builder/internal.h"

/* Index expressions. A Sym does not wrap, so an op is folded only when nothing can overflow. */

enum { LARGEST_FOLDED_EXPRESSION = 47 };

/* No dimension of a tensor is this long. */
static const double LARGEST_SIZE = 0x1p48;

Sym build_value_expression(Builder *b, Value value)
{
    if (value->op == OP_CONSTANT && (value->dtype == DTYPE_I64 || value->dtype == DTYPE_BOOL))
        return ir_size(b, value->constant.integer);
    return value->op == OP_INDEX ? value->expression : NULL;
}

static bool is_size(const Graph *graph, Sym symbol)
{
    if (symbol->late)
        return false;
    FOR_EACH (input, graph->inputs)
        if (input->scalar && sym_depends_on(input->scalar, symbol))
            return false;
    return true;
}

/* A bound on the magnitude of the expression, and of each coefficient in it. */
static double magnitude(const Graph *graph, Sym a)
{
    double ranged = fmax(1, fmax(-(double)a->range.minimum, (double)a->range.maximum)), bound = 1;
    switch (a->kind) {
    case SYM_INDEX: return fmin(ranged, LARGEST_SIZE);
    case SYM_SYMBOL: return is_size(graph, a) ? fmin(ranged, LARGEST_SIZE) : ranged;
    case SYM_SUM:
        bound = fabs((double)a->value);
        for (int k = 0; k < a->count; k++)
            bound += fabs((double)a->coefficients[k]) * magnitude(graph, a->operands[k]);
        return bound;
    case SYM_PRODUCT:
        for (int k = 0; k < a->count; k++)
            bound *= magnitude(graph, a->operands[k]);
        return bound;
    case SYM_DIVIDE:
    case SYM_MODULO:
    case SYM_MINIMUM:
    case SYM_MAXIMUM:
        for (int k = 0; k < a->count; k++)
            bound = fmax(bound, magnitude(graph, a->operands[k]));
        return fmin(ranged, bound);
    default: return ranged;
    }
}

static Sym combine_expressions(Op op, DType dtype, Sym x, Sym y)
{
    switch (op) {
    case OP_NEGATE: return sym_multiply_int(x, -1);
    case OP_ADD: return sym_add(x, y);
    case OP_SUBTRACT: return sym_subtract(x, y);
    case OP_MULTIPLY: return sym_multiply(x, y);
    case OP_DIVIDE:
    case OP_REMAINDER:
        /* Only then is truncating the same as flooring. */
        if (!sym_proves_nonnegative(x) || y->range.minimum <= 0)
            return NULL;
        return op == OP_DIVIDE ? sym_divide(x, y) : sym_modulo(x, y);
    case OP_MAXIMUM: return sym_maximum(x, y);
    case OP_MINIMUM: return sym_minimum(x, y);
    case OP_NOT: return dtype == DTYPE_BOOL ? sym_not(x) : NULL;
    case OP_AND: return dtype == DTYPE_BOOL ? sym_and(x, y) : NULL;
    case OP_OR: return dtype == DTYPE_BOOL ? sym_or(x, y) : NULL;
    case OP_EQUAL: return sym_equal(x, y);
    case OP_NOT_EQUAL: return sym_not(sym_equal(x, y));
    case OP_LESS: return sym_less(x, y);
    case OP_LESS_EQUAL: return sym_less_equal(x, y);
    case OP_CAST: return dtype == DTYPE_I64 || dtype == DTYPE_BOOL ? x : NULL;
    default: return NULL;
    }
}

static Value fold_indices(Builder *b, Op op, DType dtype, Value first, Value last)
{
    Sym x = first->op == OP_INDEX || last->op == OP_INDEX ? build_value_expression(b, first) : NULL;
    Sym y = x ? build_value_expression(b, last) : NULL;
    if (!y || x->tree_size > LARGEST_FOLDED_EXPRESSION || y->tree_size > LARGEST_FOLDED_EXPRESSION)
        return NULL;
    double x_bound = magnitude(b->graph, x), y_bound = magnitude(b->graph, y);
    if ((op == OP_MULTIPLY ? x_bound * y_bound : x_bound + y_bound) > 0x1p62)
        return NULL;
    Sym result = combine_expressions(op, dtype, x, y);
    return result ? ir_index(b, dtype, first->shape, result) : NULL;
}

/* Identities. */

static bool is_neutral(Op op, Value y)
{
    return y->op == OP_CONSTANT && op_is_neutral(op, y->dtype, y->constant);
}

static bool holds_exactly(DType wide, DType narrow)
{
    if (narrow == DTYPE_BOOL)
        return true;
    return dtype_is_float(wide) == dtype_is_float(narrow) && dtype_bytes(wide) > dtype_bytes(narrow);
}

static Value fold_identity(Op op, DType dtype, Value x, Value y)
{
    if (op_table[op].arity == 1) {
        Value inner = x->op == op ? x->operands.items[0] : NULL;
        if (!inner || inner->dtype != dtype)
            return NULL;
        bool undoes = op == OP_NOT || op == OP_NEGATE || op == OP_BITCAST;
        return undoes || (op == OP_CAST && holds_exactly(x->dtype, dtype)) ? inner : NULL;
    }
    if (is_neutral(op, y))
        return x;
    if ((op_table[op].properties & COMMUTATIVE) && is_neutral(op, x))
        return y;
    return x == y && (op == OP_AND || op == OP_OR || op == OP_MAXIMUM || op == OP_MINIMUM) ? x : NULL;
}

Value build_fold_elementwise(Builder *b, Op op, DType dtype, const Value *operands)
{
    Value x = operands[0], y = operands[op_table[op].arity - 1];
    if (op == OP_SELECT && x->op == OP_CONSTANT)
        return operands[x->constant.integer ? 1 : 2];
    /* A causal mask made by tril or triu of ones is then its own condition, which bound-k can read. */
    if (op == OP_SELECT && dtype == DTYPE_BOOL && value_is_zero(y) && operands[1]->op == OP_CONSTANT &&
        operands[1]->constant.integer)
        return x;
    if (op == OP_SELECT)
        return operands[1] == y ? y : NULL;
    if (op == OP_MULTIPLY_ADD)
        return NULL;
    Scalar result;
    if (x->op == OP_CONSTANT && y->op == OP_CONSTANT &&
        op_evaluate(op, x->dtype, dtype, x->constant, y->constant, &result))
        return ir_constant(b, dtype, x->shape, result);
    Value same = fold_identity(op, dtype, x, y);
    return same ? same : fold_indices(b, op, dtype, x, y);
}
