/* Shrinks a graph while it goes on failing in the same way. */
#ifndef FXC_CMD_MINIFY_MINIFY_H
#define FXC_CMD_MINIFY_MINIFY_H

#include "cmd/options/options.h"

/* Writes the small graph and what goes with it, and appends an account of them to `summary`. */
bool minify(Arena *arena, const Options *options, Text *summary, Diagnostics *diagnostics);

#endif
