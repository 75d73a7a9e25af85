/* Finds and maps the files. */
#include "weights.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory.h"

/* The loader keeps the name that it was given, which may be relative to a folder that the program has since left. For
 * a program it has only argv[0], which the caller made up. */
static bool find_library(const PlanLibrary *inside, char path[PATH_MAX])
{
    Dl_info info;
    bool found = !inside->is_static && dladdr(inside, &info) && info.dli_fname &&
                 snprintf(path, PATH_MAX, "%s", info.dli_fname) < PATH_MAX;
    FILE *maps = found && path[0] == '/' ? NULL : fopen("/proc/self/maps", "re");
    if (!maps)
        return found;
    for (char line[PATH_MAX + 128]; fgets(line, sizeof line, maps);) { /* "begin-end ... /path" */
        char *rest, *name = strchr(line, '/');
        uintptr_t begin = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
        if (name && begin <= (uintptr_t)inside && (uintptr_t)inside < end) {
            found = snprintf(path, PATH_MAX, "%.*s", (int)strcspn(name, "\n"), name) < PATH_MAX;
            break;
        }
    }
    fclose(maps);
    return found;
}

FxcStatus fxc_weights_map(Weights *weights, const char *path, Mapping *file, FxcError *error)
{
    *file = (Mapping){""};
    Mapping *files = realloc(weights->files, ((size_t)weights->file_count + 1) * sizeof *files);
    if (!files)
        return OUT_OF_MEMORY(error);
    weights->files = files;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    const char *problem = NULL;
    FxcStatus failure = FXC_ERROR_WEIGHTS;
    if (descriptor < 0 || fstat(descriptor, &status)) {
        problem = strerror(errno);
    } else if (!S_ISREG(status.st_mode)) {
        problem = "it is not a regular file";
    } else if (status.st_size) {
        void *mapping = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (mapping == MAP_FAILED) {
            failure = errno == ENOMEM ? FXC_ERROR_MEMORY : failure;
            problem = strerror(errno);
        } else {
            *file = files[weights->file_count++] = (Mapping){mapping, (size_t)status.st_size};
        }
    }
    if (descriptor >= 0)
        close(descriptor);
    return problem ? FAIL(error, failure, "%s: cannot read the weights: %s", path, problem) : FXC_OK;
}

FxcStatus fxc_weights_read_file(Weights *weights, const PlanLibrary *library, const char *path, const char *shard,
                                FxcError *error)
{
    Mapping file;
    TRY(fxc_weights_map(weights, path, &file, error));
    FxcError cause;
    FxcStatus status = fxc_weights_index(weights, library, file, shard, &cause);
    return status == FXC_OK ? FXC_OK : FAIL(error, status, "%s: %s", path, cause.message);
}

static FxcStatus resolve(Weights *weights, const PlanLibrary *library, const char *path, FxcError *error)
{
    FxcError cause;
    FxcStatus status = fxc_weights_resolve(weights, library, &cause);
    return status == FXC_OK ? FXC_OK : FAIL(error, status, "%s: %s", path, cause.message);
}

/* Another build's file in the place of the library's own was swapped in. Beside a renamed library it is as likely to be
 * the file of whatever had, or now has, one of the two names. */
static FxcStatus read_neighbour(Weights *weights, const PlanLibrary *library, const char *path, bool is_renamed,
                                FxcError *error)
{
    TRY(fxc_weights_read_file(weights, library, path, NULL, error));
    TRY(resolve(weights, library, path, error));
    if (weights->origin != ORIGIN_OTHER_GRAPH && (weights->origin != ORIGIN_OTHER_BUILD || !is_renamed))
        return FXC_OK;
    return FAIL(error, FXC_ERROR_WEIGHTS,
                "%s: these weights do not belong to this model: they were written for another %s; to use them all the "
                "same, give their path",
                path, weights->origin == ORIGIN_OTHER_GRAPH ? "graph" : "build, and the library has been renamed");
}

/* Turns "model.so" into "model.weights", and "libm.so.1" into "libm.so.1.weights". Returns the name in the path. */
static char *name_weights(char path[PATH_MAX])
{
    char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *dot = strrchr(name, '.');
    char *end = dot && dot != name && !strcmp(dot, ".so") ? dot : name + strlen(name);
    snprintf(end, (size_t)(path + PATH_MAX - end), ".weights");
    return name;
}

/* A file that cannot be read counts as a checkpoint. */
static WeightsOrigin origin_of(const PlanLibrary *library, const char *path)
{
    Weights trial = {0};
    if (fxc_weights_begin(&trial, library, NULL) == FXC_OK)
        (void)fxc_weights_read_file(&trial, library, path, NULL, NULL);
    fxc_weights_close(&trial);
    return trial.origin;
}

static bool prefers_built_name(const PlanLibrary *library, const char *named, const char *built)
{
    if (access(built, F_OK))
        return false;
    WeightsOrigin origin = origin_of(library, named);
    return origin == ORIGIN_OTHER_GRAPH ||
           (origin != ORIGIN_THIS_BUILD && origin_of(library, built) == ORIGIN_THIS_BUILD);
}

/* A library and its weights may have been renamed together, or the library alone. A link to it is no renaming. */
static FxcStatus find_weights(Weights *weights, const PlanLibrary *library, FxcError *error)
{
    char named[PATH_MAX], built[PATH_MAX], real[PATH_MAX];
    if (!find_library(library, named))
        return FAIL(error, FXC_ERROR_WEIGHTS, "cannot tell where the library is: give the path of %s",
                    library->weights_file);
    bool is_link_to_built = realpath(named, real) && !strcmp(name_weights(real), library->weights_file);
    const char *name = name_weights(named);
    snprintf(built, sizeof built, "%.*s%s", (int)(name - named), named, library->weights_file);
    bool has_other_name = !library->is_static && strcmp(named, built) != 0;
    if (has_other_name && !access(named, F_OK) && !prefers_built_name(library, named, built))
        return read_neighbour(weights, library, named, true, error);
    return read_neighbour(weights, library, built, has_other_name && !is_link_to_built, error);
}

FxcStatus fxc_weights_begin(Weights *weights, const PlanLibrary *library, FxcError *error)
{
    weights->embedded = (Mapping){(const char *)library->embedded, library->embedded_bytes};
    weights->data = ALLOCATE(const char *, library->weight_count);
    weights->found = ALLOCATE(Found, library->weight_count);
    return weights->data && weights->found ? FXC_OK : OUT_OF_MEMORY(error);
}

static FxcStatus read_weights(Weights *weights, const PlanLibrary *library, const char *path, FxcError *error)
{
    if (path) {
        TRY(fxc_weights_read_checkpoint(weights, library, path, error));
        return resolve(weights, library, path, error);
    }
    if (library->embedded) {
        TRY(fxc_weights_index(weights, library, weights->embedded, NULL, error));
        return fxc_weights_resolve(weights, library, error);
    }
    return library->weights_file ? find_weights(weights, library, error) : FXC_OK;
}

FxcStatus fxc_weights_open(Weights *weights, const PlanLibrary *library, const char *path, FxcError *error)
{
    TRY(fxc_weights_begin(weights, library, error));
    FxcStatus status = read_weights(weights, library, path, error);
    bool is_misfit = status == FXC_ERROR_WEIGHTS && error && strstr(error->message, FOREIGN) &&
                     !strstr(error->message, FOREIGN "they were written for another ");
    if (is_misfit && library->is_quantized)
        fxc_error_append(error,
                         "; the library was quantized, so it takes no float checkpoint: compile that with the same "
                         "--quantize and --keep-float, and --weights external, and give the file that this writes");
    return status;
}

/* Reading one page of a file may map up to a huge page around it, and so bring back what was dropped before. */
static void drop_from(Mapping file, const char *data, size_t bytes)
{
    const size_t reach = (size_t)2 << 20;
    size_t offset = (uintptr_t)data - (uintptr_t)file.bytes;
    if (offset >= file.length)
        return;
    size_t begin = offset > reach ? offset - reach : 0, end = offset + bytes + reach;
    fxc_drop_pages(file.bytes + begin, (end < file.length ? end : file.length) - begin);
}

void fxc_weights_drop(const Weights *weights, const char *data, size_t bytes)
{
    drop_from(weights->embedded, data, bytes);
    for (int32_t i = 0; i < weights->file_count; i++)
        drop_from(weights->files[i], data, bytes);
}

void fxc_weights_close(Weights *weights)
{
    for (int32_t i = 0; i < weights->file_count; i++)
        munmap((void *)weights->files[i].bytes, weights->files[i].length);
    if (weights->zeros)
        munmap(weights->zeros, weights->zeros_bytes);
    free(weights->files);
    free(weights->found);
    free((void *)weights->data);
}
