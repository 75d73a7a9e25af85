/* The streams, events and graphs that are alive. */
#include <stdlib.h>

#include "test/tools/ptxsim/driver/driver.h"

void *handle_create(HandleKind kind, size_t size)
{
    Handle *handle = calloc(1, size);
    if (handle) {
        handle->next = driver.handles[kind];
        driver.handles[kind] = handle;
    }
    return handle;
}

int handle_check(HandleKind kind, const void *handle)
{
    static const char *const names[] = {"stream", "event", "graph", "executable graph"};
    for (const Handle *live = driver.handles[kind]; live; live = live->next)
        if (live == handle)
            return CUDA_SUCCESS;
    return broken_rule(CUDA_ERROR_INVALID_HANDLE, "%p is not a live %s", handle, names[kind]);
}

void handle_destroy(HandleKind kind, void *handle)
{
    Handle **link = &driver.handles[kind], *destroyed = handle;
    while (*link != destroyed)
        link = &(*link)->next;
    *link = destroyed->next;
    destroyed->next = driver.destroyed;
    driver.destroyed = destroyed;
}

uint64_t count_live_objects(void)
{
    uint64_t count = driver.live_allocations;
    for (const Module *module = driver.modules; module; module = module->next)
        count++;
    for (HandleKind kind = 0; kind < HANDLE_KINDS; kind++)
        for (const Handle *handle = driver.handles[kind]; handle; handle = handle->next)
            count += kind != HANDLE_STREAM || !((const Stream *)handle)->is_per_thread;
    return count;
}
