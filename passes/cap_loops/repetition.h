/* Finds the loops that tracing unrolled: runs of FX nodes that repeat with one period. */
#ifndef FXC_PASSES_CAP_LOOPS_REPETITION_H
#define FXC_PASSES_CAP_LOOPS_REPETITION_H

#include "ir/source/source.h"
#include "lib/base/map.h"

/* An integer argument that moves by a fixed step from trip to trip. */
typedef struct {
    Argument *argument; /* in the body; its `integer` is the first trip's */
    int64_t step;
} Progression;

/* The body's inputs are the carried values, then one for each of `rows`. Its outputs are the next carried values,
 * then those whose last is read after the run, then those of which more are. */
typedef struct {
    int first, period, trips;
    SourceGraph body;
    StringList initial;
    LIST(StringList) rows; /* values from before the run, another on each trip */
    LIST(Progression) progressions;
    int final_count;
    LIST(StringList) names; /* for each output, what the graph calls it on each trip */
} Repetition;
typedef LIST(Repetition) RepetitionList;

/* The runs of more than `least_nodes` nodes, in order. None starts in the first trip of one whose first node is a
 * key of `avoided`. The names in `kept` are read after the graph, as its outputs are. */
RepetitionList find_repetitions(Arena *arena, const SourceGraph *graph, StringList kept, int64_t least_nodes,
                                const Map *avoided);

#endif
