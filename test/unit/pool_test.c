/* The runtime's thread pool. */
#include "runtime/pool.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/host.h"
#include "test/unit/unit.h"

enum { MOST_TASKS = 500, THREADS = 5, HEAVY = 100000000 };

/* The counts are not atomic: a task that two threads run, or that outlives its job, shows as a wrong count. */
static void count_tasks(void *const *pointers, const int64_t *scalars, int64_t first, int64_t end, void *scratch)
{
    for (int64_t i = first; i < end; i++)
        ((int64_t *)pointers[0])[i] += scalars[0];
    *(int64_t *)scratch += end - first;
}

static bool runs_each_task_once(FxcPool *pool, int64_t tasks, int64_t work)
{
    int64_t counts[MOST_TASKS + 1] = {0}, by_thread[THREADS] = {0}, total = 0;
    pool->run(pool, &(Job){count_tasks, (void *[]){counts}, &tasks, tasks, work, (char *)by_thread, sizeof(int64_t)});
    for (int64_t i = 0; i <= MOST_TASKS; i++)
        if (counts[i] != (i < tasks ? tasks : 0))
            return false;
    for (int k = 0; k < THREADS; k++)
        total += by_thread[k];
    return total == tasks;
}

static void every_task_runs_once(void **state)
{
    (void)state;
    FxcPool *pool = fxc_pool_create(THREADS);
    uint64_t random = 1;
    for (int round = 0; round < 20000; round++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        assert_true(runs_each_task_once(pool, 1 + (int64_t)(random >> 33) % MOST_TASKS, INT64_MAX >> (random >> 58)));
        if (round % 2000 == 0)
            usleep(3000); /* long enough for the threads to fall asleep */
    }
    fxc_release_pool(pool);
}

static void note_thread(void *const *pointers, const int64_t *scalars, int64_t first, int64_t end, void *scratch)
{
    (void)scalars, (void)scratch;
    assert_true(pthread_equal(pthread_self(), *(pthread_t *)pointers[0]));
    assert_int_equal(end - first, MOST_TASKS);
}

static void a_small_job_stays_with_the_caller(void **state)
{
    (void)state;
    FxcPool *pool = fxc_pool_create(THREADS);
    pthread_t caller = pthread_self();
    pool->run(pool,
              &(Job){.function = note_thread, .pointers = (void *[]){&caller}, .tasks = MOST_TASKS, .work = 1000});
    fxc_release_pool(pool);
}

/* Whoever has task 0 is held until the last task of its own share is done, which another thread must then take. */
static void stall_on_first(void *const *pointers, const int64_t *scalars, int64_t first, int64_t end, void *scratch)
{
    (void)scratch;
    atomic_bool *stolen = pointers[0], *waited_in_vain = pointers[1];
    for (int turns = 0; first == 0 && !*stolen && !*waited_in_vain; turns++) {
        usleep(1000);
        *waited_in_vain = turns > 20000;
    }
    if (first <= scalars[0] && scalars[0] < end)
        *stolen = true;
}

static bool steals_from_a_stalled_thread(FxcPool *pool)
{
    atomic_bool stolen = false, waited_in_vain = false;
    int64_t last_of_first_share = MOST_TASKS / pool->threads - 1;
    pool->run(pool, &(Job){.function = stall_on_first,
                           .pointers = (void *[]){&stolen, &waited_in_vain},
                           .scalars = &last_of_first_share,
                           .tasks = MOST_TASKS,
                           .work = HEAVY});
    return !waited_in_vain;
}

static void a_stalled_thread_loses_its_share(void **state)
{
    (void)state;
    FxcPool *pool = fxc_pool_create(THREADS);
    assert_true(steals_from_a_stalled_thread(pool));
    usleep(20000);
    assert_true(steals_from_a_stalled_thread(pool));
    fxc_release_pool(pool);
}

static void a_forked_child_gets_threads_of_its_own(void **state)
{
    (void)state;
    FxcPool *used = fxc_pool_create(THREADS), *dropped = fxc_pool_create(THREADS);
    assert_true(runs_each_task_once(used, MOST_TASKS, HEAVY) && runs_each_task_once(dropped, MOST_TASKS, HEAVY));
    usleep(50000); /* so that no thread is still starting, and holds a lock of the sanitizers */
    pid_t child = fork();
    if (child == 0) {
        bool works = runs_each_task_once(used, MOST_TASKS, HEAVY) && steals_from_a_stalled_thread(used);
        fxc_release_pool(used);
        fxc_release_pool(dropped);
        _exit(!works);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    fxc_release_pool(used);
    fxc_release_pool(dropped);
}

static void the_default_count_follows_the_affinity(void **state)
{
    (void)state;
    cpu_set_t allowed, one;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    assert_in_range(fxc_host_processors(), 1, CPU_COUNT(&allowed));
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(fxc_host_processors(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof allowed, &allowed), 0);
}

/* These stand in for libc's, to put every thread on one core and to see what it does about that. */
static _Atomic int pretended_core = -1, mask_count;
static cpu_set_t masks[2];
static long mask_threads[2];

int sched_getcpu(void)
{
    unsigned core = 0;
    syscall(SYS_getcpu, &core, NULL, NULL);
    return pretended_core < 0 ? (int)core : pretended_core;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int sched_setaffinity(pid_t thread, size_t bytes, const cpu_set_t *mask)
{
    if (pretended_core >= 0 && mask_count < 2) {
        masks[mask_count] = *mask;
        mask_threads[mask_count++] = thread ? thread : syscall(SYS_gettid);
    }
    return (int)syscall(SYS_sched_setaffinity, thread, bytes, mask);
}

static void a_thread_leaves_the_callers_core_and_stays_free(void **state)
{
    (void)state;
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    if (CPU_COUNT(&allowed) < 2 || prctl(PR_GET_SECCOMP) != 0)
        skip();
    int core = sched_getcpu();
    pretended_core = core;
    FxcPool *pool = fxc_pool_create(2);
    assert_true(steals_from_a_stalled_thread(pool));
    fxc_release_pool(pool);
    pretended_core = -1;

    assert_int_equal(mask_count, 2);
    assert_true(mask_threads[0] != getpid() && mask_threads[1] == mask_threads[0]);
    assert_true(CPU_EQUAL(&masks[1], &allowed));
    CPU_CLR(core, &allowed);
    assert_true(CPU_EQUAL(&masks[0], &allowed));
}

static bool filter_prctl(uint32_t action)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return !prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) &&
           !prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof steps / sizeof *steps, steps});
}

static void a_thread_stays_under_a_seccomp_filter(void **state)
{
    (void)state;
    enum { NO_FILTERS = 2 };
    const uint32_t actions[] = {SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | EPERM};
    for (int i = 0; i < 2; i++) {
        pid_t child = fork();
        if (!child) {
            if (!filter_prctl(actions[i]))
                _exit(NO_FILTERS);
            mask_count = 0;
            pretended_core = sched_getcpu();
            _exit(!steals_from_a_stalled_thread(fxc_pool_create(2)) || mask_count);
        }
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        if (WEXITSTATUS(status) == NO_FILTERS)
            skip();
        assert_int_equal(status, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(a_small_job_stays_with_the_caller),
        cmocka_unit_test(a_stalled_thread_loses_its_share),
        cmocka_unit_test(a_forked_child_gets_threads_of_its_own),
        cmocka_unit_test(the_default_count_follows_the_affinity),
        cmocka_unit_test(a_thread_leaves_the_callers_core_and_stays_free),
        cmocka_unit_test(a_thread_stays_under_a_seccomp_filter),
    };
    return cmocka_run_group_tests_name("pool", tests, NULL, NULL);
}
