#include "passes/decompose/algorithms/attention.h"

/* Each head of x serves a run of the query's heads. */
static Value share_heads(Builder *b, Value x, Value query)
{
    if (x->shape.rank < 3 || query->shape.rank < 3)
        fail(b, "enable_gqa needs a dimension of heads");
    int axis = x->shape.rank - 3;
    Sym heads = query->shape.sizes[query->shape.rank - 3], own = x->shape.sizes[axis], run = sym_divide(heads, own);
    ir_require(b, sym_equal(sym_multiply(run, own), heads), "%s query heads cannot share %s heads evenly",
               sym_string(heads), sym_string(own));
    return repeated_in_runs(b, x, axis, run, heads);
}

Attention attention_of(Builder *b, Value query, Value key, Value value, bool shares_heads)
{
    require_same_type(b, query, key);
    require_same_type(b, query, value);
    if (shares_heads) {
        key = share_heads(b, key, query);
        value = share_heads(b, value, query);
    }
    Shape batch = ir_broadcast_shape(b, ir_broadcast_shape(b, batch_of(query), batch_of(key)), batch_of(value));
    query = with_batch(b, query, batch);
    key = with_batch(b, key, batch);
    value = with_batch(b, value, batch);
    Sym width = column_count(query);
    require_equal(b, width, column_count(key), "the head sizes of the query and the key");
    require_equal(b, row_count(key), row_count(value), "the numbers of keys and values");
    Value size = ir_symbolic(b, dtype_widened(query->dtype), sym_maximum(width, ir_size(b, 1)));
    return (Attention){query, key, value, reciprocal_root(b, size)};
}

Shape attention_scores_shape(Builder *b, const Attention *attention)
{
    return matrices_shape(b, batch_of(attention->query), row_count(attention->query), row_count(attention->key));
}

static Value scaled_and_masked(Builder *b, const Attention *attention, Value products)
{
    Value scores = ir_multiply(b, products, attention->scale), hidden = ir_real(b, scores->dtype, -INFINITY);
    if (attention->mask) {
        Value mask = ir_broadcast(b, attention->mask, scores->shape);
        if (dtype_is_integer(mask->dtype))
            fail(b, "the mask must be bool or floating-point, got %s", dtype_name(mask->dtype));
        if (mask->dtype == DTYPE_BOOL) /* PyTorch adds it too, so that a hidden score that is NaN stays so */
            mask = ir_select(b, mask, ir_real(b, scores->dtype, -0.0), hidden);
        scores = ir_add(b, scores, ir_cast(b, mask, scores->dtype));
    }
    if (!attention->diagonal)
        return scores;
    Sym at[MAXIMUM_RANK];
    shape_indices(scores->shape, at);
    Sym key = at[scores->shape.rank - 1], last = sym_add(at[scores->shape.rank - 2], attention->diagonal);
    if (attention->window) {
        Sym is_near = sym_less(sym_subtract(last, key), attention->window);
        scores = ir_select(b, ir_index(b, DTYPE_BOOL, scores->shape, is_near), scores, hidden);
    }
    return ir_select(b, ir_index(b, DTYPE_BOOL, scores->shape, sym_less_equal(key, last)), scores, hidden);
}

static Value after_dropout(Builder *b, const Attention *attention, Value x)
{
    return attention->dropout ? ir_multiply(b, x, attention->dropout) : x;
}

/* x y, left widened. Rounding x lets the product use half-precision hardware. */
static Value rounded_product(Builder *b, Value x, Value y)
{
    x = ir_cast(b, x, y->dtype);
    return ir_matmul(b, x, transposed(b, y), y->shape.rank - 2, 1);
}

Attended attention_forward(Builder *b, const Attention *attention, bool rounds)
{
    int batch_rank = attention->query->shape.rank - 2;
    Value scores = scaled_and_masked(b, attention, ir_matmul(b, attention->query, attention->key, batch_rank, 1));
    Value weights = after_dropout(b, attention, ir_softmax(b, scores, only_axis(batch_rank + 1), true));
    Value values = rounds ? attention->value : ir_widen(b, attention->value);
    Value output = ir_cast(b, rounded_product(b, weights, values), attention->value->dtype);
    return (Attended){output, weights, selected(b, ir_log_sum_exp(b, scores), batch_rank + 1, ir_size(b, 0))};
}

/* x y^T, which is never stored if only matmuls read it. */
static Value recomputed_product(Builder *b, Value x, Value y)
{
    return ir_matmul_as(b, x, y, (MatmulForm){x->shape.rank - 2, 1, .recomputed = true}, dtype_widened(x->dtype));
}

AttentionGradients attention_backward(Builder *b, const Attention *attention, Value gradient, Value output,
                                      Value log_sum_exp)
{
    /* The weighted mean of a row of the weights' gradient is the product of the output with its gradient. */
    Value wide = ir_widen(b, gradient), hidden = ir_real(b, wide->dtype, -INFINITY);
    Value mean = summed(b, ir_multiply(b, wide, ir_widen(b, output)), only_axis(wide->shape.rank - 1), true);
    log_sum_exp = zero_unless(b, ir_binary(b, OP_NOT_EQUAL, log_sum_exp, hidden), log_sum_exp);

    Value scores = scaled_and_masked(b, attention, recomputed_product(b, attention->query, attention->key));
    Value weights = exponential(b, ir_subtract(b, scores, with_trailing(b, log_sum_exp, 1)));
    Value of_weights = after_dropout(b, attention, recomputed_product(b, gradient, attention->value));
    Value of_scores = ir_multiply(b, weights, ir_subtract(b, of_weights, mean));
    weights = after_dropout(b, attention, weights);

    AttentionGradients gradients = {{rounded_product(b, of_scores, attention->key)}, of_scores};
    gradients.operands[1] = rounded_product(b, transposed(b, of_scores), attention->query);
    gradients.operands[2] = rounded_product(b, transposed(b, weights), gradient);
    for (int k = 0; k < 2; k++)
        gradients.operands[k] = ir_multiply(b, gradients.operands[k], attention->scale);
    return gradients;
}

Value attention_operand_gradient(Builder *b, Value gradient, DType dtype, Shape shape)
{
    gradient = sum_of_runs(b, gradient, 1, sym_divide(gradient->shape.sizes[1], shape.sizes[1]));
    return ir_reshape(b, ir_cast(b, gradient, dtype), shape);
}
