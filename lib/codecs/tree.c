#include "lib/codecs/tree.h"

#include <string.h>

#include "lib/base/quoting.h"

const Tree *tree_find(const Tree *map, const char *key)
{
    if (!tree_is(map, TREE_MAP))
        return NULL;
    FOR_EACH (child, map->children)
        if (*child->key == *key && !strcmp(child->key, key))
            return child;
    return NULL;
}

const char *tree_text(const Tree *scalar)
{
    return tree_is(scalar, TREE_STRING) || tree_is(scalar, TREE_PLAIN) ? scalar->text : NULL;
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

Map tree_index(Arena *arena, const Tree *map)
{
    Map index = {0};
    if (tree_is(map, TREE_MAP))
        FOR_EACH (child, map->children)
            *map_slot_string(arena, &index, child->key) = child;
    return index;
}

void tree_add(TreeBuilder *builder, Tree tree)
{
    PUSH(builder->arena, builder->pending, tree);
}

bool tree_open(TreeBuilder *builder, Tree container)
{
    PUSH(builder->arena, builder->open, builder->pending.count);
    tree_add(builder, container);
    return builder->open.count <= MAXIMUM_TREE_DEPTH;
}

Tree *tree_close(TreeBuilder *builder)
{
    int place = builder->open.items[--builder->open.count], count = builder->pending.count - place - 1;
    Tree *container = &builder->pending.items[place];
    container->children = (TreeList){COPY_ARRAY(builder->arena, Tree, container + 1, count), count, count};
    builder->pending.count = place + 1;
    return container;
}

/* YAML forbids these code points in a file, or takes them for line breaks. 0 for any other. */
static unsigned awkward_code_point(const unsigned char *bytes, int *length)
{
    *length = 1;
    if (bytes[0] < 0x20 || bytes[0] == 0x7f)
        return bytes[0];
    if (bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] < 0xa0) {
        *length = 2;
        return bytes[1];
    }
    if ((bytes[0] & 0xf0) != 0xe0 || !bytes[1] || !bytes[2])
        return 0;
    unsigned point = (bytes[0] & 0xfU) << 12 | (bytes[1] & 0x3fU) << 6 | (bytes[2] & 0x3fU);
    if (point != 0x2028 && point != 0x2029 && point != 0xfeff && point < 0xfffe)
        return 0;
    *length = 3;
    return point;
}

void text_append_quoted(Text *text, const char *string)
{
    text_append(text, "\"");
    int length;
    for (const char *next = as_utf8(text->arena, string); *next; next += length) {
        unsigned point = awkward_code_point((const unsigned char *)next, &length);
        if (*next == '"' || *next == '\\')
            text_format(text, "\\%c", *next);
        else if (*next == '\n')
            text_append(text, "\\n");
        else if (point)
            text_format(text, "\\u%04x", point);
        else
            text_append_bytes(text, next, 1);
    }
    text_append(text, "\"");
}
