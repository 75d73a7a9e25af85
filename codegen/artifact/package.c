/* The names of a model's files, and writing them as a set. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "codegen/artifact/artifact.h"
#include "lib/base/map.h"
#include "lib/base/output_set.h"

static const char *replaced_suffix(const char *output, bool is_stub)
{
    const char *name = path_base_name(output), *dot = strrchr(name, '.');
    return dot && dot != name && !strcmp(dot, is_stub ? ".c" : ".so") ? dot : "";
}

const char *weights_path_of(Arena *arena, const char *output, bool is_stub)
{
    return arena_format(arena, "%.*s.weights", (int)(strlen(output) - strlen(replaced_suffix(output, is_stub))),
                        output);
}

/* Identifiers differ in capitals too, as the header's macros have them. */
static void add_entries(Package *package)
{
    Arena *arena = package->arena;
    const Artifact *artifact = package->artifact;
    Map taken = {0};
    for (int i = 0; i < artifact->entry_count; i++) {
        const ArtifactEntry *given = &artifact->entries[i];
        const char *identifier = package->identifier;
        if (artifact->entry_count > 1)
            identifier = arena_format(arena, "%s_%s", identifier, c_identifier(arena, given->name));
        while (map_find_string(&taken, c_capitals(arena, identifier)))
            identifier = arena_format(arena, "%s_%d", identifier, i);
        *map_slot_string(arena, &taken, c_capitals(arena, identifier)) = package;
        PUSH(arena, package->entries, (Entry){given, i, given->programs[0]->graph, identifier});
    }
}

Package *package_create(Arena *arena, const Artifact *artifact, bool is_stub, Diagnostics *diagnostics)
{
    REQUIRE(artifact->entry_count > 0 && artifact->variant_count > 0);
    Package *package = NEW(arena, Package);
    const char *stem = path_base_name(path_with_extension(arena, artifact->path, ""));
    *package = (Package){.arena = arena,
                         .diagnostics = diagnostics,
                         .artifact = artifact,
                         .stem = stem,
                         .identifier = c_identifier(arena, stem)};
    const char *extension = strrchr(artifact->path, '.');
    package->is_static = !is_stub && extension && !strcmp(extension, ".a");
    add_entries(package);
    package->weights.name = path_base_name(weights_path_of(arena, artifact->path, is_stub));
    package->weights.owner_suffix = replaced_suffix(artifact->path, is_stub);
    weights_plan(package, is_stub || artifact->external_weights);
    return package;
}

const char *companion_name(const Package *package, const char *suffix)
{
    return arena_format(package->arena, "%s%s", package->stem, suffix);
}

StringList entry_symbols(const Package *package)
{
    Arena *arena = package->arena;
    StringList symbols = {0};
    PUSH(arena, symbols, arena_format(arena, FXC_ENTRY_NAME "_%s", package->identifier));
    for (int i = 0; package->entries.count > 1 && i < package->entries.count; i++)
        PUSH(arena, symbols, arena_format(arena, FXC_ENTRY_NAME "_%s", package->entries.items[i].identifier));
    return symbols;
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

enum { START_BYTES = 512 };

/* Of a companion that is there already, from `offset` on. False if there is nothing to lose. */
static bool read_start(const Package *package, const char *name, long offset, char start[START_BYTES])
{
    const char *path = companion_path(package, name);
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_size == 0 ||
        !strcmp(path, package->artifact->path))
        return false;
    FILE *file = fopen(path, "re");
    start[file && !fseek(file, offset, SEEK_SET) ? fread(start, 1, START_BYTES - 1, file) : 0] = 0;
    if (file)
        fclose(file);
    return true;
}

/* The user named only the main output, so a file of theirs that happens to have a companion's name must stay. */
static bool is_ours(Package *package, const char *name, const char *start, const char *mark)
{
    return !strncmp(start, mark, strlen(mark)) ||
           refuse(package->diagnostics, (Location){companion_path(package, name)},
                  "fxc did not write this file, and will not replace it; move it, or name the output otherwise");
}

/* A library that has since been built with its weights inside no longer names their file. */
static bool names_weights(Package *package, const char *output)
{
    const char *name = package->weights.name;
    Bytes contents;
    return !file_map(package->arena, companion_path(package, output), &contents, package->diagnostics) ||
           (contents.length && memmem(contents.bytes, contents.length, name, strlen(name)));
}

/* "model", "model.so" and the stub "model.c" all have "model.weights". */
static bool spares_other_output(Package *package, const char *start)
{
    static const char *const suffixes[] = {"", ".so", ".c"};
    Arena *arena = package->arena;
    const WeightsFile *weights = &package->weights;
    for (int k = 0; k < COUNT_OF(suffixes) && !strstr(start, weights->build); k++) {
        const char *other = path_with_extension(arena, weights->name, suffixes[k]);
        struct stat status;
        if (strcmp(suffixes[k], weights->owner_suffix) != 0 &&
            strstr(start, arena_format(arena, "\"" OWNER_KEY "\":\"%s\"", suffixes[k])) &&
            !stat(companion_path(package, other), &status) && S_ISREG(status.st_mode) &&
            (!strcmp(suffixes[k], ".c") || names_weights(package, other)))
            return refuse(package->diagnostics, (Location){companion_path(package, weights->name)},
                          "these are the weights of %s; remove that, or name the output otherwise", other);
    }
    return true;
}

bool outputs_add_header(Package *package, OutputList *outputs)
{
    const char *name = companion_name(package, ".h");
    char start[START_BYTES];
    Text header = header_text(package);
    return (!read_start(package, name, 0, start) || is_ours(package, name, start, HEADER_MARK)) &&
           outputs_add_bytes(package, outputs, name, text_bytes(&header));
}

FILE *outputs_open_weights(Package *package, OutputList *outputs)
{
    const char *name = package->weights.name;
    char start[START_BYTES];
    bool may_replace = !read_start(package, name, sizeof(uint64_t), start) ||
                       (is_ours(package, name, start, WEIGHTS_MARK) && spares_other_output(package, start));
    return may_replace ? add_companion(package, outputs, name) : NULL;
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
