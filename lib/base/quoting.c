#include "lib/base/quoting.h"

#include <string.h>

#define PLAIN_IN_A_SHELL "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/"

typedef enum { KEEP_NONE, KEEP_LAYOUT, KEEP_ALL } KeptControls;

/* In bytes; 0 for a malformed character, or a control character that is not kept. */
static int character_length(const char *text, KeptControls kept)
{
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)text;
    int length = *at < 0x80 ? 1 : *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : *at < 0xf8 ? 4 : 0;
    unsigned point = length == 1 ? *at : *at & 0x7fU >> length;
    for (int k = 1; k < length; k++) {
        if (at[k] >> 6 != 2)
            return 0;
        point = point << 6 | (at[k] & 0x3fU);
    }
    if (point < least[length] || point > 0x10ffff || point >> 11 == 0xd800 >> 11)
        return 0;
    bool is_control = point < ' ' || (point >= 0x7f && point < 0xa0);
    return !is_control || kept == KEEP_ALL || (kept == KEEP_LAYOUT && (point == '\n' || point == '\t')) ? length : 0;
}

/* The bytes before the first that needs escaping. */
static size_t plain_length(const char *text, KeptControls kept)
{
    size_t total = 0;
    for (int length; text[total] && (length = character_length(text + total, kept));)
        total += (size_t)length;
    return total;
}

static const char *escaped(Arena *arena, const char *text, KeptControls kept)
{
    Text result = {arena};
    while (*text) {
        size_t length = plain_length(text, kept);
        text_append_bytes(&result, text, length);
        text += length;
        if (*text)
            text_format(&result, "\\x%02x", (unsigned char)*text++);
    }
    return text_string(&result);
}

bool is_utf8(const char *text)
{
    while (*text && (unsigned char)*text < 0x80)
        text++;
    return !text[plain_length(text, KEEP_ALL)];
}

const char *as_utf8(Arena *arena, const char *text)
{
    return is_utf8(text) ? text : escaped(arena, text, KEEP_ALL);
}

const char *as_printable(Arena *arena, const char *text)
{
    return escaped(arena, text, KEEP_NONE);
}

const char *as_printable_lines(Arena *arena, const char *text)
{
    return escaped(arena, text, KEEP_LAYOUT);
}

void print_plainly(FILE *stream, const char *format, ...)
{
    Arena *arena = arena_create();
    va_list arguments;
    va_start(arguments, format);
    fputs(as_printable_lines(arena, arena_format_list(arena, format, arguments)), stream);
    va_end(arguments);
    arena_destroy(arena);
}

const char *as_shell_word(Arena *arena, const char *word)
{
    if (*word && !word[strspn(word, PLAIN_IN_A_SHELL)])
        return word;
    bool can_be_quoted = true;
    Text quoted = {arena}, octal = {arena};
    for (; *word; word++) {
        can_be_quoted &= *word >= ' ' && *word <= '~';
        text_format(&quoted, *word == '\'' ? "'\\%c'" : "%c", *word);
        text_format(&octal, strchr(PLAIN_IN_A_SHELL, *word) ? "%c" : "\\%03o", (unsigned char)*word);
    }
    return can_be_quoted ? arena_format(arena, "'%s'", text_string(&quoted))
                         : arena_format(arena, "\"$(printf -- '%s')\"", text_string(&octal));
}

const char *as_operand(Arena *arena, const char *path)
{
    return *path == '-' || *path == '@' ? arena_format(arena, "./%s", path) : path;
}
