#include "cmd/library/invocation.h"
#include "cmd/options/commands.h"
#include "lib/base/file.h"

static bool write_results(Arena *arena, const Options *options, const StoredTensorList *results, const char *path,
                          Diagnostics *diagnostics)
{
    (void)options;
    return safetensors_write(arena, path, results, diagnostics);
}

void command_run(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    for (int k = 0; k < options->results.count; k++) {
        const char *output = options->results.items[k];
        const char *input = k < options->inputs.count ? options->inputs.items[k] : NULL;
        if (!output_spares(output, input, "the input", diagnostics) ||
            !output_spares_library(arena, output, options, diagnostics))
            return;
    }
    run_input_files(arena, options, options->results, "--output", write_results, diagnostics);
}
