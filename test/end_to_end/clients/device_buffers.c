/* device_buffers REPEATS: calls with tensors in device memory, on streams of its own. */
#include "client.h"
#include "test/tools/ptxsim/driver/api.h"

enum { ROWS = 6, BYTES = ROWS * WIDTH * (int)sizeof(float), NON_BLOCKING = 1, CAPTURE_GLOBAL = 0 };

static const FxcApi *api;
static FxcInstance *instance;
static Call call;
static DevicePointer x, y;

static FxcTensor on_device(DevicePointer address, uint64_t offset)
{
    FxcTensor tensor = call.input;
    memcpy((void *)&tensor.data, &address, sizeof address);
    tensor.device.device_type = FXC_DEVICE_CUDA;
    tensor.byte_offset = offset;
    return tensor;
}

static void upload(uint64_t offset)
{
    EXPECT(!cuMemcpyHtoD_v2(x + offset, call.x, BYTES) && !cuCtxSynchronize());
}

static void queue_run(uint64_t offset, Stream *stream)
{
    FxcTensor input = on_device(x, offset), output = on_device(y, offset);
    SUCCEEDS(api->run(instance, &input, 1, &output, 1, stream, &error));
}

static void check_result(uint64_t offset, int calls)
{
    SUCCEEDS(api->synchronize(instance, &error));
    EXPECT(!cuMemcpyDtoH_v2(call.y, y + offset, BYTES) && call_is_right(&call, calls));
}

static void replay_captured(Stream *stream, int calls)
{
    Graph *graph, *executable;
    EXPECT(!cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
    queue_run(0, stream);
    EXPECT(!cuStreamEndCapture(stream, &graph) && !cuGraphInstantiateWithFlags(&executable, graph, 0));
    EXPECT(!cuGraphLaunch(executable, stream) && !cuGraphLaunch(executable, stream));
    check_result(0, calls + 2);
    EXPECT(!cuGraphExecDestroy(executable) && !cuGraphDestroy(graph));
}

int main(int count, char **words)
{
    EXPECT(count == 2);
    Context *context;
    Stream *first, *second;
    EXPECT(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    EXPECT(!cuStreamCreate(&first, NON_BLOCKING) && !cuStreamCreate(&second, NON_BLOCKING));
    EXPECT(!cuMemAlloc_v2(&x, BYTES + 4) && !cuMemAlloc_v2(&y, BYTES + 4));

    api = fxc_entry(FXC_API_VERSION);
    FxcModel *model;
    SUCCEEDS(api->load_model(NULL, &model, &error));
    SUCCEEDS(api->create_instance(model, NULL, &instance, &error));
    call_prepare(&call, ROWS, 0);

    upload(4); /* misaligned for a kernel */
    queue_run(4, first);
    check_result(4, 1);

    int calls = 1;
    upload(0);
    for (long left = strtol(words[1], NULL, 10); left > 0; left--, calls++)
        queue_run(0, first);
    queue_run(0, second);
    check_result(0, ++calls);
    replay_captured(second, calls);

    FxcTensor elsewhere = on_device(x, 0);
    elsewhere.device.device_id = 1;
    FxcError refusal;
    EXPECT(api->run(instance, &elsewhere, 1, NULL, 0, first, &refusal) && strstr(refusal.message, "got cuda:1"));

    EXPECT(!cuStreamDestroy_v2(first) && !cuStreamDestroy_v2(second));
    SUCCEEDS(api->reset_state(instance, &error));
    api->destroy_instance(instance);
    api->release_model(model);
    EXPECT(!cuMemFree_v2(x) && !cuMemFree_v2(y) && !cuDevicePrimaryCtxRelease_v2(0));
    return 0;
}
