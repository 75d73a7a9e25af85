/* Arithmetic on Python's floats that depends on sizes alone, as an expression that the host computes without a wait. */
#include "ir/builder/internal.h"

enum { LONGEST_HOST_EXPRESSION = 256 };

static const struct {
    Op op;
    SizeFunction function;
} functions[] = {
    {OP_ADD, FUNCTION_ADD},         {OP_SUBTRACT, FUNCTION_SUBTRACT},
    {OP_DIVIDE, FUNCTION_DIVIDE},   {OP_MULTIPLY, FUNCTION_MULTIPLY},
    {OP_POW, FUNCTION_POWER},       {OP_MINIMUM, FUNCTION_MINIMUM},
    {OP_MAXIMUM, FUNCTION_MAXIMUM}, {OP_SQRT, FUNCTION_SQRT},
    {OP_LOG2, FUNCTION_LOG2},       {OP_LOG, FUNCTION_LOG},
    {OP_EXP, FUNCTION_EXP},         {OP_SIN, FUNCTION_SIN},
    {OP_COS, FUNCTION_COS},         {OP_TAN, FUNCTION_TAN},
    {OP_ASIN, FUNCTION_ASIN},       {OP_ACOS, FUNCTION_ACOS},
    {OP_ATAN, FUNCTION_ATAN},       {OP_SINH, FUNCTION_SINH},
    {OP_COSH, FUNCTION_COSH},       {OP_TANH, FUNCTION_TANH},
    {OP_TRUNC, FUNCTION_TRUNCATE},  {OP_FLOOR, FUNCTION_FLOOR},
    {OP_CEIL, FUNCTION_CEILING},    {OP_RINT, FUNCTION_ROUND},
    {OP_LESS, FUNCTION_LESS},       {OP_LESS_EQUAL, FUNCTION_LESS_EQUAL},
    {OP_EQUAL, FUNCTION_EQUAL},     {OP_NOT_EQUAL, FUNCTION_EQUAL},
};

static Sym on_host(Builder *b, Value x, int *budget);

static Sym converted(Builder *b, Value x, Sym operand)
{
    bool from_real = x->operands.items[0]->dtype == DTYPE_F64;
    if (x->dtype == DTYPE_F64)
        return sym_function(FUNCTION_TO_REAL, operand, NULL);
    if (x->dtype == DTYPE_I64)
        return from_real ? sym_function(FUNCTION_TRUNCATE, operand, NULL) : operand;
    return sym_not(from_real ? sym_function(FUNCTION_EQUAL, operand, sym_real(b->table, 0))
                             : sym_equal(operand, ir_size(b, 0)));
}

/* An f64 gives its bits. */
static Sym on_host(Builder *b, Value x, int *budget)
{
    if (--*budget < 0 || x->shape.rank || (x->dtype != DTYPE_F64 && x->dtype != DTYPE_I64 && x->dtype != DTYPE_BOOL))
        return NULL;
    if (x->op == OP_CONSTANT && x->dtype == DTYPE_F64)
        return sym_real(b->table, x->constant.real);
    if (value_class(x) != CLASS_ELEMENTWISE || x->operands.count > 2)
        return build_value_expression(b, x);
    Sym first = on_host(b, x->operands.items[0], budget);
    Sym second = first && x->operands.count == 2 ? on_host(b, x->operands.items[1], budget) : NULL;
    if (!first || (x->operands.count == 2 && !second))
        return NULL;
    if (x->op == OP_CAST)
        return converted(b, x, first);
    if (x->operands.items[0]->dtype != DTYPE_F64)
        return NULL;
    if (x->op == OP_NEGATE || x->op == OP_ABSOLUTE) {
        Sym opposite = sym_function(FUNCTION_MULTIPLY, first, sym_real(b->table, -1));
        return x->op == OP_NEGATE ? opposite : sym_function(FUNCTION_MAXIMUM, first, opposite);
    }
    for (int k = 0; k < COUNT_OF(functions); k++) {
        if (functions[k].op != x->op)
            continue;
        Sym result = sym_function(functions[k].function, first, second);
        if (x->dtype == DTYPE_F64 && !sym_function_gives_real(functions[k].function))
            return sym_function(FUNCTION_TO_REAL, result, NULL);
        return x->op == OP_NOT_EQUAL ? sym_not(result) : result;
    }
    return NULL;
}

Sym build_host_expression(Builder *b, Value x)
{
    int budget = LONGEST_HOST_EXPRESSION;
    uint64_t overflows = sym_overflow_count(b->table);
    Sym expression = on_host(b, x, &budget);
    return sym_attempt_fits(b->table, overflows) ? expression : NULL;
}
