/* The names of a model's files, and writing them as a set. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "codegen/artifact/artifact.h"
#include "lib/base/output_set.h"

Package *package_create(Arena *arena, const Artifact *artifact, Diagnostics *diagnostics)
{
    REQUIRE(artifact->variant_count > 0);
    Package *package = NEW(arena, Package);
    const char *stem = path_base_name(path_with_extension(arena, artifact->path, ""));
    *package = (Package){.arena = arena,
                         .diagnostics = diagnostics,
                         .artifact = artifact,
                         .graph = artifact->variants[0].program->graph,
                         .stem = stem,
                         .identifier = c_identifier(arena, stem)};
    weights_plan(package);
    return package;
}

const char *companion_name(const Package *package, const char *suffix)
{
    return arena_format(package->arena, "%s%s", package->stem, suffix);
}

static const char *companion_path(const Package *package, const char *name)
{
    return path_beside(package->arena, package->artifact->path, name);
}

FILE *outputs_add(Package *package, OutputList *outputs, const char *path)
{
    FOR_EACH (other, *outputs)
        if (!strcmp((*other)->path, path)) {
            report(package->diagnostics, STATUS_USAGE, (Location){path},
                   "the output's name is needed for a file that goes with it; give it another extension");
            return NULL;
        }
    OutputFile *file = output_open(package->arena, path, package->diagnostics);
    if (!file)
        return NULL;
    PUSH(package->arena, *outputs, file);
    return file->stream;
}

static FILE *add_companion(Package *package, OutputList *outputs, const char *name)
{
    if (!outputs->items[0]->temporary_path) {
        report(package->diagnostics, STATUS_USAGE, (Location){package->artifact->path},
               "the output must be a regular file, since others go beside it");
        return NULL;
    }
    const char *path = companion_path(package, name);
    return output_is_plain(path, package->diagnostics) ? outputs_add(package, outputs, path) : NULL;
}

bool outputs_add_bytes(Package *package, OutputList *outputs, const char *name, Bytes contents)
{
    FILE *stream = add_companion(package, outputs, name);
    if (stream && contents.length && !fwrite(contents.bytes, contents.length, 1, stream)) /* while errno says why */
        return report_unwritable(LAST(*outputs)->path, errno, package->diagnostics);
    return stream != NULL;
}

/* The user named only the main output, so a file of theirs that happens to have a companion's name must stay. */
static bool may_replace(Package *package, const char *name, long offset, const char *mark)
{
    const char *path = companion_path(package, name);
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_size == 0 ||
        !strcmp(path, package->artifact->path))
        return true;
    char start[64] = "";
    FILE *file = fopen(path, "re");
    bool ours = file && !fseek(file, offset, SEEK_SET) && fread(start, 1, strlen(mark), file) && !strcmp(start, mark);
    if (file)
        fclose(file);
    return ours ||
           refuse(package->diagnostics, (Location){path},
                  "fxc did not write this file, and will not replace it; move it, or name the output otherwise");
}

bool outputs_add_header(Package *package, OutputList *outputs)
{
    const char *name = companion_name(package, ".h");
    Text header = header_text(package);
    return may_replace(package, name, 0, HEADER_MARK) && outputs_add_bytes(package, outputs, name, text_bytes(&header));
}

FILE *outputs_open_weights(Package *package, OutputList *outputs)
{
    const char *name = companion_name(package, ".weights");
    return may_replace(package, name, sizeof(uint64_t), WEIGHTS_MARK) ? add_companion(package, outputs, name) : NULL;
}

bool outputs_add_weights(Package *package, OutputList *outputs)
{
    if (!weights_file_bytes(&package->weights))
        return true;
    FILE *stream = outputs_open_weights(package, outputs);
    if (stream)
        weights_write(&package->weights, stream);
    return stream != NULL;
}

/* The main file is the first in the list. A library does not need its header, but does any other file. */
bool outputs_commit(Package *package, OutputList outputs)
{
    output_set_begin(package->arena);
    bool written = true;
    for (int i = outputs.count - 1; written && i >= 0; i--)
        written = output_commit(outputs.items[i], package->diagnostics);
    return output_set_end(written, outputs.count > 2 ? MAIN_READS_OTHERS : MAIN_STANDS_ALONE, package->diagnostics);
}
