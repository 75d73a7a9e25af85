/* What the targets' schedules share: a schedule turns one kernel step into launches. */
#ifndef FXC_CODEGEN_SCHEDULE_SCHEDULE_H
#define FXC_CODEGEN_SCHEDULE_SCHEDULE_H

#include "codegen/lower/lower.h"
#include "lib/base/diagnostics.h"
#include "lib/base/map.h"

typedef struct {
    Program *program;
    const Target *target;
    Arena *arena; /* the program's */
    SymTable *table;
    Diagnostics *diagnostics;
    const struct CudaParameters *cuda_parameters;
    bool preparing; /* the step is one of the prepare steps */
    /* The rest is schedule.c's own. */
    Map codes; /* by their functions' text */
    LIST(Lowering *) lowerings;
    const Kernel *guest; /* the next step's, when it can run within this step's launches */
    Sym rider_waits;     /* no launch so far carries it */
} Scheduler;

/* Gives every kernel step its launches, and the program its codes. Equal kernels share one code. */
bool schedule_program(Program *program, const struct CudaParameters *cuda_parameters, Diagnostics *diagnostics);

/* Each gives a STEP_KERNEL its launches, which run in order. It may add temporary buffers with program_add_buffer,
 * for use within the step. False after a refusal. */
bool schedule_for_cpu(Scheduler *scheduler, Step *step);
bool schedule_for_cuda(Scheduler *scheduler, Step *step);

/* Starts a launch of `kernel`: the step's, or one that the schedule derived. It need not be finished. */
Lowering *schedule_begin(Scheduler *scheduler, const Kernel *kernel);

/* Appends the launch to the step, unless its condition is the constant 0. Its code is an earlier one that is equal,
 * or is named for the target and `kind`, as in cuda_contraction_3 or cpu_x86_64_v3_row_0. */
void schedule_finish(Scheduler *scheduler, Step *step, Lowering *lowering, const char *kind);

/* guest.c */
bool can_ride(const Step *host, const Step *guest);
void attach_rider(Scheduler *scheduler, Lowering *lowering);

#endif
