#include "codegen/layout/operands.h"

enum { LONGEST_DEQUANTIZATION = 4 }; /* in ops */

Sym dimension_index(Value x, int dimension)
{
    return sym_index(dimension, x->shape.sizes[dimension]);
}

bool is_broadcast(Value x, int dimension)
{
    if (x->op != OP_VIEW || sym_is(x->shape.sizes[dimension], 1))
        return false;
    for (int k = 0; k < x->operands.items[0]->shape.rank; k++)
        if (sym_depends_on(x->map.coordinates[k], dimension_index(x, dimension)))
            return false;
    return true;
}

Value rebuilt_matmul(Builder *b, Operands operands)
{
    return ir_matmul_as(b, operands.a, operands.b, operands.form, operands.accumulator);
}

Value stored_in_order(Builder *b, Value x, const int *order)
{
    int inverse[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++)
        inverse[order[d]] = d;
    return ir_permute(b, ir_copy(b, ir_permute(b, x, order)), inverse);
}

void order_with_last(int *order, int rank, int last)
{
    for (int d = 0; d < rank; d++)
        order[d] = d < last ? d : d + 1;
    if (rank)
        order[rank - 1] = last;
}

bool is_view_of_pad(Value x)
{
    return x->op == OP_VIEW && x->operands.items[0]->op == OP_PAD;
}

Value with_source_stored(Builder *b, Value x, DType dtype, int fastest)
{
    if (x->op != OP_VIEW)
        return ir_copy(b, ir_cast(b, x, dtype));
    Value source = x->operands.items[0];
    int order[MAXIMUM_RANK], last = source->shape.rank - 1;
    for (int d = 0; d < source->shape.rank && fastest >= 0; d++)
        if (!sym_is(x->shape.sizes[fastest], 1) && sym_depends_on(x->map.coordinates[d], dimension_index(x, fastest)))
            last = d;
    order_with_last(order, source->shape.rank, last);
    return ir_view(b, stored_in_order(b, ir_cast(b, source, dtype), order), x->shape, x->map.coordinates);
}

/* x over `shape`, where dimension d of x is dimension places[d] of the shape. */
static Value spread(Builder *b, Value x, Shape shape, const int *places, DType dtype)
{
    Sym coordinates[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++)
        coordinates[d] = sym_index(places[d], shape.sizes[places[d]]);
    return ir_cast(b, ir_view(b, x, shape, coordinates), dtype);
}

/* Reducing over a dimension of size 1 would put a view between the reduction and the windows that it reads. */
static Value without_unit_k(Builder *b, Value x, int k_rank)
{
    Sym sizes[MAXIMUM_RANK], coordinates[MAXIMUM_RANK];
    int rank = 0;
    for (int d = 0; d < x->shape.rank; d++) {
        coordinates[d] = sym_index(rank, x->shape.sizes[d]);
        if (d < x->shape.rank - k_rank || !sym_is(x->shape.sizes[d], 1))
            sizes[rank++] = x->shape.sizes[d];
    }
    return ir_view(b, x, ir_shape(b, sizes, rank), coordinates);
}

Value matmul_as_reduction(Builder *b, Operands operands, bool batch_inside)
{
    operands.a = without_unit_k(b, operands.a, operands.k_rank);
    operands.b = without_unit_k(b, operands.b, operands.k_rank);
    operands.k_rank = operands.b->shape.rank - operands.batch_rank - 1;
    int batch = operands.batch_rank, rows = operands.row_rank, kept = batch + rows + 1;
    REQUIRE(batch >= 0 && rows >= 0 && rows < MAXIMUM_RANK && kept + operands.k_rank <= MAXIMUM_RANK);
    /* places[d] is where dimension d of [batch..., rows..., columns, K...] goes. */
    int places[MAXIMUM_RANK] = {0}, a_places[MAXIMUM_RANK], b_places[MAXIMUM_RANK];
    Sym sizes[MAXIMUM_RANK];
    Axes depth = 0;
    for (int d = 0; d < kept + operands.k_rank; d++) {
        places[d] = !batch_inside || d >= kept - 1 ? d : d < batch ? d + rows : d - batch;
        depth |= (Axes)(d >= kept) << d;
    }
    for (int d = 0; d < operands.a->shape.rank; d++) {
        a_places[d] = places[d < kept - 1 ? d : d + 1];
        sizes[a_places[d]] = operands.a->shape.sizes[d];
    }
    for (int d = 0; d < operands.b->shape.rank; d++) {
        b_places[d] = places[d < batch ? d : d + rows];
        sizes[b_places[d]] = operands.b->shape.sizes[d];
    }
    Shape shape = ir_shape(b, sizes, kept + operands.k_rank);
    Value left = spread(b, operands.a, shape, a_places, operands.accumulator);
    Value right = spread(b, operands.b, shape, b_places, operands.accumulator);
    return ir_permute(b, ir_reduce(b, OP_ADD, ir_multiply(b, left, right), depth, false), places);
}

/* The op beneath x's view, on views of its own operands; NULL if x is to be loaded. */
static Value op_after_view(Builder *b, Value x)
{
    Value op = x->op == OP_VIEW ? x->operands.items[0] : x, operands[2];
    bool is_cheap = op->op == OP_CAST || op->op == OP_ADD || op->op == OP_SUBTRACT || op->op == OP_MULTIPLY;
    if (!is_cheap || is_broadcast(x, x->shape.rank - 1))
        return NULL;
    for (int k = 0; op != x && k < op->operands.count; k++)
        operands[k] = ir_view(b, op->operands.items[k], x->shape, x->map.coordinates);
    op = op == x ? x : ir_rebuild(b, op, operands);
    return value_class(op) == CLASS_ELEMENTWISE ? op : NULL;
}

static bool reads_bytes(Builder *b, Value x, int *ops, int *tensors)
{
    Value op = op_after_view(b, x);
    if (!op) {
        if (x->op == OP_CONSTANT || is_broadcast(x, x->shape.rank - 1))
            return true;
        ++*tensors;
        return dtype_bytes(x->dtype) == 1 && (x->op == OP_VIEW ? x->operands.items[0] : x)->op == OP_WEIGHT;
    }
    bool fits = ++*ops <= LONGEST_DEQUANTIZATION;
    FOR_EACH (operand, op->operands)
        fits = fits && reads_bytes(b, *operand, ops, tensors);
    return fits;
}

bool is_dequantized(Builder *b, Value x)
{
    int ops = 0, tensors = 0;
    return dtype_is_float(x->dtype) && reads_bytes(b, x, &ops, &tensors) && tensors == 1;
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
