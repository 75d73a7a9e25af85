/* Keeps a frozen weight as narrow as it came. Its arithmetic moves into the matmul, and what that starts from is stored
 * along K, with two 4-bit codes in a byte. */
#include "codegen/cuda/passes/narrow_weights.h"

/* Anything else would be computed again by the matmul, from what may be far larger. */
static bool is_in_memory(Value x)
{
    x = beneath_view(x);
    while (x->op == OP_BITCAST)
        x = beneath_view(x->operands.items[0]);
    return x->op == OP_WEIGHT || x->op == OP_INPUT || x->op == OP_COPY;
}

bool lies_along_k(Value x)
{
    return is_in_memory(x) && value_stride(x, x->shape.rank - 1) == 1;
}

/* Every other element along K. */
static Value alternate(Builder *b, Value x, int first)
{
    int last = x->shape.rank - 1;
    return ir_slice(b, x, last, ir_size(b, first), sym_divide_int(x->shape.sizes[last], 2), ir_size(b, 2));
}

/* Whether the nibbles are shifted out of stored bytes that each hold two neighbours along K. */
static bool is_packed(Builder *b, Value nibbles)
{
    Value shifted = beneath_view(nibbles)->operands.items[0];
    if (shifted->op != OP_SHIFT_RIGHT)
        return false;
    Value bytes = shifted->operands.items[0], count = shifted->operands.items[1];
    bool is_position = count->op == OP_CAST && count->operands.items[0]->op == OP_INDEX;
    if (nibbles->op == OP_VIEW)
        bytes = ir_view(b, bytes, nibbles->shape, nibbles->map.coordinates);
    Value even = alternate(b, bytes, 0);
    return (is_position || is_repeated(count)) && even == alternate(b, bytes, 1) && lies_along_k(even);
}

static Value packed(Builder *b, Value nibbles)
{
    Value high = alternate(b, nibbles, 1);
    high = ir_binary(b, OP_SHIFT_LEFT, high, ir_integer(b, DTYPE_U8, NIBBLE_BITS));
    return ir_unpack_nibbles(b, ir_copy(b, ir_binary(b, OP_OR, alternate(b, nibbles, 0), high)));
}

static Value place_load(Builder *b, Value load, void *context)
{
    (void)context;
    if (is_repeated(load))
        return is_in_memory(load) ? load : with_source_stored(b, load, load->dtype, -1);
    if (is_nibbles(load) && sym_known_factor(load->shape.sizes[load->shape.rank - 1]) % 2 == 0)
        return is_packed(b, load) ? load : packed(b, load);
    return lies_along_k(load) ? load : ir_copy(b, load);
}

bool has_narrow_weight(Builder *b, Operands operands)
{
    return operands.is_frozen && narrow_source(b, operands.b);
}

Value as_tied_weight(Builder *b, const Target *target, Value weight, Value matmul)
{
    (void)target, (void)matmul;
    return narrow_source(b, weight) ? with_loads_placed(b, weight, place_load, NULL) : weight;
}

Value with_narrow_weight(Builder *b, Operands operands)
{
    operands.form.computes[1] = true;
    operands.b = with_loads_placed(b, operands.b, place_load, NULL);
    return rebuilt_matmul(b, operands);
}
