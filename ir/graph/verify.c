/* Checks the rules that ops.def and graph.h state. */
#include "ir/graph/graph.h"

typedef struct {
    const Graph *graph;
    Diagnostics *diagnostics;
    Value *visible; /* by id */
} Verifier;

static bool same_type(Value a, Value b)
{
    return a->dtype == b->dtype && shape_equal(a->shape, b->shape);
}

static bool is_visible(const Verifier *verifier, Value value)
{
    return value && value->id >= 0 && value->id < verifier->graph->node_count && verifier->visible[value->id] == value;
}

static bool is_readable(const Verifier *verifier, Value value)
{
    return is_visible(verifier, value) && value_class(value) != CLASS_CONTROL;
}

static bool same_sizes(Shape a, int a_first, Shape b, int b_first, int count)
{
    for (int d = 0; d < count; d++)
        if (a.sizes[a_first + d] != b.sizes[b_first + d])
            return false;
    return true;
}

static bool within_domain(Sym expression, Shape domain, const Sym *data_extents, int data_count)
{
    Sym room[2 * MAXIMUM_RANK];
    SymList variables = {room, 0, COUNT_OF(room)};
    if (!expression)
        return false;
    sym_collect_indices(expression, &variables);
    FOR_EACH (variable, variables) {
        int64_t position = (*variable)->value;
        if (position >= domain.rank + data_count)
            return false;
        Sym extent = position < domain.rank ? domain.sizes[position] : data_extents[position - domain.rank];
        if (sym_extent(*variable) != extent)
            return false;
    }
    return true;
}

static bool is_host_condition(Sym condition)
{
    return condition && !condition->indices && sym_is_condition(condition);
}

/* Each of these gives the rule that the node breaks, or NULL. */

static const char *check_elementwise(Value node)
{
    const OpRow *row = &op_table[node->op];
    Value *operands = node->operands.items;
    int condition = node->op == OP_SELECT ? 0 : (node->op == OP_CHECK ? 1 : -1);
    DType dtype = operands[condition == 0]->dtype;
    for (int k = 0; k < node->operands.count; k++) {
        if (!shape_equal(operands[k]->shape, node->shape))
            return "an operand's shape is not the result's";
        if (node->op == OP_APPLY)
            dtype = node->applied->actual->parameters.items[k].type.dtype;
        if (operands[k]->dtype != (k == condition ? DTYPE_BOOL : dtype))
            return "an operand has the wrong type";
    }
    if (node->op == OP_BITCAST && dtype_bytes(dtype) != dtype_bytes(node->dtype))
        return "the types differ in size";
    if (row->properties & CONVERTS)
        return NULL;
    bool computes = row->types != TYPES_ANY || (row->properties & COMPARES);
    if (!op_accepts(node->op, dtype) || (computes && dtype_is_narrow_float(dtype)))
        return "the op does not take this type";
    return node->dtype == (row->properties & COMPARES ? DTYPE_BOOL : dtype) ? NULL : "the result has the wrong type";
}

static const char *check_combine(Op combine, DType dtype)
{
    return op_table[combine].properties & COMBINES && op_accepts(combine, dtype) ? NULL : "its op cannot combine these";
}

static const char *check_map(Value node)
{
    const IndexMap *map = node_map(node);
    int count = node_index_count(node);
    if (count < 0)
        return "operands are missing";
    Value *operands = node->operands.items;
    Shape domain = node->op == OP_SCATTER ? operands[1]->shape : node->shape;
    if (operands[0]->dtype != node->dtype)
        return "the result has the wrong type";
    for (int k = node->operands.count - count; k < node->operands.count; k++)
        if (operands[k]->dtype != DTYPE_I64 || !shape_equal(operands[k]->shape, domain))
            return "an index is not an i64 of the domain's shape";
    for (int d = 0; d < operands[0]->shape.rank; d++)
        if (!within_domain(map->coordinates[d], domain, map->data_extents, count))
            return "a coordinate holds an index variable from outside the domain";
    if (node->op == OP_PAD && !(within_domain(map->valid, domain, NULL, 0) && sym_is_condition(map->valid)))
        return "the mask is not a condition on the domain";
    if (node->op == OP_PAD && !same_type(operands[1], node))
        return "the fill's type or shape is not the result's";
    if (node->op != OP_SCATTER)
        return NULL;
    if (!same_type(operands[0], node) || operands[1]->dtype != node->dtype)
        return "the base, the values and the result do not agree";
    Op combine = node->scatter.combine;
    if (dtype_is_half(node->dtype) && (combine == OP_ADD || combine == OP_MULTIPLY) && !node->scatter.distinct)
        return "a half type would be rounded after each term";
    return combine == OP_NONE ? NULL : check_combine(combine, node->dtype);
}

static const char *check_reduction(Value node)
{
    Value x = node->operands.items[0];
    int removed = node->op == OP_REDUCE ? node->reduction.rank : 0;
    if (x->dtype != node->dtype || dtype_is_narrow_float(x->dtype))
        return "the type is a half type, or not the operand's";
    if (removed < 0 || x->shape.rank == 0 || node->shape.rank != x->shape.rank - removed ||
        !same_sizes(x->shape, 0, node->shape, 0, node->shape.rank))
        return "the result has the wrong shape";
    return check_combine(node->reduction.combine, node->dtype);
}

static const char *check_matmul(Value node)
{
    int blocks = node->matmul.block_rank;
    if (node->operands.count != (blocks ? BLOCK_OPERANDS : 2))
        return "it has the wrong number of operands";
    Value x = node->operands.items[0], y = node->operands.items[1];
    int batch = node->matmul.batch_rank, depth = node->matmul.k_rank, kept = x->shape.rank - depth;
    if (!matmul_accumulates(x->dtype, y->dtype, blocks ? DTYPE_I32 : node->dtype))
        return "the types do not agree";
    for (int k = 2; k < node->operands.count; k++)
        if (!shape_equal(node->operands.items[k]->shape, node->operands.items[k % 2]->shape))
            return "a block's factor has the wrong shape";
    bool fits = batch >= 0 && depth >= 0 && kept >= batch && y->shape.rank == batch + 1 + depth &&
                node->shape.rank == kept + 1 && same_sizes(x->shape, 0, y->shape, 0, batch) &&
                same_sizes(x->shape, kept, y->shape, batch + 1, depth) &&
                same_sizes(x->shape, 0, node->shape, 0, kept) && node->shape.sizes[kept] == y->shape.sizes[batch];
    return fits ? NULL : "the shapes do not agree";
}

static const char *check_softmax(Value node)
{
    bool agrees = node->operands.count == 2 || node->operands.count == 3;
    FOR_EACH (operand, node->operands)
        agrees &= same_type(*operand, node);
    return agrees && node->dtype == DTYPE_F32 && node->shape.rank ? NULL : "its operands are not f32 rows of its shape";
}

static const char *check_log_sum_exp(Value node)
{
    Value matmul = node->operands.items[0], a = matmul->op == OP_MATMUL ? matmul->operands.items[0] : NULL;
    bool reads_softmax = a && (a->op == OP_CAST ? a->operands.items[0] : a)->op == OP_SOFTMAX;
    return reads_softmax && matmul->block == node->block ? NULL : "its operand is no matmul of a softmax in its block";
}

static const char *check_sort(Value node)
{
    if (node->operands.count != 1 && node->operands.count != 2)
        return "it has the wrong number of operands";
    if (node->operands.count == 2 && (LAST(node->operands)->dtype != DTYPE_BOOL || LAST(node->operands)->shape.rank))
        return "its promise is not a 0-d bool";
    bool agrees = same_type(node->operands.items[0], node) && node->dtype == DTYPE_I64 && node->shape.rank == 2;
    return agrees ? NULL : "its operand is not an i64 matrix of its shape";
}

static bool same_types(ValueList a, ValueList b)
{
    bool same = a.count == b.count;
    for (int k = 0; same && k < a.count; k++)
        same = same_type(a.items[k], b.items[k]);
    return same;
}

static const char *check_loop(Value node)
{
    if (!same_types(node->operands, node->loop.carried) || !same_types(node->operands, node->loop.body->yields))
        return "the initial, carried and yielded values do not agree";
    if (node->loop.condition && !is_host_condition(node->loop.condition))
        return "the host cannot compute its condition";
    return NULL;
}

static const char *check_result(Value node)
{
    ValueList results = node_results(node->operands.items[0]);
    bool fits = node->position >= 0 && node->position < results.count && same_type(results.items[node->position], node);
    return fits ? NULL : "its operand has no such result";
}

static const char *check_attributes(const Graph *graph, Value node)
{
    switch (node->op) {
    case OP_INPUT:
        return node->position < graph->inputs.count && graph->inputs.items[node->position].value == node
                   ? NULL
                   : "it is not at its place among the inputs";
    case OP_WEIGHT:
        return node->position < graph->weights.count && graph->weights.items[node->position].value == node
                   ? NULL
                   : "it is not at its place among the weights";
    case OP_CARRIED: return "it belongs in no block's list";
    case OP_INDEX:
        if (!within_domain(node->expression, node->shape, NULL, 0))
            return "it holds an index variable from outside its shape";
        return node->dtype == DTYPE_I64 || (node->dtype == DTYPE_BOOL && sym_is_condition(node->expression))
                   ? NULL
                   : "it is neither an i64 nor a condition";
    case OP_REDUCE:
    case OP_SCAN: return check_reduction(node);
    case OP_SORT: return check_sort(node);
    case OP_MATMUL: return check_matmul(node);
    case OP_SOFTMAX: return check_softmax(node);
    case OP_LOG_SUM_EXP: return check_log_sum_exp(node);
    case OP_IF:
        if (!is_host_condition(node->branch.condition))
            return "the host cannot compute its condition";
        return same_types(node->branch.when_true->yields, node->branch.when_false->yields) ? NULL
                                                                                           : "its branches differ";
    case OP_LOOP: return check_loop(node);
    case OP_RESULT: return check_result(node);
    case OP_READ:
        return node->operands.items[0]->dtype == DTYPE_I64 && node->expression->kind == SYM_SYMBOL &&
                       node->expression->late
                   ? NULL
                   : "it does not read an i64 into a late symbol";
    case OP_ASSERT: return is_host_condition(node->check.condition) ? NULL : "the host cannot compute its condition";
    default: break;
    }
    if (node_map(node))
        return check_map(node);
    return value_class(node) == CLASS_ELEMENTWISE ? check_elementwise(node) : NULL;
}

static const char *check_structure(const Verifier *verifier, const Block *block, Value node)
{
    if (node->id < 0 || node->id >= verifier->graph->node_count || verifier->visible[node->id])
        return "its id is taken or out of range";
    if (node->block != block)
        return "it names another block";
    if (op_table[node->op].arity >= 0 && op_table[node->op].arity != node->operands.count)
        return "it has the wrong number of operands";
    FOR_EACH (operand, node->operands)
        if (!(node->op == OP_RESULT ? is_visible(verifier, *operand) : is_readable(verifier, *operand)))
            return "an operand is not a value that is defined before it";
    if (node->shape.rank < 0 || node->shape.rank > MAXIMUM_RANK)
        return "its rank is out of range";
    for (int d = 0; d < node->shape.rank; d++)
        if (!node->shape.sizes[d] || node->shape.sizes[d]->indices)
            return "the host cannot compute its shape";
    uint64_t placed = 0;
    for (int d = 0; d < node->shape.rank; d++)
        placed |= UINT64_C(1) << (node->order ? node->order[d] & 63 : d);
    if (placed + 1 != UINT64_C(1) << node->shape.rank)
        return "its layout is no order of its dimensions";
    return NULL;
}

static bool broken(const Verifier *verifier, const char *what, const char *rule)
{
    return report(verifier->diagnostics, STATUS_FAULT, (Location){0}, "invalid graph: %s: %s", what, rule);
}

static bool broken_node(const Verifier *verifier, Value node, const char *rule)
{
    const char *what = arena_format(verifier->graph->arena, "node %d (%s%s%s)", node->id, op_table[node->op].text,
                                    node->origin ? ", from " : "", node->origin ? node->origin->target : "");
    return broken(verifier, what, rule);
}

static void set_visible(const Verifier *verifier, ValueList values, bool visible)
{
    FOR_EACH (value, values)
        verifier->visible[(*value)->id] = visible ? *value : NULL;
}

static bool verify_block(const Verifier *verifier, const Block *block);

static bool verify_regions(const Verifier *verifier, Value node)
{
    ValueList carried = node->op == OP_LOOP ? node->loop.carried : (ValueList){0};
    Block *blocks[2];
    int count = node_blocks(node, blocks);
    set_visible(verifier, carried, true);
    for (int k = 0; k < count; k++) {
        if (blocks[k]->parent != node->block)
            return broken_node(verifier, node, "its block has another parent");
        if (!verify_block(verifier, blocks[k]))
            return false;
        set_visible(verifier, blocks[k]->nodes, false);
    }
    set_visible(verifier, carried, false);
    return true;
}

static bool verify_block(const Verifier *verifier, const Block *block)
{
    FOR_EACH (item, block->nodes) {
        Value node = *item;
        const char *rule = check_structure(verifier, block, node);
        if (!rule && !verify_regions(verifier, node))
            return false;
        if (!rule)
            rule = check_attributes(verifier->graph, node);
        if (rule)
            return broken_node(verifier, node, rule);
        verifier->visible[node->id] = node;
    }
    FOR_EACH (yield, block->yields)
        if (!is_readable(verifier, *yield))
            return broken(verifier, "a yield", "it is not a value in scope");
    return true;
}

static bool verify_update(const Verifier *verifier, const char *name, Value value, Value update)
{
    if (update && !(is_readable(verifier, update) && same_type(value, update)))
        return broken(verifier, name, "its update is out of scope, or of another type or shape");
    return true;
}

bool graph_verify(const Graph *graph, Diagnostics *diagnostics)
{
    Verifier verifier = {graph, diagnostics, NEW_ARRAY(graph->arena, Value, graph->node_count)};
    if (!verify_block(&verifier, graph->body))
        return false;
    FOR_EACH (input, graph->inputs)
        if (!verify_update(&verifier, input->name, input->value, input->update))
            return false;
    FOR_EACH (weight, graph->weights)
        if (!verify_update(&verifier, weight->source->name, weight->value, weight->update))
            return false;
    FOR_EACH (output, graph->outputs)
        if (!is_readable(&verifier, output->value))
            return broken(&verifier, output->name, "it is not a value in scope");
    FOR_EACH (guard, graph->guards)
        if (!is_host_condition(guard->condition) || guard->condition->late)
            return broken(&verifier, guard->text, "the inputs' sizes do not decide this guard");
    return true;
}
