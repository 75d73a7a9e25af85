#include "cmd/library/description.h"

const Tree *library_description(Arena *arena, const Library *library, Diagnostics *diagnostics)
{
    const char *text = library->api->describe(), *problem;
    const Tree *description = json_parse(arena, string_bytes(text), &problem);
    if (!description)
        refuse(diagnostics, (Location){library->path}, "the library's description is damaged: %s", problem);
    return description;
}

const char *string_member(const Tree *object, const char *key)
{
    const char *text = tree_text(tree_find(object, key));
    return text ? text : "";
}

int64_t integer_member(const Tree *object, const char *key)
{
    const Tree *value = tree_find(object, key);
    return tree_is(value, TREE_INTEGER) || tree_is(value, TREE_BOOL) ? value->integer : 0;
}

TreeList array_member(const Tree *object, const char *key)
{
    const Tree *value = tree_find(object, key);
    return tree_is(value, TREE_LIST) ? value->children : (TreeList){0};
}
