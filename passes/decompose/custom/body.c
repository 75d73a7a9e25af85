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
            define_name(decomposer, parameter->name, of_tensor(b, tensor_alias(b, datum.tensor)));
        else if (parameter->kind == TAKES_TENSOR)
            define_name(decomposer, parameter->name, fresh(b, datum_as(b, datum, parameter->type.dtype)));
    }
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
    Datum outputs = unaliased(b, run_graph(decomposer, &op->body->graph)); /* as PyTorch demands of a custom op */
    apply_updates(decomposer, op->body);
    decomposer->custom_call = call->outer;
    decomposer->facts = facts;
    decomposer->scope = scope;
    return outputs;
}
