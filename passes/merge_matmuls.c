/* Merges the matmuls of one tensor with several frozen matrices, as a layer's query, key and value are, into one with
 * the matrices side by side. Each result is a slice of that one's, and keeps its own epilogue. */
#include "ir/builder/builder.h"
#include "passes/pass.h"

enum {
    DEEPEST_WEIGHT = 6, /* under views and casts */
    MOST_MERGED = 8,
    COLUMN_MULTIPLE = 8, /* keeps every slice aligned */
};

typedef struct {
    Value matmuls[MOST_MERGED];
    int count;
    Value merged; /* in the copy */
} Family;

typedef struct {
    Family **families; /* by id */
    const ValueList *readers;
} Merger;

/* So little that it can be built again ahead of its place. */
static bool is_plain_weight(Value x)
{
    for (int depth = 0; depth < DEEPEST_WEIGHT &&
                        (x->op == OP_VIEW || (x->op == OP_CAST && dtype_is_float(x->operands.items[0]->dtype)));
         depth++)
        x = x->operands.items[0];
    return x->op == OP_WEIGHT;
}

static Value rebuilt_weight(Builder *b, Value x)
{
    if (x->op == OP_WEIGHT)
        return b->graph->weights.items[x->position].value;
    Value operand = rebuilt_weight(b, x->operands.items[0]);
    return ir_rebuild(b, x, &operand);
}

static Sym columns_of(Value x)
{
    return x->shape.sizes[x->shape.rank - 1];
}

/* An embedding reads the table that its matmul does, and would need a copy of its own beside a merged one. */
static bool is_tied(const ValueList *readers, Value weight)
{
    FOR_EACH (reader, readers[weight->id])
        if (*reader && (*reader)->op == OP_GATHER)
            return true;
    return false;
}

/* Whether any has two members. A gated layer's matmuls stay apart, since one epilogue reads both. */
static bool find_families(const Graph *graph, const ValueList *readers, Family **families)
{
    const bool *frozen = find_frozen(graph);
    const Value *partners = find_gate_partners(graph);
    Family **latest = NEW_ARRAY(graph->arena, Family *, graph->node_count); /* by the id of the shared tensor */
    bool found = false;
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (item, nodes) {
        Value node = *item;
        if (node->op != OP_MATMUL || node->matmul.batch_rank || node->matmul.k_rank != 1 || node->matmul.chained ||
            node->matmul.computes[0] || partners[node->id] || !frozen[node->operands.items[1]->id] ||
            !is_plain_weight(node->operands.items[1]) || columns_of(node)->value % COLUMN_MULTIPLE ||
            is_tied(readers, node->operands.items[1]))
            continue;
        Family **family = &latest[node->operands.items[0]->id];
        if (!*family || (*family)->count == MOST_MERGED || (*family)->matmuls[0]->block != node->block ||
            (*family)->matmuls[0]->dtype != node->dtype)
            *family = NEW(graph->arena, Family);
        (*family)->matmuls[(*family)->count++] = node;
        families[node->id] = *family;
        found |= (*family)->count > 1;
    }
    return found;
}

static Value merge_node(Builder *b, Value node, const Value *operands, void *context)
{
    const Merger *merger = context;
    Family *family = merger->families[node->id];
    if (!family || family->count == 1)
        return NULL;
    if (!family->merged) {
        Value pieces[MOST_MERGED];
        for (int k = 0; k < family->count; k++)
            pieces[k] = rebuilt_weight(b, family->matmuls[k]->operands.items[1]);
        Value matrix = ir_copy(b, ir_concat(b, pieces, family->count, 0));
        family->merged = ir_unary(b, OP_SPLIT, ir_matmul_as(b, operands[0], matrix, node->matmul, node->dtype));
    }
    Sym start = ir_size(b, 0);
    for (int k = 0; family->matmuls[k] != node; k++)
        start = sym_add(start, columns_of(family->matmuls[k]));
    Value slice = ir_slice(b, family->merged, node->shape.rank - 1, start, columns_of(node), ir_size(b, 1));
    /* A further view would hide that it is a slice. */
    FOR_EACH (reader, merger->readers[node->id])
        if (*reader && (*reader)->op == OP_VIEW)
            return ir_copy(b, slice);
    return slice;
}

bool pass_merge_matmuls(Unit *unit)
{
    const Graph *graph = unit->graph;
    Merger merger = {NEW_ARRAY(graph->arena, Family *, graph->node_count), graph_readers(graph)};
    if (!find_families(graph, merger.readers, merger.families))
        return true;
    unit->graph = graph_rewrite(graph, merge_node, &merger, unit->diagnostics);
    return unit->graph;
}
