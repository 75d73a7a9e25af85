/* Elementwise ops of two or more operands, which broadcast and promote. */
#include "passes/decompose/control/region.h"

static Pair promoted_pair(const Call *call)
{
    return arg_pair(call, result_type(call->b, call->arguments, 2));
}

/* In a product or a quotient, PyTorch does not round a scalar second operand to 16 bits. */
static Pair scaling_pair(Builder *b, const Call *call, DType dtype)
{
    Pair pair = arg_pair(call, dtype);
    if (!pair.y->shape.rank)
        pair.y = datum_as(b, call->arguments[1], pair.y->dtype);
    return pair;
}

static Datum finish(const Call *call, Pair pair, Value result)
{
    return pointwise(call, ir_cast(call->b, result, pair.dtype));
}

static Datum plain(Builder *b, const Call *call)
{
    Pair pair = promoted_pair(call);
    return finish(call, pair, ir_binary(b, op_for_dtype((Op)call->variant, pair.dtype), pair.x, pair.y));
}

static Datum float_function(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    return finish(call, pair, ir_binary(b, (Op)call->variant, pair.x, pair.y));
}

static Datum add_or_subtract(Builder *b, const Call *call)
{
    Pair pair = promoted_pair(call);
    Datum alpha = arg(call, "alpha");
    if (alpha.kind == DATUM_REAL && !dtype_is_float(pair.dtype))
        fail(b, "alpha must be an integer when the operands are");
    if (!datum_equals(alpha, 1))
        pair.y = ir_binary(b, op_for_dtype(OP_MULTIPLY, pair.dtype), pair.y, datum_as(b, alpha, pair.y->dtype));
    return finish(call, pair, ir_binary(b, op_for_dtype((Op)call->variant, pair.dtype), pair.x, pair.y));
}

static Datum reverse_subtract(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "sub", arg(call, "other"), arg(call, "self"), arg(call, "alpha"));
}

static Datum multiply(Builder *b, const Call *call)
{
    Pair pair = scaling_pair(b, call, result_type(b, call->arguments, 2));
    return finish(call, pair, ir_binary(b, op_for_dtype(OP_MULTIPLY, pair.dtype), pair.x, pair.y));
}

/* Where C's remainder has the wrong sign for Python: it is not zero, and its sign is not the divisor's. */
static Value opposes(Builder *b, Value remainder, Value divisor)
{
    Value nonzero = binary_real(b, OP_NOT_EQUAL, remainder, 0), negative = is_below(b, remainder, 0);
    return both(b, nonzero, ir_binary(b, OP_XOR, negative, is_below(b, divisor, 0)));
}

static Value checked_divisor(Builder *b, Value y)
{
    if (dtype_is_float(y->dtype))
        return y;
    return ir_check(b, y, binary_real(b, OP_NOT_EQUAL, y, 0), "integer division by zero");
}

static Value floor_quotient(Builder *b, Value x, Value y)
{
    Value remainder = ir_binary(b, OP_REMAINDER, x, y);
    Value borrow = ir_cast(b, opposes(b, remainder, y), x->dtype), plain_quotient = ir_divide(b, x, y);
    if (!dtype_is_float(x->dtype))
        return ir_subtract(b, plain_quotient, borrow);

    /* floor(x / y) is wrong where the division rounds up to a whole number. x - remainder is a multiple of y. */
    Value quotient = ir_subtract(b, ir_divide(b, ir_subtract(b, x, remainder), y), borrow);
    quotient = ir_binary(b, OP_COPYSIGN, ir_unary(b, OP_RINT, quotient), plain_quotient);
    return ir_select(b, is_exactly(b, y, 0), plain_quotient, quotient);
}

enum { ROUND_TRUNC, ROUND_FLOOR, ROUND_NOT };

static Datum divide(Builder *b, const Call *call)
{
    int mode = has_arg(call, "rounding_mode") ? arg_choice(call, "rounding_mode", "trunc|floor") : call->variant;
    DType dtype = result_type(b, call->arguments, 2);
    Pair pair = scaling_pair(b, call, mode == ROUND_NOT ? float_type(b, dtype) : dtype);
    Value y = checked_divisor(b, pair.y);
    if (mode == ROUND_FLOOR)
        return finish(call, pair, floor_quotient(b, pair.x, y));
    Value quotient = ir_cast(b, ir_divide(b, pair.x, y), pair.dtype);
    return pointwise(call, mode == ROUND_TRUNC && dtype_is_float(dtype) ? ir_unary(b, OP_TRUNC, quotient) : quotient);
}

static Datum modulo(Builder *b, const Call *call)
{
    Pair pair = promoted_pair(call);
    Value y = checked_divisor(b, pair.y), remainder = ir_binary(b, OP_REMAINDER, pair.x, y);
    if (call->variant == ROUND_TRUNC)
        return finish(call, pair, remainder);
    Value wrong_sign = opposes(b, remainder, y);
    return finish(call, pair, ir_select(b, wrong_sign, ir_add(b, remainder, y), remainder));
}

/* By squaring. A negative exponent gives 0, except for the bases 1 and -1. */
static Value integer_power(Builder *b, Value x, Value exponent)
{
    Value one = ir_integer(b, x->dtype, 1), result = one, square = x;
    bool is_known = exponent->op == OP_CONSTANT;
    for (int bit = 0; bit < 8 * dtype_bytes(x->dtype); bit++) {
        if (is_known && bit && !(exponent->constant.integer >> bit))
            break;
        Value set = ir_cast(b, ir_binary(b, OP_AND, binary_real(b, OP_SHIFT_RIGHT, exponent, bit), one), DTYPE_BOOL);
        result = ir_select(b, set, ir_multiply(b, result, square), result);
        square = squared(b, square);
    }
    Value negative = is_below(b, exponent, 0);
    Value large = ir_binary(b, OP_NOT_EQUAL, absolute(b, x), one);
    Value vanishes = both(b, negative, large);
    return except_where(b, result, vanishes, 0);
}

static Value float_power(Builder *b, Value x, Value y, Datum exponent)
{
    if (datum_equals(exponent, 1))
        return x;
    if (datum_equals(exponent, 2))
        return squared(b, x);
    if (datum_equals(exponent, 3))
        return ir_multiply(b, squared(b, x), x);
    if (datum_equals(exponent, 0.5))
        return ir_unary(b, OP_SQRT, x);
    if (datum_equals(exponent, -0.5))
        return reciprocal_root(b, x);
    if (datum_equals(exponent, -1))
        return reciprocal(b, x);
    if (datum_equals(exponent, -2))
        return reciprocal(b, squared(b, x));
    return ir_binary(b, OP_POW, x, y);
}

static Datum power(Builder *b, const Call *call)
{
    Pair pair = promoted_pair(call);
    if (dtype_is_float(pair.dtype))
        return finish(call, pair, float_power(b, pair.x, pair.y, arg(call, "exponent")));
    if (pair.dtype == DTYPE_BOOL)
        return finish(call, pair, either(b, pair.x, ir_unary(b, OP_NOT, pair.y)));
    return finish(call, pair, integer_power(b, pair.x, pair.y));
}

static Datum compare(Builder *b, const Call *call)
{
    Pair pair = promoted_pair(call);
    return pointwise(call, ir_binary(b, (Op)call->variant, pair.x, pair.y));
}

static Datum compare_reversed(Builder *b, const Call *call)
{
    Pair pair = promoted_pair(call);
    return pointwise(call, ir_binary(b, (Op)call->variant, pair.y, pair.x));
}

static Datum logical(Builder *b, const Call *call)
{
    Pair pair = arg_pair(call, DTYPE_BOOL);
    return pointwise(call, ir_binary(b, (Op)call->variant, pair.x, pair.y));
}

static Datum where(Builder *b, const Call *call)
{
    DType dtype = result_type(b, call->arguments + 1, 2);
    Value condition = arg_as(call, "condition", DTYPE_BOOL), x = arg_as(call, "self", dtype);
    return pointwise(call, ir_select(b, condition, x, arg_as(call, "other", dtype)));
}

static Datum masked_fill(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), mask = arg_mask(call);
    return fresh(b, ir_select(b, mask, arg_as(call, "value", x->dtype), x));
}

static Datum clamp(Builder *b, const Call *call)
{
    DType dtype = result_type(b, call->arguments, call->count);
    Value x = arg_as(call, "self", dtype);
    if (!has_arg(call, "min") && !has_arg(call, "max"))
        fail(b, "at least one of 'min' and 'max' must be given");
    if (has_arg(call, "min"))
        x = ir_binary(b, op_for_dtype(OP_MAXIMUM, dtype), x, arg_as(call, "min", dtype));
    if (has_arg(call, "max"))
        x = ir_binary(b, op_for_dtype(OP_MINIMUM, dtype), x, arg_as(call, "max", dtype));
    return pointwise(call, x);
}

/* The maximum or minimum in which NaN loses. */
static Datum extreme_number(Builder *b, const Call *call)
{
    Pair pair = promoted_pair(call);
    Value x = ir_select(b, is_nan(b, pair.x), pair.y, pair.x), y = ir_select(b, is_nan(b, pair.y), pair.x, pair.y);
    return finish(call, pair, ir_binary(b, (Op)call->variant, x, y));
}

static Datum hypotenuse(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    return finish(call, pair, hypotenuse_of(b, pair.x, pair.y));
}

static Datum heaviside(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), values = arg_value(call, "values");
    require_same_type(b, x, values);
    Value step = ir_cast(b, is_above(b, x, 0), x->dtype);
    return pointwise(call, ir_select(b, is_exactly(b, x, 0), values, step));
}

/* x * log y, where a zero x cancels anything but NaN. */
static Datum times_logarithm(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    Value product = ir_multiply(b, pair.x, ir_unary(b, (Op)call->variant, pair.y));
    product = except_where(b, product, is_exactly(b, pair.x, 0), 0);
    return finish(call, pair, except_where(b, product, is_nan(b, pair.y), NAN));
}

static Datum add_logarithms(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    return finish(call, pair, log_add_exp(b, pair.x, pair.y));
}

static Datum add_binary_logarithms(Builder *b, const Call *call)
{
    Pair pair = arg_float_pair(call);
    Value gap = negated(b, absolute(b, ir_subtract(b, pair.x, pair.y)));
    gap = except_where(b, gap, ir_binary(b, OP_EQUAL, pair.x, pair.y), 0);
    Value excess = multiply_real(b, ir_unary(b, OP_LOG1P, ir_unary(b, OP_EXP2, gap)), M_LOG2E);
    return finish(call, pair, ir_add(b, ir_binary(b, OP_MAXIMUM, pair.x, pair.y), excess));
}

static Datum double_power(Builder *b, const Call *call)
{
    Pair pair = arg_pair(call, DTYPE_F64);
    return finish(call, pair, float_power(b, pair.x, pair.y, arg(call, "exponent")));
}

static Datum lerp(Builder *b, const Call *call)
{
    arg_float(call, "self");
    Pair pair = arg_pair(call, result_type(b, call->arguments, 3));
    return finish(call, pair, interpolate(b, pair.x, pair.y, arg_as(call, "weight", pair.x->dtype)));
}

/* self + value * tensor1 OP tensor2 */
static Datum add_combined(Builder *b, const Call *call)
{
    if (call->variant == OP_DIVIDE && !dtype_is_float(result_type(b, call->arguments + 1, 2)))
        fail(b, "does not divide integers; convert an operand to a floating-point type");
    Pair pair = arg_pair(call, result_type(b, call->arguments, 3));
    Value scaled = ir_multiply(b, arg_as(call, "value", pair.x->dtype), pair.y);
    Value term = ir_binary(b, (Op)call->variant, scaled, ir_widen(b, arg_as(call, "tensor2", pair.dtype)));
    return finish(call, pair, ir_add(b, pair.x, term));
}

static Datum add_relu(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "relu", ATEN(call, "add", arg(call, "self"), arg(call, "other"), arg(call, "alpha")));
}

enum { EUCLID_STEPS = 4 };

/* Taking the remainder nearest to zero halves the divisor at least, so as many steps as bits are enough. */
static Datum euclid_steps(const Loop *loop, Sym counter, const Datum *carried)
{
    (void)counter;
    Builder *b = ((const Call *)loop->context)->b;
    Value x = datum_value(b, carried[0]), y = datum_value(b, carried[1]);
    for (int step = 0; step < EUCLID_STEPS; step++) {
        Value done = is_exactly(b, y, 0), rest = ir_binary(b, OP_REMAINDER, x, y);
        x = ir_select(b, done, x, y);
        y = except_where(b, ir_binary(b, OP_MINIMUM, rest, ir_subtract(b, y, rest)), done, 0);
    }
    return TUPLE(b, x, y);
}

enum { DIVISOR, MULTIPLE };

static Datum common_divisor_or_multiple(Builder *b, const Call *call)
{
    Pair pair = promoted_pair(call);
    if (!dtype_is_integer(pair.dtype))
        fail(b, "needs integers, got %s", dtype_name(pair.dtype));
    Shape shape = ir_broadcast_shape(b, pair.x->shape, pair.y->shape);
    DType wide = dtype_bytes(pair.dtype) == 8 ? DTYPE_I64 : DTYPE_I32, bits = wide == DTYPE_I64 ? DTYPE_U64 : DTYPE_U32;
    Value x = ir_broadcast(b, ir_cast(b, absolute(b, ir_cast(b, pair.x, wide)), bits), shape);
    Value y = ir_broadcast(b, ir_cast(b, absolute(b, ir_cast(b, pair.y, wide)), bits), shape);
    Loop loop = {ir_size(b, 8 * dtype_bytes(pair.dtype) / EUCLID_STEPS), .initial = TUPLE(b, x, y).items,
                 .carried_count = 2, .body = euclid_steps, .context = call};
    Value divisor = datum_as(b, run_loop(b, &loop).items[0], pair.dtype);
    if (call->variant == DIVISOR)
        return pointwise(call, divisor);
    Value cofactor = ir_cast(b, ir_divide(b, pair.x, divisor), wide);
    return finish(call, pair, absolute(b, ir_multiply(b, cofactor, ir_cast(b, pair.y, wide))));
}

#define OPERANDS "(Operand self, Operand other)"
#define SCALED_OPERANDS "(Operand self, Operand other, Scalar alpha=1)"

const AtenRow binary_rows[] = {
    {"add.Tensor|Scalar" SCALED_OPERANDS, add_or_subtract, OP_ADD},
    {"sub.Tensor|Scalar subtract.Tensor|Scalar" SCALED_OPERANDS, add_or_subtract, OP_SUBTRACT},
    {"rsub.Tensor|Scalar" SCALED_OPERANDS, reverse_subtract},
    {"mul.Tensor|Scalar multiply.Tensor|Scalar" OPERANDS, multiply},
    {"div.Tensor|Scalar|Tensor_mode|Scalar_mode divide.Tensor|Scalar|Tensor_mode|Scalar_mode"
     "(Operand self, Operand other, *, str? rounding_mode=None)",
     divide, ROUND_NOT},
    {"true_divide.Tensor|Scalar" OPERANDS, divide, ROUND_NOT},
    {"floor_divide.default|Scalar" OPERANDS, divide, ROUND_FLOOR},
    {"remainder.Tensor|Scalar|Scalar_Tensor" OPERANDS, modulo, ROUND_FLOOR},
    {"fmod.Tensor|Scalar" OPERANDS, modulo, ROUND_TRUNC},
    {"pow.Tensor_Tensor|Tensor_Scalar|Scalar(Operand self, Operand exponent)", power},
    {"atan2 arctan2" OPERANDS, float_function, OP_ATAN2},
    {"copysign.Tensor|Scalar" OPERANDS, float_function, OP_COPYSIGN},
    {"maximum" OPERANDS, plain, OP_MAXIMUM},
    {"minimum" OPERANDS, plain, OP_MINIMUM},
    {"max.other(Tensor self, Tensor other)", plain, OP_MAXIMUM},
    {"min.other(Tensor self, Tensor other)", plain, OP_MINIMUM},
    {"bitwise_and.Tensor|Scalar|Scalar_Tensor" OPERANDS, plain, OP_AND},
    {"bitwise_or.Tensor|Scalar|Scalar_Tensor" OPERANDS, plain, OP_OR},
    {"bitwise_xor.Tensor|Scalar|Scalar_Tensor" OPERANDS, plain, OP_XOR},
    {"bitwise_left_shift.Tensor|Tensor_Scalar|Scalar_Tensor" OPERANDS, plain, OP_SHIFT_LEFT},
    {"bitwise_right_shift.Tensor|Tensor_Scalar|Scalar_Tensor" OPERANDS, plain, OP_SHIFT_RIGHT},
    {"logical_and" OPERANDS, logical, OP_AND},
    {"logical_or" OPERANDS, logical, OP_OR},
    {"logical_xor" OPERANDS, logical, OP_XOR},
    {"eq.Tensor|Scalar" OPERANDS, compare, OP_EQUAL},
    {"ne.Tensor|Scalar not_equal.Tensor|Scalar" OPERANDS, compare, OP_NOT_EQUAL},
    {"lt.Tensor|Scalar less.Tensor|Scalar" OPERANDS, compare, OP_LESS},
    {"le.Tensor|Scalar less_equal.Tensor|Scalar" OPERANDS, compare, OP_LESS_EQUAL},
    {"gt.Tensor|Scalar greater.Tensor|Scalar" OPERANDS, compare_reversed, OP_LESS},
    {"ge.Tensor|Scalar greater_equal.Tensor|Scalar" OPERANDS, compare_reversed, OP_LESS_EQUAL},
    {"where.self|ScalarSelf|ScalarOther|Scalar(Tensor condition, Operand self, Operand other)", where},
    {"masked_fill.Scalar|Tensor(Tensor self, Tensor mask, Operand value)", masked_fill},
    {"clamp.default|Tensor clip.default|Tensor(Tensor self, Operand? min=None, Operand? max=None)", clamp},
    {"clamp_min.default|Tensor(Tensor self, Operand min)", clamp},
    {"clamp_max.default|Tensor(Tensor self, Operand max)", clamp},
    {"fmax" OPERANDS, extreme_number, OP_MAXIMUM},
    {"fmin" OPERANDS, extreme_number, OP_MINIMUM},
    {"hypot" OPERANDS, hypotenuse},
    {"heaviside(Tensor self, Tensor values)", heaviside},
    {"xlogy.Tensor|Scalar_Self|Scalar_Other special_xlogy.default|self_scalar|other_scalar" OPERANDS, times_logarithm,
     OP_LOG},
    {"special_xlog1py.default|self_scalar|other_scalar" OPERANDS, times_logarithm, OP_LOG1P},
    {"logaddexp" OPERANDS, add_logarithms},
    {"logaddexp2" OPERANDS, add_binary_logarithms},
    {"float_power.Tensor_Tensor|Tensor_Scalar|Scalar(Operand self, Operand exponent)", double_power},
    {"lerp.Scalar|Tensor(Tensor self, Tensor end, Operand weight)", lerp},
    {"addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)", add_combined, OP_MULTIPLY},
    {"addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)", add_combined, OP_DIVIDE},
    {"_add_relu.Tensor|Scalar" SCALED_OPERANDS, add_relu},
    {"gcd" OPERANDS, common_divisor_or_multiple, DIVISOR},
    {"lcm" OPERANDS, common_divisor_or_multiple, MULTIPLE},
    {0},
};
