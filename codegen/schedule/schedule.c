/* Walks a program's kernels through the target's schedules, and finds the functions that are equal. */
#include "codegen/schedule/schedule.h"

#include <ctype.h>

/* CUDA's documented limit of 4096 bytes. */
enum { MAXIMUM_CUDA_ARGUMENTS = 512 };

Lowering *schedule_begin(Scheduler *scheduler, const Kernel *kernel)
{
    /* Most functions turn out equal to an earlier one, so each has an arena that can be given back. */
    Lowering *lowering = lowering_create(arena_create(), scheduler->table, scheduler->target, kernel);
    PUSH(scheduler->arena, scheduler->lowerings, lowering);
    return lowering;
}

static const char *code_name(const Scheduler *scheduler, const char *kind)
{
    const Target *target = scheduler->target;
    int number = scheduler->program->codes.count;
    char *name = target->device == DEVICE_CUDA
                     ? arena_format(scheduler->arena, "cuda_%s_%d", kind, number)
                     : arena_format(scheduler->arena, "cpu_%s_%s_%d", target->name, kind, number);
    for (char *next = name; *next; next++)
        if (!isalnum((unsigned char)*next))
            *next = '_';
    return name;
}

static KernelCode *find_code(Scheduler *scheduler, Lowering *lowering, const char *kind)
{
    Text text = {lowering->arena};
    kir_set_launch_bounds(lowering->function, lowering->threads, lowering->resident_blocks);
    kir_finish(lowering->function, &text);
    text_format(&text, "%d shared bytes\n", lowering->shared_bytes);
    KernelCode **code = (KernelCode **)map_slot(scheduler->arena, &scheduler->codes, text.bytes, text.length);
    if (!*code) {
        *code = NEW(scheduler->arena, KernelCode);
        **code =
            (KernelCode){code_name(scheduler, kind), lowering->function, lowering->threads, lowering->shared_bytes};
        PUSH(scheduler->arena, scheduler->program->codes, *code);
    }
    return *code;
}

static void refuse_arguments(Scheduler *scheduler, const Kernel *kernel, int count)
{
    const SourceNode *origin = kernel->origins.count ? LAST(kernel->origins) : NULL;
    refuse(scheduler->diagnostics, origin ? origin->location : (Location){0},
           "the kernel for %s needs %d arguments, and CUDA allows %d", origin ? origin->target : "a copy", count,
           MAXIMUM_CUDA_ARGUMENTS);
    explain(scheduler->diagnostics, "hint: split the op, or compile with --target cpu");
}

void schedule_finish(Scheduler *scheduler, Step *step, Lowering *lowering, const char *kind)
{
    Launch *launch = &lowering->launch;
    if (sym_is(launch->condition, 0))
        return;
    if (scheduler->guest)
        attach_rider(scheduler, lowering);
    int arguments = launch->pointers.count + launch->scalars.count;
    if (scheduler->target->device == DEVICE_CUDA && arguments > MAXIMUM_CUDA_ARGUMENTS)
        refuse_arguments(scheduler, lowering->kernel, arguments);
    launch->code = find_code(scheduler, lowering, kind);
    PUSH(scheduler->arena, step->launches, *launch);
}

static void destroy_arena(void *arena)
{
    arena_destroy(arena);
}

static void release_lowerings(Scheduler *scheduler)
{
    FOR_EACH (item, scheduler->lowerings) {
        const Lowering *lowering = *item;
        if (lowering->launch.code && lowering->launch.code->function == lowering->function)
            arena_defer(scheduler->arena, destroy_arena, lowering->arena);
        else
            arena_destroy(lowering->arena);
    }
    scheduler->lowerings.count = 0;
}

/* `needed` is the condition under which no earlier launch has done the step's work. */
static void schedule_step(Scheduler *scheduler, Step *step, Sym needed)
{
    if (sym_is(needed, 0) || failed(scheduler->diagnostics))
        return;
    bool cuda = scheduler->target->device == DEVICE_CUDA;
    bool scheduled = cuda ? schedule_for_cuda(scheduler, step) : schedule_for_cpu(scheduler, step);
    REQUIRE(scheduled || failed(scheduler->diagnostics));
    release_lowerings(scheduler);
    FOR_EACH (launch, step->launches)
        launch->condition = sym_and(launch->condition, needed);
}

static void schedule_steps(Scheduler *scheduler, StepList steps)
{
    Sym always = sym_constant(scheduler->table, 1), needed = always;
    for (int k = 0; k < steps.count; k++) {
        Step *step = steps.items[k];
        if (step->kind != STEP_KERNEL) {
            schedule_steps(scheduler, step->test);
            schedule_steps(scheduler, step->body);
            schedule_steps(scheduler, step->alternative);
            continue;
        }
        bool carries = scheduler->target->device == DEVICE_CUDA && needed == always && k + 1 < steps.count &&
                       can_ride(step, steps.items[k + 1]);
        scheduler->guest = carries ? steps.items[k + 1]->kernel : NULL;
        step->begins_writes |= carries && steps.items[k + 1]->begins_writes;
        scheduler->rider_waits = always;
        schedule_step(scheduler, step, needed);
        needed = scheduler->rider_waits;
    }
}

bool schedule_program(Program *program, const struct CudaParameters *cuda_parameters, Diagnostics *diagnostics)
{
    Scheduler scheduler = {
        program, program->target, program->graph->arena, program->graph->table, diagnostics, cuda_parameters, true};
    schedule_steps(&scheduler, program->prepare);
    scheduler.preparing = false;
    schedule_steps(&scheduler, program->run);
    return !failed(diagnostics);
}
