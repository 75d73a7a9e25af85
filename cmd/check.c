#include <stdio.h>

#include "cmd/library/calls.h"
#include "cmd/library/compare.h"
#include "cmd/library/tensors.h"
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
static bool check_results(Arena *arena, const Options *options, const FxcApi *api, const StoredTensorList *results,
                          const char *path, Diagnostics *diagnostics)
{
    StoredTensorList expected = {0};
    if (!safetensors_read(arena, path, &expected, diagnostics))
        return false;
    if (!expected.count && results->count)
        return refuse(diagnostics, (Location){path}, "the file holds no tensor to compare with");
    bool *is_compared = NEW_ARRAY(arena, bool, expected.count);
    for (int k = 0; k < results->count; k++) {
        StoredTensor result = results->items[k];
        const char *label = k < api->tensor_count(FXC_OUTPUT) ? tensor_label(api->tensor_info(FXC_OUTPUT, k)) : NULL;
        /* A label that is also a result's name means that result. */
        const char *const names[] = {result.name, label && !safetensors_find(results, label) ? label : NULL};
        bool is_in_file = false;
        for (int i = 0; i < COUNT_OF(names); i++) {
            const StoredTensor *wanted = names[i] ? safetensors_find(&expected, names[i]) : NULL;
            if (!wanted)
                continue;
            result.name = names[i];
            check_tensor(arena, options, &result, wanted, path, diagnostics);
            is_in_file = is_compared[wanted - expected.items] = true;
        }
        if (!is_in_file)
            print_plainly(stdout, "%s: %s is not in the file, so it was not compared\n", path, result.name);
    }
    FOR_EACH (wanted, expected)
        if (!is_compared[wanted - expected.items])
            refuse(diagnostics, (Location){path}, "the model has no result '%s'", wanted->name);
    return true;
}

void command_check(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    run_input_files(arena, options, OPTION_ROW_expected, check_results, diagnostics);
}
