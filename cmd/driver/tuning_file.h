/* The file that `fxc tune` writes and `fxc compile --tuning` reads. */
#ifndef FXC_CMD_DRIVER_TUNING_FILE_H
#define FXC_CMD_DRIVER_TUNING_FILE_H

#include "cmd/driver/targets.h"
#include "codegen/cuda/tuning.h"

const char *tuning_text(Arena *arena, const char *architecture, const Tuning *tuning);

/* Reads each --tuning file. Returns a tuning for each target, zeroed where no file names it; NULL after an error. */
const Tuning *tunings_read(Arena *arena, const Options *options, TargetList targets, Diagnostics *diagnostics);

#endif
