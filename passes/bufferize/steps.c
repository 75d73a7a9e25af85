/* Writes the groups out as the steps of a program. */
#include "passes/bufferize/bufferize.h"
#include "passes/pass.h"

static Step *add_step(Partition *p, StepList *steps, Step step)
{
    PUSH(p->program->arena, *steps, COPY_ARRAY(p->program->arena, Step, &step, 1));
    return LAST(*steps);
}

static Buffer *buffer_of(Partition *p, Value node)
{
    return storage_buffer(p, placement_of(p, node)->storage);
}

/* Memory whose size is only known during the run is allocated where it is first written. */
static Buffer *allocated(Partition *p, StepList *steps, Storage *storage)
{
    Buffer *buffer = storage_buffer(p, storage);
    Storage *root = storage_root(storage);
    if (buffer->elements->late && !root->allocated)
        add_step(p, steps, (Step){STEP_ALLOCATE, .destination = buffer});
    root->allocated = true;
    return buffer;
}

static void add_moves(Partition *p, StepList *steps, MoveList moves)
{
    FOR_EACH (move, moves) {
        Buffer *source = storage_buffer(p, move->source), *destination = allocated(p, steps, move->destination);
        if (source != destination && !sym_is(source->elements, 0))
            add_step(p, steps, (Step){STEP_COPY, .source = source, .destination = destination});
    }
}

static StepList steps_of(Partition *p, const Scope *scope, MoveList final_moves);

static void add_region(Partition *p, StepList *steps, const Group *group)
{
    Value node = group->control;
    FOR_EACH (result, group->results)
        allocated(p, steps, *result);
    StepList inner[2] = {0};
    for (int k = 0; k < 2 && group->regions[k]; k++)
        inner[k] = steps_of(p, group->regions[k], group->final_moves[k]);

    if (node->op == OP_IF) {
        add_step(p, steps,
                 (Step){STEP_IF, .condition = node->branch.condition, .body = inner[0], .alternative = inner[1]});
        return;
    }
    Step *loop = add_step(p, steps, (Step){STEP_LOOP, .symbol = node->loop.counter, .trips = node->loop.trips});
    loop->condition = node->loop.condition;
    loop->body = inner[node->loop.test != NULL];
    if (node->loop.test)
        loop->test = inner[0];
}

static StepValue step_value(Partition *p, Buffer *buffer, Value node)
{
    return (StepValue){buffer, shape_create(p->program->arena, node->shape.sizes, node->shape.rank)};
}

static void add_print(Partition *p, StepList *steps, Value node)
{
    Step *print = add_step(p, steps, (Step){STEP_PRINT, .pieces = node->pieces});
    FOR_EACH (value, node->operands)
        PUSH(p->program->arena, print->values,
             is_printed_size(node, *value) ? (StepValue){.scalar = (*value)->expression}
                                           : step_value(p, buffer_of(p, *value), *value));
}

static void add_call(Partition *p, StepList *steps, const Group *group)
{
    const ExternalCall *call = group->control->call;
    Step step = {STEP_CALL, .call = call};
    FOR_EACH (operand, group->control->operands)
        PUSH(p->program->arena, step.values, step_value(p, buffer_of(p, *operand), *operand));
    for (int k = 0; k < call->results.count; k++) {
        StepValue result = step_value(p, allocated(p, steps, group->results.items[k]), call->results.items[k]);
        int position = call->overwritten.items[k];
        REQUIRE(position < step.values.count);
        if (position < 0)
            PUSH(p->program->arena, step.values, result);
        else
            step.values.items[position] = result;
    }
    add_step(p, steps, step);
    bool known = !call->op;
    FOR_EACH (op, p->program->externals)
        known |= *op == call->op;
    if (!known)
        PUSH(p->program->arena, p->program->externals, call->op);
}

static void add_control(Partition *p, StepList *steps, const Group *group)
{
    Value node = group->control;
    switch (node->op) {
    case OP_READ:
        add_step(p, steps,
                 (Step){STEP_READ, .symbol = node->expression, .source = buffer_of(p, node->operands.items[0])});
        break;
    case OP_ASSERT:
        add_step(p, steps, (Step){STEP_ASSERT, .condition = node->check.condition, .message = node->check.message});
        break;
    case OP_PRINT: add_print(p, steps, node); break;
    case OP_CALL: add_call(p, steps, group); break;
    case OP_KEEP: break;
    default: add_region(p, steps, group); break;
    }
}

static void add_kernel(Partition *p, StepList *steps, Group *group)
{
    bool stores = false;
    FOR_EACH (member, group->members) {
        Storage *storage = placement_of(p, *member)->storage;
        if (!storage)
            continue;
        allocated(p, steps, storage);
        stores |= !shape_is_empty((*member)->op == OP_SCATTER ? root_domain(p, *member) : (*member)->shape);
    }
    if (stores)
        add_step(p, steps, (Step){STEP_KERNEL, .kernel = outline_group(p, group)});
}

static StepList steps_of(Partition *p, const Scope *scope, MoveList final_moves)
{
    StepList steps = {0};
    FOR_EACH (group, scope->groups) {
        add_moves(p, &steps, (*group)->moves);
        if ((*group)->control)
            add_control(p, &steps, *group);
        else
            add_kernel(p, &steps, *group);
    }
    add_moves(p, &steps, final_moves);
    return steps;
}

bool pass_bufferize(Unit *unit)
{
    Partition *p = unit->partition;
    Arena *arena = sym_table_arena(p->table);
    Program *program = p->program = unit->program = NEW(arena, Program);
    *program = (Program){unit->target, arena, arena_create_within(arena), p->graph};
    assign_storage(p);
    program->prepare = steps_of(p, p->prepare, (MoveList){0});
    program->run = steps_of(p, p->run, p->final_moves);
    unit->graph = program->graph = graph_interface(p->graph);
    arena_release(p->owner);
    unit->partition = NULL;
    return true;
}
