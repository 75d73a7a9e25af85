/* What the back ends' layout passes share: the order of each value in memory, and ways to move a matmul's operands. */
#ifndef FXC_CODEGEN_LAYOUT_OPERANDS_H
#define FXC_CODEGEN_LAYOUT_OPERANDS_H

#include "ir/builder/quantized.h"
#include "passes/pass.h"

/* a[batch..., rows..., K...] and b[batch..., columns, K...] */
typedef struct {
    Value a, b;
    int batch_rank, row_rank, k_rank;
    MatmulForm form;
    DType accumulator;
    bool is_frozen, is_weight; /* b is frozen; or that, or a view of what is */
    /* If not NULL, b's batch is that of a stack of matrices, and these say which of them each batch of a takes. */
    Value picks;
} Operands;

Sym dimension_index(Value x, int dimension);
/* Whether x is a view that is the same all along a dimension. */
bool is_broadcast(Value x, int dimension);
bool is_view_of_pad(Value x);
Value rebuilt_matmul(Builder *b, Operands operands);

void order_with_last(int *order, int rank, int last);
/* x, stored with its dimensions in `order`. */
Value stored_in_order(Builder *b, Value x, const int *order);
/* x, with what it is a view of stored as `dtype`, so that memory runs along dimension `fastest` of x if it can. */
Value with_source_stored(Builder *b, Value x, DType dtype, int fastest);
/* x, with zeros after it along a dimension, up to `length`. */
Value lengthened(Builder *b, Value x, int dimension, Sym length);
/* The dimension of a view's or a pad's operand that moves with dimension `own`; -1 unless there is just one. */
int source_dimension(Value x, int own);
/* Whether dimension `own` is a whole dimension of x's operand and nothing more, so that both can be lengthened. */
bool passes_whole(Value x, int own);

/* The matmul as a multiplication and a reduction. With `batch_inside`, the batch comes after the rows. */
Value matmul_as_reduction(Builder *b, Operands operands, bool batch_inside);

/* x, with its last dimension split into those of `shape` from `first` on. */
Value with_last_split_as(Builder *b, Value x, Shape shape, int first);
/* Both operands, with the last dimension of K split as with_last_split does. */
Operands with_k_split(Builder *b, Operands operands, int64_t length);

typedef struct {
    /* Gets each matmul with operands that have their order, and gives it the form that the back end wants, or NULL to
     * leave it. */
    Value (*matmul)(Builder *b, const Target *target, Operands operands);
    /* A weight as it is held for that matmul of the old graph, so that gathers need no second copy. It may be NULL. */
    Value (*tied_weight)(Builder *b, const Target *target, Value weight, Value matmul);
} LayoutRules;

/* Replaces the unit's graph by a copy in which each value has its order in memory. */
bool assign_layouts(Unit *unit, LayoutRules rules);

#endif
