#include "cmd/library/calls.h"
#include "cmd/options/commands.h"
#include "lib/base/file.h"

static bool write_results(Arena *arena, const Options *options, const FxcApi *api, const StoredTensorList *results,
                          const char *path, Diagnostics *diagnostics)
{
    (void)options;
    (void)api;
    return safetensors_write(arena, path, results, diagnostics);
}

void command_run(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    FOR_EACH (output, options->results)
        if (!output_spares_library(arena, *output, options, diagnostics))
            return;
    run_input_files(arena, options, OPTION_ROW_results, write_results, diagnostics);
}
