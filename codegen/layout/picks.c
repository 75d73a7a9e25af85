#include "codegen/layout/picks.h"

/* A gather's coordinates at the elements of x, which is that gather or a view of it. Its one index becomes `pick`. */
static void compose(Value x, Value gather, Sym pick, Sym *coordinates)
{
    Sym variables[MAXIMUM_RANK + 1], at[MAXIMUM_RANK + 1];
    int rank = gather->shape.rank;
    shape_indices(gather->shape, variables);
    for (int d = 0; d < rank; d++)
        at[d] = x == gather ? variables[d] : x->map.coordinates[d];
    variables[rank] = sym_index(rank, gather->map.data_extents[0]);
    at[rank] = pick;
    for (int d = 0; d < gather->operands.items[0]->shape.rank; d++)
        coordinates[d] = sym_substitute(gather->map.coordinates[d], variables, at, rank + 1);
}

/* Whatever else it is made from would be computed again for each tile. */
static bool is_stored(Value x)
{
    while (x->op == OP_VIEW || value_widens(x))
        x = x->operands.items[0];
    return value_class(x) == CLASS_LEAF || x->op == OP_COPY || x->op == OP_PACK;
}

bool take_picks(Builder *b, Operands *operands, bool is_frozen)
{
    Value x = operands->b, gather = beneath_view(x);
    int batch = operands->batch_rank;
    if (!batch || gather->op != OP_GATHER || node_index_count(gather) != 1 || operands->form.chained ||
        operands->form.computes[0] || !dtype_is_float(x->dtype))
        return false;
    Value source = gather->operands.items[0], picks = gather->operands.items[1];
    picks = x == gather ? picks : ir_view(b, picks, x->shape, x->map.coordinates);
    Sym count = gather->map.data_extents[0], pick = sym_fresh_index(count), at[MAXIMUM_RANK], sizes[MAXIMUM_RANK];
    /* Each run would store the whole stack, which costs more than a copy of the few matrices that it picks. */
    if (!is_frozen && !is_stored(source) &&
        sym_likely(sym_product(b->table, x->shape.sizes, batch)) < sym_likely(count))
        return false;
    compose(x, gather, pick, at);
    for (int d = 0; d < x->shape.rank; d++) {
        if (d >= batch && !sym_is(x->shape.sizes[d], 1) && !is_broadcast(picks, d))
            return false;
        for (int k = 0; d < batch && !sym_is(x->shape.sizes[d], 1) && k < source->shape.rank; k++)
            if (sym_depends_on(at[k], dimension_index(x, d)))
                return false;
        sizes[d] = !d ? count : d < batch ? ir_size(b, 1) : x->shape.sizes[d];
    }
    compose(x, gather, sym_index(0, count), at);
    operands->b = ir_view(b, source, ir_shape(b, sizes, x->shape.rank), at);
    for (int d = 0; d < x->shape.rank; d++)
        at[d] = d < batch ? dimension_index(x, d) : ir_size(b, 0);
    operands->picks = ir_view(b, picks, ir_shape(b, x->shape.sizes, batch), at);
    return true;
}

Operands with_picks_gathered(Builder *b, Operands operands)
{
    Value stack = operands.b, picks = operands.picks;
    if (!picks)
        return operands;
    if (!operands.form.computes[1] && !is_stored(stack))
        stack = with_source_stored(b, stack, stack->dtype, -1);
    int rank = stack->shape.rank, batch = operands.batch_rank;
    Sym sizes[MAXIMUM_RANK], at[MAXIMUM_RANK], own[MAXIMUM_RANK];
    for (int d = 0; d < rank; d++)
        sizes[d] = d < batch ? picks->shape.sizes[d] : stack->shape.sizes[d];
    Shape shape = ir_shape(b, sizes, rank);
    shape_indices(shape, own);
    for (int d = 0; d < rank; d++)
        at[d] = !d ? sym_index(rank, stack->shape.sizes[0]) : d < batch ? ir_size(b, 0) : own[d];
    picks = ir_view(b, picks, shape, own);
    operands.b = ir_gather(b, stack, shape, (IndexMap){at, stack->shape.sizes}, &picks, 1);
    operands.form.computes[1] = true;
    operands.picks = NULL;
    return operands;
}
