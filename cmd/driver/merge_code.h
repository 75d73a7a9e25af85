/* The kernels of several entry points, as one set. */
#ifndef FXC_CMD_DRIVER_MERGE_CODE_H
#define FXC_CMD_DRIVER_MERGE_CODE_H

#include "ir/program/program.h"

/* The programs are for one target. Makes their equal functions one, and their names unique. The result has every
 * function and external op once, and all the steps, so it is for compiling and reporting but not for running. */
const Program *merge_code(Arena *arena, Program *const *programs, int count);

#endif
