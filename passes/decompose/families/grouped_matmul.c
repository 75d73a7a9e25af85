/* Matrix products whose rows, columns or terms come in groups, as a mixture of experts has them. The groups' ends are
 * data, which the host never reads. Each group is cut into blocks of one height, and the blocks are the batch of one
 * matmul, in which each looks up its group's matrix. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"

typedef struct {
    Value starts, ends, first_blocks; /* for each group */
    Value groups;                     /* for each block */
    Value rows, is_used;              /* [blocks, height] */
} Blocks;

/* Half as much again as an average group, so most groups are one block, and one token's rows are a block each. */
static Sym block_height(Builder *b, Sym rows, Sym groups)
{
    Sym one = ir_size(b, 1), height = sym_divide_up(sym_multiply_int(rows, 3), sym_multiply_int(groups, 2));
    return sym_maximum(sym_minimum(height, rows), one);
}

static Value ends_before(Builder *b, Value ends)
{
    return padded_along(b, ends, 0, ir_size(b, 1), ir_size(b, -1), ir_integer(b, DTYPE_I64, 0));
}

/* The last group stands for what is in none. */
static Value group_of(Builder *b, Value ends, Sym count)
{
    return clamped_index(b, search_sorted(b, ends, counting(b, count), SEARCH_RIGHT), ends->shape.sizes[0]);
}

static Blocks cut_into_blocks(Builder *b, Value offsets, Sym rows)
{
    Sym groups = offsets->shape.sizes[0], height = block_height(b, rows, groups);
    Sym most = sym_divide(sym_add(rows, sym_multiply(groups, sym_add_int(height, -1))), height);
    Sym count = sym_maximum(sym_minimum(most, rows), ir_size(b, 0));
    Value step = ir_symbolic(b, DTYPE_I64, height);

    offsets = ir_check(b, offsets, ir_binary(b, OP_LESS_EQUAL, ends_before(b, offsets), offsets),
                       "the groups' offsets must start from 0 or more, and never fall");
    Blocks blocks = {.ends = ir_copy(b, clamped_index(b, offsets, sym_add_int(rows, 1)))};
    blocks.starts = ends_before(b, blocks.ends);
    Value lengths = ir_subtract(b, blocks.ends, blocks.starts);
    Value block_ends = ir_scan(b, OP_ADD, ir_divide(b, add_real(b, ir_add(b, lengths, step), -1), step), 0);
    blocks.first_blocks = ends_before(b, block_ends);
    blocks.groups = ir_copy(b, group_of(b, block_ends, count));

    Value number = counting(b, count);
    number = ir_subtract(b, number, read_slices(b, blocks.first_blocks, 0, blocks.groups));
    Value start = read_slices(b, blocks.starts, 0, blocks.groups);
    start = ir_copy(b, ir_add(b, start, ir_multiply(b, number, step)));
    Value used = ir_copy(b, ir_subtract(b, read_slices(b, blocks.ends, 0, blocks.groups), start));
    Value within = counting(b, height);
    blocks.rows = clamped_index(b, ir_add(b, with_trailing(b, start, 1), within), rows);
    blocks.is_used = ir_binary(b, OP_LESS, within, with_trailing(b, used, 1));
    return blocks;
}

/* x[rows, K] by matrices[groups, N, K]. Rows past the last group give zeros. */
static Value by_groups_of_rows(Builder *b, Value x, Value matrices, Value offsets, DType dtype)
{
    Sym rows = x->shape.sizes[0];
    require_equal(b, offsets->shape.sizes[0], matrices->shape.sizes[0], "the numbers of offsets and of matrices");
    if (shape_is_empty(x->shape) || shape_is_empty(matrices->shape))
        return zeros_of(b, dtype, matrices_shape(b, SCALAR_SHAPE, rows, row_count(matrices)));
    Blocks blocks = cut_into_blocks(b, offsets, rows);
    Value padded = read_slices(b, x, 0, blocks.rows);
    Value products = ir_cast(b, ir_matmul(b, padded, read_slices(b, matrices, 0, blocks.groups), 1, 1), dtype);
    /* Nothing reads these zeros, but they tell the tile kernel which tiles need no multiplying. */
    products = zero_unless(b, with_trailing(b, blocks.is_used, 1), products);

    Sym height = last_size(blocks.rows);
    Value row = counting(b, rows), group = ir_copy(b, group_of(b, blocks.ends, rows));
    Value first = read_slices(b, blocks.first_blocks, 0, group);
    first = ir_multiply(b, first, ir_symbolic(b, DTYPE_I64, height));
    Value place = ir_add(b, first, ir_subtract(b, row, read_slices(b, blocks.starts, 0, group)));
    products = rows_as_matrix(b, products);
    Value result = read_slices(b, products, 0, ir_copy(b, clamped_index(b, place, row_count(products))));
    Value last_end = selected(b, blocks.ends, 0, sym_add_int(offsets->shape.sizes[0], -1));
    return zero_unless(b, with_trailing(b, ir_binary(b, OP_LESS, row, last_end), 1), result);
}

/* x[M, K] by y[N, K], with a sum of its own for each group of K, as in the gradient of the experts' weights. */
static Value by_groups_of_terms(Builder *b, Value x, Value y, Value offsets)
{
    Value zeros = zeros_of(b, dtype_widened(x->dtype), matrices_shape(b, offsets->shape, row_count(x), row_count(y)));
    if (shape_is_empty(zeros->shape) || shape_is_empty(x->shape))
        return zeros;
    Blocks blocks = cut_into_blocks(b, offsets, last_size(x));
    Value factors[] = {x, y};
    for (int k = 0; k < 2; k++)
        factors[k] = moved_axis(b, zero_unless(b, blocks.is_used, read_slices(b, factors[k], 1, blocks.rows)), 1, 0);
    Value products = ir_matmul(b, factors[0], factors[1], 1, 1);
    return write_places(b, zeros, slice_places(b, zeros->shape, 0, blocks.groups), products, OP_ADD);
}

static Datum grouped_matmul(Builder *b, const Call *call)
{
    Value x = datum_value(b, call->arguments[0]), y = datum_value(b, call->arguments[1]);
    require_rank(b, x, "self", 2, 3);
    require_rank(b, y, "mat2", 2, 3);
    require_float(b, x->dtype);
    require_same_type(b, x, y);
    if (has_arg(call, "bias"))
        fail(b, "a bias is not supported, nor does PyTorch take one");
    DType dtype = has_arg(call, "out_dtype") ? arg(call, "out_dtype").dtype : x->dtype;
    y = transposed(b, y);
    require_equal(b, last_size(x), last_size(y), "inner dimensions");
    bool is_batched = x->shape.rank == 3 && y->shape.rank == 3;
    if (is_batched == has_arg(call, "offs"))
        fail(b, "'offs' must be given if a factor has 2 dimensions, and only then");
    if (is_batched)
        return fresh(b, ir_cast(b, ir_matmul(b, x, y, 1, 1), dtype));

    Value offsets = arg_integers(call, "offs");
    require_rank(b, offsets, "offs", 1, 1);
    if (!shape_is_empty(offsets->shape))
        ir_require(b, sym_less(ir_size(b, 0), offsets->shape.sizes[0]), "there must be at least one group");
    if (y->shape.rank == 3)
        return fresh(b, by_groups_of_rows(b, x, y, offsets, dtype));
    if (x->shape.rank == 3)
        return fresh(b, transposed(b, by_groups_of_rows(b, y, x, offsets, dtype)));
    return fresh(b, ir_cast(b, by_groups_of_terms(b, x, y, offsets), dtype));
}

const AtenRow grouped_matmul_rows[] = {
    {"_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None)",
     grouped_matmul},
    {"transformers::grouped_mm_fallback.default(Tensor input, Tensor weight, Tensor offs)", grouped_matmul},
    {0},
};
