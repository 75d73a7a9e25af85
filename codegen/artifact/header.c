/* The header of one model: the public API in full, so that it stands alone, and then what is the model's own. */
#include "codegen/artifact/artifact.h"
#include "codegen/artifact/embedded.h"

static void describe_tensor(Text *text, const char *role, int index, const char *name, const char *type,
                            const char *remark)
{
    const char *line = arena_format(text->arena, "%-6s %-3d %s: %s%s", role, index, name, type, remark);
    text_format(text, " *   %s\n", c_comment(text->arena, line));
}

static void describe_tensors(const Entry *entry, Text *text)
{
    Arena *arena = text->arena;
    const Graph *graph = entry->graph;
    int index = 0;
    FOR_EACH (input, graph->inputs)
        describe_tensor(text, "input", index++, input->name,
                        input->scalar ? "i64[]" : type_string(arena, INTERFACE_DTYPE(input), INTERFACE_SHAPE(input)),
                        input->scalar   ? ", in host memory"
                        : input->update ? ", written"
                                        : "");
    index = 0;
    FOR_EACH (output, graph->outputs) {
        const char *name = output->label ? arena_format(arena, "%s (%s)", output->label, output->name) : output->name;
        describe_tensor(text, "output", index++, name,
                        type_string(arena, INTERFACE_DTYPE(output), INTERFACE_SHAPE(output)), "");
    }
    index = 0;
    FOR_EACH (weight, graph->weights)
        if (weight->update)
            describe_tensor(text, "state", index++, entry->weight_keys[weight - graph->weights.items],
                            type_string(arena, weight->source->dtype, weight->source->shape), "");
}

static void declare_function(Text *text, const char *identifier)
{
    text_format(text, "#ifdef __cplusplus\nextern \"C\"\n#endif\nconst FxcApi *fxc_entry_%s(uint32_t version);\n\n",
                identifier);
}

/* Labels that come out as one macro, such as "a.b" and "A_b", get none: it could be taken for either. */
static void define_output_indices(const Entry *entry, const char *capitals, Text *text)
{
    Arena *arena = text->arena;
    int count = entry->graph->outputs.count;
    const char **words = NEW_ARRAY(arena, const char *, count);
    Map places = {0};
    for (int k = 0; k < count; k++) {
        const char *label = entry->graph->outputs.items[k].label;
        if (!label)
            continue;
        words[k] = c_capitals(arena, c_identifier(arena, label));
        const char ***first = (const char ***)map_slot_string(arena, &places, words[k]);
        if (*first)
            **first = words[k] = NULL;
        else
            *first = &words[k];
    }
    for (int k = 0; k < count; k++)
        if (words[k])
            text_format(text, "#define FXC_%s_OUTPUT_INDEX_%s %d\n", capitals, words[k], k);
}

static void declare_entry(const Entry *entry, Text *text)
{
    const char *capitals = c_capitals(text->arena, entry->identifier);
    int states = 0;
    FOR_EACH (weight, entry->graph->weights)
        states += weight->update != NULL;
    text_format(text, "#define FXC_%s_INPUT_COUNT %d\n", capitals, entry->graph->inputs.count);
    text_format(text, "#define FXC_%s_OUTPUT_COUNT %d\n", capitals, entry->graph->outputs.count);
    define_output_indices(entry, capitals, text);
    text_format(text, "#define FXC_%s_STATE_COUNT %d\n\n", capitals, states);
    declare_function(text, entry->identifier);
}

Text header_text(const Package *package)
{
    Arena *arena = package->arena;
    const char *name = package->identifier;
    bool has_several = package->entries.count > 1;
    Text text = {arena};
    text_format(&text, HEADER_MARK " for the model \"%s\". Start from fxc_entry_%s(FXC_API_VERSION).\n", name, name);
    FOR_EACH (entry, package->entries) {
        text_append(&text, " *\n");
        if (has_several)
            text_format(&text, " * The entry point \"%s\", from fxc_entry_%s:\n", c_comment(arena, entry->given->name),
                        entry->identifier);
        describe_tensors(entry, &text);
    }
    text_append(&text, " */\n\n");

    Bytes api = embedded_source("include/fxc.h");
    text_append_bytes(&text, api.bytes, api.length);

    text_format(&text, "\n#ifndef FXC_MODEL_%s_H\n#define FXC_MODEL_%s_H\n\n", name, name);
    if (has_several)
        declare_function(&text, name);
    FOR_EACH (entry, package->entries)
        declare_entry(entry, &text);
    text_append(&text, "#endif\n");
    return text;
}
