/* Branches: two regions, whose results and written storages must agree. */
#include "passes/decompose/control/region.h"
#include "passes/decompose/decomposer.h"

/* Where the branches give different sizes, the result's size follows the condition. */
static void agree_on_shapes(Builder *b, Sym condition, Region *const regions[2], Value *const values[2])
{
    Shape first = (*values[0])->shape, second = (*values[1])->shape;
    Sym sizes[MAXIMUM_RANK], at[MAXIMUM_RANK];
    for (int d = 0; d < first.rank; d++)
        sizes[d] = first.sizes[d] == second.sizes[d]
                       ? first.sizes[d]
                       : sym_maximum(sym_select(condition, first.sizes[d], second.sizes[d]), ir_size(b, 0));
    Shape shape = ir_shape(b, sizes, first.rank);
    shape_indices(shape, at);
    Block *outer = b->block;
    for (int side = 0; side < 2; side++) {
        b->block = regions[side]->block;
        *values[side] = ir_view(b, *values[side], shape, at);
    }
    b->block = outer;
}

static bool is_host_number(const Region *region, Datum datum)
{
    return datum_is_integer(datum) && !is_local(region, NULL, datum.integer);
}

Datum run_branch(const Call *call, Sym condition, const SourceGraph *when_true, const SourceGraph *when_false,
                 const Datum *inputs, int count)
{
    Builder *b = call->b;
    if (sym_is_constant(condition)) {
        Datum taken = run_region(call, condition->value ? when_true : when_false, inputs, count);
        return unaliased(b, taken);
    }
    Region *regions[2];
    Datum outputs[2];
    ValueList yields[2] = {0};
    for (int side = 0; side < 2; side++) {
        regions[side] = open_region(b);
        outputs[side] = run_region(call, side ? when_false : when_true, inputs, count);
        for (int k = 0; k < outputs[side].count; k++)
            PUSH(b->arena, yields[side], escaping_value(b, regions[side], NULL, outputs[side].items[k]));
        leave_region(b, regions[side]);
    }
    int result_count = outputs[0].count;
    if (result_count != outputs[1].count)
        fail(b, "the results of the branches differ in number, %d and %d", result_count, outputs[1].count);
    for (int k = 0; k < result_count; k++) {
        require_same_kind(b, outputs[0].items[k], outputs[1].items[k], k, "the results of the branches");
        agree_on_shapes(b, condition, regions, (Value *[]){&yields[0].items[k], &yields[1].items[k]});
    }

    WriteList written = {0};
    for (int side = 0; side < 2; side++)
        FOR_EACH (write, regions[side]->writes)
            if (!find_write(written, write->storage))
                PUSH(b->arena, written, *write);
    for (int side = 0; side < 2; side++) {
        FOR_EACH (write, written) {
            const Write *own = find_write(regions[side]->writes, write->storage);
            PUSH(b->arena, yields[side], own ? own->after : write->before);
        }
        yield_from(b, regions[side], yields[side]);
    }

    Value branch = ir_if(b, condition, regions[0]->block, regions[1]->block);
    Datum *results = NEW_ARRAY(b->arena, Datum, result_count);
    for (int k = 0; k < result_count; k++) {
        Datum x = results[k] = outputs[0].items[k], y = outputs[1].items[k];
        if (is_host_number(regions[0], x) && is_host_number(regions[1], y))
            results[k].integer = sym_select(condition, x.integer, y.integer);
        else
            results[k] = datum_like(b, x, ir_result(b, branch, k));
    }
    for (int k = 0; k < written.count; k++)
        storage_update(b, written.items[k].storage, ir_result(b, branch, result_count + k));
    return of_list(b, results, result_count);
}
