/* The work that a kernel stands for, whatever its schedule: each value counts once for each point that it varies over.
 */
#include <math.h>

#include "cmd/explain/explanation.h"

/* Subtracting the maximum, the exponential, and the sum. */
enum { SOFTMAX_OPERATIONS = 3 };

static double operations(const Kernel *kernel, const Expression *expression)
{
    if (!dtype_is_float(expression->dtype))
        return 0;
    double count = count_points(expression->variables, sym_typical);
    switch (expression->kind) {
    case EXPRESSION_OPERATION: return expression->op == OP_CAST || expression->op == OP_BITCAST ? 0 : count;
    case EXPRESSION_SCAN: return count;
    case EXPRESSION_FOLD: return count * count_points(expression->axes, sym_typical);
    case EXPRESSION_REDUCE: return count * count_points(kernel->inner, sym_typical);
    case EXPRESSION_MATMUL: return 2 * count * count_points(expression->axes, sym_typical);
    case EXPRESSION_SOFTMAX: return SOFTMAX_OPERATIONS * count;
    default: return 0;
    }
}

/* An element that is touched twice still moves once, so the whole buffer is the most. */
static double bytes_of(const Pointer *pointer, double elements)
{
    return fmin(elements, fmax(0, (double)sym_typical(pointer->buffer->elements))) *
           dtype_bytes(pointer->buffer->dtype);
}

KernelCost kernel_cost(const Kernel *kernel)
{
    KernelCost cost = kernel->guest ? kernel_cost(kernel->guest) : (KernelCost){0};
    FOR_EACH (expression, kernel->expressions)
        cost.operations += operations(kernel, *expression);
    bool stores_inner = kernel->form != FORM_TILE;
    FOR_EACH (pointer, kernel->pointers) {
        double loaded = 0, stored = 0;
        FOR_EACH (expression, kernel->expressions)
            if ((*expression)->kind == EXPRESSION_LOAD && (*expression)->pointer == *pointer)
                loaded += count_points((*expression)->variables, sym_typical);
        FOR_EACH (store, kernel->stores) {
            if (store->pointer != *pointer)
                continue;
            double count = count_points(kernel->outer, sym_typical) *
                           (stores_inner && !store->per_row ? count_points(kernel->inner, sym_typical) : 1);
            stored += count;
            loaded += store->combine != OP_NONE ? count : 0;
            cost.operations += store->combine != OP_NONE && dtype_is_float(store->value->dtype) ? count : 0;
        }
        cost.bytes_read += bytes_of(*pointer, loaded);
        cost.bytes_written += bytes_of(*pointer, stored);
    }
    return cost;
}
