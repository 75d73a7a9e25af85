#include "ir/graph/graph.h"

static Graph *create_in(Arena *arena, Arena **owner, SymTable *table)
{
    Graph *graph = NEW(arena, Graph);
    *graph = (Graph){arena, owner, table, .body = NEW(arena, Block)};
    return graph;
}

Graph *graph_create(SymTable *table)
{
    return create_in(sym_table_arena(table), NULL, table);
}

Graph *graph_create_apart(SymTable *table)
{
    Arena **owner = arena_create_within(sym_table_arena(table));
    return create_in(*owner, owner, table);
}

void graph_release(Graph *graph)
{
    if (graph->owner)
        arena_release(graph->owner);
}

bool value_widens(Value node)
{
    return node->op == OP_CAST && node->dtype == DTYPE_F32 && dtype_is_half(node->operands.items[0]->dtype);
}

bool value_is_zero(Value value)
{
    return value->op == OP_CONSTANT && scalar_to_bits(value->constant, value->dtype) == 0;
}

int node_blocks(Value node, Block *blocks[2])
{
    int count = 0;
    if (node->op == OP_IF) {
        blocks[count++] = node->branch.when_true;
        blocks[count++] = node->branch.when_false;
    } else if (node->op == OP_LOOP) {
        if (node->loop.test)
            blocks[count++] = node->loop.test;
        blocks[count++] = node->loop.body;
    }
    return count;
}

bool node_is_barrier(Value node)
{
    /* A print or a call takes SSA values, which later work cannot change. */
    return value_class(node) == CLASS_CONTROL && node->op != OP_CALL && node->op != OP_PRINT && node->op != OP_KEEP;
}

const char *call_name(Arena *arena, const ExternalCall *call)
{
    static const char *const kinds[] = {"all_reduce", "all_gather", "reduce_scatter", "broadcast"};
    const Collective *collective = call->collective;
    if (!collective)
        return call->op->name;
    return arena_format(arena, "%s%s", kinds[collective->kind],
                        !collective->waits   ? " start"
                        : collective->starts ? ""
                                             : " wait");
}

ValueList node_results(Value node)
{
    switch (node->op) {
    case OP_IF: return node->branch.when_true->yields;
    case OP_LOOP: return node->operands;
    case OP_CALL: return node->call->results;
    default: return (ValueList){0};
    }
}

const IndexMap *node_map(Value node)
{
    if (node->op == OP_SCATTER)
        return &node->scatter.map;
    return value_class(node) == CLASS_MOVEMENT ? &node->map : NULL;
}

int node_index_count(Value node)
{
    if (node->op == OP_SCATTER)
        return node->operands.count - 2;
    return node->op == OP_GATHER ? node->operands.count - 1 : 0;
}

static void list_nodes(Arena *arena, const Block *block, ValueList *nodes)
{
    FOR_EACH (node, block->nodes) {
        Block *inner[2];
        for (int k = 0, count = node_blocks(*node, inner); k < count; k++)
            list_nodes(arena, inner[k], nodes);
        PUSH(arena, *nodes, *node);
    }
}

ValueList graph_nodes(const Graph *graph)
{
    bool is_flat = true;
    FOR_EACH (node, graph->body->nodes)
        is_flat &= (*node)->op != OP_IF && (*node)->op != OP_LOOP;
    if (is_flat)
        return graph->body->nodes;
    ValueList nodes = {NEW_ARRAY(graph->arena, Value, graph->node_count), 0, graph->node_count};
    list_nodes(graph->arena, graph->body, &nodes);
    return nodes;
}

static bool block_has_op(const Block *block, Op op)
{
    FOR_EACH (node, block->nodes) {
        Block *inner[2];
        for (int k = 0, count = node_blocks(*node, inner); k < count; k++)
            if (block_has_op(inner[k], op))
                return true;
        if ((*node)->op == op)
            return true;
    }
    return false;
}

bool graph_has_op(const Graph *graph, Op op)
{
    return block_has_op(graph->body, op);
}

ValueList graph_results(const Graph *graph)
{
    ValueList results = {0};
    FOR_EACH (output, graph->outputs)
        PUSH(graph->arena, results, output->value);
    FOR_EACH (input, graph->inputs)
        if (input->update)
            PUSH(graph->arena, results, input->update);
    FOR_EACH (weight, graph->weights)
        if (weight->update)
            PUSH(graph->arena, results, weight->update);
    return results;
}

ValueList *graph_readers(const Graph *graph)
{
    Arena *arena = graph->arena;
    ValueList *readers = NEW_ARRAY(arena, ValueList, graph->node_count);
    ValueList nodes = graph_nodes(graph), results = graph_results(graph);
    FOR_EACH (node, nodes) {
        FOR_EACH (operand, (*node)->operands)
            PUSH(arena, readers[(*operand)->id], *node);
        Block *inner[2];
        for (int k = 0, count = node_blocks(*node, inner); k < count; k++)
            FOR_EACH (yield, inner[k]->yields)
                PUSH(arena, readers[(*yield)->id], NULL);
    }
    FOR_EACH (result, results)
        PUSH(arena, readers[(*result)->id], NULL);
    return readers;
}

bool matmul_accumulates(DType a, DType b, DType accumulator)
{
    bool are_small = dtype_is_integer(a) && dtype_bytes(a) < 4 && dtype_is_integer(b) && dtype_bytes(b) < 4;
    return (are_small && accumulator == DTYPE_I32) ||
           (a == b && op_accepts(OP_MATMUL, a) && !dtype_is_float8(a) && accumulator == dtype_widened(a));
}

static bool has_effect(Value node)
{
    Block *blocks[2];
    for (int k = node_blocks(node, blocks) - 1; k >= 0; k--)
        FOR_EACH (inner, blocks[k]->nodes)
            if (has_effect(*inner))
                return true;
    return node->op == OP_CHECK || op_table[node->op].properties & EFFECT;
}

static void mark(bool *live, ValueList values)
{
    FOR_EACH (value, values)
        live[(*value)->id] = true;
}

/* Users come after what they use, so one walk backwards finds everything. */
static void sweep(Block *block, bool *live)
{
    mark(live, block->yields);
    for (int n = block->nodes.count - 1; n >= 0; n--) {
        Value node = block->nodes.items[n];
        if (!live[node->id] && !has_effect(node))
            continue;
        live[node->id] = true;
        mark(live, node->operands);
        Block *blocks[2];
        for (int k = node_blocks(node, blocks) - 1; k >= 0; k--)
            sweep(blocks[k], live);
    }
    int kept = 0;
    FOR_EACH (node, block->nodes) {
        if (live[(*node)->id])
            block->nodes.items[kept++] = *node;
        else
            (*node)->block = NULL; /* so that no builder reuses it */
    }
    block->nodes.count = kept;
}

void graph_remove_dead(Graph *graph)
{
    bool *live = NEW_ARRAY(graph->arena, bool, graph->node_count);
    FOR_EACH (input, graph->inputs)
        live[input->value->id] = true;
    FOR_EACH (weight, graph->weights)
        live[weight->value->id] = true;
    mark(live, graph_results(graph));
    sweep(graph->body, live);
}

void graph_remove_unused_weights(Graph *graph)
{
    const ValueList *readers = graph_readers(graph);
    bool *unused = NEW_ARRAY(graph->arena, bool, graph->node_count);
    int kept = 0;
    FOR_EACH (weight, graph->weights) {
        unused[weight->value->id] = !weight->update && !readers[weight->value->id].count;
        if (!unused[weight->value->id]) {
            weight->value->position = kept;
            graph->weights.items[kept++] = *weight;
        }
    }
    graph->weights.count = kept;
    kept = 0;
    FOR_EACH (node, graph->body->nodes)
        if (!unused[(*node)->id])
            graph->body->nodes.items[kept++] = *node;
    graph->body->nodes.count = kept;
}

StringList graph_guard_texts(Arena *arena, const Graph *graph)
{
    StringList texts = {0};
    Map seen = {0};
    FOR_EACH (guard, graph->guards) {
        const char *text = guard->text ? guard->text : sym_string(guard->condition);
        void **slot = map_slot_string(arena, &seen, text);
        if (!*slot)
            PUSH(arena, texts, text);
        *slot = (void *)text;
    }
    return texts;
}
