#include "ir/formats/common/size_algebra.h"

#include <math.h>
#include <string.h>

enum { MAXIMUM_COMPLEXITY = 4096, MAXIMUM_EXPONENT = 64 };

static Sym truth(Sym a)
{
    return sym_is_condition(a) ? a : sym_not(sym_equal(a, sym_constant(a->table, 0)));
}

static Sym both(Sym a, Sym b)
{
    Sym first = truth(a);
    return sym_and(first, truth(b));
}

static Sym either(Sym a, Sym b)
{
    Sym first = truth(a);
    return sym_or(first, truth(b));
}

static Sym unequal(Sym a, Sym b)
{
    return sym_not(sym_equal(a, b));
}

static Sym greater(Sym a, Sym b)
{
    return sym_less(b, a);
}

static Sym greater_equal(Sym a, Sym b)
{
    return sym_less_equal(b, a);
}

static Sym shift_left(Sym a, Sym b)
{
    return sym_multiply(a, sym_power(sym_constant(a->table, 2), b));
}

static Sym shift_right(Sym a, Sym b)
{
    return sym_divide(a, sym_power(sym_constant(a->table, 2), b));
}

static Sym bitwise_and(Sym a, Sym b)
{
    if (sym_is_condition(a) && sym_is_condition(b))
        return sym_and(a, b);
    Sym mask = sym_is_constant(b) ? b : a, other = mask == b ? a : b;
    bool low_bits =
        sym_is_constant(mask) && mask->value >= 0 && mask->value < INT64_MAX && !(mask->value & (mask->value + 1));
    return low_bits ? sym_modulo_int(other, mask->value + 1) : sym_function(FUNCTION_AND, a, b);
}

static Sym bitwise_or(Sym a, Sym b)
{
    return sym_is_condition(a) && sym_is_condition(b) ? sym_or(a, b) : sym_function(FUNCTION_OR, a, b);
}

static Sym bitwise_xor(Sym a, Sym b)
{
    return sym_function(FUNCTION_XOR, a, b);
}

typedef enum {
    FOLD,        /* `binary` over two or more integers, from the left */
    ASSOCIATIVE, /* the same, in any grouping */
    LOGICAL,
    DIVISION,
    MULTIPLY,
    TRUE_DIVIDE,
    POWER,
    SELECT,
    MODULAR_INDEX,
    IDENTITY, /* from here on, one operand */
    NEGATE,
    NOT,
    ABSOLUTE,
    TO_REAL,
    TRUNCATE,
    FLOOR,
    CEILING,
    ROUND,
} Form;

typedef struct {
    const char *names; /* each between spaces; the first is Python's */
    Form form;
    Sym (*binary)(Sym, Sym);
} Function;

static const Function functions[] = {
    {" + Add ", ASSOCIATIVE, sym_add},
    {" * Mul ", MULTIPLY, sym_multiply},
    {" // FloorDiv CleanDiv ", DIVISION, sym_divide},
    {" % Mod PythonMod ", DIVISION, sym_modulo},
    {" == Eq Equality ", FOLD, sym_equal},
    {" != Ne Unequality ", FOLD, unequal},
    {" < Lt StrictLessThan ", FOLD, sym_less},
    {" <= Le LessThan ", FOLD, sym_less_equal},
    {" > Gt StrictGreaterThan ", FOLD, greater},
    {" >= Ge GreaterThan ", FOLD, greater_equal},
    {" and And ", LOGICAL, both},
    {" or Or ", LOGICAL, either},
    {" min Min torch.sym_min ", ASSOCIATIVE, sym_minimum},
    {" max Max torch.sym_max ", ASSOCIATIVE, sym_maximum},
    {" << LShift ", FOLD, shift_left},
    {" >> RShift ", FOLD, shift_right},
    {" & BitwiseFn_bitwise_and ", FOLD, bitwise_and},
    {" | BitwiseFn_bitwise_or ", FOLD, bitwise_or},
    {" ^ BitwiseFn_bitwise_xor ", FOLD, bitwise_xor},
    {" / IntTrueDiv FloatTrueDiv ", TRUE_DIVIDE},
    {" ** Pow PowByNatural FloatPow math.pow pow ", POWER},
    {" if Where torch.sym_ite ", SELECT},
    {" ModularIndexing ", MODULAR_INDEX},
    {" Integer Identity ", IDENTITY},
    {" negate ", NEGATE},
    {" not Not torch.sym_not ", NOT},
    {" abs Abs ", ABSOLUTE},
    {" float ToFloat torch.sym_float ", TO_REAL},
    {" int trunc math.trunc TruncToInt torch.sym_int ", TRUNCATE},
    {" floor math.floor FloorToInt ", FLOOR},
    {" ceil ceiling math.ceil CeilToInt ", CEILING},
    {" round RoundToInt ", ROUND},
};

static const Function *find_function(const char *name)
{
    size_t length = strlen(name);
    for (int k = 0; k < COUNT_OF(functions); k++)
        for (const char *word = functions[k].names + 1; *word; word = strchr(word, ' ') + 1)
            if (!strncmp(word, name, length) && word[length] == ' ')
                return &functions[k];
    return NULL;
}

bool size_function_exists(const char *name)
{
    return find_function(name) || real_function_exists(name);
}

Quantity quantity_of(Sym value)
{
    return (Quantity){QUANTITY_INTEGER, value, .complexity = 1 + value->count};
}

Quantity quantity_as_test(Quantity a)
{
    a.value = a.test ? a.test : a.value;
    return a;
}

Quantity quantity_fail(SizeParser *parser, const char *problem)
{
    if (!parser->problem)
        parser->problem = problem;
    return quantity_of(sym_constant(parser->table, 0));
}

static const char *python_name(SizeParser *parser, const Function *function)
{
    return arena_substring(sym_table_arena(parser->table), function->names + 1, strcspn(function->names + 1, " "));
}

static Quantity too_complex(SizeParser *parser)
{
    return quantity_fail(parser, "it expands to too many terms");
}

static bool is_whole(Quantity a)
{
    return a.kind == QUANTITY_INTEGER || (a.kind == QUANTITY_SCALED && a.factor == 1);
}

/* A float that holds an integer, such as 2.0, may be compared and added as one. */
static bool holds_integer(Quantity a)
{
    return is_whole(a) || (a.kind == QUANTITY_REAL && fabs(a.factor) < 0x1p53 && a.factor == trunc(a.factor));
}

static Quantity as_integer(SizeParser *parser, Quantity a)
{
    if (!holds_integer(a))
        return quantity_fail(parser, "it has a float where only an integer can be");
    if (a.kind == QUANTITY_REAL)
        return quantity_of(sym_constant(parser->table, (int64_t)a.factor));
    a = quantity_settled(parser, a);
    return (Quantity){QUANTITY_INTEGER, a.value, .complexity = a.complexity};
}

static Quantity combine(SizeParser *parser, const Function *function, Quantity a, Quantity b)
{
    Quantity real = a.kind == QUANTITY_REAL ? a : b, other = a.kind == QUANTITY_REAL ? b : a, result;
    if (function->form == MULTIPLY && real.kind == QUANTITY_REAL && holds_integer(other)) {
        other = as_integer(parser, other);
        if (sym_is_constant(other.value))
            return real_apply(parser, "*", (Quantity[]){real, other}, 2);
        return (Quantity){QUANTITY_SCALED, other.value, .factor = real.factor, other.complexity + 1};
    }
    if (!holds_integer(a) || !holds_integer(b))
        return real_apply(parser, python_name(parser, function), (Quantity[]){a, b}, 2);
    if (a.kind == QUANTITY_INTEGER && b.kind == QUANTITY_INTEGER && (a.excess || b.excess) &&
        excess_apply(parser, python_name(parser, function), a, b, &result))
        return result;
    a = as_integer(parser, a);
    b = as_integer(parser, b);
    int64_t complexity = function->form == MULTIPLY ? a.complexity * b.complexity + 1 : a.complexity + b.complexity;
    if (parser->problem || complexity > MAXIMUM_COMPLEXITY)
        return too_complex(parser);
    if (function->form == DIVISION && sym_is(b.value, 0))
        return quantity_fail(parser, "it divides by zero");
    Sym value = function->binary(a.value, b.value);
    return (Quantity){QUANTITY_INTEGER, value, .complexity = value->count ? complexity : 1};
}

static Quantity select_between(SizeParser *parser, const Quantity *operands)
{
    Quantity condition = as_integer(parser, quantity_as_test(operands[0]));
    Quantity when_true = as_integer(parser, operands[1]), when_false = as_integer(parser, operands[2]);
    int64_t complexity = (condition.complexity + 1) * (when_true.complexity + when_false.complexity);
    if (complexity > MAXIMUM_COMPLEXITY)
        return too_complex(parser);
    Sym value = sym_select(truth(condition.value), when_true.value, when_false.value);
    return (Quantity){QUANTITY_INTEGER, value, .complexity = complexity};
}

static bool is_zero_or_one(Quantity a)
{
    return a.kind == QUANTITY_INTEGER && sym_is_condition(a.value);
}

/* Python's `and` and `or` give one of their operands. */
static Quantity combine_tests(SizeParser *parser, const Function *function, Quantity a, Quantity b)
{
    bool is_and = function->binary == both;
    Quantity test = combine(parser, function, quantity_as_test(a), quantity_as_test(b));
    if (parser->problem || (is_zero_or_one(b) && (is_and || is_zero_or_one(a))))
        return test;
    Quantity result = select_between(parser, (Quantity[]){a, is_and ? b : a, is_and ? a : b});
    result.test = test.value;
    return result;
}

/* Every partial result is kept, so a long sum from the left would take quadratic time and memory. */
static Quantity combine_halves(SizeParser *parser, const Function *function, const Quantity *operands, int count)
{
    if (count == 1)
        return operands[0];
    int half = (count + 1) / 2;
    Quantity first = combine_halves(parser, function, operands, half);
    Quantity second = combine_halves(parser, function, operands + half, count - half);
    return (function->form == LOGICAL ? combine_tests : combine)(parser, function, first, second);
}

static Quantity binary(SizeParser *parser, const char *name, Quantity a, Quantity b)
{
    return combine(parser, find_function(name), a, b);
}

static Quantity negate(SizeParser *parser, Quantity a)
{
    a.test = NULL;
    a.excess = -a.excess;
    if (a.kind == QUANTITY_FLOAT)
        a.value = sym_function(FUNCTION_MULTIPLY, a.value, sym_real(parser->table, -1));
    else if (a.kind == QUANTITY_REAL || (a.kind == QUANTITY_SCALED && a.factor != 1))
        a.factor = -a.factor;
    else
        a.value = sym_subtract(sym_constant(parser->table, 0), a.value);
    return a;
}

static Quantity round_to_integer(SizeParser *parser, Form form, Quantity a)
{
    static const char *const names[] = {"int", "math.floor", "math.ceil", "round"};
    if (holds_integer(a))
        return as_integer(parser, a);
    if (a.kind == QUANTITY_QUOTIENT && form == CEILING)
        return negate(parser, round_to_integer(parser, FLOOR, negate(parser, a)));
    bool is_scaled = a.kind == QUANTITY_SCALED;
    if ((!is_scaled && a.kind != QUANTITY_QUOTIENT) || (form != TRUNCATE && form != FLOOR))
        return real_apply(parser, names[form - TRUNCATE], &a, 1);
    bool nonnegative =
        sym_proves_nonnegative(a.value) && (is_scaled ? a.factor >= 0 : sym_proves_nonnegative(a.divisor));
    if (!nonnegative && form != (is_scaled ? TRUNCATE : FLOOR))
        return real_apply(parser, names[form - TRUNCATE], &a, 1);
    Sym value = is_scaled ? sym_scale(a.value, a.factor) : sym_divide(a.value, a.divisor);
    return (Quantity){QUANTITY_INTEGER, value, .complexity = a.complexity + 1};
}

static Quantity apply_unary(SizeParser *parser, Form form, Quantity a)
{
    switch (form) {
    case IDENTITY: return a;
    case NEGATE: return negate(parser, a);
    case NOT: return binary(parser, "==", quantity_as_test(a), quantity_of(sym_constant(parser->table, 0)));
    case ABSOLUTE: return binary(parser, "max", a, negate(parser, a));
    case TO_REAL:
        a = quantity_settled(parser, a);
        return a.kind == QUANTITY_INTEGER ? (Quantity){QUANTITY_SCALED, a.value, NULL, 1, a.complexity} : a;
    default: return round_to_integer(parser, form, a);
    }
}

static Quantity true_divide(SizeParser *parser, Quantity a, Quantity b)
{
    if (!holds_integer(a) || !holds_integer(b))
        return real_apply(parser, "/", (Quantity[]){a, b}, 2);
    a = as_integer(parser, a);
    b = as_integer(parser, b);
    if (sym_is(b.value, 0))
        return quantity_fail(parser, "it divides by zero");
    return (Quantity){QUANTITY_QUOTIENT, a.value, b.value, .complexity = a.complexity + b.complexity};
}

static Quantity power(SizeParser *parser, Quantity base, Quantity exponent)
{
    exponent = quantity_settled(parser, exponent);
    if (exponent.kind != QUANTITY_INTEGER || !is_whole(base) || exponent.value->range.maximum < 0)
        return real_apply(parser, "**", (Quantity[]){base, exponent}, 2);
    base = as_integer(parser, base);
    if (!sym_is_constant(exponent.value))
        return (Quantity){QUANTITY_INTEGER, sym_power(base.value, exponent.value), .complexity = 1};
    if (exponent.value->value > MAXIMUM_EXPONENT)
        return quantity_fail(parser, "a constant exponent must be at most 64");
    if (sym_is(base.value, 2))
        return quantity_of_literal(parser->table, (Excess)1 << exponent.value->value);
    Quantity result = quantity_of(sym_constant(parser->table, 1));
    for (int k = 0; k < exponent.value->value; k++)
        result = binary(parser, "*", result, base);
    return result;
}

static bool all_hold_integers(const Quantity *operands, int count)
{
    while (count && holds_integer(operands[count - 1]))
        count--;
    return !count;
}

Quantity size_function_apply(SizeParser *parser, const char *name, const Quantity *operands, int count)
{
    const Function *function = find_function(name);
    if (!function)
        return real_apply(parser, name, operands, count);
    Form form = function->form;
    int wanted = form >= IDENTITY ? 1 : form >= SELECT ? 3 : 2;
    bool any_more = form == FOLD || form == ASSOCIATIVE || form == LOGICAL || form == MULTIPLY;
    if (parser->problem || count < wanted || (count > wanted && !any_more))
        return quantity_fail(parser, "a function has the wrong number of arguments");
    if (wanted == 1)
        return apply_unary(parser, form, operands[0]);
    switch (form) {
    case ASSOCIATIVE:
        if (!all_hold_integers(operands, count))
            break; /* a sum of floats rounds from the left */
        return combine_halves(parser, function, operands, count);
    case LOGICAL: return combine_halves(parser, function, operands, count);
    case TRUE_DIVIDE: return true_divide(parser, operands[0], operands[1]);
    case POWER: return power(parser, operands[0], operands[1]);
    case SELECT: return select_between(parser, operands);
    case MODULAR_INDEX: return binary(parser, "%", binary(parser, "//", operands[0], operands[1]), operands[2]);
    default: break;
    }
    Quantity result = operands[0];
    for (int k = 1; k < count; k++)
        result = combine(parser, function, result, operands[k]);
    return result;
}
