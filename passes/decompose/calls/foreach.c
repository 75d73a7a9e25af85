/* The _foreach ops: another op, called once for each place in the lists. */
#include <string.h>

#include "passes/decompose/decomposer.h"

const char *foreach_element(Arena *arena, const char *op)
{
    static const char *const renamed[][2] = {
        {"norm", "linalg_vector_norm"}, {"powsum", "linalg__powsum"}, {"max", "max.default"},
        {"maximum", "clamp_min"},       {"maximum_", "clamp_min_"},   {"minimum", "clamp_max"},
        {"minimum_", "clamp_max_"},
    };
    const char *name = after_prefix(op, "aten._foreach_");
    for (int k = 0; name && k < COUNT_OF(renamed); k++)
        if (!strcmp(name, renamed[k][0]))
            return qualified_name(arena, renamed[k][1]);
    return name ? qualified_name(arena, name) : NULL;
}

/* The list ops name their parameters otherwise than the ops of their elements do, so those go by position. Gives the
 * place in that order, or -1 for a keyword that both have. */
static int order_of(const char *keyword)
{
    static const char *const places[] = {" self ", " tensor1 tensors1 ", " tensor2 ",
                                         " other scalar scalars value exponent weight weights src "};
    for (int place = 0; place < COUNT_OF(places); place++) {
        const char *found = *keyword ? strstr(places[place], keyword) : NULL;
        while (found && (found[-1] != ' ' || found[strlen(keyword)] != ' '))
            found = strstr(found + 1, keyword);
        if (found)
            return place;
    }
    return -1;
}

static Datum *in_order(Decomposer *decomposer, const Datum *arguments, int count)
{
    enum { BY_POSITION = -1, SHARED_KEYWORD = 4 };
    Datum *ordered = NEW_ARRAY(decomposer->b->arena, Datum, count);
    for (int place = BY_POSITION, next = 0; place <= SHARED_KEYWORD; place++) {
        for (const Datum *argument = arguments; argument < arguments + count; argument++) {
            int own = argument->keyword ? order_of(argument->keyword) : BY_POSITION;
            if ((argument->keyword && own < 0 ? SHARED_KEYWORD : own) != place)
                continue;
            Datum value = *argument, named;
            if (value.kind == DATUM_WORD && find_name(decomposer, value.text, &named))
                value = named;
            ordered[next++] = with_keyword(place == SHARED_KEYWORD ? argument->keyword : NULL, value);
        }
    }
    return ordered;
}

Datum dispatch_foreach(Decomposer *decomposer, const char *element, const Datum *arguments, int count)
{
    enum { FACTOR = 3 }; /* of addcmul and addcdiv, which may be a tensor with one for each place */
    Builder *b = decomposer->b;
    Datum *lists = in_order(decomposer, arguments, count);
    int length = -1;
    for (int i = 0; i < count; i++) {
        if (lists[i].kind == DATUM_LIST && length >= 0 && lists[i].count != length)
            fail(b, "its lists differ in length, %d and %d", length, lists[i].count);
        length = lists[i].kind == DATUM_LIST ? lists[i].count : length;
    }
    if (length < 0)
        fail(b, "needs a list of tensors");
    bool has_factor = after_prefix(element, "aten.addc") && count > FACTOR && !lists[FACTOR].keyword;
    Datum *results = NEW_ARRAY(b->arena, Datum, length), *own = NEW_ARRAY(b->arena, Datum, count);
    for (int k = 0; k < length; k++) {
        for (int i = 0; i < count; i++)
            own[i] = with_keyword(lists[i].keyword, lists[i].kind == DATUM_LIST ? lists[i].items[k] : lists[i]);
        if (has_factor && lists[FACTOR].kind == DATUM_TENSOR) {
            Datum factor = dispatch(decomposer, "aten.select", DATUMS(b, lists[FACTOR], 0, k), false);
            own[FACTOR] = dispatch(decomposer, "aten.item", &factor, 1, false);
        }
        if (has_factor)
            own[FACTOR].keyword = "value";
        if (count > 2 && (strstr(element, "_norm") || strstr(element, "_powsum")) && !own[2].keyword)
            own[2].keyword = "dtype";
        results[k] = dispatch(decomposer, element, own, count, false);
    }
    return of_list(b, results, length);
}
