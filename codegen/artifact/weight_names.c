/* One list of the weights of all entry points. A weight goes by its key in the checkpoint, and serves every entry point
 * that has the key. Where those hold different tensors under it, each has its own, as "ENTRY/KEY". */
#include <stdlib.h>
#include <string.h>

#include "codegen/artifact/artifact.h"
#include "ir/source/weight_values.h"
#include "lib/base/quoting.h"

typedef struct {
    const SourceWeight *first;
    bool differs;
    int place; /* in the list before it is sorted, plus one; 0 until it is there */
} Key;

static const char *claim_name(Arena *arena, Map *taken, const char *name, int position)
{
    if (after_prefix(name, PLAN_COMMON_PREFIX))
        name = arena_format(arena, "_%s", name);
    while (!strcmp(name, "__metadata__") || map_find_string(taken, name))
        name = arena_format(arena, "%s.%d", name, position);
    *map_slot_string(arena, taken, name) = taken;
    return name;
}

static void note_keys(Arena *arena, Entry *entry, Map *keys)
{
    Map taken = {0};
    entry->weight_keys = NEW_ARRAY(arena, const char *, entry->graph->weights.count);
    for (int k = 0; k < entry->graph->weights.count; k++) {
        const SourceWeight *source = entry->graph->weights.items[k].source;
        entry->weight_keys[k] = claim_name(arena, &taken, as_utf8(arena, source->key ? source->key : source->name), k);
        Key **key = (Key **)map_slot_string(arena, keys, entry->weight_keys[k]);
        if (*key)
            (*key)->differs = (*key)->differs || !weights_are_equal((*key)->first, source);
        else
            *key = COPY_ARRAY(arena, Key, &(Key){source}, 1);
    }
}

int weights_add(Package *package, const char *name, const SourceWeight *source)
{
    WeightsFile *file = &package->weights;
    int64_t *sizes = NEW_ARRAY(package->arena, int64_t, source->shape.rank);
    for (int d = 0; d < source->shape.rank; d++)
        sizes[d] = source->shape.sizes[d]->value;
    PUSH(package->arena, file->sorted,
         (NamedWeight){name, source, file->sorted.count, .bytes = weight_bytes(source), .sizes = sizes});
    return file->sorted.count;
}

static void add_weights(Package *package, Entry *entry, Map *keys)
{
    Arena *arena = package->arena;
    entry->weight_index = NEW_ARRAY(arena, int, entry->graph->weights.count);
    for (int k = 0; k < entry->graph->weights.count; k++) {
        const char *name = entry->weight_keys[k];
        Key *key = map_find_string(keys, name);
        if (key->differs)
            name = claim_name(arena, keys, arena_format(arena, "%s/%s", as_utf8(arena, entry->given->name), name), k);
        if (key->differs || !key->place)
            key->place = weights_add(package, name, entry->graph->weights.items[k].source);
        entry->weight_index[k] = key->place - 1;
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const NamedWeight *)a)->name, ((const NamedWeight *)b)->name);
}

void weights_name(Package *package)
{
    WeightsFile *file = &package->weights;
    Map keys = {0};
    FOR_EACH (entry, package->entries)
        note_keys(package->arena, entry, &keys);
    FOR_EACH (entry, package->entries)
        add_weights(package, entry, &keys);
    weights_tie(package, &keys);
    if (file->sorted.count)
        qsort(file->sorted.items, (size_t)file->sorted.count, sizeof(NamedWeight), compare_names);
    file->by_use = NEW_ARRAY(package->arena, int, file->sorted.count);
    for (int i = 0; i < file->sorted.count; i++)
        file->by_use[file->sorted.items[i].rank_of_use] = i;
    FOR_EACH (weight, file->sorted)
        weight->tie = file->by_use[weight->tie];
    FOR_EACH (entry, package->entries)
        for (int k = 0; k < entry->graph->weights.count; k++)
            entry->weight_index[k] = file->by_use[entry->weight_index[k]];
}
