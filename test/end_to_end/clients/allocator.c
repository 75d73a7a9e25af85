/* The linker's --wrap sends here only the calls of the program's own objects, and not the simulator's or libc's. */
#include "allocator.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>

Allocator allocator;

static bool must_fail(void)
{
    bool fails = ++allocator.requests == allocator.failing_request;
    if (fails)
        errno = ENOMEM;
    return fails;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define WRAP(Type, name, parameters)                                                                                   \
    Type __real_##name parameters;                                                                                     \
    Type __wrap_##name parameters;                                                                                     \
    Type __wrap_##name parameters

/* `gain` is what the call adds to what is held, if it gives `result`. */
#define REFUSABLE(Type, name, parameters, arguments, failure, gain)                                                    \
    WRAP(Type, name, parameters)                                                                                       \
    {                                                                                                                  \
        Type result = must_fail() ? failure : __real_##name arguments;                                                 \
        allocator.held += (gain);                                                                                      \
        return result;                                                                                                 \
    }

REFUSABLE(void *, malloc, (size_t bytes), (bytes), NULL, result != NULL)
REFUSABLE(void *, calloc, (size_t count, size_t size), (count, size), NULL, result != NULL)
REFUSABLE(void *, realloc, (void *old, size_t bytes), (old, bytes), NULL, !old && result)
REFUSABLE(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes), NULL, result != NULL)
REFUSABLE(void *, mmap, (void *address, size_t bytes, int protection, int flags, int file, off_t offset),
          (address, bytes, protection, flags, file, offset), MAP_FAILED, result != MAP_FAILED)
REFUSABLE(int, mprotect, (void *address, size_t bytes, int protection), (address, bytes, protection), -1, 0)
REFUSABLE(FILE *, fopen, (const char *path, const char *mode), (path, mode), NULL, result != NULL)
REFUSABLE(int, pthread_create, (pthread_t * thread, const pthread_attr_t *options, void *start(void *), void *argument),
          (thread, options, start, argument), EAGAIN, !result)

WRAP(void, free, (void *address))
{
    allocator.held -= address != NULL;
    __real_free(address);
}

WRAP(int, munmap, (void *address, size_t bytes))
{
    allocator.held--;
    return __real_munmap(address, bytes);
}

WRAP(int, fclose, (FILE * file))
{
    allocator.held--;
    return __real_fclose(file);
}

WRAP(int, pthread_join, (pthread_t thread, void **result))
{
    allocator.held--;
    return __real_pthread_join(thread, result);
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */
