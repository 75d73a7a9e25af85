/* Where the graph meets its caller: inputs, weights, outputs, and the writes that outlive a run. */
#include "ir/source/weight_values.h"
#include "passes/decompose/decomposer.h"

/* The same elements under sizes that are equal, but spelled otherwise. */
static Value respell(Builder *b, Value x, Shape shape)
{
    Sym indices[MAXIMUM_RANK];
    shape_indices(shape, indices);
    return shape_equal(x->shape, shape) ? x : ir_view(b, x, shape, indices);
}

static uint64_t input_bit(int position)
{
    return UINT64_C(1) << (position < 63 ? position : 63);
}

static void define_input(Decomposer *decomposer, int position)
{
    Builder *b = decomposer->b;
    const SourceInput *input = &decomposer->model->inputs.items[position];
    Domain domain = {0};
    Value value = ir_input(b, input);
    for (int d = 0; d < value->shape.rank; d++)
        domain_add(b, &domain, apply_shape_facts(&decomposer->facts, value->shape.sizes[d]));
    value = respell(b, value, domain_shape(b, &domain));
    Datum datum = fresh_as(b, value, input->dtype);
    lay_out(decomposer, datum.tensor, input->layout);
    datum.tensor->doubt.inputs = input_bit(position);
    decomposer->input_storages[position] = datum.tensor->storage;
    PUSH(b->arena, decomposer->initial_inputs, value);
    if (input->scalar)
        datum = of_sym(b, apply_shape_facts(&decomposer->facts, input->scalar));
    define_name(decomposer, input->name, datum);
}

Tensor *weight_tensor(Decomposer *decomposer, const SourceWeight *weight, Map *tied)
{
    Builder *b = decomposer->b;
    int rank = weight->shape.rank;
    Sym *strides = NEW_ARRAY(b->arena, Sym, rank);
    for (int d = 0; d < rank; d++)
        strides[d] = ir_size(b, weight->strides[d]);
    void **slot = weight_tie_slot(b->arena, tied, weight);
    if (!*slot) {
        Tensor *tensor = tensor_create_as(b, ir_weight(b, weight), weight->dtype, strides);
        if (shape_equal((Shape){rank, strides}, (Shape){rank, dense_strides(b, weight->shape, NULL)}))
            tensor->strides = NULL;
        place_storage(b, tensor, ir_size(b, weight->storage_offset));
        tensor->storage->weight = weight;
        PUSH(b->arena, decomposer->weight_storages, tensor->storage);
        *slot = tensor;
    }
    return *slot;
}

void define_weight(Decomposer *decomposer, const SourceWeight *weight, Map *tied)
{
    Tensor *view = weight_in_host(decomposer, weight, tied);
    view = view ? view : tensor_alias(decomposer->b, weight_tensor(decomposer, weight, tied));
    define_name(decomposer, weight->name, of_tensor(decomposer->b, view));
}

void define_inputs_and_weights(Decomposer *decomposer)
{
    Builder *b = decomposer->b;
    const SourceModel *model = decomposer->model;
    FOR_EACH (symbol, model->symbols)
        define_name(decomposer, (*symbol)->symbol->name, of_sym(b, apply_shape_facts(&decomposer->facts, *symbol)));
    decomposer->input_storages = NEW_ARRAY(b->arena, Storage *, model->inputs.count);
    for (int i = 0; i < model->inputs.count; i++)
        define_input(decomposer, i);
    Map tied = {0};
    FOR_EACH (weight, model->weights)
        define_weight(decomposer, weight, &tied);
}

static void define_output(Decomposer *decomposer, Datum output, int *number)
{
    Builder *b = decomposer->b;
    if (output.kind == DATUM_LIST) {
        for (int i = 0; i < output.count; i++)
            define_output(decomposer, output.items[i], number);
        return;
    }
    StringList labels = decomposer->model->output_labels;
    const char *label = *number < labels.count && *labels.items[*number] ? labels.items[*number] : NULL;
    const char *name = arena_format(b->arena, "output_%d", (*number)++);
    if (output.kind == DATUM_TENSOR || output.kind == DATUM_COMPLEX || datum_is_number(output))
        PUSH(b->arena, b->graph->outputs, (GraphOutput){name, datum_value(b, output), label, datum_is_complex(output)});
    else if (output.kind != DATUM_NONE)
        refuse(b->diagnostics, decomposer->model->graph.outputs_location, "%s is %s, not a tensor or a number", name,
               datum_string(b->arena, output));
}

/* All the new values are read before any is written, since one may be another's target. */
void apply_updates(Decomposer *decomposer, const SourceModel *model)
{
    Builder *b = decomposer->b;
    ValueList values = {0};
    FOR_EACH (update, model->updates) {
        Datum target = lookup_name(decomposer, update->target);
        if (target.kind != DATUM_TENSOR)
            fail(b, "'%s' is updated, but it is not a tensor", target.name);
        PUSH(b->arena, values, datum_as(b, lookup_name(decomposer, update->value), target.tensor->dtype));
    }
    for (int i = 0; i < values.count; i++)
        tensor_write(b, lookup_name(decomposer, model->updates.items[i].target).tensor, values.items[i]);
}

/* The caller reads the storage as it is. */
static Value final_value(Builder *b, Storage *storage)
{
    return tensor_read(b, &(Tensor){storage, storage->value->dtype, storage->value->shape});
}

/* As in GraphInput. Whatever aliases the example also aliases a tensor that keeps its order and has no further gaps. */
static const int *pinned_order(Builder *b, const Tensor *example)
{
    Shape shape = example->shape;
    const Sym *strides = tensor_strides(b, example);
    int *order = NEW_ARRAY(b->arena, int, shape.rank);
    if (shape_dense_order(shape, strides, order))
        return order;
    order_like(b, shape, &example, 1, order);
    Sym extent = ir_size(b, 1);
    for (int place = shape.rank - 1; place >= 0; place--) {
        int d = order[place];
        order[place] = strides[d] == extent ? d : ~d;
        if (!sym_is(strides[d], 0) && !sym_is(shape.sizes[d], 1))
            extent = sym_multiply(strides[d], shape.sizes[d]);
    }
    return order;
}

static void pin_inputs(Decomposer *decomposer)
{
    Builder *b = decomposer->b;
    for (int i = 0; i < decomposer->initial_inputs.count; i++) {
        Tensor example = {.shape = decomposer->initial_inputs.items[i]->shape,
                          .strides = decomposer->input_storages[i]->strides};
        if ((decomposer->pinned_inputs & input_bit(i)) && example.shape.rank && !shape_is_empty(example.shape))
            b->graph->inputs.items[i].order = pinned_order(b, &example);
    }
}

static void record_writes(Decomposer *decomposer)
{
    Builder *b = decomposer->b;
    for (int i = 0; i < decomposer->initial_inputs.count; i++) {
        GraphInput *input = &b->graph->inputs.items[i];
        Value last = final_value(b, decomposer->input_storages[i]);
        if (last != decomposer->initial_inputs.items[i])
            input->update = respell(b, last, input->value->shape);
    }
    for (int i = 0; i < decomposer->weight_storages.count; i++) {
        GraphWeight *weight = &b->graph->weights.items[i];
        Value last = final_value(b, decomposer->weight_storages.items[i]);
        const Sym *strides = decomposer->weight_storages.items[i]->strides;
        if (last == weight->value)
            continue;
        weight->update = last;
        if (strides && !shape_is_empty(last->shape) && may_overlap(b, last->shape, strides)) {
            refuse(b->diagnostics, weight->source->location, "the graph writes '%s', whose elements share memory",
                   weight->source->key);
            explain(b->diagnostics, "hint: clone it before exporting");
        }
    }
}

void define_results(Decomposer *decomposer, Datum outputs)
{
    Graph *graph = decomposer->b->graph;
    int count = 0, labelled = decomposer->model->output_labels.count;
    define_output(decomposer, outputs, &count);
    if (labelled && labelled != count)
        refuse(decomposer->b->diagnostics, decomposer->model->graph.outputs_location,
               "there are %d outputs and %d output_labels", count, labelled);
    apply_updates(decomposer, decomposer->model);
    record_writes(decomposer);
    pin_inputs(decomposer);
    graph_remove_dead(graph);
    graph_remove_unused_weights(graph);
}
