/* Collectives over NCCL, for models on a GPU. They run on a stream of their own, beside the model's later kernels.
 *
 *     FxcNccl adapter;
 *     FxcInstanceOptions options = {sizeof options};
 *     options.collectives = fxc_nccl_open(&adapter, communicator, "0");
 *     ... create, run and destroy the instance ...
 *     fxc_nccl_close(&adapter);
 *
 * Include the model's header, or fxc.h, first, and link with -lnccl (2.10 or later) and -lcuda. Open and close the
 * adapter with the device's primary context current, as it is after cudaSetDevice. */
#ifndef FXC_NCCL_H
#define FXC_NCCL_H

#include <cuda.h>
#include <nccl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

typedef struct FxcNccl {
    FxcCollectives collectives;
    ncclComm_t communicator;
    const char *group;
    int ranks;
    CUstream stream;
    CUevent event;
} FxcNccl;

static inline int fxc_nccl_fail(FxcError *error, const char *reason)
{
    snprintf(error->message, sizeof error->message, "%s", reason);
    return FXC_ERROR_FAULT;
}

/* Later work on `next` waits for what is on `first` now. */
static inline int fxc_nccl_order(FxcNccl *adapter, CUstream first, CUstream next, FxcError *error)
{
    const char *name = "a CUDA error";
    CUresult status = cuEventRecord(adapter->event, first);
    if (status == CUDA_SUCCESS)
        status = cuStreamWaitEvent(next, adapter->event, 0);
    if (status == CUDA_SUCCESS)
        return FXC_OK;
    cuGetErrorName(status, &name);
    return fxc_nccl_fail(error, name ? name : "an unknown CUDA error");
}

/* False for the 16-bit integers, which NCCL lacks. */
static inline int fxc_nccl_type(FxcDataType dtype, ncclDataType_t *type)
{
    int bits = dtype.bits;
    if (dtype.code == FXC_TYPE_BFLOAT)
        *type = (ncclDataType_t)9; /* ncclBfloat16, which some releases declare only in C++ */
    else if (dtype.code == FXC_TYPE_FLOAT)
        *type = bits == 16 ? ncclFloat16 : bits == 32 ? ncclFloat32 : ncclFloat64;
    else if (bits == 16)
        return 0;
    else if (dtype.code == FXC_TYPE_INT)
        *type = bits == 8 ? ncclInt8 : bits == 32 ? ncclInt32 : ncclInt64;
    else
        *type = bits == 8 ? ncclUint8 : bits == 32 ? ncclUint32 : ncclUint64;
    return 1;
}

static inline ncclRedOp_t fxc_nccl_reduction(const FxcCollective *c)
{
    switch (c->reduction) {
    case FXC_AVERAGE: return ncclAvg;
    case FXC_PRODUCT: return ncclProd;
    case FXC_MINIMUM: return ncclMin;
    case FXC_MAXIMUM: return ncclMax;
    default: return ncclSum;
    }
}

/* A failure of the network shows only to one who asks. */
static inline ncclResult_t fxc_nccl_state(FxcNccl *adapter)
{
    ncclResult_t state = ncclSuccess, status = ncclCommGetAsyncError(adapter->communicator, &state);
    return status == ncclSuccess ? state : status;
}

/* With a communicator that does not block, a call may return before its kernel is on the stream. */
static inline int fxc_nccl_check(FxcNccl *adapter, ncclResult_t status, FxcError *error)
{
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 14, 0)
    while (status == ncclInProgress) {
        sched_yield();
        status = fxc_nccl_state(adapter);
    }
#else
    (void)adapter;
#endif
    return status == ncclSuccess ? FXC_OK : fxc_nccl_fail(error, ncclGetErrorString(status));
}

static inline int fxc_nccl_start(void *context, const FxcCollective *c, FxcError *error)
{
    FxcNccl *adapter = (FxcNccl *)context;
    ncclDataType_t type;
    if (c->device.device_type != FXC_DEVICE_CUDA)
        return fxc_nccl_fail(error, "the NCCL adapter takes only tensors on a GPU");
    if (strcmp(c->group, adapter->group) != 0)
        return fxc_nccl_fail(error, "the model names another group than the one that the NCCL adapter serves");
    if ((c->group_size && c->group_size != adapter->ranks) || c->root >= adapter->ranks)
        return fxc_nccl_fail(error, "the model was exported for another number of ranks");
    if (!fxc_nccl_type(c->dtype, &type))
        return fxc_nccl_fail(error, "NCCL has no 16-bit integers");
    if (fxc_nccl_order(adapter, (CUstream)c->stream, adapter->stream, error) != FXC_OK)
        return FXC_ERROR_FAULT;

    size_t count = (size_t)c->count;
    ncclComm_t all = adapter->communicator;
    ncclResult_t status;
    switch (c->kind) {
    case FXC_ALL_REDUCE:
        status = ncclAllReduce(c->source, c->destination, count, type, fxc_nccl_reduction(c), all, adapter->stream);
        break;
    case FXC_REDUCE_SCATTER:
        status = ncclReduceScatter(c->source, c->destination, count, type, fxc_nccl_reduction(c), all, adapter->stream);
        break;
    case FXC_ALL_GATHER: status = ncclAllGather(c->source, c->destination, count, type, all, adapter->stream); break;
    case FXC_BROADCAST:
        status = ncclBroadcast(c->source, c->destination, count, type, c->root, all, adapter->stream);
        break;
    default: return fxc_nccl_fail(error, "the NCCL adapter does not know this kind of collective");
    }
    return fxc_nccl_check(adapter, status, error);
}

static inline int fxc_nccl_wait(void *context, void *stream, FxcError *error)
{
    FxcNccl *adapter = (FxcNccl *)context;
    int status = fxc_nccl_order(adapter, adapter->stream, (CUstream)stream, error);
    return status == FXC_OK ? fxc_nccl_check(adapter, fxc_nccl_state(adapter), error) : status;
}

static inline void fxc_nccl_close(FxcNccl *adapter)
{
    if (adapter->event)
        cuEventDestroy(adapter->event);
    if (adapter->stream)
        cuStreamDestroy(adapter->stream);
    memset(adapter, 0, sizeof *adapter);
}

/* The communicator serves the graph's group of this name; PyTorch calls its default group "0". One adapter serves
 * one instance. NULL if CUDA or NCCL fails. */
static inline const FxcCollectives *fxc_nccl_open(FxcNccl *adapter, ncclComm_t communicator, const char *group)
{
    FxcNccl opened = {{sizeof(FxcCollectives), adapter, fxc_nccl_start, fxc_nccl_wait}, communicator, group, 0, 0, 0};
    *adapter = opened;
    if (ncclCommCount(communicator, &adapter->ranks) == ncclSuccess &&
        cuStreamCreate(&adapter->stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS &&
        cuEventCreate(&adapter->event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS)
        return &adapter->collectives;
    fxc_nccl_close(adapter);
    return NULL;
}

#endif
