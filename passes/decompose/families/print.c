/* Prints. Whatever is known now goes into the text; the rest is printed by the runtime. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "passes/decompose/decomposer.h"

typedef struct {
    Text piece;
    StringList pieces;
    ValueList values;
} Message;

static void add_datum(Builder *b, Message *message, Datum datum)
{
    if (datum.kind == DATUM_STRING) {
        text_append(&message->piece, datum.text);
    } else if (datum.kind == DATUM_LIST) {
        text_append(&message->piece, "[");
        for (int k = 0; k < datum.count; k++) {
            text_append(&message->piece, k ? ", " : "");
            add_datum(b, message, datum.items[k]);
        }
        text_append(&message->piece, "]");
    } else if (datum.kind == DATUM_TENSOR || (datum_is_integer(datum) && !sym_is_constant(datum.integer)) ||
               (datum.kind == DATUM_REAL && datum.symbolic)) {
        PUSH(b->arena, message->pieces, text_string(&message->piece));
        Value x = datum_value(b, datum);
        PUSH(b->arena, message->values, dtype_is_float8(x->dtype) ? ir_widen(b, x) : x);
        message->piece = (Text){b->arena};
    } else {
        text_append(&message->piece, datum_string(b->arena, datum));
    }
}

static Datum finish(Builder *b, Message *message)
{
    PUSH(b->arena, message->pieces, text_string(&message->piece));
    if (!decomposer_of(b)->options->drop_prints)
        ir_print(b, message->pieces.items, message->values.items, message->values.count);
    return NONE;
}

static Datum print_text(Builder *b, const Call *call)
{
    Message message = {{b->arena}};
    add_datum(b, &message, arg(call, "s"));
    return finish(b, &message);
}

/* A field of str.format: empty for the next value, a position, or a keyword. */
static Datum field_value(Builder *b, Datum values, const char *field, int *next)
{
    if (strpbrk(field, ":!.["))
        fail(b, "the field {%s} is not supported: only {}, {0} and {name} are", field);
    long position = !*field ? (*next)++ : isdigit((unsigned char)*field) ? strtol(field, NULL, 10) : -1;
    for (int k = 0; k < values.count; k++) {
        const char *keyword = values.items[k].keyword;
        if (keyword ? !strcmp(keyword, field) : k == position)
            return values.items[k];
    }
    fail(b, "there is no value for the field {%s}", field);
}

static Datum print_format(Builder *b, const Call *call)
{
    Message message = {{b->arena}};
    int next = 0;
    for (const char *at = arg_string(call, "format"); *at; at++) {
        bool is_brace = *at == '{' || *at == '}';
        if (!is_brace || at[1] == *at) {
            text_append_bytes(&message.piece, at, 1);
            at += is_brace;
            continue;
        }
        const char *end = strchr(at, '}');
        if (*at == '}' || !end)
            fail(b, "the format has a single '%c'; write it twice to print it", *at);
        const char *field = arena_substring(b->arena, at + 1, (size_t)(end - at - 1));
        add_datum(b, &message, field_value(b, arg(call, "values"), field, &next));
        at = end;
    }
    return finish(b, &message);
}

const AtenRow print_rows[] = {
    {"_print(str s)", print_text},
    {"::print(str format, Any... values)", print_format},
    {0},
};
