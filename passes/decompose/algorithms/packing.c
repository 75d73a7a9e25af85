#include "passes/decompose/algorithms/packing.h"

#include "passes/decompose/algorithms/places.h"

Value swap_time_and_batch(Builder *b, const Call *call, Value x)
{
    return arg_bool(call, "batch_first") ? moved_axis(b, x, 0, 1) : x;
}

Packing find_packing(Builder *b, Value batch_sizes, Sym batch, Sym row_count)
{
    require_rank(b, batch_sizes, "batch_sizes", 1, 1);
    Value sizes = unsqueezed(b, ir_checked_index(b, batch_sizes, sym_add_int(batch, 1), false), 1);
    Value ends = ir_checked_index(b, ir_scan(b, OP_ADD, sizes, 0), sym_add_int(row_count, 1), false);
    Value member = ir_iota(b, shape_with_size(b->arena, sizes->shape, 1, batch), 1),
          running = ir_binary(b, OP_LESS, member, sizes);
    Value rows = ir_add(b, ir_subtract(b, ends, sizes), member);
    rows = ir_select(b, running, rows, ir_symbolic(b, DTYPE_I64, row_count));
    return (Packing){running, clamped_index(b, rows, sym_add_int(row_count, 1)), row_count};
}

/* The same rows as one list, to broadcast against a tensor of that rank. */
static Value listed_rows(Builder *b, const Packing *packing, int rank)
{
    return with_trailing(b, as_vector(b, packing->rows), rank - 1);
}

Value unpack_sequences(Builder *b, const Packing *packing, Value data, Value fill)
{
    Value rows = listed_rows(b, packing, data->shape.rank);
    Domain domain = {2, {packing->rows->shape.sizes[0], packing->rows->shape.sizes[1]}};
    domain_add_range(b, &domain, data->shape, 1, data->shape.rank, NULL);
    return ir_reshape(b, read_along(b, with_spare(b, data, 0, fill), 0, rows), domain_shape(b, &domain));
}

Value pack_sequences(Builder *b, const Packing *packing, Value padded)
{
    Shape item = {padded->shape.rank - 1, padded->shape.sizes + 1};
    Value rows = listed_rows(b, packing, item.rank);
    Value data = zeros_of(b, padded->dtype, shape_with_size(b->arena, item, 0, sym_add_int(packing->row_count, 1)));
    data = combine_along(b, data, 0, rows,
                         ir_reshape(b, padded, shape_with_size(b->arena, item, 0, rows->shape.sizes[0])), OP_NONE);
    return sliced(b, data, 0, ir_size(b, 0), packing->row_count);
}
