/* Drops dead instructions, and numbers the others. */
#include "ir/kir/instruction.h"

static void mark(KirFunction *function, KirValueList *pending, KirValue value)
{
    if (value && !value->live) {
        value->live = true;
        PUSH(function->arena, *pending, value);
    }
}

static void mark_live(KirFunction *function)
{
    KirValueList pending = {0};
    FOR_EACH (effect, function->effects)
        mark(function, &pending, *effect);
    while (pending.count) {
        KirValue value = pending.items[--pending.count];
        mark(function, &pending, value->scope->owner);
        for (int i = 0; i < value->count; i++)
            mark(function, &pending, value->operands[i]);
        FOR_EACH (dependent, value->dependents)
            mark(function, &pending, *dependent);
    }
}

static void note_applied(KirFunction *function, const CustomOp *op)
{
    FOR_EACH (known, function->applied)
        if (*known == op)
            return;
    PUSH(function->arena, function->applied, op);
}

static void finish_scope(KirFunction *function, KirScope *scope)
{
    int kept = 0;
    FOR_EACH (item, scope->instructions) {
        KirValue value = *item;
        if (!value->live)
            continue;
        scope->instructions.items[kept++] = value;
        value->number = ++function->live_count;
        function->uses_stack |= value->kind == KIR_VARIABLE || value->space == SPACE_LOCAL;
        if (value->kind == KIR_LIBRARY && !function->library_call)
            function->library_call = value;
        if (value->applied)
            note_applied(function, value->applied);
        if (value->body)
            finish_scope(function, value->body);
        if (value->alternative)
            finish_scope(function, value->alternative);
    }
    scope->instructions.count = kept;
}

void kir_finish(KirFunction *function)
{
    REQUIRE(function->current == function->root && !function->live_count);
    mark_live(function);
    finish_scope(function, function->root);
}
