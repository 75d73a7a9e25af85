/* Ops about floating-point numbers as such: their bits, their special values, and being equal or close. */
#include "passes/decompose/aten.h"

typedef struct {
    DType bits;
    int fraction_bits, largest_exponent;
} Format;

static Format format_of(DType dtype)
{
    static const DType by_bytes[] = {[1] = DTYPE_I8, [2] = DTYPE_I16, [4] = DTYPE_I32, [8] = DTYPE_I64};
    return (Format){by_bytes[dtype_bytes(dtype)], dtype_format(dtype).fraction_bits, dtype_format(dtype).bias};
}

static Value bits_of(Builder *b, Value x)
{
    return ir_bitcast(b, x, format_of(x->dtype).bits);
}

static Datum sign_bit(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    return pointwise(call, is_below(b, dtype_is_float(x->dtype) ? bits_of(b, x) : x, 0));
}

/* Floats of one sign are ordered as their bits are. */
static Datum next_after(Builder *b, const Call *call)
{
    DType dtype = result_type(b, call->arguments, 2);
    require_float(b, dtype);
    if (dtype_is_float8(dtype))
        fail(b, "does not take %s", dtype_name(dtype));
    Value x = arg_as(call, "self", dtype), y = arg_as(call, "other", dtype), zero = is_exactly(b, x, 0);
    Value rises = ir_binary(b, OP_LESS, x, y), grows = either(b, zero, ir_binary(b, OP_XOR, rises, is_below(b, x, 0)));
    Value bits = bits_of(b, ir_select(b, zero, ir_binary(b, OP_COPYSIGN, x, y), x));
    Value step = only_where(b, ir_integer(b, bits->dtype, 1), grows, -1);
    Value next = ir_bitcast(b, ir_add(b, bits, step), dtype);
    next = ir_select(b, ir_binary(b, OP_EQUAL, x, y), y, next);
    next = except_where(b, next, is_nan(b, x), NAN);
    return pointwise(call, except_where(b, next, is_nan(b, y), NAN));
}

/* x * 2^exponent, by three normal powers of two. The largest comes last, so a subnormal result is rounded once. */
static Value scaled_exactly(Builder *b, Value x, Value exponent)
{
    Format format = format_of(x->dtype);
    int most = format.largest_exponent;
    Value factors[3];
    Value rest = ir_cast(b, clamp_real(b, ir_cast(b, exponent, DTYPE_I64), -3 * most, 3 * most), format.bits);
    for (int k = 0; k < 3; k++) {
        Value part = clamp_real(b, rest, 1 - most, most);
        factors[k] =
            ir_bitcast(b, binary_real(b, OP_SHIFT_LEFT, add_real(b, part, most), format.fraction_bits), x->dtype);
        rest = ir_subtract(b, rest, part);
    }
    for (int k = 2; k >= 0; k--)
        x = ir_multiply(b, x, factors[k]);
    return x;
}

static Datum load_exponent(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), exponent = arg_value(call, "other");
    if (dtype_is_float(x->dtype) && !dtype_is_float(exponent->dtype))
        return pointwise(call, ir_cast(b, scaled_exactly(b, ir_widen(b, x), exponent), x->dtype));
    Datum two = dtype_is_float(x->dtype) && x->dtype != DTYPE_F32 ? fresh(b, ir_real(b, x->dtype, 2)) : of_real(b, 2);
    return ATEN(call, "mul", arg(call, "self"), ATEN(call, "pow", two, arg(call, "other")));
}

/* x = mantissa * 2^exponent, with a mantissa in [0.5, 1). Zeros, infinities and NaN have the exponent 0. */
static Datum split_exponent(Builder *b, const Call *call)
{
    Value self = arg_float(call, "self"), x = ir_widen(b, self), magnitude = absolute(b, x);
    Format format = format_of(x->dtype);
    Value subnormal = is_below(b, magnitude, ldexp(1, 1 - format.largest_exponent));
    Value normal = ir_select(b, subnormal, multiply_real(b, magnitude, ldexp(1, format.fraction_bits)), magnitude);
    Value field = binary_real(b, OP_SHIFT_RIGHT, bits_of(b, normal), format.fraction_bits);
    field = ir_select(b, subnormal, add_real(b, field, -format.fraction_bits), field);
    Value exponent = ir_cast(b, add_real(b, field, 1 - format.largest_exponent), DTYPE_I32);
    exponent = except_where(b, exponent, is_exactly(b, magnitude, 0), 0);
    exponent = only_where(b, exponent, is_below(b, magnitude, INFINITY), 0);
    Datum mantissa = pointwise(call, ir_cast(b, scaled_exactly(b, x, negated(b, exponent)), self->dtype));
    return TUPLE(b, mantissa, pointwise(call, exponent));
}

static Datum nan_to_number(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    if (!dtype_is_float(x->dtype))
        return pointwise(call, x);
    double largest = scalar_from_bits(dtype_largest_bits(x->dtype), x->dtype).real;
    Value nan = arg_or(call, "nan", x->dtype, 0), high = arg_or(call, "posinf", x->dtype, largest);
    Value low = arg_or(call, "neginf", x->dtype, -largest), result = ir_select(b, is_nan(b, x), nan, x);
    result = ir_select(b, is_exactly(b, x, INFINITY), high, result);
    return pointwise(call, ir_select(b, is_exactly(b, x, -INFINITY), low, result));
}

/* Equal, or |x - y| is finite and at most atol + |rtol * y|. Each step rounds, as in PyTorch. */
static Datum is_close(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), y = arg_value(call, "other");
    require_same_type(b, x, y);
    double rtol = arg_real(call, "rtol"), atol = arg_real(call, "atol");
    if (!(rtol >= 0) || !(atol >= 0))
        fail(b, "rtol and atol cannot be negative");
    Value close = ir_binary(b, OP_EQUAL, x, y), x_is_nan = is_nan(b, x);
    if (arg_bool(call, "equal_nan"))
        close = either(b, close, both(b, x_is_nan, is_nan(b, y)));
    if (rtol == 0 && atol == 0)
        return pointwise(call, close);
    y = ir_cast(b, y, float_type(b, y->dtype));
    Value allowed = add_real(b, absolute(b, ATEN_VALUE(call, "mul", y, rtol)), atol);
    Value error = absolute(b, ir_subtract(b, ir_cast(b, x, y->dtype), y)), finite = is_below(b, error, INFINITY);
    return pointwise(call, either(b, close, both(b, finite, ir_binary(b, OP_LESS_EQUAL, error, allowed))));
}

static Datum all_close(Builder *b, const Call *call)
{
    return ATEN(call, "item", ATEN(call, "all", is_close(b, call)));
}

/* Sizes may differ at run time alone, so the part that both tensors have is compared. */
static Datum all_equal(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), y = arg_value(call, "other");
    Sym same_shape = ir_size(b, x->shape.rank == y->shape.rank), zero = ir_size(b, 0), one = ir_size(b, 1);
    for (int d = 0; d < x->shape.rank && !sym_is(same_shape, 0); d++) {
        Sym shared = sym_minimum(x->shape.sizes[d], y->shape.sizes[d]);
        same_shape = sym_and(same_shape, sym_equal(x->shape.sizes[d], y->shape.sizes[d]));
        x = ir_slice(b, x, d, zero, shared, one);
        y = ir_slice(b, y, d, zero, shared, one);
    }
    if (sym_is(same_shape, 0))
        return of_bool(b, false);
    Datum same_values = ATEN(call, "item", ATEN(call, "all", ATEN(call, "eq", x, y)));
    return of_condition(b, sym_and(same_shape, same_values.integer));
}

static Datum is_nonzero(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "item", arg_as(call, "self", DTYPE_BOOL));
}

#define TOLERANCES "(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)"

const AtenRow floating_rows[] = {
    {"signbit(Tensor self)", sign_bit},
    {"nextafter(Tensor self, Tensor other)", next_after},
    {"ldexp.Tensor(Tensor self, Tensor other)", load_exponent},
    {"frexp.Tensor(Tensor self)", split_exponent},
    {"nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)", nan_to_number},
    {"isclose" TOLERANCES, is_close},
    {"allclose" TOLERANCES, all_close},
    {"equal(Tensor self, Tensor other)", all_equal},
    {"is_nonzero(Tensor self)", is_nonzero},
    {0},
};
