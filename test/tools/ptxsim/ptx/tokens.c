/* Tokens, literals, and the parser's memory and errors. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/tools/ptxsim/driver/status.h"
#include "test/tools/ptxsim/ptx/parser.h"

enum { CHUNK_BYTES = 64 * 1024 };

typedef struct Chunk {
    struct Chunk *next;
    size_t used, size;
    _Alignas(16) char bytes[];
} Chunk;

void refuse(Parser *parser, const char *format, ...)
{
    char cause[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (parser->kernel)
        snprintf(parser->message, parser->message_size, "kernel '%s', PTX line %d: %s", parser->kernel->name,
                 parser->line, cause);
    else
        snprintf(parser->message, parser->message_size, "PTX line %d: %s", parser->line, cause);
    longjmp(parser->escape, 1);
}

static _Noreturn void refuse_for_memory(Parser *parser)
{
    parser->status = CUDA_ERROR_OUT_OF_MEMORY;
    refuse(parser, "out of memory");
}

void *chunk_allocate(Parser *parser, Chunk **chunks, size_t size)
{
    size = align_up(size, 16);
    Chunk *chunk = *chunks;
    if (!chunk || chunk->size - chunk->used < size) {
        size_t capacity = size > CHUNK_BYTES ? size : CHUNK_BYTES;
        chunk = calloc(1, sizeof *chunk + capacity);
        if (!chunk)
            refuse_for_memory(parser);
        chunk->next = *chunks;
        chunk->size = capacity;
        *chunks = chunk;
    }
    chunk->used += size;
    return chunk->bytes + chunk->used - size;
}

void chunks_free(Chunk *chunks)
{
    while (chunks) {
        Chunk *next = chunks->next;
        free(chunks);
        chunks = next;
    }
}

/* Makes room for one more element of a malloc'ed array. */
void *grow_array(Parser *parser, void *array, uint32_t count, uint32_t *capacity, size_t element_size)
{
    if (count < *capacity)
        return array;
    *capacity = count * 2 + 16;
    void *grown = realloc(array, *capacity * element_size);
    if (!grown)
        refuse_for_memory(parser);
    return grown;
}

char *keep_text(Parser *parser, const char *text)
{
    size_t size = strlen(text) + 1;
    return memcpy(chunk_allocate(parser, &parser->module->chunks, size), text, size);
}

static bool is_word_character(char character)
{
    return isalnum((unsigned char)character) || (character && strchr("_$%.", character));
}

static bool starts_debug_line(const char *text)
{
    return (!strncmp(text, ".loc", 4) && isspace((unsigned char)text[4])) ||
           (!strncmp(text, ".file", 5) && isspace((unsigned char)text[5]));
}

static const char *skip_blank(Parser *parser, const char *text)
{
    for (;;) {
        if (isspace((unsigned char)*text)) {
            parser->line += *text++ == '\n';
        } else if ((text[0] == '/' && text[1] == '/') || starts_debug_line(text)) {
            text += strcspn(text, "\n");
        } else if (text[0] == '/' && text[1] == '*') {
            const char *end = strstr(text + 2, "*/");
            if (!end)
                refuse(parser, "a comment never ends");
            for (; text < end + 2; text++)
                parser->line += *text == '\n';
        } else {
            return text;
        }
    }
}

static const char *token_end(Parser *parser, const char *start)
{
    if (*start == '"') {
        const char *end = strchr(start + 1, '"');
        if (!end)
            refuse(parser, "a string never ends");
        return end + 1;
    }
    if (!is_word_character(*start))
        return start + 1;
    const char *end = start;
    for (;;) {
        while (is_word_character(*end))
            end++;
        bool in_exponent = (*end == '+' || *end == '-') && tolower((unsigned char)end[-1]) == 'e' &&
                           start + strspn(start, "0123456789.") == end - 1 && isdigit((unsigned char)*start);
        if (in_exponent)
            end++;
        else if (end[0] == ':' && end[1] == ':')
            end += 2;
        else
            return end;
    }
}

void tokenize(Parser *parser, const char *text)
{
    /* Untouched pages cost nothing, so room for the worst case is cheaper than growing. */
    size_t length = strlen(text);
    Token *token = chunk_allocate(parser, &parser->scratch, (length + 3) * sizeof *token);
    char *copy = chunk_allocate(parser, &parser->scratch, 2 * length + 1);
    parser->token = token;
    parser->line = 1;
    while (*(text = skip_blank(parser, text))) {
        size_t size = (size_t)(token_end(parser, text) - text);
        *token++ = (Token){memcpy(copy, text, size), parser->line};
        copy += size + 1;
        text += size;
    }
    token[0] = token[1] = token[2] = (Token){"", parser->line};
}

bool token_is(const Token *token, const char *text)
{
    return token->text[0] == text[0] && !strcmp(token->text, text);
}

const char *next_token(Parser *parser)
{
    parser->line = parser->token->line;
    if (!parser->token->text[0])
        refuse(parser, "the text ends too early");
    return parser->token++->text;
}

bool accept_token(Parser *parser, const char *text)
{
    if (!token_is(parser->token, text))
        return false;
    next_token(parser);
    return true;
}

void expect_token(Parser *parser, const char *text)
{
    const char *found = next_token(parser);
    if (strcmp(found, text) != 0)
        refuse(parser, "expected '%s', found '%s'", text, found);
}

void skip_group(Parser *parser, const char *open, const char *close)
{
    expect_token(parser, open);
    for (int depth = 1; depth > 0; next_token(parser))
        depth += token_is(parser->token, open) - token_is(parser->token, close);
}

Term parse_literal(Parser *parser)
{
    bool negative = accept_token(parser, "-");
    const char *text = next_token(parser);
    if (!isdigit((unsigned char)text[0]))
        refuse(parser, "expected a number, found '%s'", text);
    int prefix = text[0] == '0' ? tolower((unsigned char)text[1]) : 0;
    char *end;
    Term term = {TERM_INTEGER};
    if (prefix == 'f' || prefix == 'd') {
        term.kind = prefix == 'f' ? TERM_FLOAT : TERM_DOUBLE;
        term.value = strtoull(text + 2, &end, 16) ^ (uint64_t)negative << (prefix == 'f' ? 31 : 63);
    } else if (prefix != 'x' && strpbrk(text, ".eE")) {
        double value = strtod(text, &end) * (negative ? -1 : 1);
        term.kind = TERM_DOUBLE;
        memcpy(&term.value, &value, sizeof value);
    } else {
        term.value = prefix == 'b' ? strtoull(text + 2, &end, 2) : strtoull(text, &end, 0);
        term.value = negative ? -term.value : term.value;
        end += *end == 'U';
    }
    if (*end)
        refuse(parser, "malformed number '%s'", text);
    return term;
}

uint32_t parse_count(Parser *parser)
{
    Term term = parse_literal(parser);
    if (term.kind != TERM_INTEGER || term.value > INT32_MAX)
        refuse(parser, "expected a count between 0 and 2^31 - 1");
    return (uint32_t)term.value;
}

int word_index(const char *words, const char *word)
{
    for (int index = 0; *words; index++) {
        const char *rest = word;
        for (; *rest && *words == *rest; rest++)
            words++;
        if (!*rest && (*words == ' ' || !*words))
            return index;
        while (*words && *words != ' ')
            words++;
        words += *words == ' ';
    }
    return -1;
}
