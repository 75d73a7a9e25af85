/* The weights as one safetensors file, which is the same inside a library and beside it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/artifact/artifact.h"
#include "lib/base/digest.h"
#include "lib/base/map.h"
#include "lib/base/quoting.h"
#include "lib/codecs/safetensors_header.h"

/* ---- Which weights are stored, and under what name ---- */

static void mark_buffer(bool *used, const Buffer *buffer)
{
    if (buffer && buffer->kind == BUFFER_WEIGHT)
        used[buffer->position] = true;
}

static void mark_step(Step *step, void *used)
{
    mark_buffer(used, step->source);
    FOR_EACH (value, step->values)
        mark_buffer(used, value->buffer);
    FOR_EACH (launch, step->launches)
        FOR_EACH (pointer, launch->pointers)
            mark_buffer(used, pointer->buffer);
}

static bool *find_used(const Package *package)
{
    bool *used = NEW_ARRAY(package->arena, bool, package->graph->weights.count);
    for (int i = 0; i < package->artifact->variant_count; i++) {
        const Program *program = package->artifact->variants[i].program;
        for (int k = 0; k < program->graph->weights.count; k++)
            used[k] |= program->graph->weights.items[k].update != NULL;
        steps_walk(program->prepare, mark_step, used);
        steps_walk(program->run, mark_step, used);
    }
    return used;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const NamedWeight *)a)->name, ((const NamedWeight *)b)->name);
}

static void name_weights(Package *package)
{
    Arena *arena = package->arena;
    WeightsFile *file = &package->weights;
    Map taken = {0};
    *map_slot_string(arena, &taken, "__metadata__") = package;
    for (int k = 0; k < package->graph->weights.count; k++) {
        const SourceWeight *source = package->graph->weights.items[k].source;
        const char *name = as_utf8(arena, source->key ? source->key : source->name);
        while (map_find_string(&taken, name))
            name = arena_format(arena, "%s.%d", name, k);
        *map_slot_string(arena, &taken, name) = package;
        uint64_t bytes = (uint64_t)dtype_bytes(source->dtype);
        int64_t *sizes = NEW_ARRAY(arena, int64_t, source->shape.rank);
        for (int d = 0; d < source->shape.rank; d++) {
            sizes[d] = source->shape.sizes[d]->value;
            bytes *= (uint64_t)sizes[d];
        }
        PUSH(arena, file->sorted, (NamedWeight){name, source, k, -1, bytes, sizes});
    }
    if (file->sorted.count)
        qsort(file->sorted.items, (size_t)file->sorted.count, sizeof(NamedWeight), compare_names);
    file->index_of = NEW_ARRAY(arena, int, file->sorted.count);
    for (int i = 0; i < file->sorted.count; i++)
        file->index_of[file->sorted.items[i].position] = i;
}

static void **tie_slot(Arena *arena, Map *ties, const SourceWeight *source)
{
    int64_t key[2 + 2 * MAXIMUM_RANK] = {(int64_t)(intptr_t)source->data, source->dtype};
    int count = 2;
    for (int d = 0; d < source->shape.rank; d++) {
        key[count++] = source->shape.sizes[d]->value;
        key[count++] = source->strides[d];
    }
    return map_slot(arena, ties, key, (size_t)count * sizeof *key);
}

static void choose_owners(Package *package)
{
    WeightsFile *file = &package->weights;
    const bool *used = find_used(package);
    Map ties = {0};
    for (int k = 0; k < file->sorted.count; k++) {
        NamedWeight *weight = &file->sorted.items[file->index_of[k]];
        void **owner = tie_slot(package->arena, &ties, weight->source);
        if (used[k] && !*owner)
            *owner = weight;
    }
    FOR_EACH (weight, file->sorted) {
        const NamedWeight *owner = *tie_slot(package->arena, &ties, weight->source);
        weight->owner = owner ? (int)(owner - file->sorted.items) : -1;
    }
}

/* The format allows no gaps, so those whose size would misalign the next come last. The runtime copies the few that
 * are still misaligned. */
static void order_weights(Package *package)
{
    WeightsFile *file = &package->weights;
    for (uint64_t alignment = SAFETENSORS_ALIGNMENT; alignment; alignment /= 2)
        for (int k = 0; k < file->sorted.count; k++) {
            int index = file->index_of[k];
            uint64_t bits = file->sorted.items[index].bytes | SAFETENSORS_ALIGNMENT;
            if (file->sorted.items[index].owner == index && (bits & -bits) == alignment)
                PUSH(package->arena, file->stored, index);
        }
}

/* Leaves out the values and whatever options decide, so that the files of two builds of one model can be swapped. */
static const char *identity_of(const Package *package)
{
    Text text = {package->arena};
    FOR_EACH (input, package->graph->inputs)
        text_format(&text, "input %s %s %d\n", input->name, input->scalar ? "int" : dtype_name(input->value->dtype),
                    input->scalar ? 0 : input->value->shape.rank);
    FOR_EACH (output, package->graph->outputs)
        text_format(&text, "output %s %d\n", dtype_name(output->value->dtype), output->value->shape.rank);
    FOR_EACH (weight, package->weights.sorted) {
        text_format(&text, "weight %s %s", weight->name, dtype_name(weight->source->dtype));
        for (int d = 0; d < weight->source->shape.rank; d++)
            text_format(&text, " %" PRId64, weight->source->shape.sizes[d]->value);
        text_append(&text, "\n");
    }
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a: part of the format, unlike the hash of our maps */
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (unsigned char)text.bytes[i]) * UINT64_C(0x100000001b3);
    return arena_format(package->arena, "%016" PRIx64, hash);
}

/* ---- The file ---- */

static void add_metadata(Arena *arena, StringList *metadata, const char *key, const char *value)
{
    PUSH(arena, *metadata, key);
    PUSH(arena, *metadata, value);
}

static void make_header(Package *package)
{
    Arena *arena = package->arena;
    WeightsFile *file = &package->weights;
    StringList metadata = {0};
    add_metadata(arena, &metadata, "fxc_weights", "1");
    if (file->build) { /* first, since a reader stops at an identity that is not its own */
        add_metadata(arena, &metadata, "fxc_graph", file->graph);
        add_metadata(arena, &metadata, "fxc_build", file->build);
        add_metadata(arena, &metadata, OWNER_KEY, file->owner_suffix);
    }
    add_metadata(arena, &metadata, "fxc_identity", file->identity);
    SafetensorsEntry *entries = NEW_ARRAY(arena, SafetensorsEntry, file->stored.count);
    for (int k = 0; k < file->stored.count; k++) {
        const NamedWeight *weight = &file->sorted.items[file->stored.items[k]];
        entries[k] = (SafetensorsEntry){weight->name,
                                        dtype_name(weight->source->dtype),
                                        weight->source->shape.rank,
                                        weight->sizes,
                                        file->payload_bytes,
                                        weight->bytes};
        file->payload_bytes += weight->bytes;
    }
    file->header = safetensors_header(arena, metadata, entries, file->stored.count);
}

uint64_t weights_file_bytes(const WeightsFile *weights)
{
    return weights->stored.count ? weights->header.length + weights->payload_bytes : 0;
}

/* Gathers short runs, for which a call of fwrite each would be slow. Without a stream, it takes their digest. */
typedef struct {
    FILE *stream;
    Digest digest;
    size_t length;
    char bytes[1 << 16];
} Batch;

static void deliver(Batch *batch, const char *bytes, size_t length)
{
    if (batch->stream)
        fwrite(bytes, 1, length, batch->stream);
    else
        batch->digest = digest_bytes(batch->digest, (Bytes){(const unsigned char *)bytes, length});
}

static void flush_batch(Batch *batch)
{
    deliver(batch, batch->bytes, batch->length);
    batch->length = 0;
}

static void add_run(Batch *batch, const char *run, size_t length)
{
    if (batch->length + length > sizeof batch->bytes)
        flush_batch(batch);
    if (length > sizeof batch->bytes) {
        deliver(batch, run, length);
    } else {
        memcpy(batch->bytes + batch->length, run, length);
        batch->length += length;
    }
}

/* The dimensions from `outer_rank` on are one run of `run_bytes` in memory. */
static void add_runs(Batch *batch, const SourceWeight *source, const char *data, int dimension, int outer_rank,
                     size_t run_bytes)
{
    if (dimension == outer_rank) {
        add_run(batch, data, run_bytes);
        return;
    }
    int64_t step = source->strides[dimension] * dtype_bytes(source->dtype);
    for (int64_t i = 0; i < source->shape.sizes[dimension]->value; i++)
        add_runs(batch, source, data + i * step, dimension + 1, outer_rank, run_bytes);
}

static void add_dense(Batch *batch, const SourceWeight *source)
{
    int outer_rank = source->shape.rank;
    int64_t run = 1;
    for (; outer_rank > 0; outer_rank--) {
        int64_t size = source->shape.sizes[outer_rank - 1]->value;
        if (size != 1 && source->strides[outer_rank - 1] != run)
            break;
        run *= size;
    }
    add_runs(batch, source, source->data, 0, outer_rank, (size_t)(run * dtype_bytes(source->dtype)));
}

static void add_payload(Batch *batch, const WeightsFile *weights)
{
    FOR_EACH (index, weights->stored)
        if (weights->sorted.items[*index].bytes)
            add_dense(batch, weights->sorted.items[*index].source);
    flush_batch(batch);
}

void weights_plan(Package *package, bool is_written)
{
    WeightsFile *file = &package->weights;
    name_weights(package);
    choose_owners(package);
    order_weights(package);
    file->identity = identity_of(package);
    if (is_written) {
        file->graph = package->artifact->graph_digest ? package->artifact->graph_digest : "";
        Batch batch = {NULL};
        batch.digest = digest_string(digest_string(batch.digest, file->graph), file->identity);
        add_payload(&batch, file);
        file->build = arena_string(package->arena, digest_text(batch.digest).text);
    }
    make_header(package);
}

void weights_write(const WeightsFile *weights, FILE *stream)
{
    Batch batch = {stream};
    output_reserve(stream, weights_file_bytes(weights));
    add_run(&batch, (const char *)weights->header.bytes, weights->header.length);
    add_payload(&batch, weights);
}
