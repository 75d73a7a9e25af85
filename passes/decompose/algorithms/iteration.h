/* Loops over values, for the algorithms that take many steps. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_ITERATION_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_ITERATION_H

#include "passes/decompose/aten.h"

typedef struct {
    /* Trip k. It replaces the carried values, and sets the stacked ones, which follow them in `state`. */
    void (*step)(Builder *b, const void *context, Sym k, Value *state);
    const void *context;
    Sym trips; /* NULL for no limit */
    int carried, stacked;
    bool backwards;
    /* state[0] is bool, and the loop ends once none of it is true. The host waits for that before each trip. */
    bool while_any;
} Iteration;

/* Leaves the results in `state`. A stacked one has the trips as its first dimension. */
void iterate(Builder *b, Iteration iteration, Value *state);

#endif
