/* Parses the JSON entries of a .pt2 archive. */
#include <string.h>

#include "ir/formats/pt2/reader.h"

/* A parsed value takes about 100 bytes, however short its text. */
enum { MAXIMUM_VALUES = 50000000 };

/* No fewer than there are, since marks in strings count too. */
static size_t estimate_values(Bytes json)
{
    size_t count = 0;
    for (size_t place = 0; place < json.length; place++)
        count += json.bytes[place] == ',' || json.bytes[place] == '[' || json.bytes[place] == '{';
    return count;
}

/* PyTorch 2.6 writes Infinity and NaN bare, which is not JSON; later releases quote them. */
static Bytes quote_non_finite(Arena *arena, Bytes json)
{
    static const char *const words[] = {"Infinity", "-Infinity", "NaN"};
    Text text = {arena};
    size_t copied = 0;
    bool in_string = false;
    for (size_t place = 0; place < json.length; place++) {
        in_string ^= json.bytes[place] == '"';
        place += in_string && json.bytes[place] == '\\';
        for (int k = 0; k < COUNT_OF(words) && !in_string; k++) {
            size_t length = strlen(words[k]);
            if (json.bytes[place] != (unsigned char)*words[k] || length > json.length - place ||
                memcmp(json.bytes + place, words[k], length) != 0)
                continue;
            text_append_bytes(&text, json.bytes + copied, place - copied);
            text_append_quoted(&text, words[k]);
            copied = place + length;
            place = copied - 1;
        }
    }
    text_append_bytes(&text, json.bytes + copied, json.length - copied);
    return (Bytes){(const unsigned char *)text_string(&text), text.length};
}

/* PyTorch writes none, and parsers disagree on which of the two values counts. */
static const char *find_repeated_key(Arena *arena, const Tree *tree)
{
    enum { FEW_KEYS = 16 };
    if (tree->kind != TREE_MAP && tree->kind != TREE_LIST)
        return NULL;
    Map index = tree->children.count > FEW_KEYS ? tree_index(arena, tree) : (Map){0};
    FOR_EACH (child, tree->children) {
        if (tree->kind == TREE_MAP &&
            (index.count ? map_find_string(&index, child->key) : tree_find(tree, child->key)) != child)
            return child->key;
        const char *key = find_repeated_key(arena, child);
        if (key)
            return key;
    }
    return NULL;
}

const Tree *pt2_read_json(Pt2Reader *reader, const char *name)
{
    Bytes text;
    if (!pt2_read_entry(reader, name, ZIP_DOCUMENT, &text))
        return NULL;
    if (text.length > MAXIMUM_VALUES && estimate_values(text) > MAXIMUM_VALUES) {
        pt2_refuse(reader, "the archive's entry '%s' has more than %d values", name, MAXIMUM_VALUES);
        return NULL;
    }
    if (reader->layout == ARCHIVE_FLAT)
        text = quote_non_finite(reader->scratch, text);
    const char *problem;
    const Tree *tree = json_parse(reader->scratch, text, &problem);
    const char *repeated = tree ? find_repeated_key(reader->scratch, tree) : NULL;
    if (!tree)
        pt2_refuse(reader, "the archive's entry '%s' is not valid JSON: %s", name, problem);
    else if (repeated)
        pt2_refuse(reader, "the archive's entry '%s' repeats the key '%s'", name, repeated);
    return reader->failed ? NULL : tree;
}
