#include "lib/base/tasks.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "lib/base/jobserver.h"

typedef struct {
    TaskList tasks;
    atomic_int next, *finished;
    int drained; /* becomes readable when no task is left to start */
} Queue;

typedef struct {
    Queue *queue;
    int number;
    pthread_t thread;
} Worker;

static void work(Queue *queue, int worker)
{
    for (int next; (next = queue->next++) < queue->tasks.count;) {
        queue->tasks.items[next].run(queue->tasks.items[next].context, worker);
        if (queue->finished)
            ++*queue->finished;
    }
}

static void *work_with_token(void *context)
{
    const Worker *worker = context;
    if (jobserver_take(worker->queue->drained)) {
        work(worker->queue, worker->number);
        jobserver_give_back();
    }
    return NULL;
}

static int dearest_first(const void *left, const void *right)
{
    int64_t a = ((const Task *)left)->cost, b = ((const Task *)right)->cost;
    return (a < b) - (a > b);
}

void tasks_run(TaskList tasks, int threads, atomic_int *finished)
{
    if (!tasks.count)
        return;
    qsort(tasks.items, (size_t)tasks.count, sizeof(Task), dearest_first);
    Queue queue = {tasks, 0, finished, eventfd(0, EFD_CLOEXEC)};
    Worker workers[MAXIMUM_WORKERS];
    int count = 1;
    /* A task may recurse as deeply as its caller. */
    pthread_attr_t own, attributes;
    size_t stack_bytes;
    pthread_attr_init(&attributes);
    if (threads > 1 && !pthread_getattr_np(pthread_self(), &own)) {
        if (!pthread_attr_getstacksize(&own, &stack_bytes))
            pthread_attr_setstacksize(&attributes, stack_bytes);
        pthread_attr_destroy(&own);
    }
    /* This thread works too, so one that cannot be started only costs time. */
    for (; queue.drained >= 0 && count < threads && count < tasks.count && count < MAXIMUM_WORKERS; count++) {
        workers[count] = (Worker){&queue, count};
        if (pthread_create(&workers[count].thread, &attributes, work_with_token, &workers[count]))
            break;
    }
    pthread_attr_destroy(&attributes);
    work(&queue, 0);
    if (queue.drained < 0)
        return;
    eventfd_write(queue.drained, 1);
    for (int k = 1; k < count; k++)
        pthread_join(workers[k].thread, NULL);
    close(queue.drained);
}
