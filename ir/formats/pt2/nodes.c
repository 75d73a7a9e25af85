/* The nodes of an exported program. */
#include <string.h>

#include "ir/formats/common/scope.h"
#include "ir/formats/common/spelling.h"
#include "ir/formats/pt2/reader.h"

static bool is_token(const Pt2Reader *reader, Argument argument)
{
    return argument.kind == ARGUMENT_NAME && map_find_string(&reader->tokens, argument.text);
}

static SourceGraph *read_nested_graph(Pt2Reader *reader, const Tree *json)
{
    SourceGraph *graph = NEW(reader->arena, SourceGraph);
    if (reader->depth >= MAXIMUM_GRAPH_DEPTH) {
        pt2_refuse(reader, "graphs are nested more than %d deep", MAXIMUM_GRAPH_DEPTH);
        return graph;
    }
    TreeList inputs = pt2_field(reader, json, "inputs", TREE_LIST)->children;
    FOR_EACH (input, inputs) {
        Argument name = pt2_argument(reader, input);
        /* A constant operand keeps its place, and the graph uses the literal instead. */
        const char *unused = arena_format(reader->arena, "constant.%d", graph->inputs.count);
        PUSH(reader->arena, graph->inputs, name.kind == ARGUMENT_NAME ? name.text : unused);
    }
    Pt2Reader outer = *reader;
    reader->tokens = (Map){0};
    reader->depth++;
    pt2_read_nodes(reader, json, graph);
    reader->depth--;
    reader->tokens = outer.tokens;
    pt2_enter(reader, outer.part, outer.part_name);
    TreeList outputs = pt2_field(reader, json, "outputs", TREE_LIST)->children;
    FOR_EACH (output, outputs)
        PUSH(reader->arena, graph->outputs, pt2_argument(reader, output));
    graph->outputs_location = (Location){reader->model->path};
    return graph;
}

/* Autocast touches only the tensors of its own device, and devices are known only here. */
static void disable_foreign_autocast(SourceNode *node, const Tree *graph)
{
    enum { DEVICE, ENABLED = 2 };
    const Tree *tensors = tree_find(graph, "tensor_values");
    Argument *arguments = node->arguments.items;
    if (node->arguments.count <= ENABLED || arguments[DEVICE].kind != ARGUMENT_STRING || !tree_is(tensors, TREE_MAP))
        return;
    FOR_EACH (tensor, tensors->children) {
        const char *device = tree_text(tree_find(tree_find(tensor, "device"), "type"));
        if (!device || !strcmp(device, arguments[DEVICE].text))
            return;
    }
    arguments[ENABLED] = (Argument){ARGUMENT_BOOL, arguments[ENABLED].keyword, .integer = false};
}

static void add_region(Pt2Reader *reader, SourceNode *node, const Tree *json)
{
    if (!strcmp(node->target, "wrap_with_autocast"))
        disable_foreign_autocast(node, json);
    const char *role = region_role(node->target, node->regions.count);
    if (role)
        PUSH(reader->arena, node->regions, (SourceRegion){role, read_nested_graph(reader, json)});
    else
        pt2_refuse(reader, "the higher-order op '%s' is not supported with this many graphs", node->target);
}

static void add_input(Pt2Reader *reader, SourceNode *node, const Tree *input, bool has_schema)
{
    enum { KIND_POSITIONAL = 1, KIND_KEYWORD = 2 };
    const Tree *value = tree_find(input, "arg"), *kind = tree_find(input, "kind");
    if (tree_find(value, "as_graph")) {
        add_region(reader, node, tree_find(tree_find(value, "as_graph"), "graph"));
        return;
    }
    Argument argument = pt2_argument(reader, value);
    if (is_token(reader, argument))
        pt2_refuse(reader,
                   "effects inside '%s' are not supported in a functional graph; export without run_decompositions",
                   node->target);
    /* Before PyTorch 2.7 there is no kind, and only the name places an argument. */
    int64_t number = tree_is(kind, TREE_INTEGER) ? kind->integer : 0;
    if (number == KIND_KEYWORD ||
        (number != KIND_POSITIONAL && has_schema && *pt2_field(reader, input, "name", TREE_STRING)->text))
        argument.keyword = pt2_string(reader, input, "name");
    else if (node->arguments.count && LAST(node->arguments).keyword)
        pt2_refuse(reader, "a positional argument follows a keyword");

    if (argument.kind == ARGUMENT_LIST && !strcmp(node->target, "cond"))
        FOR_EACH (operand, argument.list)
            PUSH(reader->arena, node->arguments, *operand);
    else
        PUSH(reader->arena, node->arguments, argument);
}

static const char *result_name(Argument result)
{
    return result.kind == ARGUMENT_NAME ? result.text : NULL;
}

/* A list within a tuple of results gets a name of its own, and a getitem node for each item. */
static const char *name_inner_list(Pt2Reader *reader, SourceGraph *graph, const SourceNode *node, ArgumentList items)
{
    const char *list = NULL;
    for (int k = 0; k < items.count; k++) {
        if (!result_name(items.items[k]))
            continue;
        list = list ? list : arena_format(reader->arena, "%s.list", items.items[k].text);
        SourceNode *getter = NEW(reader->arena, SourceNode);
        *getter = (SourceNode){"operator.getitem", .location = node->location, .origin = node->origin};
        PUSH(reader->arena, getter->arguments, (Argument){ARGUMENT_NAME, .text = list});
        PUSH(reader->arena, getter->arguments, (Argument){ARGUMENT_INTEGER, .integer = k});
        PUSH(reader->arena, getter->names, items.items[k].text);
        PUSH(reader->arena, graph->nodes, getter);
    }
    return list;
}

static void name_results(Pt2Reader *reader, SourceGraph *graph, SourceNode *node, TreeList outputs, bool is_tuple)
{
    ArgumentList results = {0};
    FOR_EACH (output, outputs)
        PUSH(reader->scratch, results, pt2_argument(reader, output));
    if (results.count == 1 && results.items[0].kind == ARGUMENT_NONE)
        return;
    node->unpacks = results.count > 1 || (results.count && is_tuple);
    if (results.count == 1 && results.items[0].kind == ARGUMENT_LIST) {
        results = results.items[0].list;
        node->unpacks = true;
    }
    FOR_EACH (result, results)
        PUSH(reader->arena, node->names,
             result->kind == ARGUMENT_LIST ? name_inner_list(reader, graph, node, result->list) : result_name(*result));
}

static TreeList without_first(TreeList list, int count)
{
    return (TreeList){list.items + count, list.count - count};
}

/* with_effects(token, op, ...) gives (token, ...). Nodes keep their order here, so the tokens say nothing. */
static void unwrap_effects(Pt2Reader *reader, SourceNode *node, TreeList *inputs, TreeList *outputs)
{
    if (inputs->count < 2 || !outputs->count) {
        pt2_refuse(reader, "the archive is malformed: with_effects lacks its token or its op");
        return;
    }
    const Tree *op = pt2_field(reader, tree_find(&inputs->items[1], "arg"), "as_operator", TREE_STRING);
    node->target = normal_target(reader->arena, op->text);
    const char *token = result_name(pt2_argument(reader, outputs->items));
    if (token)
        *map_slot_string(reader->scratch, &reader->tokens, token) = node;
    *inputs = without_first(*inputs, 2);
    *outputs = without_first(*outputs, 1);
}

/* The innermost frame outside PyTorch, from lines such as `File "/home/a/model.py", line 41, in forward`. Folders and
 * source text are dropped, since they would end up in the compiled library. */
static const char *read_origin(Pt2Reader *reader, const char *trace)
{
    const char *origin = NULL;
    bool found_user_frame = false;
    for (const char *line = trace, *end; line && *line; line = end + (*end != '\0')) {
        end = strchrnul(line, '\n');
        const char *file = after_prefix(line + strspn(line, " "), "File \"");
        const char *quote = file ? memchr(file, '"', (size_t)(end - file)) : NULL;
        const char *rest = quote ? after_prefix(quote, "\", line ") : NULL;
        if (!rest || after_prefix(file, "<eval_with_key>")) /* code that FX generated */
            continue;
        const char *name = quote;
        while (name > file && name[-1] != '/' && name[-1] != '\\')
            name--;
        size_t folder = (size_t)(name - file);
        bool is_user = !memmem(file, folder, "-packages/torch/", 16) && !memmem(file, folder, "-packages\\torch\\", 16);
        if (is_user || !found_user_frame)
            origin = arena_format(reader->arena, "%.*s:%.*s", (int)(quote - name), name, (int)(end - rest), rest);
        found_user_frame |= is_user;
    }
    return origin;
}

static void read_node(Pt2Reader *reader, const Map *tensors, const Tree *json, SourceGraph *graph)
{
    const char *target = pt2_field(reader, json, "target", TREE_STRING)->text;
    const char *name = tree_text(tree_find(json, "name"));
    pt2_enter(reader, "node", name ? name : target);
    SourceNode *node = NEW(reader->arena, SourceNode);
    node->target = normal_target(reader->arena, target);
    node->location = (Location){reader->model->path};
    node->origin = read_origin(reader, tree_text(tree_find(tree_find(json, "metadata"), "stack_trace")));
    int first = graph->nodes.count;
    PUSH(reader->arena, graph->nodes, node);

    TreeList inputs = pt2_field(reader, json, "inputs", TREE_LIST)->children;
    TreeList outputs = pt2_field(reader, json, "outputs", TREE_LIST)->children;
    const Tree *single = tree_find(json, "is_hop_single_tensor_return");
    bool is_tuple = tree_is(single, TREE_BOOL) && !single->integer;
    if (!strcmp(node->target, "with_effects")) {
        unwrap_effects(reader, node, &inputs, &outputs);
        is_tuple = false;
    }
    FOR_EACH (input, inputs)
        add_input(reader, node, input, after_prefix(target, "torch.ops."));
    name_results(reader, graph, node, outputs, is_tuple);
    for (int k = first; k < graph->nodes.count; k++)
        pt2_record_results(reader, tensors, graph->nodes.items[k]);
}

void pt2_read_nodes(Pt2Reader *reader, const Tree *json, SourceGraph *graph)
{
    TreeList nodes = pt2_field(reader, json, "nodes", TREE_LIST)->children;
    Map tensors = tree_index(reader->scratch, tree_find(json, "tensor_values"));
    for (int k = 0; k < nodes.count && !reader->failed; k++)
        read_node(reader, &tensors, &nodes.items[k], graph);
    pt2_enter(reader, NULL, NULL);
}
