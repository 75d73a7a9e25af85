#include "codegen/layout/operands.h"

#include "codegen/layout/picks.h"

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
    operands = with_picks_gathered(b, operands);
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

Value lengthened(Builder *b, Value x, int dimension, Sym length)
{
    if (x->shape.sizes[dimension] == length)
        return x;
    Shape shape = shape_with_size(b->arena, x->shape, dimension, length);
    Sym coordinates[MAXIMUM_RANK];
    shape_indices(shape, coordinates);
    Sym inside = sym_less(coordinates[dimension], x->shape.sizes[dimension]);
    return ir_masked_view(b, x, shape, coordinates, inside, ir_integer(b, x->dtype, 0));
}

int source_dimension(Value x, int own)
{
    int found = -1;
    for (int d = 0; d < x->operands.items[0]->shape.rank && !sym_is(x->shape.sizes[own], 1); d++) {
        if (!sym_depends_on(x->map.coordinates[d], dimension_index(x, own)))
            continue;
        if (found >= 0)
            return -1;
        found = d;
    }
    return found;
}

bool passes_whole(Value x, int own)
{
    int source = source_dimension(x, own);
    Sym index = dimension_index(x, own);
    return x->map.coordinates[source] == index && x->operands.items[0]->shape.sizes[source] == x->shape.sizes[own] &&
           (x->op != OP_PAD || !sym_depends_on(x->map.valid, index));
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
    operands = with_picks_gathered(b, operands);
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

Value with_last_split_as(Builder *b, Value x, Shape shape, int first)
{
    for (int d = first + 1; d < shape.rank; d++)
        x = with_last_split(b, x, sym_product(b->table, shape.sizes + d, shape.rank - d)->value);
    return x;
}

Operands with_k_split(Builder *b, Operands operands, int64_t length)
{
    operands.a = with_last_split(b, operands.a, length);
    operands.b = with_last_split(b, operands.b, length);
    operands.form.k_rank = ++operands.k_rank;
    return operands;
}
