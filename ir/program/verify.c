/* Checks the rules that kernel.h and program.h state. */
#include "ir/program/program.h"

typedef struct {
    const Program *program;
    Arena *arena;
    bool *filled;           /* by buffer: some step so far has written it */
    bool *displaced;        /* by buffer: another has taken its slot */
    const Buffer **holders; /* by slot */
    bool preparing;
    const char *rule; /* the first that is broken */
    const Step *step;
} Verifier;

static void require(Verifier *v, bool holds, const char *rule)
{
    if (!holds && !v->rule)
        v->rule = rule;
}

static bool has_axis_or_lookup(const Kernel *kernel, Sym variable)
{
    bool found = false;
    FOR_EACH (axis, kernel->outer)
        found |= *axis == variable;
    FOR_EACH (axis, kernel->inner)
        found |= *axis == variable;
    FOR_EACH (lookup, kernel->lookups)
        found |= lookup->variable == variable;
    for (int k = 0; !found && k < kernel->expressions.count; k++)
        FOR_EACH (axis, kernel->expressions.items[k]->axes)
            found |= *axis == variable;
    return found;
}

static void check_index(Verifier *v, const Kernel *kernel, Sym index)
{
    if (!index || !index->indices)
        return;
    Sym room[2 * MAXIMUM_RANK];
    SymList variables = {room, 0, COUNT_OF(room)};
    sym_collect_indices(index, &variables);
    FOR_EACH (variable, variables)
        require(v, has_axis_or_lookup(kernel, *variable), "an index holds a variable that nothing binds");
}

static bool is_earlier(const Kernel *kernel, const Expression *expression, int id)
{
    return expression->id >= 0 && expression->id < id && kernel->expressions.items[expression->id] == expression;
}

static bool has_pointer(const Kernel *kernel, const Pointer *wanted)
{
    FOR_EACH (pointer, kernel->pointers)
        if (*pointer == wanted)
            return true;
    return false;
}

static void check_expression(Verifier *v, const Kernel *kernel, const Expression *e, int id)
{
    static const KernelForm needed[] = {[EXPRESSION_REDUCE] = FORM_ROW,   [EXPRESSION_SCAN] = FORM_SCAN,
                                        [EXPRESSION_SORT] = FORM_SORT,    [EXPRESSION_MATMUL] = FORM_TILE,
                                        [EXPRESSION_SOFTMAX] = FORM_TILE, [EXPRESSION_LOG_SUM_EXP] = FORM_TILE};
    require(v, e->id == id, "an expression is not at its place");
    require(v, !needed[e->kind] || needed[e->kind] == kernel->form, "an expression does not belong to this form");
    for (int k = 0; k < e->count; k++)
        require(v, is_earlier(kernel, e->operands[k], id), "an operand does not come before its reader");
    if (e->kind == EXPRESSION_LOAD)
        require(v, has_pointer(kernel, e->pointer) && e->pointer->read && e->dtype == e->pointer->buffer->dtype,
                "a load does not suit its pointer");
    FOR_EACH (lookup, kernel->lookups)
        require(v, is_earlier(kernel, lookup->value, id) || !expression_uses_lookup(e, lookup),
                "a lookup's value does not come before its reader");
    check_index(v, kernel, e->index);
    check_index(v, kernel, e->valid);
}

/* Passes leave the expressions' `variables` empty, so this does without them. */
static bool varies_along(Verifier *v, const Kernel *kernel, const Expression *last, Sym axis)
{
    if (sym_is_constant(axis))
        return false;
    bool *varies = NEW_ARRAY(v->arena, bool, last->id + 1);
    for (int id = 0; id <= last->id; id++) {
        const Expression *e = kernel->expressions.items[id];
        varies[id] = (e->index && sym_depends_on(e->index, axis)) || (e->valid && sym_depends_on(e->valid, axis));
        for (int k = 0; k < e->count; k++)
            varies[id] |= varies[e->operands[k]->id];
        FOR_EACH (lookup, kernel->lookups)
            varies[id] |= expression_uses_lookup(e, lookup) && varies[lookup->value->id];
    }
    return varies[last->id];
}

static void check_matmuls(Verifier *v, const Kernel *kernel)
{
    require(v, (kernel->form == FORM_TILE) == (kernel->matmuls.count > 0), "only a tile kernel has matmuls");
    int chained = count_chained(kernel), most = kernel_softmax(kernel) ? 1 : MOST_CHAINED;
    require(v, !chained || (chained <= most && kernel->matmuls.count - chained <= most), "a chain is too wide");
    FOR_EACH (matmul, kernel->matmuls) {
        const Expression *result = matmul->result, *a = result->operands[0];
        require(v, !varies_along(v, kernel, a, matmul->n), "a matmul's first operand depends on N");
        for (int d = kernel->batch_rank; d < kernel->outer.count - 1; d++)
            require(v, !varies_along(v, kernel, result->operands[1], kernel->outer.items[d]),
                    "a matmul's second operand depends on M");
        if (matmul < kernel->matmuls.items + chained)
            require(v, kernel->inner.count == 1 && matmul->n == kernel->inner.items[0],
                    "a chained matmul's N is not the one K of the one after it");
        else
            require(v, matmul->n == LAST(kernel->outer) && (chained || a == LAST(kernel->matmuls).result->operands[0]),
                    "the matmuls that the epilogue reads differ in N or in their first operand");
    }
}

static void check_kernel(Verifier *v, const Kernel *kernel)
{
    FOR_EACH (pointer, kernel->pointers) /* a key would tell the schedule that they cannot overlap */
        for (Pointer **other = kernel->pointers.items; other < pointer; other++)
            require(v, (*other)->buffer != (*pointer)->buffer, "a kernel has two pointers to one buffer");
    for (int id = 0; id < kernel->expressions.count; id++)
        check_expression(v, kernel, kernel->expressions.items[id], id);
    require(v, kernel->stores.count, "a kernel stores nothing");
    FOR_EACH (store, kernel->stores) {
        require(v,
                has_pointer(kernel, store->pointer) && store->pointer->written &&
                    is_earlier(kernel, store->value, kernel->expressions.count),
                "a store does not suit its pointer or its kernel");
        require(v, !store->per_row || kernel->form == FORM_ROW || kernel_log_sum_exp(kernel),
                "a store is for each row of no reduction");
        check_index(v, kernel, store->index);
        check_index(v, kernel, store->valid);
    }
    if (!v->rule && kernel->form == FORM_SORT)
        require(v, kernel->expressions.count == kernel->stores.items->value->count + 1 && kernel->stores.count == 1,
                "something is fused with a sort");
    if (!v->rule)
        check_matmuls(v, kernel);
}

static void check_launch(Verifier *v, const Launch *launch)
{
    bool on_host = !launch->condition->indices && !launch->work->indices && !launch->scratch_bytes->indices;
    for (int d = 0; d < 3; d++)
        on_host &= !launch->grid[d]->indices;
    FOR_EACH (scalar, launch->scalars)
        on_host &= !(*scalar)->indices;
    FOR_EACH (pointer, launch->pointers)
        on_host &= !pointer->offset->indices;
    require(v, on_host, "the host cannot compute a launch");
    require(v, launch->code->name || !v->program->codes.count, "a launch's code is not among the program's");
}

static void check_slot(Verifier *v, const Buffer *buffer)
{
    const Buffer **holder = &v->holders[buffer->slot];
    require(v, !v->displaced[buffer->id], "two buffers of one slot are live together");
    if (*holder && *holder != buffer)
        v->displaced[(*holder)->id] = true;
    *holder = buffer;
}

static void check_buffer(Buffer *buffer, unsigned access, void *context)
{
    Verifier *v = context;
    const Program *program = v->program;
    if (buffer->id >= program->buffers.count || program->buffers.items[buffer->id] != buffer) {
        require(v, false, "a buffer is not the program's");
        return;
    }
    bool is_given = buffer->kind == BUFFER_INPUT || buffer->kind == BUFFER_OUTPUT || buffer->kind == BUFFER_STATE;
    require(v, !v->preparing || !is_given, "a prepare step touches what belongs to a run");
    bool is_fixed = buffer->kind == BUFFER_WEIGHT || (buffer->kind == BUFFER_PREPARED && !v->preparing) ||
                    (buffer->kind == BUFFER_INPUT && !program->graph->inputs.items[buffer->position].update);
    require(v, !is_fixed || !(access & ACCESS_WRITE), "a step writes read-only memory");
    bool is_late = buffer->kind == BUFFER_TEMPORARY && buffer->elements->late;
    require(v, !is_late || !access || v->filled[buffer->id], "memory of a late size is used before it is allocated");
    v->filled[buffer->id] |= access != ACCESS_READ;
    if (buffer->slot >= 0)
        check_slot(v, buffer);
}

static void check_step(Step *step, void *context)
{
    Verifier *v = context;
    if (v->rule)
        return;
    v->step = step;
    require(v, !v->preparing || step->kind == STEP_KERNEL || step->kind == STEP_COPY, "this cannot run at load");
    for (const Kernel *kernel = step->kernel; kernel; kernel = kernel->guest)
        check_kernel(v, kernel);
    FOR_EACH (launch, step->launches)
        check_launch(v, launch);
    FOR_EACH (temporary, step->temporaries) /* the step allocates its own */
        v->filled[(*temporary)->id] = true;
    step_buffers(step, check_buffer, v);
}

bool program_verify(const Program *program, Diagnostics *diagnostics)
{
    Arena *arena = arena_create();
    int count = program->buffers.count;
    Verifier v = {program, arena, NEW_ARRAY(arena, bool, count), NEW_ARRAY(arena, bool, count), .preparing = true};
    v.holders = NEW_ARRAY(arena, const Buffer *, count);
    steps_walk(program->prepare, check_step, &v);
    v.preparing = false;
    steps_walk(program->run, check_step, &v);
    arena_destroy(arena);
    if (!v.rule)
        return true;
    const Kernel *kernel = v.step->kernel;
    const SourceNode *origin = kernel && kernel->origins.count ? LAST(kernel->origins) : NULL;
    return report(diagnostics, STATUS_FAULT, (Location){0}, "invalid program: %s%s%s", v.rule, origin ? ", from " : "",
                  origin ? origin->target : "");
}
