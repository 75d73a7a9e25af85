/* Launches kernels, one by one or as the nodes of a graph. */
#include "cuda_driver.h"

/* `parameters` has room for PARAMETER_LIMIT addresses, and the compiler refuses a kernel with more. */
static FxcStatus describe(const Cuda *cuda, const CudaLaunch *launch, void **parameters, KernelNode *node,
                          FxcError *error)
{
    const PlanKernel *code = &cuda->kernels[launch->kernel];
    const int64_t *grid = launch->grid;
    if (grid[0] > INT32_MAX || grid[1] > GRID_LIMIT_Y_Z || grid[2] > GRID_LIMIT_Y_Z)
        return FAIL(error, FXC_ERROR_INPUT,
                    "the inputs are too large: kernel %s would need %" PRId64 " x %" PRId64 " x %" PRId64
                    " blocks, which is more than a GPU launches",
                    code->name, grid[0], grid[1], grid[2]);
    for (int32_t i = 0; i < launch->argument_count; i++)
        parameters[i] = (void *)&launch->arguments[i];
    *node = (KernelNode){.function = cuda->functions[launch->kernel],
                         .grid = {(unsigned)grid[0], (unsigned)grid[1], (unsigned)grid[2]},
                         .block = {(unsigned)code->threads, 1, 1},
                         .shared_bytes = (unsigned)code->shared_bytes,
                         .parameters = parameters};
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
    void *parameters[PARAMETER_LIMIT];
    KernelNode node;
    TRY(describe(cuda, launch, parameters, &node, error));
    FxcStatus status = CALL(cuLaunchKernel, node.function, node.grid[0], node.grid[1], node.grid[2], node.block[0], 1,
                            1, node.shared_bytes, stream, parameters, NULL);
    return name_kernel(cuda, launch, status, error);
}

FxcStatus fxc_cuda_graph_append(Cuda *cuda, CudaGraph *graph, const CudaLaunch *launch, void *previous, void **node,
                                FxcError *error)
{
    void *parameters[PARAMETER_LIMIT], *definition = graph->definition;
    KernelNode described;
    TRY(describe(cuda, launch, parameters, &described, error));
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
    void *parameters[PARAMETER_LIMIT];
    KernelNode described;
    TRY(describe(cuda, launch, parameters, &described, error));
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
