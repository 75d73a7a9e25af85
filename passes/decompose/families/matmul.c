/* Matrix products. A product of half types stays in f32 until its bias has been added. */
#include "passes/decompose/control/region.h"

/* The bytes that x, which is i32, was converted from; or NULL. */
static Value bytes_beneath(Builder *b, Value x)
{
    Value cast = x->op == OP_VIEW ? x->operands.items[0] : x;
    Value bytes = cast->op == OP_CAST && cast->dtype == DTYPE_I32 ? cast->operands.items[0] : NULL;
    if (!bytes || !dtype_is_byte(bytes->dtype))
        return NULL;
    return cast == x ? bytes : ir_view(b, bytes, x->shape, x->map.coordinates);
}

/* torch.matmul, before its result is rounded. */
static Value product(Builder *b, Value x, Value y)
{
    if (!x->shape.rank || !y->shape.rank)
        fail(b, "the operands of a matrix product must have at least one dimension");
    require_same_type(b, x, y);
    bool one_row = x->shape.rank == 1, one_column = y->shape.rank == 1;
    x = one_row ? unsqueezed(b, x, 0) : x;
    y = one_column ? unsqueezed(b, y, 0) : transposed(b, y);
    require_equal(b, last_size(x), last_size(y), "inner dimensions");

    /* Against a plain matrix, all the leading dimensions of x are rows. */
    Shape batch = SCALAR_SHAPE;
    if (y->shape.rank > 2) {
        batch = ir_broadcast_shape(b, batch_of(x), batch_of(y));
        x = with_batch(b, x, batch);
        y = with_batch(b, y, batch);
    }
    Value x_bytes = bytes_beneath(b, x), y_bytes = x_bytes ? bytes_beneath(b, y) : NULL;
    Value result = y_bytes ? ir_matmul_as(b, x_bytes, y_bytes, (MatmulForm){batch.rank, 1}, DTYPE_I32)
                           : ir_matmul(b, x, y, batch.rank, 1);
    result = one_row ? selected(b, result, result->shape.rank - 2, ir_size(b, 0)) : result;
    return one_column ? selected(b, result, result->shape.rank - 1, ir_size(b, 0)) : result;
}

/* The ops differ in the ranks that they insist on. */
enum { ANY_RANKS, VECTORS, MATRIX_VECTOR, MATRICES, BATCHES };

static Value checked_product(Builder *b, int form, Datum left, Datum right)
{
    static const int ranks[][2] = {{0, 0}, {1, 1}, {2, 1}, {2, 2}, {3, 3}};
    Value x = datum_value(b, left), y = datum_value(b, right);
    /* run_decompositions wrote `linear` or `matmul` as `mm` for the ranks that it saw. */
    if (form == MATRICES && has_squeezed_away(b) && x->shape.rank <= 2 && y->shape.rank <= 2)
        form = ANY_RANKS;
    if (form != ANY_RANKS && (x->shape.rank != ranks[form][0] || y->shape.rank != ranks[form][1]))
        fail(b, "the factors must have %d and %d dimensions, got %d and %d", ranks[form][0], ranks[form][1],
             x->shape.rank, y->shape.rank);
    if (form == BATCHES)
        require_equal(b, x->shape.sizes[0], y->shape.sizes[0], "batch sizes");
    return product(b, x, y);
}

/* CUDA's `dtype` overloads may leave a product of half types unrounded. */
static DType product_type(const Call *call, DType factors)
{
    DType dtype = has_arg(call, "out_dtype") ? arg(call, "out_dtype").dtype : factors;
    if (dtype != factors && !(dtype == DTYPE_F32 && dtype_is_half(factors)))
        fail(call->b, "out_dtype must be the factors' type, or f32 for f16 and bf16; got %s for %s", dtype_name(dtype),
             dtype_name(factors));
    return dtype;
}

static Datum matmul(Builder *b, const Call *call)
{
    Value result = checked_product(b, call->variant, call->arguments[0], call->arguments[1]);
    return fresh(b, ir_cast(b, result, product_type(call, arg_tensor(call, "self")->dtype)));
}

static Value scaled(Builder *b, Value x, Datum factor)
{
    Op multiply = op_for_dtype(OP_MULTIPLY, x->dtype);
    return datum_equals(factor, 1) ? x : ir_binary(b, multiply, x, datum_as(b, factor, x->dtype));
}

/* beta * self + alpha * product. With a beta of 0, self is not read, so its NaNs do not spread. */
static Value with_bias(const Call *call, Value self, Value result)
{
    Builder *b = call->b;
    result = scaled(b, result, arg(call, "alpha"));
    if (datum_equals(arg(call, "beta"), 0))
        return result;
    Value bias = ir_broadcast(b, scaled(b, ir_widen(b, self), arg(call, "beta")), result->shape);
    return ir_binary(b, op_for_dtype(OP_ADD, result->dtype), result, bias);
}

static Datum add_product(Builder *b, const Call *call)
{
    Value result = checked_product(b, call->variant, call->arguments[1], call->arguments[2]);
    Value self = arg_value(call, "self");
    Value factor = datum_value(b, call->arguments[1]);
    DType dtype = product_type(call, factor->dtype);
    if (self->dtype != dtype)
        require_same_type(b, self, factor);
    Datum sum = fresh(b, ir_cast(b, with_bias(call, self, result), dtype));
    if (!has_arg(call, "use_gelu"))
        return sum;
    return ATEN(call, arg_bool(call, "use_gelu") ? "gelu" : "relu", sum);
}

/* The batch is one more dimension to sum over. */
static Datum add_batch_products(Builder *b, const Call *call)
{
    Value self = arg_value(call, "self"), x = arg_value(call, "batch1"), y = arg_value(call, "batch2");
    require_rank(b, x, "batch1", 3, 3);
    require_rank(b, y, "batch2", 3, 3);
    require_same_type(b, self, x);
    x = moved_axis(b, x, 1, 0);
    Value result = ir_matmul(b, x, moved_axis(b, y, 2, 0), 0, 2);
    return fresh(b, ir_cast(b, with_bias(call, self, result), self->dtype));
}

static Datum outer(Builder *b, const Call *call)
{
    Value x = datum_value(b, call->arguments[0]), y = datum_value(b, call->arguments[1]);
    require_rank(b, x, "self", 1, 1);
    require_rank(b, y, "vec2", 1, 1);
    return ATEN(call, "mul", with_trailing(b, x, 1), y);
}

static Datum add_outer(Builder *b, const Call *call)
{
    DType dtype = result_type(b, call->arguments, 3), wide = dtype_widened(dtype);
    Value self = arg_as(call, "self", dtype), x = arg_as(call, "vec1", wide), y = arg_as(call, "vec2", wide);
    return fresh(b, ir_cast(b, with_bias(call, self, ATEN_VALUE(call, "outer", x, y)), dtype));
}

/* splits[i * count + j] ends the left factor in the cheapest way to multiply matrices i to j. */
static const int *plan_chain(Arena *arena, const double *sizes, int count)
{
    int pairs = count * count;
    double *costs = NEW_ARRAY(arena, double, pairs);
    int *splits = NEW_ARRAY(arena, int, pairs);
    for (int i = count - 2; i >= 0; i--) {
        for (int j = i + 1; j < count; j++) {
            for (int k = i; k < j; k++) {
                double cost =
                    costs[i * count + k] + costs[(k + 1) * count + j] + sizes[i] * sizes[k + 1] * sizes[j + 1];
                if (k == i || cost < costs[i * count + j]) {
                    costs[i * count + j] = cost;
                    splits[i * count + j] = k;
                }
            }
        }
    }
    return splits;
}

static Datum chain_product(const Call *call, const int *splits, int first, int last)
{
    Datum factors = call->arguments[0];
    if (first == last)
        return factors.items[first];
    int split = splits[first * factors.count + last];
    Datum left = chain_product(call, splits, first, split);
    return ATEN(call, "matmul", left, chain_product(call, splits, split + 1, last));
}

static Datum multi_dot(Builder *b, const Call *call)
{
    enum { MOST_FACTORS = 256 }; /* planning takes cubic time */
    Datum factors = call->arguments[0];
    if (!factors.count || factors.count > MOST_FACTORS)
        fail(b, "takes 1 to %d tensors, got %d", MOST_FACTORS, factors.count);
    double *sizes = NEW_ARRAY(b->arena, double, factors.count + 1);
    for (int i = 0; i < factors.count; i++) {
        Value x = datum_value(b, factors.items[i]);
        require_rank(b, x, "tensors", i && i < factors.count - 1 ? 2 : 1, 2);
        sizes[i] = x->shape.rank == 1 && !i ? 1 : (double)sym_typical(x->shape.sizes[0]);
        sizes[i + 1] = x->shape.rank == 1 ? 1 : (double)sym_typical(x->shape.sizes[1]);
    }
    const int *splits = plan_chain(b->arena, sizes, factors.count);
    return fresh(b, datum_value(b, chain_product(call, splits, 0, factors.count - 1)));
}

static Datum linear(Builder *b, const Call *call)
{
    Value x = arg_value(call, "input"), weight = arg_value(call, "weight");
    require_rank(b, weight, "weight", 1, 2);
    Value result = product(b, x, weight->shape.rank == 2 ? transposed(b, weight) : weight);
    if (has_arg(call, "bias"))
        result = ir_add(b, result, ir_broadcast(b, arg_as(call, "bias", result->dtype), result->shape));
    return fresh(b, ir_cast(b, result, x->dtype));
}

#define FACTORS ", *, Scalar beta=1, Scalar alpha=1)"

const AtenRow matmul_rows[] = {
    {"matmul linalg_matmul(Tensor self, Tensor other)", matmul, ANY_RANKS},
    {"dot(Tensor self, Tensor tensor)", matmul, VECTORS},
    {"vdot(Tensor self, Tensor other)", matmul, VECTORS},
    {"mv(Tensor self, Tensor vec)", matmul, MATRIX_VECTOR},
    {"mm(Tensor self, Tensor mat2)", matmul, MATRICES},
    {"bmm(Tensor self, Tensor mat2)", matmul, BATCHES},
    {"addmv(Tensor self, Tensor mat, Tensor vec" FACTORS, add_product, MATRIX_VECTOR},
    {"addmm(Tensor self, Tensor mat1, Tensor mat2" FACTORS, add_product, MATRICES},
    {"baddbmm(Tensor self, Tensor batch1, Tensor batch2" FACTORS, add_product, BATCHES},
    {"mm.dtype(Tensor self, Tensor mat2, ScalarType out_dtype)", matmul, MATRICES},
    {"bmm.dtype(Tensor self, Tensor mat2, ScalarType out_dtype)", matmul, BATCHES},
    {"addmm.dtype(Tensor self, Tensor mat1, Tensor mat2, ScalarType out_dtype" FACTORS, add_product, MATRICES},
    {"baddbmm.dtype(Tensor self, Tensor batch1, Tensor batch2, ScalarType out_dtype" FACTORS, add_product, BATCHES},
    {"_addmm_activation(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1, "
     "bool use_gelu=False)",
     add_product, MATRICES},
    {"addbmm(Tensor self, Tensor batch1, Tensor batch2" FACTORS, add_batch_products},
    {"outer ger(Tensor self, Tensor vec2)", outer},
    {"addr(Tensor self, Tensor vec1, Tensor vec2" FACTORS, add_outer},
    {"linalg_multi_dot(Tensor[] tensors)", multi_dot},
    {"chain_matmul(Tensor[] matrices)", multi_dot},
    {"linear(Tensor input, Tensor weight, Tensor? bias=None)", linear},
    {0},
};
