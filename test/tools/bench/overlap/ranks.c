/* Times a model's step over MPI, with collectives that move along between its kernels and with ones that stand still
 * until they are awaited. Each rank has one thread. */
#include "fxc.h"
#include "fxc_mpi.h"

enum { STEPS = 21, MOST_INPUTS = 8 };
enum { STILL, MOVING, MODES };

static FxcCollectives adapted;
static int mode;
static double waited;

static int start(void *context, const FxcCollective *collective, FxcError *error)
{
    FxcCollective own = *collective;
    own.progress = mode == MOVING ? collective->progress : NULL;
    return adapted.start(context, &own, error);
}

static int timed_wait(void *context, void *stream, FxcError *error)
{
    double before = MPI_Wtime();
    int status = adapted.wait(context, stream, error);
    waited += MPI_Wtime() - before;
    return status;
}

static void require(int holds, const char *message)
{
    if (holds)
        return;
    fprintf(stderr, "%s\n", message);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static int compare(const void *first, const void *second)
{
    double x = *(const double *)first, y = *(const double *)second;
    return (x > y) - (x < y);
}

static double median_ms(double *seconds)
{
    qsort(seconds, STEPS, sizeof *seconds, compare);
    return 1000 * seconds[STEPS / 2];
}

static FxcTensor filled(const FxcTensorInfo *info)
{
    int64_t count = 1;
    for (int32_t d = 0; d < info->ndim; d++)
        count *= info->shape[d];
    float *values = aligned_alloc(64, (size_t)(count + 15) / 16 * 64);
    if (!values)
        abort();
    for (int64_t i = 0; i < count; i++)
        values[i] = 1.0F / 1024;
    return (FxcTensor){values, {FXC_DEVICE_CPU, 0}, info->ndim, info->dtype, (int64_t *)info->shape, NULL, 0};
}

int main(void)
{
    int rank, threading;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    FxcMpi adapter;
    require(fxc_mpi_open(&adapter, MPI_COMM_WORLD, "0") != NULL, "cannot open the MPI adapter");
    adapted = adapter.collectives;
    FxcCollectives timed = {sizeof timed, adapted.context, start, timed_wait};

    const FxcApi *api = fxc_entry(FXC_API_VERSION);
    FxcModel *model;
    FxcInstance *instance;
    FxcError error;
    FxcInstanceOptions options = {sizeof options, .threads = 1, .collectives = &timed};
    require(api->load_model(NULL, &model, &error) == FXC_OK, error.message);
    require(api->create_instance(model, &options, &instance, &error) == FXC_OK, error.message);
    FxcTensor inputs[MOST_INPUTS];
    int32_t count = api->tensor_count(FXC_INPUT);
    require(count <= MOST_INPUTS, "the model has too many inputs");
    for (int32_t i = 0; i < count; i++)
        inputs[i] = filled(api->tensor_info(FXC_INPUT, i));

    double whole[MODES][STEPS], waits[MODES][STEPS];
    for (int step = 0; step < STEPS; step++) {
        for (mode = 0; mode < MODES; mode++) {
            MPI_Barrier(MPI_COMM_WORLD);
            double before = MPI_Wtime();
            waited = 0;
            require(api->run(instance, inputs, count, NULL, 0, NULL, &error) == FXC_OK, error.message);
            whole[mode][step] = MPI_Wtime() - before;
            waits[mode][step] = waited;
        }
    }
    for (mode = 0; rank == 0 && mode < MODES; mode++)
        printf("%-18s a step takes %6.1f ms, of which %5.1f are in wait\n",
               mode == MOVING ? "with progress:" : "without progress:", median_ms(whole[mode]), median_ms(waits[mode]));

    for (int32_t i = 0; i < count; i++)
        free(inputs[i].data);
    api->destroy_instance(instance);
    api->release_model(model);
    fxc_mpi_close(&adapter);
    MPI_Finalize();
    return 0;
}
