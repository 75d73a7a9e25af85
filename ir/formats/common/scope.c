#include "ir/formats/common/scope.h"

const Binding *scope_bind(Scope *scope, const char *name, int line)
{
    void **slot = map_slot_string(scope->arena, &scope->names, name);
    Binding *hidden = *slot;
    if (hidden && hidden->depth == scope->depth)
        return hidden;
    Binding *binding = NEW(scope->arena, Binding);
    *binding = (Binding){scope->depth, line, slot, hidden, scope->latest};
    *slot = scope->latest = binding;
    return NULL;
}

bool scope_has(const Scope *scope, const char *name)
{
    return map_find_string(&scope->names, name);
}

void scope_enter(Scope *scope)
{
    scope->depth++;
}

void scope_leave(Scope *scope)
{
    for (; scope->latest && scope->latest->depth == scope->depth; scope->latest = scope->latest->previous)
        *scope->latest->slot = scope->latest->hidden;
    scope->depth--;
}
