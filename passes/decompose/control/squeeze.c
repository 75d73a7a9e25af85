/* `squeeze` of a free size has a rank for each case. The nodes from there on become a branch on whether the size is 1,
 * up to where every value that is still needed has its recorded rank again. */
#include <string.h>

#include "passes/decompose/control/region.h"
#include "passes/decompose/decomposer.h"

enum { LONGEST_BRANCH = 512 }; /* in nodes, each of which is compiled twice */

typedef struct SqueezeCase {
    const struct SqueezeCase *outer;
    Sym is_one;
    bool holds;
} SqueezeCase;

bool squeezes_away(Builder *b, Sym size, int dimension)
{
    Squeezes *squeezes = &decomposer_of(b)->squeezes;
    Sym is_one = sym_equal(size, ir_size(b, 1));
    for (const SqueezeCase *known = squeezes->cases; known; known = known->outer)
        if (known->is_one == is_one)
            return known->holds;
    if (sym_proves(is_one))
        return true;
    if (!squeezes->open)
        ir_require(b, sym_not(is_one), "dimension %d is 1, so squeezing it would change the rank", dimension);
    else if (!*squeezes->open && !sym_proves(sym_not(is_one)) && !ir_is_guarded(b, sym_not(is_one)))
        *squeezes->open = is_one;
    return false;
}

bool has_squeezed_away(Builder *b)
{
    return decomposer_of(b)->squeezes.unrecorded;
}

/* A result of a node in the branch. */
typedef struct {
    const char *name;
    const SourceType *type; /* may be NULL */
    int last_reader;
} Local;

typedef struct {
    Decomposer *decomposer;
    const SourceGraph *graph;
    int first, end, limit;
    Sym is_one;
    Map last_readers; /* int, by name */
    LIST(Local) live;
    Datum sides[2];
} Span;

static void note_reads(Span *span, ArgumentList arguments, const int *reader)
{
    FOR_EACH (argument, arguments) {
        if (argument->kind == ARGUMENT_LIST)
            note_reads(span, argument->list, reader);
        else if (argument->kind == ARGUMENT_NAME || argument->kind == ARGUMENT_WORD)
            *map_slot_string(span->decomposer->b->arena, &span->last_readers, argument->text) = (void *)reader;
    }
}

static void note_node(Span *span, const SourceNode *node, const int *reader)
{
    note_reads(span, node->arguments, reader);
    FOR_EACH (region, node->regions) {
        FOR_EACH (inner, region->graph->nodes)
            note_node(span, *inner, reader);
        note_reads(span, region->graph->outputs, reader);
    }
}

static void find_last_readers(Span *span)
{
    Arena *arena = span->decomposer->b->arena;
    const SourceGraph *graph = span->graph;
    for (int n = span->first; n < graph->nodes.count; n++)
        note_node(span, graph->nodes.items[n], COPY_ARRAY(arena, int, &n, 1));
    note_reads(span, graph->outputs, &graph->nodes.count);
    FOR_EACH (update, span->decomposer->model->updates)
        *map_slot_string(arena, &span->last_readers, update->value) = (void *)&graph->nodes.count;
}

static void add_results(Span *span, const SourceNode *node)
{
    for (int k = 0; k < node->names.count; k++) {
        const char *name = node->names.items[k];
        const int *reader = name ? map_find_string(&span->last_readers, name) : NULL;
        if (reader)
            PUSH(span->decomposer->b->arena, span->live,
                 (Local){name, k < node->results.count ? node->results.items[k] : NULL, *reader});
    }
}

/* Also forgets the values that no node from `next` on reads. */
static bool has_converged(Span *span, int next)
{
    bool converged = !span->decomposer->transform;
    int kept = 0;
    FOR_EACH (local, span->live) {
        if (local->last_reader < next)
            continue;
        Datum datum = lookup_name(span->decomposer, local->name);
        converged &= datum.kind == DATUM_TENSOR ? local->type && local->type->shape.rank == datum.tensor->shape.rank
                                                : datum_is_integer(datum);
        span->live.items[kept++] = *local;
    }
    span->live.count = kept;
    return converged;
}

/* The side for a size of 1 runs first, and finds where the branch ends. */
static Datum run_side(void *context, bool is_one)
{
    Span *span = context;
    Decomposer *decomposer = span->decomposer;
    Builder *b = decomposer->b;
    Squeezes outer = decomposer->squeezes;
    decomposer->squeezes.cases = &(SqueezeCase){outer.cases, span->is_one, is_one};
    decomposer->squeezes.unrecorded |= is_one;
    bool searching = !span->end;
    for (int n = span->first; !span->end || n < span->end;) {
        if (n == span->limit)
            fail(b, "the ranks after a squeeze depend on a size");
        int end = n + run_from(decomposer, span->graph, n, span->end ? span->end : span->limit);
        for (; searching && n < end; n++)
            add_results(span, span->graph->nodes.items[n]);
        n = end;
        span->end = searching && has_converged(span, n) ? n : span->end;
    }
    decomposer->squeezes.cases = outer.cases;
    decomposer->squeezes.unrecorded = outer.unrecorded;
    b->origin = span->graph->nodes.items[span->first];
    Datum *values = NEW_ARRAY(b->arena, Datum, span->live.count);
    for (int k = 0; k < span->live.count; k++)
        values[k] = lookup_name(decomposer, span->live.items[k].name);
    return span->sides[is_one] = of_list(b, values, span->live.count);
}

/* A branch gives copies, so no write may follow to what should have shared their memory. */
static void keep_transparent(Span *span, Datum side, int position, Tensor *result)
{
    Builder *b = span->decomposer->b;
    const Tensor *own = side.items[position].tensor;
    Storage *storage = original_storage(own->storage);
    bool shares = false;
    for (const Block *block = b->block; block; block = block->parent)
        shares |= storage->block == block;
    for (int k = 0; k < side.count; k++)
        shares |= k != position && side.items[k].kind == DATUM_TENSOR &&
                  original_storage(side.items[k].tensor->storage) == storage;
    if (shares || storage->duplicated_by)
        result->storage->duplicated_by = storage->duplicated_by = "a squeeze of a free size";
    if (result->shape.rank > 1 && (layout_is_unknown(own) || !tensor_has_strides(b, own, NULL)))
        result->doubt.sizes = ir_size(b, 1);
    result->doubt = doubt_of_either(result->doubt, own->doubt);
}

/* The condition under which the node would squeeze away a size that is not yet decided; otherwise NULL. */
static Sym open_case(Decomposer *decomposer, const SourceNode *node)
{
    Sym is_one = NULL;
    decomposer->squeezes.open = &is_one;
    Datum arguments = literal_datum(decomposer, &(Argument){ARGUMENT_LIST, .list = node->arguments});
    dispatch(decomposer, node->target, arguments.items, arguments.count, true);
    decomposer->squeezes.open = NULL;
    return is_one;
}

int run_squeeze_cases(Decomposer *decomposer, const SourceGraph *graph, int first, int limit)
{
    Builder *b = decomposer->b;
    Squeezes *squeezes = &decomposer->squeezes;
    const SourceNode *node = graph->nodes.items[first];
    bool is_squeeze = !strcmp(node->target, "aten.squeeze") || after_prefix(node->target, "aten.squeeze.") ||
                      after_prefix(node->target, "aten.squeeze_copy.d");
    if (!is_squeeze || !node->results.count || decomposer->transform || squeezes->only_guards)
        return 0;
    FOR_EACH (guarded, squeezes->guarded)
        if (*guarded == node)
            return 0;
    Span span = {decomposer, graph, first, .limit = limit - first > LONGEST_BRANCH ? first + LONGEST_BRANCH : limit,
                 .is_one = open_case(decomposer, node)};
    if (!span.is_one)
        return 0;
    find_last_readers(&span);
    const SourceNode *outer = squeezes->current;
    squeezes->current = node;
    squeezes->has_branched = true;
    Datum results = run_sides(b, span.is_one, run_side, &span);
    squeezes->current = outer;
    for (int k = 0; k < results.count; k++) {
        for (int side = 0; side < 2 && results.items[k].kind == DATUM_TENSOR; side++)
            keep_transparent(&span, span.sides[side], k, results.items[k].tensor);
        define_name(decomposer, span.live.items[k].name, results.items[k]);
    }
    return span.end - first;
}

bool guard_failed_squeeze(Arena *arena, Squeezes *next, const Squeezes *failed)
{
    enum { MOST_RETRIES = 4 };
    if (!failed->has_branched)
        return false;
    if (failed->current && next->guarded.count < MOST_RETRIES)
        PUSH(arena, next->guarded, failed->current);
    else
        next->only_guards = true;
    return true;
}
