/* A model as a C file with everything that it needs beside it, for a build that fxc takes no part in. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "codegen/artifact/artifact.h"
#include "codegen/artifact/embedded.h"
#include "lib/base/quoting.h"

#define RUNTIME_FOLDER "fxc_runtime"

static bool make_folder(Package *package, const char *name)
{
    const char *path = path_beside(package->arena, package->artifact->path, name);
    struct stat status;
    if (!lstat(path, &status) && S_ISLNK(status.st_mode))
        return refuse(package->diagnostics, (Location){path}, "this is a link, and fxc will not write through it");
    return !mkdir(path, 0777) || errno == EEXIST ||
           refuse(package->diagnostics, (Location){path}, "cannot make the folder: %s", strerror(errno));
}

static bool add_runtime(Package *package, OutputList *outputs)
{
    if (!make_folder(package, RUNTIME_FOLDER) || !make_folder(package, RUNTIME_FOLDER "/include"))
        return false;
    for (const NamedFile *file = embedded_sources; file->name; file++)
        if (!outputs_add_bytes(package, outputs, arena_format(package->arena, RUNTIME_FOLDER "/%s", file->name),
                               file->contents))
            return false;
    return true;
}

/* The CPU kernels of all variants become one object. `name` stays NULL if there are none. */
static bool add_kernels(Package *package, OutputList *outputs, const char **name)
{
    int objects = 0;
    for (int i = 0; i < package->artifact->variant_count; i++)
        objects += package->artifact->variants[i].objects.count;
    if (!objects)
        return true;
    Workspace *workspace = workspace_create(package);
    StringList arguments = {0};
    Bytes merged;
    arguments_add(package->arena, &arguments, "-r -nostdlib");
    *name = arena_format(package->arena, "%s.kernels.o", package->identifier);
    return workspace && workspace_write_kernels(workspace, (Map){0}, &arguments) &&
           workspace_compile(workspace, arguments, &merged) && outputs_add_bytes(package, outputs, *name, merged);
}

static const char *file_word(Arena *arena, const char *name)
{
    return as_shell_word(arena, as_operand(arena, name));
}

/* A line comment, since the command holds the characters that would open another inside a block. */
static void write_preface(const Package *package, const char *kernels, Text *text)
{
    Arena *arena = package->arena;
    text_format(text,
                "// The plan of the model \"%s\", written by fxc. " RUNTIME_FOLDER "/plan.h explains the tables.\n",
                package->identifier);
    text_append(text, "// Build it in this folder, where the assembler finds the files that it includes:\n//\n");
    text_format(text, "//     %s -O2 -shared -fPIC %s%s%s " RUNTIME_FOLDER "/*.c -o %s -lm -ldl -pthread",
                package->artifact->cross ? package->artifact->cross->architecture->compiler : "cc",
                file_word(arena, path_base_name(package->artifact->path)), kernels ? " " : "", kernels ? kernels : "",
                file_word(arena, companion_name(package, ".so")));
    FOR_EACH (library, package->artifact->libraries)
        text_format(text, " %s", as_shell_word(arena, *library));
    text_append(text, "\n\n");
}

bool write_stub(Arena *arena, const Artifact *artifact, Diagnostics *diagnostics)
{
    Package *package = package_create(arena, artifact, true, diagnostics);
    OutputList outputs = {0};
    const char *kernels = NULL;
    FILE *stream = outputs_add(package, &outputs, artifact->path);
    if (!stream || !outputs_add_header(package, &outputs) || !add_kernels(package, &outputs, &kernels))
        return false;
    Source source = {{arena}, .is_readable = true};
    write_preface(package, kernels, &source.text);
    WeightsPlace weights = artifact->external_weights ? WEIGHTS_EXTERNAL : WEIGHTS_INCLUDED;
    if (!source_write(package, RUNTIME_FOLDER "/plan.h", weights, &source))
        return false;
    fwrite(source.text.bytes, 1, source.text.length, stream);
    FOR_EACH (file, source.included)
        if (!outputs_add_bytes(package, &outputs, file->name, file->contents))
            return false;
    return outputs_add_weights(package, &outputs) && add_runtime(package, &outputs) && outputs_commit(package, outputs);
}
