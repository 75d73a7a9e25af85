/* Reads the JSON that a library gives about itself. */
#ifndef FXC_CMD_LIBRARY_DESCRIPTION_H
#define FXC_CMD_LIBRARY_DESCRIPTION_H

#include "cmd/library/library.h"
#include "lib/codecs/tree.h"

/* NULL after an error. */
const Tree *library_description(Arena *arena, const Library *library, Diagnostics *diagnostics);

/* A member that is absent reads as empty, so that libraries of other releases can still be read. */
const char *string_member(const Tree *object, const char *key);
int64_t integer_member(const Tree *object, const char *key);
TreeList array_member(const Tree *object, const char *key);

#endif
