/* Split-K within one launch. Each of a tile's blocks publishes its threads' sums and takes a ticket. The one that takes
 * the last ticket merges them all in order, so the result does not depend on which block that is. */
#include "codegen/cuda/gemm/tile.h"
#include "runtime/plan.h"

Sym split_parts(Sym condition, Sym tiles, Sym k, int least_k, int blocks_wanted)
{
    /* Only tiles that number at most half of the blocks are split, and each needs a counter. */
    Sym parts = part_count(tiles, k, least_k, (int)smaller(blocks_wanted, 2 * PLAN_COUNTERS));
    Sym one = sym_constant(k->table, 1);
    return sym_is(sym_and(condition, sym_less(one, parts)), 0) ? one : parts;
}

Sym product_parts(const CudaParameters *parameters, Sym condition, Sym tiles, Sym k, int blocks_wanted)
{
    Sym is_deep = sym_less_equal(sym_constant(k->table, parameters->split_depth), k);
    return split_parts(condition, tiles, sym_multiply(k, is_deep), parameters->part_depth, blocks_wanted);
}

bool fills_device(const CudaParameters *parameters, Sym tiles, Sym k)
{
    Sym parts = product_parts(parameters, sym_constant(k->table, 1), tiles, k, parameters->multiprocessors);
    return 2 * likely_size(sym_multiply(tiles, parts)) >= parameters->multiprocessors;
}

/* The last block leaves the counter at 0 for the next launch. */
static KirValue takes_last_ticket(Grid grid, const TilePlace *place)
{
    Lowering *lowering = grid.lowering;
    KirFunction *function = lowering->function;
    KirValue is_last = kir_dynamic_shared(function, DTYPE_I32);
    kir_fence(function);
    kir_barrier(function);
    kir_if(lower_condition(lowering, sym_less(grid.thread, sym_constant(lowering->table, 1))));
    KirValue counter = kir_offset(lower_counters(lowering), lower_sym(lowering, place->tile));
    KirValue taken = kir_add_int(kir_atomic(OP_ADD, counter, kir_integer(function, DTYPE_I32, 1)), 1);
    KirValue all_taken = kir_equal(taken, kir_cast(lower_sym(lowering, place->used_parts), DTYPE_I32));
    kir_if(all_taken);
    kir_atomic(OP_AND, counter, kir_integer(function, DTYPE_I32, 0));
    kir_end(function);
    kir_store(is_last, kir_cast(all_taken, DTYPE_I32), 0, NULL);
    kir_fence(function);
    kir_end(function);
    kir_barrier(function);
    KirValue answer = kir_cast(kir_load(is_last, 1, 0, NULL), DTYPE_BOOL);
    kir_barrier(function);
    return answer;
}

/* The threads' first sums lie side by side, then their second ones. */
static KirValue own_sums(Grid grid, const TilePlace *place, const PartialSums *sums, Buffer *partials, Sym part)
{
    Lowering *lowering = grid.lowering;
    Sym block = sym_add(sym_multiply(place->tile, place->parts), part);
    Sym first = sym_add(sym_multiply_int(block, sums->variables.count * lowering->threads), grid.thread);
    return kir_offset(lower_pointer(lowering, &(Pointer){partials, .written = true}), lower_sym(lowering, first));
}

static void merge_parts(Grid grid, const TilePlace *place, const PartialSums *sums, Buffer *partials)
{
    Lowering *lowering = grid.lowering;
    KirValue *values = NEW_ARRAY(lowering->arena, KirValue, sums->variables.count);
    KirValue first = own_sums(grid, place, sums, partials, sym_constant(lowering->table, 0));
    for (int e = 0; e < sums->variables.count; e++)
        kir_set(sums->variables.items[e], kir_load(kir_offset_int(first, e * lowering->threads), 1, 0, NULL));
    Sym one = sym_constant(lowering->table, 1);
    Sym part = strided_loop(lowering, one, place->used_parts, one, place->parts);
    KirValue next = own_sums(grid, place, sums, partials, part);
    for (int e = 0; e < sums->variables.count; e++)
        values[e] = kir_load(kir_offset_int(next, e * lowering->threads), 1, 0, NULL);
    sums->merge(sums, values);
    kir_end(lowering->function);
}

KirValue split_join(Scheduler *scheduler, Grid grid, const TilePlace *place, const PartialSums *sums)
{
    Lowering *lowering = grid.lowering;
    KirFunction *function = lowering->function;
    Sym one = sym_constant(lowering->table, 1);
    if (sym_is(place->parts, 1))
        return kir_integer(function, DTYPE_BOOL, 1);
    Sym elements =
        sym_multiply_int(sym_multiply(place->tiles, place->parts), sums->variables.count * lowering->threads);
    Buffer *partials = add_partials(scheduler, kir_dtype(kir_get(sums->variables.items[0])), elements,
                                    sym_and(lowering->launch.condition, sym_less(one, place->parts)));
    KirVariable finishes = kir_variable(kir_integer(function, DTYPE_BOOL, 1));
    KirValue has_rows = lower_condition(lowering, sums->has_rows);

    kir_if(lower_condition(lowering, sym_less(one, place->used_parts)));
    kir_if(has_rows);
    KirValue own = own_sums(grid, place, sums, partials, place->part);
    for (int e = 0; e < sums->variables.count; e++)
        kir_store(kir_offset_int(own, e * lowering->threads), kir_get(sums->variables.items[e]), 0, NULL);
    kir_end(function);
    KirValue is_last = takes_last_ticket(grid, place);
    kir_set(finishes, is_last);
    kir_if(kir_and(is_last, has_rows));
    merge_parts(grid, place, sums, partials);
    kir_end(function);
    kir_end(function);
    return kir_get(finishes);
}

void merge_by_adding(const PartialSums *sums, const KirValue *others)
{
    for (int e = 0; e < sums->variables.count; e++)
        kir_set(sums->variables.items[e], kir_add(kir_get(sums->variables.items[e]), others[e]));
}

void add_partial_sums(PartialSums *sums, const Accumulator *accumulator)
{
    for (int e = 0; e < accumulator->rows.count * accumulator->columns.count; e++)
        PUSH(accumulator->grid.lowering->arena, sums->variables, accumulator->entries[e]);
}
