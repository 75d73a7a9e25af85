/* Collectives over MPI, for models on the CPU. MPI libraries differ in ABI, so this is compiled against yours.
 *
 *     FxcMpi adapter;
 *     FxcInstanceOptions options = {sizeof options};
 *     options.collectives = fxc_mpi_open(&adapter, MPI_COMM_WORLD, "0");
 *     ... create, run and destroy the instance ...
 *     fxc_mpi_close(&adapter);
 *
 * Include the model's header, or fxc.h, first. f16 and bf16 values are reduced in f32 and rounded once.
 *
 * An instance has threads of its own, which never call MPI, so initialise that with at least MPI_THREAD_FUNNELED. The
 * thread that calls `run` also moves collectives along, between pieces of kernels. An error ends the program unless the
 * communicator has the handler MPI_ERRORS_RETURN. */
#ifndef FXC_MPI_H
#define FXC_MPI_H

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct FxcMpiPending {
    FxcCollective collective;
    MPI_Request request;
    float *wide; /* kept for the next run */
    size_t wide_capacity;
} FxcMpiPending;

typedef struct FxcMpi {
    FxcCollectives collectives;
    MPI_Comm communicator;
    const char *group;
    int ranks;
    FxcMpiPending *pending;
    int count, capacity;
    int ended, first_failure;     /* of those started since the last wait */
    struct FxcProgress *progress; /* the run's, from a start to the wait */
} FxcMpi;

static inline int fxc_mpi_fail(FxcError *error, const char *reason)
{
    snprintf(error->message, sizeof error->message, "%s", reason);
    return FXC_ERROR_FAULT;
}

static inline int fxc_mpi_check(int status, FxcError *error)
{
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (status == MPI_SUCCESS)
        return FXC_OK;
    MPI_Error_string(status, reason, &length);
    return fxc_mpi_fail(error, reason);
}

static inline float fxc_mpi_float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t fxc_mpi_bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float fxc_mpi_widen(uint16_t half, int is_bfloat)
{
    if (is_bfloat)
        return fxc_mpi_float_of((uint32_t)half << 16);
    uint32_t magnitude = half & 0x7fffU, sign = (uint32_t)(half & 0x8000U) << 16;
    if (magnitude < 0x400)
        return fxc_mpi_float_of(sign | fxc_mpi_bits_of((float)magnitude / 16777216));
    return fxc_mpi_float_of(sign | ((magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23)));
}

/* To nearest, ties to even. */
static inline uint16_t fxc_mpi_narrow(float value, int is_bfloat)
{
    uint32_t bits = fxc_mpi_bits_of(value), magnitude = bits & 0x7fffffffU, sign = bits >> 16 & 0x8000U;
    if (magnitude > 0x7f800000U)
        return 0x7fff;
    if (is_bfloat)
        return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    if (magnitude >= 143U << 23)
        return (uint16_t)(sign | 0x7c00);
    if (magnitude < 113U << 23) /* in a sum with 0.5, the last place is a subnormal's */
        return (uint16_t)(sign | (fxc_mpi_bits_of(fxc_mpi_float_of(magnitude) + 0.5F) - (126U << 23)));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

static inline int fxc_mpi_reduces_halves(const FxcCollective *c)
{
    return (c->kind == FXC_ALL_REDUCE || c->kind == FXC_REDUCE_SCATTER) && c->dtype.bits == 16 &&
           (c->dtype.code == FXC_TYPE_FLOAT || c->dtype.code == FXC_TYPE_BFLOAT);
}

static inline MPI_Datatype fxc_mpi_type(const FxcCollective *c)
{
    int bits = c->dtype.bits;
    if (fxc_mpi_reduces_halves(c) || (c->dtype.code == FXC_TYPE_FLOAT && bits > 16))
        return bits == 64 ? MPI_DOUBLE : MPI_FLOAT;
    if (c->dtype.code == FXC_TYPE_INT)
        return bits == 8 ? MPI_INT8_T : bits == 16 ? MPI_INT16_T : bits == 32 ? MPI_INT32_T : MPI_INT64_T;
    return bits == 8 ? MPI_UINT8_T : bits == 16 ? MPI_UINT16_T : bits == 32 ? MPI_UINT32_T : MPI_UINT64_T;
}

static inline MPI_Op fxc_mpi_reduction(const FxcCollective *c)
{
    switch (c->reduction) {
    case FXC_PRODUCT: return MPI_PROD;
    case FXC_MINIMUM: return MPI_MIN;
    case FXC_MAXIMUM: return MPI_MAX;
    default: return MPI_SUM;
    }
}

/* NULL when memory runs out. */
static inline FxcMpiPending *fxc_mpi_add(FxcMpi *adapter, const FxcCollective *c)
{
    if (adapter->count == adapter->capacity) {
        FxcMpiPending *grown = (FxcMpiPending *)realloc(adapter->pending, (size_t)(adapter->count + 1) * sizeof *grown);
        if (!grown)
            return NULL;
        memset(&grown[adapter->capacity++], 0, sizeof *grown);
        adapter->pending = grown;
    }
    FxcMpiPending *pending = &adapter->pending[adapter->count];
    memcpy(&pending->collective, c, c->struct_size < sizeof *c ? c->struct_size : sizeof *c);
    if (!fxc_mpi_reduces_halves(c))
        return pending;
    size_t count = (size_t)c->count * (size_t)(c->kind == FXC_REDUCE_SCATTER ? adapter->ranks : 1);
    if (count >= pending->wide_capacity) {
        float *grown = (float *)realloc(pending->wide, (count + 1) * sizeof *grown);
        if (!grown)
            return NULL;
        pending->wide = grown;
        pending->wide_capacity = count + 1;
    }
    for (size_t i = 0; i < count; i++)
        pending->wide[i] = fxc_mpi_widen(((const uint16_t *)c->source)[i], c->dtype.code == FXC_TYPE_BFLOAT);
    return pending;
}

/* In runs of a constant length, which compilers vectorise at -O2. */
static inline void fxc_mpi_divide(float *values, int64_t count, float divisor)
{
    enum { RUN = 16 };
    for (; count >= RUN; count -= RUN, values += RUN)
        for (int i = 0; i < RUN; i++)
            values[i] /= divisor;
    for (int64_t i = 0; i < count; i++)
        values[i] /= divisor;
}

/* MPI has neither an average nor 16-bit floats. */
static inline void fxc_mpi_complete(const FxcMpiPending *pending, int ranks)
{
    const FxcCollective *c = &pending->collective;
    int divisor = c->reduction == FXC_AVERAGE ? ranks : 1;
    if (fxc_mpi_reduces_halves(c))
        for (int64_t i = 0; i < c->count; i++)
            ((uint16_t *)c->destination)[i] =
                fxc_mpi_narrow(pending->wide[i] / (float)divisor, c->dtype.code == FXC_TYPE_BFLOAT);
    else if (divisor > 1 && c->dtype.bits == 32)
        fxc_mpi_divide((float *)c->destination, c->count, (float)divisor);
    else if (divisor > 1)
        for (int64_t i = 0; i < c->count; i++)
            ((double *)c->destination)[i] /= divisor;
}

static inline void fxc_mpi_end_next(FxcMpi *adapter, int status)
{
    if (status == MPI_SUCCESS)
        fxc_mpi_complete(&adapter->pending[adapter->ended], adapter->ranks);
    else if (adapter->first_failure == MPI_SUCCESS)
        adapter->first_failure = status;
    adapter->ended++;
}

/* MPI works on a request only inside its own calls. */
static inline int fxc_mpi_progress(void *context)
{
    FxcMpi *adapter = (FxcMpi *)context;
    while (adapter->ended < adapter->count) {
        int done = 0, status = MPI_Test(&adapter->pending[adapter->ended].request, &done, MPI_STATUS_IGNORE);
        if (status == MPI_SUCCESS && !done)
            return 1;
        fxc_mpi_end_next(adapter, status);
    }
    return 0;
}

static inline int fxc_mpi_start(void *context, const FxcCollective *c, FxcError *error)
{
    FxcMpi *adapter = (FxcMpi *)context;
    if (c->device.device_type != FXC_DEVICE_CPU)
        return fxc_mpi_fail(error, "the MPI adapter takes only tensors on the CPU");
    if (strcmp(c->group, adapter->group) != 0)
        return fxc_mpi_fail(error, "the model names another group than the one that the MPI adapter serves");
    if ((c->group_size && c->group_size != adapter->ranks) || c->root >= adapter->ranks)
        return fxc_mpi_fail(error, "the model was exported for another number of ranks");
    if (c->count > INT_MAX)
        return fxc_mpi_fail(error, "MPI takes at most 2^31 - 1 elements");
    FxcMpiPending *pending = fxc_mpi_add(adapter, c);
    if (!pending)
        return fxc_mpi_fail(error, "out of memory");

    int halves = fxc_mpi_reduces_halves(c), count = (int)c->count, status;
    void *to = halves ? pending->wide : c->destination;
    const void *from = halves || c->source == to ? MPI_IN_PLACE : c->source; /* NOLINT(performance-no-int-to-ptr) */
    MPI_Datatype type = fxc_mpi_type(c);
    MPI_Comm all = adapter->communicator;
    switch (c->kind) {
    case FXC_ALL_REDUCE:
        status = MPI_Iallreduce(from, to, count, type, fxc_mpi_reduction(c), all, &pending->request);
        break;
    case FXC_REDUCE_SCATTER:
        status = MPI_Ireduce_scatter_block(from, to, count, type, fxc_mpi_reduction(c), all, &pending->request);
        break;
    case FXC_ALL_GATHER: status = MPI_Iallgather(from, count, type, to, count, type, all, &pending->request); break;
    case FXC_BROADCAST: status = MPI_Ibcast(to, count, type, c->root, all, &pending->request); break;
    default: return fxc_mpi_fail(error, "the MPI adapter does not know this kind of collective");
    }
    adapter->count += status == MPI_SUCCESS;
#ifdef FXC_HAS_PROGRESS /* a model's header holds the fxc.h of its own release */
    if (c->struct_size > offsetof(FxcCollective, progress) && c->progress) {
        c->progress->advance = fxc_mpi_progress;
        c->progress->context = adapter;
        adapter->progress = c->progress;
    }
#endif
    return fxc_mpi_check(status, error);
}

static inline int fxc_mpi_wait(void *context, void *stream, FxcError *error)
{
    FxcMpi *adapter = (FxcMpi *)context;
    (void)stream;
    while (adapter->ended < adapter->count)
        fxc_mpi_end_next(adapter, MPI_Wait(&adapter->pending[adapter->ended].request, MPI_STATUS_IGNORE));
#ifdef FXC_HAS_PROGRESS /* the program may wait by itself, and close the adapter while the run goes on */
    if (adapter->progress && adapter->progress->context == adapter)
        adapter->progress->advance = NULL;
    adapter->progress = NULL;
#endif
    int first_failure = adapter->first_failure;
    adapter->count = adapter->ended = 0;
    adapter->first_failure = MPI_SUCCESS;
    return fxc_mpi_check(first_failure, error);
}

/* The communicator serves the graph's group of this name; PyTorch calls its default group "0". One adapter serves
 * one instance. NULL if MPI fails, or for an inter-communicator, whose collectives mean something else. */
static inline const FxcCollectives *fxc_mpi_open(FxcMpi *adapter, MPI_Comm communicator, const char *group)
{
    FxcMpi opened = {{sizeof(FxcCollectives), adapter, fxc_mpi_start, fxc_mpi_wait},
                     communicator,
                     group,
                     0,
                     NULL,
                     0,
                     0,
                     0,
                     MPI_SUCCESS,
                     NULL};
    *adapter = opened;
    int joins_two_groups = 0;
    if (MPI_Comm_test_inter(communicator, &joins_two_groups) != MPI_SUCCESS || joins_two_groups ||
        MPI_Comm_size(communicator, &adapter->ranks) != MPI_SUCCESS)
        return NULL;
    return &adapter->collectives;
}

static inline void fxc_mpi_close(FxcMpi *adapter)
{
    for (int i = 0; i < adapter->capacity; i++)
        free(adapter->pending[i].wide);
    free(adapter->pending);
    memset(adapter, 0, sizeof *adapter);
}

#endif
