/* Calls of external custom ops. */
#include "executor.h"
#include "include/fxc_op.h"

static FxcStatus get_values(const Executor *executor, PlanRange range, int64_t *values, FxcError *error)
{
    for (int32_t i = 0; i < range.count; i++)
        TRY(fxc_sizes_get(&executor->frame->sizes, executor->frame->variant->indices[range.first + i], &values[i],
                          error));
    return FXC_OK;
}

/* `numbers` has room for the sizes and the strides. */
static FxcStatus describe_tensor(const Executor *executor, const PlanPiece *piece, int64_t *numbers, FxcTensor *tensor,
                                 FxcError *error)
{
    int32_t rank = piece->shape.count;
    *tensor = (FxcTensor){
        executor->frame->addresses[piece->buffer], executor->device, rank, piece->dtype, numbers, numbers + rank};
    TRY(get_values(executor, piece->shape, numbers, error));
    uint64_t stride = 1; /* only an empty tensor's can wrap */
    for (int32_t d = rank - 1; d >= 0; d--) {
        tensor->strides[d] = (int64_t)stride;
        stride *= (uint64_t)numbers[d];
    }
    return FXC_OK;
}

static FxcStatus report_failure(const PlanCall *plan, int status, FxcError *reason, FxcError *error)
{
    reason->message[sizeof reason->message - 1] = '\0';
    fxc_error_set(error, "the custom op %s failed with status %d%s%s", plan->name, status, *reason->message ? ": " : "",
                  reason->message);
    return status == FXC_ERROR_INPUT || status == FXC_ERROR_MEMORY ? (FxcStatus)status : FXC_ERROR_FAULT;
}

FxcStatus fxc_executor_call(Executor *executor, const PlanStep *step, FxcError *error)
{
    const PlanCall *plan = step->call;
    int32_t count = step->items.count;
    size_t number_count = (size_t)plan->integers.count + 1;
    for (int32_t i = 0; i < count; i++)
        number_count += 2 * (size_t)executor->frame->variant->pieces[step->items.first + i].shape.count;
    TRY(fxc_block_reserve_host(&executor->call_arguments,
                               (size_t)count * sizeof(FxcTensor) + number_count * sizeof(int64_t), error));
    FxcTensor *tensors = (FxcTensor *)executor->call_arguments.address;
    int64_t *numbers = (int64_t *)(tensors + count);
    for (int32_t i = 0; i < count; i++) {
        TRY(describe_tensor(executor, &executor->frame->variant->pieces[step->items.first + i], numbers, &tensors[i],
                            error));
        numbers += 2 * (size_t)tensors[i].ndim;
    }
    TRY(get_values(executor, plan->integers, numbers, error));

    Queue *queue = &executor->queue;
    if (queue->cuda) {
        TRY(fxc_queue_flush(queue, error));
        queue->busy = true;
    } else { /* the function never sees values that were computed from a bad index */
        TRY(fxc_executor_settle(executor, error));
    }
    FxcError reason;
    reason.message[0] = '\0';
    FxcOpCall call = {.struct_size = sizeof call,
                      .name = plan->name,
                      .inputs = tensors,
                      .integers = numbers,
                      .reals = plan->reals,
                      .outputs = tensors + plan->input_count,
                      .input_count = plan->input_count,
                      .integer_count = plan->integers.count,
                      .real_count = plan->real_count,
                      .output_count = count - plan->input_count,
                      .device = executor->device,
                      .stream = queue->cuda ? queue->stream : NULL,
                      .error = &reason};
    int status = plan->function(&call);
    return status == FXC_OK ? FXC_OK : report_failure(plan, status, &reason, error);
}
