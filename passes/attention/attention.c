/* Chains two matmuls into one tile kernel: matmul(f(matmul(query, key)), value), for any elementwise f with or without
 * a softmax after it, whether that was one ATen op or written by hand. In attention's backward, f reads two matmuls. */
#include <math.h>

#include "passes/attention/chain.h"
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
    Trees trees;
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

/* x, over a chained copy of the first matmul; NULL if that is not beneath it. */
static Value chained(Builder *b, const Chain *chain, Value first, Value x, int *budget)
{
    if (x == first)
        return chained_product(b, chain, x->operands.items[0], x->operands.items[1]);
    if (!is_link(x) || --*budget < 0)
        return NULL;
    Value operands[3];
    bool found = false;
    for (int k = 0; k < x->operands.count; k++)
        found |= (operands[k] = chained(b, chain, first, x->operands.items[k], budget)) != NULL;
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

/* A bool as a float, times a constant. */
static bool is_dropout_factor(Value x)
{
    for (int k = 0; x->op == OP_MULTIPLY && k < 2; k++) {
        Value kept = x->operands.items[k];
        if (x->operands.items[!k]->op == OP_CONSTANT && kept->op == OP_CAST &&
            kept->operands.items[0]->dtype == DTYPE_BOOL)
            return true;
    }
    return false;
}

/* Which operand of the weights is dropout's factor, or -1. */
static int find_dropout(Value weights)
{
    for (int k = 0; weights->op == OP_MULTIPLY && k < 2; k++)
        if (is_dropout_factor(weights->operands.items[k]))
            return k;
    return -1;
}

static Value chain_two(Builder *b, Recogniser *recogniser, Value node, const Value *operands)
{
    Value original = without_roundings(node->operands.items[0]), value = operands[1];
    Value softmax = without_roundings(operands[0]), factors = NULL;
    int own = find_dropout(original), place = find_dropout(softmax);
    if (own >= 0 && place >= 0 && has_one_reader(recogniser, original->operands.items[!own])) {
        factors = softmax->operands.items[place];
        softmax = without_roundings(softmax->operands.items[!place]);
    }
    bool masked = false;
    Value logits = softmax_operand(b, softmax, &masked);
    if (!logits && (recogniser->frozen[node->operands.items[1]->id] ||
                    !has_private_scores(recogniser, node->operands.items[0], node, LONGEST_CHAIN / 2)))
        return NULL;
    Value first = first_matmul(logits ? logits : operands[0], &(int){LONGEST_CHAIN});
    if (!first || !can_chain(recogniser->rules, first->operands.items[0], value) ||
        (!logits && !scores_are_large(first->operands.items[0], value)))
        return NULL;
    HeadGroup group = find_group(b, (Value[]){first->operands.items[1], value}, 2);
    Chain chain = {recogniser->rules, group, value->dtype};
    Value weights = chained(b, &chain, first, logits ? logits : operands[0], &(int){LONGEST_CHAIN});
    if (!weights)
        return NULL;
    if (logits) {
        factors = factors ? ir_cast(b, as_rows(b, group, factors), DTYPE_F32) : NULL;
        weights = ir_cast(b, ir_online_softmax(b, weights, masked ? 0 : NAN, factors), value->dtype);
    }
    Value result = product_after(b, &chain, weights, value);
    if (masked && result->op == OP_MATMUL && !shape_is_empty(result->shape))
        offer_log_sum_exp(b, recogniser, group, logits, result);
    return as_heads(b, group, result, node->shape);
}

static Value recognise(Builder *b, Value node, const Value *operands, void *context)
{
    Recogniser *recogniser = context;
    if (node->op == OP_ADD && (operands[0]->op == OP_LOG || operands[1]->op == OP_LOG))
        return fused_log_sum_exp(b, recogniser, node, operands);
    if (!is_plain_matmul(node) || node->matmul.recomputed)
        return note_tree(b, &recogniser->trees, node, operands);
    if (tree_size(&recogniser->trees, operands[0]))
        return chain_recomputed(b, &recogniser->trees, node, operands);
    return has_one_reader(recogniser, node->operands.items[0]) ? chain_two(b, recogniser, node, operands) : NULL;
}

bool pass_attention(Unit *unit)
{
    const Graph *graph = unit->graph;
    if (!graph_has_op(graph, OP_MATMUL))
        return true;
    Recogniser recogniser = {unit->target->backend->fusion, graph_readers(graph), find_frozen(graph)};
    recogniser.trees.rules = recogniser.rules;
    unit->graph = graph_rewrite(graph, recognise, &recogniser, unit->diagnostics);
    return unit->graph;
}
