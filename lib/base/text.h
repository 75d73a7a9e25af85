/* A string, or any bytes, built by appending. Start from `Text text = {arena}`. */
#ifndef FXC_LIB_BASE_TEXT_H
#define FXC_LIB_BASE_TEXT_H

#include "lib/base/arena.h"

typedef struct {
    Arena *arena;
    char *bytes;
    size_t length, capacity;
} Text;

/* Bytes that something else owns. */
typedef struct {
    const unsigned char *bytes;
    size_t length;
} Bytes;

void text_append(Text *text, const char *string);
void text_append_bytes(Text *text, const void *bytes, size_t length);
void text_format(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Always terminated; "" for an empty text. */
const char *text_string(const Text *text);
/* Each without the terminator. */
Bytes text_bytes(const Text *text);
Bytes string_bytes(const char *string);

/* Text pasted from a web page has these, and they look like spaces. */
#define NO_BREAK_SPACE "\xc2\xa0"

/* What follows `prefix` in `text`; NULL when the text starts otherwise. */
const char *after_prefix(const char *text, const char *prefix);

#endif
