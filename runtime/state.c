/* An instance's state, and whether it can be trusted. */
#include "instance.h"

static int32_t state_count(const FxcInstance *instance)
{
    return instance->model->library->tensor_counts[FXC_STATE];
}

void fxc_state_mark(FxcInstance *instance, Port *port, bool defined)
{
    if (port->undefined == defined)
        instance->undefined_count += defined ? -1 : 1;
    port->undefined = !defined;
    atomic_signal_fence(memory_order_seq_cst); /* another thread may fork between this and a copy */
}

FxcStatus fxc_state_check(const Port *port, FxcError *error)
{
    if (port->undefined)
        return FAIL(
            error, FXC_ERROR_USAGE,
            "state '%s' is undefined, since a call stopped after it had begun to write: set it, or reset the state",
            port->info->name);
    return FXC_OK;
}

/* Any position is a good one for the generator, so it does not keep the instance from running. */
void fxc_state_spoil(FxcInstance *instance, FxcError *error)
{
    for (Port *port = instance->ports[FXC_INPUT]; port < instance->ports[FXC_OUTPUT]; port++)
        if (port->info->flags & FXC_TENSOR_MUTATED) {
            fxc_error_append(error, "; the inputs that the model writes may have changed");
            break;
        }
    for (int32_t i = 0; i < state_count(instance); i++) {
        Port *port = &instance->ports[FXC_STATE][i];
        if (port == instance->generator.port)
            fxc_error_append(error, "; the random generator may have advanced");
        else
            fxc_state_mark(instance, port, false);
    }
    if (instance->undefined_count)
        fxc_error_append(error, "; the state is undefined until it is reset or set");
}

FxcStatus fxc_get_state(FxcInstance *instance, int32_t index, const FxcTensor *destination, FxcError *error)
{
    return fxc_instance_exchange(instance, FXC_STATE, index, destination, true, error);
}

FxcStatus fxc_set_state(FxcInstance *instance, int32_t index, const FxcTensor *source, FxcError *error)
{
    return fxc_instance_exchange(instance, FXC_STATE, index, source, false, error);
}

static FxcStatus load_state(FxcInstance *instance, FxcError *error)
{
    Executor *executor = &instance->executor;
    const FxcModel *model = instance->model;
    for (int32_t i = 0; i < state_count(instance); i++) {
        Port *port = &instance->ports[FXC_STATE][i];
        const Block *block = &executor->blocks[port->buffer];
        const char *initial = model->weights.data[model->library->state_weights[i]];
        fxc_state_mark(instance, port, false);
        if (!block->address)
            TRY(fxc_executor_allocate(executor, port->buffer, KERNEL_ALIGNMENT, error));
        const void *source = port == instance->generator.port ? fxc_generator_restart(&instance->generator) : initial;
        TRY(fxc_queue_copy(&executor->queue, COPY_TO_DEVICE, block->address, source, block->bytes, error));
        fxc_drop_pages(initial, block->bytes);
    }
    TRY(fxc_queue_wait(&executor->queue, error));
    for (int32_t i = 0; i < state_count(instance); i++)
        fxc_state_mark(instance, &instance->ports[FXC_STATE][i], true);
    return FXC_OK;
}

/* A check that failed in queued work is reported, and the state is reset all the same. */
FxcStatus fxc_reset_state(FxcInstance *instance, FxcError *error)
{
    TRY(fxc_instance_admit(instance, error));
    TRY(fxc_instance_enter_to_wait(instance, state_count(instance) > 0, error));
    FxcStatus earlier = fxc_executor_settle(&instance->executor, error);
    instance->executor.writing = false;
    FxcStatus status = load_state(instance, error);
    return fxc_instance_leave(instance, status == FXC_OK ? earlier : status, true, error);
}
