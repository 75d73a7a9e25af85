/* An executor's lifetime, its buffers, and the faults that kernels leave in them. */
#include "executor.h"

FxcStatus fxc_executor_allocate(Executor *executor, int32_t buffer, size_t alignment, FxcError *error)
{
    Frame *frame = executor->frame;
    size_t bytes;
    TRY(fxc_sizes_get_bytes(&frame->sizes, frame->variant->buffers[buffer].bytes, &bytes, error));
    FxcStatus status = fxc_block_reserve(&frame->blocks[buffer], &executor->queue, bytes, alignment, error);
    frame->addresses[buffer] = frame->blocks[buffer].address;
    return status;
}

FxcStatus fxc_executor_place(Executor *executor, PlanBufferKind kind, int32_t bytes, Block *arena, FxcError *error)
{
    Frame *frame = executor->frame;
    size_t arena_bytes;
    TRY(fxc_sizes_get_bytes(&frame->sizes, bytes, &arena_bytes, error));
    if (!executor->queue.checking)
        TRY(fxc_block_reserve(arena, &executor->queue, arena_bytes, KERNEL_ALIGNMENT, error));
    frame->sizes.changes++; /* launches that were resolved may hold the old addresses */
    for (int32_t i = 0; i < frame->variant->buffer_count; i++) {
        const PlanBuffer *buffer = &frame->variant->buffers[i];
        if (buffer->kind != kind)
            continue;
        if (executor->queue.checking)
            TRY(fxc_executor_allocate(executor, i, KERNEL_ALIGNMENT, error));
        else
            frame->addresses[i] = arena->address ? arena->address + frame->sizes.values[buffer->place] : NULL;
    }
    return FXC_OK;
}

/* Reads and clears the frame's error word. */
static FxcStatus take_error_word(Executor *executor, const Frame *frame, int32_t *word, FxcError *error)
{
    Queue *queue = &executor->queue;
    char *address = frame->addresses[PLAN_ERROR_WORD];
    *word = 0;
    if (!address || !(frame->unchecked || queue->captures))
        return FXC_OK;
    TRY(fxc_queue_copy(queue, COPY_TO_HOST, &executor->error_word, address, sizeof *word, error));
    TRY(fxc_queue_wait(queue, error));
    *word = executor->error_word;
    if (*word)
        TRY(fxc_queue_clear(queue, address, sizeof *word, error));
    return FXC_OK;
}

FxcStatus fxc_executor_collect(Executor *executor, FxcError *error)
{
    Queue *queue = &executor->queue;
    const PlanVariant *failed = executor->frame->variant;
    int32_t word = 0;
    for (const Frame *frame = executor->frames; frame < executor->frames + executor->frame_count; frame++) {
        int32_t own;
        TRY(take_error_word(executor, frame, &own, error));
        if (own && !word) {
            word = own;
            failed = frame->variant;
        }
    }
    TRY(fxc_queue_wait(queue, error));
    for (int32_t i = 0; i < executor->frame_count; i++)
        executor->frames[i].unchecked = false;
    /* Which of several runs set the word is unknown. */
    if (word && (executor->overlapping || queue->captures))
        executor->writing = true;
    else if (word & PLAN_FAILED_BEFORE_WRITING)
        executor->writing = false;
    word &= ~PLAN_FAILED_BEFORE_WRITING;
    executor->unchecked = executor->overlapping = false;
    if (word < 0 || word > failed->message_count)
        return FAIL(error, FXC_ERROR_FAULT, "a kernel set the error word to %d, which has no meaning", word);
    return word ? FAIL(error, FXC_ERROR_INPUT, "%s", failed->messages[word - 1]) : FXC_OK;
}

/* A buffer that entry points share has its block in one frame. */
FxcStatus fxc_executor_verify(const Executor *executor, FxcError *error)
{
    for (int32_t k = 0; executor->queue.checking && k < executor->frame_count; k++) {
        const Frame *frame = &executor->frames[k];
        for (int32_t i = 0; i < frame->variant->buffer_count; i++)
            if (!fxc_block_intact(&frame->blocks[i]))
                return FAIL(error, FXC_ERROR_FAULT, "checking mode: a kernel wrote outside buffer '%s'",
                            frame->variant->buffer_names + frame->variant->buffers[i].name);
    }
    return FXC_OK;
}

/* ---- Lifetime ---- */

static FxcStatus create_frame(Executor *executor, const PlanEntry *entry, const PlanVariant *variant, FxcError *error)
{
    Frame *frame = executor->frame = &executor->frames[executor->frame_count++];
    frame->variant = variant;
    frame->addresses = ALLOCATE(char *, variant->buffer_count);
    frame->blocks = ALLOCATE(Block, variant->buffer_count);
    frame->borrowed = ALLOCATE(bool, variant->buffer_count);
    frame->arguments = ALLOCATE(int64_t, variant->argument_count);
    frame->launches = ALLOCATE(ResolvedLaunch, variant->launch_count);
    if (!frame->addresses || !frame->blocks || !frame->borrowed || !frame->arguments || !frame->launches)
        return OUT_OF_MEMORY(error);
    TRY(fxc_sizes_create(&frame->sizes, entry, variant, error));
    if (variant->buffers[PLAN_ERROR_WORD].kind != PLAN_BUFFER_ERROR_WORD)
        return FXC_OK;
    TRY(fxc_queue_refuse_capture(&executor->queue, error));
    size_t bytes = sizeof(int32_t) * (executor->queue.cuda ? 1 + PLAN_COUNTERS : 1);
    TRY(fxc_block_reserve(&frame->blocks[PLAN_ERROR_WORD], &executor->queue, bytes, KERNEL_ALIGNMENT, error));
    frame->addresses[PLAN_ERROR_WORD] = frame->blocks[PLAN_ERROR_WORD].address;
    TRY(fxc_queue_clear(&executor->queue, frame->addresses[PLAN_ERROR_WORD], bytes, error));
    return fxc_queue_wait(&executor->queue, error);
}

FxcStatus fxc_executor_create(Executor *executor, const PlanLibrary *library, int32_t variant, const Weights *weights,
                              FxcError *error)
{
    executor->weights = weights;
    executor->frames = ALLOCATE(Frame, library->entry_count);
    if (!executor->frames || !executor->pool)
        return OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < library->entry_count; i++)
        TRY(create_frame(executor, library->entries[i], library->entries[i]->variants[variant], error));
    return FXC_OK;
}

void fxc_executor_abandon_run(Executor *executor)
{
    Frame *frame = executor->frame;
    for (int32_t i = 0; i < frame->variant->buffer_count; i++) {
        PlanBufferKind kind = frame->variant->buffers[i].kind;
        if (kind != PLAN_BUFFER_STATE && kind != PLAN_BUFFER_ERROR_WORD)
            frame->blocks[i] = (Block){0};
    }
    executor->scratch = executor->call_arguments = executor->printer.text = executor->printer.elements = (Block){0};
    executor->queue = (Queue){.cuda = executor->queue.cuda, .checking = executor->queue.checking};
    executor->progress.advance = NULL;
    frame->sizes.accepted = executor->unchecked = executor->communicating = false;
    if (!executor->queue.cuda && frame->addresses[PLAN_ERROR_WORD])
        memset(frame->addresses[PLAN_ERROR_WORD], 0, sizeof(int32_t));
}

static void destroy_frame(Frame *frame)
{
    for (int32_t i = 0; frame->blocks && i < frame->variant->buffer_count; i++)
        fxc_block_release(&frame->blocks[i]);
    fxc_sizes_destroy(&frame->sizes);
    free((void *)frame->addresses);
    free(frame->blocks);
    free(frame->borrowed);
    free(frame->arguments);
    free(frame->launches);
}

void fxc_executor_destroy(Executor *executor)
{
    fxc_release_pool(executor->pool);
    for (int32_t i = 0; i < executor->frame_count; i++)
        destroy_frame(&executor->frames[i]);
    free(executor->frames);
    fxc_block_release(&executor->scratch);
    fxc_block_release(&executor->call_arguments);
    fxc_block_release(&executor->printer.text);
    fxc_block_release(&executor->printer.elements);
    fxc_queue_destroy(&executor->queue);
    *executor = (Executor){0};
}
