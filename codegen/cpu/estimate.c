/* Rough costs of a kernel. They steer the choice of loops, and never correctness. */
#include <math.h>

#include "codegen/cpu/cpu.h"

enum {
    INSTRUCTIONS_PER_CYCLE = 2,
    HORIZONTAL_COST = 24, /* of combining a vector's lanes, most of it waiting */
    LINE_CYCLES = 16,     /* to take a cache line from another core */
    WORK_FRACTION = 64,   /* Launch.work is counted in these parts of a cycle, and then divided */
};

int kernel_lanes(const Kernel *kernel, const Target *target)
{
    /* Eight-byte elements take two registers, as they are mostly indices beside narrower data. */
    int64_t bytes = 1;
    FOR_EACH (expression, kernel->expressions)
        bytes = larger(bytes, smaller(dtype_bytes(dtype_widened((*expression)->dtype)), 4));
    return (int)smaller(target->vector_bytes / bytes, KIR_MAXIMUM_LANES / 4);
}

int64_t likely_length(Sym axis, int lanes)
{
    Sym extent = sym_extent(axis);
    return larger(likely_size(extent), smaller(extent->range.maximum, (int64_t)4 * lanes));
}

static double access_cost(Sym index, bool varies, Sym axis, int lanes)
{
    return !varies || is_contiguous(index, axis) ? 1 : 2 * lanes;
}

double expression_cost(const Expression *expression, Sym axis, int lanes)
{
    bool varies = axis && expression_depends_on(expression, axis);
    switch (expression->kind) {
    case EXPRESSION_CONSTANT: return 0;
    case EXPRESSION_LOAD: return access_cost(expression->index, varies, axis, lanes);
    case EXPRESSION_OPERATION: return op_table[expression->op].cost;
    case EXPRESSION_INDEX:
    case EXPRESSION_CHECK: return 2;
    default: return 1;
    }
}

/* How often an expression is computed for one point of the outer axes. */
static double repeats(const Kernel *kernel, const Expression *expression)
{
    double count = 1;
    FOR_EACH (variable, expression->variables)
        if (!has_axis(kernel->outer, *variable))
            count *= (double)likely_size(sym_extent(*variable));
    return count;
}

double point_cycles(const Kernel *kernel, Sym axis, int lanes)
{
    int64_t extent = axis ? likely_length(axis, lanes) : 1;
    double filled = (double)extent / (double)divide_up(extent, lanes);
    int used = (int)smaller(extent, lanes);
    bool along_rows = axis && has_axis(kernel->inner, axis);
    double row = fmax(count_points(kernel->inner, sym_likely), 1), cost = 0;
    double stretch = axis ? (double)extent / (double)likely_size(sym_extent(axis)) : 1;

    FOR_EACH (each, kernel->expressions) {
        const Expression *expression = *each;
        bool shared = along_rows && !expression_depends_on(expression, axis);
        cost += expression_cost(expression, axis, used) * repeats(kernel, expression) / (shared ? stretch : filled);
        if (expression->kind == EXPRESSION_REDUCE)
            cost += row / filled + (along_rows ? HORIZONTAL_COST / stretch : 0);
    }
    FOR_EACH (store, kernel->stores) {
        /* A scattered store dirties a cache line for each lane, which is worse than reading one. */
        double one = 2 * access_cost(store->index, axis != NULL, axis, used) / filled;
        cost += !store->per_row ? one * row : along_rows ? 2 : one;
    }
    return cost / row / INSTRUCTIONS_PER_CYCLE;
}

double traffic_cycles(const Kernel *kernel)
{
    double bytes = 0;
    FOR_EACH (store, kernel->stores)
        bytes += dtype_bytes(store->pointer->buffer->dtype);
    return bytes / CACHE_LINE_BYTES * LINE_CYCLES;
}

Sym cheapest_axis(const Kernel *kernel, SymList candidates, int lanes)
{
    /* The last axis runs along memory, which the count of instructions does not show. */
    const double margin = 0.8;
    Sym best = NULL;
    double least = 0;
    for (int k = candidates.count - 1; k >= 0; k--) {
        double cycles = point_cycles(kernel, candidates.items[k], lanes);
        if (!best || cycles < margin * least) {
            best = candidates.items[k];
            least = cycles;
        }
    }
    return best;
}

int copies_for_cost(const Target *target, double cost)
{
    /* The processor overlaps short bodies by itself, and the longest have too many values for the registers. */
    if (cost < LONG_CHAIN || cost > 4 * target->vector_registers + 64)
        return 1;
    return cost <= 2 * target->vector_registers + 8 ? 4 : 2;
}

Sym launch_work(Sym points, double cycles)
{
    const double most = 1 << 16;
    int64_t parts = (int64_t)((cycles < most ? cycles : most) * WORK_FRACTION) + 1;
    Sym bounded = sym_minimum(points, sym_constant(points->table, INT64_C(1) << 40));
    return sym_divide_int(sym_multiply_int(bounded, parts), WORK_FRACTION);
}
