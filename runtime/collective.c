/* Collectives, which go to the functions that the caller installed. */
#include "executor.h"

static FxcStatus outcome(const char *what, int status, FxcError *reason, FxcError *error)
{
    reason->message[sizeof reason->message - 1] = '\0';
    if (status == FXC_OK)
        return FXC_OK;
    return FAIL(error, FXC_ERROR_FAULT, "%s a collective failed with status %d%s%s", what, status,
                *reason->message ? ": " : "", reason->message);
}

static void *stream_of(Executor *executor)
{
    executor->queue.busy |= executor->queue.cuda != NULL;
    return executor->queue.cuda ? executor->queue.stream : NULL;
}

FxcStatus fxc_executor_finish_collectives(Executor *executor, FxcError *error)
{
    if (!executor->communicating)
        return FXC_OK;
    executor->communicating = false;
    executor->progress.advance = NULL;
    /* Kernels that were held back would land behind the wait, and no longer overlap the communication. */
    FxcStatus flushed = fxc_queue_flush(&executor->queue, error);
    FxcError reason = {""};
    int status = executor->collectives.wait(executor->collectives.context, stream_of(executor), &reason);
    return flushed != FXC_OK ? flushed : outcome("waiting for", status, &reason, error);
}

int64_t fxc_executor_progress(Executor *executor, int64_t cycles)
{
    enum { PROGRESS_CYCLES = 500000 };
    FxcProgress *progress = &executor->progress;
    if (progress->advance && !progress->advance(progress->context))
        progress->advance = NULL;
    return progress->advance && cycles > PROGRESS_CYCLES ? PROGRESS_CYCLES : cycles;
}

/* The first piece is the source and the last the destination. */
static FxcStatus start(Executor *executor, const PlanStep *step, FxcError *error)
{
    const PlanCollective *plan = step->collective;
    const PlanPiece *source = &executor->frame->variant->pieces[step->items.first];
    FxcCollective collective = {.struct_size = sizeof collective,
                                .kind = plan->kind,
                                .reduction = plan->reduction,
                                .group = plan->group,
                                .group_size = plan->group_size,
                                .root = plan->root,
                                .dtype = source->dtype,
                                .device = executor->device,
                                .source = executor->frame->addresses[source->buffer],
                                .destination = executor->frame->addresses[source[step->items.count - 1].buffer],
                                .stream = stream_of(executor),
                                .progress = &executor->progress};
    TRY(fxc_sizes_get(&executor->frame->sizes, plan->count, &collective.count, error));
    FxcError reason = {""};
    executor->communicating = true;
    return outcome("starting", executor->collectives.start(executor->collectives.context, &collective, &reason),
                   &reason, error);
}

FxcStatus fxc_executor_communicate(Executor *executor, const PlanStep *step, FxcError *error)
{
    if (!executor->collectives.start || !executor->collectives.wait)
        return FAIL(error, FXC_ERROR_USAGE,
                    "the model has collectives, so its instance needs FxcInstanceOptions.collectives; "
                    "fxc_mpi.h and fxc_nccl.h provide them");
    TRY(fxc_queue_flush(&executor->queue, error));
    if (step->collective->starts)
        TRY(start(executor, step, error));
    return step->collective->waits ? fxc_executor_finish_collectives(executor, error) : FXC_OK;
}
