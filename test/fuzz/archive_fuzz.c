/* A .pt2 archive. An input that starts with "PK" is one. Any other lists its entries, each after a line "==> NAME",
 * so that no checksum, length or compression stands between a mutation and the JSON. */
#include "test/fuzz/pt2_checks.h"

#define HEADING "\n==> "

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static Bytes zip_entries(Arena *arena, const char *next, const char *end)
{
    ZipBuilder builder = {{arena}, {arena}};
    for (next = memmem(next, (size_t)(end - next), HEADING, strlen(HEADING)); next;) {
        const char *name = next + strlen(HEADING), *name_end = memchr(name, '\n', (size_t)(end - name));
        if (!name_end)
            break;
        const char *contents = name_end + 1;
        next = memmem(contents, (size_t)(end - contents), HEADING, strlen(HEADING));
        zip_builder_add(&builder, arena_substring(arena, name, (size_t)(name_end - name)), contents,
                        (size_t)((next ? next : end) - contents));
    }
    return zip_builder_finish(&builder);
}

static void check_every_model(Arena *arena, Bytes file)
{
    Diagnostics diagnostics = {{arena}};
    ModelList models = {0};
    bool read = pt2_read_several(arena, "model.pt2", file, (StringList){0}, 1, &models, &diagnostics);
    REQUIRE(diagnostics.status == (read ? STATUS_DONE : STATUS_REFUSED) && (!read || models.count));
    Text seen = {arena};
    for (int i = 0; read && i < models.count; i++) {
        text_append(&seen, models.items[i]->name);
        touch_graph(&seen, &models.items[i]->graph);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    Arena *arena = arena_create();
    const char *text = (const char *)data;
    Bytes file = memcmp(text, "PK", 2) ? zip_entries(arena, text, text + size) : (Bytes){data, size};
    check_archive(arena, file, *text == '!' ? "model" : NULL);
    check_every_model(arena, file);
    arena_destroy(arena);
    return 0;
}
