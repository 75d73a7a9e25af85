/* glibc has exported the stat functions only since 2.33. fxc links a library's calls of them with these. */
#include "common.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)
int fxc_system_fstatat(int folder, const char *path, struct stat *status, int flags);
int fxc_system_stat(const char *path, struct stat *status);
int fxc_system_lstat(const char *path, struct stat *status);
int fxc_system_fstat(int descriptor, struct stat *status);
#pragma GCC visibility pop

/* On x86-64 and AArch64, the kernel's struct stat is libc's. */
int fxc_system_fstatat(int folder, const char *path, struct stat *status, int flags)
{
    return (int)syscall(SYS_newfstatat, folder, path, status, flags);
}

int fxc_system_stat(const char *path, struct stat *status)
{
    return fxc_system_fstatat(AT_FDCWD, path, status, 0);
}

int fxc_system_lstat(const char *path, struct stat *status)
{
    return fxc_system_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int fxc_system_fstat(int descriptor, struct stat *status)
{
    return fxc_system_fstatat(descriptor, "", status, AT_EMPTY_PATH);
}
