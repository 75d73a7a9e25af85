/* Gives temporaries their slots. Sizes are symbolic, so the plan says which buffers share memory, and the runtime
 * works out the offsets for each shape. */
#include "passes/pass.h"

enum { SLOTS_SEARCHED = 32 };

typedef struct LoopSpan {
    const struct LoopSpan *outer;
    int start;
    bool ended;
} LoopSpan;

typedef struct {
    int first, last;      /* times; 0 while unused */
    const LoopSpan *loop; /* the innermost that holds all of it so far */
} Lifetime;

typedef LIST(Buffer *) BufferList;

typedef struct {
    int slot;
    double bytes;
} FreeSlot;

typedef struct {
    Arena *arena;
    Lifetime *lifetimes; /* by buffer id */
    BufferList touched;  /* in order, with repeats */
    int clock;
    const LoopSpan *loop; /* the innermost around the current step */
} Planner;

static void touch(Buffer *buffer, unsigned access, void *context)
{
    (void)access;
    Planner *planner = context;
    if (buffer->kind != BUFFER_TEMPORARY || buffer->elements->late)
        return;
    Lifetime *lifetime = &planner->lifetimes[buffer->id];
    if (!lifetime->first)
        *lifetime = (Lifetime){planner->clock, .loop = planner->loop};
    /* What is read after a loop may hold rows from every trip, so no part of the loop can borrow it. */
    for (; lifetime->loop && lifetime->loop->ended; lifetime->loop = lifetime->loop->outer)
        lifetime->first = lifetime->loop->start;
    lifetime->last = planner->clock;
    PUSH(planner->arena, planner->touched, buffer);
}

static void find_lifetimes(Planner *planner, StepList steps)
{
    FOR_EACH (item, steps) {
        const Step *step = *item;
        int start = ++planner->clock, first_touched = planner->touched.count;
        step_buffers(step, touch, planner);

        LoopSpan *span = NEW(planner->arena, LoopSpan);
        *span = (LoopSpan){planner->loop, start};
        planner->loop = step->kind == STEP_LOOP ? span : span->outer;
        find_lifetimes(planner, step->test);
        find_lifetimes(planner, step->body);
        find_lifetimes(planner, step->alternative);
        span->ended = true;
        planner->loop = span->outer;
        /* What a loop gets from before it must last through every trip. */
        for (int k = first_touched; step->kind == STEP_LOOP && k < planner->touched.count; k++) {
            Lifetime *lifetime = &planner->lifetimes[planner->touched.items[k]->id];
            if (lifetime->first < start)
                lifetime->last = planner->clock;
        }
    }
}

static double likely_bytes(const Buffer *buffer)
{
    return (double)sym_likely(buffer->elements) * dtype_bytes(buffer->dtype) + 1;
}

/* The latest freed slot of about the right size, which is the likeliest to be in cache; failing that, the nearest. */
static int choose_slot(const FreeSlot *slots, int count, double bytes)
{
    int best = -1;
    double best_misfit = 0;
    for (int k = count - 1; k >= 0 && k >= count - SLOTS_SEARCHED; k--) {
        double ratio = slots[k].bytes / bytes, misfit = ratio < 1 ? 2 / ratio : ratio < 2 ? 1 : ratio;
        if (best < 0 || misfit < best_misfit) {
            best = k;
            best_misfit = misfit;
        }
    }
    /* A small buffer would keep a large slot from the next large buffer. */
    return best >= 0 && slots[best].bytes > 64 * bytes ? -1 : best;
}

/* With repeats. */
static BufferList in_order_of_start(const Planner *planner)
{
    BufferList *starting = NEW_ARRAY(planner->arena, BufferList, planner->clock + 1), ordered = {0};
    FOR_EACH (buffer, planner->touched)
        PUSH(planner->arena, starting[planner->lifetimes[(*buffer)->id].first], *buffer);
    for (int time = 0; time <= planner->clock; time++)
        FOR_EACH (buffer, starting[time])
            PUSH(planner->arena, ordered, *buffer);
    return ordered;
}

static void assign_slots(Program *program, StepList steps)
{
    Arena *arena = arena_create();
    Planner planner = {arena, NEW_ARRAY(arena, Lifetime, program->buffers.count)};
    find_lifetimes(&planner, steps);

    BufferList *ending = NEW_ARRAY(arena, BufferList, planner.clock + 1);
    FreeSlot *free_slots = NEW_ARRAY(arena, FreeSlot, program->buffers.count);
    double *slot_bytes = NEW_ARRAY(arena, double, program->buffers.count);
    int free_count = 0, slot_count = 0, released_until = 0;
    BufferList ordered = in_order_of_start(&planner);
    FOR_EACH (item, ordered) {
        Buffer *buffer = *item;
        if (buffer->slot >= 0)
            continue;
        Lifetime lifetime = planner.lifetimes[buffer->id];
        for (; released_until < lifetime.first; released_until++)
            FOR_EACH (ended, ending[released_until])
                free_slots[free_count++] = (FreeSlot){(*ended)->slot, slot_bytes[(*ended)->slot]};

        double bytes = likely_bytes(buffer);
        int chosen = choose_slot(free_slots, free_count, bytes);
        if (chosen < 0) {
            buffer->slot = slot_count++;
            slot_bytes[buffer->slot] = bytes;
        } else {
            buffer->slot = free_slots[chosen].slot;
            if (bytes > slot_bytes[buffer->slot])
                slot_bytes[buffer->slot] = bytes;
            for (free_count--; chosen < free_count; chosen++)
                free_slots[chosen] = free_slots[chosen + 1];
        }
        PUSH(arena, ending[lifetime.last], buffer);
    }
    arena_destroy(arena);
}

bool pass_plan_memory(Unit *unit)
{
    assign_slots(unit->program, unit->program->prepare);
    assign_slots(unit->program, unit->program->run);
    return true;
}
