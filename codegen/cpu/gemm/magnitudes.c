/* Whether a task of attention may leave terms out. Zero times an infinity is NaN, and a tiny weight may meet a huge
 * value; so it may only if its matmuls' operands are moderate, and whatever else it reads beside the mask is finite. */
#include "codegen/cpu/gemm/attention.h"
#include "codegen/math/functions.h"

#define MODERATE 0x1p20

/* The bits of magnitudes are ordered as those are, with NaN highest, and an integer maximum takes one cycle. */
static void raise_peak(KirVariable peak, KirValue value, KirValue mask)
{
    KirValue before = kir_get(peak);
    KirValue bits = kir_splat(bits_of(absolute(kir_cast(value, DTYPE_F32))), kir_lanes(before));
    KirValue after = kir_binary(OP_MAXIMUM, before, bits);
    kir_set(peak, mask ? kir_select(mask, after, before) : after);
}

static KirVariable start_peak(const Attention *attention)
{
    return kir_variable(kir_splat(kir_integer(attention->lowering->function, DTYPE_I32, 0), attention->lanes));
}

static KirValue peak_is_below(KirVariable peak, double limit)
{
    return with(OP_LESS, kir_bitcast(kir_reduce(OP_MAXIMUM, kir_get(peak)), DTYPE_F32), limit);
}

typedef struct {
    const Expression *expression;
    KirVariable peak;
} Search;

static void search_vector(Point *point, Sym start, void *context)
{
    (void)start;
    const Search *search = context;
    KirValue value = lower_value(point, search->expression);
    raise_peak(search->peak, value, point_mask(point));
}

static bool runs_along(const Lowering *lowering, const Expression *expression, Sym axis)
{
    const bool *is_part = find_parts(lowering->arena, lowering->kernel, expression);
    FOR_EACH (load, lowering->kernel->expressions)
        if (is_part[(*load)->id] && (*load)->kind == EXPRESSION_LOAD && is_contiguous((*load)->index, axis))
            return true;
    return false;
}

/* At the task's rows, these keys, and all of the other axes. */
static KirValue is_below(const Attention *attention, const Expression *expression, Span keys, SymList others,
                         double limit)
{
    Lowering *lowering = attention->lowering;
    Search search = {expression, start_peak(attention)};
    bool has_rows = expression_depends_on(expression, attention->row_axis);
    Point *point = has_rows ? attention_row(attention, lower_for(lowering, attention->rows)) : attention->batch;
    Span spans[MAXIMUM_RANK + 1] = {keys};
    int count = expression_depends_on(expression, keys.axis);
    FOR_EACH (axis, others)
        spans[count++] = whole_axis(*axis);
    if (count > 1 && runs_along(lowering, expression, spans[0].axis)) {
        Span first = spans[0];
        spans[0] = spans[count - 1];
        spans[count - 1] = first;
    }
    point = point_child(point);
    for (int k = 0; k < count - 1; k++)
        point_bind(point, spans[k].axis, sym_add(spans[k].begin, lower_for(lowering, spans[k].count)));
    if (count)
        for_each_vector(lowering, point, spans[count - 1], (Stride){attention->lanes, 1}, search_vector, &search);
    else
        search_vector(point, NULL, &search);
    close_loops(lowering, has_rows + (int)larger(count - 1, 0));
    return peak_is_below(search.peak, limit);
}

static bool is_shared_by_tasks(const Attention *attention, const Expression *expression)
{
    return expression_depends_on(expression, attention->key_axis) &&
           !expression_depends_on(expression, attention->row_axis);
}

/* By id: the loads of floats that the weights read, other than through a matmul or the mask. */
static const bool *find_side_loads(const Attention *attention)
{
    const Kernel *kernel = attention->lowering->kernel;
    bool *is_read = NEW_ARRAY(attention->lowering->arena, bool, kernel->expressions.count);
    for (int k = attention->chained; k < attention->count; k++)
        is_read[kernel->matmuls.items[k].result->operands[0]->id] = true;
    for (int id = kernel->expressions.count - 1; id >= 0; id--) {
        const Expression *e = kernel->expressions.items[id];
        is_read[id] &= e->kind != EXPRESSION_MATMUL && e->kind != EXPRESSION_FOLD && e != LAST(kernel->matmuls).mask;
        for (int k = 0; is_read[id] && k < e->count; k++)
            is_read[e->operands[k]->id] = true;
        is_read[id] &= e->kind == EXPRESSION_LOAD && dtype_is_float(e->dtype);
    }
    return is_read;
}

/* Of what the tasks of a head share, or of all else. */
static KirValue are_moderate(const Attention *attention, Span keys, bool shared)
{
    const Kernel *kernel = attention->lowering->kernel;
    KirValue all = kir_integer(attention->lowering->function, DTYPE_BOOL, 1);
    for (int k = 0; k < attention->count; k++) {
        const Expression *result = kernel->matmuls.items[k].result;
        bool is_chained = k < attention->chained;
        if (!is_chained && kernel->matmuls.items->is_recomputed && attention->chained == MOST_CHAINED)
            break; /* the backward's later matmuls read the chained ones' b again */
        SymList others = is_chained ? result->axes : (SymList){&LAST(kernel->outer), 1};
        for (int side = !is_chained; side < 2; side++)
            if (is_shared_by_tasks(attention, result->operands[side]) == shared)
                all = kir_and(all, is_below(attention, result->operands[side], keys, others, MODERATE));
    }
    const bool *is_side_load = find_side_loads(attention);
    FOR_EACH (load, kernel->expressions)
        if (is_side_load[(*load)->id] && is_shared_by_tasks(attention, *load) == shared)
            all = kir_and(all, is_below(attention, *load, keys, (SymList){0}, INFINITY));
    return all;
}

KirValue attention_may_omit(const Attention *attention, KeyRange keys, KeyRange kept)
{
    Lowering *lowering = attention->lowering;
    KirValue is_alone = kir_not(lower_condition(lowering, attention->keeps_panels));
    kir_loop(lowering->function);
    KirValue next = kir_get(attention->moderate_keys);
    next = kir_select(is_alone, kir_binary(OP_MAXIMUM, next, keys.begin), next);
    KirValue past_kept = kir_binary(OP_MAXIMUM, next, whole_granules(kept.end));
    next = kir_select(kir_and(is_alone, kir_not(kir_less(next, kept.begin))), past_kept, next);
    kir_set(attention->moderate_keys, next);
    kir_while(kir_less(next, keys.end));
    kir_while(are_moderate(attention, attention_granule(attention, next), true));
    kir_set(attention->moderate_keys, kir_add_int(next, GRANULE));
    kir_end(lowering->function);

    Span all = {attention->key_axis, sym_constant(lowering->table, 0), attention_keys(attention, keys.end)};
    KirValue own = are_moderate(attention, all, false);
    return kir_and(own, kir_not(kir_less(kir_get(attention->moderate_keys), keys.end)));
}

typedef struct {
    KirValue line;
    KirVariable peak;
} Sums;

static void search_sums(Point *point, Sym start, void *context)
{
    const Sums *sums = context;
    KirValue address = kir_offset(sums->line, point_sym(point, start));
    KirValue value = kir_load(address, point_lanes(point), 0, NULL);
    raise_peak(sums->peak, value, point_mask(point));
}

KirValue attention_sums_are_finite(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    const Product *values = &attention->products[1];
    Sums sums = {.peak = start_peak(attention)};
    sums.line = row_in(attention, values->sums, values->sums_stride, lower_for(lowering, attention->rows));
    for_each_vector(lowering, attention->batch, whole_axis(values->tiling.column), (Stride){attention->lanes, 1},
                    search_sums, &sums);
    kir_end(lowering->function);
    return peak_is_below(sums.peak, INFINITY);
}
