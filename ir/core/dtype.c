#include "ir/core/dtype.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "runtime/include/fxc.h"

typedef struct {
    const char *name, *torch_name, *alias;
    int bytes;
    bool is_signed;
    int api_code;
    FloatFormat format; /* zeros unless a float */
} DTypeRow;

static const DTypeRow rows[DTYPE_COUNT] = {
    [DTYPE_BOOL] = {"bool", "bool", NULL, 1, false, FXC_TYPE_BOOL},
    [DTYPE_U8] = {"u8", "uint8", NULL, 1, false, FXC_TYPE_UINT},
    [DTYPE_I8] = {"i8", "int8", NULL, 1, true, FXC_TYPE_INT},
    [DTYPE_U16] = {"u16", "uint16", NULL, 2, false, FXC_TYPE_UINT},
    [DTYPE_I16] = {"i16", "int16", "short", 2, true, FXC_TYPE_INT},
    [DTYPE_U32] = {"u32", "uint32", NULL, 4, false, FXC_TYPE_UINT},
    [DTYPE_I32] = {"i32", "int32", "int", 4, true, FXC_TYPE_INT},
    [DTYPE_U64] = {"u64", "uint64", NULL, 8, false, FXC_TYPE_UINT},
    [DTYPE_I64] = {"i64", "int64", "long", 8, true, FXC_TYPE_INT},
    [DTYPE_F16] = {"f16", "float16", "half", 2, true, FXC_TYPE_FLOAT, {10, 15}},
    [DTYPE_BF16] = {"bf16", "bfloat16", NULL, 2, true, FXC_TYPE_BFLOAT, {7, 127}},
    [DTYPE_F32] = {"f32", "float32", "float", 4, true, FXC_TYPE_FLOAT, {23, 127}},
    [DTYPE_F64] = {"f64", "float64", "double", 8, true, FXC_TYPE_FLOAT, {52, 1023}},
    [DTYPE_F8_E4M3] = {"f8_e4m3", "float8_e4m3fn", NULL, 1, true, FXC_TYPE_FLOAT8_E4M3FN, {3, 7, OVERFLOW_SATURATES}},
    [DTYPE_F8_E5M2] = {"f8_e5m2", "float8_e5m2", NULL, 1, true, FXC_TYPE_FLOAT8_E5M2, {2, 15}},
    [DTYPE_F8_E4M3_FNUZ] =
        {"f8_e4m3fnuz", "float8_e4m3fnuz", NULL, 1, true, FXC_TYPE_FLOAT8_E4M3FNUZ, {3, 8, OVERFLOW_TO_NAN}},
    [DTYPE_F8_E5M2_FNUZ] =
        {"f8_e5m2fnuz", "float8_e5m2fnuz", NULL, 1, true, FXC_TYPE_FLOAT8_E5M2FNUZ, {2, 16, OVERFLOW_TO_NAN}},
    [DTYPE_C64] = {"c64", "complex64", "cfloat", 8, true, FXC_TYPE_COMPLEX},
    [DTYPE_C128] = {"c128", "complex128", "cdouble", 16, true, FXC_TYPE_COMPLEX},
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
    return rows[dtype].format.fraction_bits != 0;
}

bool dtype_is_half(DType dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

bool dtype_is_float8(DType dtype)
{
    return dtype_is_float(dtype) && rows[dtype].bytes == 1;
}

bool dtype_is_narrow_float(DType dtype)
{
    return dtype_is_float(dtype) && rows[dtype].bytes < 4;
}

bool dtype_is_integer(DType dtype)
{
    return dtype != DTYPE_BOOL && !dtype_is_float(dtype) && !dtype_is_complex(dtype);
}

bool dtype_is_complex(DType dtype)
{
    return dtype == DTYPE_C64 || dtype == DTYPE_C128;
}

DType dtype_part(DType dtype)
{
    return dtype == DTYPE_C64 ? DTYPE_F32 : dtype == DTYPE_C128 ? DTYPE_F64 : dtype;
}

DType dtype_complex_of(DType part)
{
    return part == DTYPE_F64 ? DTYPE_C128 : DTYPE_C64;
}

bool dtype_is_byte(DType dtype)
{
    return dtype == DTYPE_U8 || dtype == DTYPE_I8;
}

bool dtype_is_signed(DType dtype)
{
    return rows[dtype].is_signed;
}

DType dtype_widened(DType dtype)
{
    return dtype_is_narrow_float(dtype) ? DTYPE_F32 : dtype;
}

FloatFormat dtype_format(DType dtype)
{
    return rows[dtype].format;
}

int dtype_api_code(DType dtype)
{
    return rows[dtype].api_code;
}

static uint64_t sign_bit(DType dtype)
{
    return UINT64_C(1) << (8 * rows[dtype].bytes - 1);
}

uint64_t dtype_largest_bits(DType dtype)
{
    FloatFormat format = rows[dtype].format;
    uint64_t special = format.overflow == OVERFLOW_TO_INFINITY ? UINT64_C(1) << format.fraction_bits
                                                               : format.overflow == OVERFLOW_SATURATES;
    return sign_bit(dtype) - 1 - special;
}

uint64_t dtype_nan_bits(DType dtype)
{
    FloatFormat format = rows[dtype].format;
    if (dtype_is_float8(dtype))
        return sign_bit(dtype) - (format.overflow != OVERFLOW_TO_NAN);
    return dtype_largest_bits(dtype) + 1 + (UINT64_C(1) << (format.fraction_bits - 1));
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

/* Rounds to the nearest value of a narrow type, ties to even. */
static uint64_t narrow_to_bits(double value, DType dtype)
{
    FloatFormat format = rows[dtype].format;
    uint64_t sign = signbit(value) ? sign_bit(dtype) : 0, largest = dtype_largest_bits(dtype);
    uint64_t limit = largest + (format.overflow != OVERFLOW_SATURATES);
    if (!isfinite(value))
        return sign | (isnan(value) ? dtype_nan_bits(dtype) : limit);
    int exponent = fabs(value) < ldexp(1, 1 - format.bias) ? 1 - format.bias : ilogb(value);
    /* The leading one of the significand, and any carry from rounding, add to the exponent field. */
    uint64_t significand = (uint64_t)rint(ldexp(fabs(value), format.fraction_bits - exponent));
    uint64_t bits = ((uint64_t)(exponent + format.bias - 1) << format.fraction_bits) + significand;
    if (!bits && format.overflow == OVERFLOW_TO_NAN)
        return 0;
    return sign | (bits < limit ? bits : limit);
}

static double narrow_from_bits(uint64_t bits, DType dtype)
{
    FloatFormat format = rows[dtype].format;
    uint64_t unsigned_bits = bits & (sign_bit(dtype) - 1);
    int field = (int)(unsigned_bits >> format.fraction_bits),
        fraction = (int)(bits & ((1U << format.fraction_bits) - 1));
    double magnitude;
    if (unsigned_bits > dtype_largest_bits(dtype) || bits == dtype_nan_bits(dtype))
        magnitude = fraction || !field ? NAN : INFINITY;
    else if (field == 0)
        magnitude = ldexp(fraction, 1 - format.bias - format.fraction_bits);
    else
        magnitude = ldexp(fraction + (1 << format.fraction_bits), field - format.bias - format.fraction_bits);
    return copysign(magnitude, bits & sign_bit(dtype) ? -1 : 1);
}

static uint64_t low_bits(int count)
{
    return UINT64_MAX >> (64 - count);
}

uint64_t scalar_to_bits(Scalar value, DType dtype)
{
    if (dtype_is_narrow_float(dtype))
        return narrow_to_bits(value.real, dtype);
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
    if (dtype_is_narrow_float(dtype))
        return (Scalar){.real = narrow_from_bits(bits, dtype)};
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
    /* As in PyTorch, the way to a narrow type is through f32. */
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
        return (Scalar){.real = -scalar_highest(dtype).real};
    return (Scalar){.integer = rows[dtype].is_signed ? -scalar_highest(dtype).integer - 1 : 0};
}

Scalar scalar_highest(DType dtype)
{
    if (dtype_is_float(dtype))
        return scalar_from_bits(dtype_largest_bits(dtype) + (rows[dtype].format.overflow == OVERFLOW_TO_INFINITY),
                                dtype);
    return scalar_from_bits(low_bits(8 * rows[dtype].bytes - rows[dtype].is_signed), dtype);
}
