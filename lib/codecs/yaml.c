/* YAML to a Tree, through libyaml's events. */
#include <string.h>
#include <yaml.h>

#include "lib/codecs/encoding.h"
#include "lib/codecs/tree.h"

/* A tree's size counts its nodes, and one more for every 16 bytes of text. */
enum { MAXIMUM_ALIAS_EXPANSION = 4000000 };
/* Each level of `<<: {<<: ...}` copies all the entries again, with no alias to count. */
enum { MAXIMUM_MERGE_DEPTH = 16 };
enum { MAXIMUM_TAG_DIRECTIVE_BYTES = 4096 };

typedef struct {
    Tree tree;
    int64_t size;
    int height;
} Subtree;

typedef struct {
    const char *anchor;
    int64_t size;
    int height, merge_depth;
} OpenContainer;

typedef struct {
    Arena *arena, *texts;
    const char *path;
    Diagnostics *diagnostics;
    TreeBuilder builder;
    LIST(OpenContainer) open;
    Map anchors;     /* to Subtree */
    const char *key; /* read, and waiting for its value */
    bool key_is_plain;
    int key_line, documents;
    int64_t expansion;
} YamlParser;

static Location at(const YamlParser *parser, int line)
{
    return (Location){parser->path, line};
}

static bool wants_key(const YamlParser *parser)
{
    const TreeBuilder *builder = &parser->builder;
    return !parser->key && builder->open.count && builder->pending.items[LAST(builder->open)].kind == TREE_MAP;
}

static Tree with_key(YamlParser *parser, Tree tree)
{
    tree.key = parser->key;
    tree.has_plain_key = parser->key && parser->key_is_plain;
    if (parser->key)
        tree.line = parser->key_line;
    parser->key = NULL;
    return tree;
}

static void account(YamlParser *parser, Subtree finished, const char *anchor)
{
    if (anchor)
        *map_slot_string(parser->arena, &parser->anchors, anchor) = COPY_ARRAY(parser->arena, Subtree, &finished, 1);
    if (!parser->open.count)
        return;
    OpenContainer *parent = &LAST(parser->open);
    parent->size += finished.size;
    if (parent->height <= finished.height)
        parent->height = finished.height + 1;
}

static bool add(YamlParser *parser, Subtree finished, const char *anchor)
{
    account(parser, finished, anchor);
    if (!wants_key(parser)) {
        tree_add(&parser->builder, with_key(parser, finished.tree));
        return true;
    }
    parser->key = tree_text(&finished.tree);
    parser->key_is_plain = finished.tree.kind == TREE_PLAIN;
    parser->key_line = finished.tree.line;
    return parser->key || refuse(parser->diagnostics, at(parser, finished.tree.line), "a key must be text");
}

static bool refuse_depth(YamlParser *parser, int line)
{
    return refuse(parser->diagnostics, at(parser, line), "nested more than %d levels deep", MAXIMUM_TREE_DEPTH);
}

static bool on_scalar(YamlParser *parser, const yaml_event_t *event, int line)
{
    const char *tag = (const char *)event->data.scalar.tag, *value = (const char *)event->data.scalar.value;
    size_t length = event->data.scalar.length;
    if (tag && strcmp(tag, YAML_STR_TAG) != 0)
        return refuse(parser->diagnostics, at(parser, line), "the tag '%s' means nothing here", tag);
    if (memchr(value, 0, length))
        return refuse(parser->diagnostics, at(parser, line), "a string holds a zero byte");
    bool plain = !tag && event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (plain && strstr(value, NO_BREAK_SPACE))
        return refuse(parser->diagnostics, at(parser, line), "'%s' holds a no-break space; use a plain one", value);
    Tree tree = {plain ? TREE_PLAIN : TREE_STRING, line, .text = arena_substring(parser->texts, value, length)};
    return add(parser, (Subtree){tree, 1 + (int64_t)length / 16}, (const char *)event->data.scalar.anchor);
}

static bool on_alias(YamlParser *parser, const char *anchor, int line)
{
    const Subtree *found = map_find_string(&parser->anchors, anchor);
    if (!found)
        return refuse(parser->diagnostics, at(parser, line), "the alias '*%s' has no finished anchor before it",
                      anchor);
    parser->expansion += found->size;
    if (parser->expansion > MAXIMUM_ALIAS_EXPANSION)
        return refuse(parser->diagnostics, at(parser, line), "aliases expand to more than %d items",
                      MAXIMUM_ALIAS_EXPANSION);
    if (parser->open.count + found->height > MAXIMUM_TREE_DEPTH)
        return refuse_depth(parser, line);
    Subtree copy = *found;
    copy.tree.line = line;
    return add(parser, copy, NULL);
}

static bool on_open(YamlParser *parser, TreeKind kind, const yaml_char_t *anchor, int line)
{
    if (wants_key(parser))
        return refuse(parser->diagnostics, at(parser, line),
                      "a key must be text (inside { }, a type such as \"f32[2, 3]\" needs quotes)");
    const char *name = anchor ? arena_string(parser->arena, (const char *)anchor) : NULL;
    int merge_depth =
        (parser->open.count ? LAST(parser->open).merge_depth : 0) + (parser->key && !strcmp(parser->key, "<<"));
    if (merge_depth > MAXIMUM_MERGE_DEPTH)
        return refuse(parser->diagnostics, at(parser, line), "'<<' is nested more than %d deep", MAXIMUM_MERGE_DEPTH);
    PUSH(parser->arena, parser->open, (OpenContainer){name, 1, 1, merge_depth});
    return tree_open(&parser->builder, with_key(parser, (Tree){kind, line})) || refuse_depth(parser, line);
}

/* `<<: *other` brings in the entries whose keys the map does not have yet. */
static bool merge_into(YamlParser *parser, TreeList *entries, Map *seen, const Tree *source)
{
    if (source->kind != TREE_MAP)
        return refuse(parser->diagnostics, at(parser, source->line), "'<<' takes a mapping, or a list of them");
    FOR_EACH (entry, source->children) {
        void **slot = map_slot_string(parser->arena, seen, entry->key);
        if (!*slot)
            PUSH(parser->arena, *entries, *entry);
        *slot = entry;
    }
    return true;
}

static bool resolve_merge(YamlParser *parser, Tree *map, const Tree *merged)
{
    Map seen = tree_index(parser->arena, map);
    TreeList entries = {0};
    FOR_EACH (entry, map->children)
        if (entry != merged)
            PUSH(parser->arena, entries, *entry);
    bool several = merged->kind == TREE_LIST;
    for (int k = 0; k < (several ? merged->children.count : 1); k++)
        if (!merge_into(parser, &entries, &seen, several ? &merged->children.items[k] : merged))
            return false;
    map->children = entries;
    return true;
}

static bool finish_map(YamlParser *parser, Tree *map)
{
    enum { SEARCHED_DIRECTLY = 8 };
    bool indexed = map->children.count > SEARCHED_DIRECTLY;
    Map index = indexed ? tree_index(parser->arena, map) : (Map){0};
    FOR_EACH (entry, map->children) {
        const Tree *other = indexed ? map_find_string(&index, entry->key) : tree_find(map, entry->key);
        if (other != entry)
            return refuse(parser->diagnostics, at(parser, (other > entry ? other : entry)->line),
                          "the key '%s' is repeated; it is also on line %d", entry->key,
                          (other > entry ? entry : other)->line);
    }
    const Tree *merged = tree_find(map, "<<");
    return !merged || resolve_merge(parser, map, merged);
}

static bool on_close(YamlParser *parser)
{
    REQUIRE(parser->open.count > 0);
    Tree *tree = tree_close(&parser->builder);
    OpenContainer container = parser->open.items[--parser->open.count];
    if (tree->kind == TREE_MAP && !finish_map(parser, tree))
        return false;
    account(parser, (Subtree){*tree, container.size, container.height}, container.anchor);
    return true;
}

static bool on_event(YamlParser *parser, const yaml_event_t *event)
{
    int line = (int)event->start_mark.line + 1;
    if (event->type == YAML_DOCUMENT_END_EVENT)
        parser->documents++;
    bool empty = event->type == YAML_SCALAR_EVENT && !event->data.scalar.length;
    if (parser->documents && !empty && event->type >= YAML_ALIAS_EVENT)
        return refuse(parser->diagnostics, at(parser, line), "a second YAML document starts here; a file holds one");
    switch (event->type) {
    case YAML_SCALAR_EVENT: return on_scalar(parser, event, line);
    case YAML_ALIAS_EVENT: return on_alias(parser, (const char *)event->data.alias.anchor, line);
    case YAML_SEQUENCE_START_EVENT: return on_open(parser, TREE_LIST, event->data.sequence_start.anchor, line);
    case YAML_MAPPING_START_EVENT: return on_open(parser, TREE_MAP, event->data.mapping_start.anchor, line);
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT: return on_close(parser);
    default: return true;
    }
}

static bool is_indented_with_tab(Bytes text, int line)
{
    size_t k = 0;
    for (; line > 1 && k < text.length; k++)
        line -= text.bytes[k] == '\n';
    while (k < text.length && text.bytes[k] == ' ')
        k++;
    return k < text.length && text.bytes[k] == '\t';
}

static bool refuse_syntax(YamlParser *parser, const yaml_parser_t *state, Bytes text)
{
    const char *problem = state->problem ? state->problem : "out of memory";
    if (state->error == YAML_READER_ERROR)
        return refuse(parser->diagnostics, at(parser, line_of_offset(text, state->problem_offset)),
                      "%s; the file must be text in " ENCODINGS, problem);
    int line = (int)state->problem_mark.line + 1;
    if (state->error == YAML_SCANNER_ERROR && is_indented_with_tab(text, line))
        return refuse(parser->diagnostics, at(parser, line), "the line is indented with a tab; YAML takes only spaces");
    refuse(parser->diagnostics, at(parser, line), "not valid YAML: %s", problem);
    const unsigned char *space = memmem(text.bytes, text.length, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE));
    if (space)
        explain(parser->diagnostics, "hint: line %d holds a no-break space; use a plain one",
                line_of_offset(text, (size_t)(space - text.bytes)));
    if (memmem(text.bytes, text.length, "```", 3))
        explain(parser->diagnostics, "hint: remove the ``` lines of the Markdown code block");
    if (bytes_start_with(text, "//") || memmem(text.bytes, text.length, "\n//", 3))
        explain(parser->diagnostics, "hint: a comment starts with '#', not with '//'");
    if (state->context)
        explain(parser->diagnostics, "%s that starts on line %d", state->context, (int)state->context_mark.line + 1);
    if (state->context && strstr(state->context, "flow"))
        explain(parser->diagnostics, "hint: inside [ ] and { }, text with brackets or commas needs quotes");
    return false;
}

/* libyaml compares each %TAG line with all before it, and copies its prefix at every use, before any event comes. */
static bool check_tag_directives(YamlParser *parser, Bytes text)
{
    static const char line_ends[] = "\n\r\x85\xa8\xa9"; /* the last bytes of YAML's line breaks */
    const unsigned char *end = text.bytes + text.length, *next = text.bytes;
    for (int total = 0; next < end && (next = memmem(next, (size_t)(end - next), "%TAG", 4));) {
        bool starts_line = next == text.bytes || memchr(line_ends, next[-1], sizeof line_ends - 1);
        for (next++; starts_line && next < end && *next != '\n' && *next != '\r'; next++)
            if (++total > MAXIMUM_TAG_DIRECTIVE_BYTES)
                return refuse(parser->diagnostics, at(parser, line_of_offset(text, (size_t)(next - text.bytes))),
                              "the %%TAG lines are longer than %d bytes", MAXIMUM_TAG_DIRECTIVE_BYTES);
    }
    return true;
}

static const Tree *parse(Arena *arena, Arena *texts, Bytes file, const char *path, const Tree *if_empty,
                         Diagnostics *diagnostics)
{
    YamlParser parser = {arena, texts, path, diagnostics, {arena}};
    Bytes text;
    if (!decode_text(arena, file, path, &text, diagnostics) || !check_tag_directives(&parser, text))
        return NULL;
    yaml_parser_t state;
    REQUIRE(yaml_parser_initialize(&state));
    yaml_parser_set_input_string(&state, text.bytes, text.length);
    bool good = true;
    for (bool more = true; more && good;) {
        yaml_event_t event;
        good = yaml_parser_parse(&state, &event) ? on_event(&parser, &event) : refuse_syntax(&parser, &state, text);
        more = event.type != YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&state);
    if (good && !parser.builder.pending.count && !if_empty)
        good = refuse(diagnostics, at(&parser, 0), "the file is empty, or holds only comments");
    return !good ? NULL : parser.builder.pending.count ? parser.builder.pending.items : if_empty;
}

const Tree *yaml_parse_apart(Arena *arena, Arena *texts, Bytes file, const char *path, Diagnostics *diagnostics)
{
    return parse(arena, texts, file, path, NULL, diagnostics);
}

const Tree *yaml_parse_or_null(Arena *arena, Bytes file, const char *path, Diagnostics *diagnostics)
{
    static const Tree nothing = {TREE_NULL};
    return parse(arena, arena, file, path, &nothing, diagnostics);
}

const Tree *yaml_parse(Arena *arena, Bytes file, const char *path, Diagnostics *diagnostics)
{
    return yaml_parse_apart(arena, arena, file, path, diagnostics);
}
