/* Sums and products, and the operations written with them. */
#include <math.h>
#include <string.h>

#include "ir/sym/internal.h"

static bool fold(Memo operation, int64_t a, int64_t b, int64_t *result)
{
    if (operation == MEMO_MULTIPLY)
        return !__builtin_mul_overflow(a, b, result);
    return operation == MEMO_ADD ? !__builtin_add_overflow(a, b, result) : !__builtin_sub_overflow(a, b, result);
}

static Sym remembered(Memo operation, Sym a, Sym b)
{
    int64_t constant;
    if (a->kind == SYM_CONSTANT && b->kind == SYM_CONSTANT && fold(operation, a->value, b->value, &constant))
        return sym_constant(a->table, constant);
    void **slot = sym_memo(operation, a, b->id);
    if (*slot)
        return *slot;
    uint64_t overflows = a->table->overflows;
    Sym result =
        operation == MEMO_MULTIPLY ? polynomial_multiply(a, b) : polynomial_add(a, b, operation == MEMO_ADD ? 1 : -1);
    return sym_remember(slot, sym_recombine(result), overflows);
}

Sym sym_add(Sym a, Sym b)
{
    if (sym_is(a, 0) || sym_is(b, 0))
        return sym_is(a, 0) ? b : a;
    return remembered(MEMO_ADD, a, b);
}

Sym sym_subtract(Sym a, Sym b)
{
    if (a == b)
        return a->table->zero;
    return sym_is(b, 0) ? a : remembered(MEMO_SUBTRACT, a, b);
}

Sym sym_multiply(Sym a, Sym b)
{
    if (sym_is(a, 1) || sym_is(b, 0))
        return b;
    return sym_is(b, 1) || sym_is(a, 0) ? a : remembered(MEMO_MULTIPLY, a, b);
}

Sym sym_divide_up(Sym a, Sym b)
{
    /* (a + b - 1) // b, in a form that cannot overflow when a or b is a huge constant. */
    return sym_add_int(sym_divide(sym_add_int(a, -1), b), 1);
}

Sym sym_divide_by_positive(Sym a, Sym b)
{
    if (b->range.minimum > 0 || sym_is(a, 0) || sym_is(b, 0))
        return sym_divide(a, b);
    Sym quotient = polynomial_divide_exactly(a, b);
    if (quotient)
        return sym_recombine(quotient);
    Sym common = polynomial_common_term(a, b);
    Sym dividend = polynomial_divide_exactly(a, common), divisor = polynomial_divide_exactly(b, common);
    return dividend && divisor ? sym_divide(sym_recombine(dividend), sym_recombine(divisor)) : sym_divide(a, b);
}

Sym sym_scale(Sym a, double factor)
{
    /* These are exact in double for any size that memory can hold. A late symbol may be any integer. */
    bool small = !sym_is_constant(a) && (!a->late || (a->range.minimum > INT32_MIN && a->range.maximum < INT32_MAX));
    if (factor == 0 || (small && fabs(factor) <= 1024 && factor == trunc(factor)))
        return sym_multiply_int(a, (int64_t)factor);
    int exponent;
    if (small && frexp(factor, &exponent) == 0.5 && exponent <= 0 && exponent > -32 && sym_proves_nonnegative(a))
        return sym_divide_int(a, (int64_t)1 << (1 - exponent));

    int64_t bits;
    memcpy(&bits, &factor, sizeof bits);
    Sym scale = sym_intern(a->table, SYM_SCALE, bits, &a, NULL, 1);
    if (!isfinite(factor) || (sym_is_constant(a) && fabs((double)a->value * factor) >= 0x1p63))
        a->table->overflows++;
    return sym_is_constant(a) ? sym_constant(a->table, sym_typical(scale)) : scale;
}

Sym sym_add_int(Sym a, int64_t b)
{
    return sym_add(a, sym_constant(a->table, b));
}

Sym sym_multiply_int(Sym a, int64_t b)
{
    return sym_multiply(a, sym_constant(a->table, b));
}

Sym sym_divide_int(Sym a, int64_t b)
{
    return sym_divide(a, sym_constant(a->table, b));
}

Sym sym_modulo_int(Sym a, int64_t b)
{
    return sym_modulo(a, sym_constant(a->table, b));
}

Sym sym_divide_up_int(Sym a, int64_t b)
{
    return sym_divide_up(a, sym_constant(a->table, b));
}

Sym sym_product(SymTable *table, const Sym *factors, int count)
{
    Sym product = table->one;
    for (int k = 0; k < count; k++)
        product = sym_multiply(product, factors[k]);
    return product;
}

Sym sym_flatten(SymTable *table, const Sym *indices, const Sym *sizes, int rank)
{
    Sym position = table->zero;
    for (int d = 0; d < rank; d++)
        position = sym_add(sym_multiply(position, sizes[d]), indices[d]);
    return position;
}

void sym_unflatten(Sym position, const Sym *sizes, int rank, Sym *indices)
{
    for (int d = rank - 1; d > 0; d--)
        sym_divmod(position, sizes[d], &position, &indices[d]);
    if (rank > 0)
        indices[0] = position;
}
