/* The C file of a model: what its variants share, each variant's tables, and the entry points. */
#include <inttypes.h>

#include "codegen/artifact/tables.h"
#include "runtime/plan.h"

/* `contents` is a line of assembly. The label stays local to the object. */
static void define_data(Text *text, const char *type, const char *name, const char *section, const char *contents)
{
    Arena *arena = text->arena;
    text_format(text, "HIDDEN extern const %s %s[];\n", type, name);
    text_format(text, "__asm__(\".pushsection %s\\n.balign 64\\n%s:\\n\"\n", section, name);
    text_format(text, "        %s\n        \"\\n.byte 0\\n.popsection\");\n\n", c_string(arena, contents));
}

static const char *include_directive(Arena *arena, const char *file)
{
    return arena_format(arena, ".incbin %s", c_string(arena, file));
}

/* The assembler takes bulk text far faster than the compiler does. */
static void include_text(const Package *package, Source *source, const char *name, const char *suffix, Bytes contents)
{
    const char *file = arena_format(package->arena, "%s.%s", package->identifier, suffix);
    PUSH(package->arena, source->included, (NamedFile){file, contents});
    define_data(&source->text, "char", name, ".rodata", include_directive(package->arena, file));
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
              c_data_type(arena, dtype), shape.rank, list_of(arena, "int64_t", shape, spell_constant),
              list_of(arena, "int64_t", shape, spell_typical), list_of(arena, "const char *", shape, spell_text),
              c_integer(arena, typical), flags);
}

static void define_tensors(const Package *package, Text *text, Text *library)
{
    const Graph *graph = package->graph;
    const Table empty = {{package->arena}};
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
    text_format(library, "    .tensors = {%s, ", table_define(text, &inputs, "FxcTensorInfo", "inputs"));
    text_format(library, "%s, ", table_define(text, &outputs, "FxcTensorInfo", "outputs"));
    text_format(library, "%s},\n", table_define(text, &states, "FxcTensorInfo", "states"));
    text_format(library, "    .tensor_counts = {%d, %d, %d},\n", inputs.count, outputs.count, states.count);
    text_format(library, "    .state_weights = %s,\n", table_define(text, &state_weights, "int32_t", "state_weights"));
}

static void define_input_orders(const Package *package, Text *text, Text *library)
{
    Table rows = {{package->arena}};
    bool is_needed = false;
    FOR_EACH (input, package->graph->inputs) {
        Text order = {package->arena};
        for (int d = 0; input->order && d < input->value->shape.rank; d++)
            text_format(&order, "%s%d", d ? ", " : "(const int32_t[]){", input->order[d]);
        table_add(&rows, input->name, "%s%s", text_string(&order), input->order ? "}" : "NULL");
        is_needed |= input->order != NULL;
    }
    if (is_needed)
        text_format(library, "    .input_orders = %s,\n", table_define(text, &rows, "const int32_t *", "input_orders"));
}

/* ---- Weights ---- */

static void define_weights(const Package *package, WeightsPlace place, Text *text, Text *library)
{
    Arena *arena = package->arena;
    Table rows = {{arena}};
    FOR_EACH (weight, package->weights.sorted)
        table_add(&rows, NULL, "{%s, %s, %d, %s, %d}", c_string(arena, weight->name),
                  c_data_type(arena, weight->source->dtype), weight->source->shape.rank,
                  list_of(arena, "int64_t", weight->source->shape, spell_constant), weight->owner);
    if (rows.count)
        text_append(text, "/* name, type, rank, shape, owner */\n");
    text_format(library, "    .weights = %s,\n    .weight_count = %d,\n    .identity = \"%s\",\n",
                table_define(text, &rows, "PlanWeight", "weights"), rows.count, package->weights.identity);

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

static bool define_variants(Package *package, Source *source, Text *library, ArenaSizes *sizes)
{
    Text *text = &source->text;
    Arena *arena = package->arena;
    Table rows = {{arena}};
    for (int i = 0; i < package->artifact->variant_count; i++) {
        const Variant *variant = &package->artifact->variants[i];
        const Target *target = variant->program->target;
        const char *name = arena_format(arena, "variant_%d", i), *code = NULL;
        text_format(text, "/* ---- %s ---- */\n\n", target->name);
        if (target->device == DEVICE_CUDA && !(code = include_gpu_code(package, source, variant, name)))
            return false;
        if (!variant_define(package, variant, name, code, text, &sizes[i]))
            return false;
        table_add(&rows, target->name, "&%s", name);
    }
    text_append(text, "/* ---- The library ---- */\n\n");
    text_format(library, "    .variants = %s,\n    .variant_count = %d,\n",
                table_define(text, &rows, "const PlanVariant *", "variants"), rows.count);
    return true;
}

bool source_write(Package *package, const char *plan_header, WeightsPlace weights, Source *source)
{
    Text *text = &source->text;
    text_format(text, "#include \"%s\"\n\n", plan_header);
    text_format(text, "#if FXC_PLAN_VERSION != %d\n#error \"this runtime is from another release of fxc\"\n#endif\n\n",
                FXC_PLAN_VERSION);
    text_append(text, "#define HIDDEN __attribute__((visibility(\"hidden\")))\n\n");

    Text library = {package->arena};
    ArenaSizes *sizes = NEW_ARRAY(package->arena, ArenaSizes, package->artifact->variant_count);
    define_tensors(package, text, &library);
    define_input_orders(package, text, &library);
    define_weights(package, weights, text, &library);
    if (!define_variants(package, source, &library, sizes))
        return false;
    Text description = description_json(package, sizes);
    include_text(package, source, "description", "description.json", text_bytes(&description));
    text_format(text, "static const PlanLibrary library = {\n%s    .description = description,\n};\n\n",
                text_string(&library));
    text_format(text, "PLAN_DEFINE_ENTRY(fxc_entry_%s, library)\n\n", package->identifier);
    text_format(text, "FxcEntry fxc_entry __attribute__((alias(\"fxc_entry_%s\"), visibility(\"default\")));\n",
                package->identifier);
    return true;
}
