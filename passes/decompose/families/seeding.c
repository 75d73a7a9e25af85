/* Random numbers that start where the caller says, and so need no state. */
#include "passes/decompose/algorithms/generator.h"
#include "passes/decompose/aten.h"

static Datum draw_from(Builder *b, const Call *call)
{
    Value position = arg_integers(call, "position");
    require_rank(b, position, "position", 0, 0);
    if (b->block != b->graph->body)
        fail(b, "cannot be inside a branch or a loop");
    random_restart(b, position);
    return NONE;
}

const AtenRow seeding_rows[] = {
    {"fxc::draw_from(Tensor position)", draw_from},
    {0},
};
