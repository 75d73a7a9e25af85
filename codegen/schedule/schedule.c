/* Gives every kernel its launches. Those with one key are scheduled once, or not at all if the cache knows the key. */
#include <math.h>

#include "codegen/report/kernel_cost.h"
#include "codegen/schedule/launches.h"
#include "lib/base/stream.h"

/* LLVM's optimiser takes two thirds of a compile, and saves a kernel of so few points well under a microsecond. So in a
 * program with a great many such kernels, those past the first few hundred go without. */
enum { TINY_POINTS = 16384, OPTIMISED_TINY_KERNELS = 256 };

typedef struct {
    Bytes key;
    const Kernel *first;
    KeyArguments arguments; /* of that one */
    LaunchPattern pattern;
    double points; /* the most that all its uses can have in one run */
    bool is_cold;
} Distinct;

typedef struct {
    Step *step;
    Distinct *distinct;
    KeyArguments arguments;
} Use;

typedef struct {
    Arena *arena;
    SymTable *table;
    Text key;
    Map by_key;
    LIST(Distinct *) distinct;
    LIST(Use) uses;
} Census;

static double most_points(SymList axes)
{
    double points = 1;
    FOR_EACH (axis, axes)
        points *= (double)sym_extent(*axis)->range.maximum;
    return points;
}

/* With the serial loops at each point. */
static double most_work(const Kernel *kernel)
{
    const Matmul *chained = chained_matmul(kernel);
    double serial = chained ? most_points(chained->result->axes) : 1;
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_FOLD)
            serial *= most_points((*expression)->axes);
    return most_points(kernel->outer) * most_points(kernel->inner) * serial;
}

static void count_kernel(Census *census, Step *step, bool is_in_loop)
{
    census->key.length = 0;
    KeyArguments arguments = kernel_write_key(&census->key, census->table, step->kernel);
    Distinct **slot = (Distinct **)map_slot(census->arena, &census->by_key, census->key.bytes, census->key.length);
    if (!*slot) {
        Bytes key = {arena_copy(census->arena, census->key.bytes, census->key.length, 1), census->key.length};
        *slot = COPY_ARRAY(census->arena, Distinct, (&(Distinct){key, step->kernel, arguments}), 1);
        PUSH(census->arena, census->distinct, *slot);
    }
    (*slot)->points += is_in_loop ? INFINITY : most_work(step->kernel);
    PUSH(census->arena, census->uses, (Use){step, *slot, arguments});
}

static void count_kernels(Census *census, StepList steps, bool is_in_loop)
{
    FOR_EACH (item, steps) {
        Step *step = *item;
        if (step->kernel)
            count_kernel(census, step, is_in_loop);
        StepList regions[] = {step->test, step->body, step->alternative};
        for (int k = 0; k < COUNT_OF(regions); k++)
            count_kernels(census, regions[k], is_in_loop || step->kind == STEP_LOOP);
    }
}

static void find_cold(const Census *census)
{
    int tiny = 0;
    FOR_EACH (distinct, census->distinct)
        (*distinct)->is_cold = (*distinct)->points <= TINY_POINTS && ++tiny > OPTIMISED_TINY_KERNELS;
}

static Digest digest_of_choices(const Unit *unit)
{
    Digest digest = digest_string((Digest){0}, unit->options->tf32 ? "launches with tf32" : "launches");
    size_t bytes = unit->tuning ? unit->target->backend->schedule->tuning_bytes : 0;
    return digest_bytes(digest, (Bytes){(const unsigned char *)unit->tuning, bytes});
}

static bool schedule_distinct(const Unit *unit, Distinct *distinct)
{
    Arena *arena = unit->program->arena;
    Cache *cache = unit->options->cache;
    Digest key = {0};
    if (cache)
        key = digest_bytes(digest_string(digest_of_choices(unit), distinct->is_cold ? "cold" : ""), distinct->key);
    if (cache && pattern_find(arena, cache, unit->target, key, &distinct->pattern))
        return true;
    Scheduler scheduler = {unit->target, unit->tuning, unit->options->tf32, distinct->is_cold, .keeping = arena};
    if (!pattern_build(scheduler, distinct->key, distinct->arguments, &distinct->pattern))
        return refuse(unit->diagnostics, (Location){unit->model->path},
                      "a size or an index of this model does not fit in 64 bits");
    if (cache)
        pattern_store(cache, unit->target, key, &distinct->pattern);
    return true;
}

bool pass_schedule(Unit *unit)
{
    Program *program = unit->program;
    Arena *arena = arena_create();
    Census census = {arena, program->graph->table, {arena}};
    count_kernels(&census, program->prepare, false);
    count_kernels(&census, program->run, false);
    if (unit->target->backend->schedule->allows_cold)
        find_cold(&census);
    bool done = true;
    FOR_EACH (distinct, census.distinct)
        done = done && schedule_distinct(unit, *distinct);
    for (int k = 0; done && k < census.uses.count; k++) {
        const Use *use = &census.uses.items[k];
        pattern_apply(&use->distinct->pattern, use->arguments, program, use->step);
    }
    for (int k = 0; done && k < census.uses.count; k++) {
        Step *step = census.uses.items[k].step;
        step->cost =
            kernel_cost(program, step->kernel, unit->options->tf32 && unit->target->backend->schedule->has_tf32);
    }
    arena_destroy(arena);
    return done;
}
