/* Arithmetic on sizes, for the choices of every target's schedules. */
#ifndef FXC_CODEGEN_SCHEDULE_SIZES_H
#define FXC_CODEGEN_SCHEDULE_SIZES_H

#include "ir/sym/sym.h"

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

/* At least 1, so that it may divide. */
static inline int64_t typical_size(Sym size)
{
    return larger(sym_typical(size), 1);
}

static inline int64_t likely_size(Sym size)
{
    return larger(sym_likely(size), 1);
}

/* Whether the size is known never to pass `limit`. */
static inline bool size_at_most(Sym size, int64_t limit)
{
    return size->range.maximum <= limit;
}

/* A free count such as a batch times a length; not the pixels of an image of any size, which are seldom few. */
static inline bool may_be_few(Sym count, int limit)
{
    enum { SIMPLE_SIZE = 4 };
    return !sym_is_constant(count) && count->range.minimum <= limit && sym_known_factor(count) <= limit &&
           count->tree_size <= SIMPLE_SIZE;
}

/* For a kernel with several launch forms: takes the sizes of `rest` at which `suits` holds, and gives their condition.
 */
static inline Sym take_sizes(Sym *rest, Sym suits)
{
    Sym taken = sym_and(*rest, suits);
    *rest = sym_and(*rest, sym_not(suits));
    return taken;
}

static inline bool is_contiguous(Sym index, Sym axis)
{
    Sym stride, rest;
    return !sym_is_constant(axis) && sym_split_linear(index, axis, &stride, &rest) && sym_is(stride, 1);
}

static inline bool has_axis(SymList axes, Sym axis)
{
    FOR_EACH (each, axes)
        if (*each == axis)
            return true;
    return false;
}

#endif
