/* Conversions between double and the bits of any binary float format, in every rounding mode. */
#ifndef PTXSIM_FLOAT_FORMAT_H
#define PTXSIM_FLOAT_FORMAT_H

#include <string.h>

#include "test/tools/ptxsim/ptx/program.h"

/* These work on one element of a packed type. A NaN encodes as PTX's canonical one. */
double float_decode(uint64_t bits, const Type *type);
uint64_t float_encode(double value, const Type *type, Rounding rounding);
/* Rounds magnitude * 2^exponent. */
uint64_t float_round(bool negative, uint64_t magnitude, int exponent, const Type *type, Rounding rounding);
/* Replaces a subnormal with a zero of its sign. */
uint64_t float_flush(uint64_t bits, const Type *type);
/* Decodes an operand, and encodes a result, as the instruction's .ftz, .sat and .relu ask. */
double float_operand(const Instruction *instruction, uint64_t bits, const Type *type);
uint64_t float_result(const Instruction *instruction, double value);

INLINE int element_bits(const Type *type)
{
    return type->elements == 2 ? type->bits / 2 : type->bits;
}

INLINE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE double double_from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint64_t bits_of_double(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Branch-free forms for the fast paths, which take the low 16 bits and round to nearest. */
INLINE float float_from_half(uint32_t half)
{
    uint32_t magnitude = half & 0x7fff;
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
    uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * 0x1p-24F);
    return float_from_bits((magnitude < 0x400 ? subnormal : normal) | (half & 0x8000) << 16);
}

INLINE uint32_t half_from_float(float value)
{
    uint32_t bits = bits_of_float(value), magnitude = bits & 0x7fffffff;
    uint32_t normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t subnormal = bits_of_float(float_from_bits(magnitude) + 0.5F) - 0x3f000000; /* an ulp of 0.5 is 2^-24 */
    uint32_t half = magnitude < 0x38800000 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return magnitude > 0x7f800000 ? 0x7fff : half | (bits >> 16 & 0x8000);
}

INLINE float float_from_bfloat(uint32_t bfloat)
{
    return float_from_bits(bfloat << 16);
}

INLINE uint32_t bfloat_from_float(float value)
{
    uint32_t bits = bits_of_float(value);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE uint32_t canonical_bits(float value)
{
    return __builtin_isnan(value) ? 0x7fffffff : bits_of_float(value);
}

#endif
