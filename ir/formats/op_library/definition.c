#include "ir/formats/op_library/definition.h"

#include "ir/formats/common/spelling.h"

CustomOp *custom_op_add(CustomOps *ops, const char *name, CustomKind kind, Location location)
{
    Arena *arena = sym_table_arena(ops->table);
    const char *target = normal_target(arena, name), *next = target;
    int parts = 0;
    for (size_t length; (length = identifier_length(next)); next += next[0] == '.' && next[1]) {
        next += length;
        parts++;
    }
    if (*next || parts < 2 || parts > 3)
        return NULL;
    CustomOp op = {name, target, ops->definitions.count, kind, location, .runs_on = {true, true}};
    PUSH(arena, ops->definitions, COPY_ARRAY(arena, CustomOp, &op, 1));
    return LAST(ops->definitions);
}

CustomSignature *body_signature(const SourceModel *body)
{
    Arena *arena = sym_table_arena(body->table);
    CustomSignature *signature = NEW(arena, CustomSignature);
    signature->symbols = body->symbols;
    FOR_EACH (guard, body->guards)
        PUSH(arena, signature->guards, *guard);
    for (int k = 0; k <= body->inputs.count; k++) {
        FOR_EACH (constant, body->constants)
            if (constant->position == k)
                PUSH(arena, signature->parameters,
                     (CustomParameter){constant->name, TAKES_CONSTANT, .constant = &constant->value});
        if (k == body->inputs.count)
            break;
        const SourceInput *input = &body->inputs.items[k];
        PUSH(arena, signature->parameters,
             (CustomParameter){input->name,
                               input->scalar ? TAKES_INTEGER : TAKES_TENSOR,
                               {input->dtype, input->shape},
                               input->scalar});
    }
    return signature;
}

Map index_parameters(Arena *arena, const CustomSignature *signature)
{
    Map index = {0};
    for (int k = signature->parameters.count - 1; k >= 0; k--) /* the first of a name wins */
        *map_slot_string(arena, &index, signature->parameters.items[k].name) = &signature->parameters.items[k];
    return index;
}

bool apply_defaults(const CustomOp *op, CustomSignature *signature, Diagnostics *diagnostics)
{
    Map parameters = index_parameters(diagnostics->text.arena, signature);
    FOR_EACH (value, op->defaults) {
        CustomParameter *parameter = map_find_string(&parameters, value->keyword);
        if (!parameter)
            return refuse(diagnostics, op->location, "%s has a default for '%s', which is none of its inputs", op->name,
                          value->keyword);
        parameter->value = value;
    }
    return true;
}
