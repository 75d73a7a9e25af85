#include "ir/formats/weights/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/formats/common/foreign.h"
#include "ir/source/source.h"
#include "lib/codecs/safetensors_header.h"
#include "lib/codecs/tree.h"

enum { LENGTH_BYTES = 8, MAXIMUM_HEADER_BYTES = 100000000 };

static bool is_count(const Tree *tree)
{
    return tree_is(tree, TREE_INTEGER) && tree->integer >= 0;
}

/* Returns what is wrong with the entry, or NULL. */
static const char *read_entry(Arena *arena, const Tree *entry, Bytes payload, StoredTensor *tensor)
{
    const char *dtype = tree_text(tree_find(entry, "dtype"));
    const Tree *shape = tree_find(entry, "shape"), *offsets = tree_find(entry, "data_offsets");
    if (!dtype || !tree_is(shape, TREE_LIST) || !tree_is(offsets, TREE_LIST) || offsets->children.count != 2 ||
        !is_count(&offsets->children.items[0]) || !is_count(&offsets->children.items[1]))
        return "it needs a dtype, a shape and two data_offsets";
    enum { NEEDED_FIELDS = 3 };
    if (entry->children.count > NEEDED_FIELDS && tree_index(arena, entry).count != (size_t)entry->children.count)
        return "one of its fields is repeated";
    if (!dtype_parse(dtype, &tensor->dtype))
        return arena_format(arena, "the element type %s is not supported", dtype);
    tensor->name = arena_string(arena, entry->key);
    tensor->rank = shape->children.count;
    if (tensor->rank > MAXIMUM_RANK)
        return arena_format(arena, "it has %d dimensions; the limit is %d", tensor->rank, MAXIMUM_RANK);

    int64_t *sizes = NEW_ARRAY(arena, int64_t, tensor->rank), bytes = dtype_bytes(tensor->dtype);
    bool empty = false;
    for (int d = 0; d < tensor->rank; d++) {
        if (!is_count(&shape->children.items[d]))
            return "a size is negative or not an integer";
        sizes[d] = shape->children.items[d].integer;
        empty |= sizes[d] == 0;
        if (sizes[d] && __builtin_mul_overflow(bytes, sizes[d], &bytes))
            return "its size does not fit in 64 bits";
    }
    bytes = empty ? 0 : bytes;
    int64_t begin = offsets->children.items[0].integer, end = offsets->children.items[1].integer;
    if (end < begin)
        return "its data_offsets are in the wrong order";
    if (end - begin != bytes)
        return arena_format(arena, "its shape needs %" PRId64 " bytes, but it has %" PRId64, bytes, end - begin);
    if ((uint64_t)end > payload.length)
        return arena_format(arena, "the file is cut short: %" PRIu64 " bytes are missing", end - payload.length);
    tensor->sizes = sizes;
    tensor->data = payload.bytes + begin;
    tensor->bytes = (size_t)bytes;
    return NULL;
}

static int compare_places(const void *left, const void *right)
{
    const StoredTensor *a = left, *b = right;
    if (a->data != b->data)
        return a->data < b->data ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* The format has the tensors fill the file exactly. Overlapping ones would pass for tied weights. */
static bool check_coverage(Arena *arena, const StoredTensorList *tensors, Bytes payload, Location where,
                           Diagnostics *diagnostics)
{
    StoredTensor *sorted = COPY_ARRAY(arena, StoredTensor, tensors->items, tensors->count);
    qsort(sorted, (size_t)tensors->count, sizeof *sorted, compare_places);
    const unsigned char *next = payload.bytes;
    for (int k = 0; k < tensors->count; next += sorted[k++].bytes)
        if (sorted[k].data != next)
            return refuse(diagnostics, where, "tensor '%s' does not start where the one before it ends: %s",
                          sorted[k].name, sorted[k].data < (const void *)next ? "they overlap" : "there is a gap");
    size_t left = (size_t)(payload.bytes + payload.length - next);
    return !left || refuse(diagnostics, where, "%zu bytes follow the last tensor", left);
}

static bool parse(Arena *arena, Arena *scratch, Bytes file, const char *path, StoredTensorList *tensors,
                  Diagnostics *diagnostics)
{
    Location where = {path};
    *tensors = (StoredTensorList){0};
    if (file.length <= LENGTH_BYTES || file.bytes[LENGTH_BYTES] != '{') {
        refuse(diagnostics, where, "not a safetensors file");
        const char *kind = describe_foreign_file(file);
        if (kind)
            explain(diagnostics, "it is %s", kind);
        return false;
    }
    uint64_t length;
    memcpy(&length, file.bytes, LENGTH_BYTES);
    if (length > file.length - LENGTH_BYTES)
        return refuse(diagnostics, where, "the file is cut short or damaged: its header claims %" PRIu64 " bytes",
                      length);
    if (length > MAXIMUM_HEADER_BYTES)
        return refuse(diagnostics, where, "its header has %" PRIu64 " bytes; the limit is %d", length,
                      MAXIMUM_HEADER_BYTES);
    const char *problem;
    const Tree *header = json_parse(scratch, (Bytes){file.bytes + LENGTH_BYTES, length}, &problem);
    if (!header)
        return refuse(diagnostics, where, "the safetensors header is not valid JSON: %s", problem);

    Bytes payload = {file.bytes + LENGTH_BYTES + length, file.length - LENGTH_BYTES - length};
    Map index = tree_index(scratch, header);
    FOR_EACH (entry, header->children) {
        if (!strcmp(entry->key, "__metadata__"))
            continue;
        StoredTensor tensor = {0};
        bool repeated = map_find_string(&index, entry->key) != entry;
        problem = repeated ? "the name is repeated" : read_entry(arena, entry, payload, &tensor);
        if (problem)
            return refuse(diagnostics, where, "tensor '%s': %s", entry->key, problem);
        PUSH(arena, *tensors, tensor);
    }
    return check_coverage(scratch, tensors, payload, where, diagnostics);
}

bool safetensors_parse(Arena *arena, Bytes file, const char *path, StoredTensorList *tensors, Diagnostics *diagnostics)
{
    Arena *scratch = arena_create();
    bool done = parse(arena, scratch, file, path, tensors, diagnostics);
    arena_destroy(scratch);
    return done;
}

bool safetensors_read(Arena *arena, const char *path, StoredTensorList *tensors, Diagnostics *diagnostics)
{
    Bytes file;
    *tensors = (StoredTensorList){0};
    return file_map(arena, path, &file, diagnostics) && safetensors_parse(arena, file, path, tensors, diagnostics);
}

bool safetensors_write(Arena *arena, const char *path, const StoredTensorList *tensors, Diagnostics *diagnostics)
{
    /* Widest elements first, so that every tensor is aligned although the format allows no padding. */
    StoredTensorList ordered = {0};
    SafetensorsEntry *entries = NEW_ARRAY(arena, SafetensorsEntry, tensors->count);
    size_t offset = 0;
    for (int width = 16; width; width /= 2)
        FOR_EACH (tensor, *tensors)
            if (dtype_bytes(tensor->dtype) == width) {
                PUSH(arena, ordered, *tensor);
                entries[tensor - tensors->items] = (SafetensorsEntry){
                    tensor->name, dtype_name(tensor->dtype), tensor->rank, tensor->sizes, offset, tensor->bytes};
                offset += tensor->bytes;
            }
    Bytes header = safetensors_header(arena, (StringList){0}, entries, tensors->count);

    OutputFile *file = output_open(arena, path, diagnostics);
    if (!file)
        return false;
    fwrite(header.bytes, 1, header.length, file->stream);
    FOR_EACH (tensor, ordered)
        if (tensor->bytes)
            fwrite(tensor->data, 1, tensor->bytes, file->stream);
    return output_commit(file, diagnostics);
}

const StoredTensor *safetensors_find(const StoredTensorList *tensors, const char *name)
{
    FOR_EACH (tensor, *tensors)
        if (!strcmp(tensor->name, name))
            return tensor;
    return NULL;
}
