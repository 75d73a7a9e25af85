/* Elementwise ops of one operand. */
#include "passes/decompose/aten.h"

/* Integers become f32. */
static Datum float_function(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    return pointwise(call, ir_unary(b, (Op)call->variant, ir_cast(b, x, float_type(b, x->dtype))));
}

enum { RECIPROCAL, RECIPROCAL_ROOT, SIGMOID };

static Datum float_formula(Builder *b, const Call *call)
{
    static Value (*const formulas[])(Builder *, Value) = {reciprocal, reciprocal_root, sigmoid};
    DType dtype = float_type(b, arg_tensor(call, "self")->dtype);
    return pointwise(call, ir_cast(b, formulas[call->variant](b, arg_as(call, "self", dtype_widened(dtype))), dtype));
}

static Datum same_type(Builder *b, const Call *call)
{
    return pointwise(call, ir_unary(b, (Op)call->variant, arg_value(call, "self")));
}

static Datum rounding(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    return pointwise(call, dtype_is_float(x->dtype) ? ir_unary(b, (Op)call->variant, x) : x);
}

static Datum logical_not(Builder *b, const Call *call)
{
    return pointwise(call, ir_unary(b, OP_NOT, arg_as(call, "self", DTYPE_BOOL)));
}

static Datum test_nan(Builder *b, const Call *call)
{
    return pointwise(call, is_nan(b, arg_value(call, "self")));
}

/* Compares the magnitude with infinity. */
static Datum test_magnitude(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    Value magnitude = absolute(b, ir_cast(b, x, float_type(b, x->dtype)));
    return pointwise(call, binary_real(b, (Op)call->variant, magnitude, INFINITY));
}

static Datum square(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "pow", arg(call, "self"), 2);
}

static Datum positive(Builder *b, const Call *call)
{
    if (arg_tensor(call, "self")->dtype == DTYPE_BOOL)
        fail(b, "does not take bool");
    return arg(call, "self");
}

/* NaN gives 0. */
static Datum sign(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), above = ir_cast(b, is_above(b, x, 0), x->dtype);
    return pointwise(call, except_where(b, above, is_below(b, x, 0), -1));
}

static Datum angle(Builder *b, const Call *call)
{
    Value x = arg_as(call, "self", float_type(b, arg_tensor(call, "self")->dtype));
    Value zero_or_nan = only_where(b, x, is_nan(b, x), 0);
    return pointwise(call, except_where(b, zero_or_nan, is_below(b, x, 0), M_PI));
}

static Datum fraction(Builder *b, const Call *call)
{
    Value x = arg_float(call, "self");
    return pointwise(call, ir_subtract(b, x, ir_unary(b, OP_TRUNC, x)));
}

static Datum round_decimals(Builder *b, const Call *call)
{
    double decimals = (double)arg_int(call, "decimals"), scale = pow(10, fabs(decimals));
    if (decimals == 0)
        return ATEN(call, "round.default", arg(call, "self"));
    Value self = arg_float(call, "self"), x = ir_widen(b, self);
    x = ir_unary(b, OP_RINT, binary_real(b, decimals > 0 ? OP_MULTIPLY : OP_DIVIDE, x, scale));
    return pointwise(call, ir_cast(b, binary_real(b, decimals > 0 ? OP_DIVIDE : OP_MULTIPLY, x, scale), self->dtype));
}

enum { TO_RADIANS, TO_DEGREES };

static Datum convert_angle(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "mul", arg(call, "self"), call->variant == TO_RADIANS ? M_PI / 180 : 180 / M_PI);
}

/* The variant is the sign. */
static Datum test_infinity(Builder *b, const Call *call)
{
    Value x = arg_as(call, "self", float_type(b, arg_tensor(call, "self")->dtype));
    return pointwise(call, is_exactly(b, x, copysign(INFINITY, call->variant)));
}

static Datum test_real(Builder *b, const Call *call)
{
    return pointwise(call, ir_broadcast(b, ir_integer(b, DTYPE_BOOL, 1), arg_tensor(call, "self")->shape));
}

const AtenRow unary_rows[] = {
    {"neg negative(Tensor self)", same_type, OP_NEGATE},
    {"abs absolute(Tensor self)", same_type, OP_ABSOLUTE},
    {"bitwise_not(Tensor self)", same_type, OP_NOT},
    {"logical_not(Tensor self)", logical_not},
    {"floor(Tensor self)", rounding, OP_FLOOR},
    {"ceil(Tensor self)", rounding, OP_CEIL},
    {"trunc fix(Tensor self)", rounding, OP_TRUNC},
    {"round(Tensor self)", rounding, OP_RINT},
    {"isnan(Tensor self)", test_nan},
    {"isinf(Tensor self)", test_magnitude, OP_EQUAL},
    {"isfinite(Tensor self)", test_magnitude, OP_LESS},
    {"square(Tensor self)", square},
    {"reciprocal(Tensor self)", float_formula, RECIPROCAL},
    {"rsqrt(Tensor self)", float_formula, RECIPROCAL_ROOT},
    {"sigmoid special_expit(Tensor self)", float_formula, SIGMOID},
    {"sqrt(Tensor self)", float_function, OP_SQRT},
    {"exp(Tensor self)", float_function, OP_EXP},
    {"exp2 special_exp2(Tensor self)", float_function, OP_EXP2},
    {"expm1 special_expm1(Tensor self)", float_function, OP_EXPM1},
    {"log(Tensor self)", float_function, OP_LOG},
    {"log2(Tensor self)", float_function, OP_LOG2},
    {"log10(Tensor self)", float_function, OP_LOG10},
    {"log1p special_log1p(Tensor self)", float_function, OP_LOG1P},
    {"sin(Tensor self)", float_function, OP_SIN},
    {"cos(Tensor self)", float_function, OP_COS},
    {"tan(Tensor self)", float_function, OP_TAN},
    {"asin arcsin(Tensor self)", float_function, OP_ASIN},
    {"acos arccos(Tensor self)", float_function, OP_ACOS},
    {"atan arctan(Tensor self)", float_function, OP_ATAN},
    {"sinh(Tensor self)", float_function, OP_SINH},
    {"cosh(Tensor self)", float_function, OP_COSH},
    {"tanh(Tensor self)", float_function, OP_TANH},
    {"asinh arcsinh(Tensor self)", float_function, OP_ASINH},
    {"acosh arccosh(Tensor self)", float_function, OP_ACOSH},
    {"atanh arctanh(Tensor self)", float_function, OP_ATANH},
    {"erf special_erf(Tensor self)", float_function, OP_ERF},
    {"erfc special_erfc(Tensor self)", float_function, OP_ERFC},
    {"lgamma special_gammaln(Tensor self)", float_function, OP_LGAMMA},
    {"positive(Tensor self)", positive},
    {"sign sgn(Tensor self)", sign},
    {"angle(Tensor self)", angle},
    {"frac(Tensor self)", fraction},
    {"round.decimals(Tensor self, *, int decimals)", round_decimals},
    {"special_round(Tensor self, *, int decimals=0)", round_decimals},
    {"deg2rad(Tensor self)", convert_angle, TO_RADIANS},
    {"rad2deg(Tensor self)", convert_angle, TO_DEGREES},
    {"isposinf(Tensor self)", test_infinity, 1},
    {"isneginf(Tensor self)", test_infinity, -1},
    {"isreal(Tensor self)", test_real},
    {0},
};
