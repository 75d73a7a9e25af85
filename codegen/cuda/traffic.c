/* Finds which way a kernel's memory runs, and how wide its accesses can be. */
#include "codegen/cuda/cuda.h"

enum { LONGEST_UNROLLED_FOLD = 27 };

SymList varying_axes(Arena *arena, const Sym *axes, int count)
{
    SymList varying = {0};
    for (int k = 0; k < count; k++)
        if (!sym_is_constant(axes[k]))
            PUSH(arena, varying, axes[k]);
    return varying;
}

bool holds_only(Sym expression, SymList axes)
{
    SymList variables = {0};
    if (expression)
        sym_collect_indices(expression, &variables);
    FOR_EACH (variable, variables)
        if (!has_axis(axes, *variable))
            return false;
    return true;
}

static bool moves_with(const Kernel *kernel, Sym index, Sym axis)
{
    if (sym_is_constant(axis))
        return false;
    FOR_EACH (lookup, kernel->lookups)
        if (sym_depends_on(index, lookup->variable) && expression_depends_on(lookup->value, axis))
            return true;
    return sym_depends_on(index, axis);
}

static double points_reached(const Kernel *kernel, Sym index, SymList axes)
{
    double points = 1;
    FOR_EACH (axis, axes)
        if (moves_with(kernel, index, *axis))
            points *= (double)larger(likely_size(sym_extent(*axis)), 2);
    return points;
}

static double access_bytes(const Kernel *kernel, const Pointer *pointer, Sym index)
{
    return dtype_bytes(pointer->buffer->dtype) * points_reached(kernel, index, kernel->outer) *
           points_reached(kernel, index, kernel->inner);
}

/* Of the accesses that run along an axis. */
typedef struct {
    double bytes, largest;
    int element_bytes; /* of the largest */
} Stream;

static void add_access(Stream *stream, const Kernel *kernel, const Pointer *pointer, Sym index, Sym axis)
{
    if (!is_contiguous(index, axis))
        return;
    double bytes = access_bytes(kernel, pointer, index);
    stream->bytes += bytes;
    if (bytes > stream->largest) {
        stream->largest = bytes;
        stream->element_bytes = dtype_bytes(pointer->buffer->dtype);
    }
}

static Stream stream_along(const Kernel *kernel, Sym axis)
{
    Stream stream = {0};
    FOR_EACH (store, kernel->stores)
        add_access(&stream, kernel, store->pointer, store->index, axis);
    FOR_EACH (each, kernel->expressions)
        if ((*each)->kind == EXPRESSION_LOAD && !feeds_matmul(kernel, *each))
            add_access(&stream, kernel, (*each)->pointer, (*each)->index, axis);
    return stream;
}

double bytes_along(const Kernel *kernel, Sym axis)
{
    return stream_along(kernel, axis).bytes;
}

bool runs_across_rows(const Kernel *kernel)
{
    if (!kernel->outer.count || !kernel->inner.count)
        return kernel->outer.count;
    return bytes_along(kernel, LAST(kernel->outer)) > bytes_along(kernel, LAST(kernel->inner));
}

static bool is_in_fold(const Kernel *kernel, const Expression *expression)
{
    FOR_EACH (variable, expression->variables)
        if (!has_axis(kernel->outer, *variable) && !has_axis(kernel->inner, *variable))
            return true;
    return false;
}

int64_t body_cost(const Kernel *kernel)
{
    int64_t cost = kernel->stores.count;
    FOR_EACH (each, kernel->expressions) {
        const Expression *expression = *each;
        if (expression->kind == EXPRESSION_CONSTANT || feeds_matmul(kernel, expression))
            continue;
        int own = expression->kind == EXPRESSION_OPERATION ? op_table[expression->op].cost : 1;
        cost += own * (is_in_fold(kernel, expression) ? LONGEST_UNROLLED_FOLD : 1);
    }
    return larger(cost, 1);
}

bool updates_in_place(const Kernel *kernel)
{
    FOR_EACH (pointer, kernel->pointers)
        if ((*pointer)->read && (*pointer)->written)
            return true;
    return false;
}

static Sym alignment_for(Lowering *probe, Sym axis, int lanes)
{
    const Kernel *kernel = probe->kernel;
    Sym whole = multiple_condition(sym_extent(axis), lanes);
    if (sym_is(whole, 0))
        return whole;
    Point *point = point_create(probe);
    Sym lane = point_add_lanes(point, lanes), run = sym_fresh_index(sym_add_int(sym_extent(axis), 1));
    FOR_EACH (each, kernel->outer)
        point_bind(point, *each, *each);
    for (int k = 0; k < kernel->inner.count && kernel->form != FORM_TILE; k++)
        point_bind(point, kernel->inner.items[k], kernel->inner.items[k]);
    point_bind(point, axis, sym_add(sym_multiply_int(run, lanes), lane));
    return sym_and(whole, point_alignment_condition(point));
}

Vectors choose_vectors(Scheduler *scheduler, const Kernel *kernel, Sym axis, bool proved)
{
    int element_bytes = axis ? stream_along(kernel, axis).element_bytes : 0;
    if (element_bytes) {
        Lowering *probe = schedule_begin(scheduler, kernel);
        for (int lanes = (int)smaller(CHUNK_BYTES / element_bytes, MOST_LANES); lanes > 1; lanes /= 2) {
            Sym condition = alignment_for(probe, axis, lanes);
            if (proved ? sym_is(condition, 1) : !sym_is(condition, 0))
                return (Vectors){lanes, condition};
        }
    }
    return (Vectors){1, sym_constant(scheduler->table, 1)};
}
