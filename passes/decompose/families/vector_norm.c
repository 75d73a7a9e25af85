/* The lengths of vectors and matrices. */
#include "passes/decompose/aten.h"

static Value widened_self(Builder *b, const Call *call)
{
    DType dtype = arg_dtype(call, "dtype", arg_tensor(call, "self")->dtype);
    require_float(b, dtype);
    return ir_widen(b, arg_as(call, "self", dtype));
}

static Datum finish(Builder *b, const Call *call, Value result)
{
    return fresh(b, ir_cast(b, result, arg_dtype(call, "dtype", arg_tensor(call, "self")->dtype)));
}

static Value power_sum(Builder *b, Value x, double order, Axes axes, bool keeps)
{
    Value term = order == 2 ? squared(b, x) : absolute(b, x);
    return summed(b, order == 1 || order == 2 ? term : binary_real(b, OP_POW, term, order), axes, keeps);
}

static Value norm_over(Builder *b, Value x, double order, Axes axes, bool keeps)
{
    Sym elements = axes_elements(b, x->shape, axes);
    if (order < 0 || order == INFINITY)
        ir_require(b, sym_less(ir_size(b, 0), elements), "there is no norm of order %g of no elements", order);
    if (order == 0)
        return summed(b, ir_cast(b, ir_cast(b, x, DTYPE_BOOL), x->dtype), axes, keeps);
    if (isinf(order) || sym_is(elements, 1))
        return ir_reduce(b, order > 0 ? OP_MAXIMUM : OP_MINIMUM, absolute(b, x), axes, keeps);
    Value sum = power_sum(b, x, order, axes, keeps);
    if (order == 1)
        return sum;
    return order == 2 ? ir_unary(b, OP_SQRT, sum) : binary_real(b, OP_POW, sum, 1 / order);
}

static double order_of(const Call *call)
{
    const char *name = has_arg(call, "p") ? "p" : "ord";
    return has_arg(call, name) ? arg_real(call, name) : 2;
}

static Datum vector_norm(Builder *b, const Call *call)
{
    Value x = widened_self(b, call);
    Axes axes = arg_axes(call, "dim", x->shape.rank);
    return finish(b, call, norm_over(b, x, order_of(call), axes, arg_bool(call, "keepdim")));
}

static Datum sum_of_powers(Builder *b, const Call *call)
{
    Value x = widened_self(b, call);
    Axes axes = arg_axes(call, "dim", x->shape.rank);
    return finish(b, call, power_sum(b, x, order_of(call), axes, arg_bool(call, "keepdim")));
}

/* The sum of the singular values (order 1), or the largest or the smallest. */
static Value singular_norm(const Call *call, Value x, Axes axes, double order)
{
    Builder *b = call->b;
    int first = __builtin_ctzll(axes), second = 63 - __builtin_clzll(axes), last = x->shape.rank - 1;
    Value values = ATEN_VALUE(call, "linalg_svdvals", moved_axis(b, moved_axis(b, x, second, last), first, last - 1));
    Value norm = order == INFINITY
                     ? binary_real(b, OP_MAXIMUM, ir_reduce(b, OP_MAXIMUM, values, last_axis(values), false), 0)
                     : norm_over(b, values, order, last_axis(values), false);
    return arg_bool(call, "keepdim") ? unsqueezed(b, unsqueezed(b, norm, first), second) : norm;
}

/* Those, Frobenius's norm, or the largest or smallest absolute sum of a column (order 1) or of a row (order infinity).
 */
static Datum matrix_norm(Builder *b, const Call *call)
{
    Value x = widened_self(b, call);
    require_rank(b, x, "self", 2, MAXIMUM_RANK);
    SymList pair = arg_syms(call, "dim");
    Axes axes = arg_axes(call, "dim", x->shape.rank);
    if (__builtin_popcountll(axes) != 2)
        fail(b, "a matrix norm is taken over two dimensions");
    bool named = arg(call, "ord").kind == DATUM_STRING, keeps = arg_bool(call, "keepdim");
    if (named && arg_choice(call, "ord", "nuc|fro"))
        return finish(b, call, norm_over(b, x, 2, axes, keeps));
    double order = named ? 2 : order_of(call);
    if (fabs(order) == 2)
        return finish(b, call, singular_norm(call, x, axes, named ? 1 : order * INFINITY));
    if (fabs(order) != 1 && !isinf(order))
        fail(b, "there is no matrix norm of order %g", order);
    int inner = isinf(order) != 0;
    inner = pair.count ? wrap_axis(b, pair.items[inner], x->shape.rank) : inner;
    Value sums = norm_over(b, x, 1, only_axis(inner), true);
    if (order < 0)
        return finish(b, call, norm_over(b, sums, -INFINITY, axes, keeps));
    return finish(b, call, binary_real(b, OP_MAXIMUM, ir_reduce(b, OP_MAXIMUM, sums, axes, keeps), 0));
}

static Datum vector_or_matrix_norm(Builder *b, const Call *call)
{
    int count = __builtin_popcountll(arg_axes(call, "dim", arg_tensor(call, "self")->shape.rank));
    bool of_matrix = has_arg(call, "ord") && (count > 1 || arg(call, "ord").kind == DATUM_STRING);
    return of_matrix ? matrix_norm(b, call) : vector_norm(b, call);
}

static Datum distance(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "norm.Scalar", ATEN(call, "sub", arg(call, "self"), arg(call, "other")), arg(call, "p"));
}

/* Shrinks each slice along `dim` whose norm is above `maxnorm`. */
static Datum renorm(Builder *b, const Call *call)
{
    Value x = widened_self(b, call), most = arg_as(call, "maxnorm", x->dtype);
    require_rank(b, x, "self", 2, MAXIMUM_RANK);
    if (!(order_of(call) > 0) || !(arg_real(call, "maxnorm") >= 0))
        fail(b, "p must be positive, and maxnorm cannot be negative");
    Axes others = axes_from(0, x->shape.rank) ^ only_axis(arg_axis(call, "dim", x->shape.rank));
    Value norm = norm_over(b, x, order_of(call), others, true), factor = ir_divide(b, most, add_real(b, norm, 1e-7));
    factor = only_where(b, factor, ir_binary(b, OP_LESS, most, norm), 1);
    return finish(b, call, ir_multiply(b, x, ir_widen(b, ir_cast(b, factor, arg_tensor(call, "self")->dtype))));
}

#define KEEP_AND_TYPE "bool keepdim=False, *, ScalarType? dtype=None)"

const AtenRow vector_norm_rows[] = {
    {"linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, " KEEP_AND_TYPE, vector_norm},
    {"linalg__powsum(Tensor self, Scalar ord=2, int[1]? dim=None, " KEEP_AND_TYPE, sum_of_powers},
    {"norm.Scalar|ScalarOpt_dim|ScalarOpt_dtype|ScalarOpt_dim_dtype"
     "(Tensor self, Scalar? p=2, int[1]? dim=None, " KEEP_AND_TYPE,
     vector_norm},
    {"frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False)", vector_norm},
    {"linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2, -1], " KEEP_AND_TYPE, matrix_norm},
    {"linalg_matrix_norm.str_ord(Tensor self, str ord='fro', int[] dim=[-2, -1], " KEEP_AND_TYPE, matrix_norm},
    {"linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, " KEEP_AND_TYPE, vector_or_matrix_norm},
    {"linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, " KEEP_AND_TYPE, vector_or_matrix_norm},
    {"dist(Tensor self, Tensor other, Scalar p=2)", distance},
    {"renorm(Tensor self, Scalar p, int dim, Scalar maxnorm)", renorm},
    {0},
};
