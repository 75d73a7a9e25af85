/* Finds the axes along which a run of kernels can be cut. Buffers are flat by now, so their dimensions are read back
 * from the strides of their stores. Each step of that is proved, and a failed proof only leaves the kernels uncut. */
#include "passes/bands/bands.h"

typedef struct {
    Arena *arena;
    Link *links;
    Step *step;
} Survey;

static bool fills_with_constant(const Kernel *kernel)
{
    return kernel->form == FORM_POINTWISE && kernel->expressions.count == 1 && kernel->stores.count == 1 &&
           kernel->expressions.items[0]->kind == EXPRESSION_CONSTANT && !kernel->stores.items[0].valid;
}

static void note_access(Buffer *buffer, unsigned access, void *context)
{
    const Survey *survey = context;
    Link *link = &survey->links[buffer->id];
    Step *step = survey->step;
    link->buffer = buffer;
    bool writes = step->kind == STEP_KERNEL && access == ACCESS_WRITE && !link->readers.count;
    if (access == ACCESS_READ)
        PUSH(survey->arena, link->readers, step);
    else if (writes && !link->producer)
        link->producer = step;
    else if (writes && !link->border && fills_with_constant(step->kernel))
        link->border = step;
    else
        link->is_irregular = true;
}

static void note_step(Step *step, void *context)
{
    Survey *survey = context;
    survey->step = step;
    step_buffers(step, note_access, survey);
}

Link *find_links(Arena *arena, const Program *program)
{
    Survey survey = {arena, NEW_ARRAY(arena, Link, program->buffers.count)};
    steps_walk(program->run, note_step, &survey);
    return survey.links;
}

Link *border_of(Link *links, const Step *step)
{
    if (step->kind != STEP_KERNEL || !fills_with_constant(step->kernel))
        return NULL;
    Link *link = &links[step->kernel->pointers.items[0]->buffer->id];
    return link->border == step ? link : NULL;
}

/* Bands may overlap, so two threads may store one point while a third reads it. That is safe as long as a stage stores
 * only final values, which are the same wherever the point lies in its band. */
bool may_be_stage(const Step *step)
{
    const Kernel *kernel = step->kernel;
    if (step->kind != STEP_KERNEL || kernel_has_checks(kernel) ||
        (kernel->form != FORM_POINTWISE && kernel->form != FORM_ROW && kernel->form != FORM_TILE))
        return false;
    FOR_EACH (pointer, kernel->pointers) {
        BufferKind kind = (*pointer)->buffer->kind;
        if ((*pointer)->written && ((*pointer)->read || (kind != BUFFER_TEMPORARY && kind != BUFFER_OUTPUT)))
            return false;
    }
    SymTable *table = kernel->pointers.items[0]->base->table;
    return !axes_size(table, kernel->outer)->late && !axes_size(table, kernel->inner)->late;
}

static bool add_dimensions(Arena *arena, Link *link, SymList axes, Sym *index)
{
    FOR_EACH (axis, axes) {
        Sym stride;
        if (sym_is_constant(*axis))
            continue;
        if (!sym_split_linear(*index, *axis, &stride, index) || stride->indices || sym_likely(stride) < 1)
            return false;
        PUSH(arena, link->dimensions, (Dimension){*axis, stride});
        for (Dimension *later = &LAST(link->dimensions);
             later > link->dimensions.items && sym_likely(later[-1].stride) < sym_likely(stride); later--) {
            Dimension moved = later[-1];
            later[-1] = *later;
            *later = moved;
        }
    }
    return true;
}

static Sym *add_reference(Arena *arena, Link *link, Step *step, Sym *index)
{
    Sym *coordinates = NEW_ARRAY(arena, Sym, link->dimensions.count), rest = *index;
    for (int d = 0; d < link->dimensions.count; d++)
        sym_divmod(rest, link->dimensions.items[d].stride, &coordinates[d], &rest);
    PUSH(arena, link->references, (Reference){step, index, coordinates});
    return coordinates;
}

/* With a border, the two writers have as many points as the buffer, so neither overwrites the other. */
static bool find_sizes(Link *link, const Sym *coordinates)
{
    Sym elements = link->buffer->elements, outer = elements;
    Sym points = sym_constant(elements->table, 1);
    for (int d = 0; d < link->dimensions.count; d++) {
        Dimension *dimension = &link->dimensions.items[d];
        Sym extent = sym_extent(dimension->axis);
        dimension->before = sym_subtract(coordinates[d], dimension->axis);
        dimension->size = link->border ? sym_divide(outer, dimension->stride) : extent;
        if (dimension->before->indices ||
            (link->border ? sym_multiply(dimension->size, dimension->stride) != outer : !sym_is(dimension->before, 0)))
            return false;
        points = sym_multiply(points, extent);
        outer = dimension->stride;
    }
    return sym_is(outer, 1) &&
           (!link->border || sym_add(points, axes_size(elements->table, link->border->kernel->outer)) == elements);
}

static bool follow_accesses(Arena *arena, Link *link)
{
    const Kernel *producer = link->producer->kernel;
    Store *found = NULL;
    FOR_EACH (store, producer->stores) {
        if (store->pointer->buffer != link->buffer)
            continue;
        if (found || store->valid)
            return false;
        found = store;
    }
    REQUIRE(found);
    Sym rest = found->index;
    if (!add_dimensions(arena, link, producer->outer, &rest) ||
        (producer->form == FORM_ROW && !found->per_row && !add_dimensions(arena, link, producer->inner, &rest)) ||
        !find_sizes(link, add_reference(arena, link, link->producer, &found->index)))
        return false;
    FOR_EACH (reader, link->readers)
        for (int id = 0; (*reader)->kernel && id < (*reader)->kernel->expressions.count; id++) {
            Expression *load = (*reader)->kernel->expressions.items[id];
            if (load->kind == EXPRESSION_LOAD && load->pointer->buffer == link->buffer)
                add_reference(arena, link, *reader, &load->index);
        }
    return true;
}

static bool is_followed(Arena *arena, Link *link)
{
    if (!link->is_analysed && (link->is_irregular || !follow_accesses(arena, link)))
        link->dimensions.count = 0;
    link->is_analysed = true;
    return link->dimensions.count > 0;
}

int stage_number(const Chain *chain, const Step *step)
{
    int number = chain->count - 1;
    while (number >= 0 && chain->stages[number] != step)
        number--;
    return number;
}

bool is_private(const Chain *chain, const Link *link)
{
    FOR_EACH (reader, link->readers)
        if (stage_number(chain, *reader) < 0)
            return false;
    return link->buffer->kind == BUFFER_TEMPORARY;
}

static bool is_read_within(const Chain *chain, const Link *link)
{
    FOR_EACH (reader, link->readers)
        if (stage_number(chain, *reader) >= 0)
            return true;
    return false;
}

/* Widens the producer's window to hold what one load reads while its kernel keeps to its own. */
static bool demand(Arena *arena, const Chain *chain, Cut *cut, const Link *link, const Reference *load)
{
    int producer = stage_number(chain, link->producer), reader = stage_number(chain, load->step), along = -1;
    for (int d = 0; d < link->dimensions.count; d++) {
        if (!sym_depends_on(load->coordinates[d], cut->axes[reader]))
            continue;
        if (along >= 0)
            return false;
        along = d;
    }
    Sym scale, rest;
    if (along < 0 || !sym_split_linear(load->coordinates[along], cut->axes[reader], &scale, &rest))
        return false;
    const Dimension *dimension = &link->dimensions.items[along];
    rest = sym_subtract(rest, dimension->before);
    Sym low = sym_lower_bound(rest), high = sym_upper_bound(rest);
    if (!sym_is_constant(scale) || scale->value < 1 || !low || !high || !sym_is_constant(low) || !sym_is_constant(high))
        return false;

    Window wanted = {cut->windows[reader], scale->value, low->value, high->value, sym_extent(dimension->axis)};
    if (!cut->windows[producer]) {
        cut->axes[producer] = dimension->axis;
        cut->windows[producer] = COPY_ARRAY(arena, Window, &wanted, 1);
    }
    Window *window = cut->windows[producer];
    window->low = wanted.low < window->low ? wanted.low : window->low;
    window->high = wanted.high > window->high ? wanted.high : window->high;
    return cut->axes[producer] == dimension->axis && window->parent == wanted.parent && window->scale == wanted.scale;
}

/* A grouped product skips the rows whose number is past its group's count, but only while that number is the axis. */
static bool may_skip_along(const Kernel *kernel, Sym axis)
{
    FOR_EACH (each, kernel->expressions)
        if (kernel->form == FORM_TILE && kernel->lookups.count && (*each)->kind == EXPRESSION_INDEX &&
            (*each)->index == axis)
            return true;
    return false;
}

/* Vectors keep their axis whole, and attention its heads, whose rows share the packed keys. */
static bool may_cut(const Kernel *kernel, Sym axis)
{
    if (may_skip_along(kernel, axis))
        return false;
    bool is_outer = false;
    for (int k = 0; k < (chained_matmul(kernel) ? kernel->batch_rank : kernel->outer.count); k++)
        is_outer |= kernel->outer.items[k] == axis;
    FOR_EACH (store, kernel->stores)
        if (!store->per_row && index_stride(store->index, axis) == 1)
            return false;
    return is_outer && !sym_is_constant(axis) && (kernel->form != FORM_TILE || axis != LAST(kernel->outer));
}

/* Whether the bands together leave out no position. */
static bool covers_axis(const Window *window)
{
    if (!window->parent)
        return true;
    Sym last = sym_add_int(sym_multiply_int(sym_add_int(window->parent->extent, -1), window->scale), window->high);
    return window->low <= 0 && window->high - window->low + 1 >= window->scale && covers_axis(window->parent) &&
           sym_proves(sym_less_equal(window->extent, sym_add_int(last, 1))) &&
           window->parent->extent->range.minimum > 0;
}

/* What is read after the chain must be made in full. */
static bool find_window(Arena *arena, const Chain *chain, Cut *cut, int stage)
{
    const Kernel *kernel = chain->stages[stage]->kernel;
    int private_count = 0, written_count = 0;
    FOR_EACH (link, chain->links) {
        if ((*link)->producer != chain->stages[stage])
            continue;
        private_count += is_private(chain, *link);
        for (const Reference *load = (*link)->references.items + 1; load <= &LAST((*link)->references); load++)
            if (stage_number(chain, load->step) >= 0 && !demand(arena, chain, cut, *link, load))
                return false;
    }
    FOR_EACH (pointer, kernel->pointers)
        written_count += (*pointer)->written;
    Window *window = cut->windows[stage];
    if (!window || !may_cut(kernel, cut->axes[stage]))
        return false;
    cut->has_halo |= window->high - window->low >= window->scale;
    if (window->scale == 1 && !window->low && !window->high && window->extent == window->parent->extent)
        window = cut->windows[stage] = window->parent;
    return private_count == written_count || covers_axis(window);
}

static void try_cut(Arena *arena, Chain *chain, Sym axis)
{
    int last = chain->count - 1;
    Cut cut = {0};
    cut.axes[last] = axis;
    cut.windows[last] = COPY_ARRAY(arena, Window, (&(Window){.extent = sym_extent(axis)}), 1);
    for (int stage = last - 1; stage >= 0; stage--) {
        if (!find_window(arena, chain, &cut, stage))
            return;
        for (int k = 0; k < chain->cut_count; k++)
            if (chain->cuts[k].axes[stage] == cut.axes[stage])
                return;
    }
    chain->cuts[chain->cut_count++] = cut;
}

static bool gather_links(Arena *arena, Link *links, Chain *chain)
{
    for (int stage = 0; stage < chain->count; stage++) {
        FOR_EACH (pointer, chain->stages[stage]->kernel->pointers) {
            Link *link = &links[(*pointer)->buffer->id];
            if (!(*pointer)->written || !is_read_within(chain, link))
                continue;
            if (link->producer != chain->stages[stage] || !is_followed(arena, link) ||
                (link->border && !is_private(chain, link)))
                return false;
            PUSH(arena, chain->links, link);
        }
    }
    return true;
}

/* Two stages that write one buffer would no longer do so in order. */
static bool shares_a_result(const Chain *chain, const Kernel *kernel)
{
    FOR_EACH (pointer, kernel->pointers)
        for (int stage = 0; (*pointer)->written && stage < chain->count; stage++)
            FOR_EACH (other, chain->stages[stage]->kernel->pointers)
                if ((*other)->buffer == (*pointer)->buffer)
                    return true;
    return false;
}

bool find_chain(Arena *arena, Link *links, StepList steps, Chain *chain)
{
    *chain = (Chain){0};
    FOR_EACH (step, steps) {
        const Link *bordered = border_of(links, *step);
        if (bordered && stage_number(chain, bordered->producer) >= 0)
            continue;
        if (bordered)
            return false;
        if (chain->count == MOST_STAGES || shares_a_result(chain, (*step)->kernel))
            return false;
        chain->stages[chain->count++] = *step;
    }
    FOR_EACH (step, steps) {
        const Link *bordered = border_of(links, *step);
        if (bordered && !is_read_within(chain, bordered))
            return false;
    }
    if (chain->count < 2 || !gather_links(arena, links, chain))
        return false;
    const Kernel *last = chain->stages[chain->count - 1]->kernel;
    FOR_EACH (axis, last->outer)
        if (chain->cut_count < MOST_CUTS && may_cut(last, *axis))
            try_cut(arena, chain, *axis);
    return chain->cut_count > 0;
}
