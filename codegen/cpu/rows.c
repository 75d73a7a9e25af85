/* The loops of a row kernel. Vectors run along the row or, across rows, along an outer axis. */
#include "codegen/cpu/rows.h"

enum {
    BLOCK_TRIPS = 128,      /* an f32 accumulator takes this many terms before it is added to an f64 total */
    SHORT_BODY = 8,         /* instructions that are too few to hide an accumulator's latency */
    MOST_SCRATCH = 1 << 24, /* bytes for each thread */
};

typedef struct {
    KirVariable wide, narrow; /* for the main loop and for the remainder; they may be one */
    KirVariable total;        /* of the blocks of a long sum, or NULL */
} Accumulator;

typedef struct {
    Lowering *lowering;
    RowTiling tiling;
    Accumulator *accumulators; /* by expression id */
    int first_pass, end_pass;  /* of this launch */
    int pass;
    int register_lanes; /* of a narrow accumulator */
    Sym kept_line;      /* where the loops around the last inner axis stand in the scratch */
} Rows;

static KirValue kept_address(const Rows *rows, const Expression *expression, Sym start)
{
    Lowering *lowering = rows->lowering;
    KirValue bytes = kir_scratch(lowering->function, DTYPE_U8);
    bytes = kir_offset(bytes, lower_sym(lowering, rows->tiling.terms[expression->id].kept));
    KirValue offset = lower_sym(lowering, sym_multiply_int(sym_add(rows->kept_line, start), rows->tiling.kept_lanes));
    return kir_offset(kir_pointer_cast(bytes, expression->dtype), offset);
}

static KirValue identity_of(const Rows *rows, const Expression *reduction, DType dtype, int lanes)
{
    return kir_splat(kir_constant(rows->lowering->function, dtype, op_identity(reduction->op, dtype)), lanes);
}

static void accumulate(const Rows *rows, Point *point, const Expression *reduction)
{
    const Accumulator *accumulator = &rows->accumulators[reduction->id];
    KirVariable sum = point_lanes(point) == rows->register_lanes ? accumulator->narrow : accumulator->wide;
    KirValue before = kir_get(sum);
    KirValue after = lower_accumulate(point, reduction, before);
    KirValue mask = rows->tiling.across ? NULL : point_mask(point);
    kir_set(sum, mask ? kir_select(mask, after, before) : after);
}

/* Fetches what the access touches at this point of the row `ahead` rows on, if each row has memory of its own. */
static void prefetch_access(const Rows *rows, Point *point, Pointer *pointer, Sym index, int ahead)
{
    const Kernel *kernel = rows->tiling.kernel;
    Sym stride, rest;
    if (!is_contiguous(index, rows->tiling.vector_axis) ||
        !sym_split_linear(index, LAST(kernel->outer), &stride, &rest) || sym_is(stride, 0))
        return;
    FOR_EACH (lookup, kernel->lookups)
        if (sym_depends_on(index, lookup->variable))
            return;
    Expression access = {EXPRESSION_LOAD, .pointer = pointer, .index = sym_add(index, sym_multiply_int(stride, ahead))};
    KirValue address = lower_address(point, &access);
    for (int lane = 0; lane < point_lanes(point); lane += CACHE_LINE_BYTES / dtype_bytes(pointer->buffer->dtype))
        kir_prefetch(kir_offset_int(address, lane), SECOND_CACHE);
}

/* For later passes of this row, and for the next row up to this pass: its long body has few loads in flight. */
static void prefetch_passes(const Rows *rows, Point *point)
{
    FOR_EACH (each, rows->tiling.kernel->expressions) {
        bool streams =
            (*each)->kind == EXPRESSION_LOAD && rows->tiling.terms[(*each)->id].computed <= rows->tiling.store_pass;
        if (streams)
            prefetch_access(rows, point, (*each)->pointer, (*each)->index,
                            rows->tiling.terms[(*each)->id].computed <= rows->pass);
    }
    FOR_EACH (store, rows->tiling.kernel->stores)
        if (!store->per_row && rows->pass != rows->tiling.store_pass)
            prefetch_access(rows, point, store->pointer, store->index, 0);
}

static void visit_elements(Point *point, Sym start, void *context)
{
    const Rows *rows = context;
    const RowTiling *tiling = &rows->tiling;
    int lanes = point_lanes(point);
    if (rows->pass == tiling->prefetching_pass && lanes > tiling->lanes)
        prefetch_passes(rows, point);
    FOR_EACH (each, tiling->kernel->expressions)
        if (is_reloaded(tiling, *each, rows->pass))
            point_define(point, *each, kir_load(kept_address(rows, *each, start), lanes, 0, NULL));
    FOR_EACH (each, tiling->kernel->expressions) {
        const Term *term = &tiling->terms[(*each)->id];
        if (term->kept && term->computed == rows->pass) {
            KirValue value = kir_splat(lower_value(point, *each), lanes);
            kir_store(kept_address(rows, *each, start), value, 0, NULL);
        }
        if (reduces_in(tiling, *each, rows->pass))
            accumulate(rows, point, *each);
    }
    if (rows->pass == tiling->store_pass)
        lower_stores(point, false);
}

static Stride pass_stride(const Rows *rows)
{
    const RowTiling *tiling = &rows->tiling;
    if (tiling->across || !tiling->vector_axis)
        return (Stride){1, 1};
    bool reduces = rows->pass < tiling->store_pass;
    double cost = tiling->costs[rows->pass];
    int copies = reduces && cost <= SHORT_BODY ? MOST_COPIES : copies_for_cost(rows->lowering->target, cost);
    /* The remainder of a free size goes register by register, so it must stay the smaller part. */
    int64_t length =
        likely_length(tiling->vector_axis, tiling->lanes) / (sym_is_constant(sym_extent(tiling->vector_axis)) ? 1 : 2);
    while (copies > 1 && length < (int64_t)copies * tiling->lanes)
        copies /= 2;
    return (Stride){tiling->lanes, rows->lowering->is_cold ? 1 : copies, !reduces};
}

/* One register that holds all that the accumulator has taken. */
static KirValue drain(const Rows *rows, const Expression *reduction)
{
    const Accumulator *accumulator = &rows->accumulators[reduction->id];
    KirValue value = kir_get(accumulator->wide);
    for (int half = kir_lanes(value) / 2; half >= rows->register_lanes; half /= 2) {
        KirValue low = kir_slice(value, 0, half);
        value = kir_binary(reduction->op, low, kir_slice(value, half, half));
    }
    return accumulator->narrow == accumulator->wide ? value
                                                    : kir_binary(reduction->op, value, kir_get(accumulator->narrow));
}

/* The part of an inner axis that this task covers. */
static Span part_of(const RowTiling *tiling, Point *row, Sym axis, int unit)
{
    if (sym_is_constant(tiling->part) || axis != tiling->inner.items[0])
        return whole_axis(axis);
    Sym length = sym_divide_up(sym_extent(axis), sym_multiply_int(sym_extent(tiling->part), unit));
    return axis_block(axis, point_substitute(row, tiling->part), sym_multiply_int(length, unit));
}

/* Declares the pass's accumulators, and says whether some sum is long enough to need blocks. */
static bool start_accumulators(Rows *rows, Stride stride)
{
    const RowTiling *tiling = &rows->tiling;
    int step = stride.lanes * stride.copies, lanes = rows->register_lanes;
    bool is_long = !size_at_most(axes_size(rows->lowering->table, tiling->inner), (int64_t)2 * BLOCK_TRIPS * step);
    bool has_rest = stride.copies > 1 && !lower_proves_multiple(rows->lowering, sym_extent(LAST(tiling->inner)), step);
    bool blocked = false;
    FOR_EACH (each, tiling->kernel->expressions) {
        if (!reduces_in(tiling, *each, rows->pass))
            continue;
        Accumulator *accumulator = &rows->accumulators[(*each)->id];
        DType dtype = (*each)->dtype;
        accumulator->wide = kir_variable(identity_of(rows, *each, dtype, lanes * stride.copies));
        accumulator->narrow = has_rest ? kir_variable(identity_of(rows, *each, dtype, lanes)) : accumulator->wide;
        bool drifts = is_long && (*each)->op == OP_ADD && dtype == DTYPE_F32;
        accumulator->total = drifts ? kir_variable(identity_of(rows, *each, DTYPE_F64, lanes)) : NULL;
        blocked |= drifts;
    }
    return blocked;
}

static void walk_in_blocks(Rows *rows, Point *point, Span span, Stride stride)
{
    Lowering *lowering = rows->lowering;
    int64_t length = (int64_t)BLOCK_TRIPS * stride.lanes * stride.copies;
    Sym begin = sym_multiply_int(lower_for(lowering, sym_divide_up_int(span.count, length)), length);
    Sym count = sym_minimum(sym_subtract(span.count, begin), sym_constant(lowering->table, length));
    for_each_vector(lowering, point, (Span){span.axis, sym_add(span.begin, begin), count}, stride, visit_elements,
                    rows);
    FOR_EACH (each, rows->tiling.kernel->expressions) {
        const Accumulator *accumulator = &rows->accumulators[(*each)->id];
        if (!reduces_in(&rows->tiling, *each, rows->pass) || !accumulator->total)
            continue;
        KirValue block = kir_cast(drain(rows, *each), DTYPE_F64);
        kir_set(accumulator->total, kir_add(kir_get(accumulator->total), block));
        kir_set(accumulator->wide, identity_of(rows, *each, DTYPE_F32, rows->register_lanes * stride.copies));
        if (accumulator->narrow != accumulator->wide)
            kir_set(accumulator->narrow, identity_of(rows, *each, DTYPE_F32, rows->register_lanes));
    }
    kir_end(lowering->function);
}

static Sym partial_index(const Kernel *kernel, Sym part)
{
    Sym index = part;
    FOR_EACH (axis, kernel->outer)
        index = sym_add(sym_multiply(index, sym_extent(*axis)), *axis);
    return index;
}

static void finish_reductions(Rows *rows, Point *row)
{
    const RowTiling *tiling = &rows->tiling;
    FOR_EACH (each, tiling->kernel->expressions) {
        const Expression *reduction = *each;
        if (!reduces_in(tiling, reduction, rows->pass))
            continue;
        KirVariable total = rows->accumulators[reduction->id].total;
        KirValue value = total ? kir_get(total) : drain(rows, reduction);
        value = kir_cast(tiling->across ? value : kir_reduce(reduction->op, value), reduction->dtype);
        if (sym_is_constant(tiling->part))
            point_define(row, reduction, value);
        else
            lower_write(row, &tiling->terms[reduction->id].partials, partial_index(tiling->kernel, tiling->part), value,
                        OP_NONE);
    }
}

static void run_pass(Rows *rows, Point *row)
{
    Lowering *lowering = rows->lowering;
    const RowTiling *tiling = &rows->tiling;
    Stride stride = pass_stride(rows);
    rows->register_lanes = tiling->across ? point_lanes(row) : stride.lanes;
    lower_invariants(row);
    bool blocked = start_accumulators(rows, stride);

    Point *point = row;
    Sym line = sym_constant(lowering->table, 0);
    for (int k = 0; k < tiling->inner.count - 1; k++) {
        Span span = part_of(tiling, row, tiling->inner.items[k], 1);
        Sym position = sym_add(span.begin, lower_for(lowering, span.count));
        point = point_child(point);
        point_bind(point, span.axis, position);
        lower_invariants(point);
        line = sym_add(sym_multiply(line, sym_extent(span.axis)), position);
    }
    rows->kept_line = sym_multiply(line, tiling->kept_length);
    Span last = part_of(tiling, row, LAST(tiling->inner), stride.lanes * stride.copies);
    if (blocked)
        walk_in_blocks(rows, point, last, stride);
    else
        for_each_vector(lowering, point, last, stride, visit_elements, rows);
    close_loops(lowering, tiling->inner.count - 1);
    finish_reductions(rows, row);
}

/* Gives a reduction of an earlier launch its value, from the parts in order. */
static void gather_partials(const Rows *rows, Point *row, const Expression *reduction)
{
    Lowering *lowering = rows->lowering;
    KirVariable sum = kir_variable(identity_of(rows, reduction, reduction->dtype, point_lanes(row)));
    Sym index = partial_index(rows->tiling.kernel, lower_for(lowering, sym_extent(rows->tiling.part)));
    KirValue partial = lower_read(point_child(row), &rows->tiling.terms[reduction->id].partials, index, NULL);
    kir_set(sum, kir_binary(reduction->op, kir_get(sum), partial));
    kir_end(lowering->function);
    point_define(row, reduction, kir_get(sum));
}

static bool stores_elements(const Kernel *kernel)
{
    FOR_EACH (store, kernel->stores)
        if (!store->per_row)
            return true;
    return false;
}

static void visit_row(Point *row, void *context)
{
    Rows *rows = context;
    const RowTiling *tiling = &rows->tiling;
    FOR_EACH (each, tiling->kernel->expressions)
        if ((*each)->kind == EXPRESSION_REDUCE && tiling->terms[(*each)->id].ready <= rows->first_pass)
            gather_partials(rows, row, *each);
    for (rows->pass = rows->first_pass; rows->pass < smaller(rows->end_pass, tiling->store_pass); rows->pass++)
        run_pass(rows, row);
    if (rows->end_pass <= tiling->store_pass)
        return;

    lower_store_values(row, true);
    if (stores_elements(tiling->kernel))
        run_pass(rows, row);
    kir_if(point_condition(row, sym_equal(tiling->part, sym_constant(rows->lowering->table, 0))));
    lower_stores(row, true);
    kir_end(rows->lowering->function);
}

static void launch_rows(Scheduler *scheduler, Step *step, RowTiling chosen, Sym condition)
{
    const Kernel *kernel = step->kernel;
    if (sym_is(condition, 0))
        return;
    Rows rows = {.tiling = chosen, .accumulators = NEW_ARRAY(scheduler->arena, Accumulator, kernel->expressions.count)};
    const RowTiling *tiling = &rows.tiling;
    Sym count = axes_size(scheduler->table, kernel->outer), length = axes_size(scheduler->table, kernel->inner);
    Sym parts = sym_extent(tiling->part);
    bool is_split = !sym_is_constant(tiling->part);

    Sweep sweep = {.axes = axes_without(scheduler->arena, kernel->outer, NULL),
                   .cycles = tiling->cycles,
                   .repeats = sym_divide_up(length, parts)};
    if (tiling->across) {
        sweep.vector_axis = tiling->vector_axis;
        sweep.stride = (Stride){tiling->lanes, tiling->cycles * tiling->lanes <= SHORT_BODY ? MOST_COPIES : 2, true};
    }
    if (is_split)
        PUSH(scheduler->arena, sweep.axes, tiling->part);

    /* Split rows need a launch for each pass, since every part waits for all the others. */
    for (; rows.first_pass <= tiling->store_pass; rows.first_pass = rows.end_pass) {
        rows.end_pass = is_split ? rows.first_pass + 1 : tiling->store_pass + 1;
        Lowering *lowering = rows.lowering = schedule_begin(scheduler, kernel);
        lower_assume(lowering, condition);
        sweep_tasks(lowering, sweep, visit_row, &rows);
        bool walks = rows.first_pass < tiling->store_pass || stores_elements(kernel);
        lowering->launch.work = launch_work(sym_multiply(count, walks ? length : parts), tiling->cycles);
        lowering->launch.scratch_bytes = tiling->scratch_bytes;
        schedule_finish(scheduler, step, lowering, "row");
    }
}

static void launch_form(Scheduler *scheduler, Step *step, RowForm form, Sym condition)
{
    if (!sym_is(condition, 0))
        launch_rows(scheduler, step, tile_rows_of(scheduler, step->kernel, form), condition);
}

void schedule_rows(Scheduler *scheduler, Step *step, Sym condition)
{
    RowTiling tiling = tile_rows_of(scheduler, step->kernel, (RowForm){0});
    /* Rows that are too few to fill a vector may be of any length. */
    RowForm swapped = {.swaps_axes = true, .keeps_nothing = tiling.across};
    if (!scheduler->is_cold)
        launch_form(scheduler, step, swapped, take_sizes(&condition, wastes_lanes(&tiling)));
    Sym parts = NULL, splits = take_sizes(&condition, wastes_threads(&tiling, &parts));
    launch_form(scheduler, step, (RowForm){.parts = parts}, splits);
    /* Computing a long row's values again costs less than the memory to keep them. */
    Sym too_long = sym_less(sym_constant(scheduler->table, MOST_SCRATCH), tiling.scratch_bytes);
    launch_form(scheduler, step, (RowForm){.keeps_nothing = true}, take_sizes(&condition, too_long));
    launch_rows(scheduler, step, tiling, condition);
}
