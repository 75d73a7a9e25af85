/* Adds a first dimension to the primitives that depend on an example. */
#include "passes/decompose/transforms/transform.h"

struct Batching {
    Builder *b;
    Sym size;
    int first_id, count;
    bool *differs; /* by id, from the first */
    Value *copies;
};

Batching *batching_create(Builder *b, Sym size, int first_id)
{
    int count = b->graph->node_count - first_id;
    Batching batching = {b, size, first_id, count, NEW_ARRAY(b->arena, bool, count), NEW_ARRAY(b->arena, Value, count)};
    return COPY_ARRAY(b->arena, Batching, &batching, 1);
}

void batching_bind(Batching *batching, Value placeholder, Value batch)
{
    batching->differs[placeholder->id - batching->first_id] = true;
    batching->copies[placeholder->id - batching->first_id] = batch;
}

bool differs_by_example(const Batching *batching, Value value)
{
    return value->id >= batching->first_id && batching->differs[value->id - batching->first_id];
}

Value for_any_example(const Batching *batching, Value value)
{
    Value copy = value->id >= batching->first_id ? batching->copies[value->id - batching->first_id] : NULL;
    return copy ? copy : value;
}

static Shape batch_shape(const Batching *batching, Shape shape)
{
    Domain domain = {0};
    domain_add(batching->b, &domain, batching->size);
    domain_add_range(batching->b, &domain, shape, 0, shape.rank, NULL);
    return domain_shape(batching->b, &domain);
}

Value for_all_examples(Batching *batching, Value value)
{
    return ir_broadcast(batching->b, for_any_example(batching, value), batch_shape(batching, value->shape));
}

/* ---- Which nodes differ ---- */

static bool takes_batch(Value node)
{
    switch (node->op) {
    case OP_MATMUL: return !node->matmul.block_rank;
    case OP_VIEW:
    case OP_PAD:
    case OP_GATHER:
    case OP_SCATTER:
    case OP_REDUCE:
    case OP_SCAN:
    case OP_SORT:
    case OP_IF:
    case OP_LOOP:
    case OP_RESULT:
    case OP_KEEP: return true;
    default: return value_class(node) == CLASS_ELEMENTWISE;
    }
}

static bool any_differs(const Batching *batching, ValueList values)
{
    FOR_EACH (value, values)
        if (differs_by_example(batching, *value))
            return true;
    return false;
}

/* A region's results and carried values all differ if one does. */
static bool analyse_node(Batching *batching, Value node)
{
    bool *differs = &batching->differs[node->id - batching->first_id];
    *differs = any_differs(batching, node->operands);
    Block *blocks[2];
    int count = node_blocks(node, blocks);
    for (bool again = count > 0; again;) {
        bool before = *differs;
        for (int k = 0; node->op == OP_LOOP && k < node->loop.carried.count; k++)
            batching->differs[node->loop.carried.items[k]->id - batching->first_id] = before;
        for (int k = 0; k < count; k++) {
            if (!batching_analyse(batching, blocks[k]))
                return false;
            *differs |= any_differs(batching, blocks[k]->yields);
        }
        again = node->op == OP_LOOP && *differs != before;
    }
    return !*differs || takes_batch(node);
}

bool batching_analyse(Batching *batching, const Block *block)
{
    FOR_EACH (node, block->nodes)
        if (!analyse_node(batching, *node))
            return false;
    return true;
}

/* ---- Building ---- */

static Value copy_as(Batching *batching, Value value, bool batched)
{
    return batched ? for_all_examples(batching, value) : for_any_example(batching, value);
}

static Value *copies_as(Batching *batching, ValueList values, bool batched)
{
    Value *copies = NEW_ARRAY(batching->b->arena, Value, values.count);
    for (int k = 0; k < values.count; k++)
        copies[k] = copy_as(batching, values.items[k], batched);
    return copies;
}

/* Each index variable of the domain, and of the data, moves one place on. */
static Sym shifted(Sym expression, Shape domain, const Sym *data_extents, int data_count)
{
    Sym from[2 * MAXIMUM_RANK], to[2 * MAXIMUM_RANK];
    for (int d = 0; d < domain.rank + data_count; d++) {
        Sym extent = d < domain.rank ? domain.sizes[d] : data_extents[d - domain.rank];
        from[d] = sym_index(d, extent);
        to[d] = sym_index(d + 1, extent);
    }
    return sym_substitute(expression, from, to, domain.rank + data_count);
}

static Value batch_movement(Batching *batching, Value node)
{
    Builder *b = batching->b;
    Value source = node->operands.items[0];
    bool scatters = node->op == OP_SCATTER, has_batch = scatters || differs_by_example(batching, source);
    Shape domain = scatters ? node->operands.items[1]->shape : node->shape, shape = batch_shape(batching, domain);
    IndexMap map = *node_map(node);
    int count = node_index_count(node);
    Sym at[MAXIMUM_RANK + 1] = {sym_index(0, batching->size)};
    for (int d = 0; d < source->shape.rank; d++)
        at[d + has_batch] = shifted(map.coordinates[d], domain, map.data_extents, count);
    map.coordinates = at;
    Value x = copy_as(batching, source, has_batch);
    const Value *rest = copies_as(batching, (ValueList){node->operands.items + 1, node->operands.count - 1}, true);
    switch (node->op) {
    case OP_VIEW: return ir_view(b, x, shape, at);
    case OP_PAD: return ir_masked_view(b, x, shape, at, shifted(map.valid, domain, NULL, 0), rest[0]);
    case OP_GATHER: return ir_gather(b, x, shape, map, rest, count);
    default: return ir_scatter(b, x, rest[0], map, rest + 1, count, node->scatter.combine, node->scatter.distinct);
    }
}

/* Examples that share the second operand become rows, so that it is read once. */
static Value batch_matmul(Batching *batching, Value node)
{
    Builder *b = batching->b;
    MatmulForm form = node->matmul;
    Value x = for_all_examples(batching, node->operands.items[0]), y = node->operands.items[1];
    if (differs_by_example(batching, y)) {
        form.batch_rank++;
        return ir_matmul_as(b, x, for_all_examples(batching, y), form, node->dtype);
    }
    Value rows = moved_axis(b, x, 0, form.batch_rank);
    return moved_axis(b, ir_matmul_as(b, rows, for_any_example(batching, y), form, node->dtype), form.batch_rank, 0);
}

static Block *copy_block(Batching *batching, const Block *original, bool batched)
{
    if (!original)
        return NULL;
    Block *block = ir_open_block(batching->b);
    batching_build(batching, original);
    ir_close_block(batching->b, copies_as(batching, original->yields, batched), original->yields.count);
    return block;
}

static Value copy_loop(Batching *batching, Value node, bool batched)
{
    int count = node->operands.count;
    const Value *initial = copies_as(batching, node->operands, batched);
    Value *carried = NEW_ARRAY(batching->b->arena, Value, count);
    for (int k = 0; k < count; k++)
        batching->copies[node->loop.carried.items[k]->id - batching->first_id] = carried[k] =
            ir_carried(batching->b, initial[k], k);
    LoopParts parts = {node->loop.counter, node->loop.trips, node->loop.condition, initial, carried, count};
    parts.test = copy_block(batching, node->loop.test, batched);
    parts.body = copy_block(batching, node->loop.body, batched);
    return ir_loop(batching->b, &parts);
}

static Value copy_node(Batching *batching, Value node)
{
    Builder *b = batching->b;
    bool batched = differs_by_example(batching, node);
    Value first = node->operands.count ? node->operands.items[0] : NULL;
    if (batched && node_map(node))
        return batch_movement(batching, node);
    if (batched && node->op == OP_MATMUL)
        return batch_matmul(batching, node);
    switch (node->op) {
    case OP_UNDEFINED: return ir_undefined(b, node->dtype, node->shape);
    case OP_RESULT: return ir_result(b, for_any_example(batching, node->operands.items[0]), node->position);
    case OP_LOOP: return copy_loop(batching, node, batched);
    case OP_IF: {
        Block *when_true = copy_block(batching, node->branch.when_true, batched);
        return ir_if(b, node->branch.condition, when_true, copy_block(batching, node->branch.when_false, batched));
    }
    case OP_ASSERT: ir_guard(b, (Guard){node->check.condition, node->check.message}); return NULL;
    default: break;
    }
    const Value *operands = copies_as(batching, node->operands, batched);
    const Mark *mark = mark_of(b, node);
    if (mark)
        return marked(b, operands[0], (Mark){mark->jvp});
    if (first && batched && node->op == OP_REDUCE)
        return ir_reduce(b, node->reduction.combine, operands[0],
                         axes_from(node->shape.rank + 1, first->shape.rank + 1), false);
    if (batched && node->op == OP_SCAN)
        return ir_scan(b, node->reduction.combine, operands[0], node->shape.rank);
    if (batched && node->op == OP_SORT) {
        Sym sizes[] = {sym_multiply(batching->size, node->shape.sizes[0]), node->shape.sizes[1]};
        Value all_sorted = node->operands.count > 1 ? ir_reduce(b, OP_AND, operands[1], only_axis(0), false) : NULL;
        return ir_reshape(b, ir_sort(b, ir_reshape(b, operands[0], (Shape){2, sizes}), all_sorted), operands[0]->shape);
    }
    return ir_rebuild(b, node, operands);
}

void batching_build(Batching *batching, const Block *block)
{
    FOR_EACH (node, block->nodes)
        batching->copies[(*node)->id - batching->first_id] = copy_node(batching, *node);
}
