/* Writes at indices, and the backwards of the ops that read at them. Among equal indices the last write wins. */
#include "passes/decompose/algorithms/places.h"

enum { SUM, PRODUCT, MEAN, LARGEST, SMALLEST };

/* Without `include_self`, an element that is written starts from the reduction's identity. */
static Datum reduce_into(const Call *call, Value x, Places places, Value values)
{
    static const Op combines[] = {OP_ADD, OP_MULTIPLY, OP_ADD, OP_MAXIMUM, OP_MINIMUM};
    Builder *b = call->b;
    int reduction = arg_choice(call, "reduce", "sum|prod|mean|amax|amin");
    bool include_self = arg_bool(call, "include_self");
    DType dtype = x->dtype;
    Op combine = op_for_dtype(combines[reduction], dtype);
    require_same_type(b, x, values);
    if (reduction == MEAN) {
        x = ir_widen(b, x);
        values = ir_widen(b, values);
    }
    if (!include_self)
        x = write_places(b, x, places, ir_constant(b, x->dtype, SCALAR_SHAPE, op_identity(combine, x->dtype)), OP_NONE);
    x = write_places(b, x, places, values, combine);
    if (reduction != MEAN)
        return like_self(call, x);

    Value one = ir_integer(b, DTYPE_I64, 1);
    Value counts = write_places(b, zeros_of(b, DTYPE_I64, x->shape), places, one, OP_ADD);
    counts = ir_binary(b, include_self ? OP_ADD : OP_MAXIMUM, counts, one);
    Value mean = ATEN_VALUE(call, dtype_is_float(x->dtype) ? "div" : "floor_divide", x, counts);
    return like_self(call, ir_cast(b, mean, dtype));
}

enum { REPLACES, ADDS, NAMES_OPERATOR, NAMES_REDUCTION };

/* A number, or the corner of a tensor that has the index's shape. */
static Value scatter_source(Builder *b, Datum source, DType dtype, Shape shape)
{
    if (source.kind != DATUM_TENSOR)
        return datum_as(b, source, dtype);
    Value values = at_least_1d(b, datum_value(b, source));
    require_rank(b, values, "src", shape.rank, shape.rank);
    Sym at[MAXIMUM_RANK];
    shape_indices(shape, at);
    for (int d = 0; d < shape.rank; d++)
        ir_require(b, sym_less_equal(shape.sizes[d], values->shape.sizes[d]),
                   "the index is larger than the source in dimension %d", d);
    return ir_view(b, values, shape, at);
}

static Datum scatter(Builder *b, const Call *call)
{
    Value x = at_least_1d(b, arg_value(call, "self"));
    if (shape_is_empty(arg_tensor(call, "index")->shape))
        return like_self(call, x);
    Places places = arg_elements(call, x->shape);
    Value values = scatter_source(b, call->arguments[3], x->dtype, places.shape);
    if (call->variant == NAMES_REDUCTION)
        return reduce_into(call, x, places, values);
    Op combine = call->variant == ADDS ? OP_ADD : OP_NONE;
    if (call->variant == NAMES_OPERATOR)
        combine = arg_choice(call, "reduce", "add|multiply") ? OP_MULTIPLY : OP_ADD;
    return like_self(call, write_places(b, x, places, values, combine));
}

static Datum write_slices(Builder *b, const Call *call)
{
    Value x = at_least_1d(b, arg_value(call, "self")), source = arg_value(call, "source");
    Places places = arg_slices(call, x->shape, false);
    source = at_least_1d(b, source);
    require_rank(b, source, "source", x->shape.rank, x->shape.rank);
    for (int d = 0; d < x->shape.rank; d++)
        require_equal(b, source->shape.sizes[d], places.shape.sizes[d], "the sizes of the source and its destination");
    if (call->variant == NAMES_REDUCTION)
        return reduce_into(call, x, places, source);
    if (call->variant != ADDS || datum_equals(arg(call, "alpha"), 1))
        return like_self(call, write_places(b, x, places, source, call->variant == ADDS ? OP_ADD : OP_NONE));

    require_same_type(b, x, source);
    Value alpha = arg_as(call, "alpha", dtype_widened(x->dtype));
    source = ir_binary(b, op_for_dtype(OP_MULTIPLY, x->dtype), ir_widen(b, source), alpha);
    return like_self(call, ir_scatter(b, x, ir_broadcast(b, source, places.shape), places.map, places.indices,
                                      places.count, OP_ADD, places.distinct));
}

static Datum index_fill(Builder *b, const Call *call)
{
    Value x = at_least_1d(b, arg_value(call, "self")), value = arg_as(call, "value", x->dtype);
    require_rank(b, value, "value", 0, 0);
    return like_self(call, write_places(b, x, arg_slices(call, x->shape, true), value, OP_NONE));
}

static Datum put(Builder *b, const Call *call)
{
    Value x = as_vector(b, arg_value(call, "self")), index = as_vector(b, arg_value(call, "index"));
    Value source = as_vector(b, arg_value(call, "source"));
    require_equal(b, index->shape.sizes[0], source->shape.sizes[0], "the numbers of indices and of values");
    Places places = select_places(b, x->shape, &index);
    return like_self(call, write_places(b, x, places, source, arg_bool(call, "accumulate") ? OP_ADD : OP_NONE));
}

/* Scales down the rows that are used and too long. */
static Datum embedding_renorm(Builder *b, const Call *call)
{
    Value table = arg_float(call, "self"), index = as_vector(b, arg_value(call, "indices"));
    require_rank(b, table, "self", 2, 2);
    Places places = select_places(b, table->shape, (const Value[]){index, NULL});
    Value rows = ir_widen(b, read_places(b, table, places)), limit = arg_as(call, "max_norm", rows->dtype);
    Value norms = ATEN_VALUE(call, "linalg_vector_norm", rows, arg(call, "norm_type"), 1, true);
    Value scaled = ir_multiply(b, rows, ir_divide(b, limit, add_real(b, norms, 1e-7)));
    rows = ir_select(b, ir_binary(b, OP_LESS, limit, norms), scaled, rows);
    return like_self(call, write_places(b, table, places, ir_cast(b, rows, table->dtype), OP_NONE));
}

static Datum embedding_backward(Builder *b, const Call *call)
{
    if (arg_bool(call, "sparse"))
        fail(b, "sparse gradients are not supported");
    Value given = datum_value(b, call->arguments[0]), gradient = ir_widen(b, given);
    require_rank(b, gradient, "grad", 1, MAXIMUM_RANK);
    Sym sizes[] = {arg_sym(call, "num_weights"), last_size(gradient)};
    ir_require(b, sym_less_equal(ir_size(b, 0), sizes[0]), "num_weights is negative");
    Value index = checked_index(b, arg_value(call, "indices"), sizes[0], false);
    if (arg_bool(call, "scale_grad_by_freq")) {
        Value counts = zeros_of(b, DTYPE_I64, ir_shape(b, sizes, 1)), one = ir_integer(b, DTYPE_I64, 1);
        Places places = slice_places(b, counts->shape, 0, index);
        counts = read_places(b, write_places(b, counts, places, one, OP_ADD), places);
        gradient = ir_divide(b, gradient, with_trailing(b, ir_cast(b, counts, gradient->dtype), 1));
    }
    if (!sym_is(arg_sym(call, "padding_idx"), -1)) {
        Value padding = with_trailing(b, ir_binary(b, OP_EQUAL, index, arg_value(call, "padding_idx")), 1);
        gradient = except_where(b, gradient, padding, 0);
    }
    Value table = zeros_of(b, gradient->dtype, ir_shape(b, sizes, 2));
    table = write_places(b, table, slice_places(b, table->shape, 0, index), gradient, OP_ADD);
    return fresh(b, ir_cast(b, table, given->dtype));
}

static Datum gather_backward(Builder *b, const Call *call)
{
    if (arg_bool(call, "sparse_grad"))
        fail(b, "sparse gradients are not supported");
    Value zeros = zeros_of(b, arg_tensor(call, "grad")->dtype, arg_tensor(call, "self")->shape);
    return ATEN(call, "scatter_add", zeros, arg(call, "dim"), arg(call, "index"), arg(call, "grad"));
}

static Datum index_select_backward(Builder *b, const Call *call)
{
    Value zeros = zeros_of(b, arg_tensor(call, "grad")->dtype, arg_shape(call, "self_sizes"));
    return ATEN(call, "index_add", zeros, arg(call, "dim"), arg(call, "index"), arg(call, "grad"));
}

#define AT_INDEX "(Tensor self, int dim, Tensor index, "

const AtenRow scatter_rows[] = {
    {"scatter.src" AT_INDEX "Tensor src)", scatter, REPLACES},
    {"scatter.value" AT_INDEX "Scalar value)", scatter, REPLACES},
    {"scatter.reduce" AT_INDEX "Tensor src, *, str reduce)", scatter, NAMES_OPERATOR},
    {"scatter.value_reduce" AT_INDEX "Scalar value, *, str reduce)", scatter, NAMES_OPERATOR},
    {"scatter_add" AT_INDEX "Tensor src)", scatter, ADDS},
    {"scatter_reduce.two" AT_INDEX "Tensor src, str reduce, *, bool include_self=True)", scatter, NAMES_REDUCTION},
    {"index_copy" AT_INDEX "Tensor source)", write_slices, REPLACES},
    {"index_add" AT_INDEX "Tensor source, *, Scalar alpha=1)", write_slices, ADDS},
    {"index_reduce" AT_INDEX "Tensor source, str reduce, *, bool include_self=True)", write_slices, NAMES_REDUCTION},
    {"index_fill.int_Scalar|int_Tensor" AT_INDEX "Operand value)", index_fill},
    {"put(Tensor self, Tensor index, Tensor source, bool accumulate=False)", put},
    {"embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type)", embedding_renorm},
    {"embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt padding_idx, "
     "bool scale_grad_by_freq)",
     embedding_backward},
    {"embedding_backward(Tensor grad, Tensor indices, SymInt num_weights, SymInt padding_idx, "
     "bool scale_grad_by_freq, bool sparse)",
     embedding_backward},
    {"gather_backward(Tensor grad, Tensor self, int dim, Tensor index, bool sparse_grad)", gather_backward},
    {"index_select_backward(Tensor grad, SymInt[] self_sizes, int dim, Tensor index)", index_select_backward},
    {0},
};
