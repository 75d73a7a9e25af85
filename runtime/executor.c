/* An executor's lifetime, its buffers, and the faults that kernels leave in them. */
#include "executor.h"

FxcStatus fxc_executor_allocate(Executor *executor, int32_t buffer, size_t alignment, FxcError *error)
{
    size_t bytes;
    TRY(fxc_sizes_get_bytes(&executor->sizes, executor->variant->buffers[buffer].bytes, &bytes, error));
    FxcStatus status = fxc_block_reserve(&executor->blocks[buffer], &executor->queue, bytes, alignment, error);
    executor->addresses[buffer] = executor->blocks[buffer].address;
    return status;
}

FxcStatus fxc_executor_place(Executor *executor, PlanBufferKind kind, int32_t bytes, Block *arena, FxcError *error)
{
    size_t arena_bytes;
    TRY(fxc_sizes_get_bytes(&executor->sizes, bytes, &arena_bytes, error));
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

FxcStatus fxc_executor_collect(Executor *executor, FxcError *error)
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
                        executor->variant->buffer_names + executor->variant->buffers[i].name);
    return FXC_OK;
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
