/* A stand-in for NCCL on the simulator, for f32. It is rank 0 of two, and the other rank's values are its own plus
 * one. It works through the stream that it is given, so the simulator sees whether that was ordered.
 *
 * With NCCL_COMM_BLOCKING=0, a call only takes effect once the communicator's state has been asked for. With
 * LOSE_NETWORK set, that state is an error. */
#ifndef FXC_TEST_NCCL_H
#define FXC_TEST_NCCL_H

#include <stdint.h>
#include <stdlib.h>

#include "cuda.h"

#define NCCL_VERSION(major, minor, patch) ((major) * 10000 + (minor) * 100 + (patch))
#define NCCL_VERSION_CODE NCCL_VERSION(2, 14, 0)

typedef void *ncclComm_t;
typedef enum { ncclSuccess, ncclInvalidUsage, ncclRemoteError, ncclInProgress } ncclResult_t;
typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg } ncclRedOp_t;
typedef enum {
    ncclInt8,
    ncclUint8,
    ncclInt32,
    ncclUint32,
    ncclInt64,
    ncclUint64,
    ncclFloat16,
    ncclFloat32,
    ncclFloat64
} ncclDataType_t;

enum { MOST_ELEMENTS = 64, MOST_CALLS = 64, GATHERS = -1, BROADCASTS = -2 };

static inline const char *ncclGetErrorString(ncclResult_t status)
{
    return status == ncclSuccess ? "no error" : status == ncclRemoteError ? "a peer is gone" : "invalid usage";
}

static inline ncclResult_t ncclCommCount(ncclComm_t communicator, int *count)
{
    (void)communicator;
    *count = 2;
    return ncclSuccess;
}

typedef struct {
    const void *from;
    void *to;
    size_t count;
    int how;
    CUstream stream; /* NULL once it has been performed */
} Exchange;

static Exchange latest;

static inline ncclResult_t perform(Exchange *exchange)
{
    static float staged[MOST_CALLS][2 * MOST_ELEMENTS];
    static int calls;
    float *values = staged[calls++ % MOST_CALLS];
    size_t count = exchange->count;
    int how = exchange->how;
    CUstream stream = exchange->stream;
    exchange->stream = NULL;
    if (cuMemcpyDtoHAsync_v2(values, (uintptr_t)exchange->from, count * sizeof(float), stream) ||
        cuStreamSynchronize(stream))
        return ncclInvalidUsage;
    for (size_t i = 0; i < count; i++) {
        float other = values[count + i] = values[i] + 1;
        if (how == ncclSum || how == ncclAvg)
            values[i] = (values[i] + other) / (how == ncclAvg ? 2.0F : 1.0F);
        else if (how != GATHERS)
            values[i] = other;
    }
    size_t bytes = count * sizeof(float) * (how == GATHERS ? 2 : 1);
    return cuMemcpyHtoDAsync_v2((uintptr_t)exchange->to, values, bytes, stream) ? ncclInvalidUsage : ncclSuccess;
}

static inline ncclResult_t exchange(const void *from, void *to, size_t count, ncclDataType_t type, int how,
                                    CUstream stream)
{
    if (type != ncclFloat32 || count > MOST_ELEMENTS || latest.stream)
        return ncclInvalidUsage;
    latest = (Exchange){from, to, count, how, stream};
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    return blocking && *blocking == '0' ? ncclInProgress : perform(&latest);
}

static inline ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *state)
{
    (void)communicator;
    *state = getenv("LOSE_NETWORK") ? ncclRemoteError : latest.stream ? ncclInProgress : ncclSuccess;
    return latest.stream ? perform(&latest) : ncclSuccess;
}

#define ncclAllReduce(from, to, count, type, op, all, stream) ((void)(all), exchange(from, to, count, type, op, stream))
#define ncclReduceScatter ncclAllReduce
#define ncclAllGather(from, to, count, type, all, stream) exchange(from, to, count, type, GATHERS, stream)
#define ncclBroadcast(from, to, count, type, root, all, stream)                                                        \
    ((root) == 1 ? exchange(from, to, count, type, BROADCASTS, stream) : ncclInvalidUsage)

#endif
