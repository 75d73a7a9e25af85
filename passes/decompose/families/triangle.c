/* Triangles and diagonals of matrices. */
#include "passes/decompose/aten.h"

enum { LOWER, UPPER };

static Datum triangle(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", 2, MAXIMUM_RANK);
    Sym at[MAXIMUM_RANK], diagonal = arg_sym(call, "diagonal");
    shape_indices(x->shape, at);
    Sym distance = sym_subtract(at[x->shape.rank - 1], at[x->shape.rank - 2]);
    Sym kept = call->variant == LOWER ? sym_less_equal(distance, diagonal) : sym_less_equal(diagonal, distance);
    Value mask = ir_index(b, DTYPE_BOOL, x->shape, kept);
    return fresh(b, zero_unless(b, mask, x));
}

/* The elements in `rows` rows, of which the first has `first` and each has one more than the one before. */
static Value trapezoid_elements(Builder *b, Value rows, Sym first)
{
    Value ends = ir_add(b, rows, ir_symbolic(b, DTYPE_I64, sym_add_int(sym_multiply_int(first, 2), -1)));
    return binary_real(b, OP_DIVIDE, ir_multiply(b, rows, ends), 2);
}

/* The row of such a trapezoid that holds an element: a root of trapezoid_elements(row) = position. */
static Value trapezoid_row(Builder *b, Value position, Sym first)
{
    Value slope = ir_symbolic(b, DTYPE_F64, sym_add_int(sym_multiply_int(first, 2), -1));
    Value scaled = multiply_real(b, ir_cast(b, position, DTYPE_F64), 8);
    Value root = ir_unary(b, OP_SQRT, ir_add(b, scaled, squared(b, slope)));
    return ir_cast(b, multiply_real(b, ir_subtract(b, root, slope), 0.5), DTYPE_I64);
}

/* A lower triangle is empty rows, a trapezoid, then full rows. An upper one is a lower one turned half a circle. */
static Datum triangle_indices(Builder *b, const Call *call)
{
    Sym rows = arg_size(call, "row"), columns = arg_size(call, "col"), zero = ir_size(b, 0);
    Sym offset = arg_sym(call, "offset");
    if (call->variant == UPPER)
        offset = sym_subtract(sym_subtract(columns, rows), offset);
    Sym skipped = sym_maximum(sym_multiply_int(offset, -1), zero);
    Sym used = sym_maximum(sym_subtract(rows, skipped), zero);
    Sym first = sym_minimum(columns, sym_add_int(sym_maximum(offset, zero), 1));
    Sym sloped = sym_minimum(used, sym_add_int(sym_subtract(columns, first), 1));
    Sym in_slope =
        sym_divide_int(sym_multiply(sloped, sym_add_int(sym_add(sloped, sym_multiply_int(first, 2)), -1)), 2);
    Sym total = sym_add(in_slope, sym_multiply(sym_subtract(used, sloped), columns)), index = sym_index(0, total);
    if (call->variant == UPPER)
        index = sym_subtract(sym_add_int(total, -1), index);

    Shape shape = ir_shape(b, &total, 1);
    Sym beyond = sym_subtract(index, in_slope);
    Value position = ir_index(b, DTYPE_I64, shape, index), row = trapezoid_row(b, position, first);
    Value column = ir_subtract(b, position, trapezoid_elements(b, row, first));
    Value is_full = ir_index(b, DTYPE_BOOL, shape, sym_less_equal(zero, beyond));
    row = ir_select(b, is_full, ir_index(b, DTYPE_I64, shape, sym_add(sloped, sym_divide(beyond, columns))), row);
    row = ir_add(b, row, ir_symbolic(b, DTYPE_I64, skipped));
    column = ir_select(b, is_full, ir_index(b, DTYPE_I64, shape, sym_modulo(beyond, columns)), column);
    if (call->variant == UPPER) {
        row = ir_subtract(b, ir_symbolic(b, DTYPE_I64, sym_add_int(rows, -1)), row);
        column = ir_subtract(b, ir_symbolic(b, DTYPE_I64, sym_add_int(columns, -1)), column);
    }
    return fresh(b, ir_cast(b, ATEN_VALUE(call, "stack", TUPLE(b, row, column)), arg_dtype(call, "dtype", DTYPE_I64)));
}

static Datum diag_embed(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", 1, MAXIMUM_RANK - 1);
    int rank = x->shape.rank + 1, first = arg_axis(call, "dim1", rank), second = arg_axis(call, "dim2", rank);
    if (first == second)
        fail(b, "dim1 and dim2 are both %d", first);
    Sym offset = arg_sym(call, "offset"), below = sym_multiply_int(offset, -1);
    Sym side = sym_add(x->shape.sizes[rank - 2], sym_maximum(offset, below)), at[MAXIMUM_RANK];
    Domain domain = {0};
    int k = 0;
    for (int d = 0; d < rank; d++) {
        bool in_matrix = d == first || d == second;
        Sym index = domain_add(b, &domain, in_matrix ? side : x->shape.sizes[k]);
        if (!in_matrix)
            at[k++] = index;
    }
    Sym row = sym_index(first, side), column = sym_index(second, side);
    at[k] = sym_subtract(row, sym_maximum(below, ir_size(b, 0)));
    Sym valid = sym_equal(sym_subtract(column, row), offset);
    return fresh(b, ir_masked_view(b, x, domain_shape(b, &domain), at, valid, ir_integer(b, x->dtype, 0)));
}

static Datum diag(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", 1, 2);
    return ATEN(call, x->shape.rank == 1 ? "diag_embed" : "diagonal_copy", x, arg(call, "diagonal"));
}

static Datum diagflat(Builder *b, const Call *call)
{
    return ATEN(call, "diag_embed", as_vector(b, arg_value(call, "self")), arg(call, "offset"));
}

/* With `wrap`, a tall matrix's diagonal starts again after a row's gap. */
static Datum fill_diagonal(Builder *b, const Call *call)
{
    Tensor *self = arg_tensor(call, "self");
    int rank = self->shape.rank;
    if (rank < 2)
        fail(b, "needs at least 2 dimensions, got %d", rank);
    const Sym *sizes = self->shape.sizes;
    for (int d = 1; rank > 2 && d < rank; d++)
        require_equal(b, sizes[0], sizes[d], "the sizes of the dimensions");
    if (datum_is_complex(arg(call, "fill_value")) && !dtype_is_complex(self->dtype))
        fail(b, "cannot fill a tensor of type %s with a complex number", dtype_name(self->dtype));
    Value fill = arg_as(call, "fill_value", self->dtype);
    Sym length = sym_minimum(sizes[0], sizes[1]), at[MAXIMUM_RANK];
    if (rank == 2 && arg_bool(call, "wrap")) {
        shape_indices(self->shape, at);
        Sym on_diagonal = sym_equal(sym_modulo(at[0], sym_add_int(sizes[1], 1)), at[1]);
        Value mask = with_trailing(b, ir_index(b, DTYPE_BOOL, self->shape, on_diagonal), dtype_is_complex(self->dtype));
        tensor_write(b, self, ir_select(b, mask, fill, tensor_read(b, self)));
    } else {
        for (int d = 0; d < rank; d++)
            at[d] = sym_index(0, length);
        tensor_write(b, tensor_view(b, self, ir_shape(b, &length, 1), at), fill);
    }
    return arg(call, "self");
}

static Datum trace(Builder *b, const Call *call)
{
    require_rank(b, arg_value(call, "self"), "self", 2, 2);
    return ATEN(call, "sum", ATEN(call, "diagonal", arg(call, "self")));
}

static Datum trace_backward(Builder *b, const Call *call)
{
    Shape shape = arg_shape(call, "sizes");
    if (shape.rank != 2)
        fail(b, "'sizes' must have 2 entries, got %d", shape.rank);
    Value gradient = arg_value(call, "grad");
    Value mask = identity_matrices(b, DTYPE_BOOL, shape);
    return fresh(b, zero_unless(b, mask, gradient));
}

static Datum block_diag(Builder *b, const Call *call)
{
    Datum tensors = arg_tensors(call);
    DType dtype = tensors.items[0].tensor->dtype;
    Value *blocks = NEW_ARRAY(b->arena, Value, tensors.count);
    Sym left = ir_size(b, 0), right = left;
    for (int i = 0; i < tensors.count; i++) {
        blocks[i] = ATEN_VALUE(call, "atleast_2d", tensors.items[i]);
        require_rank(b, blocks[i], "tensors", 2, 2);
        dtype = promote_types(dtype, blocks[i]->dtype);
        right = sym_add(right, blocks[i]->shape.sizes[1]);
    }
    for (int i = 0; i < tensors.count; i++) {
        Value block = ir_cast(b, blocks[i], dtype);
        right = sym_subtract(right, block->shape.sizes[1]);
        blocks[i] = ATEN_VALUE(call, "constant_pad_nd", block, TUPLE(b, left, right));
        left = sym_add(left, block->shape.sizes[1]);
    }
    return fresh(b, ir_concat(b, blocks, tensors.count, 0));
}

const AtenRow triangle_rows[] = {
    {"tril(Tensor self, SymInt diagonal=0)", triangle, LOWER},
    {"triu(Tensor self, SymInt diagonal=0)", triangle, UPPER},
    {"tril_indices(int row, int col, int offset=0, *, " TENSOR_OPTIONS ")", triangle_indices, LOWER},
    {"triu_indices(int row, int col, int offset=0, *, " TENSOR_OPTIONS ")", triangle_indices, UPPER},
    {"diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1)", diag_embed},
    {"diag(Tensor self, int diagonal=0)", diag},
    {"diagflat(Tensor self, int offset=0)", diagflat},
    {"fill_diagonal_(Tensor self, Scalar fill_value, bool wrap=False)", fill_diagonal},
    {"trace(Tensor self)", trace},
    {"trace_backward(Tensor grad, SymInt[] sizes)", trace_backward},
    {"block_diag(Tensor[] tensors)", block_diag},
    {0},
};
