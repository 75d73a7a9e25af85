/* The numbers in an as_strided count places in the memory that the exporter saw. fxc takes an input as contiguous, and
 * an input or a weight as all of its storage. Where an example was otherwise, assertions before each such op refuse a
 * tensor that has come to lie differently. */
#include <string.h>

#include "lib/formats/pt2_reader.h"
#include "lib/formats/size_parser.h"
#include "lib/formats/spelling.h"

/* The example's value of a size, a stride or an offset; 0 when there is none. */
static uint64_t example_of(const Tree *number)
{
    const Tree *expression = tree_find(number, "as_expr");
    const Tree *value = tree_find(expression ? tree_find(expression, "hint") : number, "as_int");
    return tree_is(value, TREE_INTEGER) ? (uint64_t)value->integer : 0;
}

static TreeList list_in(const Tree *map, const char *key)
{
    const Tree *list = tree_find(map, key);
    return tree_is(list, TREE_LIST) ? list->children : (TreeList){0};
}

static const char *tensor_name(const Tree *argument)
{
    return tree_text(tree_find(tree_find(argument, "as_tensor"), "name"));
}

static bool is_plain(const Tree *meta)
{
    TreeList sizes = list_in(meta, "sizes"), strides = list_in(meta, "strides");
    uint64_t expected = 1;
    for (int d = sizes.count - 1; d >= 0 && d < strides.count; d--) {
        uint64_t size = example_of(&sizes.items[d]);
        if (size > 1 && example_of(&strides.items[d]) != expected)
            return false;
        expected *= size;
    }
    return !example_of(tree_find(meta, "storage_offset"));
}

bool pt2_examples_are_plain(Pt2Reader *reader, const Tree *graph)
{
    Map tensors = tree_index(reader->scratch, tree_find(graph, "tensor_values"));
    TreeList inputs = list_in(graph, "inputs");
    FOR_EACH (input, inputs)
        if (tensor_name(input) && !is_plain(map_find_string(&tensors, tensor_name(input))))
            return false;
    return true;
}

static Sym resolve_symbol(SizeParser *parser, const SizePath *path)
{
    const Pt2Reader *reader = parser->context;
    return map_find_string(&reader->symbols, path->name);
}

/* NULL for a number that depends on data. */
static Sym read_number(Pt2Reader *reader, const Tree *number)
{
    SizeParser parser = {reader->model->table, resolve_symbol, reader};
    const char *text = tree_text(tree_find(tree_find(number, "as_expr"), "expr_str"));
    const Tree *integer = tree_find(number, "as_int");
    if (tree_is(integer, TREE_INTEGER))
        return sym_constant(parser.table, integer->integer);
    return text ? size_parse(&parser, text) : NULL;
}

static Argument add_node(Pt2Reader *reader, SourceGraph *graph, const char *target, const Argument *arguments,
                         int count, const char *origin)
{
    SourceNode *node = NEW(reader->arena, SourceNode);
    *node = (SourceNode){target, .location = {reader->model->path}, .origin = origin};
    for (int k = 0; k < count; k++)
        PUSH(reader->arena, node->arguments, arguments[k]);
    PUSH(reader->arena, graph->nodes, node);
    const char *name = arena_format(reader->arena, "layout.%d", graph->nodes.count);
    PUSH(reader->arena, node->names, name);
    return (Argument){ARGUMENT_NAME, .text = name};
}

/* Asserts the tensor's stride at a dimension, or its offset when that is negative. */
static void assert_place(Pt2Reader *reader, SourceGraph *graph, const char *tensor, int dimension, const Tree *recorded,
                         const char *origin)
{
    Sym expected = read_number(reader, recorded);
    if (!expected)
        return;
    const Argument query[] = {{ARGUMENT_NAME, .text = arena_string(reader->arena, tensor)},
                              {ARGUMENT_INTEGER, .integer = dimension}};
    Argument actual = dimension < 0 ? add_node(reader, graph, "aten.sym_storage_offset.default", query, 1, origin)
                                    : add_node(reader, graph, "aten.sym_stride.int", query, 2, origin);
    const Argument sides[] = {actual, sym_is_constant(expected)
                                          ? (Argument){ARGUMENT_INTEGER, .integer = expected->value}
                                          : (Argument){ARGUMENT_SIZE, .size = expected}};
    const char *message = arena_format(reader->arena,
                                       "as_strided relies on the %s that '%s' had at export; export with inputs and "
                                       "weights that are contiguous, and are no slices of other tensors",
                                       dimension < 0 ? "storage offset" : "strides", tensor);
    const Argument assertion[] = {add_node(reader, graph, "operator.eq", sides, 2, origin),
                                  {ARGUMENT_STRING, .text = message}};
    add_node(reader, graph, "aten._assert_scalar.default", assertion, 2, origin);
    LAST(graph->nodes)->names.count = 0;
}

void pt2_assert_strides(Pt2Reader *reader, const Map *tensors, const Tree *json, const SourceNode *node,
                        SourceGraph *graph)
{
    TreeList inputs = list_in(json, "inputs");
    const char *tensor = inputs.count ? tensor_name(tree_find(inputs.items, "arg")) : NULL;
    if (!tensor || !(after_prefix(node->target, "aten.as_strided") || after_prefix(node->target, "prims.as_strided")))
        return;
    const Tree *meta = map_find_string(tensors, tensor);
    TreeList sizes = list_in(meta, "sizes"), strides = list_in(meta, "strides");
    for (int d = 0; d < sizes.count && d < strides.count; d++)
        if (example_of(&sizes.items[d]) > 1)
            assert_place(reader, graph, tensor, d, &strides.items[d], node->origin);
    FOR_EACH (input, inputs) {
        const char *name = tree_text(tree_find(input, "name"));
        if (name && !strcmp(name, "storage_offset") && !tree_find(tree_find(input, "arg"), "as_none"))
            assert_place(reader, graph, tensor, -1, tree_find(meta, "storage_offset"), node->origin);
    }
}
