/* soak LIBRARY DEVICE SCENARIO COUNT: long use of a library. Prints, as JSON, what the process holds once it is warm
 * and what it holds at the end. */
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"

enum { THREADS = 8, SIMULATED_ROWS = 20 /* more shapes than an instance keeps graphs for */, CHILD_SECONDS = 60 };

static const char *path;
static FxcModelOptions options;
static const FxcApi *api;
static FxcModel *model;
static int most_rows;

/* ---- What the process holds ---- */

static long count_entries(const char *name)
{
    DIR *folder = opendir(name);
    long count = 0;
    EXPECT(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void print_holdings(void)
{
    FILE *maps = fopen("/proc/self/smaps", "re");
    long mappings = 0, resident_kilobytes = 0;
    EXPECT(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        if (!strncmp(line, "Rss:", 4)) {
            mappings++;
            resident_kilobytes += strtol(line + 4, NULL, 10);
        }
    fclose(maps);
    struct mallinfo2 heap = mallinfo2();
    printf("{\"heap_bytes\": %zu, \"resident_bytes\": %ld, \"mappings\": %ld, \"files\": %ld}\n",
           heap.uordblks + heap.hblkhd, 1024 * resident_kilobytes, mappings, count_entries("/proc/self/fd"));
}

/* ---- Loading ---- */

static void *open_model(void)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    EXPECT(library);
    api = ((FxcEntry *)dlsym(library, FXC_ENTRY_NAME))(FXC_API_VERSION);
    SUCCEEDS(api->load_model(&options, &model, &error));
    return library;
}

static void close_model(void *library)
{
    api->release_model(model);
    EXPECT(!dlclose(library) && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
}

static void run_new_instance(void)
{
    static Call call;
    FxcInstance *instance;
    SUCCEEDS(api->create_instance(model, NULL, &instance, &error));
    run_and_check(api, instance, &call, most_rows, 1);
    api->destroy_instance(instance);
}

static void load_often(int count)
{
    for (int left = count; left > 0; left--) {
        void *library = open_model();
        run_new_instance();
        close_model(library);
    }
    print_holdings();
}

/* ---- Threads ---- */

typedef struct {
    pthread_t thread;
    FxcInstance *instance;
    Call call;
    atomic_int calls; /* finished so far */
    unsigned random;
} Worker;

static Worker workers[THREADS];
static pthread_barrier_t meeting;
static atomic_int calls_left;

/* The main thread acts between the two waits. */
static void meet(void)
{
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
}

static void call_once(Worker *worker, int rows)
{
    run_and_check(api, worker->instance, &worker->call, rows, worker->calls + 1);
    worker->calls++;
}

static void *work(void *own)
{
    Worker *worker = own;
    SUCCEEDS(api->create_instance(model, NULL, &worker->instance, &error));
    for (int rows = 1; rows <= most_rows; rows++)
        call_once(worker, rows);
    meet();
    while (atomic_fetch_sub_explicit(&calls_left, 1, memory_order_relaxed) > 0) /* relaxed, so as to hide no race */
        call_once(worker, 1 + rand_r(&worker->random) % most_rows);
    meet();
    api->destroy_instance(worker->instance);
    return NULL;
}

static void hold_meeting(void)
{
    pthread_barrier_wait(&meeting);
    print_holdings();
    pthread_barrier_wait(&meeting);
}

/* ---- Forks ---- */

/* A run that the fork cut off has happened or not, or else the instance says that it does not know. */
static void take_over(Worker *worker)
{
    float calls;
    FxcTensor state = state_at(&calls);
    FxcStatus status = api->get_state(worker->instance, 0, &state, NULL);
    if (options.device_type == FXC_DEVICE_CUDA) {
        call_prepare(&worker->call, 1, 0);
        EXPECT(status == FXC_ERROR_UNAVAILABLE && call_run(api, worker->instance, &worker->call, NULL) == status);
        EXPECT(api->synchronize(worker->instance, NULL) == status);
    } else {
        EXPECT(status == FXC_ERROR_USAGE || (status == FXC_OK && (unsigned)((int)calls - worker->calls) <= 1));
        if (status != FXC_OK)
            SUCCEEDS(api->reset_state(worker->instance, &error));
        worker->calls = status == FXC_OK ? (int)calls : 0;
        call_once(worker, most_rows);
        call_once(worker, 1);
    }
    api->destroy_instance(worker->instance);
}

static void be_child(void)
{
    alarm(CHILD_SECONDS);
    for (Worker *worker = workers; worker < workers + THREADS; worker++)
        take_over(worker);
    api->release_model(model);
    if (options.device_type == FXC_DEVICE_CUDA) /* a new model must find the inherited driver unusable too */
        options.device_type = FXC_DEVICE_AUTO;
    SUCCEEDS(api->load_model(&options, &model, &error));
    EXPECT(api->model_device(model).device_type == FXC_DEVICE_CPU);
    run_new_instance();
    _exit(0);
}

static void fork_often(int count)
{
    for (int left = count; left > 0; left--) {
        pid_t child = fork();
        if (child == 0)
            be_child();
        int status;
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
    }
    calls_left = 0;
}

/* With `forks`, the calls go on until those are done. */
static void call_often(int count, int forks)
{
    void *library = open_model();
    calls_left = count;
    EXPECT(!pthread_barrier_init(&meeting, NULL, THREADS + 1));
    for (int i = 0; i < THREADS; i++) {
        workers[i].random = (unsigned)i;
        EXPECT(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    hold_meeting();
    if (forks)
        fork_often(forks);
    hold_meeting();
    for (int i = 0; i < THREADS; i++)
        EXPECT(!pthread_join(workers[i].thread, NULL));
    close_model(library);
}

int main(int count, char **words)
{
    enum { WARMING_LOADS = 20 };
    static char output[BUFSIZ];
    EXPECT(count == 5 && !setvbuf(stdout, output, _IOLBF, sizeof output));
    path = words[1];
    options = options_for(words[2]);
    most_rows = options.device_type == FXC_DEVICE_CPU ? MOST_ROWS : SIMULATED_ROWS;
    int number = (int)strtol(words[4], NULL, 10);
    if (!strcmp(words[3], "calls")) {
        call_often(number, 0);
    } else if (!strcmp(words[3], "forks")) {
        call_often(INT32_MAX, number);
    } else {
        load_often(WARMING_LOADS);
        load_often(number);
    }
    return 0;
}
