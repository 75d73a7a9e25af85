/* The pass as a whole: translation, and what a refusal says. */
#include "passes/decompose/decomposer.h"

/* Ops on weights that are packed for one device's kernels, or that are PyTorch's older quantized tensors. */
static bool is_other_quantization(const char *target)
{
    static const char *const signs[] = {"torchao.",
                                        "mslk.",
                                        "fbgemm.",
                                        "onednn.q",
                                        "quantized.",
                                        "quantized_decomposed.",
                                        "aten._weight_int4pack",
                                        "aten._convert_weight_to_int4",
                                        "aten._dyn_quant",
                                        "aten.quantize_per"};
    for (int k = 0; k < COUNT_OF(signs); k++)
        if (after_prefix(target, signs[k]))
            return true;
    return false;
}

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
        if (is_other_quantization(node->target))
            explain(diagnostics,
                    "hint: fxc does not know this quantization scheme; use PT2E, or torchao's "
                    "IntxWeightOnlyConfig, Int8WeightOnlyConfig, Float8WeightOnlyConfig or their dynamic forms");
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
    decomposer->facts = model->facts;
    assume_nonempty_sizes(decomposer);
    return translate(decomposer) ? graph : NULL;
}

/* One translation is enough, unless it shows that an assumption was wrong, or finds a better one. Then this gives true,
 * and has changed how the next one starts. */
static bool must_translate_again(Decomposer *done, const Graph *graph, Decomposer *next)
{
    if (done->must_not_roll) {
        next->rolls = false;
        return true;
    }
    if (!graph)
        return guard_failed_squeeze(sym_table_arena(done->model->table), &next->squeezes, &done->squeezes);
    if (done->default_float.misled) {
        next->default_float = (DefaultFloat){done->default_float.first_shown, .shown = true};
        return true;
    }
    bool has_hosts = !next->hosts.count && find_hosts(done, &next->hosts);
    return !failed(done->b->diagnostics) && (find_nonempty_sizes(graph, &next->nonempty) || has_hosts);
}

bool pass_decompose(Unit *unit)
{
    const SourceModel *model = unit->model;
    bool is_stated = dtype_is_float(model->default_dtype);
    Decomposer start = {.model = model, .options = unit->options, .rolls = true};
    start.default_float = (DefaultFloat){is_stated ? model->default_dtype : DTYPE_F32, .shown = is_stated};
    for (;;) {
        Decomposer decomposer = start;
        Diagnostics diagnostics = {{sym_table_arena(model->table)}};
        const Graph *graph = attempt(&decomposer, &diagnostics);
        if (must_translate_again(&decomposer, graph, &start))
            continue;
        unit->graph = graph && !failed(&diagnostics) ? without_marks(&decomposer) : NULL;
        if (decomposer.suggestion)
            explain(&diagnostics, "%s", decomposer.suggestion);
        diagnostics_add(unit->diagnostics, &diagnostics);
        return unit->graph;
    }
}
