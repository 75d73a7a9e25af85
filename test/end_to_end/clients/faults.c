/* faults DEVICE MODE [captures]: makes every kind of call. Each failure is printed, and must leave an instance that
 * goes on to the right results.
 *
 *   memory  fails each request to libc in turn;
 *   driver  runs once, while the simulator may fail one call;
 *   lost    is the same, for a failure that ends the context. */
#include "allocator.h"
#include "client.h"
#include "test/tools/ptxsim/driver/api.h"

enum { QUEUED_ROWS = 2, BYTES = QUEUED_ROWS * WIDTH * (int)sizeof(float), PER_THREAD = 2, NON_BLOCKING = 1 };

static const FxcApi *api;
static FxcModelOptions options;
static FxcInstance *instance;
static Call call;
static int calls;
static FxcError failure;
static FxcStatus latest;

static Stream *stream;
static DevicePointer memory;
static bool captures, context_dies;

/* ---- Failures ---- */

static bool fails(FxcStatus status)
{
    latest = status;
    if (status != FXC_OK)
        printf("%d %s\n", (int)status, failure.message);
    return status != FXC_OK;
}

/* The state is what it was, or else the instance refuses to use it. False if the GPU is gone for good. */
static bool recover(bool after_run)
{
    float value;
    FxcTensor state = state_at(&value);
    bool announced = strstr(failure.message, "the state is undefined");
    FxcStatus status = api->get_state(instance, 0, &state, NULL);
    if (context_dies) {
        call_prepare(&call, 1, 0);
        EXPECT(status == FXC_ERROR_FAULT && call_run(api, instance, &call, NULL) != FXC_OK);
        return false;
    }
    if (status == FXC_OK) {
        EXPECT(!announced && value == (float)calls);
        return true;
    }
    EXPECT(status == FXC_ERROR_USAGE && (announced || !after_run));
    EXPECT(call_run(api, instance, &call, NULL) == FXC_ERROR_USAGE);
    value = (float)calls;
    SUCCEEDS(api->set_state(instance, 0, &state, &error));
    return true;
}

/* Only one request fails, so a second try must work. */
#define INSIST(after_run, call)                                                                                        \
    do {                                                                                                               \
        if (fails(call) && !recover(after_run))                                                                        \
            return false;                                                                                              \
        EXPECT(latest == FXC_OK || !fails(call));                                                                      \
    } while (0)

/* ---- Calls ---- */

static bool run_on_host(int rows)
{
    call_prepare(&call, rows, rows);
    INSIST(true, call_run(api, instance, &call, &failure));
    EXPECT(call_is_right(&call, ++calls));
    return true;
}

static bool run_strided(void)
{
    call_prepare(&call, 1, 0);
    static float spread[2 * WIDTH];
    for (size_t k = 0; k < WIDTH; k++)
        spread[2 * k] = call.x[0][k];
    call.input.data = spread;
    call.input.strides = (int64_t[]){1, 2};
    INSIST(true, api->run(instance, &call.input, 1, NULL, 0, NULL, &failure));
    calls++;
    if (fails(api->copy_output(instance, 0, &call.output, &failure)))
        return recover(false);
    EXPECT(call_is_right(&call, calls));
    return true;
}

static bool exchange_state(void)
{
    float value = 0;
    FxcTensor state = state_at(&value);
    INSIST(false, api->get_state(instance, 0, &state, &failure));
    EXPECT(value == (float)calls);
    INSIST(false, api->reset_state(instance, &failure));
    calls = 0;
    value = 40;
    INSIST(false, api->set_state(instance, 0, &state, &failure));
    calls = 40;
    return true;
}

static FxcStatus queue_run(void *on_stream)
{
    call_prepare(&call, QUEUED_ROWS, 0);
    FxcTensor input = call.input;
    input.device.device_type = FXC_DEVICE_CUDA;
    memcpy((void *)&input.data, &memory, sizeof memory);
    return api->run(instance, &input, 1, NULL, 0, on_stream, &failure);
}

static bool run_on_streams(void)
{
    void *const streams[] = {stream, (void *)PER_THREAD, NULL}; /* NOLINT(performance-no-int-to-ptr) */
    for (int i = 0; i < 3; i++) {
        INSIST(true, queue_run(streams[i]));
        calls++;
    }
    INSIST(true, api->synchronize(instance, &failure));
    INSIST(false, api->copy_output(instance, 0, &call.output, &failure));
    EXPECT(call_is_right(&call, calls));
    return true;
}

/* The graph never runs. The memory that it names must be put aside when a larger shape comes. */
static bool run_in_capture(void)
{
    Graph *graph;
    if (cuStreamBeginCapture_v2(stream, 0))
        return !context_dies;
    bool failed = fails(queue_run(stream));
    int status = cuStreamEndCapture(stream, &graph);
    if (status && cuStreamEndCapture(stream, &graph)) /* the failing call may be one of this program's */
        return false;
    cuGraphDestroy(graph);
    return !failed || recover(true);
}

static void use_instance(void)
{
    bool on_gpu = options.device_type == FXC_DEVICE_CUDA;
    int most_rows = on_gpu ? 9 : MOST_ROWS;
    calls = 0;
    bool finished = run_on_host(3) && run_strided() && exchange_state() && (!on_gpu || run_on_streams()) &&
                    (!on_gpu || !captures || options.checking || run_in_capture()) && run_on_host(most_rows);
    EXPECT(finished || context_dies);
    if (allocator.failing_request || options.checking || getenv("PTXSIM_FAIL_CALL"))
        return;
    long requests = allocator.requests; /* shapes that the instance has seen need no more */
    EXPECT(run_on_host(3) && run_strided() && run_on_host(most_rows) && allocator.requests == requests);
}

static void ignore_text(const char *text, void *context)
{
    (void)text;
    (void)context;
}

static void use_library(void)
{
    FxcInstanceOptions quiet = {.struct_size = sizeof quiet, .print = ignore_text};
    FxcModel *model;
    if (fails(api->load_model(&options, &model, &failure))) {
        EXPECT(!model && allocator.held == 0);
        return;
    }
    if (fails(api->create_instance(model, &quiet, &instance, &failure)))
        EXPECT(!instance);
    if (!instance && !context_dies)
        SUCCEEDS(api->create_instance(model, &quiet, &instance, &error));
    if (instance)
        use_instance();
    api->destroy_instance(instance);
    api->release_model(model);
    EXPECT(allocator.held == 0);
}

/* ---- The program's own use of the driver ---- */

static bool open_gpu(void)
{
    Context *context;
    call_prepare(&call, QUEUED_ROWS, 0);
    return !cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context) &&
           !cuStreamCreate(&stream, NON_BLOCKING) && !cuMemAlloc_v2(&memory, BYTES) &&
           !cuMemcpyHtoD_v2(memory, call.x, BYTES);
}

static void close_gpu(void)
{
    cuStreamDestroy_v2(stream);
    cuMemFree_v2(memory);
    cuDevicePrimaryCtxRelease_v2(0);
}

static void fail_each_request(void)
{
    for (options.checking = 0; options.checking < 2; options.checking++) {
        allocator = (Allocator){0};
        use_library();
        for (long left = allocator.requests; left > 0; left--) {
            allocator = (Allocator){.failing_request = left};
            use_library();
        }
    }
}

int main(int count, char **words)
{
    EXPECT(count >= 3);
    api = fxc_entry(FXC_API_VERSION);
    options = options_for(words[1]);
    captures = count > 3;
    context_dies = !strcmp(words[2], "lost");
    bool on_gpu = options.device_type == FXC_DEVICE_CUDA;
    if (!on_gpu || open_gpu())
        (strcmp(words[2], "memory") ? use_library : fail_each_request)();
    if (on_gpu)
        close_gpu();
    return 0;
}
