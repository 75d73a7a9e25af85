/* Steps, and the launches, arguments and pieces of text that they refer to. */
#include <math.h>

#include "codegen/artifact/variant.h"
#include "ir/source/custom.h"

/* The steps of one list. They enter the table together, after those of the lists inside them. */
typedef struct {
    StringList rows;
    PlanRange launches; /* those that have no row yet, since neighbouring kernels make one step */
} Sequence;

static void end_launches(Tables *tables, Sequence *sequence)
{
    Arena *arena = tables->arena;
    if (sequence->launches.count)
        PUSH(arena, sequence->rows,
             arena_format(arena, "{PLAN_STEP_LAUNCH, .items = %s}", range_text(arena, sequence->launches)));
    sequence->launches.count = 0;
}

static void add_row(Tables *tables, Sequence *sequence, const char *row)
{
    end_launches(tables, sequence);
    PUSH(tables->arena, sequence->rows, row);
}

static void add_allocation(Tables *tables, Sequence *sequence, const TableBuffer *entry)
{
    add_row(tables, sequence, arena_format(tables->arena, "{PLAN_STEP_ALLOCATE, .buffer = %d}", entry->index));
}

static PlanRange end_sequence(Tables *tables, Sequence *sequence)
{
    end_launches(tables, sequence);
    PlanRange range = {tables->steps.count, sequence->rows.count};
    FOR_EACH (row, sequence->rows)
        table_add(&tables->steps, NULL, "%s", *row);
    return range;
}

static int value_or(Tables *tables, Sym expression, int64_t fallback)
{
    return expression ? value_of(tables, expression) : value_of_constant(tables, fallback);
}

/* ---- Launches ---- */

static PlanRange add_arguments(Tables *tables, const Launch *launch)
{
    Table *rows = &tables->arguments;
    PlanRange range = {rows->count, launch->pointers.count + launch->scalars.count};
    FOR_EACH (pointer, launch->pointers) {
        int offset = value_or(tables, pointer->offset, 0);
        int buffer = pointer->buffer ? use_buffer(tables, pointer->buffer)->index : PLAN_ERROR_WORD;
        table_push(rows, &(PlanArgument){buffer, offset});
        tables->uses_error_word |= !pointer->buffer;
    }
    FOR_EACH (scalar, launch->scalars)
        table_push(rows, &(PlanArgument){PLAN_SCALAR, value_of(tables, *scalar)});
    table_remark(rows, NULL);
    return range;
}

static const char *launch_remark(Arena *arena, const Launch *launch)
{
    Text remark = {arena};
    text_format(&remark, "%s(", launch->code->name);
    FOR_EACH (pointer, launch->pointers)
        text_format(&remark, "%s%s", pointer == launch->pointers.items ? "" : ", ",
                    pointer->buffer ? pointer->buffer->name : "error word");
    text_append(&remark, ")");
    return text_string(&remark);
}

static void add_launch(Tables *tables, Sequence *sequence, const Launch *launch, const KernelCost *cost)
{
    const int *kernel = map_find(tables->kernel_of_code, &launch->code, sizeof launch->code);
    REQUIRE(kernel);
    PlanLaunch row = {*kernel, add_arguments(tables, launch), launch->pointers.count, .described = tables->described};
    row.condition = value_or(tables, launch->condition, 1);
    for (int axis = 0; axis < 3; axis++)
        row.grid[axis] = value_or(tables, launch->grid[axis], 1);
    row.work = value_or(tables, launch->work, INT64_MAX);
    row.scratch_bytes = value_or(tables, launch->scratch_bytes, 0);
    row.bytes_read = value_of(tables, cost->bytes_read);
    row.bytes_written = value_of(tables, cost->bytes_written);
    row.weight_bytes = value_of(tables, cost->weight_bytes);
    row.products = value_of(tables, cost->products);
    row.other_flops = value_of(tables, cost->other_flops);
    int index = table_push(&tables->launches, &row);
    if (tables->launches.is_readable)
        table_remark(&tables->launches, launch_remark(tables->arena, launch));
    if (!sequence->launches.count++)
        sequence->launches.first = index;
}

/* ---- The other steps ---- */

static void add_piece(Tables *tables, const char *text, const StepValue *printed)
{
    Arena *arena = tables->arena;
    const char *literal = c_string(arena, text ? text : "");
    if (!printed) {
        table_add(&tables->pieces, NULL, "{%s, PLAN_NONE}", literal);
        return;
    }
    IntList values = {0};
    if (!printed->buffer)
        PUSH(arena, values, value_of(tables, printed->scalar));
    for (int d = 0; printed->buffer && d < printed->shape.rank; d++)
        PUSH(arena, values, value_of(tables, printed->shape.sizes[d]));
    const char *shape = range_text(arena, add_indices(tables, values, "printed"));
    if (printed->buffer)
        table_add(&tables->pieces, NULL, "{%s, %d, %s, %s}", literal, use_buffer(tables, printed->buffer)->index,
                  c_data_type(arena, plan_data_type(printed->buffer->dtype)), shape);
    else
        table_add(&tables->pieces, NULL, "{%s, PLAN_SCALAR, %s, %s}", literal,
                  c_data_type(arena, plan_data_type(DTYPE_I64)), shape);
}

static const char *print_row(Tables *tables, const Step *step)
{
    PlanRange pieces = {tables->pieces.count, step->values.count + 1};
    for (int k = 0; k < pieces.count; k++)
        add_piece(tables, step->pieces[k], k < step->values.count ? &step->values.items[k] : NULL);
    return arena_format(tables->arena, "{PLAN_STEP_PRINT, .items = %s}", range_text(tables->arena, pieces));
}

static const char *real_list(Arena *arena, const double *reals, int count)
{
    Text text = {arena};
    for (int k = 0; k < count; k++) {
        text_append(&text, k ? ", " : "(const double[]){");
        if (isfinite(reals[k]))
            text_format(&text, "%a", reals[k]);
        else
            text_append(&text, isnan(reals[k]) ? "__builtin_nan(\"\")"
                               : reals[k] < 0  ? "-__builtin_inf()"
                                               : "__builtin_inf()");
    }
    text_append(&text, count ? "}" : "NULL");
    return text_string(&text);
}

static const char *collective_row(Tables *tables, const Step *step, PlanRange pieces)
{
    Arena *arena = tables->arena;
    const Collective *collective = step->call->collective;
    const StepValue *share = collective->kind == COLLECTIVE_ALL_GATHER ? step->values.items : &LAST(step->values);
    return arena_format(arena,
                        "{PLAN_STEP_COLLECTIVE, .items = %s, .collective = &(const PlanCollective){%d, %d, %s, %d, %d, "
                        "%d, .starts = %d, .waits = %d}}",
                        range_text(arena, pieces), collective->kind, collective->reduction,
                        c_string(arena, collective->group), collective->group_size, collective->root,
                        value_of(tables, shape_elements(share->buffer->elements->table, share->shape)),
                        collective->starts, collective->waits);
}

static const char *call_row(Tables *tables, const Step *step)
{
    Arena *arena = tables->arena;
    const ExternalCall *call = step->call;
    PlanRange pieces = {tables->pieces.count, step->values.count};
    FOR_EACH (tensor, step->values)
        add_piece(tables, NULL, tensor);
    if (call->collective)
        return collective_row(tables, step, pieces);
    IntList integers = {0};
    FOR_EACH (integer, call->integers)
        PUSH(arena, integers, value_of(tables, *integer));
    const char *integer_range = range_text(arena, add_indices(tables, integers, "integers"));
    return arena_format(arena, "{PLAN_STEP_CALL, .items = %s, .call = &(const PlanCall){%s, %s, %d, %s, %s, %d}}",
                        range_text(arena, pieces), c_string(arena, call->op->name), external_name(arena, call->op),
                        pieces.count - external_output_count(call->op), integer_range,
                        real_list(arena, call->reals.items, call->reals.count), call->reals.count);
}

static void add_step(Tables *tables, Sequence *sequence, const Step *step);

static const char *add_list(Tables *tables, StepList steps)
{
    Sequence sequence = {0};
    FOR_EACH (step, steps)
        add_step(tables, &sequence, *step);
    return range_text(tables->arena, end_sequence(tables, &sequence));
}

static const char *branch_row(Tables *tables, const Step *step)
{
    int condition = value_of(tables, step->condition);
    const char *body = add_list(tables, step->body), *alternative = add_list(tables, step->alternative);
    return arena_format(tables->arena, "{PLAN_STEP_IF, .condition = {%d}, .body = %s, .alternative = %s}", condition,
                        body, alternative);
}

static const char *private_buffers(Tables *tables, const Step *loop)
{
    IntList buffers = {0};
    FOR_EACH (buffer, loop->private_buffers)
        PUSH(tables->arena, buffers, use_buffer(tables, *buffer)->index);
    FOR_EACH (step, loop->body)
        FOR_EACH (temporary, (*step)->temporaries)
            PUSH(tables->arena, buffers, use_buffer(tables, *temporary)->index);
    return range_text(tables->arena, add_indices(tables, buffers, "private buffers"));
}

static const char *loop_row(Tables *tables, const Step *step)
{
    bool counts = step->symbol && !sym_is_constant(step->symbol);
    int symbol = counts ? symbol_of(tables, step->symbol)->index : -1;
    int trips = value_or(tables, step->trips, INT64_MAX), condition = value_or(tables, step->condition, 1);
    const char *test = add_list(tables, step->test), *body = add_list(tables, step->body);
    if (step->is_parallel)
        return arena_format(
            tables->arena,
            "{PLAN_STEP_PARALLEL, .items = %s, .symbol = %d, .trips = %d, .condition = {%d}, .body = %s}",
            private_buffers(tables, step), symbol, trips, condition, body);
    return arena_format(tables->arena,
                        "{PLAN_STEP_LOOP, .symbol = %d, .trips = %d, .condition = {%d}, .test = %s, .body = %s}",
                        symbol, trips, condition, test, body);
}

static const char *other_row(Tables *tables, const Step *step)
{
    Arena *arena = tables->arena;
    int source = step->source ? use_buffer(tables, step->source)->index : -1;
    switch (step->kind) {
    case STEP_COPY:
        return arena_format(arena, "{PLAN_STEP_COPY, .source = %d, .buffer = %d}", source,
                            use_buffer(tables, step->destination)->index);
    case STEP_READ:
        return arena_format(arena, "{PLAN_STEP_READ, .source = %d, .symbol = %d}", source,
                            symbol_of(tables, step->symbol)->index);
    case STEP_ASSERT:
        return arena_format(arena, "{PLAN_STEP_ASSERT, .condition = %s}",
                            formula_text(tables, step->condition, step->message ? step->message : "assertion failed"));
    case STEP_IF: return branch_row(tables, step);
    case STEP_LOOP: return loop_row(tables, step);
    case STEP_CALL: return call_row(tables, step);
    case STEP_PRINT: return print_row(tables, step);
    default: internal_fault("the step kind %d has no form in a plan", (int)step->kind);
    }
}

static void add_step(Tables *tables, Sequence *sequence, const Step *step)
{
    if (step->begins_writes)
        add_row(tables, sequence, "{PLAN_STEP_BEGIN_WRITES}");
    FOR_EACH (temporary, step->temporaries)
        if ((*temporary)->elements->late)
            add_allocation(tables, sequence, use_buffer(tables, *temporary));
    if (step->kind == STEP_KERNEL) {
        FOR_EACH (launch, step->launches)
            add_launch(tables, sequence, launch, step->cost);
        tables->described += step->launches.count > 0;
    } else if (step->kind != STEP_ALLOCATE) {
        add_row(tables, sequence, other_row(tables, step));
    } else if (step->destination->elements->late) {
        add_allocation(tables, sequence, use_buffer(tables, step->destination));
    }
    if (step->stops_at_failure)
        add_row(tables, sequence, "{PLAN_STEP_SETTLE}");
}

/* ---- The two phases ---- */

bool shape_is_late(Shape shape)
{
    for (int d = 0; d < shape.rank; d++)
        if (shape.sizes[d]->late)
            return true;
    return false;
}

PlanRange add_run_steps(Tables *tables)
{
    const Program *program = tables->program;
    Sequence sequence = {0};
    tables->phase = PHASE_RUN;
    FOR_EACH (step, program->prepare) /* the description lists these first */
        tables->described += (*step)->launches.count > 0;
    FOR_EACH (item, program->buffers) {
        const Buffer *buffer = *item;
        if (buffer->kind != BUFFER_OUTPUT && buffer->kind != BUFFER_STATE)
            continue;
        const TableBuffer *entry = use_buffer(tables, buffer);
        /* The runtime leaves an output with a late size to a step, even if its late sizes cancel out. */
        if (buffer->kind == BUFFER_OUTPUT && !buffer->elements->late &&
            shape_is_late(tables->entry->graph->outputs.items[buffer->position].value->shape))
            add_allocation(tables, &sequence, entry);
    }
    FOR_EACH (step, program->run)
        add_step(tables, &sequence, *step);
    return end_sequence(tables, &sequence);
}

typedef LIST(TableBuffer *) TableBufferList;

static TableBufferList weights_read_by(Tables *tables, const Step *step)
{
    TableBufferList weights = {0};
    if (step->source && step->source->kind == BUFFER_WEIGHT)
        PUSH(tables->arena, weights, use_buffer(tables, step->source));
    FOR_EACH (launch, step->launches)
        FOR_EACH (pointer, launch->pointers)
            if (pointer->buffer && pointer->buffer->kind == BUFFER_WEIGHT)
                PUSH(tables->arena, weights, use_buffer(tables, pointer->buffer));
    return weights;
}

typedef struct {
    int uses_left;
    bool fetched;
} WeightState;

/* Neighbouring prepare steps, between one fetch of their weights and one release. */
typedef struct {
    int first, end;
    IntList fetched, released;
    uint64_t fetched_bytes;
} Batch;

enum { BATCH_BYTES = 4 << 20 };

static void fetch(Tables *tables, Batch *batch, const TableBuffer *weight, WeightState *states)
{
    if (states[weight->place].fetched)
        return;
    states[weight->place].fetched = true;
    PUSH(tables->arena, batch->fetched, weight->index);
    batch->fetched_bytes += tables->package->weights.sorted.items[weight->place].bytes;
}

static void add_weights_step(Tables *tables, Sequence *sequence, const char *kind, IntList weights)
{
    if (!weights.count)
        return;
    const char *items = range_text(tables->arena, add_indices(tables, weights, "weights"));
    add_row(tables, sequence, arena_format(tables->arena, "{PLAN_STEP_%s, .items = %s}", kind, items));
}

static void add_prepare_step(Tables *tables, Sequence *sequence, int index)
{
    Step **step = &tables->program->prepare.items[index];
    const Buffer *made = tables->recipes->made ? tables->recipes->made[index] : NULL;
    if (!made) {
        add_step(tables, sequence, *step);
        return;
    }
    const char *body = add_list(tables, (StepList){step, 1});
    add_row(tables, sequence,
            arena_format(tables->arena, "{PLAN_STEP_MAKE, .buffer = %d, .body = %s}", use_buffer(tables, made)->index,
                         body));
}

static void end_batch(Tables *tables, Sequence *sequence, Batch *batch)
{
    add_weights_step(tables, sequence, "FETCH", batch->fetched);
    for (int i = batch->first; i < batch->end; i++)
        add_prepare_step(tables, sequence, i);
    add_weights_step(tables, sequence, "RELEASE", batch->released);
    *batch = (Batch){batch->end, batch->end};
}

/* A weight is fetched shortly before its first use and released soon after its last, which keeps the peak of memory
 * near one copy of the model. */
PlanRange add_prepare_steps(Tables *tables)
{
    StepList steps = tables->program->prepare;
    tables->phase = PHASE_PREPARE;
    tables->described = 0;
    WeightState *states = NEW_ARRAY(tables->arena, WeightState, tables->package->weights.sorted.count);
    TableBufferList *read = NEW_ARRAY(tables->arena, TableBufferList, steps.count);
    for (int i = 0; i < steps.count; i++) {
        REQUIRE(steps.items[i]->kind == STEP_KERNEL || steps.items[i]->kind == STEP_COPY);
        read[i] = weights_read_by(tables, steps.items[i]);
        FOR_EACH (weight, read[i])
            states[(*weight)->place].uses_left++;
    }

    Sequence sequence = {0};
    Batch batch = {0};
    for (int i = 0; i < steps.count; i++) {
        batch.end = i + 1;
        FOR_EACH (weight, read[i]) {
            fetch(tables, &batch, *weight, states);
            if (--states[(*weight)->place].uses_left == 0 && (*weight)->phase == PHASE_PREPARE)
                PUSH(tables->arena, batch.released, (*weight)->index);
        }
        if (batch.fetched_bytes >= BATCH_BYTES || i == steps.count - 1)
            end_batch(tables, &sequence, &batch);
    }
    FOR_EACH (entry, tables->buffers)
        if ((*entry)->buffer->kind == BUFFER_WEIGHT)
            fetch(tables, &batch, *entry, states);
    end_batch(tables, &sequence, &batch);
    return end_sequence(tables, &sequence);
}
