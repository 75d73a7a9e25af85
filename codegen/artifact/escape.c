#include <ctype.h>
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

const char *c_capitals(Arena *arena, const char *identifier)
{
    char *capitals = arena_string(arena, identifier);
    for (char *letter = capitals; *letter; letter++)
        *letter = (char)toupper(*letter);
    return capitals;
}

const char *c_integer(Arena *arena, int64_t value)
{
    if (value == INT64_MIN || value == INT64_MAX)
        return value < 0 ? "INT64_MIN" : "INT64_MAX";
    return arena_format(arena, "%" PRId64, value);
}

FxcDataType plan_data_type(DType dtype)
{
    return (FxcDataType){(uint8_t)dtype_api_code(dtype), (uint8_t)(8 * dtype_bytes(dtype)), 1};
}

const char *c_data_type(Arena *arena, FxcDataType type)
{
    static const char *const codes[] = {[FXC_TYPE_INT] = "INT",
                                        [FXC_TYPE_UINT] = "UINT",
                                        [FXC_TYPE_FLOAT] = "FLOAT",
                                        [FXC_TYPE_BFLOAT] = "BFLOAT",
                                        [FXC_TYPE_COMPLEX] = "COMPLEX",
                                        [FXC_TYPE_BOOL] = "BOOL",
                                        [FXC_TYPE_FLOAT8_E4M3FN] = "FLOAT8_E4M3FN",
                                        [FXC_TYPE_FLOAT8_E4M3FNUZ] = "FLOAT8_E4M3FNUZ",
                                        [FXC_TYPE_FLOAT8_E5M2] = "FLOAT8_E5M2",
                                        [FXC_TYPE_FLOAT8_E5M2FNUZ] = "FLOAT8_E5M2FNUZ"};
    return arena_format(arena, "{FXC_TYPE_%s, %d, %d}", codes[type.code], type.bits, type.lanes);
}
