#include "ir/core/dtype.h"

#include <math.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *name, *torch_name, *alias;
    int bytes;
    bool is_signed;
    int fraction_bits; /* 0 unless a float */
} DTypeRow;

static const DTypeRow rows[DTYPE_COUNT] = {
    [DTYPE_BOOL] = {"bool", "bool", NULL, 1, false},
    [DTYPE_U8] = {"u8", "uint8", NULL, 1, false},
    [DTYPE_I8] = {"i8", "int8", NULL, 1, true},
    [DTYPE_U16] = {"u16", "uint16", NULL, 2, false},
    [DTYPE_I16] = {"i16", "int16", "short", 2, true},
    [DTYPE_U32] = {"u32", "uint32", NULL, 4, false},
    [DTYPE_I32] = {"i32", "int32", "int", 4, true},
    [DTYPE_U64] = {"u64", "uint64", NULL, 8, false},
    [DTYPE_I64] = {"i64", "int64", "long", 8, true},
    [DTYPE_F16] = {"f16", "float16", "half", 2, true, 10},
    [DTYPE_BF16] = {"bf16", "bfloat16", NULL, 2, true, 7},
    [DTYPE_F32] = {"f32", "float32", "float", 4, true, 23},
    [DTYPE_F64] = {"f64", "float64", "double", 8, true, 52},
};

const char *dtype_name(DType dtype)
{
    return rows[dtype].name;
}

int dtype_bytes(DType dtype)
{
    return rows[dtype].bytes;
}

bool dtype_is_float(DType dtype)
{
    return rows[dtype].fraction_bits != 0;
}

bool dtype_is_half(DType dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

bool dtype_is_integer(DType dtype)
{
    return dtype != DTYPE_BOOL && !dtype_is_float(dtype);
}

bool dtype_is_signed(DType dtype)
{
    return rows[dtype].is_signed;
}

DType dtype_widened(DType dtype)
{
    return dtype_is_half(dtype) ? DTYPE_F32 : dtype;
}

bool dtype_parse(const char *text, DType *dtype)
{
    static const char prefix[] = "torch.";
    if (!strncmp(text, prefix, sizeof prefix - 1))
        text += sizeof prefix - 1;
    for (DType candidate = 0; candidate < DTYPE_COUNT; candidate++) {
        const DTypeRow *row = &rows[candidate];
        if (!strcasecmp(text, row->name) || !strcmp(text, row->torch_name) ||
            (row->alias && !strcmp(text, row->alias))) {
            *dtype = candidate;
            return true;
        }
    }
    return false;
}

/* Rounds to the nearest value of a 16-bit type, ties to even. */
static uint64_t half_to_bits(double value, int fraction_bits)
{
    int bias = (1 << (14 - fraction_bits)) - 1;
    uint64_t sign = signbit(value) ? 0x8000 : 0, infinity = 0x7fffU >> fraction_bits << fraction_bits;
    if (isnan(value))
        return sign | infinity | 1U << (fraction_bits - 1);
    if (isinf(value))
        return sign | infinity;
    int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
    /* The leading one of the significand, and any carry from rounding, add to the exponent field. */
    uint64_t significand = (uint64_t)rint(ldexp(fabs(value), fraction_bits - exponent));
    uint64_t bits = ((uint64_t)(exponent + bias - 1) << fraction_bits) + significand;
    return sign | (bits < infinity ? bits : infinity);
}

static double half_from_bits(uint64_t bits, int fraction_bits)
{
    int bias = (1 << (14 - fraction_bits)) - 1, field = (int)((bits & 0x7fff) >> fraction_bits);
    int fraction = (int)(bits & ((1U << fraction_bits) - 1));
    double magnitude;
    if (field == 2 * bias + 1)
        magnitude = fraction ? NAN : INFINITY;
    else if (field == 0)
        magnitude = ldexp(fraction, 1 - bias - fraction_bits);
    else
        magnitude = ldexp(fraction + (1 << fraction_bits), field - bias - fraction_bits);
    return copysign(magnitude, bits & 0x8000 ? -1 : 1);
}

static uint64_t low_bits(int count)
{
    return UINT64_MAX >> (64 - count);
}

uint64_t scalar_to_bits(Scalar value, DType dtype)
{
    if (dtype_is_half(dtype))
        return half_to_bits(value.real, rows[dtype].fraction_bits);
    if (dtype == DTYPE_F32) {
        float single = (float)value.real;
        uint32_t bits;
        memcpy(&bits, &single, sizeof bits);
        return bits;
    }
    return (uint64_t)value.integer & low_bits(8 * rows[dtype].bytes);
}

Scalar scalar_from_bits(uint64_t bits, DType dtype)
{
    int width = 8 * rows[dtype].bytes;
    bits &= low_bits(width);
    if (dtype_is_half(dtype))
        return (Scalar){.real = half_from_bits(bits, rows[dtype].fraction_bits)};
    if (dtype == DTYPE_F32) {
        uint32_t word = (uint32_t)bits;
        float single;
        memcpy(&single, &word, sizeof single);
        return (Scalar){.real = single};
    }
    if (dtype == DTYPE_BOOL)
        return (Scalar){.integer = bits != 0};
    if (rows[dtype].is_signed && bits >> (width - 1))
        bits |= ~low_bits(width);
    return (Scalar){.integer = (int64_t)bits};
}

Scalar scalar_cast(Scalar value, DType from, DType to)
{
    bool from_float = dtype_is_float(from);
    if (to == DTYPE_BOOL)
        return (Scalar){.integer = from_float ? value.real != 0 : value.integer != 0};
    if (!dtype_is_float(to)) {
        int64_t whole = value.integer;
        if (from_float)
            whole = fabs(value.real) < 0x1p63 ? (int64_t)value.real : INT64_MIN;
        return scalar_from_bits((uint64_t)whole, to);
    }
    if (to == DTYPE_F64) {
        if (from_float)
            return value;
        return (Scalar){.real = from == DTYPE_U64 ? (double)(uint64_t)value.integer : (double)value.integer};
    }
    /* As in PyTorch, the way to a half type is through f32. */
    float single;
    if (from_float)
        single = (float)value.real;
    else
        single = from == DTYPE_U64 ? (float)(uint64_t)value.integer : (float)value.integer;
    return scalar_from_bits(scalar_to_bits((Scalar){.real = single}, to), to);
}

Scalar scalar_lowest(DType dtype)
{
    if (dtype_is_float(dtype))
        return (Scalar){.real = -INFINITY};
    return (Scalar){.integer = rows[dtype].is_signed ? -scalar_highest(dtype).integer - 1 : 0};
}

Scalar scalar_highest(DType dtype)
{
    if (dtype_is_float(dtype))
        return (Scalar){.real = INFINITY};
    return scalar_from_bits(low_bits(8 * rows[dtype].bytes - rows[dtype].is_signed), dtype);
}
