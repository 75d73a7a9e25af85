/* Hands each kernel to the schedule for its form. */
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/rules.h"
#include "codegen/cuda/tuning.h"

static void schedule_kernel(Scheduler *scheduler, Step *step)
{
    if (sym_is(axes_size(scheduler->table, step->kernel->outer), 0))
        return;
    switch (step->kernel->form) {
    case FORM_POINTWISE:
        if (!cuda_transpose(scheduler, step))
            cuda_pointwise(scheduler, step);
        break;
    case FORM_ROW: cuda_rows(scheduler, step); break;
    case FORM_SCAN: cuda_scan(scheduler, step); break;
    case FORM_SCATTER: cuda_scatter(scheduler, step); break;
    case FORM_TILE: (chained_matmul(step->kernel) ? cuda_attention : cuda_gemm)(scheduler, step); break;
    }
}

void schedule_for_cuda(Scheduler *scheduler, Step *step)
{
    CudaScheduler cuda = {tuned_parameters(scheduler->tuning), step->kernel->guest, sym_constant(scheduler->table, 1)};
    scheduler->own = &cuda;
    schedule_kernel(scheduler, step);
    if (!cuda.guest || sym_is(cuda.guest_waits, 0))
        return;
    Step alone = {STEP_KERNEL, step->kernel->guest};
    cuda.guest = NULL;
    schedule_kernel(scheduler, &alone);
    FOR_EACH (launch, alone.launches) {
        launch->condition = sym_and(launch->condition, cuda.guest_waits);
        PUSH(scheduler->arena, step->launches, *launch);
    }
}
