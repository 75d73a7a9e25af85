/* Makes a smaller model out of some of a model's nodes. */
#include <string.h>

#include "cmd/minify/minifier.h"

/* ---- Who reads what ---- */

NamedValue *find_value(const Minifier *minifier, const char *name)
{
    return name ? map_find_string(&minifier->value_of_name, name) : NULL;
}

static void add_value(Minifier *minifier, const char *name, int node)
{
    NamedValue *value = NEW(minifier->arena, NamedValue);
    *value = (NamedValue){name, minifier->values.count, node};
    PUSH(minifier->arena, minifier->values, value);
    *map_slot_string(minifier->arena, &minifier->value_of_name, name) = value;
}

static NamedValue *named_by(const Minifier *minifier, const Argument *argument)
{
    return argument->kind == ARGUMENT_NAME || argument->kind == ARGUMENT_WORD ? find_value(minifier, argument->text)
                                                                              : NULL;
}

static void add_uses(const Minifier *minifier, ArgumentList arguments, bool in_region, IntList *uses)
{
    FOR_EACH (argument, arguments) {
        NamedValue *value = named_by(minifier, argument);
        if (argument->kind == ARGUMENT_LIST)
            add_uses(minifier, argument->list, in_region, uses);
        if (value) {
            PUSH(minifier->arena, *uses, value->number);
            value->is_used_in_region |= in_region;
        }
    }
}

/* A nested graph's own names may hide these; taking them for uses only keeps too much. */
static void add_node_uses(const Minifier *minifier, const SourceNode *node, bool in_region, IntList *uses)
{
    add_uses(minifier, node->arguments, in_region, uses);
    FOR_EACH (region, node->regions) {
        FOR_EACH (inner, region->graph->nodes)
            add_node_uses(minifier, *inner, true, uses);
        add_uses(minifier, region->graph->outputs, true, uses);
    }
}

void index_values(Minifier *minifier)
{
    const SourceModel *model = minifier->model;
    FOR_EACH (input, model->inputs)
        add_value(minifier, input->name, -1);
    FOR_EACH (weight, model->weights)
        add_value(minifier, weight->name, -1);
    minifier->uses = NEW_ARRAY(minifier->arena, IntList, model->graph.nodes.count);
    for (int k = 0; k < model->graph.nodes.count; k++) {
        add_node_uses(minifier, model->graph.nodes.items[k], false, &minifier->uses[k]);
        FOR_EACH (name, model->graph.nodes.items[k]->names)
            if (*name)
                add_value(minifier, *name, k);
    }
    IntList outputs = {0};
    add_uses(minifier, model->graph.outputs, false, &outputs);
    FOR_EACH (number, outputs)
        minifier->values.items[*number]->is_output = true;
}

/* In the order in which results are numbered. False after a value that stands for an unknown number of them. */
static bool name_outputs(const Minifier *minifier, ArgumentList outputs, StringList *names)
{
    FOR_EACH (argument, outputs) {
        const NamedValue *value = named_by(minifier, argument);
        if (value && value->node >= 0 && (!value->note || value->note->kind == RESULT_OTHER))
            return false;
        if (argument->kind != ARGUMENT_LIST)
            PUSH(minifier->arena, *names, value ? value->name : NULL);
        else if (!name_outputs(minifier, argument->list, names))
            return false;
    }
    return true;
}

Candidate whole_candidate(const Minifier *minifier)
{
    Candidate candidate = {*minifier->model, minifier->given};
    name_outputs(minifier, minifier->model->graph.outputs, &candidate.outputs);
    FOR_EACH (tensor, minifier->stored) {
        const NamedValue *value = find_value(minifier, tensor->name);
        if (!value || value->node < 0)
            PUSH(minifier->arena, candidate.expected, *tensor);
    }
    return candidate;
}

/* ---- A part of the model ---- */

typedef struct {
    const Minifier *minifier;
    Arena *arena;
    NodeFate *fates;
    bool *needed; /* by value */
    Candidate result;
} Cutter;

static const char *type_of(const Minifier *minifier, const NamedValue *value)
{
    const SourceModel *model = minifier->model;
    if (value->number < model->inputs.count && !model->inputs.items[value->number].scalar)
        return type_string(minifier->arena, model->inputs.items[value->number].dtype,
                           model->inputs.items[value->number].shape);
    return value->note && value->note->kind == RESULT_TENSOR ? value->note->text : NULL;
}

/* The operand that can take the place of the node's one result; NULL if there is none. */
static const NamedValue *stand_in(const Minifier *minifier, int index)
{
    const SourceNode *node = minifier->model->graph.nodes.items[index];
    const NamedValue *result = node->names.count == 1 ? find_value(minifier, node->names.items[0]) : NULL;
    const char *type = result && !result->is_used_in_region ? type_of(minifier, result) : NULL;
    const NamedValue *latest = NULL;
    FOR_EACH (number, minifier->uses[index]) {
        const NamedValue *operand = minifier->values.items[*number];
        const char *other = type ? type_of(minifier, operand) : NULL;
        if (other && !strcmp(type, other) && (!latest || operand->number > latest->number))
            latest = operand;
    }
    return latest;
}

static void settle_fate(Cutter *cutter, int index)
{
    const Minifier *minifier = cutter->minifier;
    NodeFate *fate = &cutter->fates[index];
    const NamedValue *operand = *fate == NODE_BYPASSED ? stand_in(minifier, index) : NULL;
    if (*fate == NODE_BYPASSED && !operand)
        *fate = NODE_KEPT;
    FOR_EACH (name, minifier->model->graph.nodes.items[index]->names) {
        const NamedValue *value = find_value(minifier, *name);
        if (!value || !cutter->needed[value->number])
            continue;
        if (operand)
            cutter->needed[operand->number] = true;
        else if (!value->contents || !value->note || value->note->kind != RESULT_TENSOR)
            *fate = NODE_KEPT;
    }
    for (int k = 0; *fate == NODE_KEPT && k < minifier->uses[index].count; k++)
        cutter->needed[minifier->uses[index].items[k]] = true;
}

static ArgumentList redirect(const Cutter *cutter, ArgumentList arguments)
{
    ArgumentList copy = {0};
    FOR_EACH (item, arguments) {
        Argument argument = *item;
        const NamedValue *value = named_by(cutter->minifier, item);
        while (value && value->node >= 0 && cutter->fates[value->node] == NODE_BYPASSED) {
            value = stand_in(cutter->minifier, value->node);
            argument.text = value->name;
        }
        if (argument.kind == ARGUMENT_LIST)
            argument.list = redirect(cutter, argument.list);
        PUSH(cutter->arena, copy, argument);
    }
    return copy;
}

static bool has_only_symbols(Sym size, SymList symbols)
{
    FOR_EACH (symbol, symbols)
        if (*symbol == size)
            return true;
    for (int k = 0; k < size->count; k++)
        if (!has_only_symbols(size->operands[k], symbols))
            return false;
    return size->kind != SYM_SYMBOL;
}

static void add_input(Cutter *cutter, SourceInput input, const NamedValue *value)
{
    PUSH(cutter->arena, cutter->result.model.inputs, input);
    PUSH(cutter->arena, cutter->result.inputs, *value->contents);
    LAST(cutter->result.inputs).name = value->name;
}

/* A size stays symbolic if it can, since symbolic sizes get other code. */
static void add_cut(Cutter *cutter, const NamedValue *value)
{
    const SourceModel *model = cutter->minifier->model;
    Shape shape = value->note->shape;
    Sym *sizes = COPY_ARRAY(cutter->arena, Sym, shape.sizes, shape.rank);
    for (int d = 0; d < shape.rank; d++)
        if (!has_only_symbols(sizes[d], model->symbols))
            sizes[d] = sym_constant(model->table, value->contents->sizes[d]);
    add_input(cutter, (SourceInput){value->name, value->note->dtype, {shape.rank, sizes}}, value);
}

static bool mentions(const SourceInput *input, Sym symbol)
{
    bool found = input->scalar && sym_depends_on(input->scalar, symbol);
    for (int d = 0; d < input->shape.rank; d++)
        found |= sym_depends_on(input->shape.sizes[d], symbol);
    return found;
}

static bool is_symbolic(const SourceModel *model, const SourceInput *input)
{
    FOR_EACH (symbol, model->symbols)
        if (mentions(input, *symbol))
            return true;
    return false;
}

static void add_inputs(Cutter *cutter, bool lean)
{
    const SourceModel *whole = cutter->minifier->model;
    SourceModel *model = &cutter->result.model;
    FOR_EACH (item, cutter->minifier->values) {
        const NamedValue *value = *item;
        int number = value->number;
        bool needed = cutter->needed[number];
        if (number < whole->inputs.count && (needed || (!lean && is_symbolic(whole, &whole->inputs.items[number]))))
            add_input(cutter, whole->inputs.items[number], value);
        else if (needed && value->node < 0)
            PUSH(cutter->arena, model->weights, whole->weights.items[number - whole->inputs.count]);
        else if (needed && cutter->fates[value->node] == NODE_CUT)
            add_cut(cutter, value);
    }
    FOR_EACH (symbol, whole->symbols) {
        bool is_given = false;
        FOR_EACH (input, model->inputs)
            is_given |= mentions(input, *symbol);
        if (is_given)
            PUSH(cutter->arena, model->symbols, *symbol);
    }
    FOR_EACH (guard, whole->guards)
        if (has_only_symbols(guard->condition, model->symbols))
            PUSH(cutter->arena, model->guards, *guard);
}

/* Results that nothing reads, so that no kept node is dead; or else all those that there is a stored value for. */
static void add_outputs(Cutter *cutter)
{
    const Minifier *minifier = cutter->minifier;
    Candidate *result = &cutter->result;
    FOR_EACH (item, minifier->values) {
        const NamedValue *value = *item;
        bool wanted =
            minifier->only_stored ? value->contents != NULL : value->is_output || !cutter->needed[value->number];
        if (value->node < 0 || cutter->fates[value->node] != NODE_KEPT || !wanted)
            continue;
        if (minifier->only_stored) {
            PUSH(cutter->arena, result->expected, *value->contents);
            LAST(result->expected).name = arena_format(cutter->arena, "output_%d", result->model.graph.outputs.count);
        }
        PUSH(cutter->arena, result->model.graph.outputs, (Argument){ARGUMENT_NAME, .text = value->name});
    }
    name_outputs(minifier, result->model.graph.outputs, &result->outputs);
}

Candidate make_candidate(const Minifier *minifier, Arena *arena, NodeFate *fates, bool lean)
{
    const SourceModel *whole = minifier->model;
    Cutter cutter = {minifier, arena, fates, NEW_ARRAY(arena, bool, minifier->values.count)};
    SourceModel *model = &cutter.result.model;
    *model = (SourceModel){
        .path = whole->path, .table = whole->table, .bodies = whole->bodies, .default_dtype = whole->default_dtype};
    for (int k = whole->graph.nodes.count - 1; k >= 0; k--)
        settle_fate(&cutter, k);
    for (int k = 0; k < whole->graph.nodes.count; k++) {
        if (fates[k] != NODE_KEPT)
            continue;
        PUSH(arena, model->graph.nodes, COPY_ARRAY(arena, SourceNode, whole->graph.nodes.items[k], 1));
        LAST(model->graph.nodes)->arguments = redirect(&cutter, whole->graph.nodes.items[k]->arguments);
    }
    FOR_EACH (update, whole->updates) {
        const NamedValue *target = find_value(minifier, update->target), *value = find_value(minifier, update->value);
        if (target && value && value->node >= 0 && fates[value->node] == NODE_KEPT) {
            cutter.needed[target->number] = true;
            PUSH(arena, model->updates, *update);
        }
    }
    add_inputs(&cutter, lean);
    add_outputs(&cutter);
    return cutter.result;
}
