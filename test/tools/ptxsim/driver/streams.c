/* Streams and events. Work runs as late as the rules allow, so that a missing synchronisation shows. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "test/tools/ptxsim/driver/driver.h"

enum { STREAM_LEGACY = 1, STREAM_PER_THREAD, STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2 };

struct Event {
    Handle handle;
    unsigned flags;
    Stream *stream;    /* of the latest record */
    uint64_t sequence; /* 0 if that was captured */
    bool has_happened;
    double milliseconds;
};

static uint64_t last_sequence;

bool queue_append(Queue *queue, const Work *work, const void *bytes)
{
    Work *copy = malloc(sizeof *copy + work->byte_count);
    if (!copy)
        return false;
    *copy = *work;
    if (work->byte_count)
        memcpy(copy->bytes, bytes, work->byte_count);
    copy->next = NULL;
    copy->sequence = ++last_sequence;
    *(queue->first ? &queue->last->next : &queue->first) = copy;
    queue->last = copy;
    return true;
}

void queue_clear(Queue *queue)
{
    while (queue->first) {
        Work *work = queue->first;
        queue->first = work->next;
        free(work);
    }
}

/* It is made at its first use in each life of the context, and waits for the legacy stream as a blocking one does. */
static int find_per_thread_stream(Stream **stream)
{
    static _Thread_local Stream *own;
    if (!own || !own->is_per_thread) {
        own = handle_create(HANDLE_STREAM, sizeof *own);
        REQUIRE(own, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
        own->is_blocking = own->is_per_thread = true;
    }
    *stream = own;
    return CUDA_SUCCESS;
}

int resolve_stream(Stream **stream)
{
    if ((uintptr_t)*stream == STREAM_PER_THREAD)
        return find_per_thread_stream(stream);
    if ((uintptr_t)*stream <= STREAM_LEGACY)
        *stream = &driver.legacy_stream;
    return *stream == &driver.legacy_stream ? CUDA_SUCCESS : handle_check(HANDLE_STREAM, *stream);
}

int submit(Stream *stream, const Work *work, const void *bytes)
{
    TRY(resolve_stream(&stream));
    TRY(check_stream_use(stream));
    Queue *queue = stream->capture == CAPTURE_NONE ? &stream->queue : &stream->captured;
    REQUIRE(queue_append(queue, work, bytes), CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    return CUDA_SUCCESS;
}

static int run_through(Stream *stream, uint64_t sequence);

/* The legacy stream waits for the earlier work of every blocking stream, and they for its. */
static int run_implicit_predecessors(const Stream *stream, uint64_t sequence)
{
    if (stream != &driver.legacy_stream)
        return stream->is_blocking ? run_through(&driver.legacy_stream, sequence) : CUDA_SUCCESS;
    for (Handle *handle = driver.handles[HANDLE_STREAM]; handle; handle = handle->next)
        if (((Stream *)handle)->is_blocking)
            TRY(run_through((Stream *)handle, sequence));
    return CUDA_SUCCESS;
}

static int perform(const Work *work)
{
    if (work->kind == WORK_WAIT)
        return run_through(work->awaited, work->awaited_sequence);
    if (work->kind != WORK_RECORD)
        return work->kind == WORK_LAUNCH ? perform_launch(work) : perform_transfer(work);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (work->event->sequence == work->sequence) {
        work->event->has_happened = true;
        work->event->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
    }
    return CUDA_SUCCESS;
}

static int run_through(Stream *stream, uint64_t sequence)
{
    while (!driver.sticky_status && stream->queue.first && stream->queue.first->sequence <= sequence) {
        Work *work = stream->queue.first;
        stream->queue.first = work->next;
        int status = run_implicit_predecessors(stream, work->sequence);
        driver.sticky_status = status ? status : perform(work);
        free(work);
    }
    return driver.sticky_status;
}

int finish_stream(Stream *stream)
{
    TRY(run_through(stream, UINT64_MAX));
    return stream == &driver.legacy_stream ? run_implicit_predecessors(stream, UINT64_MAX) : CUDA_SUCCESS;
}

int finish_everything(void)
{
    for (Handle *handle = driver.handles[HANDLE_STREAM]; handle; handle = handle->next)
        TRY(finish_stream((Stream *)handle));
    return finish_stream(&driver.legacy_stream);
}

static void destroy_stream(Stream *stream)
{
    queue_clear(&stream->queue);
    queue_clear(&stream->captured);
    stream->is_per_thread = false;
    handle_destroy(HANDLE_STREAM, stream);
}

void reset_streams(void)
{
    queue_clear(&driver.legacy_stream.queue);
    while (driver.handles[HANDLE_STREAM])
        destroy_stream((Stream *)driver.handles[HANDLE_STREAM]);
    while (driver.handles[HANDLE_EVENT])
        handle_destroy(HANDLE_EVENT, driver.handles[HANDLE_EVENT]);
}

int cuCtxSynchronize(void)
{
    ENTER(NEEDS_CONTEXT);
    for (Handle *handle = driver.handles[HANDLE_STREAM]; handle; handle = handle->next)
        if (((Stream *)handle)->capture != CAPTURE_NONE)
            return invalidate_capture((Stream *)handle, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream is capturing");
    driver.totals.synchronizations++;
    return finish_everything();
}

int cuStreamCreate(Stream **stream, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(stream);
    REQUIRE(flags <= STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags %u", flags);
    *stream = handle_create(HANDLE_STREAM, sizeof **stream);
    REQUIRE(*stream, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    (*stream)->is_blocking = !flags;
    return CUDA_SUCCESS;
}

int cuStreamDestroy_v2(Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(HANDLE_STREAM, stream));
    int status = finish_stream(stream);
    destroy_stream(stream);
    return status;
}

static int prepare_to_wait(Stream **stream)
{
    TRY(resolve_stream(stream));
    TRY(check_stream_use(*stream));
    if ((*stream)->capture != CAPTURE_NONE)
        return invalidate_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
    return check_unsafe_call();
}

int cuStreamSynchronize(Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(prepare_to_wait(&stream));
    driver.totals.synchronizations++;
    return finish_stream(stream);
}

/* A query says "not ready" once and then does the work, so that polling ends. */
int cuStreamQuery(Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(prepare_to_wait(&stream));
    bool was_busy = stream->queue.first != NULL;
    TRY(finish_stream(stream));
    return was_busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

int cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    TRY(resolve_stream(&stream));
    TRY(handle_check(HANDLE_EVENT, event));
    REQUIRE(!flags, CUDA_ERROR_NOT_SUPPORTED, "external event waits are not simulated");
    if (!event->stream)
        return CUDA_SUCCESS;
    if (!event->sequence) {
        REQUIRE(event->stream == stream, CUDA_ERROR_NOT_SUPPORTED, "a capture across streams is not simulated");
        return CUDA_SUCCESS;
    }
    if (stream->capture != CAPTURE_NONE)
        return invalidate_capture(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event lies outside the capture");
    return submit(stream, &(Work){.kind = WORK_WAIT, .awaited = event->stream, .awaited_sequence = event->sequence},
                  NULL);
}

int cuEventCreate(Event **event, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(event);
    REQUIRE(flags < 8, CUDA_ERROR_INVALID_VALUE, "unknown flags %u", flags);
    *event = handle_create(HANDLE_EVENT, sizeof **event);
    REQUIRE(*event, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}

int cuEventDestroy_v2(Event *event)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(HANDLE_EVENT, event));
    handle_destroy(HANDLE_EVENT, event);
    return CUDA_SUCCESS;
}

int cuEventRecord(Event *event, Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(HANDLE_EVENT, event));
    TRY(resolve_stream(&stream));
    bool is_captured = stream->capture != CAPTURE_NONE;
    TRY(is_captured ? check_stream_use(stream) : submit(stream, &(Work){.kind = WORK_RECORD, .event = event}, NULL));
    event->stream = stream;
    event->sequence = is_captured ? 0 : last_sequence;
    event->has_happened = false;
    return CUDA_SUCCESS;
}

static int finish_event(Event *event)
{
    if (event->stream && !event->sequence)
        return invalidate_capture(event->stream, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
    TRY(check_unsafe_call());
    return event->stream ? run_through(event->stream, event->sequence) : CUDA_SUCCESS;
}

int cuEventSynchronize(Event *event)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(HANDLE_EVENT, event));
    driver.totals.synchronizations++;
    return finish_event(event);
}

int cuEventQuery(Event *event)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(HANDLE_EVENT, event));
    bool was_pending = event->stream && !event->has_happened;
    TRY(finish_event(event));
    return was_pending ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

int cuEventElapsedTime(float *milliseconds, Event *start, Event *end)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(milliseconds);
    TRY(handle_check(HANDLE_EVENT, start));
    TRY(handle_check(HANDLE_EVENT, end));
    REQUIRE(start->sequence && end->sequence && !((start->flags | end->flags) & EVENT_DISABLE_TIMING),
            CUDA_ERROR_INVALID_HANDLE, "an event was not recorded, or has timing disabled");
    if (!start->has_happened || !end->has_happened)
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return CUDA_SUCCESS;
}
