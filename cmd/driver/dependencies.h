/* Dependency files, in the form that Make, Ninja and CMake read from C compilers. */
#ifndef FXC_CMD_DRIVER_DEPENDENCIES_H
#define FXC_CMD_DRIVER_DEPENDENCIES_H

#include "cmd/options/options.h"

/* Where -MD or -MF asks for one; NULL if neither is given. */
const char *dependency_path(Arena *arena, const Options *options);

/* A rule that makes `output` depend on the inputs, and an empty one for each of those but the first, so that Make
 * goes on when one is gone. Refuses a path that Make would take for something else however it is written. */
bool dependency_rules(Text *text, const char *output, StringList inputs, Diagnostics *diagnostics);

#endif
