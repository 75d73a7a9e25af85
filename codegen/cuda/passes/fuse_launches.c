/* Horizontal fusion. On a GPU a launch costs microseconds, which is far more than the work of a step counter, of one
 * token's norm or of its row in a cache. Such a kernel becomes a guest in the launch of its neighbour. */
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/rules.h"

enum { MOST_COPIES = 64 }; /* in one kernel, since each takes two arguments */

/* Whether one writes what the other touches, apart from `passed`. */
static bool conflict(const Kernel *first, const Kernel *second, const Buffer *passed)
{
    for (const Kernel *kernel = first; kernel; kernel = kernel->guest)
        FOR_EACH (own, second->pointers)
            FOR_EACH (other, kernel->pointers)
                if ((*own)->buffer == (*other)->buffer &&
                    ((*own)->written || ((*other)->written && (*own)->buffer != passed)))
                    return true;
    return false;
}

static bool is_gated(const Kernel *kernel)
{
    FOR_EACH (pointer, kernel->pointers)
        if ((*pointer)->gated)
            return true;
    return false;
}

static bool can_run_once(const Kernel *host, const Kernel *guest)
{
    if (guest->form != FORM_POINTWISE || guest->outer.count || guest->lookups.count || kernel_guest(host, GUEST_ONCE) ||
        host->form == FORM_SORT)
        return false;
    /* The host may have assumed that its own indices fit 32 bits. */
    FOR_EACH (expression, guest->expressions)
        if ((*expression)->kind == EXPRESSION_FOLD || (*expression)->kind == EXPRESSION_CHECK ||
            ((*expression)->kind == EXPRESSION_LOAD && !sym_is((*expression)->index, 0)))
            return false;
    return !(is_gated(guest) && kernel_has_checks(host)) && !conflict(host, guest, NULL);
}

/* Then every thread makes them, whether or not the element is its own. */
static bool checks_only_its_targets(const Kernel *scatter)
{
    FOR_EACH (expression, scatter->expressions) {
        bool is_target = false;
        FOR_EACH (lookup, scatter->lookups)
            is_target |= lookup->value == *expression && sym_depends_on(scatter->stores.items->index, lookup->variable);
        if ((*expression)->kind == EXPRESSION_CHECK && !is_target)
            return false;
    }
    return true;
}

/* A gated scatter's check holds back writes only if all its points fail together. Each thread has then seen that for
 * itself by the time it comes to the sibling. */
static bool can_be_sibling(SymTable *table, const Kernel *host, const Kernel *guest)
{
    return host->form == FORM_SCATTER && guest->form == FORM_SCATTER && !host->guest &&
           host->stores.items->combine == OP_NONE && guest->stores.items->combine == OP_NONE &&
           axes_size(table, host->outer) == axes_size(table, guest->outer) &&
           (!sym_is(kernel_fits_32_bits(table, host), 1) || sym_is(kernel_fits_32_bits(table, guest), 1)) &&
           kernel_has_checks(host) == kernel_has_checks(guest) && is_gated(host) == is_gated(guest) &&
           checks_only_its_targets(host) && !conflict(host, guest, NULL);
}

/* Whether the index walks the inner axes in order from the buffer's start, where the outer ones are 0. */
static bool walks_first_row(const Kernel *kernel, const Pointer *pointer, Sym index)
{
    Sym zero = sym_constant(index->table, 0);
    FOR_EACH (axis, kernel->outer)
        index = sym_substitute(index, axis, &zero, 1);
    return sym_is(pointer->base, 0) && index == flat_position(index->table, kernel->inner);
}

static bool is_read_only_by(const Kernel *kernel, const Expression *load)
{
    FOR_EACH (expression, kernel->expressions) {
        if ((*expression)->pointer == load->pointer && *expression != load)
            return false;
        for (int k = 0; k < (*expression)->count; k++)
            if ((*expression)->operands[k] == load && ((*expression)->kind != EXPRESSION_MATMUL || k))
                return false;
    }
    return true;
}

/* The store in which a row kernel makes the first operand of a matmul that may have one row; or NULL. */
static Store *produced_operand(SymTable *table, const Kernel *producer, const Kernel *host)
{
    if (producer->form != FORM_ROW || producer->guest || producer->lookups.count || kernel_has_checks(producer) ||
        updates_in_place(producer) || host->form != FORM_TILE || chained_matmul(host))
        return NULL;
    const Expression *a = host->matmuls.items->result->operands[0];
    Sym rows = axes_size(table, (SymList){.items = host->outer.items, .count = host->outer.count - 1});
    Sym batch = axes_size(table, (SymList){.items = host->outer.items, .count = host->batch_rank});
    if (a->kind != EXPRESSION_LOAD || (a->valid && !sym_is(a->valid, 1)) || !sym_is(batch, 1) ||
        rows->range.minimum > 1 || sym_known_factor(rows) != 1 || rows != axes_size(table, producer->outer) ||
        axes_size(table, host->inner) != axes_size(table, producer->inner) ||
        !row_fits_matvec(axes_size(table, host->inner), a->dtype) || !walks_first_row(host, a->pointer, a->index) ||
        !is_read_only_by(host, a) || sym_extent(LAST(host->outer))->range.minimum < 1 ||
        conflict(producer, host, a->pointer->buffer))
        return NULL;
    FOR_EACH (store, producer->stores)
        if (store->pointer->buffer == a->pointer->buffer && !store->per_row && !store->valid &&
            store->combine == OP_NONE && walks_first_row(producer, store->pointer, store->index))
            return store;
    return NULL;
}

static void add_guest(Arena *arena, Kernel *host, Kernel *guest, GuestRole role)
{
    guest->role = role;
    guest->guest = host->guest;
    host->guest = guest;
    Kernel *earlier = role == GUEST_PRODUCER ? guest : host, *later = role == GUEST_PRODUCER ? host : guest;
    FOR_EACH (origin, later->origins)
        PUSH(arena, earlier->origins, *origin);
    host->origins = earlier->origins;
}

/* Whether `first` now does the work of both. */
static bool fuse_pair(const Program *program, Step *first, const Step *second)
{
    if (first->kind != STEP_KERNEL || second->kind != STEP_KERNEL)
        return false;
    SymTable *table = program->graph->table;
    Kernel *earlier = first->kernel, *later = second->kernel;
    Store *operand = produced_operand(table, earlier, later);
    if (operand) {
        Store displaced = earlier->stores.items[0];
        earlier->stores.items[0] = *operand;
        *operand = displaced;
        add_guest(program->arena, first->kernel = later, earlier, GUEST_PRODUCER);
    } else if (can_run_once(earlier, later)) {
        add_guest(program->arena, earlier, later, GUEST_ONCE);
    } else if (can_be_sibling(table, earlier, later)) {
        add_guest(program->arena, earlier, later, GUEST_SIBLING);
    } else {
        return false;
    }
    first->begins_writes |= second->begins_writes;
    return true;
}

/* Copies. One between launches would end their CUDA graph. */

static bool is_scalar_copy(const Step *step)
{
    return step->kind == STEP_COPY && sym_is(step->source->elements, 1) &&
           step->source->dtype == step->destination->dtype;
}

static Pointer *pointer_to(const Kernel *kernel, const Buffer *buffer)
{
    FOR_EACH (pointer, kernel->pointers)
        if ((*pointer)->buffer == buffer)
            return *pointer;
    return NULL;
}

/* False if it must wait for the kernel's other copies. */
static bool add_copy(const Program *program, Kernel *kernel, const Step *copy)
{
    Pointer *source = pointer_to(kernel, copy->source);
    if (kernel->stores.count == MOST_COPIES || pointer_to(kernel, copy->destination) || (source && source->written))
        return false;
    Sym zero = sym_constant(program->graph->table, 0);
    Pointer ends[] = {{copy->source, zero, .read = true}, {copy->destination, zero, .written = true}};
    for (int k = source != NULL; k < COUNT_OF(ends); k++)
        PUSH(program->arena, kernel->pointers, COPY_ARRAY(program->arena, Pointer, &ends[k], 1));
    Expression load = {EXPRESSION_LOAD, kernel->expressions.count, copy->source->dtype,
                       .pointer = pointer_to(kernel, copy->source), .index = zero};
    PUSH(*program->bodies, kernel->expressions, COPY_ARRAY(*program->bodies, Expression, &load, 1));
    PUSH(*program->bodies, kernel->stores, (Store){LAST(kernel->pointers), zero, LAST(kernel->expressions)});
    return true;
}

/* Makes one kernel of the copies that start at `first`, and gives how many it took. */
static int gather_copies(const Program *program, Step **first, Step **end)
{
    Kernel *kernel = NEW(program->arena, Kernel);
    kernel->boundary = "it copies what an earlier kernel stored";
    Step gathered = {STEP_KERNEL, kernel};
    int count = 0;
    for (; first + count < end && is_scalar_copy(first[count]) && add_copy(program, kernel, first[count]); count++)
        gathered.begins_writes |= first[count]->begins_writes;
    *first[count - 1] = gathered;
    return count;
}

static void fuse_steps(const Program *program, StepList *steps)
{
    int kept = 0;
    for (int k = 0; k < steps->count; k++) {
        Step *before = kept ? steps->items[kept - 1] : NULL;
        if (before && before->kind == STEP_KERNEL && is_scalar_copy(steps->items[k]))
            k += gather_copies(program, steps->items + k, steps->items + steps->count) - 1;
        Step *step = steps->items[k];
        fuse_steps(program, &step->test);
        fuse_steps(program, &step->body);
        fuse_steps(program, &step->alternative);
        if (!before || !fuse_pair(program, before, step))
            steps->items[kept++] = step;
    }
    steps->count = kept;
}

bool pass_fuse_launches(Unit *unit)
{
    fuse_steps(unit->program, &unit->program->prepare);
    fuse_steps(unit->program, &unit->program->run);
    return true;
}
