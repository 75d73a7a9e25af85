#include <string.h>

#include "passes/decompose/custom/custom.h"

/* Every call shares a body's weights. They lie outside any branch or loop, and have the op's name before their keys. */
static void define_body_weights(Decomposer *decomposer, const CustomOp *op)
{
    Builder *b = decomposer->b;
    const char *prefix = op->target;
    for (int k = 0; k < op->number; k++)
        if (!strcmp(decomposer->table->custom->definitions.items[k]->target, op->target))
            prefix = arena_format(b->arena, "%s.%d", op->target, op->number);
    Block *block = b->block;
    b->block = b->graph->body;
    FOR_EACH (weight, op->body->weights) {
        SourceWeight *renamed = COPY_ARRAY(b->arena, SourceWeight, weight, 1);
        renamed->key = arena_format(b->arena, "%s.%s", prefix, weight->key);
        define_weight(decomposer, renamed, &decomposer->body_weights);
    }
    b->block = block;
}

static bool was_traced(const SourceModel *body)
{
    FOR_EACH (node, body->graph.nodes)
        FOR_EACH (type, (*node)->results)
            if (*type && layout_is_recorded((*type)->layout))
                return true;
    return false;
}

/* Tracing has dropped each `contiguous` that the body's example did not need. */
static Datum body_argument(Decomposer *decomposer, const SourceModel *body, const char *name, const Tensor *given)
{
    Builder *b = decomposer->b;
    Tensor *tensor = tensor_alias(b, given);
    FOR_EACH (input, body->inputs)
        if (!strcmp(input->name, name) && !tensor_has_layout(decomposer, tensor, input->layout) && was_traced(body))
            tensor->doubt.sizes = ir_size(b, 1);
    return of_tensor(b, tensor);
}

static void define_arguments(Decomposer *decomposer, const CustomOp *op, const Fit *fit)
{
    Builder *b = decomposer->b;
    FOR_EACH (symbol, op->body->symbols)
        define_name(decomposer, (*symbol)->symbol->name, of_sym(b, apply_shape_facts(&fit->sizes, *symbol)));
    for (int k = 0; k < op->actual->parameters.count; k++) {
        const CustomParameter *parameter = &op->actual->parameters.items[k];
        Datum datum = fit->bound[k];
        if (parameter->kind == TAKES_INTEGER)
            define_name(decomposer, parameter->name, of_sym(b, datum.integer));
        else if (parameter->kind == TAKES_TENSOR && datum.kind == DATUM_TENSOR)
            define_name(decomposer, parameter->name,
                        body_argument(decomposer, op->body, parameter->name, datum.tensor));
        else if (parameter->kind == TAKES_TENSOR)
            define_name(decomposer, parameter->name, fresh(b, datum_as(b, datum, parameter->type.dtype)));
    }
}

/* An op that writes an argument may return it, as ATen's in-place ops do, and export then has the later nodes use that
 * result. PyTorch demands that any other result of a custom op is a new tensor. `before` is what the arguments held. */
static Datum as_results(Builder *b, Datum outputs, const Fit *fit, const Value *before, int count)
{
    if (outputs.kind == DATUM_LIST) {
        Datum *items = NEW_ARRAY(b->arena, Datum, outputs.count);
        for (int k = 0; k < outputs.count; k++)
            items[k] = as_results(b, outputs.items[k], fit, before, count);
        return of_list(b, items, outputs.count);
    }
    for (int k = 0; outputs.kind == DATUM_TENSOR && k < count; k++) {
        const Storage *storage = outputs.tensor->storage;
        if (before[k] && fit->bound[k].tensor->storage == storage && storage->value != before[k])
            return outputs;
    }
    return unaliased(b, outputs);
}

Datum inline_op_body(Decomposer *decomposer, const CustomOp *op, const Fit *fit)
{
    Builder *b = decomposer->b;
    for (const CustomCall *call = decomposer->custom_call; call; call = call->outer)
        if (call->op == op)
            fail(b, "%s calls itself, and a body cannot be recursive", op->name);

    Scope *scope = decomposer->scope;
    ShapeFacts facts = decomposer->facts;
    CustomCall *call = COPY_ARRAY(b->arena, CustomCall, &((CustomCall){decomposer->custom_call, op, b->origin}), 1);
    decomposer->scope = NEW(b->arena, Scope);
    decomposer->facts = fit->sizes;
    define_arguments(decomposer, op, fit);
    define_body_weights(decomposer, op);
    decomposer->custom_call = call;
    int count = op->actual->parameters.count;
    Value *before = NEW_ARRAY(b->arena, Value, count);
    for (int k = 0; k < count; k++)
        before[k] = fit->bound[k].kind == DATUM_TENSOR ? fit->bound[k].tensor->storage->value : NULL;
    Datum outputs = as_results(b, run_graph(decomposer, &op->body->graph), fit, before, count);
    apply_updates(decomposer, op->body);
    decomposer->custom_call = call->outer;
    decomposer->facts = facts;
    decomposer->scope = scope;
    return outputs;
}
