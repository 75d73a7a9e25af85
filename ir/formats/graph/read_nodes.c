/* The nodes of a .graph file, and what each argument means. */
#include <string.h>

#include "ir/formats/common/spelling.h"
#include "ir/formats/graph/reader.h"

typedef struct {
    SizeParser known;
    GraphReader *reader;
    const char *value; /* a name in the expression that is a node's result or a tensor, not a size */
    bool has_size;
} ArgumentSizes;

static bool is_value(const GraphReader *reader, const char *name)
{
    const Binding *binding = map_find_string(&reader->scope.names, name);
    const SourceInput *input = map_find_string(&reader->inputs, name);
    return binding && !(binding->depth == 0 && input && input->scalar);
}

/* Reads on past a value, so that text which is no expression at all can be told from a misuse of one. */
static Sym resolve_in_argument(SizeParser *parser, const SizePath *path)
{
    ArgumentSizes *sizes = parser->context;
    const Binding *binding = map_find_string(&sizes->reader->scope.names, path->name);
    bool of_input = path->has_dimension && binding && binding->depth == 0;
    Sym size = sizes->known.resolve(&sizes->known, path);
    if (is_value(sizes->reader, path->name) && !(of_input && size)) {
        sizes->value = path->name;
        return sym_constant(parser->table, 1);
    }
    sizes->has_size |= size != NULL;
    return size;
}

static Argument size_argument(Sym size)
{
    if (sym_is_constant(size))
        return (Argument){ARGUMENT_INTEGER, .integer = size->value};
    return (Argument){ARGUMENT_SIZE, .size = size};
}

static Argument read_expression_or_text(GraphReader *reader, const Tree *tree)
{
    bool plain = tree->kind == TREE_PLAIN;
    ArgumentSizes sizes = {graph_size_parser(reader), reader};
    SizeParser parser = {reader->model->table, resolve_in_argument, &sizes};
    bool overflowed;
    Sym size = size_try(&parser, tree->text, &overflowed);
    if (size && sizes.value && plain)
        document_refuse(reader->document, tree,
                        "'%s' computes with the value '%s', but an expression takes only symbols; "
                        "use a node such as operator.mul or operator.getitem",
                        tree->text, sizes.value);
    if (size && !sizes.value && (plain || sizes.has_size))
        return size_argument(size);
    if (!size && (overflowed ? plain || sizes.has_size : plain && sizes.has_size))
        document_refuse(reader->document, tree, "cannot read the size '%s': %s (%s)", tree->text, parser.problem,
                        plain ? "a string needs quotes" : "write a string as {string: ...}");
    return (Argument){plain ? ARGUMENT_WORD : ARGUMENT_STRING, .text = tree->text};
}

/* Quotes set a name apart from YAML's own literals. To YAML a word such as `inf` is a string with or without them, and
 * its tools drop them. */
static void refuse_name_as_literal(GraphReader *reader, const Tree *tree, const Argument *literal)
{
    const char *magnitude = tree->text + strspn(tree->text, "+-");
    const char *name = is_identifier(magnitude) ? magnitude : tree->text;
    bool is_yaml_literal =
        !is_identifier(name) || !strcmp(name, "true") || !strcmp(name, "false") || !strcmp(name, "null");
    if (!scope_has(&reader->scope, name) || (is_yaml_literal && !map_find_string(&reader->plain_keys, name)))
        return;
    const char *remedy = is_yaml_literal                  ? "also put quotes where it is defined"
                         : literal->kind == ARGUMENT_REAL ? arena_format(reader->arena, "write the number as %s",
                                                                         format_real(reader->arena, literal->real))
                                                          : "write the literal as null, true or false";
    document_refuse(reader->document, tree,
                    "'%s' is both a literal and a value's name; write \"%s\" for the value, and %s", name, name,
                    remedy);
}

static Argument read_scalar(GraphReader *reader, const Tree *tree)
{
    const char *text = tree->text;
    Argument argument = {0};
    LiteralMatch match = tree->kind == TREE_PLAIN ? parse_literal(text, &argument) : NOT_A_LITERAL;
    if (match == LITERAL_OUT_OF_RANGE)
        document_refuse(reader->document, tree, "the number %s does not fit in 64 bits", text);
    if (match != NOT_A_LITERAL) {
        refuse_name_as_literal(reader, tree, &argument);
        return argument;
    }
    if (scope_has(&reader->scope, text) || map_find_string(&reader->symbols, text))
        return (Argument){ARGUMENT_WORD, .text = text};
    DType dtype;
    if (dtype_parse(text, &dtype)) {
        bool is_certain = after_prefix(text, "torch.") || strpbrk(text, "0123456789") || !strcmp(text, "bool");
        return is_certain ? (Argument){ARGUMENT_DTYPE, .dtype = dtype} : (Argument){ARGUMENT_WORD, .text = text};
    }
    if (torch_constant(text))
        return (Argument){ARGUMENT_STRING, .text = torch_constant(text)};
    if (is_identifier(text))
        return (Argument){tree->kind == TREE_PLAIN ? ARGUMENT_WORD : ARGUMENT_STRING, .text = text};
    return read_expression_or_text(reader, tree);
}

static double read_float(GraphReader *reader, const Tree *place, const char *text)
{
    Argument number = {0};
    if (!text || parse_literal(text, &number) != LITERAL ||
        (number.kind != ARGUMENT_INTEGER && number.kind != ARGUMENT_REAL))
        document_refuse(reader->document, place, "'%s' is not a float", text ? text : "...");
    return number.kind == ARGUMENT_INTEGER ? (double)number.integer : number.real;
}

/* {string: TEXT} and its kin say what the look of a scalar would leave open. */
static Argument read_explicit(GraphReader *reader, const Tree *map)
{
    const Tree *entry = map->children.count == 1 ? map->children.items : NULL;
    const char *text = tree_text(entry), *form = entry && text ? entry->key : "";
    Argument argument = {0};
    if (!strcmp(form, "string"))
        return (Argument){ARGUMENT_STRING, .text = text};
    if (!strcmp(form, "dtype")) {
        argument.kind = ARGUMENT_DTYPE;
        if (!dtype_parse(text, &argument.dtype))
            document_refuse(reader->document, map, "'%s' is not a supported element type", text);
    } else if (!strcmp(form, "float")) {
        argument = (Argument){ARGUMENT_REAL, .real = read_float(reader, map, text)};
    } else if (entry && tree_is(entry, TREE_LIST) && !strcmp(entry->key, "complex") && entry->children.count == 2) {
        argument = (Argument){ARGUMENT_COMPLEX, .real = read_float(reader, map, tree_text(&entry->children.items[0]))};
        argument.imaginary = read_float(reader, map, tree_text(&entry->children.items[1]));
    } else if (!strcmp(form, "size")) {
        SizeParser parser = graph_size_parser(reader);
        Sym size = size_parse(&parser, text);
        if (size)
            return size_argument(size);
        document_refuse(reader->document, map, "cannot read the size '%s': %s", text, parser.problem);
    } else {
        document_refuse(
            reader->document, map,
            "a mapping here must be {string: ...}, {dtype: ...}, {float: ...}, {complex: [RE, IM]} or {size: ...}");
    }
    return argument;
}

Argument graph_read_argument(GraphReader *reader, const Tree *tree)
{
    if (tree->kind != TREE_LIST)
        return tree->kind == TREE_MAP ? read_explicit(reader, tree) : read_scalar(reader, tree);
    Argument argument = {ARGUMENT_LIST, .list = {0}};
    FOR_EACH (item, tree->children)
        PUSH(reader->arena, argument.list, graph_read_argument(reader, item));
    return argument;
}

static void read_list(GraphReader *reader, const Tree *tree, const char *what, ArgumentList *arguments)
{
    TreeList items = document_children(reader->document, tree, TREE_LIST, what);
    FOR_EACH (item, items)
        PUSH(reader->arena, *arguments, graph_read_argument(reader, item));
}

static const char *define_name(GraphReader *reader, const Tree *tree)
{
    const char *name = document_text(reader->document, tree, "a name");
    Argument literal;
    if (tree->kind == TREE_PLAIN && parse_literal(name, &literal) != NOT_A_LITERAL)
        document_refuse(reader->document, tree,
                        "'%s' reads as a literal; as a name it needs quotes, here and where it is used", name);
    graph_define(reader, tree, name);
    return name;
}

static const char *define_result(GraphReader *reader, const Tree *tree)
{
    return is_absent_or_null(tree) ? NULL : define_name(reader, tree);
}

static SourceGraph *read_region(GraphReader *reader, const Tree *map)
{
    SourceGraph *graph = NEW(reader->arena, SourceGraph);
    if (reader->scope.depth >= MAXIMUM_GRAPH_DEPTH) {
        document_refuse(reader->document, map, "graphs are nested more than %d deep", MAXIMUM_GRAPH_DEPTH);
        return graph;
    }
    document_check_keys(reader->document, map, "a nested graph", "inputs, nodes, outputs");
    scope_enter(&reader->scope);
    TreeList inputs =
        document_children(reader->document, tree_find(map, "inputs"), TREE_LIST, "a nested graph's 'inputs'");
    FOR_EACH (input, inputs)
        PUSH(reader->arena, graph->inputs, define_name(reader, input));
    graph_read_body(reader, map, graph);
    scope_leave(&reader->scope);
    return graph;
}

static const SourceType *read_type(GraphReader *reader, const Tree *tree)
{
    if (is_absent_or_null(tree))
        return NULL;
    const char *text = document_text(reader->document, tree, "a node's type");
    void **slot = map_slot_string(reader->arena, &reader->types, text);
    if (!*slot && !(*slot = record_parse(&reader->records, text)))
        document_refuse(reader->document, tree, "cannot read the type '%s': %s", text, reader->records.parser.problem);
    return *slot;
}

static SourceNode *read_node(GraphReader *reader, const Tree *map)
{
    static const char *const roles[] = {"then", "else", "test", "body"};
    Arena *arena = reader->arena;
    SourceNode *node = NEW(arena, SourceNode);
    node->location = document_location(reader->document, map);
    document_check_keys(reader->document, map, "a node",
                        "name, target, args, kwargs, type, origin, then, else, test, body");
    if (!tree_find(map, "target"))
        document_refuse(reader->document, map, "the node has no 'target'");
    node->target = normal_target(arena, document_text(reader->document, tree_find(map, "target"), "'target'"));
    if (!is_absent_or_null(tree_find(map, "origin")))
        node->origin = document_text(reader->document, tree_find(map, "origin"), "'origin'");

    read_list(reader, tree_find(map, "args"), "'args'", &node->arguments);
    TreeList keywords = document_children(reader->document, tree_find(map, "kwargs"), TREE_MAP, "'kwargs'");
    FOR_EACH (entry, keywords) {
        /* In {eps:1e-5} YAML sees one key and no value. */
        if (entry->kind == TREE_PLAIN && !*entry->text)
            document_refuse(reader->document, entry, "the keyword '%s' has no value; write 'key: value', with a space",
                            entry->key);
        PUSH(arena, node->arguments, graph_read_argument(reader, entry));
        LAST(node->arguments).keyword = entry->key;
    }
    for (int k = 0; k < COUNT_OF(roles); k++)
        if (tree_find(map, roles[k]))
            PUSH(arena, node->regions, (SourceRegion){roles[k], read_region(reader, tree_find(map, roles[k]))});

    const Tree *types = tree_find(map, "type");
    if (tree_is(types, TREE_LIST))
        FOR_EACH (type, types->children)
            PUSH(arena, node->results, read_type(reader, type));
    else if (!is_absent_or_null(types))
        PUSH(arena, node->results, read_type(reader, types));

    const Tree *names = tree_find(map, "name");
    node->unpacks = tree_is(names, TREE_LIST);
    if (node->unpacks)
        FOR_EACH (name, names->children)
            PUSH(arena, node->names, define_result(reader, name));
    else if (!is_absent_or_null(names))
        PUSH(arena, node->names, define_name(reader, names));
    return node;
}

void graph_read_body(GraphReader *reader, const Tree *map, SourceGraph *graph)
{
    TreeList nodes = document_children(reader->document, tree_find(map, "nodes"), TREE_LIST, "'nodes'");
    for (int k = 0; k < nodes.count && !reader->document->failed; k++)
        PUSH(reader->arena, graph->nodes, read_node(reader, &nodes.items[k]));
    const Tree *outputs = tree_find(map, "outputs");
    if (is_absent_or_null(outputs))
        document_refuse(reader->document, outputs ? outputs : map,
                        "the graph has no 'outputs', so it may be cut short; write 'outputs: []' for no results");
    read_list(reader, outputs, "'outputs'", &graph->outputs);
    graph->outputs_location = document_location(reader->document, outputs);
}
