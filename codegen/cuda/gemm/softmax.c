/* Attention's online softmax, on scores in registers: a running maximum and total for each row. */
#include <float.h>

#include "codegen/cuda/gemm/attention.h"

/* One step of keys. */

static void bind_clamped(Point *point, Sym axis, Sym position)
{
    point_bind(point, axis, sym_minimum(position, sym_add_int(sym_extent(axis), -1)));
}

/* Positions past the ends repeat the last one, so a mask's loads need no guards, and rows can share them. */
static void evaluate_scores(const Attention *a, const Accumulator *scores, Sym first_key)
{
    int run = scores->columns.run;
    for (int i = 0; i < scores->rows.count && a->score != a->first->result; i++) {
        Point *row = point_child(a->place.batch);
        bind_clamped(row, row_axis(a), row_of(a, i));
        for (int j = 0; j < scores->columns.count; j += run) {
            const KirVariable *entries = &scores->entries[i * scores->columns.count + j];
            Point *point = point_child(row);
            Sym key = sym_add(first_key, share_position(&scores->columns, j));
            bind_clamped(point, a->kernel->inner.items[0], sym_add(key, point_add_lanes(point, run)));
            KirValue products[MOST_LANES];
            for (int e = 0; e < run; e++)
                products[e] = kir_get(entries[e]);
            point_define(point, a->first->result, kir_vector(products, run));
            KirValue values = kir_cast(lower_value(point, a->score), DTYPE_F32);
            for (int e = 0; e < run; e++)
                kir_set(entries[e], kir_extract(values, e));
        }
    }
}

/* Only a tile that reaches past the limit of the warp's first row has keys to hide. */
static void hide_keys(const Attention *a, const Accumulator *scores, Sym first_key)
{
    Lowering *lowering = scores->grid.lowering;
    Sym first_row = sym_add(a->place.row, scores->rows.first);
    Sym is_whole = sym_less_equal(sym_add_int(first_key, a->shape.n), limit_at(a, first_row));
    if (sym_proves(is_whole))
        return;
    kir_if(kir_not(lower_condition(lowering, is_whole)));
    KirValue hidden = kir_real(lowering->function, DTYPE_F32, -INFINITY);
    Sym own_first = share_position(&scores->columns, 0);
    for (int i = 0; i < scores->rows.count; i++) {
        KirValue visible = lower_sym(lowering, sym_subtract(limit_at(a, row_of(a, i)), sym_add(first_key, own_first)));
        for (int j = 0; j < scores->columns.count; j++) {
            KirVariable entry = scores->entries[i * scores->columns.count + j];
            int64_t distance = sym_subtract(share_position(&scores->columns, j), own_first)->value;
            KirValue is_hidden = kir_binary_int(OP_LESS_EQUAL, visible, distance);
            kir_set(entry, kir_select(is_hidden, hidden, kir_get(entry)));
        }
    }
    kir_end(lowering->function);
}

/* What to subtract from scores whose maximum is this: while all of them are hidden, anything finite. */
static KirValue reference_for(KirValue maximum)
{
    return kir_binary(OP_MAXIMUM, maximum, kir_real(kir_function(maximum), DTYPE_F32, -FLT_MAX));
}

/* Subtracting before scaling keeps huge scores exact. */
static KirValue weight_of(const Attention *a, KirValue score, KirValue reference, KirValue exponent)
{
    KirValue scale = kir_real(kir_function(score), DTYPE_F32, a->scale), gap = kir_subtract(score, reference);
    return kir_approximate_exp2(exponent ? kir_multiply_add(gap, scale, exponent) : kir_multiply(gap, scale));
}

/* A bare product of half types is itself uncertain by an ULP, which is all that rounding its scaled maximum adds. So
 * its exponent may take one multiply-add. Where an ULP would swamp the weights, a power of two keeps that maximum
 * exact. */
static void weigh_products(const Attention *a, KirValue *weights, int count, KirValue reference)
{
    KirFunction *function = kir_function(reference);
    KirValue is_huge = kir_less(kir_real(function, DTYPE_F32, 0x1p26 / a->scale), kir_unary(OP_ABSOLUTE, reference));
    KirValue power = kir_real(function, DTYPE_F32, exp2(floor(log2(a->scale))));
    KirValue scale = kir_select(is_huge, power, kir_real(function, DTYPE_F32, a->scale));
    KirValue lowered = kir_unary(OP_NEGATE, reference);
    KirValue offset = a->headroom ? kir_multiply_add(lowered, scale, a->headroom) : kir_multiply(lowered, scale);
    for (int j = 0; j < count; j++)
        weights[j] = kir_approximate_exp2(kir_multiply_add(weights[j], scale, offset));
}

void scale_row(const Accumulator *accumulator, int row, KirValue factor)
{
    for (int j = 0; j < accumulator->columns.count; j++) {
        KirVariable entry = accumulator->entries[row * accumulator->columns.count + j];
        kir_set(entry, kir_multiply(kir_get(entry), factor));
    }
}

/* Turns one row's scores into weights, and gives the factor that brings what the row has so far to its new maximum. */
static KirValue weigh_row(const Attention *a, const Accumulator *scores, int row, KirValue *weights)
{
    int width = scores->columns.count;
    KirValue before = kir_get(a->maxima[row]), maximum = before;
    for (int j = 0; j < width; j++) {
        weights[j] = kir_get(scores->entries[row * width + j]);
        maximum = kir_binary(OP_MAXIMUM, maximum, weights[j]);
    }
    maximum = warp_reduce(OP_MAXIMUM, maximum, scores->columns.threads, 1);
    kir_set(a->maxima[row], maximum);
    KirValue reference = reference_for(maximum), shrink = weight_of(a, before, reference, NULL);
    KirValue total = kir_multiply(kir_get(a->totals[row]), shrink);
    bool is_bare = a->key.tensor_cores && a->score == a->first->result;
    if (is_bare)
        weigh_products(a, weights, width, reference);
    for (int j = 0; j < width; j++) {
        weights[j] = is_bare ? weights[j] : weight_of(a, weights[j], reference, a->headroom);
        total = kir_add(total, weights[j]);
    }
    kir_set(a->totals[row], total);
    return shrink;
}

static void apply_factors(const Attention *a, const Accumulator *scores, int row, Sym first_key, KirValue *weights)
{
    for (int j = 0; j < scores->columns.count; j++) {
        Point *point = point_child(a->place.batch);
        bind_clamped(point, row_axis(a), row_of(a, row));
        bind_clamped(point, a->kernel->inner.items[0], sym_add(first_key, share_position(&scores->columns, j)));
        weights[j] = kir_multiply(weights[j], lower_value(point, a->softmax->operands[2]));
    }
}

KirValue *weigh_keys(const Attention *a, const Accumulator *scores, Sym first_key, bool may_hide, KirValue *shrinks)
{
    evaluate_scores(a, scores, first_key);
    if (may_hide)
        hide_keys(a, scores, first_key);
    KirValue *weights = NEW_ARRAY(scores->grid.lowering->arena, KirValue, scores->rows.count * scores->columns.count);
    for (int row = 0; row < scores->rows.count; row++) {
        shrinks[row] = weigh_row(a, scores, row, weights + row * scores->columns.count);
        if (a->softmax->count > 2)
            apply_factors(a, scores, row, first_key, weights + row * scores->columns.count);
    }
    return weights;
}

/* The ends of the rows. */

/* A row with nothing visible has the softmax's value for that, which is 0 or NaN; with no keys it is 0. */
static KirValue normaliser(const Attention *a, Lowering *lowering, KirValue total)
{
    KirValue zero = kir_real(lowering->function, DTYPE_F32, 0), one = kir_real(lowering->function, DTYPE_F32, 1);
    Sym gives_zeros = sym_less(size_of(a, a->kernel->inner), sym_constant(lowering->table, 1));
    KirValue is_empty =
        a->softmax->operands[1]->constant.real == 0 ? kir_equal(total, zero) : lower_condition(lowering, gives_zeros);
    return kir_select(is_empty, zero, kir_binary(OP_DIVIDE, one, total));
}

/* The sums are the accumulator's entries, and then each row's maximum and total. */
static void merge_rows(const PartialSums *sums, const KirValue *others)
{
    const Attention *a = sums->context;
    int width = a->accumulator.columns.count;
    for (int row = 0; row < a->accumulator.rows.count; row++) {
        const KirValue *statistics = others + a->accumulator.rows.count * width + 2 * row;
        KirValue before = kir_get(a->maxima[row]), maximum = kir_binary(OP_MAXIMUM, before, statistics[0]);
        KirValue reference = reference_for(maximum), own = weight_of(a, before, reference, NULL);
        KirValue other = weight_of(a, statistics[0], reference, NULL);
        kir_set(a->maxima[row], maximum);
        kir_set(a->totals[row], kir_multiply_add(statistics[1], other, kir_multiply(kir_get(a->totals[row]), own)));
        for (int e = row * width; e < (row + 1) * width; e++) {
            KirVariable entry = a->accumulator.entries[e];
            kir_set(entry, kir_multiply_add(others[e], other, kir_multiply(kir_get(entry), own)));
        }
    }
}

PartialSums partial_sums(const Attention *a)
{
    Grid grid = a->accumulator.grid;
    PartialSums sums = {
        .has_rows = sym_less(row_of(a, 0), size_of(a, a->output.rows)), .merge = merge_rows, .context = a};
    add_partial_sums(&sums, &a->accumulator);
    for (int row = 0; row < a->accumulator.rows.count; row++) {
        PUSH(grid.lowering->arena, sums.variables, a->maxima[row]);
        PUSH(grid.lowering->arena, sums.variables, a->totals[row]);
    }
    return sums;
}

/* The first of the threads that share the row stores it. */
static void store_log_sum_exp(const Attention *a, int row, KirValue total)
{
    Lowering *lowering = a->accumulator.grid.lowering;
    Point *point = point_child(a->place.batch);
    point_require(point, sym_equal(a->accumulator.columns.thread, sym_constant(lowering->table, 0)));
    bind_run(lowering, point, a->output.rows, row_of(a, row), 1);
    total = a->headroom ? kir_multiply(total, kir_unary(OP_EXP2, kir_unary(OP_NEGATE, a->headroom))) : total;
    KirValue factor = kir_real(lowering->function, DTYPE_F32, a->scale / M_LOG2E);
    KirValue value = kir_add(kir_multiply(kir_get(a->maxima[row]), factor), kir_unary(OP_LOG, total));
    point_define(point, kernel_log_sum_exp(a->kernel), value);
    lower_stores(point, true);
}

void finish_rows(const Attention *a)
{
    Grid grid = a->accumulator.grid;
    for (int row = 0; row < a->accumulator.rows.count; row++) {
        KirValue total = warp_reduce(OP_ADD, kir_get(a->totals[row]), a->accumulator.columns.threads, 1);
        if (kernel_log_sum_exp(a->kernel))
            store_log_sum_exp(a, row, total);
        scale_row(&a->accumulator, row, normaliser(a, grid.lowering, total));
    }
}
