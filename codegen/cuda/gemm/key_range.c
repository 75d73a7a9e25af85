/* Which keys a block of attention walks: those that a mask leaves visible, shared among the parts of its tile. */
#include "codegen/cuda/gemm/attention.h"

/* Shared memory must be free, and is so again afterwards. */
static KirValue block_maximum(Grid grid, KirValue value)
{
    ThreadGroup block = group_create(grid, grid.block, grid.threads, 1, 1);
    value = group_reduce(&block, OP_MAXIMUM, value);
    if (block.exchanges)
        kir_barrier(grid.lowering->function);
    return value;
}

/* 0 for a row that does not exist. */
static KirValue key_end_of(const Attention *a, Lowering *lowering, Sym row_in_tile)
{
    Point *row = point_child(a->place.batch);
    point_require(row, sym_less(row_in_tile, sym_constant(lowering->table, a->shape.m)));
    bind_run(lowering, row, a->output.rows, sym_add(a->place.row, row_in_tile), 1);
    KirValue end = point_sym(row, sym_minimum(a->second->k_end, size_of(a, a->kernel->inner)));
    KirValue zero = kir_integer(lowering->function, kir_dtype(end), 0), exists = point_mask(row);
    return kir_binary(OP_MAXIMUM, exists ? kir_select(exists, end, zero) : end, zero);
}

/* Where data decides, a thread looks at each row. */
Sym visible_steps(const Attention *a, Grid grid, Sym all)
{
    Lowering *lowering = grid.lowering;
    if (!a->second->k_end || has_rising_limit(a)) {
        /* The limit stays within the keys only for a row that exists. */
        Sym end_row = sym_minimum(sym_add_int(a->place.row, a->shape.m), sym_extent(row_axis(a)));
        Sym steps = sym_divide_up_int(limit_at(a, sym_add_int(end_row, -1)), a->shape.n);
        return sym_maximum(steps, sym_constant(lowering->table, 0));
    }
    KirValue end = key_end_of(a, lowering, grid.thread);
    for (int first = grid.threads; first < a->shape.m; first += grid.threads)
        end = kir_binary(OP_MAXIMUM, end, key_end_of(a, lowering, sym_add_int(grid.thread, first)));
    end = kir_add_int(block_maximum(grid, end), a->shape.n - 1);
    KirValue steps = kir_divide_unsigned(end, kir_integer(lowering->function, kir_dtype(end), a->shape.n));
    return lower_index(lowering, steps, sym_add_int(all, 1));
}

Sym first_step(const Attention *a, Sym end)
{
    Sym zero = sym_constant(end->table, 0), begin = a->second->k_begin;
    if (!begin)
        return zero;
    begin = point_substitute(a->place.batch, at_position(begin, row_axis(a), a->place.row));
    return sym_minimum(sym_divide_int(sym_maximum(begin, zero), a->shape.n), end);
}

void share_keys(Attention *a, Grid grid, Pipeline *pipeline)
{
    Lowering *lowering = grid.lowering;
    Sym steps = visible_steps(a, grid, pipeline->extent), one = sym_constant(lowering->table, 1), share, spare;
    Sym first = first_step(a, steps);
    a->visible_steps = steps;
    if (first->indices)
        first = name_index(lowering, first, sym_add_int(pipeline->extent, 1));
    steps = sym_is(first, 0) ? steps : sym_maximum(sym_subtract(steps, first), sym_constant(lowering->table, 0));
    Sym worthwhile = sym_divide_int(steps, divide_up(grid.parameters->part_keys, a->shape.n));
    a->place.used_parts = sym_minimum(sym_maximum(worthwhile, one), a->place.parts);
    sym_divmod(steps, a->place.used_parts, &share, &spare);
    Sym next = sym_add(a->place.part, one);
    pipeline->first = sym_add(sym_multiply(a->place.part, share), sym_minimum(a->place.part, spare));
    pipeline->end = sym_is(a->place.parts, 1) ? steps : sym_add(sym_multiply(next, share), sym_minimum(next, spare));
    pipeline->first = sym_add(first, pipeline->first);
    pipeline->end = sym_add(first, pipeline->end);
}

/* The parts of rows past the end are not joined, so those have no say. */
KirValue has_low_peak(const Attention *a)
{
    Lowering *lowering = a->accumulator.grid.lowering;
    KirFunction *function = lowering->function;
    KirValue factor = kir_real(function, DTYPE_F32, a->scale / M_LOG2E), is_low = kir_integer(function, DTYPE_BOOL, 0);
    KirValue least = kir_real(function, DTYPE_F32, a->second->least_peak);
    for (int row = 0; row < a->accumulator.rows.count; row++) {
        KirValue own = kir_less(kir_multiply(kir_get(a->maxima[row]), factor), least);
        if (!sym_is(a->place.parts, 1))
            own = kir_and(own, lower_condition(lowering, sym_less(row_of(a, row), size_of(a, a->output.rows))));
        is_low = kir_or(is_low, own);
    }
    return is_low;
}

/* Where hidden scores are finite, a row that is hidden altogether weighs all the keys. Only the joined parts tell that
 * from a row whose keys lie in another part. The loop saves a second copy of the pipeline's code. */
KirValue walk_keys(const Attention *a, Pipeline pipeline, const PartialSums *sums)
{
    Grid grid = a->accumulator.grid;
    Lowering *lowering = grid.lowering;
    KirFunction *function = lowering->function;
    if (!a->second->k_end || a->second->least_peak == -INFINITY) {
        pipeline_run(lowering, &pipeline);
        return split_join(a->scheduler, grid, &a->place, sums);
    }
    Sym bound = sym_add_int(pipeline.extent, 1);
    KirValue all = lower_sym(lowering, pipeline.extent), visible = lower_sym(lowering, a->visible_steps);
    KirValue no = kir_integer(function, DTYPE_BOOL, 0);
    KirVariable first = kir_variable(lower_sym(lowering, pipeline.first));
    KirVariable end = kir_variable(lower_sym(lowering, pipeline.end));
    KirVariable finishes = kir_variable(no);
    kir_loop(function);
    pipeline.first = lower_index(lowering, kir_get(first), bound);
    pipeline.end = lower_index(lowering, kir_get(end), bound);
    pipeline_run(lowering, &pipeline);
    KirVariable needs_all = kir_variable(no);
    kir_if(kir_not(kir_get(finishes)));
    kir_set(finishes, split_join(a->scheduler, grid, &a->place, sums));
    KirValue is_low = kir_cast(block_maximum(grid, kir_cast(has_low_peak(a), DTYPE_I32)), DTYPE_BOOL);
    kir_set(needs_all, kir_and(is_low, kir_get(finishes)));
    kir_end(function);
    kir_while(kir_get(needs_all));
    kir_set(first, visible);
    kir_set(end, all);
    kir_end(function);
    return kir_get(finishes);
}
