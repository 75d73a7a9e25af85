/* The pass as a whole: its attempts at translation, and what a refusal says. */
#include "passes/decompose/decomposer.h"

enum { ROLLING_ATTEMPTS = 4 };

static bool refuse_unsupported(Decomposer *decomposer, Diagnostics *diagnostics)
{
    UsedOpList used = find_used_ops(decomposer->table, decomposer->model);
    FOR_EACH (op, used) {
        if (op->supported)
            continue;
        const SourceNode *node = op->first;
        Text place = {decomposer->b->arena};
        if (node->names.count && node->names.items[0])
            text_format(&place, " in node '%s'", node->names.items[0]);
        if (op->uses > 1)
            text_format(&place, " (%d uses)", op->uses);
        refuse(diagnostics, node->location, "unsupported op %s%s", node->target, text_string(&place));
        if (node->origin)
            explain(diagnostics, "from %s", node->origin);
    }
    return failed(diagnostics);
}

static void explain_call(const Decomposer *decomposer)
{
    Builder *b = decomposer->b;
    const Call *call = &decomposer->blamed;
    for (int i = 0; i < call->count; i++) {
        const Datum *argument = &call->arguments[i];
        const char *parameter = call->schema->parameters.items[i].name, *value = datum_string(b->arena, *argument);
        if (argument->name)
            explain(b->diagnostics, "%s '%s': %s", parameter, argument->name, value);
        else if (argument->kind == DATUM_LIST && argument->count)
            explain(b->diagnostics, "%s: %s", parameter, value);
    }
    if (b->origin && b->origin->origin)
        explain(b->diagnostics, "from %s", b->origin->origin);
}

static bool translate(Decomposer *decomposer)
{
    jmp_buf escape;
    decomposer->b->escape = &escape;
    if (setjmp(escape)) {
        decomposer->b->escape = NULL;
        explain_call(decomposer);
        explain_custom_calls(decomposer);
        return false;
    }
    define_inputs_and_weights(decomposer);
    define_results(decomposer, run_graph(decomposer, &decomposer->model->graph));
    decomposer->b->escape = NULL;
    return !failed(decomposer->b->diagnostics);
}

static Graph *attempt(Decomposer *decomposer, Diagnostics *diagnostics)
{
    const SourceModel *model = decomposer->model;
    Graph *graph = graph_create(model->table);
    decomposer->builder = *builder_create(graph, diagnostics);
    decomposer->b = &decomposer->builder;
    decomposer->copies = 1;
    if (decomposer->options->notes)
        decomposer->options->notes->loops.count = 0;
    decomposer->table = op_table_create(graph->arena);
    decomposer->scope = NEW(graph->arena, Scope);
    decomposer->table->custom = model->custom;
    if (!decomposer->meets_unsupported && refuse_unsupported(decomposer, diagnostics)) {
        Decomposer probe = {.model = model,
                            .options = decomposer->options,
                            .meets_unsupported = true,
                            .default_float = decomposer->default_float};
        attempt(&probe, &(Diagnostics){{graph->arena}});
        decomposer->suggestion = probe.suggestion;
        return NULL;
    }

    FOR_EACH (symbol, model->symbols)
        PUSH(graph->arena, graph->symbols, *symbol);
    FOR_EACH (guard, model->guards)
        PUSH(graph->arena, graph->guards, *guard);
    decomposer->facts = learn_shape_facts(graph);
    return translate(decomposer) ? graph : NULL;
}

/* Rolling up repeated nodes is a guess that only translation can confirm. After a failure the repetition at fault
 * starts one trip later, since first trips often differ; in the end the graph is taken as it was written. */
static Graph *roll_and_translate(const SourceModel *model, const DecomposeOptions *options, DefaultFloat *default_float,
                                 Diagnostics *diagnostics)
{
    Arena *arena = sym_table_arena(model->table);
    StringList updates = {0};
    FOR_EACH (update, model->updates)
        PUSH(arena, updates, update->value);
    Map avoided = {0};
    for (int round = 0; round < ROLLING_ATTEMPTS; round++) {
        Decomposer rolling = {.model = model, .options = options, .default_float = *default_float};
        rolling.repetitions = find_repetitions(arena, &model->graph, updates, options->max_unroll_nodes, &avoided);
        Graph *graph = rolling.repetitions.count ? attempt(&rolling, &(Diagnostics){{arena}}) : NULL;
        if (graph) {
            *default_float = rolling.default_float;
            return graph;
        }
        if (!rolling.rolling)
            break;
        *map_slot(arena, &avoided, &rolling.rolling, sizeof(SourceNode *)) = &avoided;
    }
    Decomposer straight = {.model = model, .options = options, .default_float = *default_float};
    Graph *graph = attempt(&straight, diagnostics);
    if (straight.suggestion)
        explain(diagnostics, "%s", straight.suggestion);
    *default_float = straight.default_float;
    return graph;
}

Graph *decompose(const SourceModel *model, const DecomposeOptions *options, Diagnostics *diagnostics)
{
    bool is_stated = dtype_is_float(model->default_dtype);
    DefaultFloat found = {is_stated ? model->default_dtype : DTYPE_F32, .shown = is_stated};
    Graph *graph = roll_and_translate(model, options, &found, diagnostics);
    if (!graph || !found.misled)
        return graph;
    return roll_and_translate(model, options, &(DefaultFloat){found.first_shown, .shown = true}, diagnostics);
}
