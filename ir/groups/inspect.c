/* Prints and verifies a graph's roots and groups. */
#include "ir/groups/groups.h"

static void remark_on(Text *text, Value node, const void *context)
{
    const Partition *p = context;
    const Placement *placement = placement_of(p, node);
    if (!placement->is_root)
        return;
    const Group *group = placement->group;
    text_format(text, "  # root%s%s", placement->frozen ? " at load" : "", placement->fold ? ", a short loop" : "");
    if (!group)
        return;
    text_format(text, " in group %d at [", group->time);
    for (int d = 0; d < root_domain(p, node).rank; d++)
        text_format(text, "%s%s", d ? ", " : "", sym_string(placement->place[d]));
    text_append(text, "]");
    if (placement->valid)
        text_format(text, " if %s", sym_string(placement->valid));
    if (group->members.items[0] == node)
        text_format(text, ", apart since %s", group->boundary);
}

void partition_print(Text *text, const Partition *p)
{
    graph_print(text, p->graph, remark_on, p);
}

static const char *check_node(const Partition *p, Value node)
{
    const Placement *placement = placement_of(p, node);
    bool stays_in_tile = node->op == OP_SOFTMAX || (node->op == OP_MATMUL && node->matmul.chained);
    if (value_class(node) == CLASS_STRUCTURED && placement->is_root == stays_in_tile)
        return stays_in_tile ? "what stays in a tile kernel is a root" : "a reduction or a scatter is inlined";
    if (!p->run || !placement->is_root)
        return NULL;
    const Group *group = placement->group;
    if (!group || !placement->place)
        return "a root has no place";
    FOR_EACH (anchor, group->anchors) {
        const Group *maker = group->members.items[0] == node ? placement_of(p, anchor->node)->group : NULL;
        if (maker && maker->scope == group->scope && maker->time > group->time)
            return "a group reads what a later one makes";
    }
    return NULL;
}

bool partition_verify(const Partition *p, Diagnostics *diagnostics)
{
    ValueList nodes = graph_nodes(p->graph);
    FOR_EACH (node, nodes) {
        const char *rule = check_node(p, *node);
        if (rule)
            return report(diagnostics, STATUS_FAULT, (Location){0}, "invalid groups: node %d (%s): %s", (*node)->id,
                          op_table[(*node)->op].text, rule);
    }
    return true;
}
