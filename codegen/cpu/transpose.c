/* Loads that run across the lanes are read the way they lie, a square at a time, and transposed with shuffles. */
#include "codegen/cpu/cpu.h"

enum { MOST_TRANSPOSED = 4 /* loads; each adds a square's worth of code */ };

bool runs_through_memory(Sym index, Sym axis)
{
    return is_contiguous(index, axis) || is_contiguous(sym_multiply_int(index, -1), axis);
}

static bool is_transposed(const Kernel *kernel, Point *point, const Expression *load, Sym axis)
{
    if (load->kind != EXPRESSION_LOAD || load->dtype == DTYPE_BOOL || !runs_through_memory(load->index, axis))
        return false;
    /* Not in a fold, nor on an unrolled axis: the point must bind every other axis. */
    FOR_EACH (variable, load->variables)
        if (*variable != axis && ((!has_axis(kernel->outer, *variable) && kernel->form != FORM_TILE) ||
                                  point_substitute(point, *variable) == *variable))
            return false;
    return point_substitute(point, load->index) != point_substitute(point_at_lane(point, 0), load->index);
}

bool transposes_in_registers(const Kernel *kernel, Point *point, Sym axis)
{
    int lanes = point_lanes(point), count = 0;
    if (lanes < 4 || TILE_STEPS % lanes || kernel->lookups.count || size_at_most(sym_extent(axis), lanes / 2))
        return false;
    FOR_EACH (each, kernel->expressions)
        count += is_transposed(kernel, point, *each, axis);
    return count > 0 && count <= MOST_TRANSPOSED;
}

/* Swaps ever smaller blocks across the diagonal. */
void transpose_square(KirValue *rows, int side)
{
    for (int block = side / 2; block; block /= 2) {
        int upper[TILE_STEPS], lower[TILE_STEPS];
        for (int k = 0; k < side; k++) {
            upper[k] = k & block ? side + k - block : k;
            lower[k] = upper[k] + block;
        }
        for (int k = 0; k < side; k++) {
            if (k & block)
                continue;
            KirValue first = rows[k], second = rows[k + block];
            rows[k] = kir_shuffle(first, second, upper, side);
            rows[k + block] = kir_shuffle(first, second, lower, side);
        }
    }
}

static KirValue read_square(Lowering *lowering, Point *point, const Expression *load, Sym axis, Sym first)
{
    int side = point_lanes(point);
    KirValue rows[TILE_STEPS], square = kir_local_array(lowering->function, load->dtype, (int64_t)side * side);
    bool is_reversed = !is_contiguous(load->index, axis);
    for (int lane = 0; lane < side; lane++) {
        Point *row = point_at_lane(point, lane);
        Sym step = point_add_lanes(row, side);
        Sym position = is_reversed ? sym_subtract(sym_add_int(first, side - 1), step) : sym_add(first, step);
        point_bind(row, axis, position);
        if (!lower_proves_multiple(lowering, sym_extent(axis), side))
            point_require(row, sym_less(position, sym_extent(axis)));
        rows[lane] = kir_splat(lower_value(row, load), side);
    }
    transpose_square(rows, side);
    for (int64_t k = 0; k < side && !size_at_most(sym_extent(axis), k); k++)
        kir_store(kir_offset_int(square, k * side), rows[is_reversed ? side - 1 - k : k], 0, NULL);
    return square;
}

void visit_transposed(Lowering *lowering, Point *point, Span span, void (*visit)(Point *point, void *context),
                      void *context)
{
    const Kernel *kernel = lowering->kernel;
    int side = point_lanes(point);
    Sym offset = sym_multiply_int(lower_for(lowering, sym_divide_up_int(span.count, side)), side);
    Sym first = sym_add(span.begin, offset), steps = sym_constant(lowering->table, side);
    KirValue *squares = NEW_ARRAY(lowering->arena, KirValue, kernel->expressions.count);
    FOR_EACH (each, kernel->expressions)
        if (is_transposed(kernel, point, *each, span.axis))
            squares[(*each)->id] = read_square(lowering, point, *each, span.axis, first);

    if (!lower_proves_multiple(lowering, sym_extent(span.axis), side))
        steps = sym_minimum(steps, sym_subtract(span.count, offset));
    Sym step = lower_for(lowering, steps);
    Point *inner = point_child(point);
    point_bind(inner, span.axis, sym_add(first, step));
    KirValue place = lower_sym(lowering, sym_multiply_int(step, side));
    FOR_EACH (each, kernel->expressions)
        if (squares[(*each)->id])
            point_define(inner, *each, kir_load(kir_offset(squares[(*each)->id], place), side, 0, NULL));
    visit(inner, context);
    close_loops(lowering, 2);
}
