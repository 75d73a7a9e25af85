/* Divides each list of steps into the chains that save the most. */
#include "passes/bands/bands.h"

#include "ir/groups/groups.h"
#include "passes/order_loops.h"
#include "passes/pass.h"

typedef struct {
    Program *program;
    Arena *arena;
    Link *links;
    double room; /* bytes of cache for one band */
} Bander;

/* The best for the steps from one on. */
typedef struct {
    double saved;
    int length;   /* of the first piece, */
    Chain *chain; /* which may be one step and no chain */
} Choice;

/* Otherwise no chain need start here. */
static bool writes_much(const Bander *bander, const Step *step)
{
    for (int k = 0; step->kernel && k < step->kernel->pointers.count; k++) {
        const Pointer *pointer = step->kernel->pointers.items[k];
        double bytes = (double)sym_likely(pointer->buffer->elements) * dtype_bytes(pointer->buffer->dtype);
        if (pointer->written && 2 * bytes > bander->room)
            return true;
    }
    return false;
}

static void choose_from(const Bander *bander, StepList steps, Choice *choices)
{
    choices[0] = (Choice){choices[1].saved, 1};
    if (!writes_much(bander, steps.items[0]))
        return;
    for (int length = 1; length <= steps.count && length < 2 * MOST_STAGES; length++) {
        Chain chain;
        if (!may_be_stage(steps.items[length - 1]))
            return;
        if (!find_chain(bander->arena, bander->links, (StepList){steps.items, length}, &chain))
            continue;
        double saved = choose_lengths(bander->arena, &chain, bander->program->target, bander->room);
        if (saved > 0 && saved + choices[length].saved > choices[0].saved)
            choices[0] = (Choice){saved + choices[length].saved, length, COPY_ARRAY(bander->arena, Chain, &chain, 1)};
    }
}

static void band_steps(const Bander *bander, StepList *steps)
{
    Choice *choices = NEW_ARRAY(bander->arena, Choice, steps->count + 1);
    for (int k = steps->count - 1; k >= 0; k--)
        choose_from(bander, (StepList){steps->items + k, steps->count - k}, choices + k);
    int kept = 0;
    for (int k = 0; k < steps->count; k += choices[k].length) {
        Step *step = steps->items[k];
        band_steps(bander, &step->body);
        band_steps(bander, &step->alternative);
        steps->items[kept++] = choices[k].chain ? cut_chain(bander->program, choices[k].chain) : step;
    }
    steps->count = kept;
}

/* A group norm's kernels divide a channel to find its group. Once that is an axis, they can be cut between groups. */
static void expose_groups(Step *step, void *context)
{
    const Bander *bander = context;
    Kernel *kernel = step->kernel;
    if (!kernel || (kernel->form != FORM_ROW && kernel->form != FORM_POINTWISE) || !writes_much(bander, step))
        return;
    bool reduces = kernel->form == FORM_ROW;
    FOR_EACH (pointer, kernel->pointers) {
        const Step *producer = bander->links[(*pointer)->buffer->id].producer;
        reduces |= producer && producer->kernel->form == FORM_ROW;
    }
    if (reduces)
        split_outer_axes(bander->program, kernel);
}

bool pass_bands(Unit *unit)
{
    int64_t (*band_bytes)(const Target *) = unit->target->backend->fusion->band_bytes;
    if (!band_bytes || !unit->options->fuse)
        return true;
    Arena *arena = arena_create();
    Bander bander = {unit->program, arena, find_links(arena, unit->program), (double)band_bytes(unit->target)};
    steps_walk(unit->program->run, expose_groups, &bander);
    band_steps(&bander, &unit->program->run);
    arena_destroy(arena);
    return true;
}
