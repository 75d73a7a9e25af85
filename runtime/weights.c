/* Finds and maps the file. */
#include "weights.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The loader keeps the name that it was given, which may be relative to a folder that the program has since left. */
static bool find_library(const void *inside, char path[PATH_MAX])
{
    Dl_info info;
    bool found = dladdr(inside, &info) && info.dli_fname && snprintf(path, PATH_MAX, "%s", info.dli_fname) < PATH_MAX;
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

/* A library and its weights may have been renamed together, or the library alone. */
static FxcStatus find_weights(const PlanLibrary *library, char path[PATH_MAX], FxcError *error)
{
    if (!find_library(library, path))
        return FAIL(error, FXC_ERROR_WEIGHTS, "cannot tell where the library is: give the path of %s",
                    library->weights_file);
    char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *dot = strrchr(name, '.');
    char *extension = dot && dot != name ? dot : name + strlen(name);
    snprintf(extension, (size_t)(path + PATH_MAX - extension), ".weights");
    if (access(path, F_OK))
        snprintf(name, (size_t)(path + PATH_MAX - name), "%s", library->weights_file);
    return FXC_OK;
}

static FxcStatus map_file(Weights *weights, const char *path, FxcError *error)
{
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
            weights->mapping = mapping;
            weights->mapping_bytes = (size_t)status.st_size;
        }
    }
    if (descriptor >= 0)
        close(descriptor);
    return problem ? FAIL(error, failure, "%s: cannot read the weights: %s", path, problem) : FXC_OK;
}

FxcStatus fxc_weights_open(Weights *weights, const PlanLibrary *library, const char *path, FxcError *error)
{
    weights->data = ALLOCATE(const char *, library->weight_count);
    if (!weights->data)
        return OUT_OF_MEMORY(error);
    if (!path && library->embedded)
        return fxc_weights_index(weights, library, (const char *)library->embedded, library->embedded_bytes, error);
    if (!path && !library->weights_file)
        return FXC_OK;

    char beside[PATH_MAX];
    if (!path) {
        TRY(find_weights(library, beside, error));
        path = beside;
    }
    TRY(map_file(weights, path, error));
    FxcError cause;
    FxcStatus status = fxc_weights_index(weights, library, weights->mapping, weights->mapping_bytes, &cause);
    return status == FXC_OK ? FXC_OK : FAIL(error, status, "%s: %s", path, cause.message);
}

void fxc_weights_close(Weights *weights)
{
    if (weights->mapping)
        munmap(weights->mapping, weights->mapping_bytes);
    free((void *)weights->data);
}
