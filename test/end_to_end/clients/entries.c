/* entries SCENARIO DEVICE: the entry points "store", "fetch", "remember" and "answer" of entries.pt2, with shared
 * state. store(x) adds 1 to those rows of a cache, which fetch(x) returns. */
#include "client.h"
#include "test/tools/ptxsim/driver/api.h"

enum { COLUMNS = 256, CACHE_ROWS = 16384 };

FxcEntry fxc_entry_entries, fxc_entry_entries_store, fxc_entry_entries_fetch;

static const FxcApi *store, *fetch;
static FxcInstance *instance;

static FxcTensor places(int64_t *rows, int64_t *count)
{
    return (FxcTensor){rows, {FXC_DEVICE_CPU, 0}, 1, {FXC_TYPE_INT, 64, 1}, count, NULL, 0};
}

static FxcStatus run_at(const FxcApi *api, int64_t row, FxcError *error)
{
    FxcTensor input = places(&row, (int64_t[]){1});
    return api->run(instance, &input, 1, NULL, 0, NULL, error);
}

static float fetched(void)
{
    float row[COLUMNS];
    FxcTensor output = {row, {FXC_DEVICE_CPU, 0}, 2, {FXC_TYPE_FLOAT, 32, 1}, (int64_t[]){1, COLUMNS}, NULL, 0};
    SUCCEEDS(fetch->copy_output(instance, 0, &output, &error));
    return row[COLUMNS - 1];
}

static void check_tables(void)
{
    const FxcApi *first = fxc_entry(FXC_API_VERSION);
    EXPECT(first == store && fxc_entry_entries(FXC_API_VERSION) == store && !strcmp(fetch->entry_name(), "fetch"));
    EXPECT(fetch->entry_at(0) == store && first->entry_at(1) == fetch && first->find_entry("fetch") == fetch);
    EXPECT(!first->entry_at(4) && !first->entry_at(-1) && !first->find_entry("fetc") && !first->find_entry(NULL));
    EXPECT(fetch->tensor_count(FXC_STATE) == 1 && !strcmp(fetch->tensor_info(FXC_STATE, 0)->name, "cache"));
}

static void use_in_turn(void)
{
    check_tables();
    SUCCEEDS(run_at(store, 7, &error));
    SUCCEEDS(run_at(fetch, 7, &error));
    SUCCEEDS(run_at(store, 7, &error));
    EXPECT(fetched() == 1); /* an output outlasts the runs of other entry points */
    FxcError refusal;
    EXPECT(run_at(fetch, CACHE_ROWS, &refusal) == FXC_ERROR_INPUT && !strstr(refusal.message, "undefined"));
    SUCCEEDS(run_at(fetch, 7, &error));
    EXPECT(fetched() == 2);
    SUCCEEDS(store->reset_state(instance, &error));
    SUCCEEDS(run_at(fetch, 7, &error));
    EXPECT(fetched() == 0);
}

/* The runs are only queued, so the failure of the first comes to light after another entry point has run. */
static void fail_in_the_queue(void)
{
    int64_t rows[] = {CACHE_ROWS, 0, 3, 0};
    DevicePointer address;
    Context *context;
    EXPECT(!cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxPushCurrent_v2(context));
    EXPECT(!cuMemAlloc_v2(&address, sizeof rows) && !cuMemcpyHtoD_v2(address, rows, sizeof rows) &&
           !cuCtxSynchronize());
    FxcTensor input = places(NULL, (int64_t[]){1});
    memcpy((void *)&input.data, &address, sizeof address);
    input.device.device_type = FXC_DEVICE_CUDA;
    SUCCEEDS(store->run(instance, &input, 1, NULL, 0, NULL, &error));
    input.byte_offset = 2 * sizeof *rows;
    SUCCEEDS(fetch->run(instance, &input, 1, NULL, 0, NULL, &error));
    FxcError refusal;
    EXPECT(fetch->synchronize(instance, &refusal) == FXC_ERROR_INPUT && strstr(refusal.message, "index_add"));
    EXPECT(run_at(fetch, 3, &refusal) == FXC_ERROR_USAGE && strstr(refusal.message, "'cache' is undefined"));

    const FxcApi *answer = store->find_entry("answer");
    float known[COLUMNS];
    FxcTensor state = {known, {FXC_DEVICE_CPU, 0}, 1, {FXC_TYPE_FLOAT, 32, 1}, (int64_t[]){COLUMNS}, NULL, 0};
    SUCCEEDS(answer->get_state(instance, 0, &state, &error)); /* neither run had it */
    SUCCEEDS(fetch->reset_state(instance, &error));
    SUCCEEDS(run_at(fetch, 3, &error));
    EXPECT(!cuMemFree_v2(address) && !cuCtxPopCurrent_v2(&context) && !cuDevicePrimaryCtxRelease_v2(0));
}

int main(int count, char **words)
{
    EXPECT(count == 3);
    store = fxc_entry_entries_store(FXC_API_VERSION);
    fetch = fxc_entry_entries_fetch(FXC_API_VERSION);
    FxcModelOptions options = options_for(words[2]);
    FxcModel *model;
    SUCCEEDS(fetch->load_model(&options, &model, &error));
    SUCCEEDS(store->create_instance(model, NULL, &instance, &error));
    store->release_model(model);
    if (!strcmp(words[1], "queue"))
        fail_in_the_queue();
    else
        use_in_turn();
    fetch->destroy_instance(instance);
}
