/* The ops that PT2E quantization leaves in a graph, and ExecuTorch's embeddings in the same namespace. */
#include "ir/builder/quantized.h"
#include "passes/decompose/algorithms/quantization.h"

enum { PER_TENSOR, PER_CHANNEL, PER_TOKEN, PER_GROUP };
enum { INPUT, SCALE, ZERO_POINT }; /* the first arguments, whose names vary */

static Blocks arg_blocks(const Call *call, Value x)
{
    Builder *b = call->b;
    if (call->variant == PER_TENSOR)
        return channel_blocks(b, x->shape, -1);
    require_rank(b, x, "input", call->variant == PER_GROUP ? 2 : 1, call->variant == PER_GROUP ? 2 : MAXIMUM_RANK);
    if (call->variant == PER_CHANNEL)
        return channel_blocks(b, x->shape, arg_axis(call, "axis", x->shape.rank));
    Sym length = last_size(x);
    return group_blocks(b, x->shape,
                        call->variant == PER_GROUP ? sym_minimum(arg_sym(call, "group_size"), length) : length);
}

static Value arg_zero_point(const Call *call)
{
    Datum zero = call->arguments[ZERO_POINT];
    return zero.kind == DATUM_NONE ? NULL : datum_value(call->b, zero);
}

/* choose_qparams_per_token is recorded as giving f64 and i64, but eager gives both the type that it computed in. */
static Value arg_scale(const Call *call)
{
    Value scale = datum_value(call->b, call->arguments[SCALE]), zero = arg_zero_point(call);
    if (call->variant == PER_TOKEN && scale->op == OP_CAST && scale->dtype == DTYPE_F64 && value_is_zero(zero))
        scale = scale->operands.items[0];
    return call->variant == PER_TENSOR ? ir_cast(call->b, scale, DTYPE_F64) : scale;
}

static Datum quantize(Builder *b, const Call *call)
{
    Value x = arg_float(call, "input"), scale = arg_scale(call), zero = arg_zero_point(call);
    Blocks blocks = arg_blocks(call, x);
    DType dtype = arg(call, "dtype").dtype;
    CodeRange range = arg_range(call, dtype);
    bool in_f32 = call->variant == PER_TENSOR || call->variant == PER_CHANNEL;
    require_float(b, scale->dtype);
    /* One scale is inverted in f64. For one that is an f32, inverting that rounds alike. */
    Value inverse = call->variant == PER_TENSOR ? ir_cast(b, reciprocal(b, without_widening(b, scale)), DTYPE_F32)
                                                : reciprocal(b, scale);
    zero = call->variant == PER_TENSOR ? ir_cast(b, zero, DTYPE_F32) : zero;
    x = unclamped_codes(call, &blocks, in_f32 ? ir_widen(b, x) : x, inverse, zero,
                        in_f32 ? ROUND_THEN_SHIFT : SHIFT_THEN_ROUND);
    if (arg(call, "quant_min").kind != DATUM_TENSOR)
        return fresh(b, ir_cast(b, clamp_real(b, x, range.lowest, range.highest), dtype));
    x = ir_binary(b, OP_MAXIMUM, x, spread_over(b, &blocks, arg_as(call, "quant_min", x->dtype)));
    x = ir_binary(b, OP_MINIMUM, x, spread_over(b, &blocks, arg_as(call, "quant_max", x->dtype)));
    return fresh(b, ir_cast(b, x, dtype));
}

/* With the types that tensors of these types promote to. */
static Quantized promoted(Builder *b, Value codes, Value zero, Value scale, CodeRange range)
{
    require_float(b, scale->dtype);
    DType difference = promote_types(dtype_widened(codes->dtype), zero ? zero->dtype : DTYPE_BOOL);
    return (Quantized){codes, zero, scale, range, difference, promote_types(difference, scale->dtype)};
}

static Datum dequantize(Builder *b, const Call *call)
{
    Value codes = arg_value(call, "input"), scale = arg_scale(call);
    DType stated = arg(call, "dtype").dtype;
    DType dtype = arg_dtype(call, has_arg(call, "output_dtype") ? "output_dtype" : "out_dtype", DTYPE_F32);
    if (codes->dtype != stated && (call->variant == PER_TENSOR || call->variant == PER_CHANNEL))
        fail(b, "dtype is %s, but the input is %s", dtype_name(stated), dtype_name(codes->dtype));
    require_float(b, dtype);
    Blocks blocks = arg_blocks(call, codes);
    Quantized q = promoted(b, codes, arg_zero_point(call), scale, arg_range(call, stated));
    if (call->variant == PER_TENSOR) {
        q.difference = dtype;
        q.product = dtype_widened(dtype);
        q.scale = ir_cast(b, without_widening(b, scale), q.product);
    }
    return fresh(b, dequantized(b, &blocks, q, dtype));
}

/* ---- Scales and zero points that are chosen as the model runs ---- */

static Datum as_parameters(Builder *b, Value scale, Value zero, Shape shape)
{
    scale = ir_cast(b, ir_reshape(b, scale, shape), DTYPE_F64);
    return TUPLE(b, scale, ir_cast(b, ir_reshape(b, zero, shape), DTYPE_I64));
}

enum { ASYMMETRIC, SYMMETRIC };

static Datum choose_for_tensor(Builder *b, const Call *call)
{
    Value x = arg_float(call, "input");
    DType dtype = arg(call, "dtype").dtype;
    CodeRange range = arg_range(call, dtype);
    Blocks blocks = channel_blocks(b, x->shape, -1);
    Extremes ends = block_extremes(b, &blocks, x);
    bool symmetric = call->variant == SYMMETRIC;
    Value span =
        symmetric ? ir_binary(b, OP_MAXIMUM, negated(b, ends.low), ends.high) : ir_subtract(b, ends.high, ends.low);
    Value scale = ir_widen(b, ATEN_VALUE(call, "div", span, (range.highest - range.lowest) / (symmetric ? 2 : 1)));
    scale = binary_real(b, OP_MAXIMUM, scale, arg_real(call, "eps"));
    Value zero = ir_real(b, scale->dtype, dtype == DTYPE_U8 ? 128 : 0);
    if (!symmetric) {
        zero = real_minus(b, range.lowest, ir_unary(b, OP_RINT, ir_divide(b, ir_widen(b, ends.low), scale)));
        zero = clamp_real(b, zero, range.lowest, range.highest);
    }
    return as_parameters(b, scale, zero, shape_appended(b, SCALAR_SHAPE, ir_size(b, 1)));
}

static Datum choose_for_tokens(Builder *b, const Call *call)
{
    Value x = arg_float(call, "input");
    require_rank(b, x, "input", 1, MAXIMUM_RANK);
    Blocks blocks = group_blocks(b, x->shape, last_size(x));
    if (call->variant == SYMMETRIC) {
        if (arg(call, "dtype").dtype != DTYPE_I8)
            fail(b, "dtype must be i8");
        Value largest = reduce_blocks(b, OP_MAXIMUM, &blocks, absolute(b, x));
        largest = binary_real(b, OP_MAXIMUM, x->dtype == DTYPE_F16 ? ir_widen(b, largest) : largest, 1e-5);
        return as_parameters(b, ATEN_VALUE(call, "div", largest, INT8_MAX), zeros_of(b, DTYPE_I64, blocks.counts),
                             blocks.counts);
    }
    Extremes ends = block_extremes(b, &blocks, x);
    Value scale = ATEN_VALUE(call, "div", ir_subtract(b, ends.high, ends.low), UINT8_MAX);
    scale = binary_real(b, OP_MAXIMUM, scale, 0x1p-23);
    Value low = ir_divide(b, ends.low, scale), high = ir_divide(b, ends.high, scale);
    Value low_error = add_real(b, low, INT8_MIN),
          leans_up = is_above(b, ir_add(b, low_error, add_real(b, high, INT8_MAX)), 0);
    Value from_low = real_minus(b, INT8_MIN, low),
          zero = ir_select(b, leans_up, from_low, real_minus(b, INT8_MAX, high));
    return as_parameters(b, scale, ir_unary(b, OP_RINT, clamp_real(b, zero, INT8_MIN, INT8_MAX)), blocks.counts);
}

/* ---- The rest ---- */

enum { BYTES, NIBBLES };

/* A byte of nibbles holds two codes plus 8, the first in its high half. */
static Datum embedding(Builder *b, const Call *call)
{
    Value codes = arg_value(call, "weight"), scale = arg_value(call, "weight_scales"), zero = arg_zero_point(call);
    require_rank(b, codes, "weight", 2, 2);
    require_rank(b, scale, "weight_scales", 1, 2);
    CodeRange range = range_of_type(b, codes->dtype);
    if (call->variant == NIBBLES) {
        if (codes->dtype != DTYPE_U8)
            fail(b, "the weight must be u8, not %s", dtype_name(codes->dtype));
        Value high = binary_real(b, OP_SHIFT_RIGHT, codes, 4);
        codes = ir_unpack_nibbles(b, ir_binary(b, OP_OR, high, binary_real(b, OP_SHIFT_LEFT, codes, 4)));
        codes = add_real(b, ir_cast(b, codes, DTYPE_I8), -8);
    }
    Sym groups = scale->shape.rank == 2 ? last_size(scale) : ir_size(b, 1);
    ir_require(b, sym_less(ir_size(b, 0), groups), "weight_scales is empty");
    Blocks blocks = group_blocks(b, codes->shape, sym_divide(last_size(codes), groups));
    DType dtype = has_arg(call, "dtype") ? arg(call, "dtype").dtype : scale->dtype;
    return ATEN(call, "embedding", dequantized(b, &blocks, promoted(b, codes, zero, scale, range), dtype),
                arg(call, "indices"));
}

static Datum fake_quantize(Builder *b, const Call *call)
{
    Value x = arg_float(call, "input"), scale = arg_as(call, "scales", DTYPE_F32);
    Value zero = ir_cast(b, arg_as(call, "zero_points", DTYPE_I32), DTYPE_F32);
    Blocks blocks = arg_blocks(call, x);
    CodeRange range = arg_range(call, DTYPE_I32);
    x = unclamped_codes(call, &blocks, x, reciprocal(b, scale), zero, ROUND_THEN_SHIFT);
    x = clamp_real(b, x, range.lowest, range.highest);
    zero = spread_over(b, &blocks, zero);
    return fresh(b, ir_dequantize(b, x, zero, spread_over(b, &blocks, scale)));
}

static Datum convert(Builder *b, const Call *call)
{
    return pointwise(call, ir_cast(b, arg_value(call, "input"), arg(call, "dtype").dtype));
}

#define OP(name) "quantized_decomposed::" name
#define NUMBERS "(Tensor input, float scale, int zero_point, "
#define TENSORS "(Tensor input, Tensor scale, Tensor zero_point, "
#define SEVERAL "(Tensor input, Tensor scales, Tensor zero_points, "
#define OPTIONAL "(Tensor input, Tensor scales, Tensor? zero_points, "
#define RANGE "int quant_min, int quant_max, ScalarType dtype"
#define ANY_RANGE "Tensor quant_min, Tensor quant_max, ScalarType dtype"
#define OUT_DTYPE ", *, ScalarType? out_dtype=None)"
#define CHOICE "(Tensor input, int quant_min, int quant_max, float eps, ScalarType dtype)"
#define TABLE                                                                                                          \
    "(Tensor weight, Tensor weight_scales, Tensor? weight_zero_points, int weight_quant_min, int weight_quant_max, "   \
    "Tensor indices, *, ScalarType? dtype=None)"

const AtenRow pt2e_rows[] = {
    {OP("quantize_per_tensor.default") NUMBERS RANGE ")", quantize, PER_TENSOR},
    {OP("quantize_per_tensor.tensor") TENSORS RANGE ")", quantize, PER_TENSOR},
    {OP("quantize_per_tensor.tensor2") TENSORS ANY_RANGE ")", quantize, PER_TENSOR},
    {OP("quantize_per_channel.default") SEVERAL "int axis, " RANGE ")", quantize, PER_CHANNEL},
    {OP("quantize_per_token.default") SEVERAL RANGE ")", quantize, PER_TOKEN},
    {OP("quantize_per_channel_group.default") SEVERAL RANGE ", int group_size)", quantize, PER_GROUP},
    {OP("dequantize_per_tensor.default") NUMBERS RANGE OUT_DTYPE, dequantize, PER_TENSOR},
    {OP("dequantize_per_tensor.tensor") TENSORS RANGE OUT_DTYPE, dequantize, PER_TENSOR},
    {OP("dequantize_per_tensor.tensor2") TENSORS ANY_RANGE OUT_DTYPE, dequantize, PER_TENSOR},
    {OP("dequantize_per_channel.default") OPTIONAL "int axis, " RANGE OUT_DTYPE, dequantize, PER_CHANNEL},
    {OP("dequantize_per_token.default") SEVERAL RANGE ", ScalarType output_dtype)", dequantize, PER_TOKEN},
    {OP("dequantize_per_channel_group.default") OPTIONAL RANGE ", int group_size, ScalarType output_dtype)", dequantize,
     PER_GROUP},
    {OP("choose_qparams.tensor") CHOICE, choose_for_tensor, ASYMMETRIC},
    {OP("choose_qparams_symmetric.tensor") CHOICE, choose_for_tensor, SYMMETRIC},
    {OP("choose_qparams_per_token.default(Tensor input, ScalarType dtype)"), choose_for_tokens, SYMMETRIC},
    {OP("choose_qparams_per_token_asymmetric.default ")
         OP("_choose_qparams_per_token_asymmetric_impl.default") "(Tensor input, ScalarType dtype)",
     choose_for_tokens, ASYMMETRIC},
    {OP("embedding_byte.default|dtype") TABLE, embedding, BYTES},
    {OP("embedding_4bit.default|dtype") TABLE, embedding, NIBBLES},
    {OP("fake_quant_per_channel.default") SEVERAL "int axis, int quant_min, int quant_max)", fake_quantize,
     PER_CHANNEL},
    {OP("convert_element_type.no_fuse(Tensor input, ScalarType dtype)"), convert},
    {0},
};
