/* graphs SCENARIO COUNT: calls whose use of the driver test_launching.py reads from the simulator's counters. */
#include <pthread.h>

#include "client.h"
#include "test/tools/ptxsim/driver/api.h"

enum { ROW_BYTES = WIDTH * (int)sizeof(float), SLOT_BYTES = MOST_ROWS * ROW_BYTES, SLOTS = 100 };
enum { BLOCKING, NON_BLOCKING, PER_THREAD, CAPTURE_GLOBAL = 0 };

static const FxcApi *api;
static FxcInstance *instance;
static Stream *streams[2];
static DevicePointer memory;
static Call call;
static int calls;

/* Each slot is an input and an output at addresses of their own. */
static FxcTensor tensor_in(int slot, bool is_output)
{
    FxcTensor tensor = call.input;
    DevicePointer address = memory + (uint64_t)(2 * slot + is_output) * SLOT_BYTES;
    memcpy((void *)&tensor.data, &address, sizeof address);
    tensor.device.device_type = FXC_DEVICE_CUDA;
    return tensor;
}

static FxcStatus run_slot(int slot, int rows, Stream *stream, FxcError *error)
{
    call_prepare(&call, rows, slot);
    FxcTensor input = tensor_in(slot, false), output = tensor_in(slot, true);
    return api->run(instance, &input, 1, &output, 1, stream, error);
}

static void check_slot(int slot, int rows, int calls_then)
{
    call_prepare(&call, rows, slot);
    EXPECT(!cuMemcpyDtoH_v2(call.y, (uintptr_t)tensor_in(slot, true).data, (size_t)rows * ROW_BYTES));
    EXPECT(call_is_right(&call, calls_then));
}

/* Every call is queued before the first runs, so an update that reached back would show. Rows shrink, so that no
 * call needs more memory than the first. */
static void queue_many(int count, int shapes, int stream_count)
{
    for (int i = 0; i < count; i++)
        SUCCEEDS(run_slot(i, SLOTS - i % shapes, streams[i % stream_count], &error));
    SUCCEEDS(api->synchronize(instance, &error));
    for (int i = 0; i < count; i++)
        check_slot(i, SLOTS - i % shapes, i + 1);
}

static Graph *end_capture(Stream *stream)
{
    Graph *graph, *executable;
    EXPECT(!cuStreamEndCapture(stream, &graph) && !cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

static Graph *capture_slot(int slot, int rows, Stream *stream)
{
    EXPECT(!cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
    SUCCEEDS(run_slot(slot, rows, stream, &error));
    return end_capture(stream);
}

static void replay_slot(Graph *executable, int slot, int rows)
{
    EXPECT(!cuGraphLaunch(executable, streams[0]) && !cuStreamSynchronize(streams[0]));
    check_slot(slot, rows, ++calls);
}

/* The first capture has no warm-up, and the second follows unfinished work on another stream. Each outgrows the
 * memory of the graph before it. */
static void capture_growing_shapes(void)
{
    Graph *small = capture_slot(0, 3, streams[0]);
    SUCCEEDS(run_slot(1, 50, streams[1], &error));
    Graph *large = capture_slot(2, 200, streams[0]);
    check_slot(1, 50, ++calls);
    SUCCEEDS(run_slot(3, MOST_ROWS, streams[0], &error));
    SUCCEEDS(api->synchronize(instance, &error));
    check_slot(3, MOST_ROWS, ++calls);
    replay_slot(small, 0, 3);
    replay_slot(large, 2, 200);
}

/* Ending each capture shows that the refusal left it intact. */
static void refuse_in_captures(void)
{
    FxcError refusal;
    Stream *blocking;
    EXPECT(!cuStreamCreate(&blocking, BLOCKING) && !cuStreamBeginCapture_v2(streams[0], CAPTURE_GLOBAL));
    call_prepare(&call, 4, 0);
    EXPECT(api->run(instance, &call.input, 1, &call.output, 1, streams[0], &refusal) == FXC_ERROR_USAGE);
    EXPECT(strstr(refusal.message, "a tensor is in host memory"));
    SUCCEEDS(run_slot(0, 4, streams[0], &error));
    EXPECT(run_slot(1, 4, streams[1], &refusal) == FXC_ERROR_USAGE && strstr(refusal.message, "previous run"));
    EXPECT(api->synchronize(instance, &refusal) == FXC_ERROR_USAGE && strstr(refusal.message, "end the capture"));
    EXPECT(api->reset_state(instance, NULL) == FXC_ERROR_USAGE);
    replay_slot(end_capture(streams[0]), 0, 4);

    SUCCEEDS(run_slot(1, 4, NULL, &error));
    EXPECT(!cuStreamBeginCapture_v2(blocking, CAPTURE_GLOBAL));
    EXPECT(run_slot(2, 4, blocking, &refusal) == FXC_ERROR_USAGE && strstr(refusal.message, "call synchronize"));
    FxcModel *other;
    EXPECT(api->load_model(NULL, &other, &refusal) == FXC_ERROR_USAGE && strstr(refusal.message, "default stream"));
    end_capture(blocking);
    check_slot(1, 4, ++calls);
}

/* Loading, allocating, waiting and freeing would each spoil a capture that has nothing to do with them. */
static void work_beside_a_capture(void)
{
    FxcModel *model;
    FxcInstance *other;
    EXPECT(!cuStreamBeginCapture_v2(streams[0], CAPTURE_GLOBAL));
    SUCCEEDS(api->load_model(NULL, &model, &error));
    SUCCEEDS(api->create_instance(model, NULL, &other, &error));
    run_and_check(api, other, &call, 3, 1);
    api->destroy_instance(other);
    api->release_model(model);
    int mode = CAPTURE_GLOBAL;
    EXPECT(!cuThreadExchangeStreamCaptureMode(&mode) && mode == CAPTURE_GLOBAL);
    end_capture(streams[0]);
}

/* As a garbage collector may. The instance's last run is still queued on a stream that cannot be waited for. */
static void destroy_in_a_capture(bool on_default_stream)
{
    Stream *captured;
    EXPECT(!cuStreamCreate(&captured, BLOCKING));
    SUCCEEDS(run_slot(0, 4, on_default_stream ? NULL : captured, &error));
    EXPECT(!cuStreamBeginCapture_v2(captured, CAPTURE_GLOBAL));
    api->destroy_instance(instance);
    instance = NULL;
    end_capture(captured);
    check_slot(0, 4, 1);
}

static void *run_on_own_stream(void *slot)
{
    SUCCEEDS(run_slot(*(int *)slot, 4, (Stream *)PER_THREAD, &error)); /* NOLINT(performance-no-int-to-ptr) */
    return NULL;
}

/* The same handle names another stream on each thread, and the last thread to use the instance waits for them all. */
static void pass_between_threads(int count)
{
    for (int slot = 0; slot < count; slot++) {
        pthread_t thread;
        EXPECT(!pthread_create(&thread, NULL, run_on_own_stream, &slot) && !pthread_join(thread, NULL));
    }
    float total;
    FxcTensor state = state_at(&total);
    SUCCEEDS(api->get_state(instance, 0, &state, &error));
    EXPECT(total == (float)count);
    for (int slot = 0; slot < count; slot++)
        check_slot(slot, 4, slot + 1);
}

static void try_to_capture_a_wait(void)
{
    FxcError refusal;
    EXPECT(!cuStreamBeginCapture_v2(streams[0], CAPTURE_GLOBAL));
    EXPECT(run_slot(0, 4, streams[0], &refusal) == FXC_ERROR_USAGE);
    end_capture(streams[0]);
    puts(refusal.message);
    SUCCEEDS(run_slot(0, 4, streams[0], &error));
}

int main(int count, char **words)
{
    EXPECT(count == 3);
    const char *scenario = words[1];
    int number = (int)strtol(words[2], NULL, 10);
    Context *context;
    EXPECT(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    EXPECT(!cuStreamCreate(&streams[0], NON_BLOCKING) && !cuStreamCreate(&streams[1], NON_BLOCKING));
    EXPECT(!cuMemAlloc_v2(&memory, (size_t)2 * SLOTS * SLOT_BYTES));
    for (int slot = 0; slot < SLOTS; slot++) {
        call_prepare(&call, MOST_ROWS, slot);
        EXPECT(!cuMemcpyHtoD_v2((uintptr_t)tensor_in(slot, false).data, call.x, SLOT_BYTES) && !cuCtxSynchronize());
    }
    api = fxc_entry(FXC_API_VERSION);
    FxcModel *model;
    SUCCEEDS(api->load_model(NULL, &model, &error));
    SUCCEEDS(api->create_instance(model, NULL, &instance, &error));

    if (!strcmp(scenario, "addresses") || !strcmp(scenario, "streams"))
        queue_many(number, 1, strcmp(scenario, "streams") ? 1 : 2);
    else if (!strcmp(scenario, "shapes"))
        queue_many(SLOTS, number, 1);
    else if (!strcmp(scenario, "capture"))
        capture_growing_shapes();
    else if (!strcmp(scenario, "refusals"))
        refuse_in_captures();
    else if (!strcmp(scenario, "beside"))
        work_beside_a_capture();
    else if (!strcmp(scenario, "destroy"))
        destroy_in_a_capture(number);
    else if (!strcmp(scenario, "threads"))
        pass_between_threads(number);
    else
        try_to_capture_a_wait();

    api->destroy_instance(instance);
    api->release_model(model);
    EXPECT(!cuMemFree_v2(memory) && !cuDevicePrimaryCtxRelease_v2(0));
    return 0;
}
