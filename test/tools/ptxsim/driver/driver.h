/* The stand-in driver's state. One lock guards all of it. */
#ifndef PTXSIM_DRIVER_H
#define PTXSIM_DRIVER_H

#include <pthread.h>

#include "test/tools/ptxsim/driver/api.h"
#include "test/tools/ptxsim/machine/machine.h"

#define DRIVER_COUNTERS(COUNTER)                                                                                       \
    COUNTER(driver_calls)                                                                                              \
    COUNTER(launches)                                                                                                  \
    COUNTER(allocations)                                                                                               \
    COUNTER(frees)                                                                                                     \
    COUNTER(peak_device_bytes)                                                                                         \
    COUNTER(host_to_device_bytes)                                                                                      \
    COUNTER(device_to_host_bytes)                                                                                      \
    COUNTER(device_to_device_bytes)                                                                                    \
    COUNTER(synchronizations)                                                                                          \
    COUNTER(modules)                                                                                                   \
    COUNTER(cubins)                                                                                                    \
    COUNTER(graph_captures)                                                                                            \
    COUNTER(graph_instantiations)                                                                                      \
    COUNTER(graph_updates)                                                                                             \
    COUNTER(graph_launches)                                                                                            \
    COUNTER(leaks)                                                                                                     \
    COUNTER(errors)

typedef struct {
#define COUNTER_FIELD(name) uint64_t name;
    DRIVER_COUNTERS(COUNTER_FIELD)
#undef COUNTER_FIELD
} Totals;

typedef enum { WORK_LAUNCH, WORK_COPY, WORK_FILL, WORK_RECORD, WORK_WAIT } WorkKind;

/* One queued operation. `bytes` holds a launch's parameters, or a staged copy of pageable memory. */
typedef struct Work {
    struct Work *next;
    WorkKind kind;
    uint64_t sequence;
    Launch launch;
    uint64_t to, from, size;
    bool to_device, from_device;
    uint32_t pattern;
    Event *event;
    Stream *awaited;
    uint64_t awaited_sequence;
    size_t byte_count;
    _Alignas(16) uint8_t bytes[];
} Work;

typedef struct {
    Work *first, *last;
} Queue;

typedef enum { HANDLE_STREAM, HANDLE_EVENT, HANDLE_GRAPH, HANDLE_EXECUTABLE, HANDLE_KINDS } HandleKind;

/* Heads every stream, event and graph. Destroyed ones stay allocated, so that a stale handle is recognised. */
typedef struct Handle {
    struct Handle *next;
} Handle;

typedef enum { CAPTURE_NONE, CAPTURE_ACTIVE, CAPTURE_INVALIDATED } CaptureState;
typedef enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED } CaptureMode;

struct Stream {
    Handle handle;
    Queue queue, captured;
    bool is_blocking, is_per_thread;
    CaptureState capture;
    CaptureMode capture_mode;
    pthread_t capturing_thread;
};

typedef struct {
    bool is_initialized, is_inherited; /* the latter in the child of a fork */
    int architecture, retain_count, pushed_contexts;
    uint64_t live_allocations;
    int sticky_status;
    const char *call; /* the entry point being served */
    Module *modules;
    Handle *handles[HANDLE_KINDS], *destroyed;
    Stream legacy_stream;
    Totals totals;
} Driver;

extern Driver driver;

typedef enum { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT } Needs;

int enter_driver(const char *call, Needs needs);
void leave_driver(const int *entered);

/* Opens an entry point: holds the lock until it returns, and returns early if the call may not proceed. */
#define ENTER(needs)                                                                                                   \
    __attribute__((cleanup(leave_driver))) const int entered = enter_driver(__func__, needs);                          \
    TRY(entered)

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        int failure = (call);                                                                                          \
        if (failure)                                                                                                   \
            return failure;                                                                                            \
    } while (0)

#define REQUIRE(condition, ...) TRY((condition) ? CUDA_SUCCESS : broken_rule(__VA_ARGS__))
#define REQUIRE_POINTER(name) REQUIRE(name, CUDA_ERROR_INVALID_VALUE, "'%s' is null", #name)

/* Explains on standard error why the current call fails. */
void explain(const char *format, ...) PRINTF_LIKE(1);
#define broken_rule(status, ...) (explain(__VA_ARGS__), (status))

void *handle_create(HandleKind kind, size_t size);
int handle_check(HandleKind kind, const void *handle);
void handle_destroy(HandleKind kind, void *handle);
/* What the program has created and not destroyed. */
uint64_t count_live_objects(void);

Context *primary_context(void);
/* Also returns a sticky fault. */
int check_current_context(void);
int check_device(int device);
int compute_mode(void);
uint32_t shared_memory_limit(void);
uint64_t device_memory_size(void);

/* Replaces the null, legacy and per-thread handles with their streams, and checks any other. */
int resolve_stream(Stream **stream);
/* Queues or captures a copy of `work`, followed by its `byte_count` bytes. */
int submit(Stream *stream, const Work *work, const void *bytes);
bool queue_append(Queue *queue, const Work *work, const void *bytes);
void queue_clear(Queue *queue);
int finish_stream(Stream *stream);
int finish_everything(void);
void reset_streams(void);
void reset_graphs(void);

/* Fails, and invalidates the captures concerned, if a capture forbids allocating, freeing or waiting now. */
int check_unsafe_call(void);
/* The same for the use of a stream, which for the legacy stream involves every blocking one. */
int check_stream_use(Stream *stream);
int invalidate_capture(Stream *stream, int status, const char *cause);

/* Checks a launch, and gathers its parameters into PARAMETER_LIMIT `bytes`. */
int describe_launch(const KernelNodeParameters *request, Work *work, uint8_t *bytes);
int perform_launch(const Work *work);
int perform_transfer(const Work *work);

bool report_is_wanted(void);
void report_launch(const Launch *launch, const Counters *counters);

#endif
