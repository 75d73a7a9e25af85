/* What lies between chained matmuls and the ones that read them, with any online softmax, and their epilogue. */
#include "codegen/cpu/gemm/attention.h"
#include "codegen/math/functions.h"

/* Products with subnormals are many times slower on some processors. So a softmax's weights are scaled up until all are
 * normal that f32 could otherwise tell from 0. */
enum { WEIGHT_EXPONENT = 64, LEAST_EXPONENT = -150 };
/* The backward's weights are not scaled, and those below this go if that is safe. */
enum { NEGLIGIBLE_EXPONENT = -96 };

/* One row of a task, while its vectors are visited. */
typedef struct {
    const Attention *attention;
    Sym row;
    KirVariable peak;
    KirValue scale; /* of its sums, or NULL */
} Row;

static KirValue real(const Attention *attention, double value)
{
    return kir_real(attention->lowering->function, DTYPE_F32, value);
}

static KirValue element_of(const Attention *attention, KirValue array, Sym position)
{
    return kir_offset(array, lower_sym(attention->lowering, position));
}

static KirValue total_of(const Attention *attention, Sym row)
{
    return element_of(attention, attention->totals, sym_multiply_int(row, attention->lanes));
}

static KirValue score_at(const Row *row, int which, Sym key)
{
    const Attention *attention = row->attention;
    return element_of(attention, row_of_scores(attention, which, row->row), sym_subtract(key, attention->first_key));
}

Point *attention_row(const Attention *attention, Sym row)
{
    Point *point = point_child(attention->batch);
    point_bind(point, attention->row_axis, sym_add(attention->first_row, row));
    return point;
}

static Span block_of_keys(const Attention *attention)
{
    return (Span){attention->key_axis, attention->first_key, attention->keys};
}

static void visit_keys(Row *row, VisitVector visit)
{
    const Attention *attention = row->attention;
    Point *point = attention_row(attention, row->row);
    lower_invariants(point);
    for_each_vector(attention->lowering, point, block_of_keys(attention), (Stride){attention->lanes, 2}, visit, row);
}

static void define_products(const Row *row, Point *point, Sym start)
{
    for (int k = 0; k < row->attention->chained; k++)
        point_define(point, row->attention->products[k].tiling.matmul->result,
                     kir_load(score_at(row, k, start), point_lanes(point), 0, NULL));
}

/* Without a softmax. */

static bool has_matmul(const Lowering *lowering, const Expression *expression)
{
    const bool *is_part = find_parts(lowering->arena, lowering->kernel, expression);
    FOR_EACH (matmul, lowering->kernel->matmuls)
        if (is_part[matmul->result->id])
            return true;
    return false;
}

/* The backward's one exponential of its scores. */
static void drop_negligible_weights(const Attention *attention, Point *point)
{
    const Lowering *lowering = attention->lowering;
    const Kernel *kernel = lowering->kernel;
    const Expression *weights = NULL;
    const bool *is_part = find_parts(lowering->arena, kernel, LAST(kernel->matmuls).result);
    FOR_EACH (e, kernel->expressions)
        if (is_part[(*e)->id] && (*e)->kind == EXPRESSION_OPERATION && (*e)->op == OP_EXP && has_matmul(lowering, *e))
            weights = *e;
    if (!weights)
        return;
    KirValue logits = lower_value(point, weights->operands[0]);
    KirValue least = replace(attention->drops, NEGLIGIBLE_EXPONENT * M_LN2, real(attention, -INFINITY));
    point_define(point, weights, kir_unary(OP_EXP, replace(kir_less(logits, least), -INFINITY, logits)));
}

static void compute_operands(Point *point, Sym start, void *context)
{
    const Row *row = context;
    const Attention *attention = row->attention;
    define_products(row, point, start);
    if (attention->drops)
        drop_negligible_weights(attention, point);
    for (int k = attention->chained; k < attention->count; k++) {
        KirValue a = lower_value(point, attention->products[k].tiling.matmul->result->operands[0]);
        kir_store(score_at(row, k - attention->chained, start), kir_splat(a, point_lanes(point)), 0, NULL);
    }
}

typedef struct {
    const Attention *attention;
    Sym start;
} Column;

static void compute_in_column(Point *point, void *context)
{
    const Column *column = context;
    const Attention *attention = column->attention;
    Sym row = sym_subtract(point_substitute(point, attention->row_axis), attention->first_row);
    compute_operands(point, column->start, &(Row){attention, row});
}

static void compute_column(Point *point, Sym start, void *context)
{
    const Attention *attention = context;
    Span rows = {attention->row_axis, attention->first_row, attention->rows};
    visit_transposed(attention->lowering, point, rows, compute_in_column, &(Column){attention, start});
}

/* As a mask does in the gradient of the keys. */
static bool reads_along_rows(const Attention *attention)
{
    Point *point = point_child(attention->batch);
    point_bind(point, attention->key_axis, point_add_lanes(point, attention->lanes));
    return transposes_in_registers(attention->lowering->kernel, point, attention->row_axis);
}

static void compute_weights(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    if (reads_along_rows(attention)) {
        for_each_vector(lowering, attention->batch, block_of_keys(attention), (Stride){attention->lanes, 1},
                        compute_column, (void *)attention);
        return;
    }
    visit_keys(&(Row){attention, lower_for(lowering, attention->rows)}, compute_operands);
    kir_end(lowering->function);
}

/* The online softmax. */

/* One instruction, as it passes over a NaN. That still reaches the row's total through its weight. */
static KirValue higher(KirValue peak, KirValue score)
{
    return kir_select(kir_less(peak, score), score, peak);
}

static KirValue fold_to_lanes(KirValue (*combine)(KirValue, KirValue), KirValue value, int lanes)
{
    for (int half = kir_lanes(value) / 2; half >= lanes; half /= 2) {
        KirValue low = kir_slice(value, 0, half);
        value = combine(low, kir_slice(value, half, half));
    }
    return value;
}

static void find_scores(Point *point, Sym start, void *context)
{
    const Row *row = context;
    const Attention *attention = row->attention;
    int lanes = point_lanes(point);
    define_products(row, point, start);
    KirValue score = kir_splat(lower_value(point, attention->softmax->operands[0]), lanes), mask = point_mask(point);
    kir_store(score_at(row, 0, start), score, 0, NULL);
    score = mask ? kir_select(mask, score, kir_splat(real(attention, -INFINITY), lanes)) : score;
    for (int first = 0; first < lanes; first += attention->lanes)
        kir_set(row->peak, higher(kir_get(row->peak), kir_slice(score, first, attention->lanes)));
}

static void find_peaks(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    Row row = {attention, lower_for(lowering, attention->rows)};
    KirValue peak = element_of(attention, attention->peaks, row.row), before = real(attention, -INFINITY);
    if (attention->follows) {
        before = kir_load(peak, 1, 0, NULL);
        kir_store(element_of(attention, attention->earlier_peaks, row.row), before, 0, NULL);
    }
    row.peak = kir_variable(kir_splat(before, attention->lanes));
    visit_keys(&row, find_scores);
    if (!lower_proves_multiple(lowering, sym_extent(attention->key_axis), GRANULE))
        kir_store(score_at(&row, 0, sym_add(attention->first_key, attention->keys)),
                  kir_splat(real(attention, -INFINITY), GRANULE), 0, NULL);
    kir_store(peak, fold_to_lanes(higher, kir_get(row.peak), 1), 0, NULL);
    kir_end(lowering->function);
}

/* e^gap * 2^WEIGHT_EXPONENT for a gap of at most 0, or 0 where e^gap would be. So it needs no clamp. */
static KirValue weight_of(KirValue gap)
{
    enum { BIAS = 127 };
    KirValue rounder = like(gap, ROUNDER + BIAS + WEIGHT_EXPONENT), biased = scale_add(gap, M_LOG2E, rounder);
    KirValue fraction = scale_add(gap, M_LOG2E, kir_subtract(rounder, biased));
    KirValue power = kir_multiply_add(POLYNOMIAL(fraction, exp2_coefficients), fraction, like(gap, 1));
    KirValue weight = kir_multiply(power, exponent_from_bits(biased));
    return replace(with(OP_LESS, gap, LEAST_EXPONENT * M_LN2), 0, weight);
}

static KirValue unscaled(KirValue weight)
{
    return with(OP_MULTIPLY, weight, ldexp(1, -WEIGHT_EXPONENT));
}

/* Brings what the row has so far to its new peak, and gives its total. */
static KirValue shrink_row(const Attention *attention, Sym row, KirValue reference)
{
    Lowering *lowering = attention->lowering;
    const Product *values = &attention->products[1];
    KirValue before = kir_load(element_of(attention, attention->earlier_peaks, row), 1, 0, NULL);
    KirValue shrink = unscaled(weight_of(kir_subtract(before, reference)));
    kir_if(attention->follows);
    Sym vector = lower_for(lowering, sym_divide_int(values->sums_stride, attention->lanes));
    KirValue sums = row_in(attention, values->sums, values->sums_stride, row);
    sums = element_of(attention, sums, sym_multiply_int(vector, attention->lanes));
    kir_store(sums, kir_multiply(kir_load(sums, attention->lanes, 0, NULL), shrink), 0, NULL);
    close_loops(lowering, 2);
    return kir_multiply(kir_load(total_of(attention, row), attention->lanes, 0, NULL), shrink);
}

static void apply_factors(Point *point, Sym start, void *context)
{
    const Row *row = context;
    KirValue address = score_at(row, 0, start), factors = lower_value(point, row->attention->softmax->operands[2]);
    kir_store(address, kir_multiply(kir_load(address, point_lanes(point), 0, NULL), factors), 0, NULL);
}

static void normalise_row(const Attention *attention, Sym row)
{
    Lowering *lowering = attention->lowering;
    kir_if(attention->normalises);
    KirValue scale = kir_load(element_of(attention, attention->scales, row), 1, 0, NULL);
    Sym start = sym_multiply_int(lower_for(lowering, sym_divide_up_int(attention->keys, GRANULE)), GRANULE);
    KirValue address = element_of(attention, row_of_scores(attention, 0, row), start);
    kir_store(address, kir_multiply(kir_load(address, GRANULE, 0, NULL), scale), 0, NULL);
    close_loops(lowering, 2);
}

/* As a rule the weights still lack their row's scale. */
static void exponentiate(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    Sym row = lower_for(lowering, attention->rows);
    KirValue peak = kir_load(element_of(attention, attention->peaks, row), 1, 0, NULL);
    KirValue reference = replace(with(OP_EQUAL, peak, -INFINITY), 0, peak);
    KirVariable total = kir_variable(attention->follows ? shrink_row(attention, row, reference)
                                                        : kir_splat(real(attention, 0), attention->lanes));
    Sym start = sym_multiply_int(lower_for(lowering, sym_divide_up_int(attention->keys, GRANULE)), GRANULE);
    KirValue address = element_of(attention, row_of_scores(attention, 0, row), start);
    KirValue weights = weight_of(kir_subtract(kir_load(address, GRANULE, 0, NULL), reference));
    kir_store(address, weights, 0, NULL);
    weights = fold_to_lanes(kir_add, weights, attention->lanes);
    kir_set(total, kir_add(kir_get(total), weights));
    kir_end(lowering->function);
    kir_store(total_of(attention, row), kir_get(total), 0, NULL);
    normalise_row(attention, row);
    if (attention->softmax->count > 2)
        visit_keys(&(Row){attention, row}, apply_factors);
    kir_end(lowering->function);
}

void attention_start_rows(const Attention *attention)
{
    if (!attention->softmax || attention->has_one_block)
        return;
    Sym row = lower_for(attention->lowering, attention->rows);
    kir_if(kir_not(attention->normalises));
    kir_store(element_of(attention, attention->peaks, row), real(attention, -INFINITY), 0, NULL);
    kir_end(attention->lowering->function);
    kir_store(total_of(attention, row), kir_splat(real(attention, 0), attention->lanes), 0, NULL);
    kir_end(attention->lowering->function);
}

void attention_weigh(const Attention *attention)
{
    if (!attention->softmax) {
        compute_weights(attention);
        return;
    }
    find_peaks(attention);
    exponentiate(attention);
}

KirValue attention_has_peak_below(const Attention *attention, double least)
{
    Lowering *lowering = attention->lowering;
    KirVariable found = kir_variable(kir_integer(lowering->function, DTYPE_BOOL, 0));
    KirValue peak = kir_load(element_of(attention, attention->peaks, lower_for(lowering, attention->rows)), 1, 0, NULL);
    kir_set(found, kir_or(kir_get(found), with(OP_LESS, peak, least)));
    kir_end(lowering->function);
    return kir_get(found);
}

/* The epilogue. */

static void store_log_sum_exp(const Row *row, KirValue total)
{
    const Attention *attention = row->attention;
    Lowering *lowering = attention->lowering;
    Point *point = attention_row(attention, row->row);
    KirValue peak = kir_load(element_of(attention, attention->peaks, row->row), 1, 0, NULL);
    point_define(point, kernel_log_sum_exp(lowering->kernel), kir_add(peak, kir_unary(OP_LOG, unscaled(total))));
    lower_stores(point, true);
}

/* A row with nothing visible has the softmax's value for that, which is 0 or NaN; with no keys it is 0. */
static KirValue normaliser(const Attention *attention, KirValue total)
{
    Sym keys = sym_extent(attention->key_axis);
    KirValue is_empty = attention->softmax->operands[1]->constant.real == 0
                            ? with(OP_EQUAL, total, 0)
                            : lower_condition(attention->lowering, sym_equal(keys, sym_constant(keys->table, 0)));
    return replace(is_empty, 0, inverse(total));
}

static KirValue whole_total(const Attention *attention, Sym row)
{
    return kir_reduce(OP_ADD, kir_load(total_of(attention, row), attention->lanes, 0, NULL));
}

void attention_keep_scales(const Attention *attention)
{
    Sym row = lower_for(attention->lowering, attention->rows);
    KirValue scale = normaliser(attention, whole_total(attention, row));
    kir_store(element_of(attention, attention->scales, row), scale, 0, NULL);
    kir_end(attention->lowering->function);
}

static void finish_columns(Point *point, Sym start, void *context)
{
    const Row *row = context;
    const Attention *attention = row->attention;
    for (int k = attention->chained; k < attention->count; k++) {
        const Product *product = &attention->products[k];
        KirValue line = row_in(attention, product->sums, product->sums_stride, row->row);
        KirValue sums = kir_load(element_of(attention, line, start), point_lanes(point), 0, NULL);
        point_define(point, product->tiling.matmul->result, row->scale ? kir_multiply(sums, row->scale) : sums);
    }
    lower_stores(point, false);
}

void attention_finish_rows(const Attention *attention)
{
    Lowering *lowering = attention->lowering;
    Row row = {attention, lower_for(lowering, attention->rows)};
    if (attention->softmax) {
        KirValue total = whole_total(attention, row.row);
        KirValue is_done = kir_and(attention->normalises, exceeds(total, 0));
        row.scale = replace(is_done, 1, normaliser(attention, total));
        if (kernel_log_sum_exp(lowering->kernel))
            store_log_sum_exp(&row, total);
    }
    Sym column = LAST(lowering->kernel->outer);
    Stride stride = {attention->lanes, sym_is_constant(sym_extent(column)) && !lowering->is_cold ? 2 : 1, true};
    for_each_vector(lowering, attention_row(attention, row.row), whole_axis(column), stride, finish_columns, &row);
    kir_end(lowering->function);
}
