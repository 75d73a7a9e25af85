#include "ir/formats/common/spelling.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/quoting.h"

size_t identifier_length(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    size_t length = 0;
    while (isalpha(bytes[length]) || bytes[length] == '_' || bytes[length] >= 0x80 ||
           (length && isdigit(bytes[length])))
        length++;
    const char *space = memmem(text, length, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE));
    return space ? (size_t)(space - text) : length;
}

bool is_identifier(const char *text)
{
    return *text && !text[identifier_length(text)];
}

static const char *after_sign(const char *text)
{
    return text + (*text == '-' || *text == '+');
}

static bool looks_like_integer(const char *text)
{
    const char *digits = after_sign(text);
    return *digits && !digits[strspn(digits, "0123456789")];
}

bool parse_integer(const char *text, int64_t *value)
{
    errno = 0;
    *value = strtoll(text, NULL, 10);
    return looks_like_integer(text) && !errno;
}

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words && (*text != **words || strcmp(text, *words) != 0))
        words++;
    return *words;
}

#define IS_ONE_OF(text, ...) is_one_of(text, (const char *const[]){__VA_ARGS__, NULL})

static LiteralMatch parse_real(const char *text, double *value)
{
    const char *magnitude = after_sign(text);
    if (IS_ONE_OF(magnitude, "inf", ".inf", ".Inf", ".INF", "Infinity")) {
        *value = *text == '-' ? -INFINITY : INFINITY;
        return LITERAL;
    }
    if (IS_ONE_OF(magnitude, "nan", ".nan", ".NaN", ".NAN", "NaN")) {
        *value = *text == '-' ? -NAN : NAN;
        return LITERAL;
    }
    char *end;
    *value = strtod(text, &end);
    if (end == text || *end || text[strspn(text, "0123456789+-.eE")])
        return NOT_A_LITERAL;
    return isinf(*value) ? LITERAL_OUT_OF_RANGE : LITERAL;
}

LiteralMatch parse_literal(const char *text, Argument *literal)
{
    if (IS_ONE_OF(text, "None", "null", "Null", "NULL", "~", "")) {
        literal->kind = ARGUMENT_NONE;
        return LITERAL;
    }
    if (IS_ONE_OF(text, "true", "True", "TRUE", "false", "False", "FALSE")) {
        literal->kind = ARGUMENT_BOOL;
        literal->integer = tolower(*text) == 't';
        return LITERAL;
    }
    if (looks_like_integer(text)) {
        literal->kind = ARGUMENT_INTEGER;
        return parse_integer(text, &literal->integer) ? LITERAL : LITERAL_OUT_OF_RANGE;
    }
    literal->kind = ARGUMENT_REAL;
    return parse_real(text, &literal->real);
}

bool can_name_symbol(const char *name)
{
    Argument literal;
    return is_identifier(name) && is_utf8(name) && !IS_ONE_OF(name, "and", "or", "not", "if", "else") &&
           parse_literal(name, &literal) == NOT_A_LITERAL;
}

const char *format_real(Arena *arena, double value)
{
    if (!isfinite(value))
        return arena_format(arena, "%s%s", signbit(value) ? "-" : "", isnan(value) ? ".nan" : ".inf");
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    /* Always with a point, without which YAML 1.1 tools take 1e-05 for a string. */
    int mantissa = (int)strcspn(text, "e");
    return arena_format(arena, "%.*s%s%s", mantissa, text, strchr(text, '.') ? "" : ".0", text + mantissa);
}

const char *normal_target(Arena *arena, const char *target)
{
    const char *rest = after_prefix(target, "torch.ops.");
    target = rest ? rest : target;
    const char *colons = strstr(target, "::");
    if (colons)
        target = arena_format(arena, "%.*s.%s", (int)(colons - target), target, colons + 2);
    if ((rest = after_prefix(target, "higher_order.")))
        target = strcmp(rest, "map_impl") ? rest : "map";
    else if ((rest = after_prefix(target, "torch._functorch.predispatch.")) ||
             (rest = after_prefix(target, "torch._functorch.vmap.")))
        target = arena_format(arena, "functorch.%s", rest);
    else if ((rest = after_prefix(target, "builtins.")))
        target = rest;
    else if (after_prefix(target, "_operator."))
        target++;
    return arena_string(arena, target);
}

const char *region_role(const char *target, int place)
{
    if (!strcmp(target, "cond"))
        return place == 0 ? "then" : place == 1 ? "else" : NULL;
    if (!strcmp(target, "while_loop"))
        return place == 0 ? "test" : place == 1 ? "body" : NULL;
    return place == 0 ? "body" : NULL;
}

const char *torch_constant(const char *text)
{
    const char *name = after_prefix(text, "torch.");
    bool known =
        name && IS_ONE_OF(name, "contiguous_format", "channels_last", "channels_last_3d", "preserve_format", "strided");
    return known ? name : NULL;
}

const char *format_type(Arena *arena, DType dtype, Shape shape)
{
    Text text = {arena};
    text_format(&text, "%s[", dtype_name(dtype));
    for (int d = 0; d < shape.rank; d++) {
        text_append(&text, d ? ", " : "");
        text_append(&text, sym_whole_string(shape.sizes[d]));
    }
    text_append(&text, "]");
    return text_string(&text);
}
