/* Translates a repetition as a loop. That it is one is a guess, which only translation can confirm: whatever fails
 * here is undone, and its nodes are translated as they stand. */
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
                      row->is_negated == first->is_negated && row->overshoot == first->overshoot &&
                      shape_equal(row->shape, first->shape) && tensor_has_strides(b, row, tensor_strides(b, first));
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
    for (int k = 0; k < repetition->body->inputs.count; k++)
        define_name(decomposer, repetition->body->inputs.items[k],
                    k < loop->carried_count
                        ? carried[k]
                        : row_at(decomposer, repetition->rows.items[k - loop->carried_count], counter));
    Datum outputs = run_graph(decomposer, repetition->body);
    FOR_EACH (node, repetition->body->nodes)
        FOR_EACH (name, (*node)->names)
            require_ordinary_sizes(b, lookup_name(decomposer, *name), loop);
    FOR_EACH (node, b->block->nodes)
        if ((*node)->op == OP_ASSERT && falls_below(b, (*node)->check.condition, 1, loop))
            fail(b, "a trip breaks an assumption that was made for all of them");
    return outputs;
}

static void roll_up(Decomposer *decomposer, const Repetition *repetition)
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

/* Values that are left over are dead, or else harmless to use again. Only the loop, with its effects, has to go. */
static void undo(Decomposer *decomposer, const Decomposer *before, int node_count)
{
    Builder *b = decomposer->b;
    while (decomposer->region != before->region)
        leave_region(b, decomposer->region);
    b->block = before->builder.block;
    int kept = node_count;
    for (int n = node_count; n < b->block->nodes.count; n++) {
        Value node = b->block->nodes.items[n];
        bool goes = node->op == OP_LOOP;
        FOR_EACH (operand, node->operands)
            goes |= !(*operand)->block;
        node->block = goes ? NULL : node->block;
        b->block->nodes.items[kept] = node;
        kept += !goes;
    }
    b->block->nodes.count = kept;
    for (; decomposer->sealed.count > before->sealed.count; decomposer->sealed.count--)
        LAST(decomposer->sealed)->sealed = false;
    b->origin = before->builder.origin;
    decomposer->scope = before->scope;
    decomposer->facts = before->facts;
    decomposer->copies = before->copies;
    decomposer->autocast = before->autocast;
    decomposer->squeezes = before->squeezes;
    decomposer->transform = before->transform;
    decomposer->mapped_levels = before->mapped_levels;
    decomposer->custom_call = before->custom_call;
    decomposer->must_not_roll = false;
}

static bool try_rolling_up(Decomposer *decomposer, const Repetition *repetition)
{
    jmp_buf escape;
    decomposer->b->escape = &escape;
    if (setjmp(escape))
        return false;
    roll_up(decomposer, repetition);
    return true;
}

bool run_repetition(Decomposer *decomposer, const Repetition *repetition)
{
    Builder *b = decomposer->b;
    const Decomposer before = *decomposer;
    DecomposeNotes *notes = decomposer->options->notes;
    int node_count = b->block->nodes.count, loop_count = notes ? notes->loops.count : 0;
    b->diagnostics = COPY_ARRAY(b->arena, Diagnostics, &(Diagnostics){{b->arena}}, 1);
    bool done = try_rolling_up(decomposer, repetition);
    b->escape = before.builder.escape;
    b->diagnostics = before.builder.diagnostics;
    if (!done)
        undo(decomposer, &before, node_count);
    if (!done && notes)
        notes->loops.count = loop_count;
    return done;
}
