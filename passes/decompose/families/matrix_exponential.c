/* The matrix exponential, by scaling and squaring: exp(A) = exp(A / 2^s)^(2^s), with each matrix's own s. */
#include "passes/decompose/algorithms/panels.h"

enum { RUN = 4, TERMS = 5 * RUN };

/* Taylor's polynomial as one in x^RUN, whose coefficients are sums of the lower powers (Paterson and Stockmeyer). */
static Value taylor(Builder *b, Value x)
{
    Value powers[RUN + 1] = {identity_matrices(b, x->dtype, x->shape), x}, sum = NULL;
    for (int k = 2; k <= RUN; k++)
        powers[k] = matrix_product(b, powers[k - 1], x);
    for (int k = TERMS - 1; k >= 0; k--) {
        if (sum && k % RUN == RUN - 1)
            sum = matrix_product(b, sum, powers[RUN]);
        Value term = multiply_real(b, powers[k % RUN], 1 / tgamma(k + 1));
        sum = sum ? ir_add(b, sum, term) : term;
    }
    return sum;
}

static void square_once(Builder *b, const void *context, Sym k, Value *state)
{
    Value is_due = ir_binary(b, OP_LESS, ir_symbolic(b, DTYPE_I64, k), *(const Value *)context);
    state[0] = ir_select(b, is_due, matrix_product(b, state[0], state[0]), state[0]);
}

static Value exponential_of(Builder *b, Value x)
{
    if (shape_is_empty(x->shape) || sym_is(row_count(x), 1))
        return exponential(b, x);
    /* Halving brings the 1-norm below 2, or in f64 below 1, where the terms that are left out are beneath rounding. */
    Value sums = over_rows(b, OP_ADD, absolute(b, ir_cast(b, x, DTYPE_F64)));
    Value norm = binary_real(b, OP_MAXIMUM, ir_reduce(b, OP_MAXIMUM, sums, last_axis(sums), true), 0);
    Value is_finite = is_below(b, norm, 0x1p1021);
    Value exponent = binary_real(b, OP_SHIFT_RIGHT, ir_bitcast(b, zero_unless(b, is_finite, norm), DTYPE_I64), 52);
    Value halvings = binary_real(b, OP_MAXIMUM, add_real(b, exponent, x->dtype == DTYPE_F64 ? -1022 : -1023), 0);
    Value factor = ir_bitcast(b, binary_real(b, OP_SHIFT_LEFT, real_minus(b, 1023, halvings), 52), DTYPE_F64);
    Value y = taylor(b, ir_multiply(b, x, ir_cast(b, factor, x->dtype)));
    Value most = binary_real(b, OP_MAXIMUM, ir_reduce(b, OP_MAXIMUM, halvings, axes_from(0, x->shape.rank), false), 0);
    iterate(b, (Iteration){square_once, &halvings, ir_read(b, most, "squarings", (SymRange){0, 1022}, 2), 1}, &y);
    return only_where(b, y, is_finite, NAN);
}

static Value square_self(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "self");
    require_rank(b, x, "self", 2, MAXIMUM_RANK);
    require_equal(b, row_count(x), column_count(x), "the numbers of rows and columns");
    return ir_broadcast(b, x, matrices_shape(b, batch_of(x), row_count(x), row_count(x)));
}

static Datum matrix_exp(Builder *b, const Call *call)
{
    return fresh(b, ir_cast(b, exponential_of(b, square_self(b, call)), arg_tensor(call, "self")->dtype));
}

/* The top right block of the exponential of [A' G; 0 A']. */
static Datum matrix_exp_backward(Builder *b, const Call *call)
{
    Value x = transposed(b, square_self(b, call)), gradient = arg_like(call, "grad", x->dtype, x->shape);
    int rows = x->shape.rank - 2;
    Sym n = row_count(x), zero = ir_size(b, 0);
    Value top = ir_concat(b, (Value[]){x, gradient}, 2, rows + 1);
    Value bottom = padded_along(b, x, rows + 1, n, zero, ir_real(b, x->dtype, 0));
    Value whole = exponential_of(b, ir_concat(b, (Value[]){top, bottom}, 2, rows));
    Value block = sliced(b, sliced(b, whole, rows, zero, n), rows + 1, n, n);
    return fresh(b, ir_cast(b, block, arg_tensor(call, "self")->dtype));
}

const AtenRow matrix_exponential_rows[] = {
    {"linalg_matrix_exp matrix_exp(Tensor self)", matrix_exp},
    {"matrix_exp_backward(Tensor self, Tensor grad)", matrix_exp_backward},
    {0},
};
