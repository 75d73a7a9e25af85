/* Bounds the code that loops turn into. A counted loop is unrolled only up to a number of nodes, and a longer run of
 * nodes that repeat with one period, as tracing leaves of a Python loop, is rolled up again.
 *
 * Candidate periods come from hashes that ignore integers and local names. A candidate is then checked argument by
 * argument, so a hash can only make us miss a loop. */
#include "passes/pass.h"

#include <math.h>
#include <string.h>

enum {
    GRAM = 8,
    CANDIDATES = 24,
    LEAST_TRIPS = 3,
    /* First trips often differ: what enters a loop may lie otherwise in memory, and a slice that grows starts with the
     * sizes 0 and 1, which ops treat specially. So the run without them is there to fall back on. */
    PEELED_TRIPS = 2,
};
#define HASH_BASE UINT64_C(0x100000001b3)

typedef struct {
    int node, result;
    int last_reader; /* the number of nodes if it is an output */
} Definition;

typedef struct {
    Arena *arena;
    const SourceGraph *graph;
    Map definitions;
    uint64_t *prefixes, *powers; /* of a polynomial hash over the nodes' signatures */
    int *next_alike;             /* where the same GRAM signatures start again, or 0 */
} Finder;

static Definition *definition_of(const Finder *f, const Argument *argument)
{
    bool is_name = argument->kind == ARGUMENT_NAME || argument->kind == ARGUMENT_WORD;
    return is_name ? map_find_string(&f->definitions, argument->text) : NULL;
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    return hash_bytes((uint64_t[]){hash, word}, 2 * sizeof word);
}

static uint64_t mix_text(uint64_t hash, const char *text)
{
    return mix(hash, text ? hash_bytes(text, strlen(text)) : 0);
}

/* Also notes the reads. Weights go by name, so layers that differ only in their weights are not candidates. */
static uint64_t hash_arguments(Finder *f, uint64_t hash, ArgumentList arguments, int reader)
{
    FOR_EACH (argument, arguments) {
        Definition *definition = definition_of(f, argument);
        hash = mix(hash, argument->kind);
        if (definition)
            definition->last_reader = reader;
        else if (argument->kind == ARGUMENT_LIST)
            hash = hash_arguments(f, hash, argument->list, reader);
        else if (argument->kind == ARGUMENT_NAME || argument->kind == ARGUMENT_WORD)
            hash = mix_text(hash, argument->text);
        else if (argument->kind == ARGUMENT_REAL)
            hash = mix(hash, hash_bytes(&argument->real, sizeof argument->real));
    }
    return hash;
}

/* A nested graph sees the names around it. Taking its own for those only makes more values outlive a run. */
static void note_nested_reads(Finder *f, const SourceNode *node, int reader)
{
    FOR_EACH (region, node->regions) {
        FOR_EACH (inner, region->graph->nodes) {
            hash_arguments(f, 0, (*inner)->arguments, reader);
            note_nested_reads(f, *inner, reader);
        }
        hash_arguments(f, 0, region->graph->outputs, reader);
    }
}

static uint64_t hash_range(const Finder *f, int first, int length)
{
    return f->prefixes[first + length] - f->prefixes[first] * f->powers[length];
}

static void index_graph(Finder *f, StringList kept)
{
    int count = f->graph->nodes.count;
    f->prefixes = NEW_ARRAY(f->arena, uint64_t, count + 1);
    f->powers = NEW_ARRAY(f->arena, uint64_t, count + 1);
    f->powers[0] = 1;
    for (int n = 0; n < count; n++) {
        const SourceNode *node = f->graph->nodes.items[n];
        uint64_t signature = hash_arguments(f, mix_text(0, node->target), node->arguments, n);
        note_nested_reads(f, node, n);
        f->prefixes[n + 1] = f->prefixes[n] * HASH_BASE + (node->regions.count ? mix(signature, n) : signature);
        f->powers[n + 1] = f->powers[n] * HASH_BASE;
        for (int r = 0; r < node->names.count; r++)
            if (node->names.items[r])
                *map_slot_string(f->arena, &f->definitions, node->names.items[r]) =
                    COPY_ARRAY(f->arena, Definition, (&(Definition){n, r, n}), 1);
    }
    hash_arguments(f, 0, f->graph->outputs, count);
    FOR_EACH (name, kept)
        hash_arguments(f, 0, (ArgumentList){&(Argument){ARGUMENT_NAME, .text = *name}, 1}, count);

    Map latest = {0};
    f->next_alike = NEW_ARRAY(f->arena, int, count);
    for (int n = count - GRAM; n >= 0; n--) {
        uint64_t gram = hash_range(f, n, GRAM);
        void **slot = map_slot(f->arena, &latest, &gram, sizeof gram);
        f->next_alike[n] = *slot ? (int)((int *)*slot - f->next_alike) : 0;
        *slot = &f->next_alike[n];
    }
}

/* One argument's place in the trips 0, 1 and `trip`. */
typedef struct {
    const Argument *first, *second, *present;
} Occurrences;

typedef enum { SAME_TRIP, TRIP_BEFORE, BEFORE_RUN, ELSEWHERE } Reach;

static Reach reach_of(const Repetition *r, const Definition *definition, int trip)
{
    if (!definition || definition->node < r->first)
        return BEFORE_RUN;
    int age = trip - (definition->node - r->first) / r->period;
    return age == 0 ? SAME_TRIP : age == 1 ? TRIP_BEFORE : ELSEWHERE;
}

static bool same_text(const char *a, const char *b)
{
    return a == b || (a && b && !strcmp(a, b));
}

/* The second trip shows what each name means; the first differs from it in having no trip before. */
static bool name_repeats(const Finder *f, const Repetition *r, Occurrences o, int trip)
{
    const Definition *model = definition_of(f, o.second), *present = definition_of(f, o.present);
    Reach wanted = reach_of(r, model, 1), found = reach_of(r, present, trip);
    if (wanted == BEFORE_RUN)
        return found == BEFORE_RUN && (same_text(o.second->text, o.present->text) || (model && present));
    if (wanted == TRIP_BEFORE && trip == 0)
        return found == BEFORE_RUN;
    return wanted != ELSEWHERE && found == wanted && present->result == model->result &&
           (present->node - model->node) % r->period == 0;
}

static bool arguments_repeat(const Finder *f, const Repetition *r, const ArgumentList lists[3], int trip);

static bool argument_repeats(const Finder *f, const Repetition *r, Occurrences o, int trip)
{
    if (o.present->kind != o.second->kind || o.first->kind != o.second->kind ||
        !same_text(o.present->keyword, o.second->keyword))
        return false;
    int64_t step, expected;
    switch (o.present->kind) {
    case ARGUMENT_NONE: return true;
    case ARGUMENT_BOOL: return o.present->integer == o.second->integer;
    case ARGUMENT_INTEGER:
        return !__builtin_sub_overflow(o.second->integer, o.first->integer, &step) &&
               !__builtin_mul_overflow(step, trip, &expected) &&
               !__builtin_add_overflow(expected, o.first->integer, &expected) && o.present->integer == expected;
    case ARGUMENT_REAL: return o.present->integer == o.second->integer; /* bit for bit */
    case ARGUMENT_COMPLEX:
        return o.present->integer == o.second->integer && o.present->imaginary == o.second->imaginary &&
               !signbit(o.present->imaginary) == !signbit(o.second->imaginary);
    case ARGUMENT_STRING: return same_text(o.present->text, o.second->text);
    case ARGUMENT_DTYPE: return o.present->dtype == o.second->dtype;
    case ARGUMENT_SIZE: return o.present->size == o.second->size;
    case ARGUMENT_LIST:
        return arguments_repeat(f, r, (ArgumentList[]){o.first->list, o.second->list, o.present->list}, trip);
    default: return name_repeats(f, r, o, trip);
    }
}

static bool arguments_repeat(const Finder *f, const Repetition *r, const ArgumentList lists[3], int trip)
{
    bool same = lists[0].count == lists[1].count && lists[1].count == lists[2].count;
    for (int k = 0; same && k < lists[0].count; k++)
        same = argument_repeats(f, r, (Occurrences){&lists[0].items[k], &lists[1].items[k], &lists[2].items[k]}, trip);
    return same;
}

/* Sizes and strides may move from trip to trip. */
static bool results_repeat(const SourceNode *first, const SourceNode *node)
{
    bool same = first->results.count == node->results.count;
    for (int k = 0; same && k < node->results.count; k++) {
        const SourceType *x = first->results.items[k], *y = node->results.items[k];
        same = x == y || (x && y && x->dtype == y->dtype && x->shape.rank == y->shape.rank &&
                          !x->layout.strides == !y->layout.strides && !x->layout.order == !y->layout.order);
        for (int d = 0; same && x && y && x->layout.order && y->layout.order && d < x->shape.rank; d++)
            same = x->layout.order[d] == y->layout.order[d];
    }
    return same;
}

static const SourceNode *node_at(const Finder *f, const Repetition *r, int trip, int offset)
{
    return f->graph->nodes.items[r->first + trip * r->period + offset];
}

static bool trip_repeats(const Finder *f, const Repetition *r, int trip)
{
    for (int offset = 0; offset < r->period; offset++) {
        const SourceNode *first = node_at(f, r, 0, offset), *node = node_at(f, r, trip, offset);
        ArgumentList lists[3] = {first->arguments, node_at(f, r, 1, offset)->arguments, node->arguments};
        if (node->regions.count || strcmp(node->target, first->target) != 0 || node->unpacks != first->unpacks ||
            node->names.count != first->names.count || !results_repeat(first, node) ||
            !arguments_repeat(f, r, lists, trip))
            return false;
    }
    return true;
}

typedef struct {
    Finder *f;
    Repetition *r;
    Map carried; /* input names, by the value's place in the trip and its initial name */
    StringList row_inputs;
} BodyWriter;

/* The graph's names cannot start with a space. */
static const char *local_name(Arena *arena, int offset, int result)
{
    return arena_format(arena, " %d.%d", offset, result);
}

static void add_output(BodyWriter *w, int offset, int result, bool is_named_later)
{
    Arena *arena = w->f->arena;
    StringList names = {0};
    for (int trip = 0; is_named_later && trip < w->r->trips; trip++)
        PUSH(arena, names, node_at(w->f, w->r, trip, offset)->names.items[result]);
    PUSH(arena, w->r->names, names);
    PUSH(arena, w->r->body->outputs, (Argument){ARGUMENT_NAME, .text = local_name(arena, offset, result)});
}

static const char *carried_input(BodyWriter *w, int offset, int result, const char *initial)
{
    Arena *arena = w->f->arena;
    char *name = arena_format(arena, " %d.%d from %s", offset, result, initial);
    void **slot = map_slot_string(arena, &w->carried, name);
    if (!*slot) {
        *slot = name;
        PUSH(arena, w->r->body->inputs, name);
        PUSH(arena, w->r->initial, initial);
        add_output(w, offset, result, false);
    }
    return *slot;
}

/* `occurrences` has the argument of each trip. */
static void rename_argument(BodyWriter *w, Argument *argument, const Argument *const *occurrences)
{
    Arena *arena = w->f->arena;
    const Repetition *r = w->r;
    const Definition *model = definition_of(w->f, occurrences[1]);
    Reach reach = reach_of(r, model, 1);
    if (reach != BEFORE_RUN) {
        int offset = (model->node - r->first) % r->period;
        argument->text = reach == SAME_TRIP ? local_name(arena, offset, model->result)
                                            : carried_input(w, offset, model->result, argument->text);
        return;
    }
    bool varies = false;
    for (int trip = 1; trip < r->trips; trip++)
        varies |= !same_text(occurrences[trip]->text, argument->text);
    if (!varies)
        return;
    StringList rows = {0};
    for (int trip = 0; trip < r->trips; trip++)
        PUSH(arena, rows, occurrences[trip]->text);
    argument->text = arena_format(arena, " row %d", r->rows.count);
    PUSH(arena, w->r->rows, rows);
    PUSH(arena, w->row_inputs, argument->text);
}

/* `lists` has the arguments of each trip. */
static ArgumentList write_arguments(BodyWriter *w, const ArgumentList *lists)
{
    Arena *arena = w->f->arena;
    int trips = w->r->trips, count = lists[0].count;
    ArgumentList written = {COPY_ARRAY(arena, Argument, lists[0].items, count), count, count};
    const Argument **occurrences = NEW_ARRAY(arena, const Argument *, trips);
    for (int k = 0; k < count; k++) {
        Argument *argument = &written.items[k];
        for (int trip = 0; trip < trips; trip++)
            occurrences[trip] = &lists[trip].items[k];
        if (argument->kind == ARGUMENT_NAME || argument->kind == ARGUMENT_WORD) {
            rename_argument(w, argument, occurrences);
        } else if (argument->kind == ARGUMENT_INTEGER && occurrences[1]->integer != argument->integer) {
            PUSH(arena, w->r->progressions, (Progression){argument, occurrences[1]->integer - argument->integer});
        } else if (argument->kind == ARGUMENT_LIST) {
            ArgumentList *inner = NEW_ARRAY(arena, ArgumentList, trips);
            for (int trip = 0; trip < trips; trip++)
                inner[trip] = occurrences[trip]->list;
            argument->list = write_arguments(w, inner);
        }
    }
    return written;
}

/* The first trip whose value is read after the run; `trips` if there is none. */
static int first_outliving_trip(const Finder *f, const Repetition *r, int offset, int result)
{
    for (int trip = 0; trip < r->trips; trip++) {
        const char *name = node_at(f, r, trip, offset)->names.items[result];
        const Definition *definition = name ? map_find_string(&f->definitions, name) : NULL;
        if (definition && definition->last_reader >= r->first + r->trips * r->period)
            return trip;
    }
    return r->trips;
}

static void forget_differences(Sym *common, const Sym *others, int count)
{
    for (int d = 0; d < count; d++)
        common[d] = common[d] == others[d] ? common[d] : NULL;
}

/* What the records of all the trips say of one result. */
static const SourceType *common_type(const Finder *f, const Repetition *r, int offset, int result)
{
    const SourceType *first = node_at(f, r, 0, offset)->results.items[result];
    if (!first)
        return NULL;
    int rank = first->shape.rank;
    SourceType *common = COPY_ARRAY(f->arena, SourceType, first, 1);
    Sym *sizes = COPY_ARRAY(f->arena, Sym, first->shape.sizes, rank);
    Sym *strides = first->layout.strides ? COPY_ARRAY(f->arena, Sym, first->layout.strides, rank) : NULL;
    for (int trip = 1; trip < r->trips; trip++) {
        const SourceType *type = node_at(f, r, trip, offset)->results.items[result];
        forget_differences(sizes, type->shape.sizes, rank);
        forget_differences(strides, type->layout.strides, strides ? rank : 0);
        forget_differences(&common->layout.offset, &type->layout.offset, 1);
    }
    common->shape.sizes = sizes;
    common->layout.strides = strides;
    return common;
}

static void write_body(Finder *f, Repetition *r)
{
    BodyWriter w = {f, r};
    r->body = NEW(f->arena, SourceGraph);
    ArgumentList *lists = NEW_ARRAY(f->arena, ArgumentList, r->trips);
    for (int offset = 0; offset < r->period; offset++) {
        SourceNode *node = COPY_ARRAY(f->arena, SourceNode, node_at(f, r, 0, offset), 1);
        for (int trip = 0; trip < r->trips; trip++)
            lists[trip] = node_at(f, r, trip, offset)->arguments;
        node->arguments = write_arguments(&w, lists);
        node->names.items = NEW_ARRAY(f->arena, const char *, node->names.count);
        for (int result = 0; result < node->names.count; result++)
            node->names.items[result] = local_name(f->arena, offset, result);
        node->results.items = NEW_ARRAY(f->arena, const SourceType *, node->results.count);
        for (int result = 0; result < node->results.count; result++)
            node->results.items[result] = common_type(f, r, offset, result);
        PUSH(f->arena, r->body->nodes, node);
    }
    FOR_EACH (name, w.row_inputs)
        PUSH(f->arena, r->body->inputs, *name);
    for (int stacks = 0; stacks < 2; stacks++) {
        for (int offset = 0; offset < r->period; offset++) {
            for (int result = 0; result < r->body->nodes.items[offset]->names.count; result++) {
                int trip = first_outliving_trip(f, r, offset, result);
                if (stacks ? trip < r->trips - 1 : trip == r->trips - 1)
                    add_output(&w, offset, result, true);
            }
        }
        if (!stacks)
            r->final_count = r->names.count - r->initial.count;
    }
}

/* The first period that gives a long enough run from `first`; failing that, the longest run. */
static Repetition run_from(const Finder *f, int first, int64_t least_nodes)
{
    int count = f->graph->nodes.count;
    Repetition best = {first};
    for (int tries = 0, again = f->next_alike[first]; again && tries < CANDIDATES;
         tries++, again = f->next_alike[again]) {
        Repetition r = {first, again - first};
        int64_t trips = least_nodes / r.period + 1, length = (trips > LEAST_TRIPS ? trips : LEAST_TRIPS) * r.period;
        if (first + length > count ||
            hash_range(f, first, (int)length - r.period) != hash_range(f, again, (int)length - r.period))
            continue;
        while (first + (r.trips + 1) * r.period <= count && trip_repeats(f, &r, r.trips))
            r.trips++;
        if (r.trips * r.period >= length)
            return r;
        if (r.trips * r.period > best.trips * best.period)
            best = r;
    }
    return best;
}

static void add_repetition(Finder *f, RepetitionList *list, Repetition whole)
{
    Repetition rest = {whole.first + PEELED_TRIPS * whole.period, whole.period};
    while (whole.trips >= PEELED_TRIPS + LEAST_TRIPS && rest.trips < whole.trips - PEELED_TRIPS &&
           trip_repeats(f, &rest, rest.trips))
        rest.trips++;
    write_body(f, &whole);
    PUSH(f->arena, *list, whole);
    if (rest.trips < LEAST_TRIPS)
        return;
    write_body(f, &rest);
    PUSH(f->arena, *list, rest);
}

bool pass_cap_loops(Unit *unit)
{
    SourceModel *model = unit->model;
    SourceGraph *graph = &model->graph;
    int64_t least_nodes = model->max_unroll_nodes = unit->options->max_unroll_nodes;
    if (graph->nodes.count <= least_nodes)
        return true;
    Finder finder = {sym_table_arena(model->table), graph};
    StringList updates = {0};
    FOR_EACH (update, model->updates)
        PUSH(finder.arena, updates, update->value);
    index_graph(&finder, updates);
    for (int first = 0; first < graph->nodes.count;) {
        Repetition r = run_from(&finder, first, least_nodes);
        int length = r.trips * r.period;
        if (length <= least_nodes || r.trips < LEAST_TRIPS) {
            first += r.trips < LEAST_TRIPS ? 1 : length / 2; /* which keeps the search linear */
            continue;
        }
        add_repetition(&finder, &graph->repetitions, r);
        first += length;
    }
    return true;
}
