/* Regions and effects. */
#include "ir/builder/internal.h"

Block *ir_open_block(Builder *b)
{
    Block *block = NEW(b->arena, Block);
    block->parent = b->block;
    b->block = block;
    return block;
}

void ir_close_block(Builder *b, const Value *yields, int count)
{
    REQUIRE(b->block->parent);
    for (int k = 0; k < count && !builder_failed(b); k++)
        PUSH(b->arena, b->block->yields,
             yields[k]->op == OP_UNDEFINED ? build_zeros(b, yields[k]->dtype, yields[k]->shape) : yields[k]);
    b->block = b->block->parent;
}

/* A late size may belong to the inside of another block. */
static bool can_conform(Value value, Value model)
{
    bool can = value->dtype == model->dtype && value->shape.rank == model->shape.rank;
    for (int d = 0; can && d < value->shape.rank; d++) {
        Sym size = value->shape.sizes[d], wanted = model->shape.sizes[d];
        can = size == wanted || (!sym_is(sym_equal(size, wanted), 0) && !(wanted->late && model->op != OP_CARRIED));
    }
    return can;
}

/* Gives a closed block's yields the shapes of `models`. */
static bool conform_yields(Builder *b, Block *block, const Value *models, int count, const char *what)
{
    if (builder_failed(b))
        return false;
    if (block->yields.count != count)
        ir_error(b, "%s differ in number, %d and %d", what, count, block->yields.count);
    Block *outer = b->block;
    b->block = block;
    for (int k = 0; k < count && !builder_failed(b); k++) {
        Value yield = block->yields.items[k];
        if (!can_conform(yield, models[k]))
            ir_error(b, "%s differ at position %d, %s and %s", what, k,
                     type_string(b->arena, models[k]->dtype, models[k]->shape),
                     type_string(b->arena, yield->dtype, yield->shape));
        block->yields.items[k] = build_conform(b, yield, models[k]->shape);
    }
    b->block = outer;
    return !builder_failed(b);
}

Value ir_if(Builder *b, Sym condition, Block *when_true, Block *when_false)
{
    if (builder_failed(b) ||
        !conform_yields(b, when_false, when_true->yields.items, when_true->yields.count, "the results of the branches"))
        return build_harmless_value(b);
    return build_add_node(b, (Node){OP_IF, .branch = {condition, when_true, when_false}}, NULL, 0);
}

Value ir_carried(Builder *b, Value initial, int position)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    Node node = {OP_CARRIED,        b->graph->node_count++, initial->dtype,      .shape = initial->shape,
                 .block = b->block, .origin = b->origin,    .position = position};
    return COPY_ARRAY(b->arena, Node, &node, 1);
}

Value ir_loop(Builder *b, const LoopParts *parts)
{
    int count = parts->count;
    if (!conform_yields(b, parts->body, parts->carried, count, "the values that enter and leave the loop's body"))
        return build_harmless_value(b);
    ValueList carried = {COPY_ARRAY(b->arena, Value, parts->carried, count), count, count};
    Node loop = {OP_LOOP, .loop = {parts->counter, parts->trips, carried, parts->test, parts->body, parts->condition}};
    return build_add_node(b, loop, parts->initial, count);
}

Value ir_result(Builder *b, Value region, int position)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    ValueList results = node_results(region);
    if (position < 0 || position >= results.count)
        return ir_error(b, "there is no result %d among %d", position, results.count);
    Value model = results.items[position];
    return build_add_node(b, (Node){OP_RESULT, .dtype = model->dtype, .shape = model->shape, .position = position},
                          &region, 1);
}

Sym ir_read(Builder *b, Value x, const char *name, SymRange range, int64_t typical)
{
    if (!builder_failed(b) && dtype_is_float(x->dtype))
        ir_error(b, "cannot read %s as an integer", dtype_name(x->dtype));
    if (builder_failed(b))
        return ir_size(b, 1);
    x = ir_cast(b, ir_reshape(b, x, SCALAR_SHAPE), DTYPE_I64);
    Sym known = x->op == OP_INPUT ? b->graph->inputs.items[x->position].scalar : build_host_expression(b, x);
    if (known) {
        Sym above = sym_less_equal(ir_size(b, range.minimum), known);
        ir_require(b, sym_and(above, sym_less_equal(known, ir_size(b, range.maximum))), "'%s' is out of range: %s",
                   name, sym_string(known));
        return known;
    }
    Sym symbol = sym_symbol(b->table, (Symbol){name, range, typical, .late = true});
    build_add_node(b, (Node){OP_READ, .expression = symbol}, &x, 1);
    return symbol;
}

void ir_keep(Builder *b, Value x)
{
    if (!builder_failed(b) && value_class(x) != CLASS_GENERATOR && value_class(x) != CLASS_LEAF)
        build_add_node(b, (Node){OP_KEEP}, &x, 1);
}

void ir_print(Builder *b, const char *const *pieces, const Value *values, int count)
{
    if (builder_failed(b))
        return;
    const char **copies = NEW_ARRAY(b->arena, const char *, count + 1);
    for (int k = 0; k <= count; k++)
        copies[k] = arena_string(b->arena, pieces[k]);
    build_add_node(b, (Node){OP_PRINT, .pieces = copies}, values, count);
}
