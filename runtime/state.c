/* An instance's state, and whether it can be trusted. */
#include "instance.h"

void fxc_state_mark(FxcInstance *instance, State *state, bool defined)
{
    if (state->undefined == defined)
        instance->undefined_count += defined ? -1 : 1;
    state->undefined = !defined;
    atomic_signal_fence(memory_order_seq_cst); /* another thread may fork between this and a copy */
}

FxcStatus fxc_state_check(const Port *port, FxcError *error)
{
    if (port->state && port->state->undefined)
        return FAIL(
            error, FXC_ERROR_USAGE,
            "state '%s' is undefined, since a call stopped after it had begun to write: set it, or reset the state",
            port->info->name);
    return FXC_OK;
}

/* Any position is a good one for the generator, so it does not keep the instance from running. */
void fxc_state_spoil(FxcInstance *instance, FxcError *error)
{
    bool writes_inputs = false, draws = false;
    for (const Entry *entry = instance->entries; entry < instance->entries + instance->executor.frame_count; entry++) {
        if (!entry->unsettled)
            continue;
        for (const Port *port = entry->ports[FXC_INPUT]; port < entry->ports[FXC_OUTPUT]; port++)
            writes_inputs |= port->info->flags & FXC_TENSOR_MUTATED;
        for (int32_t i = 0; i < entry->plan->tensor_counts[FXC_STATE]; i++) {
            State *state = entry->ports[FXC_STATE][i].state;
            if (state == instance->generator.state)
                draws = true;
            else
                fxc_state_mark(instance, state, false);
        }
    }
    if (writes_inputs)
        fxc_error_append(error, "; the inputs that the model writes may have changed");
    if (draws)
        fxc_error_append(error, "; the random generator may have advanced");
    if (instance->undefined_count)
        fxc_error_append(error, "; the state is undefined until it is reset or set");
}

FxcStatus fxc_get_state(const PlanEntry *entry, FxcInstance *instance, int32_t index, const FxcTensor *destination,
                        FxcError *error)
{
    return fxc_instance_exchange(entry, instance, FXC_STATE, index, destination, true, error);
}

FxcStatus fxc_set_state(const PlanEntry *entry, FxcInstance *instance, int32_t index, const FxcTensor *source,
                        FxcError *error)
{
    return fxc_instance_exchange(entry, instance, FXC_STATE, index, source, false, error);
}

static FxcStatus load_tensor(FxcInstance *instance, State *state, size_t bytes, FxcError *error)
{
    Queue *queue = &instance->executor.queue;
    const FxcModel *model = instance->model;
    const char *initial = model->weights.data[model->library->state_weights[state - instance->states]];
    fxc_state_mark(instance, state, false);
    if (initial == model->weights.zeros && state != instance->generator.state)
        return fxc_block_zero(state->block, queue, bytes, error);
    if (!state->block->address)
        TRY(fxc_block_reserve(state->block, queue, bytes, KERNEL_ALIGNMENT, error));
    const void *source = state == instance->generator.state ? fxc_generator_restart(&instance->generator) : initial;
    TRY(fxc_queue_copy(queue, COPY_TO_DEVICE, state->block->address, source, bytes, error));
    fxc_weights_drop(&model->weights, initial, bytes);
    return FXC_OK;
}

static FxcStatus load_entry(FxcInstance *instance, const Entry *entry, const Frame *frame, FxcError *error)
{
    for (int32_t i = 0; i < entry->plan->tensor_counts[FXC_STATE]; i++) {
        const Port *port = &entry->ports[FXC_STATE][i];
        State *state = port->state;
        size_t bytes;
        TRY(fxc_sizes_get_bytes(&frame->sizes, frame->variant->buffers[port->buffer].bytes, &bytes, error));
        if (!state->block)
            state->block = &frame->blocks[port->buffer];
        if (state->block == &frame->blocks[port->buffer])
            TRY(load_tensor(instance, state, bytes, error));
        frame->addresses[port->buffer] = state->block->address;
    }
    return FXC_OK;
}

static FxcStatus load_state(FxcInstance *instance, FxcError *error)
{
    Executor *executor = &instance->executor;
    for (int32_t i = 0; i < executor->frame_count; i++)
        TRY(load_entry(instance, &instance->entries[i], &executor->frames[i], error));
    TRY(fxc_queue_wait(&executor->queue, error));
    for (int32_t i = 0; i < instance->model->library->state_count; i++)
        fxc_state_mark(instance, &instance->states[i], true);
    return FXC_OK;
}

/* A check that failed in queued work is reported, and the state is reset all the same. */
FxcStatus fxc_reset_state(FxcInstance *instance, FxcError *error)
{
    TRY(fxc_instance_admit(instance, error));
    TRY(fxc_instance_enter_to_wait(instance, instance->model->library->state_count > 0, error));
    FxcStatus earlier = fxc_executor_settle(&instance->executor, error);
    instance->executor.writing = false;
    FxcStatus status = load_state(instance, error);
    return fxc_instance_leave(instance, status == FXC_OK ? earlier : status, true, error);
}
