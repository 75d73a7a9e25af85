#include "lib/base/confinement.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Of as much of the path as exists. The rest cannot lead elsewhere, since it has no `..`. */
static bool resolve_start(Arena *arena, const char *path, char resolved[PATH_MAX])
{
    char *start = arena_format(arena, "%s%s", *path == '/' ? "/." : "./", path);
    while (!realpath(start, resolved)) {
        char *slash = strrchr(start, '/');
        if (errno != ENOENT || !slash || !strcmp(slash, "/.."))
            return false;
        *slash = 0;
    }
    return true;
}

bool path_is_below(Arena *arena, const char *path, const char *folder)
{
    char inner[PATH_MAX], outer[PATH_MAX];
    if (!resolve_start(arena, path, inner) || !realpath(folder, outer))
        return false;
    size_t length = strcmp(outer, "/") ? strlen(outer) : 0;
    return !strncmp(inner, outer, length) && (!inner[length] || inner[length] == '/');
}

bool confinement_check(Confinement confinement, const char *path, Location named_at, Diagnostics *diagnostics)
{
    Arena *arena = diagnostics->text.arena;
    struct stat status;
    if (stat(path, &status)) /* reading it will fail, and say why */
        return true;
    FOR_EACH (folder, confinement.granted)
        if (path_is_below(arena, path, *folder))
            return true;
    const char *named = confinement.named_file;
    char real[PATH_MAX]; /* a link to an open descriptor may have none */
    if (!realpath(path, real) ||
        !(path_is_below(arena, real, ".") || (named && path_is_below(arena, real, path_beside(arena, named, ".")))))
        return refuse(diagnostics, named_at, "%s leads outside %sthe current folder", path,
                      named ? arena_format(arena, "the folder of %s and ", named) : "");
    return S_ISREG(status.st_mode) || refuse(diagnostics, named_at, "%s is not a regular file", path);
}
