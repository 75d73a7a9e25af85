/* The user's inputs of an exported program, and the symbols in their sizes.
 *
 * A symbol's name and typical value depend on every place where it occurs, and its range on whether it is a size.
 * So the inputs are read twice: first into a scratch table, to learn these, and then into the model. */
#include <string.h>

#include "ir/formats/common/size_parser.h"
#include "ir/formats/common/spelling.h"
#include "ir/formats/pt2/reader.h"

typedef struct {
    const char *exported_name, *name;
    Sym provisional;
    int64_t typical;
    bool is_size;
} SymbolUse;

typedef struct {
    Pt2Reader *reader;
    SizeParser parser;
    Map tensors, integers; /* the graph's tables, by value name */
    bool learning, in_shape;
    LIST(SymbolUse *) uses;
    Map uses_by_name;
    SymbolUse *latest;
} InputReader;

static Sym resolve_symbol(SizeParser *parser, const SizePath *path)
{
    InputReader *inputs = parser->context;
    Arena *scratch = inputs->reader->scratch;
    if (path->steps.count || path->has_dimension)
        return NULL;
    if (!inputs->learning)
        return map_find_string(&inputs->reader->symbols, path->name);
    void **slot = map_slot_string(scratch, &inputs->uses_by_name, path->name);
    if (!*slot) {
        SymbolUse use = {path->name, .typical = DEFAULT_TYPICAL_SIZE};
        use.provisional = sym_symbol(parser->table, (Symbol){path->name, {1, INT64_MAX}, 1});
        *slot = COPY_ARRAY(scratch, SymbolUse, &use, 1);
        PUSH(scratch, inputs->uses, *slot);
    }
    inputs->latest = *slot;
    inputs->latest->is_size |= inputs->in_shape;
    return inputs->latest->provisional;
}

static void learn(SymbolUse *use, Sym size, const Tree *hint, const char *name)
{
    Sym stride, rest;
    int64_t scaled;
    if (size == use->provisional && !use->name && can_name_symbol(name))
        use->name = name;
    if (tree_is(hint, TREE_INTEGER) && sym_split_linear(size, use->provisional, &stride, &rest) &&
        sym_is_constant(stride) && sym_is_constant(rest) && stride->value > 0 &&
        !__builtin_sub_overflow(hint->integer, rest->value, &scaled))
        use->typical = scaled / stride->value;
}

/* `name` is what to call a symbol that is exactly this size. */
static Sym read_size(InputReader *inputs, const Tree *json, const char *name)
{
    Pt2Reader *reader = inputs->reader;
    const Tree *variant = pt2_variant(reader, json);
    if (strcmp(variant->key, "as_expr") != 0)
        return sym_constant(inputs->parser.table, pt2_expect(reader, variant, TREE_INTEGER, "size")->integer);
    const char *text = pt2_field(reader, variant, "expr_str", TREE_STRING)->text;
    inputs->latest = NULL;
    Sym size = size_parse(&inputs->parser, text);
    if (!size)
        pt2_refuse(reader, "cannot understand the size %s: %s", text, inputs->parser.problem);
    else if (inputs->latest)
        learn(inputs->latest, size, tree_find(tree_find(variant, "hint"), "as_int"), name);
    return size ? size : sym_constant(inputs->parser.table, 1);
}

static SourceInput read_tensor(InputReader *inputs, const char *name)
{
    Pt2Reader *reader = inputs->reader;
    const Tree *meta = pt2_expect(reader, map_find_string(&inputs->tensors, name), TREE_MAP, "tensor_values");
    DType dtype = pt2_dtype(reader, tree_find(meta, "dtype"));
    pt2_require_strided(reader, tree_find(meta, "layout"));
    TreeList list = pt2_field(reader, meta, "sizes", TREE_LIST)->children;
    if (list.count > MAXIMUM_RANK)
        pt2_refuse(reader, "it has %d dimensions; the limit is %d", list.count, MAXIMUM_RANK);
    Sym *sizes = NEW_ARRAY(reader->arena, Sym, list.count);
    for (int d = 0; d < list.count && !reader->failed; d++)
        sizes[d] = read_size(inputs, &list.items[d], arena_format(reader->scratch, "%s_%d", name, d));
    SourceInput input = {name, dtype, {list.count, sizes}, NULL, {reader->model->path}};
    if (!inputs->learning && !reader->failed)
        input.layout = pt2_input_layout(reader, meta, input.shape);
    return input;
}

static SourceInput read_input(InputReader *inputs, const Tree *json)
{
    Pt2Reader *reader = inputs->reader;
    Argument argument = pt2_argument(reader, json);
    if (argument.kind == ARGUMENT_INTEGER || argument.kind == ARGUMENT_BOOL)
        return (SourceInput){.scalar = sym_constant(inputs->parser.table, argument.integer)};
    if (argument.kind != ARGUMENT_NAME)
        return (SourceInput){0};
    pt2_enter(reader, "input", argument.text);
    inputs->in_shape = tree_find(json, "as_tensor");
    if (inputs->in_shape)
        return read_tensor(inputs, argument.text);
    if (!tree_find(json, "as_sym_int"))
        pt2_refuse(reader, "only a tensor or an integer can vary between calls; pass it as a 0-d tensor");
    Sym value = read_size(inputs, map_find_string(&inputs->integers, argument.text), argument.text);
    return (SourceInput){argument.text, DTYPE_I64, {0}, value, {reader->model->path}};
}

/* An op's body is right only for calls that pass these same values. */
static void note_constant(Pt2Reader *reader, const Tree *spec, int position)
{
    const char *name = pt2_string(reader, spec, "name");
    SourceConstant constant = {name, position, pt2_argument(reader, tree_find(spec, "value"))};
    PUSH(reader->arena, reader->model->constants, constant);
}

static InputSlots read_slots(InputReader *inputs, TreeList specs)
{
    Pt2Reader *reader = inputs->reader;
    InputSlots slots = {0};
    Map names = {0};
    for (int k = 0; k < specs.count && !reader->failed; k++) {
        const Tree *spec = pt2_variant(reader, &specs.items[k]);
        bool is_constant = !strcmp(spec->key, "constant_input");
        if (!is_constant && strcmp(spec->key, "user_input") != 0)
            continue;
        if (is_constant && !inputs->learning)
            note_constant(reader, spec, (int)names.count);
        SourceInput slot = read_input(inputs, tree_find(spec, is_constant ? "value" : "arg"));
        if (slot.name && map_find_string(&names, slot.name))
            pt2_refuse(reader, "the archive is malformed: two inputs have this name");
        if (slot.name)
            *map_slot_string(reader->scratch, &names, slot.name) = reader;
        PUSH(reader->scratch, slots, slot);
        pt2_enter(reader, NULL, NULL);
    }
    return slots;
}

static void create_symbols(InputReader *inputs, const Tree *constraints)
{
    Pt2Reader *reader = inputs->reader;
    Map ranges = tree_index(reader->scratch, constraints), taken = {0};
    FOR_EACH (item, inputs->uses) {
        const SymbolUse *use = *item;
        pt2_enter(reader, "symbol", use->exported_name);
        SymRange range = pt2_range(reader, map_find_string(&ranges, use->exported_name));
        /* Export traces a size as 2 or more, which it then does not enforce. It records 0 for any integer argument, and
         * leaves a guard where the graph relies on the sign. */
        if (range.minimum == 2 || (use->is_size && range.minimum < 0))
            range.minimum = 1;
        else if (!use->is_size && range.minimum == 0)
            range.minimum = INT64_MIN;
        if (range.minimum > range.maximum || !is_identifier(use->exported_name)) {
            pt2_refuse(reader, "its range is empty, or its name is malformed");
            return;
        }
        const char *name = arena_string(reader->arena, use->name ? use->name : use->exported_name);
        while (map_find_string(&taken, name))
            name = arena_format(reader->arena, "%s_", name);
        Sym symbol = model_add_symbol(reader->model, name, range, use->typical);
        *map_slot_string(reader->scratch, &taken, name) = (void *)symbol;
        *map_slot_string(reader->scratch, &reader->symbols, use->exported_name) = (void *)symbol;
    }
    pt2_enter(reader, NULL, NULL);
}

InputSlots pt2_read_inputs(Pt2Reader *reader, const Tree *root, TreeList specs)
{
    const Tree *graph = tree_find(tree_find(root, "graph_module"), "graph");
    InputReader inputs = {reader, {sym_table_create(reader->scratch), resolve_symbol, &inputs}, .learning = true};
    inputs.tensors = tree_index(reader->scratch, tree_find(graph, "tensor_values"));
    inputs.integers = tree_index(reader->scratch, tree_find(graph, "sym_int_values"));
    read_slots(&inputs, specs);
    create_symbols(&inputs, pt2_field(reader, root, "range_constraints", TREE_MAP));

    pt2_start_records(reader);
    inputs.learning = false;
    inputs.parser.table = reader->model->table;
    InputSlots slots = read_slots(&inputs, specs);
    FOR_EACH (slot, slots)
        if (slot->name)
            PUSH(reader->arena, reader->model->inputs, *slot);
    return slots;
}
