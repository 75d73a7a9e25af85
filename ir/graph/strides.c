/* Reads the layout that values have been assigned. */
#include <math.h>

#include "ir/graph/graph.h"

enum { FAR_STEP = 12 }; /* sees through divisions, as in an upsampling */

/* `positions` has the value of each index variable below `count`. One with the position `moved` is `step`. */
typedef struct {
    const int64_t *positions;
    int count;
    int64_t moved, step;
} Probe;

static int64_t probe_value(Sym variable, void *context)
{
    const Probe *probe = context;
    if (variable->kind == SYM_SYMBOL) /* a size of 1 would give two dimensions one stride */
        return sym_likely(variable) > 2 ? sym_likely(variable) : 2;
    if (variable->value < probe->count)
        return probe->positions[variable->value];
    return variable->value == probe->moved ? probe->step : 0;
}

static double stride_between(double origin, double near, double far)
{
    return near != origin ? fabs(near - origin) : fabs(far - origin) / FAR_STEP;
}

double index_stride(Sym offset, Sym index)
{
    if (!sym_depends_on(offset, index))
        return 0;
    double at[3];
    for (int k = 0; k < 3; k++)
        at[k] =
            (double)sym_evaluate(offset, probe_value, &(Probe){.moved = index->value, .step = k < 2 ? k : FAR_STEP});
    return stride_between(at[0], at[1], at[2]);
}

static double offset_of(Value x, int dimension, int64_t step)
{
    int64_t positions[2][MAXIMUM_RANK] = {0}, *at = positions[0];
    for (int d = 0; d < x->shape.rank; d++)
        at[d] = d == dimension ? step : 0;
    for (; value_class(x) == CLASS_MOVEMENT || value_widens(x); x = x->operands.items[0]) {
        if (value_widens(x))
            continue;
        int64_t *next = positions[at == positions[0]];
        for (int d = 0; d < x->operands.items[0]->shape.rank; d++)
            next[d] = sym_evaluate(x->map.coordinates[d], probe_value, &(Probe){at, x->shape.rank, -1});
        at = next;
    }
    double offset = 0;
    for (int place = 0; place < x->shape.rank; place++) {
        int d = x->order ? x->order[place] : place;
        offset = offset * (double)sym_evaluate(x->shape.sizes[d], probe_value, &(Probe){0}) + (double)at[d];
    }
    return offset;
}

double value_stride(Value x, int dimension)
{
    if (sym_is(x->shape.sizes[dimension], 1))
        return 0;
    double origin = offset_of(x, dimension, 0), near = offset_of(x, dimension, 1);
    return stride_between(origin, near, near != origin ? near : offset_of(x, dimension, FAR_STEP));
}

void sort_by_stride(int *items, double *strides, int count)
{
    for (int k = 0; k < count; k++) {
        for (int later = k, earlier = k - 1; strides[later] > 0 && earlier >= 0; earlier--) {
            if (strides[earlier] == 0)
                continue;
            if (strides[earlier] >= strides[later])
                break;
            int item = items[earlier];
            double stride = strides[earlier];
            items[earlier] = items[later];
            strides[earlier] = strides[later];
            items[later] = item;
            strides[later] = stride;
            later = earlier;
        }
    }
}
