/* From a file's bytes to its text. */
#ifndef FXC_LIB_CODECS_ENCODING_H
#define FXC_LIB_CODECS_ENCODING_H

#include "lib/base/file.h"

enum { MAXIMUM_TEXT_BYTES = 1 << 30 };

bool bytes_start_with(Bytes file, const char *signature);

/* Takes UTF-8 or UTF-16, and gives UTF-8 without a byte-order mark. Only a file that is too large is refused. */
bool decode_text(Arena *arena, Bytes file, const char *path, Bytes *text, Diagnostics *diagnostics);

#endif
