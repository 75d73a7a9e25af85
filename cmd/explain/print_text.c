#include <string.h>

#include "cmd/explain/explanation.h"

enum { COLUMNS = 6, WIDEST_COLUMN = 48 };

const char *quantity_text(Arena *arena, double amount, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    int prefix = 0;
    for (; amount >= 999.5 && prefix + 1 < COUNT_OF(prefixes); prefix++)
        amount /= 1000;
    return arena_format(arena, "%.3g %s%s", amount, prefixes[prefix], unit);
}

typedef struct {
    const char *cells[COLUMNS];
} Line;

/* A cell that is wider than its column pushes the rest of its own line along. */
static void print_table(Text *text, const Line *lines, int count, int indent)
{
    int widths[COLUMNS] = {0};
    for (int k = 0; k < count; k++)
        for (int c = 0; c < COLUMNS && lines[k].cells[c]; c++) {
            int width = (int)strlen(lines[k].cells[c]);
            if (width > widths[c] && width <= WIDEST_COLUMN)
                widths[c] = width;
        }
    for (int k = 0; k < count; k++) {
        int padding = indent;
        for (int c = 0; c < COLUMNS && lines[k].cells[c]; c++) {
            int width = (int)strlen(lines[k].cells[c]);
            if (width)
                text_format(text, "%*s%s", padding, "", lines[k].cells[c]);
            padding = (width ? 0 : padding) + (width < widths[c] ? widths[c] - width : 0) + 2;
        }
        text_append(text, "\n");
    }
}

static void print_graph(Text *text, const Explanation *explanation)
{
    LIST(Line) lines = {0};
    PUSH(text->arena, lines, (Line){{"opcode", "name", "target", "args", "kwargs", "type"}});
    FOR_EACH (node, explanation->nodes)
        PUSH(text->arena, lines,
             (Line){{arena_format(text->arena, "%*s%s", 2 * node->depth, "", node->opcode), node->name, node->target,
                     node->arguments, node->keywords, node->type}});
    text_format(text, "graph of %s:\n", explanation->model);
    print_table(text, lines.items, lines.count, 2);
}

static const char *cost_text(Arena *arena, KernelCost cost)
{
    return arena_format(arena, "reads %s, writes %s, %s", quantity_text(arena, cost.bytes_read, "B"),
                        quantity_text(arena, cost.bytes_written, "B"), quantity_text(arena, cost.operations, "FLOP"));
}

static void print_kernel(Text *text, const KernelRow *kernel, int number)
{
    text_format(text, "  %d. %s (%s%s%s): %s\n", number,
                kernel->report.name ? kernel->report.name : "no launch of its own", kernel->report.form,
                kernel->report.at_load ? ", once at load" : "", kernel->depth ? ", in a branch or loop" : "",
                cost_text(text->arena, kernel->cost));
    LIST(Line) lines = {0};
    FOR_EACH (node, kernel->nodes)
        PUSH(text->arena, lines, (Line){{node->name, node->target, node->source}});
    print_table(text, lines.items, lines.count, 6);
    if (kernel->report.boundary)
        text_format(text, "      boundary: %s\n", kernel->report.boundary);
}

static void print_variant(Text *text, const VariantRows *variant)
{
    KernelCost total = {0};
    int count = 0;
    text_format(text, "\nkernels for %s, at the typical sizes:\n", variant->target->name);
    FOR_EACH (kernel, variant->kernels) {
        print_kernel(text, kernel, (int)(kernel - variant->kernels.items));
        if (kernel->report.at_load)
            continue;
        count++;
        total.bytes_read += kernel->cost.bytes_read;
        total.bytes_written += kernel->cost.bytes_written;
        total.operations += kernel->cost.operations;
    }
    text_format(text, "  the %d of a run, once each: %s\n", count, cost_text(text->arena, total));
}

void explanation_print_text(Text *text, const Explanation *explanation)
{
    print_graph(text, explanation);
    text_format(text, "\nguards:%s\n", explanation->guards.count ? "" : " none");
    FOR_EACH (guard, explanation->guards)
        text_format(text, "  %s\n", *guard);
    text_format(text, "\nkept loops:%s\n", explanation->loops.count ? "" : " none");
    FOR_EACH (loop, explanation->loops)
        text_format(text, "  %s (%s%s%s), trips: %s\n      reason: %s\n", loop->node.name, loop->node.target,
                    *loop->node.source ? ", " : "", loop->node.source, loop->trips ? loop->trips : "no limit",
                    loop->reason);
    FOR_EACH (variant, explanation->variants)
        print_variant(text, variant);
}
