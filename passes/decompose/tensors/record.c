/* Holds each node to what PyTorch recorded of it. Types and shapes must agree. Strides are taken from the record,
 * since PyTorch chooses them op by op, and they decide which later ops alias. */
#include "passes/decompose/decomposer.h"

#include <string.h>

/* ---- The default float type ---- */

static bool mentions_type(const Datum *items, int count, DType dtype)
{
    bool found = false;
    for (const Datum *item = items; item < items + count; item++)
        found |= item->kind == DATUM_LIST     ? mentions_type(item->items, item->count, dtype)
                 : item->kind == DATUM_TENSOR ? dtype_part(item->tensor->dtype) == dtype
                                              : item->kind == DATUM_DTYPE && dtype_part(item->dtype) == dtype;
    return found;
}

const SourceType *recorded_float(const Builder *b)
{
    const SourceType *type = b->origin && b->origin->results.count ? b->origin->results.items[0] : NULL;
    return type && dtype_is_float(type->dtype) ? type : NULL;
}

/* A float result whose type no argument explains shows what the default was. */
DType default_float(Builder *b)
{
    Decomposer *decomposer = decomposer_of(b);
    DefaultFloat *state = &decomposer->default_float;
    const SourceType *type = recorded_float(b);
    const Call *call = &decomposer->blamed;
    if (type && call->schema && !mentions_type(call->arguments, call->count, type->dtype)) {
        state->misled |= state->guessed && !state->shown && type->dtype != state->dtype;
        state->first_shown = state->shown ? state->first_shown : type->dtype;
        state->shown = true;
        state->dtype = type->dtype;
    }
    state->guessed = true;
    return state->dtype;
}

/* ---- Types and shapes ---- */

/* PyTorch simplifies its record for sizes that are 2 or more, and that meet the guards. */
static bool typical_sizes_were_traced(const Decomposer *decomposer)
{
    bool traced = true;
    FOR_EACH (symbol, decomposer->model->symbols)
        traced &= sym_typical(*symbol) >= 2;
    FOR_EACH (size, decomposer->facts.replacements)
        traced &= sym_typical(*size) >= 2;
    FOR_EACH (guard, decomposer->b->graph->guards)
        traced &= sym_typical(guard->condition) != 0;
    return traced;
}

/* Equal sizes may be spelled so differently that no proof is found, so a difference needs an example. */
static bool differ(const Decomposer *decomposer, Sym ours, Sym recorded)
{
    return ours != recorded && !ours->late && !recorded->late && sym_typical(ours) != sym_typical(recorded) &&
           typical_sizes_were_traced(decomposer);
}

static bool has_shape(const Decomposer *decomposer, Shape shape, const SourceType *type)
{
    bool agrees = shape.rank == type->shape.rank;
    for (int d = 0; agrees && d < shape.rank; d++)
        agrees = !type->shape.sizes[d] ||
                 !differ(decomposer, shape.sizes[d], apply_shape_facts(&decomposer->facts, type->shape.sizes[d]));
    return agrees;
}

/* The record of a batched tensor is one example's. */
static bool has_type(const Decomposer *decomposer, Datum result, const SourceType *type)
{
    if (result.kind != DATUM_TENSOR || result.tensor->dtype != type->dtype)
        return false;
    int batch_rank = __builtin_popcountll(result.tensor->batch_levels);
    Shape shape = result.tensor->shape;
    return has_shape(decomposer, batch_rank ? (Shape){shape.rank - batch_rank, shape.sizes + batch_rank} : shape, type);
}

static const char *difference(const Decomposer *decomposer, Datum result, const SourceType *type)
{
    Arena *arena = decomposer->b->arena;
    return arena_format(arena, "gives %s, but the recorded type is %s", datum_string(arena, result),
                        type_string(arena, type->dtype, type->shape));
}

/* Nothing but the record says what a user's op gives, so its definition is held to it at every size. */
static void check_definition(Decomposer *decomposer, Datum result, const SourceType *type)
{
    Builder *b = decomposer->b;
    Sym equal = ir_size(b, has_type(decomposer, result, type));
    for (int d = 0; !sym_is(equal, 0) && d < type->shape.rank; d++)
        if (type->shape.sizes[d])
            equal = sym_and(equal, sym_equal(result.tensor->shape.sizes[d],
                                             apply_shape_facts(&decomposer->facts, type->shape.sizes[d])));
    ir_require(b, equal, "its definition %s", difference(decomposer, result, type));
}

/* NULL unless the record gives every size, and one of them is 0. */
static Value recorded_nothing(Decomposer *decomposer, const SourceType *type)
{
    Domain domain = {0};
    for (int d = 0; d < type->shape.rank; d++) {
        if (!type->shape.sizes[d])
            return NULL;
        domain_add(decomposer->b, &domain, apply_shape_facts(&decomposer->facts, type->shape.sizes[d]));
    }
    Shape shape = domain_shape(decomposer->b, &domain);
    return shape_is_empty(shape) ? zeros_of(decomposer->b, type->dtype, shape) : NULL;
}

/* What an op saves for its gradient depends on the device and on the kernel that PyTorch chose: statistics may stay in
 * f32, and a buffer may be left empty or filled. Any other difference is refused once the value is read. */
static void settle_saved_value(Decomposer *decomposer, Datum result, const SourceType *type)
{
    Builder *b = decomposer->b;
    Tensor *tensor = result.tensor;
    Value value = recorded_nothing(decomposer, type);
    if (!value && tensor->on_cuda && has_shape(decomposer, tensor->on_cuda->shape, type))
        *tensor = *tensor_create(b, tensor->on_cuda, NULL);
    if (!value && dtype_is_float(tensor->dtype) && dtype_is_float(type->dtype) &&
        has_shape(decomposer, tensor->shape, type)) {
        value = tensor_read(b, tensor);
        value = ir_cast(b, value->op == OP_CAST && dtype_is_half(value->dtype) ? value->operands.items[0] : value,
                        type->dtype);
    }
    if (value)
        *tensor = *tensor_create(b, value, NULL);
    else
        tensor->unreadable = arena_format(b->arena, "reads a result of '%s', which %s", source_node_name(b->origin),
                                          difference(decomposer, result, type));
}

/* To the tracer `keep[:2]` has two boxes, and later nodes may hold that number as a constant. */
static void require_traced_boxes(Decomposer *decomposer, Shape shape, Shape recorded)
{
    for (int d = 0; d < recorded.rank; d++) {
        Sym ours = shape.sizes[shape.rank - recorded.rank + d];
        FOR_EACH (count, decomposer->kept_boxes)
            if (recorded.sizes[d] && sym_depends_on(ours, *count))
                ir_require(decomposer->b, sym_equal(ours, apply_shape_facts(&decomposer->facts, recorded.sizes[d])),
                           "nms kept too few boxes for the size %s, which it was traced with; fxc.export traces it "
                           "for any number",
                           sym_string(recorded.sizes[d]));
    }
}

static bool is_later_result(const SourceNode *node, int position)
{
    const Argument *index = node->arguments.count == 2 ? &node->arguments.items[1] : NULL;
    return position ||
           (!strcmp(node->target, "operator.getitem") && index && index->kind == ARGUMENT_INTEGER && index->integer);
}

static void check_type(Decomposer *decomposer, const SourceNode *node, int position, Datum result)
{
    const SourceType *type = node->results.items[position];
    if (has_definition(decomposer->table->custom, node->target))
        check_definition(decomposer, result, type);
    else if (has_type(decomposer, result, type))
        require_traced_boxes(decomposer, result.tensor->shape, type->shape);
    else if (is_later_result(node, position) && result.kind == DATUM_TENSOR && !result.tensor->storage->has_name)
        settle_saved_value(decomposer, result, type);
    else
        fail(decomposer->b, "it %s", difference(decomposer, result, type));
}

/* ---- Layouts ---- */

/* NULL if one of them depends on data. */
static const Sym *layout_strides(Decomposer *decomposer, SourceLayout layout, Shape shape)
{
    Builder *b = decomposer->b;
    if (!layout.strides)
        return dense_strides(b, shape, layout.order);
    Sym *strides = NEW_ARRAY(b->arena, Sym, shape.rank);
    for (int d = 0; d < shape.rank; d++) {
        if (!layout.strides[d] && !sym_is(shape.sizes[d], 1))
            return NULL;
        strides[d] = layout.strides[d] ? apply_shape_facts(&decomposer->facts, layout.strides[d]) : ir_size(b, 1);
    }
    return strides;
}

bool tensor_has_layout(Decomposer *decomposer, const Tensor *tensor, SourceLayout layout)
{
    const Sym *strides = layout_strides(decomposer, layout, tensor->shape);
    return strides && tensor_has_strides(decomposer->b, tensor, strides);
}

void lay_out(Decomposer *decomposer, Tensor *tensor, SourceLayout layout)
{
    Builder *b = decomposer->b;
    const Sym *strides = layout_strides(decomposer, layout, tensor->shape);
    if (!strides) {
        tensor->doubt.sizes = ir_size(b, 1);
        return;
    }
    bool is_contiguous = !layout.strides && (!layout.order || order_is_identity(layout.order, tensor->shape.rank));
    Sym offset = layout.offset ? apply_shape_facts(&decomposer->facts, layout.offset) : ir_size(b, 0);
    if (tensor->coordinates && !(tensor_has_strides(b, tensor, strides) && tensor_offset(b, tensor) == offset)) {
        Doubt doubt = tensor->doubt;
        *tensor = *tensor_create_as(b, tensor_read(b, tensor), tensor->dtype, NULL);
        tensor->doubt = doubt;
    }
    tensor->strides = is_contiguous ? NULL : strides;
    if (!tensor->coordinates)
        place_storage(b, tensor, offset);
}

/* A view's strides follow from its operand's, except those of dimensions of size 1. If they differ all the same,
 * PyTorch may have made a copy. */
static void check_view(Decomposer *decomposer, Tensor *tensor, SourceLayout layout)
{
    Builder *b = decomposer->b;
    const Sym *recorded = layout_strides(decomposer, layout, tensor->shape);
    if (!recorded || layout_is_unknown(tensor) || shape_is_empty(tensor->shape))
        return;
    Sym *strides = COPY_ARRAY(b->arena, Sym, tensor_strides(b, tensor), tensor->shape.rank);
    bool changed = false, differs = false;
    for (int d = 0; d < tensor->shape.rank; d++) {
        bool is_one = sym_is(tensor->shape.sizes[d], 1);
        if (is_one ? strides[d] == recorded[d] : !differ(decomposer, strides[d], recorded[d]))
            continue;
        strides[d] = recorded[d];
        changed = true;
        differs |= sym_typical(tensor->shape.sizes[d]) > 1;
    }
    if (changed)
        tensor->strides = strides;
    if (differs)
        tensor_doubt_aliasing(b, tensor);
}

void hold_to_record(Decomposer *decomposer, const SourceNode *node, Datum result)
{
    if (!node->results.count)
        return;
    const Datum *items = result.kind == DATUM_LIST ? result.items : &result;
    if (node->results.count != (result.kind == DATUM_LIST ? result.count : 1))
        fail(decomposer->b, "it gives %s, but %d result%s recorded", datum_string(decomposer->b->arena, result),
             node->results.count, node->results.count == 1 ? " is" : "s are");
    for (int k = 0; k < node->results.count; k++) {
        const SourceType *type = node->results.items[k];
        if (!type)
            continue;
        check_type(decomposer, node, k, items[k]);
        if (layout_is_recorded(type->layout) && !items[k].tensor->unreadable && !items[k].tensor->batch_levels)
            (items[k].tensor->storage->has_name ? check_view : lay_out)(decomposer, items[k].tensor, type->layout);
    }
}
