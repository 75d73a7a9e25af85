/* The C file of a model: its weights, its code, and each entry point with the tables of its variants. */
#include <inttypes.h>

#include "codegen/artifact/variant.h"

/* ---- Weights ---- */

static void define_weight_data(const Package *package, WeightsPlace place, Text *text, Text *library)
{
    Arena *arena = text->arena;
    uint64_t bytes = weights_file_bytes(&package->weights);
    const char *file = package->weights.name;
    if (!bytes)
        return;
    if (place == WEIGHTS_EXTERNAL) {
        text_format(library, "    .weights_file = %s,\n", c_string(arena, file));
        text_format(library, "    .graph = \"%s\",\n    .build = \"%s\",\n", package->weights.graph,
                    package->weights.build);
        if (package->is_static)
            text_append(library, "    .is_static = 1,\n");
        return;
    }
    if (place == WEIGHTS_APART)
        text_append(text, "HIDDEN extern const unsigned char " WEIGHTS_SYMBOL "[];\n\n");
    else if (place == WEIGHTS_INCLUDED)
        define_data(text, "unsigned char", WEIGHTS_SYMBOL, ".lrodata, \\\"a\\\"", include_directive(arena, file));
    else
        define_data(text, "unsigned char", WEIGHTS_SYMBOL, WEIGHTS_SECTION ", \\\"a\\\"", ".balign 4096");
    text_format(library, "    .embedded = " WEIGHTS_SYMBOL ",\n    .embedded_bytes = %" PRIu64 ",\n", bytes);
}

/* ---- Variants ---- */

/* Variants whose expressions live in one arena, and so must take turns. */
typedef struct {
    const Package *package;
    LIST(VariantSource *) variants;
} VariantGroup;

static Bytes copy_bytes(Arena *arena, Bytes bytes)
{
    return (Bytes){COPY_ARRAY(arena, unsigned char, bytes.bytes, bytes.length), bytes.length};
}

/* Building the tables takes several times their size, so only the results are kept. */
static void define_compactly(const Package *package, VariantSource *variant)
{
    Arena *arena = variant->source.text.arena, *scratch = arena_create();
    VariantSource draft = *variant;
    draft.source = (Source){{scratch}, .is_readable = variant->source.is_readable};
    variant_define(package, &draft);
    text_append(&variant->source.text, text_string(&draft.source.text));
    FOR_EACH (file, draft.source.included)
        PUSH(arena, variant->source.included,
             (NamedFile){arena_string(arena, file->name), copy_bytes(arena, file->contents)});
    variant->description = copy_bytes(arena, draft.description);
    variant->unsolved = draft.unsolved;
    arena_destroy(scratch);
}

static void define_group(void *context, int worker)
{
    (void)worker;
    const VariantGroup *group = context;
    FOR_EACH (variant, group->variants)
        define_compactly(group->package, *variant);
}

static void define_side_by_side(Arena *arena, const Package *package, VariantSource *variants, int count)
{
    TaskList tasks = {0};
    Map groups = {0};
    for (int i = 0; i < count; i++) {
        const Arena *shared = sym_table_arena(variants[i].program->graph->table);
        VariantGroup **group = (VariantGroup **)map_slot(arena, &groups, &shared, sizeof shared);
        if (!*group) {
            *group = COPY_ARRAY(arena, VariantGroup, &(VariantGroup){package}, 1);
            PUSH(arena, tasks, (Task){define_group, *group, variants[i].program->run.count});
        }
        PUSH(arena, (*group)->variants, &variants[i]);
    }
    tasks_run(tasks, package->artifact->threads, NULL);
}

/* By entry point, and then by target. NULL after an error. */
static VariantSource *define_variants(Package *package, Source *source)
{
    Arena *arena = source->text.arena;
    int targets = package->artifact->variant_count, count = package->entries.count * targets;
    VariantSource *variants = NEW_ARRAY(arena, VariantSource, count);
    for (int i = 0; i < targets; i++) {
        Module *module = NEW(arena, Module);
        if (!module_define(package, source, i, module))
            return NULL;
        const Recipes *recipes = recipes_find(arena, package, i);
        FOR_EACH (entry, package->entries)
            variants[entry->index * targets + i] =
                (VariantSource){entry->given->programs[i],
                                entry,
                                &recipes[entry->index],
                                module,
                                arena_format(arena, "entry_%d_variant_%d", entry->index, i),
                                {{*arena_create_within(arena)}, .is_readable = source->is_readable}};
    }
    define_side_by_side(arena, package, variants, count);
    for (int i = 0; i < count; i++) {
        if (variant_check(package, &variants[i]))
            continue;
        if (package->entries.count > 1)
            explain(package->diagnostics, "in the model '%s'", variants[i].entry->given->name);
        return NULL;
    }
    return variants;
}

/* ---- The whole file ---- */

static void define_entry(const Package *package, const Entry *entry, const VariantSource *variants, States *states,
                         Source *source)
{
    Text *text = &source->text;
    Arena *arena = text->arena;
    const char *name = arena_format(arena, "entry_%d", entry->index), *title = c_comment(arena, entry->given->name);
    Table rows = table_create(source, NULL);
    Bytes *descriptions = NEW_ARRAY(arena, Bytes, package->artifact->variant_count);
    for (int i = 0; i < package->artifact->variant_count; i++) {
        const char *target = variants[i].program->target->name;
        text_format(text, "/* ---- \"%s\" on %s ---- */\n\n%s", title, target, text_string(&variants[i].source.text));
        FOR_EACH (file, variants[i].source.included)
            PUSH(arena, source->included, *file);
        table_add(&rows, target, "&%s", variants[i].name);
        descriptions[i] = variants[i].description;
    }
    text_format(text, "/* ---- The entry point \"%s\" ---- */\n\n", title);
    Text members = {arena};
    tensors_define(package, entry, states, source, &members);
    text_format(&members, "    .variants = %s,\n",
                table_define(source, &rows, "const PlanVariant *", arena_format(arena, "%s_variants", name)));
    define_included(source, "char", arena_format(arena, "%s_description", name),
                    (NamedFile){arena_format(arena, "%s.description.json", entry->identifier),
                                description_json(arena, package, entry, descriptions)});
    text_format(text, "static const FxcApi %s_api;\nstatic const PlanEntry %s = {\n", name, name);
    text_format(text,
                "    .name = %s,\n    .index = %d,\n    .api = &%s_api,\n%s    .description = %s_description,\n};\n\n",
                c_string(arena, entry->given->name), entry->index, name, text_string(&members), name);
}

static void define_symbols(const Package *package, Text *text)
{
    const char *first = package->entries.items[0].identifier;
    const char *alias =
        arena_format(text->arena, "__attribute__((alias(\"fxc_entry_%s\"), visibility(\"default\")))", first);
    FOR_EACH (entry, package->entries)
        text_format(text, "PLAN_DEFINE_ENTRY(fxc_entry_%s, entry_%d, library)\n", entry->identifier, entry->index);
    text_format(text, "\nFxcEntry fxc_entry %s;\n", alias);
    if (package->entries.count > 1)
        text_format(text, "FxcEntry fxc_entry_%s %s;\n", package->identifier, alias);
}

bool source_write(Package *package, const char *plan_header, WeightsPlace weights, Source *source)
{
    Text *text = &source->text;
    text_format(text, "#include \"%s\"\n\n", plan_header);
    text_format(text, "#if FXC_PLAN_VERSION != %d\n#error \"this runtime is from another release of fxc\"\n#endif\n\n",
                FXC_PLAN_VERSION);
    text_append(text, "#define HIDDEN __attribute__((visibility(\"hidden\")))\n\n");

    Text library = {text->arena};
    weight_tables_define(package, weights, source, &library);
    define_weight_data(package, weights, text, &library);
    const VariantSource *variants = define_variants(package, source);
    if (!variants)
        return false;
    int variant_count = package->artifact->variant_count;
    States states = {table_create(source, NULL)};
    Table entries = table_create(source, NULL);
    FOR_EACH (entry, package->entries) {
        define_entry(package, entry, variants, &states, source);
        variants += variant_count;
        table_add(&entries, entry->given->name, "&entry_%d", entry->index);
    }

    text_append(text, "/* ---- The library ---- */\n\n");
    text_format(&library, "    .entries = %s,\n    .entry_count = %d,\n    .variant_count = %d,\n",
                table_define(source, &entries, "const PlanEntry *", "entries"), entries.count, variant_count);
    text_format(&library, "    .state_weights = %s,\n    .state_count = %d,\n",
                table_define(source, &states.weights, "int32_t", "state_weights"), states.weights.count);
    text_format(text, "static const PlanLibrary library = {\n%s};\n\n", text_string(&library));
    define_symbols(package, text);
    return true;
}
