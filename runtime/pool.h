/* Threads that share the tasks of one CPU kernel at a time. The calling thread is one of them. */
#ifndef FXC_RUNTIME_POOL_H
#define FXC_RUNTIME_POOL_H

#include "common.h"

/* After the feature macros: Clang's includes the C library's headers. */
#include <stdatomic.h>

#pragma GCC visibility push(hidden)

enum { POOL_MAXIMUM_THREADS = 1024 };

typedef struct {
    PlanFunction *function;
    void *const *pointers;
    const int64_t *scalars;
    int64_t tasks;
    int64_t work;  /* about how many cycles all the tasks take on one core */
    char *scratch; /* thread k gets scratch + k * scratch_stride */
    size_t scratch_stride;
    int64_t first_task; /* the kernel's number for the first of the tasks */
} Job;

/* Libraries share a pool, each with its own copy of the runtime. They know only this much of it, and call the code of
 * the one that made it. Change the version with this struct or with Job. */
enum { POOL_VERSION = 1 };

struct FxcPool {
    uint32_t version;
    int32_t threads;
    _Atomic int32_t references;
    /* Returns how many tasks it did, from the first. That is all of them, unless the threads are busy with another
     * caller's job: then this caller does one share alone. A thread that could not be started only costs time. */
    int64_t (*run)(FxcPool *pool, const Job *job);
    void (*destroy)(FxcPool *pool);
};

/* With one reference, which fxc_release_pool drops; NULL when memory ran out. The threads start with the first job that
 * is worth sharing. */
FxcPool *fxc_pool_create(int32_t threads);
/* Adds a reference to a caller's pool. */
FxcStatus fxc_pool_retain(FxcPool *pool, FxcError *error);
/* How many threads a job keeps busy. */
int64_t fxc_pool_shares(int64_t threads, int64_t tasks, int64_t work);

#pragma GCC visibility pop

#endif
