/* Python's operators and functions, on numbers and on tensors; and the ops that give numbers. */
#include "passes/decompose/control/region.h"

/* The Python number in a tensor of one element. */
static Datum number_of(Builder *b, Value x)
{
    ir_require(b, sym_equal(shape_elements(b->table, x->shape), ir_size(b, 1)), "the tensor must have one element");
    x = ir_reshape(b, x, SCALAR_SHAPE);
    if (!dtype_is_float(x->dtype))
        return read_integer(b, x);
    x = ir_cast(b, x, DTYPE_F64);
    return x->op == OP_CONSTANT ? of_real(b, x->constant.real) : (Datum){DATUM_REAL, .symbolic = x};
}

static Datum item(Builder *b, const Call *call)
{
    return number_of(b, arg_value(call, "self"));
}

/* Python computes with floats in double precision, as ATen does with 0-d f64 tensors. */
static Datum as_double(Builder *b, Datum number)
{
    return fresh(b, datum_as(b, number, DTYPE_F64));
}

static Sym nonzero_divisor(Builder *b, Sym divisor)
{
    ir_require(b, sym_not(sym_equal(divisor, ir_size(b, 0))), "integer division by zero");
    return divisor;
}

static Sym whole_power(Builder *b, Sym base, Sym exponent)
{
    ir_require(b, sym_less_equal(ir_size(b, 0), exponent), "the exponent or shift %s is negative",
               sym_string(exponent));
    if (sym_is_constant(exponent) && exponent->value > 63)
        fail(b, "the exponent or shift %s is out of range", sym_string(exponent));
    return sym_power(base, exponent);
}

/* clang-format off */
typedef enum {
    ADD, SUBTRACT, MULTIPLY, TRUE_DIVIDE, FLOOR_DIVIDE, MODULO, POWER, SHIFT_LEFT, SHIFT_RIGHT, MAXIMUM, MINIMUM,
    AND, OR, XOR, EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, MATMUL
} Operator;

static const char *const tensor_ops[] = {
    "add", "sub", "mul", "div", "floor_divide", "remainder", "pow", "__lshift__", "__rshift__", "maximum", "minimum",
    "__and__", "__or__", "__xor__", "eq", "ne", "lt", "le", "gt", "ge", "matmul"
};
/* clang-format on */

static Datum bitwise(const Call *call, Operator kind, Datum left, Datum right)
{
    Builder *b = call->b;
    Sym x = left.integer, y = right.integer;
    if (left.kind == DATUM_BOOL && right.kind == DATUM_BOOL) {
        if (kind == XOR)
            return of_condition(b, sym_not(sym_equal(x, y)));
        return of_condition(b, kind == AND ? sym_and(x, y) : sym_or(x, y));
    }
    if (kind == AND && sym_is_constant(y) && y->value >= 0 && y->value < INT64_MAX && !(y->value & (y->value + 1)))
        return of_sym(b, sym_modulo_int(x, y->value + 1));
    return of_sym(b, sym_function(kind == AND ? FUNCTION_AND : kind == OR ? FUNCTION_OR : FUNCTION_XOR, x, y));
}

static Datum integer_operator(const Call *call, Operator kind, Datum left, Datum right)
{
    Builder *b = call->b;
    Sym x = left.integer, y = right.integer;
    switch (kind) {
    case ADD: return of_sym(b, sym_add(x, y));
    case SUBTRACT: return of_sym(b, sym_subtract(x, y));
    case MULTIPLY: return of_sym(b, sym_multiply(x, y));
    case FLOOR_DIVIDE: return of_sym(b, sym_divide(x, nonzero_divisor(b, y)));
    case MODULO: return of_sym(b, sym_modulo(x, nonzero_divisor(b, y)));
    case POWER: return of_sym(b, whole_power(b, x, y));
    case SHIFT_LEFT: return of_sym(b, sym_multiply(x, whole_power(b, ir_size(b, 2), y)));
    case SHIFT_RIGHT: return of_sym(b, sym_divide(x, whole_power(b, ir_size(b, 2), y)));
    case MAXIMUM: return of_sym(b, sym_maximum(x, y));
    case MINIMUM: return of_sym(b, sym_minimum(x, y));
    case EQUAL: return of_condition(b, sym_equal(x, y));
    case NOT_EQUAL: return of_condition(b, sym_not(sym_equal(x, y)));
    case LESS: return of_condition(b, sym_less(x, y));
    case LESS_EQUAL: return of_condition(b, sym_less_equal(x, y));
    case GREATER: return of_condition(b, sym_less(y, x));
    case GREATER_EQUAL: return of_condition(b, sym_less_equal(y, x));
    default: return bitwise(call, kind, left, right);
    }
}

static Datum apply_operator(const Call *call, Operator kind, Datum left, Datum right)
{
    Builder *b = call->b;
    if (left.kind == DATUM_TENSOR || right.kind == DATUM_TENSOR || kind == MATMUL)
        return ATEN(call, tensor_ops[kind], left, right);
    bool integers = datum_is_integer(left) && datum_is_integer(right);
    if (integers && kind != TRUE_DIVIDE && !(kind == POWER && right.integer->range.maximum < 0))
        return integer_operator(call, kind, left, right);
    Datum x = as_double(b, left), y = as_double(b, right);
    if (kind == POWER) /* as the guards compute it: ATen's has short cuts, which round otherwise */
        return number_of(b, ir_binary(b, OP_POW, datum_value(b, x), datum_value(b, y)));
    return number_of(b, ATEN_VALUE(call, tensor_ops[kind], x, y));
}

static Datum binary_operator(Builder *b, const Call *call)
{
    (void)b;
    return apply_operator(call, (Operator)call->variant, arg(call, "a"), arg(call, "b"));
}

static Datum assigning_operator(Builder *b, const Call *call)
{
    if (arg(call, "a").kind != DATUM_TENSOR)
        return binary_operator(b, call);
    return ATEN(call, arena_format(b->arena, "%s_", tensor_ops[call->variant]), arg(call, "a"), arg(call, "b"));
}

static Datum divmod(Builder *b, const Call *call)
{
    Datum quotient = apply_operator(call, FLOOR_DIVIDE, arg(call, "a"), arg(call, "b"));
    Datum remainder = apply_operator(call, MODULO, arg(call, "a"), arg(call, "b"));
    return TUPLE(b, quotient, remainder);
}

enum { POSITIVE, NEGATE, ABSOLUTE, INVERT };

static Datum unary_operator(Builder *b, const Call *call)
{
    static const char *const names[] = {"alias", "neg", "abs", "bitwise_not"};
    Datum x = arg(call, "a");
    if (x.kind == DATUM_TENSOR)
        return ATEN(call, names[call->variant], x);
    if (x.kind == DATUM_REAL)
        return number_of(b, ATEN_VALUE(call, names[call->variant], as_double(b, x)));
    Sym opposite = sym_multiply_int(x.integer, -1);
    Sym results[] = {x.integer, opposite, sym_maximum(x.integer, opposite), sym_add_int(opposite, -1)};
    return of_sym(b, results[call->variant]);
}

static Datum logical_not(Builder *b, const Call *call)
{
    return of_condition(b, sym_not(truth_of(b, arg(call, "a"))));
}

static Datum choose(Builder *b, const Call *call)
{
    Sym condition = truth_of(b, arg(call, "b"));
    Datum yes = arg(call, "t"), no = arg(call, "f");
    if (datum_is_integer(yes) && datum_is_integer(no))
        return (Datum){yes.kind == no.kind ? yes.kind : DATUM_INTEGER,
                       .integer = sym_select(condition, yes.integer, no.integer)};
    Datum x = as_double(b, yes), y = as_double(b, no);
    return number_of(b, ATEN_VALUE(call, "where", datum_value(b, of_condition(b, condition)), x, y));
}

static Datum to_float(Builder *b, const Call *call)
{
    return number_of(b, arg_as(call, "a", DTYPE_F64));
}

static Datum real_maths(Builder *b, const Call *call)
{
    return number_of(b, ir_unary(b, (Op)call->variant, arg_as(call, "a", DTYPE_F64)));
}

/* The size that a float was made from, or NULL. */
static Sym whole_number(Builder *b, Value x)
{
    if (x->op == OP_CONSTANT && x->constant.real == trunc(x->constant.real) && fabs(x->constant.real) < 0x1p53)
        return ir_size(b, (int64_t)x->constant.real);
    return x->op == OP_CAST && x->operands.items[0]->op == OP_INDEX ? x->operands.items[0]->expression : NULL;
}

/* A scaled size, as in int(height * 1.5), stays a size, so that the host need not wait for it. Otherwise NULL. */
static Sym rounded_size(Builder *b, Value x, Op rounding)
{
    if (x->op != OP_MULTIPLY && x->op != OP_DIVIDE)
        return whole_number(b, x);
    Value left = x->operands.items[0], right = x->operands.items[1];
    if (x->op == OP_MULTIPLY && left->op == OP_CONSTANT) {
        left = right;
        right = x->operands.items[0];
    }
    Sym size = whole_number(b, left), other = whole_number(b, right);
    if (!size || !sym_proves_nonnegative(size))
        return NULL;
    if (x->op == OP_MULTIPLY && other)
        return sym_multiply(size, other);
    if (x->op == OP_MULTIPLY && right->op == OP_CONSTANT && right->constant.real >= 0)
        return rounding == OP_TRUNC || rounding == OP_FLOOR ? sym_scale(size, right->constant.real) : NULL;
    if (x->op == OP_MULTIPLY || !other || other->range.minimum < 1 || rounding == OP_RINT)
        return NULL;
    return rounding == OP_CEIL ? sym_divide_up(size, other) : sym_divide(size, other);
}

static Datum to_integer(Builder *b, const Call *call)
{
    Datum number = arg(call, "a");
    if (number.kind == DATUM_TENSOR)
        number = number_of(b, arg_value(call, "a"));
    if (datum_is_integer(number))
        return of_sym(b, number.integer);
    Value x = datum_value(b, number);
    Sym size = rounded_size(b, x, (Op)call->variant);
    return size ? of_sym(b, size) : number_of(b, ir_cast(b, ir_unary(b, (Op)call->variant, x), DTYPE_I64));
}

static Datum get_item(Builder *b, const Call *call)
{
    Datum container = arg(call, "a"), key = arg(call, "b");
    if (container.kind == DATUM_TENSOR)
        return key.kind == DATUM_TENSOR ? ATEN(call, "index", container, TUPLE(b, key))
                                        : ATEN(call, "select", container, 0, key);
    if (container.kind != DATUM_LIST)
        fail(b, "%s has no items", datum_string(b->arena, container));
    int64_t position = arg_int(call, "b");
    if (position < -container.count || position >= container.count)
        fail(b, "index %s is out of range for %d items", sym_string(key.integer), container.count);
    return container.items[position < 0 ? position + container.count : position];
}

static Datum size(Builder *b, const Call *call)
{
    Shape shape = arg_tensor(call, "self")->shape;
    return has_arg(call, "dim") ? of_sym(b, shape.sizes[arg_axis(call, "dim", shape.rank)]) : of_shape(b, shape);
}

static Datum element_count(Builder *b, const Call *call)
{
    return of_sym(b, shape_elements(b->table, arg_tensor(call, "self")->shape));
}

#define ONE "(Operand a)"
#define TWO "(Operand a, Operand b)"

const AtenRow python_rows[] = {
    {"sym_size.int|default size.int|default(Tensor self, int? dim=None)", size},
    {"sym_numel numel(Tensor self)", element_count},
    {"item _local_scalar_dense(Tensor self)", item},
    {"operator::getitem ::getitem(Any a, Operand b)", get_item},
    {"::divmod" TWO, divmod},
    {"operator::add" TWO, binary_operator, ADD},
    {"operator::sub" TWO, binary_operator, SUBTRACT},
    {"operator::mul" TWO, binary_operator, MULTIPLY},
    {"operator::truediv" TWO, binary_operator, TRUE_DIVIDE},
    {"operator::floordiv" TWO, binary_operator, FLOOR_DIVIDE},
    {"operator::mod" TWO, binary_operator, MODULO},
    {"operator::pow" TWO, binary_operator, POWER},
    {"operator::lshift" TWO, binary_operator, SHIFT_LEFT},
    {"operator::rshift" TWO, binary_operator, SHIFT_RIGHT},
    {"operator::and_" TWO, binary_operator, AND},
    {"operator::or_" TWO, binary_operator, OR},
    {"operator::xor" TWO, binary_operator, XOR},
    {"operator::eq" TWO, binary_operator, EQUAL},
    {"operator::ne" TWO, binary_operator, NOT_EQUAL},
    {"operator::lt" TWO, binary_operator, LESS},
    {"operator::le" TWO, binary_operator, LESS_EQUAL},
    {"operator::gt" TWO, binary_operator, GREATER},
    {"operator::ge" TWO, binary_operator, GREATER_EQUAL},
    {"operator::matmul" TWO, binary_operator, MATMUL},
    {"torch::sym_max" TWO, binary_operator, MAXIMUM},
    {"torch::sym_min" TWO, binary_operator, MINIMUM},
    {"operator::iadd" TWO, assigning_operator, ADD},
    {"operator::isub" TWO, assigning_operator, SUBTRACT},
    {"operator::imul" TWO, assigning_operator, MULTIPLY},
    {"operator::itruediv" TWO, assigning_operator, TRUE_DIVIDE},
    {"operator::pos" ONE, unary_operator, POSITIVE},
    {"operator::neg" ONE, unary_operator, NEGATE},
    {"operator::abs" ONE, unary_operator, ABSOLUTE},
    {"operator::invert" ONE, unary_operator, INVERT},
    {"operator::not_ torch::sym_not" ONE, logical_not},
    {"torch::sym_ite(Operand b, Scalar t, Scalar f)", choose},
    {"torch::sym_float" ONE, to_float},
    {"torch::sym_sqrt torch::_sym_sqrt math::sqrt" ONE, real_maths, OP_SQRT},
    {"torch::_sym_log2 math::log2" ONE, real_maths, OP_LOG2},
    {"torch::_sym_sin math::sin" ONE, real_maths, OP_SIN},
    {"torch::_sym_cos math::cos" ONE, real_maths, OP_COS},
    {"torch::_sym_tan math::tan" ONE, real_maths, OP_TAN},
    {"torch::_sym_asin math::asin" ONE, real_maths, OP_ASIN},
    {"torch::_sym_acos math::acos" ONE, real_maths, OP_ACOS},
    {"torch::_sym_atan math::atan" ONE, real_maths, OP_ATAN},
    {"torch::_sym_sinh math::sinh" ONE, real_maths, OP_SINH},
    {"torch::_sym_cosh math::cosh" ONE, real_maths, OP_COSH},
    {"torch::_sym_tanh math::tanh" ONE, real_maths, OP_TANH},
    {"torch::sym_int math::trunc" ONE, to_integer, OP_TRUNC},
    {"math::floor" ONE, to_integer, OP_FLOOR},
    {"math::ceil" ONE, to_integer, OP_CEIL},
    {"::round" ONE, to_integer, OP_RINT},
    {0},
};
