/* Walks the FX nodes in order, keeping the value of each name. */
#include "passes/decompose/decomposer.h"

#include <string.h>

void define_name(Decomposer *decomposer, const char *name, Datum datum)
{
    Arena *arena = decomposer->b->arena;
    datum.name = name;
    datum.keyword = NULL;
    if (datum.kind == DATUM_TENSOR)
        datum.tensor->storage->has_name = true;
    if (name)
        *map_slot_string(arena, &decomposer->scope->names, name) = COPY_ARRAY(arena, Datum, &datum, 1);
}

bool find_name(const Decomposer *decomposer, const char *name, Datum *datum)
{
    for (const Scope *scope = decomposer->scope; scope; scope = scope->outer) {
        const Datum *found = map_find_string(&scope->names, name);
        if (found) {
            *datum = *found;
            return true;
        }
    }
    return false;
}

Datum lookup_name(Decomposer *decomposer, const char *name)
{
    Datum datum;
    if (!find_name(decomposer, name, &datum))
        fail(decomposer->b, "unknown name '%s'", name);
    return datum;
}

static Datum evaluate_list(Decomposer *decomposer, ArgumentList list, bool keep_words);

static Datum evaluate(Decomposer *decomposer, const Argument *argument, bool keep_words)
{
    Builder *b = decomposer->b;
    switch (argument->kind) {
    case ARGUMENT_BOOL: return of_bool(b, argument->integer);
    case ARGUMENT_INTEGER: return of_int(b, argument->integer);
    case ARGUMENT_REAL: return of_real(b, argument->real);
    case ARGUMENT_COMPLEX: return (Datum){DATUM_COMPLEX, .real = argument->real, .imaginary = argument->imaginary};
    case ARGUMENT_STRING: return of_string(b, argument->text);
    case ARGUMENT_DTYPE: return of_dtype(argument->dtype);
    case ARGUMENT_NAME: return lookup_name(decomposer, argument->text);
    case ARGUMENT_WORD:
        return keep_words ? (Datum){DATUM_WORD, .text = argument->text} : lookup_name(decomposer, argument->text);
    case ARGUMENT_SIZE: return of_sym(b, apply_shape_facts(&decomposer->facts, argument->size));
    case ARGUMENT_LIST: return evaluate_list(decomposer, argument->list, keep_words);
    default: return NONE;
    }
}

static Datum evaluate_list(Decomposer *decomposer, ArgumentList list, bool keep_words)
{
    Datum *items = NEW_ARRAY(decomposer->b->arena, Datum, list.count);
    for (int i = 0; i < list.count; i++)
        items[i] = with_keyword(list.items[i].keyword, evaluate(decomposer, &list.items[i], keep_words));
    return (Datum){DATUM_LIST, .items = items, .count = list.count};
}

Datum literal_datum(Decomposer *decomposer, const Argument *argument)
{
    return evaluate(decomposer, argument, true);
}

static void name_results(Decomposer *decomposer, const SourceNode *node, Datum result)
{
    Builder *b = decomposer->b;
    const StringList *names = &node->names;
    if (!names->count)
        return;
    if (!node->unpacks || (names->count == 1 && result.kind != DATUM_LIST)) {
        define_name(decomposer, names->items[0], result);
        return;
    }
    if (result.kind != DATUM_LIST || result.count != names->count)
        fail(b, "has %d names for the result %s", names->count, datum_string(b->arena, result));
    for (int i = 0; i < names->count; i++)
        define_name(decomposer, names->items[i], result.items[i]);
}

/* A new tensor's layout follows its operands' in ways that only the record tells, so it shares their doubt. */
void inherit_doubt(const Decomposer *decomposer, Datum result)
{
    for (int k = 0; result.kind == DATUM_LIST && k < result.count; k++)
        inherit_doubt(decomposer, result.items[k]);
    if (result.kind == DATUM_TENSOR && !result.tensor->storage->has_name && result.tensor->shape.rank > 1)
        result.tensor->doubt = doubt_of_either(result.tensor->doubt, decomposer->doubt_read);
}

static Datum call_node(Decomposer *decomposer, const SourceNode *node, Datum arguments)
{
    Datum result = dispatch(decomposer, node->target, arguments.items, arguments.count, true);
    inherit_doubt(decomposer, result);
    doubt_inferred_layouts(decomposer, node, result);
    hold_to_record(decomposer, node, result);
    return result;
}

static void run_node(Decomposer *decomposer, const SourceNode *node)
{
    Datum result = run_batched(decomposer, node, evaluate_list(decomposer, node->arguments, true), call_node);
    name_results(decomposer, node, result);
    builder_failed(decomposer->b); /* blames this node if a size has overflowed */
    if (!decomposer->squeezes.unrecorded)
        note_results(decomposer, node);
}

int run_from(Decomposer *decomposer, const SourceGraph *graph, int first, int limit)
{
    Builder *b = decomposer->b;
    const SourceNode *node = b->origin = graph->nodes.items[first];
    int count = run_squeeze_cases(decomposer, graph, first, limit);
    if (count)
        return count;
    if (decomposer->squeezes.unrecorded) {
        SourceNode *unrecorded = COPY_ARRAY(b->arena, SourceNode, node, 1);
        unrecorded->results.count = 0;
        node = b->origin = unrecorded;
    }
    run_node(decomposer, node);
    return 1;
}

static void run_nodes(Decomposer *decomposer, const SourceGraph *graph)
{
    Builder *b = decomposer->b;
    const SourceNode *outer_node = b->origin;
    Call outer_call = decomposer->blamed;
    Doubt doubt_read = decomposer->doubt_read;
    const struct Transform *transform = decomposer->transform;
    RepetitionList repetitions = decomposer->rolls ? graph->repetitions : (RepetitionList){0};
    for (int n = 0, next = 0; n < graph->nodes.count; n++) {
        SourceNode *const *node = &graph->nodes.items[n];
        b->origin = *node;
        decomposer->blamed = (Call){0};
        decomposer->doubt_read = (Doubt){0};
        while (next < repetitions.count && repetitions.items[next].first < n)
            next++;
        const Repetition *repetition =
            next < repetitions.count && repetitions.items[next].first == n ? &repetitions.items[next++] : NULL;
        if (repetition && !in_vmap(decomposer) && run_repetition(decomposer, repetition))
            n += repetition->trips * repetition->period - 1;
        else
            n += run_from(decomposer, graph, n, graph->nodes.count) - 1;
        doubt_read = doubt_of_either(doubt_read, decomposer->doubt_read);
    }
    if (decomposer->transform != transform)
        fail(b, "ends its graph within a vmap or a jvp");
    decomposer->doubt_read = doubt_read;
    b->origin = outer_node;
    decomposer->blamed = outer_call;
}

static const char *unknown_name(const Decomposer *decomposer, ArgumentList list)
{
    const char *unknown = NULL;
    Datum found;
    for (const Argument *item = list.items; !unknown && item && item < list.items + list.count; item++) {
        if (item->kind == ARGUMENT_LIST)
            unknown = unknown_name(decomposer, item->list);
        else if ((item->kind == ARGUMENT_NAME || item->kind == ARGUMENT_WORD) &&
                 !find_name(decomposer, item->text, &found))
            unknown = item->text;
    }
    return unknown;
}

Datum run_graph(Decomposer *decomposer, const SourceGraph *graph)
{
    run_nodes(decomposer, graph);
    const char *unknown = unknown_name(decomposer, graph->outputs);
    if (unknown) {
        refuse(decomposer->b->diagnostics, graph->outputs_location, "unknown name '%s' in the outputs", unknown);
        longjmp(*decomposer->b->escape, 1);
    }
    return evaluate_list(decomposer, graph->outputs, false);
}

const SourceGraph *call_region(const Call *call, const char *role)
{
    FOR_EACH (region, call->b->origin->regions)
        if (!strcmp(region->role, role))
            return region->graph;
    fail(call->b, "needs a nested graph '%s'", role);
}

Datum run_region(const Call *call, const SourceGraph *graph, const Datum *inputs, int count)
{
    Decomposer *decomposer = call->decomposer;
    if (graph->inputs.count != count)
        fail(call->b, "passes %d values to a nested graph that has %d inputs", count, graph->inputs.count);
    Scope *outer = decomposer->scope;
    decomposer->scope = NEW(call->b->arena, Scope);
    decomposer->scope->outer = outer;
    for (int i = 0; i < count; i++)
        define_name(decomposer, graph->inputs.items[i], inputs[i]);
    Datum outputs = run_graph(decomposer, graph);
    decomposer->scope = outer;
    return outputs;
}

Datum as_node_result(Builder *b, Datum outputs)
{
    return outputs.count == 1 && !b->origin->unpacks ? outputs.items[0] : outputs;
}
