/* Launches kernels, one by one or as the nodes of a graph. */
#include "cuda_driver.h"

/* What a node points to. The compiler refuses a kernel with more. */
typedef struct {
    TensorMap maps[PLAN_MOST_MAPS];
    void *addresses[PARAMETER_LIMIT];
} Parameters;

/* A map holds its tensor's address, so it is made anew whenever a launch or a node is. */
static FxcStatus list_parameters(const Cuda *cuda, const CudaLaunch *launch, Parameters *parameters, FxcError *error)
{
    int32_t maps = cuda->kernels[launch->kernel].tensor_maps;
    int32_t count = launch->argument_count - maps * PLAN_MAP_ARGUMENTS;
    const int64_t *words = launch->arguments + count;
    for (int32_t i = 0; i < maps; i++, words += PLAN_MAP_ARGUMENTS) {
        TRY(fxc_cuda_encode_map(cuda, launch, words, &parameters->maps[i], error));
        parameters->addresses[i] = &parameters->maps[i];
    }
    for (int32_t i = 0; i < count; i++)
        parameters->addresses[maps + i] = (void *)&launch->arguments[i];
    return FXC_OK;
}

static FxcStatus describe(const Cuda *cuda, const CudaLaunch *launch, Parameters *parameters, KernelNode *node,
                          FxcError *error)
{
    const PlanKernel *code = &cuda->kernels[launch->kernel];
    const int64_t *grid = launch->grid;
    if (grid[0] > INT32_MAX || grid[1] > GRID_LIMIT_Y_Z || grid[2] > GRID_LIMIT_Y_Z)
        return FAIL(error, FXC_ERROR_INPUT,
                    "the inputs are too large: kernel %s would need %" PRId64 " x %" PRId64 " x %" PRId64
                    " blocks, which is more than a GPU launches",
                    code->name, grid[0], grid[1], grid[2]);
    TRY(list_parameters(cuda, launch, parameters, error));
    int64_t blocks = code->is_persistent && grid[0] > cuda->multiprocessors ? cuda->multiprocessors : grid[0];
    *node = (KernelNode){.function = cuda->functions[launch->kernel],
                         .grid = {(unsigned)blocks, (unsigned)grid[1], (unsigned)grid[2]},
                         .block = {(unsigned)code->threads, 1, 1},
                         .shared_bytes = (unsigned)code->shared_bytes,
                         .parameters = parameters->addresses};
    return FXC_OK;
}

static FxcStatus name_kernel(const Cuda *cuda, const CudaLaunch *launch, FxcStatus status, FxcError *error)
{
    if (status != FXC_OK)
        fxc_error_append(error, " (kernel %s)", cuda->kernels[launch->kernel].name);
    return status;
}

FxcStatus fxc_cuda_launch(Cuda *cuda, const CudaLaunch *launch, void *stream, FxcError *error)
{
    Parameters parameters;
    KernelNode node;
    TRY(describe(cuda, launch, &parameters, &node, error));
    FxcStatus status = CALL(cuLaunchKernel, node.function, node.grid[0], node.grid[1], node.grid[2], node.block[0], 1,
                            1, node.shared_bytes, stream, node.parameters, NULL);
    return name_kernel(cuda, launch, status, error);
}

FxcStatus fxc_cuda_graph_append(Cuda *cuda, CudaGraph *graph, const CudaLaunch *launch, void *previous, void **node,
                                FxcError *error)
{
    Parameters parameters;
    void *definition = graph->definition;
    KernelNode described;
    TRY(describe(cuda, launch, &parameters, &described, error));
    if (!definition)
        TRY(CALL(cuGraphCreate, &definition, 0));
    graph->definition = definition;
    FxcStatus status =
        CALL(cuGraphAddKernelNode, node, definition, previous ? &previous : NULL, previous != NULL, &described);
    return name_kernel(cuda, launch, status, error);
}

FxcStatus fxc_cuda_graph_instantiate(Cuda *cuda, CudaGraph *graph, FxcError *error)
{
    void *executable = NULL;
    TRY(CALL(cuGraphInstantiateWithFlags, &executable, graph->definition, 0));
    graph->executable = executable;
    return FXC_OK;
}

FxcStatus fxc_cuda_graph_update(Cuda *cuda, const CudaGraph *graph, void *node, const CudaLaunch *launch,
                                FxcError *error)
{
    Parameters parameters;
    KernelNode described;
    TRY(describe(cuda, launch, &parameters, &described, error));
    return name_kernel(cuda, launch, CALL(cuGraphExecKernelNodeSetParams, graph->executable, node, &described), error);
}

FxcStatus fxc_cuda_graph_launch(Cuda *cuda, const CudaGraph *graph, void *stream, FxcError *error)
{
    return CALL(cuGraphLaunch, graph->executable, stream);
}

/* The definition lasts as long as the executable, since an update names one of its nodes. The driver frees an
 * executable that is still running once it has finished. */
void fxc_cuda_graph_destroy(Cuda *cuda, CudaGraph *graph)
{
    int mode;
    if (graph->definition && fxc_cuda_enter(cuda, &mode, NULL) == FXC_OK) {
        if (graph->executable)
            cuda->cuGraphExecDestroy(graph->executable);
        cuda->cuGraphDestroy(graph->definition);
        fxc_cuda_leave(cuda, mode);
    }
    *graph = (CudaGraph){0};
}
