/* Puts matmuls in the forms that the CUDA schedules want: convolutions with their channels last and in whole
 * vectors, frozen weights running along K, and matmuls too narrow for a tile as plain reductions. */
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/passes/narrow_weights.h"
#include "codegen/cuda/rules.h"

enum {
    FEW_COLUMNS = 2,
    FEW_TERMS = 4,
    MANY_COLUMNS = 128,
    LEAST_CHANNELS = 4, /* an image's three are padded to these, and no further */
};

static bool product_is_at_most(const Sym *sizes, int count, int64_t limit)
{
    return !count || sym_product(sizes[0]->table, sizes, count)->range.maximum <= limit;
}

/* With one row or a few columns, no element of the larger operand is used often enough to repay a tile. */
static bool is_thin(Operands operands, bool takes_one_row)
{
    const Sym *rows = operands.a->shape.sizes + operands.batch_rank;
    return (product_is_at_most(rows, operands.row_rank, 1) && !takes_one_row) ||
           product_is_at_most(operands.b->shape.sizes + operands.batch_rank, 1, FEW_COLUMNS) ||
           product_is_at_most(rows + operands.row_rank, operands.k_rank, FEW_TERMS);
}

/* A depthwise convolution follows its input: if that has its channels last, so do the weights and the result. */
static Value as_reduction(Builder *b, Operands operands)
{
    int last = operands.batch_rank - 1;
    bool batch_inside = last >= 0 && operands.row_rank && value_stride(operands.a, last) == 1;
    if (batch_inside && operands.k_rank > 1) {
        int order[MAXIMUM_RANK];
        order_with_last(order, operands.b->shape.rank, last);
        operands.b = stored_in_order(b, operands.b, order);
    }
    return matmul_as_reduction(b, operands, batch_inside);
}

static bool is_zero_padding(Value x)
{
    return x->op == OP_PAD && value_is_zero(x->operands.items[1]);
}

static bool reads_through(Value x, int dimension)
{
    return (x->op == OP_VIEW || is_zero_padding(x)) && source_dimension(x, dimension) >= 0;
}

/* x, lengthened along a dimension, with the tensor beneath its views and zero padding stored so that memory runs along
 * that dimension. Windows and padding stay in the loads. */
static Value stored_along(Builder *b, Value x, int dimension, Sym length)
{
    bool grows = x->shape.sizes[dimension] != length;
    if (!reads_through(x, dimension) || (grows && !passes_whole(x, dimension))) {
        int order[MAXIMUM_RANK];
        order_with_last(order, x->shape.rank, dimension);
        return stored_in_order(b, lengthened(b, x, dimension, length), order);
    }
    Value source = x->operands.items[0];
    int inner = source_dimension(x, dimension);
    source = stored_along(b, source, inner, grows ? length : source->shape.sizes[inner]);
    Shape shape = shape_with_size(b->arena, x->shape, dimension, length);
    Sym *coordinates = COPY_ARRAY(b->arena, Sym, x->map.coordinates, source->shape.rank);
    if (grows)
        coordinates[inner] = sym_index(dimension, length);
    if (x->op == OP_VIEW)
        return ir_view(b, source, shape, coordinates);
    return ir_masked_view(b, source, shape, coordinates, x->map.valid, ir_integer(b, x->dtype, 0));
}

static Sym in_whole_vectors(const Target *target, Value x)
{
    Sym size = x->shape.sizes[x->shape.rank - 1];
    if (!sym_is_constant(size) || size->value == 1)
        return size;
    int lanes = target->vector_bytes / dtype_bytes(x->dtype);
    lanes = size->value <= LEAST_CHANNELS && lanes > LEAST_CHANNELS ? LEAST_CHANNELS : lanes;
    return sym_multiply_int(sym_divide_up_int(size, lanes), lanes);
}

/* A row-major copy, with zeros to the end of its last dimension. What it broadcasts is not repeated. */
static Value stored_along_k(Builder *b, Value x, int batch_rank, Sym length)
{
    Shape whole = shape_with_size(b->arena, x->shape, x->shape.rank - 1, length);
    for (int d = 0; d < batch_rank; d++)
        if (is_broadcast(x, d))
            x = ir_slice(b, x, d, ir_size(b, 0), ir_size(b, 1), ir_size(b, 1));
    return ir_broadcast(b, ir_copy(b, lengthened(b, x, x->shape.rank - 1, length)), whole);
}

static Value as_convolution(Builder *b, const Target *target, Operands operands)
{
    int last = operands.a->shape.rank - 1;
    Sym channels = operands.a->shape.sizes[last];
    /* Lengthening what is not a whole dimension, as a group's channels are not, would store every window. */
    bool can_grow = reads_through(operands.a, last) && passes_whole(operands.a, last);
    Sym length = can_grow ? in_whole_vectors(target, operands.a) : channels;
    if (reads_through(operands.a, last) && (length != channels || value_stride(operands.a, last) != 1))
        operands.a = stored_along(b, operands.a, last, length);
    if (length == channels && has_narrow_weight(b, operands))
        return with_narrow_weight(b, operands);
    operands.b = stored_along_k(b, operands.b, operands.batch_rank, length);
    return rebuilt_matmul(b, operands);
}

/* The weight gets whole vectors. The other operand stays where it is, and a mask gives it the same K. */
static Value with_prepared_weight(Builder *b, const Target *target, Operands operands)
{
    int last = operands.b->shape.rank - 1;
    Sym length = in_whole_vectors(target, operands.b);
    if (length == operands.b->shape.sizes[last] && value_stride(operands.b, last) == 1)
        return rebuilt_matmul(b, operands);
    operands.a = lengthened(b, operands.a, operands.a->shape.rank - 1, length);
    operands.b = stored_along_k(b, operands.b, operands.batch_rank, length);
    return rebuilt_matmul(b, operands);
}

/* One row times a weight that lies along K stays a matmul, which can take in a gate and the norm before it. */
static bool suits_matvec(const Target *target, Operands operands)
{
    if (!operands.is_frozen || operands.batch_rank || operands.k_rank != 1)
        return false;
    Sym columns = operands.b->shape.sizes[0], k = operands.b->shape.sizes[1];
    return columns->value >= MANY_COLUMNS && k->value > FEW_TERMS && row_fits_matvec(k, operands.b->dtype) &&
           in_whole_vectors(target, operands.b) == k && value_stride(operands.b, 1) == 1;
}

static Value along_k(Builder *b, Value x, int batch_rank)
{
    int last = x->shape.rank - 1;
    return value_stride(x, last) > 1 ? stored_along_k(b, x, batch_rank, x->shape.sizes[last]) : x;
}

/* The 8-bit floats that a half type widens, if wgmma takes them; otherwise NULL. */
static Value float8_source(Builder *b, Value x)
{
    Value cast = beneath_view(x), source = cast->op == OP_CAST ? cast->operands.items[0] : NULL;
    if (!source || !dtype_is_half(x->dtype) || (source->dtype != DTYPE_F8_E4M3 && source->dtype != DTYPE_F8_E5M2))
        return NULL;
    return cast == x ? source : ir_rebuild(b, x, &source);
}

/* Both are stored as they are, along K, and widened only by a kernel that has no wgmma. */
static Value of_float8(Builder *b, Operands operands)
{
    Value *each[] = {&operands.a, &operands.b};
    for (int k = 0; k < 2; k++) {
        Value source = float8_source(b, *each[k]);
        Value stored = lies_along_k(source) ? source
                                            : stored_along_k(b, source, operands.batch_rank,
                                                             source->shape.sizes[source->shape.rank - 1]);
        *each[k] = ir_cast(b, stored, (*each[k])->dtype);
        operands.form.computes[k] = true;
    }
    return rebuilt_matmul(b, operands);
}

static Value lay_out_matmul(Builder *b, const Target *target, Operands operands)
{
    if (operands.form.chained || operands.form.computes[0])
        return NULL;
    bool is_narrow = has_narrow_weight(b, operands);
    if (is_thin(operands, is_narrow) && operands.a->shape.rank < MAXIMUM_RANK && !suits_matvec(target, operands))
        return as_reduction(b, operands);
    if (operands.k_rank > 1)
        return as_convolution(b, target, operands);
    if (operands.k_rank != 1)
        return NULL;
    bool of_bytes = dtype_is_byte(operands.a->dtype) && dtype_is_byte(operands.b->dtype);
    if (of_bytes)
        operands.a = along_k(b, operands.a, operands.batch_rank);
    if (target->has_wgmma && float8_source(b, operands.a) && float8_source(b, operands.b))
        return of_float8(b, operands);
    if (is_narrow)
        return with_narrow_weight(b, operands);
    return operands.is_weight || of_bytes ? with_prepared_weight(b, target, operands) : NULL;
}

/* wgmma cannot transpose TF32. A copy is repaid once each of its elements is used this often. */
static Value lay_out_for_tf32_wgmma(Builder *b, const Target *target, Operands operands)
{
    enum { MANY_USES = 512 };
    Value laid_out = lay_out_matmul(b, target, operands);
    int batch_rank = operands.batch_rank;
    if (laid_out || operands.form.chained || operands.form.computes[0] || operands.form.keeps_f32 ||
        operands.k_rank != 1 || operands.a->dtype != DTYPE_F32 ||
        likely_product(operands.a->shape.sizes + batch_rank, operands.row_rank) < MANY_USES ||
        likely_size(operands.b->shape.sizes[batch_rank]) < MANY_USES)
        return laid_out;
    operands.a = along_k(b, operands.a, batch_rank);
    operands.b = along_k(b, operands.b, batch_rank);
    return rebuilt_matmul(b, operands);
}

bool pass_cuda_layout(Unit *unit)
{
    bool has_tf32_wgmma = unit->target->has_wgmma && unit->options->tf32;
    return assign_layouts(unit,
                          (LayoutRules){has_tf32_wgmma ? lay_out_for_tf32_wgmma : lay_out_matmul, as_tied_weight});
}
