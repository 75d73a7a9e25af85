#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cmd/explain/explanation.h"
#include "ir/formats/common/spelling.h"
#include "lib/base/file.h"
#include "lib/base/map.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"
#include "lib/codecs/tree.h"

typedef struct {
    Arena *arena;
    const Analysis *analysis;
    Explanation *result;
    VariantRows *variant;
    IntList *writers; /* by buffer: the kernels that have written it so far */
    Map origins;      /* from a node to its row: one with many arguments may be part of as many kernels */
} Gatherer;

/* ---- The graph ---- */

static const char *arguments_text(Arena *arena, ArgumentList arguments, bool by_keyword);

static const char *argument_text(Arena *arena, const Argument *argument)
{
    Text quoted = {arena};
    switch (argument->kind) {
    case ARGUMENT_NONE: return "None";
    case ARGUMENT_BOOL: return argument->integer ? "True" : "False";
    case ARGUMENT_INTEGER: return arena_format(arena, "%" PRId64, argument->integer);
    case ARGUMENT_REAL: return format_real(arena, argument->real);
    case ARGUMENT_COMPLEX: return arena_format(arena, "(%g%+gj)", argument->real, argument->imaginary);
    case ARGUMENT_DTYPE: return dtype_name(argument->dtype);
    case ARGUMENT_SIZE: return sym_string(argument->size);
    case ARGUMENT_LIST: return arena_format(arena, "[%s]", arguments_text(arena, argument->list, false));
    case ARGUMENT_STRING: text_append_quoted(&quoted, argument->text); return text_string(&quoted);
    default: return argument->text;
    }
}

static const char *arguments_text(Arena *arena, ArgumentList arguments, bool by_keyword)
{
    StringList words = {0};
    FOR_EACH (argument, arguments) {
        if (by_keyword && argument->keyword)
            PUSH(arena, words, arena_format(arena, "%s: %s", argument->keyword, argument_text(arena, argument)));
        else if (!by_keyword && !argument->keyword)
            PUSH(arena, words, argument_text(arena, argument));
    }
    return words_join(arena, words, ", ");
}

static NodeRow printable_row(Arena *arena, NodeRow row)
{
    const char **texts[] = {&row.name, &row.target, &row.arguments, &row.keywords, &row.type, &row.source, &row.within};
    for (int k = 0; k < COUNT_OF(texts); k++)
        *texts[k] = *texts[k] ? as_printable(arena, *texts[k]) : "";
    return row;
}

static const char *source_of(Arena *arena, const SourceNode *node)
{
    if (node->origin || !node->location.file || !node->location.line)
        return node->origin;
    return arena_format(arena, "%s:%d", path_base_name(node->location.file), node->location.line);
}

static NodeRow call_row(const Gatherer *gatherer, const SourceNode *node, const char *within, int depth)
{
    Arena *arena = gatherer->arena;
    StringList names = {0}, types = {0};
    FOR_EACH (name, node->names) {
        const ResultNote *note = find_result_note(&gatherer->analysis->notes, name);
        PUSH(arena, names, *name ? *name : "_");
        if (note)
            PUSH(arena, types, note->text);
    }
    return printable_row(arena, (NodeRow){"call_function", words_join(arena, names, ", "), node->target,
                                          arena_format(arena, "(%s)", arguments_text(arena, node->arguments, false)),
                                          arena_format(arena, "{%s}", arguments_text(arena, node->arguments, true)),
                                          words_join(arena, types, ", "), source_of(arena, node), within, depth});
}

static void add_row(Gatherer *gatherer, NodeRow row)
{
    PUSH(gatherer->arena, gatherer->result->nodes, printable_row(gatherer->arena, row));
}

static void add_graph(Gatherer *gatherer, const SourceGraph *graph, const char *within, int depth)
{
    Arena *arena = gatherer->arena;
    FOR_EACH (name, graph->inputs)
        add_row(gatherer, (NodeRow){"placeholder", *name, *name, "()", "{}", .within = within, .depth = depth});
    FOR_EACH (node, graph->nodes) {
        PUSH(arena, gatherer->result->nodes, call_row(gatherer, *node, within, depth));
        FOR_EACH (region, (*node)->regions)
            add_graph(gatherer, region->graph, arena_format(arena, "%s.%s", source_node_name(*node), region->role),
                      depth + 1);
    }
    const char *outputs = arena_format(arena, "(%s)", arguments_text(arena, graph->outputs, false));
    add_row(gatherer, (NodeRow){"output", "output", "output", outputs, "{}", .within = within, .depth = depth});
}

static void add_model(Gatherer *gatherer, const SourceModel *model)
{
    Arena *arena = gatherer->arena;
    FOR_EACH (input, model->inputs)
        add_row(gatherer, (NodeRow){"placeholder", input->name, input->name, "()", "{}",
                                    input->scalar ? "int" : format_type(arena, input->dtype, input->shape)});
    FOR_EACH (weight, model->weights)
        add_row(gatherer, (NodeRow){"get_attr", weight->name, weight->key, "()", "{}",
                                    format_type(arena, weight->dtype, weight->shape)});
    add_graph(gatherer, &model->graph, NULL, 0);
}

static void add_guards(Gatherer *gatherer, const Graph *graph)
{
    Arena *arena = gatherer->arena;
    StringList guards = {0};
    FOR_EACH (input, graph->inputs)
        PUSH(arena, guards,
             arena_format(arena, "%s is %s", input->name,
                          input->scalar ? "an integer" : type_string(arena, input->value->dtype, input->value->shape)));
    FOR_EACH (item, graph->symbols) {
        const Symbol *symbol = (*item)->symbol;
        if (!symbol->definition && symbol->range.minimum > INT64_MIN)
            PUSH(arena, guards, arena_format(arena, "%s >= %" PRId64, symbol->name, symbol->range.minimum));
        if (!symbol->definition && symbol->range.maximum < INT64_MAX)
            PUSH(arena, guards, arena_format(arena, "%s <= %" PRId64, symbol->name, symbol->range.maximum));
    }
    StringList texts = graph_guard_texts(arena, graph);
    FOR_EACH (text, texts)
        PUSH(arena, guards, *text);
    FOR_EACH (guard, guards)
        PUSH(arena, gatherer->result->guards, as_printable(arena, *guard));
}

/* ---- The kernels ---- */

static void add_once(Arena *arena, IntList *list, int value)
{
    FOR_EACH (known, *list)
        if (*known == value)
            return;
    PUSH(arena, *list, value);
}

static void connect(Gatherer *gatherer, const Kernel *kernel, KernelRow *row)
{
    enum { MOST_WRITERS = 16 }; /* of a buffer that is updated in place again and again */
    Arena *arena = gatherer->arena;
    FOR_EACH (pointer, kernel->pointers) {
        const Buffer *buffer = (*pointer)->buffer;
        IntList *writers = &gatherer->writers[buffer->id];
        for (int k = writers->count - 1; (*pointer)->read && k >= 0 && k >= writers->count - MOST_WRITERS; k--)
            add_once(arena, &row->producers, writers->items[k]);
        if ((*pointer)->read && buffer->kind == BUFFER_INPUT)
            PUSH(arena, row->inputs, as_printable(arena, buffer->name));
        if ((*pointer)->written && (buffer->kind == BUFFER_OUTPUT || buffer->kind == BUFFER_INPUT))
            PUSH(arena, row->outputs, as_printable(arena, buffer->name));
        if ((*pointer)->written)
            PUSH(arena, *writers, gatherer->variant->kernels.count);
    }
}

static NodeRow origin_row(Gatherer *gatherer, const SourceNode *node)
{
    uintptr_t key = (uintptr_t)node;
    NodeRow **row = (NodeRow **)map_slot(gatherer->arena, &gatherer->origins, &key, sizeof key);
    if (!*row) {
        *row = NEW(gatherer->arena, NodeRow);
        **row = call_row(gatherer, node, NULL, 0);
    }
    return **row;
}

static void count_work(const KernelCost *cost, KernelRow *row)
{
    double read = (double)sym_typical(cost->bytes_read), written = (double)sym_typical(cost->bytes_written);
    Work work = {read + written, (double)sym_typical(cost->weight_bytes), (double)sym_typical(cost->products),
                 (double)sym_typical(cost->other_flops)};
    row->work = work;
    row->is_late = cost->bytes_read->late || cost->bytes_written->late || cost->products->late;
    row->cost = cost->has_integer_products ? (TypicalCost){read, written, work.other_flops, work.products}
                                           : (TypicalCost){read, written, work.other_flops + work.products};
}

static void add_kernel(Gatherer *gatherer, const Step *step, bool at_load, int depth, double executions)
{
    KernelRow row = {kernel_report(gatherer->arena, step, at_load), depth, .executions = executions};
    count_work(step->cost, &row);
    FOR_EACH (node, row.report.nodes)
        PUSH(gatherer->arena, row.nodes, origin_row(gatherer, node->source));
    connect(gatherer, step->kernel, &row);
    PUSH(gatherer->arena, gatherer->variant->kernels, row);
}

static void pass_through_copy(Gatherer *gatherer, const Step *step)
{
    IntList writers = gatherer->writers[step->source->id];
    FOR_EACH (writer, writers) {
        add_once(gatherer->arena, &gatherer->writers[step->destination->id], *writer);
        if (step->destination->kind == BUFFER_OUTPUT)
            PUSH(gatherer->arena, gatherer->variant->kernels.items[*writer].outputs,
                 as_printable(gatherer->arena, step->destination->name));
    }
}

/* A loop with no known count has one trip, and a branch on data takes both sides. */
static double typical_entries(const Step *step, bool is_alternative)
{
    if (step->kind == STEP_LOOP && step->trips && !step->trips->late)
        return fmax((double)sym_typical(step->trips), 0);
    if (step->kind == STEP_IF && !step->condition->late)
        return (sym_typical(step->condition) != 0) != is_alternative;
    return 1;
}

static void add_steps(Gatherer *gatherer, StepList steps, bool at_load, int depth, double executions)
{
    FOR_EACH (item, steps) {
        const Step *step = *item;
        if (step->kind == STEP_KERNEL)
            add_kernel(gatherer, step, at_load, depth, executions);
        else if (step->kind == STEP_COPY)
            pass_through_copy(gatherer, step);
        int first_inside = gatherer->variant->kernels.count;
        add_steps(gatherer, step->test, at_load, depth + 1, executions * typical_entries(step, false));
        add_steps(gatherer, step->body, at_load, depth + 1, executions * typical_entries(step, false));
        add_steps(gatherer, step->alternative, at_load, depth + 1, executions * typical_entries(step, true));
        /* A band's sizes depend on no data. Only its borders vary, and they count as in the first trip. */
        for (int k = first_inside; step->is_parallel && k < gatherer->variant->kernels.count; k++)
            gatherer->variant->kernels.items[k].is_late = false;
    }
}

Explanation explanation_create(Arena *arena, const Analysis *analysis)
{
    Explanation result = {as_printable(arena, analysis->model->path)};
    Gatherer gatherer = {arena, analysis, &result};
    add_model(&gatherer, analysis->model);
    add_guards(&gatherer, analysis->primitives);
    FOR_EACH (loop, analysis->notes.loops)
        PUSH(arena, result.loops,
             (LoopRow){call_row(&gatherer, loop->node, NULL, 0),
                       loop->trips ? as_printable(arena, sym_string(loop->trips)) : NULL, loop->reason});
    FOR_EACH (item, analysis->programs) {
        const Program *program = *item;
        VariantRows variant = {program->target};
        gatherer.variant = &variant;
        gatherer.writers = NEW_ARRAY(arena, IntList, program->buffers.count);
        add_steps(&gatherer, program->prepare, true, 0, 1);
        add_steps(&gatherer, program->run, false, 0, 1);
        PUSH(arena, result.variants, variant);
    }
    return result;
}
