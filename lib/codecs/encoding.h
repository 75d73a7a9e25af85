/* From a file's bytes to its text. */
#ifndef FXC_LIB_CODECS_ENCODING_H
#define FXC_LIB_CODECS_ENCODING_H

#include "lib/base/file.h"

enum { MAXIMUM_TEXT_BYTES = 1 << 30 };

bool bytes_start_with(Bytes file, const char *signature);

/* Counted from 1. */
int line_of_offset(Bytes text, size_t offset);

#define ENCODINGS "UTF-8, or UTF-16 with a byte-order mark"

/* Takes those, and gives UTF-8 without a mark. Whether UTF-8 is well formed is left to its parser. */
bool decode_text(Arena *arena, Bytes file, const char *path, Bytes *text, Diagnostics *diagnostics);

#endif
