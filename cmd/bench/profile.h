/* The time of each kernel of a loaded model, as a table and as a trace. */
#ifndef FXC_CMD_BENCH_PROFILE_H
#define FXC_CMD_BENCH_PROFILE_H

#include "cmd/library/invocation.h"

typedef struct Profile Profile;

/* NULL after an error. */
Profile *profile_create(Arena *arena, const Library *library, const Options *options, Diagnostics *diagnostics);
/* Makes the runs, and appends their totals and a table of their kernels, the slowest first. */
bool profile_runs(Profile *profile, const Invocation *invocation, int runs, Text *table, Diagnostics *diagnostics);
/* The first runs of each call above, in the JSON trace format that Perfetto and Chrome read. */
bool profile_write_trace(const Profile *profile, const char *path, Diagnostics *diagnostics);

#endif
