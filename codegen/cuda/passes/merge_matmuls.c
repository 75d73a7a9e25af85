/* Merges products of one tensor with several frozen matrices, as a layer's query, key and value are, into one product
 * with the matrices side by side. Their epilogues must match, since a slice of a product cannot take one of its own. */
#include "passes/layout/operands.h"
#include "passes/passes.h"

enum {
    LONGEST_EPILOGUE = 8,
    DEEPEST_SEARCH = 6, /* through views and casts */
    MOST_SIBLINGS = 8,
    COLUMN_MULTIPLE = 8, /* keeps every slice aligned */
};

/* A contraction, then the elementwise nodes that each alone read the one before. */
typedef struct {
    Value nodes[LONGEST_EPILOGUE];
    int length;
} Chain;

typedef struct {
    Chain chains[MOST_SIBLINGS];
    int count;
    Value merged; /* in the copy */
} Family;

typedef struct {
    const Graph *graph;
    const bool *frozen;
    const ValueList *readers;
    Family **families; /* by the ids of a chain's first and last nodes */
} Merger;

/* A frozen weight under a few views and casts: so little that it can be built again ahead of its place. */
static bool is_plain_weight(const Merger *merger, Value x)
{
    for (int depth = 0; depth < DEEPEST_SEARCH && (x->op == OP_VIEW || x->op == OP_CAST); depth++)
        x = x->operands.items[0];
    return x->op == OP_WEIGHT && merger->frozen[x->id];
}

static bool is_bias(const Merger *merger, Value x)
{
    for (int d = 0; d < x->shape.rank - 1; d++)
        if (!sym_is(x->shape.sizes[d], 1) && !is_broadcast(x, d))
            return false;
    /* A row that a symbol picks may not be known, or checked, where the first sibling is. */
    for (int d = 0; x->op == OP_VIEW && d < x->operands.items[0]->shape.rank; d++)
        if (x->map.coordinates[d]->symbolic)
            return false;
    return reads_frozen(merger->frozen, x) && is_plain_weight(merger, x);
}

/* The position of the operand that is not the chain's own; -1 if there is none. */
static int bias_position(Value node, Value before)
{
    return node->operands.count == 1 ? -1 : node->operands.items[0] == before;
}

static bool continues_chain(const Merger *merger, Value node, Value before)
{
    if (!node || node->block != before->block)
        return false;
    if (node->op == OP_CAST)
        return dtype_is_half(node->dtype);
    return node->op == OP_ADD && is_bias(merger, node->operands.items[bias_position(node, before)]);
}

/* Whether some reader needs the value in memory, so that it is where fusion would have ended anyway. */
static bool is_stored(const Merger *merger, Value x, int depth)
{
    FOR_EACH (each, merger->readers[x->id]) {
        Value reader = *each;
        if (!reader)
            continue;
        if (reader->op == OP_MATMUL || reader->op == OP_ATTENTION || reader->op == OP_PAD)
            return true;
        if (reader->op == OP_VIEW &&
            shape_elements(merger->graph->table, reader->shape) != shape_elements(merger->graph->table, x->shape))
            return true;
        if (depth && (reader->op == OP_VIEW || reader->op == OP_CAST) && is_stored(merger, reader, depth - 1))
            return true;
    }
    return false;
}

static Sym column_count(Value x)
{
    return x->shape.sizes[x->shape.rank - 1];
}

static bool find_chain(const Merger *merger, Value product, Chain *chain)
{
    Value matrix = product->operands.items[1], last = product;
    if (product->matmul.batch_rank || product->matmul.k_rank != 1 || !merger->frozen[matrix->id] ||
        !is_plain_weight(merger, matrix) || column_count(product)->value % COLUMN_MULTIPLE)
        return false;
    *chain = (Chain){{product}, 1};
    while (chain->length < LONGEST_EPILOGUE && merger->readers[last->id].count == 1 &&
           continues_chain(merger, merger->readers[last->id].items[0], last))
        last = chain->nodes[chain->length++] = merger->readers[last->id].items[0];
    return last->dtype == matrix->dtype && is_stored(merger, last, DEEPEST_SEARCH);
}

static bool can_join(const Family *family, const Chain *chain)
{
    const Chain *first = family->chains;
    if (family->count == MOST_SIBLINGS || first->length != chain->length ||
        first->nodes[0]->block != chain->nodes[0]->block)
        return false;
    for (int k = 0; k < chain->length; k++)
        if (first->nodes[k]->op != chain->nodes[k]->op || first->nodes[k]->dtype != chain->nodes[k]->dtype)
            return false;
    return true;
}

/* Whether any has two members. */
static bool find_families(Merger *merger)
{
    Arena *arena = merger->graph->arena;
    Family **latest = NEW_ARRAY(arena, Family *, merger->graph->node_count); /* by the id of the shared tensor */
    bool found = false;
    ValueList nodes = graph_nodes(merger->graph);
    FOR_EACH (product, nodes) {
        Chain chain;
        if ((*product)->op != OP_MATMUL || !find_chain(merger, *product, &chain))
            continue;
        Family **family = &latest[(*product)->operands.items[0]->id];
        if (!*family || !can_join(*family, &chain))
            *family = NEW(arena, Family);
        (*family)->chains[(*family)->count++] = chain;
        merger->families[(*product)->id] = merger->families[chain.nodes[chain.length - 1]->id] = *family;
        found |= (*family)->count > 1;
    }
    return found;
}

static Value rebuilt_weight(Builder *b, Value x)
{
    if (x->op == OP_WEIGHT)
        return b->graph->weights.items[x->position].value;
    Value operand = rebuilt_weight(b, x->operands.items[0]);
    return ir_rebuild(b, x, &operand);
}

static Value first_row(Builder *b, Value x)
{
    Sym coordinates[MAXIMUM_RANK], columns = column_count(x);
    for (int d = 0; d < x->shape.rank; d++)
        coordinates[d] = d < x->shape.rank - 1 ? ir_size(b, 0) : sym_index(0, columns);
    return ir_view(b, x, ir_shape(b, &columns, 1), coordinates);
}

/* The frozen operands of the chains' nodes at one step, side by side. */
static Value joined_weights(Builder *b, const Family *family, int step)
{
    Value pieces[MOST_SIBLINGS];
    for (int k = 0; k < family->count; k++) {
        const Value *nodes = family->chains[k].nodes;
        Value piece =
            rebuilt_weight(b, nodes[step]->operands.items[step ? bias_position(nodes[step], nodes[step - 1]) : 1]);
        pieces[k] = step ? first_row(b, piece) : piece;
    }
    return ir_copy(b, ir_concat(b, pieces, family->count, 0));
}

static Value merged_chain(Builder *b, const Family *family, Value shared)
{
    const Chain *first = family->chains;
    Value x = ir_matmul(b, shared, joined_weights(b, family, 0), 0, 1);
    for (int step = 1; step < first->length; step++) {
        Value node = first->nodes[step];
        x = node->op == OP_CAST ? ir_cast(b, x, node->dtype) : ir_add(b, x, joined_weights(b, family, step));
    }
    return x;
}

static Value merge_node(Builder *b, Value node, const Value *operands, void *context)
{
    const Merger *merger = context;
    Family *family = merger->families[node->id];
    if (!family || family->count == 1)
        return NULL;
    if (node == family->chains[0].nodes[0])
        family->merged = merged_chain(b, family, operands[0]);
    Sym start = ir_size(b, 0);
    for (const Chain *chain = family->chains; chain < family->chains + family->count; chain++) {
        if (node == chain->nodes[chain->length - 1])
            return ir_slice(b, family->merged, node->shape.rank - 1, start, column_count(node), ir_size(b, 1));
        start = sym_add(start, column_count(chain->nodes[0]));
    }
    return NULL;
}

const Graph *merge_sibling_products(const Graph *graph, Diagnostics *diagnostics)
{
    Merger merger = {graph, find_frozen(graph), graph_readers(graph),
                     NEW_ARRAY(graph->arena, Family *, graph->node_count)};
    return find_families(&merger) ? graph_rewrite(graph, merge_node, &merger, diagnostics) : graph;
}
