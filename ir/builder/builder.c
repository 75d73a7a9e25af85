/* Errors, guards, new nodes, and the graph's inputs and weights. */
#include "ir/builder/internal.h"

Builder *builder_create(Graph *graph, Diagnostics *diagnostics)
{
    Builder *b = NEW(graph->arena, Builder);
    *b = (Builder){graph, graph->arena, graph->table, diagnostics, graph->body};
    return b;
}

/* Later copies of the graph share it. */
const char *build_message_with_origin(const Builder *b, const char *message)
{
    Arena *arena = sym_table_arena(b->table);
    if (!b->origin)
        return arena_string(arena, message);
    FOR_EACH (name, b->origin->names)
        if (*name)
            return arena_format(arena, "node '%s' (%s): %s", *name, b->origin->target, message);
    return arena_format(arena, "node (%s): %s", b->origin->target, message);
}

static void refuse_at_origin(const Builder *b, const char *message)
{
    refuse(b->diagnostics, b->origin ? b->origin->location : (Location){0}, "%s",
           build_message_with_origin(b, message));
    if (b->escape)
        longjmp(*b->escape, 1);
    if (b->origin && b->origin->origin)
        explain(b->diagnostics, "from %s", b->origin->origin);
}

bool builder_failed(const Builder *b)
{
    if (!failed(b->diagnostics) && sym_table_overflowed(b->table))
        refuse_at_origin(b, "a size does not fit in 64 bits, or its expression is too large");
    return failed(b->diagnostics);
}

Value build_harmless_value(Builder *b)
{
    if (!b->harmless) {
        /* Callers that have not yet checked for failure may look at any dimension, even one counted from the end. */
        enum { MARGIN = 2 * MAXIMUM_RANK };
        Sym *sizes = NEW_ARRAY(b->arena, Sym, 2 * MARGIN);
        for (int d = 0; d < 2 * MARGIN; d++)
            sizes[d] = ir_size(b, 1);
        Node node = {OP_CONSTANT, b->graph->node_count++, DTYPE_F32, .shape = {0, sizes + MARGIN},
                     .block = b->graph->body};
        b->harmless = COPY_ARRAY(b->arena, Node, &node, 1);
    }
    return b->harmless;
}

Value ir_error(Builder *b, const char *format, ...)
{
    if (!builder_failed(b)) {
        va_list arguments;
        va_start(arguments, format);
        refuse_at_origin(b, arena_format_list(b->arena, format, arguments));
        va_end(arguments);
    }
    return build_harmless_value(b);
}

bool ir_is_guarded(const Builder *b, Sym condition)
{
    FOR_EACH (guard, b->graph->guards)
        if (guard->condition == condition)
            return true;
    return build_find_equal(b, &(Node){OP_ASSERT, .check = {condition}});
}

void ir_guard(Builder *b, Guard guard)
{
    if (ir_is_guarded(b, guard.condition))
        return;
    if (b->block == b->graph->body && !guard.condition->late)
        PUSH(b->arena, b->graph->guards, guard);
    else
        build_remember(b, build_add_node(b, (Node){OP_ASSERT, .check = {guard.condition, guard.text}}, NULL, 0));
}

static void add_guard(Builder *b, Sym condition, const char *message)
{
    if (!ir_is_guarded(b, condition))
        ir_guard(b, (Guard){condition, arena_format(sym_table_arena(b->table), "%s (needs %s)",
                                                    build_message_with_origin(b, message), sym_string(condition))});
}

bool ir_require(Builder *b, Sym condition, const char *format, ...)
{
    if (builder_failed(b))
        return false;
    if (sym_proves(condition))
        return true;
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(b->arena, format, arguments);
    va_end(arguments);
    if (sym_is(condition, 0))
        refuse_at_origin(b, message);
    else
        add_guard(b, condition, message);
    return !builder_failed(b);
}

static Value append(Builder *b, Block *block, const Node *pattern)
{
    Value node = COPY_ARRAY(b->arena, Node, pattern, 1);
    node->id = b->graph->node_count++;
    node->block = block;
    node->origin = b->origin;
    node->is_shared = b->copies_shared;
    node->order = NULL;
    bool is_like_operand = node->operands.count && shape_equal(node->operands.items[0]->shape, node->shape);
    node->shape =
        is_like_operand ? node->operands.items[0]->shape : shape_create(b->arena, node->shape.sizes, node->shape.rank);
    node->operands.items = COPY_ARRAY(b->arena, Value, node->operands.items, node->operands.count);
    if (node_map(node)) {
        IndexMap *map = node->op == OP_SCATTER ? &node->scatter.map : &node->map;
        map->coordinates = COPY_ARRAY(b->arena, Sym, map->coordinates, node->operands.items[0]->shape.rank);
        map->data_extents = COPY_ARRAY(b->arena, Sym, map->data_extents, node_index_count(node));
    }
    PUSH(b->arena, block->nodes, node);
    return node;
}

bool build_admit_shape(Builder *b, Shape shape)
{
    if (builder_failed(b))
        return false;
    if (shape.rank < 0 || shape.rank > MAXIMUM_RANK) {
        ir_error(b, "a tensor would have %d dimensions, and at most %d are supported", shape.rank, MAXIMUM_RANK);
        return false;
    }
    for (int d = 0; d < shape.rank; d++) {
        if (shape.sizes[d]->range.maximum < 0) {
            ir_error(b, "the shape %s has a negative size", shape_string(b->arena, shape));
            return false;
        }
    }
    /* Every pass counts elements, so find out here whether that overflows. */
    if (!shape_is_empty(shape))
        shape_elements(b->table, shape);
    return !builder_failed(b);
}

/* Which of two zeros is the maximum may depend on their order. */
static bool commutes_exactly(const Node *node)
{
    bool picks_a_float = (node->op == OP_MAXIMUM || node->op == OP_MINIMUM) && dtype_is_float(node->dtype);
    return (op_table[node->op].properties & COMMUTATIVE) && !picks_a_float;
}

Value build_add_node(Builder *b, Node node, const Value *operands, int count)
{
    if (!build_admit_shape(b, node.shape))
        return build_harmless_value(b);
    if (dtype_is_complex(node.dtype))
        return ir_error(b, "is not supported for complex numbers");
    bool holds_nothing = shape_is_empty(node.shape);
    if (holds_nothing && (node.op != OP_CONSTANT || node.constant.integer != 0))
        return build_zeros(b, node.dtype, node.shape);

    Value defined[count + 1];
    for (int k = 0; k < count; k++) {
        bool is_read = operands[k]->op == OP_UNDEFINED && node.op != OP_LOOP && !(node.op == OP_SCATTER && k == 0);
        defined[k] = is_read ? build_zeros(b, operands[k]->dtype, operands[k]->shape) : operands[k];
    }
    node.operands = (ValueList){defined, count, count};
    if (node.op == OP_UNDEFINED || value_class(&node) == CLASS_CONTROL)
        return append(b, b->block, &node);

    Value found = build_find_equal(b, &node);
    if (!found && commutes_exactly(&node)) {
        Node swapped = node;
        swapped.operands.items = (Value[]){defined[1], defined[0]};
        found = build_find_equal(b, &swapped);
    }
    return found ? found : build_remember(b, append(b, b->block, &node));
}

Sym ir_size(Builder *b, int64_t value)
{
    return sym_constant(b->table, value);
}

Shape ir_shape(Builder *b, const Sym *sizes, int rank)
{
    return build_admit_shape(b, (Shape){rank, sizes}) ? shape_create(b->arena, sizes, rank)
                                                      : build_harmless_value(b)->shape;
}

/* A complex tensor is its parts, along one more dimension. */
static Value add_leaf(Builder *b, Op op, DType dtype, Shape shape, int position)
{
    if (!build_admit_shape(b, shape))
        return build_harmless_value(b);
    if (dtype_is_complex(dtype)) {
        Sym *sizes = NEW_ARRAY(b->arena, Sym, shape.rank + 1);
        for (int d = 0; d <= shape.rank; d++)
            sizes[d] = d < shape.rank ? shape.sizes[d] : ir_size(b, 2);
        return add_leaf(b, op, dtype_part(dtype), (Shape){shape.rank + 1, sizes}, position);
    }
    return append(b, b->graph->body, &(Node){op, .dtype = dtype, .shape = shape, .position = position});
}

Value ir_input(Builder *b, const SourceInput *input)
{
    Value value = add_leaf(b, OP_INPUT, input->dtype, input->shape, b->graph->inputs.count);
    PUSH(b->arena, b->graph->inputs,
         (GraphInput){input->name, value, input->scalar, .is_complex = dtype_is_complex(input->dtype)});
    return value;
}

Value ir_weight(Builder *b, const SourceWeight *weight)
{
    Sym sizes[MAXIMUM_RANK]; /* its own are in the model's table */
    for (int d = 0; d < weight->shape.rank && d < MAXIMUM_RANK; d++)
        sizes[d] = ir_size(b, weight->shape.sizes[d]->value);
    Value value = add_leaf(b, OP_WEIGHT, weight->dtype, (Shape){weight->shape.rank, sizes}, b->graph->weights.count);
    PUSH(b->arena, b->graph->weights, (GraphWeight){weight, value});
    return value;
}
