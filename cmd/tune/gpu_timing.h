/* Times a model on the GPU with its tensors in device memory, so that no copy is counted. */
#ifndef FXC_CMD_TUNE_GPU_TIMING_H
#define FXC_CMD_TUNE_GPU_TIMING_H

#include "cmd/library/invocation.h"

typedef struct Cuda Cuda;

/* GPU 0, whose context lasts as long as the arena. NULL after an error. */
Cuda *gpu_open(Arena *arena, int *multiprocessors, Diagnostics *diagnostics);

/* The least time of a run, in seconds, over batches of runs that together take --seconds; or that of one batch of
 * --runs. The invocation's arguments move to the device, where they last as long as the arena. */
bool gpu_time(Arena *arena, Cuda *cuda, Invocation *invocation, const Options *options, double *seconds,
              Diagnostics *diagnostics);

#endif
