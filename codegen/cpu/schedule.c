/* Hands each kernel to the schedule for its form. docs/internals/cpu.md describes them. */
#include "codegen/cpu/cpu.h"
#include "codegen/cpu/rules.h"

void schedule_for_cpu(Scheduler *scheduler, Step *step)
{
    if (sym_is(axes_size(scheduler->table, step->kernel->outer), 0))
        return;
    Sym condition = schedule_windows(scheduler, step);
    if (sym_is(condition, 0))
        return;
    switch (step->kernel->form) {
    case FORM_POINTWISE: schedule_pointwise(scheduler, step, condition); break;
    case FORM_ROW: schedule_rows(scheduler, step, condition); break;
    case FORM_SCAN: schedule_scan(scheduler, step); break;
    case FORM_SORT: schedule_sort(scheduler, step); break;
    case FORM_SCATTER: schedule_scatter(scheduler, step); break;
    case FORM_TILE: (chained_matmul(step->kernel) ? schedule_attention : schedule_gemm)(scheduler, step); break;
    }
}
