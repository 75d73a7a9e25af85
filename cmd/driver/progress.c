#include "cmd/driver/progress.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "cmd/driver/process.h"

#define ERASE_LINE "\r\033[K"

enum { TICK_NANOSECONDS = 200000000, QUIET_TICKS = 5, SECOND = 1000000000 };

struct Progress {
    _Atomic(const char *) label;
    atomic_int steps, done;
    sem_t stopped;
    pthread_t thread;
};

/* Cut to the terminal's width, since a line that wraps cannot be erased. */
static void draw(const Progress *progress, double seconds)
{
    char count[32] = "", line[256];
    if (progress->steps)
        snprintf(count, sizeof count, ", %d of %d", progress->done, progress->steps);
    snprintf(line, sizeof line, "fxc: %s%s (%.0f s)", progress->label, count, seconds);
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    fprintf(stderr, ERASE_LINE "%.*s", size.ws_col ? size.ws_col - 1 : (int)sizeof line, line);
}

static bool waits_a_tick(Progress *progress)
{
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_sec += (end.tv_nsec + TICK_NANOSECONDS) / SECOND;
    end.tv_nsec = (end.tv_nsec + TICK_NANOSECONDS) % SECOND;
    return sem_timedwait(&progress->stopped, &end) != 0;
}

static void *keep_drawing(void *context)
{
    double start = seconds_now();
    int ticks = 0;
    while (waits_a_tick(context))
        if (++ticks >= QUIET_TICKS)
            draw(context, seconds_now() - start);
    if (ticks >= QUIET_TICKS)
        fputs(ERASE_LINE, stderr);
    return NULL;
}

Progress *progress_start(Arena *arena)
{
    const char *terminal = getenv("TERM");
    if (!isatty(STDERR_FILENO) || (terminal && !strcmp(terminal, "dumb")))
        return NULL;
    Progress *progress = NEW(arena, Progress);
    progress->label = "starting";
    sem_init(&progress->stopped, 0, 0);
    return pthread_create(&progress->thread, NULL, keep_drawing, progress) ? NULL : progress;
}

atomic_int *progress_enter(Progress *progress, const char *label, int steps)
{
    if (!progress)
        return NULL;
    progress->done = 0;
    progress->steps = steps;
    progress->label = label;
    return &progress->done;
}

void progress_stop(Progress *progress)
{
    if (!progress)
        return;
    sem_post(&progress->stopped);
    pthread_join(progress->thread, NULL);
    sem_destroy(&progress->stopped);
}
