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

/* All the rows as one matrix. */
Value rows_as_matrix(Builder *b, Value rows);
/* One of two ways to the same value. Both are built only if the sizes may decide either way. */
typedef Value (*Method)(Builder *b, const void *context);
Value by_method(Builder *b, Sym condition, Method when_true, Method when_false, const void *context);

/* How many of 2^first, ..., 2^(end - 1) are below `length`. */
Sym powers_below(Sym length, int first, int end);

/* sort.c. The places of the first `count` elements of each row, in sorted order. Equal elements keep their order,
 * the two zeros are equal, and NaN is the largest value. */
Value sorted_places(Builder *b, Value rows, Sym count, bool descending);
/* The rows of integers in ascending order, which costs less than their places. */
Value sorted_integers(Builder *b, Value rows);
/* A uniformly random permutation, from a vector of random u64. */
Value shuffled_places(Builder *b, Value bits);
/* An i32 or an i64 for each element, which have that order. */
Value sort_keys(Builder *b, Value x);

/* selection.c. The place that an ascending sort puts at `rank`, without sorting long rows. The ranks are i64 and within
 * the row, and they and the result have one element for each row. */
Value selected_places(Builder *b, Value rows, Value rank);

typedef enum {
    SEARCH_LEFT,     /* before equal elements */
    SEARCH_RIGHT,    /* after them */
    SEARCH_NAN_LAST, /* as SEARCH_LEFT, and right also when `sorted` ends in NaNs, which PyTorch's search is not */
} SearchSide;

/* bisection.c. Where each of `values` belongs in the last dimension of `sorted`, which is a vector or has their other
 * sizes. */
Value search_sorted(Builder *b, Value sorted, Value values, SearchSide side);

#endif
