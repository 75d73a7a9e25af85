/* Matches arguments to the parameters of a schema. Emits nothing, so overloads can be tried in turn. */
#include "passes/decompose/decomposer.h"

#include <string.h>

static const char *const type_phrases[][2] = {
    [TYPE_ANY] = {"a value", "values"},
    [TYPE_TENSOR] = {"a tensor", "tensors"},
    [TYPE_OPERAND] = {"a tensor or a number", "tensors or numbers"},
    [TYPE_SCALAR] = {"a number", "numbers"},
    [TYPE_INTEGER] = {"an integer", "integers"},
    [TYPE_REAL] = {"a number", "numbers"},
    [TYPE_BOOL] = {"true or false", "bools"},
    [TYPE_STRING] = {"a string", "strings"},
    [TYPE_DTYPE] = {"a dtype", "dtypes"},
};

/* Turns words into the values that they name. Returns the first word that names none. */
static const char *resolve_words(Decomposer *decomposer, Datum *datum)
{
    if (datum->kind == DATUM_WORD) {
        const char *word = datum->text;
        return find_name(decomposer, word, datum) ? NULL : word;
    }
    if (datum->kind != DATUM_LIST)
        return NULL;
    Datum *items = COPY_ARRAY(decomposer->b->arena, Datum, datum->items, datum->count);
    datum->items = items;
    const char *unknown = NULL;
    for (int i = 0; i < datum->count && !unknown; i++)
        unknown = resolve_words(decomposer, &items[i]);
    return unknown;
}

static bool convert_item(ParameterType type, Datum *datum)
{
    bool is_text = datum->kind == DATUM_STRING || datum->kind == DATUM_WORD;
    DType dtype;
    switch (type) {
    case TYPE_TENSOR: return datum->kind == DATUM_TENSOR;
    case TYPE_OPERAND: return datum->kind == DATUM_TENSOR || datum->kind == DATUM_COMPLEX || datum_is_number(*datum);
    case TYPE_SCALAR: return datum->kind == DATUM_COMPLEX || datum_is_number(*datum);
    case TYPE_REAL: return datum_is_number(*datum);
    case TYPE_INTEGER: return datum->kind == DATUM_INTEGER;
    case TYPE_BOOL:
        if (datum->kind == DATUM_INTEGER && (sym_is(datum->integer, 0) || sym_is(datum->integer, 1)))
            datum->kind = DATUM_BOOL;
        return datum->kind == DATUM_BOOL;
    case TYPE_STRING:
        if (is_text)
            datum->kind = DATUM_STRING;
        return is_text;
    case TYPE_DTYPE:
        if (is_text && dtype_parse(datum->text, &dtype))
            *datum = of_dtype(dtype);
        return datum->kind == DATUM_DTYPE;
    default: return true;
    }
}

static bool convert(Builder *b, const Parameter *parameter, Datum *datum)
{
    if (datum->kind == DATUM_NONE && parameter->optional)
        return true;
    if (!parameter->is_list)
        return convert_item(parameter->type, datum);
    bool is_list = datum->kind == DATUM_LIST;
    if (!is_list && !parameter->length)
        return false;

    bool repeats = parameter->length && (!is_list || datum->count == 1);
    int count = repeats ? parameter->length : datum->count;
    Datum *items = NEW_ARRAY(b->arena, Datum, count);
    for (int i = 0; i < count; i++) {
        items[i] = is_list ? datum->items[repeats ? 0 : i] : *datum;
        if (!(items[i].kind == DATUM_NONE && parameter->optional_items) && !convert_item(parameter->type, &items[i]))
            return false;
    }
    *datum = (Datum){DATUM_LIST, .name = datum->name, .items = items, .count = count};
    return true;
}

static const char *bind_one(Decomposer *decomposer, const Parameter *parameter, Datum *datum)
{
    Arena *arena = decomposer->b->arena;
    if (parameter->type != TYPE_STRING && parameter->type != TYPE_DTYPE) {
        const char *unknown = resolve_words(decomposer, datum);
        if (unknown)
            return arena_format(arena, "unknown name '%s' in argument '%s'", unknown, parameter->name);
    }
    datum->keyword = NULL;
    if (convert(decomposer->b, parameter, datum))
        return NULL;
    return arena_format(arena, "argument '%s' must be %s%s, got %s", parameter->name,
                        parameter->is_list ? "a list of " : "", type_phrases[parameter->type][parameter->is_list],
                        datum_string(arena, *datum));
}

/* The parameter that takes the argument at this position; -1 if none does. */
static int find_parameter(const Schema *schema, const char *keyword, int position)
{
    int gatherer = -1;
    for (int i = 0; i < schema->parameters.count; i++) {
        const Parameter *parameter = &schema->parameters.items[i];
        if (parameter->gathers)
            gatherer = i;
        else if (keyword ? !strcmp(keyword, parameter->name) : i == position && !parameter->keyword_only)
            return i;
    }
    return gatherer;
}

static const char *gather(Decomposer *decomposer, Datum argument, Datum *items, Datum *list)
{
    const char *keyword = argument.keyword, *unknown = resolve_words(decomposer, &argument);
    items[list->count++] = with_keyword(keyword, argument);
    return unknown ? arena_format(decomposer->b->arena, "unknown name '%s'", unknown) : NULL;
}

const char *bind_arguments(Decomposer *decomposer, const Schema *schema, const Datum *arguments, int count,
                           Datum *bound)
{
    Builder *b = decomposer->b;
    const Parameter *parameters = schema->parameters.items;
    uint64_t given = 0;
    Datum *gathered = NULL;
    for (int i = 0; i < schema->parameters.count; i++) {
        if (parameters[i].gathers) {
            gathered = NEW_ARRAY(b->arena, Datum, count);
            bound[i] = (Datum){DATUM_LIST, .items = gathered};
            given |= (uint64_t)1 << i;
        }
    }

    const char *problem = NULL;
    for (int i = 0; i < count && !problem; i++) {
        const char *keyword = arguments[i].keyword;
        int place = find_parameter(schema, keyword, i);
        if (place < 0 && keyword)
            return arena_format(b->arena, "unknown keyword '%s'", keyword);
        if (place < 0)
            return arena_format(b->arena, "too many arguments: it takes at most %d by position", i);
        if (gathered && parameters[place].gathers) {
            problem = gather(decomposer, arguments[i], gathered, &bound[place]);
            continue;
        }
        if (given >> place & 1)
            return arena_format(b->arena, "argument '%s' is given twice", parameters[place].name);
        given |= (uint64_t)1 << place;
        bound[place] = arguments[i];
        problem = bind_one(decomposer, &parameters[place], &bound[place]);
    }

    for (int i = 0; i < schema->parameters.count && !problem; i++) {
        if (given >> i & 1)
            continue;
        if (!parameters[i].fallback)
            return arena_format(b->arena, "argument '%s' is missing", parameters[i].name);
        bound[i] = parameter_default(b, &parameters[i]);
        problem = bind_one(decomposer, &parameters[i], &bound[i]);
    }
    return problem;
}
