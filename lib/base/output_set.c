#include "lib/base/output_set.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/temporary.h"

#define LOCK_NAME ".fxc-lock"

enum { RETRY_MILLISECONDS = 2 };

typedef struct {
    OutputFile *file;
    const char *spare_path; /* a second name for the old file, from which it can be put back */
    bool has_spare, is_new;
} Member;

typedef LIST(Member) MemberList;

static _Thread_local struct {
    Arena *arena; /* NULL while no set is open */
    MemberList members;
} open_set;

void output_set_begin(Arena *arena)
{
    REQUIRE(!open_set.arena);
    open_set.arena = arena;
    open_set.members = (MemberList){0};
}

bool output_set_take(OutputFile *file)
{
    Arena *arena = open_set.arena;
    if (!arena)
        return false;
    const char *spare_name = arena_format(arena, ".%s.fxc-old", path_base_name(file->path));
    PUSH(arena, open_set.members, (Member){file, path_beside(arena, file->path, spare_name)});
    return true;
}

/* The lock is on a file, since the user may hold one on the folder itself. Its holder removes it, so a lock counts only
 * if the file still has its name. Returns false if another process has it; where there can be no lock, true. */
static bool try_lock(const char *path, int *lock)
{
    *lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (*lock < 0)
        return true;
    struct stat held, named;
    bool is_taken = flock(*lock, LOCK_EX | LOCK_NB) ? errno == EWOULDBLOCK
                    : stat(path, &named)            ? errno == ENOENT
                                                    : !fstat(*lock, &held) && held.st_ino != named.st_ino;
    if (is_taken)
        close(*lock);
    return !is_taken;
}

static void keep_spare(Member *member)
{
    unlink(member->spare_path);
    member->has_spare = !link(member->file->path, member->spare_path);
    member->is_new = !member->has_spare && errno == ENOENT;
}

static void put_back(MemberList members)
{
    FOR_EACH (member, members) {
        /* A file that still has both names stays as it is. A spare that cannot go back must not be removed. */
        if (member->has_spare && rename(member->spare_path, member->file->path))
            member->has_spare = false;
        else if (member->is_new)
            unlink(member->file->path);
    }
}

/* Returns the file that could not be put in place, with errno set; or NULL. */
static OutputFile *replace_all(MemberList members, MainFile main_file)
{
    Member *main_member = &LAST(members);
    FOR_EACH (member, members)
        if (member != main_member || main_file == MAIN_READS_OTHERS)
            keep_spare(member);
    if (main_member->has_spare)
        unlink(main_member->file->path);
    FOR_EACH (member, members) {
        if (output_rename(member->file))
            continue;
        int problem = errno;
        put_back(members);
        errno = problem;
        return member->file;
    }
    return NULL;
}

bool output_set_end(bool written, MainFile main_file, Diagnostics *diagnostics)
{
    Arena *arena = open_set.arena;
    MemberList members = open_set.members;
    open_set.arena = NULL;
    if (!written || !members.count)
        return written;

    const char *lock_path = path_beside(arena, LAST(members).file->path, LOCK_NAME);
    int lock = -1;
    temporary_hold_ending();
    while (members.count > 1 && !try_lock(lock_path, &lock)) {
        temporary_allow_ending();
        poll(NULL, 0, RETRY_MILLISECONDS);
        temporary_hold_ending();
    }
    const OutputFile *failure = replace_all(members, members.count > 1 ? main_file : MAIN_STANDS_ALONE);
    int problem = errno;
    FOR_EACH (member, members)
        if (member->has_spare)
            unlink(member->spare_path);
    if (lock >= 0) {
        unlink(lock_path);
        close(lock);
    }
    temporary_allow_ending();
    return !failure || report_unwritable(failure->path, problem, diagnostics);
}
