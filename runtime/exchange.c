/* Copies between a caller's tensors and an instance's buffers, and the outputs that an instance provides. */
#include "instance.h"

FxcStatus fxc_instance_copy_in(FxcInstance *instance, char *address, const FxcTensor *tensor,
                               const Footprint *footprint, FxcError *error)
{
    Queue *queue = &instance->executor.queue;
    if (footprint->dense)
        return fxc_queue_copy(queue, footprint->on_host ? COPY_TO_DEVICE : COPY_ON_DEVICE, address,
                              fxc_tensor_address(tensor), footprint->bytes, error);
    if (!footprint->on_host)
        return fxc_queue_copy_strided(queue, tensor, address, true, error);
    if (!queue->cuda) {
        fxc_tensor_pack(tensor, address);
        return FXC_OK;
    }
    TRY(fxc_block_reserve_host(&instance->packed, footprint->bytes, error));
    fxc_tensor_pack(tensor, instance->packed.address);
    TRY(fxc_queue_copy(queue, COPY_TO_DEVICE, address, instance->packed.address, footprint->bytes, error));
    return fxc_queue_wait(queue, error);
}

FxcStatus fxc_instance_copy_out(FxcInstance *instance, const FxcTensor *tensor, const Footprint *footprint,
                                char *address, FxcError *error)
{
    Queue *queue = &instance->executor.queue;
    if (footprint->dense)
        return fxc_queue_copy(queue, footprint->on_host ? COPY_TO_HOST : COPY_ON_DEVICE, fxc_tensor_address(tensor),
                              address, footprint->bytes, error);
    if (!footprint->on_host)
        return fxc_queue_copy_strided(queue, tensor, address, false, error);
    if (queue->cuda) {
        TRY(fxc_block_reserve_host(&instance->packed, footprint->bytes, error));
        TRY(fxc_queue_copy(queue, COPY_TO_HOST, instance->packed.address, address, footprint->bytes, error));
        TRY(fxc_queue_wait(queue, error));
        address = instance->packed.address;
    }
    fxc_tensor_unpack(tensor, address);
    return FXC_OK;
}

static FxcStatus find_port(const PlanEntry *entry, FxcInstance *instance, FxcRole role, int32_t index,
                           const FxcTensor *tensor, Port **port, FxcError *error)
{
    TRY(fxc_instance_select(instance, entry, error));
    if (!tensor)
        return FAIL(error, FXC_ERROR_USAGE, "the tensor is NULL");
    int32_t count = entry->tensor_counts[role];
    if (index < 0 || index >= count)
        return FAIL(error, FXC_ERROR_USAGE, "there is no %s %d: the model has %d", fxc_role_name(role), index, count);
    *port = &instance->entry->ports[role][index];
    if (role == FXC_OUTPUT && !(*port)->provided)
        return FAIL(error, FXC_ERROR_USAGE, "output '%s': the latest run failed, or did not ask the instance for it",
                    (*port)->info->name);
    return FXC_OK;
}

static FxcStatus transfer(FxcInstance *instance, Port *port, const FxcTensor *tensor, const Footprint *footprint,
                          bool outwards, FxcError *error)
{
    char *address = (port->state ? port->state->block : &instance->executor.frame->blocks[port->buffer])->address;
    TRY(fxc_instance_settle(instance, FXC_OK, error));
    if (outwards) {
        TRY(fxc_state_check(port, error));
        return fxc_instance_copy_out(instance, tensor, footprint, address, error);
    }
    fxc_state_mark(instance, port->state, false);
    TRY(fxc_instance_copy_in(instance, address, tensor, footprint, error));
    TRY(fxc_queue_wait(&instance->executor.queue, error));
    fxc_state_mark(instance, port->state, true);
    if (port->state == instance->generator.state)
        instance->generator.from_entropy = false;
    return FXC_OK;
}

FxcStatus fxc_instance_exchange(const PlanEntry *entry, FxcInstance *instance, FxcRole role, int32_t index,
                                const FxcTensor *tensor, bool outwards, FxcError *error)
{
    Port *port;
    Footprint footprint;
    TRY(find_port(entry, instance, role, index, tensor, &port, error));
    TRY(fxc_tensor_check_shape(tensor, role, port->info, role == FXC_STATE ? port->info->shape : port->shape, error));
    TRY(fxc_tensor_measure(tensor, role, port->info, instance->model->device, outwards, &footprint, error));
    TRY(fxc_instance_enter_to_wait(instance, true, error));
    return fxc_instance_leave(instance, transfer(instance, port, tensor, &footprint, outwards, error), true, error);
}

FxcTensor fxc_instance_output(const FxcInstance *instance, const Port *port, int64_t *shape)
{
    return (FxcTensor){
        .device = instance->model->device, .ndim = port->info->ndim, .dtype = port->info->dtype, .shape = shape};
}

FxcStatus fxc_get_output(const PlanEntry *entry, FxcInstance *instance, int32_t index, FxcTensor *output,
                         FxcError *error)
{
    Port *port;
    TRY(find_port(entry, instance, FXC_OUTPUT, index, output, &port, error));
    *output = fxc_instance_output(instance, port, port->shape);
    output->data = instance->executor.frame->blocks[port->buffer].address;
    return FXC_OK;
}

FxcStatus fxc_copy_output(const PlanEntry *entry, FxcInstance *instance, int32_t index, const FxcTensor *destination,
                          FxcError *error)
{
    return fxc_instance_exchange(entry, instance, FXC_OUTPUT, index, destination, true, error);
}
