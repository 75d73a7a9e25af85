/* What the back ends' schedules share: a schedule turns one kernel into launches.
 *
 * It sees the kernel as that is read back from its canonical key, in a table of its own, so that its launches serve
 * every kernel with that key. */
#ifndef FXC_CODEGEN_SCHEDULE_SCHEDULE_H
#define FXC_CODEGEN_SCHEDULE_SCHEDULE_H

#include "codegen/lower/lower.h"
#include "ir/program/key.h"
#include "passes/pass.h"

typedef struct {
    const Target *target;
    const struct Tuning *tuning; /* may be NULL */
    bool allows_tf32;
    bool is_cold; /* the kernel does so little of the model's work that short code is better than fast code */
    Arena *arena; /* it ends once the kernel is scheduled */
    SymTable *table;
    void *own; /* the back end's */

    /* The rest is for the functions below. */
    Arena *keeping; /* for the codes */
    KeyArguments parts;
} Scheduler;

typedef struct ScheduleRules {
    /* Gives the step, whose kernel has points, its launches. They run in order. */
    void (*schedule)(Scheduler *scheduler, Step *step);
    size_t tuning_bytes;
    bool allows_cold; /* whether code may go without LLVM's optimiser */
    bool has_tf32;    /* --tf32 changes how its matmuls of f32 multiply */
} ScheduleRules;

/* Starts a launch of `kernel`: the step's, or one that the schedule derived. It need not be finished. */
Lowering *schedule_begin(Scheduler *scheduler, const Kernel *kernel);
/* Appends the launch to the step, unless its condition is the constant 0. `kind` becomes part of its code's name, as in
 * cuda_matmul_3 or cpu_x86_64_v3_row_0. */
void schedule_finish(Scheduler *scheduler, Step *step, Lowering *lowering, const char *kind);
/* Memory that only this step's launches use. */
Buffer *schedule_temporary(Scheduler *scheduler, DType dtype, Sym elements);

/* Finishes the function. The code keeps nothing of that function's arena. */
KernelCode *code_create(Arena *arena, KirFunction *function, const char *kind, int shared_bytes);
/* Each function of a program that has been through kernel-ir. */
void print_functions(Text *text, const Program *program);

#endif
