/* The words, annotations and arguments of a printed graph. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ir/formats/common/spelling.h"
#include "ir/formats/printed/reader.h"

enum { MAXIMUM_BRACKETS = 64 };

void printed_refuse(PrintedReader *reader, const char *format, ...)
{
    if (reader->failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(reader->arena, format, arguments);
    va_end(arguments);
    refuse(reader->diagnostics, (Location){reader->model->path, reader->line}, "%s", message);
    reader->failed = true;
    reader->next = "";
}

void printed_refuse_expecting(PrintedReader *reader, const char *wanted)
{
    size_t length = strcspn(reader->next, "\r\n");
    if (length)
        printed_refuse(reader, "cannot read the printed graph: expected %s before '%.*s'", wanted,
                       length < 30 ? (int)length : 30, reader->next);
    else
        printed_refuse(reader, "cannot read the printed graph: expected %s, but the line ends", wanted);
}

void printed_skip_line(PrintedReader *reader)
{
    reader->next = strchrnul(reader->next, '\n');
}

char printed_peek(PrintedReader *reader)
{
    for (;; reader->next++) {
        if (*reader->next == '#')
            printed_skip_line(reader);
        if (!isspace((unsigned char)*reader->next) || (*reader->next == '\n' && !reader->brackets))
            return *reader->next;
        reader->line += *reader->next == '\n';
    }
}

bool printed_accept(PrintedReader *reader, const char *token)
{
    printed_peek(reader);
    const char *rest = after_prefix(reader->next, token);
    reader->next = rest ? rest : reader->next;
    return rest;
}

void printed_expect(PrintedReader *reader, const char *token)
{
    if (!printed_accept(reader, token))
        printed_refuse_expecting(reader, arena_format(reader->arena, "'%s'", token));
}

static const char *take(PrintedReader *reader, size_t length)
{
    reader->next += length;
    return arena_substring(reader->arena, reader->next - length, length);
}

static bool is_word_character(unsigned char character)
{
    return isalnum(character) || character == '_' || character == '.' || character >= 0x80;
}

const char *printed_word(PrintedReader *reader)
{
    size_t length = printed_peek(reader) == '-';
    const char *text = reader->next;
    bool is_number = isdigit((unsigned char)text[length]);
    while (is_word_character((unsigned char)text[length]) ||
           (is_number && text[length - 1] == 'e' && (text[length] == '-' || text[length] == '+')))
        length++;
    if (!length)
        printed_refuse_expecting(reader, "a name or a value");
    return take(reader, length);
}

static bool at_string(PrintedReader *reader)
{
    return printed_peek(reader) == '"' || printed_peek(reader) == '\'';
}

static const char *parse_string(PrintedReader *reader)
{
    static const char escapes[] = "nrt\\'\"", meanings[] = "\n\r\t\\'\"";
    char quote[] = {printed_peek(reader), 0};
    Text text = {reader->arena};
    for (reader->next++; *reader->next && *reader->next != '\n' && *reader->next != *quote; reader->next++) {
        const char *escape = *reader->next == '\\' && reader->next[1] ? strchr(escapes, reader->next[1]) : NULL;
        if (*reader->next == '\\' && !escape)
            break;
        text_append_bytes(&text, escape ? &meanings[escape - escapes] : reader->next, 1);
        reader->next += escape != NULL;
    }
    if (*reader->next == *quote)
        reader->next++;
    else
        printed_refuse_expecting(reader, "the string's closing quote");
    return text_string(&text);
}

const char *printed_annotation(PrintedReader *reader)
{
    if (at_string(reader))
        return parse_string(reader);
    size_t length = 0;
    for (int open = 0; reader->next[length] && reader->next[length] != '\n'; length++) {
        char next = reader->next[length];
        if (!open && strchr(",)=;#", next))
            break;
        open += (next == '[' || next == '(') - (next == ']' || next == ')');
    }
    return take(reader, length);
}

static void refuse_word(PrintedReader *reader, const char *word)
{
    if (map_find_string(&reader->function->untyped, word))
        printed_refuse(reader, "input '%s' has no type; print the graph with print_readable()", word);
    else if (after_prefix(word, "self."))
        printed_refuse(reader, "'%s' has no type; print the graph with print_readable()", word);
    else
        printed_refuse(reader, "'%s' is not defined, or not supported", word);
}

Argument printed_argument_from(PrintedReader *reader, const char *word)
{
    const char *original = map_find_string(&reader->function->aliases, word);
    Argument argument = {ARGUMENT_NAME, .text = original ? original : word};
    if (scope_has(&reader->function->scope, word))
        return argument;
    if ((!strcmp(word, "device") || !strcmp(word, "torch.device")) && printed_accept(reader, "(")) {
        ArgumentList fields = printed_items(reader, ")", true);
        if (fields.count && fields.items[0].kind == ARGUMENT_STRING)
            return (Argument){ARGUMENT_STRING, .text = fields.items[0].text};
    }
    if (torch_constant(word))
        return (Argument){ARGUMENT_STRING, .text = torch_constant(word)};
    DType dtype;
    if (after_prefix(word, "torch.") && dtype_parse(word, &dtype))
        return (Argument){ARGUMENT_DTYPE, .dtype = dtype};
    Argument literal = {0};
    if (parse_literal(word, &literal) == LITERAL)
        return literal;
    refuse_word(reader, word);
    return argument;
}

/* As Python prints one: 2j, or (1.5-2j). */
static bool accept_complex(PrintedReader *reader, Argument *number)
{
    bool has_real = printed_peek(reader) == '(';
    const char *start = reader->next + has_real;
    if (!isdigit((unsigned char)start[*start == '-']))
        return false;
    char *end;
    double real = has_real ? strtod(start, &end) : 0;
    if (has_real && *end != '+' && *end != '-')
        return false;
    double imaginary = strtod(has_real ? end : start, &end);
    if (*end != 'j' || (has_real && end[1] != ')'))
        return false;
    reader->next = end + 1 + has_real;
    *number = (Argument){ARGUMENT_COMPLEX, .real = real, .imaginary = imaginary};
    return true;
}

Argument printed_argument(PrintedReader *reader)
{
    Argument number;
    if (accept_complex(reader, &number))
        return number;
    if (at_string(reader))
        return (Argument){ARGUMENT_STRING, .text = parse_string(reader)};
    const char *closing = printed_accept(reader, "[") ? "]" : printed_accept(reader, "(") ? ")" : NULL;
    if (closing)
        return (Argument){ARGUMENT_LIST, .list = printed_items(reader, closing, false)};
    return printed_argument_from(reader, printed_word(reader));
}

/* The `name` of `name = value`, or NULL. */
static const char *parse_keyword(PrintedReader *reader, Map *seen)
{
    size_t length = identifier_length(reader->next);
    if (!length || reader->next[length + strspn(reader->next + length, " ")] != '=')
        return NULL;
    const char *keyword = take(reader, length);
    printed_expect(reader, "=");
    void **slot = map_slot_string(reader->arena, seen, keyword);
    if (*slot)
        printed_refuse(reader, "the keyword '%s' is repeated", keyword);
    *slot = reader;
    return keyword;
}

ArgumentList printed_items(PrintedReader *reader, const char *closing, bool with_keywords)
{
    ArgumentList items = {0};
    Map keywords = {0};
    if (++reader->brackets > MAXIMUM_BRACKETS)
        printed_refuse(reader, "brackets are nested more than %d deep", MAXIMUM_BRACKETS);
    while (printed_peek(reader) && printed_peek(reader) != *closing) {
        const char *keyword = with_keywords ? parse_keyword(reader, &keywords) : NULL;
        if (!keyword && items.count && LAST(items).keyword)
            printed_refuse(reader, "a positional argument follows a keyword");
        PUSH(reader->arena, items, printed_argument(reader));
        LAST(items).keyword = keyword;
        if (!printed_accept(reader, ","))
            break;
    }
    printed_expect(reader, closing);
    reader->brackets--;
    return items;
}
