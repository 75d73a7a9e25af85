/* Errors for the user, collected until the command prints them. */
#ifndef FXC_LIB_BASE_DIAGNOSTICS_H
#define FXC_LIB_BASE_DIAGNOSTICS_H

#include <stdbool.h>

#include "lib/base/text.h"

/* Also the exit statuses of the command. */
typedef enum { STATUS_DONE, STATUS_REFUSED, STATUS_USAGE, STATUS_FAULT } Status;

/* `line` counts from 1, and is 0 where the file has no lines. */
typedef struct {
    const char *file;
    int line;
} Location;

/* Start from `Diagnostics diagnostics = {{arena}}`. */
typedef struct {
    Text text;
    Status status; /* that of the first error */
} Diagnostics;

/* Each records "FILE:LINE: error: MESSAGE" and returns false, for `return refuse(...)`. */
bool refuse(Diagnostics *diagnostics, Location where, const char *format, ...) __attribute__((format(printf, 3, 4)));
bool report(Diagnostics *diagnostics, Status status, Location where, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Adds an indented line under the latest error. */
void explain(Diagnostics *diagnostics, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds the errors of `more`. */
void diagnostics_add(Diagnostics *diagnostics, const Diagnostics *more);

static inline bool failed(const Diagnostics *diagnostics)
{
    return diagnostics->status != STATUS_DONE;
}

/* For our own bugs, never for bad input: prints the message with the running activity and ends the process with
 * STATUS_FAULT. */
_Noreturn void internal_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Names what this thread is doing, such as a pass, for internal_fault. */
void set_activity(const char *name);

#define REQUIRE(condition) ((condition) ? (void)0 : internal_fault("%s:%d: %s", __FILE__, __LINE__, #condition))

#endif
