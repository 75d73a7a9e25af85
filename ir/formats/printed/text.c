/* Finds the code in a printed graph as people paste it: with colours, no-break spaces and a log's prefixes. */
#include <ctype.h>
#include <string.h>

#include "ir/formats/common/spelling.h"
#include "ir/formats/printed/reader.h"

static bool holds(Bytes text, const char *part)
{
    return memmem(text.bytes, text.length, part, strlen(part));
}

bool is_printed_graph(Bytes text)
{
    return !holds(text, "fxc_graph") &&
           (holds(text, PRINTED_HEADER) || holds(text, "= torch.ops.") || holds(text, "call_function[target="));
}

/* Undoes colours, no-break spaces and CR as a line's end. Python's repr escapes them all, so none is in a string. */
static const char *as_plain_text(Arena *arena, Bytes text)
{
    char *result = arena_substring(arena, (const char *)text.bytes, text.length), *end = result;
    for (const char *next = result; *next;) {
        size_t digits = next[0] == '\033' && next[1] == '[' ? strspn(next + 2, "0123456789;") : 0;
        if (digits && next[2 + digits] == 'm') {
            next += digits + 3;
        } else if (next[0] == NO_BREAK_SPACE[0] && next[1] == NO_BREAK_SPACE[1]) {
            *end++ = ' ';
            next += 2;
        } else if (next[0] == '\r' && next[1] != '\r' && next[1] != '\n') {
            *end++ = '\n';
            next++;
        } else {
            *end++ = *next++;
        }
    }
    *end = '\0';
    return result;
}

/* What follows a prefix that differs from the one at `prefix` only in its numbers; NULL if the line has none. */
static const char *after_like_prefix(const char *line, const char *prefix, const char *prefix_end)
{
    for (; prefix < prefix_end; prefix++, line++)
        if (*line != *prefix && !(isdigit((unsigned char)*line) && isdigit((unsigned char)*prefix)))
            return NULL;
    return line;
}

/* Each line of a log starts as the header's line does, or at least has the same last word, such as "[__aot_graphs]". */
static const char *without_log_prefixes(Arena *arena, const char *text, const char *header)
{
    const char *prefix_end = header;
    while (prefix_end > text && (prefix_end[-1] == ' ' || prefix_end[-1] == '\t'))
        prefix_end--;
    const char *last_word = prefix_end;
    while (last_word > text && !isspace((unsigned char)last_word[-1]))
        last_word--;
    if (last_word == prefix_end)
        return text;
    const char *prefix = last_word;
    while (prefix > text && prefix[-1] != '\n')
        prefix--;
    size_t length = (size_t)(prefix_end - last_word);
    Text result = {arena};
    for (const char *line = text, *end; *line; line = end) {
        end = strchrnul(line, '\n');
        end += *end != '\0';
        const char *code = after_like_prefix(line, prefix, prefix_end);
        if (!code) {
            const char *found = memmem(line, (size_t)(end - line), last_word, length);
            code = found ? found + length : line;
        }
        text_append_bytes(&result, code, (size_t)(end - code));
    }
    return text_string(&result);
}

const char *printed_code(Arena *arena, Bytes text)
{
    const char *plain = as_plain_text(arena, text), *header = strstr(plain, PRINTED_HEADER);
    return header ? without_log_prefixes(arena, plain, header) : plain;
}
