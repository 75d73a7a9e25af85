/* Teaches a small network to multiply. Each MPI rank takes its share of the batch, and the graph averages the
 * gradients, so any number of ranks that divides the batch ends with the same weights.
 *
 *     fxc compile step.graph -o step.so --target cpu
 *     mpicc -I PATH/TO/fxc/runtime/include train.c ./step.so -o train && mpirun -n 2 ./train
 */
#include <stdio.h>

#include "step.h"

#include "fxc_mpi.h"

enum { SIDE = 8, BATCH = SIDE * SIDE, STEPS = 400, MOST_WEIGHTS = 64 };

static const FxcDevice host = {FXC_DEVICE_CPU, 0};
static const FxcDataType f32 = {FXC_TYPE_FLOAT, 32, 1};

static FxcStatus train(const FxcApi *api, FxcInstance *instance, int rank, int ranks, FxcError *error)
{
    float x[BATCH][2], y[BATCH], loss;
    for (int i = 0; i < BATCH; i++) {
        x[i][0] = (float)(i / SIDE) / 4 - 1;
        x[i][1] = (float)(i % SIDE) / 4 - 1;
        y[i] = x[i][0] * x[i][1];
    }
    int64_t share = BATCH / ranks;
    FxcTensor inputs[] = {{x[rank * share], host, 2, f32, (int64_t[]){share, 2}},
                          {&y[rank * share], host, 2, f32, (int64_t[]){share, 1}}};
    FxcTensor output = {&loss, host, 0, f32};
    for (int step = 0; step <= STEPS; step++) {
        FxcStatus status = api->run(instance, inputs, 2, &output, 1, NULL, error);
        if (status != FXC_OK)
            return status;
        if (rank == 0 && step % 100 == 0)
            printf("step %d: loss %f\n", step, loss);
    }
    return FXC_OK;
}

static FxcStatus print_weights(const FxcApi *api, FxcInstance *instance, FxcError *error)
{
    for (int32_t k = 0; k < api->tensor_count(FXC_STATE); k++) {
        const FxcTensorInfo *info = api->tensor_info(FXC_STATE, k);
        float values[MOST_WEIGHTS];
        FxcStatus status =
            api->get_state(instance, k, &(FxcTensor){values, host, info->ndim, f32, (int64_t *)info->shape}, error);
        if (status != FXC_OK)
            return status;
        printf("%s:", info->name);
        for (int64_t i = 0; i < info->shape[0] * (info->ndim > 1 ? info->shape[1] : 1); i++)
            printf(" %f", values[i]);
        printf("\n");
    }
    return FXC_OK;
}

int main(int count, char **words)
{
    int rank, ranks;
    int threading;
    MPI_Init_thread(&count, &words, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    const FxcApi *api = fxc_entry_step(FXC_API_VERSION);
    FxcMpi adapter;
    FxcInstanceOptions options = {sizeof options, .threads = 1};
    options.collectives = fxc_mpi_open(&adapter, MPI_COMM_WORLD, "0");
    FxcModel *model = NULL;
    FxcInstance *instance = NULL;
    FxcError error;

    FxcStatus status = api->load_model(&(FxcModelOptions){sizeof(FxcModelOptions), FXC_DEVICE_CPU}, &model, &error);
    if (status == FXC_OK)
        status = api->create_instance(model, &options, &instance, &error);
    if (status == FXC_OK)
        status = train(api, instance, rank, ranks, &error);
    if (status == FXC_OK && rank == 0)
        status = print_weights(api, instance, &error);
    if (status != FXC_OK) {
        fprintf(stderr, "train: %s\n", error.message);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }

    api->destroy_instance(instance);
    api->release_model(model);
    fxc_mpi_close(&adapter);
    MPI_Finalize();
    return 0;
}
