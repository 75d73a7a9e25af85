/* Growable arrays in an arena. A zeroed list is empty. */
#ifndef FXC_LIB_BASE_LIST_H
#define FXC_LIB_BASE_LIST_H

#include <stdint.h>

#include "lib/base/arena.h"

#define LIST(Type)                                                                                                     \
    struct {                                                                                                           \
        Type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }

typedef LIST(const char *) StringList;
typedef LIST(int) IntList;

/* Returns `items`, or a copy of them with room for one more. */
void *list_grow(Arena *arena, void *items, int count, int *capacity, size_t size) __attribute__((returns_nonnull));

/* The item is evaluated first, so it may itself push to the list. */
#define PUSH(arena, list, ...)                                                                                         \
    do {                                                                                                               \
        __typeof__(*(list).items) pushed_item = (__VA_ARGS__);                                                         \
        (list).items = list_grow(arena, (list).items, (list).count, &(list).capacity, sizeof pushed_item);             \
        (list).items[(list).count++] = pushed_item;                                                                    \
    } while (0)

#define COPY_LIST(arena, copy, list)                                                                                   \
    ((copy).items = arena_copy(arena, (list).items, (size_t)(list).count, sizeof *(list).items),                       \
     (copy).count = (copy).capacity = (list).count)

/* `item` points at each element in turn. The list must not grow meanwhile. */
#define FOR_EACH(item, list)                                                                                           \
    for (__typeof__(*(list).items) *item = (list).items; item && item < (list).items + (list).count; item++)

#define LAST(list) ((list).items[(list).count - 1])
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#endif
