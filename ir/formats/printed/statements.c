/* The statements that GraphModule.print_readable() and PyTorch's graph logs print. They are parsed, never run. */
#include <string.h>

#include "ir/formats/common/size_parser.h"
#include "ir/formats/common/spelling.h"
#include "ir/formats/printed/reader.h"

static Location here(const PrintedReader *reader)
{
    return (Location){reader->model->path, reader->line};
}

static void remember(PrintedReader *reader, Map *map, const char *key, const void *value)
{
    *map_slot_string(reader->arena, map, key) = (void *)value;
}

static void define(PrintedReader *reader, const char *name)
{
    const Binding *earlier = scope_bind(&reader->function->scope, name, reader->line);
    if (!is_identifier(name))
        printed_refuse(reader, "'%s' is no name", name);
    else if (earlier)
        printed_refuse(reader, "the name '%s' is repeated; it is also defined on line %d", name, earlier->line);
}

static void define_alias(PrintedReader *reader, const char *name, const char *other)
{
    const char *original = printed_argument_from(reader, other).text;
    define(reader, name);
    remember(reader, &reader->function->aliases, name, original);
}

/* ---- Inputs ---- */

static Sym declare_symbol(SizeParser *parser, const SizePath *path)
{
    PrintedReader *reader = parser->context;
    if (path->steps.count || path->has_dimension || !can_name_symbol(path->name))
        return NULL;
    void **slot = map_slot_string(reader->arena, &reader->symbols, path->name);
    if (!*slot)
        *slot = (void *)model_add_symbol(reader->model, path->name, (SymRange){1, INT64_MAX}, DEFAULT_TYPICAL_SIZE);
    return *slot;
}

static Sym find_symbol(SizeParser *parser, const SizePath *path)
{
    const PrintedReader *reader = parser->context;
    return map_find_string(&reader->symbols, path->name);
}

/* A type is "f32[2, 4]", or in a log "f32[2, 4][4, 1]cpu". NULL for any other annotation. Without its strides, an input
 * is contiguous, and nothing is known of how a result lies. */
static const SourceType *recorded_type(PrintedReader *reader, const char *text, bool is_input)
{
    SizeParser *parser = &reader->records.parser;
    DType dtype;
    Shape shape, strides;
    if (!text || !type_parse(parser, text, &dtype, &shape, &text))
        return NULL;
    if (shape_parse(parser, text, &strides, &text) && strides.rank == shape.rank)
        return record_create(parser->table, dtype, shape, strides.sizes, NULL);
    SourceType *type = record_create(parser->table, dtype, shape, NULL, NULL);
    if (!is_input && shape.rank > 1)
        type->layout.strides = NEW_ARRAY(reader->arena, Sym, shape.rank);
    return type;
}

static SourceLayout input_layout(PrintedReader *reader, const char *text)
{
    const SourceType *type = recorded_type(reader, text, true);
    bool is_plain = !type || (type->layout.order && order_is_identity(type->layout.order, type->shape.rank));
    return is_plain ? (SourceLayout){0} : type->layout;
}

static void add_input(PrintedReader *reader, const char *name, const char *type)
{
    SourceInput input = {name, DTYPE_I64, .location = here(reader)};
    SizeParser parser = {reader->model->table, declare_symbol, reader};
    const char *strides_and_device = "";
    if (after_prefix(type, "Sym("))
        input.scalar = size_parse(&parser, after_prefix(type, "Sym"));
    else
        type_parse(&parser, type, &input.dtype, &input.shape, &strides_and_device);
    if (parser.problem)
        printed_refuse(reader, "input '%s': %s", name, parser.problem);
    else
        input.layout = input_layout(reader, type);
    define(reader, name);
    PUSH(reader->arena, reader->model->inputs, input);
}

/* An argument that export baked into the graph has no type, and no use. */
static void parse_parameter(PrintedReader *reader)
{
    PrintedFunction *function = reader->function;
    const char *name = printed_word(reader);
    const char *type = printed_accept(reader, ":") ? printed_annotation(reader) : NULL;
    if (!strcmp(name, "self"))
        return;
    if (function->depth) {
        define(reader, name);
        PUSH(reader->arena, function->graph->inputs, name);
    } else if (type) {
        add_input(reader, name, type);
    } else {
        remember(reader, &function->untyped, name, name);
    }
}

static void parse_header(PrintedReader *reader)
{
    printed_expect(reader, PRINTED_HEADER);
    reader->brackets++;
    do
        if (printed_peek(reader) != ')')
            parse_parameter(reader);
    while (printed_accept(reader, ","));
    printed_expect(reader, ")");
    reader->brackets--;
    if (printed_accept(reader, "->"))
        printed_skip_line(reader);
    else
        printed_expect(reader, ":");
}

/* `a, b, = fx_pytree.tree_flatten_spec(...)`, after `a,`. Those that have a type were declared just before. */
static void parse_flattening(PrintedReader *reader, const char *name)
{
    remember(reader, &reader->function->untyped, name, name);
    while (!reader->failed && !printed_accept(reader, "=")) {
        name = printed_word(reader);
        remember(reader, &reader->function->untyped, name, name);
        printed_expect(reader, ",");
    }
    printed_expect(reader, "fx_pytree.tree_flatten_spec(");
    printed_skip_line(reader);
}

/* `name = self.a`. The text holds no values, so a tensor becomes an input, as export's own parameters are. */
static void define_attribute(PrintedReader *reader, const char *name, const char *type, const char *attribute)
{
    PrintedFunction *function = reader->function;
    const char *earlier = map_find_string(&function->attributes, attribute);
    if (earlier) {
        define_alias(reader, name, earlier);
        return;
    }
    remember(reader, &function->attributes, attribute, name);
    if (type && function->depth) {
        printed_refuse(reader, "the tensor '%s' of a nested graph cannot be an input; use torch.export.save",
                       attribute);
    } else if (type) {
        add_input(reader, name, type);
    } else {
        PrintedSubgraph *subgraph = NEW(reader->arena, PrintedSubgraph);
        *subgraph = (PrintedSubgraph){attribute, reader->line, .graph = NEW(reader->arena, SourceGraph)};
        define(reader, name);
        remember(reader, &function->subgraphs, name, subgraph);
        remember(reader, &function->subgraphs, attribute, subgraph);
        PUSH(reader->arena, function->awaited, subgraph);
    }
}

/* ---- Nodes ---- */

static void add_region(PrintedReader *reader, SourceNode *node, PrintedSubgraph *subgraph)
{
    const char *role = region_role(node->target, node->regions.count);
    if (!strcmp(node->target, "wrap_with_autocast"))
        printed_refuse(reader, "autocast depends on devices that the text need not record; print the graph after "
                               "run_decompositions()");
    else if (!role || subgraph->caller)
        printed_refuse(reader, "'%s' is not supported with these graphs", node->target);
    subgraph->caller = node;
    PUSH(reader->arena, node->regions, (SourceRegion){role, subgraph->graph});
    FOR_EACH (name, node->names)
        remember(reader, &reader->function->results, *name, subgraph);
}

/* Dynamo's graphs call methods and torch.nn's functions. */
static bool is_above_aten(PrintedReader *reader, const char *callee)
{
    const char *object = arena_substring(reader->arena, callee, strcspn(callee, "."));
    bool is_module = !strcmp(object, "torch") || !strcmp(object, "math") || !strcmp(object, "operator");
    return after_prefix(callee, "torch.nn.") || after_prefix(callee, "torch._C.") || after_prefix(callee, "self.") ||
           (!is_module && strchr(callee, '.') && scope_has(&reader->function->scope, object));
}

static void parse_call(PrintedReader *reader, SourceNode *node, const char *callee)
{
    if (is_above_aten(reader, callee))
        printed_refuse(reader, "'%s' is no ATen op; print a graph from torch.export, or log with TORCH_LOGS=aot_graphs",
                       callee);
    node->target = normal_target(reader->arena, callee);
    ArgumentList arguments = printed_items(reader, ")", true);
    FOR_EACH (argument, arguments) {
        PrintedSubgraph *subgraph =
            argument->kind == ARGUMENT_NAME ? map_find_string(&reader->function->subgraphs, argument->text) : NULL;
        if (subgraph && after_prefix(callee, "torch.ops.higher_order."))
            add_region(reader, node, subgraph);
        else if (argument->kind == ARGUMENT_LIST && !argument->keyword && !strcmp(node->target, "cond"))
            FOR_EACH (operand, argument->list)
                PUSH(reader->arena, node->arguments, *operand);
        else
            PUSH(reader->arena, node->arguments, *argument);
    }
}

/* `a[0]`, `a * b` and the like, after `a`. */
static void parse_operation(PrintedReader *reader, SourceNode *node, const char *first)
{
    static const char *const operators[][2] = {
        {"**", "pow"}, {"//", "floordiv"}, {"<<", "lshift"}, {">>", "rshift"}, {"<=", "le"}, {">=", "ge"},
        {"==", "eq"},  {"!=", "ne"},       {"+", "add"},     {"-", "sub"},     {"*", "mul"}, {"/", "truediv"},
        {"%", "mod"},  {"<", "lt"},        {">", "gt"},      {"&", "and_"},    {"|", "or_"}, {"^", "xor"},
    };
    PUSH(reader->arena, node->arguments, printed_argument_from(reader, first));
    if (printed_accept(reader, "[")) {
        node->target = "operator.getitem";
        PUSH(reader->arena, node->arguments, printed_argument(reader));
        printed_expect(reader, "]");
        const Argument *whole = node->arguments.items;
        PrintedSubgraph *subgraph =
            whole->kind == ARGUMENT_NAME ? map_find_string(&reader->function->results, whole->text) : NULL;
        if (subgraph)
            PUSH(reader->arena, subgraph->getters, node);
        return;
    }
    for (int k = 0; k < COUNT_OF(operators); k++) {
        if (printed_accept(reader, operators[k][0])) {
            node->target = arena_format(reader->arena, "operator.%s", operators[k][1]);
            PUSH(reader->arena, node->arguments, printed_argument(reader));
            return;
        }
    }
    printed_refuse_expecting(reader, "a call or an operator");
}

/* `name` and `type` may be NULL, and `word` starts what is computed. */
static void parse_node(PrintedReader *reader, const char *name, const char *type, const char *word)
{
    SourceNode *node = NEW(reader->arena, SourceNode);
    node->location = here(reader);
    if (name)
        PUSH(reader->arena, node->names, name);
    const SourceType *result = recorded_type(reader, type, false);
    if (result)
        PUSH(reader->arena, node->results, result);
    if (printed_accept(reader, "(")) {
        parse_call(reader, node, word);
    } else if (*word == '-' && scope_has(&reader->function->scope, word + 1)) {
        node->target = "operator.neg";
        PUSH(reader->arena, node->arguments, printed_argument_from(reader, word + 1));
    } else {
        parse_operation(reader, node, word);
    }
    if (name)
        define(reader, name);
    PUSH(reader->arena, reader->function->graph->nodes, node);
}

/* ---- Statements ---- */

static bool at_statement_end(PrintedReader *reader)
{
    return strchr(";\n", printed_peek(reader));
}

/* Skips what follows ';' too, where FX only drops its references: `a = b = None`. */
static void end_statement(PrintedReader *reader)
{
    if (printed_accept(reader, ";"))
        while (!reader->failed && strcmp(printed_word(reader), "None") != 0)
            printed_expect(reader, "=");
    if (printed_peek(reader) && printed_peek(reader) != '\n')
        printed_refuse_expecting(reader, "the end of the line");
    while (printed_accept(reader, "\n"))
        reader->line++;
}

static void parse_assignment(PrintedReader *reader, const char *name, const char *type)
{
    const char *word = printed_word(reader);
    if (!strcmp(word, "self._guards_fn")) /* its conditions are not printed */
        printed_skip_line(reader);
    else if (at_statement_end(reader) && after_prefix(word, "self."))
        define_attribute(reader, name, type, word);
    else if (at_statement_end(reader) && scope_has(&reader->function->scope, word))
        define_alias(reader, name, word);
    else
        parse_node(reader, name, type, word);
}

/* `word` starts it. */
static void parse_statement(PrintedReader *reader, const char *word)
{
    const char *type = printed_accept(reader, ":") ? printed_annotation(reader) : NULL;
    /* A graph that takes nested arguments declares its inputs in the body: `a: "f32[2]"; b: "f32[3]";` */
    while (type && !reader->failed && !reader->function->depth && at_statement_end(reader)) {
        add_input(reader, word, type);
        if (!printed_accept(reader, ";") || at_statement_end(reader))
            return;
        word = printed_word(reader);
        printed_expect(reader, ":");
        type = printed_annotation(reader);
    }
    if (printed_accept(reader, "="))
        parse_assignment(reader, word, type);
    else if (printed_accept(reader, ","))
        parse_flattening(reader, word);
    else
        parse_node(reader, NULL, NULL, word);
}

/* Returns whether the result is a tuple or a list. */
static bool parse_return(PrintedReader *reader)
{
    SourceGraph *graph = reader->function->graph;
    graph->outputs_location = here(reader);
    bool is_nested = printed_accept(reader, "pytree.tree_unflatten(");
    Argument result = printed_argument(reader);
    if (is_nested)
        printed_expect(reader, ", self._out_spec)");
    if (result.kind == ARGUMENT_LIST)
        graph->outputs = result.list;
    else
        PUSH(reader->arena, graph->outputs, result);
    end_statement(reader);
    return result.kind == ARGUMENT_LIST;
}

static bool parse_function(PrintedReader *reader, SourceGraph *graph, int depth);

/* The graph whose class starts here, if this function still waits for it. */
static PrintedSubgraph *accept_class(PrintedReader *reader)
{
    const char *name = after_prefix(reader->next, "class ");
    if (!name)
        return NULL;
    const char *attribute = arena_format(reader->arena, "self.%.*s", (int)identifier_length(name), name);
    PrintedSubgraph *subgraph = map_find_string(&reader->function->subgraphs, attribute);
    if (!subgraph || subgraph->is_read)
        return NULL;
    subgraph->is_read = true;
    printed_skip_line(reader);
    end_statement(reader);
    return subgraph;
}

static void parse_subgraphs(PrintedReader *reader)
{
    for (PrintedSubgraph *subgraph; (subgraph = accept_class(reader));) {
        if (!parse_function(reader, subgraph->graph, reader->function->depth + 1) ||
            subgraph->graph->outputs.count != 1)
            continue;
        /* A node gives a single result bare, where Python has a tuple of one. */
        FOR_EACH (getter, subgraph->getters) {
            Argument *whole = (*getter)->arguments.items;
            *whole = (Argument){ARGUMENT_LIST, .list = {COPY_ARRAY(reader->arena, Argument, whole, 1), 1, 1}};
        }
    }
    FOR_EACH (awaited, reader->function->awaited) {
        if ((*awaited)->is_read && (*awaited)->caller)
            continue;
        reader->line = (*awaited)->line;
        printed_refuse(reader, "'%s' is neither a tensor with a type nor a printed graph that a higher-order op takes",
                       (*awaited)->attribute);
    }
}

/* Returns what parse_return does. */
static bool parse_function(PrintedReader *reader, SourceGraph *graph, int depth)
{
    PrintedFunction function = {graph, depth, {reader->arena}}, *outer = reader->function;
    reader->function = &function;
    if (depth > MAXIMUM_GRAPH_DEPTH)
        printed_refuse(reader, "graphs are nested more than %d deep", MAXIMUM_GRAPH_DEPTH);
    parse_header(reader);
    const char *word = "";
    for (end_statement(reader); printed_peek(reader); end_statement(reader)) {
        word = printed_word(reader);
        if (!strcmp(word, "return"))
            break;
        parse_statement(reader, word);
    }
    if (strcmp(word, "return") != 0)
        printed_refuse(reader, "the printed graph ends before its 'return'");
    bool gives_tuple = parse_return(reader);
    parse_subgraphs(reader);
    reader->function = outer;
    return gives_tuple;
}

bool printed_graph_read(SourceModel *model, Bytes text, Diagnostics *diagnostics)
{
    Arena *arena = sym_table_arena(model->table);
    const char *code = printed_code(arena, text), *header = strstr(code, PRINTED_HEADER);
    if (!header)
        return refuse(diagnostics, (Location){model->path},
                      "this is part of an FX graph, without the line '" PRINTED_HEADER
                      "' that gives the inputs; use all that print_readable() prints");
    PrintedReader reader = {arena, model, diagnostics, header, 1};
    record_parser_start(&reader.records, (SizeParser){model->table, find_symbol, &reader});
    for (; code < header; code++)
        reader.line += *code == '\n';
    parse_function(&reader, &model->graph, 0);
    if (strstr(reader.next, PRINTED_HEADER))
        printed_refuse(&reader, "another graph follows this line; keep only the one to compile");
    printed_read_ranges(&reader);
    return !reader.failed;
}
