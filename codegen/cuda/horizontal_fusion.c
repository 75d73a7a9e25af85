/* On a GPU a launch costs microseconds, which is far more than a kernel of one element does: a step counter, or the
 * random generator's position. Such a kernel rides along in the first thread of the launch before it. */
#include "codegen/lower/state.h"
#include "codegen/schedule/schedule.h"

bool can_ride(const Step *host, const Step *guest)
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

void attach_rider(Scheduler *scheduler, Lowering *lowering)
{
    Sym runs = lowering->launch.condition, one = sym_constant(scheduler->table, 1);
    for (int d = 0; d < 3; d++)
        runs = sym_and(runs, sym_less_equal(one, lowering->launch.grid[d]));
    /* Of the step's launches, the first that runs carries it. */
    Sym carries = scheduler->rider_waits;
    scheduler->rider_waits = sym_and(carries, sym_not(runs));
    if (sym_is(sym_and(carries, runs), 0))
        return;

    KirFunction *function = lowering->function;
    KirValue place = kir_thread_id(function);
    for (int d = 0; d < 3; d++)
        place = kir_binary(OP_OR, place, kir_block_id(function, d));
    KirValue is_first = kir_binary(OP_EQUAL, place, kir_integer(function, place->dtype, 0));
    kir_if(kir_binary(OP_AND, is_first, lower_condition(lowering, carries)));
    const Kernel *host = lowering->kernel;
    lowering->kernel = scheduler->guest;
    lower_stores(point_create(lowering), false);
    lowering->kernel = host;
    kir_end(function);
}
