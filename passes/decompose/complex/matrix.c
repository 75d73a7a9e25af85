/* The complex rules of solves and of functions of a matrix. With [x -y; y x] for each element x + iy, real matrices add
 * and multiply as the complex ones do, and have the same condition. So the row's function runs on those. */
#include "passes/decompose/algorithms/factorization.h"
#include "passes/decompose/complex/rules.h"
#include "passes/decompose/decomposer.h"

static Complex matrices_of(const Call *call, int position, int least_rank)
{
    Datum given = call->arguments[position];
    DType dtype = call->arguments[0].tensor->dtype;
    if (given.tensor->dtype != dtype)
        fail(call->b, "the types %s and %s differ", dtype_name(dtype), dtype_name(given.tensor->dtype));
    Complex z = datum_parts(call->b, given, dtype);
    require_rank(call->b, z.re, "the matrix", least_rank, MAXIMUM_RANK);
    return z;
}

/* Each real part, followed along the axis by its imaginary part. */
static Value interleaved(Builder *b, Complex z, int axis)
{
    Shape shape = shape_with_size(b->arena, z.re->shape, axis, sym_multiply_int(z.re->shape.sizes[axis], 2));
    return ir_reshape(b, moved_axis(b, pairs_of(b, z), shape.rank, axis + 1), shape);
}

static Complex separated(Builder *b, Value x, int axis)
{
    Sym two = ir_size(b, 2), count = sym_divide(x->shape.sizes[axis], two);
    Value re = ir_slice(b, x, axis, ir_size(b, 0), count, two);
    return (Complex){re, ir_slice(b, x, axis, ir_size(b, 1), count, two)};
}

static Value as_real_matrices(const Call *call)
{
    Builder *b = call->b;
    Complex z = matrices_of(call, 0, 2);
    require_equal(b, row_count(z.re), column_count(z.re), "the numbers of rows and columns");
    int rows = z.re->shape.rank - 2;
    Value left = interleaved(b, z, rows), right = interleaved(b, (Complex){negated(b, z.im), z.re}, rows);
    return interleaved(b, (Complex){left, right}, rows + 1);
}

static Value first_result(Builder *b, Datum results)
{
    return datum_value(b, results.kind == DATUM_LIST ? results.items[0] : results);
}

enum { ROW_MAJOR, COLUMN_MAJOR };

/* The real op's results, with z for the first. An _ex form's last is `info`, which has counted two steps for each row.
 */
static Datum with_result(const Call *call, Datum results, Complex z, int order)
{
    Builder *b = call->b;
    Datum first = fresh_complex(b, z, NULL);
    if (order == COLUMN_MAJOR)
        first = ATEN(call, "mT", ATEN(call, "contiguous", ATEN(call, "mT", first)));
    if (results.kind != DATUM_LIST)
        return first;
    Datum *items = COPY_ARRAY(b->arena, Datum, results.items, results.count), *info = &items[results.count - 1];
    items[0] = first;
    *info = fresh(b, binary_real(b, OP_SHIFT_RIGHT, add_real(b, datum_value(b, *info), 1), 1));
    return of_list(b, items, results.count);
}

static Datum matrix_function(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    Datum *arguments = COPY_ARRAY(b->arena, Datum, call->arguments, call->count);
    arguments[0] = fresh(b, as_real_matrices(call));
    Datum results = decompose_real(call, arguments);
    Value x = first_result(b, results), left = separated(b, x, x->shape.rank - 1).re;
    return with_result(call, results, separated(b, left, x->shape.rank - 2), rule->variant);
}

/* A column of B becomes the left one of its blocks' two. For X A = B, a row becomes the upper one. */
static Datum solve(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    Builder *b = call->b;
    Complex right = matrices_of(call, 1, 1);
    Value matrices = as_real_matrices(call);
    Shape shape = arg_tensor(call, "A")->shape;
    bool is_vector = right.re->shape.rank == 1 || shape_equal(right.re->shape, (Shape){shape.rank - 1, shape.sizes});
    bool by_rows = !arg_bool(call, "left");
    right.re = with_trailing(b, right.re, is_vector);
    right.im = with_trailing(b, by_rows ? negated(b, right.im) : right.im, is_vector);
    Value sides = interleaved(b, right, right.re->shape.rank - 2 + by_rows);
    while (sides->shape.rank < shape.rank) /* or its doubled size could make it pass for a batch of vectors */
        sides = unsqueezed(b, sides, 0);

    Datum *arguments = COPY_ARRAY(b->arena, Datum, call->arguments, call->count);
    arguments[0] = fresh(b, matrices);
    arguments[1] = fresh(b, sides);
    Datum results = decompose_real(call, arguments);
    Value solution = first_result(b, results);
    int last = solution->shape.rank - 1;
    Complex z = separated(b, solution, last - !by_rows);
    z.im = by_rows ? negated(b, z.im) : z.im;
    if (is_vector) {
        z.re = selected(b, z.re, last, ir_size(b, 0));
        z.im = selected(b, z.im, last, ir_size(b, 0));
    }
    results = with_result(call, results, z, is_vector ? ROW_MAJOR : COLUMN_MAJOR);
    if (results.kind != DATUM_LIST || results.count == 2)
        return results;
    Tensor *factors = ATEN(call, "clone", arg(call, "A")).tensor;
    Tensor *pivots = tensor_create(b, zeros_of(b, DTYPE_I32, (Shape){shape.rank - 1, shape.sizes}), NULL);
    factors->unreadable = pivots->unreadable = "reads the LU factors of a complex matrix, which are not supported";
    return TUPLE(b, results.items[0], of_tensor(b, factors), of_tensor(b, pivots), results.items[3]);
}

const ComplexRule matrix_rules[] = {
    {"linalg_inv inverse linalg_inv_ex", matrix_function, COLUMN_MAJOR},
    {"linalg_matrix_exp matrix_exp linalg_matrix_power matrix_power", matrix_function, ROW_MAJOR},
    {"linalg_solve linalg_solve_ex _linalg_solve_ex", solve},
    {0},
};
