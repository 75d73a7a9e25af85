/* The text form of a model's FX nodes, for --dump-after and goldens. */
#include <inttypes.h>
#include <string.h>

#include "ir/source/source.h"

typedef struct {
    Text *text;
    const SourceModel *model;
    const Repetition *repetition; /* whose body is being printed, or NULL */
} Printer;

static const char *size_text(const Printer *p, Sym size)
{
    return sym_string(apply_shape_facts(&p->model->facts, size));
}

/* The names within a repetition start with a space. */
static void print_name(const Printer *p, const char *name)
{
    text_format(p->text, "%s%s", name && *name == ' ' ? "%" : "", name ? name + (*name == ' ') : "_");
}

static void print_names(const Printer *p, StringList names)
{
    FOR_EACH (name, names) {
        text_append(p->text, name == names.items ? "" : ", ");
        print_name(p, *name);
    }
}

static void print_integer(const Printer *p, const Argument *argument)
{
    text_format(p->text, "%" PRId64, argument->integer);
    for (int k = 0; p->repetition && k < p->repetition->progressions.count; k++)
        if (p->repetition->progressions.items[k].argument == argument)
            text_format(p->text, " + %" PRId64 "*step", p->repetition->progressions.items[k].step);
}

static void print_arguments(const Printer *p, ArgumentList arguments)
{
    Text *text = p->text;
    FOR_EACH (argument, arguments) {
        text_append(text, argument == arguments.items ? "" : ", ");
        if (argument->keyword)
            text_format(text, "%s=", argument->keyword);
        switch (argument->kind) {
        case ARGUMENT_NONE: text_append(text, "None"); break;
        case ARGUMENT_BOOL: text_append(text, argument->integer ? "True" : "False"); break;
        case ARGUMENT_INTEGER: print_integer(p, argument); break;
        case ARGUMENT_REAL: text_format(text, "%.9g", argument->real); break;
        case ARGUMENT_COMPLEX: text_format(text, "(%.9g%+.9gj)", argument->real, argument->imaginary); break;
        case ARGUMENT_STRING: text_format(text, "'%s'", argument->text); break;
        case ARGUMENT_DTYPE: text_append(text, dtype_name(argument->dtype)); break;
        case ARGUMENT_NAME:
        case ARGUMENT_WORD: print_name(p, argument->text); break;
        case ARGUMENT_SIZE: text_append(text, size_text(p, argument->size)); break;
        case ARGUMENT_LIST:
            text_append(text, "[");
            print_arguments(p, argument->list);
            text_append(text, "]");
            break;
        }
    }
}

static void print_nodes(const Printer *p, const SourceGraph *graph, int indent);

static void print_nested(const Printer *p, const SourceGraph *graph, int indent)
{
    text_append(p->text, "(");
    print_names(p, graph->inputs);
    text_append(p->text, ") {\n");
    print_nodes(p, graph, indent + 2);
    text_format(p->text, "%*s}", indent, "");
}

static void print_node(const Printer *p, const SourceNode *node, int indent)
{
    print_names(p, node->names);
    text_format(p->text, "%s%s(", node->names.count ? " = " : "", node->target);
    print_arguments(p, node->arguments);
    text_append(p->text, ")");
    FOR_EACH (region, node->regions) {
        text_format(p->text, " %s", region->role);
        print_nested(p, region->graph, indent);
        int64_t nodes = source_node_count(region->graph);
        if (p->model->max_unroll_nodes && nodes && node->regions.count == 1 && !strcmp(region->role, "body"))
            text_format(p->text, " unrolled up to %" PRId64 " trips", p->model->max_unroll_nodes / nodes);
    }
}

static void print_nodes(const Printer *p, const SourceGraph *graph, int indent)
{
    for (int n = 0, next = 0; n < graph->nodes.count; n++) {
        while (next < graph->repetitions.count && graph->repetitions.items[next].first < n)
            next++;
        const Repetition *repetition = next < graph->repetitions.count ? &graph->repetitions.items[next] : NULL;
        text_format(p->text, "%*s", indent, "");
        if (repetition && repetition->first == n) {
            text_format(p->text, "rolled up %d trips ", repetition->trips);
            print_nested(&(Printer){p->text, p->model, repetition}, repetition->body, indent);
            n += repetition->trips * repetition->period - 1;
        } else {
            print_node(p, graph->nodes.items[n], indent);
        }
        text_append(p->text, "\n");
    }
    text_format(p->text, "%*sreturn ", indent, "");
    print_arguments(p, graph->outputs);
    text_append(p->text, "\n");
}

void source_print(Text *text, const SourceModel *model)
{
    const Printer printer = {text, model};
    text_append(text, "model(");
    FOR_EACH (input, model->inputs) {
        text_format(text, "%s%s: ", input == model->inputs.items ? "" : ", ", input->name);
        if (input->scalar) {
            text_format(text, "int = %s", size_text(&printer, input->scalar));
            continue;
        }
        text_format(text, "%s[", dtype_name(input->dtype));
        for (int d = 0; d < input->shape.rank; d++)
            text_format(text, "%s%s", d ? ", " : "", size_text(&printer, input->shape.sizes[d]));
        text_append(text, "]");
    }
    text_append(text, ") {\n");
    FOR_EACH (guard, model->guards)
        text_format(text, "  guard %s\n", sym_string(guard->condition));
    FOR_EACH (symbol, model->facts.symbols)
        text_format(text, "  fact %s = %s\n", sym_string(*symbol), size_text(&printer, *symbol));
    FOR_EACH (weight, model->weights)
        text_format(text, "  weight %s: %s\n", weight->name, type_string(text->arena, weight->dtype, weight->shape));
    print_nodes(&printer, &model->graph, 2);
    FOR_EACH (update, model->updates)
        text_format(text, "  update %s = %s\n", update->target, update->value);
    text_append(text, "}\n");
}
