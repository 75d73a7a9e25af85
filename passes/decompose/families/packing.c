/* Packs padded sequences, and pads packed ones. */
#include "passes/decompose/algorithms/packing.h"

/* Waits for a size that is a reduction of a vector. */
static Sym read_size(Builder *b, Op combine, Value vector, const char *name, Sym typical)
{
    return ir_read(b, ir_reduce(b, combine, vector, only_axis(0), false), name, (SymRange){1, INT64_MAX},
                   sym_typical(typical));
}

/* How many entries of the vector exceed each of 0, 1, ...: from lengths to batch sizes, and back. */
static Value count_above(Builder *b, Value vector, Sym count)
{
    Value bound = ir_iota(b, ir_shape(b, (Sym[]){count, vector->shape.sizes[0]}, 2), 0);
    return summed(b, ir_cast(b, ir_binary(b, OP_LESS, bound, vector), DTYPE_I64), only_axis(1), false);
}

static Datum pack_padded(Builder *b, const Call *call)
{
    Value x = arg_value(call, "input");
    require_rank(b, x, "input", 2, MAXIMUM_RANK);
    x = swap_time_and_batch(b, call, x);
    Shape batch = {1, x->shape.sizes + 1};
    Value lengths = arg_like(call, "lengths", DTYPE_I64, batch);

    Value falling = ir_binary(b, OP_LESS_EQUAL, lengths, previous_rows(b, lengths));
    Value ordered = both(b, falling, ir_binary(b, OP_LESS, ir_integer(b, DTYPE_I64, 0), lengths));
    lengths = ir_check(b, lengths, ordered, "lengths must be positive and sorted, the longest first");
    Sym longest = read_size(b, OP_MAXIMUM, lengths, "longest", x->shape.sizes[0]);
    ir_require(b, sym_less_equal(longest, x->shape.sizes[0]), "a length exceeds the input's");
    Sym rows = read_size(b, OP_ADD, lengths, "rows", sym_multiply(x->shape.sizes[0], batch.sizes[0]));
    Value batch_sizes = count_above(b, lengths, longest);
    Packing packing = find_packing(b, batch_sizes, batch.sizes[0], rows);
    return TUPLE(b, pack_sequences(b, &packing, sliced(b, x, 0, ir_size(b, 0), longest)), batch_sizes);
}

static Datum pad_packed(Builder *b, const Call *call)
{
    Value data = arg_value(call, "data"), batch_sizes = arg_as(call, "batch_sizes", DTYPE_I64);
    require_rank(b, data, "data", 1, MAXIMUM_RANK - 1);
    require_rank(b, batch_sizes, "batch_sizes", 1, 1);
    Sym zero = ir_size(b, 0), batch = read_size(b, OP_MAXIMUM, batch_sizes, "batch", data->shape.sizes[0]);
    Sym extra = arg_int(call, "total_length") > 0
                    ? sym_subtract(arg_sym(call, "total_length"), batch_sizes->shape.sizes[0])
                    : zero;
    ir_require(b, sym_less_equal(zero, extra), "total_length is less than the longest sequence");
    batch_sizes = ir_pad(b, batch_sizes, &zero, &extra, ir_integer(b, DTYPE_I64, 0));
    Packing packing = find_packing(b, batch_sizes, batch, data->shape.sizes[0]);
    Value padded =
        swap_time_and_batch(b, call, unpack_sequences(b, &packing, data, arg_as(call, "padding_value", data->dtype)));
    return TUPLE(b, padded, count_above(b, batch_sizes, batch));
}

const AtenRow packing_rows[] = {
    {"_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first)", pack_padded},
    {"_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, Scalar padding_value, int total_length)",
     pad_packed},
    {0},
};
