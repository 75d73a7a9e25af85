#include <inttypes.h>
#include <string.h>

#include "codegen/artifact/artifact.h"

static bool is_printable(char character)
{
    return character >= ' ' && character <= '~';
}

const char *c_string(Arena *arena, const char *text)
{
    if (!text)
        return "NULL";
    Text literal = {arena};
    text_append(&literal, "\"");
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            text_append(&literal, "\\");
        if (is_printable(*text) && *text != '?') /* "??" starts a trigraph, and assemblers do not know "\?" */
            text_append_bytes(&literal, text, 1);
        else
            text_format(&literal, "\\%03o", (unsigned char)*text);
    }
    text_append(&literal, "\"");
    return text_string(&literal);
}

const char *c_comment(Arena *arena, const char *text)
{
    char *comment = arena_string(arena, text);
    for (char *next = comment; *next; next++) {
        bool pairs = next > comment && ((next[-1] == '*' && *next == '/') || (next[-1] == '/' && *next == '*') ||
                                        (next[-1] == '?' && *next == '?'));
        if (pairs || *next == '\\' || !is_printable(*next))
            *next = '_';
    }
    return comment;
}

const char *c_identifier(Arena *arena, const char *text)
{
    char *identifier = arena_string(arena, text);
    for (char *next = identifier; *next; next++)
        if (!strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", *next))
            *next = '_';
    return identifier;
}

const char *c_integer(Arena *arena, int64_t value)
{
    if (value == INT64_MIN || value == INT64_MAX)
        return value < 0 ? "INT64_MIN" : "INT64_MAX";
    return arena_format(arena, "%" PRId64, value);
}

const char *c_data_type(Arena *arena, DType dtype)
{
    const char *code = dtype == DTYPE_BOOL      ? "BOOL"
                       : dtype == DTYPE_BF16    ? "BFLOAT"
                       : dtype_is_float(dtype)  ? "FLOAT"
                       : dtype_is_signed(dtype) ? "INT"
                                                : "UINT";
    return arena_format(arena, "{FXC_TYPE_%s, %d, 1}", code, 8 * dtype_bytes(dtype));
}
