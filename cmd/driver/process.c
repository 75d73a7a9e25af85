#include "cmd/driver/process.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <time.h>

#include "lib/base/list.h"
#include "lib/base/temporary.h"

/* Expressions are walked recursively. The stack is only address space until it is touched. */
#define LARGEST_STACK ((size_t)1 << 29)
#define SMALLEST_STACK ((size_t)1 << 24)

typedef struct {
    Status (*body)(void *context);
    void *context;
    Status status;
} Task;

/* The process still ends by the signal that it was sent, which is how a shell or make knows to stop as well. */
static void on_interruption(int number)
{
    temporary_remove_all();
    signal(number, SIG_DFL);
    raise(number);
}

static void handle_interruptions(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (int k = 0; k < COUNT_OF(numbers); k++) {
        struct sigaction action;
        if (!sigaction(numbers[k], NULL, &action) && action.sa_handler != SIG_IGN) /* as under nohup */
            sigaction(numbers[k], &(struct sigaction){.sa_handler = on_interruption}, NULL);
    }
}

#ifdef __SANITIZE_ADDRESS__
/* The sanitizer's own report says more. */
static void handle_crashes(void)
{
}
#else
static void on_crash(int number)
{
    internal_fault("crashed with signal %d (%s)", number, strsignal(number));
}

static void handle_crashes(void)
{
    static char stack[1 << 17]; /* the crash may be an overflow of the thread's own */
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
    for (int k = 0; k < COUNT_OF(numbers); k++)
        sigaction(numbers[k], &(struct sigaction){.sa_handler = on_crash, .sa_flags = SA_ONSTACK}, NULL);
}
#endif

static void *run_task(void *argument)
{
    Task *task = argument;
    handle_crashes();
    task->status = task->body(task->context);
    return NULL;
}

static bool run_on_stack(Task *task, size_t bytes)
{
    pthread_attr_t attributes;
    pthread_t thread;
    if (pthread_attr_init(&attributes))
        return false;
    bool started =
        !pthread_attr_setstacksize(&attributes, bytes) && !pthread_create(&thread, &attributes, run_task, task);
    pthread_attr_destroy(&attributes);
    if (started)
        pthread_join(thread, NULL);
    return started;
}

/* LLVM frees all of its memory after each kernel, which malloc would hand back and then fault in again. */
static void keep_freed_memory(void)
{
    enum { KEPT_BYTES = 16 << 20, LEAST_MAPPED_BYTES = 2 << 20 };
    mallopt(M_TOP_PAD, KEPT_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
    mallopt(M_MMAP_THRESHOLD, LEAST_MAPPED_BYTES);
}

Status process_run(Status (*body)(void *context), void *context)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if our parent ignores it, the C compiler's status would be lost */
    handle_interruptions();
    keep_freed_memory();

    Task task = {body, context};
    for (size_t bytes = LARGEST_STACK; bytes >= SMALLEST_STACK; bytes /= 2)
        if (run_on_stack(&task, bytes))
            return task.status;
    run_task(&task);
    return task.status;
}

int processor_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
