/* Chains two matmuls into one tile kernel: matmul(f(matmul(query, key)), value), for any elementwise f with or without
 * a softmax after it, whether that was one ATen op or written by hand. */
#include <math.h>

#include "ir/builder/builder.h"
#include "ir/groups/groups.h"
#include "passes/pass.h"

enum {
    LONGEST_CHAIN = 16, /* of elementwise nodes between the two matmuls */
    /* Without a softmax the scores are stored only once, so they must dwarf a small head. */
    LARGEST_PLAIN_HEAD = 128,
    LEAST_KEYS_PER_HEAD = 2,
};

typedef struct {
    const FusionRules *rules;
    const ValueList *readers; /* by the original's id */
    const bool *frozen;
    Map fused; /* for a log-sum-exp in primitives, the one that its attention's kernel gives */
} Recogniser;

static Value without_roundings(Value x)
{
    while (x->op == OP_CAST && dtype_is_float(x->operands.items[0]->dtype))
        x = x->operands.items[0];
    return x;
}

/* The x of which `weights` is the softmax along the last dimension, or NULL. Equal values are one node, so building
 * that softmax again tells. */
static Value softmax_operand(Builder *b, Value weights, bool *masked)
{
    for (int k = 0; weights->op == OP_MULTIPLY && weights->dtype == DTYPE_F32 && k < 2; k++) {
        Value powers = weights->operands.items[k];
        if (powers->op != OP_EXP || powers->operands.items[0]->op != OP_SUBTRACT)
            continue;
        Value x = powers->operands.items[0]->operands.items[0];
        Axes last = (Axes)1 << (x->shape.rank - 1);
        *masked = ir_softmax(b, x, last, true) == weights;
        if (*masked || ir_softmax(b, x, last, false) == weights)
            return x;
    }
    return NULL;
}

static bool is_plain_matmul(Value x)
{
    return x->op == OP_MATMUL && x->dtype == DTYPE_F32 && x->matmul.k_rank == 1 &&
           x->shape.rank == x->matmul.batch_rank + 2 && !x->matmul.computes[0];
}

/* Heads that share their keys and values become rows of one head, so that those are read once for all of them. Row r is
 * the query r / size of the group's head r % size, which keeps a causal mask's edge rising. */
typedef struct {
    int heads; /* the last batch dimension, which the rows follow */
    Sym size;
} HeadGroup;

static Value as_rows(Builder *b, HeadGroup group, Value x)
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

static Value as_heads(Builder *b, HeadGroup group, Value x, Shape shape)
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

static HeadGroup find_group(Builder *b, Value key, Value value)
{
    enum { LARGEST_GROUP = 128 };
    int heads = key->shape.rank - 3;
    Sym count = heads < 0 ? ir_size(b, 1) : key->shape.sizes[heads];
    bool may_share =
        sym_is_constant(count) && count->value <= LARGEST_GROUP && (key->op == OP_VIEW || value_widens(key));
    for (int64_t size = may_share ? count->value : 1; size > 1; size--) {
        HeadGroup group = {heads, count->value % size ? NULL : ir_size(b, size)};
        if (group.size && is_shared(group, key) && is_shared(group, value))
            return group;
    }
    return (HeadGroup){heads, ir_size(b, 1)};
}

static bool is_link(Value x)
{
    return value_class(x) == CLASS_ELEMENTWISE && x->op != OP_CHECK && x->op != OP_COPY && x->op != OP_APPLY;
}

static Value first_matmul(Value x, int *budget)
{
    if (is_plain_matmul(x))
        return x;
    if (!is_link(x) || --*budget < 0)
        return NULL;
    Value first = NULL;
    for (int k = 0; !first && k < x->operands.count; k++)
        first = first_matmul(x->operands.items[k], budget);
    return first;
}

typedef struct {
    const FusionRules *rules;
    Value first;
    HeadGroup group;
    DType dtype; /* of the values, to which queries and keys are widened */
    int budget;
} Chain;

/* x, over a chained copy of the first matmul; NULL if that is not beneath it. */
static Value chained(Builder *b, Chain *chain, Value x)
{
    if (x == chain->first) {
        MatmulForm form = {x->matmul.batch_rank, 1, .chained = true, .computes = {chain->rules->computes_queries}};
        Value query = ir_cast(b, as_rows(b, chain->group, x->operands.items[0]), chain->dtype);
        Value key = ir_cast(b, first_of_group(b, chain->group, x->operands.items[1]), chain->dtype);
        return ir_matmul_as(b, query, key, form, x->dtype);
    }
    if (!is_link(x) || --chain->budget < 0)
        return NULL;
    Value operands[3];
    bool found = false;
    for (int k = 0; k < x->operands.count; k++)
        found |= (operands[k] = chained(b, chain, x->operands.items[k])) != NULL;
    for (int k = 0; found && k < x->operands.count; k++)
        operands[k] = operands[k] ? operands[k] : as_rows(b, chain->group, x->operands.items[k]);
    return found ? ir_rebuild(b, x, operands) : NULL;
}

/* If the weights have another reader they are stored anyway, and fusing would only compute them twice. */
static bool has_one_reader(const Recogniser *recogniser, Value weights)
{
    while (recogniser->readers[weights->id].count == 1 && weights->op == OP_CAST)
        weights = weights->operands.items[0];
    return recogniser->readers[weights->id].count == 1;
}

static bool scores_are_large(Value query, Value value)
{
    Sym k = query->shape.sizes[query->shape.rank - 1], n = value->shape.sizes[value->shape.rank - 2];
    int64_t head = k->range.maximum > n->range.maximum ? k->range.maximum : n->range.maximum;
    return head <= LARGEST_PLAIN_HEAD &&
           sym_likely(value->shape.sizes[value->shape.rank - 1]) > LEAST_KEYS_PER_HEAD * head;
}

/* Scores that a reduction reads too, as in a softmax that was not recognised, are stored anyway. */
static bool is_only_elementwise(const Recogniser *recogniser, Value x, Value last, int *budget)
{
    bool only = --*budget >= 0;
    FOR_EACH (reader, recogniser->readers[x->id])
        only = only && *reader &&
               (*reader == last ||
                (value_class(*reader) == CLASS_ELEMENTWISE && is_only_elementwise(recogniser, *reader, last, budget)));
    return only;
}

static bool has_private_scores(const Recogniser *recogniser, Value x, Value last, int depth)
{
    if (x->op == OP_MATMUL)
        return is_only_elementwise(recogniser, x, last, &(int){4 * LONGEST_CHAIN});
    for (int k = 0; value_class(x) == CLASS_ELEMENTWISE && depth && k < x->operands.count; k++)
        if (has_private_scores(recogniser, x->operands.items[k], last, depth - 1))
            return true;
    return false;
}

/* Both go unused unless the graph goes on to compute the one in primitives. */
static void offer_log_sum_exp(Builder *b, Recogniser *recogniser, HeadGroup group, Value logits, Value matmul)
{
    Value plain = ir_log_sum_exp(b, logits), fused = ir_online_log_sum_exp(b, matmul);
    fused = ir_reshape(b, fused, shape_with_size(b->arena, matmul->shape, fused->shape.rank, ir_size(b, 1)));
    *map_slot(b->arena, &recogniser->fused, &plain->id, sizeof plain->id) = as_heads(b, group, fused, plain->shape);
}

static Value fused_log_sum_exp(Builder *b, const Recogniser *recogniser, Value node, const Value *operands)
{
    Value plain = ir_rebuild(b, node, operands), fused = map_find(&recogniser->fused, &plain->id, sizeof plain->id);
    return fused && fused->block == plain->block ? fused : NULL;
}

static Value recognise(Builder *b, Value node, const Value *operands, void *context)
{
    Recogniser *recogniser = context;
    if (node->op == OP_ADD && (operands[0]->op == OP_LOG || operands[1]->op == OP_LOG))
        return fused_log_sum_exp(b, recogniser, node, operands);
    if (!is_plain_matmul(node) || !has_one_reader(recogniser, node->operands.items[0]))
        return NULL;
    bool masked = false;
    Value logits = softmax_operand(b, without_roundings(operands[0]), &masked), value = operands[1];
    if (!logits && (recogniser->frozen[node->operands.items[1]->id] ||
                    !has_private_scores(recogniser, node->operands.items[0], node, LONGEST_CHAIN / 2)))
        return NULL;
    Value first = first_matmul(logits ? logits : operands[0], &(int){LONGEST_CHAIN});
    if (!first)
        return NULL;
    Value query = first->operands.items[0];
    if ((query->dtype != value->dtype && value->dtype != DTYPE_F32) ||
        sym_is(query->shape.sizes[query->shape.rank - 1], 1) ||
        value->shape.sizes[value->shape.rank - 1]->range.maximum <= 1 || /* one key leaves nothing to fuse */
        !recogniser->rules->chains_matmuls(query, value) || (!logits && !scores_are_large(query, value)))
        return NULL;
    HeadGroup group = find_group(b, first->operands.items[1], value);
    Value scores = chained(b, &(Chain){recogniser->rules, first, group, value->dtype, LONGEST_CHAIN},
                           logits ? logits : operands[0]);
    if (!scores)
        return NULL;
    Value weights = logits ? ir_cast(b, ir_online_softmax(b, scores, masked ? 0 : NAN, NULL), value->dtype) : scores;
    MatmulForm form = {node->matmul.batch_rank, 1, .computes = {true}};
    Value result = ir_matmul_as(b, weights, first_of_group(b, group, value), form, node->dtype);
    if (masked && result->op == OP_MATMUL && !shape_is_empty(result->shape))
        offer_log_sum_exp(b, recogniser, group, logits, result);
    return as_heads(b, group, result, node->shape);
}

bool pass_attention(Unit *unit)
{
    const Graph *graph = unit->graph;
    if (!graph_has_op(graph, OP_MATMUL))
        return true;
    Recogniser recogniser = {unit->target->backend->fusion, graph_readers(graph), find_frozen(graph)};
    unit->graph = graph_rewrite(graph, recognise, &recogniser, unit->diagnostics);
    return unit->graph;
}
