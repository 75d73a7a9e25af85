/* Finds the weights that a graph reads as large matrices or as embedding tables. */
#ifndef FXC_PASSES_QUANTIZE_USES_H
#define FXC_PASSES_QUANTIZE_USES_H

#include "ir/graph/graph.h"

typedef enum {
    ROLE_MATRIX,
    ROLE_VALUES, /* it projects to the values that an attention averages */
    ROLE_OUTPUT, /* the last matrix, if it has more rows than any before it, as a vocabulary does */
    ROLE_EMBEDDING,
} MatrixRole;

typedef struct {
    Value reader; /* a matmul, of whose `b` it is the source; or an embedding's gather */
    Value weight;
    int k_axis; /* of the weight: what the matmul sums over, or the table's last */
    MatrixRole role;
} MatrixUse;
typedef LIST(MatrixUse) MatrixUseList;

/* Whether each of its elements is one of its first operand's, but for a float type's rounding. */
bool only_moves(Value node);

/* In the order of the readers. Nothing depends on the weights' values. */
MatrixUseList find_matrix_uses(const Graph *graph);

#endif
