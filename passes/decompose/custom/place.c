/* Says which of a call's arguments each parameter gets. No schema is at hand, so whatever would need a guess is
 * refused. */
#include <math.h>
#include <string.h>

#include "passes/decompose/custom/custom.h"

/* An argument that is no list, or an item of one. */
typedef struct {
    Datum datum;
    const char *keyword; /* the whole argument's */
    int list_length;     /* for the first item of a list; otherwise 0 */
    bool is_default;     /* passing the argument is the same as leaving it out */
} Item;

typedef LIST(Item) ItemList;

typedef struct {
    Arena *arena;
    const CustomParameter *parameters;
    int count;
    bool is_body, needs_names;
    Datum *bound;
    bool *given;
} Placer;

bool is_same_constant(Datum a, Datum b)
{
    if (datum_is_integer(a) && datum_is_integer(b))
        return a.integer == b.integer;
    if (a.kind == DATUM_REAL && b.kind == DATUM_REAL)
        return !a.symbolic && !b.symbolic &&
               (isnan(a.real) ? isnan(b.real) : a.real == b.real && !signbit(a.real) == !signbit(b.real));
    if (a.kind == DATUM_REAL && datum_is_integer(b))
        return !a.symbolic && datum_equals(b, a.real);
    if (a.kind != b.kind)
        return false;
    if (a.kind == DATUM_LIST) {
        bool same = a.count == b.count;
        for (int k = 0; same && k < a.count; k++)
            same = is_same_constant(a.items[k], b.items[k]);
        return same;
    }
    return a.kind == DATUM_NONE || (a.kind == DATUM_STRING && !strcmp(a.text, b.text)) ||
           (a.kind == DATUM_DTYPE && a.dtype == b.dtype);
}

/* As in `int[2] stride=1`, one number may stand for all the items of a list. */
static bool has_value(Datum argument, Datum value)
{
    if (argument.kind != DATUM_LIST || !argument.count || !datum_is_number(value))
        return is_same_constant(value, argument) || is_same_constant(argument, value);
    bool same = true;
    for (int k = 0; k < argument.count; k++)
        same &= is_same_constant(value, argument.items[k]);
    return same;
}

static bool is_default(DatumList defaults, Datum argument)
{
    FOR_EACH (value, defaults)
        if (argument.keyword && !strcmp(value->keyword, argument.keyword))
            return has_value(argument, *value);
    return false;
}

static void flatten(Arena *arena, Item item, ItemList *flat)
{
    Datum list = item.datum;
    if (list.kind != DATUM_LIST) {
        PUSH(arena, *flat, item);
        return;
    }
    for (int k = 0; k < list.count; k++) {
        item.datum = list.items[k];
        item.list_length = k ? 0 : list.count;
        flatten(arena, item, flat);
    }
}

static int parameter_named(const Placer *placer, const char *name)
{
    for (int k = 0; name && k < placer->count; k++)
        if (!strcmp(placer->parameters[k].name, name))
            return k;
    return -1;
}

/* A body takes a number in a 0-d tensor only while it has more tensor inputs left than the call has tensors. */
static bool body_takes(const Placer *placer, int place, ItemList rest)
{
    const CustomParameter *parameters = placer->parameters;
    Datum datum = rest.items[0].datum;
    if (parameters[place].kind != TAKES_TENSOR)
        return parameters[place].kind == TAKES_CONSTANT || datum_is_integer(datum);
    int spare = 0;
    for (int k = place; k < placer->count; k++)
        spare += !placer->given[k] && parameters[k].kind == TAKES_TENSOR;
    FOR_EACH (later, rest)
        spare -= later->datum.kind == DATUM_TENSOR;
    return spare > 0 && datum_is_number(datum) && !parameters[place].type.shape.rank;
}

/* Export names the items of a list `dims` as `dims_0`, `dims_1` and so on. 0 if none starts at `place`. */
static int exported_length(const Placer *placer, int place)
{
    const char *first = placer->parameters[place].name, *number = strrchr(first, '_');
    int length = 0;
    while (number && place + length < placer->count &&
           !strcmp(placer->parameters[place + length].name,
                   arena_format(placer->arena, "%.*s_%d", (int)(number - first), first, length)))
        length++;
    return length;
}

/* With other lengths, one list's items would pass for the next argument. A plain tensor may follow a shorter list,
 * since `*tensors` gives such names too. */
static const char *check_list(const Placer *placer, int place, ItemList rest)
{
    int given = rest.items[0].list_length, wanted = given && placer->is_body ? exported_length(placer, place) : 0;
    if (!wanted || wanted == given)
        return NULL;
    if (given < wanted && given < rest.count && rest.items[given].datum.kind == DATUM_TENSOR &&
        !rest.items[given].list_length)
        return NULL;
    return arena_format(placer->arena, "the list that starts at '%s' has %d items, and the call's has %d",
                        placer->parameters[place].name, wanted, given);
}

/* A call may have left out the argument that the next parameter stands for, so a keyword cannot go by order. The items
 * of `*args` have nothing but their order. */
static bool is_misnamed(const Placer *placer, const CustomParameter *parameter, Item item)
{
    if (!item.keyword || item.datum.kind == DATUM_TENSOR)
        return false;
    if (parameter->value)
        return true;
    size_t length = strlen(item.keyword);
    bool is_item = !strncmp(parameter->name, item.keyword, length) && parameter->name[length] == '_';
    return placer->needs_names && !is_item && strncmp(parameter->name, "args_", strlen("args_")) != 0;
}

static const char *no_input_for(const Placer *placer, Item item)
{
    const char *hint =
        placer->is_body && item.datum.kind != DATUM_TENSOR
            ? "\n    hint: export the body with that argument too; in a .graph, give it an input such as "
              "'k: int', 'k: f64[]' or 'k: {constant: 2.5}'"
            : "";
    return arena_format(placer->arena, "it has no input for %s%s%s%s", item.keyword ? item.keyword : "",
                        item.keyword ? " = " : "", datum_string(placer->arena, item.datum), hint);
}

static const char *place_in_order(Placer *placer, ItemList items)
{
    const char *placed_number = NULL;
    bool skips_number = false;
    for (int k = 0, place = 0; k < items.count; k++) {
        Item item = items.items[k];
        ItemList rest = {items.items + k, items.count - k};
        bool is_tensor = item.datum.kind == DATUM_TENSOR;
        while (place < placer->count && placer->given[place])
            place++;
        bool has_place = place < placer->count && (is_tensor || !placer->is_body || body_takes(placer, place, rest));
        if (!has_place && placer->is_body && item.is_default) {
            skips_number |= datum_is_number(item.datum);
            continue;
        }
        if (!has_place)
            return no_input_for(placer, item);
        const CustomParameter *parameter = &placer->parameters[place];
        if (is_misnamed(placer, parameter, item))
            return arena_format(placer->arena, "it has no input named '%s'", item.keyword);
        const char *problem = check_list(placer, place, rest);
        if (problem)
            return problem;
        if (!is_tensor && parameter->kind != TAKES_CONSTANT)
            placed_number = parameter->name;
        placer->bound[place] = item.datum;
        placer->given[place] = true;
    }
    if (placed_number && skips_number)
        return arena_format(placer->arena,
                            "it has inputs for only some of the call's numbers, so which one is '%s' is unclear",
                            placed_number);
    return NULL;
}

static const char *fill_defaults(Builder *b, Placer *placer)
{
    for (int k = 0; k < placer->count; k++) {
        const CustomParameter *parameter = &placer->parameters[k];
        if (placer->given[k])
            continue;
        if (parameter->value)
            placer->bound[k] = literal_datum(decomposer_of(b), parameter->value);
        else if (parameter->kind != TAKES_CONSTANT)
            return arena_format(b->arena, "the call has no argument for '%s'", parameter->name);
        else
            return arena_format(b->arena,
                                "it was exported with %s for '%s', and the call leaves that at a default which no "
                                "archive records\n"
                                "    hint: export a body without that argument, or give 'defaults' in an op library",
                                datum_string(b->arena, literal_datum(decomposer_of(b), parameter->constant)),
                                parameter->name);
    }
    return NULL;
}

const char *place_arguments(Builder *b, const CustomOp *op, const CustomSignature *signature, CustomArguments call,
                            Datum *bound)
{
    int count = signature->parameters.count;
    Placer placer = {b->arena, signature->parameters.items, count, .bound = bound,
                     .given = NEW_ARRAY(b->arena, bool, count)};
    placer.is_body = op->kind == CUSTOM_BODY && signature == op->actual;
    /* A declaration lists the whole schema, and a call with keywords alone has had its defaults filled in. */
    placer.needs_names = !op->declared && call.given.count && !call.given.items[0].keyword;
    ItemList unplaced = {0};
    FOR_EACH (argument, call.given) {
        int place = argument->kind == DATUM_LIST ? -1 : parameter_named(&placer, argument->keyword);
        if (place < 0) {
            flatten(b->arena, (Item){*argument, argument->keyword, 0, is_default(call.defaults, *argument)}, &unplaced);
            continue;
        }
        bound[place] = *argument;
        placer.given[place] = true;
    }
    const char *problem = place_in_order(&placer, unplaced);
    return problem ? problem : fill_defaults(b, &placer);
}
