/* The order of copies and kernels: on a GPU, a caller's stream. */
#ifndef FXC_RUNTIME_QUEUE_H
#define FXC_RUNTIME_QUEUE_H

#include "graphs.h"

#pragma GCC visibility push(hidden)

/* A zeroed queue is the host, which does each thing at once. */
typedef struct {
    Cuda *cuda;
    void *stream;
    bool busy; /* the stream may hold work of ours */
    bool checking;
    bool capturing;    /* in this run, the caller is recording the stream into a graph */
    uint64_t captures; /* such runs so far; their graphs may run at any time, with the addresses that they recorded */
    int capture_mode;  /* the thread's, to restore when it leaves the context */
    Graphs *graphs;    /* NULL to launch kernels one by one */
    void *event;       /* orders a run after one on another stream */
    void *finished;    /* an event that follows the latest run outside a capture */
    void *own_stream;  /* takes over from a per-thread stream, which the next call's thread could not name */
    char **retired;    /* device memory that only a caller's graph still uses */
    int32_t retired_count;
    CudaCopier copier;
} Queue;

/* Lets runs replay CUDA graphs, if the driver has them and FXC_CUDA_GRAPHS is not 0. */
FxcStatus fxc_queue_use_graphs(Queue *queue, FxcError *error);
/* Waits for queued work, even while a capture forbids waiting for its stream. It enters the context itself. */
void fxc_queue_drain(Queue *queue);
/* No queued work may be left. */
void fxc_queue_destroy(Queue *queue);

static inline FxcStatus fxc_queue_enter(Queue *queue, FxcError *error)
{
    return fxc_cuda_enter(queue->cuda, &queue->capture_mode, error);
}

static inline void fxc_queue_leave(const Queue *queue)
{
    fxc_cuda_leave(queue->cuda, queue->capture_mode);
}

/* These go around a run on a GPU, whose inputs' sizes have the hash `shape`. Closing returns `status`, or its own
 * failure; until then, launches may be held back. A queue that fails to open is as it was, and is not closed. */
FxcStatus fxc_queue_open(Queue *queue, void *stream, uint64_t shape, FxcError *error);
FxcStatus fxc_queue_close(Queue *queue, FxcStatus status, FxcError *error);

/* Fails inside a caller's capture, where nothing runs that could be waited for. */
FxcStatus fxc_queue_allow_wait(const Queue *queue, const char *reason, FxcError *error);
/* The same outside a run, where only the driver knows of a capture. Call it before using the stream. */
FxcStatus fxc_queue_refuse_capture(const Queue *queue, FxcError *error);

FxcStatus fxc_queue_launch(Queue *queue, const CudaLaunch *launch, FxcError *error);
/* Sends the launches that were held back. Call it before anything else uses the stream, as the functions here do. */
FxcStatus fxc_queue_flush(Queue *queue, FxcError *error);
/* Host memory must stay as it is until the next wait. */
FxcStatus fxc_queue_copy(Queue *queue, CopyDirection direction, void *to, const void *from, size_t bytes,
                         FxcError *error);
FxcStatus fxc_queue_copy_strided(Queue *queue, const FxcTensor *tensor, char *packed, bool packing, FxcError *error);
FxcStatus fxc_queue_clear(Queue *queue, void *address, size_t bytes, FxcError *error);
FxcStatus fxc_queue_wait(Queue *queue, FxcError *error);

/* Frees device memory when the queue is destroyed. */
FxcStatus fxc_queue_retire(Queue *queue, char *address, FxcError *error);

#pragma GCC visibility pop

#endif
