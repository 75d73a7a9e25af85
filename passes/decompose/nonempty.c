/* A size whose range admits 0 may be kept from it by a guard that an op needs, as `view(n, -1)` does. Proofs know only
 * ranges, so the next translation writes that size as a symbol whose range starts at 1, which gives simpler indices. */
#include "passes/decompose/decomposer.h"

static const Guard *guard_against_zero(const Graph *graph, Sym symbol)
{
    Sym zero = sym_constant(graph->table, 0);
    FOR_EACH (guard, graph->guards)
        if (sym_is(sym_substitute(guard->condition, &symbol, &zero, 1), 0))
            return guard;
    return NULL;
}

static bool is_argument(const Graph *graph, Sym symbol)
{
    FOR_EACH (input, graph->inputs)
        if (input->scalar && sym_depends_on(input->scalar, symbol))
            return true;
    return false;
}

bool find_nonempty_sizes(const Graph *graph, NonemptySizes *sizes)
{
    Arena *arena = graph->arena;
    if (sizes->symbols.count)
        return false;
    FOR_EACH (item, graph->symbols) {
        Sym symbol = *item, one = sym_constant(graph->table, 1);
        bool may_be_empty = symbol->range.minimum == 0 && symbol->range.maximum > 0 && !is_argument(graph, symbol);
        const Guard *guard = may_be_empty ? guard_against_zero(graph, symbol) : NULL;
        if (!guard)
            continue;
        Symbol positive = {symbol->symbol->name,
                           {1, symbol->range.maximum},
                           sym_typical(symbol),
                           .definition = sym_maximum(symbol, one)};
        PUSH(arena, sizes->symbols, symbol);
        PUSH(arena, sizes->replacements, sym_symbol(graph->table, positive));
        PUSH(arena, sizes->guards, (Guard){sym_less_equal(one, symbol), guard->text});
    }
    return sizes->symbols.count;
}

void assume_nonempty_sizes(Decomposer *decomposer)
{
    const NonemptySizes *sizes = &decomposer->nonempty;
    const ShapeFacts facts = decomposer->facts, own = {sizes->symbols, sizes->replacements};
    Builder *b = decomposer->b;
    decomposer->facts = (ShapeFacts){0};
    for (int k = 0; k < facts.symbols.count; k++) {
        PUSH(b->arena, decomposer->facts.symbols, facts.symbols.items[k]);
        PUSH(b->arena, decomposer->facts.replacements, apply_shape_facts(&own, facts.replacements.items[k]));
    }
    for (int k = 0; k < own.symbols.count; k++) {
        PUSH(b->arena, decomposer->facts.symbols, own.symbols.items[k]);
        PUSH(b->arena, decomposer->facts.replacements, own.replacements.items[k]);
        PUSH(b->arena, b->graph->symbols, own.replacements.items[k]);
        ir_guard(b, sizes->guards.items[k]);
    }
}
