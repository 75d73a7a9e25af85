/* The value names that a point in a graph can see. Start from `Scope scope = {arena}`. */
#ifndef FXC_IR_FORMATS_COMMON_SCOPE_H
#define FXC_IR_FORMATS_COMMON_SCOPE_H

#include <stdbool.h>

#include "lib/base/list.h"
#include "lib/base/map.h"

enum { MAXIMUM_GRAPH_DEPTH = 64 };

typedef struct Binding {
    int depth, line;
    void **slot;
    struct Binding *hidden, *previous;
} Binding;

typedef struct {
    Arena *arena;
    Map names;
    Binding *latest;
    int depth;
} Scope;

/* Returns the name's earlier binding in the same graph, if it has one; otherwise NULL. */
const Binding *scope_bind(Scope *scope, const char *name, int line);
bool scope_has(const Scope *scope, const char *name);

/* Around a nested graph. */
void scope_enter(Scope *scope);
void scope_leave(Scope *scope);

#endif
