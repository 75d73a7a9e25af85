/* Writes a model as a .graph file: one line a node, so that a change to the model is a small change to the text. */
#include <inttypes.h>
#include <string.h>

#include "ir/formats/common/spelling.h"
#include "ir/formats/graph/reader.h"
#include "ir/formats/weights/store.h"
#include "lib/base/quoting.h"

typedef struct {
    Arena *arena;
    const SourceModel *model;
    Text text;
    Map values;              /* every value's name, in whichever graph */
    GraphReader reader;      /* tells how a size expression would be read back */
    bool symbols_are_hidden; /* a value has a symbol's name */
    const char *unreadable;  /* why the text would not be read back as the same model */
} GraphWriter;

static void note_value(GraphWriter *writer, const char *name)
{
    if (name)
        *map_slot_string(writer->arena, &writer->values, name) = writer;
}

static void note_graph(GraphWriter *writer, const SourceGraph *graph)
{
    FOR_EACH (name, graph->inputs)
        note_value(writer, *name);
    FOR_EACH (node, graph->nodes) {
        FOR_EACH (name, (*node)->names)
            note_value(writer, *name);
        FOR_EACH (region, (*node)->regions)
            note_graph(writer, region->graph);
    }
}

static void note_names(GraphWriter *writer)
{
    const SourceModel *model = writer->model;
    note_graph(writer, &model->graph);
    FOR_EACH (weight, model->weights)
        note_value(writer, weight->name);
    FOR_EACH (input, model->inputs) {
        note_value(writer, input->name);
        *map_slot_string(writer->arena, &writer->reader.inputs, input->name) = input;
    }
    FOR_EACH (symbol, model->symbols) {
        *map_slot_string(writer->arena, &writer->reader.symbols, (*symbol)->symbol->name) = (void *)*symbol;
        writer->symbols_are_hidden |= map_find_string(&writer->values, (*symbol)->symbol->name) != NULL;
    }
}

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789."
#define FLOW_CHARACTERS WORD_CHARACTERS " +-*/%()<>=!"
#define BLOCK_CHARACTERS FLOW_CHARACTERS "[],"

/* Without quotes where YAML allows that, and the text would not read as a literal. */
static void write_scalar(GraphWriter *writer, const char *text, const char *plain_characters)
{
    Argument literal;
    bool plain = parse_literal(text, &literal) == NOT_A_LITERAL && !text[strspn(text, plain_characters)] &&
                 *text != '.' && strchr(WORD_CHARACTERS "(", *text) && text[strlen(text) - 1] != ' ';
    if (plain)
        text_append(&writer->text, text);
    else
        text_append_quoted(&writer->text, text);
}

static void write_word(GraphWriter *writer, const char *word)
{
    write_scalar(writer, word, WORD_CHARACTERS);
}

static void write_key(GraphWriter *writer, const char *before, const char *key)
{
    enum { LONGEST_SIMPLE_KEY = 150 }; /* YAML allows 1024 characters, and an escape takes six */
    bool is_long = strlen(key) > LONGEST_SIMPLE_KEY;
    text_format(&writer->text, "%s%s", before, is_long ? "? " : "");
    write_word(writer, key);
    text_append(&writer->text, is_long ? "\n  : " : ": ");
}

static void write_explicit(GraphWriter *writer, const char *form, const char *text)
{
    text_format(&writer->text, "{%s: ", form);
    text_append_quoted(&writer->text, text);
    text_append(&writer->text, "}");
}

/* Multiplied out, a size may be past the limits that its source kept to. */
static const char *size_text(GraphWriter *writer, Sym size)
{
    const char *text = sym_whole_string(size);
    SizeParser parser = graph_size_parser(&writer->reader);
    if (size->count && !size_parse(&parser, text) && !writer->unreadable)
        writer->unreadable =
            arena_format(writer->arena, "the size '%.60s' would not read back: %s", text, parser.problem);
    return text;
}

static void write_string(GraphWriter *writer, const char *text)
{
    DType dtype;
    SizeParser parser = graph_size_parser(&writer->reader);
    bool overflowed;
    if (map_find_string(&writer->values, text) || dtype_parse(text, &dtype) || torch_constant(text) ||
        size_try(&parser, text, &overflowed) || overflowed)
        write_explicit(writer, "string", text);
    else
        text_append_quoted(&writer->text, text);
}

static void write_arguments(GraphWriter *writer, ArgumentList arguments);

static void write_argument(GraphWriter *writer, const Argument *argument)
{
    Text *text = &writer->text;
    switch (argument->kind) {
    case ARGUMENT_NONE: text_append(text, "null"); break;
    case ARGUMENT_BOOL: text_append(text, argument->integer ? "true" : "false"); break;
    case ARGUMENT_INTEGER: text_format(text, "%" PRId64, argument->integer); break;
    case ARGUMENT_REAL: text_append(text, format_real(writer->arena, argument->real)); break;
    case ARGUMENT_COMPLEX:
        text_format(text, "{complex: [%s, %s]}", format_real(writer->arena, argument->real),
                    format_real(writer->arena, argument->imaginary));
        break;
    case ARGUMENT_STRING: write_string(writer, argument->text); break;
    case ARGUMENT_NAME:
    case ARGUMENT_WORD: write_word(writer, argument->text); break;
    case ARGUMENT_LIST: write_arguments(writer, argument->list); break;
    case ARGUMENT_DTYPE: {
        const char *name = dtype_name(argument->dtype);
        if (map_find_string(&writer->values, name) || map_find_string(&writer->reader.symbols, name))
            write_explicit(writer, "dtype", name);
        else
            text_append(text, name);
        break;
    }
    case ARGUMENT_SIZE:
        if (writer->symbols_are_hidden || argument->size->kind == SYM_SYMBOL)
            write_explicit(writer, "size", size_text(writer, argument->size));
        else
            write_scalar(writer, size_text(writer, argument->size), FLOW_CHARACTERS);
        break;
    }
}

/* Those without a keyword. */
static void write_arguments(GraphWriter *writer, ArgumentList arguments)
{
    text_append(&writer->text, "[");
    for (int k = 0; k < arguments.count && !arguments.items[k].keyword; k++) {
        text_append(&writer->text, k ? ", " : "");
        write_argument(writer, &arguments.items[k]);
    }
    text_append(&writer->text, "]");
}

static void write_names(GraphWriter *writer, StringList names)
{
    text_append(&writer->text, "[");
    for (int k = 0; k < names.count; k++) {
        text_append(&writer->text, k ? ", " : "");
        if (names.items[k])
            write_word(writer, names.items[k]);
        else
            text_append(&writer->text, "null");
    }
    text_append(&writer->text, "]");
}

/* A size that would not read back is left unchecked, as one that depends on data is. */
static const Sym *readable_sizes(GraphWriter *writer, const Sym *sizes, int count)
{
    Sym *readable = sizes ? COPY_ARRAY(writer->arena, Sym, sizes, count) : NULL;
    SizeParser parser = graph_size_parser(&writer->reader);
    for (int d = 0; readable && d < count; d++)
        if (sizes[d] && sizes[d]->count && !size_parse(&parser, sym_whole_string(sizes[d])))
            readable[d] = NULL;
    return readable;
}

static void write_type(GraphWriter *writer, const SourceType *type)
{
    if (!type) {
        text_append(&writer->text, "null");
        return;
    }
    int rank = type->shape.rank;
    SourceType readable = {type->dtype,
                           {rank, readable_sizes(writer, type->shape.sizes, rank)},
                           {type->layout.order, readable_sizes(writer, type->layout.strides, rank),
                            *readable_sizes(writer, &type->layout.offset, 1)}};
    text_append_quoted(&writer->text, record_text(writer->arena, &readable));
}

static void write_types(GraphWriter *writer, const SourceNode *node)
{
    bool is_list = node->unpacks || node->results.count > 1 || !node->results.items[0];
    for (int k = 0; k < node->results.count; k++) {
        text_append(&writer->text, k ? ", " : is_list ? "[" : "");
        write_type(writer, node->results.items[k]);
    }
    text_append(&writer->text, is_list ? "]" : "");
}

static void write_fields(GraphWriter *writer, const SourceNode *node, const char *separator)
{
    Text *text = &writer->text;
    if (node->unpacks || (node->names.count && node->names.items[0])) {
        text_append(text, "name: ");
        if (node->unpacks)
            write_names(writer, node->names);
        else
            write_word(writer, node->names.items[0]);
        text_append(text, separator);
    }
    if (!*node->target || strcmp(normal_target(writer->arena, node->target), node->target) != 0)
        writer->unreadable = arena_format(writer->arena, "the target '%s' names no op", node->target);
    text_append(text, "target: ");
    write_word(writer, node->target);
    if (node->arguments.count && !node->arguments.items[0].keyword) {
        text_format(text, "%sargs: ", separator);
        write_arguments(writer, node->arguments);
    }
    int keywords = 0;
    FOR_EACH (argument, node->arguments) {
        if (!argument->keyword)
            continue;
        write_key(writer, keywords++ ? ", " : arena_format(writer->arena, "%skwargs: {", separator), argument->keyword);
        write_argument(writer, argument);
    }
    text_append(text, keywords ? "}" : "");
    if (node->results.count) {
        text_format(text, "%stype: ", separator);
        write_types(writer, node);
    }
    if (node->origin) {
        text_format(text, "%sorigin: ", separator);
        text_append_quoted(text, node->origin);
    }
}

static void write_outputs(GraphWriter *writer, const SourceGraph *graph, int indent)
{
    text_format(&writer->text, "%*soutputs: ", indent, "");
    write_arguments(writer, graph->outputs);
    text_append(&writer->text, "\n");
}

static void write_nodes(GraphWriter *writer, const SourceGraph *graph, int indent);

static void write_node(GraphWriter *writer, const SourceNode *node, int indent)
{
    Text *text = &writer->text;
    bool one_line = !node->regions.count;
    text_format(text, "%*s- %s", indent, "", one_line ? "{" : "");
    write_fields(writer, node, one_line ? ", " : arena_format(writer->arena, "\n%*s", indent + 2, ""));
    text_append(text, one_line ? "}\n" : "\n");
    FOR_EACH (region, node->regions) {
        text_format(text, "%*s%s:\n", indent + 2, "", region->role);
        if (region->graph->inputs.count) {
            text_format(text, "%*sinputs: ", indent + 4, "");
            write_names(writer, region->graph->inputs);
            text_append(text, "\n");
        }
        write_nodes(writer, region->graph, indent + 4);
        write_outputs(writer, region->graph, indent + 4);
    }
}

static void write_nodes(GraphWriter *writer, const SourceGraph *graph, int indent)
{
    if (graph->nodes.count)
        text_format(&writer->text, "%*snodes:\n", indent, "");
    FOR_EACH (node, graph->nodes)
        write_node(writer, *node, indent + 2);
}

static void write_symbols(GraphWriter *writer)
{
    Text *text = &writer->text;
    text_append(text, writer->model->symbols.count ? "symbols:\n" : "");
    FOR_EACH (item, writer->model->symbols) {
        const Symbol *symbol = (*item)->symbol;
        write_key(writer, "  ", symbol->name);
        text_format(text, "{min: %" PRId64, symbol->range.minimum);
        if (symbol->range.maximum < INT64_MAX)
            text_format(text, ", max: %" PRId64, symbol->range.maximum);
        text_format(text, ", typical: %" PRId64 "}\n", symbol->typical);
    }
}

static void note_identifiers(Arena *arena, Map *found, const char *text)
{
    for (size_t length; *text; text += length ? length : 1)
        if ((length = identifier_length(text)))
            *map_slot_string(arena, found, arena_substring(arena, text, length)) = found;
}

/* From the `first`, those that come before the input at `position`. Returns the next. */
static int write_constants(GraphWriter *writer, int first, int position)
{
    const SourceConstant *constants = writer->model->constants.items;
    for (; first < writer->model->constants.count && constants[first].position <= position; first++) {
        write_key(writer, "  ", constants[first].name);
        text_append(&writer->text, "{constant: ");
        write_argument(writer, &constants[first].value);
        text_append(&writer->text, "}\n");
    }
    return first;
}

static void write_inputs(GraphWriter *writer)
{
    Map mentioned = {0};
    int constant = 0;
    text_append(&writer->text, writer->model->inputs.count || writer->model->constants.count ? "inputs:\n" : "");
    FOR_EACH (input, writer->model->inputs) {
        constant = write_constants(writer, constant, (int)(input - writer->model->inputs.items));
        const char *type = arena_format(writer->arena, "%s%s", format_type(writer->arena, input->dtype, input->shape),
                                        layout_text(writer->arena, input->layout, input->shape.rank));
        for (int d = 0; d < input->shape.rank; d++)
            note_identifiers(writer->arena, &mentioned, size_text(writer, input->shape.sizes[d]));
        if (input->scalar) {
            const char *value = size_text(writer, input->scalar);
            note_identifiers(writer->arena, &mentioned, value);
            type = strcmp(value, input->name) ? arena_format(writer->arena, "int = %s", value) : "int";
        }
        write_key(writer, "  ", input->name);
        write_scalar(writer, type, BLOCK_CHARACTERS);
        text_append(&writer->text, "\n");
    }
    write_constants(writer, constant, writer->model->inputs.count);
    FOR_EACH (symbol, writer->model->symbols)
        if (!map_find_string(&mentioned, (*symbol)->symbol->name))
            writer->unreadable = arena_format(writer->arena, "the symbol '%s' cancels out of the inputs' sizes",
                                              (*symbol)->symbol->name);
}

/* A guard keeps its own words, unless they name a symbol that --size has since fixed. */
static void write_guards(GraphWriter *writer)
{
    SizeParser parser = graph_size_parser(&writer->reader);
    text_append(&writer->text, writer->model->guards.count ? "guards:\n" : "");
    FOR_EACH (guard, writer->model->guards) {
        bool faithful = guard->text && condition_parse(&parser, guard->text) == guard->condition;
        text_append(&writer->text, "  - ");
        write_scalar(writer, faithful ? guard->text : size_text(writer, guard->condition), BLOCK_CHARACTERS);
        text_append(&writer->text, "\n");
    }
}

static void write_weight(GraphWriter *writer, const SourceWeight *weight, WeightPlace place)
{
    Text *text = &writer->text;
    const char *type = format_type(writer->arena, weight->dtype, weight->shape);
    bool has_key = strcmp(weight->key, weight->name) != 0, has_data = strcmp(place.tensor, weight->key) != 0;
    write_key(writer, "  ", weight->name);
    if (!has_key && !has_data && !place.is_view && !weight->storage_offset && !weight->is_constant) {
        text_format(text, "%s\n", type);
        return;
    }
    text_format(text, "{type: \"%s\"", type);
    if (has_key) {
        text_append(text, ", key: ");
        write_word(writer, weight->key);
    }
    if (has_data) {
        text_append(text, ", data: ");
        write_word(writer, place.tensor);
    }
    if (place.is_view) {
        text_append(text, ", strides: [");
        for (int d = 0; d < weight->shape.rank; d++)
            text_format(text, "%s%" PRId64, d ? ", " : "", weight->strides[d]);
        text_format(text, "], offset: %" PRId64, place.offset);
    }
    if (weight->storage_offset)
        text_format(text, ", storage_offset: %" PRId64, weight->storage_offset);
    text_append(text, weight->is_constant ? ", persistent: false}\n" : "}\n");
}

static void write_weights(GraphWriter *writer, const char *file_name, StoredTensorList *tensors)
{
    const SourceModel *model = writer->model;
    const WeightPlace *places = weights_store(writer->arena, model, tensors);
    text_append(&writer->text, "weights_file: ");
    write_word(writer, file_name);
    text_append(&writer->text, "\nweights:\n");
    for (int k = 0; k < model->weights.count; k++)
        write_weight(writer, &model->weights.items[k], places[k]);
}

static void write_updates(GraphWriter *writer)
{
    text_append(&writer->text, writer->model->updates.count ? "updates:\n" : "");
    FOR_EACH (update, writer->model->updates) {
        write_key(writer, "  ", update->target);
        write_word(writer, update->value);
        text_append(&writer->text, "\n");
    }
}

static void write_output_labels(GraphWriter *writer)
{
    StringList labels = writer->model->output_labels;
    for (int k = 0; k < labels.count; k++) {
        text_append(&writer->text, k ? ", " : "output_labels: [");
        if (*labels.items[k])
            text_append_quoted(&writer->text, labels.items[k]);
        else
            text_append(&writer->text, "null");
    }
    text_append(&writer->text, labels.count ? "]\n" : "");
}

static void write_python_call(GraphWriter *writer)
{
    if (!writer->model->python_call)
        return;
    text_append(&writer->text, "python_call: ");
    text_append_quoted(&writer->text, writer->model->python_call);
    text_append(&writer->text, "\n");
}

static void write_op_bodies(GraphWriter *writer)
{
    Map files_by_op = {0};
    StringList ops = {0};
    FOR_EACH (body, writer->model->bodies) {
        Text **files = (Text **)map_slot_string(writer->arena, &files_by_op, body->op);
        if (!*files) {
            *files = COPY_ARRAY(writer->arena, Text, &(Text){writer->arena}, 1);
            PUSH(writer->arena, ops, body->op);
        }
        text_append(*files, (*files)->length ? ", " : "");
        text_append_quoted(*files, body->file);
    }
    text_append(&writer->text, ops.count ? "op_bodies:\n" : "");
    FOR_EACH (op, ops) {
        write_key(writer, "  ", *op);
        text_format(&writer->text, "[%s]\n", text_string(map_find_string(&files_by_op, *op)));
    }
}

const char *graph_file_text(Arena *arena, const SourceModel *model, const char *weights_name, StoredTensorList *tensors,
                            Diagnostics *diagnostics)
{
    GraphWriter writer = {arena, model, {arena}, .reader = {arena, (SourceModel *)model}};
    note_names(&writer);
    text_format(&writer.text, "fxc_graph: %d\n", GRAPH_FORMAT_VERSION);
    if (dtype_is_float(model->default_dtype))
        text_format(&writer.text, "default_dtype: %s\n", dtype_name(model->default_dtype));
    write_symbols(&writer);
    write_inputs(&writer);
    write_guards(&writer);
    if (model->weights.count)
        write_weights(&writer, weights_name, tensors);
    write_op_bodies(&writer);
    write_python_call(&writer);
    write_nodes(&writer, &model->graph, 0);
    write_updates(&writer);
    write_output_labels(&writer);
    write_outputs(&writer, &model->graph, 0); /* last and bracketed, so that no shorter file is valid */
    if (!writer.unreadable)
        return text_string(&writer.text);
    refuse(diagnostics, (Location){model->path}, "cannot be written as a .graph file: %s", writer.unreadable);
    return NULL;
}

bool graph_file_write(Arena *arena, const SourceModel *model, const char *path, Diagnostics *diagnostics)
{
    /* Not model.safetensors, which is often someone's checkpoint in the same folder. */
    const char *weights_path = arena_format(arena, "%s.safetensors", path);
    if ((model->weights.count || model->bodies.count) && !is_utf8(path_base_name(path)))
        return refuse(diagnostics, (Location){path}, "the graph must name the files beside it, so name it in UTF-8");
    StoredTensorList tensors = {0};
    const char *text = graph_file_text(arena, model, path_base_name(weights_path), &tensors, diagnostics);
    OutputFile *file = text ? output_open(arena, path, diagnostics) : NULL;
    if (!file)
        return false;
    if (model->weights.count && !file->temporary_path)
        return refuse(diagnostics, (Location){path},
                      "the model has weights, which go beside the graph, so name a file");

    /* If the disk fills, it does so before either old file is replaced. */
    fputs(text, file->stream);
    bool flushed = !fflush(file->stream) && !ferror(file->stream);
    if (flushed && tensors.count &&
        !(output_is_plain(weights_path, diagnostics) && safetensors_write(arena, weights_path, &tensors, diagnostics)))
        return false;
    return output_commit(file, diagnostics);
}
