#include "lib/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static _Thread_local struct {
    Arena *arena;
    StringList *paths;
} read_log;

void file_log_reads(Arena *arena, StringList *paths)
{
    read_log.arena = arena;
    read_log.paths = paths;
}

void file_note_read(const char *path)
{
    struct stat status;
    if (!read_log.paths || stat(path, &status) || !S_ISREG(status.st_mode))
        return;
    FOR_EACH (known, *read_log.paths)
        if (!strcmp(*known, path))
            return;
    PUSH(read_log.arena, *read_log.paths, arena_string(read_log.arena, path));
}

void file_forget_read(const char *path)
{
    if (read_log.paths && read_log.paths->count && !strcmp(LAST(*read_log.paths), path))
        read_log.paths->count--;
}

static void unmap(void *resource)
{
    Bytes *mapping = resource;
    munmap((void *)mapping->bytes, mapping->length);
}

static bool read_stream(Arena *arena, int descriptor, Bytes *contents)
{
    Text text = {arena};
    char block[65536];
    ssize_t length;
    while ((length = read(descriptor, block, sizeof block)) > 0)
        text_append_bytes(&text, block, (size_t)length);
    *contents = text_bytes(&text);
    return length == 0;
}

static bool read_descriptor(Arena *arena, int descriptor, Bytes *contents)
{
    struct stat status;
    if (fstat(descriptor, &status))
        return false;
    if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) { /* a device may never end */
        errno = ENOTSUP;
        return false;
    }
    if (!S_ISREG(status.st_mode) || status.st_size == 0)
        return read_stream(arena, descriptor, contents);
    void *mapping = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED)
        return false;
    *contents = (Bytes){mapping, (size_t)status.st_size};
    arena_defer(arena, unmap, COPY_ARRAY(arena, Bytes, contents, 1));
    return true;
}

bool file_map(Arena *arena, const char *path, Bytes *contents, Diagnostics *diagnostics)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    bool done = descriptor >= 0 && read_descriptor(arena, descriptor, contents);
    if (!done)
        refuse(diagnostics, (Location){path}, "cannot read the file: %s", strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    file_note_read(path);
    return done;
}
