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

/* x, over a chained copy of the first matmul found beneath it; NULL if there is none. */
static Value chained(Builder *b, const FusionRules *rules, Value x, Value *first, int *budget)
{
    if (is_plain_matmul(x) && (!*first || *first == x)) {
        *first = x;
        MatmulForm form = {x->matmul.batch_rank, 1, .chained = true, .computes = {rules->computes_queries}};
        return ir_matmul_as(b, x->operands.items[0], x->operands.items[1], form, x->dtype);
    }
    if (value_class(x) != CLASS_ELEMENTWISE || x->op == OP_CHECK || x->op == OP_COPY || x->op == OP_APPLY ||
        --*budget < 0)
        return NULL;
    Value operands[3];
    bool found = false;
    for (int k = 0; k < x->operands.count; k++) {
        Value replaced = chained(b, rules, x->operands.items[k], first, budget);
        operands[k] = replaced ? replaced : x->operands.items[k];
        found |= replaced != NULL;
    }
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
           sym_typical(value->shape.sizes[value->shape.rank - 1]) > LEAST_KEYS_PER_HEAD * head;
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

static Value recognise(Builder *b, Value node, const Value *operands, void *context)
{
    const Recogniser *recogniser = context;
    if (!is_plain_matmul(node) || !has_one_reader(recogniser, node->operands.items[0]))
        return NULL;
    bool masked = false;
    Value logits = softmax_operand(b, without_roundings(operands[0]), &masked), first = NULL, value = operands[1];
    if (!logits && (recogniser->frozen[node->operands.items[1]->id] ||
                    !has_private_scores(recogniser, node->operands.items[0], node, LONGEST_CHAIN / 2)))
        return NULL;
    Value scores = chained(b, recogniser->rules, logits ? logits : operands[0], &first, &(int){LONGEST_CHAIN});
    if (!scores)
        return NULL;
    Value query = first->operands.items[0];
    if (query->dtype != value->dtype || sym_is(query->shape.sizes[query->shape.rank - 1], 1) ||
        value->shape.sizes[value->shape.rank - 1]->range.maximum <= 1 || /* one key leaves nothing to fuse */
        !recogniser->rules->chains_matmuls(query, value) || (!logits && !scores_are_large(query, value)))
        return NULL;
    Value weights = logits ? ir_cast(b, ir_online_softmax(b, scores, masked ? 0 : NAN), value->dtype) : scores;
    return ir_matmul_as(b, weights, value, (MatmulForm){node->matmul.batch_rank, 1, .computes = {true}}, node->dtype);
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
