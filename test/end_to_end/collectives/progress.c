/* Runs a model that starts an average, computes, and starts another collective. Prints what the first held by then.
 * Nothing is timed: the run's first call for progress is repeated until the collective has ended. The table hands
 * its calls on to the adapter's, with a context of its own, as one for several process groups would. */
#include "test/end_to_end/clients/client.h"

#include "fxc_mpi.h"

enum { COUNT = 65536 };

static FxcProgress adapted_progress;
static const float *averaged;
static float seen;

static int persist(void *context)
{
    while (adapted_progress.advance(context))
        continue;
    return 0;
}

static int start(void *context, const FxcCollective *collective, FxcError *error)
{
    const FxcCollectives *adapted = context;
    if (averaged)
        seen = averaged[COUNT - 1];
    averaged = collective->destination;
    int status = adapted->start(adapted->context, collective, error);
    EXPECT(collective->progress->advance);
    adapted_progress = *collective->progress;
    collective->progress->advance = persist;
    return status;
}

static int finish(void *context, void *stream, FxcError *error)
{
    const FxcCollectives *adapted = context;
    return adapted->wait(adapted->context, stream, error);
}

int main(void)
{
    int rank, threading;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    FxcMpi adapter;
    FxcCollectives adapted = *fxc_mpi_open(&adapter, MPI_COMM_WORLD, "0");
    FxcCollectives watched = {sizeof watched, &adapted, start, finish};

    const FxcApi *api = fxc_entry(FXC_API_VERSION);
    FxcModel *model;
    FxcInstance *instance;
    FxcInstanceOptions options = {sizeof options, .collectives = &watched};
    SUCCEEDS(api->load_model(NULL, &model, &error));
    SUCCEEDS(api->create_instance(model, &options, &instance, &error));
    static float values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(1 + rank);
    FxcTensor input = {values, {FXC_DEVICE_CPU, 0}, 1, {FXC_TYPE_FLOAT, 32, 1}, (int64_t[]){COUNT}, NULL, 0};
    SUCCEEDS(api->run(instance, &input, 1, NULL, 0, NULL, &error));
    if (rank == 0)
        printf("%g before the next start\n", seen);
    api->destroy_instance(instance);
    api->release_model(model);
    fxc_mpi_close(&adapter);
    MPI_Finalize();
    return 0;
}
