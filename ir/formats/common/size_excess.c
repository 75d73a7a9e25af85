/* Integers near 2^63, as in PyTorch's guard `n - 1 <= 9223372036854775808 - n`. Such a constant stays beside the Sym
 * through sums, and a comparison then takes it in a form that cannot overflow. */
#include <string.h>

#include "ir/formats/common/size_algebra.h"

#define LEAST_EXCESS ((Excess)1 << 62)

static Quantity with_excess(SizeParser *parser, Quantity a, Excess excess)
{
    if (excess > LARGEST_EXCESS || excess < -LARGEST_EXCESS)
        return quantity_fail(parser, "a number in it does not fit in 64 bits");
    bool is_large = excess > LEAST_EXCESS || excess < -LEAST_EXCESS;
    a.test = NULL;
    a.excess = is_large ? excess : 0;
    a.value = is_large ? a.value : sym_add_int(a.value, (int64_t)excess);
    return a;
}

Quantity quantity_of_literal(SymTable *table, Excess value)
{
    return with_excess(&(SizeParser){table}, quantity_of(sym_constant(table, 0)), value);
}

Quantity quantity_settled(SizeParser *parser, Quantity a)
{
    if (!a.excess)
        return a;
    Excess constant = a.excess + (sym_is_constant(a.value) ? a.value->value : 0);
    if (constant > INT64_MAX || constant < INT64_MIN)
        return quantity_fail(parser, "a number in it does not fit in 64 bits");
    Sym rest = sym_is_constant(a.value) ? sym_constant(parser->table, 0) : a.value;
    a.value = sym_add_int(rest, (int64_t)constant);
    a.excess = 0;
    return a;
}

/* a + gap <= b */
static Sym at_most(Quantity a, Quantity b, int gap)
{
    Sym room = sym_subtract(b.value, a.value), zero = sym_constant(room->table, 0);
    int64_t own = sym_is_constant(room) || room->kind == SYM_SUM ? room->value : 0;
    Excess slack = b.excess - a.excess - gap + own;
    room = sym_subtract(room, sym_constant(room->table, own));
    if (slack > INT64_MAX || slack < -INT64_MAX)
        return sym_constant(room->table, slack > 0);
    bool may_overflow = slack > 0 ? room->range.maximum > 0 : room->range.minimum < 0;
    if (may_overflow && (slack > LEAST_EXCESS || slack < -LEAST_EXCESS))
        room = slack > 0 ? sym_minimum(room, zero) : sym_maximum(room, zero);
    return sym_less_equal(zero, sym_add_int(room, (int64_t)slack));
}

/* NULL if the name is no comparison's. */
static Sym compared(const char *name, Quantity a, Quantity b)
{
    if (!strcmp(name, "<") || !strcmp(name, "<="))
        return at_most(a, b, !name[1]);
    if (!strcmp(name, ">") || !strcmp(name, ">="))
        return at_most(b, a, !name[1]);
    if (strcmp(name, "==") != 0 && strcmp(name, "!=") != 0)
        return NULL;
    Sym first = at_most(a, b, 0), equal = sym_and(first, at_most(b, a, 0));
    return *name == '!' ? sym_not(equal) : equal;
}

static bool is_small_constant(Quantity a)
{
    return !a.excess && sym_is_constant(a.value) && a.value->value >= -INT32_MAX && a.value->value <= INT32_MAX;
}

bool excess_apply(SizeParser *parser, const char *name, Quantity a, Quantity b, Quantity *result)
{
    Sym condition = compared(name, a, b);
    bool is_extreme = !strcmp(name, "min") || !strcmp(name, "max");
    Sym ordered = is_extreme ? at_most(a, b, 0) : NULL;
    if (condition) {
        *result = (Quantity){QUANTITY_INTEGER, condition, .complexity = a.complexity + b.complexity};
    } else if (ordered && sym_is_constant(ordered)) {
        *result = (ordered->value != 0) == (name[1] == 'i') ? a : b;
    } else if (!strcmp(name, "+")) {
        Quantity sum = {QUANTITY_INTEGER, sym_add(a.value, b.value), .complexity = a.complexity + b.complexity};
        *result = with_excess(parser, sum, a.excess + b.excess);
    } else if (!strcmp(name, "*") && (is_small_constant(a) || is_small_constant(b))) {
        Quantity large = a.excess ? a : b;
        int64_t factor = (a.excess ? b : a).value->value;
        large.value = sym_multiply_int(large.value, factor);
        *result = with_excess(parser, large, large.excess * factor);
    } else if ((!strcmp(name, "//") || !strcmp(name, "%")) && is_small_constant(b) && b.value->value > 0) {
        Excess whole = *name == '/' ? a.excess / b.value->value : 0;
        Sym rest = sym_add_int(a.value, (int64_t)(a.excess % b.value->value));
        a.value = *name == '/' ? sym_divide(rest, b.value) : sym_modulo(rest, b.value);
        *result = with_excess(parser, a, whole);
    } else {
        return false;
    }
    return true;
}
