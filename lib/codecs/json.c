/* JSON to a Tree, through yajl's callbacks. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "lib/codecs/encoding.h"
#include "lib/codecs/tree.h"

typedef struct {
    TreeBuilder builder;
    const char *key, *problem;
} JsonParser;

static int add(JsonParser *parser, Tree tree)
{
    tree.key = parser->key;
    parser->key = NULL;
    if (tree.kind != TREE_LIST && tree.kind != TREE_MAP)
        tree_add(&parser->builder, tree);
    else if (!tree_open(&parser->builder, tree))
        parser->problem = arena_format(parser->builder.arena, "it nests more than %d levels deep", MAXIMUM_TREE_DEPTH);
    return !parser->problem;
}

static int on_null(void *parser)
{
    return add(parser, (Tree){TREE_NULL});
}

static int on_bool(void *parser, int value)
{
    return add(parser, (Tree){TREE_BOOL, .integer = value != 0});
}

/* An integer beyond 64 bits becomes a real, which no reader takes where it wants an integer. */
static int on_number(void *context, const char *digits, size_t length)
{
    JsonParser *parser = context;
    char buffer[32] = {0}, *end;
    const char *text = length < sizeof buffer ? memcpy(buffer, digits, length)
                                              : arena_substring(parser->builder.arena, digits, length);
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    if (!*end && !errno)
        return add(parser, (Tree){TREE_INTEGER, .integer = integer});
    return add(parser, (Tree){TREE_REAL, .real = strtod(text, NULL)});
}

static const char *copy_string(JsonParser *parser, const unsigned char *bytes, size_t length)
{
    if (memchr(bytes, 0, length))
        parser->problem = "a string holds a zero byte";
    return arena_substring(parser->builder.arena, (const char *)bytes, length);
}

static int on_string(void *parser, const unsigned char *bytes, size_t length)
{
    return add(parser, (Tree){TREE_STRING, .text = copy_string(parser, bytes, length)});
}

static int on_key(void *context, const unsigned char *bytes, size_t length)
{
    JsonParser *parser = context;
    parser->key = copy_string(parser, bytes, length);
    return !parser->problem;
}

static int on_map(void *parser)
{
    return add(parser, (Tree){TREE_MAP});
}

static int on_list(void *parser)
{
    return add(parser, (Tree){TREE_LIST});
}

static int on_end(void *context)
{
    JsonParser *parser = context;
    tree_close(&parser->builder);
    return 1;
}

static const char *describe_error(Arena *arena, yajl_handle handle, size_t place)
{
    char *message = (char *)yajl_get_error(handle, 0, NULL, 0);
    const char *problem = arena_format(arena, "at byte %zu, %.*s", place, (int)strcspn(message, "\n"), message);
    yajl_free_error(handle, (unsigned char *)message);
    return problem;
}

const Tree *json_parse(Arena *arena, Bytes text, const char **problem)
{
    static const yajl_callbacks callbacks = {on_null, on_bool, NULL,   NULL,    on_number, on_string,
                                             on_map,  on_key,  on_end, on_list, on_end};
    if (text.length > MAXIMUM_TEXT_BYTES) {
        *problem = "it is larger than 1 GiB";
        return NULL;
    }
    JsonParser parser = {{arena}};
    yajl_handle handle = yajl_alloc(&callbacks, NULL, &parser);
    REQUIRE(handle);
    if (yajl_parse(handle, text.bytes, text.length) != yajl_status_ok) {
        if (!parser.problem)
            parser.problem = describe_error(arena, handle, yajl_get_bytes_consumed(handle));
    } else if (yajl_complete_parse(handle) != yajl_status_ok || !parser.builder.pending.count) {
        parser.problem = "it ends too early";
    }
    yajl_free(handle);
    *problem = parser.problem;
    return parser.problem ? NULL : parser.builder.pending.items;
}
