/* Covariances and correlations between the rows of a matrix. */
#include "passes/decompose/aten.h"

static Value arg_weights(const Call *call, const char *name, Value x)
{
    Builder *b = call->b;
    Value weights = arg_or(call, name, x->dtype, 1);
    if (has_arg(call, name)) {
        require_rank(b, weights, name, 1, 1);
        require_equal(b, weights->shape.sizes[0], x->shape.sizes[1], "the numbers of weights and of observations");
        Value ok = ir_binary(b, OP_LESS_EQUAL, ir_real(b, x->dtype, 0), weights);
        weights = ir_check(b, weights, ok, "a weight is negative");
    }
    return ir_broadcast(b, weights, ir_shape(b, &x->shape.sizes[1], 1));
}

static Value weighted_sum(Builder *b, Value x, Value weights)
{
    return summed(b, ir_multiply(b, x, weights), last_axis(x), true);
}

/* Rows are variables and columns observations. */
static Value covariance_matrix(const Call *call)
{
    Builder *b = call->b;
    Value x = ATEN_VALUE(call, "atleast_2d", arg(call, "self"));
    require_rank(b, x, "self", 2, 2);
    x = ir_cast(b, x, dtype_widened(float_type(b, x->dtype)));
    Value frequencies = arg_weights(call, "fweights", x), reliabilities = arg_weights(call, "aweights", x);
    Value weights = ir_multiply(b, frequencies, reliabilities), total = weighted_sum(b, frequencies, reliabilities);
    Value centred = ir_subtract(b, x, ir_divide(b, weighted_sum(b, x, weights), total));
    Value correction = arg_or(call, "correction", x->dtype, 1);
    if (has_arg(call, "aweights"))
        correction = ir_divide(b, ir_multiply(b, correction, weighted_sum(b, weights, reliabilities)), total);
    Value freedom = binary_real(b, OP_MAXIMUM, ir_subtract(b, total, correction), 0);
    return ir_divide(b, ir_matmul(b, centred, ir_multiply(b, centred, weights), 0, 1), freedom);
}

enum { COVARIANCE, CORRELATION };

static Datum covariance(Builder *b, const Call *call)
{
    Value matrix = covariance_matrix(call);
    if (call->variant == CORRELATION) {
        Value deviations = ir_unary(b, OP_SQRT, ATEN_VALUE(call, "diagonal", matrix));
        matrix = ir_divide(b, matrix, with_trailing(b, deviations, 1));
        matrix = clamp_real(b, ir_divide(b, matrix, deviations), -1, 1);
    }
    return ATEN(call, "squeeze", ir_cast(b, matrix, float_type(b, arg_tensor(call, "self")->dtype)));
}

const AtenRow covariance_rows[] = {
    {"cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None)", covariance, COVARIANCE},
    {"corrcoef(Tensor self)", covariance, CORRELATION},
    {0},
};
