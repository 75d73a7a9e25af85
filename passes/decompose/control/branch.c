/* Branches: two regions, whose results and written storages must agree. */
#include "passes/decompose/control/region.h"
#include "passes/decompose/decomposer.h"

/* `when_false`, if that is what `when_true` is wherever the condition holds, as after a test for `n == 1`. */
static Sym select_size(Builder *b, Sym condition, Sym when_true, Sym when_false)
{
    if (when_true == when_false || sym_equal(when_true, when_false) == condition)
        return when_false;
    Sym zero = condition->kind == SYM_IS_ZERO ? condition->operands[0] : NULL;
    if (zero && zero->kind == SYM_SUM && zero->count == 1 && zero->coefficients[0] == 1) {
        Sym value = ir_size(b, -zero->value), there = sym_substitute(when_true, zero->operands, &value, 1);
        if (there == sym_substitute(when_false, zero->operands, &value, 1))
            return when_false;
    }
    return sym_select(condition, when_true, when_false);
}

/* Where the branches give different sizes, the result's size follows the condition. */
static void agree_on_shapes(Builder *b, Sym condition, Region *const regions[2], Value *const values[2])
{
    Shape first = (*values[0])->shape, second = (*values[1])->shape;
    Sym sizes[MAXIMUM_RANK], at[MAXIMUM_RANK];
    for (int d = 0; d < first.rank; d++)
        sizes[d] = select_size(b, condition, first.sizes[d], second.sizes[d]);
    for (int d = 0; d < first.rank; d++)
        sizes[d] = sizes[d] == second.sizes[d] ? sizes[d] : sym_maximum(sizes[d], ir_size(b, 0));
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

typedef struct {
    Datum (*run)(void *context, bool holds);
    void *context;
    Region *regions[2];
    Datum outputs[2];
    ValueList yields[2];
} Sides;

static void build_sides(Builder *b, Sides *sides)
{
    for (int side = 0; side < 2; side++) {
        Region *region = sides->regions[side] = open_region(b);
        Datum outputs = sides->outputs[side] = sides->run(sides->context, side == 0);
        sides->yields[side] = (ValueList){0};
        for (int k = 0; k < outputs.count; k++) {
            Datum output = outputs.items[k];
            PUSH(b->arena, sides->yields[side],
                 output.kind == DATUM_TENSOR ? datum_value(b, output) : escaping_value(b, region, NULL, output));
        }
        leave_region(b, region);
    }
    const Datum *outputs = sides->outputs;
    if (outputs[0].count != outputs[1].count)
        fail(b, "the results of the branches differ in number, %d and %d", outputs[0].count, outputs[1].count);
    for (int k = 0; k < outputs[0].count; k++)
        require_same_kind(b, outputs[0].items[k], outputs[1].items[k], k, "the results of the branches");
}

static void drop_prints(Block *block)
{
    int kept = 0;
    FOR_EACH (node, block->nodes) {
        Block *blocks[2];
        for (int k = node_blocks(*node, blocks) - 1; k >= 0; k--)
            drop_prints(blocks[k]);
        if ((*node)->op != OP_PRINT)
            block->nodes.items[kept++] = *node;
    }
    block->nodes.count = kept;
}

/* Dimension `axis` of result `position`, which a side reads from data. */
typedef struct {
    int position, axis;
    Sym size;
} LateSize;

/* A result needs its memory before the branch runs. So a first branch, which writes and prints nothing, gives only the
 * sizes that are read from data, and the sides are then built again. */
static void learn_late_sizes(Builder *b, Sym condition, Sides *sides)
{
    LIST(LateSize) late = {0};
    for (int k = 0; k < sides->yields[0].count; k++)
        for (int d = 0; d < sides->yields[0].items[k]->shape.rank; d++)
            if (is_local(sides->regions[0], NULL, sides->yields[0].items[k]->shape.sizes[d]) ||
                is_local(sides->regions[1], NULL, sides->yields[1].items[k]->shape.sizes[d]))
                PUSH(b->arena, late, (LateSize){k, d, sides->yields[0].items[k]->shape.sizes[d]});
    if (!late.count)
        return;
    for (int side = 0; side < 2; side++) {
        ValueList sizes = {0};
        b->block = sides->regions[side]->block;
        drop_prints(b->block);
        FOR_EACH (one, late)
            PUSH(b->arena, sizes,
                 ir_symbolic(b, DTYPE_I64, sides->yields[side].items[one->position]->shape.sizes[one->axis]));
        yield_from(b, sides->regions[side], sizes);
    }
    Value measure = ir_if(b, condition, sides->regions[0]->block, sides->regions[1]->block);
    Map read = {0}; /* sizes that are equal on both sides stay one symbol */
    for (int k = 0; k < late.count; k++) {
        LateSize *one = &late.items[k];
        Sym both[] = {one->size, sides->yields[1].items[one->position]->shape.sizes[one->axis]};
        int64_t most =
            both[0]->range.maximum > both[1]->range.maximum ? both[0]->range.maximum : both[1]->range.maximum;
        void **slot = map_slot(b->arena, &read, (const void *)both, sizeof both);
        if (!*slot)
            *slot = (void *)ir_read(b, ir_result(b, measure, k), "size", (SymRange){0, most}, sym_typical(one->size));
        one->size = *slot;
    }

    build_sides(b, sides);
    Block *outer = b->block;
    for (int side = 0; side < 2; side++) {
        b->block = sides->regions[side]->block;
        FOR_EACH (one, late) {
            Value *yield = &sides->yields[side].items[one->position];
            ir_require(b, sym_equal((*yield)->shape.sizes[one->axis], one->size),
                       "the branch gives another size each time that it runs");
            *yield = sliced(b, *yield, one->axis, ir_size(b, 0), one->size);
        }
    }
    b->block = outer;
}

Datum run_sides(Builder *b, Sym condition, Datum (*run)(void *context, bool holds), void *context)
{
    Sides sides = {run, context};
    build_sides(b, &sides);
    learn_late_sizes(b, condition, &sides);
    Region **regions = sides.regions;
    const Datum *outputs = sides.outputs;
    ValueList *yields = sides.yields;
    int result_count = outputs[0].count;
    for (int k = 0; k < result_count; k++)
        agree_on_shapes(b, condition, regions, (Value *[]){&yields[0].items[k], &yields[1].items[k]});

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
            results[k].integer = select_size(b, condition, x.integer, y.integer);
        else
            results[k] = datum_like(b, x, ir_result(b, branch, k));
    }
    for (int k = 0; k < written.count; k++)
        storage_update(b, written.items[k].storage, ir_result(b, branch, result_count + k));
    return of_list(b, results, result_count);
}

typedef struct {
    const Call *call;
    const SourceGraph *when_true, *when_false;
    const Datum *inputs;
    int count;
} Graphs;

static Datum run_graph_of_side(void *context, bool holds)
{
    const Graphs *graphs = context;
    return run_region(graphs->call, holds ? graphs->when_true : graphs->when_false, graphs->inputs, graphs->count);
}

Datum run_branch(const Call *call, Sym condition, const SourceGraph *when_true, const SourceGraph *when_false,
                 const Datum *inputs, int count)
{
    Graphs graphs = {call, when_true, when_false, inputs, count};
    if (sym_is_constant(condition))
        return unaliased(call->b, run_graph_of_side(&graphs, condition->value));
    return run_sides(call->b, condition, run_graph_of_side, &graphs);
}
