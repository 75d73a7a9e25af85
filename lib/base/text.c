#include "lib/base/text.h"

#include <stdio.h>
#include <string.h>

#include "lib/base/diagnostics.h"

/* Makes room for `length` more bytes and a terminator. Arena memory is zeroed, so the terminator is already there. */
static char *extend(Text *text, size_t length)
{
    if (text->length + length >= text->capacity) {
        text->capacity = 2 * (text->length + length) + 32;
        char *grown = arena_allocate(text->arena, text->capacity, 1);
        text->bytes = text->length ? memcpy(grown, text->bytes, text->length) : grown;
    }
    text->length += length;
    return text->bytes + text->length - length;
}

void text_append_bytes(Text *text, const void *bytes, size_t length)
{
    if (length)
        memcpy(extend(text, length), bytes, length);
}

void text_append(Text *text, const char *string)
{
    text_append_bytes(text, string, strlen(string));
}

void text_format(Text *text, const char *format, ...)
{
    char brief[256]; /* most results fit, and are then formatted only once */
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(brief, sizeof brief, format, arguments);
    va_end(arguments);
    REQUIRE(length >= 0);
    char *place = extend(text, (size_t)length);
    if ((size_t)length < sizeof brief) {
        memcpy(place, brief, (size_t)length);
        return;
    }
    va_start(arguments, format);
    vsnprintf(place, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text)
{
    return text->bytes ? text->bytes : "";
}

Bytes text_bytes(const Text *text)
{
    return (Bytes){(const unsigned char *)text_string(text), text->length};
}

Bytes string_bytes(const char *string)
{
    return (Bytes){(const unsigned char *)string, strlen(string)};
}

const char *after_prefix(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) ? NULL : text + length;
}
