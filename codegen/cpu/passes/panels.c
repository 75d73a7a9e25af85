#include "codegen/cpu/passes/panels.h"

static Value in_panels(Builder *b, Value x, Packing packing)
{
    int batch_rank = packing.batch_rank, width = packing.width, depth = packing.depth ? packing.depth : 1;
    int last = x->shape.rank - (packing.depth > 0);
    Sym columns = x->shape.sizes[batch_rank], sizes[MAXIMUM_RANK], coordinates[MAXIMUM_RANK], in_panel;
    for (int d = 0; d < last; d++)
        sizes[d] = d != batch_rank && is_broadcast(x, d) ? ir_size(b, 1) : x->shape.sizes[d];
    sizes[batch_rank] = sym_divide_up_int(columns, width);
    sizes[last] = ir_size(b, (int64_t)width * depth);
    Shape shape = ir_shape(b, sizes, last + 1);
    shape_indices(shape, coordinates);
    sym_divmod(coordinates[last], ir_size(b, depth), &in_panel, &coordinates[last]);
    Sym column = coordinates[batch_rank] = sym_add(sym_multiply_int(coordinates[batch_rank], width), in_panel);
    Value panels =
        sym_proves_multiple(columns, ir_size(b, width))
            ? ir_view(b, x, shape, coordinates)
            : ir_masked_view(b, x, shape, coordinates, sym_less(column, columns), ir_integer(b, x->dtype, 0));

    shape_indices(x->shape, coordinates);
    for (int d = 0; d < last; d++)
        if (d != batch_rank && sym_is(sizes[d], 1))
            coordinates[d] = ir_size(b, 0);
    sym_divmod(coordinates[batch_rank], ir_size(b, width), &coordinates[batch_rank], &in_panel);
    coordinates[last] = packing.depth ? sym_add(sym_multiply_int(in_panel, depth), coordinates[last]) : in_panel;
    return ir_view(b, ir_unary(b, OP_PACK, panels), x->shape, coordinates);
}

Value packed(Builder *b, Value x, Packing packing)
{
    int pair = x->shape.rank - 1 - (packing.depth > 0);
    if (!is_nibbles(x) || pair <= packing.batch_rank || !sym_is(x->shape.sizes[pair], 2))
        return in_panels(b, x, packing);
    Sym one = ir_size(b, 1);
    Value low = ir_slice(b, x, pair, ir_size(b, 0), one, one), high = ir_slice(b, x, pair, one, one, one);
    high = ir_binary(b, OP_SHIFT_LEFT, high, ir_integer(b, DTYPE_U8, NIBBLE_BITS));
    Value bytes = in_panels(b, ir_binary(b, OP_OR, low, high), packing);
    Value shift = ir_index(b, DTYPE_I64, x->shape, sym_multiply_int(dimension_index(x, pair), NIBBLE_BITS));
    return ir_nibbles(b, ir_binary(b, OP_SHIFT_RIGHT, bytes, ir_cast(b, shift, DTYPE_U8)));
}

static Value place_in_panels(Builder *b, Value load, void *packing)
{
    return packed(b, load, *(const Packing *)packing);
}

Value packed_loads(Builder *b, Value x, Packing packing)
{
    return with_loads_placed(b, x, place_in_panels, &packing);
}

Value packed_narrow(Builder *b, Value x, Packing packing)
{
    int64_t length = block_length(b, x);
    x = length ? with_last_split(b, x, length) : x;
    Value source = narrow_source(b, x);
    if (source && is_nibbles(source) && x->shape.sizes[x->shape.rank - 1]->value % 2 == 0)
        x = with_last_split(b, x, 2);
    return packed_loads(b, x, packing);
}
