#include "lib/base/arena.h"

#include <sanitizer/asan_interface.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "lib/base/diagnostics.h"

/* Chunks grow with the arena, since each kernel keeps one of its own and most need little. */
enum { SMALLEST_CHUNK = 16 * 1024, ALIGNMENT = alignof(max_align_t) };

/* A large arena goes on in huge pages, which spare it most page faults and misses of the TLB. */
enum { HUGE_PAGE = 2 << 20, LARGE_ARENA = 2 * HUGE_PAGE };

#ifdef __SANITIZE_ADDRESS__
/* The gap is left poisoned, so that ASan sees an overrun into the next allocation. */
enum { GAP_BYTES = ALIGNMENT, MAPS_CHUNKS = false };
#else
enum { GAP_BYTES = 0, MAPS_CHUNKS = true };
#endif

typedef struct Chunk {
    struct Chunk *previous;
    size_t mapped_bytes; /* 0 for one from calloc */
    max_align_t payload[];
} Chunk;

typedef struct Deferred {
    struct Deferred *previous;
    void (*release)(void *);
    void *resource;
} Deferred;

struct Arena {
    Chunk *chunks;
    Deferred *deferred;
    char *next;
    size_t left, chunk_bytes, total_bytes;
};

static void *allocate_or_end(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        internal_fault("out of memory");
    return memory;
}

Arena *arena_create(void)
{
    return allocate_or_end(sizeof(Arena));
}

void arena_destroy(Arena *arena)
{
    if (!arena)
        return;
    for (Deferred *deferred = arena->deferred; deferred; deferred = deferred->previous)
        deferred->release(deferred->resource);
    while (arena->chunks) {
        Chunk *chunk = arena->chunks;
        arena->chunks = chunk->previous;
        if (chunk->mapped_bytes)
            munmap(chunk, chunk->mapped_bytes);
        else
            free(chunk);
    }
    free(arena);
}

static Chunk *map_chunk(size_t bytes)
{
    size_t kept = (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    char *start = mmap(NULL, kept + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        internal_fault("out of memory");
    size_t skipped = -(uintptr_t)start % HUGE_PAGE;
    if (skipped)
        munmap(start, skipped);
    munmap(start + skipped + kept, HUGE_PAGE - skipped);
    Chunk *chunk = (Chunk *)(start + skipped);
    madvise(chunk, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE); /* only advice, so it may fail */
    chunk->mapped_bytes = kept;
    return chunk;
}

static char *add_chunk(Arena *arena, size_t bytes)
{
    bytes += sizeof(Chunk);
    Chunk *chunk = MAPS_CHUNKS && bytes >= HUGE_PAGE ? map_chunk(bytes) : allocate_or_end(bytes);
    arena->total_bytes += bytes;
    chunk->previous = arena->chunks;
    arena->chunks = chunk;
    return (char *)chunk->payload;
}

void *arena_allocate(Arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        internal_fault("out of memory");
    size_t chunk_bytes = arena->chunk_bytes ? arena->chunk_bytes : SMALLEST_CHUNK;
    if (bytes > chunk_bytes / 4)
        return add_chunk(arena, bytes);

    size_t padded = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + GAP_BYTES;
    if (!arena->next || padded > arena->left) {
        arena->next = add_chunk(arena, chunk_bytes);
        arena->left = chunk_bytes;
        arena->chunk_bytes =
            arena->total_bytes < LARGE_ARENA ? chunk_bytes + SMALLEST_CHUNK : HUGE_PAGE - sizeof(Chunk);
        ASAN_POISON_MEMORY_REGION(arena->next, chunk_bytes);
    }
    char *memory = arena->next;
    arena->next += padded;
    arena->left -= padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memory;
}

void *arena_copy(Arena *arena, const void *items, size_t count, size_t size)
{
    void *copy = arena_allocate(arena, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

char *arena_substring(Arena *arena, const char *text, size_t length)
{
    char *copy = arena_allocate(arena, length + 1, 1);
    return length ? memcpy(copy, text, length) : copy;
}

char *arena_string(Arena *arena, const char *text)
{
    return arena_substring(arena, text, strlen(text));
}

char *arena_format_list(Arena *arena, const char *format, va_list arguments)
{
    char brief[256]; /* most results fit, and are then formatted only once */
    va_list measuring;
    va_copy(measuring, arguments);
    int length = vsnprintf(brief, sizeof brief, format, measuring);
    va_end(measuring);
    REQUIRE(length >= 0);
    if ((size_t)length < sizeof brief)
        return arena_substring(arena, brief, (size_t)length);
    char *text = arena_allocate(arena, (size_t)length + 1, 1);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    return text;
}

char *arena_format(Arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_format_list(arena, format, arguments);
    va_end(arguments);
    return text;
}

void arena_defer(Arena *arena, void (*release)(void *), void *resource)
{
    Deferred *deferred = NEW(arena, Deferred);
    *deferred = (Deferred){arena->deferred, release, resource};
    arena->deferred = deferred;
}

void arena_release(Arena **place)
{
    Arena *arena = *place;
    *place = NULL;
    arena_destroy(arena);
}

static void release_place(void *place)
{
    arena_release(place);
}

Arena **arena_create_within(Arena *outer)
{
    Arena **place = NEW(outer, Arena *);
    *place = arena_create();
    arena_defer(outer, release_place, place);
    return place;
}
