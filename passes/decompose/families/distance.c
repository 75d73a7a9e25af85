/* Distances and similarities between vectors. */
#include "passes/decompose/algorithms/places.h"

static double arg_power(const Call *call)
{
    double p = arg_real(call, "p");
    if (!(p >= 0))
        fail(call->b, "p must not be negative");
    return p;
}

static Value last_norm(const Call *call, Value differences, double p)
{
    if (sym_is(last_size(differences), 0))
        p = 1; /* a maximum of nothing is refused, but such a distance is 0 */
    return ATEN_VALUE(call, "linalg_vector_norm", differences, p, -1);
}

static Pair arg_point_sets(const Call *call)
{
    Builder *b = call->b;
    Value x = arg_float(call, "x1"), y = arg_float(call, "x2");
    require_rank(b, x, "x1", 2, MAXIMUM_RANK);
    require_rank(b, y, "x2", 2, MAXIMUM_RANK);
    require_same_type(b, x, y);
    require_equal(b, last_size(x), last_size(y), "the numbers of columns");
    x = ir_widen(b, x);
    return (Pair){y->dtype, x, ir_widen(b, y)};
}

/* [batch..., rows of x1, rows of x2, columns] */
static Value all_differences(Builder *b, Pair sets)
{
    Value x = unsqueezed(b, sets.x, sets.x->shape.rank - 1);
    return ir_subtract(b, x, unsqueezed(b, sets.y, sets.y->shape.rank - 2));
}

static Value row_squares(Builder *b, Value x)
{
    return summed(b, squared(b, x), last_axis(x), true);
}

/* |x - y|^2 = |x|^2 + |y|^2 - 2 x.y is less exact, and much faster. */
static Value distances_by_product(const Call *call, Pair sets)
{
    Builder *b = call->b;
    Value x = sets.x, y = sets.y;
    Value squares = multiply_real(b, ATEN_VALUE(call, "matmul", x, transposed(b, y)), -2);
    squares = ir_add(b, squares, row_squares(b, x));
    squares = ir_add(b, squares, transposed(b, row_squares(b, y)));
    return ir_unary(b, OP_SQRT, binary_real(b, OP_MAXIMUM, squares, 0));
}

static Datum cdist(Builder *b, const Call *call)
{
    enum { PRODUCT_IF_LARGE, ALWAYS_PRODUCT, LARGE = 25 }; /* PyTorch's modes, and its threshold */
    double p = arg_power(call);
    Pair sets = arg_point_sets(call);
    int64_t mode = has_arg(call, "compute_mode") ? arg_int(call, "compute_mode") : PRODUCT_IF_LARGE;
    Sym rows = sym_maximum(sets.x->shape.sizes[sets.x->shape.rank - 2], sets.y->shape.sizes[sets.y->shape.rank - 2]);
    Sym by_product = ir_size(b, p == 2 && mode == ALWAYS_PRODUCT);
    if (p == 2 && mode == PRODUCT_IF_LARGE)
        by_product = sym_less(ir_size(b, LARGE), rows);

    /* The two ways differ by far more than rounding for near points, so a free size chooses when it is known. */
    Block *ways[2] = {0};
    for (int k = 0; k < 2; k++) {
        if (sym_is(by_product, !k))
            continue;
        ways[k] = sym_is_constant(by_product) ? NULL : ir_open_block(b);
        Value distances = k ? distances_by_product(call, sets) : last_norm(call, all_differences(b, sets), p);
        distances = ir_cast(b, distances, sets.dtype);
        if (!ways[k])
            return fresh(b, distances);
        ir_close_block(b, &distances, 1);
    }
    return fresh(b, ir_result(b, ir_if(b, by_product, ways[1], ways[0]), 0));
}

static Datum euclidean_distances(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "cdist", arg(call, "x1"), arg(call, "x2"), 2.0, 1);
}

/* The gradient with respect to each difference. `grad` and `distances` lack the last dimension. */
static Value distance_gradient(const Call *call, Value differences, Value gradient, Value distances)
{
    Builder *b = call->b;
    double p = arg_power(call);
    Value zero = ir_real(b, differences->dtype, 0);
    if (p == 0)
        return ir_broadcast(b, zero, differences->shape);
    Value magnitude = absolute(b, differences), sign = ATEN_VALUE(call, "sign", differences);
    gradient = with_trailing(b, ir_widen(b, gradient), 1);
    distances = with_trailing(b, ir_widen(b, distances), 1);
    Value slope = ir_multiply(b, sign, gradient);
    if (p == 1)
        return slope;
    if (isinf(p))
        return ir_select(b, ir_binary(b, OP_EQUAL, magnitude, distances), slope, zero);
    slope = ir_multiply(b, slope, ATEN_VALUE(call, "pow", ir_divide(b, magnitude, distances), p - 1));
    Value flat = is_exactly(b, ir_binary(b, OP_MINIMUM, magnitude, distances), 0);
    return ir_select(b, flat, zero, slope);
}

static Datum cdist_backward(Builder *b, const Call *call)
{
    Value differences = all_differences(b, arg_point_sets(call)), gradient = arg_float(call, "grad");
    Value slopes = distance_gradient(call, differences, gradient, arg_float(call, "cdist"));
    return fresh(b, ir_cast(b, summed(b, slopes, only_axis(slopes->shape.rank - 2), false), gradient->dtype));
}

static Value arg_points(const Call *call)
{
    Value x = arg_float(call, "self");
    require_rank(call->b, x, "self", 2, 2);
    return ir_widen(call->b, x);
}

static Datum pdist(Builder *b, const Call *call)
{
    Value x = arg_points(call);
    Datum pairs = ATEN(call, "unbind", ATEN(call, "triu_indices", x->shape.sizes[0], x->shape.sizes[0], 1));
    Value first = read_slices(b, x, 0, datum_value(b, pairs.items[0]));
    Value differences = ir_subtract(b, first, read_slices(b, x, 0, datum_value(b, pairs.items[1])));
    return fresh(b, ir_cast(b, last_norm(call, differences, arg_power(call)), arg_tensor(call, "self")->dtype));
}

/* From one value for each pair i < j to a symmetric matrix with zeros on its diagonal. */
static Value square_form(Builder *b, Value pairs, Sym points)
{
    require_rank(b, pairs, "grad", 1, 1);
    Sym count = sym_divide_int(sym_multiply(points, sym_add_int(points, -1)), 2);
    require_equal(b, pairs->shape.sizes[0], count, "the numbers of values and of pairs");
    Sym sizes[] = {points, points}, row = sym_index(0, points), column = sym_index(1, points);
    Sym i = sym_minimum(row, column), j = sym_maximum(row, column);
    Sym skipped = sym_divide_int(sym_multiply(sym_add_int(i, 1), sym_add_int(i, 2)), 2);
    Sym at = sym_subtract(sym_add(sym_multiply(i, points), j), skipped);
    return ir_masked_view(b, pairs, ir_shape(b, sizes, 2), &at, sym_not(sym_equal(row, column)),
                          ir_real(b, pairs->dtype, 0));
}

static Datum pdist_backward(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    Value gradient = square_form(b, arg_float(call, "grad"), arg_points(call)->shape.sizes[0]);
    Value distances = square_form(b, arg_float(call, "pdist"), x->shape.sizes[0]);
    return ATEN(call, "_cdist_backward", gradient, x, x, arg(call, "p"), distances);
}

static Datum pairwise_distance(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    Value gaps = add_real(b, ir_subtract(b, pair.x, pair.y), arg_real(call, "eps"));
    Value norm = ATEN_VALUE(call, "linalg_vector_norm", gaps, arg(call, "p"), TUPLE(b, -1), arg(call, "keepdim"));
    return fresh(b, ir_cast(b, norm, pair.dtype));
}

static Value unit_vectors(Builder *b, Value x, Axes axis, double least_length)
{
    Value length = ir_unary(b, OP_SQRT, summed(b, squared(b, x), axis, true));
    return ir_divide(b, x, binary_real(b, OP_MAXIMUM, length, least_length));
}

static Datum cosine_similarity(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    Shape shape = ir_broadcast_shape(b, pair.x->shape, pair.y->shape);
    Axes axis = arg_axes(call, "dim", shape.rank);
    Value x = unit_vectors(b, ir_broadcast(b, pair.x, shape), axis, arg_real(call, "eps"));
    Value y = unit_vectors(b, ir_broadcast(b, pair.y, shape), axis, arg_real(call, "eps"));
    return fresh(b, ir_cast(b, summed(b, ir_multiply(b, x, y), axis, false), pair.dtype));
}

const AtenRow distance_rows[] = {
    {"pairwise_distance(Tensor x1, Tensor x2, float p=2.0, float eps=1e-06, bool keepdim=False)", pairwise_distance},
    {"cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08)", cosine_similarity},
    {"cdist _cdist_forward(Tensor x1, Tensor x2, float p=2.0, int? compute_mode=None)", cdist},
    {"_euclidean_dist(Tensor x1, Tensor x2)", euclidean_distances},
    {"_cdist_backward(Tensor grad, Tensor x1, Tensor x2, float p, Tensor cdist)", cdist_backward},
    {"pdist _pdist_forward(Tensor self, float p=2.0)", pdist},
    {"_pdist_backward(Tensor grad, Tensor self, float p, Tensor pdist)", pdist_backward},
    {0},
};
