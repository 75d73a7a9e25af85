/* Walks a plan's steps. Launches, prints, collectives and calls have files of their own. */
#include "executor.h"

static FxcStatus run_copy(Executor *executor, const PlanStep *step, FxcError *error)
{
    size_t bytes;
    TRY(fxc_sizes_get_bytes(&executor->frame->sizes, executor->frame->variant->buffers[step->source].bytes, &bytes,
                            error));
    return fxc_queue_copy(&executor->queue, COPY_ON_DEVICE, executor->frame->addresses[step->buffer],
                          executor->frame->addresses[step->source], bytes, error);
}

static FxcStatus run_read(Executor *executor, const PlanStep *step, FxcError *error)
{
    const PlanSymbol *symbol = &executor->frame->variant->symbols[step->symbol];
    TRY(fxc_queue_copy(&executor->queue, COPY_TO_HOST, &executor->read_value, executor->frame->addresses[step->source],
                       sizeof executor->read_value, error));
    TRY(fxc_executor_settle(executor, error));
    int64_t value = executor->read_value;
    if (value < symbol->minimum || value > symbol->maximum) {
        fxc_error_set(error, "%s, which is read from '%s', is out of range: expected ", symbol->name,
                      executor->frame->variant->buffer_names + executor->frame->variant->buffers[step->source].name);
        fxc_guards_explain_range(symbol, value, error);
        return FXC_ERROR_INPUT;
    }
    fxc_sizes_set_late(&executor->frame->sizes, symbol, value);
    return FXC_OK;
}

static FxcStatus run_assert(Executor *executor, const PlanStep *step, FxcError *error)
{
    int64_t holds;
    TRY(fxc_sizes_get(&executor->frame->sizes, step->condition.value, &holds, error));
    if (holds)
        return FXC_OK;
    fxc_error_set(error, "%s", step->condition.text);
    fxc_guards_explain(&executor->frame->sizes, &step->condition, error);
    return FXC_ERROR_INPUT;
}

static FxcStatus run_branch(Executor *executor, const PlanStep *step, FxcError *error)
{
    int64_t holds;
    TRY(fxc_sizes_get(&executor->frame->sizes, step->condition.value, &holds, error));
    return fxc_executor_run(executor, holds ? step->body : step->alternative, error);
}

static FxcStatus run_loop(Executor *executor, const PlanStep *step, FxcError *error)
{
    int64_t trips, holds, counter = 0;
    TRY(fxc_sizes_get(&executor->frame->sizes, step->trips, &trips, error));
    if (step->kind == PLAN_STEP_PARALLEL)
        TRY(fxc_executor_share_trips(executor, step, trips, &counter, error));
    for (; counter < trips; counter++) {
        TRY(fxc_cancel_check(&executor->cancellation, 0, error));
        if (step->symbol != PLAN_NONE)
            fxc_sizes_set_late(&executor->frame->sizes, &executor->frame->variant->symbols[step->symbol], counter);
        TRY(fxc_executor_run(executor, step->test, error));
        TRY(fxc_sizes_get(&executor->frame->sizes, step->condition.value, &holds, error));
        if (!holds)
            break;
        TRY(fxc_executor_run(executor, step->body, error));
    }
    return FXC_OK;
}

static const char *weight_source(const Executor *executor, int32_t buffer, size_t *bytes)
{
    const PlanBuffer *weight = &executor->frame->variant->buffers[buffer];
    *bytes = (size_t)executor->frame->sizes.values[weight->bytes];
    return executor->weights->data[weight->place];
}

/* The CPU reads a weight where it is mapped, unless the file has it misaligned. */
static FxcStatus fetch_weight(Executor *executor, int32_t buffer, FxcError *error)
{
    Queue *queue = &executor->queue;
    size_t bytes;
    const char *source = weight_source(executor, buffer, &bytes);
    if (executor->frame->borrowed[buffer])
        return FXC_OK;
    if (!queue->cuda && !queue->checking && (uintptr_t)source % KERNEL_ALIGNMENT == 0) {
        executor->frame->addresses[buffer] = (char *)source;
        return FXC_OK;
    }
    TRY(fxc_executor_allocate(executor, buffer, KERNEL_ALIGNMENT, error));
    TRY(fxc_queue_copy(queue, COPY_TO_DEVICE, executor->frame->addresses[buffer], source, bytes, error));
    TRY(fxc_queue_wait(queue, error));
    fxc_weights_drop(executor->weights, source, bytes);
    return FXC_OK;
}

static FxcStatus release_weight(Executor *executor, int32_t buffer, FxcError *error)
{
    size_t bytes;
    const char *source = weight_source(executor, buffer, &bytes);
    TRY(fxc_queue_wait(&executor->queue, error));
    if (executor->frame->addresses[buffer] == source)
        fxc_weights_drop(executor->weights, source, bytes);
    fxc_block_release(&executor->frame->blocks[buffer]);
    executor->frame->addresses[buffer] = NULL;
    return FXC_OK;
}

static FxcStatus run_on_weights(Executor *executor, const PlanStep *step, FxcError *error)
{
    for (int32_t i = 0; i < step->items.count; i++) {
        int32_t buffer = executor->frame->variant->indices[step->items.first + i];
        TRY(step->kind == PLAN_STEP_FETCH ? fetch_weight(executor, buffer, error)
                                          : release_weight(executor, buffer, error));
    }
    return FXC_OK;
}

/* Such a step runs the caller's code, which may take any time. */
static bool calls_out(const PlanStep *step)
{
    return step->kind == PLAN_STEP_CALL || step->kind == PLAN_STEP_COLLECTIVE || step->kind == PLAN_STEP_PRINT;
}

static FxcStatus run_step(Executor *executor, const PlanStep *step, FxcError *error)
{
    if (calls_out(step))
        TRY(fxc_cancel_check(&executor->cancellation, CANCEL_CLOCK_CYCLES, error));
    switch (step->kind) {
    case PLAN_STEP_LAUNCH: return fxc_executor_launch(executor, step->items, error);
    case PLAN_STEP_COPY: return run_copy(executor, step, error);
    case PLAN_STEP_ALLOCATE: return fxc_executor_allocate(executor, step->buffer, KERNEL_ALIGNMENT, error);
    case PLAN_STEP_READ: return run_read(executor, step, error);
    case PLAN_STEP_ASSERT: return run_assert(executor, step, error);
    case PLAN_STEP_IF: return run_branch(executor, step, error);
    case PLAN_STEP_LOOP:
    case PLAN_STEP_PARALLEL: return run_loop(executor, step, error);
    case PLAN_STEP_COLLECTIVE: return fxc_executor_communicate(executor, step, error);
    case PLAN_STEP_CALL: return fxc_executor_call(executor, step, error);
    case PLAN_STEP_PRINT: return fxc_executor_print(executor, step->items, error);
    case PLAN_STEP_BEGIN_WRITES: executor->writing |= !executor->queue.capturing; return FXC_OK;
    case PLAN_STEP_SETTLE: return fxc_executor_settle(executor, error);
    case PLAN_STEP_MAKE:
        return executor->frame->borrowed[step->buffer] ? FXC_OK : fxc_executor_run(executor, step->body, error);
    case PLAN_STEP_FETCH:
    case PLAN_STEP_RELEASE: return run_on_weights(executor, step, error);
    }
    return FAIL(error, FXC_ERROR_FAULT, "the plan has a step of the unknown kind %d", (int)step->kind);
}

FxcStatus fxc_executor_run(Executor *executor, PlanRange steps, FxcError *error)
{
    FxcStatus status = FXC_OK;
    for (int32_t i = 0; status == FXC_OK && i < steps.count; i++)
        status = run_step(executor, &executor->frame->variant->steps[steps.first + i], error);
    if (status != FXC_OK) /* nothing may go on writing to buffers that the caller now takes back */
        fxc_executor_finish_collectives(executor, NULL);
    return status;
}
