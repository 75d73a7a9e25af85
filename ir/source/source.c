#include "ir/source/source.h"

Sym apply_shape_facts(const ShapeFacts *facts, Sym size)
{
    if (!facts->symbols.count)
        return size;
    return sym_substitute(size, facts->symbols.items, facts->replacements.items, facts->symbols.count);
}

int64_t source_node_count(const SourceGraph *graph)
{
    int64_t count = graph->nodes.count;
    FOR_EACH (node, graph->nodes)
        FOR_EACH (region, (*node)->regions)
            count += source_node_count(region->graph);
    return count;
}
