/* An entry is a checksum, the contents, and its writer's signature. It appears by a rename, so readers take no lock.
 * Writers lock the ledger, which holds the bytes that the entries take. */
#include "lib/base/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/list.h"

#define LEDGER_NAME "ledger"
#define INCOMING_NAME "incoming"

enum { DISK_BLOCK = 4096 };

struct Cache {
    int folder;
    uint64_t limit;
    Digest secret;
    bool only_own;
    atomic_int problem;
};

typedef struct {
    const char *name;
    struct timespec used;
    uint64_t bytes;
} Entry;

typedef struct {
    uint64_t bytes, complement; /* the second tells a damaged ledger from a true one */
} Ledger;

static void close_cache(void *resource)
{
    close(((Cache *)resource)->folder);
}

Cache *cache_open(Arena *arena, CacheOptions options)
{
    const char *path = arena_format(arena, "%s/" CACHE_FORMAT_FOLDER "/", options.folder);
    int descriptor = make_folders_for(arena, path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return NULL;
    Cache *cache = NEW(arena, Cache);
    cache->folder = descriptor;
    cache->limit = options.limit_bytes;
    cache->secret = options.secret;
    cache->only_own = options.only_own;
    arena_defer(arena, close_cache, cache);
    return cache;
}

static Digest chain(Digest first, Digest second)
{
    return digest_bytes(first, (Bytes){second.bytes, sizeof second.bytes});
}

static CacheResult read_entry(const Cache *cache, Arena *arena, int file, Digest key, Bytes *contents)
{
    struct stat status;
    if (fstat(file, &status) || status.st_size < 2 * (off_t)sizeof(Digest) || (uint64_t)status.st_size > cache->limit)
        return CACHE_DAMAGED;
    unsigned char *bytes = NEW_ARRAY(arena, unsigned char, status.st_size);
    if (read(file, bytes, (size_t)status.st_size) != status.st_size)
        return CACHE_DAMAGED;
    *contents = (Bytes){bytes + sizeof(Digest), (size_t)status.st_size - 2 * sizeof(Digest)};
    Digest digest = digest_bytes(key, *contents), signature;
    memcpy(&signature, contents->bytes + contents->length, sizeof signature);
    Digest check = chain(digest, signature), own = chain(cache->secret, digest);
    if (memcmp(&check, bytes, sizeof check) != 0)
        return CACHE_DAMAGED;
    return cache->only_own && memcmp(&own, &signature, sizeof own) != 0 ? CACHE_FOREIGN : CACHE_FOUND;
}

CacheResult cache_find(Cache *cache, Arena *arena, Digest key, Bytes *contents)
{
    DigestText name = digest_text(key);
    int file = openat(cache->folder, name.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (file < 0)
        return CACHE_ABSENT;
    CacheResult result = read_entry(cache, arena, file, key, contents);
    if (result == CACHE_FOUND)
        futimens(file, NULL);
    close(file);
    return result;
}

static uint64_t disk_bytes(uint64_t length)
{
    return (length + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
}

static int oldest_first(const void *left, const void *right)
{
    struct timespec a = ((const Entry *)left)->used, b = ((const Entry *)right)->used;
    return a.tv_sec != b.tv_sec ? (a.tv_sec > b.tv_sec) - (a.tv_sec < b.tv_sec) : (int)(a.tv_nsec - b.tv_nsec);
}

static bool is_entry_name(const char *name)
{
    return strlen(name) == 2 * sizeof(Digest) && !name[strspn(name, "0123456789abcdef")];
}

/* Counts the entries' bytes, and removes the oldest until at most `goal` are left. Returns what is left. */
static uint64_t trim(const Cache *cache, uint64_t goal)
{
    int descriptor = openat(cache->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!folder)
        return cache->limit;
    Arena *arena = arena_create();
    LIST(Entry) entries = {0};
    uint64_t total = 0;
    struct stat status;
    for (const struct dirent *item; (item = readdir(folder));) {
        if (!is_entry_name(item->d_name) || fstatat(cache->folder, item->d_name, &status, AT_SYMLINK_NOFOLLOW))
            continue;
        PUSH(arena, entries, (Entry){arena_string(arena, item->d_name), status.st_mtim, disk_bytes(status.st_size)});
        total += LAST(entries).bytes;
    }
    closedir(folder);
    if (entries.count)
        qsort(entries.items, (size_t)entries.count, sizeof(Entry), oldest_first);
    FOR_EACH (entry, entries)
        if (total > goal && !unlinkat(cache->folder, entry->name, 0))
            total -= entry->bytes;
    arena_destroy(arena);
    return total;
}

/* Before the entry is written, so that a process that is killed can only leave the ledger too high. */
static bool make_room(const Cache *cache, int file, uint64_t needed)
{
    Ledger ledger;
    uint64_t room = cache->limit - needed;
    if (pread(file, &ledger, sizeof ledger, 0) != sizeof ledger || ledger.bytes != ~ledger.complement)
        ledger.bytes = trim(cache, room);
    else if (ledger.bytes > room)
        ledger.bytes = trim(cache, room - room / 5); /* with slack, so that the next store need not look again */
    ledger.bytes += needed;
    ledger.complement = ~ledger.bytes;
    return pwrite(file, &ledger, sizeof ledger, 0) == sizeof ledger;
}

static bool write_entry(const Cache *cache, Digest key, Bytes contents)
{
    unlinkat(cache->folder, INCOMING_NAME, 0);
    int file = openat(cache->folder, INCOMING_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0)
        return false;
    Digest digest = digest_bytes(key, contents), signature = chain(cache->secret, digest);
    Digest check = chain(digest, signature);
    DigestText name = digest_text(key);
    errno = ENOSPC; /* what a short write means */
    bool written = write(file, check.bytes, sizeof check.bytes) == sizeof check.bytes &&
                   write(file, contents.bytes, contents.length) == (ssize_t)contents.length &&
                   write(file, signature.bytes, sizeof signature.bytes) == sizeof signature.bytes;
    return !close(file) && written && !renameat(cache->folder, INCOMING_NAME, cache->folder, name.text);
}

/* The ledger is the one file that is written in place, so it must not be a link to another. */
static int open_ledger(const Cache *cache)
{
    struct stat status;
    if (!fstatat(cache->folder, LEDGER_NAME, &status, AT_SYMLINK_NOFOLLOW) &&
        (!S_ISREG(status.st_mode) || status.st_nlink > 1) && unlinkat(cache->folder, LEDGER_NAME, 0))
        return -1;
    return openat(cache->folder, LEDGER_NAME, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
}

void cache_store(Cache *cache, Digest key, Bytes contents)
{
    uint64_t needed = disk_bytes(2 * sizeof(Digest) + contents.length);
    if (needed > cache->limit)
        return;
    int ledger = open_ledger(cache);
    if (ledger < 0 || flock(ledger, LOCK_EX) || !make_room(cache, ledger, needed) || !write_entry(cache, key, contents))
        cache->problem = errno;
    if (ledger >= 0)
        close(ledger);
}

int cache_problem(const Cache *cache)
{
    return cache->problem;
}
