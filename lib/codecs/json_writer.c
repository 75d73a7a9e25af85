#include "lib/codecs/json_writer.h"

#include "lib/base/diagnostics.h"
#include "lib/base/quoting.h"

static void append_to_text(void *text, const char *bytes, size_t length)
{
    text_append_bytes(text, bytes, length);
}

yajl_gen json_write_to(Text *text)
{
    yajl_gen json = yajl_gen_alloc(NULL);
    REQUIRE(json);
    yajl_gen_config(json, yajl_gen_print_callback, append_to_text, text);
    return json;
}

void json_put(yajl_gen json, const char *string)
{
    if (!string) {
        yajl_gen_null(json);
    } else if (is_utf8(string)) {
        yajl_gen_string(json, (const unsigned char *)string, strlen(string));
    } else {
        Arena *arena = arena_create();
        json_put(json, as_utf8(arena, string));
        arena_destroy(arena);
    }
}

void json_put_verbatim(yajl_gen json, Bytes value)
{
    yajl_gen_number(json, (const char *)value.bytes, value.length); /* which copies its text unseen */
}

void json_put_string(yajl_gen json, const char *key, const char *value)
{
    json_put(json, key);
    json_put(json, value);
}

void json_put_integer(yajl_gen json, const char *key, long long value)
{
    json_put(json, key);
    yajl_gen_integer(json, value);
}

void json_open_array(yajl_gen json, const char *key)
{
    json_put(json, key);
    yajl_gen_array_open(json);
}
