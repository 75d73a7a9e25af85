/* The tensors that a smaller graph takes in place of the nodes that it has lost. */
#include <stdlib.h>
#include <string.h>

#include "cmd/library/tensors.h"
#include "cmd/minify/minifier.h"
#include "passes/pass.h"

/* Of the typical sizes: floats in [-1, 1), and integers that are safe as indices. NULL without the memory for it. */
static const StoredTensor *made_up(Minifier *minifier, const NamedValue *value, DType dtype, Shape shape,
                                   int64_t integer)
{
    int64_t sizes[MAXIMUM_RANK];
    for (int d = 0; d < shape.rank; d++)
        sizes[d] = sym_typical(shape.sizes[d]);
    StoredTensor tensor = tensor_allocate(minifier->arena, value->name, dtype, shape.rank, sizes);
    unsigned short random_state[3] = {1, 2, (unsigned short)value->number};
    if (!tensor.data)
        return NULL;
    tensor_fill(&tensor, integer, random_state);
    return COPY_ARRAY(minifier->arena, StoredTensor, &tensor, 1);
}

static bool read_inputs(Minifier *minifier)
{
    const char *path = minifier->options->failing_input;
    StoredTensorList given = {0};
    if (path && !safetensors_read(minifier->arena, path, &given, minifier->diagnostics))
        return false;
    FOR_EACH (input, minifier->model->inputs) {
        NamedValue *value = find_value(minifier, input->name);
        if (path)
            value->contents = safetensors_find(&given, input->name);
        else if (input->scalar)
            value->contents = made_up(minifier, value, DTYPE_I64, (Shape){0}, sym_typical(input->scalar));
        else
            value->contents = made_up(minifier, value, input->dtype, input->shape, input->dtype == DTYPE_BOOL);
        if (!value->contents)
            return refuse(minifier->diagnostics, (Location){path ? path : minifier->model->path}, "input '%s' is %s",
                          input->name, path ? "missing" : "too large to make up");
        PUSH(minifier->arena, minifier->given, *value->contents);
    }
    return true;
}

bool read_values(Minifier *minifier)
{
    const char *path = minifier->options->stored_results;
    return read_inputs(minifier) &&
           (!path || safetensors_read(minifier->arena, path, &minifier->stored, minifier->diagnostics));
}

/* The first nodes as they are, with no outputs. */
static Candidate first_nodes(const Minifier *minifier, int count)
{
    Candidate candidate = {*minifier->model, minifier->given};
    SourceGraph *graph = &candidate.model.graph;
    graph->nodes.count = graph->nodes.capacity = count;
    graph->outputs = (ArgumentList){0};
    candidate.model.updates.count = 0;
    return candidate;
}

void learn_types(Minifier *minifier, int count)
{
    Candidate candidate = first_nodes(minifier, count);
    if (!write_candidate_files(minifier, minifier->arena, &candidate) || !translation_ends(minifier, minifier->arena))
        return;
    /* Without cap-loops, since nodes that are rolled up get no notes. A refusal still leaves those before it. */
    DecomposeNotes *notes = NEW(minifier->arena, DecomposeNotes);
    candidate.model.max_unroll_nodes = minifier->options->max_unroll_nodes;
    Unit unit = {&(PassOptions){.notes = notes}, &(Diagnostics){{minifier->arena}}, &candidate.model};
    if (pass_simplify_shapes(&unit))
        pass_decompose(&unit);
    for (int k = 0; k < count; k++)
        FOR_EACH (name, minifier->model->graph.nodes.items[k]->names)
            if (*name)
                find_value(minifier, *name)->note = find_result_note(notes, name);
}

static bool is_tensor(const NamedValue *value)
{
    return value && value->node >= 0 && value->note && value->note->kind == RESULT_TENSOR;
}

static void adopt(NamedValue *value, const StoredTensor *tensor)
{
    if (is_tensor(value) && tensor && tensor->dtype == value->note->dtype && tensor->rank == value->note->shape.rank)
        value->contents = tensor;
}

static void adopt_stored(Minifier *minifier)
{
    FOR_EACH (tensor, minifier->stored)
        adopt(find_value(minifier, tensor->name), tensor);
    StringList outputs = whole_candidate(minifier).outputs;
    for (int k = 0; k < outputs.count; k++)
        adopt(find_value(minifier, outputs.items[k]),
              safetensors_find(&minifier->stored, arena_format(minifier->arena, "output_%d", k)));
}

/* One run gives them all. Each is copied as it is made, since a later node may write over it. */
static void record_contents(Minifier *minifier, int count)
{
    Arena *arena = minifier->arena;
    Candidate probe = first_nodes(minifier, 0);
    SourceGraph *graph = &probe.model.graph;
    graph->nodes.items = NULL;
    for (int k = 0; k < count; k++) {
        PUSH(arena, graph->nodes, minifier->model->graph.nodes.items[k]);
        FOR_EACH (name, minifier->model->graph.nodes.items[k]->names) {
            if (!is_tensor(find_value(minifier, *name)))
                continue;
            SourceNode *copy = NEW(arena, SourceNode);
            copy->target = "aten.clone";
            PUSH(arena, copy->arguments, (Argument){ARGUMENT_NAME, .text = *name});
            PUSH(arena, copy->names, arena_format(arena, "fxc_recorded_%d", probe.outputs.count));
            PUSH(arena, graph->nodes, copy);
            PUSH(arena, graph->outputs, (Argument){ARGUMENT_NAME, .text = LAST(copy->names)});
            PUSH(arena, probe.outputs, *name);
        }
    }
    Setup setup = minifier->reference.device ? minifier->reference : (Setup){"cpu", true};
    if (!probe.outputs.count || !write_candidate_files(minifier, arena, &probe))
        return;
    Verdict verdict = build_and_run(minifier, arena, setup, setup.device);
    Map results = {0};
    FOR_EACH (tensor, verdict.answers)
        *map_slot_string(arena, &results, tensor->name) = tensor;
    for (int k = 0; k < probe.outputs.count; k++)
        adopt(find_value(minifier, probe.outputs.items[k]),
              map_find_string(&results, arena_format(arena, "output_%d", k)));
}

void learn_contents(Minifier *minifier, int count)
{
    if (minifier->only_stored) {
        adopt_stored(minifier);
        return;
    }
    if (minifier->failure.kind != FAILURE_COMPILE)
        record_contents(minifier, count);
    FOR_EACH (item, minifier->values) {
        NamedValue *value = *item;
        if (is_tensor(value) && !value->contents && value->node < count)
            value->contents =
                made_up(minifier, value, value->note->dtype, value->note->shape, value->note->dtype == DTYPE_BOOL);
    }
}
