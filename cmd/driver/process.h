/* How the command's process starts and ends. */
#ifndef FXC_CMD_DRIVER_PROCESS_H
#define FXC_CMD_DRIVER_PROCESS_H

#include "lib/base/diagnostics.h"

/* Runs `body` on a large stack. Meanwhile a crash ends the process with STATUS_FAULT and a message, a closed pipe or
 * a file size limit is a write error, and an interruption removes temporary files. */
Status process_run(Status (*body)(void *context), void *context);

/* Those that this process may run on. */
int processor_count(void);

/* From a clock that never goes back. */
double seconds_now(void);

#endif
