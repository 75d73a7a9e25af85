#include <stdio.h>
#include <stdlib.h>

#include "cmd/bench/profile.h"
#include "cmd/driver/process.h"
#include "cmd/library/generate.h"
#include "cmd/library/invocation.h"
#include "cmd/library/tensors.h"
#include "cmd/options/commands.h"
#include "lib/base/file.h"
#include "lib/base/quoting.h"

enum { FEWEST_RUNS = 3, MOST_RUNS = 1000000 };

typedef LIST(double) Samples;

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double quantile(Samples sorted, double fraction)
{
    double position = fraction * (sorted.count - 1);
    int below = (int)position, above = below + (below + 1 < sorted.count);
    return sorted.items[below] + (position - below) * (sorted.items[above] - sorted.items[below]);
}

static bool has_enough(const Options *options, int runs, double elapsed)
{
    if (options->runs)
        return runs == options->runs;
    return runs == MOST_RUNS || (runs >= FEWEST_RUNS && elapsed >= options->seconds);
}

static bool measure(Arena *arena, const Options *options, const Invocation *invocation, Profile *profile,
                    Diagnostics *diagnostics)
{
    for (int k = 0; k < options->warmup; k++)
        if (!invocation_run(invocation, diagnostics))
            return false;
    Samples times = {0};
    double start = seconds_now();
    do {
        double before = seconds_now();
        if (!invocation_run(invocation, diagnostics))
            return false;
        PUSH(arena, times, (seconds_now() - before) * 1e3);
    } while (!has_enough(options, times.count, seconds_now() - start));
    qsort(times.items, (size_t)times.count, sizeof(double), ascending);

    FOR_EACH (input, invocation->inputs)
        print_plainly(stdout, "  %s: %s\n", input->name, tensor_type_text(arena, input));
    printf("  median %.4f ms over %d runs (fastest %.4f, middle half %.4f to %.4f, slowest %.4f)\n",
           quantile(times, 0.5), times.count, times.items[0], quantile(times, 0.25), quantile(times, 0.75),
           LAST(times));
    Text table = {arena}; /* from runs of their own, so that observing does not slow those above */
    if (profile && !profile_runs(profile, invocation, times.count, &table, diagnostics))
        return false;
    fputs(text_string(&table), stdout);
    return true;
}

/* NULL when there is to be no profile. */
static const char *trace_path(Arena *arena, const Options *options)
{
    if (options->trace_path || !(options->profile || options->lists_all))
        return options->trace_path;
    return path_with_extension(arena, path_base_name(options->operand), ".trace.json");
}

static bool trace_spares_inputs(Arena *arena, const char *trace, const Options *options, Diagnostics *diagnostics)
{
    FOR_EACH (input, options->inputs)
        if (!output_spares(trace, *input, "the input", diagnostics))
            return false;
    return (options->trace_path || output_is_plain(trace, diagnostics)) &&
           output_spares_library(arena, trace, options, diagnostics);
}

void command_bench(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    if (options->inputs.count && options->bench_sizes.count) {
        refuse_usage(diagnostics, "--size shapes generated inputs, so it cannot go with --input");
        return;
    }
    double start = seconds_now();
    const Library *library = library_start(arena, options, diagnostics);
    if (!library)
        return;
    print_plainly(stdout, "%s: variant %s, loaded in %.1f ms\n", library->path,
                  library->api->model_variant(library->model), (seconds_now() - start) * 1e3);

    const char *trace = trace_path(arena, options);
    Profile *profile = NULL;
    if (trace && (!trace_spares_inputs(arena, trace, options, diagnostics) ||
                  !(profile = profile_create(arena, library, options, diagnostics))))
        return;
    Invocation invocation;
    FOR_EACH (path, options->inputs) {
        print_plainly(stdout, "%s\n", *path);
        if (!invocation_read(arena, library, *path, &invocation, diagnostics) ||
            !measure(arena, options, &invocation, profile, diagnostics))
            return;
    }
    StoredTensorList generated = {0};
    if (!options->inputs.count && generate_inputs(arena, library, options->bench_sizes, &generated, diagnostics) &&
        invocation_bind(arena, library, &generated, library->path, &invocation, diagnostics)) {
        printf("generated inputs\n");
        measure(arena, options, &invocation, profile, diagnostics);
    }
    if (profile && !failed(diagnostics) && profile_write_trace(profile, trace, diagnostics))
        print_plainly(stdout, "wrote %s, which Perfetto opens\n", trace);
}
