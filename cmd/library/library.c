#include "cmd/library/library.h"

#include <ar.h>
#include <dlfcn.h>
#include <elf.h>
#include <string.h>

#include "codegen/artifact/object.h"
#include "codegen/artifact/write.h"
#include "lib/base/file.h"
#include "lib/base/words.h"
#include "lib/codecs/tree.h"
#include "runtime/plan.h"

/* The dynamic loader maps segments without looking at the file's length, and then faults on the missing part. */
static bool is_whole(Bytes file)
{
    Elf64_Ehdr header;
    if (file.length < sizeof header)
        return false;
    memcpy(&header, file.bytes, sizeof header);
    if (!file_has_range(file, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)))
        return false;
    for (size_t k = 0; k < header.e_phnum; k++) {
        Elf64_Phdr segment;
        memcpy(&segment, file.bytes + header.e_phoff + k * sizeof segment, sizeof segment);
        if (segment.p_type == PT_LOAD && !file_has_range(file, segment.p_offset, segment.p_filesz))
            return false;
    }
    return true;
}

static bool refuse_foreign(const char *path, const char *reason, Diagnostics *diagnostics)
{
    refuse(diagnostics, (Location){path}, "not a library that fxc compiled: %s", reason);
    explain(diagnostics, "hint: 'fxc compile MODEL -o model.so' makes one");
    return false;
}

/* Loading a library runs its code, so another program's is refused before that. */
static bool check_contents(Bytes file, const char *path, Diagnostics *diagnostics)
{
    if (file.length >= SARMAG && !memcmp(file.bytes, ARMAG, SARMAG))
        return refuse(diagnostics, (Location){path},
                      "a static library cannot be loaded; compile the model with -o NAME.so");
    const Architecture *architecture = architecture_with_machine(object_machine(file));
    if (architecture && architecture != host_architecture())
        return refuse(diagnostics, (Location){path}, "the library is for %s, and this machine is %s",
                      architecture->name, host_architecture()->name);
    if (file.length < SELFMAG || memcmp(file.bytes, ELFMAG, SELFMAG) != 0)
        return refuse_foreign(path, "it is not a shared library", diagnostics);
    if (!is_whole(file))
        return refuse(diagnostics, (Location){path}, "the library is truncated or damaged; compile it again");
    return memmem(file.bytes, file.length, FXC_ENTRY_NAME, sizeof FXC_ENTRY_NAME) ||
           refuse_foreign(path, "it has no function " FXC_ENTRY_NAME, diagnostics);
}

static bool check_file(const char *path, Diagnostics *diagnostics)
{
    Arena *arena = arena_create();
    Bytes file;
    bool acceptable = file_map(arena, path, &file, diagnostics) && check_contents(file, path, diagnostics);
    arena_destroy(arena);
    return acceptable;
}

static void stop(void *resource)
{
    Library *library = resource;
    library->api->destroy_instance(library->instance);
    library->api->release_model(library->model);
}

/* The library is never unloaded, so that profilers and sanitizers can name its functions when the process ends. */
Library *library_open(Arena *arena, const char *path, Diagnostics *diagnostics)
{
    if (!check_file(path, diagnostics))
        return NULL;
    /* Without a slash, dlopen would search the system's folders. */
    void *handle = dlopen(strchr(path, '/') ? path : arena_format(arena, "./%s", path), RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        refuse(diagnostics, (Location){path}, "cannot load the library: %s", dlerror());
        return NULL;
    }
    FxcEntry *entry = (FxcEntry *)dlsym(handle, FXC_ENTRY_NAME);
    const FxcApi *api = entry ? entry(1) : NULL; /* the first version has all that the commands use */
    if (!api) {
        refuse_foreign(path, "it has no function " FXC_ENTRY_NAME, diagnostics);
        return NULL;
    }
    Library *library = NEW(arena, Library);
    *library = (Library){path, api};
    arena_defer(arena, stop, library);
    return library;
}

static bool lists_entries(const FxcApi *api)
{
    return api->struct_size > offsetof(FxcApi, find_entry);
}

const FxcApi *library_entry_at(const Library *library, int index)
{
    return lists_entries(library->api) ? library->api->entry_at(index) : index ? NULL : library->api;
}

const char *entry_name(const FxcApi *api)
{
    return lists_entries(api) ? api->entry_name() : "model";
}

const FxcApi *library_find_entry(Arena *arena, const Library *library, const char *name, Diagnostics *diagnostics)
{
    StringList names = {0};
    for (const FxcApi *api; (api = library_entry_at(library, names.count));) {
        if (name ? !strcmp(name, entry_name(api)) : !library_entry_at(library, 1))
            return api;
        PUSH(arena, names, entry_name(api));
    }
    const char *choices = words_join(arena, names, "', '");
    if (name)
        refuse(diagnostics, (Location){library->path}, "the library has no entry point '%s'; it has '%s'", name,
               choices);
    else
        report(diagnostics, STATUS_USAGE, (Location){library->path},
               "the library has several entry points; name one with --entry, before any file for it: '%s'", choices);
    return NULL;
}

bool library_choose_entry(Arena *arena, Library *library, const Options *options, Diagnostics *diagnostics)
{
    if (options->entries.count > 1)
        return refuse_usage(diagnostics, "'fxc %s' takes one --entry", command_table[options->command].name);
    const FxcApi *api =
        library_find_entry(arena, library, options->entries.count ? options->entries.items[0] : NULL, diagnostics);
    library->api = api ? api : library->api;
    return api;
}

static int32_t device_named(const char *name)
{
    if (!strcmp(name, "auto"))
        return FXC_DEVICE_AUTO;
    return !strcmp(name, "cuda") ? FXC_DEVICE_CUDA : FXC_DEVICE_CPU;
}

bool library_load(Library *library, const Options *options, Diagnostics *diagnostics)
{
    FxcModelOptions loading = {
        .struct_size = sizeof loading,
        .device_type = device_named(options->device),
        .variant = options->variant,
        .weights_path = options->weights_path,
        .threads = options->threads,
        .checking = options->checking,
    };
    FxcError error;
    set_activity("loading the model");
    FxcStatus status = library->api->load_model(&loading, &library->model, &error);
    if (status == FXC_OK)
        status = library->api->create_instance(library->model, NULL, &library->instance, &error);
    if (status == FXC_OK)
        status = library->api->seed(library->instance, (uint64_t)options->seed, &error);
    set_activity("running the model");
    return library_succeeded(status, &error, library->path, diagnostics);
}

Library *library_start(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    Library *library = library_open(arena, options->operand, diagnostics);
    bool done = library && library_choose_entry(arena, library, options, diagnostics) &&
                library_load(library, options, diagnostics);
    return done ? library : NULL;
}

/* An index that cannot be read lists nothing here; the library says what is wrong with it. */
static bool output_spares_checkpoint(Arena *arena, const char *output, const char *path, Diagnostics *diagnostics)
{
    const char *extension = strrchr(path, '.'), *problem;
    const char *whole = arena_format(arena, "%s/" PLAN_CHECKPOINT, path);
    const char *index =
        extension && !strcmp(extension, ".json") ? path : arena_format(arena, "%s" PLAN_INDEX_SUFFIX, whole);
    StringList files = {0};
    PUSH(arena, files, path);
    PUSH(arena, files, whole);
    PUSH(arena, files, index);
    Bytes text;
    const Tree *root =
        file_map(arena, index, &text, &(Diagnostics){{arena}}) ? json_parse(arena, text, &problem) : NULL;
    const Tree *shards = tree_find(root, "weight_map");
    if (tree_is(shards, TREE_MAP))
        FOR_EACH (shard, shards->children)
            if (tree_text(shard))
                PUSH(arena, files, path_beside(arena, index, shard->text));
    FOR_EACH (file, files)
        if (!output_spares(output, *file, "the weights", diagnostics))
            return false;
    return true;
}

bool output_spares_library(Arena *arena, const char *output, const Options *options, Diagnostics *diagnostics)
{
    const char *weights = options->weights_path;
    return output_spares(output, options->operand, "the library", diagnostics) &&
           output_spares_checkpoint(arena, output, weights ? weights : weights_path_of(arena, options->operand, false),
                                    diagnostics);
}

bool library_succeeded(FxcStatus status, const FxcError *error, const char *file, Diagnostics *diagnostics)
{
    Status exit_status = STATUS_FAULT;
    switch (status) {
    case FXC_OK: return true;
    case FXC_ERROR_USAGE: exit_status = STATUS_USAGE; break;
    case FXC_ERROR_INPUT:
    case FXC_ERROR_UNAVAILABLE:
    case FXC_ERROR_WEIGHTS: exit_status = STATUS_REFUSED; break;
    case FXC_ERROR_FAULT:
    case FXC_ERROR_MEMORY:
    case FXC_ERROR_CANCELLED: break;
    }
    return report(diagnostics, exit_status, (Location){file}, "%s", error->message);
}
