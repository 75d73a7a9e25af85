/* Matrix products of 8-bit operands, and the op that widens another's. Scales are applied to the sums. */
#include "passes/decompose/aten.h"

static void require_matrices(Builder *b, Value x, Value y)
{
    if (x->shape.rank != 2 || y->shape.rank != 2)
        fail(b, "takes two matrices");
}

static Datum integer_product(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), y = arg_value(call, "mat2");
    if (!dtype_is_byte(x->dtype) || y->dtype != DTYPE_I8)
        fail(b, "takes 8-bit integers, got %s and %s", dtype_name(x->dtype), dtype_name(y->dtype));
    require_matrices(b, x, y);
    require_equal(b, last_size(x), y->shape.sizes[0], "inner dimensions");
    return fresh(b, ir_matmul_as(b, x, transposed(b, y), (MatmulForm){0, 1}, DTYPE_I32));
}

static Datum int8_weight_product(Builder *b, const Call *call)
{
    Value x = arg_float(call, "self"), weight = arg_value(call, "mat2");
    if (weight->dtype != DTYPE_I8)
        fail(b, "the weight must be i8, not %s", dtype_name(weight->dtype));
    require_matrices(b, x, weight);
    require_equal(b, last_size(x), last_size(weight), "inner dimensions");
    Value sums = ir_matmul(b, x, ir_cast(b, weight, x->dtype), 0, 1);
    Value scales = arg_like(call, "scales", sums->dtype, (Shape){1, weight->shape.sizes});
    return fresh(b, ir_cast(b, ir_multiply(b, sums, scales), x->dtype));
}

/* One scale, or one for each place along this axis of the result. */
static Value rescaled(Builder *b, Value sums, Datum given, int axis)
{
    if (given.kind == DATUM_LIST && given.count != 1)
        fail(b, "takes one scale for each matrix, got %d", given.count);
    Value scale = datum_value(b, given.kind == DATUM_LIST ? given.items[0] : given);
    Shape each = shape_with_size(b->arena, sums->shape, !axis, ir_size(b, 1));
    bool is_one = sym_is(shape_elements(b->table, scale->shape), 1);
    if (scale->dtype != DTYPE_F32 || (!is_one && (scale->shape.rank != 2 || !sym_is(scale->shape.sizes[!axis], 1))))
        fail(b,
             "a scale must be one f32 or %s, not %s; scales for blocks are not supported, so use PerRow or PerTensor",
             type_string(b->arena, DTYPE_F32, each), type_string(b->arena, scale->dtype, scale->shape));
    return ir_multiply(b, sums, ir_broadcast(b, is_one ? ir_reshape(b, scale, SCALAR_SHAPE) : scale, sums->shape));
}

/* f16 holds every 8-bit float, and is what tensor cores take. As on PyTorch's CPU, scale_result has no effect. */
static Datum float8_product(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), y = arg_value(call, "mat2");
    if (!dtype_is_float8(x->dtype) || !dtype_is_float8(y->dtype))
        fail(b, "takes 8-bit floats, got %s and %s", dtype_name(x->dtype), dtype_name(y->dtype));
    if (has_arg(call, "contraction_dim") && arg(call, "contraction_dim").count)
        fail(b, "contraction_dim is not supported; transpose the operands instead");
    require_matrices(b, x, y);
    require_equal(b, last_size(x), y->shape.sizes[0], "inner dimensions");
    Value rows = ir_cast(b, x, DTYPE_F16), sums = ir_matmul(b, rows, ir_cast(b, transposed(b, y), DTYPE_F16), 0, 1);
    sums = rescaled(b, rescaled(b, sums, arg(call, "scale_a"), 0), arg(call, "scale_b"), 1);
    if (has_arg(call, "bias"))
        sums = ir_add(b, sums, ir_broadcast(b, as_vector(b, arg_as(call, "bias", DTYPE_F32)), sums->shape));
    return fresh(b, ir_cast(b, sums, arg_dtype(call, "out_dtype", x->dtype)));
}

/* Runs an op in the type that its operands and the result promote to. */
static Datum with_out_dtype(Builder *b, const Call *call)
{
    Datum given = arg(call, "args"), *operands = NEW_ARRAY(b->arena, Datum, given.count + 1);
    DType dtype = arg(call, "output_dtype").dtype;
    for (int k = 0; k < given.count; k++)
        operands[k] = given.items[k];
    operands[given.count] = fresh(b, at_least_1d(b, ir_integer(b, dtype, 1)));
    DType common = result_type(b, operands, given.count + 1);
    for (int k = 0; k < given.count; k++)
        if (operands[k].kind == DATUM_TENSOR)
            operands[k] = with_keyword(operands[k].keyword, fresh(b, datum_as(b, operands[k], common)));
    Datum result = call_op(call, arena_format(b->arena, "::%s", arg_string(call, "op")), operands, given.count);
    if (result.kind != DATUM_TENSOR)
        fail(b, "its op must give one tensor");
    return fresh(b, datum_as(b, result, dtype));
}

const AtenRow quantized_matmul_rows[] = {
    {"_int_mm(Tensor self, Tensor mat2)", integer_product},
    {"_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales)", int8_weight_product},
    {"_scaled_mm(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias=None, "
     "Tensor? scale_result=None, ScalarType? out_dtype=None, bool use_fast_accum=False)",
     float8_product},
    {"_scaled_mm_v2(Tensor self, Tensor mat2, Tensor[] scale_a, int[] recipe_a, int[] swizzle_a, Tensor[] scale_b, "
     "int[] recipe_b, int[] swizzle_b, Tensor? bias, ScalarType? out_dtype, int[] contraction_dim=[], "
     "bool use_fast_accum=False)",
     float8_product},
    {"::out_dtype(str op, ScalarType output_dtype, Any... args)", with_out_dtype},
    {0},
};
