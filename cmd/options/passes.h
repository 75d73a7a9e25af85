/* The table of passes, with the back ends' own. */
#ifndef FXC_CMD_OPTIONS_PASSES_H
#define FXC_CMD_OPTIONS_PASSES_H

#include "passes/pass.h"

typedef LIST(const Pass *) PassList;

/* In order. With no back end, those of all of them, each name once. */
PassList list_passes(Arena *arena, const Backend *backend);
/* "decompose|buckets|...|all" for those that can be dumped, or the names of those that can be skipped. */
const char *pass_choices(bool to_skip);

#endif
