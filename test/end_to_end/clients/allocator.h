/* What the runtime asks of libc, counted and refused on demand. */
#ifndef FXC_TEST_ALLOCATOR_H
#define FXC_TEST_ALLOCATOR_H

typedef struct {
    long requests, failing_request; /* from 1 */
    long held;                      /* blocks, mappings, threads and files */
} Allocator;

extern Allocator allocator;

#endif
