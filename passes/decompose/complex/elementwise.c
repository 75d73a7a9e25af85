/* The complex rules of elementwise ops. */
#include "passes/decompose/algorithms/complex_math.h"
#include "passes/decompose/complex/rules.h"

/* Of the first `count` arguments. It is refused unless it is complex, as when only `alpha` is. */
static DType promoted(const Call *call, int count)
{
    DType dtype = result_type(call->b, call->arguments, count);
    if (!dtype_is_complex(dtype))
        refuse_complex(call->b);
    return dtype;
}

static Complex operand(const Call *call, int position, DType dtype)
{
    return datum_parts(call->b, call->arguments[position], dtype);
}

#define NUMBER(name, ops) FUNCTION_##name,
enum { COMPLEX_FUNCTIONS(NUMBER) };

static Datum function(const Call *call, const ComplexRule *rule)
{
#define POINTER(name, ops) complex_##name,
    static Complex (*const functions[])(Builder *, Complex) = {COMPLEX_FUNCTIONS(POINTER)};
    return pointwise_complex(call, functions[rule->variant](call->b, operand(call, 0, promoted(call, 1))));
}

enum { MAGNITUDE, ANGLE, IS_REAL };

static Datum measure(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    Complex z = operand(call, 0, promoted(call, 1));
    if (rule->variant == IS_REAL)
        return pointwise(call, is_exactly(b, z.im, 0));
    return pointwise(call, rule->variant == ANGLE ? complex_angle(b, z) : complex_abs(b, z));
}

/* The real test, of each part. The variant joins the answers. */
static Datum test_parts(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    DType dtype = promoted(call, call->count);
    Datum parts[2][2];
    for (int i = 0; i < call->count; i++) {
        Complex z = operand(call, i, dtype);
        parts[0][i] = fresh(b, z.re);
        parts[1][i] = fresh(b, z.im);
    }
    Value first = datum_value(b, decompose_real(call, parts[0]));
    return pointwise(call, ir_binary(b, (Op)rule->variant, first, datum_value(b, decompose_real(call, parts[1]))));
}

static Complex scaled_by(const Call *call, Complex z, const char *factor)
{
    if (datum_equals(arg(call, factor), 1))
        return z;
    return complex_multiply(call->b, z, datum_parts(call->b, arg(call, factor), dtype_complex_of(z.re->dtype)));
}

static Datum arithmetic(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    if (has_arg(call, "rounding_mode"))
        refuse_complex(b);
    DType dtype = promoted(call, 2);
    Complex z = operand(call, 0, dtype), w = operand(call, 1, dtype);
    switch (rule->variant) {
    case OP_ADD: return pointwise_complex(call, complex_add(b, z, scaled_by(call, w, "alpha")));
    case OP_SUBTRACT: return pointwise_complex(call, complex_subtract(b, z, scaled_by(call, w, "alpha")));
    case OP_MULTIPLY: return pointwise_complex(call, complex_multiply(b, z, w));
    default: return pointwise_complex(call, complex_divide(b, z, w));
    }
}

/* self + value * tensor1 OP tensor2 */
static Datum add_combined(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    DType dtype = promoted(call, 3);
    Complex self = operand(call, 0, dtype), scaled = scaled_by(call, operand(call, 1, dtype), "value");
    Complex term = (rule->variant == OP_DIVIDE ? complex_divide : complex_multiply)(b, scaled, operand(call, 2, dtype));
    return pointwise_complex(call, complex_add(b, self, term));
}

/* From the nearer end, so that the weights 0 and 1 are exact. */
static Datum lerp(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    Builder *b = call->b;
    DType dtype = promoted(call, 3);
    Complex start = operand(call, 0, dtype), end = operand(call, 1, dtype), weight = operand(call, 2, dtype);
    Value near_start = is_below(b, complex_abs(b, weight), 0.5);
    weight.re = ir_select(b, near_start, weight.re, add_real(b, weight.re, -1));
    Complex step = complex_multiply(b, weight, complex_subtract(b, end, start));
    return pointwise_complex(call, complex_add(b, complex_select(b, near_start, start, end), step));
}

/* Equal, or |z - w| is finite and at most atol + rtol * |w|. */
static Datum is_close(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    Builder *b = call->b;
    Datum z = arg(call, "self"), w = arg(call, "other"), close = ATEN(call, "eq", z, w);
    if (!(arg_real(call, "rtol") >= 0) || !(arg_real(call, "atol") >= 0))
        fail(b, "rtol and atol cannot be negative");
    if (arg_bool(call, "equal_nan")) {
        Datum first = ATEN(call, "isnan", z);
        close = ATEN(call, "logical_or", close, ATEN(call, "logical_and", first, ATEN(call, "isnan", w)));
    }
    Value error = ATEN_VALUE(call, "abs", ATEN(call, "sub", z, w)), finite = is_below(b, error, INFINITY);
    Value allowed = ir_cast(b, ATEN_VALUE(call, "abs", w), error->dtype);
    allowed = add_real(b, multiply_real(b, allowed, arg_real(call, "rtol")), arg_real(call, "atol"));
    Value near = both(b, finite, ir_binary(b, OP_LESS_EQUAL, error, allowed));
    return pointwise(call, either(b, datum_value(b, close), near));
}

/* PyTorch has exact forms for the same few exponents. */
static Complex raised(Builder *b, Complex z, Datum exponent, DType dtype)
{
    if (datum_equals(exponent, 0))
        return (Complex){ir_broadcast(b, ir_real(b, z.re->dtype, 1), z.re->shape), ir_real(b, z.re->dtype, 0)};
    if (datum_equals(exponent, 1))
        return z;
    if (datum_equals(exponent, 2))
        return complex_multiply(b, z, z);
    if (datum_equals(exponent, 3))
        return complex_multiply(b, complex_multiply(b, z, z), z);
    if (datum_equals(exponent, 0.5))
        return complex_sqrt(b, z);
    if (datum_equals(exponent, -0.5))
        return complex_rsqrt(b, z);
    if (datum_equals(exponent, -1))
        return complex_reciprocal(b, z);
    if (datum_equals(exponent, -2))
        return complex_reciprocal(b, complex_multiply(b, z, z));
    return complex_power(b, z, datum_parts(b, exponent, dtype));
}

enum { IN_OWN_TYPE, IN_DOUBLE };

static Datum power(const Call *call, const ComplexRule *rule)
{
    DType dtype = rule->variant == IN_DOUBLE ? DTYPE_C128 : promoted(call, 2);
    return pointwise_complex(call, raised(call->b, operand(call, 0, dtype), call->arguments[1], dtype));
}

#define RULE(name, ops) {ops, function, FUNCTION_##name},

const ComplexRule elementwise_rules[] = {
    {"abs absolute", measure, MAGNITUDE},
    {"angle", measure, ANGLE},
    {"isreal", measure, IS_REAL},
    {"eq isfinite", test_parts, OP_AND},
    {"ne not_equal isnan isinf", test_parts, OP_OR},
    {"add", arithmetic, OP_ADD},
    {"sub subtract", arithmetic, OP_SUBTRACT},
    {"mul multiply", arithmetic, OP_MULTIPLY},
    {"div divide true_divide", arithmetic, OP_DIVIDE},
    {"addcmul", add_combined, OP_MULTIPLY},
    {"addcdiv", add_combined, OP_DIVIDE},
    {"lerp", lerp},
    {"isclose", is_close},
    {"pow", power, IN_OWN_TYPE},
    {"float_power", power, IN_DOUBLE},
    /* clang-format off */
    COMPLEX_FUNCTIONS(RULE)
    {0},
    /* clang-format on */
};
