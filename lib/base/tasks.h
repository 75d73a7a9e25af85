/* Independent pieces of work, shared among threads. */
#ifndef FXC_LIB_BASE_TASKS_H
#define FXC_LIB_BASE_TASKS_H

#include <stdatomic.h>

#include "lib/base/list.h"

enum { MAXIMUM_WORKERS = 256 };

typedef struct {
    /* Tasks with the same `worker`, which is below MAXIMUM_WORKERS, never run together. */
    void (*run)(void *context, int worker);
    void *context;
    int64_t cost; /* the dearest start first, so that the threads end together */
} Task;

typedef LIST(Task) TaskList;

/* Uses at most `threads`, and under Make's jobserver takes a token for each but the caller's own. `finished`, which
 * may be NULL, counts the tasks as they end. */
void tasks_run(TaskList tasks, int threads, atomic_int *finished);

#endif
