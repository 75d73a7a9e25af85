/* The C file of a model: what its variants share, each variant's tables, and the entry points. */
#include <inttypes.h>

#include "codegen/artifact/variant.h"

static void include_text(const Package *package, Source *source, const char *name, const char *suffix, Bytes contents)
{
    const char *file = arena_format(source->text.arena, "%s.%s", package->identifier, suffix);
    define_included(source, "char", name, (NamedFile){file, contents});
}

/* ---- Inputs, outputs and state ---- */

static const char *list_of(Arena *arena, const char *type, Shape shape, const char *(*spell)(Arena *, Sym))
{
    if (!shape.rank)
        return "NULL";
    Text text = {arena};
    text_format(&text, "(%s const[]){", type);
    for (int d = 0; d < shape.rank; d++)
        text_format(&text, "%s%s", d ? ", " : "", spell(arena, shape.sizes[d]));
    text_append(&text, "}");
    return text_string(&text);
}

static const char *spell_constant(Arena *arena, Sym size)
{
    return c_integer(arena, sym_is_constant(size) ? size->value : -1);
}

static const char *spell_typical(Arena *arena, Sym size)
{
    return c_integer(arena, sym_typical(size));
}

static const char *spell_text(Arena *arena, Sym size)
{
    return c_string(arena, sym_string(size));
}

static void add_tensor(Table *table, const char *name, DType dtype, Shape shape, int64_t typical, const char *flags)
{
    Arena *arena = table->rows.arena;
    table_add(table, NULL, "{sizeof(FxcTensorInfo), %s, %s, %d,\n        %s, %s, %s, %s, %s}", c_string(arena, name),
              c_data_type(arena, plan_data_type(dtype)), shape.rank, list_of(arena, "int64_t", shape, spell_constant),
              list_of(arena, "int64_t", shape, spell_typical), list_of(arena, "const char *", shape, spell_text),
              c_integer(arena, typical), flags);
}

static void define_tensors(const Package *package, Source *source, Text *library)
{
    const Graph *graph = package->graph;
    const Table empty = table_create(source, NULL);
    Table inputs = empty, outputs = empty, states = empty, state_weights = empty;
    FOR_EACH (input, graph->inputs) {
        if (input->scalar)
            add_tensor(&inputs, input->name, DTYPE_I64, (Shape){0}, sym_typical(input->scalar), "FXC_TENSOR_SCALAR");
        else
            add_tensor(&inputs, input->name, input->value->dtype, input->value->shape, 0,
                       input->update ? "FXC_TENSOR_MUTATED" : "0");
    }
    FOR_EACH (output, graph->outputs)
        add_tensor(&outputs, output->name, output->value->dtype, output->value->shape, 0,
                   shape_is_late(output->value->shape) ? "FXC_TENSOR_LATE_SIZES" : "0");
    for (int k = 0; k < graph->weights.count; k++) {
        const NamedWeight *weight = &package->weights.sorted.items[package->weights.index_of[k]];
        if (!graph->weights.items[k].update)
            continue;
        add_tensor(&states, weight->name, weight->source->dtype, weight->source->shape, 0, "FXC_TENSOR_MUTATED");
        table_add(&state_weights, weight->name, "%d", weight->owner);
    }
    text_format(library, "    .tensors = {%s, ", table_define(source, &inputs, "FxcTensorInfo", "inputs"));
    text_format(library, "%s, ", table_define(source, &outputs, "FxcTensorInfo", "outputs"));
    text_format(library, "%s},\n", table_define(source, &states, "FxcTensorInfo", "states"));
    text_format(library, "    .tensor_counts = {%d, %d, %d},\n", inputs.count, outputs.count, states.count);
    text_format(library, "    .state_weights = %s,\n",
                table_define(source, &state_weights, "int32_t", "state_weights"));
}

static void define_input_orders(const Package *package, Source *source, Text *library)
{
    Table rows = table_create(source, NULL);
    bool is_needed = false;
    FOR_EACH (input, package->graph->inputs) {
        Text order = {package->arena};
        for (int d = 0; input->order && d < input->value->shape.rank; d++)
            text_format(&order, "%s%d", d ? ", " : "(const int32_t[]){", input->order[d]);
        table_add(&rows, input->name, "%s%s", text_string(&order), input->order ? "}" : "NULL");
        is_needed |= input->order != NULL;
    }
    if (is_needed)
        text_format(library, "    .input_orders = %s,\n",
                    table_define(source, &rows, "const int32_t *", "input_orders"));
}

/* ---- Weights ---- */

static void define_weight_tables(const Package *package, Source *source, Text *library)
{
    Table rows = table_create(source, &weight_type), names = table_create(source, &names_type);
    Table sizes = table_create(source, &int64_type);
    FOR_EACH (weight, package->weights.sorted) {
        PlanWeight row = {table_push_name(&names, weight->name),
                          plan_data_type(weight->source->dtype),
                          {sizes.count, weight->source->shape.rank},
                          weight->owner};
        table_push(&rows, &row);
        table_remark(&rows, weight->name);
        for (int d = 0; d < row.shape.count; d++)
            table_push(&sizes, &weight->sizes[d]);
        table_remark(&sizes, weight->name);
    }
    if (rows.count)
        text_append(&source->text, "/* name, type, shape, owner */\n");
    text_format(library, "    .weights = %s,\n", table_define(source, &rows, NULL, "weights"));
    text_format(library, "    .weight_names = %s,\n", table_define(source, &names, NULL, "weight_names"));
    text_format(library, "    .weight_sizes = %s,\n", table_define(source, &sizes, NULL, "weight_sizes"));
    text_format(library, "    .weight_count = %d,\n    .identity = \"%s\",\n", rows.count, package->weights.identity);
}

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
        return;
    }
    if (place == WEIGHTS_INCLUDED)
        define_data(text, "unsigned char", "embedded_weights", ".lrodata, \\\"a\\\"", include_directive(arena, file));
    else
        define_data(text, "unsigned char", "embedded_weights", WEIGHTS_SECTION ", \\\"a\\\"", ".balign 4096");
    text_format(library, "    .embedded = embedded_weights,\n    .embedded_bytes = %" PRIu64 ",\n", bytes);
}

/* ---- The whole file ---- */

/* Returns the members of PlanVariant that name the code, or NULL after an error. */
static const char *include_gpu_code(Package *package, Source *source, const Variant *variant, const char *name)
{
    Arena *arena = package->arena;
    const char *architecture = variant->program->target->name;
    const char *ptx = arena_format(arena, "%s_ptx", name), *cubin = arena_format(arena, "%s_cubin", name);
    if (source->ptx_apart)
        text_format(&source->text, "HIDDEN extern const char %s[];\n", ptx);
    else
        include_text(package, source, ptx, arena_format(arena, "%s.ptx", architecture), variant->text);
    if (!package->artifact->cubins || !variant->program->codes.count)
        return arena_format(arena, "    .ptx = %s,\n", ptx);
    Bytes assembled;
    if (!assemble_cubin(package, variant, &assembled))
        return NULL;
    include_text(package, source, cubin, arena_format(arena, "%s.cubin", architecture), assembled);
    return arena_format(arena, "    .ptx = %s,\n    .cubin = %s,\n", ptx, cubin);
}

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

static void define_side_by_side(Arena *arena, const Package *package, VariantSource *variants)
{
    TaskList tasks = {0};
    Map groups = {0};
    for (int i = 0; i < package->artifact->variant_count; i++) {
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

static bool define_variants(Package *package, Source *source, Text *library)
{
    Arena *arena = source->text.arena;
    int count = package->artifact->variant_count;
    VariantSource *variants = NEW_ARRAY(arena, VariantSource, count);
    for (int i = 0; i < count; i++) {
        const Variant *variant = &package->artifact->variants[i];
        const Target *target = variant->program->target;
        const char *name = arena_format(arena, "variant_%d", i), *code = NULL;
        Source own = {
            {*arena_create_within(arena)}, .ptx_apart = source->ptx_apart, .is_readable = source->is_readable};
        text_format(&own.text, "/* ---- %s ---- */\n\n", target->name);
        if (target->backend->code->is_one_module && !(code = include_gpu_code(package, &own, variant, name)))
            return false;
        variants[i] = (VariantSource){variant->program, name, code, own};
    }
    define_side_by_side(arena, package, variants);

    Table rows = table_create(source, NULL);
    Bytes *descriptions = NEW_ARRAY(arena, Bytes, count);
    for (int i = 0; i < count; i++) {
        if (!variant_check(package, &variants[i]))
            return false;
        text_append(&source->text, text_string(&variants[i].source.text));
        FOR_EACH (file, variants[i].source.included)
            PUSH(arena, source->included, *file);
        table_add(&rows, variants[i].program->target->name, "&%s", variants[i].name);
        descriptions[i] = variants[i].description;
    }
    text_append(&source->text, "/* ---- The library ---- */\n\n");
    text_format(library, "    .variants = %s,\n    .variant_count = %d,\n",
                table_define(source, &rows, "const PlanVariant *", "variants"), rows.count);
    include_text(package, source, "description", "description.json", description_json(arena, package, descriptions));
    return true;
}

bool source_write(Package *package, const char *plan_header, WeightsPlace weights, Source *source)
{
    Text *text = &source->text;
    text_format(text, "#include \"%s\"\n\n", plan_header);
    text_format(text, "#if FXC_PLAN_VERSION != %d\n#error \"this runtime is from another release of fxc\"\n#endif\n\n",
                FXC_PLAN_VERSION);
    text_append(text, "#define HIDDEN __attribute__((visibility(\"hidden\")))\n\n");

    Text library = {text->arena};
    define_tensors(package, source, &library);
    define_input_orders(package, source, &library);
    define_weight_tables(package, source, &library);
    define_weight_data(package, weights, text, &library);
    if (!define_variants(package, source, &library))
        return false;
    text_format(text, "static const PlanLibrary library = {\n%s    .description = description,\n};\n\n",
                text_string(&library));
    text_format(text, "PLAN_DEFINE_ENTRY(fxc_entry_%s, library)\n\n", package->identifier);
    text_format(text, "FxcEntry fxc_entry __attribute__((alias(\"fxc_entry_%s\"), visibility(\"default\")));\n",
                package->identifier);
    return true;
}
