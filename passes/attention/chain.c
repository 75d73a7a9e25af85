/* The matmuls of a chain, with the heads that share their keys and values as rows. */
#include "passes/attention/chain.h"

bool is_plain_matmul(Value x)
{
    return x->op == OP_MATMUL && x->dtype == DTYPE_F32 && x->matmul.k_rank == 1 &&
           x->shape.rank == x->matmul.batch_rank + 2 && !x->matmul.computes[0];
}

Value as_rows(Builder *b, HeadGroup group, Value x)
{
    if (sym_is(group.size, 1))
        return x;
    int heads = group.heads;
    Shape shape = shape_with_size(b->arena, x->shape, heads, sym_divide(x->shape.sizes[heads], group.size));
    shape = shape_with_size(b->arena, shape, heads + 1, sym_multiply(x->shape.sizes[heads + 1], group.size));
    Sym at[MAXIMUM_RANK], member;
    shape_indices(shape, at);
    sym_divmod(at[heads + 1], group.size, &at[heads + 1], &member);
    at[heads] = sym_add(sym_multiply(at[heads], group.size), member);
    return ir_view(b, x, shape, at);
}

Value as_heads(Builder *b, HeadGroup group, Value x, Shape shape)
{
    if (sym_is(group.size, 1))
        return x;
    Sym at[MAXIMUM_RANK], member;
    shape_indices(shape, at);
    sym_divmod(at[group.heads], group.size, &at[group.heads], &member);
    at[group.heads + 1] = sym_add(sym_multiply(at[group.heads + 1], group.size), member);
    return ir_view(b, x, shape, at);
}

static Value first_of_group(Builder *b, HeadGroup group, Value x)
{
    if (sym_is(group.size, 1))
        return x;
    return ir_slice(b, x, group.heads, ir_size(b, 0), sym_divide(x->shape.sizes[group.heads], group.size), group.size);
}

static bool is_shared(HeadGroup group, Value x)
{
    x = value_widens(x) ? x->operands.items[0] : x;
    Sym head = sym_index(group.heads, x->shape.sizes[group.heads]);
    Sym first = sym_multiply(sym_divide(head, group.size), group.size);
    for (int d = 0; x->op == OP_VIEW && d < x->operands.items[0]->shape.rank; d++)
        if (sym_substitute(x->map.coordinates[d], &head, &first, 1) != x->map.coordinates[d])
            return false;
    return x->op == OP_VIEW;
}

HeadGroup find_group(Builder *b, const Value *operands, int operand_count)
{
    enum { LARGEST_GROUP = 128 };
    Value key = operands[0];
    int heads = key->shape.rank - 3;
    Sym count = heads < 0 ? ir_size(b, 1) : key->shape.sizes[heads];
    bool may_share =
        sym_is_constant(count) && count->value <= LARGEST_GROUP && (key->op == OP_VIEW || value_widens(key));
    for (int64_t size = may_share ? count->value : 1; size > 1; size--) {
        HeadGroup group = {heads, count->value % size ? NULL : ir_size(b, size)};
        bool shares = group.size;
        for (int k = 0; shares && k < operand_count; k++)
            shares = is_shared(group, operands[k]);
        if (shares)
            return group;
    }
    return (HeadGroup){heads, ir_size(b, 1)};
}

bool is_link(Value x)
{
    return value_class(x) == CLASS_ELEMENTWISE && x->op != OP_CHECK && x->op != OP_COPY && x->op != OP_APPLY;
}

bool can_chain(const FusionRules *rules, Value query, Value value)
{
    return (query->dtype == value->dtype || value->dtype == DTYPE_F32) &&
           !sym_is(query->shape.sizes[query->shape.rank - 1], 1) &&
           value->shape.sizes[value->shape.rank - 1]->range.maximum > 1 && /* one key leaves nothing to fuse */
           rules->chains_matmuls(query, value);
}

Value chained_product(Builder *b, const Chain *chain, Value query, Value key)
{
    MatmulForm form = {query->shape.rank - 2, 1, .chained = true, .computes = {chain->rules->computes_queries},
                       .recomputed = chain->recomputed};
    query = ir_cast(b, as_rows(b, chain->group, query), chain->dtype);
    return ir_matmul_as(b, query, ir_cast(b, first_of_group(b, chain->group, key), chain->dtype), form, DTYPE_F32);
}

Value product_after(Builder *b, const Chain *chain, Value weights, Value value)
{
    MatmulForm form = {value->shape.rank - 2, 1, .computes = {true}};
    return ir_matmul_as(b, weights, first_of_group(b, chain->group, value), form, DTYPE_F32);
}
