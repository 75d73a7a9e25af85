/* Singular values, symmetric eigenvalues, and the ops that rest on them. */
#include "passes/decompose/algorithms/factorization.h"
#include "passes/decompose/algorithms/panels.h"
#include "passes/decompose/algorithms/spectrum.h"

static Value no_elements(Builder *b, DType dtype)
{
    return ir_cast(b, counting(b, ir_size(b, 0)), dtype);
}

static Datum svd(Builder *b, const Call *call)
{
    Value x = matrices_in(b, arg(call, "A"), ANY_SHAPE);
    if (has_arg(call, "compute_uv") && !arg_bool(call, "compute_uv")) {
        Value none = no_elements(b, x->dtype), values = singular_spectrum(call, x, NO_VECTORS).values;
        return TUPLE(b, none, values, none);
    }
    Spectrum s = singular_spectrum(call, x, arg_bool(call, "full_matrices") ? ALL_VECTORS : REDUCED_VECTORS);
    Datum left = column_major(call, s.left), right = column_major(call, transposed(b, s.right));
    return TUPLE(b, left, s.values, right);
}

/* The older op gives V itself, and square zeros for vectors that are not asked for. */
static Datum old_svd(Builder *b, const Call *call)
{
    Value x = matrices_in(b, arg(call, "self"), ANY_SHAPE);
    VectorsWanted wanted = !arg_bool(call, "compute_uv") ? NO_VECTORS
                           : arg_bool(call, "some")      ? REDUCED_VECTORS
                                                         : ALL_VECTORS;
    Spectrum s = singular_spectrum(call, x, wanted);
    if (!wanted) {
        s.left = zeros_of(b, x->dtype, matrices_shape(b, batch_of(x), row_count(x), row_count(x)));
        s.right = zeros_of(b, x->dtype, matrices_shape(b, batch_of(x), column_count(x), column_count(x)));
    }
    Datum left = wanted ? column_major(call, s.left) : fresh(b, s.left);
    return TUPLE(b, left, s.values, s.right);
}

static Datum singular_values(Builder *b, const Call *call)
{
    return fresh(b, singular_spectrum(call, matrices_in(b, arg(call, "A"), ANY_SHAPE), NO_VECTORS).values);
}

enum { VALUES, BOTH };

static Datum eigh(Builder *b, const Call *call)
{
    Value x = matrices_in(b, call->arguments[0], SQUARE);
    bool with_vectors = has_arg(call, "compute_v") ? arg_bool(call, "compute_v") : call->variant == BOTH;
    Spectrum s = symmetric_spectrum(call, x, arg_choice(call, "UPLO", "L|U|l|u") % 2, with_vectors);
    if (call->variant == VALUES)
        return fresh(b, s.values);
    Datum vectors = with_vectors ? column_major(call, s.left) : fresh(b, no_elements(b, x->dtype));
    return TUPLE(b, s.values, vectors);
}

static Spectrum arg_spectrum(const Call *call, bool with_vectors)
{
    bool is_symmetric = arg_bool(call, "hermitian");
    Value x = matrices_in(call->b, call->arguments[0], is_symmetric ? SQUARE : ANY_SHAPE);
    return is_symmetric ? symmetric_spectrum(call, x, false, with_vectors)
                        : singular_spectrum(call, x, with_vectors ? REDUCED_VECTORS : NO_VECTORS);
}

/* Which values exceed max(atol, rtol * the largest). Without either, rtol is the rounding of a sum along the matrix. */
static Value is_significant(const Call *call, Value values)
{
    Builder *b = call->b;
    Value x = datum_value(b, call->arguments[0]), sizes = ir_cast(b, absolute(b, values), DTYPE_F64);
    Value atol = has_arg(call, "tol")    ? arg_as(call, "tol", DTYPE_F64)
                 : has_arg(call, "atol") ? arg_as(call, "atol", DTYPE_F64)
                                         : ir_real(b, DTYPE_F64, 0);
    const char *relative = has_arg(call, "rcond") ? "rcond" : "rtol";
    Value rtol = ir_real(b, DTYPE_F64, 0);
    if (has_arg(call, relative)) {
        rtol = arg_as(call, relative, DTYPE_F64);
    } else if (!has_arg(call, "tol")) {
        rtol = ir_symbolic(b, DTYPE_F64, sym_maximum(row_count(x), column_count(x)));
        rtol = multiply_real(b, rtol, x->dtype == DTYPE_F64 ? 0x1p-52 : 0x1p-23);
        rtol = except_where(b, rtol, is_above(b, atol, 0), 0);
    }
    Value cut = ir_multiply(b, rtol, ir_reduce(b, OP_MAXIMUM, sizes, last_axis(sizes), false));
    return ir_binary(b, OP_LESS, with_trailing(b, ir_binary(b, OP_MAXIMUM, atol, cut), 1), sizes);
}

static Datum pseudoinverse(Builder *b, const Call *call)
{
    Spectrum s = arg_spectrum(call, true);
    Value is_kept = is_significant(call, s.values), inverses = zero_unless(b, is_kept, reciprocal(b, s.values));
    Value right = ir_multiply(b, s.right, unsqueezed(b, inverses, inverses->shape.rank - 1));
    return fresh(b, matrix_product(b, right, with_batch(b, transposed(b, s.left), batch_of(right))));
}

static Datum rank(Builder *b, const Call *call)
{
    Value counted = ir_cast(b, is_significant(call, arg_spectrum(call, false).values), DTYPE_I64);
    return fresh(b, summed(b, counted, last_axis(counted), false));
}

static Value norm_of(const Call *call, Value x, Datum order)
{
    return ATEN_VALUE(call, order.kind == DATUM_STRING ? "linalg_matrix_norm.str_ord" : "linalg_matrix_norm.default", x,
                      order);
}

/* The norm times that of the inverse, which for a singular matrix is infinite. */
static Datum condition_number(Builder *b, const Call *call)
{
    Datum order = has_arg(call, "p") ? arg(call, "p") : of_int(b, 2);
    bool is_spectral = datum_equals(order, 2) || datum_equals(order, -2);
    Value x = matrices_in(b, arg(call, "self"), is_spectral ? ANY_SHAPE : SQUARE), result;
    if (shape_is_empty(x->shape))
        return fresh(b, zeros_of(b, x->dtype, batch_of(x)));
    if (is_spectral) {
        Value values = singular_spectrum(call, x, NO_VECTORS).values;
        Value largest = ir_reduce(b, OP_MAXIMUM, values, last_axis(values), false);
        Value smallest = ir_reduce(b, OP_MINIMUM, values, last_axis(values), false);
        result = datum_equals(order, 2) ? ir_divide(b, largest, smallest) : ir_divide(b, smallest, largest);
    } else {
        Datum inverse = ATEN(call, "linalg_inv_ex", x);
        Value is_singular = is_above(b, datum_value(b, inverse.items[1]), 0), norm = norm_of(call, x, order);
        Value y = except_where(b, datum_value(b, inverse.items[0]), with_trailing(b, is_singular, 2), INFINITY);
        result = ir_multiply(b, norm, norm_of(call, y, order));
        if (order.kind != DATUM_STRING || !arg_choice(call, "p", "fro|nuc"))
            result = except_where(b, result, is_nan(b, result), INFINITY);
    }
    Sym is_empty = sym_equal(sym_minimum(row_count(x), column_count(x)), ir_size(b, 0));
    return fresh(b, except_where(b, result, ir_symbolic(b, DTYPE_BOOL, is_empty), 0));
}

static Datum nuclear_norm(Builder *b, const Call *call)
{
    Datum axes = has_arg(call, "dim") ? arg(call, "dim") : TUPLE(b, 0, 1);
    if (!has_arg(call, "dim"))
        require_rank(b, arg_value(call, "self"), "self", 2, 2);
    return ATEN(call, "linalg_matrix_norm.str_ord", arg(call, "self"), "nuc", axes, arg(call, "keepdim"));
}

#define DRIVER "*, str? driver=None)"
#define HERMITIAN "bool hermitian=False)"
#define TOLERANCES "*, Operand? atol=None, Operand? rtol=None, " HERMITIAN

const AtenRow spectral_rows[] = {
    {"linalg_svd(Tensor A, bool full_matrices=True, " DRIVER, svd},
    {"_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, " DRIVER, svd},
    {"svd(Tensor self, bool some=True, bool compute_uv=True)", old_svd},
    {"linalg_svdvals(Tensor A, " DRIVER, singular_values},
    {"linalg_eigh(Tensor self, str UPLO='L')", eigh, BOTH},
    {"_linalg_eigh(Tensor A, str UPLO='L', bool compute_v=True)", eigh, BOTH},
    {"linalg_eigvalsh(Tensor self, str UPLO='L')", eigh, VALUES},
    {"linalg_pinv.atol_rtol_tensor|atol_rtol_float(Tensor self, " TOLERANCES, pseudoinverse},
    {"linalg_pinv.default|rcond_tensor(Tensor self, Operand rcond, " HERMITIAN, pseudoinverse},
    {"pinverse(Tensor self, float rcond=1e-15, " HERMITIAN, pseudoinverse},
    {"linalg_matrix_rank.atol_rtol_float(Tensor self, " TOLERANCES, rank},
    {"linalg_matrix_rank.atol_rtol_tensor(Tensor input, " TOLERANCES, rank},
    {"linalg_matrix_rank(Tensor self, float tol, " HERMITIAN, rank},
    {"linalg_matrix_rank.tol_tensor(Tensor input, Tensor tol, " HERMITIAN, rank},
    {"linalg_cond(Tensor self, Scalar? p=None)", condition_number},
    {"linalg_cond.p_str(Tensor self, str p)", condition_number},
    {"nuclear_norm(Tensor self, bool keepdim=False)", nuclear_norm},
    {"nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False)", nuclear_norm},
    {0},
};
