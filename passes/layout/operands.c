#include "passes/layout/operands.h"

enum { LONGEST_TRAIL = 64 }; /* nodes followed back in search of a value's order in memory */

int64_t typical_product(const Sym *sizes, int count)
{
    return count ? sym_typical(sym_product(sizes[0]->table, sizes, count)) : 1;
}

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

/* The operand whose order in memory an elementwise node takes on, or NULL. */
static Value leading_operand(Value x)
{
    FOR_EACH (operand, x->operands) {
        bool whole = value_class(*operand) != CLASS_GENERATOR;
        for (int d = 0; d < x->shape.rank && whole; d++)
            whole = !is_broadcast(*operand, d);
        if (whole)
            return *operand;
    }
    return NULL;
}

int64_t likely_stride(Builder *b, Value x, int dimension)
{
    if (sym_is(x->shape.sizes[dimension], 1))
        return 0;
    Sym places[2][MAXIMUM_RANK] = {0};
    for (int d = 0; d < x->shape.rank; d++)
        places[0][d] = places[1][d] = ir_size(b, 0);
    places[1][dimension] = ir_size(b, 1);

    for (int step = 0; step < LONGEST_TRAIL; step++) {
        bool moves = x->op == OP_VIEW || x->op == OP_PAD;
        bool follows = value_class(x) == CLASS_ELEMENTWISE && x->op != OP_COPY;
        Value source = moves ? x->operands.items[0] : follows ? leading_operand(x) : NULL;
        if (!source)
            break;
        for (int side = 0; side < 2 && moves; side++) {
            Sym indices[MAXIMUM_RANK];
            const Sym *place = COPY_ARRAY(b->arena, Sym, places[side], x->shape.rank);
            shape_indices(x->shape, indices);
            for (int d = 0; d < source->shape.rank; d++)
                places[side][d] = sym_substitute(x->map.coordinates[d], indices, place, x->shape.rank);
        }
        x = source;
    }
    /* A pooling keeps the order of what it reads. */
    for (int d = 0; x->op == OP_REDUCE && x->reduction.rank > 1 && d < x->shape.rank; d++)
        if (sym_is(sym_subtract(places[1][d], places[0][d]), 1) && likely_stride(b, x->operands.items[0], d) == 1)
            return 1;
    Sym first = sym_flatten(b->table, places[0], x->shape.sizes, x->shape.rank);
    Sym second = sym_flatten(b->table, places[1], x->shape.sizes, x->shape.rank);
    return sym_typical(sym_subtract(second, first));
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

bool reads_frozen(const bool *frozen, Value x)
{
    return frozen[x->id] || (x->op == OP_VIEW && frozen[x->operands.items[0]->id]);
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
static Value spread(Builder *b, Value x, Shape shape, const int *places)
{
    Sym coordinates[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++)
        coordinates[d] = sym_index(places[d], shape.sizes[places[d]]);
    return ir_widen(b, ir_view(b, x, shape, coordinates));
}

/* Reducing over a dimension of size 1 would put a view between the reduction and the windows that it reads. */
static Value without_unit_depth(Builder *b, Value x, int k_rank)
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

Value sum_of_products(Builder *b, Operands operands, bool batch_inside)
{
    operands.a = without_unit_depth(b, operands.a, operands.k_rank);
    operands.b = without_unit_depth(b, operands.b, operands.k_rank);
    operands.k_rank = operands.b->shape.rank - operands.batch_rank - 1;
    int batch = operands.batch_rank, rows = operands.row_rank, kept = batch + rows + 1;
    REQUIRE(batch >= 0 && rows >= 0 && rows < MAXIMUM_RANK && kept + operands.k_rank <= MAXIMUM_RANK);
    /* places[d] is where dimension d of [batch..., rows..., columns, depth...] goes. */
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
    Value left = spread(b, operands.a, shape, a_places), right = spread(b, operands.b, shape, b_places);
    return ir_permute(b, ir_reduce(b, OP_ADD, ir_multiply(b, left, right), depth, false), places);
}
