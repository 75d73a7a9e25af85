/* Instances of two libraries on one pool or workspace, and runs that are cancelled. Takes COUNTER's library and
 * ENDLESS's. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "client.h"

enum { CALLERS = 4, CALLS = 300, THREADS = 3 };

typedef struct {
    const FxcApi *api;
    FxcInstance *instance;
    Call call;
} Caller;

static Caller callers[CALLERS], endless;
static atomic_bool finished;

static const FxcApi *open_library(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    EXPECT(library);
    return ((FxcEntry *)dlsym(library, FXC_ENTRY_NAME))(FXC_API_VERSION);
}

static void create(Caller *caller, const FxcApi *api, const char *device, const FxcInstanceOptions *options)
{
    FxcModel *model;
    FxcModelOptions model_options = options_for(device);
    caller->api = api;
    SUCCEEDS(api->load_model(&model_options, &model, &error));
    SUCCEEDS(api->create_instance(model, options, &caller->instance, &error));
    if (options->pool) {
        FxcInstanceOptions both = *options;
        FxcInstance *refused;
        both.threads = 2;
        EXPECT(api->create_instance(model, &both, &refused, NULL) == FXC_ERROR_USAGE);
    }
    api->release_model(model);
}

static void *call_often(void *argument)
{
    Caller *caller = argument;
    for (int calls = 1; calls <= CALLS; calls++)
        run_and_check(caller->api, caller->instance, &caller->call, MOST_ROWS - calls % 7, calls);
    return NULL;
}

static void share_a_pool(const FxcApi *api, const FxcApi *owner)
{
    FxcInstanceOptions options = {.struct_size = sizeof options};
    pthread_t threads[CALLERS];
    EXPECT(owner->create_pool(-1, &options.pool, NULL) == FXC_ERROR_USAGE);
    SUCCEEDS(owner->create_pool(THREADS, &options.pool, &error));
    for (int k = 0; k < CALLERS; k++)
        create(&callers[k], api, "cpu", &options);
    owner->release_pool(options.pool);
    for (int k = 0; k < CALLERS; k++)
        EXPECT(!pthread_create(&threads[k], NULL, call_often, &callers[k]));
    for (int k = 0; k < CALLERS; k++) {
        EXPECT(!pthread_join(threads[k], NULL));
        api->destroy_instance(callers[k].instance);
    }
}

/* The loop ends only if x is 0. */
static FxcStatus run_endless(float x, FxcError *error)
{
    FxcTensor input = state_at(&x);
    return endless.api->run(endless.instance, &input, 1, NULL, 0, NULL, error);
}

static void cancel_now(int number)
{
    (void)number;
    endless.api->cancel(endless.instance);
}

/* Again and again, since a request that comes before the run is dropped. */
static void *keep_cancelling(void *target)
{
    for (; !finished; usleep(1000))
        if (target)
            pthread_kill(*(pthread_t *)target, SIGUSR1);
        else
            cancel_now(0);
    return NULL;
}

static void expect_cancelled(pthread_t *target)
{
    pthread_t thread;
    FxcError reason;
    finished = false;
    EXPECT(!pthread_create(&thread, NULL, keep_cancelling, target));
    EXPECT(run_endless(1, &reason) == FXC_ERROR_CANCELLED && strstr(reason.message, "cancelled"));
    finished = true;
    EXPECT(!pthread_join(thread, NULL));
    cancel_now(0);
    SUCCEEDS(endless.api->reset_state(endless.instance, &error));
    SUCCEEDS(run_endless(0, &error));
}

static int stop_at_second_poll(void *polls)
{
    return ++*(int *)polls == 2;
}

static void share_a_workspace(const FxcApi *api)
{
    Caller *first = &callers[0], *second = &callers[1];
    size_t bytes;
    for (Caller *caller = first; caller <= second; caller++)
        create(caller, api, "cpu", &(FxcInstanceOptions){.struct_size = sizeof(FxcInstanceOptions)});
    call_prepare(&first->call, MOST_ROWS, 0);
    SUCCEEDS(api->workspace_bytes(first->instance, &first->call.input, 1, &bytes, &error));
    EXPECT(bytes >= sizeof first->call.x);
    char *memory = calloc(1, bytes);
    for (Caller *caller = first; caller <= second; caller++) {
        SUCCEEDS(api->lend_workspace(caller->instance, memory, bytes, &error));
        run_and_check(api, caller->instance, &caller->call, MOST_ROWS, 1);
    }
    EXPECT(memcmp(memory, memory + 1, bytes - 1) != 0);

    EXPECT(api->lend_workspace(first->instance, memory + 1, bytes - 1, NULL) == FXC_ERROR_USAGE);
    SUCCEEDS(api->lend_workspace(first->instance, memory, bytes - 1, &error));
    EXPECT(call_run(api, first->instance, &first->call, NULL) == FXC_ERROR_USAGE);
    SUCCEEDS(api->lend_workspace(first->instance, first->call.x, bytes, &error));
    EXPECT(call_run(api, first->instance, &first->call, NULL) == FXC_ERROR_USAGE);
    free(memory);
    SUCCEEDS(api->lend_workspace(first->instance, NULL, 0, &error));
    run_and_check(api, first->instance, &first->call, MOST_ROWS, 2);
    for (Caller *caller = first; caller <= second; caller++)
        api->destroy_instance(caller->instance);
}

static void cancel_runs(const FxcApi *api, const char *device)
{
    pthread_t self = pthread_self();
    FxcInstanceOptions options = {.struct_size = sizeof options};
    EXPECT(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = cancel_now}, NULL));
    api->cancel(NULL);
    create(&endless, api, device, &options);
    expect_cancelled(NULL);
    expect_cancelled(&self);
    api->destroy_instance(endless.instance);

    int polls = 0;
    options.should_cancel = stop_at_second_poll;
    options.cancel_context = &polls;
    create(&endless, api, device, &options);
    SUCCEEDS(run_endless(0, &error));
    polls = 0;
    EXPECT(run_endless(1, NULL) == FXC_ERROR_CANCELLED && polls == 2);
    api->destroy_instance(endless.instance);
}

int main(int count, char **words)
{
    EXPECT(count == 3);
    const FxcApi *counter = open_library(words[1]), *looping = open_library(words[2]);
    share_a_pool(counter, looping);
    share_a_workspace(counter);
    cancel_runs(looping, "cpu");
    cancel_runs(looping, "cuda");
    return 0;
}
