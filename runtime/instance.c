/* An instance's lifetime, and how each call on it begins and ends. */
#include "instance.h"

#include "host.h"

/* ---- Calls ---- */

/* The thread that was running does not exist in this process, and may have been anywhere. */
static void recover_from_fork(FxcInstance *instance)
{
    Executor *executor = &instance->executor;
    fxc_executor_abandon_run(executor);
    instance->arena = instance->packed = (Block){0};
    instance->entry->known_apart = false;
    for (Port *port = instance->entry->ports[FXC_OUTPUT]; port < instance->entry->ports[FXC_STATE]; port++)
        port->provided = false;
    if (executor->writing && !executor->queue.cuda) /* resetting the state would not bring a GPU back */
        fxc_state_spoil(instance, NULL);
    executor->writing = instance->running = false;
}

FxcStatus fxc_instance_admit(FxcInstance *instance, FxcError *error)
{
    if (!instance)
        return FAIL(error, FXC_ERROR_USAGE, "the instance is NULL");
    if (instance->running && instance->generation != fxc_host_generation())
        recover_from_fork(instance);
    fxc_generator_follow_fork(instance);
    return FXC_OK;
}

FxcStatus fxc_instance_select(FxcInstance *instance, const PlanEntry *entry, FxcError *error)
{
    TRY(fxc_instance_admit(instance, error));
    if (entry->index >= instance->executor.frame_count || instance->entries[entry->index].plan != entry)
        return FAIL(error, FXC_ERROR_USAGE, "the instance belongs to another library");
    instance->entry = &instance->entries[entry->index];
    instance->executor.frame = &instance->executor.frames[entry->index];
    return FXC_OK;
}

FxcStatus fxc_instance_enter_to_wait(FxcInstance *instance, bool copies, FxcError *error)
{
    Queue *queue = &instance->executor.queue;
    TRY(fxc_queue_enter(queue, error));
    FxcStatus status = copies || queue->busy || queue->captures ? fxc_queue_refuse_capture(queue, error) : FXC_OK;
    if (status != FXC_OK)
        fxc_queue_leave(queue);
    return status;
}

FxcStatus fxc_instance_settle(FxcInstance *instance, FxcStatus status, FxcError *error)
{
    Executor *executor = &instance->executor;
    FxcStatus settled = fxc_executor_settle(executor, status == FXC_OK ? error : NULL);
    status = status == FXC_OK ? settled : status;
    if (status != FXC_OK && executor->writing)
        fxc_state_spoil(instance, error);
    executor->writing = false;
    if (!executor->queue.cuda)
        instance->entry->unsettled = false;
    else if (!executor->queue.captures) /* a caller's graph may run again at any time */
        for (int32_t i = 0; i < executor->frame_count; i++)
            instance->entries[i].unsettled = false;
    return status;
}

FxcStatus fxc_instance_leave(FxcInstance *instance, FxcStatus status, bool wait, FxcError *error)
{
    Queue *queue = &instance->executor.queue;
    if (status != FXC_OK || wait) {
        status = fxc_instance_settle(instance, status, error);
        fxc_queue_wait(queue, NULL);
        queue->stream = NULL; /* the caller may now destroy it */
    }
    fxc_queue_leave(queue);
    return status;
}

FxcStatus fxc_synchronize(FxcInstance *instance, FxcError *error)
{
    TRY(fxc_instance_admit(instance, error));
    TRY(fxc_instance_enter_to_wait(instance, false, error));
    return fxc_instance_leave(instance, FXC_OK, true, error);
}

FxcStatus fxc_observe_launches(FxcInstance *instance, FxcLaunchObserver *observer, void *context, FxcError *error)
{
    TRY(fxc_instance_admit(instance, error));
    instance->executor.observer = observer;
    instance->executor.observer_context = context;
    return FXC_OK;
}

FxcStatus fxc_lend_workspace(FxcInstance *instance, void *memory, size_t bytes, FxcError *error)
{
    TRY(fxc_instance_admit(instance, error));
    if ((uintptr_t)memory % KERNEL_ALIGNMENT)
        return FAIL(error, FXC_ERROR_USAGE, "the workspace must be aligned to %d bytes", KERNEL_ALIGNMENT);
    instance->workspace = (Block){.address = memory, .bytes = bytes};
    return FXC_OK;
}

void fxc_cancel(FxcInstance *instance)
{
    if (instance)
        atomic_store(&instance->executor.cancellation.requested, true);
}

/* ---- Lifetime ---- */

static FxcStatus create_ports(const FxcInstance *instance, Entry *entry, FxcError *error)
{
    const PlanEntry *plan = entry->plan;
    const int32_t *counts = plan->tensor_counts, *sizes = plan->variants[instance->model->variant]->output_sizes;
    Port *port = ALLOCATE(Port, counts[FXC_INPUT] + counts[FXC_OUTPUT] + counts[FXC_STATE]);
    if (!port)
        return OUT_OF_MEMORY(error);
    for (FxcRole role = FXC_INPUT; role <= FXC_STATE; role++) {
        entry->ports[role] = port;
        for (int32_t i = 0; i < counts[role]; i++, port++) {
            *port = (Port){.role = role, .info = &plan->tensors[role][i], .buffer = PLAN_NONE};
            if (role == FXC_STATE)
                port->state = &instance->states[plan->states[i]];
            if (role == FXC_OUTPUT && port->info->ndim) {
                port->sizes = sizes;
                sizes += port->info->ndim;
            }
        }
    }
    return FXC_OK;
}

static FxcStatus create_entries(FxcInstance *instance, FxcError *error)
{
    const PlanLibrary *library = instance->model->library;
    instance->entries = instance->entry = ALLOCATE(Entry, library->entry_count);
    instance->states = ALLOCATE(State, library->state_count);
    if (!instance->entries || !instance->states)
        return OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < library->entry_count; i++) {
        instance->entries[i].plan = library->entries[i];
        TRY(create_ports(instance, &instance->entries[i], error));
    }
    return FXC_OK;
}

static void connect_buffers(const Entry *entry, const Frame *frame, const Frame *prepared)
{
    for (int32_t i = 0; i < frame->variant->buffer_count; i++) {
        const PlanBuffer *buffer = &frame->variant->buffers[i];
        switch (buffer->kind) {
        case PLAN_BUFFER_INPUT: entry->ports[FXC_INPUT][buffer->place].buffer = i; break;
        case PLAN_BUFFER_OUTPUT: entry->ports[FXC_OUTPUT][buffer->place].buffer = i; break;
        case PLAN_BUFFER_STATE: entry->ports[FXC_STATE][buffer->place].buffer = i; break;
        case PLAN_BUFFER_WEIGHT:
        case PLAN_BUFFER_PREPARED: frame->addresses[i] = prepared->addresses[i]; break;
        default: break;
        }
    }
}

static FxcStatus take_pool(FxcInstance *instance, const FxcInstanceOptions *options, FxcError *error)
{
    TRY(fxc_check_threads(options->threads, "the thread count", error));
    if (!options->pool) {
        instance->executor.pool = fxc_pool_create(options->threads ? options->threads : instance->model->threads);
        return instance->executor.pool ? FXC_OK : OUT_OF_MEMORY(error);
    }
    if (options->threads)
        return FAIL(error, FXC_ERROR_USAGE,
                    "the instance's options set both `threads` and `pool`, which has its own count");
    TRY(fxc_pool_retain(options->pool, error));
    instance->executor.pool = options->pool;
    return FXC_OK;
}

static FxcStatus set_up(FxcInstance *instance, const FxcInstanceOptions *given, FxcError *error)
{
    FxcModel *model = instance->model;
    Executor *executor = &instance->executor;
    FxcInstanceOptions options = {0};
    TRY(fxc_read_options(&options, sizeof options, given, error));
    TRY(take_pool(instance, &options, error));
    executor->cancellation.poll = options.should_cancel;
    executor->cancellation.context = options.cancel_context;
    executor->device = model->device;
    executor->queue = (Queue){.cuda = model->cuda, .checking = model->checking || options.checking};
    executor->printer = (Printer){.callback = options.print, .context = options.print_context};
    TRY(fxc_queue_use_graphs(&executor->queue, error));
    TRY(fxc_read_options(&executor->collectives, sizeof executor->collectives, options.collectives, error));
    TRY(create_entries(instance, error));
    TRY(fxc_generator_create(instance, error));

    TRY(fxc_queue_enter(&executor->queue, error));
    FxcStatus status = fxc_executor_create(executor, model->library, model->variant, &model->weights, error);
    fxc_queue_leave(&executor->queue);
    TRY(status);
    for (int32_t i = 0; i < executor->frame_count; i++)
        connect_buffers(&instance->entries[i], &executor->frames[i], &model->preparation.frames[i]);
    executor->frame = executor->frames;
    return fxc_reset_state(instance, error);
}

FxcStatus fxc_create_instance(FxcModel *model, const FxcInstanceOptions *options, FxcInstance **result, FxcError *error)
{
    if (result)
        *result = NULL;
    if (!model || !result)
        return FAIL(error, FXC_ERROR_USAGE, "the %s is NULL", model ? "place for the instance" : "model");
    FxcInstance *instance = ALLOCATE(FxcInstance, 0);
    if (!instance)
        return OUT_OF_MEMORY(error);
    atomic_fetch_add(&model->references, 1);
    instance->model = model;
    FxcStatus status = set_up(instance, options, error);
    if (status == FXC_OK)
        *result = instance;
    else
        fxc_destroy_instance(instance);
    return status;
}

void fxc_destroy_instance(FxcInstance *instance)
{
    if (fxc_instance_admit(instance, NULL) != FXC_OK)
        return;
    fxc_queue_drain(&instance->executor.queue);
    fxc_executor_destroy(&instance->executor);
    fxc_block_release(&instance->arena);
    fxc_block_release(&instance->packed);
    for (int32_t i = 0; instance->entries && i < instance->model->library->entry_count; i++)
        free(instance->entries[i].ports[FXC_INPUT]);
    free(instance->entries);
    free(instance->states);
    fxc_release_model(instance->model);
    free(instance);
}
