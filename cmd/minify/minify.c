/* The search: end the graph as early as it can, start it as late, then take out ever smaller runs of what is left. */
#include "cmd/minify/minify.h"

#include <stdlib.h>
#include <string.h>

#include "cmd/driver/targets.h"
#include "cmd/library/compare.h"
#include "cmd/minify/minifier.h"
#include "lib/base/digest.h"
#include "lib/base/words.h"

typedef struct {
    Minifier *minifier;
    int count;       /* of the model's nodes */
    NodeFate *fates; /* in the smallest graph that fails */
    IntList kept;
    Candidate best;
    Arena *best_arena;
    Map tried;
} Search;

/* ---- The first check ---- */

static bool choose_setups(Minifier *minifier)
{
    const Options *options = minifier->options;
    const char *against = options->against, *device = options->device;
    if (!!against + !!options->stored_results + !!options->test_command > 1)
        return refuse_usage(minifier->diagnostics, "give only one of --against, --expected and --test");
    if (options->stored_results && !options->failing_input && minifier->model->inputs.count)
        return refuse_usage(minifier->diagnostics, "--expected needs the --input that those results belong to");
    bool against_cpu = against && !strcmp(against, "cpu"), against_cuda = against && !strcmp(against, "cuda");
    if (!strcmp(device, "auto"))
        device = against_cpu || (!against_cuda && !words_contain(options->targets, "cpu")) ? "cuda" : "cpu";
    if (against && !strcmp(against, device))
        return refuse_usage(minifier->diagnostics, "--against %s needs the other device in --device", against);
    minifier->subject = (Setup){device};
    if (against)
        minifier->reference = against_cpu || against_cuda ? (Setup){against} : (Setup){device, true};
    minifier->targets =
        words_contain(options->targets, device) ? words_join(minifier->arena, options->targets, ",") : device;
    if (shares_library(minifier))
        minifier->targets = BOTH_TARGETS;
    return true;
}

/* Stored results say nothing of a graph's inside, so a build that agrees with them answers for them from here on. */
static void find_reference(Minifier *minifier, const Candidate *whole)
{
    Arena *arena = minifier->arena;
    const char *device = minifier->subject.device, *other = strcmp(device, "cpu") ? "cpu" : "cuda";
    const Setup setups[] = {{device, true}, {other}, {other, true}};
    for (int k = 0; k < COUNT_OF(setups) && !minifier->reference.device; k++) {
        Verdict verdict = build_and_run(minifier, arena, setups[k], setups[k].device);
        if (!verdict.kind && !compare_answers(minifier, arena, whole, verdict.answers, whole->expected).kind)
            minifier->reference = setups[k];
    }
    minifier->only_stored = !minifier->reference.device;
}

static bool refuse_for_no_failure(const Minifier *minifier, const Verdict *verdict)
{
    const Options *options = minifier->options;
    Location where = {options->operand};
    if (verdict->message) {
        refuse(minifier->diagnostics, where, "the build to compare with fails itself; shrink that failure first");
        explain(minifier->diagnostics, "%s", words_split(minifier->arena, verdict->message, '\n').items[0]);
        return false;
    }
    refuse(minifier->diagnostics, where, "the model does not fail%s, so there is nothing to shrink",
           options->against || options->stored_results ? tolerance_remark(minifier->arena, options) : "");
    if (!options->against && !options->stored_results && !options->test_command)
        explain(minifier->diagnostics, "hint: for a wrong answer, give --expected, --against or --test");
    return false;
}

static bool check_first(Minifier *minifier, const Candidate *whole)
{
    enum { CANNOT_EXECUTE = 126, NOT_FOUND = 127 };
    Verdict verdict = judge(minifier, minifier->arena, whole);
    if (failed(minifier->diagnostics))
        return false;
    FOR_EACH (tensor, whole->expected)
        if (!verdict.kind && !safetensors_find(&verdict.answers, tensor->name))
            return refuse(minifier->diagnostics, (Location){minifier->options->stored_results},
                          "the model has no result or node '%s'", tensor->name);
    if (!verdict.kind)
        return refuse_for_no_failure(minifier, &verdict);
    if (verdict.kind == FAILURE_TEST && (verdict.status == CANNOT_EXECUTE || verdict.status == NOT_FOUND))
        return refuse_usage(minifier->diagnostics, "--test cannot be run: %s",
                            words_split(minifier->arena, verdict.message, '\n').items[0]);
    minifier->failure = verdict;
    if (verdict.kind == FAILURE_ANSWER && !minifier->reference.device)
        find_reference(minifier, whole);
    if (verdict.kind != FAILURE_COMPILE)
        minifier->targets =
            verdict.kind == FAILURE_ANSWER && shares_library(minifier) ? BOTH_TARGETS : minifier->subject.device;
    return true;
}

/* ---- The search ---- */

static void adopt(Search *search, NodeFate *fates, Arena *arena)
{
    Minifier *minifier = search->minifier;
    if (search->best_arena)
        arena_destroy(search->best_arena);
    search->best_arena = arena;
    search->fates = fates;
    search->kept = (IntList){0};
    for (int k = 0; k < search->count; k++)
        if (fates[k] == NODE_KEPT)
            PUSH(minifier->arena, search->kept, k);
    progress_enter(minifier->progress, arena_format(minifier->arena, "shrinking: %d nodes left", search->kept.count),
                   0);
}

static bool is_new(Search *search, const NodeFate *fates)
{
    Digest digest = digest_bytes((Digest){0}, (Bytes){(const unsigned char *)fates, search->count * sizeof *fates});
    void **slot = map_slot(search->minifier->arena, &search->tried, &digest, sizeof digest);
    return !*slot && (*slot = search);
}

/* Takes over the arena. Returns whether the graph still fails, and so is the best one now. */
static bool attempt(Search *search, Arena *arena, NodeFate *fates, bool lean)
{
    Minifier *minifier = search->minifier;
    Candidate candidate = make_candidate(minifier, arena, fates, lean);
    bool is_smaller = lean ? candidate.inputs.count < search->best.inputs.count
                           : candidate.model.graph.nodes.count < search->kept.count && is_new(search, fates);
    Verdict verdict = is_smaller && !failed(minifier->diagnostics) ? judge(minifier, arena, &candidate) : (Verdict){0};
    if (!is_same_failure(arena, &verdict, &minifier->failure)) {
        arena_destroy(arena);
        return false;
    }
    /* A command's first error stays the one to look for. */
    if (verdict.kind == FAILURE_ANSWER || verdict.kind == FAILURE_TEST)
        minifier->failure = verdict;
    search->best = candidate;
    adopt(search, fates, arena);
    return true;
}

/* Gives the fate to the kept nodes from the `first` to before the `end`. */
static bool attempt_range(Search *search, int first, int end, NodeFate fate)
{
    Arena *arena = arena_create();
    NodeFate *fates = COPY_ARRAY(arena, NodeFate, search->fates, search->count);
    for (int k = first; k < end && k < search->kept.count; k++)
        fates[search->kept.items[k]] = fate;
    return attempt(search, arena, fates, false);
}

static void keep_only_ancestors(Search *search)
{
    const Minifier *minifier = search->minifier;
    const NamedValue *wrong = find_value(minifier, minifier->failure.wrong_value);
    if (!wrong || wrong->node < 0)
        return;
    Arena *arena = arena_create();
    NodeFate *fates = COPY_ARRAY(arena, NodeFate, search->fates, search->count);
    bool *feeds = NEW_ARRAY(arena, bool, search->count);
    feeds[wrong->node] = true;
    for (int k = search->count - 1; k >= 0; k--) {
        if (!feeds[k])
            fates[k] = NODE_CUT;
        FOR_EACH (number, minifier->uses[k])
            if (fates[k] != NODE_CUT && minifier->values.items[*number]->node >= 0)
                feeds[minifier->values.items[*number]->node] = true;
    }
    attempt(search, arena, fates, false);
}

static void end_early(Search *search)
{
    for (int passing = 0; passing + 1 < search->kept.count;) {
        int middle = (passing + search->kept.count) / 2;
        if (!attempt_range(search, middle, search->kept.count, NODE_CUT))
            passing = middle;
    }
}

static void start_late(Search *search)
{
    for (int length = 1; length < search->kept.count; length *= 2)
        if (attempt_range(search, 0, search->kept.count - length, NODE_CUT))
            return;
}

/* From the end, so that taking out one run does not move those that are still to be tried. */
static void thin_out(Search *search)
{
    bool may_bypass = !search->minifier->only_stored; /* it changes the values that follow */
    for (int length = search->kept.count / 2; length >= 1; length /= 2)
        for (int end = search->kept.count; end > 0; end -= length) {
            int first = end > length ? end - length : 0;
            if (first == 0 && end >= search->kept.count)
                break;
            if (!attempt_range(search, first, end, NODE_CUT) && may_bypass)
                attempt_range(search, first, end, NODE_BYPASSED);
        }
}

static void shrink(Search *search)
{
    Minifier *minifier = search->minifier;
    if (minifier->only_stored)
        learn_contents(minifier, search->count);
    keep_only_ancestors(search);
    end_early(search);
    if (!minifier->only_stored && search->kept.count > 1) {
        /* The last node is the suspect, and nothing needs its result. */
        int before = LAST(search->kept);
        if (minifier->values.count && !LAST(minifier->values)->note)
            learn_types(minifier, before);
        learn_contents(minifier, before);
        search->tried = (Map){0};
    }
    start_late(search);
    for (int earlier = 0; search->kept.count != earlier;) {
        earlier = search->kept.count;
        keep_only_ancestors(search);
        thin_out(search);
    }
    Arena *arena = arena_create();
    attempt(search, arena, COPY_ARRAY(arena, NodeFate, search->fates, search->count), true);
}

static bool prepare(Minifier *minifier)
{
    const Options *options = minifier->options;
    if (!strcmp(options->output, "-"))
        return refuse_usage(minifier->diagnostics, "minify writes several files, so -o needs a path");
    if (!choose_targets(minifier->arena, options, false, &(TargetList){0}, minifier->diagnostics) ||
        !(minifier->model = pipeline_read(minifier->arena, options, minifier->diagnostics)))
        return false;
    index_values(minifier);
    return choose_setups(minifier) && outputs_spare_inputs(minifier) && read_values(minifier) && open_folder(minifier);
}

bool minify(Arena *arena, const Options *options, Text *summary, Diagnostics *diagnostics)
{
    Minifier minifier = {arena, options, diagnostics};
    if (!prepare(&minifier))
        return false;
    minifier.progress = progress_start(arena);
    Search search = {&minifier, minifier.model->graph.nodes.count};
    adopt(&search, NEW_ARRAY(arena, NodeFate, search.count), NULL);
    learn_types(&minifier, search.count);
    search.best = whole_candidate(&minifier);
    if (check_first(&minifier, &search.best))
        shrink(&search);
    progress_stop(minifier.progress);
    bool done = !failed(diagnostics) && write_reproducer(&minifier, &search.best, summary);
    if (search.best_arena)
        arena_destroy(search.best_arena);
    return done;
}
