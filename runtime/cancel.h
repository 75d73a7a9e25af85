/* Whether a run should stop: another thread or a signal handler said so, or the caller's function does when asked. */
#ifndef FXC_RUNTIME_CANCEL_H
#define FXC_RUNTIME_CANCEL_H

#include <stdatomic.h>

#include "common.h"

#pragma GCC visibility push(hidden)

/* Work is counted in estimated cycles, so that a short run never reads the clock. */
enum {
    CANCEL_STEP_CYCLES = 100,     /* the least that a step costs */
    CANCEL_CLOCK_CYCLES = 200000, /* between two looks at the clock; also stands for work of unknown length */
};

typedef struct {
    atomic_bool requested;
    FxcCancelPoll *poll;
    void *context;
    int64_t cycles;  /* since the last look at the clock */
    int64_t next_ns; /* when to poll; 0 until the run first looks at the clock */
} Cancellation;

static inline void fxc_cancel_begin_run(Cancellation *cancellation)
{
    atomic_store_explicit(&cancellation->requested, false, memory_order_relaxed);
    cancellation->cycles = cancellation->next_ns = 0;
}

FxcStatus fxc_cancel_decide(Cancellation *cancellation, FxcError *error);

/* Comes before about `cycles` of work, and fails if that work should not be done. */
static inline FxcStatus fxc_cancel_check(Cancellation *cancellation, int64_t cycles, FxcError *error)
{
    cancellation->cycles += CANCEL_STEP_CYCLES + (cycles < CANCEL_CLOCK_CYCLES ? cycles : CANCEL_CLOCK_CYCLES);
    if (cancellation->cycles < CANCEL_CLOCK_CYCLES &&
        !atomic_load_explicit(&cancellation->requested, memory_order_relaxed))
        return FXC_OK;
    return fxc_cancel_decide(cancellation, error);
}

#pragma GCC visibility pop

#endif
