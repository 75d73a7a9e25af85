#include "cmd/inspect/report.h"

#include <inttypes.h>

#include "cmd/library/description.h"
#include "cmd/library/tensors.h"
#include "codegen/report/kernel_report.h"
#include "lib/base/quoting.h"

static const char *bytes_member(Arena *arena, const Tree *object, const char *key)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)integer_member(object, key);
    int unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    return arena_format(arena, "%.*f %s", unit > 0, amount, units[unit]);
}

static void describe_tensors(Text *text, const FxcApi *api, FxcRole role, const char *heading)
{
    text_format(text, "%s:%s\n", heading, api->tensor_count(role) ? "" : " none");
    for (int k = 0; k < api->tensor_count(role); k++) {
        const FxcTensorInfo *info = api->tensor_info(role, k);
        const char *label = tensor_label(info);
        const char *name =
            label ? arena_format(text->arena, "%s (%s)", as_printable(text->arena, label), info->name) : info->name;
        text_format(text, "  %s: %s%s%s%s\n", name, declared_type_text(text->arena, info),
                    role == FXC_INPUT && info->flags & FXC_TENSOR_MUTATED ? " (mutated)" : "",
                    info->flags & FXC_TENSOR_SCALAR ? " (an integer argument)" : "",
                    info->flags & FXC_TENSOR_LATE_SIZES ? " (sizes depend on data)" : "");
    }
}

static void describe_symbol(Text *text, const Tree *symbol)
{
    text_append(text, "  ");
    if (tree_is(tree_find(symbol, "minimum"), TREE_INTEGER))
        text_format(text, "%" PRId64 " <= ", integer_member(symbol, "minimum"));
    text_append(text, string_member(symbol, "name"));
    if (tree_is(tree_find(symbol, "maximum"), TREE_INTEGER))
        text_format(text, " <= %" PRId64, integer_member(symbol, "maximum"));
    if (*string_member(symbol, "definition"))
        text_format(text, ", which is %s\n", string_member(symbol, "definition"));
    else
        text_format(text, ", typically %" PRId64 "\n", integer_member(symbol, "typical"));
}

static void describe_guards(Text *text, const Tree *root)
{
    TreeList symbols = array_member(root, "symbols"), guards = array_member(root, "guards");
    text_format(text, "guards:%s\n", symbols.count || guards.count ? "" : " none but the inputs' types");
    FOR_EACH (symbol, symbols)
        describe_symbol(text, symbol);
    FOR_EACH (guard, guards)
        if (tree_text(guard))
            text_format(text, "  %s\n", guard->text);
}

static void describe_quantized(Text *text, TreeList weights)
{
    if (weights.count)
        text_append(text, "quantized:\n");
    FOR_EACH (weight, weights) {
        const Tree *error = tree_find(weight, "error");
        text_format(text, "  %s: %s as int%" PRId64 " in blocks of %" PRId64 " with %s scales, error %.2f%%\n",
                    as_printable(text->arena, string_member(weight, "name")), string_member(weight, "type"),
                    integer_member(weight, "bits"), integer_member(weight, "block"), string_member(weight, "scales"),
                    tree_is(error, TREE_REAL) ? 100 * error->real : 0);
    }
}

static void describe_kernel(Text *text, const KernelReport *kernel)
{
    enum { MOST_NODES = 8 };
    text_format(text, "    %s (%s)", kernel->name, kernel->form);
    StringList nodes = kernel_report_node_names(text->arena, kernel);
    for (int k = 0; k < nodes.count && k < MOST_NODES; k++)
        text_format(text, "%s%s", k ? ", " : ": ", nodes.items[k]);
    if (nodes.count > MOST_NODES)
        text_format(text, " and %d more", nodes.count - MOST_NODES);
    text_append(text, "\n");
}

static void describe_variant(Text *text, const Tree *variant)
{
    text_format(text, "variant %s (%s):\n", string_member(variant, "name"), string_member(variant, "device"));
    text_format(text, "  memory: %s of prepared weights", bytes_member(text->arena, variant, "prepared_bytes"));
    if (integer_member(variant, "shared_bytes"))
        text_format(text, ", of which earlier entry points hold %s",
                    bytes_member(text->arena, variant, "shared_bytes"));
    text_format(text, "; %s for each instance at the typical sizes\n",
                bytes_member(text->arena, variant, "arena_bytes"));
    text_format(text, "  waits: %s\n",
                integer_member(variant, "waits") ? "yes, a run reads a value back before it goes on" : "no");
    text_format(text, "  launches: %" PRId64 " in a run, %" PRId64 " at load; distinct kernels: %" PRId64 "\n",
                integer_member(variant, "launches"), integer_member(variant, "prepare_launches"),
                integer_member(variant, "distinct_kernels"));
    TreeList kernels = array_member(variant, "kernels");
    const char *heading = "  kernels of a run:\n";
    FOR_EACH (kernel, kernels) {
        KernelReport report = kernel_report_read(text->arena, kernel);
        if (report.at_load)
            continue;
        text_append(text, heading);
        heading = "";
        describe_kernel(text, &report);
    }
}

static bool describe_entry(Text *text, const Library *library, bool is_first, Diagnostics *diagnostics)
{
    const Tree *root = library_description(text->arena, library, diagnostics);
    if (!root)
        return false;
    bool has_several = library_entry_at(library, 1);
    const char *weights = arena_format(text->arena, "%s of %s weights", bytes_member(text->arena, root, "weight_bytes"),
                                       string_member(root, "weights"));
    if (is_first)
        text_format(text, "model: %s (C API version %u)\n", string_member(root, "name"), library->api->version);
    if (is_first && has_several)
        text_format(text, "memory: %s, for all entry points\n", weights);
    if (has_several)
        text_format(text, "\nentry point: %s\n", as_printable(text->arena, entry_name(library->api)));
    describe_tensors(text, library->api, FXC_INPUT, "inputs");
    describe_tensors(text, library->api, FXC_OUTPUT, "outputs");
    describe_tensors(text, library->api, FXC_STATE, "state");
    describe_guards(text, root);
    describe_quantized(text, array_member(root, "quantized"));
    text_format(text, "memory: %s%s%s of state for each instance\n", has_several ? "" : weights,
                has_several ? "" : "; ", bytes_member(text->arena, root, "state_bytes"));
    TreeList variants = array_member(root, "variants");
    FOR_EACH (variant, variants)
        describe_variant(text, variant);
    return true;
}

bool report_library(Text *text, const Library *library, bool is_whole, Diagnostics *diagnostics)
{
    Library entry = *library;
    for (int k = 0; entry.api; entry.api = is_whole ? library_entry_at(library, ++k) : NULL)
        if (!describe_entry(text, &entry, k == 0, diagnostics))
            return false;
    return true;
}
