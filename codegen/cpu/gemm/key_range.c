/* Which keys a task of attention walks: from the first that one of its rows can see to the last. */
#include "codegen/cpu/gemm/attention.h"

static KirValue integer(const Attention *attention, int64_t value)
{
    return kir_integer(attention->lowering->function, DTYPE_I64, value);
}

static const Matmul *bounded_matmul(const Attention *attention)
{
    return &LAST(attention->lowering->kernel->matmuls);
}

Sym attention_keys(const Attention *attention, KirValue count)
{
    return lower_index(attention->lowering, count, sym_add_int(sym_extent(attention->key_axis), 1));
}

static KirValue bound_at(const Attention *attention, Sym bound, Sym row)
{
    return kir_cast(point_sym(attention_row(attention, row), bound), DTYPE_I64);
}

static KirValue within_keys(const Attention *attention, KirValue key)
{
    KirValue all = lower_sym(attention->lowering, sym_extent(attention->key_axis));
    return kir_binary(OP_MINIMUM, kir_binary_int(OP_MAXIMUM, key, 0), all);
}

Span attention_granule(const Attention *attention, KirValue first)
{
    Sym begin = attention_keys(attention, first), granule = sym_constant(begin->table, GRANULE);
    return (Span){attention->key_axis, begin,
                  sym_minimum(sym_subtract(sym_extent(attention->key_axis), begin), granule)};
}

KirValue attention_key_end(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    const Matmul *matmul = bounded_matmul(attention);
    KirValue end;
    if (matmul->k_end_grows) {
        end = bound_at(attention, matmul->k_end, sym_add_int(attention->rows, -1));
    } else {
        KirVariable greatest = kir_variable(integer(attention, 0));
        end = bound_at(attention, matmul->k_end, lower_for(lowering, attention->rows));
        kir_set(greatest, kir_binary(OP_MAXIMUM, kir_get(greatest), end));
        kir_end(lowering->function);
        end = kir_get(greatest);
    }
    return within_keys(attention, whole_granules(within_keys(attention, end)));
}

/* A mask in memory. Looking at an element takes a small part of the time of its products. */

bool attention_scans_mask(const Kernel *kernel)
{
    return LAST(kernel->matmuls).mask && !size_at_most(sym_extent(kernel->inner.items[0]), 2 * (int64_t)GRANULE);
}

static bool mask_runs_along_rows(const Attention *attention)
{
    const Kernel *kernel = attention->lowering->kernel;
    const bool *is_part = find_parts(attention->lowering->arena, kernel, bounded_matmul(attention)->mask);
    FOR_EACH (load, kernel->expressions)
        if (is_part[(*load)->id] && (*load)->kind == EXPRESSION_LOAD &&
            expression_depends_on(*load, attention->key_axis) && is_contiguous((*load)->index, attention->row_axis))
            return true;
    return false;
}

/* Whether the mask shows an element of `along`, at this position of the other axis. */
static KirValue shows_in_line(const Attention *attention, Span along, Sym other_axis, Sym position)
{
    Lowering *lowering = attention->lowering;
    const Matmul *matmul = bounded_matmul(attention);
    KirValue no = kir_integer(lowering->function, DTYPE_BOOL, 0);
    KirVariable shows = kir_variable(no);
    Sym vector = lower_for(lowering, sym_divide_up_int(along.count, attention->lanes));
    Point *point = point_child(attention->batch);
    Sym offset = sym_add(sym_multiply_int(vector, attention->lanes), point_add_lanes(point, attention->lanes));
    point_bind(point, along.axis, sym_add(along.begin, offset));
    point_bind(point, other_axis, position);
    point_require(point, sym_less(offset, along.count));
    DType dtype = dtype_widened(matmul->mask->dtype);
    KirValue value = kir_cast(lower_value(point, matmul->mask), dtype), exists = point_mask(point);
    KirValue is_shown = kir_binary(OP_NOT_EQUAL, value, kir_constant(lowering->function, dtype, matmul->hiding));
    is_shown = kir_splat(exists ? kir_and(is_shown, exists) : is_shown, attention->lanes);
    kir_set(shows, kir_or(kir_get(shows), kir_reduce(OP_OR, is_shown)));
    kir_end(lowering->function);
    return kir_get(shows);
}

/* Whether it hides the granule of keys from all the task's rows. */
static KirValue hides_granule(const Attention *attention, KirValue first)
{
    Lowering *lowering = attention->lowering;
    Span keys = attention_granule(attention, first),
         rows = {attention->row_axis, attention->first_row, attention->rows};
    if (!expression_depends_on(bounded_matmul(attention)->mask, attention->row_axis))
        rows.count = sym_constant(lowering->table, 1);
    bool along_rows = mask_runs_along_rows(attention);
    Span lines = along_rows ? keys : rows;
    KirVariable left = kir_variable(lower_sym(lowering, lines.count));
    kir_loop(lowering->function);
    KirValue line = kir_add_int(kir_get(left), -1);
    kir_while(kir_not(kir_binary_int(OP_LESS, line, 0)));
    Sym position = sym_add(lines.begin, lower_index(lowering, line, sym_extent(lines.axis)));
    kir_while(kir_not(shows_in_line(attention, along_rows ? rows : keys, lines.axis, position)));
    kir_set(left, line);
    kir_end(lowering->function);
    return kir_binary_int(OP_EQUAL, kir_get(left), 0);
}

/* Takes hidden granules off both ends, if that cannot lose a NaN. */
static void trim_by_mask(const Attention *attention, KirValue *first, KirValue *end)
{
    KirFunction *function = attention->lowering->function;
    KeyRange all = {kir_binary_int(OP_AND, *first, -GRANULE), *end};
    KirVariable low = kir_variable(all.begin), high = kir_variable(whole_granules(all.end));
    kir_loop(function);
    KirValue last = kir_add_int(kir_get(high), -GRANULE);
    kir_while(kir_not(kir_less(last, all.begin)));
    kir_while(hides_granule(attention, last));
    kir_set(high, last);
    kir_end(function);
    KeyRange kept = {.end = kir_binary(OP_MINIMUM, kir_get(high), all.end)};

    kir_loop(function);
    KirValue own = kir_get(low), next = kir_add_int(own, GRANULE);
    kir_while(kir_less(next, kept.end));
    kir_while(hides_granule(attention, own));
    kir_set(low, next);
    kir_end(function);
    kept.begin = kir_get(low);

    KirValue trims = attention->drops;
    if (!trims) {
        KirVariable may_omit = kir_variable(kir_integer(function, DTYPE_BOOL, 0));
        KirValue starts_later = kir_less(all.begin, kept.begin);
        kir_if(kir_or(starts_later, kir_less(kept.end, all.end)));
        kir_set(may_omit, attention_may_omit(attention, all, kept));
        kir_end(function);
        trims = kir_get(may_omit);
    }
    *first = kir_select(trims, kept.begin, all.begin);
    *end = kir_select(trims, kept.end, all.end);
}

Sym attention_first_key(const Attention *attention, Sym *end)
{
    Lowering *lowering = attention->lowering;
    Sym begin = bounded_matmul(attention)->k_begin, zero = sym_constant(lowering->table, 0);
    bool scans = attention_scans_mask(lowering->kernel);
    if (!begin && !scans)
        return zero;
    KirValue last = lower_sym(lowering, *end), first = integer(attention, 0);
    if (begin)
        first = kir_binary(OP_MINIMUM, kir_binary_int(OP_MAXIMUM, bound_at(attention, begin, zero), 0), last);
    if (scans) {
        trim_by_mask(attention, &first, &last);
        *end = attention_keys(attention, last);
    }
    return sym_multiply_int(sym_divide_int(attention_keys(attention, first), attention->key_unit), attention->key_unit);
}
