/* 1 + erf(x) has no use for erf's relative accuracy near 0, which is half its cost. */
#include "codegen/cpu/rules.h"

bool pass_erf(Unit *unit)
{
    if (!graph_has_op(unit->graph, OP_ERF))
        return true;
    ValueList nodes = graph_nodes(unit->graph);
    FOR_EACH (item, nodes) {
        Value sum = *item;
        for (int k = 0; k < 2 && sum->op == OP_ADD && sum->dtype == DTYPE_F32; k++) {
            Value term = sum->operands.items[k], one = sum->operands.items[1 - k];
            if (term->op != OP_ERF || one->op != OP_CONSTANT || one->constant.real != 1)
                continue;
            sum->op = OP_ONE_PLUS_ERF;
            sum->operands = term->operands;
        }
    }
    graph_remove_dead(unit->graph);
    return true;
}
