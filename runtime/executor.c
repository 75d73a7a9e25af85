#include "executor.h"

#include <time.h>

enum { SCRATCH_ALIGNMENT = 64 };

static FxcStatus get(const Executor *executor, int32_t index, int64_t *value, FxcError *error)
{
    return fxc_sizes_get(&executor->sizes, index, value, error);
}

/* A buffer of a branch that is not taken may have a size below zero. */
static FxcStatus get_bytes(const Executor *executor, int32_t index, size_t *bytes, FxcError *error)
{
    int64_t value;
    TRY(get(executor, index, &value, error));
    *bytes = value > 0 ? (size_t)value : 0;
    return FXC_OK;
}

FxcStatus fxc_executor_allocate(Executor *executor, int32_t buffer, size_t alignment, FxcError *error)
{
    size_t bytes;
    TRY(get_bytes(executor, executor->variant->buffers[buffer].bytes, &bytes, error));
    FxcStatus status = fxc_block_reserve(&executor->blocks[buffer], &executor->queue, bytes, alignment, error);
    executor->addresses[buffer] = executor->blocks[buffer].address;
    return status;
}

FxcStatus fxc_executor_place(Executor *executor, PlanBufferKind kind, int32_t bytes, Block *arena, FxcError *error)
{
    size_t arena_bytes;
    TRY(get_bytes(executor, bytes, &arena_bytes, error));
    if (!executor->queue.checking)
        TRY(fxc_block_reserve(arena, &executor->queue, arena_bytes, KERNEL_ALIGNMENT, error));
    for (int32_t i = 0; i < executor->variant->buffer_count; i++) {
        const PlanBuffer *buffer = &executor->variant->buffers[i];
        if (buffer->kind != kind)
            continue;
        if (executor->queue.checking)
            TRY(fxc_executor_allocate(executor, i, KERNEL_ALIGNMENT, error));
        else
            executor->addresses[i] = arena->address ? arena->address + executor->sizes.values[buffer->place] : NULL;
    }
    return FXC_OK;
}

FxcStatus fxc_executor_settle(Executor *executor, FxcError *error)
{
    Queue *queue = &executor->queue;
    char *address = executor->addresses[PLAN_ERROR_WORD];
    executor->error_word = 0;
    if ((executor->unchecked || queue->captures) && address)
        TRY(fxc_queue_copy(queue, COPY_TO_HOST, &executor->error_word, address, sizeof executor->error_word, error));
    TRY(fxc_queue_wait(queue, error));
    int32_t word = executor->error_word;
    if (word) {
        TRY(fxc_queue_clear(queue, address, sizeof word, error));
        TRY(fxc_queue_wait(queue, error));
    }
    /* Which of several runs set the word is unknown. */
    if (word && (executor->overlapping || queue->captures))
        executor->writing = true;
    else if (word & PLAN_FAILED_BEFORE_WRITING)
        executor->writing = false;
    word &= ~PLAN_FAILED_BEFORE_WRITING;
    executor->unchecked = executor->overlapping = false;
    if (word < 0 || word > executor->variant->message_count)
        return FAIL(error, FXC_ERROR_FAULT, "a kernel set the error word to %d, which has no meaning", word);
    return word ? FAIL(error, FXC_ERROR_INPUT, "%s", executor->variant->messages[word - 1]) : FXC_OK;
}

FxcStatus fxc_executor_verify(const Executor *executor, FxcError *error)
{
    for (int32_t i = 0; executor->queue.checking && i < executor->variant->buffer_count; i++)
        if (!fxc_block_intact(&executor->blocks[i]))
            return FAIL(error, FXC_ERROR_FAULT, "checking mode: a kernel wrote outside buffer '%s'",
                        executor->variant->buffers[i].name);
    return FXC_OK;
}

/* ---- Launches ---- */

static bool can_move(const Executor *executor, int32_t buffer)
{
    PlanBufferKind kind = executor->variant->buffers[buffer].kind;
    return executor->queue.checking || kind == PLAN_BUFFER_INPUT || kind == PLAN_BUFFER_OUTPUT ||
           kind == PLAN_BUFFER_LATE;
}

/* Storing only what changed keeps the arguments in every core's cache from run to run. */
static FxcStatus resolve_arguments(Executor *executor, PlanRange range, bool *lasting, FxcError *error)
{
    for (int32_t i = range.first; i < range.first + range.count; i++) {
        PlanArgument argument = executor->variant->arguments[i];
        int64_t offset;
        TRY(get(executor, argument.value, &offset, error));
        int64_t resolved = (int64_t)((uintptr_t)executor->addresses[argument.buffer] + (uint64_t)offset);
        if (executor->arguments[i] != resolved)
            executor->arguments[i] = resolved;
        *lasting &= !can_move(executor, argument.buffer);
    }
    return FXC_OK;
}

static FxcStatus resolve_launch(Executor *executor, const PlanLaunch *launch, ResolvedLaunch *resolved, FxcError *error)
{
    const Sizes *sizes = &executor->sizes;
    int64_t runs;
    bool lasting = true;
    TRY(get(executor, launch->condition, &runs, error));
    for (int axis = 0; axis < 3 && runs; axis++) {
        TRY(get(executor, launch->grid[axis], &resolved->grid[axis], error));
        runs = resolved->grid[axis] > 0;
    }
    if (runs) {
        size_t bytes;
        TRY(resolve_arguments(executor, launch->arguments, &lasting, error));
        TRY(get_bytes(executor, launch->scratch_bytes, &bytes, error));
        if (bytes > (size_t)INT64_MAX / POOL_MAXIMUM_THREADS)
            return fxc_sizes_too_large(error);
        resolved->scratch_stride = round_up(bytes, SCRATCH_ALIGNMENT);
        resolved->work = sizes->overflowed[launch->work] ? INT64_MAX : sizes->values[launch->work];
    } else {
        resolved->grid[0] = 0;
    }
    resolved->valid_for = lasting ? sizes->changes : 0;
    return FXC_OK;
}

static FxcStatus launch_on_host(Executor *executor, const PlanLaunch *launch, const ResolvedLaunch *resolved,
                                FxcError *error)
{
    const PlanKernel *kernel = &executor->variant->kernels[launch->kernel];
    const int64_t *arguments = executor->arguments + launch->arguments.first;
    size_t scratch_bytes = resolved->scratch_stride * (size_t)executor->threads;
    bool guards_scratch = scratch_bytes && executor->queue.checking;
    if (scratch_bytes > executor->scratch.bytes || guards_scratch)
        TRY(fxc_block_reserve(&executor->scratch, &executor->queue, scratch_bytes, SCRATCH_ALIGNMENT, error));
    fxc_pool_run(executor->pool, &(Job){.function = kernel->function,
                                        .pointers = (void *const *)arguments,
                                        .scalars = arguments + launch->pointer_count,
                                        .tasks = resolved->grid[0],
                                        .work = resolved->work,
                                        .scratch = scratch_bytes ? executor->scratch.address : NULL,
                                        .scratch_stride = resolved->scratch_stride});
    if (guards_scratch && !fxc_block_intact(&executor->scratch))
        return FAIL(error, FXC_ERROR_FAULT, "checking mode: kernel %s wrote outside its scratch memory", kernel->name);
    return FXC_OK;
}

static FxcStatus run_launch(Executor *executor, int32_t index, FxcError *error)
{
    const PlanLaunch *launch = &executor->variant->launches[index];
    ResolvedLaunch *resolved = &executor->launches[index];
    if (resolved->valid_for != executor->sizes.changes)
        TRY(resolve_launch(executor, launch, resolved, error));
    if (!resolved->grid[0])
        return FXC_OK;
    executor->unchecked = true;
    Queue *queue = &executor->queue;
    if (!queue->cuda)
        return launch_on_host(executor, launch, resolved, error);
    CudaLaunch request = {launch->kernel, resolved->grid, executor->arguments + launch->arguments.first,
                          launch->arguments.count};
    return fxc_queue_launch(queue, &request, error);
}

static int64_t nanoseconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static FxcStatus run_observed_launch(Executor *executor, int32_t index, FxcError *error)
{
    const PlanLaunch *launch = &executor->variant->launches[index];
    TRY(fxc_queue_wait(&executor->queue, error));
    FxcLaunchEvent event = {sizeof event, executor->variant->kernels[launch->kernel].name, launch->described,
                            nanoseconds_now()};
    TRY(run_launch(executor, index, error));
    TRY(fxc_queue_wait(&executor->queue, error));
    event.end_ns = nanoseconds_now();
    if (executor->launches[index].grid[0])
        executor->observer(&event, executor->observer_context);
    return FXC_OK;
}

/* ---- The other steps ---- */

static FxcStatus run_copy(Executor *executor, const PlanStep *step, FxcError *error)
{
    size_t bytes;
    TRY(get_bytes(executor, executor->variant->buffers[step->source].bytes, &bytes, error));
    return fxc_queue_copy(&executor->queue, COPY_ON_DEVICE, executor->addresses[step->buffer],
                          executor->addresses[step->source], bytes, error);
}

static FxcStatus run_read(Executor *executor, const PlanStep *step, FxcError *error)
{
    const PlanSymbol *symbol = &executor->variant->symbols[step->symbol];
    TRY(fxc_queue_copy(&executor->queue, COPY_TO_HOST, &executor->read_value, executor->addresses[step->source],
                       sizeof executor->read_value, error));
    TRY(fxc_executor_settle(executor, error));
    int64_t value = executor->read_value;
    if (value < symbol->minimum || value > symbol->maximum) {
        fxc_error_set(error, "%s, which is read from '%s', is out of range: expected ", symbol->name,
                      executor->variant->buffers[step->source].name);
        fxc_guards_explain_range(symbol, value, error);
        return FXC_ERROR_INPUT;
    }
    fxc_sizes_set_late(&executor->sizes, symbol, value);
    return FXC_OK;
}

static FxcStatus run_assert(Executor *executor, const PlanStep *step, FxcError *error)
{
    int64_t holds;
    TRY(get(executor, step->condition.value, &holds, error));
    if (holds)
        return FXC_OK;
    fxc_error_set(error, "%s", step->condition.text);
    fxc_guards_explain(&executor->sizes, &step->condition, error);
    return FXC_ERROR_INPUT;
}

static FxcStatus run_branch(Executor *executor, const PlanStep *step, FxcError *error)
{
    int64_t holds;
    TRY(get(executor, step->condition.value, &holds, error));
    return fxc_executor_run(executor, holds ? step->body : step->alternative, error);
}

static FxcStatus run_loop(Executor *executor, const PlanStep *step, FxcError *error)
{
    int64_t trips, holds;
    TRY(get(executor, step->trips, &trips, error));
    for (int64_t counter = 0; counter < trips; counter++) {
        if (step->symbol != PLAN_NONE)
            fxc_sizes_set_late(&executor->sizes, &executor->variant->symbols[step->symbol], counter);
        TRY(fxc_executor_run(executor, step->test, error));
        TRY(get(executor, step->condition.value, &holds, error));
        if (!holds)
            break;
        TRY(fxc_executor_run(executor, step->body, error));
    }
    return FXC_OK;
}

static const char *weight_source(const Executor *executor, int32_t buffer, size_t *bytes)
{
    const PlanBuffer *weight = &executor->variant->buffers[buffer];
    *bytes = (size_t)executor->sizes.values[weight->bytes];
    return executor->weights->data[weight->place];
}

/* The CPU reads a weight where it is mapped, unless the file has it misaligned. */
static FxcStatus fetch_weight(Executor *executor, int32_t buffer, FxcError *error)
{
    Queue *queue = &executor->queue;
    size_t bytes;
    const char *source = weight_source(executor, buffer, &bytes);
    if (!queue->cuda && !queue->checking && (uintptr_t)source % KERNEL_ALIGNMENT == 0) {
        executor->addresses[buffer] = (char *)source;
        return FXC_OK;
    }
    TRY(fxc_executor_allocate(executor, buffer, KERNEL_ALIGNMENT, error));
    TRY(fxc_queue_copy(queue, COPY_TO_DEVICE, executor->addresses[buffer], source, bytes, error));
    TRY(fxc_queue_wait(queue, error));
    fxc_drop_pages(source, bytes);
    return FXC_OK;
}

static FxcStatus release_weight(Executor *executor, int32_t buffer, FxcError *error)
{
    size_t bytes;
    const char *source = weight_source(executor, buffer, &bytes);
    TRY(fxc_queue_wait(&executor->queue, error));
    if (executor->addresses[buffer] == source)
        fxc_drop_pages(source, bytes);
    fxc_block_release(&executor->blocks[buffer]);
    executor->addresses[buffer] = NULL;
    return FXC_OK;
}

static FxcStatus run_on_weights(Executor *executor, const PlanStep *step, FxcError *error)
{
    for (int32_t i = 0; i < step->items.count; i++) {
        int32_t buffer = executor->variant->indices[step->items.first + i];
        TRY(step->kind == PLAN_STEP_FETCH ? fetch_weight(executor, buffer, error)
                                          : release_weight(executor, buffer, error));
    }
    return FXC_OK;
}

static FxcStatus run_step(Executor *executor, const PlanStep *step, FxcError *error)
{
    switch (step->kind) {
    case PLAN_STEP_LAUNCH:
        for (int32_t i = 0; i < step->items.count; i++)
            TRY((executor->observer ? run_observed_launch : run_launch)(executor, step->items.first + i, error));
        return FXC_OK;
    case PLAN_STEP_COPY: return run_copy(executor, step, error);
    case PLAN_STEP_ALLOCATE: return fxc_executor_allocate(executor, step->buffer, KERNEL_ALIGNMENT, error);
    case PLAN_STEP_READ: return run_read(executor, step, error);
    case PLAN_STEP_ASSERT: return run_assert(executor, step, error);
    case PLAN_STEP_IF: return run_branch(executor, step, error);
    case PLAN_STEP_LOOP: return run_loop(executor, step, error);
    case PLAN_STEP_COLLECTIVE: return fxc_executor_communicate(executor, step, error);
    case PLAN_STEP_CALL: return fxc_executor_call(executor, step, error);
    case PLAN_STEP_PRINT: return fxc_executor_print(executor, step->items, error);
    case PLAN_STEP_BEGIN_WRITES: executor->writing |= !executor->queue.capturing; return FXC_OK;
    case PLAN_STEP_SETTLE: return fxc_executor_settle(executor, error);
    case PLAN_STEP_FETCH:
    case PLAN_STEP_RELEASE: return run_on_weights(executor, step, error);
    }
    return FAIL(error, FXC_ERROR_FAULT, "the plan has a step of the unknown kind %d", (int)step->kind);
}

FxcStatus fxc_executor_run(Executor *executor, PlanRange steps, FxcError *error)
{
    FxcStatus status = FXC_OK;
    for (int32_t i = 0; status == FXC_OK && i < steps.count; i++)
        status = run_step(executor, &executor->variant->steps[steps.first + i], error);
    if (status != FXC_OK) /* nothing may go on writing to buffers that the caller now takes back */
        fxc_executor_finish_collectives(executor, NULL);
    return status;
}

/* ---- Lifetime ---- */

FxcStatus fxc_executor_create(Executor *executor, const PlanLibrary *library, const PlanVariant *variant,
                              const Weights *weights, FxcError *error)
{
    executor->variant = variant;
    executor->weights = weights;
    executor->addresses = ALLOCATE(char *, variant->buffer_count);
    executor->blocks = ALLOCATE(Block, variant->buffer_count);
    executor->arguments = ALLOCATE(int64_t, variant->argument_count);
    executor->launches = ALLOCATE(ResolvedLaunch, variant->launch_count);
    executor->pool = fxc_pool_create(executor->threads);
    if (!executor->addresses || !executor->blocks || !executor->arguments || !executor->launches || !executor->pool)
        return OUT_OF_MEMORY(error);
    TRY(fxc_sizes_create(&executor->sizes, library, variant, error));
    if (variant->buffers[PLAN_ERROR_WORD].kind != PLAN_BUFFER_ERROR_WORD)
        return FXC_OK;
    TRY(fxc_queue_refuse_capture(&executor->queue, error));
    TRY(fxc_executor_allocate(executor, PLAN_ERROR_WORD, KERNEL_ALIGNMENT, error));
    TRY(fxc_queue_clear(&executor->queue, executor->addresses[PLAN_ERROR_WORD], sizeof(int32_t), error));
    return fxc_queue_wait(&executor->queue, error);
}

void fxc_executor_abandon_run(Executor *executor)
{
    for (int32_t i = 0; i < executor->variant->buffer_count; i++) {
        PlanBufferKind kind = executor->variant->buffers[i].kind;
        if (kind != PLAN_BUFFER_STATE && kind != PLAN_BUFFER_ERROR_WORD)
            executor->blocks[i] = (Block){0};
    }
    executor->scratch = executor->call_arguments = executor->printer.text = executor->printer.elements = (Block){0};
    executor->queue = (Queue){.cuda = executor->queue.cuda, .checking = executor->queue.checking};
    executor->sizes.accepted = executor->unchecked = executor->communicating = false;
    if (!executor->queue.cuda && executor->addresses[PLAN_ERROR_WORD])
        memset(executor->addresses[PLAN_ERROR_WORD], 0, sizeof(int32_t));
}

void fxc_executor_destroy(Executor *executor)
{
    fxc_pool_destroy(executor->pool);
    for (int32_t i = 0; executor->blocks && i < executor->variant->buffer_count; i++)
        fxc_block_release(&executor->blocks[i]);
    fxc_block_release(&executor->scratch);
    fxc_block_release(&executor->call_arguments);
    fxc_block_release(&executor->printer.text);
    fxc_block_release(&executor->printer.elements);
    fxc_sizes_destroy(&executor->sizes);
    free((void *)executor->addresses);
    free(executor->blocks);
    free(executor->arguments);
    free(executor->launches);
    fxc_queue_destroy(&executor->queue);
    *executor = (Executor){0};
}
