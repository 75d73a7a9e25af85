/* --share-state: a weight that one entry point writes is one tensor for all that have its name. */
#ifndef FXC_CMD_DRIVER_SHARE_STATE_H
#define FXC_CMD_DRIVER_SHARE_STATE_H

#include "ir/graph/graph.h"

typedef struct {
    const SourceModel *model;
    Graph *graph;
} Sharer;

/* Fills in the `shared` of each weight, and makes such a weight state in a graph that only reads it. */
bool share_state(Arena *arena, Sharer *sharers, int count, Diagnostics *diagnostics);

/* Without the option: says on standard error what it would share, if anything. */
void note_unshared_state(Arena *arena, Sharer *sharers, int count);

#endif
