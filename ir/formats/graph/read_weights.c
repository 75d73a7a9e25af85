/* The weights of a .graph file, found in the safetensors file that it names. */
#include <inttypes.h>

#include "ir/formats/common/spelling.h"
#include "ir/formats/graph/reader.h"
#include "ir/formats/weights/safetensors.h"
#include "ir/formats/weights/view.h"

static const char *stored_type(Arena *arena, const StoredTensor *tensor)
{
    Text text = {arena};
    text_format(&text, "%s[", dtype_name(tensor->dtype));
    for (int d = 0; d < tensor->rank; d++)
        text_format(&text, "%s%" PRId64, d ? ", " : "", tensor->sizes[d]);
    text_append(&text, "]");
    return text_string(&text);
}

static bool has_shape(const StoredTensor *tensor, Shape shape)
{
    bool equal = tensor->rank == shape.rank;
    for (int d = 0; equal && d < shape.rank; d++)
        equal = tensor->sizes[d] == shape.sizes[d]->value;
    return equal;
}

static const char *optional_text(GraphReader *reader, const Tree *entry, const char *key, const char *otherwise)
{
    const Tree *tree = tree_find(entry, key);
    return tree ? document_text(reader->document, tree, arena_format(reader->arena, "'%s'", key)) : otherwise;
}

static const char *data_name(GraphReader *reader, const Tree *entry, const SourceWeight *weight)
{
    return optional_text(reader, entry, "data", weight->key);
}

static bool is_persistent(GraphReader *reader, const Tree *entry)
{
    const Tree *tree = tree_find(entry, "persistent");
    Argument value = tree ? graph_read_argument(reader, tree) : (Argument){ARGUMENT_BOOL, .integer = 1};
    if (value.kind != ARGUMENT_BOOL)
        return document_refuse(reader->document, entry, "weight '%s': 'persistent' must be true or false", entry->key);
    return value.integer;
}

static void read_layout(GraphReader *reader, const Tree *entry, Shape shape, StorageView *view)
{
    view->rank = shape.rank;
    for (int d = 0; d < shape.rank; d++)
        view->sizes[d] = shape.sizes[d]->value;
    view->offset = document_integer(reader->document, tree_find(entry, "offset"), 0);
    weight_dense_strides(shape, view->strides);
    const Tree *given = tree_find(entry, "strides");
    TreeList strides = document_children(reader->document, given, TREE_LIST, "'strides'");
    if (given && strides.count != shape.rank)
        document_refuse(reader->document, entry, "weight '%s' has %d dimensions and %d strides", entry->key, shape.rank,
                        strides.count);
    for (int d = 0; d < strides.count && d < shape.rank; d++)
        view->strides[d] = document_integer(reader->document, &strides.items[d], -1);
}

static void read_weight(GraphReader *reader, const Tree *entry, const char *path, const Map *stored)
{
    const char *name = entry->key;
    const Tree *type = entry;
    if (entry->kind == TREE_MAP) {
        document_check_keys(reader->document, entry, "a weight",
                            "type, key, data, strides, offset, storage_offset, persistent");
        if (!(type = tree_find(entry, "type")))
            document_refuse(reader->document, entry, "weight '%s' needs a 'type'", name);
    }
    const char *text = document_text(reader->document, type, "a weight's type");
    SourceWeight weight = {name, optional_text(reader, entry, "key", name),
                           .location = document_location(reader->document, entry)};
    const char *data = data_name(reader, entry, &weight);
    graph_define(reader, entry, name);
    weight.storage_offset = document_integer(reader->document, tree_find(entry, "storage_offset"), 0);
    if (weight.storage_offset < 0)
        document_refuse(reader->document, entry, "weight '%s': its storage_offset is negative", name);
    weight.is_constant = !is_persistent(reader, entry);

    SizeParser constants = {reader->model->table};
    StorageView view = {0};
    Shape shape;
    if (!type_parse(&constants, text, &view.dtype, &shape, NULL)) {
        document_refuse(reader->document, entry,
                        "weight '%s': cannot read the type '%s', whose sizes must be numbers: %s", name, text,
                        constants.problem);
        return;
    }
    read_layout(reader, entry, shape, &view);
    const StoredTensor *tensor = map_find_string(stored, data);
    if (!tensor) {
        document_refuse(reader->document, entry, "weight '%s': %s has no tensor '%s'", name, path, data);
        return;
    }
    bool is_view = tree_find(entry, "strides") || tree_find(entry, "offset");
    bool is_raw = is_view && tensor->dtype == DTYPE_U8; /* bytes that weights of several types share */
    if ((tensor->dtype != view.dtype && !is_raw) || (!is_view && !has_shape(tensor, shape)))
        document_refuse(reader->document, entry, "weight '%s' is declared as %s, but '%s' in %s is %s", name, text,
                        data, path, stored_type(reader->arena, tensor));
    view.storage = (Bytes){tensor->data, tensor->bytes};
    const char *problem = weight_from_view(reader->model->table, &view, &weight);
    if (problem)
        document_refuse(reader->document, entry, "weight '%s': %s", name, problem);
    PUSH(reader->arena, reader->model->weights, weight);
}

/* A view of a tensor that a checkpoint replaces would be stale if it were kept. */
static void find_trained_views(GraphReader *reader, TreeList entries)
{
    SourceWeight *weights = reader->model->weights.items;
    Map trained = {0};
    for (int k = 0; k < entries.count; k++)
        if (!weights[k].is_constant)
            *map_slot_string(reader->scope.arena, &trained, data_name(reader, &entries.items[k], &weights[k])) = reader;
    for (int k = 0; k < entries.count; k++)
        weights[k].is_constant &= !map_find_string(&trained, data_name(reader, &entries.items[k], &weights[k]));
}

void graph_read_weights(GraphReader *reader, const Tree *root, Confinement confinement)
{
    const Tree *section = tree_find(root, "weights"), *file = tree_find(root, "weights_file");
    TreeList entries = document_children(reader->document, section, TREE_MAP, "'weights'");
    if (!entries.count)
        return;
    if (!file)
        document_refuse(reader->document, section, "the weights need a 'weights_file' that names a safetensors file");
    const char *path =
        path_beside(reader->arena, reader->model->path, document_text(reader->document, file, "'weights_file'"));
    if (reader->document->failed)
        return;
    if (!confinement_check(confinement, path, document_location(reader->document, file),
                           reader->document->diagnostics)) {
        explain(reader->document->diagnostics, ALLOW_READ_HINT);
        reader->document->failed = true;
        return;
    }
    StoredTensorList tensors;
    if (!safetensors_read(reader->arena, path, &tensors, reader->document->diagnostics)) {
        explain(reader->document->diagnostics, "it is the weights_file of %s:%d", reader->model->path,
                document_location(reader->document, file).line);
        reader->document->failed = true;
        return;
    }
    reader->model->weights_path = path;
    Map stored = {0};
    FOR_EACH (tensor, tensors)
        *map_slot_string(reader->scope.arena, &stored, tensor->name) = tensor;
    for (int k = 0; k < entries.count && !reader->document->failed; k++)
        read_weight(reader, &entries.items[k], path, &stored);
    if (!reader->document->failed)
        find_trained_views(reader, entries);
}
