#include "passes/decompose/algorithms/iteration.h"

#include "passes/decompose/control/region.h"

typedef struct {
    Builder *b;
    Iteration iteration;
} Running;

static Datum *as_tensors(Builder *b, const Value *values, int count)
{
    Datum *tensors = NEW_ARRAY(b->arena, Datum, count);
    for (int i = 0; i < count; i++)
        tensors[i] = fresh(b, values[i]);
    return tensors;
}

static Datum take_step(const Loop *loop, Sym counter, const Datum *carried)
{
    const Running *running = loop->context;
    Builder *b = running->b;
    Iteration iteration = running->iteration;
    int count = iteration.carried + iteration.stacked;
    Value *state = NEW_ARRAY(b->arena, Value, count);
    for (int i = 0; i < iteration.carried; i++)
        state[i] = datum_value(b, carried[i]);
    iteration.step(b, iteration.context, iteration.backwards ? counter_from_end(loop, counter) : counter, state);
    return of_list(b, as_tensors(b, state, count), count);
}

static Datum any_is_true(const Loop *loop, const Datum *carried)
{
    Builder *b = ((const Running *)loop->context)->b;
    Value flags = datum_value(b, carried[0]);
    return fresh(b, ir_reduce(b, OP_OR, flags, axes_from(0, flags->shape.rank), false));
}

void iterate(Builder *b, Iteration iteration, Value *state)
{
    bool does_nothing = (iteration.trips && sym_is(iteration.trips, 0)) || shape_is_empty(state[0]->shape);
    if (does_nothing && !iteration.stacked)
        return;
    Running running = {b, iteration};
    Loop loop = {
        iteration.trips,   .initial = as_tensors(b, state, iteration.carried), .carried_count = iteration.carried,
        .body = take_step, .test = iteration.while_any ? any_is_true : NULL,   .context = &running};
    Datum results = run_loop(b, &loop);
    for (int i = 0; i < results.count; i++)
        state[i] = datum_value(b, results.items[i]);
}
