/* Translates a repetition as a loop. Whatever fails here makes `decompose` start again without that repetition. */
#include "passes/decompose/control/region.h"
#include "passes/decompose/decomposer.h"

typedef struct {
    Decomposer *decomposer;
    const Repetition *repetition;
} Reroll;

/* Values from before the loop, one for each trip, must be evenly spaced views of one tensor, as from unbind. */
static Datum row_at(Decomposer *decomposer, StringList names, Sym counter)
{
    Builder *b = decomposer->b;
    const Tensor *first = NULL, *second = NULL;
    for (int trip = 0; trip < names.count; trip++) {
        Datum datum = lookup_name(decomposer, names.items[trip]);
        if (datum.kind != DATUM_TENSOR || !datum.tensor->coordinates)
            fail(b, "a trip reads a value of its own");
        const Tensor *row = datum.tensor;
        first = trip == 0 ? row : first;
        second = trip <= 1 ? row : second;
        bool spaced = row->storage == first->storage && row->dtype == first->dtype &&
                      row->overshoot == first->overshoot && shape_equal(row->shape, first->shape) &&
                      tensor_has_strides(b, row, tensor_strides(b, first));
        for (int d = 0; spaced && d < first->storage->value->shape.rank; d++) {
            Sym step = sym_subtract(second->coordinates[d], first->coordinates[d]);
            spaced =
                !step->indices && row->coordinates[d] == sym_add(first->coordinates[d], sym_multiply_int(step, trip));
        }
        if (!spaced)
            fail(b, "the trips read views that are not evenly spaced");
    }
    REQUIRE(first && second);
    int rank = first->storage->value->shape.rank;
    Sym *coordinates = NEW_ARRAY(b->arena, Sym, rank);
    for (int d = 0; d < rank; d++) {
        Sym step = sym_subtract(second->coordinates[d], first->coordinates[d]);
        coordinates[d] = sym_add(first->coordinates[d], sym_multiply(step, counter));
    }
    Tensor *moving = tensor_alias(b, first);
    moving->coordinates = coordinates;
    return of_tensor(b, moving);
}

/* Whether the expression is a constant below `bound` in some trip. */
static bool falls_below(Builder *b, Sym expression, int64_t bound, const Loop *loop)
{
    bool varies = sym_depends_on(expression, loop->counter);
    for (int64_t trip = 0; varies && trip < loop->trips->value; trip++) {
        Sym value = sym_substitute(expression, &loop->counter, (Sym[]){ir_size(b, trip)}, 1);
        if (sym_is_constant(value) && value->value < bound)
            return true;
    }
    return false;
}

/* Ops treat the constant sizes 0 and 1 specially, in broadcasting and in `squeeze`, but not a size that varies. */
static void require_ordinary_sizes(Builder *b, Datum datum, const Loop *loop)
{
    for (int k = 0; datum.kind == DATUM_LIST && k < datum.count; k++)
        require_ordinary_sizes(b, datum.items[k], loop);
    for (int d = 0; datum.kind == DATUM_TENSOR && d < datum.tensor->shape.rank; d++)
        if (falls_below(b, datum.tensor->shape.sizes[d], 2, loop))
            fail(b, "a size is 0 or 1 in some trips only");
}

static Datum run_body(const Loop *loop, Sym counter, const Datum *carried)
{
    const Reroll *reroll = loop->context;
    Decomposer *decomposer = reroll->decomposer;
    const Repetition *repetition = reroll->repetition;
    Builder *b = decomposer->b;
    /* The body's names clash with none of the graph's, so it needs no scope of its own. */
    for (int k = 0; k < repetition->body.inputs.count; k++)
        define_name(decomposer, repetition->body.inputs.items[k],
                    k < loop->carried_count
                        ? carried[k]
                        : row_at(decomposer, repetition->rows.items[k - loop->carried_count], counter));
    Datum outputs = run_graph(decomposer, &repetition->body);
    FOR_EACH (node, repetition->body.nodes)
        FOR_EACH (name, (*node)->names)
            require_ordinary_sizes(b, lookup_name(decomposer, *name), loop);
    FOR_EACH (node, b->block->nodes)
        if ((*node)->op == OP_ASSERT && falls_below(b, (*node)->check.condition, 1, loop))
            fail(b, "a trip breaks an assumption that was made for all of them");
    return outputs;
}

void run_repetition(Decomposer *decomposer, const Repetition *repetition)
{
    Builder *b = decomposer->b;
    Sym trips = ir_size(b, repetition->trips), counter = loop_counter(trips);
    FOR_EACH (progression, repetition->progressions) {
        Argument *argument = progression->argument;
        argument->size = sym_add_int(sym_multiply_int(counter, progression->step), argument->integer);
        argument->kind = ARGUMENT_SIZE;
    }
    Datum *initial = NEW_ARRAY(b->arena, Datum, repetition->initial.count);
    for (int k = 0; k < repetition->initial.count; k++)
        initial[k] = lookup_name(decomposer, repetition->initial.items[k]);

    Loop loop = {trips, counter, initial, repetition->initial.count, repetition->final_count, run_body};
    loop.context = &(Reroll){decomposer, repetition};
    loop.must_be_transparent = true;
    Datum results = run_loop(b, &loop);
    inherit_doubt(decomposer, results);

    for (int k = loop.carried_count; k < results.count; k++) {
        StringList names = repetition->names.items[k];
        if (k < loop.carried_count + loop.final_count) {
            define_name(decomposer, LAST(names), results.items[k]);
            continue;
        }
        for (int trip = 0; trip < names.count; trip++)
            define_name(decomposer, names.items[trip],
                        of_tensor(b, tensor_select(b, results.items[k].tensor, 0, ir_size(b, trip))));
    }
}
