#include "lib/base/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_or_write(const char *path, int flags, Digest *secret)
{
    int file = open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (file < 0)
        return false;
    struct stat status;
    errno = EPERM;
    bool done = !fstat(file, &status) && status.st_uid == geteuid() && !(status.st_mode & 077) &&
                !flock(file, flags & O_CREAT ? LOCK_EX : LOCK_SH);
    if (done && pread(file, secret, sizeof *secret, 0) != sizeof *secret)
        done = flags & O_CREAT && !getentropy(secret, sizeof *secret) &&
               pwrite(file, secret, sizeof *secret, 0) == sizeof *secret;
    int problem = errno;
    close(file);
    errno = problem;
    return done;
}

bool secret_read(const char *path, Digest *secret)
{
    return read_or_write(path, O_RDONLY, secret);
}

bool secret_provide(Arena *arena, const char *path, Digest *secret)
{
    return secret_read(path, secret) ||
           (make_folders_for(arena, path) && read_or_write(path, O_RDWR | O_CREAT, secret));
}
