/* Writing a file so that a reader never sees half of it. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/base/output_set.h"
#include "lib/base/temporary.h"

static void discard(void *resource)
{
    OutputFile *file = resource;
    if (file->stream && file->stream != stdout)
        fclose(file->stream);
    if (file->temporary_path)
        temporary_remove(file->temporary_path);
}

bool report_unwritable(const char *path, int problem, Diagnostics *diagnostics)
{
    return refuse(diagnostics, (Location){path}, "cannot write the file: %s", strerror(problem));
}

static void open_temporary(Arena *arena, OutputFile *file)
{
    for (int attempt = 0;; attempt++) {
        const char *name = arena_format(arena, ".fxc-%d-%d.partial", (int)getpid(), attempt);
        const char *path = path_beside(arena, file->path, name);
        int descriptor = temporary_create(path);
        if (descriptor < 0 && errno == EEXIST)
            continue;
        if (descriptor < 0)
            return;
        file->stream = fdopen(descriptor, "w+");
        if (file->stream) {
            file->temporary_path = path;
            return;
        }
        close(descriptor);
        temporary_remove(path);
        return;
    }
}

OutputFile *output_open(Arena *arena, const char *path, Diagnostics *diagnostics)
{
    OutputFile *file = NEW(arena, OutputFile);
    file->path = path;
    struct stat status;
    if (!strcmp(path, "-"))
        file->stream = stdout;
    else if (!stat(path, &status) && !S_ISREG(status.st_mode))
        file->stream = fopen(path, "we");
    else
        open_temporary(arena, file);
    if (!file->stream) {
        report_unwritable(file->path, errno, diagnostics);
        return NULL;
    }
    arena_defer(arena, discard, file);
    return file;
}

bool output_rename(OutputFile *file)
{
    if (rename(file->temporary_path, file->path))
        return false;
    temporary_forget(file->temporary_path);
    file->temporary_path = NULL;
    return true;
}

bool output_commit(OutputFile *file, Diagnostics *diagnostics)
{
    if (fflush(file->stream) || ferror(file->stream))
        return report_unwritable(file->path, errno, diagnostics);
    FILE *stream = file->stream;
    file->stream = NULL;
    if (stream != stdout && fclose(stream))
        return report_unwritable(file->path, errno, diagnostics);
    return !file->temporary_path || output_set_take(file) || output_rename(file) ||
           report_unwritable(file->path, errno, diagnostics);
}

void output_reserve(FILE *stream, uint64_t bytes)
{
    off_t position = ftello(stream);
    if (position >= 0) /* if it fails, the writes will say why, or do without */
        fallocate(fileno(stream), FALLOC_FL_KEEP_SIZE, position, (off_t)bytes);
}

bool file_write(Arena *arena, const char *path, const void *bytes, size_t length, Diagnostics *diagnostics)
{
    OutputFile *file = output_open(arena, path, diagnostics);
    if (!file)
        return false;
    if (length)
        fwrite(bytes, 1, length, file->stream);
    return output_commit(file, diagnostics);
}

static bool paths_name_one_file(const char *a, const char *b)
{
    struct stat first, second;
    return !stat(a, &first) && !stat(b, &second) && S_ISREG(first.st_mode) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool output_spares(const char *output, const char *input, const char *role, Diagnostics *diagnostics)
{
    return !input || !paths_name_one_file(output, input) ||
           refuse(diagnostics, (Location){output}, "writing this would replace %s; name another output", role);
}

bool output_is_plain(const char *output, Diagnostics *diagnostics)
{
    struct stat status;
    return stat(output, &status) || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) ||
           refuse(diagnostics, (Location){output}, "this is a pipe or a device; move it, or name the output otherwise");
}

bool make_folders_for(Arena *arena, const char *path)
{
    char *start = arena_string(arena, path);
    for (char *slash = start; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        if (access(start, F_OK) && mkdir(start, 0777) && errno != EEXIST)
            return false;
    }
    return true;
}
