/* The weights as one safetensors file, which is the same inside a library and beside it. */
#include <inttypes.h>

#include "codegen/artifact/artifact.h"
#include "ir/source/weight_values.h"
#include "lib/codecs/safetensors_header.h"

/* ---- Which weights are stored ---- */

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

static void mark_uses(Package *package, const Entry *entry)
{
    bool *used = NEW_ARRAY(package->arena, bool, entry->graph->weights.count);
    for (int i = 0; i < package->artifact->variant_count; i++)
        program_walk(entry->given->programs[i], mark_step, used);
    for (int k = 0; k < entry->graph->weights.count; k++) {
        NamedWeight *weight = &package->weights.sorted.items[entry->weight_index[k]];
        weight->is_state |= entry->graph->weights.items[k].update != NULL;
        package->weights.is_quantized |= weight->source->quantization != NULL;
        weight->is_used |= used[k] || weight->is_state;
    }
}

static void choose_owners(Package *package)
{
    WeightsFile *file = &package->weights;
    Map ties = {0};
    for (int k = 0; k < file->sorted.count; k++) {
        NamedWeight *weight = &file->sorted.items[file->by_use[k]];
        void **owner = weight_tie_slot(package->arena, &ties, weight->source);
        if (weight->is_used && !*owner)
            *owner = weight;
    }
    FOR_EACH (weight, file->sorted) {
        const NamedWeight *owner = *weight_tie_slot(package->arena, &ties, weight->source);
        weight->owner = owner ? (int)(owner - file->sorted.items) : -1;
    }
}

/* Large state that is zeros, and if asked large weights that are equal, become a line of metadata. Each keeps its name,
 * since another file may give it other values. Small ones are not worth making the file differ from a checkpoint. */
static void omit_weights(Package *package, bool merges_equals)
{
    enum { LEAST_OMITTED_BYTES = 4096 };
    Arena *arena = package->arena;
    WeightsFile *file = &package->weights;
    Map seen = {0}, of_source = {0};
    for (int k = 0; k < file->sorted.count; k++) {
        int index = file->by_use[k];
        NamedWeight *weight = &file->sorted.items[index];
        weight->equal = index;
        if (weight->owner != index || weight->bytes < LEAST_OMITTED_BYTES)
            continue;
        weight->is_zeros = weight->is_state && weight_is_zeros(weight->source);
        if (!weight->is_zeros && merges_equals) {
            const SourceWeight *first = weight_first_equal(arena, &seen, weight->source);
            NamedWeight **named = (NamedWeight **)map_slot(arena, &of_source, &first, sizeof first);
            *named = *named ? *named : weight;
            weight->equal = (int)(*named - file->sorted.items);
            (*named)->is_common |= *named != weight;
        }
    }
    FOR_EACH (weight, file->sorted)
        if (weight->is_zeros || file->sorted.items[weight->equal].is_common)
            PUSH(arena, file->omitted, (int)(weight - file->sorted.items));
}

/* The format allows no gaps, so those whose size would misalign the next come last. The runtime copies the few that
 * are still misaligned. Small ones, which stay mapped, lie together: among the large ones they would keep those in
 * memory too. */
static void order_weights(Package *package)
{
    enum { LEAST_LARGE_BYTES = 16384 };
    WeightsFile *file = &package->weights;
    for (uint64_t alignment = SAFETENSORS_ALIGNMENT; alignment; alignment /= 2)
        for (int k = 0; k < 2 * file->sorted.count; k++) {
            int index = file->by_use[k % file->sorted.count];
            const NamedWeight *weight = &file->sorted.items[index];
            uint64_t bits = weight->bytes | SAFETENSORS_ALIGNMENT;
            bool is_stored = weight->owner == index && weight->equal == index && !weight->is_zeros;
            if (is_stored && (bits & -bits) == alignment &&
                (weight->bytes >= LEAST_LARGE_BYTES) == (k >= file->sorted.count))
                PUSH(package->arena, file->stored, index);
        }
}

/* Leaves out the values and whatever options decide, so that the files of two builds of one model can be swapped.
 * --quantize shows in the weights' names and types. */
static const char *identity_of(const Package *package)
{
    Text text = {package->arena};
    FOR_EACH (entry, package->entries) {
        FOR_EACH (input, entry->graph->inputs)
            text_format(&text, "input %s %s %d\n", input->name, input->scalar ? "int" : dtype_name(input->value->dtype),
                        input->scalar ? 0 : input->value->shape.rank);
        FOR_EACH (output, entry->graph->outputs)
            text_format(&text, "output %s %d\n", dtype_name(output->value->dtype), output->value->shape.rank);
    }
    FOR_EACH (weight, package->weights.sorted) {
        if (weight->is_spare)
            continue;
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

static const char *stored_name(Arena *arena, const NamedWeight *weight)
{
    return weight->is_common ? arena_format(arena, PLAN_COMMON_PREFIX "%s", weight->name) : weight->name;
}

static void add_omissions(Arena *arena, StringList *metadata, const WeightsFile *file)
{
    FOR_EACH (index, file->omitted) {
        const NamedWeight *weight = &file->sorted.items[*index];
        const char *prefix = weight->is_zeros ? PLAN_ZEROS_PREFIX : PLAN_EQUAL_PREFIX;
        add_metadata(arena, metadata, arena_format(arena, "%s%s", prefix, weight->name),
                     weight->is_zeros ? "" : stored_name(arena, &file->sorted.items[weight->equal]));
    }
}

static void make_header(Package *package)
{
    Arena *arena = package->arena;
    WeightsFile *file = &package->weights;
    StringList metadata = {0};
    add_metadata(arena, &metadata, "fxc_weights", file->omitted.count ? "2" : "1");
    if (file->build) { /* first, since a reader stops at an identity that is not its own */
        add_metadata(arena, &metadata, "fxc_graph", file->graph);
        add_metadata(arena, &metadata, "fxc_build", file->build);
        add_metadata(arena, &metadata, OWNER_KEY, file->owner_suffix);
    }
    add_metadata(arena, &metadata, "fxc_identity", file->identity);
    add_omissions(arena, &metadata, file);
    SafetensorsEntry *entries = NEW_ARRAY(arena, SafetensorsEntry, file->stored.count);
    for (int k = 0; k < file->stored.count; k++) {
        NamedWeight *weight = &file->sorted.items[file->stored.items[k]];
        weight->offset = file->payload_bytes;
        entries[k] = (SafetensorsEntry){stored_name(arena, weight), dtype_name(weight->source->dtype),
                                        weight->source->shape.rank, weight->sizes,
                                        file->payload_bytes,        weight->bytes};
        file->payload_bytes += weight->bytes;
    }
    file->header = safetensors_header(arena, metadata, entries, file->stored.count);
}

uint64_t weights_file_bytes(const WeightsFile *weights)
{
    return weights->stored.count || weights->omitted.count ? weights->header.length + weights->payload_bytes : 0;
}

static void add_to_digest(Bytes piece, void *digest)
{
    *(Digest *)digest = digest_bytes(*(Digest *)digest, piece);
}

static const char *build_of(Arena *arena, const WeightsFile *file)
{
    Digest digest = digest_string(digest_string((Digest){0}, file->graph), file->identity);
    StringList omissions = {0};
    add_omissions(arena, &omissions, file);
    FOR_EACH (word, omissions)
        digest = digest_string(digest, *word);
    FOR_EACH (index, file->stored)
        weight_stream(file->sorted.items[*index].source, add_to_digest, &digest);
    return arena_string(arena, digest_text(digest).text);
}

void weights_plan(Package *package, bool is_written)
{
    WeightsFile *file = &package->weights;
    weights_name(package);
    FOR_EACH (entry, package->entries)
        mark_uses(package, entry);
    choose_owners(package);
    /* One model's file serves as its checkpoint, so it has every name. */
    omit_weights(package, !is_written || package->entries.count > 1);
    order_weights(package);
    file->identity = identity_of(package);
    if (is_written) {
        file->graph = package->artifact->graph_digest ? package->artifact->graph_digest : "";
        file->build = build_of(package->arena, file);
    }
    make_header(package);
}

static void write_piece(Bytes piece, void *stream)
{
    fwrite(piece.bytes, 1, piece.length, stream);
}

void weights_write(const WeightsFile *weights, FILE *stream)
{
    output_reserve(stream, weights_file_bytes(weights));
    write_piece(weights->header, stream);
    FOR_EACH (index, weights->stored)
        weight_stream(weights->sorted.items[*index].source, write_piece, stream);
}
