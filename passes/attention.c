/* Recognises softmax(f(query key^T)) value, whether it was one ATen op or written by hand, for any elementwise f. */
#include "ir/builder/builder.h"
#include "passes/passes.h"

enum { LONGEST_CHAIN = 16 }; /* of elementwise nodes between the first product and the softmax */

typedef struct {
    const Target *target;
    const ValueList *readers; /* by the original's id */
} Recogniser;

/* Whether the target has a schedule that beats the separate kernels. */
static bool suits(const Target *target, Value query, Value value)
{
    if (target->device == DEVICE_CPU) {
        /* Packing the keys and values pays only with several queries. A free count is often more than its example. */
        Sym rows = query->shape.sizes[query->shape.rank - 2];
        return sym_typical(rows) > (sym_is_constant(rows) ? 12 : 4) && query->shape.rank < MAXIMUM_RANK &&
               value->shape.sizes[value->shape.rank - 1]->range.maximum > 1;
    }
    /* A thread's share of a head lives in its registers, and an empty or single key leaves nothing to fuse. */
    int64_t largest_head = dtype_is_half(query->dtype) ? 256 : 128;
    Sym depth = query->shape.sizes[query->shape.rank - 1], columns = value->shape.sizes[value->shape.rank - 2];
    return depth->range.maximum <= largest_head && columns->range.maximum <= largest_head &&
           value->shape.sizes[value->shape.rank - 1]->range.maximum > 1;
}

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

static bool is_plain_product(Value x)
{
    return x->op == OP_MATMUL && x->dtype == DTYPE_F32 && x->matmul.k_rank == 1 &&
           x->shape.rank == x->matmul.batch_rank + 2;
}

/* x with the first product found beneath it replaced by a score; NULL if there is none. */
static Value with_score(Builder *b, Value x, Value *product, int *budget)
{
    if (is_plain_product(x) && (!*product || *product == x)) {
        *product = x;
        return ir_score(b, x->shape);
    }
    if (value_class(x) != CLASS_ELEMENTWISE || x->op == OP_CHECK || x->op == OP_COPY || x->op == OP_APPLY ||
        --*budget < 0)
        return NULL;
    Value operands[3];
    bool found = false;
    for (int k = 0; k < x->operands.count; k++) {
        Value replaced = with_score(b, x->operands.items[k], product, budget);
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

static Value recognise(Builder *b, Value node, const Value *operands, void *context)
{
    const Recogniser *recogniser = context;
    if (!is_plain_product(node) || !has_one_reader(recogniser, node->operands.items[0]))
        return NULL;
    bool masked = false;
    Value logits = softmax_operand(b, without_roundings(operands[0]), &masked), product = NULL;
    Value scores = logits ? with_score(b, logits, &product, &(int){LONGEST_CHAIN}) : NULL;
    if (!scores)
        return NULL;
    Value query = product->operands.items[0], key = product->operands.items[1], value = operands[1];
    if (query->dtype != value->dtype || sym_is(query->shape.sizes[query->shape.rank - 1], 1) ||
        !suits(recogniser->target, query, value))
        return NULL;
    return ir_attention(b, query, key, value, scores, masked);
}

Graph *fuse_attention(const Graph *graph, const Target *target, Diagnostics *diagnostics)
{
    Recogniser recogniser = {target, graph_readers(graph)};
    return graph_rewrite(graph, recognise, &recogniser, diagnostics);
}
