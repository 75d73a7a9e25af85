/* Puts updates back in place. The graph is pure, so a scatter, a loop's next value or a new state may overwrite the
 * old value only once that has no more readers; where it still has some, a copy is planned instead. */
#include <limits.h>

#include "passes/bufferize/bufferize.h"

/* A value that must end up in given memory. */
typedef struct {
    Value value;
    Storage *target;
} Delivery;
typedef LIST(Delivery) DeliveryList;

Storage *storage_root(Storage *storage)
{
    while (storage->merged)
        storage = storage->merged;
    return storage;
}

static Storage *storage_of(const Partition *p, Value node)
{
    return storage_root(placement_of(p, node)->storage);
}

Buffer *storage_buffer(Partition *p, Storage *storage)
{
    storage = storage_root(storage);
    if (!storage->buffer) {
        Value value = storage->first;
        const SourceNode *origin = value->origin;
        const char *name = origin && origin->names.count && origin->names.items[0] ? origin->names.items[0] : "value";
        storage->buffer = program_add_buffer(p->program, storage->prepared ? BUFFER_PREPARED : BUFFER_TEMPORARY,
                                             value->dtype, shape_elements(p->table, value->shape), name);
        storage->buffer->panel = value->op == OP_PACK ? (int)value->shape.sizes[value->shape.rank - 1]->value : 0;
    }
    return storage->buffer;
}

static void note_use(Partition *p, Value node, const Scope *scope, int time)
{
    Placement *placement = placement_of(p, node);
    if (!placement->scope) /* undefined */
        return;
    if (placement->scope == p->prepare && scope != p->prepare)
        time = INT_MAX;
    else
        for (; scope->depth > placement->scope->depth; scope = scope->parent)
            time = scope->owner->end; /* a loop reads it again and again */
    placement->stored = true;
    if (time > placement->last_use)
        placement->last_use = time;
}

static void note_uses(Partition *p, const Scope *scope)
{
    FOR_EACH (item, scope->groups) {
        Group *group = *item;
        if (group->control)
            FOR_EACH (operand, group->control->operands)
                note_use(p, *operand, scope, group->time);
        FOR_EACH (member, group->members)
            if ((*member)->op == OP_CHECK && !placement_of(p, *member)->uses) /* only what is stored is computed */
                note_use(p, *member, scope, group->time);
        for (int k = 0; k < 2 && group->regions[k]; k++)
            note_uses(p, group->regions[k]);
        FOR_EACH (anchor, group->anchors)
            if (placement_of(p, anchor->node)->group != group)
                note_use(p, anchor->node, scope, group->time);
        FOR_EACH (member, group->members)
            if ((*member)->op == OP_SCATTER)
                note_use(p, (*member)->operands.items[0], scope, group->time);
    }
    if (scope->block)
        FOR_EACH (yield, scope->block->yields)
            note_use(p, *yield, scope, scope->end);
}

static Storage *new_storage(Partition *p, Value first, Group *writer)
{
    Storage *storage = NEW(p->arena, Storage);
    *storage = (Storage){.first = first, .writer = writer, .writable = true};
    return storage;
}

static void occupy(Partition *p, Storage *storage, Value node)
{
    Placement *placement = placement_of(p, node);
    placement->storage = storage;
    storage->prepared |= placement->last_use == INT_MAX;
    if (placement->last_use > storage->last_use)
        storage->last_use = placement->last_use;
}

/* Whether the group reads the storage only where it writes it: at `written`, in a tensor of that shape. */
static bool reads_only_where_it_writes(const Partition *p, const Group *group, const Storage *storage, Shape shape,
                                       const Sym *written)
{
    FOR_EACH (anchor, group->anchors) {
        const Placement *read = placement_of(p, anchor->node);
        if (read->group == group || storage_of(p, anchor->node) != storage)
            continue;
        if (group->form != FORM_POINTWISE || !written || !shape_equal(anchor->node->shape, shape))
            return false;
        for (int d = 0; d < shape.rank; d++)
            if (anchor->coordinates[d] != written[d])
                return false;
    }
    return true;
}

static bool may_overwrite(const Partition *p, Value old, const Group *group)
{
    if (!placement_of(p, old)->storage) /* undefined */
        return false;
    const Storage *storage = storage_of(p, old);
    return storage->writable && placement_of(p, old)->scope == group->scope && storage->last_use <= group->time;
}

static Storage *copy_before(Partition *p, Group *group, Value old, Value first)
{
    Storage *storage = new_storage(p, first, group);
    if (placement_of(p, old)->storage)
        PUSH(p->arena, group->moves, (Move){storage_of(p, old), storage});
    return storage;
}

static Storage *scatter_storage(Partition *p, Group *group, Value scatter)
{
    Value base = scatter->operands.items[0];
    const Sym *written = NULL;
    if (scatter->operands.count == 2)
        written = evaluate_at(p->arena, scatter->scatter.map.coordinates, base->shape.rank, root_domain(p, scatter),
                              placement_of(p, scatter)->place);
    if (may_overwrite(p, base, group) &&
        reads_only_where_it_writes(p, group, storage_of(p, base), base->shape, written))
        return storage_of(p, base);
    return copy_before(p, group, base, scatter);
}

/* Whether a value's memory can simply be the target's, from its first write on. */
static bool may_merge(const Partition *p, const Scope *scope, const Storage *storage, const Storage *target)
{
    const Group *writer = storage->writer;
    if (!writer || writer->scope != scope || target->last_use > writer->time)
        return false;
    if (target->last_use < writer->time)
        return true;
    /* The old value's last reader is the new one's writer. No scatter of that group may be part of either. */
    FOR_EACH (member, writer->members)
        if ((*member)->op == OP_SCATTER)
            return false;
    Value first = storage->first;
    return !writer->control &&
           reads_only_where_it_writes(p, writer, target, first->shape, placement_of(p, first)->place);
}

/* The deliveries happen as if at once: one's target may hold another's value. */
static MoveList deliver(Partition *p, const Scope *scope, DeliveryList deliveries)
{
    Map overwritten = {0}, claimed = {0};
    FOR_EACH (delivery, deliveries)
        *map_slot(p->arena, &claimed, &delivery->target, sizeof(Storage *)) = delivery;
    FOR_EACH (delivery, deliveries) {
        Storage *storage = storage_of(p, delivery->value), *target = delivery->target;
        if (storage == target)
            continue;
        if (!map_find(&claimed, &storage, sizeof(Storage *)) && may_merge(p, scope, storage, target)) {
            storage->merged = target;
            target->last_use = storage->last_use;
        } else {
            *map_slot(p->arena, &overwritten, &target, sizeof(Storage *)) = delivery;
        }
    }
    MoveList moves = {0}, last = {0};
    FOR_EACH (delivery, deliveries) {
        Storage *source = storage_of(p, delivery->value);
        if (source == delivery->target)
            continue;
        if (map_find(&overwritten, &source, sizeof(Storage *))) {
            Storage *saved = new_storage(p, delivery->value, NULL);
            PUSH(p->arena, moves, (Move){source, saved});
            source = saved;
        }
        PUSH(p->arena, last, (Move){source, delivery->target});
    }
    FOR_EACH (move, last)
        PUSH(p->arena, moves, *move);
    return moves;
}

static void assign_scope(Partition *p, Scope *scope);

static void assign_region(Partition *p, Group *group)
{
    Value node = group->control;
    const Block *yielding = node->op == OP_LOOP ? node->loop.body : node->branch.when_true;
    int count = yielding->yields.count;
    Storage **results = group->results.items = NEW_ARRAY(p->arena, Storage *, count);
    group->results.count = count;
    for (int k = 0; k < count; k++) {
        if (node->op == OP_IF) {
            results[k] = new_storage(p, yielding->yields.items[k], group);
            continue;
        }
        Value initial = node->operands.items[k], carried = node->loop.carried.items[k];
        results[k] =
            may_overwrite(p, initial, group) ? storage_of(p, initial) : copy_before(p, group, initial, carried);
        occupy(p, results[k], carried);
        if (results[k]->last_use <= group->time) /* even if the body never reads it, it is taken */
            results[k]->last_use = group->time + 1;
    }
    for (int r = 0; r < 2 && group->regions[r]; r++) {
        Scope *inner = group->regions[r];
        assign_scope(p, inner);
        DeliveryList deliveries = {0};
        for (int k = 0; k < count && (node->op == OP_IF || inner->block == yielding); k++)
            PUSH(p->arena, deliveries, (Delivery){inner->block->yields.items[k], results[k]});
        group->final_moves[r] = deliver(p, inner, deliveries);
    }
    FOR_EACH (result, group->members)
        occupy(p, results[(*result)->position], *result);
}

/* A call overwrites an operand where it lies, unless that is still needed, if only as another operand. */
static Storage *overwritten_storage(Partition *p, Group *group, int position, Value result)
{
    ValueList operands = group->control->operands;
    Value old = operands.items[position];
    bool alone = true;
    for (int k = 0; k < operands.count; k++)
        alone &= k == position || storage_of(p, operands.items[k]) != storage_of(p, old);
    return alone && may_overwrite(p, old, group) ? storage_of(p, old) : copy_before(p, group, old, result);
}

static void assign_call(Partition *p, Group *group)
{
    const ExternalCall *call = group->control->call;
    for (int k = 0; k < call->results.count; k++) {
        Value result = call->results.items[k];
        int position = call->overwritten.items[k];
        PUSH(p->arena, group->results,
             position < 0 ? new_storage(p, result, group) : overwritten_storage(p, group, position, result));
        if (LAST(group->results)->last_use < group->time) /* it is written even if nothing reads it */
            LAST(group->results)->last_use = group->time;
    }
    FOR_EACH (result, group->members)
        occupy(p, group->results.items[(*result)->position], *result);
}

static void assign_scope(Partition *p, Scope *scope)
{
    FOR_EACH (item, scope->groups) {
        Group *group = *item;
        if (group->regions[0]) {
            assign_region(p, group);
            continue;
        }
        if (group->control && group->control->op == OP_CALL) {
            assign_call(p, group);
            continue;
        }
        FOR_EACH (member, group->members) {
            if ((*member)->op == OP_SCATTER)
                occupy(p, scatter_storage(p, group, *member), *member);
            else if (placement_of(p, *member)->stored)
                occupy(p, new_storage(p, *member, group), *member);
        }
    }
}

static Storage *given_storage(Partition *p, BufferKind kind, int position, Value value, const char *name)
{
    Storage *storage = new_storage(p, value, NULL);
    storage->buffer = program_add_buffer(p->program, kind, value->dtype, shape_elements(p->table, value->shape), name);
    storage->buffer->position = position;
    return storage;
}

static void add_delivery(Partition *p, DeliveryList *deliveries, Value value, Storage *target)
{
    note_use(p, value, p->run, p->run->end);
    PUSH(p->arena, *deliveries, (Delivery){value, target});
}

static void add_parameter(Partition *p, DeliveryList *deliveries, Storage *storage, Value update)
{
    placement_of(p, storage->first)->storage = storage;
    storage->writable = update != NULL;
    if (update)
        add_delivery(p, deliveries, update, storage);
}

void assign_storage(Partition *p)
{
    Graph *graph = p->graph;
    note_uses(p, p->prepare);
    note_uses(p, p->run);

    DeliveryList deliveries = {0};
    for (int k = 0; k < graph->inputs.count; k++) {
        const GraphInput *input = &graph->inputs.items[k];
        if (!input->scalar)
            add_parameter(p, &deliveries, given_storage(p, BUFFER_INPUT, k, input->value, input->name), input->update);
    }
    for (int k = 0; k < graph->weights.count; k++) {
        const GraphWeight *weight = &graph->weights.items[k];
        BufferKind kind = weight->update ? BUFFER_STATE : BUFFER_WEIGHT;
        add_parameter(p, &deliveries, given_storage(p, kind, k, weight->value, weight->source->name), weight->update);
    }
    for (int k = 0; k < graph->outputs.count; k++) {
        const GraphOutput *output = &graph->outputs.items[k];
        add_delivery(p, &deliveries, output->value, given_storage(p, BUFFER_OUTPUT, k, output->value, output->name));
    }
    FOR_EACH (input, graph->inputs)
        if (!input->scalar)
            occupy(p, storage_of(p, input->value), input->value);
    FOR_EACH (weight, graph->weights)
        occupy(p, storage_of(p, weight->value), weight->value);

    assign_scope(p, p->prepare);
    assign_scope(p, p->run);
    p->final_moves = deliver(p, p->run, deliveries);
}
