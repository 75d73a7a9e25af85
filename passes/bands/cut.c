/* Rewrites a chain as a parallel loop, whose kernels each compute one band. */
#include "passes/bands/bands.h"

/* A symbol keeps a kernel's indices short, and tells its schedule the range. */
static Sym named_length(Sym length, int64_t least, int64_t most)
{
    if (sym_is_constant(length))
        return length;
    return sym_symbol(length->table, (Symbol){"band_length", {least, most}, sym_typical(length), .definition = length});
}

static void keep_inside(Window *window, Sym start)
{
    Sym last = sym_subtract(window->extent, window->length);
    window->start = sym_maximum(sym_minimum(start, last), sym_constant(start->table, 0));
}

static void place_window(Window *window)
{
    if (window->start)
        return;
    place_window(window->parent);
    Sym reach = sym_multiply_int(sym_add_int(window->parent->length, -1), window->scale);
    Sym length = sym_minimum(sym_add_int(reach, window->high - window->low + 1), window->extent);
    window->length = named_length(length, length->range.minimum, length->range.maximum);
    keep_inside(window, sym_add_int(sym_multiply_int(window->parent->start, window->scale), window->low));
}

/* The last stage's points in one band, leaving out one cut's axis. A cut that has no length yet counts as chosen. */
static Sym points_across(const Chain *chain, const Cut *without)
{
    int last = chain->count - 1;
    Sym points = sym_constant(without->axes[last]->table, 1);
    FOR_EACH (axis, chain->stages[last]->kernel->outer) {
        Sym length = sym_extent(*axis);
        for (const Cut *cut = chain->cuts; cut < chain->cuts + chain->cut_count; cut++)
            if (cut->axes[last] == *axis)
                length =
                    cut->windows[last]->length ? cut->windows[last]->length : sym_constant(points->table, cut->length);
        points = *axis == without->axes[last] ? points : sym_multiply(points, length);
    }
    return points;
}

/* Sets the last stage's length, and gives the number of bands. Where the other axes turn out shorter than is likely, a
 * band takes more of this one: a batch of tiny images is not run one at a time. */
static Sym divide_axis(const Chain *chain, const Cut *cut)
{
    Window *last = cut->windows[chain->count - 1];
    Sym across = points_across(chain, cut), one = sym_constant(across->table, 1);
    int64_t points = cut->length * sym_likely(across);
    Sym limit = sym_constant(across->table, cut->length);
    if (!sym_is_constant(across))
        limit = sym_maximum(limit, sym_divide(sym_constant(across->table, points), sym_maximum(across, one)));
    Sym count = sym_divide_up(last->extent, limit);
    Sym length = sym_maximum(sym_divide_up(last->extent, sym_maximum(count, one)), one);
    last->length = sym_is(limit, 1) ? one : named_length(length, 1, limit->range.maximum);
    return count;
}

/* Gives each window its start and length in the trip that the loop's counter names. */
static void place_windows(Chain *chain, Step *loop)
{
    Sym counts[MOST_CUTS], places[MOST_CUTS];
    SymTable *table = chain->cuts[0].axes[0]->table;
    for (int k = chain->cut_count - 1; k >= 0; k--)
        counts[k] = divide_axis(chain, &chain->cuts[k]);
    loop->trips = sym_product(table, counts, chain->cut_count);
    int64_t most = loop->trips->range.maximum;
    loop->symbol = sym_symbol(table, (Symbol){"band", {0, most == INT64_MAX ? most : most - 1}, .late = true});
    sym_unflatten(loop->symbol, counts, chain->cut_count, places);
    for (int k = 0; k < chain->cut_count; k++) {
        const Cut *cut = &chain->cuts[k];
        Window *last = cut->windows[chain->count - 1];
        keep_inside(last, sym_multiply(places[k], last->length));
        for (int stage = 0; stage < chain->count; stage++)
            place_window(cut->windows[stage]);
    }
}

/* A dimension of a private buffer, once that holds one band. */
typedef struct {
    const Window *window; /* NULL if it is whole */
    Sym inside, size, stride;
} BandDimension;

static const Window *window_along(const Chain *chain, const Link *link, Sym axis)
{
    int stage = stage_number(chain, link->producer);
    for (const Cut *cut = chain->cuts; cut < chain->cuts + chain->cut_count; cut++)
        if (cut->axes[stage] == axis)
            return cut->windows[stage];
    return NULL;
}

/* The buffer keeps its border, and any constant gap between the steps of a dimension. */
static void shrink(const Chain *chain, Link *link, BandDimension *dimensions)
{
    Sym stride = sym_constant(link->buffer->elements->table, 1);
    for (int d = link->dimensions.count - 1; d >= 0; d--) {
        const Dimension *whole = &link->dimensions.items[d];
        const Window *window = window_along(chain, link, whole->axis);
        Sym extent = sym_extent(whole->axis), inside = window ? window->length : extent;
        dimensions[d] = (BandDimension){window, inside, sym_add(sym_subtract(whole->size, extent), inside), stride};
        stride = sym_multiply(stride, dimensions[d].size);
        Sym gap = d ? sym_subtract(whole[-1].stride, sym_multiply(whole->stride, whole->size)) : NULL;
        stride = gap && sym_is_constant(gap) && gap->value > 0 ? sym_add(stride, gap) : stride;
    }
    link->buffer->elements = stride;
    FOR_EACH (reference, link->references) {
        Sym index = sym_constant(stride->table, 0);
        for (int d = 0; d < link->dimensions.count; d++) {
            Sym coordinate = reference->coordinates[d];
            coordinate = dimensions[d].window ? sym_subtract(coordinate, dimensions[d].window->start) : coordinate;
            index = sym_add(index, sym_multiply(coordinate, dimensions[d].stride));
        }
        *reference->index = index;
    }
}

static Sym add_axis(Arena *arena, Kernel *kernel, Sym extent)
{
    Sym axis = sym_fresh_index(extent);
    if (!sym_is_constant(axis))
        PUSH(arena, kernel->outer, axis);
    return axis;
}

/* Fills the border at both ends of one dimension. Only a band at an end of the axis reads that. */
static Step *border_along(Program *program, const Link *link, const BandDimension *dimensions, int along)
{
    Arena *arena = program->arena, *body = *program->bodies;
    const BandDimension *dimension = &dimensions[along];
    const Window *window = dimension->window;
    SymTable *table = dimension->size->table;
    Kernel *kernel = COPY_ARRAY(arena, Kernel, link->border->kernel, 1);
    Pointer *pointer = COPY_ARRAY(arena, Pointer, kernel->pointers.items[0], 1);
    kernel->pointers.items = COPY_ARRAY(arena, Pointer *, &pointer, 1);
    kernel->outer = (SymList){0};
    sym_restart_indices(table, 0);

    Sym zero = sym_constant(table, 0), index = zero, thickness = sym_subtract(dimension->size, dimension->inside);
    if (window) {
        Sym ends = sym_equal(sym_add(window->start, window->length), window->extent);
        Sym is_read = sym_or(sym_equal(window->start, zero), ends);
        is_read = sym_symbol(table, (Symbol){"band_at_end", {0, 1}, .late = true, .definition = is_read});
        thickness = sym_multiply(thickness, is_read);
    }
    for (int d = 0; d < along; d++)
        index = sym_add(index, sym_multiply(add_axis(arena, kernel, dimensions[d].size), dimensions[d].stride));
    Sym place = add_axis(arena, kernel, thickness);
    place =
        sym_add(place, sym_multiply(sym_less_equal(link->dimensions.items[along].before, place), dimension->inside));
    index = sym_add(sym_add(index, sym_multiply(place, dimension->stride)), add_axis(arena, kernel, dimension->stride));
    kernel->index_count = sym_restart_indices(table, 0);

    kernel->stores.items = COPY_ARRAY(body, Store, kernel->stores.items, 1);
    kernel->stores.items[0].pointer = pointer;
    kernel->stores.items[0].index = index;
    return COPY_ARRAY(arena, Step, (&(Step){STEP_KERNEL, kernel}), 1);
}

static void make_private(Program *program, const Chain *chain, Link *link, Step *loop)
{
    BandDimension dimensions[link->dimensions.count];
    shrink(chain, link, dimensions);
    PUSH(program->arena, loop->private_buffers, link->buffer);
    for (int d = 0; link->border && d < link->dimensions.count; d++)
        if (dimensions[d].size != dimensions[d].inside)
            PUSH(program->arena, loop->body, border_along(program, link, dimensions, d));
}

static void substitute(Sym *expression, const Sym *axes, const Sym *positions, int count)
{
    if (*expression)
        *expression = sym_substitute(*expression, axes, positions, count);
}

static void confine(const Chain *chain, int stage)
{
    Kernel *kernel = chain->stages[stage]->kernel;
    Sym axes[MOST_CUTS], positions[MOST_CUTS];
    SymTable *table = chain->cuts[0].axes[0]->table;
    sym_restart_indices(table, kernel->index_count);
    int kept = 0;
    FOR_EACH (axis, kernel->outer) {
        Sym own = *axis;
        for (int k = 0; k < chain->cut_count; k++) {
            const Cut *cut = &chain->cuts[k];
            if (cut->axes[stage] != *axis)
                continue;
            axes[k] = *axis;
            own = sym_fresh_index(cut->windows[stage]->length);
            positions[k] = sym_add(cut->windows[stage]->start, own);
        }
        if (kernel->form == FORM_TILE || !sym_is_constant(own))
            kernel->outer.items[kept++] = own;
    }
    kernel->outer.count = kept;
    kernel->index_count = sym_restart_indices(table, 0);
    FOR_EACH (expression, kernel->expressions) {
        substitute(&(*expression)->index, axes, positions, chain->cut_count);
        substitute(&(*expression)->valid, axes, positions, chain->cut_count);
    }
    FOR_EACH (store, kernel->stores) {
        substitute(&store->index, axes, positions, chain->cut_count);
        substitute(&store->valid, axes, positions, chain->cut_count);
    }
}

Step *cut_chain(Program *program, Chain *chain)
{
    int count = 0;
    for (int k = 0; k < chain->cut_count; k++)
        if (chain->cuts[k].length)
            chain->cuts[count++] = chain->cuts[k];
    chain->cut_count = count;

    Step *loop = COPY_ARRAY(program->arena, Step, (&(Step){STEP_LOOP, .is_parallel = true}), 1);
    place_windows(chain, loop);
    for (int stage = 0; stage < chain->count; stage++) {
        FOR_EACH (link, chain->links)
            if ((*link)->producer == chain->stages[stage] && is_private(chain, *link))
                make_private(program, chain, *link, loop);
        PUSH(program->arena, loop->body, chain->stages[stage]);
        confine(chain, stage);
    }
    return loop;
}
