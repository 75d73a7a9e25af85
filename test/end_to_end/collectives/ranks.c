/* Runs a model from f32[4] to f32 vectors twice, on 1 + rank, 2 + rank, ..., and prints rank 0's results and how many
 * collectives a run started. Over MPI, or with -DOVER_NCCL over the stand-in. */
#include "test/end_to_end/clients/client.h"

#ifdef OVER_NCCL
#include "fxc_nccl.h"
#else
#include "fxc_mpi.h"
#endif

static FxcCollectives adapted;
static int started;

static int count_and_start(void *context, const FxcCollective *collective, FxcError *error)
{
    started++;
    return adapted.start(context, collective, error);
}

static void run_twice(const FxcApi *api, FxcModel *model, int rank)
{
    FxcCollectives counting = adapted;
    counting.start = count_and_start;
    FxcInstance *instance;
    SUCCEEDS(api->create_instance(model, &(FxcInstanceOptions){sizeof(FxcInstanceOptions), .collectives = &counting},
                                  &instance, &error));
    float values[8];
    FxcTensor tensor = {values, {FXC_DEVICE_CPU, 0}, 1, {FXC_TYPE_FLOAT, 32, 1}, (int64_t[]){4}, NULL, 0};
    for (int i = 0; i < 4; i++)
        values[i] = (float)(i + 1 + rank);
    for (int run = 0; run < 2; run++)
        SUCCEEDS(api->run(instance, &tensor, 1, NULL, 0, NULL, &error));
    for (int k = 0; rank == 0 && k < api->tensor_count(FXC_OUTPUT); k++) {
        tensor.shape[0] = api->tensor_info(FXC_OUTPUT, k)->shape[0];
        SUCCEEDS(api->copy_output(instance, k, &tensor, &error));
        for (int i = 0; i < tensor.shape[0]; i++)
            printf("%.9g%c", values[i], i + 1 < tensor.shape[0] ? ' ' : '\n');
    }
    if (rank == 0)
        printf("%d\n", started / 2);
    api->destroy_instance(instance);
}

int main(void)
{
    const FxcApi *api = fxc_entry(FXC_API_VERSION);
    FxcModel *model;
    SUCCEEDS(api->load_model(NULL, &model, &error));
#ifdef OVER_NCCL
    FxcNccl adapter;
    Context *context;
    EXPECT(!cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context) && fxc_nccl_open(&adapter, NULL, "0"));
    adapted = adapter.collectives;
    run_twice(api, model, 0);
    fxc_nccl_close(&adapter);
    EXPECT(!cuCtxSetCurrent(NULL) && !cuDevicePrimaryCtxRelease_v2(0));
#else
    FxcMpi adapter;
    int rank, threading;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm between;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &between);
    EXPECT(!fxc_mpi_open(&adapter, between, "0"));
    MPI_Comm_free(&between);
    adapted = *fxc_mpi_open(&adapter, MPI_COMM_WORLD, "0");
    run_twice(api, model, rank);
    fxc_mpi_close(&adapter);
    MPI_Finalize();
#endif
    api->release_model(model);
    return 0;
}
