/* Reads the JSON that a library gives about itself. */
#ifndef FXC_CMD_LIBRARY_DESCRIPTION_H
#define FXC_CMD_LIBRARY_DESCRIPTION_H

#include "cmd/library/library.h"
#include "lib/codecs/tree.h"

/* NULL after an error. */
const Tree *library_description(Arena *arena, const Library *library, Diagnostics *diagnostics);

#endif
