#include <string.h>

#include "lib/base/file.h"

const char *path_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_beside(Arena *arena, const char *path, const char *name)
{
    return name[0] == '/' ? name : arena_format(arena, "%.*s%s", (int)(path_base_name(path) - path), path, name);
}

const char *path_with_extension(Arena *arena, const char *path, const char *extension)
{
    const char *name = path_base_name(path), *dot = strrchr(name, '.');
    size_t stem = dot && dot != name ? (size_t)(dot - path) : strlen(path);
    return arena_format(arena, "%.*s%s", (int)stem, path, extension);
}
