#include "passes/decompose/algorithms/quantization.h"

#include "ir/builder/quantized.h"
#include "ir/source/weight_values.h"
#include "passes/decompose/decomposer.h"

enum { NIBBLE_CODES = 16 };

CodeRange range_of_type(Builder *b, DType dtype)
{
    if (dtype_is_float8(dtype)) {
        double largest = scalar_from_bits(dtype_largest_bits(dtype), dtype).real;
        return (CodeRange){-largest, largest};
    }
    if (!dtype_is_integer(dtype) || dtype_bytes(dtype) > 4)
        fail(b, "quantized values are 8-bit floats or integers of up to 32 bits, not %s", dtype_name(dtype));
    return (CodeRange){(double)scalar_lowest(dtype).integer, (double)scalar_highest(dtype).integer};
}

CodeRange arg_range(const Call *call, DType dtype)
{
    CodeRange most = range_of_type(call->b, dtype), range = most;
    if (datum_is_number(arg(call, "quant_min")))
        range.lowest = arg_real(call, "quant_min");
    if (datum_is_number(arg(call, "quant_max")))
        range.highest = arg_real(call, "quant_max");
    if (!(most.lowest <= range.lowest && range.lowest <= range.highest && range.highest <= most.highest))
        fail(call->b, "%g to %g is not a range of %s", range.lowest, range.highest, dtype_name(dtype));
    return range;
}

/* ---- Blocks ---- */

Blocks blocks_of(Builder *b, Shape whole, const Sym *lengths)
{
    Blocks blocks = {whole};
    Sym counts[MAXIMUM_RANK];
    for (int d = 0; d < whole.rank; d++) {
        Sym size = whole.sizes[d], length = blocks.lengths[d] = lengths[d];
        counts[d] = ir_size(b, 1);
        if (length == size)
            continue;
        ir_require(b, sym_less(ir_size(b, 0), length), "a block's size must be positive, not %s", sym_string(length));
        ir_require(b, sym_equal(sym_modulo(size, length), ir_size(b, 0)), "blocks of %s do not divide the size %s",
                   sym_string(length), sym_string(size));
        counts[d] = sym_divide(size, length);
    }
    blocks.counts = ir_shape(b, counts, whole.rank);
    return blocks;
}

Blocks channel_blocks(Builder *b, Shape whole, int axis)
{
    return blocks_of(b, whole, (axis < 0 ? whole : shape_with_size(b->arena, whole, axis, ir_size(b, 1))).sizes);
}

Blocks group_blocks(Builder *b, Shape whole, Sym length)
{
    Sym lengths[MAXIMUM_RANK];
    for (int d = 0; d < whole.rank; d++)
        lengths[d] = d == whole.rank - 1 ? length : ir_size(b, 1);
    return blocks_of(b, whole, lengths);
}

static void require_one_each(Builder *b, const Blocks *blocks, Value parameter)
{
    require_equal(b, shape_elements(b->table, parameter->shape), shape_elements(b->table, blocks->counts),
                  "the number of scales or zero points and the number of blocks");
}

Value spread_over(Builder *b, const Blocks *blocks, Value parameter)
{
    require_one_each(b, blocks, parameter);
    Sym at[MAXIMUM_RANK];
    shape_indices(blocks->whole, at);
    for (int d = 0; d < blocks->whole.rank; d++)
        at[d] = sym_is(blocks->counts.sizes[d], 1) ? ir_size(b, 0) : sym_divide(at[d], blocks->lengths[d]);
    return ir_view(b, ir_reshape(b, parameter, blocks->counts), blocks->whole, at);
}

Value reduce_blocks(Builder *b, Op combine, const Blocks *blocks, Value x)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    int rank = x->shape.rank;
    domain_add_range(b, &domain, blocks->counts, 0, rank, at);
    for (int d = 0; d < rank; d++) {
        ir_require(b, sym_less(ir_size(b, 0), blocks->lengths[d]), "an empty tensor has no range to quantize");
        if (!sym_is(blocks->lengths[d], 1))
            at[d] = sym_add(sym_multiply(at[d], blocks->lengths[d]), domain_add(b, &domain, blocks->lengths[d]));
    }
    return ir_reduce(b, combine, ir_view(b, x, domain_shape(b, &domain), at), axes_from(rank, domain.rank), false);
}

Extremes block_extremes(Builder *b, const Blocks *blocks, Value x)
{
    require_float(b, x->dtype);
    Value low = binary_real(b, OP_MINIMUM, reduce_blocks(b, OP_MINIMUM, blocks, x), 0);
    return (Extremes){low, binary_real(b, OP_MAXIMUM, reduce_blocks(b, OP_MAXIMUM, blocks, x), 0)};
}

Value unclamped_codes(const Call *call, const Blocks *blocks, Value x, Value inverse, Value zero, ZeroPointOrder order)
{
    Builder *b = call->b;
    require_float(b, x->dtype);
    x = ATEN_VALUE(call, "mul", x, spread_over(b, blocks, inverse));
    x = order == ROUND_THEN_SHIFT ? ir_unary(b, OP_RINT, x) : x;
    x = zero ? ATEN_VALUE(call, "add", x, spread_over(b, blocks, zero)) : x;
    return order == SHIFT_THEN_ROUND ? ir_unary(b, OP_RINT, x) : x;
}

/* ---- What constant weights hold ---- */

/* Whether x is a weight, or a view of one, whose values at compile time lie in the range. */
static bool is_weight_within(Builder *b, Value x, CodeRange range)
{
    x = x->op == OP_VIEW ? x->operands.items[0] : x;
    const SourceWeight *weight = x->op == OP_WEIGHT ? b->graph->weights.items[x->position].source : NULL;
    return weight && !map_find(&decomposer_of(b)->model->known_state, &weight, sizeof weight) &&
           weight_lies_within(weight, range.lowest, range.highest);
}

static bool is_within(Builder *b, Value x, CodeRange range)
{
    if (x->op != OP_CONSTANT)
        return is_weight_within(b, x, range);
    double value = scalar_cast(x->constant, x->dtype, DTYPE_F64).real;
    return range.lowest <= value && value <= range.highest;
}

/* For an x that is_within the range. */
static void assume_within(Builder *b, Value x, CodeRange range)
{
    if (x->op == OP_CONSTANT)
        return;
    x = x->op == OP_VIEW ? x->operands.items[0] : x;
    const GraphWeight *weight = &b->graph->weights.items[x->position];
    const char *values = range.lowest == range.highest
                             ? arena_format(b->arena, "all %g", range.lowest)
                             : arena_format(b->arena, "between %g and %g", range.lowest, range.highest);
    Value ok = is_between(b, ir_cast(b, x, promote_types(x->dtype, DTYPE_I16)), range.lowest, range.highest);
    ir_assume(b, ok,
              arena_format(b->arena,
                           "the library needs the values of '%s' to be %s, as they were when it was compiled; compile "
                           "it again with these weights",
                           weight->source->key, values));
}

/* ---- Dequantizing ---- */

Value without_widening(Builder *b, Value x)
{
    Value cast = x->op == OP_VIEW ? x->operands.items[0] : x;
    if (cast->op != OP_CAST || cast->dtype != DTYPE_F64 || dtype_widened(cast->operands.items[0]->dtype) != DTYPE_F32)
        return x;
    Value narrow = ir_widen(b, cast->operands.items[0]);
    return cast == x ? narrow : ir_view(b, narrow, x->shape, x->map.coordinates);
}

/* Makes the codes nibbles, if that changes no result. */
static bool narrow_to_nibbles(Builder *b, Quantized *q)
{
    CodeRange range = q->range;
    if (!dtype_is_byte(q->codes->dtype) || range.highest - range.lowest >= NIBBLE_CODES ||
        range.lowest != floor(range.lowest) || range.highest != floor(range.highest))
        return false;
    if (q->zero &&
        !(dtype_is_integer(q->zero->dtype) && dtype_is_signed(q->difference) && is_within(b, q->zero, range)))
        return false;
    if (!is_weight_within(b, q->codes, range))
        return false;
    assume_within(b, q->codes, range);
    q->codes = ir_nibbles(b, add_real(b, q->codes, -range.lowest));
    if (q->zero) {
        assume_within(b, q->zero, range);
        q->zero = ir_cast(b, add_real(b, q->zero, -range.lowest), DTYPE_U8);
    } else if (range.lowest != 0) {
        q->zero = ir_constant(b, DTYPE_F32, q->scale->shape, (Scalar){.real = -range.lowest});
    }
    return true;
}

/* Whether codes - zero in f32 is what eager multiplies. The half types hold any difference of two bytes of one type. */
static bool subtracts_as_f32(Builder *b, const Quantized *q)
{
    DType codes = q->codes->dtype;
    if (dtype_bytes(codes) > 2 || q->difference == DTYPE_F64)
        return false;
    if (q->zero && dtype_is_integer(q->difference) &&
        (!dtype_is_signed(q->difference) || dtype_bytes(q->difference) <= dtype_bytes(codes)))
        return false; /* it may wrap */
    if (!dtype_is_half(q->difference) && !dtype_is_half(q->product))
        return true;
    if (dtype_bytes(codes) > 1 || !q->zero)
        return dtype_bytes(codes) == 1;
    bool is_byte = q->zero->dtype == codes || (q->zero->op == OP_CONSTANT && dtype_is_integer(q->zero->dtype) &&
                                               is_within(b, q->zero, range_of_type(b, codes)));
    return dtype_is_byte(codes) && is_byte;
}

Value dequantized(Builder *b, const Blocks *blocks, Quantized q, DType dtype)
{
    const CodeRange only_zero = {0, 0};
    require_one_each(b, blocks, q.scale);
    if (q.zero)
        require_one_each(b, blocks, q.zero);
    if (q.zero && is_within(b, q.zero, only_zero)) {
        assume_within(b, q.zero, only_zero);
        q.zero = NULL;
    }
    /* A product of two f32 is exact in f64, so rounding that to f32 gives the product in f32. */
    bool is_f32 = dtype_widened(q.product) == DTYPE_F32;
    Value narrow_scale = without_widening(b, q.scale);
    if (q.product == DTYPE_F64 && dtype != DTYPE_F64 && narrow_scale != q.scale && subtracts_as_f32(b, &q)) {
        is_f32 = true;
        q.scale = narrow_scale;
    }
    if (is_f32 && (narrow_to_nibbles(b, &q) || subtracts_as_f32(b, &q))) {
        Value zero = q.zero ? spread_over(b, blocks, q.zero) : NULL;
        Value x = ir_dequantize(b, q.codes, zero, spread_over(b, blocks, q.scale));
        return ir_cast(b, dtype_is_half(q.product) ? ir_cast(b, x, q.product) : x, dtype);
    }
    Value x = ir_cast(b, q.codes, q.difference);
    x = q.zero ? ir_subtract(b, x, spread_over(b, blocks, ir_cast(b, q.zero, q.difference))) : x;
    x = ir_cast(b, x, q.product);
    return ir_cast(b, ir_multiply(b, x, spread_over(b, blocks, ir_cast(b, q.scale, q.product))), dtype);
}
