/* softmax(query key^T * scale + mask) value and its gradients, in the forms that the attention pass fuses. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_ATTENTION_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_ATTENTION_H

#include "passes/decompose/aten.h"

typedef struct {
    Value query, key, value; /* [batch..., length, size], all with the same batch dimensions */
    Value scale;             /* 0-d, of the widened type */
    /* These may be NULL. Tensors are broadcast to the scores' shape. */
    Value mask;    /* a bool that is true where a key is visible, or a float that is added */
    Sym diagonal;  /* query i sees the keys up to i + diagonal, so 0 is a causal mask */
    Sym window;    /* and only so many of them, counted back from there */
    Value dropout; /* multiplies the weights: a bool that is cast to the widened type, times a constant */
} Attention;

/* Checks the operands and broadcasts their batches. With `shares_heads`, the dimension before the length may be shorter
 * in the keys and values. The scale is 1 / sqrt(size). */
Attention attention_of(Builder *b, Value query, Value key, Value value, bool shares_heads);
/* [batch..., queries, keys] */
Shape attention_scores_shape(Builder *b, const Attention *attention);

typedef struct {
    Value output;  /* of the operands' type */
    Value weights; /* widened, after dropout; reading them has the scores stored */
    /* [batch..., queries], widened. It is -inf for a row that is hidden altogether, whose output is 0. */
    Value log_sum_exp;
} Attended;

/* With `rounds`, the weights are rounded to the values' type, as in PyTorch's fused kernels. */
Attended attention_forward(Builder *b, const Attention *attention, bool rounds);

/* All widened. */
typedef struct {
    Value operands[3]; /* of the query, the key and the value, with the shapes that those have in Attention */
    Value scores;      /* and so of an added mask; reading it has the scores stored */
} AttentionGradients;

/* `gradient` and `output` have the operands' type. The log-sum-exp of a row that is hidden altogether may be any value
 * but NaN. */
AttentionGradients attention_backward(Builder *b, const Attention *attention, Value gradient, Value output,
                                      Value log_sum_exp);
/* One of those as the gradient of a [batch, heads, length, size] operand: summed over the heads that share each. */
Value attention_operand_gradient(Builder *b, Value gradient, DType dtype, Shape shape);

#endif
