/* Factorizations, and the determinants, inverses and solutions that follow from them. */
#include "passes/decompose/algorithms/factorization.h"

static Value transposed_if(Builder *b, bool condition, Value x)
{
    return condition ? transposed(b, x) : x;
}

static Value over_last(Builder *b, Op combine, Value x)
{
    return ir_reduce(b, combine, x, last_axis(x), false);
}

/* LAPACK's `info`: the first step that failed, from 1, or else 0. */
static Value first_failure(Builder *b, Value failed_steps)
{
    Value none = ir_integer(b, DTYPE_I32, INT32_MAX);
    Value step = add_real(b, ir_cast(b, ir_iota(b, failed_steps->shape, failed_steps->shape.rank - 1), DTYPE_I32), 1);
    Value first = over_last(b, OP_MINIMUM, ir_select(b, failed_steps, step, none));
    Value succeeded = ir_binary(b, OP_EQUAL, first, none);
    return ir_select(b, succeeded, ir_integer(b, DTYPE_I32, 0), first);
}

/* The _ex forms return `info`, and fail only when asked to. */
static bool returns_info(const Call *call)
{
    return has_arg(call, "check_errors");
}

static Value checked_info(const Call *call, Value failed_steps, const char *message)
{
    Builder *b = call->b;
    Value info = first_failure(b, failed_steps);
    if (!returns_info(call) || arg_bool(call, "check_errors"))
        ir_keep(b, ir_check(b, info, is_exactly(b, info, 0), message));
    return info;
}

static Value singularity(const Call *call, Factors lu)
{
    Value diagonal = ATEN_VALUE(call, "linalg_diagonal", lu.packed);
    return checked_info(call, is_exactly(call->b, diagonal, 0), "the matrix is singular");
}

static Value pivots_from_one(Builder *b, Factors lu)
{
    return ir_cast(b, add_real(b, lu.steps, 1), DTYPE_I32);
}

static Factors factors_in(Builder *b, Datum packed, Datum pivots, MatrixForm form)
{
    Value x = matrices_in(b, packed, form), steps = datum_value(b, pivots);
    Shape shape = {x->shape.rank - 1, x->shape.sizes};
    shape = shape_with_size(b->arena, shape, shape.rank - 1, sym_minimum(row_count(x), column_count(x)));
    steps = checked_index(b, add_real(b, ir_broadcast(b, steps, shape), -1), row_count(x), false);
    return (Factors){x, steps};
}

static Factors arg_lu(const Call *call)
{
    if (!arg_bool(call, "pivot"))
        fail(call->b, "a factorization without pivoting is not supported");
    return factor_lu(call, matrices_in(call->b, call->arguments[0], ANY_SHAPE));
}

static Datum lu_factor(Builder *b, const Call *call)
{
    Factors lu = arg_lu(call);
    Value info = singularity(call, lu), pivots = pivots_from_one(b, lu);
    Datum packed = column_major(call, lu.packed);
    return returns_info(call) ? TUPLE(b, packed, pivots, info) : TUPLE(b, packed, pivots);
}

/* PyTorch ignores this op's check_errors. */
static Datum lu_with_info(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "linalg_lu_factor_ex", arg(call, "self"), with_keyword("pivot", arg(call, "pivot")));
}

static Datum check_errors(Builder *b, const Call *call)
{
    Value info = arg_value(call, "info");
    const char *message = arena_format(b->arena, "%s failed on its matrix", arg_string(call, "api_name"));
    ir_keep(b, ir_check(b, info, is_exactly(b, info, 0), message));
    return NONE;
}

static Datum unpacked(const Call *call, Factors lu, bool with_data, bool with_pivots)
{
    Builder *b = call->b;
    Value x = lu.packed, nothing = ir_cast(b, counting(b, ir_size(b, 0)), x->dtype);
    Value permutation = nothing, lower = nothing, upper = nothing;
    if (with_pivots) {
        Value order = pivot_order(call, lu.steps, row_count(x), true);
        permutation = ir_cast(b, ir_binary(b, OP_EQUAL, order, counting(b, row_count(x))), x->dtype);
    }
    if (with_data) {
        Sym zero = ir_size(b, 0), smaller = sym_minimum(row_count(x), column_count(x));
        lower = ATEN_VALUE(call, "tril", sliced(b, x, x->shape.rank - 1, zero, smaller), -1);
        lower = ir_add(b, lower, identity_matrices(b, x->dtype, lower->shape));
        upper = ATEN_VALUE(call, "triu", sliced(b, x, x->shape.rank - 2, zero, smaller));
    }
    return TUPLE(b, permutation, lower, upper);
}

static Datum lu_whole(Builder *b, const Call *call)
{
    (void)b;
    return unpacked(call, arg_lu(call), true, true);
}

static Datum lu_unpack(Builder *b, const Call *call)
{
    Factors lu = factors_in(b, call->arguments[0], call->arguments[1], ANY_SHAPE);
    return unpacked(call, lu, arg_bool(call, "unpack_data"), arg_bool(call, "unpack_pivots"));
}

static Value reordered_rows(Builder *b, Value x, Value order)
{
    require_equal(b, row_count(order), row_count(x), "the sizes of the matrix and the right-hand side");
    x = with_batch(b, x, ir_broadcast_shape(b, batch_of(x), batch_of(order)));
    return read_places(b, x, element_places(b, x->shape, x->shape.rank - 2, ir_broadcast(b, order, x->shape)));
}

/* X with A X = right, or with `transposes` A' X = right. */
static Value solve_lu(const Call *call, Factors lu, Value right, bool transposes)
{
    Builder *b = call->b;
    Value order = pivot_order(call, lu.steps, row_count(lu.packed), transposes);
    Value packed = transposed_if(b, transposes, lu.packed), x = transposes ? right : reordered_rows(b, right, order);
    x = solve_triangular(call, packed, solve_triangular(call, packed, x, false, !transposes), true, transposes);
    return transposes ? reordered_rows(b, x, order) : x;
}

enum { RIGHT_SIDE_LAST, RIGHT_SIDE_FIRST };

/* X A = B is A' X' = B'. */
static Datum lu_solve(Builder *b, const Call *call)
{
    bool is_first = call->variant == RIGHT_SIDE_FIRST;
    const Datum *given = call->arguments + is_first;
    Factors lu = factors_in(b, given[0], given[1], SQUARE);
    bool flips = has_arg(call, "left") && !arg_bool(call, "left");
    Value right = transposed_if(b, flips, matrices_in(b, call->arguments[is_first ? 0 : 2], ANY_SHAPE));
    return column_major(call, transposed_if(b, flips, solve_lu(call, lu, right, flips != arg_bool(call, "adjoint"))));
}

enum { SOLUTION, WITH_FACTORS };

static Datum solve(Builder *b, const Call *call)
{
    Value x = matrices_in(b, arg(call, "A"), SQUARE), right = arg_value(call, "B");
    bool flips = !arg_bool(call, "left");
    bool is_vector = right->shape.rank == 1 || shape_equal(right->shape, (Shape){x->shape.rank - 1, x->shape.sizes});
    right = matrices_in(b, fresh(b, with_trailing(b, right, is_vector)), ANY_SHAPE);
    Factors lu = factor_lu(call, x);
    Value info = singularity(call, lu);
    Value solution = transposed_if(b, flips, solve_lu(call, lu, transposed_if(b, flips, right), flips));
    Datum result = is_vector ? ATEN(call, "select", solution, -1, 0) : column_major(call, solution);
    if (call->variant == WITH_FACTORS)
        return TUPLE(b, result, lu.packed, pivots_from_one(b, lu), info);
    return returns_info(call) ? TUPLE(b, result, info) : result;
}

static Datum inverse(Builder *b, const Call *call)
{
    Value x = matrices_in(b, call->arguments[0], SQUARE);
    Factors lu = factor_lu(call, x);
    Value info = singularity(call, lu);
    Datum result = column_major(call, solve_lu(call, lu, identity_matrices(b, x->dtype, x->shape), false));
    return returns_info(call) ? TUPLE(b, result, info) : result;
}

enum { DETERMINANT, SIGN_AND_LOGARITHM, LOGARITHM, ALSO_FACTORS = 4 };

static Datum determinant(Builder *b, const Call *call)
{
    Factors lu = factor_lu(call, matrices_in(b, call->arguments[0], SQUARE));
    Value diagonal = ATEN_VALUE(call, "linalg_diagonal", lu.packed), pivots = pivots_from_one(b, lu);
    Value stayed = ir_binary(b, OP_EQUAL, lu.steps, counting(b, row_count(lu.packed)));
    diagonal = ir_select(b, stayed, diagonal, negated(b, diagonal));
    if (call->variant % ALSO_FACTORS == DETERMINANT) {
        Value product = over_last(b, OP_MULTIPLY, diagonal);
        return call->variant & ALSO_FACTORS ? TUPLE(b, product, lu.packed, pivots) : fresh(b, product);
    }
    Value sign = over_last(b, OP_MULTIPLY, ATEN_VALUE(call, "sign", diagonal));
    Value log_magnitude = over_last(b, OP_ADD, logarithm(b, absolute(b, diagonal)));
    if (call->variant == LOGARITHM) /* the sign's is 0, -inf or NaN */
        return fresh(b, ir_add(b, log_magnitude, logarithm(b, sign)));
    return call->variant & ALSO_FACTORS ? TUPLE(b, sign, log_magnitude, lu.packed, pivots)
                                        : TUPLE(b, sign, log_magnitude);
}

static Datum cholesky(Builder *b, const Call *call)
{
    bool upper = arg_bool(call, "upper");
    Value lower = factor_cholesky(call, transposed_if(b, upper, matrices_in(b, arg(call, "self"), SQUARE)));
    Value diagonal = ATEN_VALUE(call, "linalg_diagonal", lower);
    Value positive = is_above(b, diagonal, 0);
    Value info = checked_info(call, ir_unary(b, OP_NOT, positive), "the matrix is not positive definite");
    Datum result = column_major(call, transposed_if(b, upper, lower));
    return returns_info(call) ? TUPLE(b, result, info) : result;
}

/* Without a right-hand side, the inverse. */
static Datum cholesky_solve(Builder *b, const Call *call)
{
    bool solves = has_arg(call, "input2");
    Value lower = transposed_if(b, arg_bool(call, "upper"), matrices_in(b, call->arguments[solves], SQUARE));
    Value x = solves ? matrices_in(b, arg(call, "self"), ANY_SHAPE) : identity_matrices(b, lower->dtype, lower->shape);
    if (!solves)
        singularity(call, (Factors){lower});
    x = solve_triangular(call, lower, x, false, false);
    return column_major(call, solve_triangular(call, transposed(b, lower), x, true, false));
}

static Datum ldl_factor(Builder *b, const Call *call)
{
    Factors ldl = factor_ldl(call, matrices_in(b, arg(call, "self"), SQUARE));
    Value is_zero = is_exactly(b, ATEN_VALUE(call, "linalg_diagonal", ldl.packed), 0);
    Value info = checked_info(call, both(b, is_zero, is_above(b, ldl.steps, 0)), "the matrix is singular");
    Value pivots = ir_cast(b, ldl.steps, DTYPE_I32);
    Datum packed = column_major(call, ldl.packed);
    return returns_info(call) ? TUPLE(b, packed, pivots, info) : TUPLE(b, packed, pivots);
}

static Datum ldl_solve(Builder *b, const Call *call)
{
    Value x = matrices_in(b, arg(call, "LD"), SQUARE), right = matrices_in(b, arg(call, "B"), ANY_SHAPE);
    require_same_type(b, x, right);
    require_equal(b, row_count(x), row_count(right), "the sizes of the matrix and the right-hand side");
    Shape batch = ir_broadcast_shape(b, batch_of(x), batch_of(right));
    Value pivots = ir_broadcast(b, arg_integers(call, "pivots"), shape_appended(b, batch, row_count(x)));
    Value rows = add_real(b, checked_index(b, add_real(b, absolute(b, pivots), -1), row_count(x), false), 1);
    Value is_block = is_below(b, pivots, 0);
    Factors ldl = {with_batch(b, x, batch)};
    ldl.steps = ir_select(b, is_block, negated(b, rows), rows);
    right = ir_broadcast(b, right, matrices_shape(b, batch, row_count(x), column_count(right)));
    return column_major(call, solve_ldl(call, ldl, right));
}

static Datum triangular(Builder *b, const Call *call)
{
    bool flips = !arg_bool(call, "left"), upper = arg_bool(call, "upper") != flips;
    Value triangle = transposed_if(b, flips, matrices_in(b, arg(call, "self"), SQUARE));
    Value right = transposed_if(b, flips, matrices_in(b, arg(call, "B"), ANY_SHAPE));
    Value x = solve_triangular(call, triangle, right, upper, arg_bool(call, "unitriangular"));
    return column_major(call, transposed_if(b, flips, x));
}

static Datum triangular_with_copy(Builder *b, const Call *call)
{
    bool flips = arg_bool(call, "transpose"), upper = arg_bool(call, "upper") != flips;
    Value given = matrices_in(b, arg(call, "A"), SQUARE), right = matrices_in(b, arg(call, "self"), ANY_SHAPE);
    Value x = solve_triangular(call, transposed_if(b, flips, given), right, upper, arg_bool(call, "unitriangular"));
    Datum solution = column_major(call, x);
    return TUPLE(b, solution, column_major(call, with_batch(b, given, batch_of(x))));
}

static Datum geqrf(Builder *b, const Call *call)
{
    Factors qr = factor_qr(call, matrices_in(b, arg(call, "self"), ANY_SHAPE));
    return TUPLE(b, column_major(call, qr.packed), qr.steps);
}

static Datum first_columns_of_q(const Call *call, Factors qr, Sym columns)
{
    Builder *b = call->b;
    Shape shape = matrices_shape(b, batch_of(qr.packed), row_count(qr.packed), columns);
    return column_major(call, apply_reflectors(call, qr, identity_matrices(b, qr.packed->dtype, shape)));
}

static Datum qr_whole(Builder *b, const Call *call)
{
    enum { REDUCED, COMPLETE, ONLY_R };
    int mode = has_arg(call, "mode") ? arg_choice(call, "mode", "reduced|complete|r") : !arg_bool(call, "some");
    Value x = matrices_in(b, call->arguments[0], ANY_SHAPE);
    Factors qr = factor_qr(call, x);
    Sym zero = ir_size(b, 0), inner = mode == COMPLETE ? row_count(x) : sym_minimum(row_count(x), column_count(x));
    Datum q = mode == ONLY_R ? fresh(b, ir_cast(b, counting(b, zero), x->dtype)) : first_columns_of_q(call, qr, inner);
    return TUPLE(b, q, ATEN(call, "triu", sliced(b, qr.packed, x->shape.rank - 2, zero, inner)));
}

static Datum householder_product(Builder *b, const Call *call)
{
    Factors qr = {matrices_in(b, call->arguments[0], ANY_SHAPE)};
    qr.steps = datum_value(b, call->arguments[1]);
    require_same_type(b, qr.packed, qr.steps);
    require_rank(b, qr.steps, "tau", qr.packed->shape.rank - 1, qr.packed->shape.rank - 1);
    Sym columns = column_count(qr.packed), reflectors = qr.steps->shape.sizes[qr.steps->shape.rank - 1];
    ir_require(b, sym_and(sym_less_equal(reflectors, columns), sym_less_equal(columns, row_count(qr.packed))),
               "needs no more reflectors than columns, and no more columns than rows");
    return first_columns_of_q(call, qr, columns);
}

/* By repeated squaring. */
static Datum matrix_power(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), result = NULL;
    require_rank(b, x, "self", 2, MAXIMUM_RANK);
    require_equal(b, row_count(x), column_count(x), "the numbers of rows and columns");
    int64_t n = arg_int(call, "n");
    x = n < 0 ? ATEN_VALUE(call, "linalg_inv", x) : x;
    for (; n; n /= 2) {
        if (n % 2)
            result = result ? ATEN_VALUE(call, "matmul", result, x) : x;
        x = ATEN_VALUE(call, "matmul", x, x);
    }
    return fresh(b, result ? result : identity_matrices(b, x->dtype, x->shape));
}

/* x as a matrix whose rows are its first `count` dimensions. */
static Value as_matrix(Builder *b, Value x, int64_t count)
{
    if (count < 0 || count > x->shape.rank)
        fail(b, "cannot take %d of %d dimensions as rows", (int)count, x->shape.rank);
    Axes rows = axes_from(0, (int)count);
    Sym height = axes_elements(b, x->shape, rows);
    return ir_reshape(b, x, matrices_shape(b, SCALAR_SHAPE, height, axes_elements(b, x->shape, ~rows)));
}

static Datum tensor_inverse(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), result = ATEN_VALUE(call, "linalg_inv", as_matrix(b, x, arg_int(call, "ind")));
    Sym sizes[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++)
        sizes[d] = x->shape.sizes[(d + arg_int(call, "ind")) % x->shape.rank];
    return fresh(b, ir_reshape(b, result, ir_shape(b, sizes, x->shape.rank)));
}

static Datum tensor_solve(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), right = arg_value(call, "other");
    int moved = arg_syms(call, "dims").count, rows = right->shape.rank;
    Datum *ends = NEW_ARRAY(b->arena, Datum, moved);
    for (int k = 0; k < moved; k++)
        ends[k] = of_int(b, k - moved);
    x = moved ? ATEN_VALUE(call, "movedim", x, arg(call, "dims"), of_list(b, ends, moved)) : x;
    Value matrix = as_matrix(b, x, rows), solution = ATEN_VALUE(call, "linalg_solve", matrix, as_vector(b, right));
    return fresh(b, ir_reshape(b, solution, (Shape){x->shape.rank - rows, x->shape.sizes + rows}));
}

#define CHECKS "bool check_errors=False)"

const AtenRow linear_algebra_rows[] = {
    {"linalg_lu_factor(Tensor A, *, bool pivot=True)", lu_factor},
    {"linalg_lu_factor_ex(Tensor A, *, bool pivot=True, " CHECKS, lu_factor},
    {"_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True)", lu_with_info},
    {"linalg_lu(Tensor A, *, bool pivot=True)", lu_whole},
    {"lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True)", lu_unpack},
    {"linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False)", lu_solve,
     RIGHT_SIDE_LAST},
    {"lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots)", lu_solve, RIGHT_SIDE_FIRST},
    {"linalg_solve(Tensor A, Tensor B, *, bool left=True)", solve, SOLUTION},
    {"linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, " CHECKS, solve, SOLUTION},
    {"_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, " CHECKS, solve, WITH_FACTORS},
    {"linalg_inv(Tensor A)", inverse},
    {"inverse(Tensor self)", inverse},
    {"linalg_inv_ex(Tensor A, *, " CHECKS, inverse},
    {"linalg_det(Tensor A)", determinant, DETERMINANT},
    {"det(Tensor self)", determinant, DETERMINANT},
    {"_linalg_det(Tensor A)", determinant, DETERMINANT | ALSO_FACTORS},
    {"linalg_slogdet(Tensor A)", determinant, SIGN_AND_LOGARITHM},
    {"slogdet(Tensor self)", determinant, SIGN_AND_LOGARITHM},
    {"_linalg_slogdet(Tensor A)", determinant, SIGN_AND_LOGARITHM | ALSO_FACTORS},
    {"logdet(Tensor self)", determinant, LOGARITHM},
    {"linalg_cholesky cholesky(Tensor self, bool upper=False)", cholesky},
    {"linalg_cholesky_ex(Tensor self, *, bool upper=False, " CHECKS, cholesky},
    {"cholesky_solve(Tensor self, Tensor input2, bool upper=False)", cholesky_solve},
    {"cholesky_inverse(Tensor self, bool upper=False)", cholesky_solve},
    {"linalg_ldl_factor(Tensor self, *, bool hermitian=False)", ldl_factor},
    {"linalg_ldl_factor_ex(Tensor self, *, bool hermitian=False, " CHECKS, ldl_factor},
    {"linalg_ldl_solve(Tensor LD, Tensor pivots, Tensor B, *, bool hermitian=False)", ldl_solve},
    {"linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False)",
     triangular},
    {"triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool unitriangular=False)",
     triangular_with_copy},
    {"geqrf(Tensor self)", geqrf},
    {"linalg_qr(Tensor A, str mode='reduced')", qr_whole},
    {"qr(Tensor self, bool some=True)", qr_whole},
    {"linalg_householder_product(Tensor input, Tensor tau)", householder_product},
    {"orgqr(Tensor self, Tensor input2)", householder_product},
    {"linalg_matrix_power matrix_power(Tensor self, int n)", matrix_power},
    {"linalg_tensorinv(Tensor self, int ind=2)", tensor_inverse},
    {"linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None)", tensor_solve},
    {"_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix)", check_errors},
    {0},
};
