/* Reads and writes at places that tensors name. `select_places` and the functions that read a call's arguments check
 * their indices; the others take i64 indices that are known to be in range. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_PLACES_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_PLACES_H

#include "passes/decompose/aten.h"

/* The places that a set of index tensors picks: one for each element of `shape`. */
typedef struct {
    Shape shape;
    IndexMap map;
    Value indices[MAXIMUM_RANK];
    int count;
    bool distinct;
} Places;

/* Refuses what is not an integer. With `wraps`, -size to -1 count from the end. */
Value checked_index(Builder *b, Value index, Sym size, bool wraps);
/* The nearest i64 in [0, size). */
Value clamped_index(Builder *b, Value index, Sym size);

/* NumPy's advanced indexing. indices[d] is NULL for a dimension that is taken whole. The index tensors broadcast to
 * one block of dimensions, which stands in their place if they are adjacent, and otherwise comes first. */
Places select_places(Builder *b, Shape from, const Value *indices);
/* As index_select: the dimensions of `index` replace the axis. */
Places slice_places(Builder *b, Shape from, int axis, Value index);
/* As gather: one place for each element of `index`. A dimension of `from` that is 1 is broadcast. */
Places element_places(Builder *b, Shape from, int axis, Value index);
/* The same two, from the arguments `dim` and `index`. `from` has at least one dimension. */
Places arg_slices(const Call *call, Shape from, bool wraps);
Places arg_elements(const Call *call, Shape from);

Value read_places(Builder *b, Value x, Places places);
/* `values` is broadcast to the places. OP_NONE replaces. */
Value write_places(Builder *b, Value x, Places places, Value values, Op combine);
Value read_slices(Builder *b, Value x, int axis, Value index);
/* x at `index` along the axis. The index is an i64 that is in range, and broadcasts along the other dimensions. */
Value read_along(Builder *b, Value x, int axis, Value index);
/* Its counterpart: `base`, with `values` combined into it at `index`, which broadcasts to their shape. */
Value combine_along(Builder *b, Value base, int axis, Value index, Value values, Op combine);

#endif
