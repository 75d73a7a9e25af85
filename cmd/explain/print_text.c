/* The totals, and then the graph and the kernels. A large model's are abridged. */
#include <string.h>

#include "cmd/explain/explanation.h"
#include "lib/base/words.h"

/* The most that a section lists without --all. */
enum { MOST_NODES = 100, MOST_GUARDS = 20, MOST_LOOPS = 10, MOST_KERNELS = 24 };

/* ---- Totals ---- */

static bool shares_device(const VariantRows *variant, const VariantRows *other)
{
    return variant->target->backend == other->target->backend;
}

typedef struct {
    const VariantRows *variant;
    Roofline *roofline; /* NULL if this machine cannot run it */
} Choice;
typedef LIST(Choice) ChoiceList;

/* For each device, the variant that this machine would run, or else the first. */
static ChoiceList choose_variants(Arena *arena, const Explanation *explanation, bool takes_all)
{
    ChoiceList choices = {0};
    FOR_EACH (variant, explanation->variants) {
        Choice choice = {variant, roofline_create(arena, variant->target, 0)}, *rival = NULL;
        FOR_EACH (known, choices)
            if (!takes_all && shares_device(known->variant, variant))
                rival = known;
        if (!rival)
            PUSH(arena, choices, choice);
        else if (choice.roofline && (!rival->roofline || variant->target->rank > rival->variant->target->rank))
            *rival = choice;
    }
    return choices;
}

static Tally tally_of(const KernelRow *kernel)
{
    const char *source = kernel->nodes.count ? kernel->nodes.items[kernel->report.main_node].source : "";
    return (Tally){&kernel->report, source, kernel->work, kernel->executions};
}

static void print_totals(Text *text, Choice choice, bool lists_all)
{
    TallyList tallies = {0};
    int late = 0;
    FOR_EACH (kernel, choice.variant->kernels) {
        if (kernel->report.at_load || kernel->executions <= 0)
            continue;
        if (kernel->is_late)
            late++;
        else
            PUSH(text->arena, tallies, tally_of(kernel));
    }
    if (!tallies.count)
        return;
    text_format(text, "totals for %s, of a run at the typical sizes%s:\n", choice.variant->target->name,
                late ? arena_format(text->arena, ", but for %d kernels whose sizes only a run knows", late) : "");
    totals_print(text, tallies, (TotalsOptions){.lists_all = lists_all, choice.roofline});
    text_append(text,
                choice.roofline ? "\n" : "  no limits: they are known only on a machine that runs this variant\n\n");
}

/* ---- The graph ---- */

static void print_graph(Text *text, const Explanation *explanation, bool lists_all)
{
    if (!lists_all && explanation->nodes.count > MOST_NODES) {
        text_format(text, "graph of %s: %d nodes, which --all lists\n", explanation->model, explanation->nodes.count);
        return;
    }
    LineList lines = {0};
    PUSH(text->arena, lines, (Line){{"opcode", "name", "target", "args", "kwargs", "type"}});
    FOR_EACH (node, explanation->nodes)
        PUSH(text->arena, lines,
             (Line){{arena_format(text->arena, "%*s%s", 2 * node->depth, "", node->opcode), node->name, node->target,
                     node->arguments, node->keywords, node->type}});
    text_format(text, "graph of %s:\n", explanation->model);
    print_lines(text, lines, 2, 0);
}

static void print_omitted(Text *text, int count)
{
    if (count > 0)
        text_format(text, "  and %d more, which --all lists\n", count);
}

static void print_guards_and_loops(Text *text, const Explanation *explanation, bool lists_all)
{
    int guards = explanation->guards.count, loops = explanation->loops.count, k;
    text_format(text, "\nguards:%s\n", guards ? "" : " none");
    for (k = 0; k < guards && (lists_all || k < MOST_GUARDS); k++)
        text_format(text, "  %s\n", explanation->guards.items[k]);
    print_omitted(text, guards - k);
    text_format(text, "\nkept loops:%s\n", loops ? "" : " none");
    for (k = 0; k < loops && (lists_all || k < MOST_LOOPS); k++) {
        const LoopRow *loop = &explanation->loops.items[k];
        text_format(text, "  %s (%s%s%s), trips: %s\n      reason: %s\n", loop->node.name, loop->node.target,
                    *loop->node.source ? ", " : "", loop->node.source, loop->trips ? loop->trips : "no limit",
                    loop->reason);
    }
    print_omitted(text, loops - k);
}

/* ---- Kernels ---- */

static void add_cost(TypicalCost *sum, TypicalCost part)
{
    sum->bytes_read += part.bytes_read;
    sum->bytes_written += part.bytes_written;
    sum->flops += part.flops;
    sum->integer_operations += part.integer_operations;
}

static const char *cost_text(Arena *arena, TypicalCost cost)
{
    Text text = {arena};
    text_format(&text, "reads %s, writes %s, %s", quantity_text(arena, cost.bytes_read, "B"),
                quantity_text(arena, cost.bytes_written, "B"), quantity_text(arena, cost.flops, "FLOP"));
    if (cost.integer_operations > 0)
        text_format(&text, ", %s in integer products", quantity_text(arena, cost.integer_operations, "OP"));
    return text_string(&text);
}

static void print_heading(Text *text, const VariantRows *variant, const KernelRow *kernel, int alike)
{
    text_format(text, "  %d. %s (%s%s%s%s): %s\n", (int)(kernel - variant->kernels.items),
                kernel->report.name ? kernel->report.name : "no launch of its own", kernel->report.form,
                kernel->report.at_load ? ", once at load" : "", kernel->depth ? ", in a branch or loop" : "",
                alike > 1 ? arena_format(text->arena, ", the first of %d alike", alike) : "",
                cost_text(text->arena, kernel->cost));
}

static void print_each_kernel(Text *text, const VariantRows *variant)
{
    FOR_EACH (kernel, variant->kernels) {
        print_heading(text, variant, kernel, 1);
        LineList lines = {0};
        FOR_EACH (node, kernel->nodes)
            PUSH(text->arena, lines, (Line){{node->name, node->target, node->source}});
        print_lines(text, lines, 6, 0);
        if (kernel->report.boundary)
            text_format(text, "      boundary: %s\n", kernel->report.boundary);
    }
}

typedef struct {
    const KernelRow *first;
    int count;
} Fold;

static void print_fold(Text *text, const VariantRows *variant, const Fold *fold)
{
    const KernelRow *kernel = fold->first;
    const char *source = tally_of(kernel).source, *boundary = kernel->report.boundary;
    StringList names = {0};
    FOR_EACH (node, kernel->nodes)
        PUSH(text->arena, names, *node->name ? node->name : node->target);
    print_heading(text, variant, kernel, fold->count);
    text_format(text, "      %s%s%s%s%s\n", words_abridge(text->arena, names), *source ? " from " : "", source,
                boundary ? "; boundary: " : "", boundary ? boundary : "");
}

static void print_folded_kernels(Text *text, const VariantRows *variant)
{
    Arena *arena = text->arena;
    LIST(Fold *) folds = {0};
    Map alike = {0};
    TypicalCost loading = {0};
    int at_load = 0, omitted = 0;
    FOR_EACH (kernel, variant->kernels) {
        if (kernel->report.at_load) {
            at_load++;
            add_cost(&loading, kernel->cost);
            continue;
        }
        Tally tally = tally_of(kernel);
        Fold **fold = (Fold **)map_slot_string(arena, &alike, tally_likeness(arena, &tally));
        if (!*fold) {
            *fold = COPY_ARRAY(arena, Fold, &(Fold){kernel}, 1);
            PUSH(arena, folds, *fold);
        }
        (*fold)->count++;
    }
    if (at_load)
        text_format(text, "  %d once at load: %s\n", at_load, cost_text(arena, loading));
    for (int k = 0; k < folds.count; k++) {
        if (k < MOST_KERNELS)
            print_fold(text, variant, folds.items[k]);
        else
            omitted += folds.items[k]->count;
    }
    print_omitted(text, omitted);
}

static void print_variant(Text *text, const VariantRows *variant, bool folds)
{
    text_format(text, "\nkernels for %s, at the typical sizes:\n", variant->target->name);
    (folds ? print_folded_kernels : print_each_kernel)(text, variant);
    TypicalCost total = {0};
    int count = 0;
    FOR_EACH (kernel, variant->kernels)
        if (!kernel->report.at_load) {
            count++;
            add_cost(&total, kernel->cost);
        }
    text_format(text, "  the %d of a run, once each: %s\n", count, cost_text(text->arena, total));
}

void explanation_print_text(Text *text, const Explanation *explanation, bool lists_all)
{
    ChoiceList choices = choose_variants(text->arena, explanation, lists_all);
    FOR_EACH (choice, choices)
        print_totals(text, *choice, lists_all);
    print_graph(text, explanation, lists_all);
    print_guards_and_loops(text, explanation, lists_all);

    bool folds = false;
    FOR_EACH (variant, explanation->variants)
        folds |= !lists_all && variant->kernels.count > MOST_KERNELS;
    StringList others = {0};
    FOR_EACH (variant, explanation->variants) {
        bool is_shown = !folds;
        FOR_EACH (choice, choices)
            is_shown |= choice->variant == variant;
        if (is_shown)
            print_variant(text, variant, folds);
        else
            PUSH(text->arena, others, variant->target->name);
    }
    if (folds)
        text_format(text, "\n--all lists each kernel with all its nodes%s%s\n", others.count ? ", also for " : "",
                    words_join(text->arena, others, ", "));
}
