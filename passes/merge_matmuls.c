/* Merges the matmuls of one tensor with several frozen matrices, as a layer's query, key and value are, into one with
 * the matrices side by side. Each result is a slice of that one's, and keeps its own epilogue. Quantized matrices
 * stay so: their codes lie side by side, and so do their scales. */
#include "ir/builder/quantized.h"
#include "passes/pass.h"

enum {
    LARGEST_WEIGHT = 48, /* in nodes */
    MOST_MERGED = 8,
    COLUMN_MULTIPLE = 8, /* keeps every slice aligned */
};

typedef struct {
    Value matmuls[MOST_MERGED];
    int count;
    uint64_t recipe;
    bool was_tried;
    Value merged; /* in the copy; NULL if the matrices turn out to differ in form */
} Family;

typedef struct {
    Family **families; /* by id */
    const ValueList *readers;
} Merger;

/* Whether x is so little work on weights that it can be built again ahead of its place. `recipe` tells apart those
 * whose arithmetic differs. */
static bool is_simple_weight(Value x, int *budget, uint64_t *recipe)
{
    if (x->op != OP_VIEW)
        *recipe = (*recipe * OP_COUNT + x->op) * DTYPE_COUNT + x->dtype;
    bool is_simple = x->op == OP_WEIGHT || x->op == OP_VIEW || value_class(x) == CLASS_GENERATOR ||
                     (value_class(x) == CLASS_ELEMENTWISE && op_table[x->op].cost == 1);
    FOR_EACH (operand, x->operands)
        is_simple = is_simple && --*budget >= 0 && is_simple_weight(*operand, budget, recipe);
    return is_simple;
}

static Value rebuilt_weight(Builder *b, Value x)
{
    if (x->op == OP_WEIGHT)
        return b->graph->weights.items[x->position].value;
    Value operands[MAXIMUM_ELEMENT_ARGUMENTS];
    for (int k = 0; k < x->operands.count; k++)
        operands[k] = rebuilt_weight(b, x->operands.items[k]);
    return ir_rebuild(b, x, operands);
}

/* x[n, k / length] */
static Value spread_over_blocks(Builder *b, Value x, Sym k, Sym length)
{
    Shape shape = shape_with_size(b->arena, x->shape, 1, k);
    return ir_view(b, x, shape, (Sym[]){sym_index(0, shape.sizes[0]), sym_divide(sym_index(1, k), length)});
}

/* Scales or zero points, with one for each block. NULL if that is not how they repeat. */
static Value joined_parameters(Builder *b, const Value *pieces, int count, int64_t block)
{
    Sym k = pieces[0]->shape.sizes[1], length = is_uniform(pieces[0], 1) ? k : ir_size(b, block ? block : 1);
    Value compact[MOST_MERGED];
    for (int e = 0; e < count; e++) {
        compact[e] = ir_slice(b, pieces[e], 1, ir_size(b, 0), sym_divide(k, length), length);
        if (sym_is(length, 1) || spread_over_blocks(b, compact[e], k, length) != pieces[e])
            return NULL;
    }
    return spread_over_blocks(b, ir_copy(b, ir_concat(b, compact, count, 0)), k, length);
}

/* The arithmetic that the pieces share, on their joined values; or NULL. */
static Value joined_narrow(Builder *b, const Value *pieces, int count, int64_t block)
{
    Value ops[MOST_MERGED], parts[MOST_MERGED], operands[2], first = pieces[0];
    bool is_constant = true;
    for (int e = 0; e < count; e++) {
        ops[e] = op_after_view(b, pieces[e]);
        if (pieces[e]->dtype != first->dtype || !ops[e] != !ops[0] || (ops[e] && ops[e]->op != ops[0]->op) ||
            is_nibbles(pieces[e]) != is_nibbles(first))
            return NULL;
        is_constant &= pieces[e]->op == OP_CONSTANT && pieces[e]->constant.integer == first->constant.integer;
    }
    if (is_constant)
        return ir_constant(b, first->dtype, SCALAR_SHAPE, first->constant);
    if (!ops[0] && (first->op == OP_CONSTANT || is_repeated(first)))
        return joined_parameters(b, pieces, count, block);
    if (!ops[0]) {
        Value codes = ir_copy(b, ir_concat(b, pieces, count, 0));
        return is_nibbles(first) ? ir_nibbles(b, codes) : codes;
    }
    for (int k = 0; k < ops[0]->operands.count; k++) {
        for (int e = 0; e < count; e++)
            parts[e] = ops[e]->operands.items[k];
        if (!(operands[k] = joined_narrow(b, parts, count, block)))
            return NULL;
    }
    return ir_rebuild(b, ops[0], operands);
}

static Value joined_matrices(Builder *b, const Family *family)
{
    Value pieces[MOST_MERGED] = {0};
    for (int k = 0; k < family->count; k++)
        pieces[k] = rebuilt_weight(b, family->matmuls[k]->operands.items[1]);
    return narrow_source(b, pieces[0]) ? joined_narrow(b, pieces, family->count, block_length(b, pieces[0]))
                                       : ir_copy(b, ir_concat(b, pieces, family->count, 0));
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
        uint64_t recipe = node->op == OP_MATMUL ? node->matmul.rounds_a + 2U * node->matmul.keeps_f32 : 0;
        if (node->op != OP_MATMUL || node->matmul.batch_rank || node->matmul.k_rank != 1 || node->matmul.chained ||
            node->matmul.computes[0] || partners[node->id] || !frozen[node->operands.items[1]->id] ||
            !is_simple_weight(node->operands.items[1], &(int){LARGEST_WEIGHT}, &recipe) ||
            columns_of(node)->value % COLUMN_MULTIPLE || is_tied(readers, node->operands.items[1]))
            continue;
        Family **family = &latest[node->operands.items[0]->id];
        if (!*family || (*family)->count == MOST_MERGED || (*family)->matmuls[0]->block != node->block ||
            (*family)->matmuls[0]->dtype != node->dtype || (*family)->recipe != recipe)
            *family = COPY_ARRAY(graph->arena, Family, &(Family){.recipe = recipe}, 1);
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
    Value matrix = family->was_tried ? NULL : joined_matrices(b, family);
    family->was_tried = true;
    if (matrix)
        family->merged = ir_unary(b, OP_SPLIT, ir_matmul_as(b, operands[0], matrix, node->matmul, node->dtype));
    if (!family->merged)
        return NULL;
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
