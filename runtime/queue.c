#include "queue.h"

#define READS_BACK "the model reads a value back from the GPU"

FxcStatus fxc_queue_use_graphs(Queue *queue, FxcError *error)
{
    const char *setting = getenv("FXC_CUDA_GRAPHS");
    if (!queue->cuda || queue->checking || !fxc_cuda_has_graphs(queue->cuda) || (setting && !strcmp(setting, "0")))
        return FXC_OK;
    queue->graphs = fxc_graphs_create(queue->cuda);
    return queue->graphs ? FXC_OK : OUT_OF_MEMORY(error);
}

void fxc_queue_drain(Queue *queue)
{
    if (!queue->busy || fxc_queue_enter(queue, NULL) != FXC_OK)
        return;
    if (fxc_queue_refuse_capture(queue, NULL) == FXC_OK)
        fxc_queue_wait(queue, NULL);
    else if (queue->finished)
        fxc_cuda_wait_for_event(queue->cuda, queue->finished, NULL);
    fxc_queue_leave(queue);
}

void fxc_queue_destroy(Queue *queue)
{
    fxc_graphs_destroy(queue->graphs);
    fxc_cuda_copier_destroy(queue->cuda, &queue->copier);
    fxc_cuda_event_destroy(queue->cuda, queue->event);
    fxc_cuda_event_destroy(queue->cuda, queue->finished);
    fxc_cuda_stream_destroy(queue->cuda, queue->own_stream);
    for (int32_t i = 0; i < queue->retired_count; i++)
        fxc_cuda_free(queue->cuda, queue->retired[i]);
    free((void *)queue->retired);
}

FxcStatus fxc_queue_retire(Queue *queue, char *address, FxcError *error)
{
    char **larger = (char **)realloc((void *)queue->retired, ((size_t)queue->retired_count + 1) * sizeof *larger);
    if (!larger)
        return OUT_OF_MEMORY(error);
    queue->retired = larger;
    queue->retired[queue->retired_count++] = address;
    return FXC_OK;
}

/* ---- A run ---- */

/* Both runs use the arena, and two streams have no order of their own. */
static FxcStatus follow_previous_run(Queue *queue, void *stream, bool capturing, FxcError *error)
{
    CaptureState previous;
    TRY(fxc_cuda_capture_state(queue->cuda, queue->stream, &previous, error));
    if (previous == CAPTURE_FORBIDS_STREAM || (previous == CAPTURE_ACTIVE && !capturing))
        return FAIL(error, FXC_ERROR_USAGE,
                    "a capture involves the stream of the instance's previous run; call synchronize before it begins");
    if (capturing && previous == CAPTURE_NONE) /* a graph cannot depend on work outside it */
        return fxc_queue_wait(queue, error);
    return fxc_cuda_order_streams(queue->cuda, queue->stream, stream, &queue->event, error);
}

FxcStatus fxc_queue_open(Queue *queue, void *stream, uint64_t shape, FxcError *error)
{
    CaptureState state = CAPTURE_NONE;
    if (stream) /* the default stream cannot be captured */
        TRY(fxc_cuda_capture_state(queue->cuda, stream, &state, error));
    bool capturing = state == CAPTURE_ACTIVE;
    if (queue->busy && queue->stream != stream)
        TRY(follow_previous_run(queue, stream, capturing, error));
    queue->stream = stream;
    queue->capturing = capturing;
    if (queue->graphs && !capturing)
        fxc_graphs_begin(queue->graphs, shape);
    return FXC_OK;
}

static FxcStatus leave_per_thread_stream(Queue *queue, FxcError *error)
{
    if (!queue->own_stream)
        TRY(fxc_cuda_stream_create(queue->cuda, &queue->own_stream, error));
    TRY(fxc_cuda_order_streams(queue->cuda, queue->stream, queue->own_stream, &queue->event, error));
    queue->stream = queue->own_stream;
    return FXC_OK;
}

/* The event is recorded now because, once the caller captures the stream, nothing can be asked of that. */
static FxcStatus mark_end_of_run(Queue *queue, FxcError *error)
{
    TRY(fxc_cuda_record(queue->cuda, queue->stream, &queue->finished, error));
    return fxc_cuda_is_per_thread(queue->stream) ? leave_per_thread_stream(queue, error) : FXC_OK;
}

FxcStatus fxc_queue_close(Queue *queue, FxcStatus status, FxcError *error)
{
    FxcStatus flushed = fxc_queue_flush(queue, status == FXC_OK ? error : NULL);
    status = status == FXC_OK ? flushed : status;
    if (status == FXC_OK && queue->busy && !queue->capturing)
        status = mark_end_of_run(queue, error);
    queue->captures += queue->capturing;
    queue->capturing = false;
    return status;
}

FxcStatus fxc_queue_allow_wait(const Queue *queue, const char *reason, FxcError *error)
{
    if (queue->capturing)
        return FAIL(error, FXC_ERROR_USAGE, "the stream is being captured, but this run must wait: %s", reason);
    return FXC_OK;
}

FxcStatus fxc_queue_refuse_capture(const Queue *queue, FxcError *error)
{
    CaptureState state = CAPTURE_NONE;
    if (queue->cuda)
        TRY(fxc_cuda_capture_state(queue->cuda, queue->stream, &state, error));
    if (state == CAPTURE_NONE)
        return FXC_OK;
    return FAIL(error, FXC_ERROR_USAGE, "this call must wait for %s, so end the capture first",
                state == CAPTURE_ACTIVE ? "a stream that is being captured"
                                        : "the default stream, which is unusable while a blocking stream is captured");
}

/* ---- Work ---- */

FxcStatus fxc_queue_launch(Queue *queue, const CudaLaunch *launch, FxcError *error)
{
    queue->busy = true;
    if (queue->graphs && !queue->capturing)
        return fxc_graphs_add(queue->graphs, launch, queue->stream, error);
    return fxc_cuda_launch(queue->cuda, launch, queue->stream, error);
}

FxcStatus fxc_queue_flush(Queue *queue, FxcError *error)
{
    return queue->graphs ? fxc_graphs_flush(queue->graphs, queue->stream, error) : FXC_OK;
}

FxcStatus fxc_queue_copy(Queue *queue, CopyDirection direction, void *to, const void *from, size_t bytes,
                         FxcError *error)
{
    if (!bytes || to == from)
        return FXC_OK;
    if (!queue->cuda) {
        memmove(to, from, bytes);
        return FXC_OK;
    }
    if (direction != COPY_ON_DEVICE)
        TRY(fxc_queue_allow_wait(queue, direction == COPY_TO_HOST ? READS_BACK : "it copies from host memory", error));
    TRY(fxc_queue_flush(queue, error));
    queue->busy = true;
    return fxc_cuda_copy(queue->cuda, direction, to, from, bytes, queue->stream, error);
}

FxcStatus fxc_queue_copy_strided(Queue *queue, const FxcTensor *tensor, char *packed, bool packing, FxcError *error)
{
    TRY(fxc_queue_flush(queue, error));
    queue->busy = true;
    return fxc_cuda_copy_strided(queue->cuda, &queue->copier, tensor, packed, packing, queue->stream, error);
}

FxcStatus fxc_queue_clear(Queue *queue, void *address, size_t bytes, FxcError *error)
{
    if (!queue->cuda) {
        memset(address, 0, bytes);
        return FXC_OK;
    }
    TRY(fxc_queue_flush(queue, error));
    queue->busy = true;
    return fxc_cuda_clear(queue->cuda, address, bytes, queue->stream, error);
}

FxcStatus fxc_queue_wait(Queue *queue, FxcError *error)
{
    if (!queue->busy)
        return FXC_OK;
    TRY(fxc_queue_allow_wait(queue, READS_BACK, error));
    TRY(fxc_queue_flush(queue, error));
    TRY(fxc_cuda_wait(queue->cuda, queue->stream, error));
    queue->busy = false;
    if (queue->stream == queue->own_stream) /* unlike that, the default stream follows the caller's work */
        queue->stream = NULL;
    return FXC_OK;
}
