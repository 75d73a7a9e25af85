/* Keeps a run that fails a check from damaging *persistent* memory: state, and the caller's inputs that it writes.
 *
 * A CPU run stops after the kernel that failed. A GPU's queue cannot stop, nor can a rank that others wait
 * for, so there each later store to persistent memory is *gated*: skipped once the error word is set. So are a kernel's
 * own stores, on every target, if its points all fail together. A check that provably holds back all writes says so in
 * the error word, and after any other failure the runtime declares the state undefined. */
#include "ir/groups/groups.h"
#include "passes/pass.h"

typedef struct {
    const Program *p;
    bool *changed; /* by buffer: persistent, and written so far */
    bool has_writes, has_collectives;
    bool has_host_writes; /* by a copy or a call, which no gate stops */
    bool rereads_indices; /* a skipped store would leave a later kernel with an index that nothing has checked */
    bool stops;           /* a run can end at the kernel that failed */

    bool written, protects; /* so far, in program order: a write, and a check that comes before all writes */
} Survey;

static bool is_persistent(const Program *p, const Buffer *buffer)
{
    return buffer->kind == BUFFER_STATE ||
           (buffer->kind == BUFFER_INPUT && p->graph->inputs.items[buffer->position].update);
}

typedef struct {
    const Program *p;
    bool found;
} Search;

static void find_write(Buffer *buffer, unsigned access, void *context)
{
    Search *search = context;
    search->found |= (access & ACCESS_WRITE) && is_persistent(search->p, buffer);
}

static bool writes_persistent(const Program *p, const Step *step)
{
    Search search = {p};
    step_buffers(step, find_write, &search);
    return search.found;
}

static void survey_step(Step *step, void *context)
{
    Survey *survey = context;
    bool writes = writes_persistent(survey->p, step);
    survey->has_writes |= writes;
    survey->has_host_writes |= writes && step->kind != STEP_KERNEL;
    survey->has_collectives |= step->kind == STEP_CALL && step->call->collective;
    survey->rereads_indices |= step->kind == STEP_COPY && survey->changed[step->source->id];
    for (int k = 0; step->kind == STEP_KERNEL && k < step->kernel->pointers.count; k++) {
        const Pointer *pointer = step->kernel->pointers.items[k];
        const Buffer *buffer = pointer->buffer;
        survey->rereads_indices |= pointer->read && survey->changed[buffer->id];
        survey->changed[buffer->id] |=
            pointer->written && is_persistent(survey->p, buffer) && !dtype_is_float(buffer->dtype);
    }
}

static void note_write(Step *step, void *context)
{
    Survey *survey = context;
    survey->written |= writes_persistent(survey->p, step);
}

/* The condition that every point makes the same checks before its stores, as for one position in a cache. */
static Sym fails_everywhere_or_nowhere(const Program *p, Kernel *kernel)
{
    Sym one = sym_constant(p->graph->table, 1);
    kernel_find_variables(*p->bodies, kernel);
    bool checks_first = kernel->form != FORM_ROW && !chained_matmul(kernel) && kernel->form != FORM_SCAN;
    Sym uniform = sym_constant(p->graph->table, checks_first);
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_CHECK)
            uniform = sym_and(uniform, sym_equal(axes_size(p->graph->table, (*expression)->variables), one));
    return uniform;
}

static void guard_kernel(Survey *survey, Step *step, bool writes)
{
    const Program *p = survey->p;
    Kernel *kernel = step->kernel;
    bool checks = kernel_has_checks(kernel);
    bool can_hold_back = survey->stops || (!survey->rereads_indices && !survey->has_host_writes);
    Sym harmless = sym_constant(p->graph->table, checks && can_hold_back && !survey->written);
    if (writes && !sym_is(harmless, 0))
        harmless = sym_and(harmless, fails_everywhere_or_nowhere(p, kernel));
    if (!sym_is(harmless, 0))
        kernel->fails_before_writing = harmless;
    bool gates = kernel->fails_before_writing || (survey->protects && !survey->stops);
    FOR_EACH (pointer, kernel->pointers)
        (*pointer)->gated = gates && (*pointer)->written && is_persistent(p, (*pointer)->buffer);
    survey->protects |= gates;
    step->stops_at_failure = checks && survey->stops;
}

static void guard_steps(Survey *survey, StepList steps)
{
    bool marked = false;
    FOR_EACH (item, steps) {
        Step *step = *item;
        bool writes = writes_persistent(survey->p, step);
        step->begins_writes = writes && !marked;
        marked |= writes;
        if (step->kind == STEP_KERNEL)
            guard_kernel(survey, step, writes);
        if (step->kind == STEP_LOOP) /* a later trip comes after the writes of an earlier one */
            steps_walk((StepList){item, 1}, note_write, survey);
        guard_steps(survey, step->test);
        guard_steps(survey, step->body);
        guard_steps(survey, step->alternative);
        survey->written |= writes;
    }
}

bool pass_gate_writes(Unit *unit)
{
    const Program *p = unit->program;
    Survey survey = {p, NEW_ARRAY(p->arena, bool, p->buffers.count)};
    steps_walk(p->run, survey_step, &survey);
    survey.stops = p->target->backend->fusion->stops_after_failure && !survey.has_collectives;
    if (survey.has_writes)
        guard_steps(&survey, p->run);
    return true;
}
