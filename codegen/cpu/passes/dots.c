/* Puts matmuls of bytes in the forms that a CPU's dot instructions take: K ends in a group that fills 32 bits, which
 * lies beside each column of b, and both operands have the instruction's types. Every form is exact. */
#include <math.h>

#include "codegen/cpu/passes/panels.h"

enum { SHORTEST_BLOCK = 8, LARGEST_ZERO = 256, ADDED_DIMENSIONS = 5 };

/* The types that an instruction multiplies, and how many products it adds into each sum. */
typedef struct {
    DType a, b;
    int depth;
} Dot;

static const Dot WORD_PAIRS = {DTYPE_I16, DTYPE_I16, 2};

/* What `converted` adds to each code. */
static int conversion_offset(DType from, DType to)
{
    return from == to || !dtype_is_byte(to) ? 0 : to == DTYPE_U8 ? FLIP_OFFSET : -FLIP_OFFSET;
}

/* Beneath any views and padding, so that the kernel which makes the codes converts them. */
static Value converted(Builder *b, Value x, DType dtype)
{
    if (x->dtype == dtype)
        return x;
    if (x->op != OP_VIEW && x->op != OP_PAD)
        return conversion_offset(x->dtype, dtype) ? ir_flip_codes(b, x) : ir_cast(b, x, dtype);
    Value operands[2];
    for (int k = 0; k < x->operands.count; k++)
        operands[k] = converted(b, x->operands.items[k], dtype);
    return ir_rebuild(b, x, operands);
}

/* x in memory that runs along its last dimension, which has this length. Windows stay views of their image. */
static Value stored_along_last(Builder *b, Value x, Sym length)
{
    int last = x->shape.rank - 1;
    if (x->shape.sizes[last] == length) {
        bool lies_so = x->op != OP_PAD && !is_view_of_pad(x) && value_stride(x, last) == 1;
        return lies_so ? x : with_source_stored(b, x, x->dtype, last);
    }
    int channels = x->op == OP_VIEW ? source_dimension(x, last) : -1;
    if (channels < 0 || !passes_whole(x, last))
        return ir_copy(b, lengthened(b, x, last, length));
    Value image = lengthened(b, x->operands.items[0], channels, length);
    Sym *at = COPY_ARRAY(b->arena, Sym, x->map.coordinates, image->shape.rank);
    at[channels] = sym_index(last, length);
    return with_source_stored(b, ir_view(b, image, shape_with_size(b->arena, x->shape, last, length), at), x->dtype,
                              last);
}

static Packing packing_for(const Target *target, Value weight, int batch_rank, int depth)
{
    return (Packing){batch_rank, choose_panel_width(target, DTYPE_I32, weight->shape.sizes[batch_rank]), depth};
}

static Value as_whole_dots(Builder *b, const Target *target, Operands operands)
{
    Dot dot = WORD_PAIRS;
    if (operands.b->dtype == DTYPE_I8 && sums_quads(target))
        dot = (Dot){target->dots & DOTS_MIXED_QUADS ? DTYPE_U8 : DTYPE_I8, DTYPE_I8, 4};
    Value weight = operands.b;
    int offset = conversion_offset(operands.a->dtype, dot.a), last = weight->shape.rank - 1;
    int unit = target->dots & DOTS_MATRICES ? 2 * dot.depth : dot.depth;
    Sym length = sym_multiply_int(sym_divide_up_int(weight->shape.sizes[last], unit), unit);
    operands.a = stored_along_last(b, converted(b, operands.a, dot.a), length);
    operands.b = lengthened(b, weight, last, length);
    operands = with_k_split(b, operands, dot.depth);
    operands.b = ir_cast(b, packed(b, operands.b, packing_for(target, weight, operands.batch_rank, dot.depth)), dot.b);
    operands.form.computes[1] = true;
    operands.form.depth = dot.depth;
    Value sums = rebuilt_matmul(b, operands);
    if (!offset)
        return sums;
    Value totals = ir_column_sums(b, ir_cast(b, weight, DTYPE_I32), operands.batch_rank, sums->shape.rank);
    return ir_subtract(b, sums, ir_multiply(b, totals, ir_integer(b, DTYPE_I32, offset)));
}

/* A weight as (codes - zero) * scales. Its last dimension is split into blocks, and those as the instruction wants. */
typedef struct {
    Dot dot;
    Value codes, scales;
    int zero;
    int block_rank;
} Blocks;

static Dot dot_for_blocks(const Target *target, Value codes)
{
    if (target->dots & DOTS_SIGNED_QUADS)
        return (Dot){DTYPE_I8, DTYPE_I8, 4};
    if (target->dots & DOTS_MIXED_QUADS || (target->dots & DOTS_BYTE_PAIRS && is_nibbles(codes)))
        return (Dot){DTYPE_I8, DTYPE_U8, 4};
    return WORD_PAIRS;
}

static Packing packing_for_blocks(const Target *target, Value weight, int batch_rank, int depth)
{
    Packing packing = packing_for(target, weight, batch_rank, depth);
    int widest = best_tile_vectors(target) / 2 * tile_lanes(target, DTYPE_I32);
    if (holds_totals(target) && packing.width > widest)
        packing.width = widest;
    return packing;
}

/* It has no codes if the weight is not of that form. */
static Blocks in_blocks(Builder *b, const Target *target, Value weight, int batch_rank)
{
    /* Beside the rounding of a, that of a half type is nothing. */
    for (Value op;
         (op = op_after_view(b, weight)) && op->op == OP_CAST && dtype_is_float(op->operands.items[0]->dtype);)
        weight = op->operands.items[0];
    int64_t length = block_length(b, weight);
    length = length ? length : weight->shape.sizes[weight->shape.rank - 1]->value;
    int64_t summed = integer_gcd(length, NARROW_SUM_TERMS);
    if (summed < SHORTEST_BLOCK)
        return (Blocks){0};
    weight = with_last_split(b, with_last_split(b, weight, length), summed);
    int first = weight->shape.rank - 1;
    Affine affine = as_affine(b, weight);
    if (!affine.codes || affine.zero->op != OP_CONSTANT || !is_uniform(affine.scale, first))
        return (Blocks){0};
    double zero = affine.zero->constant.real;
    if (zero != rint(zero) || fabs(zero) > LARGEST_ZERO)
        return (Blocks){0};

    Blocks blocks = {dot_for_blocks(target, affine.codes), affine.codes, .zero = (int)zero};
    if (is_nibbles(blocks.codes)) {
        blocks.codes = with_last_split(b, blocks.codes, 2 * (int64_t)blocks.dot.depth);
    } else if (dtype_is_byte(blocks.dot.b)) {
        blocks.zero += conversion_offset(blocks.codes->dtype, blocks.dot.b);
        blocks.codes = converted(b, blocks.codes, blocks.dot.b);
    }
    blocks.codes = with_last_split(b, blocks.codes, blocks.dot.depth);
    blocks.codes = packed(b, blocks.codes, packing_for_blocks(target, weight, batch_rank, blocks.dot.depth));
    blocks.block_rank = blocks.codes->shape.rank - first;
    blocks.scales = with_last_split_as(b, affine.scale, blocks.codes->shape, first);
    blocks.scales = packed_loads(b, blocks.scales, packing_for_blocks(target, weight, batch_rank, 0));
    return blocks;
}

Value as_held_for_dots(Builder *b, const Target *target, Value weight)
{
    Blocks blocks = in_blocks(b, target, weight, 0);
    if (!blocks.codes)
        return NULL;
    return ir_cast(b, ir_dequantize(b, blocks.codes, ir_integer(b, DTYPE_I32, blocks.zero), blocks.scales),
                   weight->dtype);
}

/* Rounds each row of x to integers that fit `dtype`, and gives those as i32. The steps of i16 divide those of i8. A row
 * that is not finite gets a scale of NaN. */
static Value rounded_rows(Builder *b, Value x, DType dtype, Value *scales)
{
    const double least_peak = 0x1p-100; /* keeps the inverse finite */
    const double shifter = 0x1.8p23;    /* a sum with this has the nearest integer in its low bits */
    Value limit = ir_real(b, DTYPE_F32, INT8_MAX << (dtype == DTYPE_I16 ? 8 : 0));
    /* Magnitudes are ordered as their bits are, with NaN the highest. */
    Value bits = ir_bitcast(b, ir_unary(b, OP_ABSOLUTE, x), DTYPE_I32);
    bits = ir_reduce(b, OP_MAXIMUM, bits, (Axes)1 << (x->shape.rank - 1), true);
    bits = ir_binary(b, OP_MAXIMUM, bits, ir_bitcast(b, ir_real(b, DTYPE_F32, least_peak), DTYPE_I32));
    Value peak = ir_bitcast(b, bits, DTYPE_F32), inverse = ir_divide(b, limit, peak);
    Value step = ir_multiply(b, peak, ir_divide(b, ir_real(b, DTYPE_F32, 1), limit));
    *scales = ir_copy(b, ir_add(b, step, ir_subtract(b, peak, peak)));
    Value shifted = ir_multiply_add(b, x, inverse, ir_real(b, DTYPE_F32, shifter));
    Value shifter_bits = ir_bitcast(b, ir_real(b, DTYPE_F32, shifter), DTYPE_I32);
    return ir_subtract(b, ir_bitcast(b, shifted, DTYPE_I32), shifter_bits);
}

static Value as_block_dots(Builder *b, const Target *target, Operands operands)
{
    Blocks blocks = in_blocks(b, target, operands.b, operands.batch_rank);
    if (!blocks.codes)
        return NULL;
    Shape shape = blocks.codes->shape;
    int first = shape.rank - blocks.block_rank;
    int64_t length = sym_product(b->table, shape.sizes + first, blocks.block_rank)->value;
    Value a = operands.form.a_is_i8 && operands.a->op == OP_CAST ? operands.a->operands.items[0] : operands.a;
    a = with_last_split(b, a, length * shape.sizes[first - 1]->value);
    a = with_last_split(b, a, length);
    Value scales = ir_real(b, DTYPE_F32, 1), starts = ir_integer(b, DTYPE_I32, 0);
    Value codes = operands.form.a_is_i8 ? ir_cast(b, a, DTYPE_I32)
                                        : rounded_rows(b, ir_cast(b, a, DTYPE_F32), blocks.dot.a, &scales);
    if (blocks.zero || blocks.dot.b == DTYPE_U8) {
        Value totals = ir_reduce(b, OP_ADD, codes, (Axes)1 << (a->shape.rank - 1), true);
        starts = ir_copy(b, ir_multiply(b, totals, ir_integer(b, DTYPE_I32, -blocks.zero)));
    }
    Value all[BLOCK_OPERANDS] = {ir_copy(b, ir_cast(b, codes, blocks.dot.a)), ir_cast(b, blocks.codes, blocks.dot.b),
                                 scales, blocks.scales, starts};
    for (int k = 0; k < BLOCK_OPERANDS; k += 2)
        all[k] = with_last_split_as(b, ir_broadcast(b, all[k], a->shape), shape, first);
    MatmulForm form = {operands.batch_rank, shape.rank - operands.batch_rank - 1, .computes = {false, true},
                       .block_rank = blocks.block_rank, .depth = blocks.dot.depth};
    return ir_block_matmul(b, all, form);
}

Value as_dots(Builder *b, const Target *target, Operands operands)
{
    if (!operands.k_rank || operands.a->shape.rank + ADDED_DIMENSIONS >= MAXIMUM_RANK ||
        operands.b->shape.rank + ADDED_DIMENSIONS >= MAXIMUM_RANK)
        return NULL;
    if (dtype_is_byte(operands.a->dtype) && dtype_is_byte(operands.b->dtype) && operands.accumulator == DTYPE_I32)
        return as_whole_dots(b, target, operands);
    bool has_codes = may_multiply_codes(operands.form) && operands.accumulator == DTYPE_F32;
    return has_codes && operands.is_frozen && operands.k_rank == 1 ? as_block_dots(b, target, operands) : NULL;
}
