/* One call: everything that can be refused is checked first, and only then is anything changed. */
#include "instance.h"

#include "host.h"

static int32_t count_of(const FxcInstance *instance, FxcRole role)
{
    return instance->entry->plan->tensor_counts[role];
}

static bool is_written(const Port *port)
{
    return port->role == FXC_OUTPUT || (port->info->flags & FXC_TENSOR_MUTATED);
}

static bool has_late_sizes(const Port *port)
{
    return port->info->flags & FXC_TENSOR_LATE_SIZES;
}

/* ---- Checks ---- */

static inline FxcStatus check_count(const FxcInstance *instance, FxcRole role, const FxcTensor *tensors, int32_t count,
                                    FxcError *error)
{
    if (count != count_of(instance, role))
        return FAIL(error, FXC_ERROR_USAGE, "%s count mismatch: expected %d, got %d", fxc_role_name(role),
                    count_of(instance, role), count);
    if (count && !tensors)
        return FAIL(error, FXC_ERROR_USAGE, "the %ss are NULL", fxc_role_name(role));
    return FXC_OK;
}

static FxcStatus check_inputs(FxcInstance *instance, const FxcTensor *inputs, int32_t count, FxcError *error)
{
    TRY(check_count(instance, FXC_INPUT, inputs, count, error));
    return fxc_guards_check(&instance->executor.frame->sizes, inputs, error);
}

/* Before the run, a size that it decides is -1. */
static inline FxcStatus find_shape(const FxcInstance *instance, const Port *port, bool after_run, int64_t *shape,
                                   FxcError *error)
{
    const Sizes *sizes = &instance->executor.frame->sizes;
    for (int32_t d = 0; d < port->info->ndim; d++) {
        bool late = port->sizes[d] < 0;
        shape[d] = -1;
        if (late && !after_run)
            continue;
        TRY(fxc_sizes_get(sizes, late ? ~port->sizes[d] : port->sizes[d], &shape[d], error));
        if (shape[d] < 0)
            return FAIL(error, FXC_ERROR_INPUT, "output '%s': its size at dimension %d, %s, would be %" PRId64,
                        port->info->name, d, port->info->shape_text[d], shape[d]);
    }
    return FXC_OK;
}

FxcStatus fxc_infer_outputs(const PlanEntry *entry, FxcInstance *instance, const FxcTensor *inputs, int32_t input_count,
                            FxcTensor *outputs, int32_t output_count, FxcError *error)
{
    TRY(fxc_instance_select(instance, entry, error));
    TRY(check_inputs(instance, inputs, input_count, error));
    TRY(check_count(instance, FXC_OUTPUT, outputs, output_count, error));
    for (int32_t i = 0; i < output_count; i++) {
        Port *port = &instance->entry->ports[FXC_OUTPUT][i];
        TRY(find_shape(instance, port, false, port->inferred_shape, error));
        outputs[i] = fxc_instance_output(instance, port, port->inferred_shape);
    }
    return FXC_OK;
}

static FxcStatus temporary_bytes(const FxcInstance *instance, size_t *bytes, FxcError *error)
{
    const Frame *frame = instance->executor.frame;
    return fxc_sizes_get_bytes(&frame->sizes, frame->variant->temporary_bytes, bytes, error);
}

FxcStatus fxc_workspace_bytes(const PlanEntry *entry, FxcInstance *instance, const FxcTensor *inputs,
                              int32_t input_count, size_t *bytes, FxcError *error)
{
    TRY(fxc_instance_select(instance, entry, error));
    if (!bytes)
        return FAIL(error, FXC_ERROR_USAGE, "the place for the count of bytes is NULL");
    TRY(check_inputs(instance, inputs, input_count, error));
    return temporary_bytes(instance, bytes, error);
}

static inline FxcStatus attach(FxcInstance *instance, Port *port, const FxcTensor *tensor, FxcError *error)
{
    Footprint footprint = {0};
    if (tensor)
        TRY(fxc_tensor_measure(tensor, port->role, port->info, instance->model->device, is_written(port), &footprint,
                               error));
    if (footprint.begin != port->footprint.begin || footprint.end != port->footprint.end)
        instance->entry->known_apart = false;
    port->tensor = tensor;
    port->footprint = footprint;
    return FXC_OK;
}

static FxcStatus attach_output(FxcInstance *instance, Port *port, const FxcTensor *tensor, FxcError *error)
{
    int64_t shape[PLAN_MAXIMUM_RANK];
    TRY(find_shape(instance, port, false, shape, error));
    if (!tensor || !tensor->data)
        return attach(instance, port, NULL, error);
    if (has_late_sizes(port))
        return FAIL(error, FXC_ERROR_USAGE,
                    "output '%s': its sizes depend on data, so pass NULL as its data and ask the instance for it",
                    port->info->name);
    TRY(fxc_tensor_check_shape(tensor, FXC_OUTPUT, port->info, shape, error));
    return attach(instance, port, tensor, error);
}

/* Host and device addresses come from one address space, so they may be compared. */
static bool overlaps(const Footprint *footprint, uintptr_t begin, uintptr_t end)
{
    return footprint->begin < end && begin < footprint->end;
}

static FxcStatus check_apart(FxcInstance *instance, FxcError *error)
{
    const Port *first = instance->entry->ports[FXC_INPUT], *end = instance->entry->ports[FXC_STATE];
    for (const Port *port = first; port < end && !instance->entry->known_apart; port++)
        for (const Port *other = first; other < end && is_written(port); other++)
            if (other != port && overlaps(&port->footprint, other->footprint.begin, other->footprint.end))
                return FAIL(error, FXC_ERROR_INPUT, "%s '%s' is written, so it must not overlap %s '%s'",
                            fxc_role_name(port->role), port->info->name, fxc_role_name(other->role), other->info->name);
    instance->entry->known_apart = true;
    return FXC_OK;
}

static FxcStatus check_workspace(const FxcInstance *instance, FxcError *error)
{
    const Block *workspace = &instance->workspace;
    size_t bytes;
    TRY(temporary_bytes(instance, &bytes, error));
    if (bytes > workspace->bytes)
        return FAIL(error, FXC_ERROR_USAGE, "the workspace has %zu bytes, and this run needs %zu", workspace->bytes,
                    bytes);
    uintptr_t begin = (uintptr_t)workspace->address;
    for (const Port *port = instance->entry->ports[FXC_INPUT]; bytes && port < instance->entry->ports[FXC_STATE];
         port++)
        if (overlaps(&port->footprint, begin, begin + bytes))
            return FAIL(error, FXC_ERROR_USAGE, "the workspace must not overlap %s '%s'", fxc_role_name(port->role),
                        port->info->name);
    return FXC_OK;
}

static bool lies_in_provided_output(const FxcInstance *instance, const Port *port)
{
    for (const Port *output = instance->entry->ports[FXC_OUTPUT]; output < instance->entry->ports[FXC_STATE];
         output++) {
        const Block *block = &instance->executor.frame->blocks[output->buffer];
        if (overlaps(&port->footprint, (uintptr_t)block->address, (uintptr_t)block->address + block->bytes))
            return true;
    }
    return false;
}

static size_t alignment_of(const FxcInstance *instance, const Port *port)
{
    return instance->model->cuda ? KERNEL_ALIGNMENT : port->info->dtype.bits / 8;
}

/* An output of the previous run may come back as an input, and is then copied before this run overwrites it. */
static FxcStatus decide_staging(FxcInstance *instance, FxcError *error)
{
    const Queue *queue = &instance->executor.queue;
    bool holds_outputs = false;
    for (const Port *port = instance->entry->ports[FXC_OUTPUT]; port < instance->entry->ports[FXC_STATE]; port++)
        holds_outputs |= instance->executor.frame->blocks[port->buffer].address != NULL;

    for (Port *port = instance->entry->ports[FXC_INPUT]; port < instance->entry->ports[FXC_STATE]; port++) {
        const Footprint *footprint = &port->footprint;
        bool recycled = holds_outputs && footprint->bytes && lies_in_provided_output(instance, port);
        if (recycled && is_written(port))
            return FAIL(error, FXC_ERROR_INPUT, "%s '%s' is written, so it must not be memory that get_output gave",
                        fxc_role_name(port->role), port->info->name);
        port->staged = footprint->bytes && port->buffer != PLAN_NONE &&
                       (recycled || queue->checking || !footprint->dense || (queue->cuda && footprint->on_host) ||
                        footprint->begin % alignment_of(instance, port));
    }
    return FXC_OK;
}

/* ---- The run ---- */

/* The arena moves when any entry point makes it grow, and is gone if that fails. */
static FxcStatus place_temporaries(FxcInstance *instance, FxcError *error)
{
    Executor *executor = &instance->executor;
    const Frame *frame = executor->frame;
    Entry *entry = instance->entry;
    Block *arena = instance->workspace.address ? &instance->workspace : &instance->arena;
    if (entry->placed_revision == frame->sizes.revision && entry->placed_in == arena->address &&
        entry->placed_bytes == arena->bytes && !executor->queue.checking)
        return FXC_OK;
    TRY(fxc_executor_place(executor, PLAN_BUFFER_TEMPORARY, frame->variant->temporary_bytes, arena, error));
    entry->placed_revision = frame->sizes.revision;
    entry->placed_in = arena->address;
    entry->placed_bytes = arena->bytes;
    return FXC_OK;
}

static FxcStatus bind(FxcInstance *instance, const Port *port, FxcError *error)
{
    Executor *executor = &instance->executor;
    if (port->buffer == PLAN_NONE || has_late_sizes(port))
        return FXC_OK;
    if (port->tensor && !port->staged) {
        executor->frame->addresses[port->buffer] = fxc_tensor_address(port->tensor);
        return FXC_OK;
    }
    TRY(fxc_executor_allocate(executor, port->buffer, alignment_of(instance, port), error));
    if (port->role == FXC_OUTPUT)
        return FXC_OK;
    return fxc_instance_copy_in(instance, executor->frame->addresses[port->buffer], port->tensor, &port->footprint,
                                error);
}

static FxcStatus execute(FxcInstance *instance, FxcError *error)
{
    Executor *executor = &instance->executor;
    Port *first = instance->entry->ports[FXC_INPUT], *end = instance->entry->ports[FXC_STATE];
    executor->overlapping = executor->unchecked;
    executor->writing = false;
    instance->entry->unsettled = true;
    TRY(place_temporaries(instance, error));
    for (const Port *port = first; port < end; port++)
        TRY(bind(instance, port, error));
    TRY(fxc_executor_run(executor, executor->frame->variant->run, error));
    TRY(fxc_executor_verify(executor, error));
    for (Port *port = first; port < end; port++) {
        if (port->staged && is_written(port))
            TRY(fxc_instance_copy_out(instance, port->tensor, &port->footprint,
                                      executor->frame->addresses[port->buffer], error));
        if (!port->tensor)
            TRY(find_shape(instance, port, true, port->shape, error));
    }
    return FXC_OK;
}

static bool must_wait(const FxcInstance *instance)
{
    bool wait = instance->executor.queue.checking;
    for (const Port *port = instance->entry->ports[FXC_INPUT]; !wait && port < instance->entry->ports[FXC_STATE];
         port++)
        wait = port->staged && port->footprint.on_host;
    return wait;
}

static uint64_t hash_sizes(const FxcInstance *instance)
{
    uint64_t hash = (uint64_t)instance->entry->plan->index << 48;
    for (const Port *port = instance->entry->ports[FXC_INPUT]; port < instance->entry->ports[FXC_OUTPUT]; port++)
        for (int32_t d = 0; d < port->info->ndim; d++)
            hash = (hash + (uint64_t)port->tensor->shape[d]) * UINT64_C(0x9e3779b97f4a7c15);
    return hash;
}

/* Leaves the context. Nothing waits inside a caller's capture, not even after a failure, since that would spoil it. */
static FxcStatus execute_on_stream(FxcInstance *instance, void *stream, FxcError *error)
{
    Queue *queue = &instance->executor.queue;
    bool waits = must_wait(instance), may_wait = false;
    FxcStatus status = fxc_queue_open(queue, stream, hash_sizes(instance), error);
    if (status == FXC_OK) {
        may_wait = !queue->capturing;
        if (waits)
            status = fxc_queue_allow_wait(queue, queue->checking ? "checking mode is on" : "a tensor is in host memory",
                                          error);
        status = fxc_queue_close(queue, status == FXC_OK ? execute(instance, error) : status, error);
    }
    if (may_wait)
        return fxc_instance_leave(instance, status, waits, error);
    fxc_queue_leave(queue);
    return status;
}

static void mark_provided(FxcInstance *instance, bool done)
{
    for (Port *port = instance->entry->ports[FXC_OUTPUT]; port < instance->entry->ports[FXC_STATE]; port++)
        port->provided = done && !port->tensor;
}

static FxcStatus check_and_run(FxcInstance *instance, const FxcTensor *inputs, int32_t input_count,
                               const FxcTensor *outputs, int32_t output_count, void *stream, FxcError *error)
{
    for (int32_t i = 0; instance->undefined_count && i < count_of(instance, FXC_STATE); i++)
        TRY(fxc_state_check(&instance->entry->ports[FXC_STATE][i], error));
    TRY(check_inputs(instance, inputs, input_count, error));
    if (outputs || output_count)
        TRY(check_count(instance, FXC_OUTPUT, outputs, output_count, error));
    for (int32_t i = 0; i < input_count; i++)
        TRY(attach(instance, &instance->entry->ports[FXC_INPUT][i], &inputs[i], error));
    for (int32_t i = 0; i < count_of(instance, FXC_OUTPUT); i++)
        TRY(attach_output(instance, &instance->entry->ports[FXC_OUTPUT][i], outputs ? &outputs[i] : NULL, error));
    TRY(check_apart(instance, error));
    if (instance->workspace.address)
        TRY(check_workspace(instance, error));
    TRY(decide_staging(instance, error));

    TRY(fxc_queue_enter(&instance->executor.queue, error));
    FxcStatus status = instance->model->cuda ? execute_on_stream(instance, stream, error)
                                             : fxc_instance_leave(instance, execute(instance, error), true, error);
    mark_provided(instance, status == FXC_OK);
    return status;
}

/* The fences cost nothing, and keep the flag around the work as another thread's fork would see it. */
FxcStatus fxc_run(const PlanEntry *entry, FxcInstance *instance, const FxcTensor *inputs, int32_t input_count,
                  const FxcTensor *outputs, int32_t output_count, void *stream, FxcError *error)
{
    TRY(fxc_instance_select(instance, entry, error));
    instance->generation = fxc_host_generation();
    instance->running = true;
    fxc_cancel_begin_run(&instance->executor.cancellation);
    atomic_signal_fence(memory_order_seq_cst);
    FxcStatus status = check_and_run(instance, inputs, input_count, outputs, output_count, stream, error);
    atomic_signal_fence(memory_order_seq_cst);
    instance->running = false;
    return status;
}
