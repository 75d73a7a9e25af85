/* Tries one parameter after another, and keeps each value that makes the whole model faster. A candidate goes through
 * the same pipeline and tuning file as a user's build, and one that changes nothing in the library is not timed. */
#include "cmd/tune/tune.h"

#include <math.h>
#include <string.h>

#include "cmd/driver/pipeline.h"
#include "cmd/driver/tuning_file.h"
#include "cmd/library/generate.h"
#include "cmd/tune/gpu_timing.h"
#include "lib/base/file.h"
#include "lib/base/temporary.h"

static const double least_gain = 0.02; /* a smaller one may be noise */

typedef struct {
    Arena *arena;
    const Options *options;
    Diagnostics *diagnostics;
    const char *architecture;
    Cuda *cuda;
    Map libraries; /* the contents of those that were timed */
    Tuning best;
    double best_seconds;
} Search;

static bool compile_candidate(Arena *scratch, const Search *search, const char *library, const char *tuning)
{
    Options options = *search->options;
    options.command = COMMAND_COMPILE;
    options.output = library;
    options.targets = options.tunings = (StringList){0};
    PUSH(scratch, options.targets, "cuda");
    PUSH(scratch, options.tunings, tuning);
    options.weight_storage = "external"; /* which keeps the libraries small enough to remember */
    options.prints = "drop";
    options.no_cache = true;
    return pipeline_compile(scratch, &options, search->diagnostics);
}

static bool bind_inputs(Arena *scratch, const Search *search, const Library *library, Invocation *invocation)
{
    StoredTensorList generated = {0};
    if (search->options->example)
        return invocation_read(scratch, library, search->options->example, invocation, search->diagnostics);
    return generate_inputs(scratch, library, (StringList){0}, &generated, search->diagnostics) &&
           invocation_bind(scratch, library, &generated, search->options->operand, invocation, search->diagnostics);
}

/* Leaves `seconds` alone when the library is one that was timed before. */
static bool time_candidate(Arena *scratch, Search *search, const Tuning *candidate, double *seconds)
{
    Diagnostics *diagnostics = search->diagnostics;
    /* Each candidate needs a path of its own, since a library is never unloaded. */
    const char *folder = scratch_folder(scratch, diagnostics);
    if (!folder)
        return false;
    const char *path = arena_format(scratch, "%s/model.so", folder), *file = path_beside(scratch, path, "tuning");
    const char *text = tuning_text(scratch, search->architecture, candidate);
    Bytes contents;
    if (!file_write(scratch, file, text, strlen(text), diagnostics) ||
        !compile_candidate(scratch, search, path, file) || !file_map(scratch, path, &contents, diagnostics))
        return false;
    void **timed = map_slot(search->arena, &search->libraries, contents.bytes, contents.length);
    if (*timed)
        return true;
    *timed = search;
    /* By name, or a card that cannot run sm_90a would time the variant beside it. */
    Options loading = {.operand = path, .device = "cuda", .variant = search->architecture};
    const Library *library = library_start(scratch, &loading, diagnostics);
    Invocation invocation;
    return library && bind_inputs(scratch, search, library, &invocation) &&
           gpu_time(scratch, search->cuda, &invocation, search->options, seconds, diagnostics);
}

static bool consider(Search *search, const Tuning *candidate, const char *label)
{
    Arena *scratch = arena_create();
    double seconds = NAN;
    bool done = time_candidate(scratch, search, candidate, &seconds);
    arena_destroy(scratch);
    if (!done) {
        explain(search->diagnostics, "while trying %s", label);
        return false;
    }
    bool is_better = seconds < search->best_seconds * (1 - least_gain);
    if (!isnan(seconds))
        fprintf(stderr, "%12.1f us  %s%s\n", seconds * 1e6, label, is_better ? " (best so far)" : "");
    if (is_better) {
        search->best = *candidate;
        search->best_seconds = seconds;
    }
    return true;
}

static bool try_value(Search *search, int tunable, int value)
{
    Tuning candidate = search->best;
    candidate.values[tunable] = value;
    return consider(search, &candidate, arena_format(search->arena, "%s = %d", tunable_name(tunable), value));
}

bool tune_model(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    if (options->architectures.count != 1)
        return refuse_usage(diagnostics, "a tuning is for one architecture, so 'fxc tune' takes one --arch");
    Search search = {arena, options, diagnostics, options->architectures.items[0], .best_seconds = INFINITY};
    int multiprocessors = 0;
    /* Reading the model also refuses an output that is one of its files. */
    if (!pipeline_read(arena, options, diagnostics) ||
        !output_spares(options->output, options->example, "the inputs", diagnostics))
        return false;
    OutputFile *output = output_open(arena, options->output, diagnostics);
    search.cuda = output ? gpu_open(arena, &multiprocessors, diagnostics) : NULL;
    if (!search.cuda || !consider(&search, &(Tuning){0}, "the built-in parameters") ||
        !try_value(&search, TUNABLE_MULTIPROCESSORS, multiprocessors))
        return false;
    for (int tunable = 0; tunable < TUNABLE_COUNT; tunable++)
        for (const int *choice = tunable_choices(tunable); *choice; choice++)
            if (!try_value(&search, tunable, *choice))
                return false;
    fputs(tuning_text(arena, search.architecture, &search.best), output->stream);
    return output_commit(output, diagnostics);
}
