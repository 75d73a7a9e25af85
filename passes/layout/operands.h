/* What the targets' layout passes share: guesses at where a contraction's operands lie, and ways to move them. */
#ifndef FXC_PASSES_LAYOUT_OPERANDS_H
#define FXC_PASSES_LAYOUT_OPERANDS_H

#include "ir/builder/builder.h"

/* a[batch..., rows..., depth...] and b[batch..., columns, depth...] */
typedef struct {
    Value a, b;
    int batch_rank, row_rank, k_rank;
} Operands;

int64_t typical_product(const Sym *sizes, int count);
Sym dimension_index(Value x, int dimension);
/* Whether x is a view that is the same all along a dimension. */
bool is_broadcast(Value x, int dimension);
bool is_view_of_pad(Value x);
/* Whether x is frozen, or a view of what is. `frozen` is from find_frozen. */
bool reads_frozen(const bool *frozen, Value x);
/* A guess at how many elements apart in memory x's neighbours along a dimension will be. */
int64_t likely_stride(Builder *b, Value x, int dimension);

void order_with_last(int *order, int rank, int last);
/* x, stored with its dimensions in `order`. */
Value stored_in_order(Builder *b, Value x, const int *order);
/* x, with what it is a view of stored as `dtype`, so that memory runs along dimension `fastest` of x if it can. */
Value with_source_stored(Builder *b, Value x, DType dtype, int fastest);

/* The contraction as a multiplication and a reduction. With `batch_inside`, the batch comes after the rows. */
Value sum_of_products(Builder *b, Operands operands, bool batch_inside);

/* A copy of the graph in which a stored image with a border of zeros is two writes into one buffer, so that the kernel
 * that computes the image puts it there, and no pass over it is needed. */
Graph *write_inside_borders(const Graph *graph, Diagnostics *diagnostics);

/* The graph, or a copy in which products of one tensor with several frozen matrices are slices of one product. NULL
 * after an error. */
const Graph *merge_sibling_products(const Graph *graph, Diagnostics *diagnostics);

#endif
