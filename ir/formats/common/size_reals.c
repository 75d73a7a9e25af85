/* Floats in a size expression, which the host computes in double precision, as Python does. */
#include <string.h>

#include "ir/formats/common/size_algebra.h"

static Sym to_real(Sym integer)
{
    return sym_function(FUNCTION_TO_REAL, integer, NULL);
}

static Sym bits_of(SizeParser *parser, Quantity a)
{
    switch (a.kind) {
    case QUANTITY_INTEGER:
        if (a.excess && sym_is_constant(a.value))
            return sym_real(parser->table, (double)(a.excess + a.value->value));
        return to_real(quantity_settled(parser, a).value);
    case QUANTITY_REAL: return sym_real(parser->table, a.factor);
    case QUANTITY_SCALED:
        if (a.factor == 1)
            return to_real(a.value);
        return sym_function(FUNCTION_MULTIPLY, to_real(a.value), sym_real(parser->table, a.factor));
    case QUANTITY_QUOTIENT: {
        Sym dividend = to_real(a.value);
        return sym_function(FUNCTION_DIVIDE, dividend, to_real(a.divisor));
    }
    default: return a.value;
    }
}

/* FUNCTION_COUNT if there is none. */
static SizeFunction find_real_function(const char *name)
{
    static const char *const prefixes[] = {"math.", "torch._sym_", "torch.sym_", "OpaqueUnaryFn_", ""};
    const char *bare = NULL;
    for (int k = 0; !bare; k++)
        bare = after_prefix(name, prefixes[k]);
    SizeFunction function = FUNCTION_TRUNCATE;
    for (; function < FUNCTION_COUNT; function++) {
        const char *spelling = sym_function_spelling(function), *own = after_prefix(spelling, "math.");
        if (!strcmp(own ? bare : name, own ? own : spelling))
            break;
    }
    return function;
}

bool real_function_exists(const char *name)
{
    SizeFunction function = find_real_function(name);
    return function >= FUNCTION_SQRT && function < FUNCTION_COUNT;
}

Quantity real_apply(SizeParser *parser, const char *name, const Quantity *operands, int count)
{
    bool mirrors = *name == '>' && name[1] != '>', negates = !strcmp(name, "!=");
    SizeFunction function = find_real_function(negates ? "==" : !mirrors ? name : name[1] ? "<=" : "<");
    if (function == FUNCTION_COUNT)
        return quantity_fail(parser, "it has a float where only an integer can be");
    if (count != (function >= FUNCTION_LESS && function < FUNCTION_SQRT ? 2 : 1))
        return quantity_fail(parser, "a function has the wrong number of arguments");
    Sym first = bits_of(parser, operands[mirrors]), second = count > 1 ? bits_of(parser, operands[!mirrors]) : NULL;
    bool divides = function >= FUNCTION_DIVIDE && function <= FUNCTION_MODULO;
    if (divides && second && sym_is_constant(second) && real_of_bits(second->value) == 0)
        return quantity_fail(parser, "it divides by zero");
    Sym value = sym_function(function, first, second);
    if (sym_is_vast(value))
        return quantity_fail(parser, "it expands to too many terms");
    if (!sym_function_gives_real(function))
        return (Quantity){QUANTITY_INTEGER, negates ? sym_not(value) : value, .complexity = 2};
    if (!sym_is_constant(value))
        return (Quantity){QUANTITY_FLOAT, value, .complexity = 1};
    if (!isfinite(real_of_bits(value->value)))
        return quantity_fail(parser, "a float is not finite");
    return (Quantity){QUANTITY_REAL, .factor = real_of_bits(value->value), .complexity = 1};
}
