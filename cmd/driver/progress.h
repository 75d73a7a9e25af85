/* One line on a terminal that says what a long command is doing. A log gets nothing. */
#ifndef FXC_CMD_DRIVER_PROGRESS_H
#define FXC_CMD_DRIVER_PROGRESS_H

#include <stdatomic.h>

#include "lib/base/arena.h"

typedef struct Progress Progress;

/* NULL unless standard error is a terminal. The other functions take NULL. */
Progress *progress_start(Arena *arena);
/* Returns a counter, now 0, of the `steps` that are done; NULL with no progress. `label` is not copied. */
atomic_int *progress_enter(Progress *progress, const char *label, int steps);
/* Erases the line. */
void progress_stop(Progress *progress);

#endif
