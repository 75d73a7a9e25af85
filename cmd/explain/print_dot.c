/* A picture for Graphviz: a box for each kernel of a run, and an arrow for each value that goes through memory. */
#include "cmd/explain/explanation.h"

enum { MOST_NODES_IN_A_BOX = 24 };

/* Within quotes, where Graphviz acts on backslashes and on HTML's entities. */
static const char *escaped(Arena *arena, const char *words)
{
    Text text = {arena};
    for (; *words; words++) {
        text_append(&text, *words == '"' || *words == '\\' ? "\\" : "");
        text_append_bytes(&text, words, 1);
        text_append(&text, *words == '&' ? "amp;" : "");
    }
    return text_string(&text);
}

static void print_box(Text *text, const KernelRow *kernel, const char *identifier)
{
    Arena *arena = text->arena;
    text_format(text, "    %s [shape=box%s, label=\"%s\\n", identifier, kernel->depth ? ", peripheries=2" : "",
                kernel->report.name ? kernel->report.name : kernel->report.form);
    for (int k = 0; k < kernel->nodes.count && k < MOST_NODES_IN_A_BOX; k++) {
        const NodeRow *node = &kernel->nodes.items[k];
        text_format(text, "%s = %s   %s\\l", escaped(arena, node->name), escaped(arena, node->target),
                    escaped(arena, node->source));
    }
    if (kernel->nodes.count > MOST_NODES_IN_A_BOX)
        text_format(text, "and %d more\\l", kernel->nodes.count - MOST_NODES_IN_A_BOX);
    text_format(text, "%s, %s\\l", quantity_text(arena, kernel->cost.bytes_read + kernel->cost.bytes_written, "B"),
                quantity_text(arena, kernel->cost.flops, "FLOP"));
    if (kernel->report.boundary)
        text_format(text, "boundary: %s\\l", escaped(arena, kernel->report.boundary));
    text_append(text, "\"];\n");
}

/* Returns its identifier. */
static const char *print_tensor(Text *text, int variant, const char *role, const char *name)
{
    const char *identifier = arena_format(text->arena, "\"%d %s %s.\"", variant, role, escaped(text->arena, name));
    text_format(text, "    %s [label=\"%s\"];\n", identifier, escaped(text->arena, name));
    return identifier;
}

static void print_variant(Text *text, const VariantRows *variant, int number)
{
    text_format(text, "  subgraph cluster_%d {\n    label=\"%s\";\n", number, variant->target->name);
    for (int k = 0; k < variant->kernels.count; k++) {
        const KernelRow *kernel = &variant->kernels.items[k];
        const char *identifier = arena_format(text->arena, "kernel_%d_%d", number, k);
        if (kernel->report.at_load)
            continue;
        print_box(text, kernel, identifier);
        FOR_EACH (producer, kernel->producers)
            if (!variant->kernels.items[*producer].report.at_load)
                text_format(text, "    kernel_%d_%d -> %s;\n", number, *producer, identifier);
        FOR_EACH (input, kernel->inputs)
            text_format(text, "    %s -> %s;\n", print_tensor(text, number, "in", *input), identifier);
        FOR_EACH (output, kernel->outputs)
            text_format(text, "    %s -> %s;\n", identifier, print_tensor(text, number, "out", *output));
    }
    text_append(text, "  }\n");
}

void explanation_print_dot(Text *text, const Explanation *explanation)
{
    text_append(text, "strict digraph model {\n  node [fontname=monospace, fontsize=10];\n");
    for (int k = 0; k < explanation->variants.count; k++)
        print_variant(text, &explanation->variants.items[k], k);
    text_append(text, "}\n");
}
