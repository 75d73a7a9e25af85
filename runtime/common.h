/* What every file of the runtime starts with: feature macros, the plan, and failure with a message. */
#ifndef FXC_RUNTIME_COMMON_H
#define FXC_RUNTIME_COMMON_H

/* Set here so that plain `cc` builds the runtime beside a stub. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "plan.h"

#pragma GCC visibility push(hidden)

/* Returns from the calling function unless the status is FXC_OK. */
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        FxcStatus tried = (call);                                                                                      \
        if (tried != FXC_OK)                                                                                           \
            return tried;                                                                                              \
    } while (0)

/* Sets the message and gives the status, for `return FAIL(...)`. */
#define FAIL(error, status, ...) (fxc_error_set(error, __VA_ARGS__), (status))
#define OUT_OF_MEMORY(error) FAIL(error, FXC_ERROR_MEMORY, "out of memory")

void fxc_error_set(FxcError *error, const char *format, ...) __attribute__((cold, format(printf, 2, 3)));
void fxc_error_append(FxcError *error, const char *format, ...) __attribute__((cold, format(printf, 2, 3)));

/* Zeroed, and NULL only when memory ran out, even for no items. */
#define ALLOCATE(Type, count) ((Type *)calloc((size_t)(count) + 1, sizeof(Type)))

static inline size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

#pragma GCC visibility pop

#endif
