/* The search behind `fxc tune`. */
#ifndef FXC_CMD_TUNE_TUNE_H
#define FXC_CMD_TUNE_TUNE_H

#include "cmd/options/options.h"

/* Times the model under candidate schedules, prints each time, and writes the best tuning to the output. */
bool tune_model(Arena *arena, const Options *options, Diagnostics *diagnostics);

#endif
