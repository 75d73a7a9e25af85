/* Facts about the processor and the process. */
#ifndef FXC_RUNTIME_HOST_H
#define FXC_RUNTIME_HOST_H

#include "common.h"

#pragma GCC visibility push(hidden)

/* NULL if this machine runs code for the level, such as "x86-64-v3"; otherwise the first thing that it lacks. */
const char *fxc_host_lacks(const char *level);

/* The processors that this thread may use, within the quota of its control group. */
int32_t fxc_host_processors(void);

/* By CLOCK_MONOTONIC. */
int64_t fxc_host_nanoseconds(void);

/* Differs from call to call and from process to process. It is no secret. */
uint64_t fxc_host_entropy(void);

/* Changes in the child of a fork, which has neither its parent's threads nor its CUDA context. */
extern uint32_t fxc_host_forks;
static inline uint32_t fxc_host_generation(void)
{
    return fxc_host_forks;
}

#pragma GCC visibility pop

#endif
