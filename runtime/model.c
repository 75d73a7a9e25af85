#include "model.h"

#include "host.h"

const FxcTensorInfo *fxc_tensor_info(const PlanEntry *entry, FxcRole role, int32_t index)
{
    bool exists = (unsigned)role <= FXC_STATE && index >= 0 && index < entry->tensor_counts[role];
    return exists ? &entry->tensors[role][index] : NULL;
}

const FxcApi *fxc_nth_entry(const PlanLibrary *library, int32_t index)
{
    return index >= 0 && index < library->entry_count ? library->entries[index]->api : NULL;
}

const FxcApi *fxc_find_entry(const PlanLibrary *library, const char *name)
{
    for (int32_t i = 0; name && i < library->entry_count; i++)
        if (!strcmp(library->entries[i]->name, name))
            return library->entries[i]->api;
    return NULL;
}

/* ---- Options ---- */

FxcStatus fxc_read_options(void *options, size_t bytes, const void *given, FxcError *error)
{
    enum { PLAUSIBLE_BYTES = 4096 };
    if (!given)
        return FXC_OK;
    size_t given_bytes = *(const size_t *)given;
    if (given_bytes < sizeof(size_t) || given_bytes > PLAUSIBLE_BYTES)
        return FAIL(error, FXC_ERROR_USAGE, "the options' struct_size is %zu: set it to their sizeof", given_bytes);
    for (size_t i = bytes; i < given_bytes; i++)
        if (((const char *)given)[i])
            return FAIL(error, FXC_ERROR_USAGE, "an option is set that is newer than this library");
    memcpy(options, given, given_bytes < bytes ? given_bytes : bytes);
    return FXC_OK;
}

FxcStatus fxc_check_threads(int64_t threads, const char *source, FxcError *error)
{
    if (threads < 0 || threads > POOL_MAXIMUM_THREADS)
        return FAIL(error, FXC_ERROR_USAGE, "%s must be a number from 1 to %d, or 0 for the default", source,
                    POOL_MAXIMUM_THREADS);
    return FXC_OK;
}

static FxcStatus choose_threads(int64_t threads, int32_t *chosen, FxcError *error)
{
    TRY(fxc_check_threads(threads, "the thread count", error));
    const char *setting = getenv("FXC_THREADS");
    if (!threads && setting) {
        char *end;
        threads = strtoll(setting, &end, 10);
        TRY(fxc_check_threads(*end ? -1 : threads, "FXC_THREADS", error));
    }
    if (!threads)
        threads = fxc_host_processors();
    *chosen = threads < POOL_MAXIMUM_THREADS ? (int32_t)threads : POOL_MAXIMUM_THREADS;
    return FXC_OK;
}

static FxcStatus apply_options(FxcModel *model, const FxcModelOptions *options, FxcError *error)
{
    if (options->device_type < FXC_DEVICE_AUTO || options->device_type > FXC_DEVICE_CUDA || options->device_id < 0)
        return FAIL(error, FXC_ERROR_USAGE, "there is no device of type %d and id %d", options->device_type,
                    options->device_id);
    const char *setting = getenv("FXC_CHECK");
    model->checking = options->checking || (setting && *setting && strcmp(setting, "0") != 0);
    return choose_threads(options->threads, &model->threads, error);
}

FxcStatus fxc_create_pool(int32_t threads, FxcPool **result, FxcError *error)
{
    if (!result)
        return FAIL(error, FXC_ERROR_USAGE, "the place for the pool is NULL");
    *result = NULL;
    TRY(choose_threads(threads, &threads, error));
    *result = fxc_pool_create(threads);
    return *result ? FXC_OK : OUT_OF_MEMORY(error);
}

/* ---- The choice of a variant ---- */

/* Any entry point's will do, since they have the same targets and code. */
static const PlanVariant *variant_at(const FxcModel *model, int32_t index)
{
    return model->library->entries[0]->variants[index];
}

static FxcStatus try_on_gpu(FxcModel *model, const PlanVariant *variant, int32_t device_id, FxcError *error)
{
    if (!model->cuda)
        TRY(fxc_cuda_open(device_id, &model->cuda, error));
    int mode;
    TRY(fxc_cuda_enter(model->cuda, &mode, error));
    FxcStatus status = fxc_cuda_load(model->cuda, variant, error);
    fxc_cuda_leave(model->cuda, mode);
    return status;
}

static FxcStatus try_on_host(const PlanVariant *variant, FxcError *error)
{
    const char *lacking = fxc_host_lacks(variant->name);
    return lacking ? FAIL(error, FXC_ERROR_UNAVAILABLE, "this processor lacks %s", lacking) : FXC_OK;
}

/* Adds to `reasons` why each variant for the device will not do. */
static FxcStatus try_device(FxcModel *model, int32_t device_type, const FxcModelOptions *options, FxcError *reasons)
{
    bool on_gpu = device_type == FXC_DEVICE_CUDA;
    for (int32_t i = 0; i < model->library->variant_count; i++) {
        const PlanVariant *variant = variant_at(model, i);
        if (variant->device_type != device_type || (options->variant && strcmp(options->variant, variant->name) != 0))
            continue;
        FxcError reason;
        FxcStatus status =
            on_gpu ? try_on_gpu(model, variant, options->device_id, &reason) : try_on_host(variant, &reason);
        if (status == FXC_OK) {
            model->variant = i;
            model->device = (FxcDevice){device_type, on_gpu ? options->device_id : 0};
            return FXC_OK;
        }
        fxc_error_append(reasons, "%scannot use %s: %s", *reasons->message ? "; " : "", variant->name, reason.message);
        if (status != FXC_ERROR_UNAVAILABLE)
            return status;
    }
    fxc_cuda_close(model->cuda);
    model->cuda = NULL;
    return FXC_ERROR_UNAVAILABLE;
}

static FxcStatus choose_variant(FxcModel *model, const FxcModelOptions *options, FxcError *error)
{
    FxcError reasons = {""};
    FxcStatus status = FXC_ERROR_UNAVAILABLE;
    if (options->device_type != FXC_DEVICE_CPU)
        status = try_device(model, FXC_DEVICE_CUDA, options, &reasons);
    if (options->device_type != FXC_DEVICE_CUDA && status == FXC_ERROR_UNAVAILABLE)
        status = try_device(model, FXC_DEVICE_CPU, options, &reasons);
    if (status == FXC_OK)
        return FXC_OK;
    if (*reasons.message)
        return FAIL(error, status, "%s", reasons.message);

    static const char *const devices[] = {"any device", "cpu", "cuda"};
    fxc_error_set(error, "the library has no %s code for %s; it was compiled for",
                  options->variant ? options->variant : "compiled", devices[options->device_type]);
    for (int32_t i = 0; i < model->library->variant_count; i++)
        fxc_error_append(error, "%s %s", i ? "," : "", variant_at(model, i)->name);
    return status;
}

/* ---- Loading ---- */

static FxcStatus load(FxcModel *model, const FxcModelOptions *given, FxcError *error)
{
    FxcModelOptions options = {0};
    TRY(fxc_read_options(&options, sizeof options, given, error));
    TRY(apply_options(model, &options, error));
    TRY(fxc_weights_open(&model->weights, model->library, options.weights_path, error));
    TRY(choose_variant(model, &options, error));
    return fxc_model_prepare(model, error);
}

FxcStatus fxc_load_model(const PlanLibrary *library, const FxcModelOptions *options, FxcModel **result, FxcError *error)
{
    if (!result)
        return FAIL(error, FXC_ERROR_USAGE, "the place for the model is NULL");
    *result = NULL;
    FxcModel *model = ALLOCATE(FxcModel, 0);
    if (!model)
        return OUT_OF_MEMORY(error);
    model->references = 1;
    model->library = library;
    FxcStatus status = load(model, options, error);
    if (status == FXC_OK)
        *result = model;
    else
        fxc_release_model(model);
    return status;
}

void fxc_release_model(FxcModel *model)
{
    if (!model || atomic_fetch_sub(&model->references, 1) > 1)
        return;
    fxc_executor_destroy(&model->preparation);
    for (int32_t i = 0; model->prepared && i < model->library->entry_count; i++)
        fxc_block_release(&model->prepared[i]);
    free(model->prepared);
    fxc_weights_close(&model->weights);
    fxc_cuda_close(model->cuda);
    free(model);
}

FxcDevice fxc_model_device(const FxcModel *model)
{
    return model ? model->device : (FxcDevice){FXC_DEVICE_AUTO, 0};
}

const char *fxc_model_variant(const FxcModel *model)
{
    return model ? variant_at(model, model->variant)->name : NULL;
}
