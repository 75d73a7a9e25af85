/* What the scheduler does with warps that have stopped. */
#ifndef PTXSIM_SCHEDULE_H
#define PTXSIM_SCHEDULE_H

#include "test/tools/ptxsim/machine/machine.h"

/* Operands of a barrier instruction, after the result and the predicate of a reduction. */
enum { BARRIER_NAME = 2, BARRIER_COUNT };

/* Counts a warp whose live lanes all stand at barriers, and lets the waiting warps go if it is the last. */
void arrive_at_barrier(Warp *warp);
/* Says what each warp waits for, when none can go on. */
_Noreturn void fault_deadlock(Machine *machine);

#endif
