/* Hands each kernel to the schedule for its form. */
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/rules.h"
#include "codegen/cuda/tuning.h"

static void schedule_kernel(Scheduler *scheduler, Step *step)
{
    if (sym_is(axes_size(scheduler->table, step->kernel->outer), 0))
        return;
    switch (step->kernel->form) {
    case FORM_POINTWISE: cuda_pointwise(scheduler, step); break;
    case FORM_ROW: cuda_rows(scheduler, step); break;
    case FORM_SCAN: cuda_scan(scheduler, step); break;
    case FORM_SORT: cuda_sort(scheduler, step, sort_of_kernel(scheduler->table, step->kernel)); break;
    case FORM_SCATTER: cuda_scatter(scheduler, step); break;
    case FORM_TILE: (chained_matmul(step->kernel) ? cuda_attention : cuda_gemm)(scheduler, step); break;
    }
}

void launch_apart(Scheduler *scheduler, Step *step, Kernel *guest, Sym condition)
{
    if (sym_is(condition, 0))
        return;
    CudaScheduler *cuda = scheduler->own;
    const Kernel *carried = cuda->guest;
    Kernel detached = *guest;
    cuda->guest = detached.guest = NULL;
    Step alone = {STEP_KERNEL, &detached};
    schedule_kernel(scheduler, &alone);
    cuda->guest = carried;
    FOR_EACH (launch, alone.launches) {
        launch->condition = sym_and(launch->condition, condition);
        if (!sym_is(launch->condition, 0))
            PUSH(scheduler->arena, step->launches, *launch);
    }
}

void schedule_for_cuda(Scheduler *scheduler, Step *step)
{
    Kernel *once = kernel_guest(step->kernel, GUEST_ONCE);
    CudaScheduler cuda = {tuned_parameters(scheduler->target, scheduler->tuning), once,
                          sym_constant(scheduler->table, 1)};
    scheduler->own = &cuda;
    schedule_kernel(scheduler, step);
    Sym points = sym_multiply(axes_size(scheduler->table, step->kernel->outer),
                              axes_size(scheduler->table, step->kernel->inner));
    if (once && points->range.minimum < 1)
        launch_apart(scheduler, step, once, cuda.guest_waits);
}
