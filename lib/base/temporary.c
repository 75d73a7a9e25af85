#include "lib/base/temporary.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/jobserver.h"

/* A fixed table, since a signal handler can neither lock nor follow a list that is being changed. */
enum { SLOTS = 256 };
static _Atomic(const char *) remembered[SLOTS];

enum { MAY_END, HELD, ENDING };
static atomic_int ending = MAY_END;
static sigset_t holders_signals;

static void replace(const char *old_path, const char *new_path)
{
    for (int slot = 0; slot < SLOTS; slot++) {
        const char *expected = old_path;
        if (atomic_compare_exchange_strong(&remembered[slot], &expected, new_path))
            return;
    }
}

static void remember(const char *path)
{
    replace(NULL, path);
}

/* Other threads run on while a signal's handler removes paths, so none may make one after that has begun. */
int temporary_create(const char *path)
{
    temporary_hold_ending();
    int descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor >= 0)
        remember(path);
    temporary_allow_ending();
    return descriptor;
}

void temporary_forget(const char *path)
{
    replace(path, NULL);
}

/* opendir allocates, which a signal handler must not. */
static void remove_folder(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return;
    alignas(struct dirent64) char entries[4096];
    ssize_t length;
    while ((length = getdents64(folder, entries, sizeof entries)) > 0) {
        for (ssize_t at = 0; at < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            unlinkat(folder, entry->d_name, 0);
            at += entry->d_reclen;
        }
    }
    close(folder);
    rmdir(path);
}

void temporary_remove(const char *path)
{
    if (unlink(path))
        remove_folder(path);
    temporary_forget(path);
}

static void remove_adopted(void *path)
{
    temporary_remove(path);
}

void temporary_adopt(Arena *arena, char *path)
{
    remember(path);
    arena_defer(arena, remove_adopted, path);
}

const char *scratch_folder(Arena *arena, Diagnostics *diagnostics)
{
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    char *folder = arena_format(arena, "%s/fxc-XXXXXX", parent);
    temporary_hold_ending();
    bool made = mkdtemp(folder);
    if (made)
        remember(folder);
    temporary_allow_ending();
    if (!made) {
        refuse(diagnostics, (Location){parent}, "cannot make a temporary folder: %s", strerror(errno));
        return NULL;
    }
    arena_defer(arena, remove_adopted, folder);
    return folder;
}

/* The holder takes no signal, since a handler on its own thread would wait for ever. */
void temporary_hold_ending(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    for (int state = MAY_END; !atomic_compare_exchange_strong(&ending, &state, HELD); state = MAY_END)
        poll(NULL, 0, 1);
    holders_signals = before;
}

void temporary_allow_ending(void)
{
    sigset_t before = holders_signals;
    atomic_store(&ending, MAY_END);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void temporary_remove_all(void)
{
    for (int state = MAY_END; !atomic_compare_exchange_strong(&ending, &state, ENDING) && state == HELD;
         state = MAY_END)
        poll(NULL, 0, 1);
    jobserver_give_back_all();
    for (int slot = SLOTS - 1; slot >= 0; slot--) { /* a folder within another comes after it */
        const char *path = atomic_load(&remembered[slot]);
        if (path)
            temporary_remove(path);
    }
}
