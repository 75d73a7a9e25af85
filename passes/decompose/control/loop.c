/* Loops: unrolled when they are short, and otherwise one region that carries values and written storages. */
#include "passes/decompose/control/region.h"
#include "passes/decompose/decomposer.h"

Sym loop_counter(Sym trips)
{
    int64_t most = trips->range.maximum, last = most > 1 ? most - 1 : 0;
    return sym_symbol(trips->table, (Symbol){"step", {0, most == INT64_MAX ? most : last}, .late = true});
}

Sym counter_from_end(const Loop *loop, Sym counter)
{
    return sym_subtract(sym_add_int(loop->trips, -1), counter);
}

static Datum run_trip(Builder *b, const Loop *loop, Sym counter, const Datum *carried)
{
    static const char what[] = "the values that enter and leave the loop's body";
    Datum outputs = loop->body(loop, counter, carried);
    if (outputs.count < loop->carried_count + loop->final_count)
        fail(b, "%s differ in number, %d and %d", what, loop->carried_count, outputs.count);
    for (int k = 0; k < loop->carried_count; k++) {
        Datum before = loop->initial[k], after = outputs.items[k];
        require_same_kind(b, before, after, k, what);
        if (before.kind != DATUM_TENSOR)
            continue;
        if (loop->must_be_transparent && !shape_equal(before.tensor->shape, after.tensor->shape))
            fail(b, "a carried value changes its shape");
        for (int d = 0; d < before.tensor->shape.rank; d++)
            require_equal(b, before.tensor->shape.sizes[d], after.tensor->shape.sizes[d],
                          "the sizes of a value that enters and leaves the loop's body");
    }
    return outputs;
}

static Datum stack_like(Builder *b, Datum row, Value stack)
{
    return fresh_as(b, stack, datum_is_complex(row) ? dtype_complex_of(stack->dtype) : stack->dtype);
}

static Datum unroll(Builder *b, const Loop *loop)
{
    Decomposer *decomposer = decomposer_of(b);
    int trips = (int)loop->trips->value, first_stacked = loop->carried_count + loop->final_count;
    int64_t outer_copies = decomposer->copies;
    decomposer->copies *= trips;
    Datum outputs = unaliased(b, of_list(b, loop->initial, loop->carried_count));
    Value *pieces = NULL; /* [output][trip] */
    for (int trip = 0; trip < trips; trip++) {
        outputs = unaliased(b, run_trip(b, loop, ir_size(b, trip), outputs.items));
        pieces = pieces ? pieces : NEW_ARRAY(b->arena, Value, (size_t)outputs.count * (size_t)trips);
        for (int k = first_stacked; k < outputs.count; k++)
            pieces[k * trips + trip] = unsqueezed(b, datum_value(b, outputs.items[k]), 0);
    }
    decomposer->copies = outer_copies;
    Datum *results = COPY_ARRAY(b->arena, Datum, outputs.items, outputs.count);
    for (int k = first_stacked; k < outputs.count; k++)
        results[k] = stack_like(b, outputs.items[k], ir_concat(b, &pieces[(size_t)k * (size_t)trips], trips, 0));
    return of_list(b, results, outputs.count);
}

/* A loop in the making. It carries the storages that it writes, then one value for each output of the body. */
typedef struct {
    const Loop *loop;
    Sym counter, condition;
    WriteList written;
    ValueList initial, carried, yields;
    Region *test, *body;
    Datum outputs;
} Rolled;

static Value carry(Builder *b, Rolled *rolled, Value initial)
{
    PUSH(b->arena, rolled->initial, initial);
    PUSH(b->arena, rolled->carried, ir_carried(b, initial, rolled->carried.count));
    return LAST(rolled->carried);
}

static void seal(Builder *b, Storage *storage)
{
    if (!storage->sealed)
        PUSH(b->arena, decomposer_of(b)->sealed, storage);
    storage->sealed = true;
}

static const Datum *enter_trip(Builder *b, const Rolled *rolled)
{
    for (int k = 0; k < rolled->written.count; k++)
        storage_update(b, rolled->written.items[k].storage, rolled->carried.items[k]);
    Datum *carried = NEW_ARRAY(b->arena, Datum, rolled->loop->carried_count);
    for (int k = 0; k < rolled->loop->carried_count; k++) {
        Datum initial = rolled->loop->initial[k];
        carried[k] = datum_like(b, initial, rolled->carried.items[rolled->written.count + k]);
        if (rolled->loop->must_be_transparent && initial.kind == DATUM_TENSOR) {
            carried[k].tensor->strides = initial.tensor->strides;
            carried[k].tensor->doubt = initial.tensor->doubt;
            seal(b, carried[k].tensor->storage);
        }
    }
    return carried;
}

/* The yield that keeps an output which no trip reads: the output itself, or a stack with it in its row. */
static Value keep_output(Builder *b, Rolled *rolled, Value output, bool stacks)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK + 1];
    if (stacks)
        domain_add(b, &domain, rolled->loop->trips);
    domain_add_range(b, &domain, output->shape, 0, output->shape.rank, at);
    b->block = rolled->body->block->parent;
    Value kept = carry(b, rolled, ir_undefined(b, output->dtype, domain_shape(b, &domain)));
    b->block = rolled->body->block;
    if (!stacks)
        return output;
    at[0] = rolled->counter;
    shape_indices(output->shape, at + 1);
    return ir_scatter(b, kept, output, (IndexMap){at}, NULL, 0, OP_NONE, true);
}

static void build_regions(Builder *b, Rolled *rolled)
{
    const Loop *loop = rolled->loop;
    rolled->initial = rolled->carried = rolled->yields = (ValueList){0};
    FOR_EACH (write, rolled->written)
        carry(b, rolled, write->storage->value);
    for (int k = 0; k < loop->carried_count; k++)
        carry(b, rolled, datum_value(b, loop->initial[k]));

    if (loop->test) {
        rolled->test = open_region(b);
        rolled->condition = truth_of(b, loop->test(loop, enter_trip(b, rolled)));
        leave_region(b, rolled->test);
        for (int k = 0; k < rolled->test->writes.count; k++)
            if (k >= rolled->written.count || k >= rolled->carried.count ||
                rolled->test->writes.items[k].after != rolled->carried.items[k])
                fail(b, "a loop's test may not write a tensor from outside it; do that in the body");
    }
    rolled->body = open_region(b);
    rolled->outputs = run_trip(b, loop, rolled->counter, enter_trip(b, rolled));
    FOR_EACH (write, rolled->written)
        PUSH(b->arena, rolled->yields, write->storage->value);
    for (int k = 0; k < rolled->outputs.count; k++) {
        bool is_carried = k < loop->carried_count;
        Value output = is_carried ? datum_value(b, rolled->outputs.items[k])
                                  : escaping_value(b, rolled->body, rolled->counter, rolled->outputs.items[k]);
        PUSH(b->arena, rolled->yields,
             is_carried ? output : keep_output(b, rolled, output, k >= loop->carried_count + loop->final_count));
    }
    leave_region(b, rolled->body);
}

/* Those of the body's output, on which the ops after the loop decide whether to copy. */
static const Sym *strides_after_loop(Builder *b, const Rolled *rolled, const Tensor *output, int position)
{
    if (!output->strides)
        return NULL;
    bool stacked = position >= rolled->loop->carried_count + rolled->loop->final_count;
    Sym *strides = NEW_ARRAY(b->arena, Sym, output->shape.rank + 1);
    strides[0] = shape_elements(b->table, output->shape);
    for (int d = 0; d < output->shape.rank; d++) {
        if (is_local(rolled->body, rolled->counter, output->strides[d]))
            fail(b, "the strides of a result change from trip to trip");
        strides[d + stacked] = output->strides[d];
    }
    return strides;
}

/* In straight code a result may be a view of an outer tensor, or of another result; a loop gives copies. The two
 * agree for as long as nobody writes either side, or asks how it lies in memory. */
static void keep_transparent(Builder *b, const Rolled *rolled, Datum *results)
{
    const Loop *loop = rolled->loop;
    for (int k = 0; k < rolled->outputs.count; k++) {
        const Datum *output = &rolled->outputs.items[k];
        if (output->kind != DATUM_TENSOR)
            fail(b, "a number leaves the loop");
        Storage *storage = original_storage(output->tensor->storage);
        bool views_carried = storage->block == rolled->body->block && storage->sealed;
        bool aliases = storage->block != rolled->body->block || views_carried;
        if (k < loop->carried_count) {
            const Tensor *initial = loop->initial[k].tensor;
            if (find_write(rolled->written, original_storage(initial->storage)) ||
                (layout_is_unknown(output->tensor) && !layout_is_unknown(initial)) ||
                !tensor_has_strides(b, output->tensor, tensor_strides(b, initial)))
                fail(b, "the first trip differs from the others");
        }
        /* A view of a carried value may, some trips on, be a view of any value that entered the loop. */
        for (int entered = 0; views_carried && entered < loop->carried_count; entered++)
            seal(b, original_storage(loop->initial[entered].tensor->storage));
        if (find_write(rolled->written, storage))
            fail(b, "a result is a view of a tensor that the loop writes");
        if (storage->block != rolled->body->block)
            seal(b, storage);
        for (int other = 0; other < rolled->outputs.count; other++)
            aliases |= other != k && rolled->outputs.items[other].kind == DATUM_TENSOR &&
                       original_storage(rolled->outputs.items[other].tensor->storage) == storage;
        /* Nor does a copy, or a row of a stack, lie in memory as the original did. */
        if (aliases || k >= loop->carried_count + loop->final_count || output->tensor->coordinates ||
            !tensor_has_strides(b, output->tensor, dense_strides(b, output->tensor->shape, NULL)))
            seal(b, results[k].tensor->storage);
        results[k].tensor->strides = strides_after_loop(b, rolled, output->tensor, k);
        results[k].tensor->doubt.sizes = layout_is_unknown(output->tensor) ? ir_size(b, 1) : NULL;
    }
}

static Datum roll(Builder *b, const Loop *loop)
{
    Rolled rolled = {loop, loop->counter};
    if (!rolled.counter)
        rolled.counter = loop_counter(loop->trips ? loop->trips : ir_size(b, INT64_MAX));
    /* What the body writes shows only once it is built; it is then built again, to read the carried values. */
    build_regions(b, &rolled);
    while (rolled.body->writes.count > rolled.written.count) {
        rolled.written = rolled.body->writes;
        build_regions(b, &rolled);
    }
    yield_from(b, rolled.body, rolled.yields);
    Value node = ir_loop(b, &(LoopParts){rolled.counter, loop->trips, rolled.condition, rolled.initial.items,
                                         rolled.carried.items, rolled.carried.count,
                                         rolled.test ? rolled.test->block : NULL, rolled.body->block});
    Datum *results = NEW_ARRAY(b->arena, Datum, rolled.outputs.count);
    for (int k = 0; k < rolled.outputs.count; k++) {
        Value result = ir_result(b, node, rolled.written.count + k);
        bool stacked = k >= loop->carried_count + loop->final_count;
        results[k] =
            stacked ? stack_like(b, rolled.outputs.items[k], result) : datum_like(b, rolled.outputs.items[k], result);
    }
    if (loop->must_be_transparent)
        keep_transparent(b, &rolled, results);
    for (int k = 0; k < rolled.written.count; k++)
        storage_update(b, rolled.written.items[k].storage, ir_result(b, node, k));
    return of_list(b, results, rolled.outputs.count);
}

Datum run_loop(Builder *b, const Loop *loop)
{
    const Decomposer *decomposer = decomposer_of(b);
    bool counted = !loop->test && sym_is_constant(loop->trips) && loop->trips->value > 0 && loop->nodes > 0;
    if (counted && loop->trips->value <= decomposer->model->max_unroll_nodes / decomposer->copies / loop->nodes)
        return unroll(b, loop);
    note_kept_loop(decomposer, loop);
    return roll(b, loop);
}
