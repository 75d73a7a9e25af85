/* Work along the last dimension of a tensor, which is called its rows: picking from, sorting and searching them. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_ROWS_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_ROWS_H

#include "passes/decompose/aten.h"

/* Moves `axis` to the end, and back. */
Value rows_along(Builder *b, Value x, int axis);
Value rows_restored(Builder *b, Value rows, int axis);
/* Each element's place in its row. */
Value row_places(Builder *b, Value rows);
/* result[..., i] = rows[..., places[..., i]]. The places are within the row, and broadcast over the rows. */
Value row_gather(Builder *b, Value rows, Value places);

/* How many of 2^first, ..., 2^(end - 1) are below `length`. */
Sym powers_below(Sym length, int first, int end);

/* sort.c. The places of the first `count` elements of each row, in sorted order. Equal elements keep their order,
 * the two zeros are equal, and NaN is the largest value. */
Value sorted_places(Builder *b, Value rows, Sym count, bool descending);

typedef enum {
    SEARCH_LEFT,     /* before equal elements */
    SEARCH_RIGHT,    /* after them */
    SEARCH_NAN_LAST, /* as SEARCH_LEFT, and right also when `sorted` ends in NaNs, which PyTorch's search is not */
} SearchSide;

/* bisection.c. Where each of `values` belongs in the last dimension of `sorted`, which is a vector or has their other
 * sizes. */
Value search_sorted(Builder *b, Value sorted, Value values, SearchSide side);

#endif
