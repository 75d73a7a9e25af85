#include "lib/base/map.h"

#include <string.h>

typedef struct {
    size_t length;
    void *value;
    char key[];
} MapEntry;

/* With the hash here, a search reads only the entry that it finds, and growing reads none. */
typedef struct MapPlace {
    uint64_t hash;
    MapEntry *entry;
} MapPlace;

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29);
}

uint64_t hash_bytes(const void *bytes, size_t length)
{
    const char *next = bytes;
    uint64_t hash = mix(0, length), word;
    for (; length >= sizeof word; length -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = mix(hash, word);
    }
    word = 0;
    if (length)
        memcpy(&word, next, length);
    return mix(mix(hash, word), 0);
}

/* The place that holds the key, or the empty one where it belongs. */
static MapPlace *probe(const Map *map, uint64_t hash, const void *key, size_t length)
{
    for (size_t i = hash;; i++) {
        MapPlace *place = &map->places[i & (map->capacity - 1)];
        const MapEntry *entry = place->entry;
        if (!entry || (place->hash == hash && entry->length == length && (!length || !memcmp(entry->key, key, length))))
            return place;
    }
}

static void grow(Arena *arena, Map *map)
{
    Map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 16;
    map->places = NEW_ARRAY(arena, MapPlace, map->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        if (!old.places[i].entry)
            continue;
        size_t next = old.places[i].hash;
        while (map->places[next & (map->capacity - 1)].entry)
            next++;
        map->places[next & (map->capacity - 1)] = old.places[i];
    }
}

void *map_find(const Map *map, const void *key, size_t length)
{
    MapEntry *entry = map->count ? probe(map, hash_bytes(key, length), key, length)->entry : NULL;
    return entry ? entry->value : NULL;
}

void *map_find_string(const Map *map, const char *key)
{
    return map_find(map, key, strlen(key));
}

void **map_slot(Arena *arena, Map *map, const void *key, size_t length)
{
    if (2 * map->count >= map->capacity)
        grow(arena, map);
    uint64_t hash = hash_bytes(key, length);
    MapPlace *place = probe(map, hash, key, length);
    if (!place->entry) {
        MapEntry *entry = arena_allocate(arena, 1, sizeof(MapEntry) + length);
        entry->length = length;
        if (length)
            memcpy(entry->key, key, length);
        *place = (MapPlace){hash, entry};
        map->count++;
    }
    return &place->entry->value;
}

void **map_slot_string(Arena *arena, Map *map, const char *key)
{
    return map_slot(arena, map, key, strlen(key));
}
