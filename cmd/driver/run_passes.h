/* Runs rows of the pipeline, and gives each its check, its dump and its time. */
#ifndef FXC_CMD_DRIVER_RUN_PASSES_H
#define FXC_CMD_DRIVER_RUN_PASSES_H

#include "cmd/driver/progress.h"
#include "cmd/options/options.h"
#include "passes/pass.h"

typedef struct {
    Unit unit;
    const Options *options;
    Progress *progress;
    Text dumps, timings; /* for the caller to print, since variants run side by side */
    const char *entry;   /* the model's name, if the library has several */
} PassRunner;

/* A variant starts from the model's graph, and gets a table and an arena of its own, which are `arena`'s. */
void start_variant(PassRunner *runner, Arena *arena);
bool run_passes_for(PassRunner *runner, PassScope scope);
/* The model's passes, from the source that they have left. */
bool translate_again(PassRunner *runner);

#endif
