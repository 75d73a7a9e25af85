/* Forward-mode differentiation of the nodes that were built within a jvp. Each tangent is put right after its node, so
 * a loop or a branch only gains results, and nothing is computed twice. Tangents that nobody reads are dead. */
#include "passes/decompose/transforms/transform.h"

/* A mark is a copy whose position, counted from 1, is its place in the decomposer's list. */
Value marked(Builder *b, Value x, Mark mark)
{
    Decomposer *decomposer = decomposer_of(b);
    PUSH(b->arena, decomposer->marks, COPY_ARRAY(b->arena, Mark, &mark, 1));
    if (x->op == OP_UNDEFINED)
        x = zeros_of(b, x->dtype, x->shape);
    Node node = {OP_COPY,
                 b->graph->node_count++,
                 x->dtype,
                 .shape = x->shape,
                 .block = b->block,
                 .origin = b->origin,
                 .position = decomposer->marks.count};
    PUSH(b->arena, node.operands, x);
    PUSH(b->arena, b->block->nodes, COPY_ARRAY(b->arena, Node, &node, 1));
    return LAST(b->block->nodes);
}

static bool is_mark(Value value)
{
    return value->op == OP_COPY && value->position;
}

const Mark *mark_of(Builder *b, Value value)
{
    return is_mark(value) ? decomposer_of(b)->marks.items[value->position - 1] : NULL;
}

static Value drop_mark(Builder *b, Value node, const Value *operands, void *context)
{
    (void)b;
    (void)context;
    return is_mark(node) ? operands[0] : NULL;
}

Graph *without_marks(const Decomposer *decomposer)
{
    Builder *b = decomposer->b;
    return decomposer->marks.count ? graph_rewrite(b->graph, drop_mark, NULL, b->diagnostics) : b->graph;
}

typedef struct {
    Value value;   /* NULL for zero */
    Value unknown; /* the node whose derivative would be needed; for integers, one that took the bits of a float */
} Tangent;

typedef struct {
    Builder *b;
    Transform *jvp;
} Differentiator;

static Tangent find_tangent(const Differentiator *d, Value node)
{
    const Tangent *tangent = map_find(&d->jvp->tangents, &node->id, sizeof node->id);
    return tangent ? *tangent : (Tangent){0};
}

static void set_tangent(const Differentiator *d, Value node, Tangent tangent)
{
    if (tangent.value || tangent.unknown)
        *map_slot(d->b->arena, &d->jvp->tangents, &node->id, sizeof node->id) =
            COPY_ARRAY(d->b->arena, Tangent, &tangent, 1);
}

static Value tangent_or_zeros(const Differentiator *d, Value node)
{
    Value tangent = find_tangent(d, node).value;
    return tangent ? tangent : zeros_of(d->b, node->dtype, node->shape);
}

static Tangent tangent_of_primitive(const Differentiator *d, Value node)
{
    const Mark *mark = mark_of(d->b, node);
    if (mark && (!mark->jvp || mark->jvp == d->jvp))
        return (Tangent){mark->tangent};
    if (node->dtype == DTYPE_BOOL && node->op != OP_CALL)
        return (Tangent){0};
    Value tangents[node->operands.count + 1];
    bool any = false, known = false;
    for (int k = 0; k < node->operands.count; k++) {
        Tangent tangent = find_tangent(d, node->operands.items[k]);
        bool is_index = k >= node->operands.count - node_index_count(node);
        if (tangent.unknown && !is_index)
            return tangent;
        any |= (tangents[k] = tangent.value) != NULL;
    }
    if (!any || (node->op == OP_CAST && !dtype_is_float(node->dtype)))
        return (Tangent){0};
    Value tangent = mark ? tangents[0] : primitive_tangent(d->b, node, tangents, &known);
    return (Tangent){tangent, mark || known ? NULL : node};
}

/* ---- Regions ---- */

static void differentiate(const Differentiator *d, Block *block, int first);

static bool reads_duals(const Differentiator *d, ValueList values)
{
    FOR_EACH (value, values) {
        Tangent tangent = find_tangent(d, *value);
        if (tangent.value || tangent.unknown)
            return true;
    }
    return false;
}

static bool region_reads_duals(const Differentiator *d, Value node)
{
    bool reads = reads_duals(d, node->operands);
    Block *blocks[2];
    for (int k = node_blocks(node, blocks) - 1; k >= 0 && !reads; k--) {
        reads = reads_duals(d, blocks[k]->yields);
        FOR_EACH (inner, blocks[k]->nodes)
            reads = reads || region_reads_duals(d, *inner);
    }
    return reads;
}

/* Gives the first node that one of the block's results has no derivative for. */
static Value extend_block(const Differentiator *d, Block *block)
{
    Builder *b = d->b;
    Block *outer = b->block;
    Value unknown = NULL;
    differentiate(d, block, 0);
    b->block = block;
    for (int k = 0, count = block->yields.count; k < count; k++) {
        Value yield = block->yields.items[k], lacking = find_tangent(d, yield).unknown;
        unknown = unknown ? unknown : lacking;
        if (dtype_is_float(yield->dtype))
            PUSH(b->arena, block->yields, tangent_or_zeros(d, yield));
    }
    b->block = outer;
    return unknown;
}

/* The tangents of its float results follow all its own results, in their order. */
static void differentiate_region(const Differentiator *d, Value node)
{
    Builder *b = d->b;
    int count = node_results(node).count;
    Value unknown = NULL;
    for (int k = 0; node->op == OP_LOOP && k < count; k++) {
        Value initial = node->operands.items[k];
        unknown = unknown ? unknown : find_tangent(d, initial).unknown;
        if (!dtype_is_float(initial->dtype))
            continue;
        PUSH(b->arena, node->operands, tangent_or_zeros(d, initial));
        PUSH(b->arena, node->loop.carried, ir_carried(b, initial, node->loop.carried.count));
        set_tangent(d, node->loop.carried.items[k], (Tangent){LAST(node->loop.carried)});
    }
    Block *blocks[2];
    for (int k = 0, block_count = node_blocks(node, blocks); k < block_count; k++) {
        Value lacking = extend_block(d, blocks[k]);
        unknown = unknown ? unknown : lacking;
    }
    node->block = b->block;
    PUSH(b->arena, b->block->nodes, node);

    Tangent *results = NEW_ARRAY(b->arena, Tangent, count);
    for (int k = 0, next = count; k < count; k++) {
        bool is_float = dtype_is_float(node_results(node).items[k]->dtype);
        Value tangent = is_float ? ir_result(b, node, next++) : NULL;
        results[k] = unknown ? (Tangent){NULL, unknown} : (Tangent){tangent};
    }
    *map_slot(b->arena, &d->jvp->tangents, &node, sizeof node) = results;
}

static void differentiate(const Differentiator *d, Block *block, int first)
{
    Builder *b = d->b;
    Block *outer = b->block;
    int count = block->nodes.count - first;
    const Value *nodes = COPY_ARRAY(b->arena, Value, block->nodes.items + first, count);
    for (int n = 0; n < count; n++)
        nodes[n]->block = NULL; /* so that no tangent reuses a node that comes after it */
    block->nodes.count = first;
    b->block = block;
    for (int n = 0; n < count; n++) {
        Value node = nodes[n];
        b->origin = node->origin;
        bool is_region = node->op == OP_IF || node->op == OP_LOOP;
        if (is_region && region_reads_duals(d, node)) {
            differentiate_region(d, node);
            continue;
        }
        node->block = block;
        PUSH(b->arena, block->nodes, node);
        const Tangent *results =
            node->op == OP_RESULT ? map_find(&d->jvp->tangents, (const void *)node->operands.items, sizeof node) : NULL;
        if (results)
            set_tangent(d, node, results[node->position]);
        else if (!is_region)
            set_tangent(d, node, tangent_of_primitive(d, node));
    }
    b->block = outer;
}

Value tangent_of(Builder *b, Transform *jvp, Value x)
{
    const Differentiator d = {b, jvp};
    const SourceNode *origin = b->origin;
    differentiate(&d, b->block, jvp->differentiated);
    jvp->differentiated = b->block->nodes.count;
    b->origin = origin;
    Tangent tangent = find_tangent(&d, x);
    if (tangent.unknown && dtype_is_float(x->dtype)) {
        const SourceNode *culprit = tangent.unknown->origin;
        fail(b, "needs the forward derivative of '%s' (%s), which is not supported",
             culprit ? source_node_name(culprit) : "an op", culprit ? culprit->target : "unknown");
    }
    return tangent.value;
}
