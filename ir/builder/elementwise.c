/* Elementwise nodes: broadcasting, widening and checks. */
#include "ir/builder/internal.h"

/* A constant says the most, and a late size the least. */
static Sym better_size(Sym a, Sym b)
{
    if (sym_is_constant(a) != sym_is_constant(b))
        return sym_is_constant(a) ? a : b;
    if (a->late != b->late)
        return a->late ? b : a;
    return a->id < b->id ? a : b;
}

Sym build_agree_on_size(Builder *b, Sym first, Sym second, Shape x, Shape y)
{
    if (first != second)
        ir_require(b, sym_equal(first, second), "sizes %s and %s must be equal, in the shapes %s and %s",
                   sym_string(first), sym_string(second), shape_string(b->arena, x), shape_string(b->arena, y));
    return better_size(first, second);
}

Shape ir_broadcast_shape(Builder *b, Shape x, Shape y)
{
    if (!build_admit_shape(b, x) || !build_admit_shape(b, y))
        return build_harmless_value(b)->shape;
    int rank = x.rank > y.rank ? x.rank : y.rank;
    Sym sizes[MAXIMUM_RANK], one = ir_size(b, 1);
    for (int back = 1; back <= rank; back++) {
        Sym first = back <= x.rank ? x.sizes[x.rank - back] : one;
        Sym second = back <= y.rank ? y.sizes[y.rank - back] : one;
        if (first == one || second == one)
            sizes[rank - back] = first == one ? second : first;
        else
            sizes[rank - back] = build_agree_on_size(b, first, second, x, y);
    }
    return ir_shape(b, sizes, rank);
}

static Shape broadcast_together(Builder *b, Value *operands, int count)
{
    Shape shape = operands[0]->shape;
    for (int k = 1; k < count; k++)
        if (!shape_equal(shape, operands[k]->shape))
            shape = ir_broadcast_shape(b, shape, operands[k]->shape);
    for (int k = 0; k < count; k++)
        operands[k] = ir_broadcast(b, operands[k], shape);
    return shape;
}

static Value elementwise(Builder *b, Op op, DType dtype, Value *operands)
{
    int count = op_table[op].arity;
    Shape shape = broadcast_together(b, operands, count);
    if (builder_failed(b))
        return build_harmless_value(b);
    Value folded = build_fold_elementwise(b, op, dtype, operands);
    return folded ? folded : build_add_node(b, (Node){op, .dtype = dtype, .shape = shape}, operands, count);
}

static Value mixed_types(Builder *b, Op op, Value x, Value y)
{
    return ir_error(b, "the operands of '%s' have different types, %s and %s", op_table[op].text, dtype_name(x->dtype),
                    dtype_name(y->dtype));
}

static Value arithmetic(Builder *b, Op op, Value *operands, int count)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    REQUIRE(op_table[op].op_class == CLASS_ELEMENTWISE && op_table[op].arity == count);
    DType dtype = operands[0]->dtype;
    op = op_for_dtype(op, dtype);
    for (int k = 1; k < count; k++)
        if (operands[k]->dtype != dtype)
            return mixed_types(b, op, operands[0], operands[k]);
    if (!op_accepts(op, dtype))
        return ir_error(b, "'%s' does not take %s", op_table[op].text, dtype_name(dtype));
    for (int k = 0; k < count; k++)
        operands[k] = ir_widen(b, operands[k]);
    if (op_table[op].properties & COMPARES)
        return elementwise(b, op, DTYPE_BOOL, operands);
    return ir_cast(b, elementwise(b, op, dtype_widened(dtype), operands), dtype);
}

Value ir_unary(Builder *b, Op op, Value x)
{
    if (op != OP_COPY && op != OP_PACK && op != OP_SPLIT)
        return arithmetic(b, op, &x, 1);
    return build_add_node(b, (Node){op, .dtype = x->dtype, .shape = x->shape}, &x, 1);
}

Value ir_binary(Builder *b, Op op, Value x, Value y)
{
    return arithmetic(b, op, (Value[]){x, y}, 2);
}

Value ir_multiply_add(Builder *b, Value x, Value y, Value addend)
{
    if (!builder_failed(b) && !dtype_is_float(x->dtype))
        return ir_add(b, ir_multiply(b, x, y), addend);
    return arithmetic(b, OP_MULTIPLY_ADD, (Value[]){x, y, addend}, 3);
}

Value ir_add(Builder *b, Value x, Value y)
{
    return ir_binary(b, OP_ADD, x, y);
}

Value ir_subtract(Builder *b, Value x, Value y)
{
    return ir_binary(b, OP_SUBTRACT, x, y);
}

Value ir_multiply(Builder *b, Value x, Value y)
{
    return ir_binary(b, OP_MULTIPLY, x, y);
}

Value ir_divide(Builder *b, Value x, Value y)
{
    return ir_binary(b, OP_DIVIDE, x, y);
}

static bool admit_condition(Builder *b, Value condition)
{
    if (!builder_failed(b) && condition->dtype != DTYPE_BOOL)
        ir_error(b, "a condition must be bool, not %s", dtype_name(condition->dtype));
    return !builder_failed(b);
}

Value ir_select(Builder *b, Value condition, Value when_true, Value when_false)
{
    if (!admit_condition(b, condition))
        return build_harmless_value(b);
    if (when_true->dtype != when_false->dtype)
        return mixed_types(b, OP_SELECT, when_true, when_false);
    return elementwise(b, OP_SELECT, when_true->dtype, (Value[]){condition, when_true, when_false});
}

Value ir_cast(Builder *b, Value x, DType dtype)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    return x->dtype == dtype ? x : elementwise(b, OP_CAST, dtype, &x);
}

Value ir_bitcast(Builder *b, Value x, DType dtype)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    if (dtype_bytes(x->dtype) != dtype_bytes(dtype))
        return ir_error(b, "cannot reinterpret %s as %s, which has another size", dtype_name(x->dtype),
                        dtype_name(dtype));
    if (x->dtype == DTYPE_BOOL || dtype == DTYPE_BOOL)
        return ir_cast(b, x, dtype);
    return x->dtype == dtype ? x : elementwise(b, OP_BITCAST, dtype, &x);
}

Value ir_widen(Builder *b, Value x)
{
    return builder_failed(b) ? build_harmless_value(b) : ir_cast(b, x, dtype_widened(x->dtype));
}

Value ir_copy(Builder *b, Value x)
{
    return ir_unary(b, OP_COPY, x);
}

Value build_add_check(Builder *b, Value x, Value ok, const char *message, bool at_load)
{
    if (!admit_condition(b, ok))
        return build_harmless_value(b);
    Value operands[] = {x, ok};
    Shape shape = broadcast_together(b, operands, 2);
    if (ok->op == OP_CONSTANT && ok->constant.integer)
        return operands[0];
    Node check = {OP_CHECK, .dtype = x->dtype, .shape = shape, .check = {.message = message, .at_load = at_load}};
    return build_add_node(b, check, operands, 2);
}

Value ir_check(Builder *b, Value x, Value ok, const char *message)
{
    return build_add_check(b, x, ok, build_message_with_origin(b, message), false);
}

void ir_assume(Builder *b, Value ok, const char *message)
{
    Value all = ir_reduce(b, OP_AND, ok, ((Axes)1 << ok->shape.rank) - 1, false);
    build_add_check(b, all, all, build_message_with_origin(b, message), true);
}
