/* A loop whose trips are independent, on the CPU. A thread runs all of a trip's kernels by itself, with its own copy of
 * the buffers that they pass on, so those stay in its cache.
 *
 * The caller works out the launches of a *round* of trips into a table, and then the pool shares the trips. */
#include "executor.h"

#include "host.h"

enum {
    ALIGNMENT = 64,
    ROUND_CYCLES = 250000000, /* a thread's work between two chances to cancel */
    ROUND_TRIPS = 256,        /* for each thread, which bounds the table */
    HANDOVER_CYCLES = 4000,   /* to give a kernel to the threads, and to learn that all are done */
};

/* A row of the table has the body's arguments, and then one of these for each launch. */
typedef struct {
    int64_t tasks;
    int64_t nanoseconds; /* for an observer */
} Record;

typedef struct {
    const PlanVariant *variant;
    const PlanLaunch *launches;
    int32_t launch_count, first_argument, argument_count;
    bool is_observed;
    size_t row_bytes;
    char *rows;
    int64_t *private_offsets; /* by argument: in a thread's memory, or -1 */
    /* A thread's memory has its private buffers, then its arguments, then the kernels' scratch. */
    size_t private_bytes, argument_bytes, thread_bytes;
    int64_t work;        /* of a trip; 0 if it is too large for one thread */
    int64_t shared_work; /* the cycles that it takes if the threads share each of its kernels instead */
} Round;

static int64_t *arguments_of(const Round *round, int64_t trip)
{
    return (int64_t *)(round->rows + (size_t)trip * round->row_bytes);
}

static Record *records_of(const Round *round, int64_t trip)
{
    return (Record *)(arguments_of(round, trip) + round->argument_count);
}

static void run_trips(void *const *pointers, const int64_t *scalars, int64_t first, int64_t end, void *memory)
{
    (void)scalars;
    const Round *round = pointers[0];
    int64_t *arguments = (int64_t *)((char *)memory + round->private_bytes);
    for (int64_t trip = first; trip < end; trip++) {
        for (int32_t i = 0; i < round->argument_count; i++) {
            uint64_t base = round->private_offsets[i] < 0 ? 0 : (uintptr_t)memory + (uint64_t)round->private_offsets[i];
            arguments[i] = (int64_t)(base + (uint64_t)arguments_of(round, trip)[i]);
        }
        for (int32_t i = 0; i < round->launch_count; i++) {
            const PlanLaunch *launch = &round->launches[i];
            Record *record = &records_of(round, trip)[i];
            if (record->tasks <= 0)
                continue;
            const int64_t *own = arguments + launch->arguments.first - round->first_argument;
            int64_t start = round->is_observed ? fxc_host_nanoseconds() : 0;
            round->variant->kernels[launch->kernel].function((void *const *)own, own + launch->pointer_count, 0,
                                                             record->tasks, (char *)arguments + round->argument_bytes);
            if (round->is_observed)
                record->nanoseconds = fxc_host_nanoseconds() - start;
        }
    }
}

static void set_trip(Frame *frame, const PlanStep *loop, int64_t trip)
{
    fxc_sizes_set_late(&frame->sizes, &frame->variant->symbols[loop->symbol], trip);
}

static FxcStatus count_tasks(const Sizes *sizes, const PlanLaunch *launch, int64_t *tasks, FxcError *error)
{
    TRY(fxc_sizes_get(sizes, launch->condition, tasks, error));
    return *tasks ? fxc_sizes_get(sizes, launch->grid[0], tasks, error) : FXC_OK;
}

static FxcStatus fill_row(const Frame *frame, const Round *round, int64_t trip, FxcError *error)
{
    for (int32_t i = 0; i < round->launch_count; i++) {
        PlanRange range = round->launches[i].arguments;
        Record *record = &records_of(round, trip)[i];
        TRY(count_tasks(&frame->sizes, &round->launches[i], &record->tasks, error));
        for (int32_t k = range.first; record->tasks > 0 && k < range.first + range.count; k++) {
            PlanArgument argument = frame->variant->arguments[k];
            int64_t *resolved = &arguments_of(round, trip)[k - round->first_argument];
            TRY(fxc_sizes_get(&frame->sizes, argument.value, resolved, error));
            if (round->private_offsets[k - round->first_argument] < 0)
                *resolved = (int64_t)((uintptr_t)frame->addresses[argument.buffer] + (uint64_t)*resolved);
        }
    }
    return FXC_OK;
}

/* The launches of different threads overlap, so they are reported in turn, each with its share of the round's time. */
static void report_round(Executor *executor, const PlanStep *loop, const Round *round, int64_t first, int64_t count,
                         int64_t start)
{
    double elapsed = (double)(fxc_host_nanoseconds() - start), total = 1, passed = 0;
    for (int64_t trip = 0; trip < count; trip++)
        for (const Record *record = records_of(round, trip); record < records_of(round, trip) + round->launch_count;
             record++)
            total += record->tasks > 0 ? (double)record->nanoseconds : 0;
    for (int64_t trip = 0; trip < count; trip++) {
        int32_t counted = PLAN_NONE;
        set_trip(executor->frame, loop, first + trip);
        for (int32_t i = 0; i < round->launch_count; i++) {
            const Record *record = &records_of(round, trip)[i];
            if (record->tasks <= 0)
                continue;
            int64_t from = start + (int64_t)(elapsed * passed / total);
            passed += (double)record->nanoseconds;
            fxc_executor_report(executor, &round->launches[i], from, start + (int64_t)(elapsed * passed / total),
                                &counted);
        }
    }
}

/* A shared kernel finds its operands in other cores' caches, which is taken to cost a quarter more. */
static int64_t shared_cycles(int64_t work, int64_t tasks, int64_t threads)
{
    int64_t shares = fxc_pool_shares(threads, tasks, work);
    return shares < 2 ? work : (work + work / 4) / shares + HANDOVER_CYCLES;
}

/* The first trip does all that any does. */
static FxcStatus measure_trip(Frame *frame, const PlanStep *loop, Round *round, int64_t threads, FxcError *error)
{
    const Sizes *sizes = &frame->sizes;
    size_t scratch_bytes = 0, bytes;
    set_trip(frame, loop, 0);
    round->work = 1;
    for (const PlanLaunch *launch = round->launches; launch < round->launches + round->launch_count; launch++) {
        int64_t tasks;
        TRY(count_tasks(sizes, launch, &tasks, error));
        if (tasks <= 0)
            continue;
        if (sizes->overflowed[launch->work] || sizes->values[launch->work] > ROUND_CYCLES - round->work) {
            round->work = 0;
            return FXC_OK;
        }
        round->work += sizes->values[launch->work];
        round->shared_work += shared_cycles(sizes->values[launch->work], tasks, threads);
        TRY(fxc_sizes_get_bytes(sizes, launch->scratch_bytes, &bytes, error));
        scratch_bytes = bytes > scratch_bytes ? bytes : scratch_bytes;
    }
    for (int32_t i = 0; i < loop->items.count; i++) {
        int32_t buffer = frame->variant->indices[loop->items.first + i];
        TRY(fxc_sizes_get_bytes(sizes, frame->variant->buffers[buffer].bytes, &bytes, error));
        round->private_bytes += round_up(bytes, ALIGNMENT);
    }
    round->thread_bytes = round->private_bytes + round->argument_bytes + round_up(scratch_bytes, ALIGNMENT);
    return round->thread_bytes > (size_t)INT64_MAX / 2 / POOL_MAXIMUM_THREADS ? fxc_sizes_too_large(error) : FXC_OK;
}

static void place_private_buffers(const Frame *frame, const PlanStep *loop, Round *round)
{
    const PlanVariant *variant = frame->variant;
    int64_t offset = 0;
    for (int32_t k = 0; k < round->argument_count; k++)
        round->private_offsets[k] = -1;
    for (int32_t i = 0; i < loop->items.count; i++) {
        int32_t buffer = variant->indices[loop->items.first + i];
        for (int32_t k = 0; k < round->argument_count; k++)
            if (variant->arguments[round->first_argument + k].buffer == buffer)
                round->private_offsets[k] = offset;
        int64_t bytes = frame->sizes.values[variant->buffers[buffer].bytes];
        offset += bytes > 0 ? (int64_t)round_up((size_t)bytes, ALIGNMENT) : 0;
    }
}

static FxcStatus run_round(Executor *executor, const PlanStep *loop, Round *round, int64_t first, int64_t count,
                           FxcError *error)
{
    int64_t start = round->is_observed ? fxc_host_nanoseconds() : 0;
    for (int64_t trip = 0; trip < count; trip++) {
        set_trip(executor->frame, loop, first + trip);
        TRY(fill_row(executor->frame, round, trip, error));
    }
    void *context = round;
    Job job = {run_trips, &context, .scratch = executor->scratch.address, .scratch_stride = round->thread_bytes};
    while (job.first_task < count) {
        job.tasks = count - job.first_task;
        job.work = job.tasks * round->work;
        TRY(fxc_cancel_check(&executor->cancellation, job.work, error)); /* a busy pool leaves some to offer again */
        job.first_task += executor->pool->run(executor->pool, &job);
    }
    if (round->is_observed)
        report_round(executor, loop, round, first, count, start);
    return FXC_OK;
}

FxcStatus fxc_executor_share_trips(Executor *executor, const PlanStep *loop, int64_t trips, int64_t *done,
                                   FxcError *error)
{
    Frame *frame = executor->frame;
    int64_t threads = executor->pool->threads;
    *done = 0;
    if (trips <= 0 || executor->queue.checking || loop->body.count != 1)
        return FXC_OK;

    PlanRange body = frame->variant->steps[loop->body.first].items;
    Round round = {frame->variant, frame->variant->launches + body.first, body.count};
    PlanRange last = round.launches[body.count - 1].arguments;
    round.first_argument = round.launches->arguments.first;
    round.argument_count = last.first + last.count - round.first_argument;
    round.is_observed = executor->observer != NULL;
    round.argument_bytes = round_up((size_t)round.argument_count * sizeof(int64_t), ALIGNMENT);
    round.row_bytes = (size_t)round.argument_count * sizeof(int64_t) + (size_t)body.count * sizeof(Record);
    TRY(measure_trip(frame, loop, &round, threads, error));
    /* The last trips leave threads idle. They may end sooner one by one, with each kernel shared. */
    int64_t work = round.work, rest = trips % threads;
    trips -= rest * round.shared_work <= work ? rest : 0;
    if (!work || !trips)
        return FXC_OK;

    int64_t most = threads * (ROUND_CYCLES / work < ROUND_TRIPS ? ROUND_CYCLES / work : ROUND_TRIPS);
    most = trips < most ? trips : most;
    size_t own_bytes = round.thread_bytes * (size_t)threads;
    TRY(fxc_block_reserve(&executor->scratch, &executor->queue,
                          own_bytes + round.argument_bytes + round.row_bytes * (size_t)most, ALIGNMENT, error));
    round.private_offsets = (int64_t *)(executor->scratch.address + own_bytes);
    round.rows = executor->scratch.address + own_bytes + round.argument_bytes;
    place_private_buffers(frame, loop, &round);
    for (int64_t count; *done < trips; *done += count) {
        int64_t each = fxc_executor_progress(executor, ROUND_CYCLES) / work, due = threads * (each ? each : 1);
        count = trips - *done < most ? trips - *done : most;
        count = count < due ? count : due;
        TRY(run_round(executor, loop, &round, *done, count, error));
    }
    return FXC_OK;
}
