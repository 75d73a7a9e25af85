/* A hash table from byte strings to pointers, in an arena. A zeroed map is empty. It cannot be iterated, so no
 * output can come to depend on the order of hashes. */
#ifndef FXC_LIB_BASE_MAP_H
#define FXC_LIB_BASE_MAP_H

#include <stdint.h>

#include "lib/base/arena.h"

typedef struct {
    struct MapPlace *places;
    size_t count, capacity;
} Map;

/* NULL when the key is absent. */
void *map_find(const Map *map, const void *key, size_t length);
void *map_find_string(const Map *map, const char *key);

/* Where the key's value is kept: NULL in a new entry. The key is copied, and the slot never moves. */
void **map_slot(Arena *arena, Map *map, const void *key, size_t length);
void **map_slot_string(Arena *arena, Map *map, const char *key);

uint64_t hash_bytes(const void *bytes, size_t length);

#endif
