#include "ir/builder/quantized.h"

#include <math.h>

enum {
    LONGEST_DEQUANTIZATION = 12, /* in ops, of which a half type's roundings are most */
};

Value ir_dequantize(Builder *b, Value codes, Value zero, Value scale)
{
    Value x = ir_cast(b, codes, DTYPE_F32);
    x = zero ? ir_subtract(b, x, ir_cast(b, zero, DTYPE_F32)) : x;
    return ir_multiply(b, x, ir_cast(b, scale, DTYPE_F32));
}

Value ir_nibbles(Builder *b, Value x)
{
    x = ir_cast(b, x, DTYPE_U8);
    return ir_binary(b, OP_AND, x, ir_integer(b, DTYPE_U8, NIBBLE_MASK));
}

Value beneath_view(Value x)
{
    return x->op == OP_VIEW ? x->operands.items[0] : x;
}

bool is_nibbles(Value x)
{
    x = beneath_view(x);
    Value mask = x->op == OP_AND && x->dtype == DTYPE_U8 ? x->operands.items[1] : NULL;
    return mask && mask->op == OP_CONSTANT && mask->constant.integer == NIBBLE_MASK;
}

Value ir_unpack_nibbles(Builder *b, Value bytes)
{
    int last = bytes->shape.rank - 1;
    Shape shape = shape_with_size(b->arena, bytes->shape, last, sym_multiply_int(bytes->shape.sizes[last], 2));
    Sym at[MAXIMUM_RANK], half;
    shape_indices(shape, at);
    sym_divmod(at[last], ir_size(b, 2), &at[last], &half);
    Value shift = ir_cast(b, ir_index(b, DTYPE_I64, shape, sym_multiply_int(half, NIBBLE_BITS)), DTYPE_U8);
    return ir_nibbles(b, ir_binary(b, OP_SHIFT_RIGHT, ir_view(b, bytes, shape, at), shift));
}

Value with_last_split(Builder *b, Value x, int64_t length)
{
    int last = x->shape.rank - 1;
    Sym sizes[MAXIMUM_RANK], at[MAXIMUM_RANK];
    REQUIRE(last >= 0 && last + 1 < MAXIMUM_RANK);
    for (int d = 0; d <= last; d++)
        sizes[d] = d < last ? x->shape.sizes[d] : sym_divide_int(x->shape.sizes[d], length);
    sizes[last + 1] = ir_size(b, length);
    Shape shape = ir_shape(b, sizes, last + 2);
    shape_indices(shape, at);
    at[last] = sym_add(sym_multiply_int(at[last], length), at[last + 1]);
    return ir_view(b, x, shape, at);
}

static int64_t at_position(Sym variable, void *context)
{
    const int64_t *step = context; /* a dimension, and the position along it */
    return variable->kind == SYM_SYMBOL ? sym_likely(variable) : variable->value == step[0] ? step[1] : 0;
}

static bool reads_first_again(Value view, int dimension, int64_t position)
{
    for (int d = 0; d < view->operands.items[0]->shape.rank; d++)
        if (sym_evaluate(view->map.coordinates[d], at_position, (int64_t[]){dimension, position}) !=
            sym_evaluate(view->map.coordinates[d], at_position, (int64_t[]){dimension, 0}))
            return false;
    return true;
}

bool is_repeated(Value x)
{
    for (int d = 0; x->op == OP_VIEW && d < x->shape.rank; d++)
        if (!sym_is(x->shape.sizes[d], 1) && reads_first_again(x, d, 1))
            return true;
    return false;
}

Value op_after_view(Builder *b, Value x)
{
    Value op = beneath_view(x), operands[2];
    bool is_cheap = op->op == OP_CAST || op->op == OP_ADD || op->op == OP_SUBTRACT || op->op == OP_MULTIPLY;
    bool widens = op->op == OP_CAST && dtype_bytes(op->operands.items[0]->dtype) < dtype_bytes(op->dtype);
    if (!is_cheap || dtype_bytes(x->dtype) == 1 || (is_repeated(x) && !widens))
        return NULL;
    for (int k = 0; op != x && k < op->operands.count; k++)
        operands[k] = ir_view(b, op->operands.items[k], x->shape, x->map.coordinates);
    op = op == x ? x : ir_rebuild(b, op, operands);
    return value_class(op) == CLASS_ELEMENTWISE ? op : NULL;
}

static bool list_loads(Builder *b, Value x, int *budget, ValueList *loads)
{
    Value op = op_after_view(b, x);
    if (!op && x->op != OP_CONSTANT)
        PUSH(b->arena, *loads, x);
    bool fits = !op || --*budget >= 0;
    for (int k = 0; op && k < op->operands.count; k++)
        fits = fits && list_loads(b, op->operands.items[k], budget, loads);
    return fits;
}

/* None if there are too many ops. */
static ValueList loads_of(Builder *b, Value x)
{
    ValueList loads = {0};
    return list_loads(b, x, &(int){LONGEST_DEQUANTIZATION}, &loads) ? loads : (ValueList){0};
}

Value narrow_source(Builder *b, Value x)
{
    Value source = NULL;
    ValueList loads = dtype_is_float(x->dtype) ? loads_of(b, x) : (ValueList){0};
    FOR_EACH (load, loads) {
        if (is_repeated(*load))
            continue;
        if (source)
            return NULL;
        source = *load;
    }
    return source && dtype_bytes(source->dtype) < dtype_bytes(x->dtype) ? source : NULL;
}

Value with_loads_placed(Builder *b, Value x, Value (*place)(Builder *b, Value load, void *context), void *context)
{
    Value op = op_after_view(b, x), operands[2];
    if (!op)
        return place && x->op != OP_CONSTANT ? place(b, x, context) : x;
    for (int k = 0; k < op->operands.count; k++)
        operands[k] = with_loads_placed(b, op->operands.items[k], place, context);
    return ir_rebuild(b, op, operands);
}

int64_t block_length(Builder *b, Value x)
{
    int last = x->shape.rank - 1;
    ValueList loads = loads_of(b, x);
    int64_t size = sym_is_constant(x->shape.sizes[last]) ? x->shape.sizes[last]->value : 0, length = size;
    FOR_EACH (load, loads) {
        if (!is_repeated(*load))
            continue;
        Sym index = sym_index(last, x->shape.sizes[last]);
        bool varies = false;
        for (int d = 0; d < (*load)->operands.items[0]->shape.rank; d++)
            varies |= sym_depends_on((*load)->map.coordinates[d], index);
        int64_t run = 1;
        while (varies && run < size && reads_first_again(*load, last, run))
            run++;
        length = varies ? integer_gcd(length, run) : length;
    }
    return length > 1 && length < size ? length : 0;
}

static bool is_parameter(Builder *b, Value x)
{
    Value op = op_after_view(b, x);
    return op ? is_parameter(b, op->operands.items[0]) && is_parameter(b, LAST(op->operands))
              : x->op == OP_CONSTANT || is_repeated(x);
}

/* Whether an offset is within 16 bits, so that sums of a few neither wrap nor lose a code's digits. */
static bool is_small(Builder *b, Value offset)
{
    if (offset->op == OP_CONSTANT)
        return fabs(scalar_cast(offset->constant, offset->dtype, DTYPE_F64).real) <= UINT16_MAX;
    if (!dtype_is_float(offset->dtype) && dtype_bytes(offset->dtype) <= 2)
        return true;
    Value op = op_after_view(b, offset);
    return op && op->op == OP_CAST && dtype_is_signed(op->dtype) && is_small(b, op->operands.items[0]);
}

/* The codes, with what is subtracted from them added to `zero`. One offset may be a float of any size: it only rounds
 * the difference, which no second one then cancels. */
static Value centred_codes(Builder *b, Value x, Value *zero, bool has_large_offset)
{
    if (dtype_is_byte(x->dtype))
        return is_repeated(x) ? NULL : x;
    bool is_wide = dtype_bytes(x->dtype) >= 4 && dtype_is_signed(x->dtype);
    Value op = is_wide ? op_after_view(b, x) : NULL;
    if (!op || op->op == OP_MULTIPLY)
        return NULL;
    Value first = op->operands.items[0], last = LAST(op->operands);
    if (op->op == OP_CAST) {
        bool truncates = dtype_is_float(first->dtype) && !dtype_is_float(op->dtype);
        return truncates ? NULL : centred_codes(b, first, zero, has_large_offset);
    }
    bool is_large = !is_small(b, last);
    if (!is_parameter(b, last) || (is_large && (has_large_offset || !dtype_is_float(op->dtype))))
        return NULL;
    *zero = ir_binary(b, op->op == OP_ADD ? OP_SUBTRACT : OP_ADD, *zero, ir_cast(b, last, DTYPE_F32));
    return centred_codes(b, first, zero, has_large_offset || is_large);
}

Affine as_affine(Builder *b, Value x)
{
    Affine affine = {NULL, ir_constant(b, DTYPE_F32, x->shape, (Scalar){.real = -0.0}),
                     ir_constant(b, DTYPE_F32, x->shape, (Scalar){.real = 1})};
    if (x->dtype != DTYPE_F32 || !narrow_source(b, x))
        return affine;
    x = with_loads_placed(b, x, NULL, NULL);
    Value op = op_after_view(b, x);
    if (op && op->op == OP_MULTIPLY) {
        int scale = !is_parameter(b, op->operands.items[0]);
        if (!is_parameter(b, op->operands.items[scale]))
            return affine;
        affine.scale = op->operands.items[scale];
        x = op->operands.items[!scale];
    }
    affine.codes = centred_codes(b, x, &affine.zero, false);
    return affine;
}

bool is_uniform(Value parameter, int first)
{
    bool uniform =
        parameter->op == OP_CONSTANT || parameter->op == OP_VIEW || value_class(parameter) == CLASS_ELEMENTWISE;
    for (int d = 0; parameter->op == OP_VIEW && d < parameter->operands.items[0]->shape.rank; d++)
        uniform &= !(parameter->map.coordinates[d]->indices >> first);
    for (int k = 0; value_class(parameter) == CLASS_ELEMENTWISE && k < parameter->operands.count; k++)
        uniform = uniform && is_uniform(parameter->operands.items[k], first);
    return uniform;
}

Value ir_flip_codes(Builder *b, Value codes)
{
    Value flipped = ir_binary(b, OP_XOR, codes, ir_integer(b, codes->dtype, FLIP_OFFSET));
    return ir_cast(b, flipped, codes->dtype == DTYPE_U8 ? DTYPE_I8 : DTYPE_U8);
}

bool value_is(Value parameter, double constant)
{
    return parameter->op == OP_CONSTANT && parameter->constant.real == constant;
}

Value ir_column_sums(Builder *b, Value x, int batch_rank, int rank)
{
    Value sums = ir_reduce(b, OP_ADD, x, ((Axes)1 << x->shape.rank) - ((Axes)2 << batch_rank), false);
    Sym sizes[MAXIMUM_RANK];
    for (int d = 0; d < rank; d++)
        sizes[d] = d < batch_rank ? x->shape.sizes[d] : d < rank - 1 ? ir_size(b, 1) : x->shape.sizes[batch_rank];
    return ir_reshape(b, sums, ir_shape(b, sizes, rank));
}
