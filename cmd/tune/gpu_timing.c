#include "cmd/tune/gpu_timing.h"

#include "cmd/driver/process.h"
#include "runtime/cuda.h"

enum { MOST_RUNS_IN_A_BATCH = 4096 };
static const double batch_seconds = 0.01; /* long enough to hide the latency of the wait */

typedef struct {
    Cuda *cuda;
    char *address;
} Allocation;

static void close_gpu(void *cuda)
{
    fxc_cuda_close(cuda);
}

static void free_allocation(void *resource)
{
    const Allocation *allocation = resource;
    fxc_cuda_free(allocation->cuda, allocation->address);
}

Cuda *gpu_open(Arena *arena, int *multiprocessors, Diagnostics *diagnostics)
{
    Cuda *cuda = NULL;
    FxcError error;
    FxcStatus status = fxc_cuda_open(0, &cuda, &error);
    if (status == FXC_OK) {
        arena_defer(arena, close_gpu, cuda);
        status = fxc_cuda_multiprocessors(cuda, multiprocessors, &error);
    }
    return library_succeeded(status, &error, NULL, diagnostics) ? cuda : NULL;
}

static FxcStatus upload_inputs(Arena *arena, Cuda *cuda, Invocation *invocation, FxcError *error)
{
    for (int k = 0; k < invocation->inputs.count; k++) {
        const StoredTensor *input = &invocation->inputs.items[k];
        if (!input->bytes || invocation->library->api->tensor_info(FXC_INPUT, k)->flags & FXC_TENSOR_SCALAR)
            continue;
        Allocation *allocation = NEW(arena, Allocation);
        allocation->cuda = cuda;
        TRY(fxc_cuda_allocate(cuda, input->bytes, &allocation->address, error));
        arena_defer(arena, free_allocation, allocation);
        TRY(fxc_cuda_copy(cuda, COPY_TO_DEVICE, allocation->address, input->data, input->bytes, NULL, error));
        invocation->arguments[k].data = allocation->address;
        invocation->arguments[k].device = (FxcDevice){FXC_DEVICE_CUDA, 0};
    }
    return fxc_cuda_wait(cuda, NULL, error);
}

static FxcStatus time_batch(const Invocation *invocation, int runs, double *each, FxcError *error)
{
    const Library *library = invocation->library;
    double start = seconds_now();
    for (int k = 0; k < runs; k++)
        TRY(library->api->run(library->instance, invocation->arguments, invocation->inputs.count, NULL, 0, NULL,
                              error));
    TRY(library->api->synchronize(library->instance, error));
    *each = (seconds_now() - start) / runs;
    return FXC_OK;
}

static FxcStatus time_runs(const Invocation *invocation, const Options *options, double *least, FxcError *error)
{
    TRY(time_batch(invocation, 1, least, error)); /* this one allocates, and builds the CUDA graph */
    if (options->runs)
        return time_batch(invocation, options->runs, least, error);
    double start = seconds_now();
    do {
        double each, fitting = batch_seconds / *least;
        TRY(time_batch(invocation, fitting < MOST_RUNS_IN_A_BATCH ? (int)fitting + 1 : MOST_RUNS_IN_A_BATCH, &each,
                       error));
        *least = each < *least ? each : *least;
    } while (seconds_now() - start < options->seconds);
    return FXC_OK;
}

bool gpu_time(Arena *arena, Cuda *cuda, Invocation *invocation, const Options *options, double *seconds,
              Diagnostics *diagnostics)
{
    FxcError error;
    int mode;
    FxcStatus status = fxc_cuda_enter(cuda, &mode, &error);
    if (status == FXC_OK) {
        status = upload_inputs(arena, cuda, invocation, &error);
        fxc_cuda_leave(cuda, mode);
    }
    if (status == FXC_OK)
        status = time_runs(invocation, options, seconds, &error);
    return library_succeeded(status, &error, invocation->source, diagnostics);
}
