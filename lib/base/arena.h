/* Memory that is released all at once. One arena belongs to one thread. */
#ifndef FXC_LIB_BASE_ARENA_H
#define FXC_LIB_BASE_ARENA_H

#include <stdarg.h>
#include <stddef.h>

typedef struct Arena Arena;

Arena *arena_create(void);
void arena_destroy(Arena *arena);

/* Zeroed and aligned for any type. Never NULL: when memory runs out, the process ends with status 3. */
void *arena_allocate(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *items, size_t count, size_t size) __attribute__((returns_nonnull));

char *arena_string(Arena *arena, const char *text);
char *arena_substring(Arena *arena, const char *text, size_t length);
char *arena_format(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *arena_format_list(Arena *arena, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));

/* Calls `release(resource)` when the arena is destroyed, latest first. */
void arena_defer(Arena *arena, void (*release)(void *), void *resource);
/* An arena that ends with `outer`, or earlier by arena_release, which leaves NULL in its place. */
Arena **arena_create_within(Arena *outer);
void arena_release(Arena **place);

#define NEW(arena, Type) ((Type *)arena_allocate(arena, 1, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_allocate(arena, (size_t)(count), sizeof(Type)))
#define COPY_ARRAY(arena, Type, items, count) ((Type *)arena_copy(arena, items, (size_t)(count), sizeof(Type)))

#endif
