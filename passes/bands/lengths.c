/* Weighs the traffic that bands save against what they compute and read again. All is at the likely sizes. */
#include <math.h>

#include "passes/bands/bands.h"

enum {
    FEWEST_BANDS = 4,
    NEAR_BYTES_PER_CYCLE = 32, /* from a core's second cache, */
    FAR_BYTES_PER_CYCLE = 12,  /* and from beyond it */
    STAGE_CYCLES = 400,        /* to start a kernel, and to end its last tile or vector */
    LEAST_GAIN = 10,           /* arithmetic hides traffic that takes less than this fraction of its time */
    HALO_SPAN = 16,            /* positions for which a halo is cheap, so that the next axis may be cut instead */
};

static double likely(Sym size)
{
    return fmax((double)sym_likely(size), 1);
}

static double window_length(const Window *window, double last_length)
{
    if (!window->parent)
        return last_length;
    double parent = window_length(window->parent, last_length);
    return fmin((double)window->scale * (parent - 1) + (double)(window->high - window->low + 1),
                likely(window->extent));
}

static double band_count(const Chain *chain, const Cut *cut)
{
    return cut->length ? ceil(likely(cut->windows[chain->count - 1]->extent) / (double)cut->length) : 1;
}

/* Of the stage's axis, in one band. */
static double share_along(const Chain *chain, const Cut *cut, int stage)
{
    double length = ceil(likely(cut->windows[chain->count - 1]->extent) / band_count(chain, cut));
    return cut->length ? window_length(cut->windows[stage], length) / likely(cut->windows[stage]->extent) : 1;
}

/* By expression: whether it differs along the axis, also through a lookup. */
static void find_varying(const Kernel *kernel, Sym axis, bool *varies)
{
    for (int id = 0; id < kernel->expressions.count; id++) {
        const Expression *each = kernel->expressions.items[id];
        varies[id] = each->index && sym_depends_on(each->index, axis);
        for (int e = 0; e < each->count; e++)
            varies[id] |= varies[each->operands[e]->id];
        FOR_EACH (lookup, kernel->lookups)
            varies[id] |= lookup->value->id < id && varies[lookup->value->id] && expression_uses_lookup(each, lookup);
    }
}

static bool moves_along(const Kernel *kernel, const Pointer *pointer, const bool *varies)
{
    FOR_EACH (load, kernel->expressions)
        if ((*load)->pointer == pointer && varies[(*load)->id])
            return true;
    return pointer->written;
}

static double likely_bytes(const Buffer *buffer)
{
    return likely(buffer->elements) * dtype_bytes(buffer->dtype);
}

/* By expression: how many points share one value of it, since a schedule computes that once where it unrolls or hoists.
 */
static double *count_sharers(Arena *arena, const Kernel *kernel)
{
    double *sharers = NEW_ARRAY(arena, double, kernel->expressions.count);
    bool *varies = NEW_ARRAY(arena, bool, kernel->expressions.count);
    for (int id = 0; id < kernel->expressions.count; id++)
        sharers[id] = 1;
    for (int k = 0; k < kernel->outer.count && kernel->form == FORM_POINTWISE; k++) {
        find_varying(kernel, kernel->outer.items[k], varies);
        for (int id = 0; id < kernel->expressions.count; id++)
            sharers[id] *= varies[id] ? 1 : likely(sym_extent(kernel->outer.items[k]));
    }
    return sharers;
}

static double kernel_cycles(Arena *arena, const Kernel *kernel, const Target *target)
{
    const double *sharers = count_sharers(arena, kernel);
    double terms = count_points(kernel->inner, sym_likely), each = 0;
    FOR_EACH (item, kernel->expressions) {
        const Expression *expression = *item;
        each += expression->kind == EXPRESSION_FOLD        ? count_points(expression->axes, sym_likely)
                : expression->kind == EXPRESSION_MATMUL    ? terms
                : expression->kind == EXPRESSION_OPERATION ? op_table[expression->op].cost / sharers[expression->id]
                                                           : 0;
    }
    double points = count_points(kernel->outer, sym_likely) * (kernel->form == FORM_ROW ? terms : 1);
    return points * each / (2.0 * target->vector_bytes / sizeof(float));
}

static const Link *link_of(const Chain *chain, const Buffer *buffer)
{
    FOR_EACH (link, chain->links)
        if ((*link)->buffer == buffer)
            return *link;
    return NULL;
}

typedef struct {
    double bands;
    double bytes;        /* that one band touches, */
    double shared_bytes; /* beside those that others read too, such as weights */
    double cycles;       /* saved, before those are read again */
} Estimate;

static void add_stage(Estimate *estimate, const Chain *chain, int stage)
{
    const Kernel *kernel = chain->stages[stage]->kernel;
    double share = 1;
    for (const Cut *cut = chain->cuts; cut < chain->cuts + chain->cut_count; cut++)
        share *= share_along(chain, cut, stage);
    double cycles = chain->cycles[stage];
    double hidden = chained_matmul(kernel) ? 0 : 1.0 / LEAST_GAIN; /* attention waits while it packs a head */
    estimate->cycles -= (share * estimate->bands - 1 + hidden) * cycles + estimate->bands * STAGE_CYCLES;
    FOR_EACH (pointer, kernel->pointers) {
        double all = likely_bytes((*pointer)->buffer), bytes = all;
        bool is_shared = false;
        for (const Cut *cut = chain->cuts; cut < chain->cuts + chain->cut_count; cut++) {
            bool moves = moves_along(kernel, *pointer, cut->varies[stage]);
            bytes *= moves ? share_along(chain, cut, stage) : 1;
            is_shared |= !moves && cut->length;
        }
        const Link *link = link_of(chain, (*pointer)->buffer);
        if (link && !(*pointer)->written)
            estimate->cycles += all / FAR_BYTES_PER_CYCLE;
        else
            *(is_shared ? &estimate->shared_bytes : &estimate->bytes) += bytes;
        if (link && (*pointer)->written && is_private(chain, link))
            estimate->cycles += all / FAR_BYTES_PER_CYCLE;
    }
}

static Estimate estimate_of(const Chain *chain)
{
    Estimate estimate = {1};
    for (const Cut *cut = chain->cuts; cut < chain->cuts + chain->cut_count; cut++)
        estimate.bands *= band_count(chain, cut);
    for (int stage = 0; stage < chain->count; stage++)
        add_stage(&estimate, chain, stage);
    return estimate;
}

/* What outgrows the cache is partly evicted before its use. */
static double saved_cycles(const Chain *chain, double room)
{
    Estimate estimate = estimate_of(chain);
    double excess = estimate.bytes + estimate.shared_bytes - room;
    if (estimate.bands < FEWEST_BANDS)
        return 0;
    double each = estimate.shared_bytes / NEAR_BYTES_PER_CYCLE + fmax(excess, 0) / FAR_BYTES_PER_CYCLE;
    return estimate.cycles - each * estimate.bands;
}

/* The shortest that makes fewer bands: one fewer while they are few, and otherwise about an eighth. */
static int64_t next_length(int64_t extent, int64_t length)
{
    int64_t bands = (extent + length - 1) / length, fewer = bands - 1 - bands / 8;
    return fewer > 0 ? (extent + fewer - 1) / fewer : INT64_MAX;
}

/* Finds what does not depend on the lengths. */
static void survey_stages(Arena *arena, Chain *chain, const Target *target)
{
    for (int stage = 0; stage < chain->count; stage++) {
        const Kernel *kernel = chain->stages[stage]->kernel;
        chain->cycles[stage] = kernel_cycles(arena, kernel, target);
        for (Cut *cut = chain->cuts; cut < chain->cuts + chain->cut_count; cut++) {
            cut->varies[stage] = NEW_ARRAY(arena, bool, kernel->expressions.count);
            find_varying(kernel, cut->axes[stage], cut->varies[stage]);
        }
    }
}

double choose_lengths(Arena *arena, Chain *chain, const Target *target, double room)
{
    survey_stages(arena, chain, target);
    /* Without bands, two cores or more share the bytes. */
    if (estimate_of(chain).bytes < 3 * room)
        return 0;
    int64_t best[MOST_CUTS] = {0};
    double most = 0;
    for (int k = 0; k < chain->cut_count; k++) {
        Cut *cut = &chain->cuts[k];
        int64_t extent = (int64_t)fmin(likely(cut->windows[chain->count - 1]->extent), 0x1p40);
        for (cut->length = 1; cut->length < extent; cut->length = next_length(extent, cut->length)) {
            double saved = saved_cycles(chain, room);
            for (int e = 0; e < MOST_CUTS && saved > most; e++)
                best[e] = chain->cuts[e].length;
            most = fmax(saved, most);
        }
        cut->length = cut->has_halo ? HALO_SPAN : 1;
    }
    for (int k = 0; k < chain->cut_count; k++)
        chain->cuts[k].length = best[k];
    return most;
}
