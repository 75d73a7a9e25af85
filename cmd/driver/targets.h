/* The variants that --target, --arch and --cpu ask for. */
#ifndef FXC_CMD_DRIVER_TARGETS_H
#define FXC_CMD_DRIVER_TARGETS_H

#include "cmd/options/options.h"
#include "ir/core/target.h"

typedef LIST(const Target *) TargetList;

/* Each target once: the GPUs, then the CPUs, with the most capable first. */
bool choose_targets(Arena *arena, const Options *options, bool with_dots, TargetList *targets,
                    Diagnostics *diagnostics);
/* A level of --cpu if that is for another architecture than this machine's, and otherwise NULL. It decides what the
 * library runs on even if --target has no CPU. For options that choose_targets has accepted. */
const Target *foreign_level(Arena *arena, const Options *options, Diagnostics *diagnostics);

#endif
