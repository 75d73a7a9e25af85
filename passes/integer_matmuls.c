/* A matmul of two dequantized tensors becomes one of their codes:
 *
 *     sum((p - z) * s * q * t) = (sum(p * q) - z * sum(q)) * s * t
 *
 * where the zero point z and the scales s and t are the same all along K. If the weight's scale is not, only the
 * first operand's are taken out, and the back end is left with bytes times a weight in blocks. A weight's own zero
 * points go into a second matmul, which has one term for each block. */
#include <math.h>

#include "ir/builder/quantized.h"
#include "passes/pass.h"

enum {
    LONGEST_K = 32768, /* so many products of centred bytes fit 32 bits */
    FEW_COLUMNS = 4,   /* as in a depthwise convolution, which no dot instruction helps */
    BLOCK_UNIT = 8,    /* they take only blocks that are a multiple of this */
    NIBBLE_MIDDLE = 8,
};

static bool is_code(Value zero, DType dtype)
{
    double value = zero->constant.real;
    return zero->op == OP_CONSTANT && value == rint(value) && value >= (double)scalar_lowest(dtype).integer &&
           value <= (double)scalar_highest(dtype).integer;
}

/* x without its dimensions from `first` on, along which it is the same. */
static Value without_dimensions(Builder *b, Value x, int first)
{
    Value operands[2];
    for (int k = 0; value_class(x) == CLASS_ELEMENTWISE && k < x->operands.count; k++)
        operands[k] = without_dimensions(b, x->operands.items[k], first);
    if (value_class(x) == CLASS_ELEMENTWISE)
        return ir_rebuild(b, x, operands);
    Sym at[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++)
        at[d] = d < first ? sym_index(d, x->shape.sizes[d]) : ir_size(b, 0);
    return ir_view(b, x, ir_shape(b, x->shape.sizes, first), at);
}

/* Zeros around an image are its zero point around the codes. */
static Affine as_padded_affine(Builder *b, Value x)
{
    Value pad = beneath_view(x);
    if (pad->op != OP_PAD || !value_is_zero(pad->operands.items[1]))
        return as_affine(b, x);
    Affine image = as_affine(b, pad->operands.items[0]);
    if (!image.codes || !is_code(image.zero, image.codes->dtype) || !is_uniform(image.scale, 0))
        return (Affine){0};
    Value zero = without_dimensions(b, image.zero, 0);
    Value codes = ir_masked_view(b, image.codes, pad->shape, pad->map.coordinates, pad->map.valid, zero);
    return (Affine){x == pad ? codes : ir_rebuild(b, x, &codes), ir_broadcast(b, zero, x->shape),
                    ir_broadcast(b, without_dimensions(b, image.scale, 0), x->shape)};
}

/* A parameter of the first operand, in a shape that broadcasts to the result's. */
static Value by_row(Builder *b, Value parameter, Value matmul)
{
    int n = matmul->shape.rank - 1;
    if (is_uniform(parameter, 0))
        return without_dimensions(b, parameter, 0);
    return ir_reshape(b, without_dimensions(b, parameter, n),
                      shape_with_size(b->arena, matmul->shape, n, ir_size(b, 1)));
}

static Value clamped_to_codes(Builder *b, Value x, DType dtype)
{
    x = ir_binary(b, OP_MAXIMUM, x, ir_integer(b, DTYPE_F32, scalar_lowest(dtype).integer));
    return ir_cast(b, ir_binary(b, OP_MINIMUM, x, ir_integer(b, DTYPE_F32, scalar_highest(dtype).integer)), dtype);
}

/* The zero point is taken off in integers as far as it is a code, which in practice is all of it. */
static Value centred_sums(Builder *b, Value node, Affine a, Value weight)
{
    MatmulForm form = {node->matmul.batch_rank, node->matmul.k_rank};
    Value sums = ir_matmul_as(b, a.codes, weight, form, DTYPE_I32);
    if (value_is(a.zero, 0))
        return ir_cast(b, sums, DTYPE_F32);
    Value totals = ir_column_sums(b, ir_cast(b, weight, DTYPE_I32), form.batch_rank, node->shape.rank);
    Value zero = by_row(b, a.zero, node), code = clamped_to_codes(b, zero, a.codes->dtype);
    sums = ir_cast(b, ir_subtract(b, sums, ir_multiply(b, ir_cast(b, code, DTYPE_I32), totals)), DTYPE_F32);
    if (is_code(zero, a.codes->dtype))
        return sums;
    return ir_multiply_add(b, ir_subtract(b, ir_cast(b, code, DTYPE_F32), zero), ir_cast(b, totals, DTYPE_F32), sums);
}

static Value sums_of_blocks(Builder *b, Value node, Affine a, Value weight)
{
    MatmulForm form = {node->matmul.batch_rank, node->matmul.k_rank, .a_is_i8 = true};
    Value sums = ir_matmul_as(b, ir_cast(b, a.codes, DTYPE_F32), weight, form, DTYPE_F32);
    if (value_is(a.zero, 0))
        return sums;
    Value totals = ir_column_sums(b, weight, form.batch_rank, node->shape.rank);
    return ir_subtract(b, sums, ir_multiply(b, by_row(b, a.zero, node), totals));
}

/* For a weight whose zero point is a constant. `floats` is what it stands for. */
static Value product_of_codes(Builder *b, Value node, Affine a, Affine weight, Value floats)
{
    int first_k = node->shape.rank - 1, batch = node->matmul.batch_rank;
    Value scale = by_row(b, a.scale, node);
    if (is_uniform(weight.scale, batch + 1) && !is_nibbles(weight.codes) && value_is(weight.zero, 0)) {
        Value sums = centred_sums(b, node, a, weight.codes);
        Value by_column = without_dimensions(b, weight.scale, batch + 1);
        return ir_multiply(b, sums, ir_multiply(b, scale, ir_column_sums(b, by_column, batch, first_k + 1)));
    }
    if (node->matmul.k_rank > 1 || a.codes->dtype != DTYPE_I8)
        return NULL;
    return ir_multiply(b, sums_of_blocks(b, node, a, floats), scale);
}

/* x * (q - z) * t = x * (q - m) * t + x * (m - z) * t, where m is the middle code. In the last term only x varies
 * within a block. */
static Value product_with_zero_points(Builder *b, Value node, Affine a, Affine weight, const Value *operands)
{
    int k = operands[1]->shape.rank - 1, rank = operands[0]->shape.rank;
    int64_t length = block_length(b, operands[1]);
    length = length ? length : operands[1]->shape.sizes[k]->value;
    if (node->matmul.k_rank > 1 || !length || length % BLOCK_UNIT || rank == MAXIMUM_RANK || k + 1 == MAXIMUM_RANK)
        return NULL;
    Affine blocks = as_affine(b, with_last_split(b, operands[1], length));
    if (!blocks.codes || !is_uniform(blocks.zero, k + 1) || !is_uniform(blocks.scale, k + 1))
        return NULL;
    double middle = weight.codes->dtype == DTYPE_I8 ? 0 : is_nibbles(weight.codes) ? NIBBLE_MIDDLE : FLIP_OFFSET;
    weight.zero = ir_constant(b, DTYPE_F32, operands[1]->shape, (Scalar){.real = middle});
    Value centred = product_of_codes(b, node, a, weight, ir_dequantize(b, weight.codes, weight.zero, weight.scale));
    if (!centred)
        return NULL;
    Value zeros = without_dimensions(b, blocks.zero, k + 1);
    Value offsets = ir_subtract(b, ir_real(b, DTYPE_F32, middle), zeros);
    offsets = ir_multiply(b, offsets, without_dimensions(b, blocks.scale, k + 1));
    Value sums = ir_reduce(b, OP_ADD, with_last_split(b, operands[0], length), (Axes)1 << rank, false);
    return ir_add(b, centred, ir_matmul(b, sums, offsets, node->matmul.batch_rank, 1));
}

static bool may_be_quantized(Value node, const bool *frozen)
{
    if (node->op != OP_MATMUL || node->operands.items[0]->dtype != DTYPE_F32 || !frozen[node->operands.items[1]->id])
        return false;
    Shape shape = node->operands.items[1]->shape;
    int batch = node->matmul.batch_rank;
    return shape.sizes[batch]->value > FEW_COLUMNS && node->matmul.k_rank &&
           likely_product(shape.sizes + batch + 1, node->matmul.k_rank) <= LONGEST_K;
}

static Value rewrite_matmul(Builder *b, Value node, const Value *operands, void *frozen)
{
    if (!may_be_quantized(node, frozen))
        return NULL;
    Affine weight = as_affine(b, operands[1]), a = weight.codes ? as_padded_affine(b, operands[0]) : weight;
    int first_k = node->shape.rank - 1;
    if (!a.codes || !is_uniform(a.scale, first_k) || !is_uniform(a.zero, first_k))
        return NULL;
    return weight.zero->op == OP_CONSTANT ? product_of_codes(b, node, a, weight, operands[1])
                                          : product_with_zero_points(b, node, a, weight, operands);
}

bool pass_integer_matmuls(Unit *unit)
{
    const Graph *graph = unit->graph;
    bool has_codes = false;
    FOR_EACH (weight, graph->weights)
        has_codes |= dtype_is_byte(weight->value->dtype);
    if (!has_codes || !graph_has_op(graph, OP_MATMUL))
        return true;
    unit->graph = graph_rewrite(graph, rewrite_matmul, find_frozen(graph), unit->diagnostics);
    return unit->graph;
}
