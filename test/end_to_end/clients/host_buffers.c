/* host_buffers SCENARIO DEVICE: calls with tensors in host memory. */
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"

static const FxcApi *api;
static FxcModel *model;
static Call call;

static FxcInstance *create_instance(void)
{
    FxcInstance *instance;
    SUCCEEDS(api->create_instance(model, NULL, &instance, &error));
    return instance;
}

static void use_buffers(FxcInstance *instance)
{
    const FxcTensorInfo *info = api->tensor_info(FXC_INPUT, 0);
    EXPECT(!strcmp(info->name, "x") && !strcmp(info->shape_text[0], "rows") && info->shape[0] == -1);
    run_and_check(api, instance, &call, 3, 1);
    run_and_check(api, instance, &call, 40, 2);

    /* The input is transposed, and the instance provides the output. */
    static float transposed[WIDTH][5];
    call_prepare(&call, 5, 0);
    for (int i = 0; i < 5 * WIDTH; i++)
        transposed[i / 5][i % 5] = call.x[i % 5][i / 5];
    call.input.data = transposed;
    call.input.strides = (int64_t[]){1, 5};
    SUCCEEDS(api->run(instance, &call.input, 1, NULL, 0, NULL, &error));
    FxcTensor provided;
    SUCCEEDS(api->get_output(instance, 0, &provided, &error));
    EXPECT(provided.shape[0] == 5 && provided.device.device_type == api->model_device(model).device_type);
    SUCCEEDS(api->copy_output(instance, 0, &call.output, &error));
    EXPECT(call_is_right(&call, 3));

    /* Then the output is. */
    call_prepare(&call, 5, 1);
    call.output.data = transposed;
    call.output.strides = (int64_t[]){1, 5};
    SUCCEEDS(call_run(api, instance, &call, &error));
    for (int i = 0; i < 5 * WIDTH; i++)
        call.y[i % 5][i / 5] = transposed[i / 5][i % 5];
    EXPECT(call_is_right(&call, 4));
}

static void use_state(FxcInstance *instance)
{
    float calls = 41;
    FxcTensor state = state_at(&calls);
    EXPECT(api->tensor_count(FXC_STATE) == 1 && !strcmp(api->tensor_info(FXC_STATE, 0)->name, "calls"));
    SUCCEEDS(api->set_state(instance, 0, &state, &error));
    run_and_check(api, instance, &call, 2, 42);
    call.shape[1] = WIDTH + 1;
    EXPECT(call_run(api, instance, &call, NULL) == FXC_ERROR_INPUT);
    SUCCEEDS(api->get_state(instance, 0, &state, &error));
    EXPECT(calls == 42);

    FxcInstance *other = create_instance();
    run_and_check(api, other, &call, 2, 1);
    api->destroy_instance(other);
    SUCCEEDS(api->reset_state(instance, &error));
    run_and_check(api, instance, &call, 2, 1);
}

static void use_after_fork(FxcInstance *instance)
{
    run_and_check(api, instance, &call, MOST_ROWS, 1);
    usleep(50000); /* so that no thread is still starting, and holds a lock of the sanitizers */
    pid_t child = fork();
    if (child == 0) {
        if (api->model_device(model).device_type == FXC_DEVICE_CPU)
            run_and_check(api, instance, &call, MOST_ROWS, 2);
        else
            EXPECT(call_run(api, instance, &call, NULL) == FXC_ERROR_UNAVAILABLE);
        api->destroy_instance(instance);
        api->release_model(model);
        _exit(0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    run_and_check(api, instance, &call, MOST_ROWS, 2);
}

int main(int count, char **words)
{
    EXPECT(count == 3);
    api = fxc_entry(FXC_API_VERSION);
    FxcModelOptions options = options_for(words[2]);
    SUCCEEDS(api->load_model(&options, &model, &error));
    FxcInstance *instance = create_instance();
    if (!strcmp(words[1], "buffers"))
        use_buffers(instance);
    else if (!strcmp(words[1], "state"))
        use_state(instance);
    else
        use_after_fork(instance);
    api->destroy_instance(instance);
    api->release_model(model);
    return 0;
}
