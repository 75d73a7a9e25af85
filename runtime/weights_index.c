/* Matches a safetensors header with the weights that a library expects. */
#include "weights.h"

#include <stdio.h>
#include <strings.h>

#include "json.h"
#include "tensor.h"

typedef struct {
    char dtype[16];
    int32_t rank;
    int64_t shape[PLAN_MAXIMUM_RANK];
    int64_t begin, end;
} Entry;

typedef struct {
    const PlanLibrary *library;
    Weights *weights;
    JsonCursor cursor;
    const char *payload;
    size_t payload_bytes;
    const char *shard;
} Reader;

static FxcStatus damaged(FxcError *error)
{
    return REFUSE("the header is damaged, or this is not a safetensors file");
}

typedef struct {
    const char *name, *names;
} Wanted;

static int compare_name(const void *context, const void *weight)
{
    const Wanted *wanted = context;
    return strcmp(wanted->name, wanted->names + ((const PlanWeight *)weight)->name);
}

FxcStatus fxc_weights_find(const PlanLibrary *library, const char *name, const PlanWeight **weight, FxcError *error)
{
    *weight = library->weight_count ? bsearch(&(Wanted){name, library->weight_names}, library->weights,
                                              (size_t)library->weight_count, sizeof **weight, compare_name)
                                    : NULL;
    return *weight ? FXC_OK : REFUSE(FOREIGN "it has no weight '%.200s'", name);
}

uint64_t fxc_weight_bytes(const PlanLibrary *library, const PlanWeight *weight)
{
    uint64_t bytes = weight->dtype.bits / 8;
    for (int32_t d = 0; d < weight->shape.count; d++)
        bytes *= (uint64_t)library->weight_sizes[weight->shape.first + d];
    return bytes;
}

static bool are_alike(const PlanLibrary *library, const PlanWeight *a, const PlanWeight *b)
{
    bool alike = a->dtype.code == b->dtype.code && a->dtype.bits == b->dtype.bits && a->shape.count == b->shape.count;
    for (int32_t d = 0; alike && d < a->shape.count; d++)
        alike = library->weight_sizes[a->shape.first + d] == library->weight_sizes[b->shape.first + d];
    return alike;
}

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* A member of the metadata that stands for a tensor. */
static FxcStatus read_omission(Reader *reader, const char *name, bool is_zeros, FxcError *error)
{
    const PlanLibrary *library = reader->library;
    const PlanWeight *weight;
    TRY(fxc_weights_find(library, name, &weight, error));
    Found *found = &reader->weights->found[weight - library->weights];
    const char *value = fxc_json_string(&reader->cursor);
    found->is_zeros |= is_zeros;
    if (is_zeros || reader->cursor.failed)
        return FXC_OK;
    const char *namesake = after(value, PLAN_COMMON_PREFIX);
    if (!namesake)
        return REFUSE("the header is damaged: '%s' should equal a common tensor, and '%.200s' is none",
                      library->weight_names + weight->name, value);
    TRY(fxc_weights_find(library, namesake, &found->equal, error));
    if (!are_alike(library, weight, found->equal))
        return REFUSE(FOREIGN "its '%s' and '%s' have different types", library->weight_names + weight->name, value);
    return FXC_OK;
}

static FxcStatus read_metadata(Reader *reader, FxcError *error)
{
    const PlanLibrary *library = reader->library;
    WeightsOrigin *origin = &reader->weights->origin;
    JsonCursor *cursor = &reader->cursor;
    fxc_json_open(cursor, '{');
    while (fxc_json_next_member(cursor)) {
        const char *equal = after(cursor->string, PLAN_EQUAL_PREFIX), *zeros = after(cursor->string, PLAN_ZEROS_PREFIX);
        if (equal || zeros) {
            TRY(read_omission(reader, equal ? equal : zeros, zeros != NULL, error));
            continue;
        }
        bool is_version = !strcmp(cursor->string, "fxc_weights"), is_identity = !strcmp(cursor->string, "fxc_identity");
        bool is_graph = !strcmp(cursor->string, "fxc_graph"), is_build = !strcmp(cursor->string, "fxc_build");
        const char *value = fxc_json_string(cursor);
        if (cursor->failed)
            break;
        if (is_version && *origin == ORIGIN_CHECKPOINT)
            *origin = ORIGIN_OTHER_BUILD;
        if (is_graph && library->graph && strcmp(value, library->graph) != 0)
            *origin = ORIGIN_OTHER_GRAPH;
        if (is_build && library->build && !strcmp(value, library->build))
            *origin = ORIGIN_THIS_BUILD;
        if (is_version && strcmp(value, "1") != 0 && strcmp(value, "2") != 0)
            return REFUSE("the weights have format %.20s, and this library reads formats 1 and 2", value);
        if (is_identity && strcmp(value, library->identity) != 0)
            return REFUSE(FOREIGN "they were written for one with other inputs, outputs or weights");
    }
    return FXC_OK;
}

static int32_t read_naturals(JsonCursor *cursor, int64_t *values, int32_t capacity)
{
    int32_t count = 0;
    fxc_json_open(cursor, '[');
    while (fxc_json_next_item(cursor)) {
        if (count < capacity)
            values[count++] = fxc_json_natural(cursor);
        else
            cursor->failed = true;
    }
    return count;
}

static Entry read_entry(JsonCursor *cursor)
{
    Entry entry = {.rank = -1};
    int64_t offsets[2] = {0};
    int32_t offset_count = 0;
    fxc_json_open(cursor, '{');
    while (fxc_json_next_member(cursor)) {
        if (!strcmp(cursor->string, "dtype"))
            snprintf(entry.dtype, sizeof entry.dtype, "%s", fxc_json_string(cursor));
        else if (!strcmp(cursor->string, "shape"))
            entry.rank = read_naturals(cursor, entry.shape, PLAN_MAXIMUM_RANK);
        else if (!strcmp(cursor->string, "data_offsets"))
            offset_count = read_naturals(cursor, offsets, 2);
        else
            fxc_json_skip(cursor);
    }
    cursor->failed |= entry.rank < 0 || offset_count != 2;
    entry.begin = offsets[0];
    entry.end = offsets[1];
    return entry;
}

static void append_type(FxcError *error, const char *dtype, const int64_t *shape, int32_t rank)
{
    fxc_error_append(error, "%s[", dtype);
    for (int32_t d = 0; d < rank; d++)
        fxc_error_append(error, "%s%" PRId64, d ? ", " : "", shape[d]);
    fxc_error_append(error, "]");
}

static FxcStatus check_type(const PlanLibrary *library, const PlanWeight *weight, const Entry *entry, FxcError *error)
{
    TypeName dtype = fxc_type_name(weight->dtype);
    const int64_t *shape = weight->shape.count ? library->weight_sizes + weight->shape.first : NULL;
    bool same = !strcasecmp(entry->dtype, dtype.text) && entry->rank == weight->shape.count;
    for (int32_t d = 0; same && d < weight->shape.count; d++)
        same = entry->shape[d] == shape[d];
    if (same)
        return FXC_OK;
    fxc_error_set(error, FOREIGN "'%s' should be ", library->weight_names + weight->name);
    append_type(error, dtype.text, shape, weight->shape.count);
    fxc_error_append(error, ", and is ");
    append_type(error, entry->dtype, entry->shape, entry->rank);
    return FXC_ERROR_WEIGHTS;
}

static FxcStatus read_weight(Reader *reader, FxcError *error)
{
    const PlanLibrary *library = reader->library;
    const PlanWeight *weight;
    const char *namesake = after(reader->cursor.string, PLAN_COMMON_PREFIX);
    TRY(fxc_weights_find(library, namesake ? namesake : reader->cursor.string, &weight, error));
    const char *name = library->weight_names + weight->name;
    Entry entry = read_entry(&reader->cursor);
    if (reader->cursor.failed)
        return damaged(error);
    TRY(check_type(library, weight, &entry, error));

    uint64_t bytes = fxc_weight_bytes(library, weight);
    if ((uint64_t)(entry.end - entry.begin) != bytes)
        return REFUSE("the header is damaged: the offsets of '%s' do not fit its shape", name);
    if ((uint64_t)entry.end > reader->payload_bytes)
        return REFUSE("the file is cut short: '%s' runs past its end", name);
    const char *data = reader->payload + entry.begin;
    Found *found = &reader->weights->found[weight - library->weights];
    if (reader->shard && (!found->shard || strcmp(found->shard, reader->shard) != 0))
        return REFUSE("it has '%s', which the index %s%s", name, found->shard ? "puts in " : "does not list",
                      found->shard ? found->shard : "");
    const char **place = namesake ? &found->common : &found->data;
    if (*place && memcmp(*place, data, bytes) != 0)
        return REFUSE("it has '%s' twice, with different values", name);
    *place = data;
    return FXC_OK;
}

static FxcStatus read_header(Reader *reader, FxcError *error)
{
    JsonCursor *cursor = &reader->cursor;
    fxc_json_open(cursor, '{');
    while (fxc_json_next_member(cursor))
        TRY(strcmp(cursor->string, "__metadata__") ? read_weight(reader, error) : read_metadata(reader, error));
    return cursor->failed ? damaged(error) : FXC_OK;
}

FxcStatus fxc_weights_index(Weights *weights, const PlanLibrary *library, Mapping file, const char *shard,
                            FxcError *error)
{
    enum { HEADER_LIMIT = 100000000 }; /* as in the safetensors library */
    uint64_t header_bytes;
    if (file.length < sizeof header_bytes)
        return damaged(error);
    memcpy(&header_bytes, file.bytes, sizeof header_bytes);
    if (header_bytes > HEADER_LIMIT || header_bytes > file.length - sizeof header_bytes)
        return damaged(error);

    const char *header = file.bytes + sizeof header_bytes, *payload = header + header_bytes;
    Reader reader = {library,
                     weights,
                     {.next = header, .end = payload, .string = ALLOCATE(char, header_bytes)},
                     payload,
                     (size_t)(file.bytes + file.length - payload),
                     shard};
    FxcStatus status = reader.cursor.string ? read_header(&reader, error) : OUT_OF_MEMORY(error);
    free(reader.cursor.string);
    return status;
}
