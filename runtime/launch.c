/* Works out a launch's grid and arguments for the present sizes, and hands it to the pool or to the GPU's queue. */
#include "executor.h"

#include "host.h"

enum {
    SCRATCH_ALIGNMENT = 64,
    SLICE_CYCLES = 250000000, /* a thread's work between two chances to cancel; threads idle at the end of each slice */
};

static bool can_move(const Executor *executor, int32_t buffer)
{
    PlanBufferKind kind = executor->frame->variant->buffers[buffer].kind;
    return executor->queue.checking || kind == PLAN_BUFFER_INPUT || kind == PLAN_BUFFER_OUTPUT ||
           kind == PLAN_BUFFER_LATE;
}

/* Storing only what changed keeps the arguments in every core's cache from run to run. */
static FxcStatus resolve_arguments(Executor *executor, PlanRange range, bool *is_fixed, FxcError *error)
{
    for (int32_t i = range.first; i < range.first + range.count; i++) {
        PlanArgument argument = executor->frame->variant->arguments[i];
        int64_t offset;
        TRY(fxc_sizes_get(&executor->frame->sizes, argument.value, &offset, error));
        int64_t resolved = (int64_t)((uintptr_t)executor->frame->addresses[argument.buffer] + (uint64_t)offset);
        if (executor->frame->arguments[i] != resolved)
            executor->frame->arguments[i] = resolved;
        *is_fixed &= !can_move(executor, argument.buffer);
    }
    return FXC_OK;
}

static int64_t saturated(const Sizes *sizes, int32_t value)
{
    return sizes->overflowed[value] ? INT64_MAX : sizes->values[value];
}

static FxcStatus resolve_launch(Executor *executor, const PlanLaunch *launch, ResolvedLaunch *resolved, FxcError *error)
{
    const Sizes *sizes = &executor->frame->sizes;
    int64_t runs;
    bool is_fixed = true;
    TRY(fxc_sizes_get(&executor->frame->sizes, launch->condition, &runs, error));
    for (int axis = 0; axis < 3 && runs; axis++) {
        TRY(fxc_sizes_get(&executor->frame->sizes, launch->grid[axis], &resolved->grid[axis], error));
        runs = resolved->grid[axis] > 0;
    }
    if (runs) {
        size_t bytes;
        TRY(resolve_arguments(executor, launch->arguments, &is_fixed, error));
        TRY(fxc_sizes_get_bytes(&executor->frame->sizes, launch->scratch_bytes, &bytes, error));
        if (bytes > (size_t)INT64_MAX / POOL_MAXIMUM_THREADS)
            return fxc_sizes_too_large(error);
        resolved->scratch_stride = round_up(bytes, SCRATCH_ALIGNMENT);
        resolved->work = saturated(sizes, launch->work);
    } else {
        resolved->grid[0] = 0;
    }
    resolved->valid_for = is_fixed ? sizes->changes : 0;
    return FXC_OK;
}

/* A long kernel goes in slices of its tasks, and what a busy pool leaves undone is offered again. */
static FxcStatus run_job(Executor *executor, Job *job, FxcError *error)
{
    FxcPool *pool = executor->pool;
    int64_t tasks = job->tasks, work = job->work, cycles = fxc_executor_progress(executor, SLICE_CYCLES);
    TRY(fxc_cancel_check(&executor->cancellation, work, error));
    if (work <= cycles)
        job->first_task = pool->run(pool, job);
    if (job->first_task == tasks)
        return FXC_OK;

    int64_t task_work = work > tasks ? work / tasks : 1;
    for (; job->first_task < tasks; cycles = fxc_executor_progress(executor, SLICE_CYCLES)) {
        int64_t slice = pool->threads * (task_work < cycles ? cycles / task_work : 1);
        job->tasks = tasks - job->first_task < slice ? tasks - job->first_task : slice;
        job->work = job->tasks * task_work;
        TRY(fxc_cancel_check(&executor->cancellation, job->work, error));
        job->first_task += pool->run(pool, job);
    }
    return FXC_OK;
}

static FxcStatus launch_on_host(Executor *executor, const PlanLaunch *launch, const ResolvedLaunch *resolved,
                                FxcError *error)
{
    const PlanKernel *kernel = &executor->frame->variant->kernels[launch->kernel];
    const int64_t *arguments = executor->frame->arguments + launch->arguments.first;
    size_t scratch_bytes = resolved->scratch_stride * (size_t)executor->pool->threads;
    bool guards_scratch = scratch_bytes && executor->queue.checking;
    if (scratch_bytes > executor->scratch.bytes || guards_scratch)
        TRY(fxc_block_reserve(&executor->scratch, &executor->queue, scratch_bytes, SCRATCH_ALIGNMENT, error));
    Job job = {.function = kernel->function,
               .pointers = (void *const *)arguments,
               .scalars = arguments + launch->pointer_count,
               .tasks = resolved->grid[0],
               .work = resolved->work,
               .scratch = scratch_bytes ? executor->scratch.address : NULL,
               .scratch_stride = resolved->scratch_stride};
    TRY(run_job(executor, &job, error));
    if (guards_scratch && !fxc_block_intact(&executor->scratch))
        return FAIL(error, FXC_ERROR_FAULT, "checking mode: kernel %s wrote outside its scratch memory", kernel->name);
    return FXC_OK;
}

static FxcStatus run_launch(Executor *executor, int32_t index, FxcError *error)
{
    const PlanLaunch *launch = &executor->frame->variant->launches[index];
    ResolvedLaunch *resolved = &executor->frame->launches[index];
    if (resolved->valid_for != executor->frame->sizes.changes)
        TRY(resolve_launch(executor, launch, resolved, error));
    if (!resolved->grid[0])
        return FXC_OK;
    executor->unchecked = executor->frame->unchecked = true;
    Queue *queue = &executor->queue;
    if (!queue->cuda)
        return launch_on_host(executor, launch, resolved, error);
    TRY(fxc_cancel_check(&executor->cancellation, CANCEL_CLOCK_CYCLES, error));
    CudaLaunch request = {launch->kernel, resolved->grid, executor->frame->arguments + launch->arguments.first,
                          launch->arguments.count};
    return fxc_queue_launch(queue, &request, error);
}

void fxc_executor_report(Executor *executor, const PlanLaunch *launch, int64_t start_ns, int64_t end_ns,
                         int32_t *counted)
{
    FxcLaunchEvent event = {sizeof event, executor->frame->variant->kernels[launch->kernel].name, launch->described,
                            start_ns, end_ns};
    const Sizes *sizes = &executor->frame->sizes;
    bool is_first = *counted != launch->described;
    *counted = launch->described;
    event.bytes_read = is_first ? saturated(sizes, launch->bytes_read) : -1;
    event.bytes_written = is_first ? saturated(sizes, launch->bytes_written) : -1;
    event.weight_bytes = is_first ? saturated(sizes, launch->weight_bytes) : -1;
    event.products = is_first ? saturated(sizes, launch->products) : -1;
    event.other_flops = is_first ? saturated(sizes, launch->other_flops) : -1;
    executor->observer(&event, executor->observer_context);
}

static FxcStatus run_observed_launch(Executor *executor, int32_t index, int32_t *counted, FxcError *error)
{
    TRY(fxc_queue_wait(&executor->queue, error));
    int64_t start = fxc_host_nanoseconds();
    TRY(run_launch(executor, index, error));
    TRY(fxc_queue_wait(&executor->queue, error));
    if (executor->frame->launches[index].grid[0])
        fxc_executor_report(executor, &executor->frame->variant->launches[index], start, fxc_host_nanoseconds(),
                            counted);
    return FXC_OK;
}

FxcStatus fxc_executor_launch(Executor *executor, PlanRange launches, FxcError *error)
{
    int32_t counted = PLAN_NONE;
    for (int32_t i = launches.first; i < launches.first + launches.count; i++)
        TRY(executor->observer ? run_observed_launch(executor, i, &counted, error) : run_launch(executor, i, error));
    return FXC_OK;
}
