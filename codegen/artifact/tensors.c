/* An entry point's inputs, outputs and state in the plan's C file. */
#include <string.h>

#include "codegen/artifact/variant.h"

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

static void add_tensor(Table *table, const char *name, DType dtype, Shape shape, int64_t typical, const char *flags,
                       const char *label)
{
    Arena *arena = table->rows.arena;
    table_add(table, NULL, "{sizeof(FxcTensorInfo), %s, %s, %d,\n        %s, %s, %s, %s, %s, %s}",
              c_string(arena, name), c_data_type(arena, plan_data_type(dtype)), shape.rank,
              list_of(arena, "int64_t", shape, spell_constant), list_of(arena, "int64_t", shape, spell_typical),
              list_of(arena, "const char *", shape, spell_text), c_integer(arena, typical), flags,
              c_string(arena, label));
}

static const char *define_own(const Entry *entry, Source *source, const Table *table, const char *type,
                              const char *what)
{
    return table_define(source, table, type, arena_format(source->text.arena, "entry_%d_%s", entry->index, what));
}

/* Its place among the library's states. With a generator each, entry points that are seeded would draw alike. */
static int number_state(const Package *package, const Entry *entry, int position, States *states)
{
    Arena *arena = states->weights.rows.arena;
    const void *shared = entry->graph->weights.items[position].shared;
    if (!strcmp(entry->weight_keys[position], PLAN_GENERATOR))
        shared = states;
    void *own = NULL, **number = shared ? map_slot(arena, &states->shared, &shared, sizeof shared) : &own;
    if (!*number) {
        const NamedWeight *weight = entry_weight(package, entry, position);
        *number = COPY_ARRAY(arena, int, &(int){table_add(&states->weights, weight->name, "%d", weight->owner)}, 1);
    }
    return *(const int *)*number;
}

static void define_input_orders(const Entry *entry, Source *source, Text *members)
{
    Table rows = table_create(source, NULL);
    bool is_needed = false;
    FOR_EACH (input, entry->graph->inputs) {
        Text order = {source->text.arena};
        for (int d = 0; input->order && d < input->value->shape.rank; d++)
            if (input->order[d] != INTERFACE_SHAPE(input).rank) /* a complex element's parts have no stride */
                text_format(&order, "%s%d", order.length ? ", " : "(const int32_t[]){", input->order[d]);
        table_add(&rows, input->name, "%s%s", text_string(&order), order.length ? "}" : "NULL");
        is_needed |= input->order != NULL;
    }
    if (is_needed)
        text_format(members, "    .input_orders = %s,\n",
                    define_own(entry, source, &rows, "const int32_t *", "input_orders"));
}

void tensors_define(const Package *package, const Entry *entry, States *states, Source *source, Text *members)
{
    const Graph *graph = entry->graph;
    const Table empty = table_create(source, NULL);
    Table inputs = empty, outputs = empty, own_states = empty, numbers = empty;
    FOR_EACH (input, graph->inputs) {
        if (input->scalar)
            add_tensor(&inputs, input->name, DTYPE_I64, (Shape){0}, sym_typical(input->scalar), "FXC_TENSOR_SCALAR",
                       NULL);
        else
            add_tensor(&inputs, input->name, INTERFACE_DTYPE(input), INTERFACE_SHAPE(input), 0,
                       input->update ? "FXC_TENSOR_MUTATED" : "0", NULL);
    }
    FOR_EACH (output, graph->outputs)
        add_tensor(&outputs, output->name, INTERFACE_DTYPE(output), INTERFACE_SHAPE(output), 0,
                   shape_is_late(output->value->shape) ? "FXC_TENSOR_LATE_SIZES" : "0", output->label);
    for (int k = 0; k < graph->weights.count; k++) {
        const SourceWeight *weight = graph->weights.items[k].source;
        if (!graph->weights.items[k].update)
            continue;
        add_tensor(&own_states, entry->weight_keys[k], weight->dtype, weight->shape, 0, "FXC_TENSOR_MUTATED", NULL);
        table_add(&numbers, entry->weight_keys[k], "%d", number_state(package, entry, k, states));
    }
    text_format(members, "    .tensors = {%s, ", define_own(entry, source, &inputs, "FxcTensorInfo", "inputs"));
    text_format(members, "%s, ", define_own(entry, source, &outputs, "FxcTensorInfo", "outputs"));
    text_format(members, "%s},\n", define_own(entry, source, &own_states, "FxcTensorInfo", "states"));
    text_format(members, "    .tensor_counts = {%d, %d, %d},\n", inputs.count, outputs.count, own_states.count);
    text_format(members, "    .states = %s,\n", define_own(entry, source, &numbers, "int32_t", "state_numbers"));
    define_input_orders(entry, source, members);
}
