/* torchao's primitives, which give each block of a tensor its own scale and zero point. */
#include "passes/decompose/algorithms/quantization.h"

static Blocks arg_blocks(const Call *call, Value x)
{
    SymList lengths = arg_syms(call, "block_size");
    if (lengths.count != x->shape.rank)
        fail(call->b, "block_size has %d entries for %d dimensions", lengths.count, x->shape.rank);
    return blocks_of(call->b, x->shape, lengths.items);
}

static Value arg_zero_point(const Call *call)
{
    return has_arg(call, "zero_point") ? arg_value(call, "zero_point") : NULL;
}

static Datum quantize(Builder *b, const Call *call)
{
    Value x = arg_float(call, "input"), inverse = reciprocal(b, arg_float(call, "scale"));
    Blocks blocks = arg_blocks(call, x);
    DType dtype = arg(call, "output_dtype").dtype;
    CodeRange range = arg_range(call, dtype);
    Value codes = unclamped_codes(call, &blocks, x, inverse, arg_zero_point(call), ROUND_THEN_SHIFT);
    return fresh(b, ir_cast(b, clamp_real(b, codes, range.lowest, range.highest), dtype));
}

static Datum dequantize(Builder *b, const Call *call)
{
    Value codes = arg_value(call, "input"), scale = arg_float(call, "scale");
    DType stated = arg(call, "input_dtype").dtype, dtype = arg_dtype(call, "output_dtype", DTYPE_F32);
    if (codes->dtype != stated)
        fail(b, "input_dtype is %s, but the input is %s", dtype_name(stated), dtype_name(codes->dtype));
    require_float(b, dtype);
    Blocks blocks = arg_blocks(call, codes);
    Quantized q = {
        codes, arg_zero_point(call), scale, arg_range(call, stated), dtype, promote_types(dtype, scale->dtype)};
    return fresh(b, dequantized(b, &blocks, q, dtype));
}

/* Without `keepdim`, a dimension that is one block goes, unless its size is 1. */
static Shape parameter_shape(const Call *call, const Blocks *blocks)
{
    Domain domain = {0};
    for (int d = 0; d < blocks->whole.rank; d++)
        if (arg_bool(call, "keepdim") || blocks->lengths[d] != blocks->whole.sizes[d] || sym_is(blocks->lengths[d], 1))
            domain_add(call->b, &domain, blocks->counts.sizes[d]);
    return domain_shape(call->b, &domain);
}

static Datum choose_parameters(Builder *b, const Call *call)
{
    enum { SYMMETRIC, UNCLIPPED, ASYMMETRIC };
    int mapping = arg_choice(call, "mapping_type", "SYMMETRIC|SYMMETRIC_NO_CLIPPING_ERR|ASYMMETRIC");
    Value x = arg_float(call, "input"), scale, zero;
    Blocks blocks = arg_blocks(call, x);
    CodeRange range = arg_range(call, arg(call, "target_dtype").dtype);
    Extremes ends = block_extremes(b, &blocks, x);
    double steps = range.highest - range.lowest;
    if (mapping == SYMMETRIC) {
        scale = ATEN_VALUE(call, "div", ir_binary(b, OP_MAXIMUM, negated(b, ends.low), ends.high), steps / 2);
    } else if (mapping == UNCLIPPED) {
        Value below = ATEN_VALUE(call, "div", ends.low, range.lowest),
              above = ATEN_VALUE(call, "div", ends.high, range.highest);
        scale = ir_select(b, ir_binary(b, OP_LESS, above, below), below, above);
    } else {
        scale = ATEN_VALUE(call, "div", ir_subtract(b, ends.high, ends.low), steps);
    }
    double least = has_arg(call, "eps") ? arg_real(call, "eps") : ldexp(1, 1 - dtype_format(x->dtype).bias);
    scale = binary_real(b, OP_MAXIMUM, scale, least);
    if (mapping == ASYMMETRIC) {
        zero = real_minus(b, range.lowest, ir_unary(b, OP_RINT, ir_divide(b, ends.low, scale)));
        zero = clamp_real(b, zero, range.lowest, range.highest);
    } else {
        zero = ir_broadcast(b, ir_real(b, x->dtype, trunc((range.highest + range.lowest + 1) / 2)), scale->shape);
    }
    Shape shape = parameter_shape(call, &blocks);
    scale = ir_reshape(b, ir_cast(b, scale, arg_dtype(call, "scale_dtype", x->dtype)), shape);
    zero = ir_cast(b, zero, arg_dtype(call, "zero_point_dtype", mapping == ASYMMETRIC ? DTYPE_I32 : x->dtype));
    return TUPLE(b, scale, ir_reshape(b, zero, shape));
}

/* ---- 8-bit floats, which have no zero point ---- */

static double largest_float8(const Call *call)
{
    DType dtype = arg_dtype(call, "float8_dtype", DTYPE_F8_E4M3);
    if (!dtype_is_float8(dtype))
        fail(call->b, "float8_dtype must be an 8-bit float, not %s", dtype_name(dtype));
    return range_of_type(call->b, dtype).highest;
}

static Datum choose_float8_scale(Builder *b, const Call *call)
{
    if (arg_dtype(call, "scale_dtype", DTYPE_F32) != DTYPE_F32)
        fail(b, "scale_dtype must be f32");
    Value x = arg_float(call, "tensor");
    Blocks blocks = arg_blocks(call, x);
    Value largest = reduce_blocks(b, OP_MAXIMUM, &blocks, absolute(b, x));
    if (has_arg(call, "hp_value_lb") || has_arg(call, "hp_value_ub"))
        largest = ATEN_VALUE(call, "clamp", largest, arg(call, "hp_value_lb"), arg(call, "hp_value_ub"));
    return fresh(b, ir_cast(b, ATEN_VALUE(call, "div", largest, largest_float8(call)), DTYPE_F32));
}

/* Here the scale's own shape gives the blocks. */
static Value spread_scale(const Call *call, Value x)
{
    Builder *b = call->b;
    Value scale = at_least_rank(b, arg_float(call, "scale"), x->shape.rank);
    require_rank(b, scale, "scale", 0, x->shape.rank);
    Sym lengths[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++) {
        Sym size = x->shape.sizes[d], count = scale->shape.sizes[d];
        ir_require(b, sym_less(ir_size(b, 0), count), "the scale is empty");
        lengths[d] = size == count ? ir_size(b, 1) : sym_divide(size, count);
    }
    Blocks blocks = blocks_of(b, x->shape, lengths);
    bool stays_f64 = scale->dtype == DTYPE_F64 && arg_tensor(call, "scale")->shape.rank;
    return spread_over(b, &blocks, ir_cast(b, scale, stays_f64 ? DTYPE_F64 : DTYPE_F32));
}

static Datum quantize_float8(Builder *b, const Call *call)
{
    Value x = arg_as(call, "tensor", DTYPE_F32), scale = spread_scale(call, x);
    double largest = largest_float8(call);
    x = clamp_real(b, ir_divide(b, ir_cast(b, x, scale->dtype), scale), -largest, largest);
    return fresh(b, ir_cast(b, x, arg_dtype(call, "float8_dtype", DTYPE_F8_E4M3)));
}

static Datum dequantize_float8(Builder *b, const Call *call)
{
    Value x = arg_as(call, "tensor", DTYPE_F32), scale = spread_scale(call, x);
    x = ir_multiply(b, ir_cast(b, x, scale->dtype), scale);
    return fresh(b, ir_cast(b, x, arg_dtype(call, "output_dtype", DTYPE_F32)));
}

#define BLOCKS "(Tensor input, SymInt[] block_size, Tensor scale, Tensor? zero_point, "
#define RANGE ", Scalar? quant_min=None, Scalar? quant_max=None"

const AtenRow torchao_rows[] = {
    {"torchao::quantize_affine.default" BLOCKS "ScalarType output_dtype" RANGE ")", quantize},
    {"torchao::dequantize_affine.default" BLOCKS "ScalarType input_dtype" RANGE ", ScalarType? output_dtype=None)",
     dequantize},
    {"torchao::choose_qparams_affine.default(Tensor input, str mapping_type, SymInt[] block_size, "
     "ScalarType target_dtype" RANGE ", float? eps=None, ScalarType? scale_dtype=None, "
     "ScalarType? zero_point_dtype=None, bool keepdim=False)",
     choose_parameters},
    {"torchao::choose_scale_float8.default(Tensor tensor, SymInt[] block_size, ScalarType? float8_dtype=None, "
     "ScalarType? scale_dtype=None, float? hp_value_lb=None, float? hp_value_ub=None)",
     choose_float8_scale},
    {"torchao::quantize_affine_float8_non_decomposed.default(Tensor tensor, Tensor scale, "
     "ScalarType? float8_dtype=None)",
     quantize_float8},
    {"torchao::dequantize_affine_float8_non_decomposed.default(Tensor tensor, Tensor scale, "
     "ScalarType? output_dtype=None)",
     dequantize_float8},
    {0},
};
