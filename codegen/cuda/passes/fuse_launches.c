/* Horizontal fusion. On a GPU a launch costs microseconds, which is far more than a kernel of one element does: a step
 * counter, or the random generator's position. Such a kernel runs as a guest in the first thread of the launch before
 * it. */
#include "codegen/cuda/rules.h"

static bool can_be_guest(const Step *host, const Step *guest)
{
    if (host->kind != STEP_KERNEL || guest->kind != STEP_KERNEL)
        return false;
    const Kernel *kernel = guest->kernel;
    if (kernel->form != FORM_POINTWISE || kernel->outer.count || kernel->lookups.count)
        return false;
    /* The host may have assumed that its own indices fit 32 bits. */
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_FOLD || (*expression)->kind == EXPRESSION_CHECK ||
            ((*expression)->kind == EXPRESSION_LOAD && !sym_is((*expression)->index, 0)))
            return false;
    FOR_EACH (own, kernel->pointers) {
        if ((*own)->gated && kernel_has_checks(host->kernel))
            return false;
        FOR_EACH (other, host->kernel->pointers)
            if ((*own)->buffer == (*other)->buffer && ((*own)->written || (*other)->written))
                return false;
    }
    return true;
}

static void fuse_steps(Arena *arena, StepList *steps)
{
    int kept = 0;
    FOR_EACH (item, *steps) {
        Step *step = *item, *host = kept ? steps->items[kept - 1] : NULL;
        fuse_steps(arena, &step->test);
        fuse_steps(arena, &step->body);
        fuse_steps(arena, &step->alternative);
        if (!host || !can_be_guest(host, step) || host->kernel->guest) {
            steps->items[kept++] = step;
            continue;
        }
        host->kernel->guest = step->kernel;
        host->begins_writes |= step->begins_writes;
        FOR_EACH (origin, step->kernel->origins)
            PUSH(arena, host->kernel->origins, *origin);
    }
    steps->count = kept;
}

bool pass_fuse_launches(Unit *unit)
{
    fuse_steps(unit->program->arena, &unit->program->prepare);
    fuse_steps(unit->program->arena, &unit->program->run);
    return true;
}
