/* A job is cut into units, and each thread gets a contiguous share of them, the same from kernel to kernel, so that
 * rows stay in one core's cache. A thread takes its own share from the front, then others' from the back.
 *
 * A job ends when its units are done, not when every thread has seen it, so one that sleeps or was descheduled holds
 * nobody up. That is safe because a thread reads the job only after it has claimed a unit, and the job cannot change
 * until that unit is reported.
 *
 * The threads serve one caller at a time. Any other works alone meanwhile, so no instance waits for another. */
#include "pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host.h"

enum {
    CACHE_LINE = 128,             /* two lines on x86, which are fetched in pairs */
    SHARE_CYCLES = 6000,          /* less than this is not worth handing to another core */
    UNIT_CYCLES = 20000,          /* nor less than this worth another call of the kernel */
    MAXIMUM_UNITS_PER_SHARE = 32, /* bounds the time that threads idle at the end of a job */
    SPIN_NANOSECONDS = 50000,     /* a waiting thread keeps its core for so long, */
    YIELD_NANOSECONDS = 1000000,  /* then offers it to others until this, and then sleeps */
    MOVE_NANOSECONDS = 20000000,  /* at least so long between two tries to leave the caller's core, */
    MOST_MOVE_DOUBLINGS = 7,      /* and twice as long after each that did not last */
};

typedef struct Pool Pool;

typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t share; /* the first unclaimed unit, and in the high half the end */
    Pool *pool;
    pthread_t thread;
    int64_t moved_at;
    int move_doublings;
} Member;

struct Pool {
    FxcPool handle;

    /* 0, or 1 + the fxc_host_generation of the caller that has the threads, so that a fork frees them. */
    _Alignas(CACHE_LINE) _Atomic uint32_t taken;

    _Alignas(CACHE_LINE) Job job;
    uint32_t units;
    _Atomic int caller_core; /* when the job began, or -1 */

    _Alignas(CACHE_LINE) _Atomic uint32_t unfinished; /* units */
    atomic_bool caller_sleeps;

    _Alignas(CACHE_LINE) _Atomic uint32_t wakeups; /* changes with each job */
    _Atomic uint32_t sleepers;

    _Alignas(CACHE_LINE) atomic_bool stopping;
    bool started;
    uint32_t generation;
    int32_t size, running; /* members, counting the caller as the first */
    Member members[];
};

static void sleep_while(_Atomic uint32_t *word, uint32_t value)
{
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

static void wake_all(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

typedef struct {
    uint32_t turns;
    int64_t start;
} Patience;

/* Passes a moment. False when it is time to sleep. */
static bool linger(Patience *patience)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (++patience->turns % 64)
        return true;
    int64_t now = fxc_host_nanoseconds();
    if (patience->turns == 64)
        patience->start = now;
    if (now - patience->start > SPIN_NANOSECONDS)
        sched_yield();
    return now - patience->start < YIELD_NANOSECONDS;
}

static uint64_t make_share(uint32_t first, uint32_t end)
{
    return (uint64_t)end << 32 | first;
}

static bool has_work(Member *member)
{
    uint64_t share = atomic_load_explicit(&member->share, memory_order_relaxed);
    return (uint32_t)share != share >> 32;
}

/* Takes half of what is left of a share, which makes few calls and still leaves some to balance with.
 * Returns how many units, from `*first`. */
static uint32_t claim(Member *member, bool from_front, uint32_t *first)
{
    uint64_t share = atomic_load_explicit(&member->share, memory_order_relaxed);
    for (;;) {
        uint32_t begin = (uint32_t)share, end = (uint32_t)(share >> 32), count = (end - begin + 1) / 2;
        if (!count)
            return 0;
        *first = from_front ? begin : end - count;
        uint64_t rest = from_front ? make_share(begin + count, end) : make_share(begin, end - count);
        if (atomic_compare_exchange_weak_explicit(&member->share, &share, rest, memory_order_acquire,
                                                  memory_order_relaxed))
            return count;
    }
}

/* total * part / parts, without overflow. */
static int64_t portion(int64_t total, int64_t part, int64_t parts)
{
    return total / parts * part + total % parts * part / parts;
}

static void take_part(Pool *pool, int32_t self)
{
    const Job *job = &pool->job;
    for (int32_t turn = 0; turn < pool->size; turn++) {
        Member *member = &pool->members[(self + turn) % pool->size];
        uint32_t done = 0, first, count;
        for (; (count = claim(member, turn == 0, &first)); done += count)
            job->function(job->pointers, job->scalars, job->first_task + portion(job->tasks, first, pool->units),
                          job->first_task + portion(job->tasks, first + count, pool->units),
                          job->scratch ? job->scratch + (size_t)self * job->scratch_stride : NULL);
        if (done && atomic_fetch_sub(&pool->unfinished, done) == done) {
            if (atomic_load(&pool->caller_sleeps))
                wake_all(&pool->unfinished);
            return;
        }
        if (self && has_work(&pool->members[self])) /* the next job has begun */
            return;
    }
}

/* With no core idle, Linux wakes a thread on its waker's, and is slow to part two that keep yielding to each other.
 * Narrowing its own affinity for a moment moves the thread and leaves it free. Where every core is crowded that gains
 * nothing, and the two soon meet again, so the tries grow rare. */
static void leave_caller_core(Member *member)
{
    int core = sched_getcpu();
    if (core < 0 || core != atomic_load_explicit(&member->pool->caller_core, memory_order_relaxed))
        return;
    int64_t now = fxc_host_nanoseconds(), pause = (int64_t)MOVE_NANOSECONDS << member->move_doublings;
    if (now - member->moved_at < pause)
        return;
    if (now - member->moved_at > 4 * pause)
        member->move_doublings = 0;
    else if (member->move_doublings < MOST_MOVE_DOUBLINGS)
        member->move_doublings++;
    member->moved_at = now;
    cpu_set_t allowed, others, since;
    /* A seccomp filter, such as systemd's ~@resources, may kill the process for setting an affinity. One that fails
     * the question is a filter too. */
    if (prctl(PR_GET_SECCOMP) != 0 || sched_getaffinity(0, sizeof allowed, &allowed) ||
        CPU_COUNT(&allowed) < member->pool->size)
        return;
    others = allowed;
    CPU_CLR(core, &others);
    /* If somebody else has set the affinity meanwhile, theirs stands. */
    if (!sched_setaffinity(0, sizeof others, &others) && !sched_getaffinity(0, sizeof since, &since) &&
        CPU_EQUAL(&since, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static void wait_for_work(Member *member)
{
    Pool *pool = member->pool;
    Patience patience = {0};
    while (!has_work(member) && !atomic_load_explicit(&pool->stopping, memory_order_relaxed)) {
        if (linger(&patience))
            continue;
        uint32_t seen = atomic_load(&pool->wakeups);
        atomic_fetch_add(&pool->sleepers, 1);
        if (!has_work(member) && !atomic_load(&pool->stopping))
            sleep_while(&pool->wakeups, seen);
        atomic_fetch_sub(&pool->sleepers, 1);
        leave_caller_core(member);
        patience = (Patience){0};
    }
}

static void *serve(void *argument)
{
    Member *member = argument;
    Pool *pool = member->pool;
    while (!atomic_load(&pool->stopping)) {
        leave_caller_core(member);
        take_part(pool, (int32_t)(member - pool->members));
        wait_for_work(member);
    }
    return NULL;
}

static void announce(Pool *pool)
{
    atomic_fetch_add(&pool->wakeups, 1);
    if (atomic_load(&pool->sleepers))
        wake_all(&pool->wakeups);
}

static bool has_threads(const Pool *pool)
{
    return pool->started && pool->generation == fxc_host_generation();
}

static void start_threads(Pool *pool)
{
    pool->started = true;
    pool->generation = fxc_host_generation();
    /* The child of a fork may have inherited the middle of a job. */
    atomic_store(&pool->sleepers, 0);
    atomic_store(&pool->caller_sleeps, false);
    for (int32_t k = 0; k < pool->size; k++)
        atomic_store(&pool->members[k].share, 0);

    /* The program's signals are for its own threads; only faults belong to the thread that causes them. */
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (pool->running = 1; pool->running < pool->size; pool->running++) {
        Member *member = &pool->members[pool->running];
        if (pthread_create(&member->thread, NULL, serve, member))
            break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void wait_for_members(Pool *pool)
{
    Patience patience = {0};
    while (atomic_load_explicit(&pool->unfinished, memory_order_acquire))
        if (!linger(&patience)) {
            atomic_store(&pool->caller_sleeps, true);
            for (uint32_t left; (left = atomic_load(&pool->unfinished));)
                sleep_while(&pool->unfinished, left);
            atomic_store(&pool->caller_sleeps, false);
        }
}

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static void share_job(Pool *pool, const Job *job, int64_t shares)
{
    atomic_store_explicit(&pool->caller_core, sched_getcpu(), memory_order_relaxed);
    if (!has_threads(pool))
        start_threads(pool);
    int64_t units = least(job->tasks, shares * least(1 + job->work / shares / UNIT_CYCLES, MAXIMUM_UNITS_PER_SHARE));
    pool->job = *job;
    pool->units = (uint32_t)units;
    atomic_store_explicit(&pool->unfinished, pool->units, memory_order_relaxed);
    for (int64_t k = 0; k < shares; k++) {
        uint64_t share = make_share((uint32_t)(units * k / shares), (uint32_t)(units * (k + 1) / shares));
        atomic_store_explicit(&pool->members[k].share, share, memory_order_release);
    }
    announce(pool);
    take_part(pool, 0);
    wait_for_members(pool);
}

int64_t fxc_pool_shares(int64_t threads, int64_t tasks, int64_t work)
{
    return least(least(threads, tasks), work / SHARE_CYCLES);
}

static int64_t run_alone(const Job *job, int64_t tasks)
{
    job->function(job->pointers, job->scalars, job->first_task, job->first_task + tasks, job->scratch);
    return tasks;
}

static int64_t run(FxcPool *handle, const Job *job)
{
    Pool *pool = (Pool *)handle;
    int64_t shares = fxc_pool_shares(handle->threads, job->tasks, job->work);
    if (shares < 2)
        return run_alone(job, job->tasks);
    uint32_t mark = fxc_host_generation() + 1;
    if (atomic_exchange_explicit(&pool->taken, mark, memory_order_acquire) == mark)
        return run_alone(job, job->tasks / shares);
    share_job(pool, job, shares);
    atomic_store_explicit(&pool->taken, 0, memory_order_release);
    return job->tasks;
}

static void destroy(FxcPool *handle)
{
    Pool *pool = (Pool *)handle;
    if (has_threads(pool)) {
        atomic_store(&pool->stopping, true);
        announce(pool);
        for (int32_t k = 1; k < pool->running; k++)
            pthread_join(pool->members[k].thread, NULL);
    }
    free(pool);
}

FxcPool *fxc_pool_create(int32_t threads)
{
    size_t bytes = sizeof(Pool) + (size_t)threads * sizeof(Member);
    Pool *pool = aligned_alloc(CACHE_LINE, bytes);
    if (!pool)
        return NULL;
    memset(pool, 0, bytes);
    pool->handle = (FxcPool){POOL_VERSION, threads, 1, run, destroy};
    pool->size = threads;
    for (int32_t k = 0; k < threads; k++)
        pool->members[k].pool = pool;
    return &pool->handle;
}

FxcStatus fxc_pool_retain(FxcPool *pool, FxcError *error)
{
    if (pool->version != POOL_VERSION)
        return FAIL(error, FXC_ERROR_USAGE,
                    "the pool comes from a library of another release of fxc; compile both with one");
    atomic_fetch_add(&pool->references, 1);
    return FXC_OK;
}

void fxc_release_pool(FxcPool *pool)
{
    if (pool && atomic_fetch_sub(&pool->references, 1) == 1)
        pool->destroy(pool);
}
