/* Conversions. Narrow floats are converted with integer operations wherever LLVM would call a helper. */
#include <math.h>

#include "ir/kir/instruction.h"

static KirValue convert(KirValue value, DType dtype)
{
    return kir_operation(OP_CAST, dtype, (KirValue[3]){value});
}

static KirValue widen_bf16(KirValue value)
{
    KirValue bits = kir_cast(kir_bitcast(value, DTYPE_U16), DTYPE_U32);
    return kir_bitcast(kir_binary_int(OP_SHIFT_LEFT, bits, 16), DTYPE_F32);
}

/* Drops `dropped` low bits, rounding to the nearest and ties to even. */
static KirValue round_bits(KirValue bits, int dropped)
{
    KirValue odd = kir_binary_int(OP_AND, kir_binary_int(OP_SHIFT_RIGHT, bits, dropped), 1);
    return kir_binary_int(OP_SHIFT_RIGHT, kir_add_int(kir_add(bits, odd), (1 << (dropped - 1)) - 1), dropped);
}

static KirValue narrow_to_bf16(KirValue value)
{
    KirValue rounded = round_bits(kir_bitcast(value, DTYPE_U32), 16);
    KirValue is_nan = kir_binary(OP_NOT_EQUAL, value, value);
    KirValue bits = kir_select(is_nan, kir_integer(value->function, DTYPE_U32, 0x7fc0), rounded);
    return kir_bitcast(kir_cast(bits, DTYPE_U16), DTYPE_BF16);
}

static KirValue widen_f16(KirValue value)
{
    KirValue bits = kir_cast(kir_bitcast(value, DTYPE_U16), DTYPE_I32);
    KirValue sign = kir_binary_int(OP_SHIFT_LEFT, kir_binary_int(OP_AND, bits, 0x8000), 16);
    KirValue moved = kir_binary_int(OP_SHIFT_LEFT, kir_binary_int(OP_AND, bits, 0x7fff), 13);
    /* Multiplying changes the exponent's bias, and normalises a subnormal. */
    KirValue unbiased = kir_bitcast(moved, DTYPE_F32);
    KirValue scaled = kir_bitcast(kir_multiply(unbiased, kir_real(value->function, DTYPE_F32, 0x1p112)), DTYPE_I32);
    KirValue is_finite = kir_binary_int(OP_LESS, moved, 0x7c00 << 13);
    KirValue magnitude = kir_select(is_finite, scaled, kir_binary_int(OP_OR, moved, 0x7f800000));
    return kir_bitcast(kir_or(magnitude, sign), DTYPE_F32);
}

/* f32 to f16 or to an 8-bit float. */
static KirValue narrow_by_bits(KirValue value, DType dtype)
{
    KirFunction *function = value->function;
    FloatFormat format = dtype_format(dtype);
    int dropped = 23 - format.fraction_bits, width = 8 * dtype_bytes(dtype), bias_change = (127 - format.bias) << 23;
    int smallest_normal = bias_change + (1 << 23), spaced = smallest_normal + (dropped << 23);
    int64_t limit = (int64_t)dtype_largest_bits(dtype) + (format.overflow != OVERFLOW_SATURATES);
    KirValue bits = kir_bitcast(value, DTYPE_I32), magnitude = kir_binary_int(OP_AND, bits, INT32_MAX);
    KirValue normal = kir_binary_int(OP_MINIMUM, round_bits(kir_add_int(magnitude, -bias_change), dropped), limit);
    /* The floats near `spaced` are as far apart as the type's subnormals are, so this sum does their rounding. */
    KirValue absolute = kir_bitcast(magnitude, DTYPE_F32);
    KirValue sum = kir_add(absolute, kir_bitcast(kir_integer(function, DTYPE_I32, spaced), DTYPE_F32));
    KirValue subnormal = kir_add_int(kir_bitcast(sum, DTYPE_I32), -spaced);
    KirValue result = kir_select(kir_binary_int(OP_LESS, magnitude, smallest_normal), subnormal, normal);
    KirValue is_number = kir_equal(value, value);
    result = kir_select(is_number, result, kir_integer(function, DTYPE_I32, (int64_t)dtype_nan_bits(dtype)));
    KirValue with_sign =
        kir_or(result, kir_binary_int(OP_AND, kir_binary_int(OP_SHIFT_RIGHT, bits, 32 - width), 1 << (width - 1)));
    if (format.overflow == OVERFLOW_TO_NAN)
        with_sign = kir_select(kir_binary_int(OP_EQUAL, result, 0), result, with_sign);
    return kir_bitcast(kir_cast(with_sign, width == 8 ? DTYPE_U8 : DTYPE_U16), dtype);
}

static KirValue widen_half(KirValue value)
{
    if (value->dtype == DTYPE_BF16)
        return widen_bf16(value);
    return value->function->target->converts_f16 ? convert(value, DTYPE_F32) : widen_f16(value);
}

static KirValue narrow_to_half(KirValue value, DType dtype)
{
    if (value->kind == KIR_OPERATION && value->op == OP_CAST && value->operands[0]->dtype == dtype)
        return value->operands[0];
    if (dtype == DTYPE_BF16)
        return kir_rules(value->function)->converts_bf16 ? convert(value, dtype) : narrow_to_bf16(value);
    return value->function->target->converts_f16 ? convert(value, dtype) : narrow_by_bits(value, dtype);
}

/* The two common types go by way of f16, which most targets widen in one instruction. */
static KirValue widen_float8(KirValue value)
{
    KirFunction *function = value->function;
    FloatFormat format = dtype_format(value->dtype);
    KirValue byte = kir_bitcast(value, DTYPE_I8);
    if (format.overflow == OVERFLOW_TO_NAN) {
        int dropped = 23 - format.fraction_bits;
        KirValue moved = kir_binary_int(OP_SHIFT_LEFT, kir_cast(byte, DTYPE_I32), dropped);
        KirValue unbiased = kir_bitcast(kir_binary_int(OP_AND, moved, INT32_MIN + (0x7f << dropped)), DTYPE_F32);
        KirValue scaled = kir_multiply(unbiased, kir_real(function, DTYPE_F32, ldexp(1, 127 - format.bias)));
        return kir_select(kir_binary_int(OP_EQUAL, byte, INT8_MIN), kir_real(function, DTYPE_F32, NAN), scaled);
    }
    KirValue bits = kir_binary_int(OP_SHIFT_LEFT, kir_cast(byte, DTYPE_I16), 10 - format.fraction_bits);
    if (value->dtype == DTYPE_F8_E5M2)
        return kir_cast(kir_bitcast(bits, DTYPE_F16), DTYPE_F32);
    /* Bit 14 is a copy of the sign. It becomes the carry out of the magnitude, which only a NaN has. */
    bits = kir_binary(OP_XOR, bits, kir_binary_int(OP_AND, kir_add_int(bits, 0x80), 0x4000));
    return kir_multiply(kir_cast(kir_bitcast(bits, DTYPE_F16), DTYPE_F32), kir_real(function, DTYPE_F32, 0x1p8));
}

/* `dtype` is i32 or i64. */
static KirValue truncate_real(KirValue value, DType dtype)
{
    KirFunction *function = value->function;
    KirValue absolute = kir_unary(OP_ABSOLUTE, value);
    KirValue fits = kir_less(absolute, kir_real(function, value->dtype, dtype == DTYPE_I32 ? 0x1p31 : 0x1p63));
    KirValue truncated = convert(value, dtype);
    return kir_select(fits, truncated, kir_integer(function, dtype, INT64_MIN));
}

/* Two lanes share a register, and each leaves it by one shift or one mask. */
static KirValue widen_bf16_pairs(KirValue value)
{
    KirValue words = kir_bitcast(value, DTYPE_U32), results[KIR_MAXIMUM_LANES];
    for (int lane = 0; lane < value->lanes; lane++) {
        KirValue word = kir_extract(words, lane / 2);
        KirValue bits = lane % 2 ? kir_binary_int(OP_AND, word, 0xffff0000) : kir_binary_int(OP_SHIFT_LEFT, word, 16);
        results[lane] = kir_bitcast(bits, DTYPE_F32);
    }
    return kir_vector(results, value->lanes);
}

static KirValue cast_by_lane(KirValue value, DType dtype)
{
    KirValue results[KIR_MAXIMUM_LANES];
    for (int lane = 0; lane < value->lanes; lane++)
        results[lane] = kir_cast(kir_extract(value, lane), dtype);
    return kir_vector(results, value->lanes);
}

KirValue kir_cast(KirValue value, DType dtype)
{
    KirFunction *function = value->function;
    DType from = value->dtype;
    REQUIRE(value->space == SPACE_NONE);
    if (from == dtype)
        return value;
    if (value->kind == KIR_CONSTANT)
        return kir_splat(kir_constant(function, dtype, scalar_cast(kir_constant_value(value), from, dtype)),
                         value->lanes);
    if (value->kind == KIR_SPLAT)
        return kir_splat(kir_cast(value->operands[0], dtype), value->lanes);
    /* This stays a vector on CUDA too, which rounds two lanes in one instruction. */
    if (dtype_is_half(dtype))
        return narrow_to_half(kir_cast(value, DTYPE_F32), dtype);
    bool is_packed = value->kind != KIR_VECTOR && value->lanes % 2 == 0;
    if (!kir_rules(function)->has_simd && from == DTYPE_BF16 && is_packed)
        return kir_cast(widen_bf16_pairs(value), dtype);
    if (kir_works_by_lane(function, value->lanes))
        return cast_by_lane(value, dtype);
    if (dtype_is_float8(dtype))
        return narrow_by_bits(kir_cast(value, DTYPE_F32), dtype);
    if (dtype_is_float8(from))
        return kir_cast(widen_float8(value), dtype);
    if (dtype_is_half(from))
        return kir_cast(widen_half(value), dtype);
    if (dtype == DTYPE_BOOL)
        return kir_binary_int(OP_NOT_EQUAL, value, 0);
    /* An f32 that 32 bits cannot hold is a multiple of 256, so its low byte is zero either way. */
    if (dtype_is_float(from) && !dtype_is_float(dtype))
        return kir_cast(truncate_real(value, from == DTYPE_F32 && dtype_bytes(dtype) == 1 ? DTYPE_I32 : DTYPE_I64),
                        dtype);
    /* An integer that is cast to a type at least as wide, and back, is itself. */
    if (value->kind == KIR_OPERATION && value->op == OP_CAST && value->operands[0]->dtype == dtype &&
        dtype_is_integer(from) && dtype_is_integer(dtype) && dtype_bytes(from) >= dtype_bytes(dtype))
        return value->operands[0];
    return convert(value, dtype);
}

KirValue kir_bitcast(KirValue value, DType dtype)
{
    if (value->dtype == dtype)
        return value;
    int bytes = value->lanes * dtype_bytes(value->dtype), lanes = bytes / dtype_bytes(dtype);
    REQUIRE(value->space == SPACE_NONE && value->dtype != DTYPE_BOOL && dtype != DTYPE_BOOL);
    REQUIRE(bytes % dtype_bytes(dtype) == 0);
    if (value->kind == KIR_OPERATION && value->op == OP_BITCAST)
        return kir_bitcast(value->operands[0], dtype);
    if (value->kind == KIR_CONSTANT && (lanes == value->lanes || !value->immediate))
        return kir_append(value->function, (KirInstruction){KIR_CONSTANT, .dtype = dtype, .lanes = lanes,
                                                            .immediate = value->immediate});
    return kir_append(value->function, (KirInstruction){KIR_OPERATION, OP_BITCAST, dtype, lanes, KIR_OPERANDS(value)});
}
