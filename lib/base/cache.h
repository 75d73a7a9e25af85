/* A bounded folder of entries, named by digests, which threads and processes may share. A cache only ever saves time,
 * so nothing that goes wrong with it is an error. */
#ifndef FXC_LIB_BASE_CACHE_H
#define FXC_LIB_BASE_CACHE_H

#include <stdint.h>

#include "lib/base/digest.h"

/* Within the cache's folder: the one that holds this release's files. */
#define CACHE_FORMAT_FOLDER "v1"

typedef struct Cache Cache;

typedef enum { CACHE_ABSENT, CACHE_DAMAGED, CACHE_FOREIGN, CACHE_FOUND } CacheResult;

typedef struct {
    const char *folder;
    uint64_t limit_bytes;
    Digest secret; /* signs the entries */
    bool only_own; /* an entry that this secret did not sign is CACHE_FOREIGN */
} CacheOptions;

/* Makes the folder if need be. NULL, with errno set, if that fails. The cache lasts as long as the arena. */
Cache *cache_open(Arena *arena, CacheOptions options);

CacheResult cache_find(Cache *cache, Arena *arena, Digest key, Bytes *contents);
/* Removes the entries that were used longest ago, if it must to stay within the limit. */
void cache_store(Cache *cache, Digest key, Bytes contents);

/* The errno value of a store that failed, or 0. */
int cache_problem(const Cache *cache);

#endif
