/* Python's indexing by tensors, and the other ops that read at indices. */
#include "passes/decompose/algorithms/places.h"

static bool is_mask(Datum index)
{
    return index.kind == DATUM_TENSOR && (index.tensor->dtype == DTYPE_BOOL || index.tensor->dtype == DTYPE_U8);
}

/* A mask stands for the coordinates of its true elements. One with no dimensions indexes a new dimension of size 1,
 * which is added to x. */
static Places select_by_list(const Call *call, Value *x, Datum list)
{
    Builder *b = call->b;
    Value indices[MAXIMUM_RANK] = {0};
    for (int i = 0, d = 0; i < list.count; i++) {
        Datum index = list.items[i];
        if (d + (is_mask(index) ? index.tensor->shape.rank : 1) > (*x)->shape.rank)
            fail(b, "too many indices for %d dimensions", (*x)->shape.rank);
        if (!is_mask(index)) {
            indices[d++] = index.kind == DATUM_NONE ? NULL : datum_value(b, index);
            continue;
        }
        if (!index.tensor->shape.rank)
            *x = unsqueezed(b, *x, d);
        Value mask = at_least_1d(b, datum_value(b, index));
        Datum coordinates = ATEN(call, "nonzero_numpy", mask);
        for (int k = 0; k < mask->shape.rank; k++) {
            require_equal(b, mask->shape.sizes[k], (*x)->shape.sizes[d], "the sizes of the mask and the tensor");
            indices[d++] = datum_value(b, coordinates.items[k]);
        }
    }
    return select_places(b, (*x)->shape, indices);
}

static Datum index_tensor(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    Places places = select_by_list(call, &x, arg(call, "indices"));
    return fresh(b, read_places(b, x, places));
}

/* x[mask] = number needs no list of places. */
static Value put_number(Builder *b, Value x, Value mask, Value number, bool accumulates)
{
    for (int d = 0; d < mask->shape.rank; d++)
        require_equal(b, mask->shape.sizes[d], x->shape.sizes[d], "the sizes of the mask and the tensor");
    mask = with_trailing(b, mask, x->shape.rank - mask->shape.rank);
    return ir_select(b, mask, accumulates ? ir_binary(b, op_for_dtype(OP_ADD, x->dtype), x, number) : number, x);
}

static Datum index_put(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), values = arg_value(call, "values");
    Datum list = arg(call, "indices");
    bool accumulates = arg_bool(call, "accumulate");
    if (sym_is(shape_elements(b->table, values->shape), 1)) {
        values = ir_cast(b, ir_reshape(b, values, SCALAR_SHAPE), x->dtype);
        if (list.count == 1 && is_mask(list.items[0]) && list.items[0].tensor->shape.rank <= x->shape.rank)
            return like_self(call, put_number(b, x, datum_as(b, list.items[0], DTYPE_BOOL), values, accumulates));
    }
    Places places = select_by_list(call, &x, list);
    int given = 0, masks = 0;
    for (int i = 0; i < list.count; i++) {
        given += list.items[i].kind != DATUM_NONE;
        masks += is_mask(list.items[i]);
    }
    places.distinct |= given == 1 && masks == 1;
    while (values->shape.rank > places.shape.rank && sym_is(values->shape.sizes[0], 1))
        values = ir_reshape(b, values, (Shape){values->shape.rank - 1, values->shape.sizes + 1});
    return like_self(call, write_places(b, x, places, values, accumulates ? OP_ADD : OP_NONE));
}

/* The _unsafe_masked ops allow any index where the mask is false. */
static Datum clamped_indices(const Call *call, Shape from)
{
    Builder *b = call->b;
    Datum list = arg(call, "indices"), *items = COPY_ARRAY(b->arena, Datum, list.items, list.count);
    for (int d = 0; d < list.count && d < from.rank; d++) {
        if (is_mask(items[d]))
            fail(b, "the indices must be integers, not masks");
        if (items[d].kind != DATUM_NONE)
            items[d] =
                ATEN(call, "clamp", items[d], sym_multiply_int(from.sizes[d], -1), sym_add_int(from.sizes[d], -1));
    }
    return of_list(b, items, list.count);
}

static Datum masked_index(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), fill = arg_as(call, "fill", x->dtype);
    Datum list = arg(call, "indices");
    for (int d = 0; d < list.count && d < x->shape.rank; d++)
        if (list.items[d].kind != DATUM_NONE && sym_is(x->shape.sizes[d], 0))
            x = with_spare(b, x, d, fill);
    Value picked = ATEN_VALUE(call, "index", x, clamped_indices(call, x->shape));
    return fresh(b, ir_select(b, arg_as(call, "mask", DTYPE_BOOL), picked, fill));
}

static Datum masked_accumulate(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), values = arg_value(call, "values"), mask = arg_as(call, "mask", DTYPE_BOOL);
    if (shape_is_empty(x->shape))
        return like_self(call, x);
    values = zero_unless(b, mask, values);
    return ATEN(call, "index_put", arg(call, "self"), clamped_indices(call, x->shape), values, true);
}

static Datum embedding(Builder *b, const Call *call)
{
    Value table = arg_value(call, "weight");
    require_rank(b, table, "weight", 2, 2);
    return fresh(b,
                 read_slices(b, table, 0, checked_index(b, arg_value(call, "indices"), table->shape.sizes[0], false)));
}

static Datum index_select(Builder *b, const Call *call)
{
    Value self = arg_value(call, "self"), x = at_least_1d(b, self);
    Value result = read_places(b, x, arg_slices(call, x->shape, false));
    return fresh(b, self->shape.rank ? result : ir_reshape(b, result, SCALAR_SHAPE));
}

static Datum gather(Builder *b, const Call *call)
{
    Value x = at_least_1d(b, arg_value(call, "self"));
    Shape shape = arg_tensor(call, "index")->shape;
    if (shape_is_empty(shape))
        return fresh(b, zeros_of(b, x->dtype, shape));
    return fresh(b, ir_reshape(b, read_places(b, x, arg_elements(call, x->shape)), shape));
}

static Datum take(Builder *b, const Call *call)
{
    Value x = as_vector(b, arg_value(call, "self"));
    return fresh(b, read_slices(b, x, 0, checked_index(b, arg_value(call, "index"), x->shape.sizes[0], true)));
}

static Datum take_along_dim(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), index = arg_value(call, "indices");
    if (!has_arg(call, "dim")) {
        x = as_vector(b, x);
        return ATEN(call, "gather", x, 0, as_vector(b, index));
    }
    require_rank(b, index, "indices", x->shape.rank, x->shape.rank);
    int axis = arg_axis(call, "dim", x->shape.rank);
    Shape shape = ir_broadcast_shape(b, shape_with_size(b->arena, x->shape, axis, ir_size(b, 1)), index->shape);
    index = checked_index(b, ir_broadcast(b, index, shape), x->shape.sizes[axis], true);
    return fresh(b, read_places(b, x, element_places(b, x->shape, axis, index)));
}

static Datum one_hot(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    Sym classes = arg_sym(call, "num_classes");
    if (sym_is(classes, -1)) {
        ir_require(b, sym_less(ir_size(b, 0), shape_elements(b->table, x->shape)), "an empty tensor needs num_classes");
        Value largest = ATEN_VALUE(call, "max", x);
        classes = sym_add_int(ir_read(b, largest, "largest class", (SymRange){0, INT32_MAX}, 1), 1);
    }
    ir_require(b, sym_less(ir_size(b, 0), classes), "num_classes must be positive");
    Value index = with_trailing(b, checked_index(b, x, classes, false), 1);
    return fresh(b, ir_cast(b, ir_binary(b, OP_EQUAL, index, counting(b, classes)), DTYPE_I64));
}

const AtenRow indexing_rows[] = {
    {"embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, "
     "bool sparse=False)",
     embedding},
    {"index.Tensor|Tensor_hacked_twin _unsafe_index.Tensor|Tensor_hacked_twin(Tensor self, Tensor?[] indices)",
     index_tensor},
    {"index_put.default|hacked_twin _unsafe_index_put(Tensor self, Tensor?[] indices, Tensor values, "
     "bool accumulate=False)",
     index_put},
    {"_index_put_impl(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, bool unsafe=False)",
     index_put},
    {"_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill)", masked_index},
    {"_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, Tensor values)",
     masked_accumulate},
    {"index_select(Tensor self, int dim, Tensor index)", index_select},
    {"gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False)", gather},
    {"take(Tensor self, Tensor index)", take},
    {"take_along_dim(Tensor self, Tensor indices, int? dim=None)", take_along_dim},
    {"one_hot(Tensor self, int num_classes=-1)", one_hot},
    {0},
};
