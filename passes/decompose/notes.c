/* Keeps the notes that `fxc explain` and `fxc minify` ask for. */
#include <inttypes.h>

#include "passes/decompose/control/region.h"
#include "passes/decompose/decomposer.h"

void note_results(const Decomposer *decomposer, const SourceNode *node)
{
    Arena *arena = decomposer->b->arena;
    DecomposeNotes *notes = decomposer->options->notes;
    Datum datum;
    for (int k = 0; notes && k < node->names.count; k++) {
        const char *const *name = &node->names.items[k];
        if (!*name || !find_name(decomposer, *name, &datum))
            continue;
        ResultNote note = {datum_is_number(datum) ? RESULT_NUMBER : RESULT_OTHER, datum_string(arena, datum)};
        if (datum.kind == DATUM_TENSOR)
            note = (ResultNote){RESULT_TENSOR, note.text, datum.tensor->dtype, datum.tensor->shape};
        *map_slot(arena, &notes->results, &name, sizeof name) = COPY_ARRAY(arena, ResultNote, &note, 1);
    }
}

static const char *reason_to_keep(const Decomposer *decomposer, const Loop *loop)
{
    Arena *arena = decomposer->b->arena;
    int64_t cap = decomposer->model->max_unroll_nodes;
    if (loop->must_be_transparent)
        return arena_format(arena, "the nodes from here on repeat, and are more than --max-loop-unroll-nodes %" PRId64,
                            cap);
    if (loop->test)
        return "a test decides when it ends";
    if (!loop->trips || !sym_is_constant(loop->trips))
        return "its count is known only when the model runs";
    if (loop->trips->value <= 0)
        return "it makes no trip, and only gives its results their types";
    if (!loop->nodes)
        return "the op is always computed by a loop";
    return arena_format(arena, "unrolling would give %.0f nodes, which is more than --max-loop-unroll-nodes %" PRId64,
                        (double)loop->trips->value * (double)loop->nodes * (double)decomposer->copies, cap);
}

void note_kept_loop(const Decomposer *decomposer, const Loop *loop)
{
    DecomposeNotes *notes = decomposer->options->notes;
    if (notes && decomposer->b->origin)
        PUSH(decomposer->b->arena, notes->loops,
             (KeptLoop){decomposer->b->origin, loop->trips, reason_to_keep(decomposer, loop)});
}
