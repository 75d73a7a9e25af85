#include "codegen/custom/sources.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

Workspace *op_workspace(Arena *arena, const CustomOp *op, Diagnostics *diagnostics)
{
    Artifact *artifact = NEW(arena, Artifact);
    artifact->path = op->location.file;
    return workspace_create(COPY_ARRAY(arena, Package, &((Package){arena, diagnostics, artifact}), 1));
}

const char *op_file_path(Arena *arena, const CustomOp *op, const char *path, Diagnostics *diagnostics)
{
    char *found = realpath(path, NULL);
    const char *copy = found ? arena_string(arena, found) : NULL;
    if (!found)
        refuse(diagnostics, op->location, "%s: cannot open %s: %s", op->name, path, strerror(errno));
    free(found);
    return copy;
}

/* Clang pastes the path after -include into a line of C, so a file whose path would end that line is copied. */
bool include_source(Arena *arena, Workspace *workspace, const char *path, StringList *command, Diagnostics *diagnostics)
{
    PUSH(arena, *command, "-include");
    if (!strpbrk(path, "\"\r\n")) {
        PUSH(arena, *command, path);
        return true;
    }
    arguments_add(arena, command, "fxc_source.c -iquote");
    PUSH(arena, *command, path_beside(arena, path, "."));
    Bytes contents;
    if (!file_map(arena, path, &contents, diagnostics))
        return false;
    Text copy = {arena};
    text_format(&copy, "#line 1 %s\n", c_string(arena, path));
    text_append_bytes(&copy, contents.bytes, contents.length);
    return workspace_write(workspace, "fxc_source.c", text_bytes(&copy));
}
