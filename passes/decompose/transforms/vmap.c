/* Nodes whose arguments carry a batch. A batched tensor has the dimensions of its levels first, the lowest outermost.
 *
 * The node is translated for one example, in a block that is then dropped, and its primitives are built again for the
 * whole batch. Where one of them cannot take a batch, such as a user's C function, the examples run in a loop. */
#include <string.h>

#include "passes/decompose/control/region.h"
#include "passes/decompose/tensors/pairs.h"
#include "passes/decompose/transforms/transform.h"

Transform *open_transform(Builder *b, bool takes_level)
{
    Decomposer *decomposer = decomposer_of(b);
    Transform *outer = decomposer->transform;
    Transform transform = {outer, (outer ? outer->level : 0) + takes_level, .block = b->block,
                           .differentiated = b->block->nodes.count};
    if (transform.level > DEEPEST_LEVEL)
        fail(b, "transforms are nested more than %d deep", DEEPEST_LEVEL);
    return decomposer->transform = COPY_ARRAY(b->arena, Transform, &transform, 1);
}

bool in_vmap(const Decomposer *decomposer)
{
    const Transform *transform = decomposer->transform;
    while (transform && !transform->size)
        transform = transform->outer;
    return transform;
}

int example_rank(const Tensor *tensor)
{
    return tensor->shape.rank - __builtin_popcountll(tensor->batch_levels);
}

static int batch_place(const Tensor *tensor, const Transform *vmap)
{
    return __builtin_popcountll(tensor->batch_levels & (level_bit(vmap->level) - 1));
}

static Tensor *with_moved_axis(Builder *b, const Tensor *tensor, int from, int to)
{
    int order[MAXIMUM_RANK];
    for (int d = 0, next = 0; d < tensor->shape.rank; d++) {
        next += next == from;
        order[d] = d == to ? from : next++;
    }
    return tensor_permute(b, tensor, order, tensor->shape.rank);
}

/* With a dimension at `place` that repeats it, or with the size there spelled otherwise. */
static Tensor *with_batch_size(Builder *b, const Tensor *tensor, int place, Sym size, bool adds)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    domain_add_range(b, &domain, tensor->shape, 0, place, at);
    Sym index = domain_add(b, &domain, size);
    if (!adds)
        at[place] = index;
    domain_add_range(b, &domain, tensor->shape, place + !adds, tensor->shape.rank, at);
    return tensor_view(b, tensor, domain_shape(b, &domain), at);
}

Tensor *with_batch_level(Builder *b, const Tensor *tensor, const Transform *vmap, int axis)
{
    if (tensor->batch_levels & level_bit(vmap->level))
        fail(b, "the tensor has a batch of level %d already", vmap->level);
    int place = batch_place(tensor, vmap);
    Tensor *result = with_moved_axis(b, tensor, tensor->shape.rank - example_rank(tensor) + axis, place);
    require_equal(b, result->shape.sizes[place], vmap->size, "the size of the mapped dimension and the batch");
    if (result->shape.sizes[place] != vmap->size)
        result = with_batch_size(b, result, place, vmap->size, false);
    result->batch_levels |= level_bit(vmap->level);
    return result;
}

Tensor *without_batch_level(Builder *b, const Tensor *tensor, const Transform *vmap, int axis)
{
    int place = batch_place(tensor, vmap);
    uint64_t others = tensor->batch_levels & ~level_bit(vmap->level);
    if (others == tensor->batch_levels)
        tensor = with_batch_size(b, tensor, place, vmap->size, true);
    Tensor *result = with_moved_axis(b, tensor, place, __builtin_popcountll(others) + axis);
    result->batch_levels = others;
    return result;
}

/* ---- One level of one node ---- */

typedef struct {
    Tensor *batch, *example;
    Tensor *memory; /* the batch as real numbers, without a lazy negation */
    Value whole, placeholder;
    Storage *storage; /* the example's at the start */
} Operand;

typedef struct {
    Decomposer *decomposer;
    Builder *b;
    const SourceNode *node;
    NodeRunner run;
    const Transform *vmap;
    Datum arguments;
    LIST(Operand) operands;
    Region *region;
    bool batches_results;
    ValueList values; /* of the results that are new */
    int next;         /* of those, or of the operands */
    Sym counter;
} Mapping;

typedef Datum (*Visitor)(Mapping *mapping, Datum leaf);

static Datum each_leaf(Mapping *mapping, Datum datum, Visitor visit)
{
    if (datum.kind != DATUM_LIST)
        return visit(mapping, datum);
    Datum *items = NEW_ARRAY(mapping->b->arena, Datum, datum.count);
    for (int k = 0; k < datum.count; k++)
        items[k] = with_keyword(datum.items[k].keyword, each_leaf(mapping, datum.items[k], visit));
    datum.items = items;
    return datum;
}

static bool is_mapped(const Mapping *mapping, Datum datum)
{
    return datum.kind == DATUM_TENSOR && (datum.tensor->batch_levels & level_bit(mapping->vmap->level));
}

static Datum read_operand(Mapping *mapping, Datum datum)
{
    if (!is_mapped(mapping, datum))
        return datum;
    Builder *b = mapping->b;
    Tensor *memory = datum_is_complex(datum) ? view_as_pairs(b, datum.tensor) : tensor_alias(b, datum.tensor);
    memory->is_negated = false;
    PUSH(b->arena, mapping->operands, (Operand){datum.tensor, .memory = memory, .whole = tensor_read(b, memory)});
    return datum;
}

static Datum as_placeholder(Mapping *mapping, Datum datum)
{
    if (!is_mapped(mapping, datum))
        return datum;
    Builder *b = mapping->b;
    Operand *operand = &mapping->operands.items[mapping->next++];
    const Tensor *batch = operand->batch;
    Shape shape = {operand->whole->shape.rank - 1, operand->whole->shape.sizes + 1};
    operand->placeholder = ir_carried(b, &(Node){.dtype = operand->whole->dtype, .shape = shape}, 0);
    const Sym *strides = batch->strides ? batch->strides + 1 : NULL;
    operand->storage = tensor_create_as(b, operand->placeholder, batch->dtype, strides)->storage;
    operand->storage->has_name = true;
    Tensor *example = datum.tensor = operand->example = tensor_alias(b, batch);
    example->storage = operand->storage;
    example->shape = (Shape){batch->shape.rank - 1, batch->shape.sizes + 1};
    example->coordinates = NULL;
    example->strides = strides;
    example->overshoot = NULL;
    example->batch_levels &= ~level_bit(mapping->vmap->level);
    return datum;
}

static const Operand *viewed_operand(const Mapping *mapping, const Tensor *tensor)
{
    FOR_EACH (operand, mapping->operands)
        if (operand->storage == tensor->storage || operand->example == tensor)
            return operand;
    return NULL;
}

static bool is_new(const Mapping *mapping, Datum datum)
{
    if (datum.kind == DATUM_REAL)
        return datum.symbolic;
    return datum.kind == DATUM_TENSOR && datum.tensor->storage->block == mapping->region->block &&
           !viewed_operand(mapping, datum.tensor);
}

static Datum read_result(Mapping *mapping, Datum datum)
{
    if (!is_new(mapping, datum))
        return datum;
    Datum readable = datum; /* it is refused only once a node reads it */
    if (datum.kind == DATUM_TENSOR && datum.tensor->unreadable) {
        readable.tensor = tensor_alias(mapping->b, datum.tensor);
        readable.tensor->unreadable = NULL;
    }
    PUSH(mapping->b->arena, mapping->values, datum_value(mapping->b, readable));
    return datum;
}

static const Sym *under_batch(Builder *b, Sym stride, const Tensor *example)
{
    Sym *strides = NEW_ARRAY(b->arena, Sym, example->shape.rank + 1);
    const Sym *inner = tensor_strides(b, example);
    for (int d = 0; d <= example->shape.rank; d++)
        strides[d] = d ? inner[d - 1] : stride;
    return strides;
}

/* The same view of each example. */
static Tensor *batched_view(const Mapping *mapping, const Operand *operand, const Tensor *example)
{
    Builder *b = mapping->b;
    if (example->storage != operand->storage)
        fail(b, "gives a batched tensor other memory, which is not supported inside vmap");
    Domain domain = {0};
    Sym at[MAXIMUM_RANK + 1] = {domain_add(b, &domain, mapping->vmap->size)}, inner[MAXIMUM_RANK];
    domain_add_range(b, &domain, example->shape, 0, example->shape.rank, inner);
    memcpy((void *)(at + 1), (const void *)storage_coordinates(b, example, inner),
           (size_t)operand->placeholder->shape.rank * sizeof *at);
    Tensor *view = tensor_alias(b, example);
    view->storage = operand->batch->storage;
    view->shape = domain_shape(b, &domain);
    view->coordinates = storage_coordinates(b, operand->memory, at);
    Sym stride = tensor_strides(b, operand->memory)[0];
    view->strides = under_batch(b, dtype_is_complex(view->dtype) ? sym_divide_int(stride, 2) : stride, example);
    view->batch_levels |= level_bit(mapping->vmap->level);
    return view;
}

static Datum as_result(Mapping *mapping, Datum datum)
{
    Builder *b = mapping->b;
    const Tensor *example = datum.kind == DATUM_TENSOR ? datum.tensor : NULL;
    const Operand *operand = example ? viewed_operand(mapping, example) : NULL;
    if (operand) {
        datum.tensor = batched_view(mapping, operand, example);
        if (example == operand->example && example->coordinates)
            tensor_replace(b, operand->batch, datum.tensor);
        return example == operand->example ? of_tensor(b, operand->batch) : datum;
    }
    if (!is_new(mapping, datum))
        return datum;
    Value value = mapping->values.items[mapping->next++];
    if (!example)
        return (Datum){DATUM_REAL, .symbolic = value};
    const Sym *strides = example->strides;
    if (strides && mapping->batches_results)
        strides = under_batch(b, shape_elements(b->table, example->shape), example);
    Tensor *whole = datum.tensor = tensor_create_as(b, value, example->dtype, strides);
    whole->doubt = example->doubt;
    whole->unreadable = example->unreadable;
    whole->batch_levels = example->batch_levels | (mapping->batches_results ? level_bit(mapping->vmap->level) : 0);
    whole->storage->duplicated_by = example->storage->link ? "an op that may copy inside vmap" : NULL;
    return datum;
}

/* ---- As a loop ---- */

static Datum as_row(Mapping *mapping, Datum datum)
{
    if (is_mapped(mapping, datum)) {
        datum.tensor = tensor_select(mapping->b, datum.tensor, 0, mapping->counter);
        datum.tensor->batch_levels &= ~level_bit(mapping->vmap->level);
    }
    return datum;
}

typedef LIST(Datum) DatumList;

/* The parts of `result` at whose place the trial had a new value. */
static void collect_new(const Mapping *mapping, Datum trial, Datum result, DatumList *list)
{
    for (int k = 0; trial.kind == DATUM_LIST && k < trial.count; k++)
        collect_new(mapping, trial.items[k], result.items[k], list);
    if (is_new(mapping, trial))
        PUSH(mapping->b->arena, *list, result);
}

typedef struct {
    Mapping *mapping;
    Datum trial;
} Examples;

static Datum run_example(const Loop *loop, Sym counter, const Datum *carried)
{
    (void)carried;
    const Examples *examples = loop->context;
    Mapping *mapping = examples->mapping;
    mapping->counter = counter;
    Datum arguments = each_leaf(mapping, mapping->arguments, as_row);
    DatumList results = {0};
    collect_new(mapping, examples->trial, run_batched(mapping->decomposer, mapping->node, arguments, mapping->run),
                &results);
    return of_list(mapping->b, results.items, results.count);
}

static void run_in_turn(Mapping *mapping, Datum trial)
{
    Loop loop = {mapping->vmap->size, .body = run_example, .context = &(Examples){mapping, trial}};
    Datum stacks = run_loop(mapping->b, &loop);
    for (int k = 0; k < stacks.count; k++)
        mapping->values.items[k] = datum_value(mapping->b, stacks.items[k]);
}

/* ---- At once ---- */

static void run_at_once(Mapping *mapping, Batching *batching)
{
    Builder *b = mapping->b;
    batching_build(batching, mapping->region->block);
    FOR_EACH (value, mapping->values)
        *value = mapping->batches_results ? for_all_examples(batching, *value) : for_any_example(batching, *value);
    FOR_EACH (write, mapping->region->writes)
        storage_update(b, write->storage, for_any_example(batching, write->after));
    FOR_EACH (operand, mapping->operands)
        if (operand->storage->value != operand->placeholder)
            tensor_write(b, operand->memory, for_all_examples(batching, operand->storage->value));
}

static Datum check_number(Mapping *mapping, Datum datum)
{
    bool is_data = datum.kind == DATUM_REAL ? datum.symbolic != NULL
                                            : datum_is_integer(datum) && is_local(mapping->region, NULL, datum.integer);
    if (is_data)
        fail(mapping->b, "reads a number from a tensor that differs between the examples of a vmap");
    return datum;
}

static Datum map_level(Mapping *mapping)
{
    Builder *b = mapping->b;
    each_leaf(mapping, mapping->arguments, read_operand);
    int first_id = b->graph->node_count;
    mapping->region = open_region(b);
    Datum example = each_leaf(mapping, mapping->arguments, as_placeholder);
    Datum trial = run_batched(mapping->decomposer, mapping->node, example, mapping->run);
    each_leaf(mapping, trial, read_result);
    leave_region(b, mapping->region);

    Batching *batching = batching_create(b, mapping->vmap->size, first_id);
    FOR_EACH (operand, mapping->operands)
        batching_bind(batching, operand->placeholder, operand->whole);
    bool at_once = batching_analyse(batching, mapping->region->block), draws = false;
    FOR_EACH (write, mapping->region->writes) {
        draws |= write->storage == mapping->decomposer->generator;
        if (write->storage != mapping->decomposer->generator && differs_by_example(batching, write->after))
            fail(b, "writes a value that differs between the examples of a vmap to a tensor that they share");
    }
    if (draws && !at_once && !mapping->vmap->draws_apart)
        fail(b, "cannot give each example of a vmap the same random numbers; use randomness='different'");
    at_once &= !(draws && mapping->vmap->draws_apart);
    mapping->batches_results = mapping->operands.count || !at_once;
    if (mapping->batches_results)
        each_leaf(mapping, trial, check_number);
    if (at_once)
        run_at_once(mapping, batching);
    else
        run_in_turn(mapping, trial);
    mapping->next = 0;
    return each_leaf(mapping, trial, as_result);
}

/* Also turns the words that name batched tensors into those. */
static uint64_t find_levels(Decomposer *decomposer, Datum *datum)
{
    Datum named;
    if (datum->kind == DATUM_WORD && find_name(decomposer, datum->text, &named) && find_levels(decomposer, &named))
        *datum = with_keyword(datum->keyword, named);
    if (datum->kind != DATUM_LIST)
        return datum->kind == DATUM_TENSOR ? datum->tensor->batch_levels : 0;
    Datum *items = COPY_ARRAY(decomposer->b->arena, Datum, datum->items, datum->count);
    uint64_t levels = 0;
    for (int k = 0; k < datum->count; k++)
        levels |= find_levels(decomposer, &items[k]);
    datum->items = items;
    return levels;
}

/* The calls that open, close, enter and leave levels see the batch as it is. */
static bool changes_levels(const SourceNode *node)
{
    return after_prefix(node->target, "functorch.") && !strstr(node->target, "_make_dual") &&
           !strstr(node->target, "_unpack_dual");
}

Datum run_batched(Decomposer *decomposer, const SourceNode *node, Datum arguments, NodeRunner run)
{
    if (!decomposer->transform || changes_levels(node))
        return run(decomposer, node, arguments);
    /* At a kink a derivative depends on the node's op, so two ops may not share a primitive until the marks go. */
    if (decomposer->marks.count && !decomposer->mapped_levels)
        decomposer->b->known = (KnownNodes){0};
    uint64_t levels = find_levels(decomposer, &arguments), outer = decomposer->mapped_levels;
    if (levels & outer)
        fail(decomposer->b, "a nested graph inside vmap must take batched tensors as its operands");
    const Transform *lowest = NULL;
    for (const Transform *vmap = decomposer->transform; vmap; vmap = vmap->outer) {
        uint64_t bit = level_bit(vmap->level);
        if (vmap->size && ((levels & bit) || (vmap->draws_apart && !(outer & bit))))
            lowest = vmap;
    }
    if (levels && (!lowest || (levels & (level_bit(lowest->level) - 1))))
        fail(decomposer->b, "takes a batched tensor that has escaped from its vmap");
    if (!lowest)
        return run(decomposer, node, arguments);
    decomposer->mapped_levels |= level_bit(lowest->level);
    Datum result = map_level(&(Mapping){decomposer, decomposer->b, node, run, lowest, arguments});
    decomposer->mapped_levels = outer;
    return result;
}
