/* Copies a graph node for node to another table of expressions, or copies its interface. */
#include "ir/graph/graph.h"
#include "ir/sym/transfer.h"

typedef struct {
    Graph *graph;
    Value *copies; /* by the original's id */
} Cloner;

static void take_over(const Cloner *c, Sym *expression)
{
    *expression = sym_in_clone(c->graph->table, *expression);
}

static Sym *clone_syms(const Cloner *c, Arena *arena, const Sym *originals, int count)
{
    Sym *copies = COPY_ARRAY(arena, Sym, originals, count);
    for (int k = 0; k < count; k++)
        take_over(c, &copies[k]);
    return copies;
}

static Value copy_of(const Cloner *c, Value original)
{
    return original ? c->copies[original->id] : NULL;
}

static ValueList copies_of(const Cloner *c, ValueList originals)
{
    ValueList copies = {NEW_ARRAY(c->graph->arena, Value, originals.count), originals.count, originals.count};
    for (int k = 0; k < copies.count; k++)
        copies.items[k] = copy_of(c, originals.items[k]);
    return copies;
}

static Value clone_type(const Cloner *c, Arena *arena, Value original)
{
    Value node = COPY_ARRAY(arena, Node, original, 1);
    node->shape.sizes = clone_syms(c, arena, node->shape.sizes, node->shape.rank);
    return node;
}

/* Later copies of the graph share it. */
static const ExternalCall *clone_call(const Cloner *c, const ExternalCall *original)
{
    Arena *arena = sym_table_arena(c->graph->table);
    ExternalCall *call = COPY_ARRAY(arena, ExternalCall, original, 1);
    call->integers.items = clone_syms(c, arena, call->integers.items, call->integers.count);
    call->results = (ValueList){0};
    FOR_EACH (result, original->results)
        PUSH(arena, call->results, clone_type(c, arena, *result));
    return call;
}

static Block *clone_block(const Cloner *c, const Block *original, Block *parent);

static Value clone_node(const Cloner *c, Value original, Block *block)
{
    Arena *arena = c->graph->arena;
    Value node = c->copies[original->id] = clone_type(c, arena, original);
    node->id = c->graph->node_count++;
    node->block = block;
    node->operands = copies_of(c, node->operands);
    if (node_map(node)) {
        IndexMap *map = node->op == OP_SCATTER ? &node->scatter.map : &node->map;
        map->coordinates = clone_syms(c, arena, map->coordinates, node->operands.items[0]->shape.rank);
        map->data_extents = clone_syms(c, arena, map->data_extents, node_index_count(node));
        take_over(c, &map->valid);
    }
    switch (node->op) {
    case OP_INDEX:
    case OP_READ: take_over(c, &node->expression); break;
    case OP_ASSERT: take_over(c, &node->check.condition); break;
    case OP_CALL: node->call = clone_call(c, node->call); break;
    case OP_IF:
        take_over(c, &node->branch.condition);
        node->branch.when_true = clone_block(c, node->branch.when_true, block);
        node->branch.when_false = clone_block(c, node->branch.when_false, block);
        break;
    case OP_LOOP:
        take_over(c, &node->loop.counter);
        take_over(c, &node->loop.trips);
        take_over(c, &node->loop.condition);
        FOR_EACH (carried, original->loop.carried)
            clone_node(c, *carried, block);
        node->loop.carried = copies_of(c, node->loop.carried);
        node->loop.test = node->loop.test ? clone_block(c, node->loop.test, block) : NULL;
        node->loop.body = clone_block(c, node->loop.body, block);
        break;
    default: break;
    }
    return node;
}

static Block *clone_block(const Cloner *c, const Block *original, Block *parent)
{
    Block *block = NEW(c->graph->arena, Block);
    block->parent = parent;
    FOR_EACH (node, original->nodes)
        clone_node(c, *node, block);
    block->nodes = copies_of(c, original->nodes);
    block->yields = copies_of(c, original->yields);
    return block;
}

static Value type_alone(Arena *arena, Value original)
{
    Node type = {original->op, .dtype = original->dtype,
                 .shape = shape_create(arena, original->shape.sizes, original->shape.rank)};
    return COPY_ARRAY(arena, Node, &type, 1);
}

Graph *graph_interface(const Graph *original)
{
    Graph *graph = graph_create(original->table);
    Arena *arena = graph->arena;
    COPY_LIST(arena, graph->inputs, original->inputs);
    COPY_LIST(arena, graph->weights, original->weights);
    COPY_LIST(arena, graph->outputs, original->outputs);
    COPY_LIST(arena, graph->symbols, original->symbols);
    COPY_LIST(arena, graph->guards, original->guards);
    FOR_EACH (input, graph->inputs) {
        input->value = type_alone(arena, input->value);
        input->update = input->update ? input->value : NULL;
    }
    FOR_EACH (weight, graph->weights) {
        weight->value = type_alone(arena, weight->value);
        weight->update = weight->update ? weight->value : NULL;
    }
    FOR_EACH (output, graph->outputs)
        output->value = type_alone(arena, output->value);
    return graph;
}

Graph *graph_clone(const Graph *original, SymTable *clone)
{
    Graph *graph = graph_create_apart(clone);
    Arena *arena = graph->arena;
    Cloner c = {graph, NEW_ARRAY(arena, Value, original->node_count)};
    graph->body = clone_block(&c, original->body, NULL);
    FOR_EACH (item, original->inputs) {
        GraphInput input = *item;
        input.value = copy_of(&c, input.value);
        input.update = copy_of(&c, input.update);
        take_over(&c, &input.scalar);
        PUSH(arena, graph->inputs, input);
    }
    FOR_EACH (weight, original->weights)
        PUSH(arena, graph->weights,
             (GraphWeight){weight->source, copy_of(&c, weight->value), copy_of(&c, weight->update), weight->shared});
    FOR_EACH (output, original->outputs)
        PUSH(arena, graph->outputs,
             (GraphOutput){output->name, copy_of(&c, output->value), output->label, output->is_complex});
    FOR_EACH (symbol, original->symbols)
        PUSH(arena, graph->symbols, sym_in_clone(clone, *symbol));
    FOR_EACH (guard, original->guards)
        PUSH(arena, graph->guards, (Guard){sym_in_clone(clone, guard->condition), guard->text});
    return graph;
}
