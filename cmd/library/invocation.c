#include "cmd/library/invocation.h"

#include <string.h>

#include "cmd/library/tensors.h"
#include "lib/base/words.h"

static bool check_names(Arena *arena, const FxcApi *api, const StoredTensorList *given, const char *source,
                        Diagnostics *diagnostics)
{
    StringList names = {0}, missing = {0}, signature = {0};
    for (int k = 0; k < api->tensor_count(FXC_INPUT); k++) {
        const FxcTensorInfo *info = api->tensor_info(FXC_INPUT, k);
        PUSH(arena, names, info->name);
        PUSH(arena, signature, arena_format(arena, "%s: %s", info->name, declared_type_text(arena, info)));
        if (!safetensors_find(given, info->name)) {
            PUSH(arena, missing, info->name);
            refuse(diagnostics, (Location){source}, "input '%s' is missing", info->name);
        }
    }
    bool matches = !missing.count;
    FOR_EACH (tensor, *given) {
        if (words_contain(names, tensor->name))
            continue;
        matches = refuse(diagnostics, (Location){source}, "the model has no input '%s'", tensor->name);
        const char *nearest = words_nearest(arena, missing, tensor->name);
        if (nearest)
            explain(diagnostics, "did you mean '%s'?", nearest);
    }
    if (!matches)
        explain(diagnostics, "the model takes (%s)", words_join(arena, signature, ", "));
    return matches;
}

static bool check_allocated(Arena *arena, const StoredTensor *tensor, const char *source, Diagnostics *diagnostics)
{
    return tensor->data || report(diagnostics, STATUS_FAULT, (Location){source}, "not enough memory for '%s': %s",
                                  tensor->name, tensor_type_text(arena, tensor));
}

bool invocation_bind(Arena *arena, const Library *library, const StoredTensorList *given, const char *source,
                     Invocation *invocation, Diagnostics *diagnostics)
{
    const FxcApi *api = library->api;
    if (!check_names(arena, api, given, source, diagnostics))
        return false;
    int count = api->tensor_count(FXC_INPUT);
    *invocation = (Invocation){library, source, .arguments = NEW_ARRAY(arena, FxcTensor, count)};
    for (int k = 0; k < count; k++) {
        /* A file's tensors are read-only, and need not be aligned. */
        const StoredTensor *stored = safetensors_find(given, api->tensor_info(FXC_INPUT, k)->name);
        StoredTensor copy = tensor_allocate(arena, stored->name, stored->dtype, stored->rank, stored->sizes);
        if (!check_allocated(arena, &copy, source, diagnostics))
            return false;
        if (copy.bytes)
            memcpy((void *)copy.data, stored->data, copy.bytes);
        PUSH(arena, invocation->inputs, copy);
        invocation->arguments[k] = api_tensor_of(&copy);
    }
    return true;
}

bool invocation_read(Arena *arena, const Library *library, const char *path, Invocation *invocation,
                     Diagnostics *diagnostics)
{
    StoredTensorList given = {0};
    return (!path || safetensors_read(arena, path, &given, diagnostics)) &&
           invocation_bind(arena, library, &given, path ? path : library->path, invocation, diagnostics);
}

bool invocation_run(const Invocation *invocation, Diagnostics *diagnostics)
{
    const Library *library = invocation->library;
    FxcError error;
    FxcStatus status =
        library->api->run(library->instance, invocation->arguments, invocation->inputs.count, NULL, 0, NULL, &error);
    if (status == FXC_OK)
        status = library->api->synchronize(library->instance, &error);
    return library_succeeded(status, &error, invocation->source, diagnostics);
}

static bool fetch_output(Arena *arena, const Invocation *invocation, int index, StoredTensor *result,
                         Diagnostics *diagnostics)
{
    const FxcApi *api = invocation->library->api;
    FxcInstance *instance = invocation->library->instance;
    FxcError error;
    FxcTensor output;
    if (!library_succeeded(api->get_output(instance, index, &output, &error), &error, invocation->source, diagnostics))
        return false;
    const char *name = api->tensor_info(FXC_OUTPUT, index)->name;
    *result = tensor_allocate(arena, name, dtype_of_api_type(output.dtype), output.ndim, output.shape);
    FxcTensor destination = api_tensor_of(result);
    return check_allocated(arena, result, invocation->source, diagnostics) &&
           library_succeeded(api->copy_output(instance, index, &destination, &error), &error, invocation->source,
                             diagnostics);
}

bool invocation_results(Arena *arena, const Invocation *invocation, StoredTensorList *results, Diagnostics *diagnostics)
{
    const FxcApi *api = invocation->library->api;
    for (int k = 0; k < api->tensor_count(FXC_OUTPUT); k++) {
        StoredTensor output;
        if (!fetch_output(arena, invocation, k, &output, diagnostics))
            return false;
        PUSH(arena, *results, output);
    }
    for (int k = 0; k < invocation->inputs.count; k++) {
        const StoredTensor *input = &invocation->inputs.items[k];
        if (!(api->tensor_info(FXC_INPUT, k)->flags & FXC_TENSOR_MUTATED))
            continue;
        if (safetensors_find(results, input->name))
            return refuse(diagnostics, (Location){invocation->library->path},
                          "the mutated input '%s' has the name of an output; rename it in the model", input->name);
        PUSH(arena, *results, *input);
    }
    return true;
}
