#include "lib/codecs/safetensors_header.h"

#include <ctype.h>

#include "lib/codecs/json_writer.h"

static void put_entry(yajl_gen json, const SafetensorsEntry *entry)
{
    char dtype[16] = {0};
    for (size_t k = 0; entry->dtype[k] && k + 1 < sizeof dtype; k++)
        dtype[k] = (char)toupper(entry->dtype[k]);
    json_put(json, entry->name);
    yajl_gen_map_open(json);
    json_put_string(json, "dtype", dtype);
    json_open_array(json, "shape");
    for (int d = 0; d < entry->rank; d++)
        yajl_gen_integer(json, entry->sizes[d]);
    yajl_gen_array_close(json);
    json_open_array(json, "data_offsets");
    yajl_gen_integer(json, (long long)entry->offset);
    yajl_gen_integer(json, (long long)entry->offset + (long long)entry->bytes);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
}

Bytes safetensors_header(Arena *arena, StringList metadata, const SafetensorsEntry *entries, int count)
{
    Text text = {arena};
    uint64_t length = 0;
    text_append_bytes(&text, &length, sizeof length);
    yajl_gen json = json_write_to(&text);
    yajl_gen_map_open(json);
    if (metadata.count) {
        json_put(json, "__metadata__");
        yajl_gen_map_open(json);
        FOR_EACH (word, metadata)
            json_put(json, *word);
        yajl_gen_map_close(json);
    }
    for (int k = 0; k < count; k++)
        put_entry(json, &entries[k]);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
    while (text.length % SAFETENSORS_ALIGNMENT)
        text_append(&text, " ");
    length = text.length - sizeof length;
    memcpy(text.bytes, &length, sizeof length);
    return text_bytes(&text);
}
