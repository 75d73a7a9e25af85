/* Gathers the tables of one variant. */
#include "codegen/artifact/variant.h"

#include "codegen/artifact/embedded.h"

PlanRange add_indices(Tables *tables, IntList indices, const char *remark)
{
    PlanRange range = {tables->indices.count, indices.count};
    FOR_EACH (index, indices)
        table_push(&tables->indices, index);
    table_remark(&tables->indices, remark);
    return range;
}

static void add_interface(Tables *tables)
{
    const Graph *graph = tables->program->graph;
    add_input_sizes(tables);
    FOR_EACH (guard, graph->guards)
        table_add(&tables->guards, NULL, "%s",
                  formula_text(tables, guard->condition, guard->text ? guard->text : sym_string(guard->condition)));
    FOR_EACH (output, graph->outputs)
        for (int d = 0; d < INTERFACE_SHAPE(output).rank; d++) {
            Sym size = output->value->shape.sizes[d];
            table_add(&tables->output_sizes, output->name, "%s%d", size->late ? "~" : "", value_of(tables, size));
        }
}

bool variant_check(const Package *package, const VariantSource *variant)
{
    Diagnostics *diagnostics = package->diagnostics;
    Location where = {package->artifact->path};
    if (sym_table_overflowed(variant->program->graph->table))
        return refuse(diagnostics, where, "the size of a buffer does not fit in 64 bits");
    if (!variant->unsolved)
        return true;
    const char *name = variant->unsolved->symbol->name;
    refuse(diagnostics, where, "the value of the symbol '%s' cannot be told from the sizes of the inputs", name);
    explain(diagnostics, "hint: some input needs a size such as %s or 2*%s + 1, with no other unknown in it", name,
            name);
    return false;
}

typedef struct {
    const char *member, *type, *count, *columns;
    const Table *table;
} Member;

static void define_member(Source *source, Text *initializer, const char *variant, const Member *member)
{
    Text *text = &source->text;
    if (!member->table->count)
        return;
    const char *name = arena_format(text->arena, "%s_%s", variant, member->member);
    if (member->columns)
        text_format(text, "/* %s */\n", member->columns);
    text_format(initializer, "    .%s = %s,\n", member->member,
                table_define(source, member->table, member->type, name));
    if (member->count)
        text_format(initializer, "    .%s = %d,\n", member->count, member->table->count);
}

void variant_define(const Package *package, VariantSource *variant)
{
    Source *source = &variant->source;
    Text *text = &source->text;
    Arena *arena = text->arena;
    const Program *program = variant->program;
    const char *name = variant->name;
    const Table empty = table_create(source, NULL);
    Tables tables = {package,
                     arena,
                     program,
                     variant->entry,
                     variant->recipes,
                     &variant->module->kernel_of_code,
                     .expressions = table_create(source, &expression_type),
                     .input_sizes = empty,
                     .guards = empty,
                     .output_sizes = empty,
                     .indices = table_create(source, &int32_type),
                     .arguments = table_create(source, &argument_type),
                     .launches = table_create(source, &launch_type),
                     .pieces = empty,
                     .steps = empty,
                     .symbol_rows = empty,
                     .buffer_rows = table_create(source, &buffer_type),
                     .buffer_names = table_create(source, &names_type),
                     .recipe_rows = table_create(source, &recipe_type)};
    Arenas arenas = {0};

    add_interface(&tables);
    Table messages = empty;
    PlanRange run = add_run_steps(&tables), prepare = add_prepare_steps(&tables);
    add_buffer_rows(&tables, &arenas);
    add_symbol_rows(&tables);
    FOR_EACH (message, program->messages)
        table_add(&messages, NULL, "%s", c_string(arena, *message));
    variant->unsolved = tables.unsolved;
    arenas.typical.shared = variant->recipes->shared_bytes;
    variant->description = variant_description(arena, program, arenas.typical);

    const Member members[] = {
        {"expressions", NULL, "expression_count", "Every value below is an index here.", &tables.expressions},
        {"symbols", "PlanSymbol", "symbol_count", "name, formula, range, input, dimension, late, dependents",
         &tables.symbol_rows},
        {"input_sizes", "PlanFormula", NULL, "value, text, symbols", &tables.input_sizes},
        {"guards", "PlanFormula", "guard_count", "value, text, symbols", &tables.guards},
        {"output_sizes", "int32_t", NULL, NULL, &tables.output_sizes},
        {"indices", NULL, NULL, NULL, &tables.indices},
        {"buffers", NULL, "buffer_count", "kind, place, bytes, name", &tables.buffer_rows},
        {"buffer_names", NULL, NULL, NULL, &tables.buffer_names},
        {"recipes", NULL, "recipe_count", "buffer, number, weights", &tables.recipe_rows},
        {"arguments", NULL, "argument_count", "buffer, value; one line for each launch", &tables.arguments},
        {"launches", NULL, "launch_count", "kernel, arguments, pointers, condition, grid, work, scratch",
         &tables.launches},
        {"pieces", "PlanPiece", NULL, "text, buffer, type, shape", &tables.pieces},
        {"steps", "PlanStep", NULL, NULL, &tables.steps},
        {"messages", "const char *", "message_count", NULL, &messages},
    };
    Text initializer = {arena};
    for (int i = 0; i < COUNT_OF(members); i++)
        define_member(source, &initializer, name, &members[i]);

    if (tables.uses_size_function) {
        Bytes header = embedded_source("size_functions.h");
        text_append_bytes(text, header.bytes, header.length);
        text_append(&initializer, "    .size_function = size_function,\n");
    }
    text_format(text, "static const PlanVariant %s = {\n%s%s", name, variant->module->members,
                text_string(&initializer));
    text_format(text, "    .while_preparing_bytes = %d,\n    .temporary_bytes = %d,\n", arenas.while_preparing,
                arenas.temporary);
    text_format(text, "    .prepare = %s,\n    .run = %s,\n};\n\n", range_text(arena, prepare), range_text(arena, run));
}
