/* A client of Make's jobserver. A process may do one thing at a time by right, and takes a token for each other. */
#ifndef FXC_LIB_BASE_JOBSERVER_H
#define FXC_LIB_BASE_JOBSERVER_H

#include <stdbool.h>

typedef enum {
    JOBSERVER_NONE,
    JOBSERVER_JOINED,
    JOBSERVER_SERIAL,      /* make -j1 */
    JOBSERVER_UNREACHABLE, /* MAKEFLAGS names one, but Make kept it from this command */
} JobserverState;

/* Follows MAKEFLAGS. Call it before any thread takes a token; later calls only repeat the answer. */
JobserverState jobserver_join(void);

/* Waits for a token. False if the descriptor `cancel` becomes readable first. True at once without a jobserver. */
bool jobserver_take(int cancel);
void jobserver_give_back(void);

/* For a process that is ending early. Safe in a signal handler. */
void jobserver_give_back_all(void);

#endif
