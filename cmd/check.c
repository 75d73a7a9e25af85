#include <stdio.h>

#include "cmd/library/calls.h"
#include "cmd/library/compare.h"
#include "cmd/options/commands.h"
#include "lib/base/quoting.h"

static void check_tensor(Arena *arena, const Options *options, const StoredTensor *got, const StoredTensor *expected,
                         const char *path, Diagnostics *diagnostics)
{
    Text summary = {arena};
    if (is_left_out(options, got, expected))
        print_plainly(stdout, "%s: %s is no float, so it was not compared (ignore-non-float%s)\n", path, got->name,
                      option_origin(arena, options, OPTION_ROW_ignore_non_float));
    else if (tensors_agree(got, expected, options_tolerance(arena, options, expected->dtype), &summary))
        print_plainly(stdout, "%s: %s %s\n", path, got->name, text_string(&summary));
    else
        refuse(diagnostics, (Location){path}, "%s %s", got->name, text_string(&summary));
}

/* A difference does not stop the later runs, so that one command shows them all. */
static bool check_results(Arena *arena, const Options *options, const StoredTensorList *results, const char *path,
                          Diagnostics *diagnostics)
{
    StoredTensorList expected = {0};
    if (!safetensors_read(arena, path, &expected, diagnostics))
        return false;
    if (!expected.count && results->count)
        return refuse(diagnostics, (Location){path}, "the file holds no tensor to compare with");
    FOR_EACH (result, *results) {
        const StoredTensor *wanted = safetensors_find(&expected, result->name);
        if (wanted)
            check_tensor(arena, options, result, wanted, path, diagnostics);
        else
            print_plainly(stdout, "%s: %s is not in the file, so it was not compared\n", path, result->name);
    }
    FOR_EACH (wanted, expected)
        if (!safetensors_find(results, wanted->name))
            refuse(diagnostics, (Location){path}, "the model has no result '%s'", wanted->name);
    return true;
}

void command_check(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    run_input_files(arena, options, OPTION_ROW_expected, check_results, diagnostics);
}
