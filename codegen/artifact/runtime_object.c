/* The runtime as one object. fxc carries that for its own architecture; for another, the cross compiler makes it from
 * the sources, once, and the cache keeps it. */
#include "codegen/artifact/embedded.h"

struct RuntimeObject {
    Package *package;
    Workspace *workspace; /* NULL unless it is being compiled */
    StringList objects;
    Digest key;
    Bytes contents;
};

/* A workspace is flat, so the public headers lie beside the rest. */
static Bytes flattened(Arena *arena, Bytes source)
{
    static const char line[] = "#include \"include/";
    Text text = {arena};
    const unsigned char *rest = source.bytes, *end = rest + source.length;
    for (const unsigned char *found; (found = memmem(rest, (size_t)(end - rest), line, strlen(line)));) {
        text_append_bytes(&text, rest, (size_t)(found - rest));
        text_append(&text, "#include \"");
        rest = found + strlen(line);
    }
    text_append_bytes(&text, rest, (size_t)(end - rest));
    return text_bytes(&text);
}

static bool add_sources(RuntimeObject *runtime, TaskList *tasks)
{
    Arena *arena = runtime->package->arena;
    for (const NamedFile *file = embedded_sources; file->name; file++) {
        const char *name = path_base_name(file->name);
        if (!workspace_write(runtime->workspace, name, flattened(arena, file->contents)))
            return false;
        if (strcmp(strrchr(name, '.'), ".c") != 0)
            continue;
        PUSH(arena, runtime->objects, path_with_extension(arena, name, ".o"));
        workspace_add_object(runtime->workspace, arena_format(arena, "-std=c11 -O2 -fvisibility=hidden %s", name),
                             LAST(runtime->objects), tasks);
    }
    return true;
}

RuntimeObject *runtime_object_begin(Package *package, TaskList *tasks)
{
    const Artifact *artifact = package->artifact;
    RuntimeObject *runtime = COPY_ARRAY(package->arena, RuntimeObject, &(RuntimeObject){package}, 1);
    if (!artifact->cross) {
        runtime->contents = embedded_object.contents;
        return runtime;
    }
    runtime->key = digest_string(artifact->cross->digest, digest_text(digest_of_compiler()).text);
    if (artifact->cache && cache_find(artifact->cache, package->arena, runtime->key, &runtime->contents) == CACHE_FOUND)
        return runtime;
    runtime->workspace = workspace_create(package);
    return runtime->workspace && add_sources(runtime, tasks) ? runtime : NULL;
}

bool runtime_object_end(RuntimeObject *runtime, Bytes *object)
{
    Package *package = runtime->package;
    if (runtime->workspace) {
        arguments_add(package->arena, &runtime->objects, "-r -nostdlib");
        if (!workspace_compile(runtime->workspace, runtime->objects, &runtime->contents))
            return false;
        if (package->artifact->cache)
            cache_store(package->artifact->cache, runtime->key, runtime->contents);
    }
    *object = without_c23_calls(package->arena, runtime->contents);
    return true;
}
