/* One GPU, through the CUDA driver, which is opened only when a model is loaded for it. */
#ifndef FXC_RUNTIME_CUDA_H
#define FXC_RUNTIME_CUDA_H

#include "common.h"

#pragma GCC visibility push(hidden)

typedef struct Cuda Cuda;

typedef enum { COPY_TO_DEVICE, COPY_TO_HOST, COPY_ON_DEVICE } CopyDirection;

typedef struct {
    int32_t kernel;
    const int64_t *grid, *arguments;
    int32_t argument_count;
} CudaLaunch;

/* A zeroed graph is empty. */
typedef struct {
    void *definition, *executable;
} CudaGraph;

/* The kernel that copies strided tensors. A zeroed one has not been loaded. */
typedef struct {
    void *module, *function;
} CudaCopier;

/* The last is the default stream's state while a stream that it would wait for is being captured. */
typedef enum { CAPTURE_NONE, CAPTURE_ACTIVE, CAPTURE_FORBIDS_STREAM } CaptureState;

/* FXC_ERROR_UNAVAILABLE when there is no driver or no such GPU. */
FxcStatus fxc_cuda_open(int32_t device_id, Cuda **result, FxcError *error);
void fxc_cuda_close(Cuda *cuda); /* takes NULL */
FxcStatus fxc_cuda_multiprocessors(const Cuda *cuda, int *count, FxcError *error);
bool fxc_cuda_has_graphs(const Cuda *cuda);

/* The functions after these two need the GPU's context, which a thread has from one to the other. Both take NULL.
 *
 * By default, a thread that allocates, frees, loads code, destroys a graph or waits spoils a capture anywhere in the
 * process. In between it does not, since its capture mode is relaxed; leaving restores `old_mode`. */
FxcStatus fxc_cuda_enter(Cuda *cuda, int *old_mode, FxcError *error);
void fxc_cuda_leave(Cuda *cuda, int old_mode);

/* FXC_ERROR_UNAVAILABLE when this GPU or driver cannot run the variant; another may then be tried. */
FxcStatus fxc_cuda_load(Cuda *cuda, const PlanVariant *variant, FxcError *error);

FxcStatus fxc_cuda_allocate(Cuda *cuda, size_t bytes, char **address, FxcError *error);
/* Enters the context itself, and does nothing if it cannot, so that destroying an object never fails. */
void fxc_cuda_free(Cuda *cuda, char *address);

/* These queue work on the stream. */
FxcStatus fxc_cuda_copy(Cuda *cuda, CopyDirection direction, void *to, const void *from, size_t bytes, void *stream,
                        FxcError *error);
/* From a tensor in device memory that is not dense to `packed`, or else back. */
FxcStatus fxc_cuda_copy_strided(Cuda *cuda, CudaCopier *copier, const FxcTensor *tensor, char *packed, bool packing,
                                void *stream, FxcError *error);
FxcStatus fxc_cuda_clear(Cuda *cuda, void *address, size_t bytes, void *stream, FxcError *error);
FxcStatus fxc_cuda_launch(Cuda *cuda, const CudaLaunch *launch, void *stream, FxcError *error);
FxcStatus fxc_cuda_graph_launch(Cuda *cuda, const CudaGraph *graph, void *stream, FxcError *error);

FxcStatus fxc_cuda_wait(Cuda *cuda, void *stream, FxcError *error);
/* Whether the handle is CU_STREAM_PER_THREAD, which names another stream on each thread. */
bool fxc_cuda_is_per_thread(const void *stream);
FxcStatus fxc_cuda_stream_create(Cuda *cuda, void **stream, FxcError *error);
/* Marks what the stream holds now. `*event` starts as NULL, and serves again. */
FxcStatus fxc_cuda_record(Cuda *cuda, void *stream, void **event, FxcError *error);
FxcStatus fxc_cuda_wait_for_event(Cuda *cuda, void *event, FxcError *error);
/* Makes later work on `second` follow what `first` holds now, by recording the event. */
FxcStatus fxc_cuda_order_streams(Cuda *cuda, void *first, void *second, void **event, FxcError *error);

/* Adds a node that runs after `previous`, which is NULL for the first. */
FxcStatus fxc_cuda_graph_append(Cuda *cuda, CudaGraph *graph, const CudaLaunch *launch, void *previous, void **node,
                                FxcError *error);
FxcStatus fxc_cuda_graph_instantiate(Cuda *cuda, CudaGraph *graph, FxcError *error);
FxcStatus fxc_cuda_graph_update(Cuda *cuda, const CudaGraph *graph, void *node, const CudaLaunch *launch,
                                FxcError *error);
/* Like fxc_cuda_free, these enter the context themselves. They take an empty graph and null handles. */
void fxc_cuda_graph_destroy(Cuda *cuda, CudaGraph *graph);
void fxc_cuda_copier_destroy(Cuda *cuda, CudaCopier *copier);
void fxc_cuda_event_destroy(Cuda *cuda, void *event);
void fxc_cuda_stream_destroy(Cuda *cuda, void *stream);

FxcStatus fxc_cuda_capture_state(Cuda *cuda, void *stream, CaptureState *state, FxcError *error);

#pragma GCC visibility pop

#endif
