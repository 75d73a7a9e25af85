/* Device memory, the streams that use it, and a caller's capture of them. */
#include "cuda_driver.h"

enum { MODE_UNCHANGED = -1 };

FxcStatus fxc_cuda_allocate(Cuda *cuda, size_t bytes, char **address, FxcError *error)
{
    int mode = fxc_cuda_relax_capture(cuda);
    FxcStatus status = CALL(cuMemAlloc, address, bytes);
    fxc_cuda_restore_capture(cuda, mode);
    if (status != FXC_OK)
        fxc_error_append(error, " (%zu bytes)", bytes);
    return status;
}

void fxc_cuda_free(Cuda *cuda, char *address)
{
    if (fxc_cuda_enter(cuda, NULL) == FXC_OK) {
        int mode = fxc_cuda_relax_capture(cuda);
        cuda->cuMemFree(address);
        fxc_cuda_restore_capture(cuda, mode);
        fxc_cuda_leave(cuda);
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
    int mode = fxc_cuda_relax_capture(cuda);
    FxcStatus status = CALL(cuStreamSynchronize, stream);
    fxc_cuda_restore_capture(cuda, mode);
    return status;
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
    if (stream && fxc_cuda_enter(cuda, NULL) == FXC_OK) {
        cuda->cuStreamDestroy(stream);
        fxc_cuda_leave(cuda);
    }
}

FxcStatus fxc_cuda_order_streams(Cuda *cuda, void *first, void *second, void **event, FxcError *error)
{
    void *usable = *event;
    if (!usable)
        TRY(CALL(cuEventCreate, &usable, EVENT_WITHOUT_TIMING));
    *event = usable;
    TRY(CALL(cuEventRecord, usable, first));
    return CALL(cuStreamWaitEvent, second, usable, 0);
}

void fxc_cuda_event_destroy(Cuda *cuda, void *event)
{
    if (event && fxc_cuda_enter(cuda, NULL) == FXC_OK) {
        cuda->cuEventDestroy(event);
        fxc_cuda_leave(cuda);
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

int fxc_cuda_relax_capture(Cuda *cuda)
{
    int mode = CAPTURE_MODE_RELAXED;
    return cuda->cuThreadExchangeStreamCaptureMode(&mode) || mode == CAPTURE_MODE_RELAXED ? MODE_UNCHANGED : mode;
}

void fxc_cuda_restore_capture(Cuda *cuda, int old_mode)
{
    if (old_mode != MODE_UNCHANGED)
        cuda->cuThreadExchangeStreamCaptureMode(&old_mode);
}
