/* Device memory, the streams that use it, and a caller's capture of them. */
#include "cuda_driver.h"

FxcStatus fxc_cuda_allocate(Cuda *cuda, size_t bytes, char **address, FxcError *error)
{
    FxcStatus status = CALL(cuMemAlloc, address, bytes);
    if (status != FXC_OK)
        fxc_error_append(error, " (%zu bytes)", bytes);
    return status;
}

void fxc_cuda_free(Cuda *cuda, char *address)
{
    int mode;
    if (fxc_cuda_enter(cuda, &mode, NULL) == FXC_OK) {
        cuda->cuMemFree(address);
        fxc_cuda_leave(cuda, mode);
    }
}

FxcStatus fxc_cuda_copy(Cuda *cuda, CopyDirection direction, void *to, const void *from, size_t bytes, void *stream,
                        FxcError *error)
{
    switch (direction) {
    case COPY_TO_DEVICE: return CALL(cuMemcpyHtoDAsync, to, from, bytes, stream);
    case COPY_TO_HOST: return CALL(cuMemcpyDtoHAsync, to, from, bytes, stream);
    default: return CALL(cuMemcpyDtoDAsync, to, from, bytes, stream);
    }
}

FxcStatus fxc_cuda_clear(Cuda *cuda, void *address, size_t bytes, void *stream, FxcError *error)
{
    return CALL(cuMemsetD8Async, address, 0, bytes, stream);
}

FxcStatus fxc_cuda_wait(Cuda *cuda, void *stream, FxcError *error)
{
    return CALL(cuStreamSynchronize, stream);
}

bool fxc_cuda_is_per_thread(const void *stream)
{
    return (uintptr_t)stream == STREAM_PER_THREAD;
}

FxcStatus fxc_cuda_stream_create(Cuda *cuda, void **stream, FxcError *error)
{
    void *created = NULL;
    TRY(CALL(cuStreamCreate, &created, STREAM_NON_BLOCKING));
    *stream = created;
    return FXC_OK;
}

void fxc_cuda_stream_destroy(Cuda *cuda, void *stream)
{
    int mode;
    if (stream && fxc_cuda_enter(cuda, &mode, NULL) == FXC_OK) {
        cuda->cuStreamDestroy(stream);
        fxc_cuda_leave(cuda, mode);
    }
}

FxcStatus fxc_cuda_record(Cuda *cuda, void *stream, void **event, FxcError *error)
{
    void *usable = *event;
    if (!usable)
        TRY(CALL(cuEventCreate, &usable, EVENT_WITHOUT_TIMING));
    *event = usable;
    return CALL(cuEventRecord, usable, stream);
}

FxcStatus fxc_cuda_wait_for_event(Cuda *cuda, void *event, FxcError *error)
{
    return CALL(cuEventSynchronize, event);
}

FxcStatus fxc_cuda_order_streams(Cuda *cuda, void *first, void *second, void **event, FxcError *error)
{
    TRY(fxc_cuda_record(cuda, first, event, error));
    return CALL(cuStreamWaitEvent, second, *event, 0);
}

void fxc_cuda_event_destroy(Cuda *cuda, void *event)
{
    int mode;
    if (event && fxc_cuda_enter(cuda, &mode, NULL) == FXC_OK) {
        cuda->cuEventDestroy(event);
        fxc_cuda_leave(cuda, mode);
    }
}

/* ---- A caller's capture ---- */

FxcStatus fxc_cuda_capture_state(Cuda *cuda, void *stream, CaptureState *state, FxcError *error)
{
    int capturing = 0, result = cuda->cuStreamIsCapturing(stream, &capturing);
    if (result == RESULT_CAPTURE_FORBIDS_STREAM) {
        *state = CAPTURE_FORBIDS_STREAM;
        return FXC_OK;
    }
    *state = capturing ? CAPTURE_ACTIVE : CAPTURE_NONE;
    return fxc_cuda_check(cuda, result, "cuStreamIsCapturing", error);
}
