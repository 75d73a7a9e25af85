/* The start of a safetensors file. The tensors' bytes follow it, without gaps. */
#ifndef FXC_LIB_CODECS_SAFETENSORS_HEADER_H
#define FXC_LIB_CODECS_SAFETENSORS_HEADER_H

#include "lib/base/list.h"
#include "lib/base/text.h"

enum { SAFETENSORS_ALIGNMENT = 64 };

typedef struct {
    const char *name;
    const char *dtype; /* "f32", in either case */
    int rank;
    const int64_t *sizes;
    uint64_t offset, bytes; /* after the header */
} SafetensorsEntry;

/* With its length before it, and padded to SAFETENSORS_ALIGNMENT. `metadata` holds keys and values in turn. */
Bytes safetensors_header(Arena *arena, StringList metadata, const SafetensorsEntry *entries, int count);

#endif
