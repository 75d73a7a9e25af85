#include "cmd/totals/totals.h"

#include <math.h>
#include <stdlib.h>

#include "cmd/totals/table.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"

enum { MOST_SOURCE_LINES = 12 };

typedef struct {
    const char *label;
    StringList targets;
    int kernels;
    double seconds, bytes, operations;
    double counted_seconds; /* of the kernels that the bytes and operations are for */
    Floor floor;            /* each kernel adds to the side that bounds it */
    bool skips_keys;
    double weight; /* orders the rows */
} Total;
typedef LIST(Total) TotalList;

typedef struct {
    Arena *arena;
    TotalsOptions options;
    Total whole;
} Summary;

static const char *main_target(Arena *arena, const KernelReport *report)
{
    return report->nodes.count ? as_printable(arena, report->nodes.items[report->main_node].target) : "";
}

const char *tally_likeness(Arena *arena, const Tally *tally)
{
    const KernelReport *report = tally->report;
    return arena_format(arena, "%s\n%s\n%s\n%a %a %a", report->name ? report->name : report->form, tally->source,
                        main_target(arena, report), tally->work.bytes, tally->work.products, tally->work.other_flops);
}

static Total total_of(const Summary *summary, const Tally *tally, double all_weights)
{
    Total total = {.kernels = 1, .seconds = tally->seconds, .skips_keys = tally->report->skips_keys};
    /* Work that was skipped would pass for speed. */
    if (tally->executions <= 0 || (total.skips_keys && summary->options.is_timed))
        return total;
    total.counted_seconds = tally->seconds;
    total.bytes = tally->executions * tally->work.bytes;
    total.operations = tally->executions * (tally->work.products + tally->work.other_flops);
    if (!summary->options.roofline)
        return total;
    Floor least = roofline_floor(summary->options.roofline, tally->work, tally->report->product_type, all_weights);
    if (least.arithmetic > least.memory)
        total.floor.arithmetic = tally->executions * least.arithmetic;
    else
        total.floor.memory = tally->executions * least.memory;
    return total;
}

static void add_to(Total *sum, const Total *part)
{
    sum->kernels += part->kernels;
    sum->seconds += part->seconds;
    sum->bytes += part->bytes;
    sum->operations += part->operations;
    sum->counted_seconds += part->counted_seconds;
    sum->floor.arithmetic += part->floor.arithmetic;
    sum->floor.memory += part->floor.memory;
    sum->skips_keys |= part->skips_keys;
}

static Total *row_for(Arena *arena, TotalList *rows, Map *places, const char *label)
{
    int **place = (int **)map_slot_string(arena, places, label);
    if (!*place) {
        *place = COPY_ARRAY(arena, int, &rows->count, 1);
        PUSH(arena, *rows, (Total){label});
    }
    return &rows->items[**place];
}

static double fraction(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

static double least_seconds(const Total *total)
{
    return total->floor.arithmetic + total->floor.memory;
}

static double weight_of(const Summary *summary, const Total *total)
{
    if (summary->options.is_timed)
        return total->seconds;
    if (summary->options.roofline)
        return least_seconds(total);
    return fraction(total->bytes, summary->whole.bytes) + fraction(total->operations, summary->whole.operations);
}

static int heaviest_first(const void *left, const void *right)
{
    const Total *a = left, *b = right;
    return a->weight != b->weight ? (a->weight < b->weight) - (a->weight > b->weight) : strcmp(a->label, b->label);
}

static const char *percent_text(Arena *arena, double part, double whole)
{
    return arena_format(arena, "%.1f%%", 100 * fraction(part, whole));
}

static const char *bound_text(const Total *total)
{
    return least_seconds(total) <= 0 ? "-" : total->floor.arithmetic > total->floor.memory ? "arithmetic" : "memory";
}

static Line line_of(const Summary *summary, const Total *total)
{
    Arena *arena = summary->arena;
    const Total *whole = &summary->whole;
    Line line = {{total->skips_keys ? arena_format(arena, "%s *", total->label) : total->label,
                  arena_format(arena, "%d", total->kernels)}};
    const char **cell = line.cells + 2;
    double least = least_seconds(total), seconds = total->counted_seconds;
    if (summary->options.is_timed) {
        *cell++ = arena_format(arena, "%.4f", total->seconds * 1e3);
        *cell++ = percent_text(arena, total->seconds, whole->seconds);
        *cell++ = seconds > 0 ? arena_format(arena, "%.1f", total->bytes / seconds / 1e9) : "-";
        *cell++ = seconds > 0 ? arena_format(arena, "%.1f", total->operations / seconds / 1e9) : "-";
        *cell++ = seconds > 0 && least > 0 ? arena_format(arena, "%.0f%%", 100 * least / seconds) : "-";
    } else if (summary->options.roofline) {
        *cell++ = quantity_text(arena, total->bytes, "B");
        *cell++ = quantity_text(arena, total->operations, "OP");
        *cell++ = arena_format(arena, "%.4f", least * 1e3);
        *cell++ = percent_text(arena, least, least_seconds(whole));
    } else {
        *cell++ = quantity_text(arena, total->bytes, "B");
        *cell++ = percent_text(arena, total->bytes, whole->bytes);
        *cell++ = quantity_text(arena, total->operations, "OP");
        *cell++ = percent_text(arena, total->operations, whole->operations);
    }
    if (summary->options.is_timed || summary->options.roofline)
        *cell++ = bound_text(total);
    *cell = words_abridge(arena, total->targets);
    return line;
}

static Line heading(const Summary *summary, const char *title)
{
    if (summary->options.is_timed)
        return (Line){{title, "kernels", "ms", "share", "GB/s", "GOP/s", "of limit", "bound by"}};
    if (summary->options.roofline)
        return (Line){{title, "kernels", "bytes", "operations", "ms at limit", "share", "bound by"}};
    return (Line){{title, "kernels", "bytes", "share", "operations", "share"}};
}

static void add_lines(const Summary *summary, LineList *lines, const char *title, TotalList rows)
{
    Arena *arena = summary->arena;
    FOR_EACH (row, rows)
        row->weight = weight_of(summary, row);
    qsort(rows.items, (size_t)rows.count, sizeof *rows.items, heaviest_first);
    int shown = summary->options.lists_all || rows.count <= MOST_SOURCE_LINES ? rows.count : MOST_SOURCE_LINES - 1;
    Total rest = {arena_format(arena, "%d others", rows.count - shown)};
    PUSH(arena, *lines, heading(summary, title));
    for (int k = 0; k < rows.count; k++) {
        if (k < shown)
            PUSH(arena, *lines, line_of(summary, &rows.items[k]));
        else
            add_to(&rest, &rows.items[k]);
    }
    if (rest.kernels)
        PUSH(arena, *lines, line_of(summary, &rest));
}

void totals_print(Text *text, TallyList tallies, TotalsOptions options)
{
    if (!tallies.count)
        return;
    Arena *arena = text->arena;
    Summary summary = {arena, options, {"all"}};
    TotalList kinds = {0}, sources = {0};
    Map kind_places = {0}, source_places = {0};
    double all_weights = 0;
    FOR_EACH (tally, tallies)
        all_weights += tally->work.weight_bytes;
    FOR_EACH (tally, tallies) {
        const KernelReport *report = tally->report;
        Total part = total_of(&summary, tally, all_weights);
        const char *target = main_target(arena, report);
        const char *kind =
            report->product_type ? arena_format(arena, "%s %s", report->form, report->product_type) : report->form;
        add_to(&summary.whole, &part);
        add_to(row_for(arena, &kinds, &kind_places, as_printable(arena, kind)), &part);
        Total *source = row_for(arena, &sources, &source_places,
                                *tally->source ? tally->source
                                : *target      ? target
                                               : "unknown");
        add_to(source, &part);
        if (*tally->source && !words_contain(source->targets, target))
            PUSH(arena, source->targets, target);
    }
    LineList lines = {0};
    add_lines(&summary, &lines, "by kind", kinds);
    PUSH(arena, lines, line_of(&summary, &summary.whole));
    PUSH(arena, lines, (Line){0});
    add_lines(&summary, &lines, "by source line", sources);
    print_lines(text, lines, 2, options.is_timed ? 0x7eU : 0x3eU); /* from the count to the last share */
    text_append(text, "\n");
    if (summary.whole.skips_keys)
        text_format(text, "  * A mask lets attention skip keys, so %s.\n",
                    options.is_timed ? "its work is unknown, and is left out of the rates and limits"
                                     : "it may do far less than is counted");
    if (options.roofline)
        roofline_print(text, options.roofline);
}
