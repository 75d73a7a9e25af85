/* Chains two matmuls into one tile kernel: matmul(f(matmul(query, key)), value), for any elementwise f with or without
 * a softmax after it, whether that was one ATen op or written by hand. In attention's backward, f reads two matmuls. */
#include <math.h>

#include "ir/builder/builder.h"
#include "ir/groups/groups.h"
#include "passes/pass.h"

enum {
    LONGEST_CHAIN = 16, /* of elementwise nodes between the two matmuls */
    LARGEST_TREE = 128, /* of those over recomputed matmuls, with a node counted for each use */
    /* Without a softmax the scores are stored only once, so they must dwarf a small head. */
    LARGEST_PLAIN_HEAD = 128,
    LEAST_KEYS_PER_HEAD = 2,
};

typedef struct {
    const FusionRules *rules;
    const ValueList *readers; /* by the original's id */
    const bool *frozen;
    Map fused; /* for a log-sum-exp in primitives, the one that its attention's kernel gives */
    Map trees; /* for a copy that is elementwise in recomputed matmuls or their transposes, an int: its tree's size */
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

/* The heads that share all these operands. */
static HeadGroup find_group(Builder *b, const Value *operands, int operand_count)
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

static bool can_chain(const FusionRules *rules, Value query, Value value)
{
    return (query->dtype == value->dtype || value->dtype == DTYPE_F32) &&
           !sym_is(query->shape.sizes[query->shape.rank - 1], 1) &&
           value->shape.sizes[value->shape.rank - 1]->range.maximum > 1 && /* one key leaves nothing to fuse */
           rules->chains_matmuls(query, value);
}

static Value chained_product(Builder *b, const Chain *chain, Value query, Value key)
{
    MatmulForm form = {query->shape.rank - 2, 1, .chained = true, .computes = {chain->rules->computes_queries}};
    query = ir_cast(b, as_rows(b, chain->group, query), chain->dtype);
    return ir_matmul_as(b, query, ir_cast(b, first_of_group(b, chain->group, key), chain->dtype), form, DTYPE_F32);
}

static Value product_after(Builder *b, const Chain *chain, Value weights, Value value)
{
    MatmulForm form = {value->shape.rank - 2, 1, .computes = {true}};
    return ir_matmul_as(b, weights, first_of_group(b, chain->group, value), form, DTYPE_F32);
}

/* x, over a chained copy of the first matmul; NULL if that is not beneath it. */
static Value chained(Builder *b, Chain *chain, Value x)
{
    if (x == chain->first)
        return chained_product(b, chain, x->operands.items[0], x->operands.items[1]);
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
    Chain chain = {recogniser->rules, first, group, value->dtype, LONGEST_CHAIN};
    Value weights = chained(b, &chain, logits ? logits : operands[0]);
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

/* Recomputed matmuls. */

static Value transposed_if(Builder *b, Value x, bool turned)
{
    int order[MAXIMUM_RANK], rows = x->shape.rank - 2;
    for (int d = 0; d < x->shape.rank; d++)
        order[d] = d < rows ? d : 2 * rows + 1 - d;
    return turned ? ir_permute(b, x, order) : x;
}

/* 0 if x is not over recomputed matmuls. */
static int tree_size(const Recogniser *recogniser, Value x)
{
    const int *size = map_find(&recogniser->trees, &x->id, sizeof x->id);
    return size ? *size : 0;
}

static Value note_tree(Builder *b, Recogniser *recogniser, Value node, const Value *operands)
{
    const FusionRules *rules = recogniser->rules;
    int size = is_plain_matmul(node) && node->matmul.recomputed &&
               (!rules->recomputes || rules->recomputes(operands[0], operands[1]));
    for (int k = 0; (is_link(node) || node->op == OP_VIEW) && k < node->operands.count; k++)
        size += tree_size(recogniser, operands[k]);
    if (!size || size >= LARGEST_TREE)
        return NULL;
    Value copy = ir_rebuild(b, node, operands);
    bool follows = copy->op == node->op && !tree_size(recogniser, copy) &&
                   (copy->op != OP_VIEW || copy == transposed_if(b, operands[0], true));
    if (follows)
        *map_slot(b->arena, &recogniser->trees, &copy->id, sizeof copy->id) =
            COPY_ARRAY(b->arena, int, &(int){size + 1}, 1);
    return copy;
}

/* The operands of the matmuls beneath a tree, as the matmul above it sees them. */
typedef struct {
    Value queries[MOST_CHAINED], keys[MOST_CHAINED + 1]; /* the last key is for that matmul's own */
    int count;
} Products;

static bool find_products(const Recogniser *recogniser, Value x, bool turned, Products *found)
{
    Value *operands = x->operands.items;
    if (x->op != OP_MATMUL) {
        for (int k = 0; k < x->operands.count; k++)
            if (tree_size(recogniser, operands[k]) &&
                !find_products(recogniser, operands[k], turned != (x->op == OP_VIEW), found))
                return false;
        return true;
    }
    for (int k = 0; k < found->count; k++)
        if (found->queries[k] == operands[turned] && found->keys[k] == operands[!turned])
            return true;
    if (found->count == MOST_CHAINED)
        return false;
    found->queries[found->count] = operands[turned];
    found->keys[found->count++] = operands[!turned];
    return true;
}

/* x or its transpose, over chained matmuls. (q k^T)^T is k q^T, so only the tree's other leaves are transposed. */
static Value recomputed(Builder *b, const Recogniser *recogniser, const Chain *chain, Value x, bool turned)
{
    Value *operands = x->operands.items, copies[3];
    if (!tree_size(recogniser, x))
        return as_rows(b, chain->group, transposed_if(b, x, turned));
    if (x->op == OP_VIEW)
        return recomputed(b, recogniser, chain, operands[0], !turned);
    if (x->op == OP_MATMUL)
        return chained_product(b, chain, operands[turned], operands[!turned]);
    for (int k = 0; k < x->operands.count; k++)
        copies[k] = recomputed(b, recogniser, chain, operands[k], turned);
    return ir_rebuild(b, x, copies);
}

static Value chain_recomputed(Builder *b, const Recogniser *recogniser, Value node, const Value *operands)
{
    Products products = {0};
    Value value = operands[1];
    bool chains = find_products(recogniser, operands[0], false, &products) && products.count;
    for (int k = 0; k < products.count; k++)
        chains = chains && can_chain(recogniser->rules, products.queries[k], value);
    if (!chains)
        return NULL;
    products.keys[products.count] = value;
    Chain chain = {recogniser->rules, .group = find_group(b, products.keys, products.count + 1), .dtype = value->dtype};
    Value weights = recomputed(b, recogniser, &chain, operands[0], false);
    return as_heads(b, chain.group, product_after(b, &chain, weights, value), node->shape);
}

static Value recognise(Builder *b, Value node, const Value *operands, void *context)
{
    Recogniser *recogniser = context;
    if (node->op == OP_ADD && (operands[0]->op == OP_LOG || operands[1]->op == OP_LOG))
        return fused_log_sum_exp(b, recogniser, node, operands);
    if (!is_plain_matmul(node) || node->matmul.recomputed)
        return note_tree(b, recogniser, node, operands);
    if (tree_size(recogniser, operands[0]))
        return chain_recomputed(b, recogniser, node, operands);
    return has_one_reader(recogniser, node->operands.items[0]) ? chain_two(b, recogniser, node, operands) : NULL;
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
