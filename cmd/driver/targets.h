/* The variants that --target, --arch and --cpu ask for. */
#ifndef FXC_CMD_DRIVER_TARGETS_H
#define FXC_CMD_DRIVER_TARGETS_H

#include "cmd/options/options.h"
#include "ir/core/target.h"

typedef LIST(const Target *) TargetList;

/* Each target once: the GPUs, then the CPUs, with the most capable first. */
bool choose_targets(Arena *arena, const Options *options, bool with_dots, TargetList *targets,
                    Diagnostics *diagnostics);

#endif
