/* The top level of a .graph file: version, symbols, inputs, guards and updates. */
#include <inttypes.h>
#include <string.h>

#include "ir/formats/common/spelling.h"
#include "ir/formats/graph/reader.h"

void graph_define(GraphReader *reader, const Tree *where, const char *name)
{
    const Binding *earlier = scope_bind(&reader->scope, name, where->line);
    if (where->has_plain_key && where->key == name)
        *map_slot_string(reader->scope.arena, &reader->plain_keys, name) = reader;
    if (!*name)
        document_refuse(reader->document, where, "a name is empty");
    else if (earlier)
        document_refuse(reader->document, where, "the name '%s' is repeated; it is also defined on line %d", name,
                        earlier->line);
}

static Sym resolve_size(SizeParser *parser, const SizePath *path)
{
    GraphReader *reader = parser->context;
    const SourceInput *input = map_find_string(&reader->inputs, path->name);
    Sym symbol = path->has_dimension ? NULL : map_find_string(&reader->symbols, path->name);
    if (path->steps.count)
        return NULL;
    return symbol || !input ? symbol : input_size(parser, input, path);
}

SizeParser graph_size_parser(GraphReader *reader)
{
    return (SizeParser){reader->model->table, resolve_size, reader};
}

static Sym declare_symbol(GraphReader *reader, const char *name, SymRange range, int64_t typical)
{
    Sym symbol = model_add_symbol(reader->model, name, range, typical);
    *map_slot_string(reader->arena, &reader->symbols, name) = (void *)symbol;
    return symbol;
}

static void read_symbol(GraphReader *reader, const Tree *entry)
{
    const char *name = entry->key;
    document_check_keys(reader->document, entry, "a symbol", "min, max, typical");
    SymRange range;
    range.minimum = document_integer(reader->document, tree_find(entry, "min"), 1);
    range.maximum = document_integer(reader->document, tree_find(entry, "max"), INT64_MAX);
    const Tree *given = tree_find(entry, "typical");
    int64_t typical = document_integer(reader->document, given, DEFAULT_TYPICAL_SIZE);
    if (!can_name_symbol(name))
        document_refuse(reader->document, entry,
                        "'%s' cannot name a symbol; use letters, digits and '_', and no keyword", name);
    else if (range.minimum > range.maximum)
        document_refuse(reader->document, entry, "symbol '%s': min %" PRId64 " is above max %" PRId64, name,
                        range.minimum, range.maximum);
    else if (!is_absent_or_null(given) && (typical < range.minimum || typical > range.maximum))
        document_refuse(reader->document, entry, "symbol '%s': typical %" PRId64 " is not between min and max", name,
                        typical);
    else
        declare_symbol(reader, name, range, typical);
}

typedef struct {
    GraphReader *reader;
    Map used;
} InputSizes;

/* In an input's type, a new name declares itself. */
static Sym resolve_or_declare(SizeParser *parser, const SizePath *path)
{
    InputSizes *sizes = parser->context;
    GraphReader *reader = sizes->reader;
    if (path->steps.count || path->has_dimension || !can_name_symbol(path->name))
        return NULL;
    Sym symbol = map_find_string(&reader->symbols, path->name);
    if (!symbol)
        symbol = declare_symbol(reader, path->name, (SymRange){1, INT64_MAX}, DEFAULT_TYPICAL_SIZE);
    *map_slot_string(reader->arena, &sizes->used, path->name) = (void *)symbol;
    return symbol;
}

static void read_input(GraphReader *reader, SizeParser *parser, const Tree *entry)
{
    const char *type = document_text(reader->document, entry, "an input's type");
    SourceInput input = {entry->key, DTYPE_I64, .location = document_location(reader->document, entry)};
    const char *rest = after_prefix(type, "int");
    rest = rest ? rest + strspn(rest, " ") : "[";
    if (!*rest && !can_name_symbol(input.name))
        document_refuse(reader->document, entry, "'%s' cannot name a symbol; write 'int = n' to give it another name",
                        input.name);
    SizeParser *known = &reader->records.parser;
    if (!*rest || *rest == '=')
        input.scalar = size_parse(parser, *rest ? rest + 1 : input.name);
    else if (type_parse(parser, type, &input.dtype, &input.shape, &rest))
        layout_parse(known, rest, input.shape.rank, &input.layout);
    if (parser->problem || known->problem)
        document_refuse(reader->document, entry, "input '%s': cannot read the type '%s': %s", input.name, type,
                        parser->problem ? parser->problem : known->problem);
    for (int d = 0; d < input.shape.rank; d++)
        if (input.shape.sizes[d]->kind == SYM_SYMBOL && input.shape.sizes[d]->range.minimum < 0)
            document_refuse(reader->document, entry, "input '%s': the size '%s' has a negative min", input.name,
                            input.shape.sizes[d]->symbol->name);
    graph_define(reader, entry, input.name);
    PUSH(reader->arena, reader->model->inputs, input);
}

/* `k: {constant: 3.0}` is no input of the library. It limits the calls that the graph serves as an op's body. */
static void read_constant(GraphReader *reader, const Tree *entry)
{
    document_check_keys(reader->document, entry, "a constant input", "constant");
    GraphReader nameless = {reader->arena, reader->model, reader->document, .scope = {reader->arena}};
    Argument value = graph_read_argument(&nameless, tree_find(entry, "constant"));
    if (value.kind == ARGUMENT_WORD)
        value.kind = ARGUMENT_STRING;
    if (value.kind == ARGUMENT_LIST)
        document_refuse(reader->document, entry, "input '%s': write a list as one constant for each item", entry->key);
    PUSH(reader->arena, reader->model->constants, (SourceConstant){entry->key, reader->model->inputs.count, value});
}

static void read_inputs(GraphReader *reader, const Tree *root)
{
    TreeList symbols = document_children(reader->document, tree_find(root, "symbols"), TREE_MAP, "'symbols'");
    FOR_EACH (entry, symbols)
        read_symbol(reader, entry);
    InputSizes sizes = {reader};
    SizeParser parser = {reader->model->table, resolve_or_declare, &sizes};
    TreeList inputs = document_children(reader->document, tree_find(root, "inputs"), TREE_MAP, "'inputs'");
    for (int k = 0; k < inputs.count && !reader->document->failed; k++) {
        if (tree_find(&inputs.items[k], "constant"))
            read_constant(reader, &inputs.items[k]);
        else
            read_input(reader, &parser, &inputs.items[k]);
    }
    FOR_EACH (entry, symbols)
        if (!map_find_string(&sizes.used, entry->key))
            document_refuse(reader->document, entry, "symbol '%s' is in no input, so nothing gives it a value",
                            entry->key);
    FOR_EACH (input, reader->model->inputs)
        *map_slot_string(reader->arena, &reader->inputs, input->name) = input;
}

static void read_guards(GraphReader *reader, const Tree *root)
{
    SizeParser parser = graph_size_parser(reader);
    TreeList guards = document_children(reader->document, tree_find(root, "guards"), TREE_LIST, "'guards'");
    for (int k = 0; k < guards.count && !reader->document->failed; k++) {
        const Tree *entry = &guards.items[k];
        Guard guard = document_guard(reader->document, &parser, entry);
        if (guard.condition && sym_is(guard.condition, 0))
            document_refuse(reader->document, entry, "no input can meet the guard '%s'", guard.text);
        else if (guard.condition && !sym_is(guard.condition, 1))
            PUSH(reader->arena, reader->model->guards, guard);
    }
}

static void read_updates(GraphReader *reader, const Tree *root)
{
    SourceModel *model = reader->model;
    Map targets = {0};
    FOR_EACH (input, model->inputs)
        *map_slot_string(reader->scope.arena, &targets, input->name) = input->scalar ? NULL : input;
    FOR_EACH (weight, model->weights)
        *map_slot_string(reader->scope.arena, &targets, weight->name) = weight;
    TreeList updates = document_children(reader->document, tree_find(root, "updates"), TREE_MAP, "'updates'");
    FOR_EACH (entry, updates) {
        const char *value = document_text(reader->document, entry, "an update's value");
        if (!map_find_string(&targets, entry->key))
            document_refuse(reader->document, entry,
                            "'%s' cannot be updated: it is neither a weight nor a tensor input", entry->key);
        else if (!scope_has(&reader->scope, value))
            document_refuse(reader->document, entry, "the update of '%s' uses '%s', which is not defined", entry->key,
                            value);
        PUSH(reader->arena, model->updates, (SourceUpdate){entry->key, value});
    }
}

static void read_op_bodies(GraphReader *reader, const Tree *root)
{
    TreeList entries = document_children(reader->document, tree_find(root, "op_bodies"), TREE_MAP, "'op_bodies'");
    FOR_EACH (entry, entries) {
        TreeList files = entry->kind == TREE_LIST ? entry->children : (TreeList){entry, 1};
        FOR_EACH (file, files)
            PUSH(reader->arena, reader->model->bodies,
                 (SourceBody){entry->key, document_text(reader->document, file, "a body's file"),
                              document_location(reader->document, file)});
    }
}

static void read_output_labels(GraphReader *reader, const Tree *tree)
{
    TreeList labels = document_children(reader->document, tree, TREE_LIST, "'output_labels'");
    FOR_EACH (label, labels)
        PUSH(reader->arena, reader->model->output_labels,
             is_absent_or_null(label) ? "" : document_text(reader->document, label, "an output's label"));
}

static void read_default_dtype(GraphReader *reader, const Tree *tree)
{
    if (is_absent_or_null(tree))
        return;
    const char *text = document_text(reader->document, tree, "'default_dtype'");
    if (!dtype_parse(text, &reader->model->default_dtype) || !dtype_is_float(reader->model->default_dtype) ||
        dtype_is_float8(reader->model->default_dtype))
        document_refuse(reader->document, tree, "'default_dtype' is '%s', and must be a float type", text);
}

static bool read_file(Arena *scratch, SourceModel *model, Bytes text, Confinement confinement, Diagnostics *diagnostics)
{
    Arena *arena = sym_table_arena(model->table);
    const Tree *root = yaml_parse_apart(scratch, arena, text, model->path, diagnostics);
    if (!root)
        return false;
    Document document = {arena, model->path, diagnostics};
    GraphReader reader = {arena, model, &document, .scope = {scratch}};
    if (!document_check_version(&document, root, "fxc_graph", GRAPH_FORMAT_VERSION,
                                "neither a .pt2 archive nor a .graph file"))
        return false;
    document_check_keys(
        &document, root, "the file",
        "fxc_graph, symbols, inputs, guards, weights_file, weights, op_bodies, nodes, outputs, updates, "
        "output_labels, python_call, default_dtype");
    read_default_dtype(&reader, tree_find(root, "default_dtype"));
    if (!is_absent_or_null(tree_find(root, "python_call")))
        model->python_call = document_text(&document, tree_find(root, "python_call"), "python_call");
    record_parser_start(&reader.records, graph_size_parser(&reader));
    read_inputs(&reader, root);
    if (document.failed)
        return false;
    read_guards(&reader, root);
    graph_read_weights(&reader, root, confinement);
    read_op_bodies(&reader, root);
    graph_read_body(&reader, root, &model->graph);
    read_updates(&reader, root);
    read_output_labels(&reader, tree_find(root, "output_labels"));
    return !document.failed;
}

bool graph_file_read(SourceModel *model, Bytes text, Confinement confinement, Diagnostics *diagnostics)
{
    Arena *scratch = arena_create();
    bool done = read_file(scratch, model, text, confinement, diagnostics);
    arena_destroy(scratch);
    return done;
}
