/* Made-up inputs for a library. */
#ifndef FXC_CMD_LIBRARY_GENERATE_H
#define FXC_CMD_LIBRARY_GENERATE_H

#include "cmd/library/library.h"
#include "ir/formats/weights/safetensors.h"

/* Sizes are the typical ones, but for those that `requests` gives as "NAME=16". Floats are random in [-1, 1), the same
 * each time; integers are 0, which is a valid index into anything, and bools are true. */
bool generate_inputs(Arena *arena, const Library *library, StringList requests, StoredTensorList *inputs,
                     Diagnostics *diagnostics);

#endif
