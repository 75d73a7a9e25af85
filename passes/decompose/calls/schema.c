/* Reads the parameter lists of the op table. They are our own text, so a mistake in one is a fault. */
#include "passes/decompose/decomposer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    ParameterType type;
} type_names[] = {
    {"Any", TYPE_ANY},       {"Tensor", TYPE_TENSOR},  {"Operand", TYPE_OPERAND},     {"Scalar", TYPE_SCALAR},
    {"int", TYPE_INTEGER},   {"SymInt", TYPE_INTEGER}, {"float", TYPE_REAL},          {"bool", TYPE_BOOL},
    {"str", TYPE_STRING},    {"Layout", TYPE_STRING},  {"MemoryFormat", TYPE_STRING}, {"ScalarType", TYPE_DTYPE},
    {"Device", TYPE_STRING}, {"Generator", TYPE_ANY},
};

static bool skip(const char **next, const char *text)
{
    bool found = !strncmp(*next, text, strlen(text));
    *next += found ? strlen(text) : 0;
    return found;
}

static const char *take_word(Arena *arena, const char **next)
{
    const char *start = *next;
    while (isalnum((unsigned char)**next) || **next == '_')
        ++*next;
    return arena_substring(arena, start, (size_t)(*next - start));
}

static bool parse_parameter(Arena *arena, const char **next, Parameter *parameter)
{
    const char *type = take_word(arena, next);
    int found = 0;
    while (found < COUNT_OF(type_names) && strcmp(type, type_names[found].name) != 0)
        found++;
    if (found == COUNT_OF(type_names))
        return false;
    parameter->type = type_names[found].type;
    parameter->gathers = skip(next, "...");
    parameter->optional = skip(next, "?");
    if (skip(next, "[")) {
        parameter->is_list = true;
        parameter->length = (int)strtol(take_word(arena, next), NULL, 10);
        parameter->optional_items = parameter->optional;
        parameter->optional = skip(next, "]") && skip(next, "?");
    }
    if (!skip(next, " "))
        return false;
    parameter->name = take_word(arena, next);
    if (skip(next, "=")) {
        size_t length = **next == '[' ? strcspn(*next, "]") + 1 : strcspn(*next, ",)");
        parameter->fallback = arena_substring(arena, *next, length);
        *next += length;
    }
    return skip(next, ", ") || **next == ')';
}

void schema_parse(Arena *arena, Schema *schema)
{
    if (schema->parsed)
        return;
    schema->parsed = true;
    bool keyword_only = false;
    for (const char *next = strchr(schema->row->schema, '(') + 1; *next != ')';) {
        keyword_only |= skip(&next, "*, ");
        Parameter parameter = {.keyword_only = keyword_only};
        if (!parse_parameter(arena, &next, &parameter))
            internal_fault("cannot read the schema %s at '%s'", schema->row->schema, next);
        PUSH(arena, schema->parameters, parameter);
    }
}

static Datum parse_literal(Builder *b, const char *text)
{
    if (!strcmp(text, "None"))
        return NONE;
    if (!strcmp(text, "True") || !strcmp(text, "False"))
        return of_bool(b, *text == 'T');
    char *end;
    int64_t integer = strtoll(text, &end, 10);
    if (!*end)
        return of_int(b, integer);
    double real = strtod(text, &end);
    if (!*end)
        return of_real(b, real);
    bool quoted = *text == '\'' || *text == '"';
    return of_string(b, quoted ? arena_substring(b->arena, text + 1, strlen(text) - 2) : text);
}

Datum parameter_default(Builder *b, const Parameter *parameter)
{
    if (*parameter->fallback != '[')
        return parse_literal(b, parameter->fallback);
    LIST(Datum) items = {0};
    char *text = arena_string(b->arena, parameter->fallback), *rest;
    for (char *item = strtok_r(text, "[, ]", &rest); item; item = strtok_r(NULL, "[, ]", &rest))
        PUSH(b->arena, items, parse_literal(b, item));
    return of_list(b, items.items, items.count);
}
