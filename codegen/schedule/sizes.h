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

/* Whether the size is known never to pass `limit`. */
static inline bool size_at_most(Sym size, int64_t limit)
{
    return size->range.maximum <= limit;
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
