/* Accumulator, means and maxima over bags of a table's rows, and their gradients. */
#include "passes/decompose/algorithms/places.h"

typedef enum { BAG_SUM, BAG_MEAN, BAG_MAXIMUM } BagMode;

enum { PADDING_WRAPS = 1 }; /* the one form in which a negative padding_idx counts from the end, and is not "none" */

/* Which bag each index belongs to. Padding, and what lies outside every bag, goes to a spare bag after the last. */
typedef struct {
    Sym count;
    Value rows, owners; /* [indices, 1]; `rows` are checked */
    Value kept;         /* the owner is not the spare bag */
} Bags;

static BagMode read_mode(Builder *b, const Call *call)
{
    int64_t mode = arg_int(call, "mode");
    if (mode < BAG_SUM || mode > BAG_MAXIMUM)
        fail(b, "the mode must be 0 (sum), 1 (mean) or 2 (max)");
    if (mode != BAG_SUM && has_arg(call, "per_sample_weights"))
        fail(b, "per_sample_weights need the mode 'sum'");
    return (BagMode)mode;
}

static Value index_vector(Builder *b, const Call *call, const char *name)
{
    Value x = arg_integers(call, name);
    require_rank(b, x, name, 1, 1);
    return x;
}

static Value first_rows(Builder *b, Value x, Sym count)
{
    return sliced(b, x, 0, ir_size(b, 0), count);
}

/* An index is in the last bag that starts at or before it: mark the starts, and count them. */
static Value owners_from_offsets(Builder *b, const Call *call, Sym length)
{
    Value offsets = index_vector(b, call, "offsets");
    Sym places = sym_add_int(length, 1), at = sym_index(0, offsets->shape.sizes[0]);
    Value previous = previous_rows(b, offsets);
    Value is_first = ir_index(b, DTYPE_BOOL, offsets->shape, sym_equal(at, ir_size(b, 0)));
    Value rising = ir_binary(b, OP_LESS_EQUAL, previous, offsets);
    Value ordered = ir_select(b, is_first, is_exactly(b, offsets, 0), rising);
    offsets =
        ir_checked_index(b, ir_check(b, offsets, ordered, "offsets must start at 0 and never fall"), places, false);
    Value marks = zeros_of(b, DTYPE_I64, ir_shape(b, &places, 1));
    marks = combine_along(b, marks, 0, offsets, ir_constant(b, DTYPE_I64, offsets->shape, (Scalar){1}), OP_ADD);
    return add_real(b, ir_scan(b, OP_ADD, first_rows(b, marks, length), 0), -1);
}

static Bags read_bags(Builder *b, const Call *call, Sym table_rows, Sym count)
{
    Value rows = ir_checked_index(b, index_vector(b, call, "indices"), table_rows, false);
    Value owners = has_arg(call, "offsets") ? owners_from_offsets(b, call, rows->shape.sizes[0])
                                            : arg_like(call, "offset2bag", DTYPE_I64, rows->shape);
    Value spare = ir_symbolic(b, DTYPE_I64, count);
    if (has_arg(call, "padding_idx")) {
        Sym padding = arg_sym(call, "padding_idx");
        if (call->variant == PADDING_WRAPS) {
            ir_require(
                b, sym_and(sym_less_equal(sym_multiply_int(table_rows, -1), padding), sym_less(padding, table_rows)),
                "padding_idx %s is out of range for %s rows", sym_string(padding), sym_string(table_rows));
            padding = sym_modulo(padding, table_rows);
        }
        owners = ir_select(b, ir_binary(b, OP_EQUAL, rows, ir_symbolic(b, DTYPE_I64, padding)), spare, owners);
    }
    owners = unsqueezed(b, clamped_index(b, owners, sym_add_int(count, 1)), 1);
    Value kept = ir_binary(b, OP_LESS, owners, spare);
    return (Bags){count, unsqueezed(b, rows, 1), owners, kept};
}

/* From [indices, width] to [bags + 1, width]. */
static Value combine_bags(Builder *b, const Bags *bags, Value values, Op combine)
{
    Shape shape = shape_with_size(b->arena, values->shape, 0, sym_add_int(bags->count, 1));
    Value base = ir_constant(b, values->dtype, shape, op_identity(combine, values->dtype));
    return combine_along(b, base, 0, bags->owners, values, combine);
}

/* From [bags, width] to [indices, width]. What is in no bag gets 0. */
static Value of_owners(Builder *b, const Bags *bags, Value of_bags)
{
    return zero_unless(b, bags->kept, read_along(b, of_bags, 0, clamped_index(b, bags->owners, bags->count)));
}

/* The table's row that first reaches each maximum. */
static Value winning_rows(Builder *b, const Bags *bags, Value values, Value maxima)
{
    Value best = read_along(b, maxima, 0, bags->owners), place = ir_iota(b, values->shape, 0);
    Value wins = ir_binary(b, OP_EQUAL, values, best);
    Value first = combine_bags(b, bags, ir_select(b, wins, place, ir_integer(b, DTYPE_I64, INT64_MAX)), OP_MINIMUM);
    first = first_rows(b, first, bags->count);
    /* One more row, for the empty bags. */
    Sym length = values->shape.sizes[0];
    Value rows = with_spare(b, bags->rows, 0, ir_integer(b, DTYPE_I64, 0));
    rows = ir_broadcast(b, rows, shape_with_size(b->arena, values->shape, 0, sym_add_int(length, 1)));
    return read_along(b, rows, 0, clamped_index(b, first, sym_add_int(length, 1)));
}

static Value sample_weights(Builder *b, const Call *call, const Bags *bags, DType dtype)
{
    Value weights = arg_optional_like(call, "per_sample_weights", dtype, (Shape){1, bags->rows->shape.sizes});
    return weights ? unsqueezed(b, weights, 1) : NULL;
}

static Datum embedding_bag(Builder *b, const Call *call)
{
    BagMode mode = read_mode(b, call);
    Value table = arg_float(call, "weight");
    require_rank(b, table, "weight", 2, 2);
    Sym count = sym_add_int(index_vector(b, call, "offsets")->shape.sizes[0], -arg_bool(call, "include_last_offset"));
    ir_require(b, sym_less_equal(ir_size(b, 0), count), "include_last_offset needs at least one offset");
    Bags bags = read_bags(b, call, table->shape.sizes[0], count);
    Value values = ir_widen(b, read_along(b, table, 0, bags.rows));
    values = times_optional(b, values, sample_weights(b, call, &bags, values->dtype));
    Value sizes = first_rows(b, combine_bags(b, &bags, ir_cast(b, bags.kept, DTYPE_I64), OP_ADD), count);

    Value combined = combine_bags(b, &bags, values, mode == BAG_MAXIMUM ? OP_MAXIMUM : OP_ADD);
    Value y = first_rows(b, combined, count), counts = selected(b, sizes, 1, ir_size(b, 0)), winners = counts;
    if (mode == BAG_MEAN)
        y = ir_divide(b, y, ir_cast(b, binary_real(b, OP_MAXIMUM, sizes, 1), y->dtype));
    if (mode == BAG_MAXIMUM) {
        y = zero_unless(b, ir_cast(b, sizes, DTYPE_BOOL), y);
        winners = winning_rows(b, &bags, values, combined);
    }
    DType index_type = promote_types(arg_tensor(call, "indices")->dtype, arg_tensor(call, "offsets")->dtype);
    Value results[] = {y, owners_from_offsets(b, call, values->shape.sizes[0]), counts, winners};
    for (int k = 0; k < COUNT_OF(results); k++)
        results[k] = ir_cast(b, results[k], k ? index_type : table->dtype);
    return TUPLE(b, results[0], results[1], results[2], results[3]);
}

static Datum embedding_bag_backward(Builder *b, const Call *call)
{
    if (arg_bool(call, "sparse"))
        fail(b, "sparse gradients are not supported");
    BagMode mode = read_mode(b, call);
    Value gradient = arg_wide(call, "grad");
    require_rank(b, gradient, "grad", 2, 2);
    DType dtype = arg_tensor(call, "grad")->dtype;
    Sym table_rows = arg_sym(call, "num_weights");
    Bags bags = read_bags(b, call, table_rows, gradient->shape.sizes[0]);
    Value table = zeros_of(b, gradient->dtype, shape_with_size(b->arena, gradient->shape, 0, table_rows));
    Value sizes = first_rows(b, combine_bags(b, &bags, ir_cast(b, bags.kept, DTYPE_I64), OP_ADD), bags.count);
    if (mode == BAG_MAXIMUM) {
        Value winners = arg_like(call, "maximum_indices", DTYPE_I64, gradient->shape);
        winners = ir_checked_index(b, winners, table_rows, false);
        gradient = zero_unless(b, ir_cast(b, sizes, DTYPE_BOOL), gradient);
        return fresh(b, ir_cast(b, combine_along(b, table, 0, winners, gradient, OP_ADD), dtype));
    }
    if (arg_bool(call, "scale_grad_by_freq"))
        fail(b, "scale_grad_by_freq is not supported");
    if (mode == BAG_MEAN)
        gradient = ir_divide(b, gradient, ir_cast(b, sizes, gradient->dtype));
    Value values = of_owners(b, &bags, gradient);
    values = times_optional(b, values, sample_weights(b, call, &bags, values->dtype));
    return fresh(b, ir_cast(b, combine_along(b, table, 0, bags.rows, values, OP_ADD), dtype));
}

static Datum sample_weights_backward(Builder *b, const Call *call)
{
    Value gradient = arg_wide(call, "grad"), table = arg_as(call, "weight", gradient->dtype);
    require_rank(b, gradient, "grad", 2, 2);
    require_rank(b, table, "weight", 2, 2);
    Bags bags = read_bags(b, call, table->shape.sizes[0], gradient->shape.sizes[0]);
    Value values = read_along(b, table, 0, bags.rows);
    values = zero_unless(b, bags.kept, ir_multiply(b, values, of_owners(b, &bags, gradient)));
    return fresh(b, ir_cast(b, summed(b, values, only_axis(1), false), arg_tensor(call, "grad")->dtype));
}

#define BAGS                                                                                                           \
    "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "   \
    "Tensor? per_sample_weights=None, bool include_last_offset=False"
#define SAVED                                                                                                          \
    "Tensor offset2bag, Tensor bag_size, Tensor maximum_indices, SymInt num_weights, bool scale_grad_by_freq, "

const AtenRow embedding_bag_rows[] = {
    {"embedding_bag.default|padding_idx" BAGS ", int? padding_idx=None)", embedding_bag, PADDING_WRAPS},
    {"_embedding_bag _embedding_bag_forward_only" BAGS ", int padding_idx=-1)", embedding_bag},
    {"_embedding_bag_backward(Tensor grad, Tensor indices, Tensor offsets, " SAVED
     "int mode, bool sparse, Tensor? per_sample_weights, int padding_idx=-1)",
     embedding_bag_backward},
    {"_embedding_bag_dense_backward(Tensor grad, Tensor indices, " SAVED
     "int mode, Tensor? per_sample_weights, int padding_idx=-1)",
     embedding_bag_backward},
    {"_embedding_bag_per_sample_weights_backward(Tensor grad, Tensor weight, Tensor indices, Tensor offsets, "
     "Tensor offset2bag, int mode, int padding_idx=-1)",
     sample_weights_backward},
    {0},
};
