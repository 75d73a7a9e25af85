/* Runs a plan's steps. A model has an executor for its prepare steps, and each instance has one for its runs. */
#ifndef FXC_RUNTIME_EXECUTOR_H
#define FXC_RUNTIME_EXECUTOR_H

#include "cancel.h"
#include "memory.h"
#include "pool.h"
#include "sizes.h"
#include "weights.h"

#pragma GCC visibility push(hidden)

typedef struct {
    void (*callback)(const char *text, void *context); /* NULL for standard output */
    void *context;
    Block text, elements;
} Printer;

/* A launch as it was last worked out. */
typedef struct {
    uint64_t valid_for; /* the sizes' count of changes; 0 if its buffers can move while the sizes stay */
    int64_t grid[3];    /* the first is 0 if it is skipped */
    int64_t work;
    size_t scratch_stride;
} ResolvedLaunch;

/* What an executor keeps for each entry point. */
typedef struct {
    const PlanVariant *variant;
    Sizes sizes;
    char **addresses;   /* by buffer */
    Block *blocks;      /* by buffer, for one that is neither the caller's nor in an arena */
    bool *borrowed;     /* by buffer: an earlier entry point has made the same contents, at that address */
    int64_t *arguments; /* as the plan's, resolved */
    ResolvedLaunch *launches;
    bool unchecked; /* its kernels were launched since its error word was read */
} Frame;

typedef struct {
    Frame *frames, *frame; /* by entry point, and the one at work */
    int32_t frame_count;
    const Weights *weights;
    Queue queue;
    bool unchecked;     /* as that of any frame */
    bool overlapping;   /* some of those kernels are of an earlier run than the latest */
    bool writing;       /* a failure now would leave state or written inputs partly changed */
    int32_t error_word; /* this and the next receive copies, which may still be queued when a wait has failed */
    int64_t read_value;
    FxcPool *pool;
    Cancellation cancellation;
    Block scratch;
    Printer printer;
    FxcLaunchObserver *observer;
    void *observer_context;
    FxcDevice device;
    Block call_arguments;
    FxcCollectives collectives;
    bool communicating;   /* one has been started and not awaited */
    FxcProgress progress; /* has a function while one needs calls to move along */
} Executor;

/* Start from one that is zeroed but for its queue, device, pool and callbacks. Destroy it even after a failure. */
FxcStatus fxc_executor_create(Executor *executor, const PlanLibrary *library, int32_t variant, const Weights *weights,
                              FxcError *error);
void fxc_executor_destroy(Executor *executor);
/* Forgets, without freeing it, all that a run which stopped at an unknown point may have been changing. */
void fxc_executor_abandon_run(Executor *executor);

/* These two are for the frame at work. */

/* Gives one buffer a block of its own, of its present size. */
FxcStatus fxc_executor_allocate(Executor *executor, int32_t buffer, size_t alignment, FxcError *error);
/* Gives every buffer of a kind its place in `arena`, whose size is the value `bytes`; in checking mode, a block. */
FxcStatus fxc_executor_place(Executor *executor, PlanBufferKind kind, int32_t bytes, Block *arena, FxcError *error);

/* Waits for queued work, and reports a check that failed in it, once. */
FxcStatus fxc_executor_collect(Executor *executor, FxcError *error);
/* The same, but nearly free on the host while all is well. */
static inline FxcStatus fxc_executor_settle(Executor *executor, FxcError *error)
{
    const int32_t *word = (const int32_t *)executor->frame->addresses[PLAN_ERROR_WORD];
    if (executor->queue.cuda || (word && *word))
        return fxc_executor_collect(executor, error);
    executor->unchecked = executor->overlapping = false;
    return FXC_OK;
}
/* In checking mode, reports a write just outside a buffer. */
FxcStatus fxc_executor_verify(const Executor *executor, FxcError *error);

FxcStatus fxc_executor_run(Executor *executor, PlanRange steps, FxcError *error);

/* The kinds of step that have a file of their own. */
FxcStatus fxc_executor_launch(Executor *executor, PlanRange launches, FxcError *error);
/* Runs the first `*done` trips of a parallel loop, on all threads at once. */
FxcStatus fxc_executor_share_trips(Executor *executor, const PlanStep *loop, int64_t trips, int64_t *done,
                                   FxcError *error);
FxcStatus fxc_executor_print(Executor *executor, PlanRange pieces, FxcError *error);
FxcStatus fxc_executor_communicate(Executor *executor, const PlanStep *step, FxcError *error);
FxcStatus fxc_executor_finish_collectives(Executor *executor, FxcError *error);
FxcStatus fxc_executor_call(Executor *executor, const PlanStep *step, FxcError *error);

/* Moves started collectives along. Returns the work, up to `cycles`, that each thread may do before the next call. */
int64_t fxc_executor_progress(Executor *executor, int64_t cycles);

/* Tells the observer of a launch. `counted` is the kernel whose work was reported last. */
void fxc_executor_report(Executor *executor, const PlanLaunch *launch, int64_t start_ns, int64_t end_ns,
                         int32_t *counted);

#pragma GCC visibility pop

#endif
